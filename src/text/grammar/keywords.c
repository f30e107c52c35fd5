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

static size_t length_of(const json_object *list) {
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

unsigned kerf_type_of(const json_object *value) {
    const double number = json_object_is_type(value, json_type_double) ? json_object_get_double(value) : 0;
    switch (json_object_get_type(value)) {
    case json_type_null: return KERF_TYPE_NULL;
    case json_type_boolean: return KERF_TYPE_BOOLEAN;
    case json_type_string: return KERF_TYPE_STRING;
    case json_type_array: return KERF_TYPE_ARRAY;
    case json_type_object: return KERF_TYPE_OBJECT;
    default: return !isfinite(number) ? 0 : number == floor(number) ? KERF_TYPE_INTEGER : KERF_TYPE_FRACTION;
    }
}

/* 0 if a name is not a type's, or there are more names than types. */
static unsigned types_named(json_object *names) {
    for (size_t i = 0; i < KERF_COUNT(type_names) && json_object_is_type(names, json_type_string); i++)
        if (strcmp(json_object_get_string(names), type_names[i].name) == 0) return type_names[i].types;
    unsigned types = 0;
    for (size_t i = 0; i < length_of(names); i++) {
        json_object *name = json_object_array_get_idx(names, i);
        const unsigned one = json_object_is_type(name, json_type_string) ? types_named(name) : 0;
        if (!one || i == KERF_COUNT(type_names)) return 0;
        types |= one;
    }
    return types;
}

unsigned kerf_keywords_types(const json_object *schema) {
    const unsigned types = types_named(kerf_json_get(schema, "type"));
    return types ? types : KERF_TYPE_ANY;
}

static bool constrains_nothing(const char *key, json_object *value) {
    for (size_t i = 0; i < KERF_COUNT(annotations); i++)
        if (strcmp(key, annotations[i]) == 0) return true;
    if (strcmp(key, "uniqueItems") == 0)
        return kerf_type_of(value) == KERF_TYPE_BOOLEAN && !json_object_get_boolean(value);
    if (strcmp(key, "propertyNames") == 0)
        return kerf_keywords_types(value) == KERF_TYPE_STRING && json_object_object_length(value) == 1;
    return strncmp(key, "x-", 2) == 0;
}

static bool is_well_formed(size_t keyword, json_object *value) {
    if (!(kerf_type_of(value) & keywords[keyword].takes)) return false;
    if (keywords[keyword].takes == KERF_TYPE_INTEGER) return json_object_get_double(value) >= 0;
    return strcmp(keywords[keyword].name, "type") != 0 || types_named(value);
}

kerf_status kerf_keywords_check(unsigned *narrowed, json_object *schema, kerf_error *err) {
    const char *alone = NULL, *other = NULL;
    const bool has_const = json_object_object_get_ex(schema, "const", NULL);
    *narrowed = 0;
    json_object_object_foreach(schema, key, value) {
        if (constrains_nothing(key, value)) continue;
        size_t i = 0;
        while (i < KERF_COUNT(keywords) && strcmp(key, keywords[i].name) != 0) i++;
        if (i == KERF_COUNT(keywords))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "the keyword '%.80s' is not supported", key);
        if (!is_well_formed(i, value))
            return kerf_fail(err, KERF_E_FORMAT, "'%s' has a value that it cannot take", key);
        if (!keywords[i].narrows || (has_const && strcmp(key, "enum") == 0)) continue;
        *narrowed |= keywords[i].narrows;
        *(keywords[i].alone && !alone ? &alone : &other) = key;
    }
    if (alone && other) return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' is not supported beside '%s'", other, alone);
    return KERF_OK;
}

json_object *kerf_keywords_branches(const char **keyword, const json_object *schema) {
    static const char *const names[] = {"anyOf", "oneOf", "allOf"};
    for (size_t i = 0; i < KERF_COUNT(names); i++) {
        *keyword = names[i];
        json_object *list = kerf_json_get(schema, names[i]);
        if (json_object_is_type(list, json_type_array)) return list;
    }
    return NULL;
}

bool kerf_keywords_constant(json_object **out, const json_object *schema, size_t index) {
    if (json_object_object_get_ex(schema, "const", out)) return index == 0;
    const json_object *list = kerf_json_get(schema, "enum");
    if (index >= length_of(list)) return false;
    *out = json_object_array_get_idx(list, index);
    return true;
}

