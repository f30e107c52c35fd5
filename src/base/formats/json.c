/* Making JSON values, and looking into them. */
#include "base/formats/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

/* A container's room for members is the next power of two, and an index has two slots for each. */
enum { FIRST_CAPACITY = 2, UNINDEXED_MEMBERS = 16 };

enum { POINTER_KEY_LIMIT = 4096 };

void kerf_json_doc_free(kerf_json_doc *doc) {
    kerf_arena_free(&doc->arena);
    doc->parsed = 0, doc->failed = false;
}

void *kerf_json_alloc(kerf_json_doc *doc, size_t count, size_t size) {
    void *memory = doc->failed ? NULL : kerf_arena_alloc(&doc->arena, count, size);
    doc->failed = !memory;
    return memory;
}

static kerf_json *new_value(kerf_json_doc *doc, kerf_json_type type, size_t text_room) {
    kerf_json *value = kerf_json_alloc(doc, 1, sizeof *value + text_room);
    if (value) value->type = type;
    return value;
}

kerf_json *kerf_json_new_object(kerf_json_doc *doc) { return new_value(doc, KERF_JSON_OBJECT, 0); }
kerf_json *kerf_json_new_array(kerf_json_doc *doc) { return new_value(doc, KERF_JSON_ARRAY, 0); }

kerf_json *kerf_json_new_scalar(kerf_json_doc *doc, kerf_json_type type, const char *text, size_t size) {
    doc->failed |= size > UINT32_MAX;
    kerf_json *value = new_value(doc, type, size + 1);
    if (!value) return NULL;
    if (size) memcpy(value + 1, text, size);
    value->text = (const char *)(value + 1), value->size = (uint32_t)size;
    if (type != KERF_JSON_STRING)
        value->number = type == KERF_JSON_BOOLEAN ? *text == 't' : kerf_json_real_read(text, size);
    return value;
}

static kerf_json *new_spelled(kerf_json_doc *doc, kerf_json_type type, const char *text) {
    return kerf_json_new_scalar(doc, type, text, strlen(text));
}

kerf_json *kerf_json_new_string(kerf_json_doc *doc, const char *text) {
    return new_spelled(doc, KERF_JSON_STRING, text);
}

kerf_json *kerf_json_new_bool(kerf_json_doc *doc, bool value) {
    return new_spelled(doc, KERF_JSON_BOOLEAN, value ? "true" : "false");
}

kerf_json *kerf_json_new_int(kerf_json_doc *doc, int64_t value) {
    char text[KERF_JSON_REAL_SIZE];
    snprintf(text, sizeof text, "%" PRId64, value);
    return new_spelled(doc, KERF_JSON_INTEGER, text);
}

kerf_json *kerf_json_new_uint(kerf_json_doc *doc, uint64_t value) {
    char text[KERF_JSON_REAL_SIZE];
    snprintf(text, sizeof text, "%" PRIu64, value);
    return new_spelled(doc, KERF_JSON_INTEGER, text);
}

kerf_json *kerf_json_new_real(kerf_json_doc *doc, double value) {
    char text[KERF_JSON_REAL_SIZE];
    kerf_json_real_write(text, value);
    return new_spelled(doc, KERF_JSON_REAL, text);
}

static size_t capacity_for(size_t count) {
    return count <= FIRST_CAPACITY ? FIRST_CAPACITY : (size_t)1 << (64 - __builtin_clzll(count - 1));
}

/* The slot that holds the key's place plus one, or 0. The table's address seeds the hash, so that no text can be
   written to make its keys collide. */
static uint32_t *slot_of(const kerf_json *object, const char *key) {
    const size_t mask = 2 * capacity_for(object->size) - 1;
    size_t at = XXH3_64bits_withSeed(key, strlen(key), (uintptr_t)object->index) & mask;
    while (object->index[at] && strcmp(object->members[object->index[at] - 1].key, key) != 0) at = (at + 1) & mask;
    return &object->index[at];
}

const kerf_json_member *kerf_json_find(const kerf_json *object, const char *key) {
    if (kerf_json_is(object, KERF_JSON_OBJECT) && object->index) {
        const uint32_t place = *slot_of(object, key);
        return place ? &object->members[place - 1] : NULL;
    }
    KERF_JSON_EACH(member, object)
        if (strcmp(member->key, key) == 0) return member;
    return NULL;
}

static void append(kerf_json_doc *doc, kerf_json *parent, kerf_json_member member) {
    const size_t count = parent->size, capacity = capacity_for(count + 1);
    size_t indexed = count;
    if (count == 0 || capacity > capacity_for(count)) {
        kerf_json_member *members = kerf_json_alloc(doc, capacity, sizeof *members);
        uint32_t *index =
            member.key && capacity > UNINDEXED_MEMBERS ? kerf_json_alloc(doc, 2 * capacity, sizeof *index) : NULL;
        if (doc->failed) return;
        if (count) memcpy(members, parent->members, count * sizeof *members);
        parent->members = members, parent->index = index, indexed = 0;
    }
    parent->members[parent->size++] = member;
    for (size_t i = indexed; parent->index && i <= count; i++)
        *slot_of(parent, parent->members[i].key) = (uint32_t)i + 1;
}

