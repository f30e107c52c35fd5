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
typedef struct {
    uint32_t size;
    uint32_t given;
    uint64_t seed;
    double temperature;
    int64_t top_k;
    double top_p;
    double min_p;
    double repetition_penalty;
    double presence_penalty;
    double frequency_penalty;
} kerf_sampling;
KERF_API kerf_status kerf_sampling_set(kerf_sampling *sampling, const char *name, double value, kerf_error *err);
enum { KERF_MODEL_IGNORE_SAMPLING = 1 << 0 };
typedef struct {
    uint32_t size;
    uint32_t flags;
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
} kerf_model_options;
typedef struct {
    const char *name;
    const char *path;
    const kerf_sampling *sampling;
    const int32_t *end_tokens;
    uint32_t end_token_count;
    uint32_t token_count;
    bool has_chat_template;
    bool has_weights;
    uint64_t files_ns, tokenizer_ns;
} kerf_model_info;
KERF_API kerf_status kerf_model_open(kerf_model **out, const char *name, const kerf_model_options *options,
                                     kerf_error *err);
KERF_API void kerf_model_free(kerf_model *model);
KERF_API const kerf_model_info *kerf_model_describe(const kerf_model *model);
KERF_API kerf_status kerf_pull(char *path, size_t capacity, const char *name, const kerf_model_options *options,
                               kerf_error *err);
typedef struct {
    const int32_t *ids;
    size_t count;
    const char *text;
    size_t text_size;
} kerf_tokens;
enum {
    KERF_TOKENIZE_BARE = 1 << 0,
    KERF_TOKENIZE_PLAIN = 1 << 1,
};
KERF_API kerf_status kerf_tokenize(kerf_tokens **out, const kerf_model *model, const char *text, size_t size,
                                   uint32_t flags, kerf_error *err);
KERF_API kerf_status kerf_tokenize_chat(kerf_tokens **out, const kerf_model *model, const char *json, size_t size,
                                        int64_t now, kerf_error *err);
KERF_API kerf_status kerf_tokenize_within(kerf_tokens **out, const kerf_model *model, const char *text, size_t size,
                                          uint32_t flags, uint32_t context, kerf_error *err);
KERF_API kerf_status kerf_tokenize_chat_within(kerf_tokens **out, const kerf_model *model, const char *json,
                                               size_t size, int64_t now, uint32_t context, kerf_error *err);
enum {
    KERF_TEXT_KEEP_SPECIAL = 1 << 0,
    KERF_TEXT_CONTINUES = 1 << 1,
};
KERF_API kerf_status kerf_detokenize(kerf_tokens **out, const kerf_model *model, const int32_t *ids, size_t count,
                                     uint32_t text_flags, kerf_error *err);
KERF_API void kerf_tokens_free(kerf_tokens *tokens);
KERF_API const char *kerf_token_bytes(const kerf_model *model, int32_t id, size_t *size);
#endif
