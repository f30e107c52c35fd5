/* The patterns in which circuits/text/replies.toml writes marks. docs/internals/text.md lists their wildcards. */
#ifndef KERF_TEXT_REPLY_MARK_H
#define KERF_TEXT_REPLY_MARK_H

#include "text/reply/tools.h"

typedef enum {
    KERF_WILDCARD_NAME,
    KERF_WILDCARD_TOOL, /* the name of one of the request's tools */
    KERF_WILDCARD_KEY,
    KERF_WILDCARD_TYPE,
    KERF_WILDCARD_ID,
    KERF_WILDCARD_NUMBER,
    KERF_WILDCARD_ANY,
    KERF_WILDCARD_LOOKAHEAD, /* the mark ends here, but the rest must follow it */
    KERF_WILDCARD_NONE,
} kerf_wildcard;

/* The wildcard at the start of `*pattern`, which it then moves past. */
kerf_wildcard kerf_wildcard_take(const char **pattern);

typedef enum { KERF_MATCH_NONE, KERF_MATCH_PARTIAL, KERF_MATCH_FULL } kerf_match_kind;

typedef struct {
    kerf_match_kind kind;
    size_t size;
    kerf_str name, type; /* `name` is a tool's or a key */
} kerf_match;

/* Matches at the start of `text`. White space in a pattern stands for any or none, and that at its two ends is not
   read. Only a partial match can change when the text grows, and there is none if `is_last`. */
kerf_match kerf_mark_match(const char *pattern, kerf_str text, bool is_last, const kerf_tools *tools);

static inline bool kerf_is_blank(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }
static inline bool kerf_is_among(char byte, const char *bytes) { return byte && strchr(bytes, byte); }

static inline size_t kerf_skip_blanks(kerf_str text, size_t at) {
    while (at < text.size && kerf_is_blank(text.data[at])) at++;
    return at;
}

static inline kerf_str kerf_trimmed(kerf_str text) {
    while (text.size > 0 && kerf_is_blank(text.data[text.size - 1])) text.size--;
    return kerf_str_cut(text, kerf_skip_blanks(text, 0), text.size);
}

#endif