void kerf_json_push(kerf_json_doc *doc, kerf_json *array, const kerf_json *value) {
    if (!doc->failed) append(doc, array, (kerf_json_member){NULL, value});
}

void kerf_json_put(kerf_json_doc *doc, kerf_json *object, const char *key, const kerf_json *value) {
    if (doc->failed) return;
    const kerf_json_member *known = kerf_json_find(object, key);
    if (known) {
        object->members[known - object->members].value = value;
        object->has_repeats = true;
        return;
    }
    char *copy = kerf_json_alloc(doc, strlen(key) + 1, 1);
    if (copy) append(doc, object, (kerf_json_member){memcpy(copy, key, strlen(key) + 1), value});
}

kerf_json *kerf_json_without(kerf_json_doc *doc, const kerf_json *object, const char *key) {
    kerf_json *copy = kerf_json_new_object(doc);
    KERF_JSON_EACH(member, object)
        if (!doc->failed && (!key || strcmp(member->key, key) != 0)) append(doc, copy, *member);
    return copy;
}

const kerf_json *kerf_json_get(const kerf_json *object, const char *key) {
    const kerf_json_member *member = kerf_json_find(object, key);
    return member ? member->value : NULL;
}

const char *kerf_json_string(const kerf_json *object, const char *key) {
    const kerf_json *member = kerf_json_get(object, key);
    return kerf_json_is(member, KERF_JSON_STRING) ? member->text : NULL;
}

const kerf_json *kerf_json_pointer(const kerf_json *root, const char *pointer) {
    while (*pointer == '/') {
        char key[POINTER_KEY_LIMIT];
        size_t size = 0;
        for (pointer++; *pointer && *pointer != '/'; pointer++) {
            if (size + 1 == sizeof key) return NULL;
            const bool is_escape = *pointer == '~' && (pointer[1] == '0' || pointer[1] == '1');
            key[size++] = is_escape ? "~/"[*++pointer - '0'] : *pointer;
        }
        key[size] = 0;
        const bool is_index = kerf_json_is(root, KERF_JSON_ARRAY) && size && strspn(key, "0123456789") == size;
        root = is_index ? kerf_json_at(root, strtoull(key, NULL, 10)) : kerf_json_get(root, key);
    }
    return *pointer ? NULL : root;
}

const char *kerf_json_type_name(kerf_json_type type) {
    static const char *const names[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    return names[type];
}

int64_t kerf_json_int64(const kerf_json *value) {
    if (kerf_json_is(value, KERF_JSON_INTEGER)) return strtoll(value->text, NULL, 10);
    const double number = kerf_json_number(value);
    return number >= 0x1p63 ? INT64_MAX : number > -0x1p63 ? (int64_t)number : INT64_MIN;
}

uint64_t kerf_json_uint64(const kerf_json *value) {
    const int64_t small = kerf_json_int64(value);
    if (small == INT64_MAX && kerf_json_is(value, KERF_JSON_INTEGER)) return strtoull(value->text, NULL, 10);
    return (uint64_t)KERF_MAX(small, 0);
}

int32_t kerf_json_int32(const kerf_json *value) {
    const int64_t wide = kerf_json_int64(value);
    return (int32_t)KERF_MAX(KERF_MIN(wide, INT32_MAX), INT32_MIN);
}

bool kerf_json_equal(const kerf_json *a, const kerf_json *b) {
    if (kerf_json_is_number(a) && kerf_json_is_number(b))
        return a->number == b->number && (a->type != KERF_JSON_INTEGER || b->type != KERF_JSON_INTEGER ||
                                          a->number == 0 || strcmp(a->text, b->text) == 0);
    if (!a || !b) return a == b;
    if (a->type != b->type || a->size != b->size) return false;
    if (!kerf_json_is_container(a)) return memcmp(a->text, b->text, a->size) == 0;
    for (size_t i = 0; i < a->size; i++) {
        const kerf_json_member *other = a->members[i].key ? kerf_json_find(b, a->members[i].key) : &b->members[i];
        if (!other || !kerf_json_equal(a->members[i].value, other->value)) return false;
    }
    return true;
}

bool kerf_json_is_respelling(const char *given, const char *key) {
    given += strspn(given, " ");
    for (; *key; key++) {
        if (*key == '_' && *given >= 'A' && *given <= 'Z') continue;
        if (*key == '_' ? !*given || !strchr("_- ", *given) : strncasecmp(given, key, 1) != 0) return false;
        given++;
    }
    return !given[strspn(given, " ")];
}

kerf_status kerf_json_check_spelling(const kerf_json *object, const char *key, kerf_error *err) {
    if (kerf_json_get(object, key)) return KERF_OK;
    KERF_JSON_EACH(given, object)
        if (given->value && kerf_json_is_respelling(given->key, key))
            return kerf_fail(err, KERF_E_FORMAT, "the key '%.80s' must be spelled '%s'", given->key, key);
    return KERF_OK;
}
