/* JSON written into a buffer from templates. */
#ifndef KERF_SERVER_JSON_WRITER_H
#define KERF_SERVER_JSON_WRITER_H

#include "base/formats/json.h"

/* srv_json fails a buffer that has grown past this. */
enum { SRV_TEXT_LIMIT = 256 << 20 };

static inline const char *srv_string(const kerf_buffer *text) { return text->data ? text->data : ""; }

/* In the template, ' stands for ". Between quotes, %s and %.*s are escaped, and bytes that are not UTF-8 become U+FFFD;
   elsewhere they are copied. %.*s takes NULs too. %g is a float to 9 digits. The rest are %d, %u, %zu and %llu. */
void srv_json(kerf_buffer *text, const char *format, ...) KERF_PRINTF(2, 3);

/* A string, or null for NULL. */
void srv_json_string(kerf_buffer *text, const char *string);

/* Goes before each item of a list or member of an object, and writes nothing before the first. */
void srv_json_comma(kerf_buffer *text);

#endif
