/* What Ollama's endpoints share. */
#ifndef KERF_SERVER_API_OLLAMA_OLLAMA_H
#define KERF_SERVER_API_OLLAMA_OLLAMA_H

#include "server/api/api.h"

/* The `api_state` of /api/chat and /api/generate. */
typedef struct {
    const char *name; /* of the model */
    bool is_chat, shows_context;
} srv_ollama_reply;

/* request.c. The `read` and `needs_model` of both. A request with no messages or prompt only loads or unloads. */
void srv_ollama_read_chat(srv_job *job);
void srv_ollama_read_generate(srv_job *job);
bool srv_ollama_needs_model(srv_job *job);

/* options.c. `keep_alive`; and `options`, with what else both endpoints say of sampling and streaming. */
void srv_ollama_read_keep_alive(srv_job *job);
void srv_ollama_read_options(srv_job *job);

/* reply.c. Writes a comma, `total_duration` and `load_duration`. */
void srv_ollama_write_durations(kerf_buffer *out, const srv_job *job);

#endif
