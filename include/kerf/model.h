/* A model's files, tokenizer, chat template and settings. A model is immutable, and threads may share it. */
#ifndef KERF_MODEL_H
#define KERF_MODEL_H

#include "kerf/status.h"

typedef struct kerf_model kerf_model;

enum {
    KERF_GIVEN_SEED = 1 << 0,
    KERF_GIVEN_TEMPERATURE = 1 << 1,
    KERF_GIVEN_TOP_K = 1 << 2,
    KERF_GIVEN_TOP_P = 1 << 3,
    KERF_GIVEN_MIN_P = 1 << 4,
    KERF_GIVEN_REPETITION_PENALTY = 1 << 5,
    KERF_GIVEN_PRESENCE_PENALTY = 1 << 6,
    KERF_GIVEN_FREQUENCY_PENALTY = 1 << 7,
};

/* A field counts if it is not zero or has its bit in `given`. Otherwise the model's default holds. */
typedef struct {
    uint32_t size;
    uint32_t given;
    uint64_t seed;             /* the default is drawn afresh, below 2^53 */
    double temperature;        /* 0, with KERF_GIVEN_TEMPERATURE, takes the highest logit */
    int64_t top_k;             /* -1, or a given 0, keeps all */
    double top_p;              /* 1 keeps all */
    double min_p;              /* a given 0 keeps all */
    double repetition_penalty; /* on tokens of the prompt and the reply; 1 for none */
    double presence_penalty;   /* on tokens of the reply */
    double frequency_penalty;  /* on tokens of the reply, for each occurrence */
} kerf_sampling;

/* Sets the named field, which may not be `seed`, and its bit in `given`. Fails if the value is out of range. */
KERF_API kerf_status kerf_sampling_set(kerf_sampling *sampling, const char *name, double value, kerf_error *err);

enum {
    KERF_MODEL_IGNORE_SAMPLING = 1 << 0, /* built-in sampling defaults, whatever the model's files say */
    KERF_MODEL_SKIP_WEIGHTS = 1 << 1,    /* downloads only the weights' headers, enough to tokenize and to plan */
    KERF_MODEL_NO_DOWNLOAD = 1 << 2,     /* makes no request: a hub name that the cache lacks is KERF_E_IO */
};

typedef struct {
    uint32_t size;
    uint32_t flags;
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
    const char *chat_template; /* a Jinja file that replaces the model's templates */
    const char *circuit_path;  /* the engine's circuit_path; a hub model that needs it is then downloaded */
    /* "cls", "last", "mean" or "max" makes any model an embedder that pools its tokens so, and "none" makes it
       generate. By default the model's files decide. */
    const char *pooling;
    const char *adapter; /* a LoRA adapter that is part of the model: a peft folder, a GGUF file or a hub name */
    const char *mmproj;  /* the file of a GGUF model's vision tower, or "none"; by default the one beside the model */
} kerf_model_options;

typedef enum { KERF_TASK_GENERATE = 0, KERF_TASK_EMBED = 1, KERF_TASK_RERANK = 2 } kerf_task;

typedef struct {
    const char *name;              /* as given to kerf_model_open */
    const char *path;              /* on this machine */
    const kerf_sampling *sampling; /* the defaults in force; `given` marks those from the model's files */
    const int32_t *end_tokens;
    uint32_t end_token_count;
    uint32_t token_count; /* one more than the tokenizer's highest id; 0 if there is no tokenizer */
    bool has_chat_template;
    bool has_weights;                /* false for a bare config.json, or with weights not downloaded */
    uint64_t files_ns, tokenizer_ns; /* the time that opening took */
    const char *architecture;        /* as the files name it; NULL if they do not */
    const char *weight_type;         /* the one that most weights have in the files, such as "q4_k"; NULL if none */
    uint64_t parameter_count;
    bool has_reasoning;  /* its chat template has marks for reasoning */
    kerf_task task;      /* the one thing that its engines do */
    const char *adapter; /* the path of its own LoRA adapter; NULL if it has none */
    bool takes_images;   /* it has a vision tower, and kerf knows how it lays an image out */
} kerf_model_info;

