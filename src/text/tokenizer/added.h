/* Added tokens: texts that are found whole, before the rest is split and merged. */
#ifndef KERF_TEXT_TOKENIZER_ADDED_H
#define KERF_TEXT_TOKENIZER_ADDED_H

#include "base/arena.h"
#include "text/tokenizer/transform.h"
#include "text/tokenizer/vocab.h"

enum { KERF_ADDED_SIZE_LIMIT = 1024 };

typedef struct {
    kerf_str text; /* as it is searched for: normalized, if the token is */
    int32_t id;
    bool special, normalized, single_word, lstrip, rstrip;
    bool control; /* a copy of the vocabulary's flag */
} kerf_added_token;

/* Tokens that are searched for together, sorted by text. */
typedef struct {
    const kerf_added_token *items;
    size_t count;
    bool opens[256]; /* whether any starts with that byte */
    bool has_control;
} kerf_added_set;

/* All of a tokenizer's added tokens. Zeroed, it is empty. */
typedef struct {
    kerf_arena texts;
    kerf_added_token *tokens;
    size_t count, capacity;
    kerf_added_set raw, normalized;
    kerf_pattern *word_character;
} kerf_added;

/* Copies the token, and enters it in the vocabulary. It replaces an earlier one with its id. */
kerf_status kerf_added_put(kerf_added *added, kerf_vocab *vocab, kerf_added_token token, kerf_error *err);

/* Builds the two sets, once every token is in. */
kerf_status kerf_added_finish(kerf_added *added, kerf_vocab *vocab, const kerf_transform_list *normalizer,
                              kerf_error *err);
void kerf_added_free(kerf_added *added);

/* Copies the vocabulary's `control` flags. Call it after they change. */
void kerf_added_note_control(kerf_added *added, const kerf_vocab *vocab);

/* Sorts by text, with the normalized tokens last. */
void kerf_added_sort(kerf_added_token *tokens, size_t count);

/* Of the tokens [*low, *high), which share `depth` bytes, keeps those that go on with `byte`. */
void kerf_added_narrow(const kerf_added_token *sorted, size_t *low, size_t *high, size_t depth, char byte);

/* A walk over the added tokens of a text, leftmost and longest first. Set the first five fields and zero the rest. */
typedef struct {
    const kerf_added *added;
    const kerf_added_set *set;
    kerf_str text;
    const kerf_range *plain; /* no control token is found across these; those passed are dropped */
    size_t plain_count;
    kerf_range match;              /* with the white space that the token strips */
    const kerf_added_token *token; /* NULL after the last, when `match` is the empty range at the text's end */
} kerf_added_search;

kerf_status kerf_added_next(kerf_added_search *search, kerf_searcher *searcher, kerf_error *err);

#endif
