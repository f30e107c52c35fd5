/* Byte-pair encoding of one word, in linear time and with little memory. */
#ifndef KERF_TEXT_TOKENIZER_BPE_H
#define KERF_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/vocab.h"

typedef struct {
    kerf_vocab vocab;
    uint32_t *ranks; /* by id. If set, any two neighbours that spell a token merge, as in SentencePiece. */
    int32_t unknown; /* -1 drops a character that has no token */
    bool byte_fallback, fuse_unknown, ignore_merges;
    int32_t byte_ids[256]; /* of <0x00> to <0xFF>, or -1 */
} kerf_bpe;

/* Memory that one thread reuses from word to word. It starts zeroed. */
typedef struct {
    struct kerf_symbol *symbols;
    size_t symbol_count, symbol_capacity;
    struct kerf_candidate *heap;
    size_t heap_count, heap_capacity;
} kerf_bpe_scratch;

/* Fills `ranks` from a score for each token of the vocabulary. */
kerf_status kerf_bpe_rank_by_score(kerf_bpe *bpe, const double *scores, kerf_error *err);

/* Fills `byte_ids`, which `byte_fallback` needs, from the indexed vocabulary. */
void kerf_bpe_find_bytes(kerf_bpe *bpe);

/* Whether a text that has no token is written as its bytes' tokens. */
bool kerf_bpe_falls_back(const kerf_bpe *bpe, kerf_str text);

/* Unless `enough` is 0, the rest of the word may be left out once `out` has more ids than that. */
kerf_status kerf_bpe_encode(kerf_id_list *out, const kerf_bpe *bpe, kerf_str word, size_t enough,
                            kerf_bpe_scratch *scratch, kerf_error *err);
void kerf_bpe_scratch_free(kerf_bpe_scratch *scratch);

#endif
