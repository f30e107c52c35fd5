/* JSON text as a stream of events, with no tree. */
#ifndef KERF_BASE_FORMATS_JSON_SCAN_H
#define KERF_BASE_FORMATS_JSON_SCAN_H

#ifdef __cplusplus
extern "C" {
#endif

#include "base/error.h"

enum { KERF_JSON_DEPTH_LIMIT = 128, KERF_JSON_REAL_SIZE = 32 };

typedef enum {
    KERF_JSON_NULL,
    KERF_JSON_BOOLEAN,
    KERF_JSON_INTEGER, /* a number written with no fraction and no exponent, of any length */
    KERF_JSON_REAL,
    KERF_JSON_STRING,
    KERF_JSON_ARRAY,
    KERF_JSON_OBJECT,
    /* These two are events, and no value has them as its type. */
    KERF_JSON_KEY,
    KERF_JSON_END, /* of an array or an object */
} kerf_json_type;

/* `text` is a string or key with its escapes read, or a number or boolean as written. It lasts for the call. */
typedef kerf_status (*kerf_json_visitor)(void *user, kerf_json_type event, const char *text, size_t size,
                                         kerf_error *err);

/* Reads one value in UTF-8, which may follow a byte-order mark. It takes NaN and Infinity, which Python writes, and
   reads half of a surrogate pair, which JavaScript leaves when it cuts a string, as U+FFFD. Errors start with `name`
   and the line. */
kerf_status kerf_json_scan(const char *text, size_t size, const char *name, kerf_json_visitor visit, void *user,
                           kerf_error *err);

/* Convert between a double and its JSON text, in any locale. The text is the shortest that reads back exactly. */
double kerf_json_real_read(const char *text, size_t size);
void kerf_json_real_write(char out[KERF_JSON_REAL_SIZE], double value);

/* The same digits of a finite value, as Python lays them out: with an exponent only below 1e-4 and from 1e16 on. */
void kerf_json_real_write_python(char out[KERF_JSON_REAL_SIZE], double value);

#ifdef __cplusplus
}
#endif
#endif
