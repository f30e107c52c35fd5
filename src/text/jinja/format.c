/* Python's two kinds of string formatting, as far as templates use them. */
#include <stdio.h>
#include <string.h>

#include "text/jinja/value.h"

enum { WIDTH_LIMIT = 200, NUMBER_SIZE = 2 * WIDTH_LIMIT + 320 };

typedef struct {
    bool left, zeros;
    int width, precision; /* the precision is -1 if absent */
    int32_t conversion;
} field;

static int32_t peek(jinja_value format, size_t at) { return at < format.length ? jinja_code(format.chars[at]) : 0; }
static bool is_digit(int32_t code) { return code >= '0' && code <= '9'; }

static int read_count(jinja_run *run, jinja_value format, size_t *at) {
    int count = 0;
    for (; is_digit(peek(format, *at)); ++*at) {
        count = count * 10 + peek(format, *at) - '0';
        if (count > WIDTH_LIMIT)
            jinja_fail(run, KERF_E_LIMIT, "a number in a format is past the limit of %d", WIDTH_LIMIT);
    }
    return count;
}

/* Reads [0][width][.precision]. */
static field read_field(jinja_run *run, jinja_value format, size_t *at) {
    field f = {.zeros = peek(format, *at) == '0', .precision = -1};
    f.width = read_count(run, format, at);
    if (peek(format, *at) == '.') {
        ++*at;
        f.precision = read_count(run, format, at);
    }
    return f;
}

static jinja_value convert(jinja_run *run, field f, jinja_value value) {
    if (f.conversion == 's' || f.conversion == 'r') {
        const jinja_value text = f.conversion == 's' ? jinja_str(run, value) : jinja_repr(run, value);
        return f.precision < 0 ? text : jinja_part(text, 0, KERF_MIN(text.length, (size_t)f.precision));
    }
    char number[NUMBER_SIZE];
    const int width = f.zeros && !f.left ? f.width : 0;
    if (f.conversion == 'f')
        snprintf(number, sizeof number, "%0*.*f", width, f.precision, jinja_need_real(run, value));
    else if (f.conversion == 'd')
        snprintf(number, sizeof number, "%0*lld", width, (long long)jinja_need_int(run, value));
    else
        jinja_fail(run, KERF_E_UNSUPPORTED, "a format may only convert with s, r, d or f");
    jinja_value text = jinja_empty(JINJA_STRING);
    jinja_puts(run, &text, number, value.plain);
    return text;
}

static void write_field(jinja_run *run, jinja_value *out, field f, jinja_value value) {
    const jinja_value text = convert(run, f, value);
    if (f.left) jinja_append(run, out, text);
    for (int64_t i = text.length; i < f.width; i++) jinja_put(run, out, ' ');
    if (!f.left) jinja_append(run, out, text);
}

static jinja_value value_at(jinja_run *run, jinja_value values, size_t index) {
    if (index >= values.length) jinja_refuse(run, "too few values for the format");
    return values.items[index];
}

/* Reads a name up to one of `ends`, and returns its value. */
static jinja_value read_named(jinja_run *run, jinja_value format, size_t *at, const char *ends,
                              const jinja_dict *named) {
    const size_t start = *at;
    while (peek(format, *at) >= 0x80 || !strchr(ends, peek(format, *at))) ++*at;
    const jinja_value name = jinja_part(format, start, *at), *value = jinja_dict_find(run, named, name);
    if (!value) jinja_refuse(run, "the format has no value for '%s'", jinja_encode(run, name));
    return *value;
}

jinja_value jinja_percent_format(jinja_run *run, jinja_value format, jinja_value values) {
    const jinja_value list =
        values.type == JINJA_TUPLE ? values : (jinja_value){.type = JINJA_TUPLE, .length = 1, .items = &values};
    jinja_value out = jinja_empty(JINJA_STRING);
    size_t used = 0;
    jinja_spend(run, format.length);
    for (size_t at = 0; at < format.length; at++) {
        const bool is_percent = peek(format, at) == '%';
        at += is_percent;
        if (!is_percent || peek(format, at) == '%') {
            jinja_put(run, &out, format.chars[at]);
            continue;
        }
        const bool by_name = peek(format, at) == '(' && values.type == JINJA_DICT;
        at += by_name;
        const jinja_value value =
            by_name ? read_named(run, format, &at, ")", values.dict) : value_at(run, list, used++);
        at += by_name;
        const bool left = peek(format, at) == '-';
        at += left;
        field f = read_field(run, format, &at);
        f.left = left;
        f.conversion = peek(format, at);
        write_field(run, &out, f, value);
    }
    if (used < list.length && values.type != JINJA_DICT) jinja_refuse(run, "too many values for the format");
    return out;
}

/* Reads what follows a brace field's name, and stops at the closing brace. */
static field read_brace_field(jinja_run *run, jinja_value format, size_t *at, jinja_value value) {
    field f = {.precision = -1};
    if (peek(format, *at) == ':') {
        ++*at;
        f = read_field(run, format, at);
        if (peek(format, *at) != '}') f.conversion = peek(format, (*at)++);
    }
    if (peek(format, *at) != '}')
        jinja_fail(run, KERF_E_UNSUPPORTED, "a format field must be {name:width.precision type}");
    if (!f.conversion && value.type == JINJA_FLOAT && (f.zeros || f.precision >= 0))
        jinja_fail(run, KERF_E_UNSUPPORTED, "a format field for a float needs the type f");
    if (!f.conversion) f.conversion = value.type == JINJA_INT ? 'd' : 's';
    f.left = !jinja_is_number(value);
    return f;
}

jinja_value jinja_brace_format(jinja_run *run, jinja_value format, jinja_value values, const jinja_dict *named) {
    jinja_value out = jinja_empty(JINJA_STRING);
    size_t used = 0;
    jinja_spend(run, format.length);
    for (size_t at = 0; at < format.length; at++) {
        const int32_t code = peek(format, at);
        const bool is_brace = code == '{' || code == '}';
        at += is_brace;
        if (!is_brace || peek(format, at) == code) {
            jinja_put(run, &out, format.chars[at]);
            continue;
        }
        if (code == '}') jinja_refuse(run, "the format has a single '}'");
        const int32_t first = peek(format, at);
        const jinja_value value = first == '}' || first == ':' ? value_at(run, values, used++)
                                  : is_digit(first) ? value_at(run, values, (size_t)read_count(run, format, &at))
                                                    : read_named(run, format, &at, ":}", named);
        write_field(run, &out, read_brace_field(run, format, &at, value), value);
    }
    return out;
}
