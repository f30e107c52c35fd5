/* An endpoint is a translation: from its request to a job, and from the job to its reply. */
#ifndef KERF_SERVER_API_API_H
#define KERF_SERVER_API_API_H

#include "server/job.h"

/* `read` fills the job from the request, and `whole` writes a reply that is not streamed. Only `whole` is required.
   An endpoint that has `read` gets the model that the request names, and one that has `update` generates tokens. */
typedef struct {
    void (*read)(srv_job *job);
    bool (*needs_model)(srv_job *job); /* if it says no, before `read`, the job gets none */
    void (*run)(srv_job *job);         /* work that may take long, between `read` and `whole` */
    void (*whole)(kerf_buffer *out, srv_job *job);
    const char *content_type;                                    /* of `whole`; JSON if NULL */
    void (*error)(kerf_buffer *out, const srv_problem *problem); /* if NULL, the path decides the form */

    /* A stream. `end` is also called after a problem, and then reports it. */
    const char *stream_type; /* server-sent events if NULL */
    void (*begin)(kerf_buffer *out, srv_job *job);
    void (*update)(kerf_buffer *out, srv_job *job, srv_choice *choice);
    void (*end)(kerf_buffer *out, srv_job *job);
    void (*keep_alive)(kerf_buffer *out, srv_job *job); /* breaks a long silence; a comment if NULL */
} srv_api;

extern const srv_api srv_chat_api, srv_completions_api, srv_responses_api, srv_messages_api, srv_count_tokens_api;
extern const srv_api srv_models_api, srv_model_api, srv_tokenize_api, srv_detokenize_api, srv_health_api;
extern const srv_api srv_embeddings_api, srv_rerank_api, srv_metrics_api, srv_markdown_api;
extern const srv_api srv_ollama_chat_api, srv_ollama_generate_api, srv_ollama_embed_api, srv_ollama_embeddings_api;
extern const srv_api srv_ollama_tags_api, srv_ollama_ps_api, srv_ollama_show_api, srv_ollama_version_api;

/* Has the endpoint read the job's body, once the job has any model that it needs, and refuses what it cannot honour. */
void srv_read_request(srv_job *job, const srv_api *api);

/* A `needs_model`. */
static inline bool srv_never(srv_job *job) {
    (void)job;
    return false;
}

void srv_read_responses(srv_job *job);
void srv_read_messages(srv_job *job);
void srv_read_count_tokens(srv_job *job);

void srv_openai_error(kerf_buffer *out, const srv_problem *problem);
void srv_anthropic_error(kerf_buffer *out, const srv_problem *problem);
void srv_ollama_error(kerf_buffer *out, const srv_problem *problem);

/* For the APIs that stream a reply as numbered parts, each of which opens, grows and closes before the next. */
typedef struct {
    void (*open)(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index);
    void (*grow)(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index, const char *text, int size);
    void (*close)(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index);
} srv_part_writer;

static inline void srv_close_event(kerf_buffer *out) { kerf_buffer_puts(out, "}\n\n"); }

/* Writes what is new since the last call. */
void srv_write_parts(kerf_buffer *out, srv_job *job, srv_choice *choice, const srv_part_writer *writer);

/* For the APIs that stream a reply as deltas of one message. The first writes a member whose string is what is new in
   all parts of a kind, and the second notes that the parts before `end` are written so far. */
void srv_write_new_text(kerf_buffer *out, const srv_choice *choice, const char *key, kerf_part_kind kind);
void srv_mark_sent(srv_choice *choice, size_t end);

/* A call's arguments, for an API in which they must be an object. Those that are malformed or cut off become one with
   the key INVALID_JSON, since an empty one would run the tool with its defaults. */
void srv_write_arguments(kerf_buffer *out, const kerf_buffer *arguments);

/* Writes the members that replay a request: "model", "model_digest", "system_fingerprint", "seed", and "reproducible"
   if it is false. */
void srv_write_origin(kerf_buffer *out, const srv_job *job);

/* A Unix time, as a string in RFC 3339's form. */
void srv_write_date(kerf_buffer *out, int64_t seconds);

void srv_write_ids(kerf_buffer *out, const kerf_buffer *ids);

/* A token's text as a string. One that is not whole UTF-8 is spelled "bytes:\xe2\x80", as OpenAI does. */
void srv_write_token(kerf_buffer *out, const srv_job *job, int32_t id);

/* A list with an object for each token of the reply in [first, end): its text, bytes and likeliest alternatives. */
void srv_write_logprobs(kerf_buffer *out, const srv_job *job, const srv_choice *choice, size_t first, size_t end);

#endif
