/* The few pieces of Unicode that the tokenizer's transforms share. */
#ifndef KERF_TEXT_TOKENIZER_UNICODE_H
#define KERF_TEXT_TOKENIZER_UNICODE_H

#include "base/utf8.h"
#include "text/tokenizer.h"

/* Where the character that ends at `at` starts. */
size_t kerf_utf8_before(kerf_str text, size_t at);
void kerf_utf8_append(kerf_buffer *out, int32_t code);

/* The end of the white space that starts at `at`, and the start, not below `floor`, of that which ends there. */
size_t kerf_spaces_after(kerf_str text, size_t at);
size_t kerf_spaces_before(kerf_str text, size_t at, size_t floor);

/* These append to `out`. The text is valid UTF-8. */
void kerf_unicode_normalize(kerf_buffer *out, kerf_str text, bool compose, bool compatible);
void kerf_unicode_lower(kerf_buffer *out, kerf_str text);

/* charsmap.c. Applying a valid map appends to `out`, and stops once that is longer than `most`. */
bool kerf_charsmap_is_valid(kerf_str map);
void kerf_charsmap_apply(kerf_buffer *out, kerf_str text, kerf_str map, size_t most);

/* Byte-level vocabularies spell each byte as one visible character. Reading fails on any other character. */
void kerf_byte_level_spell(kerf_buffer *out, kerf_str bytes);
bool kerf_byte_level_read(kerf_buffer *out, kerf_str text);

#endif
