#include "text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_PIECE = 32 };

static bool reserve(srv_text *text, size_t more) {
    text->failed |= more > SRV_TEXT_LIMIT - text->size;
    if (text->failed) return false;
    if (text->size + more < text->capacity) return true;
    const size_t capacity = 2 * text->size + more + 64;
    char *data = realloc(text->data, capacity);
    text->failed = !data;
    if (data) text->data = data, text->capacity = capacity;
    return data;
}

void srv_append(srv_text *text, const void *data, size_t size) {
    if (size == 0 || !reserve(text, size)) return;
    memcpy(text->data + text->size, data, size);
    text->size += size;
    text->data[text->size] = '\0';
}

void srv_puts(srv_text *text, const char *string) { srv_append(text, string, strlen(string)); }

void srv_printf(srv_text *text, const char *format, ...) {
    for (size_t room = USUAL_PIECE; reserve(text, room);) {
        va_list values;
        va_start(values, format);
        const size_t size = (size_t)vsnprintf(text->data + text->size, room + 1, format, values);
        va_end(values);
        if (size <= room) {
            text->size += size;
            return;
        }
        text->data[text->size] = '\0';
        room = size;
    }
}

void srv_text_free(srv_text *text) {
    free(text->data);
    *text = (srv_text){0};
}

size_t srv_utf8_size(const char *data, size_t size) {
    const unsigned char *bytes = (const unsigned char *)data, lead = bytes[0];
    if (lead < 0x80) return 1;
    const size_t count = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead < 0xc2 || lead > 0xf4 || count > size) return 0;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    if (bytes[1] < (lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80)) return 0;
    if (bytes[1] > (lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf)) return 0;
    for (size_t i = 2; i < count; i++)
        if ((bytes[i] & 0xc0) != 0x80) return 0;
    return count;
}

static void append_escaped(srv_text *text, const char *data, size_t size) {
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    for (size_t i = 0; i < size;) {
        const size_t count = srv_utf8_size(data + i, size - i);
        const char *found = memchr(special, data[i], sizeof special - 1);
        if (count == 0)
            srv_puts(text, "\xef\xbf\xbd");
        else if (found)
            srv_append(text, (char[]){'\\', letters[found - special]}, 2);
        else if ((unsigned char)data[i] < ' ')
            srv_printf(text, "\\u%04x", data[i]);
        else
            srv_append(text, data + i, count);
        i += count ? count : 1;
    }
}

/* JSON has no infinity. OpenAI's API gives -9999 for a token that cannot occur. */
static void append_real(srv_text *text, double value) {
    if (isnan(value))
        srv_puts(text, "null");
    else
        srv_printf(text, "%.9g", isinf(value) ? copysign(9999, value) : value);
}

/* Returns the last letter of the conversion that starts at `at`. */
static const char *convert(srv_text *text, const char *at, bool quoted, va_list *values) {
    const char *last = strpbrk(at, "sgdu");
    if (*last == 's') {
        const int given = *at == '.' ? va_arg(*values, int) : -1;
        const char *data = va_arg(*values, const char *);
        const size_t size = given < 0 ? strlen(data) : (size_t)given;
        if (quoted)
            append_escaped(text, data, size);
        else
            srv_append(text, data, size);
    } else if (*last == 'g') {
        append_real(text, va_arg(*values, double));
    } else if (*at == 'd') {
        srv_printf(text, "%d", va_arg(*values, int));
    } else if (*at == 'u') {
        srv_printf(text, "%u", va_arg(*values, unsigned));
    } else if (*at == 'z') {
        srv_printf(text, "%zu", va_arg(*values, size_t));
    } else {
        srv_printf(text, "%llu", va_arg(*values, unsigned long long));
    }
    return last;
}

void srv_json(srv_text *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    bool quoted = false;
    for (const char *at = format; *at; at++) {
        const size_t plain = strcspn(at, "'%");
        srv_append(text, at, plain);
        at += plain;
        if (!*at) break;
        quoted ^= *at == '\'';
        if (*at == '%')
            at = convert(text, at + 1, quoted, &values);
        else
            srv_puts(text, "\"");
    }
    va_end(values);
}

void srv_json_string(srv_text *text, const char *string) {
    if (string)
        srv_json(text, "'%s'", string);
    else
        srv_puts(text, "null");
}

void srv_json_value(srv_text *text, json_object *value) {
    size_t size;
    const char *made = json_object_to_json_string_length(value, JSON_C_TO_STRING_NOSLASHESCAPE, &size);
    text->failed |= !made;
    if (made) srv_append(text, made, size);
}

void srv_json_comma(srv_text *text) {
    if (text->size > 0 && !strchr("[{", text->data[text->size - 1])) srv_puts(text, ",");
}