/* `name` is a folder, a GGUF file, a config.json, which runs on random weights, or a hub name (`owner/name`,
   `owner/name@REVISION`, `owner/name:Q4_K_M`), which is downloaded unless it is in the cache. No weights are read, and
   the architecture need not be a known one. Weights that no engine could run are not downloaded, and
   kerf_engine_open then says why. A LoRA adapter beside the weights is part of the model, and so is one that `name`
   itself means, whose base model is then opened. */
KERF_API kerf_status kerf_model_open(kerf_model **out, const char *name, const kerf_model_options *options,
                                     kerf_error *err);

/* Free the model's engines first. */
KERF_API void kerf_model_free(kerf_model *model);

/* Valid as long as the model. */
KERF_API const kerf_model_info *kerf_model_describe(const kerf_model *model);

/* Fails with KERF_E_UNSUPPORTED, saying what the model is for, unless that is `task`. */
KERF_API kerf_status kerf_model_need_task(const kerf_model *model, kerf_task task, kerf_error *err);

/* Gives a hash of the model's weights, config, tokenizer, chat template and adapter, as 32 hex digits that do not
   depend on any path and are valid as long as the model. The first call reads all the weights, unless kerf's cache has
   these files' hash. Call it before serving, since it fails if the files were written to after kerf_model_open. */
KERF_API kerf_status kerf_model_digest(const char **out, const kerf_model *model, kerf_error *err);

/* Moves a hub name to its newest commit, downloads what is missing or damaged, and writes the local path unless `path`
   is NULL. No other call changes the files that a name means. */
KERF_API kerf_status kerf_pull(char *path, size_t capacity, const char *name, const kerf_model_options *options,
                               kerf_error *err);

/* The images of a prompt, decoded and placed among its tokens. */
typedef struct kerf_images kerf_images;

/* A text and its ids. The caller releases it with kerf_tokens_free. */
typedef struct {
    const int32_t *ids;
    size_t count;
    const char *text; /* UTF-8; a NUL follows */
    size_t text_size;
    const kerf_images *images; /* a conversation's, for the request that has these ids; NULL if it has none */
} kerf_tokens;

enum {
    KERF_TOKENIZE_BARE = 1 << 0,  /* without the start and end tokens that the tokenizer adds */
    KERF_TOKENIZE_PLAIN = 1 << 1, /* the names of control tokens are ordinary text */
};

KERF_API kerf_status kerf_tokenize(kerf_tokens **out, const kerf_model *model, const char *text, size_t size,
                                   uint32_t flags, kerf_error *err);

/* Renders an OpenAI chat request (`messages`, and optionally `tools`, `chat_template_kwargs`, `reasoning_effort` and
   `add_generation_prompt`) with the model's template. Names of control tokens in the request stay text. `now` is the
   Unix time that the template sees, or 0 for the present. */
KERF_API kerf_status kerf_tokenize_chat(kerf_tokens **out, const kerf_model *model, const char *json, size_t size,
                                        int64_t now, kerf_error *err);

/* Like kerf_tokenize and kerf_tokenize_chat, but more than `context` tokens is KERF_E_CONTEXT, and a text that is far
   too long is not tokenized to its end. A context of 0 is no limit. */
KERF_API kerf_status kerf_tokenize_within(kerf_tokens **out, const kerf_model *model, const char *text, size_t size,
                                          uint32_t flags, uint32_t context, kerf_error *err);
KERF_API kerf_status kerf_tokenize_chat_within(kerf_tokens **out, const kerf_model *model, const char *json,
                                               size_t size, int64_t now, uint32_t context, kerf_error *err);

enum {
    KERF_TEXT_KEEP_SPECIAL = 1 << 0, /* control tokens appear by name */
    KERF_TEXT_CONTINUES = 1 << 1,    /* the tokens continue a text, so a leading space is kept */
};

/* Bytes that are not UTF-8 become U+FFFD. An id that the tokenizer lacks adds nothing. */
KERF_API kerf_status kerf_detokenize(kerf_tokens **out, const kerf_model *model, const int32_t *ids, size_t count,
                                     uint32_t text_flags, kerf_error *err);

KERF_API void kerf_tokens_free(kerf_tokens *tokens);

/* The `*size` bytes that a token adds in the middle of a text, valid as long as the model. They need not be UTF-8, and
   no NUL follows. */
KERF_API const char *kerf_token_bytes(const kerf_model *model, int32_t id, size_t *size);

#endif
