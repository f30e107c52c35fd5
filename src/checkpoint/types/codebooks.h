/* The codebooks of the IQ1, IQ2 and IQ3 types, and the levels that codes stand for. They are constants of the formats.

   An entry gives each of its 8 or 4 columns a digit. A column's code is that digit, plus 8 if its sign bit is set. */
#ifndef KERF_CHECKPOINT_TYPES_CODEBOOKS_H
#define KERF_CHECKPOINT_TYPES_CODEBOOKS_H

#include <stdint.h>

extern const uint16_t kerf_iq1_entries[2048], kerf_iq2_xxs_entries[256], kerf_iq2_xs_entries[512],
    kerf_iq2_s_entries[1024], kerf_iq3_xxs_entries[256], kerf_iq3_s_entries[512];

/* Even columns are in the low byte and odd ones in the high byte, so that two shifts spread an entry over four bytes.
 */
static inline unsigned kerf_entry_digit(uint16_t entry, unsigned columns, unsigned column) {
    return entry >> (column % 2 * 8 + column / 2 * (16 / columns)) & (columns == 8 ? 3U : 7U);
}

/* IQ1's levels are 8 * (digit - 1) + 1, or - 1 with the sign bit. Those of FP4 are twice E2M1's values. */
static const int8_t kerf_iq1_levels[16] = {-7, 1, 9, [8] = -9, -1, 7};
static const int8_t kerf_iq2_levels[16] = {8, 25, 43, [8] = -8, -25, -43};
static const int8_t kerf_iq3_xxs_levels[16] = {2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31};
static const int8_t kerf_iq3_s_levels[16] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
static const int8_t kerf_iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t kerf_fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

#endif
