#include "server/json/fields.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool srv_fail(srv_problem *problem, unsigned status, const char *code, const char *format, ...) {
    if (problem->status) return false;
    problem->status = status, problem->code = code;
    va_list values;
    va_start(values, format);
    vsnprintf(problem->message, sizeof problem->message, format, values);
    va_end(values);
    return false;
}

bool srv_fail_memory(srv_problem *problem) {
    return srv_fail(problem, 503, "out_of_memory", "the server is out of memory");
}

bool srv_fail_busy(srv_problem *problem) {
    return srv_fail(problem, 503, "out_of_memory", "other requests hold the server's memory: try again");
}

bool srv_check(srv_problem *problem, kerf_status status, const kerf_error *err) {
    switch (status) {
    case KERF_OK: return true;
    case KERF_E_CONTEXT: return srv_fail(problem, 400, "context_length_exceeded", "%s", err->message);
    case KERF_E_BUSY: return srv_fail(problem, 429, "queue_full", "%s", err->message);
    case KERF_E_MEMORY: return srv_fail_memory(problem);
    case KERF_E_ARGUMENT:
    case KERF_E_FORMAT:
    case KERF_E_UNSUPPORTED:
    case KERF_E_LIMIT:
    case KERF_E_TEMPLATE: return srv_fail(problem, 400, NULL, "%s", err->message);
    default: return srv_fail(problem, 500, NULL, "%s", err->message);
    }
}

static void name_path(char *path, size_t capacity, const srv_field *field) {
    if (!field->parent) return;
    name_path(path, capacity, field->parent);
    const size_t used = strlen(path);
    if (field->key)
        snprintf(path + used, capacity - used, "%s%s", used ? "." : "", field->key);
    else
        snprintf(path + used, capacity - used, "[%zu]", field->index);
}

bool srv_refuse(srv_field field, const char *format, ...) {
    srv_problem *problem = field.problem;
    if (problem->status) return false;
    char cause[512];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    name_path(problem->param, sizeof problem->param, &field);
    return srv_fail(problem, 400, NULL, "%s %s", problem->param, cause);
}

static bool has_type(srv_field field, kerf_json_type type, const char *wanted) {
    return field.value && (srv_is(field, type) || srv_refuse(field, "must be %s", wanted));
}

srv_field srv_watch(kerf_json_doc *doc, srv_field field) {
    srv_asked *asked = KERF_ARENA_NEW(&doc->arena, srv_asked, 1);
    if (asked) asked->known = KERF_ARENA_NEW(&doc->arena, bool, kerf_json_count(field.value));
    if (asked && asked->known)
        field.asked = asked;
    else
        srv_fail_memory(field.problem), field.value = NULL;
    return field;
}

srv_field srv_parse(kerf_json_doc *doc, const kerf_buffer *body, srv_problem *problem) {
    srv_field root = {.problem = problem};
    kerf_error err;
    const kerf_json *value = NULL;
    const kerf_status status = body->failed
                                   ? kerf_fail_memory(&err)
                                   : kerf_json_parse_strict(&value, doc, body->data, body->size, "the body", &err);
    if (doc->parsed > KERF_JSON_VALUE_LIMIT) srv_fail(problem, 413, NULL, "%s", err.message);
    if (!srv_check(problem, status, &err)) return root;
    if (!kerf_json_is(value, KERF_JSON_OBJECT)) {
        srv_fail(problem, 400, NULL, "the body must be one JSON object");
        return root;
    }
    root.value = value;
    return srv_watch(doc, root);
}

static srv_field find_member(const srv_field *parent, const char *key) {
    srv_field member = {.parent = parent, .key = key, .problem = parent->problem};
    if (!has_type(*parent, KERF_JSON_OBJECT, "an object")) return member;
    const kerf_json_member *found = kerf_json_find(parent->value, key);
    if (found) member.value = found->value;
    if (found && parent->asked) parent->asked->known[found - parent->value->members] = true;
    return member;
}

srv_field srv_member(const srv_field *parent, const char *key) {
    const srv_field member = find_member(parent, key);
    srv_asked *asked = parent->asked;
    if (asked && !member.value && asked->missing_count < SRV_MISSING_LIMIT)
        asked->missing[asked->missing_count++] = key;
    return member;
}

srv_field srv_item(const srv_field *list, size_t index) {
    return (srv_field){kerf_json_at(list->value, index), list, NULL, index, list->problem, NULL};
}

size_t srv_length(srv_field list) {
    return has_type(list, KERF_JSON_ARRAY, "an array") ? kerf_json_count(list.value) : 0;
}

bool srv_bool(srv_field field, bool absent) {
    return has_type(field, KERF_JSON_BOOLEAN, "true or false") ? kerf_json_is_true(field.value) : absent;
}

int64_t srv_integer(srv_field field, int64_t least, int64_t most, int64_t absent) {
    if (!field.value) return absent;
    const double real = srv_is(field, KERF_JSON_REAL) ? kerf_json_number(field.value) : NAN;
    if (srv_is(field, KERF_JSON_INTEGER) || (fabs(real) <= 0x1p53 && real == floor(real))) {
        const int64_t value = kerf_json_int64(field.value);
        if (value >= least && value <= most) return value;
    }
    srv_refuse(field, "must be an integer from %" PRId64 " to %" PRId64, least, most);
    return absent;
}

double srv_real(srv_field field, double least, double most, double absent) {
    if (!field.value) return absent;
    const bool is_number = srv_is(field, KERF_JSON_INTEGER) || srv_is(field, KERF_JSON_REAL);
    const double value = is_number ? kerf_json_number(field.value) : NAN;
    if (value >= least && value <= most) return value;
    srv_refuse(field, "must be a number from %g to %g", least, most);
    return absent;
}

const char *srv_name(srv_field field, const char *absent) {
    if (!has_type(field, KERF_JSON_STRING, "a string")) return absent;
    const char *name = kerf_json_text(field.value);
    if (strlen(name) == kerf_json_size(field.value)) return name;
    srv_refuse(field, "must not have a NUL");
    return absent;
}

srv_field srv_required(srv_field field) {
    if (!field.value) srv_refuse(field, "is required");
    return field;
}

void srv_copy_string(kerf_buffer *out, srv_field field) {
    if (has_type(srv_required(field), KERF_JSON_STRING, "a string"))
        kerf_buffer_append(out, kerf_json_text(field.value), kerf_json_size(field.value));
}

static bool is_neutral(srv_field field, const char *neutral) {
    kerf_json_doc doc = {0};
    const kerf_json *wanted = NULL;
    if (kerf_json_parse(&wanted, &doc, neutral, strlen(neutral), "", NULL) != KERF_OK) srv_fail_memory(field.problem);
    const bool same = kerf_json_equal(field.value, wanted);
    kerf_json_doc_free(&doc);
    return same;
}

void srv_refuse_unsupported(const srv_field *object, const srv_unsupported *fields) {
    for (; fields->key; fields++) {
        const srv_field field = find_member(object, fields->key);
        if (!field.value) continue;
        if (!fields->neutral)
            srv_refuse(field, "is not supported");
        else if (!is_neutral(field, fields->neutral))
            srv_refuse(field, "is not supported, except as %s", fields->neutral);
    }
}

void srv_accept(const srv_field *root, const char *const *keys) {
    for (; *keys; keys++) find_member(root, *keys);
}
