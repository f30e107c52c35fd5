/* SentencePiece's precompiled normalizer. Its map is the size of a trie in bytes, that trie as a double array of 32-bit
   units, and then the replacements, each with a NUL after it. */
#include "base/unaligned.h"
#include "text/tokenizer/unicode.h"

enum { UNIT = sizeof(uint32_t), LONGEST_MAPPED_GRAPHEME = 5 };

static uint32_t trie_bytes(kerf_str map) { return kerf_word_at(map.data, 0); }

static kerf_str replacements_of(kerf_str map) { return kerf_str_cut(map, UNIT + (size_t)trie_bytes(map), map.size); }

bool kerf_charsmap_is_valid(kerf_str map) {
    if (map.size < UNIT || trie_bytes(map) < UNIT || trie_bytes(map) % UNIT || trie_bytes(map) >= map.size - UNIT)
        return false;
    const kerf_str texts = replacements_of(map);
    return kerf_utf8_prefix(texts.data, texts.size) == texts.size && texts.data[texts.size - 1] == '\0';
}

/* A unit has a label in its low byte, a flag for a leaf, and the offset of its children. A leaf has the top bit set. */
static uint32_t label_of(uint32_t unit) { return unit & 0x800000ffU; }
static uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); }
static bool has_leaf(uint32_t unit) { return unit & 0x100; }

/* What replaces the shortest start of `text` that the map has; NULL if it has none. */
static const char *look_up(kerf_str map, kerf_str text) {
    const uint32_t units = trie_bytes(map) / UNIT;
    uint32_t node = offset_of(kerf_word_at(map.data, 1));
    for (size_t i = 0; i < text.size && text.data[i]; i++) {
        node ^= (uint8_t)text.data[i];
        const uint32_t unit = node < units ? kerf_word_at(map.data, 1 + (size_t)node) : 0;
        node ^= offset_of(unit);
        if (label_of(unit) != (uint8_t)text.data[i] || node >= units) return NULL;
        if (!has_leaf(unit)) continue;
        const kerf_str texts = replacements_of(map);
        const uint32_t at = kerf_word_at(map.data, 1 + (size_t)node) & INT32_MAX;
        return at < texts.size && kerf_utf8_is_boundary(texts, at) ? texts.data + at : NULL;
    }
    return NULL;
}

static size_t grapheme_end(kerf_str text, size_t at) {
    utf8proc_int32_t state = 0;
    int32_t last = kerf_utf8_next(text, &at);
    for (size_t next = at; at < text.size; at = next) {
        const int32_t code = kerf_utf8_next(text, &next);
        if (utf8proc_grapheme_break_stateful(last, code, &state)) break;
        last = code;
    }
    return at;
}

/* As in the tokenizers package, a short grapheme is looked up whole, and any other a character at a time. */
void kerf_charsmap_apply(kerf_buffer *out, kerf_str text, kerf_str map, size_t most) {
    for (size_t at = 0, end = 0, next = 0; at < text.size && out->size <= most; at = next) {
        const char *mapped = NULL;
        if (at == end) {
            next = end = grapheme_end(text, at);
            if (end - at <= LONGEST_MAPPED_GRAPHEME) mapped = look_up(map, kerf_str_cut(text, at, end));
        }
        if (!mapped) {
            next = at;
            kerf_utf8_next(text, &next);
            mapped = look_up(map, kerf_str_cut(text, at, next));
        }
        kerf_buffer_append(out, mapped ? mapped : text.data + at, mapped ? strlen(mapped) : next - at);
    }
}
