/* Python's arithmetic, comparisons, slices and sorting. */
#include <math.h>

#include "text/jinja/value.h"

static size_t common_prefix(jinja_run *run, const jinja_char *a, const jinja_char *b, size_t length) {
    size_t same = 0;
    while (same < length && jinja_code(a[same]) == jinja_code(b[same])) same++;
    jinja_spend(run, same / 8);
    return same;
}

bool jinja_matches_at(jinja_run *run, jinja_value text, size_t at, jinja_value part) {
    if (at > text.length || part.length > text.length - at) return false;
    return !part.length || common_prefix(run, text.chars + at, part.chars, part.length) == part.length;
}

int64_t jinja_find(jinja_run *run, jinja_value text, jinja_value part, size_t from) {
    if (!part.length) return from <= text.length ? (int64_t)from : -1;
    const int32_t first = jinja_code(part.chars[0]);
    for (size_t at = from; at + part.length <= text.length; at++) {
        jinja_spend(run, at % 8 == 0);
        if (jinja_code(text.chars[at]) == first && jinja_matches_at(run, text, at, part)) return (int64_t)at;
    }
    return -1;
}

static size_t common_items(jinja_run *run, jinja_value a, jinja_value b) {
    size_t same = 0;
    jinja_enter(run);
    for (; same < KERF_MIN(a.length, b.length) && jinja_equal(run, a.items[same], b.items[same]); same++)
        jinja_spend(run, 1);
    jinja_leave(run);
    return same;
}

static bool equal_dicts(jinja_run *run, const jinja_dict *a, const jinja_dict *b) {
    bool equal = a->count == b->count;
    jinja_enter(run);
    for (size_t i = 0; equal && i < a->count; i++) {
        jinja_spend(run, 1);
        const jinja_value *other = jinja_dict_find(run, b, a->entries[i].key);
        equal = other && jinja_equal(run, a->entries[i].value, *other);
    }
    jinja_leave(run);
    return equal;
}

bool jinja_equal(jinja_run *run, jinja_value a, jinja_value b) {
    if (jinja_is_integer(a) && jinja_is_integer(b)) return a.integer == b.integer;
    if (jinja_is_number(a) && jinja_is_number(b)) return jinja_need_real(run, a) == jinja_need_real(run, b);
    if (a.type != b.type) return false;
    if (a.type <= JINJA_NONE) return true;
    if (a.type == JINJA_STRING) return a.length == b.length && jinja_matches_at(run, a, 0, b);
    if (jinja_has_items(a)) return a.length == b.length && common_items(run, a, b) == a.length;
    return a.dict == b.dict || (a.type == JINJA_DICT && equal_dicts(run, a.dict, b.dict));
}

static bool less(jinja_run *run, jinja_value a, jinja_value b) {
    if (jinja_is_integer(a) && jinja_is_integer(b)) return a.integer < b.integer;
    if (jinja_is_number(a)) return jinja_need_real(run, a) < jinja_need_real(run, b);
    if (!jinja_is_indexed(a)) jinja_mismatch(run, a, "something with an order");
    if (a.type != b.type) jinja_mismatch(run, b, jinja_type_name(a));
    const size_t shorter = KERF_MIN(a.length, b.length);
    const size_t same =
        a.type == JINJA_STRING ? common_prefix(run, a.chars, b.chars, shorter) : common_items(run, a, b);
    if (same == shorter) return a.length < b.length;
    if (a.type == JINJA_STRING) return jinja_code(a.chars[same]) < jinja_code(b.chars[same]);
    jinja_enter(run);
    const bool result = less(run, a.items[same], b.items[same]);
    jinja_leave(run);
    return result;
}

static bool contains(jinja_run *run, jinja_value whole, jinja_value part) {
    if (whole.type == JINJA_STRING) return jinja_find(run, whole, jinja_need_string(run, part), 0) >= 0;
    if (whole.type == JINJA_DICT) return jinja_dict_find(run, whole.dict, part) != NULL;
    const jinja_value list = jinja_iterate(run, whole);
    for (size_t i = 0; i < list.length; i++) {
        jinja_spend(run, 1);
        if (jinja_equal(run, list.items[i], part)) return true;
    }
    return false;
}

