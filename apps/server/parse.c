#include "parse.h"

#include <string.h>

/* Moves `*at` from a string's opening quote to its closing one. json-c would cut a key at a NUL, and lets through
   overlong UTF-8 and surrogates. */
static bool scan_string(const srv_text *text, size_t *at, srv_problem *problem) {
    bool has_nul = false;
    size_t i = *at + 1;
    for (size_t count; i < text->size && text->data[i] != '"'; i += count) {
        count = text->data[i] == '\\' ? 2 : srv_utf8_size(text->data + i, text->size - i);
        if (count == 0) return srv_fail(problem, 400, NULL, "the body is not UTF-8 at byte %zu", i);
        has_nul |= text->data[i] == '\\' && strncmp(text->data + i, "\\u0000", 6) == 0;
    }
    *at = i;
    if (!has_nul || i >= text->size || text->data[i + 1 + strspn(text->data + i + 1, " \t\r\n")] != ':') return true;
    return srv_fail(problem, 400, NULL, "a key of the body has a NUL");
}

static const char *after_digits(const char *at) { return at + strspn(at, "0123456789"); }

/* Moves `*at` from a number's first byte to its last. json-c takes NaN, 01 and 1., and would write them back so. */
static bool scan_number(const srv_text *text, size_t *at) {
    const char *digits = text->data + *at + (text->data[*at] == '-'), *end = after_digits(digits);
    if (*digits == '0' && end > digits + 1) return false;
    if (end > digits && *end == '.') digits = end + 1, end = after_digits(digits);
    if (end > digits && (*end == 'e' || *end == 'E'))
        digits = end + 1 + (end[1] == '+' || end[1] == '-'), end = after_digits(digits);
    if (end == digits || (*end && !strchr(",]} \t\r\n", *end))) return false;
    *at = (size_t)(end - text->data) - 1;
    return true;
}

/* What json-c takes outside strings, though JSON does not. A single quote would hide the rest from scan_string. */
static bool is_foreign(const char *at) {
    return *at == '\'' || *at == 'i' || *at == 'I' || ((*at == 'n' || *at == 'N') && (at[1] == 'a' || at[1] == 'A'));
}

/* A parsed value takes a hundred times the memory of its text, so values are counted first. */
static bool scan(const srv_text *text, srv_problem *problem) {
    if (strncmp(srv_string(text), "\xff\xfe", 2) == 0 || strncmp(srv_string(text), "\xfe\xff", 2) == 0)
        return srv_fail(problem, 400, NULL, "the body is UTF-16: send it as UTF-8");
    size_t values = 0;
    for (size_t i = 0; i < text->size; i++) {
        const char *at = text->data + i;
        values += *at == '{' || *at == '[' ? SRV_CONTAINER_WEIGHT : *at == ',' || *at == ':';
        if (*at == '"' && !scan_string(text, &i, problem)) return false;
        if (*at == '-' || after_digits(at) > at ? !scan_number(text, &i) : is_foreign(at))
            return srv_fail(problem, 400, NULL, "the body is not valid JSON at byte %zu: %.12s", i, at);
    }
    if (values <= SRV_VALUE_LIMIT) return true;
    return srv_fail(problem, 413, NULL,
                    "the body passes the limit of %d keys and values, where an object or a list counts as %d",
                    SRV_VALUE_LIMIT, SRV_CONTAINER_WEIGHT);
}

json_object *srv_parse(const srv_text *text, srv_problem *problem) {
    if (!scan(text, problem)) return NULL;
    json_tokener *tokener = text->failed ? NULL : json_tokener_new_ex(SRV_DEPTH_LIMIT);
    if (!tokener) return srv_fail_memory(problem), NULL;
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    const size_t mark = strncmp(srv_string(text), "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_object *value = json_tokener_parse_ex(tokener, srv_string(text) + mark, (int)(text->size - mark + 1));
    const enum json_tokener_error cause = json_tokener_get_error(tokener);
    const size_t end = mark + json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);
    if (cause == json_tokener_error_depth)
        srv_fail(problem, 400, NULL, "the body is nested deeper than the limit of %d", SRV_DEPTH_LIMIT);
    else if (cause != json_tokener_success)
        srv_fail(problem, 400, NULL, "the body is not valid JSON at byte %zu: %s", end, json_tokener_error_desc(cause));
    else if (end < text->size || !json_object_is_type(value, json_type_object))
        srv_fail(problem, 400, NULL, "the body must be one JSON object");
    else
        return value;
    json_object_put(value);
    return NULL;
}
