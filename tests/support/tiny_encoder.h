/* A seeded random BERT, small enough to run in a moment. */
#ifndef KERF_TESTS_TINY_ENCODER_H
#define KERF_TESTS_TINY_ENCODER_H

#include <stdbool.h>

/* Its WordPiece tokenizer has [UNK], [CLS] and [SEP], and then each small letter, alone and after "##". */
enum { TINY_UNKNOWN, TINY_CLS, TINY_SEP, TINY_LETTER_A };
enum { TINY_ENCODER_CONTEXT = 40, TINY_ENCODER_WIDTH = 10 };

/* Writes the folder test_path(name), and returns that path. A reranker is a classifier. An embedder has the files of
   sentence-transformers: mean pooling, a dense layer, normalizing, and the prompt "q " named "query". */
const char *tiny_encoder_write(const char *name, bool reranks);

#endif
