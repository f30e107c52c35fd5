/* The decimal numbers of a range, digit by digit. */
#include "text/grammar/grammar.h"

enum { WHOLE_DIGITS = 19, MOST_DIGITS = 38 };

/* Numbers of one length. A digit's position counts the digits from it to the last place. */
typedef struct {
    kerf_grammar *g;
    unsigned places;
    kerf_spot next;
    __int128_t powers[MOST_DIGITS + 1];
    kerf_spot any[MOST_DIGITS + 1]; /* that many digits, whatever they are, once built */
} decimals;

/* The last `left` digits, which read as a number from `low` to `high`. Places that are left out count as zeros. */
static kerf_spot digits(decimals *d, unsigned left, __int128_t low, __int128_t high) {
    if (left == 0) return d->next;
    const __int128_t unit = d->powers[left - 1];
    const bool is_any = low == 0 && high == d->powers[left] - 1;
    if (is_any && d->any[left]) return d->any[left];
    kerf_spot start = KERF_DEAD;
    for (unsigned digit = (unsigned)(low / unit), last = 0; digit <= high / unit; digit = last + 1) {
        const __int128_t from = KERF_MAX(low - digit * unit, 0), to = KERF_MIN(high - digit * unit, unit - 1);
        last = from == 0 && to == unit - 1 ? (unsigned)((high + 1) / unit) - 1 : digit;
        start = kerf_grammar_range(d->g, '0' + digit, '0' + last, digits(d, left - 1, from, to), start);
    }
    if (left == d->places) start = kerf_grammar_range(d->g, '.', '.', start, KERF_DEAD);
    if (left <= d->places && low == 0) start = kerf_grammar_either(d->g, start, d->next);
    if (is_any) d->any[left] = start;
    return start;
}

static kerf_spot magnitudes(decimals *d, __int128_t low, __int128_t high) {
    kerf_spot start = KERF_DEAD;
    for (unsigned size = d->places + 1; size <= d->places + WHOLE_DIGITS && d->g->error.status == KERF_OK; size++) {
        const __int128_t from = KERF_MAX(low, size == d->places + 1 ? 0 : d->powers[size - 1]);
        const __int128_t to = KERF_MIN(high, d->powers[size] - 1);
        if (from <= to) start = kerf_grammar_either(d->g, digits(d, size, from, to), start);
    }
    return start;
}

kerf_spot kerf_grammar_decimals(kerf_grammar *g, __int128_t low, __int128_t high, unsigned places, kerf_spot next) {
    if (next == KERF_DEAD) return KERF_DEAD;
    decimals d = {.g = g, .places = places, .next = next, .powers = {1}};
    for (size_t i = 1; i <= MOST_DIGITS; i++) d.powers[i] = d.powers[i - 1] * 10;
    const kerf_spot negative = kerf_grammar_range(g, '-', '-', magnitudes(&d, KERF_MAX(-high, 1), -low), KERF_DEAD);
    return kerf_grammar_either(g, negative, magnitudes(&d, KERF_MAX(low, 0), high));
}
