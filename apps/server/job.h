/* One HTTP request in the form that all APIs share, and its replies as they grow. */
#ifndef KERF_SERVER_JOB_H
#define KERF_SERVER_JOB_H

#include "server/json/fields.h"
#include "server/state.h"

enum { SRV_CHOICE_LIMIT = 1024, SRV_N_LIMIT = 128, SRV_TOP_LOGPROBS_LIMIT = 20, SRV_CLIENT_GONE = 499 };

/* An array kept in a kerf_buffer. */
#define SRV_ITEMS(text, type) ((type *)(text).data)
#define SRV_LENGTH(text, type) ((text).size / sizeof(type))

typedef struct {
    kerf_buffer ids; /* int32_t */
    kerf_buffer text;
    kerf_tokens *with_images; /* the same, if it has images and is not only counted; else NULL */
} srv_prompt;

/* One part of a reply: a run of content or of reasoning, or a call, whose text is its arguments. */
typedef struct {
    kerf_part_kind kind;
    kerf_buffer text, name;
    uint32_t call;
    size_t first_token;
    char id[10];   /* Mistral's templates take only nine letters and digits */
    bool is_whole; /* a call that has ended, with a JSON object for its arguments */
    bool announced;
    size_t sent; /* bytes of the text */
} srv_part;

typedef struct {
    int32_t id;
    float logprob;
    uint32_t top_start, top_count;
} srv_token;

typedef struct {
    uint32_t index;
    const srv_prompt *prompt;
    kerf_request *request; /* NULL until its turn, and after its finish */
    kerf_parser *parser;
    kerf_buffer parts;       /* srv_part */
    kerf_buffer tokens, top; /* srv_token and kerf_token_value; a scored prompt's come first */
    size_t scored;           /* tokens of the prompt among them */
    kerf_buffer experts;     /* uint16_t, as in the finishing event */
    uint32_t calls;
    kerf_finish finish;
    int32_t stop_index;
    uint64_t last_token_ns;

    /* How far the API has written. */
    bool announced;
    size_t sent_parts, sent_tokens;
    size_t sent_characters;
} srv_choice;

typedef struct {
    uint32_t prompt, cached, generated, reasoning;
    uint64_t prompt_ns, reply_ns; /* of the choice that finished last */
} srv_usage;

typedef struct {
    srv_server *server;
    const char *path;
    srv_model *model; /* loaded, and held until the job is cleared; NULL unless the endpoint reads a body */
    char digest[KERF_DIGEST_SIZE]; /* of the model, with the job's adapter */
    bool is_in_gate;
    uint64_t keep_ns;                /* how long the model may then stay idle */
    bool (*client_waits)(void *job); /* false, with a problem, once the client has left or the server must stop */
    kerf_json_doc json;              /* of the body, and of what is made from it */
    srv_field body;
    srv_problem problem;
    kerf_buffer ignored;            /* the names of fields that have no effect, for a header */
    uint64_t arrived_ns, loaded_ns; /* the second is when it got its model */
    char id[33];
    unsigned long long created;
    size_t key;                  /* which of the server's API keys came with it */
    size_t held, structure_held; /* bytes of the server's budget, and those of them that are for `structure` */
    void *api_state;             /* the API's own, in the arena of `json` */

    /* The request, as an API reads it. `options` points to the next seven. */
    kerf_request_options options;
    kerf_sampling sampling;
    const char *stop[KERF_STOP_COUNT_LIMIT];
    kerf_buffer bias;                        /* kerf_token_value */
    kerf_buffer stop_tokens, allowed_tokens; /* int32_t */
    kerf_buffer salt;
    kerf_structure *structure;
    kerf_buffer prompts; /* srv_prompt */
    uint32_t context;    /* the most tokens in a prompt; 0 if they are only counted */
    uint32_t n;
    int32_t top_logprobs, prompt_logprobs; /* how many alternatives to show; -1 for no log-probabilities */
    bool stream, stream_usage, echo, return_ids;
    bool gives_receipt;
    const kerf_json *receipt; /* if not NULL, its tokens are checked in one pass, and not generated */
    bool no_reply;            /* the prompt is only computed, for the prefix cache */

    srv_choice *choices; /* `n` for each prompt */
    uint32_t choice_count, unfinished;
    uint32_t oldest, started; /* choices before `oldest` have finished; those from `started` on have yet to start */
    uint32_t in_engine, turn;
    srv_usage usage;
    uint32_t sent_events;
} srv_job;

