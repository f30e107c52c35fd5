#include "server/json/writer.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

/* JSON has no infinity. OpenAI's API gives -9999 for a token that cannot occur. */
static void append_real(kerf_buffer *text, double value) {
    if (isnan(value))
        kerf_buffer_puts(text, "null");
    else
        kerf_buffer_printf(text, "%.9g", isinf(value) ? copysign(9999, value) : value);
}

/* Returns the last letter of the conversion that starts at `at`. */
static const char *convert(kerf_buffer *text, const char *at, bool quoted, va_list *values) {
    const char *last = strpbrk(at, "sgdu");
    if (*last == 's') {
        const int given = *at == '.' ? va_arg(*values, int) : -1;
        const char *data = va_arg(*values, const char *);
        const size_t size = given < 0 ? strlen(data) : (size_t)given;
        if (quoted)
            kerf_json_escape(text, data, size);
        else
            kerf_buffer_append(text, data, size);
    } else if (*last == 'g') {
        append_real(text, va_arg(*values, double));
    } else if (*at == 'd') {
        kerf_buffer_printf(text, "%d", va_arg(*values, int));
    } else if (*at == 'u') {
        kerf_buffer_printf(text, "%u", va_arg(*values, unsigned));
    } else if (*at == 'z') {
        kerf_buffer_printf(text, "%zu", va_arg(*values, size_t));
    } else {
        kerf_buffer_printf(text, "%llu", va_arg(*values, unsigned long long));
    }
    return last;
}

void srv_json(kerf_buffer *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    text->failed |= text->size > SRV_TEXT_LIMIT;
    bool quoted = false;
    for (const char *at = format; *at; at++) {
        const size_t plain = strcspn(at, "'%");
        kerf_buffer_append(text, at, plain);
        at += plain;
        if (!*at) break;
        quoted ^= *at == '\'';
        if (*at == '%')
            at = convert(text, at + 1, quoted, &values);
        else
            kerf_buffer_puts(text, "\"");
    }
    va_end(values);
}

void srv_json_string(kerf_buffer *text, const char *string) {
    if (string)
        srv_json(text, "'%s'", string);
    else
        kerf_buffer_puts(text, "null");
}

void srv_json_comma(kerf_buffer *text) {
    if (text->size > 0 && !strchr("[{", text->data[text->size - 1])) kerf_buffer_puts(text, ",");
}
