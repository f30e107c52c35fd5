/* Python's values and operators, for the interpreter's own files.
   All memory belongs to the run's arena, so a failure jumps straight back to the entry point and nothing leaks. */
#ifndef KERF_TEXT_JINJA_VALUE_H
#define KERF_TEXT_JINJA_VALUE_H

#include <setjmp.h>

#include "base/utf8.h"
#include "text/jinja/jinja.h"

/* A code point, with JINJA_PLAIN set if it came from the request. The mark goes wherever the character is copied. */
typedef uint32_t jinja_char;
enum { JINJA_PLAIN = 1 << 30 };
static inline int32_t jinja_code(jinja_char c) { return (int32_t)(c & (JINJA_PLAIN - 1)); }

/* Python also counts the four ASCII separators as white space. */
static inline bool jinja_is_space(jinja_char c) {
    return (jinja_code(c) >= 0x1c && jinja_code(c) <= 0x1f) || kerf_is_white_space(jinja_code(c));
}

typedef enum {
    JINJA_ABSENT, /* an argument that was not given; templates never see it */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW,
    JINJA_GENERATOR, /* these hold `items`; a view is a dict's keys, values or items */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_type;

typedef struct jinja_value {
    uint8_t type;
    bool plain;  /* a number, constant or container of the request: what is printed for it is marked */
    bool markup; /* a string that the `safe` filter gave */
    uint32_t length;
    union {
        int64_t integer;
        double real;
        const jinja_char *chars; /* for an undefined value, its name */
        const struct jinja_value *items;
        struct jinja_dict *dict;
        struct jinja_loop *loop;
        const struct jinja_node *macro;
        const struct jinja_builtin *function;
    };
    union {
        struct jinja_room *room;        /* free space that may follow a string or list; NULL if threads share it */
        const char *digits;             /* of a float that stands for an integer past 63 bits */
        struct jinja_scope *closure;    /* of a macro */
        const struct jinja_value *self; /* of a method */
    };
} jinja_value;

typedef struct {
    jinja_value key, value;
} jinja_entry;

/* Entries keep the order in which they were added. A zeroed dict is empty. */
typedef struct jinja_dict {
    jinja_entry *entries;
    uint32_t *index; /* a hash table of entry numbers plus one, twice `capacity` long; NULL for a small dict */
    uint32_t count, capacity;
} jinja_dict;

/* One parse or one rendering. */
typedef struct {
    kerf_arena arena;
    const char *name;
    uint32_t line, depth;
    uint64_t steps;
    int64_t now;
    jinja_value output;
    kerf_error error;
    jmp_buf escape;
} jinja_run;

/* value.c */
_Noreturn void jinja_fail(jinja_run *run, kerf_status status, const char *format, ...) KERF_PRINTF(3, 4);
#define jinja_refuse(run, ...) jinja_fail(run, KERF_E_TEMPLATE, __VA_ARGS__)
/* Says that `value` is undefined, or else "expected WANTED, not TYPE". */
_Noreturn void jinja_mismatch(jinja_run *run, jinja_value value, const char *wanted);
const char *jinja_type_name(jinja_value value);
void *jinja_alloc(jinja_run *run, size_t count, size_t size);

static inline void jinja_spend(jinja_run *run, uint64_t steps) {
    run->steps += steps;
    if (run->steps > KERF_JINJA_STEP_LIMIT)
        jinja_fail(run, KERF_E_LIMIT, "ran past the limit of %d steps", KERF_JINJA_STEP_LIMIT);
}

/* Every recursion passes through these, which bounds the stack. */
static inline void jinja_enter(jinja_run *run) {
    jinja_spend(run, 1);
    if (++run->depth > KERF_JINJA_DEPTH_LIMIT)
        jinja_fail(run, KERF_E_LIMIT, "ran deeper than the limit of %d", KERF_JINJA_DEPTH_LIMIT);
}
static inline void jinja_leave(jinja_run *run) { run->depth--; }

static inline jinja_value jinja_empty(jinja_type type) { return (jinja_value){.type = type}; }
static inline jinja_value jinja_bool(bool truth) { return (jinja_value){.type = JINJA_BOOL, .integer = truth}; }
static inline jinja_value jinja_int(int64_t n) { return (jinja_value){.type = JINJA_INT, .integer = n}; }
static inline jinja_value jinja_float(double x) { return (jinja_value){.type = JINJA_FLOAT, .real = x}; }
static inline bool jinja_is_integer(jinja_value v) { return v.type == JINJA_BOOL || v.type == JINJA_INT; }
static inline bool jinja_is_number(jinja_value v) { return jinja_is_integer(v) || v.type == JINJA_FLOAT; }
static inline bool jinja_has_items(jinja_value v) { return v.type >= JINJA_LIST && v.type <= JINJA_GENERATOR; }
static inline bool jinja_is_indexed(jinja_value v) { return v.type >= JINJA_STRING && v.type <= JINJA_RANGE; }
static inline bool jinja_is_given(jinja_value v) { return v.type != JINJA_ABSENT && v.type != JINJA_NONE; }
jinja_value jinja_undefined(jinja_value name);
bool jinja_truth(jinja_value value);
int64_t jinja_need_int(jinja_run *run, jinja_value value);
int64_t jinja_optional_int(jinja_run *run, jinja_value value, int64_t fallback); /* if it is absent or none */
double jinja_need_real(jinja_run *run, jinja_value value);
jinja_value jinja_need_string(jinja_run *run, jinja_value value);

/* Each lengthens a string or list. Copies of the old value stay as they were, and a series takes linear time. */
void jinja_append(jinja_run *run, jinja_value *sequence, jinja_value more);
void jinja_push(jinja_run *run, jinja_value *list, jinja_value item);
void jinja_put(jinja_run *run, jinja_value *text, jinja_char c);
void jinja_puts(jinja_run *run, jinja_value *text, const char *ascii, bool plain);

jinja_value jinja_ascii(jinja_run *run, const char *ascii);
jinja_value jinja_pair(jinja_run *run, jinja_value first, jinja_value second);
/* Items or characters [start, end), without a copy. */
jinja_value jinja_part(jinja_value sequence, size_t start, size_t end);
jinja_value jinja_element(jinja_value sequence, size_t index);
/* What a loop over the value visits, as a list. */
jinja_value jinja_iterate(jinja_run *run, jinja_value value);

bool jinja_spells(jinja_value text, const char *ascii);
/* Text that is not UTF-8 fails with `status`. */
jinja_value jinja_decode(jinja_run *run, const char *utf8, size_t size, bool plain, kerf_status status);
void jinja_append_utf8(jinja_run *run, jinja_value *text, const char *utf8, size_t size, bool plain);
/* An empty string with room for `length` characters. */
jinja_value jinja_reserve(jinja_run *run, size_t length);
const char *jinja_encode(jinja_run *run, jinja_value text);

/* dict.c */
jinja_value jinja_new_dict(jinja_run *run);
jinja_value *jinja_dict_find(jinja_run *run, const jinja_dict *dict, jinja_value key);
void jinja_dict_set(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value);
void jinja_dict_clear(jinja_dict *dict);
jinja_value jinja_dict_items(jinja_run *run, const jinja_dict *dict);

/* operators.c */
typedef enum {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_CONCAT,
    JINJA_SIGN, /* unary plus or minus: it multiplies by 1 or -1, and takes only numbers */
    JINJA_EQ,
    JINJA_NE,
    JINJA_LT,
    JINJA_LE,
    JINJA_GT,
    JINJA_GE,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

jinja_value jinja_operate(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b);
bool jinja_compare(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b);
bool jinja_equal(jinja_run *run, jinja_value a, jinja_value b);
bool jinja_matches_at(jinja_run *run, jinja_value text, size_t at, jinja_value part);
/* -1 if `part` is not in `text` at or after `from`. */
int64_t jinja_find(jinja_run *run, jinja_value text, jinja_value part, size_t from);
jinja_value jinja_slice(jinja_run *run, jinja_value sequence, jinja_value start, jinja_value stop, jinja_value step);
jinja_value jinja_reversed(jinja_run *run, jinja_value sequence);
/* `items` in the stable order of their `keys`. */
jinja_value jinja_sort(jinja_run *run, jinja_value items, jinja_value keys, bool reverse);

/* print.c */
typedef struct {
    jinja_value indent; /* absent for one line */
    jinja_value comma, colon;
    bool ascii, sorted;
} jinja_json_style;

jinja_value jinja_str(jinja_run *run, jinja_value value);
jinja_value jinja_repr(jinja_run *run, jinja_value value);
jinja_value jinja_json(jinja_run *run, jinja_value value, const jinja_json_style *style);
jinja_value jinja_escape_html(jinja_run *run, jinja_value value);

/* format.c: Python's `format % values` and `format.format(*values, **named)`. */
jinja_value jinja_percent_format(jinja_run *run, jinja_value format, jinja_value values);
jinja_value jinja_brace_format(jinja_run *run, jinja_value format, jinja_value values, const jinja_dict *named);

#endif
