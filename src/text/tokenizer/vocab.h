/* The tokens by id and by text, and the merges between them. A zeroed kerf_vocab is empty. */
#ifndef KERF_TEXT_TOKENIZER_VOCAB_H
#define KERF_TEXT_TOKENIZER_VOCAB_H

#include "text/tokenizer/unicode.h"

enum { KERF_TOKEN_ID_LIMIT = 1 << 22, KERF_TOKEN_SIZE_LIMIT = 1 << 14, KERF_VOCAB_TEXT_LIMIT = 1 << 28 };

typedef struct {
    uint32_t start; /* in the vocabulary's `text` */
    uint16_t size;  /* 0 for an id that is not in use */
    bool added : 1;
    bool special : 1;
    bool control : 1; /* users' text never yields it */
} kerf_token;

typedef struct {
    int32_t left, right;
    int32_t result;
    uint32_t rank; /* from 1, and the lowest merges first; 0 in an empty slot */
} kerf_merge;

typedef struct {
    kerf_buffer text;
    kerf_token *tokens;
    size_t count, capacity;
    uint32_t *index; /* open addressing by text: an id plus one, or 0 */
    size_t index_size;
    kerf_merge *merges; /* open addressing by pair */
    size_t merge_slots;
    /* Merges wait here as text until the vocabulary is indexed. */
    kerf_buffer merge_text;
    struct kerf_merge_bounds *merge_bounds;
    size_t merge_count, merge_capacity;
    uint64_t seed; /* differs between loads, so that no file can be written to collide */
} kerf_vocab;

void kerf_vocab_free(kerf_vocab *vocab);

/* An id cannot be given two texts. */
kerf_status kerf_vocab_set(kerf_vocab *vocab, int64_t id, kerf_str text, kerf_error *err);

/* Adds the next merge. Its tokens may be set later. */
kerf_status kerf_vocab_add_merge(kerf_vocab *vocab, kerf_str left, kerf_str right, kerf_error *err);

/* Lets the tokens and merges given so far be found. Later tokens are known by id alone. */
kerf_status kerf_vocab_index(kerf_vocab *vocab, kerf_error *err);

/* A token's id by its text, or -1; and the merge of two tokens, or NULL. */
int32_t kerf_vocab_find(const kerf_vocab *vocab, kerf_str text);
const kerf_merge *kerf_vocab_merge(const kerf_vocab *vocab, int32_t left, int32_t right);

static inline kerf_str kerf_vocab_text(const kerf_vocab *vocab, size_t id) {
    return kerf_str_cut(kerf_str_in(&vocab->text), vocab->tokens[id].start,
                        vocab->tokens[id].start + vocab->tokens[id].size);
}

#endif
