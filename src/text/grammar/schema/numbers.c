/* Schemas of numbers. A range is built digit by digit, from its ends scaled to integers. */
#include <math.h>

#include "text/grammar/schema/compiler.h"

#define INTEGER "-?(0|[1-9][0-9]{0,18})"

#define BOUND_LIMIT 9e18 /* bounds past this are too near to the end of 64 bits */
#define EXACT_LIMIT 1e15 /* integers below it are doubles */

enum { WHOLE_DIGITS = 19, MOST_PLACES = 14, FEW_PLACES = 6 };

/* units / 10^places. */
typedef struct {
    __int128_t units;
    unsigned places;
} decimal;

static __int128_t power_of_ten(unsigned exponent) { return exponent ? 10 * power_of_ten(exponent - 1) : 1; }

/* Finds the shortest decimal that reads as the number. False if it has too many digits. */
static bool decimal_of(decimal *out, const kerf_json *number) {
    const double value = kerf_json_number(number);
    *out = (decimal){kerf_json_int64(number), 0};
    if (kerf_json_is(number, KERF_JSON_INTEGER)) return fabs(value) <= BOUND_LIMIT;
    for (double scale = 1; out->places <= MOST_PLACES && fabs(value * scale) <= BOUND_LIMIT; out->places++) {
        out->units = (__int128_t)round(value * scale);
        if ((double)out->units / scale == value) return true;
        scale *= 10;
    }
    return false;
}

static __int128_t scaled(decimal number, unsigned places) {
    return number.units * power_of_ten(places - number.places);
}

bool kerf_is_multiple(const kerf_json *value, const kerf_json *of) {
    decimal a, b;
    if (!decimal_of(&a, value) || !decimal_of(&b, of)) return fmod(kerf_json_number(value), kerf_json_number(of)) == 0;
    const unsigned places = KERF_MAX(a.places, b.places);
    return scaled(a, places) % scaled(b, places) == 0;
}

/* Makes `step`, which is 0 at first, the least common multiple of itself and `other`. False if that is too large. */
static bool join_steps(decimal *step, decimal other) {
    if (step->units == 0) *step = other;
    const unsigned places = KERF_MAX(step->places, other.places);
    const __int128_t a = scaled(*step, places), b = scaled(other, places);
    __int128_t divisor = a;
    for (__int128_t rest = b, next = 0; rest; divisor = rest, rest = next) next = divisor % rest;
    *step = (decimal){0, places};
    if (__builtin_mul_overflow(a / divisor, b, &step->units)) return false;
    for (; step->places > 0 && step->units % 10 == 0; step->places--) step->units /= 10;
    return step->units <= (__int128_t)BOUND_LIMIT;
}

/* Numbers of one form. A digit's position counts the digits from it to the last place. */
typedef struct {
    kerf_compiler *c;
    unsigned places;
    uint64_t step;    /* all are multiples of this many units of the last place */
    bool is_fraction; /* all end in a place that is not 0, so none is an integer and each has one text */
} number_form;

/* The last `left` digits, which read as a number from `low` to `high` that leaves `remainder` when divided by the step.
   Places that are left out count as zeros. */
