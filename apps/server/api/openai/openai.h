/* What OpenAI's chat and text completions share. */
#ifndef KERF_SERVER_API_OPENAI_OPENAI_H
#define KERF_SERVER_API_OPENAI_OPENAI_H

#include "server/api/api.h"

/* Reads the common settings, and `n`, `stop`, `stream_options`, `prompt_logprobs`, `return_token_ids` and
   `receipt`. */
void srv_openai_read(srv_job *job);

/* Opens a reply or a chunk, up to the first of its `choices`. */
void srv_openai_open(kerf_buffer *out, const srv_job *job, const char *id_prefix, const char *object);

/* Closes a choice: the ids and prompt scores that are not yet sent, and the reason if it `ends`. */
void srv_openai_close_choice(kerf_buffer *out, const srv_job *job, srv_choice *choice, bool ends);

/* Each closes the choices, and the reply or chunk. */
void srv_openai_close(kerf_buffer *out, const srv_job *job);
void srv_openai_close_chunk(kerf_buffer *out, const srv_job *job);

void srv_openai_end(kerf_buffer *out, const srv_job *job, const char *id_prefix, const char *object);

/* Whether a chunk would say anything, if it had no text. */
bool srv_openai_has_unsent(const srv_job *job, const srv_choice *choice);

#endif
