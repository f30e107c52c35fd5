#include "text/grammar/keywords.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { REFERENCE_SIZE_LIMIT = 1024, LOOK_LIMIT = 256 };
enum { SCHEMA = KERF_TYPE_OBJECT | KERF_TYPE_BOOLEAN };

static const char *const annotations[] = {
    "title",     "description",   "default",  "examples",         "example",        "$schema",
    "$id",       "$comment",      "$defs",    "definitions",      "deprecated",     "readOnly",
    "writeOnly", "discriminator", "nullable", "contentMediaType", "contentEncoding"};

static const struct {
    const char *name;
    unsigned takes, narrows; /* the types of its own value, and those that it constrains */
    bool alone;              /* only `type` may stand beside it */
} keywords[] = {
    {"type", KERF_TYPE_STRING | KERF_TYPE_ARRAY, 0, false},
    {"const", KERF_TYPE_ANY, KERF_TYPE_ANY, true},
    {"enum", KERF_TYPE_ARRAY, KERF_TYPE_ANY, true},
    {"$ref", KERF_TYPE_STRING, KERF_TYPE_ANY, true},
    {"anyOf", KERF_TYPE_ARRAY, KERF_TYPE_ANY, true},
    {"oneOf", KERF_TYPE_ARRAY, KERF_TYPE_ANY, true},
    {"allOf", KERF_TYPE_ARRAY, KERF_TYPE_ANY, true},
    {"properties", KERF_TYPE_OBJECT, KERF_TYPE_OBJECT, false},
    {"required", KERF_TYPE_ARRAY, KERF_TYPE_OBJECT, false},
    {"additionalProperties", SCHEMA, KERF_TYPE_OBJECT, false},
    {"items", SCHEMA, KERF_TYPE_ARRAY, false},
    {"prefixItems", KERF_TYPE_ARRAY, KERF_TYPE_ARRAY, false},
    {"minItems", KERF_TYPE_INTEGER, KERF_TYPE_ARRAY, false},
    {"maxItems", KERF_TYPE_INTEGER, KERF_TYPE_ARRAY, false},
    {"minLength", KERF_TYPE_INTEGER, KERF_TYPE_STRING, false},
    {"maxLength", KERF_TYPE_INTEGER, KERF_TYPE_STRING, false},
    {"format", KERF_TYPE_STRING, 0, false},
    {"minimum", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER, false},
    {"maximum", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER, false},
    {"exclusiveMinimum", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER, false},
    {"exclusiveMaximum", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER, false},
};

static const struct {
    const char *name;
    unsigned types;
} type_names[] = {{"null", KERF_TYPE_NULL},     {"boolean", KERF_TYPE_BOOLEAN}, {"integer", KERF_TYPE_INTEGER},
                  {"number", KERF_TYPE_NUMBER}, {"string", KERF_TYPE_STRING},   {"array", KERF_TYPE_ARRAY},
                  {"object", KERF_TYPE_OBJECT}};

static size_t length_of(const kerf_json *list) {
    return kerf_json_is(list, KERF_JSON_ARRAY) ? kerf_json_count(list) : 0;
}

unsigned kerf_type_of(const kerf_json *value) {
    const double number = kerf_json_is(value, KERF_JSON_REAL) ? kerf_json_number(value) : 0;
    switch (kerf_json_type_of(value)) {
    case KERF_JSON_NULL: return KERF_TYPE_NULL;
    case KERF_JSON_BOOLEAN: return KERF_TYPE_BOOLEAN;
    case KERF_JSON_STRING: return KERF_TYPE_STRING;
    case KERF_JSON_ARRAY: return KERF_TYPE_ARRAY;
    case KERF_JSON_OBJECT: return KERF_TYPE_OBJECT;
    default: return !isfinite(number) ? 0 : number == floor(number) ? KERF_TYPE_INTEGER : KERF_TYPE_FRACTION;
    }
}