static kerf_node_id digits(const number_form *f, unsigned left, __int128_t low, __int128_t high, uint64_t remainder,
                           bool after_zero) {
    kerf_compiler *c = f->c;
    if (low + ((__int128_t)remainder + f->step - low % f->step) % f->step > high) return KERF_DEAD;
    after_zero = f->is_fraction && (after_zero || left >= f->places);
    const kerf_node_id stop = left <= f->places && low == 0 && remainder == 0 && !after_zero ? KERF_RETURN : KERF_DEAD;
    if (left == 0 || !kerf_compiler_spend(c, 8)) return stop;
    const __int128_t unit = power_of_ten(left - 1);
    uint32_t id = 0;
    if (low == 0 && high == 10 * unit - 1) {
        const uint64_t key[] = {f->step, remainder, left << 16 | f->places << 8 | f->is_fraction << 1 | after_zero};
        id = kerf_memo_find(c, KERF_MEMO_DIGITS, key, sizeof key);
        if (!id || *kerf_memo_value(c, id)) return id ? *kerf_memo_value(c, id) : KERF_DEAD;
    }
    kerf_node_id start = KERF_DEAD;
    const uint64_t shift = (uint64_t)(unit % f->step);
    for (unsigned digit = (unsigned)(low / unit), last = 0; digit <= high / unit; digit = last + 1) {
        const __int128_t from = KERF_MAX(low - digit * unit, 0), to = KERF_MIN(high - digit * unit, unit - 1);
        const bool runs_on = from == 0 && to == unit - 1 && shift == 0 && (digit > 0 || !f->is_fraction);
        last = runs_on ? (unsigned)((high + 1) / unit) - 1 : digit;
        const uint64_t rest = (uint64_t)((remainder + (__int128_t)digit * (f->step - shift)) % f->step);
        start =
            kerf_grammar_range(c->g, '0' + digit, '0' + last, digits(f, left - 1, from, to, rest, digit == 0), start);
    }
    if (left == f->places) start = kerf_grammar_range(c->g, '.', '.', start, KERF_DEAD);
    start = kerf_grammar_either(c->g, start, stop);
    if (id) *kerf_memo_value(c, id) = start;
    return start;
}

static kerf_node_id magnitudes(const number_form *f, __int128_t low, __int128_t high) {
    kerf_node_id start = KERF_DEAD;
    for (unsigned size = f->places + 1; size <= f->places + WHOLE_DIGITS; size++) {
        const __int128_t from = KERF_MAX(low, size == f->places + 1 ? 0 : power_of_ten(size - 1));
        const __int128_t to = KERF_MIN(high, power_of_ten(size) - 1);
        if (from <= to) start = kerf_grammar_either(f->c->g, digits(f, size, from, to, 0, false), start);
    }
    return start;
}

/* The least n for which n / scale, read as a double, is within a lower bound. */
static __int128_t least_within(const kerf_bound *bound, double scale) {
    if (kerf_json_is(bound->value, KERF_JSON_INTEGER))
        return (__int128_t)kerf_json_int64(bound->value) * bound->sign * (__int128_t)scale + bound->is_exclusive;
    const double limit = kerf_json_number(bound->value) * bound->sign;
    if (scale == 1) return bound->is_exclusive ? (__int128_t)floor(limit) + 1 : (__int128_t)ceil(limit);
    int64_t n = (int64_t)floor(limit * scale) - 1;
    while (bound->is_exclusive ? (double)n / scale <= limit : (double)n / scale < limit) n++;
    return n;
}

/* A lower bound far below zero has more digits with its places than a double holds. It is drawn in to an integer. */
static __int128_t least_of(const kerf_bound *bound, unsigned places) {
    const double scale = (double)power_of_ten(places), limit = kerf_json_number(bound->value) * bound->sign;
    if (places == 0)
        return limit > -BOUND_LIMIT || kerf_json_is(bound->value, KERF_JSON_INTEGER) ? least_within(bound, 1)
                                                                                     : -(__int128_t)BOUND_LIMIT;
    if (limit * scale > -EXACT_LIMIT) return least_within(bound, scale);
    return ((__int128_t)fmax(ceil(limit), -EXACT_LIMIT / 10) + 1) * power_of_ten(places);
}

