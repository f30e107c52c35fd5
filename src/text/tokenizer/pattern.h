/* Regular expressions, through Oniguruma. Threads share a pattern, and each has its own searcher. */
#ifndef KERF_TEXT_TOKENIZER_PATTERN_H
#define KERF_TEXT_TOKENIZER_PATTERN_H

#include "text/tokenizer/unicode.h"

enum { KERF_PATTERN_SIZE_LIMIT = 1 << 14 };

/* Matching a word takes some 40 bytes of memory for each of its characters. A server tokenizes many prompts at once,
   so the limit is lower for a text that has to fit a context. */
enum { KERF_WORD_SIZE_LIMIT = 8 << 20, KERF_PROMPT_WORD_SIZE_LIMIT = 1 << 20 };

static inline size_t kerf_word_limit(size_t enough) {
    return enough ? KERF_PROMPT_WORD_SIZE_LIMIT : KERF_WORD_SIZE_LIMIT;
}
kerf_status kerf_fail_long_word(size_t limit, kerf_error *err);

/* What the tokenizers package takes for the characters of a word, as the inside of a class. */
#define KERF_WORD_CHARACTERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\x{200c}\\x{200d}"

typedef struct re_pattern_buffer kerf_pattern;

kerf_status kerf_pattern_compile(kerf_pattern **out, kerf_str source, bool literal, kerf_error *err);
void kerf_pattern_free(kerf_pattern *pattern);

/* One thread's scratch memory and work budget for searching. */
typedef struct {
    struct re_registers *region;
    struct OnigMatchParamStruct *limits;
    uint64_t steps_left;
    size_t word_limit;
    bool met_long_word; /* that is why a search failed */
} kerf_searcher;

/* Allows work in proportion to a text of `size` bytes. It is freed even if this fails. */
kerf_status kerf_searcher_init(kerf_searcher *searcher, size_t size, size_t word_limit, kerf_error *err);
void kerf_searcher_free(kerf_searcher *searcher);
kerf_status kerf_searcher_spend(kerf_searcher *searcher, uint64_t steps, kerf_error *err);

/* A walk over a pattern's matches in valid UTF-8. Set the first two fields and zero the rest. */
typedef struct {
    kerf_pattern *pattern;
    kerf_str text;
    kerf_range match;
    bool found;
} kerf_search;

/* Moves to the next match. After the last, `found` is false and `match` is the empty range at the text's end. */
kerf_status kerf_search_next(kerf_search *search, kerf_searcher *searcher, kerf_error *err);

#endif
