/* Jinja, as transformers sets it up for chat templates. A parsed template is immutable, and threads may share it. */
#ifndef KERF_TEXT_JINJA_H
#define KERF_TEXT_JINJA_H

#include "base/formats/json.h"
#include "text/chat.h"

/* The fuzzer divides the budgets, so that a slow input is one whose work goes uncounted. */
#ifndef KERF_JINJA_DIVISOR
#define KERF_JINJA_DIVISOR 1
#endif

enum {
    KERF_JINJA_SOURCE_LIMIT = 1 << 20, /* bytes of a template */
    KERF_JINJA_NESTING_LIMIT = 100,    /* of its blocks and brackets */
    KERF_JINJA_DEPTH_LIMIT = 600,      /* of expressions, blocks, macro calls and data, while it runs */
    KERF_JINJA_STEP_LIMIT = 40000000 / KERF_JINJA_DIVISOR,
    KERF_JINJA_LENGTH_LIMIT = 1 << 24, /* of a list, a string or the output, in items or characters */
    KERF_JINJA_MEMORY_LIMIT = (512 << 20) / KERF_JINJA_DIVISOR,
};

typedef struct kerf_jinja kerf_jinja;

/* Errors, here and when it is rendered, start with `name` and the line. */
kerf_status kerf_jinja_parse(kerf_jinja **out, const char *source, size_t size, const char *name, kerf_error *err);
void kerf_jinja_free(kerf_jinja *jinja);

/* Whether one of the template's string literals is exactly `word`. */
bool kerf_jinja_has_literal(const kerf_jinja *jinja, const char *word);

/* All that the output takes from the object `variables` is marked plain, except for trusted strings. A
   trusted array is one string in pieces: strings, other such arrays, and values that stand for their JSON.
   `*steps` counts the steps taken so far, so that several renderings can share one limit. */
kerf_status kerf_jinja_render(kerf_prompt *out, const kerf_jinja *jinja, const kerf_json *variables, int64_t now,
                              uint64_t *steps, kerf_error *err);

#endif
