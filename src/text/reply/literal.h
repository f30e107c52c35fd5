/* Rewrites a value as JSON, a byte at a time. It reads JSON, Python's literals, bare keys, trailing commas,
   and strings with raw line breaks, unknown escapes or unescaped quotes. From a byte that has no plain meaning on, it
   passes the text on as it is, until `depth` is 0. It allocates nothing but its output, which may be NULL. */
#ifndef KERF_TEXT_REPLY_LITERAL_H
#define KERF_TEXT_REPLY_LITERAL_H

#include "base/formats/json.h"
#include "text/reply/mark.h"

enum { KERF_LITERAL_DEPTH_LIMIT = KERF_JSON_DEPTH_LIMIT - 1, KERF_LITERAL_WORD_LIMIT = 256 };

typedef enum {
    KERF_LITERAL_VALUE,
    KERF_LITERAL_ARGUMENTS, /* an object, whose first brace is not written */
    KERF_LITERAL_KEYWORDS,  /* Python's arguments after their first parenthesis, written likewise */
} kerf_literal_kind;

typedef enum {
    KERF_WANTS_BRACE,
    KERF_WANTS_VALUE,
    KERF_WANTS_ITEM, /* a key, an array's value, or the container's end */
    KERF_WANTS_COLON,
    KERF_WANTS_COMMA,
    KERF_LITERAL_WHOLE,
    KERF_LITERAL_BROKEN,
} kerf_literal_state;

typedef struct {
    kerf_literal_kind kind;
    kerf_literal_state state;
    bool takes_words; /* a bare word that is no constant or number is a string, as a bare key always is */
    bool owes_comma, is_key;
    char quote;         /* that opened the current string; 0 outside of one */
    bool is_marked;     /* that string stands between two marks, and has no escapes */
    bool is_empty;      /* so far */
    bool is_triple;     /* as Python quotes it */
    unsigned end_count; /* quotes that may be its end */
    size_t depth, word_size;
    char closers[KERF_LITERAL_DEPTH_LIMIT]; /* the bracket that ends each open container */
    char word[KERF_LITERAL_WORD_LIMIT];     /* a bare word, an escape, or the white space after a quote */
} kerf_literal;

void kerf_literal_begin(kerf_literal *l, kerf_literal_kind kind);
void kerf_literal_read(kerf_literal *l, char byte, kerf_buffer *out);

/* The mark that opens and closes a string with no escapes. */
void kerf_literal_mark(kerf_literal *l, kerf_buffer *out);

/* The text is over. With `closes`, brackets that only lack their ends get them. Returns whether the value is whole. */
bool kerf_literal_end(kerf_literal *l, bool closes, kerf_buffer *out);

static inline bool kerf_literal_in_string(const kerf_literal *l) {
    return l->quote && (l->end_count == 0 || (l->is_triple && l->end_count < 3));
}

/* Appends a byte of UTF-8 as it stands in a JSON string. */
void kerf_literal_escape(kerf_buffer *out, char byte);

#endif
