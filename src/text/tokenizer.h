/* Text to token ids and back. A tokenizer is immutable once its model is open, and threads may share it. */
#ifndef KERF_TEXT_TOKENIZER_H
#define KERF_TEXT_TOKENIZER_H

#include "base/buffer.h"
#include "checkpoint/checkpoint.h"

enum { KERF_ENCODE_SIZE_LIMIT = 16 << 20 }; /* bytes of text in one call */
enum { KERF_TAG_SIZE_LIMIT = 64 };

typedef struct kerf_tokenizer kerf_tokenizer;

typedef struct {
    int32_t *ids; /* malloc'd */
    size_t count, capacity;
} kerf_id_list;

kerf_status kerf_id_list_push(kerf_id_list *list, int32_t id, kerf_error *err);

/* Bytes [start, end) of a text. */
typedef struct {
    size_t start, end;
} kerf_range;

typedef struct {
    bool add_special; /* adds the start and end tokens that the tokenizer declares */
    /* Ascending ranges of users' text. A control token that overlaps one is read as ordinary text. Control tokens are
       the special ones, and the added tags that tokenizer/tags.h chooses. */
    const kerf_range *plain;
    size_t plain_count;
    size_t enough; /* if not 0, the rest of the text is left out once there are more ids than this */
} kerf_encode_options;

/* From the folder's tokenizer files, or the GGUF's metadata. It does not point into the checkpoint. */
kerf_status kerf_tokenizer_load(kerf_tokenizer **out, const kerf_checkpoint *checkpoint, kerf_error *err);
void kerf_tokenizer_free(kerf_tokenizer *tokenizer);

/* Logs the mistakes in the tokenizer's files that loading repaired, and what the files leave out. */
void kerf_tokenizer_warn(const kerf_tokenizer *tokenizer, bool has_template, const kerf_observer *observer);

/* Appends to `out`. Text that is not UTF-8 is an error that gives the offset. `options` may be NULL. */
kerf_status kerf_tokenizer_encode(kerf_id_list *out, const kerf_tokenizer *tokenizer, const char *text, size_t size,
                                  const kerf_encode_options *options, kerf_error *err);

enum { KERF_FIRST_TEXT = -1, KERF_SECOND_TEXT = -2, KERF_TEMPLATE_LIMIT = 130 };

/* How a model reads a text or a pair of texts: special tokens and the texts' places, each with its token type. */
typedef struct {
    uint32_t count; /* 0 if the tokenizer has no such template */
    int32_t ids[KERF_TEMPLATE_LIMIT];
    uint8_t types[KERF_TEMPLATE_LIMIT]; /* 0 or 1 */
} kerf_template;

kerf_template kerf_tokenizer_template(const kerf_tokenizer *tokenizer, bool is_pair);

/* One more than the highest id. */
uint32_t kerf_tokenizer_size(const kerf_tokenizer *tokenizer);

/* The bytes that a token adds in the middle of a text; empty for an id that the tokenizer lacks. */
kerf_str kerf_tokenizer_bytes(const kerf_tokenizer *tokenizer, int32_t id);
bool kerf_tokenizer_is_special(const kerf_tokenizer *tokenizer, int32_t id);
bool kerf_tokenizer_is_control(const kerf_tokenizer *tokenizer, int32_t id);

/* The token as the vocabulary spells it, before any decoder; empty for an id that the tokenizer lacks. */
kerf_str kerf_tokenizer_spelling(const kerf_tokenizer *tokenizer, int32_t id);

/* The control token with this spelling; -1 if there is none. */
int32_t kerf_tokenizer_find_control(const kerf_tokenizer *tokenizer, kerf_str spelling);

/* The id of "bos_token", "eos_token", or any other name that the files give a token; -1 if there is none. */
int32_t kerf_tokenizer_named(const kerf_tokenizer *tokenizer, const char *name);

/* Lists those names, some of which may have no token. NULL past the last. */
const char *kerf_tokenizer_name_at(const kerf_tokenizer *tokenizer, size_t index);

/* The end tokens that the tokenizer's own files name. The config and the generation config may name more. */
const int32_t *kerf_tokenizer_end_tokens(const kerf_tokenizer *tokenizer, size_t *count);

/* Streaming decode. Set the first three fields and zero the rest. */
typedef struct {
    const kerf_tokenizer *tokenizer;
    bool skip_special;
    bool started; /* set it if the tokens continue a text, whose prefix space is then not stripped */
    uint8_t held[4], held_count;
} kerf_detokenizer;

/* Both append only whole, valid UTF-8. An unfinished character is held back, and is U+FFFD at the finish. */
void kerf_detokenizer_push(kerf_detokenizer *stream, int32_t id, kerf_buffer *out);
void kerf_detokenizer_finish(kerf_detokenizer *stream, kerf_buffer *out);

#endif
