/* Input from stdin, and results on stdout and in files. */
#ifndef KERF_CLI_IO_H
#define KERF_CLI_IO_H

#include "base/formats/json.h"

#include "cli/console.h"
#include "kerf/device.h"

enum { CLI_INPUT_LIMIT = 32 << 20 };

/* --json and --verbose. */
extern const cli_flag cli_output_flags[];

/* The program cannot go on without memory: this ends it if `allocation` is NULL. */
void *cli_need(void *allocation) __attribute__((returns_nonnull));

/* All of stdin, less a byte-order mark. A NUL follows, and the caller frees it. */
cli_exit cli_read_stdin(char **out, size_t *size);

/* The same for text that becomes tokens byte for byte. It tells the user if the lines end in CRLF. */
cli_exit cli_read_exact_text(char **out, size_t *size);

/* The next line of stdin, with its ending. Its size is 0 at the end of input, and after a signal. */
cli_exit cli_read_line(char **out, size_t *size);

/* All of a file: as text, and as it is. */
cli_exit cli_read_file(char **out, size_t *size, const char *path);
cli_exit cli_read_bytes(char **out, size_t *size, const char *path);

/* Fails if any write to stdout has. */
cli_exit cli_flush(void);

/* A NULL path gives a NULL file. cli_close fails if any write to the file has. */
cli_exit cli_create(FILE **out, const char *path);
cli_exit cli_close(FILE *file, const char *path);

/* Results are built as JSON values that last until the program ends. These two return `value`. Null is NULL. */
kerf_json *cli_put(kerf_json *object, const char *key, kerf_json *value);
kerf_json *cli_push(kerf_json *list, kerf_json *value);

kerf_json *cli_json_object(void);
kerf_json *cli_json_list(void);
kerf_json *cli_json_bool(bool value);
kerf_json *cli_json_count(uint64_t value);
kerf_json *cli_json_integer(int64_t value);
kerf_json *cli_json_real(double value);       /* to the 9 digits that name any f32; null unless finite */
kerf_json *cli_json_hex(uint64_t value);      /* a string, since many readers round integers past 2^53 */
kerf_json *cli_json_string(const char *text); /* null for NULL */
kerf_json *cli_json_text(const char *text, size_t size);
kerf_json *cli_json_ids(const int32_t *ids, size_t count);
kerf_json *cli_json_identity(const kerf_identity *identity);

/* Prints `value` on one line. */
void cli_print_json(const kerf_json *value);

#endif
