/* The blocks of the IQ1, IQ2 and IQ3 types: an f16 scale, and for each 32 columns indices, sign bits and scales. */
#include <string.h>

#include "checkpoint/dtype.h"

enum { PARTS = 8 }; /* of 32 columns */

static uint32_t load(const uint8_t *bytes, size_t size) {
    uint32_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static int8_t odd(uint32_t n) { return (int8_t)(2 * n + 1); }

/* Seven sign bits, and the eighth that makes their number even. */
static uint32_t even_signs(uint32_t bits) { return (bits & 127) | (uint32_t)__builtin_parity(bits & 127) << 7; }

/* Sets entry `at`, and the codes of its columns, whose sign bits are the lowest of `signs`. */
static inline void set_entry(kerf_block *out, const uint16_t *entries, unsigned columns, size_t at, uint32_t index,
                             uint32_t signs) {
    out->entries[at] = (uint16_t)index;
    for (unsigned i = 0; i < columns; i++)
        out->codes[at * columns + i] = (uint8_t)(kerf_entry_digit(entries[index], columns, i) | (signs >> i & 1) << 3);
}

static void set_scales_from_nibbles(kerf_block *out, const uint8_t *nibbles, size_t count) {
    for (size_t s = 0; s < count; s++) out->scales[s] = odd(nibbles[s / 2] >> s % 2 * 4 & 15U);
}

void kerf_unpack_iq1_s(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = (uint16_t)load(block, 2);
    for (size_t part = 0; part < PARTS; part++) {
        const uint32_t rest = load(block + 34 + 2 * part, 2);
        out->scales[part] = odd(rest >> 12 & 7);
        for (size_t i = 0, at = 4 * part; i < 4; i++, at++)
            set_entry(out, kerf_iq1_entries, 8, at, block[2 + at] | (rest >> 3 * i & 7) << 8, rest >> 15 ? 255 : 0);
    }
}

void kerf_unpack_iq1_m(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = 0;
    for (size_t i = 0; i < 4; i++) {
        const uint32_t fields = load(block + 48 + 2 * i, 2);
        out->d |= (uint16_t)(fields >> 12 << 4 * i);
        for (size_t s = 0; s < 4; s++) out->scales[4 * i + s] = odd(fields >> 3 * s & 7);
    }
    for (size_t at = 0; at < 32; at++) {
        const uint32_t rest = (uint32_t)block[32 + at / 2] >> at % 2 * 4;
        set_entry(out, kerf_iq1_entries, 8, at, block[at] | (rest & 7) << 8, rest & 8 ? 255 : 0);
    }
}

void kerf_unpack_iq2_xxs(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = (uint16_t)load(block, 2);
    for (size_t part = 0; part < PARTS; part++) {
        const uint8_t *indices = block + 2 + 8 * part;
        const uint32_t rest = load(indices + 4, 4);
        out->scales[part] = odd(rest >> 28);
        for (size_t i = 0; i < 4; i++)
            set_entry(out, kerf_iq2_xxs_entries, 8, 4 * part + i, indices[i], even_signs(rest >> 7 * i));
    }
}

void kerf_unpack_iq2_xs(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = (uint16_t)load(block, 2);
    set_scales_from_nibbles(out, block + 66, 16);
    for (size_t at = 0; at < 32; at++) {
        const uint32_t fields = load(block + 2 + 2 * at, 2);
        set_entry(out, kerf_iq2_xs_entries, 8, at, fields & 511, even_signs(fields >> 9));
    }
}

void kerf_unpack_iq2_s(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = (uint16_t)load(block, 2);
    set_scales_from_nibbles(out, block + 74, 16);
    for (size_t at = 0; at < 32; at++)
        set_entry(out, kerf_iq2_s_entries, 8, at, block[2 + at] | (block[66 + at / 4] >> at % 4 * 2 & 3U) << 8,
                  block[34 + at]);
}

void kerf_unpack_iq3_xxs(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = (uint16_t)load(block, 2);
    for (size_t part = 0; part < PARTS; part++) {
        const uint32_t rest = load(block + 66 + 4 * part, 4);
        out->scales[part] = odd(rest >> 28);
        for (size_t i = 0, at = 8 * part; i < 8; i++, at++)
            set_entry(out, kerf_iq3_xxs_entries, 4, at, block[2 + at], even_signs(rest >> i / 2 * 7) >> i % 2 * 4);
    }
}

void kerf_unpack_iq3_s(kerf_block *restrict out, const uint8_t *restrict block) {
    out->d = (uint16_t)load(block, 2);
    set_scales_from_nibbles(out, block + 106, 8);
    for (size_t at = 0; at < 64; at++)
        set_entry(out, kerf_iq3_s_entries, 4, at, block[2 + at] | (block[66 + at / 8] >> at % 8 & 1U) << 8,
                  (uint32_t)block[74 + at / 2] >> at % 2 * 4);
}