static kerf_node_id compile_range(const number_form *f, const kerf_conditions *facts) {
    /* Two fractions of more digits could be one double, or an integer. */
    const __int128_t unbounded = f->is_fraction ? 1 - (__int128_t)EXACT_LIMIT : -((__int128_t)1 << 120);
    __int128_t lower[2] = {unbounded, unbounded}; /* of the value, and of its negative */
    KERF_EACH_CONDITION(fact, facts) {
        const kerf_keywords *k = kerf_keywords_of(f->c, fact->first);
        for (const kerf_bound *bound = k->bounds; bound < k->bounds + KERF_COUNT(k->bounds); bound++) {
            const double limit = kerf_json_number(bound->value) * bound->sign;
            if (!bound->value) continue;
            if (limit > BOUND_LIMIT)
                return kerf_grammar_fail(f->c->g, KERF_E_LIMIT, "'%s' is past the limit of %g",
                                         bound->sign > 0 ? "minimum" : "maximum", BOUND_LIMIT);
            if (f->places && limit * (double)power_of_ten(f->places) > EXACT_LIMIT) return KERF_DEAD;
            lower[bound->sign < 0] = KERF_MAX(lower[bound->sign < 0], least_of(bound, f->places));
        }
    }
    const kerf_node_id negative =
        kerf_grammar_range(f->c->g, '-', '-', magnitudes(f, KERF_MAX(lower[1], 1), -lower[0]), KERF_DEAD);
    return kerf_grammar_either(f->c->g, negative, magnitudes(f, KERF_MAX(lower[0], 0), -lower[1]));
}

static kerf_node_id compile_unbounded(kerf_compiler *c, bool has_fractions) {
    const uint32_t id = kerf_memo_find(c, KERF_MEMO_DIGITS, &has_fractions, sizeof has_fractions);
    if (id && !*kerf_memo_value(c, id))
        *kerf_memo_value(c, id) = kerf_grammar_byte_regex(
            c->g, has_fractions ? INTEGER "(\\.[0-9]{1,19})?([eE][+-]?[0-9]{1,2})?" : INTEGER, KERF_RETURN);
    return id ? *kerf_memo_value(c, id) : KERF_DEAD;
}

kerf_node_id kerf_compile_number(kerf_compiler *c, kerf_subject subject) {
    double largest = -1, largest_exact = 1; /* of the bounds, and of those that leave room for a place */
    decimal step = {0}, other;
    KERF_EACH_CONDITION(fact, subject.facts) {
        const kerf_keywords *k = kerf_keywords_of(c, fact->first);
        for (size_t i = 0; i < KERF_COUNT(k->bounds); i++) {
            const double size = k->bounds[i].value ? fabs(kerf_json_number(k->bounds[i].value)) : -1;
            largest = fmax(largest, size);
            if (size < EXACT_LIMIT / 10) largest_exact = fmax(largest_exact, size);
        }
        if (k->multiple && !(decimal_of(&other, k->multiple) && join_steps(&step, other)))
            return kerf_grammar_fail(c->g, KERF_E_LIMIT, "'multipleOf' is past the limit of %d places and %g",
                                     MOST_PLACES, BOUND_LIMIT);
    }
    const bool has_integers = subject.types & KERF_TYPE_INTEGER, has_fractions = subject.types & KERF_TYPE_FRACTION;
    if (largest < 0 && step.units == 0 && has_integers && !subject.unique) return compile_unbounded(c, has_fractions);
    number_form form = {c, step.places, (uint64_t)KERF_MAX(step.units, 1), !has_integers || subject.unique};
    while (step.units == 0 && largest_exact * (double)power_of_ten(form.places + 1) < EXACT_LIMIT) form.places++;
    if (step.units == 0 && form.is_fraction) form.places = KERF_MIN(form.places, FEW_PLACES);
    const kerf_node_id fractions = has_fractions && form.places ? compile_range(&form, subject.facts) : KERF_DEAD;
    const bool are_enough = !form.is_fraction && largest * (double)power_of_ten(form.places) < EXACT_LIMIT;
    if (!has_integers || (fractions && are_enough)) return fractions;
    join_steps(&step, (decimal){1, 0});
    return kerf_grammar_either(c->g, fractions,
                               compile_range(&(number_form){c, 0, (uint64_t)step.units, false}, subject.facts));
}
