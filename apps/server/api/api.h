/* An endpoint is a translation: from its request to a job, and from the job to its reply. */
#ifndef KERF_SERVER_API_API_H
#define KERF_SERVER_API_API_H

#include "server/job.h"

/* `read` fills the job from the request, and `whole` writes a reply that is not streamed. Only `whole` is required.
   An endpoint that has `read` gets the model that the request names, and one that has `update` generates tokens. */
typedef struct {
    void (*read)(srv_job *job);
    void (*whole)(kerf_buffer *out, srv_job *job);
    const char *content_type; /* of `whole`; JSON if NULL */

    /* A stream of server-sent events. `end` is also called after a problem, and then reports it. */
    void (*begin)(kerf_buffer *out, srv_job *job);
    void (*update)(kerf_buffer *out, srv_job *job, srv_choice *choice);
    void (*end)(kerf_buffer *out, srv_job *job);
    void (*keep_alive)(kerf_buffer *out, srv_job *job); /* breaks a long silence; a comment if NULL */
} srv_api;

extern const srv_api srv_chat_api, srv_completions_api, srv_responses_api, srv_messages_api, srv_count_tokens_api;
extern const srv_api srv_models_api, srv_model_api, srv_tokenize_api, srv_detokenize_api, srv_health_api;
extern const srv_api srv_metrics_api;

void srv_read_responses(srv_job *job);
void srv_read_messages(srv_job *job);
void srv_read_count_tokens(srv_job *job);

void srv_openai_error(kerf_buffer *out, const srv_problem *problem);
void srv_anthropic_error(kerf_buffer *out, const srv_problem *problem);

/* For the APIs that stream a reply as numbered parts, each of which opens, grows and closes before the next. */
typedef struct {
    void (*open)(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index);
    void (*grow)(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index, const char *text, int size);
    void (*close)(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index);
} srv_part_writer;

static inline void srv_close_event(kerf_buffer *out) { kerf_buffer_puts(out, "}\n\n"); }

/* Writes what is new since the last call. */
void srv_write_parts(kerf_buffer *out, srv_job *job, srv_choice *choice, const srv_part_writer *writer);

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
