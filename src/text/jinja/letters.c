/* Letter case and classes of characters. */
#include <utf8proc.h>

#include "text/jinja/builtins.h"

enum { CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, LONGEST_FOLD = 4 };

static bool is_within(jinja_char c, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(jinja_code(c));
    return category >= first && category <= last;
}

static bool is_cased(jinja_char c) { return is_within(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }
static bool is_lower(jinja_char c) { return is_within(c, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL); }

static void put_lower(jinja_run *run, jinja_value *out, jinja_value text, size_t at) {
    const jinja_char c = text.chars[at], mark = c & JINJA_PLAIN;
    const bool ends_word = jinja_code(c) == CAPITAL_SIGMA && at && is_cased(text.chars[at - 1]) &&
                           (at + 1 == text.length || !is_cased(text.chars[at + 1]));
    jinja_put(run, out, (ends_word ? FINAL_SIGMA : (jinja_char)utf8proc_tolower(jinja_code(c))) | mark);
    if (jinja_code(c) == DOTTED_CAPITAL_I) jinja_put(run, out, DOT_ABOVE | mark);
}

/* A small letter that folds to several, as a ligature does, has those as its capital. */
static void put_upper(jinja_run *run, jinja_value *out, jinja_char c, bool title) {
    int32_t codes[LONGEST_FOLD];
    utf8proc_ssize_t count =
        is_lower(c) ? utf8proc_decompose_char(jinja_code(c), codes, LONGEST_FOLD, UTF8PROC_CASEFOLD, NULL) : 1;
    if (count < 2 || count > LONGEST_FOLD) {
        codes[0] = jinja_code(c);
        count = 1;
    }
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        const int32_t code = !title ? utf8proc_toupper(codes[i]) : i ? codes[i] : utf8proc_totitle(codes[i]);
        jinja_put(run, out, (jinja_char)code | (c & JINJA_PLAIN));
    }
}

static bool starts_word(jinja_value text, size_t at, jinja_case wanted) {
    if (!at) return true;
    const jinja_char before = text.chars[at - 1];
    const int32_t code = jinja_code(before);
    if (wanted == JINJA_TITLE_METHOD) return !is_cased(before);
    return wanted == JINJA_TITLE_FILTER &&
           (jinja_is_space(before) || code == '-' || code == '(' || code == '{' || code == '[' || code == '<');
}

jinja_value jinja_change_case(jinja_run *run, jinja_value text, jinja_case wanted) {
    jinja_value out = jinja_empty(JINJA_STRING);
    jinja_spend(run, text.length);
    for (size_t i = 0; i < text.length; i++) {
        if (wanted == JINJA_UPPER || (wanted != JINJA_LOWER && starts_word(text, i, wanted)))
            put_upper(run, &out, text.chars[i], wanted == JINJA_CAPITALIZE || wanted == JINJA_TITLE_METHOD);
        else
            put_lower(run, &out, text, i);
    }
    return out;
}

static bool belongs(jinja_char c, jinja_class wanted) {
    const bool is_letter = is_within(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
    switch (wanted) {
    case JINJA_ALL_SPACE: return jinja_is_space(c);
    case JINJA_ALL_DIGITS: return is_within(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
    case JINJA_ALL_LETTERS: return is_letter;
    case JINJA_ALL_ALPHANUMERIC: return is_letter || is_within(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
    case JINJA_ALL_LOWER: return is_lower(c);
    default: return is_within(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
    }
}

bool jinja_is_of_class(jinja_run *run, jinja_value text, jinja_class wanted) {
    const bool only_cased = wanted == JINJA_ALL_LOWER || wanted == JINJA_ALL_UPPER;
    bool found = false;
    for (size_t i = 0; i < text.length; i++) {
        jinja_spend(run, 1);
        if (only_cased && !is_cased(text.chars[i])) continue;
        if (!belongs(text.chars[i], wanted)) return false;
        found = true;
    }
    return found;
}