/* 0 if a name is not a type's, or there are more names than types. */
static unsigned types_named(const kerf_json *names) {
    for (size_t i = 0; i < KERF_COUNT(type_names) && kerf_json_is(names, KERF_JSON_STRING); i++)
        if (strcmp(kerf_json_text(names), type_names[i].name) == 0) return type_names[i].types;
    unsigned types = 0;
    for (size_t i = 0; i < length_of(names); i++) {
        const kerf_json *name = kerf_json_at(names, i);
        const unsigned one = kerf_json_is(name, KERF_JSON_STRING) ? types_named(name) : 0;
        if (!one || i == KERF_COUNT(type_names)) return 0;
        types |= one;
    }
    return types;
}

unsigned kerf_keywords_types(const kerf_json *schema) {
    const unsigned types = types_named(kerf_json_get(schema, "type"));
    return types ? types : KERF_TYPE_ANY;
}

static bool constrains_nothing(const char *key, const kerf_json *value) {
    for (size_t i = 0; i < KERF_COUNT(annotations); i++)
        if (strcmp(key, annotations[i]) == 0) return true;
    if (strcmp(key, "uniqueItems") == 0) return kerf_type_of(value) == KERF_TYPE_BOOLEAN && !kerf_json_is_true(value);
    if (strcmp(key, "propertyNames") == 0)
        return kerf_keywords_types(value) == KERF_TYPE_STRING && kerf_json_count(value) == 1;
    return strncmp(key, "x-", 2) == 0;
}

static bool is_well_formed(size_t keyword, const kerf_json *value) {
    if (!(kerf_type_of(value) & keywords[keyword].takes)) return false;
    if (keywords[keyword].takes == KERF_TYPE_INTEGER) return kerf_json_number(value) >= 0;
    return strcmp(keywords[keyword].name, "type") != 0 || types_named(value);
}

kerf_status kerf_keywords_check(unsigned *narrowed, const kerf_json *schema, kerf_error *err) {
    const char *alone = NULL, *other = NULL;
    const bool has_const = kerf_json_find(schema, "const");
    *narrowed = 0;
    KERF_JSON_EACH(member, schema) {
        if (constrains_nothing(member->key, member->value)) continue;
        size_t i = 0;
        while (i < KERF_COUNT(keywords) && strcmp(member->key, keywords[i].name) != 0) i++;
        if (i == KERF_COUNT(keywords))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "the keyword '%.80s' is not supported", member->key);
        if (!is_well_formed(i, member->value))
            return kerf_fail(err, KERF_E_FORMAT, "'%s' has a value that it cannot take", member->key);
        if (!keywords[i].narrows || (has_const && strcmp(member->key, "enum") == 0)) continue;
        *narrowed |= keywords[i].narrows;
        *(keywords[i].alone && !alone ? &alone : &other) = member->key;
    }
    if (alone && other) return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' is not supported beside '%s'", other, alone);
    return KERF_OK;
}

const kerf_json *kerf_keywords_branches(const char **keyword, const kerf_json *schema) {
    static const char *const names[] = {"anyOf", "oneOf", "allOf"};
    for (size_t i = 0; i < KERF_COUNT(names); i++) {
        *keyword = names[i];
        const kerf_json *list = kerf_json_get(schema, names[i]);
        if (kerf_json_is(list, KERF_JSON_ARRAY)) return list;
    }
    return NULL;
}

bool kerf_keywords_constant(const kerf_json **out, const kerf_json *schema, size_t index) {
    *out = kerf_json_get(schema, "const");
    if (kerf_json_find(schema, "const")) return index == 0;
    const kerf_json *list = kerf_json_get(schema, "enum");
    if (index >= length_of(list)) return false;
    *out = kerf_json_at(list, index);
    return true;
}

