/* Schemas of constants, strings and numbers. */
#include <math.h>

#include "text/grammar/compiler.h"

#define INTEGER "-?(0|[1-9][0-9]{0,18})"
#define LEAP_PAIR "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                                \
    "([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|" \
    "([1-9][0-9]" LEAP_PAIR "|([2468][048]|[13579][26])00)-02-29)"
#define CLOCK "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](\\.[0-9]{1,6})?(Z|[+-]" CLOCK ")"

/* Bounds past this are too near to the end of 64 bits. */
#define BOUND_LIMIT 9e18
#define EXACT_LIMIT 1e15                  /* integers below it are doubles */
#define FRACTION_LIMIT (EXACT_LIMIT / 10) /* a bound past it leaves no exact place */

static const struct {
    const char *name, *pattern;
    uint32_t shortest, longest;
} formats[] = {{"date", DATE, 10, 10},
               {"time", TIME, 9, 21},
               {"date-time", DATE "T" TIME, 20, 32},
               {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", 36, 36}};

static bool is_in_enum(const kerf_json *value, const kerf_json *list) {
    for (size_t i = 0; i < kerf_json_count(list); i++)
        if (kerf_json_equal(value, kerf_json_at(list, i))) return true;
    return false;
}

kerf_spot kerf_compile_constants(kerf_compiler *c, kerf_subject subject, kerf_spot next) {
    if (subject.spelling == KERF_AS_TAGS)
        return kerf_compiler_fail(c, KERF_E_UNSUPPORTED,
                                  "'const' and 'enum' cannot stand for all of a tool's arguments");
    const kerf_json *list = kerf_json_get(subject.schema, "enum"), *value = NULL;
    if (list && kerf_json_find(subject.schema, "const") && !is_in_enum(kerf_json_get(subject.schema, "const"), list))
        return KERF_DEAD;
    const size_t most = list ? kerf_json_count(list) : 1;

    kerf_word *words = kerf_compiler_alloc(c, most, sizeof *words);
    const char *quote = c->source->quote;
    const kerf_spot after_word = quote ? kerf_grammar_markup(c->g, quote, next) : next;
    kerf_spot unquoted = KERF_DEAD;
    size_t count = 0;
    for (size_t i = 0; words && kerf_keywords_constant(&value, subject.schema, i); i++) {
        if (!(kerf_type_of(value) & subject.types)) continue;
        const bool is_text = kerf_type_of(value) == KERF_TYPE_STRING;
        if (quote && (!is_text || strstr(kerf_json_text(value), quote))) {
            unquoted = kerf_grammar_either(c->g, kerf_compile_quoted_value(c, value, next), unquoted);
            continue;
        }
        const bool is_bare = is_text && (quote || subject.spelling == KERF_AS_BARE);
        words[count].text =
            is_bare ? (kerf_slice){kerf_json_text(value), kerf_json_size(value)} : kerf_compiler_json(c, value);
        words[count++].next = after_word;
    }
    const kerf_spot start = kerf_grammar_words(c->g, words, count);
    return quote ? kerf_grammar_either(c->g, kerf_grammar_markup(c->g, quote, start), unquoted) : start;
}

kerf_spot kerf_compile_string(kerf_compiler *c, kerf_subject subject, kerf_spot next) {
    kerf_grammar *g = c->g;
    const uint32_t least = kerf_compiler_count(subject.schema, "minLength", 0);
    const uint32_t most = kerf_compiler_count(subject.schema, "maxLength", KERF_UNBOUNDED);
    const bool is_bare = subject.spelling == KERF_AS_BARE, is_bounded = least > 0 || most != KERF_UNBOUNDED;
    const char *mark = c->source->quote;
    const char *quote = mark ? mark : is_bare ? "" : "\"", *format = kerf_json_string(subject.schema, "format");
    for (size_t i = 0; format && i < KERF_COUNT(formats); i++) {
        if (strcmp(format, formats[i].name) != 0) continue;
        if (least > formats[i].shortest || most < formats[i].longest)
            return kerf_compiler_fail(c, KERF_E_UNSUPPORTED,
                                      "'minLength' and 'maxLength' cannot narrow the format '%s'", format);
        next = kerf_grammar_pattern(g, formats[i].pattern, kerf_grammar_markup(g, quote, next));
        return kerf_grammar_markup(g, quote, next);
    }
    if (is_bare || mark) {
        next = kerf_grammar_markup(g, quote, next);
        next = is_bounded ? kerf_grammar_bare_text(g, least, most, next)
                          : kerf_grammar_text_without(g, mark ? mark : c->source->tags->excluded, "", next);
        return kerf_grammar_markup(g, quote, next);
    }
    if (is_bounded) return kerf_grammar_pattern(g, quote, kerf_grammar_string_rest(g, least, most, next));
    if (!c->string) c->string = kerf_grammar_string_rest(g, 0, KERF_UNBOUNDED, KERF_RETURN);
    return kerf_grammar_pattern(g, quote, kerf_grammar_call(g, c->string, next));
}

static const struct {
    const char *name;
    int sign; /* that makes it a lower bound */
    bool exclusive;
} bounds[] = {
    {"minimum", 1, false}, {"exclusiveMinimum", 1, true}, {"maximum", -1, false}, {"exclusiveMaximum", -1, true}};

/* The least n for which n / scale, read as a double, is within a lower bound. */
static __int128_t least_within(const kerf_json *bound, int sign, bool exclusive, double scale) {
    if (kerf_json_is(bound, KERF_JSON_INTEGER))
        return (__int128_t)kerf_json_int64(bound) * sign * (__int128_t)scale + exclusive;
    const double limit = kerf_json_number(bound) * sign;
    if (scale == 1) return exclusive ? (__int128_t)floor(limit) + 1 : (__int128_t)ceil(limit);
    int64_t n = (int64_t)floor(limit * scale) - 1;
    while (exclusive ? (double)n / scale <= limit : (double)n / scale < limit) n++;
    return n;
}

/* With `fractions`, a bound past FRACTION_LIMIT is drawn in to it. */
static kerf_spot compile_range(kerf_compiler *c, const kerf_json *schema, bool fractions, kerf_spot next) {
    unsigned places = 0;
    double scale = 1, largest = 1;
    for (size_t i = 0; i < KERF_COUNT(bounds); i++) {
        const double size = fabs(kerf_json_number(kerf_json_get(schema, bounds[i].name)));
        if (size < FRACTION_LIMIT) largest = fmax(largest, size);
    }
    for (; fractions && largest * scale * 10 < EXACT_LIMIT; places++) scale *= 10;
    const __int128_t unbounded = -((__int128_t)1 << 120);
    __int128_t lower[2] = {unbounded, unbounded}; /* of the value, and of its negative */
    for (size_t i = 0; i < KERF_COUNT(bounds); i++) {
        const kerf_json *bound = kerf_json_get(schema, bounds[i].name);
        const double limit = kerf_json_number(bound) * bounds[i].sign;
        if (!bound) continue;
        if (limit > BOUND_LIMIT)
            return kerf_compiler_fail(c, KERF_E_LIMIT, "'%s' is past the limit of %g", bounds[i].name, BOUND_LIMIT);
        if (fractions && limit >= FRACTION_LIMIT) return KERF_DEAD;
        __int128_t least = (__int128_t)-BOUND_LIMIT;
        if (fractions && limit <= -FRACTION_LIMIT)
            least = (__int128_t)(1 - FRACTION_LIMIT) * (__int128_t)scale;
        else if (limit >= -BOUND_LIMIT || kerf_json_is(bound, KERF_JSON_INTEGER))
            least = least_within(bound, bounds[i].sign, bounds[i].exclusive, scale);
        lower[bounds[i].sign < 0] = KERF_MAX(lower[bounds[i].sign < 0], least);
    }
    return kerf_grammar_decimals(c->g, lower[0], -lower[1], places, next);
}

kerf_spot kerf_compile_number(kerf_compiler *c, kerf_subject subject, kerf_spot next) {
    double largest = -1;
    for (size_t i = 0; i < KERF_COUNT(bounds); i++) {
        const kerf_json *bound = kerf_json_get(subject.schema, bounds[i].name);
        if (bound) largest = fmax(largest, fabs(kerf_json_number(bound)));
    }
    const bool is_whole = !(subject.types & KERF_TYPE_FRACTION);
    if (largest >= 0) {
        const kerf_spot fractions = is_whole ? KERF_DEAD : compile_range(c, subject.schema, true, next);
        if (!is_whole && largest < FRACTION_LIMIT) return fractions;
        return kerf_grammar_either(c->g, fractions, compile_range(c, subject.schema, false, next));
    }
    kerf_spot *rule = is_whole ? &c->integer : &c->number;
    if (!*rule)
        *rule = kerf_grammar_pattern(c->g, is_whole ? INTEGER : INTEGER "(\\.[0-9]{1,19})?([eE][+-]?[0-9]{1,2})?",
                                     KERF_RETURN);
    return kerf_grammar_call(c->g, *rule, next);
}
