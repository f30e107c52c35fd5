/* What the parsers of regular expressions and GBNF share. After a failure the text seems to have ended. */
#ifndef KERF_TEXT_GRAMMAR_SCANNER_H
#define KERF_TEXT_GRAMMAR_SCANNER_H

#include "text/grammar/syntax.h"

typedef struct {
    kerf_syntax *syntax;
    kerf_str text;
    size_t at;
    unsigned depth; /* of groups */
    bool has_lines; /* an error's place is a line and a column */
} kerf_scanner;

/* Checks the text's size and encoding. */
bool kerf_scan_begin(kerf_scanner *in, size_t size_limit);

/* Returns KERF_EXPR_NOTHING. */
kerf_expr kerf_scan_fail(kerf_scanner *in, kerf_status status, const char *format, ...) KERF_PRINTF(3, 4);

/* The byte that many ahead, or -1. */
int kerf_scan_peek(const kerf_scanner *in, size_t ahead);

/* Whether one of `bytes` is next. */
bool kerf_scan_sees(const kerf_scanner *in, const char *bytes);

/* Steps past `word` if it is next. */
bool kerf_scan_take(kerf_scanner *in, const char *word);

/* The next character; it fails at the end of the text. */
uint32_t kerf_scan_character(kerf_scanner *in);

/* A character's code, in from `least` to `most` digits. */
uint32_t kerf_scan_hex(kerf_scanner *in, unsigned least, unsigned most);

/* Enters a group, which the caller leaves by lowering `depth`. */
void kerf_scan_enter(kerf_scanner *in);

/* Steps past *, +, ?, {n}, {m,}, {,n} or {m,n}, if one is next. */
bool kerf_scan_repeat(uint32_t *least, uint32_t *most, kerf_scanner *in);

/* Appends the characters from `low` to `high`. */
void kerf_scan_range(kerf_list *out, kerf_scanner *in, uint32_t low, uint32_t high);

#endif