bool jinja_compare(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b) {
    switch (op) {
    case JINJA_EQ: return jinja_equal(run, a, b);
    case JINJA_NE: return !jinja_equal(run, a, b);
    case JINJA_LT: return less(run, a, b);
    case JINJA_LE: return less(run, a, b) || jinja_equal(run, a, b);
    case JINJA_GT: return less(run, b, a);
    case JINJA_GE: return less(run, b, a) || jinja_equal(run, a, b);
    default: return contains(run, b, a) == (op == JINJA_IN);
    }
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

static int64_t integer_arithmetic(jinja_run *run, jinja_operator op, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflow = false;
    switch (op) {
    case JINJA_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
    case JINJA_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
    case JINJA_SIGN:
    case JINJA_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
    case JINJA_POWER: overflow = power_overflows(a, b, &result); break;
    default:
        overflow = a == INT64_MIN && b == -1;
        if (overflow) break;
        const bool round_down = a % b != 0 && (a < 0) != (b < 0);
        result = op == JINJA_MODULO ? a % b + (round_down ? b : 0) : a / b - round_down;
    }
    if (overflow) jinja_fail(run, KERF_E_LIMIT, "an integer is past the limit of 64 bits");
    return result;
}

static double real_arithmetic(jinja_operator op, double a, double b) {
    switch (op) {
    case JINJA_ADD: return a + b;
    case JINJA_SUBTRACT: return a - b;
    case JINJA_SIGN:
    case JINJA_MULTIPLY: return a * b;
    case JINJA_DIVIDE: return a / b;
    case JINJA_POWER: return pow(a, b);
    default: break;
    }
    double rest = fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
    return op == JINJA_MODULO ? rest : round((a - rest) / b);
}

static jinja_value arithmetic(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b) {
    const double x = jinja_need_real(run, a), y = jinja_need_real(run, b);
    if (y == 0 && (op == JINJA_DIVIDE || op == JINJA_FLOOR_DIVIDE || op == JINJA_MODULO))
        jinja_refuse(run, "division by zero");
    const bool whole =
        jinja_is_integer(a) && jinja_is_integer(b) && op != JINJA_DIVIDE && (op != JINJA_POWER || y >= 0);
    jinja_value result =
        whole ? jinja_int(integer_arithmetic(run, op, a.integer, b.integer)) : jinja_float(real_arithmetic(op, x, y));
    result.plain = a.plain || b.plain;
    return result;
}

static jinja_value joined(jinja_run *run, jinja_value a, jinja_value b) {
    if (a.type != b.type) jinja_mismatch(run, b, jinja_type_name(a));
    if (a.markup != b.markup) {
        a = jinja_escape_html(run, a);
        b = jinja_escape_html(run, b);
    }
    jinja_append(run, &a, b);
    return a;
}

static jinja_value repeated(jinja_run *run, jinja_value sequence, int64_t times) {
    if (sequence.length && times > KERF_JINJA_LENGTH_LIMIT / sequence.length)
        jinja_fail(run, KERF_E_LIMIT, "a repetition is past the limit of %d in length", KERF_JINJA_LENGTH_LIMIT);
    jinja_value result = jinja_empty(sequence.type);
    for (; sequence.length && times > 0; times--) {
        jinja_spend(run, 1);
        jinja_append(run, &result, sequence);
    }
    return result;
}

static bool can_join(jinja_value value) { return value.type >= JINJA_STRING && value.type <= JINJA_TUPLE; }

jinja_value jinja_operate(jinja_run *run, jinja_operator op, jinja_value a, jinja_value b) {
    if (op == JINJA_CONCAT) {
        a = jinja_str(run, a);
        a.markup = false;
        jinja_append(run, &a, jinja_str(run, b));
        return a;
    }
    if (op == JINJA_ADD && can_join(a)) return joined(run, a, b);
    if (op == JINJA_MULTIPLY && can_join(a)) return repeated(run, a, jinja_need_int(run, b));
    if (op == JINJA_MULTIPLY && can_join(b)) return repeated(run, b, jinja_need_int(run, a));
    if (op == JINJA_MODULO && a.type == JINJA_STRING) return jinja_percent_format(run, a, b);
    return arithmetic(run, op, a, b);
}

static int64_t slice_bound(jinja_run *run, jinja_value bound, int64_t length, bool backward, bool is_start) {
    const int64_t low = backward ? -1 : 0, high = low + length;
    if (!jinja_is_given(bound)) return is_start == backward ? high : low;
    const int64_t at = jinja_need_int(run, bound);
    return at < 0 ? KERF_MAX(at + length, low) : KERF_MIN(at, high);
}

jinja_value jinja_slice(jinja_run *run, jinja_value sequence, jinja_value start, jinja_value stop, jinja_value step) {
    if (!jinja_is_indexed(sequence)) jinja_mismatch(run, sequence, "a string or list to slice");
    int64_t stride = jinja_optional_int(run, step, 1);
    if (!stride) jinja_refuse(run, "a slice's step cannot be zero");
    stride = KERF_MIN(stride, KERF_JINJA_LENGTH_LIMIT);
    const int64_t first = slice_bound(run, start, sequence.length, stride < 0, true);
    const int64_t end = slice_bound(run, stop, sequence.length, stride < 0, false);
    if (stride == 1) return jinja_part(sequence, (size_t)first, (size_t)KERF_MAX(first, end));
    jinja_value result = jinja_empty(sequence.type);
    for (int64_t at = first; stride > 0 ? at < end : at > end; at += stride)
        jinja_append(run, &result, jinja_part(sequence, (size_t)at, (size_t)at + 1));
    return result;
}

jinja_value jinja_reversed(jinja_run *run, jinja_value sequence) {
    return jinja_slice(run, sequence, jinja_empty(JINJA_NONE), jinja_empty(JINJA_NONE), jinja_int(-1));
}

jinja_value jinja_sort(jinja_run *run, jinja_value items, jinja_value keys, bool reverse) {
    const size_t count = items.length;
    uint32_t *order = jinja_alloc(run, count, sizeof *order), *merged = jinja_alloc(run, count, sizeof *merged);
    for (uint32_t i = 0; i < count; i++) order[i] = i;
    for (size_t width = 1; width < count; width *= 2) {
        jinja_spend(run, count);
        for (size_t start = 0; start < count; start += 2 * width) {
            const size_t middle = KERF_MIN(start + width, count), end = KERF_MIN(middle + width, count);
            for (size_t at = start, left = start, right = middle; at < end; at++) {
                const bool take_right =
                    left == middle || (right < end && jinja_compare(run, reverse ? JINJA_GT : JINJA_LT,
                                                                    keys.items[order[right]], keys.items[order[left]]));
                merged[at] = order[take_right ? right++ : left++];
            }
        }
        uint32_t *spare = order;
        order = merged;
        merged = spare;
    }
    jinja_value sorted = jinja_empty(JINJA_LIST);
    for (size_t i = 0; i < count; i++) jinja_push(run, &sorted, items.items[order[i]]);
    return sorted;
}
