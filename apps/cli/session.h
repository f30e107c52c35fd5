/* From the flags that commands share to a model and an engine. */
#ifndef KERF_CLI_SESSION_H
#define KERF_CLI_SESSION_H

#include "cli/io.h"
#include "kerf/kerf.h"

enum { CLI_THREAD_LIMIT = 1024 };

extern const cli_flag cli_engine_flags[];

/* What a command that takes a model works with. It must not be moved: `options` points into it. */
typedef struct {
    const cli_args *args;
    bool skips_weights;
    kerf_model *model;
    kerf_engine_options options; /* from the flags; a command may change them before cli_open_engine */
    kerf_engine *engine;
    kerf_structure *structure; /* of the replies; NULL for free text */
    const char *levers[CLI_GIVEN_LIMIT + 1];
    const char *adapters[CLI_GIVEN_LIMIT + 1], *own_adapter; /* from --lora */
    size_t own_adapter_count;
} cli_session;

/* Opens the model that the first operand names, calls `work`, and frees the model and any engine. */
cli_exit cli_with_model(const cli_args *args, cli_exit (*work)(cli_session *session));
cli_exit cli_with_named_model(const cli_args *args, const char *name, cli_exit (*work)(cli_session *session));

/* The same for a command that reads no weights, so that none are downloaded. */
cli_exit cli_with_weightless_model(const cli_args *args, cli_exit (*work)(cli_session *session));

/* The two halves of cli_with_model: reading the flags, and opening the model to call `work`. */
void cli_session_start(cli_session *session, const cli_args *args);
cli_exit cli_session_run(cli_session *session, const char *name, cli_exit (*work)(cli_session *session));

/* What the flags say of opening a model. */
kerf_model_options cli_model_options(const cli_session *session);

/* Opens the session's engine, unless it is open already. */
cli_exit cli_open_engine(cli_session *session);

/* A text is tokenized before any weights load, so that a fault in it shows at once. But one of more bytes than this
   waits for the engine, whose context bounds the work. */
enum { CLI_LONG_TEXT = 1 << 20 };

/* Like cli_status, for a call whose arguments all came from flags: a wrong one is wrong usage. */
cli_exit cli_flag_status(const cli_session *session, kerf_status status, const kerf_error *err);

/* With --json, finds the `model_digest` that cli_put_digest adds, which is null if the weights are still on the hub.
   cli_open_engine calls it. */
cli_exit cli_find_digest(const cli_session *session);
void cli_put_digest(kerf_json *object);

/* An object with the `model_digest` of each named adapter, and under "" that of a request which names none. If there
   are such adapters, it opens the engine. */
cli_exit cli_list_digests(const kerf_json **out, cli_session *session);

/* Adds `model_digest`, `system_fingerprint` and `reproducible`. */
void cli_put_reproducibility(kerf_json *object, const kerf_engine *engine);

#endif
