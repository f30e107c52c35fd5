/* Input from stdin, and results on stdout and in files. */
#ifndef KERF_CLI_IO_H
#define KERF_CLI_IO_H

#include <json.h>

#include "console.h"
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

/* All of a file. */
cli_exit cli_read_file(char **out, size_t *size, const char *path);

/* Fails if any write to stdout has. */
cli_exit cli_flush(void);

/* A NULL path gives a NULL file. cli_close fails if any write to the file has. */
cli_exit cli_create(FILE **out, const char *path);
cli_exit cli_close(FILE *file, const char *path);

/* These take over `value`, and return it. JSON's null is NULL. */
json_object *cli_put(json_object *object, const char *key, json_object *value);
json_object *cli_push(json_object *list, json_object *value);

json_object *cli_json_object(void);
json_object *cli_json_list(void);
json_object *cli_json_bool(bool value);
json_object *cli_json_count(uint64_t value);
json_object *cli_json_real(double value);       /* to the 9 digits that name any f32; null unless finite */
json_object *cli_json_hex(uint64_t value);      /* a string, since many readers round integers past 2^53 */
json_object *cli_json_string(const char *text); /* null for NULL */
json_object *cli_json_text(const char *text, size_t size);
json_object *cli_json_ids(const int32_t *ids, size_t count);
json_object *cli_json_identity(const kerf_identity *identity);

/* Valid until `value` changes or is released. */
const char *cli_json_serialize(json_object *value, size_t *size);

/* Prints `value` on one line, and releases it. */
void cli_print_json(json_object *value);

#endif
