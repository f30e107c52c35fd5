/* The terminal: untrusted text, and on stderr failures, the library's log and progress. */
#ifndef KERF_CLI_CONSOLE_H
#define KERF_CLI_CONSOLE_H

#include "cli/args.h"
#include "kerf/status.h"

void cli_console_start(bool verbose);

/* Erases the progress bar, if one shows. Call it before writing to stdout, which may be the same terminal. */
void cli_console_clear(void);

/* Writes text that a model or its files chose. On a terminal, control characters but tab and line feed are spelled as
   JSON's escapes, so that they stay text. The text must not end inside a character. */
void cli_write(FILE *stream, const char *text, size_t size);

/* Each prints one line. cli_detail prints it only with --verbose. */
void cli_note(const char *format, ...) KERF_PRINTF(1, 2);
void cli_detail(const char *format, ...) KERF_PRINTF(1, 2);
cli_exit cli_fail(const char *format, ...) KERF_PRINTF(1, 2);

/* CLI_OK for KERF_OK; else prints the error. */
cli_exit cli_status(kerf_status status, const kerf_error *err);

#define CLI_TRY(call)                        \
    do {                                     \
        const cli_exit tried_ = (call);      \
        if (tried_ != CLI_OK) return tried_; \
    } while (0)

/* Phases add up to the wall time. cli_phase gives a name to all the time since the last one, and cli_phase_part to
   `ns` of it. With --verbose each is logged, and the wall time after the last. */
void cli_phase(const char *name);
void cli_phase_part(const char *name, uint64_t ns);
void cli_phases_end(const char *name);

/* The library's callbacks. */
void cli_log(void *user, kerf_log_level level, const char *message);
bool cli_progress(void *user, const char *task, uint64_t done, uint64_t total);

/* Such as "269.1 MB". The text lives as long as the value: to the end of the statement, if it is not stored. */
typedef struct {
    char text[24];
} cli_size;

cli_size cli_bytes(uint64_t bytes);

#endif
