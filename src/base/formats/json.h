/* JSON values. JSON's null is a NULL pointer. Every accessor accepts NULL, or a value of the wrong type. */
#ifndef KERF_BASE_FORMATS_JSON_H
#define KERF_BASE_FORMATS_JSON_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/formats/json_scan.h"
#include "base/str.h"

enum { KERF_JSON_SIZE_LIMIT = 64 << 20, KERF_JSON_VALUE_LIMIT = 1 << 21 };

typedef struct kerf_json kerf_json;

typedef struct {
    const char *key; /* NULL in an array */
    const kerf_json *value;
} kerf_json_member;

struct kerf_json {
    kerf_json_type type : 8;
    bool has_repeats; /* an object was given a key twice, and has the last value in the first one's place */
    bool is_trusted;  /* a string that is kerf's own, whose control tokens count in a prompt */
    uint32_t size;    /* bytes of `text`, or members */
    union {
        struct {
            const char *text; /* a string, or a number or boolean as it was written; a NUL follows */
            double number;
        };
        struct {
            kerf_json_member *members;
            uint32_t *index; /* a large object's hash table */
        };
    };
};

/* Owns JSON values, and frees them together. A zeroed document is empty. A container may refer to values of another
   document, if that one lives longer. */
typedef struct {
    kerf_arena arena;
    size_t parsed; /* the number of values parsed into it, at most KERF_JSON_VALUE_LIMIT */
    bool failed;   /* memory ran out, so a value that was being built is incomplete */
} kerf_json_doc;

void kerf_json_doc_free(kerf_json_doc *doc);

/* Parses one value, as kerf_json_scan does. A key with a NUL is refused. */
kerf_status kerf_json_parse(const kerf_json **out, kerf_json_doc *doc, const char *text, size_t size, const char *name,
                            kerf_error *err);

/* For JSON that is written out again: it also refuses NaN and Infinity. */
kerf_status kerf_json_parse_strict(const kerf_json **out, kerf_json_doc *doc, const char *text, size_t size,
                                   const char *name, kerf_error *err);

/* Reads a file of at most `limit` bytes that holds an object. */
kerf_status kerf_json_read(const kerf_json **out, kerf_json_doc *doc, const char *path, size_t limit, kerf_error *err);

/* Makes a tree from the events of kerf_json_scan. Set `doc` and zero the rest. */
typedef struct {
    kerf_json_doc *doc;
    const kerf_json *root;
    kerf_json *open[KERF_JSON_DEPTH_LIMIT];
    size_t depth;
    const char *key; /* the last one read */
} kerf_json_builder;

kerf_status kerf_json_build(void *builder, kerf_json_type event, const char *text, size_t size, kerf_error *err);

static inline kerf_json_type kerf_json_type_of(const kerf_json *value) { return value ? value->type : KERF_JSON_NULL; }
static inline bool kerf_json_is(const kerf_json *value, kerf_json_type type) {
    return kerf_json_type_of(value) == type;
}
static inline bool kerf_json_is_number(const kerf_json *value) {
    return kerf_json_is(value, KERF_JSON_INTEGER) || kerf_json_is(value, KERF_JSON_REAL);
}
static inline bool kerf_json_is_container(const kerf_json *value) {
    return kerf_json_is(value, KERF_JSON_ARRAY) || kerf_json_is(value, KERF_JSON_OBJECT);
}
const char *kerf_json_type_name(kerf_json_type type);

/* A value as a number: a boolean gives 0 or 1, and any other non-number 0. The integer forms saturate. */
static inline double kerf_json_number(const kerf_json *value) {
    return value && !kerf_json_is_container(value) ? value->number : 0;
}
static inline bool kerf_json_is_true(const kerf_json *value) { return kerf_json_number(value) != 0; }
int64_t kerf_json_int64(const kerf_json *value);
uint64_t kerf_json_uint64(const kerf_json *value);
int32_t kerf_json_int32(const kerf_json *value);

/* A scalar's text; "" for null and containers. */
static inline const char *kerf_json_text(const kerf_json *value) {
    return value && !kerf_json_is_container(value) ? value->text : "";
}

/* A string's size in bytes, counting any NUL in it; 0 for other values. */
static inline size_t kerf_json_size(const kerf_json *value) {
    return kerf_json_is(value, KERF_JSON_STRING) ? value->size : 0;
}