void srv_job_init(srv_job *job, srv_server *server);

/* Gives the job a loaded model that srv_models_take or srv_models_await gave. */
void srv_job_use(srv_job *job, srv_model *model);

/* The model that the body's `model` names, which may not be loaded; NULL if the field is refused. If it names an
   adapter, that goes in the job's options. */
srv_model *srv_job_find_model(srv_job *job);

static inline const char *srv_job_model_name(const srv_job *job) {
    return job->options.adapter ? job->options.adapter : job->model->name;
}

/* Writes the present digest of a loaded model with an adapter, or with none. False if there is no such adapter. */
bool srv_digest(char out[KERF_DIGEST_SIZE], const srv_server *server, const srv_model *model, const char *adapter);

bool srv_has_adapter(kerf_engine *engine, const char *name);

/* A kerf_progress_fn whose `user` is a job, which cancels a call that the client no longer waits for. */
bool srv_job_progress(void *user, const char *task, uint64_t done, uint64_t total);

/* Notes a field below the root that is given and has no effect. */
void srv_job_ignore(srv_job *job, const char *name);

/* Returns NULL for lack of memory. */
srv_prompt *srv_job_add_prompt(srv_job *job);

/* Counts memory against the server's budget until it is released or the job ends. With no room, srv_job_hold also
   fails the job. */
bool srv_job_hold(srv_job *job, size_t bytes);
bool srv_job_try_hold(srv_job *job, size_t bytes);
void srv_job_release(srv_job *job, size_t bytes);

/* Counts all that an API made of the body. */
bool srv_job_hold_request(srv_job *job);

/* Adds an event's token and text to a choice. It fails only for memory. */
kerf_status srv_choice_add(srv_job *job, srv_choice *choice, const kerf_event *event, kerf_error *err);

/* srv_check, for a call that ran the job's engine. An engine whose device has failed takes no more work, so its model
   is loaded afresh for the next request; a server that cannot do that stops. */
bool srv_job_check_engine(srv_job *job, kerf_status status, const kerf_error *err);

/* Queues the first choices. Afterwards `sampling` has the settings in force. */
bool srv_job_submit(srv_job *job);

/* Reads one event, waiting only briefly, and returns the choice that has something new to write, if any. */
srv_choice *srv_job_advance(srv_job *job);

/* The Unix time that the chat template sees. */
static inline int64_t srv_template_time(const srv_job *job) {
    return job->server->config.template_time ? job->server->config.template_time : (int64_t)job->created;
}

static inline bool srv_job_is_running(const srv_job *job) { return job->unfinished > 0 && !job->problem.status; }

/* Whether a finished choice ends with its calls made, rather than cut off. */
bool srv_awaits_tools(const srv_choice *choice);

/* Frees the slots of the choices that still run. */
void srv_job_cancel(srv_job *job);

/* Frees all that the job holds. Its problem, id and usage stay. */
void srv_job_clear(srv_job *job);

static inline size_t srv_part_count(const srv_choice *choice) { return SRV_LENGTH(choice->parts, srv_part); }
static inline srv_part *srv_part_at(const srv_choice *choice, size_t i) {
    return SRV_ITEMS(choice->parts, srv_part) + i;
}
static inline srv_part *srv_last_part(const srv_choice *choice) {
    return srv_part_count(choice) ? srv_part_at(choice, srv_part_count(choice) - 1) : NULL;
}
static inline size_t srv_token_count(const srv_choice *choice) { return SRV_LENGTH(choice->tokens, srv_token); }

#endif
