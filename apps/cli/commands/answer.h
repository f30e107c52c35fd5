/* One reply, from the sampling flags to stdout: what a single prompt and a chat's turn have in common. */
#ifndef KERF_CLI_COMMANDS_ANSWER_H
#define KERF_CLI_COMMANDS_ANSWER_H

#include <signal.h>

#include "cli/session.h"

extern const cli_flag cli_reply_flags[];

cli_exit cli_read_sampling(kerf_sampling *out, const cli_args *args);

/* A chat so far; zeroed at first. */
typedef struct {
    kerf_buffer messages; /* as JSON, each followed by a comma */
    /* The next message's images, as JSON parts that are each followed by a comma, and their paths, each by a NUL. */
    kerf_buffer images, image_paths;
    kerf_buffer request; /* the JSON of the last prompt, */
    int64_t time;        /* and the time that its template saw */
    bool has_seed;       /* the first reply's seed serves them all, so that one number replays a chat */
    uint64_t seed;
    const volatile sig_atomic_t *interrupted; /* if not NULL, setting it stops a reply */
} cli_conversation;

/* Frees its messages and images, and keeps its seed. */
void cli_conversation_clear(cli_conversation *conversation);

/* The prompt for the user's next text: the text alone with --raw, else the conversation in the model's template. */
cli_exit cli_make_prompt(kerf_tokens **out, const cli_session *session, cli_conversation *conversation,
                         const char *text, size_t size);

/* Prints the reply to a prompt made from `text`, and adds both to the conversation. */
cli_exit cli_answer(const cli_session *session, cli_conversation *conversation, const kerf_tokens *prompt,
                    const char *text, size_t size);

/* Reads turns from the terminal until Ctrl-D or /bye. */
cli_exit cli_chat(cli_session *session);

/* The name of the flag that constrains replies, such as --schema, or NULL. */
const char *cli_structure_flag(const cli_args *args);

/* attach.c */

/* These add a file, and those of --image, to the next message. */
cli_exit cli_attach(cli_conversation *conversation, const char *path);
cli_exit cli_attach_given(cli_conversation *conversation, const cli_args *args);
void cli_detach(cli_conversation *conversation);

/* Reports why a prompt could not be made. An image is named by its path. */
cli_exit cli_fail_prompt(const cli_conversation *conversation, const kerf_error *err);

/* receipt.c */

/* Compiles the text of that flag, and keeps it for receipts. */
kerf_status cli_compile_structure(kerf_structure **out, const kerf_model *model, const char *flag, kerf_str text,
                                  kerf_error *err);

/* Adds a result's `receipt`, part of which lives in `doc`. `with_images` is NULL if tokens alone make the prompt. */
void cli_put_receipt(kerf_json *result, kerf_json_doc *doc, const cli_session *session, const kerf_sampling *in_force,
                     const cli_conversation *with_images);

/* The `tokens`, `text`, `finish_reason` and `logits_hash` that a saved result should have, up to the first token that
   differs from its own. `adapter` is a name, or NULL. */
kerf_status cli_replay_answer(const kerf_json **out, const cli_session *session, const kerf_json *saved,
                              const char *adapter, kerf_error *err);

#endif
