/* A vocabulary, arranged for masks. It is immutable.

   Plain text is whole UTF-8 with no control character, quote, backslash or '<'. Nearly all tokens are plain, and inside
   a string they all pass, so only the few others need to be read byte by byte. */
#ifndef KERF_TEXT_GRAMMAR_LEXICON_H
#define KERF_TEXT_GRAMMAR_LEXICON_H

#include "text/grammar/grammar.h"

enum {
    KERF_LEXICON_TOKEN_LIMIT = 254, /* bytes; a longer token is never offered */
    KERF_LEXICON_BLOCK = 64,        /* arrays by id are padded to a multiple of this */
    KERF_NOT_PLAIN = 255,
};

/* A prefix of some tokens. Its descendants follow it, up to `skip`. */
typedef struct {
    uint8_t byte, depth; /* its last byte, and its size */
    uint8_t characters;  /* that start in it */
    uint32_t skip;
    uint32_t first; /* in `ids`, of the tokens that start with it; those that equal it end at the next node's `first` */
} kerf_trie_node;

typedef struct {
    kerf_trie_node *nodes; /* and one more, for its `first` */
    uint32_t count;
    int32_t *ids;
} kerf_trie;

typedef struct {
    const kerf_tokenizer *tokenizer;
    const int32_t *ends;
    uint32_t end_count;
    size_t size;           /* padded */
    uint8_t *characters;   /* of each plain token, or KERF_NOT_PLAIN */
    kerf_trie plain, rest; /* neither has control tokens or end tokens */
} kerf_lexicon;

/* It keeps pointers to the tokenizer and the end tokens. Free it even if this fails. */
kerf_status kerf_lexicon_init(kerf_lexicon *lexicon, const kerf_tokenizer *tokenizer, const int32_t *ends,
                              uint32_t end_count, kerf_error *err);
void kerf_lexicon_free(kerf_lexicon *lexicon);

bool kerf_lexicon_is_end(const kerf_lexicon *lexicon, int32_t id);

#endif
