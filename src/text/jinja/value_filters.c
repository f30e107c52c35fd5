/* Filters on numbers and on any value. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/jinja/builtins.h"

enum { DECIMALS_LIMIT = 30, ROUNDED_SIZE = 320 + DECIMALS_LIMIT };

static jinja_value or_default(jinja_run *run, const jinja_call *call) {
    const bool missing = call->self.type == JINJA_UNDEFINED || (jinja_truth(call->arg[1]) && !jinja_truth(call->self));
    return missing ? call->arg[0].type == JINJA_ABSENT ? jinja_ascii(run, "") : call->arg[0] : call->self;
}

static jinja_value to_json(jinja_run *run, const jinja_call *call) {
    const jinja_value indent = call->arg[1];
    jinja_json_style style = {.ascii = jinja_truth(call->arg[0]), .sorted = jinja_truth(call->arg[3])};
    if (jinja_is_given(indent))
        style.indent =
            indent.type == JINJA_STRING ? indent : jinja_operate(run, JINJA_MULTIPLY, jinja_ascii(run, " "), indent);
    const jinja_value separators =
        jinja_is_given(call->arg[2])
            ? jinja_iterate(run, call->arg[2])
            : jinja_pair(run, jinja_ascii(run, jinja_is_given(indent) ? "," : ", "), jinja_ascii(run, ": "));
    if (separators.length != 2) jinja_refuse(run, "'separators' must be a pair");
    style.comma = jinja_need_string(run, separators.items[0]);
    style.colon = jinja_need_string(run, separators.items[1]);
    return jinja_json(run, call->self, &style);
}

/* Absent if the text is not a number. */
static jinja_value read_number(jinja_run *run, jinja_value text, int base) {
    const char *digits = jinja_encode(run, jinja_strip(run, text));
    if (!*digits) return jinja_empty(JINJA_ABSENT);
    char *end = NULL;
    jinja_value number = jinja_int(strtoll(digits, &end, base));
    if (*end || number.integer == INT64_MAX || number.integer == INT64_MIN) number = jinja_float(strtod(digits, &end));
    number.plain = text.chars[0] & JINJA_PLAIN;
    return *end || (number.type == JINJA_FLOAT && strpbrk(digits, "xX(")) ? jinja_empty(JINJA_ABSENT) : number;
}

static jinja_value to_number(jinja_run *run, const jinja_call *call) {
    const int64_t base = jinja_optional_int(run, call->arg[1], 10);
    if (base < 2 || base > 36) jinja_refuse(run, "the base must be from 2 to 36");
    if (call->self.type == JINJA_UNDEFINED) jinja_mismatch(run, call->self, "a number");
    const jinja_value number = call->self.type == JINJA_STRING ? read_number(run, call->self, (int)base) : call->self;
    const bool wants_int = call->variant == JINJA_INT;
    if (!jinja_is_number(number) || (wants_int && !isfinite(jinja_need_real(run, number))))
        return call->arg[0].type != JINJA_ABSENT ? call->arg[0] : wants_int ? jinja_int(0) : jinja_float(0);
    jinja_value result = jinja_float(jinja_need_real(run, number));
    if (wants_int && number.type == JINJA_FLOAT && fabs(number.real) >= 0x1p63)
        jinja_fail(run, KERF_E_LIMIT, "an integer is past the limit of 64 bits");
    if (wants_int) result = jinja_int(number.type == JINJA_FLOAT ? (int64_t)number.real : number.integer);
    result.plain = number.plain;
    return result;
}

static jinja_value absolute(jinja_run *run, const jinja_call *call) {
    return jinja_operate(run, JINJA_SIGN, jinja_int(signbit(jinja_need_real(run, call->self)) ? -1 : 1), call->self);
}

static jinja_value rounded(jinja_run *run, const jinja_call *call) {
    const double x = jinja_need_real(run, call->self);
    const int64_t decimals = jinja_optional_int(run, call->arg[0], 0);
    if (decimals < 0 || decimals > DECIMALS_LIMIT)
        jinja_fail(run, KERF_E_UNSUPPORTED, "'round' takes 0 to %d decimals", DECIMALS_LIMIT);
    const jinja_value method =
        jinja_is_given(call->arg[1]) ? jinja_need_string(run, call->arg[1]) : jinja_ascii(run, "common");
    jinja_value result = jinja_float(0);
    result.plain = call->self.plain;
    if (jinja_spells(method, "common")) {
        if (jinja_is_integer(call->self)) return jinja_operate(run, JINJA_SIGN, jinja_int(1), call->self);
        char *digits = jinja_alloc(run, ROUNDED_SIZE, 1);
        snprintf(digits, ROUNDED_SIZE, "%.*f", (int)decimals, x);
        result.real = strtod(digits, NULL);
        return result;
    }
    if (!jinja_spells(method, "ceil") && !jinja_spells(method, "floor"))
        jinja_refuse(run, "the method must be common, ceil or floor");
    double scale = 1;
    for (int64_t i = 0; i < decimals; i++) scale *= 10;
    result.real = (jinja_spells(method, "ceil") ? ceil(x * scale) : floor(x * scale)) / scale;
    return result;
}

const jinja_builtin jinja_value_filters[] = {
    {"default", or_default, "default_value boolean", 0},
    {"d", or_default, "default_value boolean", 0},
    {"tojson", to_json, "ensure_ascii indent separators sort_keys", 0},
    {"int", to_number, "default base", JINJA_INT},
    {"float", to_number, "default", JINJA_FLOAT},
    {"abs", absolute, "", 0},
    {"round", rounded, "precision method", 0},
    {0},
};
