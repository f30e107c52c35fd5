/* What a loaded tokenizer holds, and the loaders that fill it. */
#ifndef KERF_TEXT_TOKENIZER_INTERNAL_H
#define KERF_TEXT_TOKENIZER_INTERNAL_H

#include "base/os/file.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/pieces.h"

enum { KERF_TOKENIZER_FILE_LIMIT = 256 << 20 };

typedef enum { KERF_NAMED_BOS, KERF_NAMED_EOS, KERF_NAMED_UNK, KERF_NAMED_PAD, KERF_NAMED_COUNT } kerf_named_token;
extern const char *const kerf_named_token_keys[KERF_NAMED_COUNT];

/* A chain of decoders, reduced to what it does to each token and to the start of a text. */
typedef struct {
    bool byte_level, byte_fallback;
    bool spaced;                         /* a space goes before every token */
    char prefix[KERF_PIECE_PREFIX_SIZE]; /* but for one that starts with this, which is dropped */
    bool cleans_up;    /* and but for one that starts with a stop, a comma or the end of a contraction */
    char marker[8];    /* stands for a space, unless empty */
    bool strips_space; /* one space is removed from the start of the text */
} kerf_decoder;

struct kerf_tokenizer {
    kerf_added added;
    kerf_transform_list normalizer, pre_tokenizer;
    kerf_bpe model;
    kerf_pieces pieces;         /* if it has a kind, it cuts words in place of the merges */
    kerf_id_list before, after; /* what `add_special` puts around a text */
    kerf_template pair;
    kerf_decoder decoder;
    kerf_buffer bytes;     /* of every token, decoded */
    uint32_t *byte_starts; /* by id, and one more */
    int32_t named[KERF_NAMED_COUNT];
    kerf_json_doc json;
    kerf_json *other_names; /* ids by name, such as "sep_token" */
    kerf_id_list ends;
    kerf_buffer repairs; /* a line for each mistake in the files that loading repaired */
    bool is_tekken;
};

/* Each leaves the added tokens to be finished and the tokens to be decoded. */
kerf_status kerf_tokenizer_read_folder(kerf_tokenizer *tokenizer, const kerf_checkpoint *checkpoint, kerf_error *err);
kerf_status kerf_tokenizer_read_gguf(kerf_tokenizer *tokenizer, const kerf_checkpoint *checkpoint, kerf_error *err);
kerf_status kerf_tokenizer_read_tekken(kerf_tokenizer *tokenizer, const char *path, kerf_error *err);

/* Each takes a file of at most KERF_TOKENIZER_FILE_LIMIT bytes. They map it, give its JSON events to `visit`, and
   read it as a vocab.json. */
kerf_status kerf_tokenizer_map_file(kerf_mapping *out, const char *path, kerf_error *err);
kerf_status kerf_tokenizer_scan_file(const char *path, kerf_json_visitor visit, void *user, kerf_error *err);
kerf_status kerf_tokenizer_scan_vocab(kerf_vocab *vocab, const char *path, kerf_error *err);

/* Reads a tokenizer.json. The model's kind, vocabulary, merges and scores go into `tokenizer`, and all else into the
   tree `*rest`. */
kerf_status kerf_tokenizer_scan_json(const kerf_json **rest, kerf_json_doc *doc, kerf_tokenizer *tokenizer,
                                     const char *path, kerf_error *err);

/* Replaces `out` by the byte-level spelling of a token that is given in base64. False if it is empty or not base64. */
bool kerf_byte_level_spell_base64(kerf_buffer *out, kerf_str text);

/* `json` may be NULL. */
kerf_status kerf_tokenizer_read_post_processor(kerf_tokenizer *tokenizer, const kerf_json *json, kerf_error *err);

/* Puts `start` before a text and `separator` after it. A pair's texts are told apart by their token types, or else by
   a second separator. */
kerf_status kerf_tokenizer_enclose(kerf_tokenizer *tokenizer, int32_t start, int32_t separator, bool has_types,
                                   kerf_error *err);

kerf_status kerf_decoder_parse(kerf_decoder *out, const kerf_json *json, kerf_error *err);
kerf_status kerf_tokenizer_decode_tokens(kerf_tokenizer *tokenizer, kerf_error *err);

/* Does nothing for -1, or for an id that is there already. */
kerf_status kerf_tokenizer_add_end(kerf_tokenizer *tokenizer, int32_t id, kerf_error *err);

#endif
