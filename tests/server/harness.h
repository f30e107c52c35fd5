/* The server on a tiny model, a client for it, and control of its device's steps. In all JSON here, ' stands for ". */
#ifndef KERF_TESTS_SERVER_HARNESS_H
#define KERF_TESTS_SERVER_HARNESS_H

#include "base/formats/json.h"

#include "base/buffer.h"
#include "server/server.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/tiny_tokenizer.h"

#define CHAT "/v1/chat/completions"
#define COMPLETE "/v1/completions"
#define HI "'messages':[{'role':'user','content':'hi'}]"

typedef struct {
    kerf_buffer raw; /* with the headers */
    int status;      /* 0 if the connection closed with no reply */
    bool is_whole;   /* false if a chunked body was cut off */
    kerf_buffer body;
    const kerf_json *json; /* the body, or a list of a stream's events, in which [DONE] is a string */
} reply;

/* The model's template shows tools, calls and reasoning in the Hermes form, and takes one system message, the first. */
const char *write_tool_model(const char *name);

/* Zero fields get defaults. One server runs at a time. */
void serve(const char *model_path, kerf_engine_options options, srv_config config);
void serve_catalog(srv_catalog catalog); /* whose engines cannot be steered */
kerf_status await_end(void);             /* of a server that was interrupted or failed */
void stop(void);

extern srv_server *server;
extern kerf_engine *engine;
extern uint16_t port;

/* The next reply is this text, a token a byte, and then the end token. Bytes 1 to 4 stand for <think>, </think>,
   <tool_call> and </tool_call>. */
void script(const char *text);

/* Steps wait from hold_steps to release_steps. await_held returns once one does. */
void hold_steps(void);
void await_held(void);
void allow_steps(int count); /* while they are held */
void release_steps(void);
void fail_steps(void);

/* Polls until the condition holds, and fails the test after half a minute. */
#define await(condition) \
    for (int tries_ = 0; !(condition); tries_++) pause_or_fail(tries_, #condition)
void pause_or_fail(int tries, const char *what);

/* These five assert nothing, so any thread may call them. `headers` end in CRLF; a NULL body makes a GET. */
int connect_to_server(void);
void send_bytes(int socket, const char *bytes, size_t size);
int send_request(const char *path, const char *headers, const char *body);
void receive(reply *out, int socket);
void reply_free(reply *self);

/* Each reply lasts until the next. */
const reply *finish(int socket);
const reply *exchange(const char *path, const char *headers, const char *body);
const reply *post(const char *path, const char *format, ...) KERF_PRINTF(2, 3);

/* `pointer` is a JSON pointer. */
const kerf_json *at(const reply *self, const char *pointer);
const char *text_at(const reply *self, const char *pointer);

/* The strings at `pointer` in each event, joined, with `between` after each. It lasts until the next call. */
const char *gather(const reply *self, const char *pointer, const char *between);

#define expect(self, pointer, json) expect_at(self, pointer, json, __FILE__, __LINE__)
void expect_at(const reply *self, const char *pointer, const char *json, const char *file, int line);

#define expect_refusal(self, status, words) expect_refusal_at(self, status, words, __FILE__, __LINE__)
void expect_refusal_at(const reply *self, int status, const char *words, const char *file, int line);

/* A sample's value in /metrics, or NaN. */
double metric(const char *name);

#endif
