/* A position in a regular expression or a GBNF grammar. After a failure it acts as if the text had ended. */
#ifndef KERF_TEXT_GRAMMAR_SYNTAX_CURSOR_H
#define KERF_TEXT_GRAMMAR_SYNTAX_CURSOR_H

#include "text/grammar/syntax/syntax.h"

typedef struct {
    kerf_syntax *syntax;
    kerf_str text;
    size_t at;
    unsigned depth; /* of groups */
    bool has_lines; /* an error's place is a line and a column */
} kerf_cursor;

/* Checks the text's size and encoding. */
bool kerf_cursor_begin(kerf_cursor *in, size_t size_limit);

/* Sets the grammar's error, with the position before its message. Returns KERF_EXPR_NOTHING. */
kerf_expr kerf_cursor_fail(kerf_cursor *in, kerf_status status, const char *format, ...) KERF_PRINTF(3, 4);

/* The byte that many ahead, or -1. */
int kerf_cursor_peek(const kerf_cursor *in, size_t ahead);

/* Whether one of `bytes` is next. */
bool kerf_cursor_sees(const kerf_cursor *in, const char *bytes);

/* Steps past `word` if it is next. */
bool kerf_cursor_take(kerf_cursor *in, const char *word);

/* The next character; it fails at the end of the text. */
uint32_t kerf_cursor_character(kerf_cursor *in);

/* Reads a code point of `least` to `most` hexadecimal digits. */
uint32_t kerf_cursor_hex(kerf_cursor *in, unsigned least, unsigned most);

/* Enters a group, which the caller leaves by lowering `depth`. */
void kerf_cursor_enter(kerf_cursor *in);

/* Steps past *, +, ?, {n}, {m,}, {,n} or {m,n}, if one is next. */
bool kerf_cursor_repeat(uint32_t *least, uint32_t *most, kerf_cursor *in);

/* Appends the characters from `low` to `high`. */
void kerf_cursor_range(kerf_list *out, kerf_cursor *in, uint32_t low, uint32_t high);

#endif
