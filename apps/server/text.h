/* A growing run of bytes, and JSON written into it from templates. */
#ifndef KERF_SERVER_TEXT_H
#define KERF_SERVER_TEXT_H

#include <json.h>
#include <stdbool.h>
#include <stddef.h>

#define SRV_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SRV_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum { SRV_TEXT_LIMIT = 256 << 20 };

/* Start from zero. Once it would pass the limit or memory runs out, `failed` is set and appending does nothing. */
typedef struct {
    char *data; /* NULL, or followed by a NUL */
    size_t size, capacity;
    bool failed;
} srv_text;

void srv_append(srv_text *text, const void *data, size_t size);
void srv_puts(srv_text *text, const char *string);
void srv_printf(srv_text *text, const char *format, ...) SRV_PRINTF(2, 3);
void srv_text_free(srv_text *text);

static inline const char *srv_string(const srv_text *text) { return text->data ? text->data : ""; }

/* In the template, ' stands for ". Between quotes, %s and %.*s are escaped, and bytes that are not UTF-8 become U+FFFD;
   elsewhere they are copied. %.*s takes NULs too. %g is a float to 9 digits. The rest are %d, %u, %zu and %llu. */
void srv_json(srv_text *text, const char *format, ...) SRV_PRINTF(2, 3);

/* A string, or null for NULL. */
void srv_json_string(srv_text *text, const char *string);
void srv_json_value(srv_text *text, json_object *value);

/* Goes before each item of a list or member of an object, and writes nothing before the first. */
void srv_json_comma(srv_text *text);

/* The bytes of the character at the start of `size` bytes, or 0 if they do not start with UTF-8. */
size_t srv_utf8_size(const char *data, size_t size);

#endif