json_object *kerf_schema_resolve(json_object *root, const char *reference) {
    char pointer[REFERENCE_SIZE_LIMIT];
    if (*reference != '#' || strnlen(reference, sizeof pointer) == sizeof pointer) return NULL;
    size_t size = 0;
    for (const char *at = reference + 1; *at; at++) {
        const bool is_escape = *at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        pointer[size++] = is_escape ? (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at;
        if (is_escape) at += 2;
    }
    pointer[size] = '\0';
    json_object *target = NULL;
    return json_pointer_get(root, pointer, &target) == 0 ? target : NULL;
}

json_object *kerf_schema_follow(json_object *root, json_object *schema, long *budget) {
    for (const char *reference = NULL; (reference = kerf_json_string(schema, "$ref"));) {
        *budget -= kerf_text_work(strlen(reference));
        schema = *budget < 0 ? NULL : kerf_schema_resolve(root, reference);
    }
    return schema;
}

static unsigned types_within(json_object *root, json_object *schema, int *looks) {
    if (--*looks < 0) return KERF_TYPE_ANY;
    const char *keyword = NULL, *reference = kerf_json_string(schema, "$ref");
    const json_object *branches = kerf_keywords_branches(&keyword, schema);
    unsigned types = reference ? types_within(root, kerf_schema_resolve(root, reference), looks) : 0;
    for (size_t i = 0; i < length_of(branches) && types != KERF_TYPE_ANY; i++)
        types |= types_within(root, json_object_array_get_idx(branches, i), looks);
    json_object *value = NULL;
    for (size_t i = 0; i <= LOOK_LIMIT && kerf_keywords_constant(&value, schema, i); i++)
        types |= i < LOOK_LIMIT ? kerf_type_of(value) : KERF_TYPE_ANY;
    return (types ? types : KERF_TYPE_ANY) & kerf_keywords_types(schema);
}

unsigned kerf_schema_types(json_object *root, json_object *schema) {
    int looks = LOOK_LIMIT;
    return types_within(root, schema, &looks);
}

/* Containers are taken to be equal, as the numbers in them may be spelled differently. */
static bool may_be_equal(json_object *a, json_object *b) {
    const unsigned type = kerf_type_of(a);
    if (type != kerf_type_of(b)) return false;
    if (type & KERF_TYPE_NUMBER) return json_object_get_double(a) == json_object_get_double(b);
    return type & (KERF_TYPE_ARRAY | KERF_TYPE_OBJECT) || json_object_equal(a, b);
}

static bool constants_differ(const json_object *a, const json_object *b, long *budget) {
    json_object *x = NULL, *y = NULL;
    if (!kerf_keywords_constant(&x, a, 0) || !kerf_keywords_constant(&y, b, 0)) return false;
    for (size_t i = 0; kerf_keywords_constant(&x, a, i); i++)
        for (size_t j = 0; kerf_keywords_constant(&y, b, j); j++) {
            *budget -= kerf_text_work((size_t)json_object_get_string_len(x));
            if (*budget < 0 || may_be_equal(x, y)) return false;
        }
    return true;
}

/* Whether `a` and `b` have a key whose constants differ. */
static bool tags_differ(json_object *root, const json_object *a, const json_object *b, long *budget) {
    json_object *a_members = kerf_json_get(a, "properties"), *b_members = kerf_json_get(b, "properties");
    if (!json_object_is_type(a_members, json_type_object)) return false;
    json_object_object_foreach(a_members, key, member) {
        *budget -= kerf_text_work(strlen(key));
        if (*budget < 0) return false;
        if (constants_differ(kerf_schema_follow(root, member, budget),
                             kerf_schema_follow(root, kerf_json_get(b_members, key), budget), budget))
            return true;
    }
    return false;
}

bool kerf_schemas_exclude(json_object *root, json_object *a, json_object *b, long *budget) {
    a = kerf_schema_follow(root, a, budget);
    b = kerf_schema_follow(root, b, budget);
    if (--*budget < 0) return false;
    const unsigned shared = kerf_keywords_types(a) & kerf_keywords_types(b);
    return !shared || constants_differ(a, b, budget) || (shared == KERF_TYPE_OBJECT && tags_differ(root, a, b, budget));
}
