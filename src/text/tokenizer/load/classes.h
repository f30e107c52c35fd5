/* The tokenizer of a folder that has only a vocabulary, which circuits/text/tokenizers.toml completes. */
#ifndef KERF_TEXT_TOKENIZER_LOAD_CLASSES_H
#define KERF_TEXT_TOKENIZER_LOAD_CLASSES_H

#include "text/tokenizer/internal.h"

typedef struct {
    const char *file; /* NULL if the class is not known */
    const char *pair; /* NULL, "types" or "separators" */
    size_t reserved;  /* special ids after the last rank */
    const kerf_json *config, *defaults, *pipeline;
} kerf_tokenizer_class;

/* `config` is tokenizer_config.json, and `model` is config.json. Either may be NULL. The result lives in `doc`. */
kerf_status kerf_tokenizer_class_find(kerf_tokenizer_class *out, kerf_json_doc *doc, const kerf_json *config,
                                      const kerf_json *model, kerf_error *err);

/* Reads and indexes the vocabulary. `*added` gets the added tokens that it declares, listed as in tokenizer.json. */
kerf_status kerf_tokenizer_class_read(const kerf_json **added, kerf_json_doc *doc, kerf_tokenizer *tokenizer,
                                      const kerf_tokenizer_class *kind, const char *folder, kerf_error *err);

/* Sets what goes around a text, once the special tokens have their names. */
kerf_status kerf_tokenizer_class_enclose(kerf_tokenizer *tokenizer, const kerf_tokenizer_class *kind, kerf_error *err);

/* Takes a line off `text`, and drops the white space at its end. */
kerf_str kerf_tokenizer_take_line(kerf_str *text);

/* Appends a token to a list in the form of tokenizer.json's. */
kerf_status kerf_tokenizer_list_added(kerf_json *added, kerf_json_doc *doc, size_t id, kerf_str text, bool special,
                                      kerf_error *err);

/* Gives the pieces of a SentencePiece model to `tokenizer`, and appends those that are added tokens to `added`. */
kerf_status kerf_tokenizer_read_sentencepiece(kerf_json *added, kerf_json_doc *doc, kerf_tokenizer *tokenizer,
                                              kerf_str file, kerf_error *err);

/* Gives the ranks of a tiktoken.model to `model`, and appends the reserved tokens to `added`. */
kerf_status kerf_tokenizer_read_tiktoken(kerf_json *added, kerf_json_doc *doc, kerf_bpe *model,
                                         const kerf_tokenizer_class *kind, kerf_str text, kerf_error *err);

#endif
