#include "fields.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { UNKNOWN_LIST_LIMIT = 512, UNKNOWN_NAME_LIMIT = 64 };

bool srv_fail(srv_problem *problem, unsigned status, const char *code, const char *format, ...) {
    if (problem->status) return false;
    problem->status = status, problem->code = code;
    va_list values;
    va_start(values, format);
    vsnprintf(problem->message, sizeof problem->message, format, values);
    va_end(values);
    return false;
}

bool srv_fail_memory(srv_problem *problem) { return srv_fail(problem, 500, "out_of_memory", "out of memory"); }

bool srv_check(srv_problem *problem, kerf_status status, const kerf_error *err) {
    switch (status) {
    case KERF_OK: return true;
    case KERF_E_CONTEXT: return srv_fail(problem, 400, "context_length_exceeded", "%s", err->message);
    case KERF_E_BUSY: return srv_fail(problem, 429, "queue_full", "%s", err->message);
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

static bool has_type(srv_field field, json_type type, const char *wanted) {
    return field.value && (srv_is(field, type) || srv_refuse(field, "must be %s", wanted));
}

/* The root's user data is an object of its known keys. */
static void free_marks(json_object *root, void *marks) { (void)root, json_object_put(marks); }

static void mark_known(json_object *root, const char *key) {
    if (!json_object_object_get_ex(root, key, NULL)) return;
    if (!json_object_get_userdata(root)) json_object_set_userdata(root, json_object_new_object(), free_marks);
    if (json_object_get_userdata(root)) json_object_object_add(json_object_get_userdata(root), key, NULL);
}

srv_field srv_member(const srv_field *parent, const char *key) {
    srv_field member = {.parent = parent, .key = key, .problem = parent->problem};
    if (!has_type(*parent, json_type_object, "an object")) return member;
    member.value = json_object_object_get(parent->value, key);
    if (!parent->parent) mark_known(parent->value, key);
    return member;
}

srv_field srv_item(const srv_field *list, size_t index) {
    return (srv_field){json_object_array_get_idx(list->value, index), list, NULL, index, list->problem};
}

size_t srv_length(srv_field list) {
    return has_type(list, json_type_array, "an array") ? json_object_array_length(list.value) : 0;
}

bool srv_bool(srv_field field, bool absent) {
    return has_type(field, json_type_boolean, "true or false") ? json_object_get_boolean(field.value) : absent;
}

int64_t srv_integer(srv_field field, int64_t least, int64_t most, int64_t absent) {
    if (!field.value) return absent;
    const double real = srv_is(field, json_type_double) ? json_object_get_double(field.value) : NAN;
    if (srv_is(field, json_type_int) || (fabs(real) <= 0x1p53 && real == floor(real))) {
        const int64_t value = json_object_get_int64(field.value);
        if (value >= least && value <= most) return value;
    }
    srv_refuse(field, "must be an integer from %" PRId64 " to %" PRId64, least, most);
    return absent;
}

double srv_real(srv_field field, double least, double most, double absent) {
    if (!field.value) return absent;
    const bool is_number = srv_is(field, json_type_int) || srv_is(field, json_type_double);
    const double value = is_number ? json_object_get_double(field.value) : NAN;
    if (value >= least && value <= most) return value;
    srv_refuse(field, "must be a number from %g to %g", least, most);
    return absent;
}

const char *srv_name(srv_field field, const char *absent) {
    if (!has_type(field, json_type_string, "a string")) return absent;
    const char *name = json_object_get_string(field.value);
    if (strlen(name) == (size_t)json_object_get_string_len(field.value)) return name;
    srv_refuse(field, "must not have a NUL");
    return absent;
}

srv_field srv_required(srv_field field) {
    if (!field.value) srv_refuse(field, "is required");
    return field;
}

void srv_copy_string(srv_text *out, srv_field field) {
    if (has_type(srv_required(field), json_type_string, "a string"))
        srv_append(out, json_object_get_string(field.value), (size_t)json_object_get_string_len(field.value));
}

static bool is_neutral(srv_field field, const char *neutral) {
    json_object *wanted = json_tokener_parse(neutral);
    const bool are_numbers = srv_is(field, json_type_double) && json_object_is_type(wanted, json_type_int);
    const bool same = are_numbers ? json_object_get_double(field.value) == json_object_get_double(wanted)
                                  : json_object_equal(field.value, wanted);
    json_object_put(wanted);
    return same;
}

void srv_refuse_unsupported(const srv_field *object, const srv_unsupported *fields) {
    for (; fields->key; fields++) {
        const srv_field field = srv_member(object, fields->key);
        if (!field.value) continue;
        if (!fields->neutral)
            srv_refuse(field, "is not supported");
        else if (!is_neutral(field, fields->neutral))
            srv_refuse(field, "is not supported, except as %s", fields->neutral);
    }
}

void srv_accept(const srv_field *root, const char *const *keys) {
    for (; *keys; keys++) srv_member(root, *keys);
}

void srv_forget(const srv_field *root, const char *key) {
    if (json_object_object_get_ex(json_object_get_userdata(root->value), key, NULL))
        json_object_object_del(root->value, key);
}

void srv_list_unknown(srv_text *out, const srv_field *root) {
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    json_object *marks = json_object_get_userdata(root->value);
    json_object_object_foreach(root->value, key, value) {
        if (!value || out->size > UNKNOWN_LIST_LIMIT || json_object_object_get_ex(marks, key, NULL)) continue;
        if (out->size) srv_puts(out, ", ");
        for (size_t i = 0; key[i] && i < UNKNOWN_NAME_LIMIT; i++)
            srv_append(out, strchr(safe, key[i]) ? key + i : "?", 1);
    }
}
