#include "text/grammar/schema/types.h"

#include <math.h>
#include <string.h>

enum { REFERENCE_SIZE_LIMIT = 1024, LOOK_LIMIT = 256 };

static const struct {
    const char *name;
    unsigned types;
} type_names[] = {{"null", KERF_TYPE_NULL},     {"boolean", KERF_TYPE_BOOLEAN}, {"integer", KERF_TYPE_INTEGER},
                  {"number", KERF_TYPE_NUMBER}, {"string", KERF_TYPE_STRING},   {"array", KERF_TYPE_ARRAY},
                  {"object", KERF_TYPE_OBJECT}, {"any", KERF_TYPE_ANY}};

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

unsigned kerf_types_named(const kerf_json *names) {
    for (size_t i = 0; i < KERF_COUNT(type_names) && kerf_json_is(names, KERF_JSON_STRING); i++)
        if (strcmp(kerf_json_text(names), type_names[i].name) == 0) return type_names[i].types;
    unsigned types = 0;
    for (size_t i = 0; i < length_of(names); i++) {
        const kerf_json *name = kerf_json_at(names, i);
        const unsigned one = kerf_json_is(name, KERF_JSON_STRING) ? kerf_types_named(name) : 0;
        if (!one || i == LOOK_LIMIT) return 0;
        types |= one;
    }
    return types;
}

const kerf_json *kerf_schema_resolve(const kerf_json *root, const char *reference) {
    char pointer[REFERENCE_SIZE_LIMIT];
    if (*reference != '#' || strnlen(reference, sizeof pointer) == sizeof pointer) return NULL;
    size_t size = 0;
    for (const char *at = reference + 1; *at; at++) {
        const int escaped = *at == '%' ? kerf_hex_byte(at + 1) : -1;
        pointer[size++] = (char)(escaped < 0 ? *at : escaped);
        if (escaped >= 0) at += 2;
    }
    pointer[size] = '\0';
    return kerf_json_pointer(root, pointer);
}

static unsigned types_within(const kerf_json *root, const kerf_json *schema, int *looks) {
    if (--*looks < 0) return KERF_TYPE_ANY;
    unsigned types = kerf_types_named(kerf_json_get(schema, "type"));
    if (!types) types = KERF_TYPE_ANY;
    const char *reference = kerf_json_string(schema, "$ref");
    if (reference) types &= types_within(root, kerf_schema_resolve(root, reference), looks);
    const kerf_json *all = kerf_json_get(schema, "allOf");
    for (size_t i = 0; i < length_of(all) && *looks > 0; i++) types &= types_within(root, kerf_json_at(all, i), looks);
    if (kerf_json_find(schema, "const")) types &= kerf_type_of(kerf_json_get(schema, "const"));
    static const char *const unions[] = {"enum", "anyOf", "oneOf"};
    for (size_t u = 0; u < KERF_COUNT(unions); u++) {
        const kerf_json *list = kerf_json_get(schema, unions[u]);
        unsigned some = length_of(list) ? 0 : KERF_TYPE_ANY;
        for (size_t i = 0; i < length_of(list) && some != KERF_TYPE_ANY; i++)
            some |= u == 0 ? kerf_type_of(kerf_json_at(list, i)) : types_within(root, kerf_json_at(list, i), looks);
        types &= some;
    }
    return types ? types : KERF_TYPE_ANY;
}

unsigned kerf_schema_types(const kerf_json *root, const kerf_json *schema) {
    int looks = LOOK_LIMIT;
    return types_within(root, schema, &looks);
}