const kerf_json *kerf_schema_resolve(const kerf_json *root, const char *reference) {
    char pointer[REFERENCE_SIZE_LIMIT];
    if (*reference != '#' || strnlen(reference, sizeof pointer) == sizeof pointer) return NULL;
    size_t size = 0;
    for (const char *at = reference + 1; *at; at++) {
        const bool is_escape = *at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        pointer[size++] = is_escape ? (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at;
        if (is_escape) at += 2;
    }
    pointer[size] = '\0';
    return kerf_json_pointer(root, pointer);
}

const kerf_json *kerf_schema_follow(const kerf_json *root, const kerf_json *schema, long *budget) {
    for (const char *reference = NULL; (reference = kerf_json_string(schema, "$ref"));) {
        *budget -= kerf_text_work(strlen(reference));
        schema = *budget < 0 ? NULL : kerf_schema_resolve(root, reference);
    }
    return schema;
}

static unsigned types_within(const kerf_json *root, const kerf_json *schema, int *looks) {
    if (--*looks < 0) return KERF_TYPE_ANY;
    const char *keyword = NULL, *reference = kerf_json_string(schema, "$ref");
    const kerf_json *branches = kerf_keywords_branches(&keyword, schema);
    unsigned types = reference ? types_within(root, kerf_schema_resolve(root, reference), looks) : 0;
    for (size_t i = 0; i < length_of(branches) && types != KERF_TYPE_ANY; i++)
        types |= types_within(root, kerf_json_at(branches, i), looks);
    const kerf_json *value = NULL;
    for (size_t i = 0; i <= LOOK_LIMIT && kerf_keywords_constant(&value, schema, i); i++)
        types |= i < LOOK_LIMIT ? kerf_type_of(value) : KERF_TYPE_ANY;
    return (types ? types : KERF_TYPE_ANY) & kerf_keywords_types(schema);
}

unsigned kerf_schema_types(const kerf_json *root, const kerf_json *schema) {
    int looks = LOOK_LIMIT;
    return types_within(root, schema, &looks);
}

/* Containers are taken to be equal, as the numbers in them may be spelled differently. */
static bool may_be_equal(const kerf_json *a, const kerf_json *b) {
    const unsigned type = kerf_type_of(a);
    if (type != kerf_type_of(b)) return false;
    if (type & KERF_TYPE_NUMBER) return kerf_json_number(a) == kerf_json_number(b);
    return type & (KERF_TYPE_ARRAY | KERF_TYPE_OBJECT) || kerf_json_equal(a, b);
}

static bool constants_differ(const kerf_json *a, const kerf_json *b, long *budget) {
    const kerf_json *x = NULL, *y = NULL;
    if (!kerf_keywords_constant(&x, a, 0) || !kerf_keywords_constant(&y, b, 0)) return false;
    for (size_t i = 0; kerf_keywords_constant(&x, a, i); i++)
        for (size_t j = 0; kerf_keywords_constant(&y, b, j); j++) {
            *budget -= kerf_text_work(kerf_json_size(x));
            if (*budget < 0 || may_be_equal(x, y)) return false;
        }
    return true;
}

/* Whether `a` and `b` have a key whose constants differ. */
static bool tags_differ(const kerf_json *root, const kerf_json *a, const kerf_json *b, long *budget) {
    const kerf_json *a_members = kerf_json_get(a, "properties"), *b_members = kerf_json_get(b, "properties");
    if (!kerf_json_is(a_members, KERF_JSON_OBJECT)) return false;
    KERF_JSON_EACH(member, a_members) {
        *budget -= kerf_text_work(strlen(member->key));
        if (*budget < 0) return false;
        if (constants_differ(kerf_schema_follow(root, member->value, budget),
                             kerf_schema_follow(root, kerf_json_get(b_members, member->key), budget), budget))
            return true;
    }
    return false;
}

bool kerf_schemas_exclude(const kerf_json *root, const kerf_json *a, const kerf_json *b, long *budget) {
    a = kerf_schema_follow(root, a, budget);
    b = kerf_schema_follow(root, b, budget);
    if (--*budget < 0) return false;
    const unsigned shared = kerf_keywords_types(a) & kerf_keywords_types(b);
    return !shared || constants_differ(a, b, budget) || (shared == KERF_TYPE_OBJECT && tags_differ(root, a, b, budget));
}
