/* The fields of a request that the APIs spell alike. */
#ifndef KERF_SERVER_API_SETTINGS_H
#define KERF_SERVER_API_SETTINGS_H

#include "server/job.h"

/* Sampling, `stream`, `seed`, `logit_bias`, `ignore_eos`, `cache_salt` and `skip_special_tokens`. */
void srv_read_settings(srv_job *job);

/* Parts of that, for an API that keeps its settings elsewhere: the sampling settings and `seed` among an object's
   members; one that has another name there; and what keeps clients' cached prefixes apart. */
void srv_read_sampling(srv_job *job, const srv_field *object);
void srv_read_setting(srv_job *job, srv_field field, const char *name);
void srv_read_salt(srv_job *job);

/* A string or a list of them. */
void srv_read_stop(srv_job *job, srv_field stop);

/* A required list of ids, appended to `ids` as int32_t. */
void srv_read_ids(kerf_buffer *ids, const srv_job *job, srv_field list);

/* Tokenizes a required string, and adds it to the prompt. `flags` are KERF_TOKENIZE_*. */
void srv_read_text(srv_prompt *prompt, srv_job *job, srv_field text, uint32_t flags);

#endif
