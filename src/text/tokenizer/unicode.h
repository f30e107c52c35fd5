/* The few pieces of Unicode that the tokenizer's stages share. */
#ifndef KERF_TEXT_TOKENIZER_UNICODE_H
#define KERF_TEXT_TOKENIZER_UNICODE_H

#include <string.h>

#include "text/tokenizer.h"

static inline kerf_slice kerf_slice_of(const char *text) { return (kerf_slice){text, strlen(text)}; }
static inline kerf_slice kerf_slice_in(const kerf_buffer *buffer) {
    return (kerf_slice){buffer->size ? buffer->data : "", buffer->size};
}
static inline kerf_slice kerf_slice_cut(kerf_slice text, size_t start, size_t end) {
    return (kerf_slice){text.data + start, end - start};
}
static inline bool kerf_slice_equal(kerf_slice a, kerf_slice b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}
/* The arguments of "%.*s", for a message. */
#define KERF_SLICE_SHOWN(text) (int)KERF_MIN((text).size, 80), (text).data

/* Reads the character at `*at` and steps past it. An invalid byte gives -1, and is stepped past alone. */
int32_t kerf_utf8_next(kerf_slice text, size_t *at);
/* Where the character that ends at `at` starts. */
size_t kerf_utf8_before(kerf_slice text, size_t at);
/* The offset of the first invalid byte, or the text's size. */
size_t kerf_utf8_valid_size(kerf_slice text);
void kerf_utf8_append(kerf_buffer *out, int32_t code);

/* The end of the white space that starts at `at`, and the start, not below `floor`, of that which ends there. */
size_t kerf_spaces_after(kerf_slice text, size_t at);
size_t kerf_spaces_before(kerf_slice text, size_t at, size_t floor);

/* These append to `out`. The text is valid UTF-8. */
void kerf_unicode_normalize(kerf_buffer *out, kerf_slice text, bool compose, bool compatible);
void kerf_unicode_lower(kerf_buffer *out, kerf_slice text);

/* Byte-level vocabularies spell each byte as one visible character. Reading fails on any other character. */
void kerf_byte_level_spell(kerf_buffer *out, kerf_slice bytes);
bool kerf_byte_level_read(kerf_buffer *out, kerf_slice text);

#endif
