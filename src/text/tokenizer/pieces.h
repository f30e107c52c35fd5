/* WordPiece and Unigram, which cut a word into pieces of the vocabulary and have no merges. */
#ifndef KERF_TEXT_TOKENIZER_PIECES_H
#define KERF_TEXT_TOKENIZER_PIECES_H

#include "text/tokenizer/bpe.h"

/* Each character of a text is tried as the start of a piece of every size. */
enum { KERF_PIECE_SIZE_LIMIT = 512, KERF_PIECE_PREFIX_SIZE = 8 };

/* What such a model has beside the vocabulary, the unknown token and the byte tokens of its kerf_bpe. */
typedef struct {
    enum { KERF_PIECES_NONE, KERF_WORD_PIECE, KERF_UNIGRAM } kind;
    size_t longest;                      /* piece, in bytes */
    char prefix[KERF_PIECE_PREFIX_SIZE]; /* WordPiece: of every piece but a word's first */
    size_t word_limit;                   /* WordPiece: a word of more characters is unknown */
    double *scores, unknown_score;       /* Unigram: log probabilities, by id */
    size_t score_count, score_capacity;
} kerf_pieces;

/* Memory that one thread reuses from word to word. It starts zeroed, and `paths` is malloc'd. */
typedef struct {
    struct kerf_piece_path *paths;
    size_t capacity;
} kerf_pieces_scratch;

/* Gives the next id its text and its score. */
kerf_status kerf_pieces_add_scored(kerf_pieces *pieces, kerf_vocab *vocab, kerf_str text, double score,
                                   kerf_error *err);

/* Call it once the vocabulary is indexed and the unknown token is known. */
kerf_status kerf_pieces_finish(kerf_pieces *pieces, const kerf_bpe *model, kerf_error *err);

kerf_status kerf_pieces_encode(kerf_id_list *out, const kerf_pieces *pieces, const kerf_bpe *model, kerf_str word,
                               size_t enough, kerf_pieces_scratch *scratch, kerf_error *err);

#endif
