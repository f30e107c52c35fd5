/* Changed bytes seldom leave JSON, TOML or Jinja valid, so most mutations here change whole numbers, words and items.
 */
#include <ctype.h>

#include "fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

typedef enum { NUMBER, WORD, VALUE, ITEM, LINE, UNIT_COUNT } unit;

/* clang-format off */
static const char *const numbers[] = {
    "0", "1", "2", "3", "4", "7", "16", "31", "32", "33", "64", "96", "255", "256", "513", "1024", "65536", "2097152",
    "16777216", "2147483647", "2147483648", "4294967295", "4294967296", "9007199254740993", "9223372036854775807",
    "18446744073709551615", "-1", "-2147483649", "-9223372036854775808", "0.5", "-0.0", "1e-45", "1e39", "1e308", "1e999"};
static const char *const values[] = {
    "null", "true", "false", "\"\"", "[]", "{}", "[[]]", "[null]", "0", "-1", "1.5", "NaN", "nan", "inf", "\"\\u0000\"",
    "\"\\ud800\"", "\"\xf0\x9f\x98\x80\"", "\"\xed\xa0\x80\""};
/* clang-format on */

static bool is_text(kerf_str input) { return !memchr(input.data, 0, input.size); }
static bool is_among(char byte, const char *set) { return byte && strchr(set, byte); }
static bool in_word(char byte) { return isalnum((unsigned char)byte) || byte == '_'; }

/* Up to the comma, closing bracket or line's end that lies outside all brackets and strings. */
static size_t item_end(kerf_str text, size_t at) {
    bool quoted = false;
    for (size_t depth = 0; at < text.size; at++) {
        const char byte = text.data[at];
        if (byte == '"' && text.data[at - 1] != '\\') quoted = !quoted;
        if (quoted) continue;
        if (depth == 0 && is_among(byte, ",)]}\n")) break;
        depth += (size_t)is_among(byte, "([{") - (size_t)is_among(byte, ")]}");
    }
    return at;
}

/* The end of the unit that starts at `at`, which is not 0; or `at` if none does. */
static size_t unit_end(kerf_str text, size_t at, unit kind) {
    const char before = text.data[at - 1];
    if (kind == VALUE || kind == ITEM) return is_among(before, kind == VALUE ? ":=" : ",([{") ? item_end(text, at) : at;
    size_t end = at;
    if (kind == LINE && before == '\n')
        while (end < text.size && text.data[end] != '\n') end++;
    if (kind != LINE && !in_word(before) && (kind == NUMBER) == (isdigit((unsigned char)text.data[at]) != 0))
        while (end < text.size && in_word(text.data[end])) end++;
    return end;
}

/* Empty if the text has none. */
static kerf_str any_unit(kerf_str text, unit kind, uint64_t *random) {
    for (size_t tries = 0; text.size > 1 && tries < 1000; tries++) {
        const size_t at = 1 + test_random(random) % (text.size - 1), end = unit_end(text, at, kind);
        if (end > at) return kerf_str_cut(text, at, end);
    }
    return kerf_str_cut(text, 0, 0);
}

static void put(kerf_buffer *out, kerf_str text) { kerf_buffer_append(out, text.data, text.size); }

/* What takes the place of `old`. It may come from `donor`. */
static void put_changed(kerf_buffer *out, kerf_str old, unit kind, kerf_str donor, uint64_t *random) {
    const uint64_t choice = test_random(random) % 4, pick = test_random(random);
    if (kind == NUMBER && choice > 0) {
        kerf_buffer_puts(out, numbers[pick % KERF_COUNT(numbers)]);
    } else if (kind == WORD && choice > 1) {
        put(out, fuzz_any_word(random));
    } else if (kind == VALUE && choice > 1) {
        kerf_buffer_puts(out, values[pick % KERF_COUNT(values)]);
    } else if (kind >= ITEM && choice > 0) {
        put(out, any_unit(donor, kind, random));
        kerf_buffer_puts(out, kind == ITEM ? "," : "\n");
        put(out, old);
    } else {
        put(out, any_unit(donor, kind, random));
    }
}

/* `out` may hold `text`. Returns 0 if nothing came of it. */
static size_t mutate(uint8_t *out, size_t capacity, kerf_str text, kerf_str donor, uint64_t random) {
    const unit kind = (unit)(test_random(&random) % UNIT_COUNT);
    const kerf_str old = any_unit(text, kind, &random);
    if (old.size == 0) return 0;
    const size_t start = (size_t)(old.data - text.data);
    size_t end = start + old.size;
    kerf_buffer changed = {0};
    put(&changed, kerf_str_cut(text, 0, start));
    if (kind >= ITEM && test_random(&random) % 3 == 0)
        end += end < text.size && text.data[end] == ',';
    else
        put_changed(&changed, old, kind, donor, &random);
    put(&changed, kerf_str_cut(text, end, text.size));
    const size_t size = changed.size <= capacity ? changed.size : 0;
    memcpy(out, changed.data, size);
    kerf_buffer_free(&changed);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    const kerf_str text = {(const char *)data, size};
    const size_t changed = is_text(text) && seed % 5 ? mutate(data, capacity, text, text, kerf_mix64(seed)) : 0;
    return changed ? changed : LLVMFuzzerMutate(data, size, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t capacity, unsigned seed) {
    const kerf_str text = {(const char *)data, size}, donor = {(const char *)other, other_size};
    return is_text(text) ? mutate(out, capacity, text, donor, kerf_mix64(seed)) : 0;
}
