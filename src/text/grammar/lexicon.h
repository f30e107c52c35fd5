/* A vocabulary, arranged for masks. It is immutable.

   Tokens are grouped by the alphabet that spells them. Inside a string or a word all the characters of an alphabet
   lead to one state, so its tokens pass by their length alone, and only the other groups are read byte by byte. */
#ifndef KERF_TEXT_GRAMMAR_LEXICON_H
#define KERF_TEXT_GRAMMAR_LEXICON_H

#include "text/grammar/grammar.h"

enum {
    KERF_LEXICON_TOKEN_LIMIT = 254, /* bytes; a longer token is never offered */
    KERF_ALPHABET_COUNT = 8,
    KERF_ALPHABET_LENGTH = 32, /* characters; longer tokens are in the last group, which has no alphabet */
};

/* A prefix of some tokens. Its descendants follow it, up to `skip`. */
typedef struct {
    uint8_t byte, depth; /* its last byte, and its size */
    uint32_t skip;
    uint32_t first; /* in `ids`, of the tokens that start with it */
} kerf_trie_node;

typedef struct {
    uint8_t ascii[128], ascii_count; /* the alphabet's ASCII characters */
    bool is_wide;                    /* the alphabet has all other characters too */
    uint8_t longest;                 /* characters of a token */
    kerf_trie_node *nodes;           /* and one more, for its `first` */
    uint32_t node_count, id_count;
    int32_t *ids;
    uint64_t *bits; /* by id */
} kerf_token_group;

typedef struct {
    const kerf_tokenizer *tokenizer;
    const int32_t *ends;
    uint32_t end_count;
    size_t size;     /* of arrays by id, padded to a multiple of 64 */
    uint64_t *up_to; /* for each length from 0 to KERF_ALPHABET_LENGTH, the bits of the tokens that are no longer */
    kerf_token_group groups[KERF_ALPHABET_COUNT + 1]; /* none has control tokens or end tokens */
} kerf_lexicon;

/* It keeps pointers to the tokenizer and the end tokens. Free it even if this fails. */
kerf_status kerf_lexicon_init(kerf_lexicon *lexicon, const kerf_tokenizer *tokenizer, const int32_t *ends,
                              uint32_t end_count, kerf_error *err);
void kerf_lexicon_free(kerf_lexicon *lexicon);

bool kerf_lexicon_is_end(const kerf_lexicon *lexicon, int32_t id);

/* Empty for a token that is not read as bytes. */
kerf_str kerf_lexicon_bytes(const kerf_lexicon *lexicon, int32_t id);

#endif
