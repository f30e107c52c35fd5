/* Sets of characters, and their bytes. */
#include <stdlib.h>

#include "text/grammar/syntax/syntax.h"

enum { SURROGATES = 0xd800, SURROGATES_END = 0xe000 }; /* no set has them */
enum { MANY_RANGES = 16 };                             /* past ASCII; a set with more is a rule, which its uses share */

static void add_range(kerf_list *out, kerf_syntax *s, uint32_t low, uint32_t end) {
    const uint32_t parts[2][2] = {{low, KERF_MIN(end, SURROGATES)}, {KERF_MAX(low, SURROGATES_END), end}};
    for (size_t i = 0; i < 2; i++) {
        if (parts[i][0] >= parts[i][1]) continue;
        kerf_syntax_push(s, out, parts[i][0]);
        kerf_syntax_push(s, out, parts[i][1]);
    }
}

kerf_charset kerf_charset_of(kerf_syntax *s, kerf_list *ranges, bool negated) {
    const size_t count = kerf_syntax_spend(s, ranges->count / 2) ? ranges->count : 0;
    if (count > 2) qsort(ranges->items, count / 2, 2 * sizeof *ranges->items, kerf_compare_words);
    uint32_t covered = 0; /* the set is appended after the ranges */
    for (size_t i = 0; i < count;) {
        const uint32_t low = ranges->items[i];
        uint32_t end = low;
        for (; i < count && ranges->items[i] <= end; i += 2) end = KERF_MAX(end, ranges->items[i + 1]);
        add_range(ranges, s, negated ? covered : low, negated ? low : end);
        covered = end;
    }
    if (negated) add_range(ranges, s, covered, KERF_CODE_END);
    const size_t size = ranges->count - count;
    ranges->count = 0;
    return kerf_syntax_intern(s, &s->sets, size ? ranges->items + count : NULL, size);
}

kerf_charset kerf_charset_range(kerf_syntax *s, uint32_t low, uint32_t high) {
    uint32_t bounds[4];
    kerf_list list = {.items = bounds, .capacity = KERF_COUNT(bounds)};
    add_range(&list, s, low, high + 1);
    return kerf_syntax_intern(s, &s->sets, bounds, list.count);
}

void kerf_charset_list(kerf_list *out, kerf_syntax *s, kerf_charset set, bool negated) {
    if (!set || !kerf_syntax_spend(s, kerf_intern_size(&s->sets, set) / 2)) return;
    if (negated) kerf_syntax_push(s, out, 0);
    for (uint32_t i = 0; i < kerf_intern_size(&s->sets, set); i++)
        kerf_syntax_push(s, out, kerf_intern_words(&s->sets, set)[i]);
    if (negated) kerf_syntax_push(s, out, KERF_CODE_END);
}

/* How many of the bounds are at or below `code`. It is odd if the set has that character. */
static uint32_t rank(const uint32_t *bounds, uint32_t size, uint32_t code) {
    uint32_t low = 0;
    while (low < size) {
        const uint32_t middle = (low + size) / 2;
        if (bounds[middle] <= code)
            low = middle + 1;
        else
            size = middle;
    }
    return low;
}

bool kerf_charset_has(const kerf_syntax *s, kerf_charset set, uint32_t code) {
    return rank(kerf_intern_words(&s->sets, set), kerf_intern_size(&s->sets, set), code) % 2;
}

typedef struct {
    kerf_grammar *g;
    const uint32_t *bounds;
    uint32_t size;
    uint32_t least, end; /* the characters of the current length */
    kerf_node_id any[4]; /* that many continuation bytes, once built */
} utf8_builder;

static kerf_node_id any_tail(utf8_builder *b, unsigned left) {
    if (!b->any[left] && left) b->any[left] = kerf_grammar_range(b->g, 0x80, 0xbf, any_tail(b, left - 1), KERF_DEAD);
    return b->any[left];
}

/* One of `count` bytes from `first` on, which stand for the characters from `base` on, and then `left` more. */
static kerf_node_id utf8_bytes(utf8_builder *b, unsigned first, unsigned count, uint32_t base, unsigned left,
                               kerf_node_id otherwise) {
    const uint32_t unit = 1U << 6 * left;
    for (unsigned i = 0, run = 1; i < count; i += run) {
        const uint32_t low = base + i * unit, from = KERF_MAX(low, b->least), index = rank(b->bounds, b->size, from);
        if (from >= b->end || index == b->size) break;
        const uint32_t change = KERF_MIN(b->bounds[index], b->end), whole = (change - low) / unit;
        const bool is_mixed = whole == 0 || (index % 2 && from > low);
        run = is_mixed ? 1 : KERF_MIN(whole, count - i);
        kerf_node_id rest = KERF_DEAD;
        if (!is_mixed && index % 2)
            rest = any_tail(b, left);
        else if (is_mixed && left > 0 && from < low + unit)
            rest = utf8_bytes(b, 0x80, 64, low, left - 1, KERF_DEAD);
        otherwise = kerf_grammar_range(b->g, first + i, first + i + run - 1, rest, otherwise);
    }
    return otherwise;
}

