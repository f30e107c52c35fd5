#include "text/grammar/syntax/cursor.h"

#include <stdarg.h>
#include <stdio.h>

kerf_expr kerf_cursor_fail(kerf_cursor *in, kerf_status status, const char *format, ...) {
    if (!kerf_grammar_ok(in->syntax->g)) return KERF_EXPR_NOTHING;
    char cause[256];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    size_t line = 1, column = 1;
    for (size_t i = 0; i < in->at; i++) {
        column += !kerf_utf8_is_continuation(in->text.data[i]);
        if (in->has_lines && in->text.data[i] == '\n') line++, column = 1;
    }
    if (in->has_lines) return kerf_grammar_fail(in->syntax->g, status, "line %zu, column %zu: %s", line, column, cause);
    return kerf_grammar_fail(in->syntax->g, status, "character %zu: %s", column, cause);
}

bool kerf_cursor_begin(kerf_cursor *in, size_t size_limit) {
    if (in->text.size > size_limit)
        return kerf_grammar_fail(in->syntax->g, KERF_E_LIMIT, "%zu bytes is past the limit of %zu", in->text.size,
                                 size_limit);
    in->at = kerf_utf8_prefix(in->text.data, in->text.size);
    if (in->at < in->text.size) kerf_cursor_fail(in, KERF_E_FORMAT, "it is not UTF-8");
    in->at = 0;
    return kerf_grammar_ok(in->syntax->g);
}

int kerf_cursor_peek(const kerf_cursor *in, size_t ahead) {
    const bool is_there = in->at + ahead < in->text.size && kerf_grammar_ok(in->syntax->g);
    return is_there ? (uint8_t)in->text.data[in->at + ahead] : -1;
}

bool kerf_cursor_sees(const kerf_cursor *in, const char *bytes) {
    const int next = kerf_cursor_peek(in, 0);
    return next > 0 && strchr(bytes, next);
}

bool kerf_cursor_take(kerf_cursor *in, const char *word) {
    size_t size = 0;
    for (; word[size]; size++)
        if (kerf_cursor_peek(in, size) != (uint8_t)word[size]) return false;
    in->at += size;
    return true;
}

uint32_t kerf_cursor_character(kerf_cursor *in) {
    if (kerf_cursor_peek(in, 0) < 0) return kerf_cursor_fail(in, KERF_E_FORMAT, "it ends too soon");
    return (uint32_t)kerf_utf8_next(in->text, &in->at);
}

uint32_t kerf_cursor_hex(kerf_cursor *in, unsigned least, unsigned most) {
    uint32_t code = 0, count = 0;
    for (; count < most && kerf_hex_digit(kerf_cursor_peek(in, 0)) >= 0; count++)
        code = 16 * code + (uint32_t)kerf_hex_digit(in->text.data[in->at++]);
    if (count < least) return kerf_cursor_fail(in, KERF_E_FORMAT, "an escape lacks a hexadecimal digit");
    return code < KERF_CODE_END ? code : kerf_cursor_fail(in, KERF_E_FORMAT, "an escape is past the end of Unicode");
}

void kerf_cursor_enter(kerf_cursor *in) {
    if (++in->depth > KERF_SYNTAX_DEPTH_LIMIT)
        kerf_cursor_fail(in, KERF_E_LIMIT, "it is nested deeper than the limit of %d levels", KERF_SYNTAX_DEPTH_LIMIT);
}

/* Reads a number in braces. With no digit it returns false, and leaves `*count` alone. */
static bool take_count(uint32_t *count, kerf_cursor *in) {
    while (in->has_lines && kerf_cursor_sees(in, " \t")) in->at++;
    const bool is_there = kerf_cursor_sees(in, "0123456789");
    if (is_there) *count = 0;
    while (kerf_cursor_sees(in, "0123456789")) {
        const uint32_t more = 10 * *count + kerf_cursor_character(in) - '0';
        *count = KERF_MIN(more, KERF_REPEAT_LIMIT + 1);
    }
    while (in->has_lines && kerf_cursor_sees(in, " \t")) in->at++;
    return is_there;
}

bool kerf_cursor_repeat(uint32_t *least, uint32_t *most, kerf_cursor *in) {
    const size_t start = in->at;
    *least = kerf_cursor_sees(in, "+");
    *most = kerf_cursor_sees(in, "?") ? 1 : KERF_UNBOUNDED;
    if (kerf_cursor_take(in, "*") || kerf_cursor_take(in, "+") || kerf_cursor_take(in, "?")) return true;
    if (!kerf_cursor_take(in, "{")) return false;
    bool has_count = take_count(least, in);
    if (kerf_cursor_take(in, ","))
        has_count |= take_count(most, in);
    else
        *most = *least;
    if (!has_count || !kerf_cursor_take(in, "}")) {
        in->at = start;
        return false;
    }
    if (*least > KERF_REPEAT_LIMIT || *most == KERF_REPEAT_LIMIT + 1)
        kerf_cursor_fail(in, KERF_E_LIMIT, "a count is past the limit of %d", KERF_REPEAT_LIMIT);
    if (*least > *most) kerf_cursor_fail(in, KERF_E_FORMAT, "the counts in braces are out of order");
    return true;
}

void kerf_cursor_range(kerf_list *out, kerf_cursor *in, uint32_t low, uint32_t high) {
    if (low > high) kerf_cursor_fail(in, KERF_E_FORMAT, "a range of characters is out of order");
    kerf_syntax_push(in->syntax, out, low);
    kerf_syntax_push(in->syntax, out, high + 1);
}
