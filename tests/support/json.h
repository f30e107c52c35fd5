/* JSON for tests. Each thread's values last until it calls test_json_forget, or the program ends. */
#ifndef KERF_TESTS_JSON_H
#define KERF_TESTS_JSON_H

#include "base/formats/json.h"

kerf_json_doc *test_doc(void);
void test_json_forget(void);

/* NULL unless the text is strict JSON. */
const kerf_json *test_json(const char *text);

const char *test_json_write(const kerf_json *value);

/* A string's own text, and any other value's JSON. */
const char *test_json_text(const kerf_json *value);

/* These change a value that was parsed, too. */
static inline void test_put(const kerf_json *object, const char *key, const kerf_json *value) {
    kerf_json_put(test_doc(), (kerf_json *)object, key, value);
}
static inline void test_push(const kerf_json *array, const kerf_json *value) {
    kerf_json_push(test_doc(), (kerf_json *)array, value);
}

static inline const kerf_json *test_int(int64_t value) { return kerf_json_new_int(test_doc(), value); }
static inline const kerf_json *test_string(const char *text, size_t size) {
    return kerf_json_new_scalar(test_doc(), KERF_JSON_STRING, text, size);
}

#endif