static inline kerf_str kerf_json_str(const kerf_json *string) {
    return (kerf_str){kerf_json_text(string), kerf_json_size(string)};
}

/* An array's items or an object's members, in the order given. Past the end, the value is NULL. */
static inline size_t kerf_json_count(const kerf_json *value) { return kerf_json_is_container(value) ? value->size : 0; }
static inline const kerf_json *kerf_json_at(const kerf_json *value, size_t i) {
    return i < kerf_json_count(value) ? value->members[i].value : NULL;
}

/* Runs the statement that follows with `member` at each kerf_json_member of an object. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared. */
#define KERF_JSON_EACH(member, object)                                                                    \
    for (const kerf_json_member *member##_end = NULL, *member = kerf_json_members(object, &member##_end); \
         member != member##_end; member++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const kerf_json_member *kerf_json_members(const kerf_json *object, const kerf_json_member **end) {
    if (!kerf_json_is(object, KERF_JSON_OBJECT) || !object->size) return *end = NULL;
    *end = object->members + object->size;
    return object->members;
}

/* Finds a member, even one whose value is null. NULL if `object` is not an object, or lacks the key. */
const kerf_json_member *kerf_json_find(const kerf_json *object, const char *key);

/* NULL if the member is absent or null. */
const kerf_json *kerf_json_get(const kerf_json *object, const char *key);

/* NULL unless the member is a string. */
const char *kerf_json_string(const kerf_json *object, const char *key);

/* The value at a JSON Pointer, such as "/a/0". */
const kerf_json *kerf_json_pointer(const kerf_json *root, const char *pointer);

/* Numbers are equal by value, so 1 is 1.0, and the order of an object's members does not count. */
bool kerf_json_equal(const kerf_json *a, const kerf_json *b);

/* Whether `given` is `key` in any letter case, as keyName or key-name, or with spaces around it. */
bool kerf_json_is_respelling(const char *given, const char *key);

/* Fails if `key` is absent but a respelling of it is present, so that a typo does not silently select the default. */
kerf_status kerf_json_check_spelling(const kerf_json *object, const char *key, kerf_error *err);

/* Building. When memory runs out these set `doc->failed` and return NULL or do nothing, so check once, at the end. */
void *kerf_json_alloc(kerf_json_doc *doc, size_t count, size_t size); /* zeroed, and freed with the document */
kerf_json *kerf_json_new_object(kerf_json_doc *doc);
kerf_json *kerf_json_new_array(kerf_json_doc *doc);
kerf_json *kerf_json_new_bool(kerf_json_doc *doc, bool value);
kerf_json *kerf_json_new_int(kerf_json_doc *doc, int64_t value);
kerf_json *kerf_json_new_uint(kerf_json_doc *doc, uint64_t value);
kerf_json *kerf_json_new_real(kerf_json_doc *doc, double value);
kerf_json *kerf_json_new_string(kerf_json_doc *doc, const char *text);

/* A string of `size` bytes, or a number or boolean from its JSON. */
kerf_json *kerf_json_new_scalar(kerf_json_doc *doc, kerf_json_type type, const char *text, size_t size);

/* A shallow copy of an object, without the member `key`. With a NULL key it keeps all members. */
kerf_json *kerf_json_without(kerf_json_doc *doc, const kerf_json *object, const char *key);

/* Sets a member, replacing any earlier value. The key is copied. */
void kerf_json_put(kerf_json_doc *doc, kerf_json *object, const char *key, const kerf_json *value);
void kerf_json_push(kerf_json_doc *doc, kerf_json *array, const kerf_json *value);

static inline kerf_status kerf_json_doc_status(const kerf_json_doc *doc, kerf_error *err) {
    return doc->failed ? kerf_fail_memory(err) : KERF_OK;
}

/* Appends the value with no spaces. */
void kerf_json_write(kerf_buffer *out, const kerf_json *value);
void kerf_json_write_python(kerf_buffer *out, const kerf_json *value); /* with True, False and None */
void kerf_json_write_string(kerf_buffer *out, kerf_str text);

/* Appends text as it stands between a string's quotes. Bytes that are not UTF-8 become U+FFFD. */
void kerf_json_escape(kerf_buffer *out, const char *text, size_t size);

/* The start of a value's JSON, for a message. */
typedef struct {
    char text[96];
} kerf_json_excerpt;

kerf_json_excerpt kerf_json_show(const kerf_json *value);

#endif
