/* The server's endpoints with no socket, for the commands that answer requests from a file. */
#ifndef KERF_SERVER_DIRECT_H
#define KERF_SERVER_DIRECT_H

#include "server/json/fields.h"
#include "server/server.h"

/* A server of one model, which the caller frees after srv_free. It has no limit of memory, and one prefix cache. */
kerf_status srv_open_direct(srv_server **out, const char *name, const kerf_model *model, kerf_engine *engine,
                            kerf_error *err);

/* Zeroed at first, and then freed with srv_result_free. */
typedef struct {
    srv_problem problem;
    kerf_buffer reply;   /* JSON, whole even if a stream was asked for; empty after a problem */
    kerf_buffer ignored; /* the names of fields that had no effect */
} srv_result;

/* Answers a POST request. Calls on several threads run as one batch. */
void srv_call(srv_result *out, srv_server *server, const char *path, const kerf_json *body);

/* Answers the request in a saved reply's receipt again, as far as the model agrees with the receipt's tokens. */
void srv_replay(srv_result *out, srv_server *server, const kerf_json *saved);

void srv_result_free(srv_result *result);

#endif
