/* A vocabulary as tries of its tokens' bytes, for computing masks. It is immutable.

   Tokens are grouped by alphabet, a set of characters such as [a-z], and each group has a trie. Inside a string or a
   word all the characters of an alphabet lead to one state, so its tokens pass by their length alone, and only the
   other groups are read byte by byte. */
#ifndef KERF_TEXT_GRAMMAR_TOKEN_TRIE_H
#define KERF_TEXT_GRAMMAR_TOKEN_TRIE_H

#include "text/grammar/grammar.h"
#include "text/tokenizer.h"

enum {
    KERF_TRIE_TOKEN_LIMIT = 254, /* bytes; a longer token is never offered */
    KERF_ALPHABET_COUNT = 8,
    KERF_ALPHABET_LENGTH = 32, /* characters; longer tokens are in the last group, which has no alphabet */
};

/* A prefix of some tokens. Its descendants follow it, up to `skip`. */
typedef struct {
    uint8_t byte, depth; /* its last byte, and its size */
    uint32_t skip;
    uint32_t first; /* the index in `ids` of the first token with this prefix */
} kerf_trie_node;

typedef struct {
    uint8_t ascii[128], ascii_count; /* the alphabet's ASCII characters */
    bool is_wide;                    /* the alphabet has all other characters too */
    uint8_t longest;                 /* the most characters in any of the group's tokens */
    kerf_trie_node *nodes;           /* in preorder, and then a sentinel that only has `first` */
    uint32_t node_count, id_count;
    int32_t *ids;
    uint64_t *bits; /* a bit for each id in the group */
} kerf_token_group;

typedef struct {
    const kerf_tokenizer *tokenizer;
    const int32_t *ends;
    uint32_t end_count;
    size_t size;     /* of arrays by id, padded to a multiple of 64 */
    uint64_t *up_to; /* for each length from 0 to KERF_ALPHABET_LENGTH, the bits of the tokens that are no longer */
    kerf_token_group groups[KERF_ALPHABET_COUNT + 1]; /* none has control tokens or end tokens */
} kerf_token_trie;

/* It keeps pointers to the tokenizer and the end tokens. Free it even if this fails. */
kerf_status kerf_token_trie_init(kerf_token_trie *trie, const kerf_tokenizer *tokenizer, const int32_t *ends,
                                 uint32_t end_count, kerf_error *err);
void kerf_token_trie_free(kerf_token_trie *trie);

bool kerf_token_trie_is_end(const kerf_token_trie *trie, int32_t id);

/* The bytes that a grammar reads for a token. Empty for a control token, an end token, or one that is too long. */
kerf_str kerf_token_trie_bytes(const kerf_token_trie *trie, int32_t id);

#endif