static kerf_node_id wide_characters(kerf_grammar *g, const uint32_t *bounds, uint32_t size, kerf_node_id next) {
    static const struct {
        unsigned first, count;
        uint32_t least, end;
    } lengths[] = {{0xc0, 32, 0x80, 0x800}, {0xe0, 16, 0x800, 0x10000}, {0xf0, 5, 0x10000, KERF_CODE_END}};
    utf8_builder b = {g, bounds, size, .any = {next}};
    kerf_node_id start = KERF_DEAD;
    for (unsigned i = KERF_COUNT(lengths); i-- > 0;) {
        b.least = lengths[i].least, b.end = lengths[i].end;
        start = utf8_bytes(&b, lengths[i].first, lengths[i].count, 0, i + 1, start);
    }
    return start;
}

/* After the backslash. Bit c of `codes` stands for the character c. */
static kerf_node_id escapes(kerf_grammar *g, __uint128_t codes, kerf_node_id next) {
    static const char special[] = "\"\\\n\r\t\b\f", letters[] = "\"\\nrtbf";
    kerf_node_id start = KERF_DEAD, high = KERF_DEAD;
    for (size_t i = 0; special[i]; i++) {
        if (codes >> special[i] & 1)
            start = kerf_grammar_range(g, (uint8_t)letters[i], (uint8_t)letters[i], next, start);
        codes &= ~((__uint128_t)1 << special[i]);
    }
    for (unsigned row = 0; row < 2; row++) {
        kerf_node_id low = KERF_DEAD;
        for (unsigned first = 0, end = 0; first < 16; first = end) {
            const bool has = codes >> (16 * row + first) & 1;
            for (end = first + 1; end < 16 && end != 10 && (codes >> (16 * row + end) & 1) == has;) end++;
            const unsigned zero = first < 10 ? '0' : 'a' - 10;
            if (has) low = kerf_grammar_range(g, zero + first, zero + end - 1, next, low);
        }
        high = kerf_grammar_range(g, '0' + row, '0' + row, low, high);
    }
    return kerf_grammar_either(g, kerf_grammar_bytes(g, kerf_str_of("u00"), high), start);
}

/* The characters that take several bytes. Sets that differ only in the others share these nodes. */
static kerf_node_id long_characters(kerf_syntax *s, kerf_charset set, __uint128_t escaped, kerf_node_id next) {
    const uint32_t *bounds = kerf_intern_words(&s->sets, set), size = kerf_intern_size(&s->sets, set);
    const uint32_t ascii = rank(bounds, size, 0x80);
    if (!escaped && ascii == size) return KERF_DEAD;
    const uint32_t wide = kerf_syntax_intern(s, &s->emitted, bounds + ascii, size - ascii);
    /* No set's bounds start with the largest word. */
    const uint32_t key[] = {UINT32_MAX, wide, next, (uint32_t)escaped, escaped >> '"' & 1, escaped >> '\\' & 1};
    const uint32_t id = kerf_syntax_intern(s, &s->emitted, key, KERF_COUNT(key));
    if (!id) return KERF_DEAD;
    uint32_t *known = &s->emitted.entries[id].value;
    if (!*known)
        *known = kerf_grammar_range(s->g, '\\', '\\', escapes(s->g, escaped, next),
                                    wide_characters(s->g, bounds, size, next));
    return *known;
}

kerf_node_id kerf_charset_emit(kerf_syntax *s, kerf_charset set, unsigned how, kerf_node_id next) {
    if (!kerf_syntax_spend(s, 1) || next == KERF_DEAD) return KERF_DEAD;
    const __uint128_t one = 1, special = how & KERF_EMIT_ESCAPED ? UINT32_MAX | one << '"' | one << '\\' : 0;
    const uint32_t *bounds = kerf_intern_words(&s->sets, set), size = kerf_intern_size(&s->sets, set);
    __uint128_t ascii = 0;
    for (uint32_t i = 0; i < size && bounds[i] < 0x80; i++) ascii ^= ~(__uint128_t)0 << bounds[i];
    const bool is_rule = !(how & KERF_EMIT_INLINE) && size - rank(bounds, size, 0x80) > 2 * MANY_RANGES;
    const kerf_node_id others = long_characters(s, set, ascii & special, is_rule ? KERF_RETURN : next);
    kerf_node_id start = is_rule ? KERF_DEAD : others;
    ascii &= ~special;
    for (unsigned low = 0, end = 0; low < 0x80 && ascii >> low; low = end + 1) {
        for (end = low; end < 0x80 && ascii >> end & 1;) end++;
        if (end > low) start = kerf_grammar_range(s->g, low, end - 1, next, start);
    }
    return is_rule ? kerf_grammar_either(s->g, start, kerf_grammar_call(s->g, others, next)) : start;
}
