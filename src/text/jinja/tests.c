/* The tests that follow `is`. */
#include "text/jinja/builtins.h"

#define TYPE(name) (1 << JINJA_##name)

/* An undefined value has a length, items and a call, though using them may fail. */
enum {
    NUMBERS = TYPE(BOOL) | TYPE(INT) | TYPE(FLOAT),
    SEQUENCES = TYPE(UNDEFINED) | TYPE(STRING) | TYPE(LIST) | TYPE(TUPLE) | TYPE(RANGE) | TYPE(DICT),
    ITERABLES = SEQUENCES | TYPE(VIEW) | TYPE(GENERATOR) | TYPE(LOOP),
    CALLABLES = TYPE(UNDEFINED) | TYPE(LOOP) | TYPE(MACRO) | TYPE(FUNCTION),
};

static jinja_value has_type(jinja_run *run __attribute__((unused)), const jinja_call *call) {
    return jinja_bool(call->variant & 1 << call->self.type);
}

static jinja_value is_boolean(jinja_run *run __attribute__((unused)), const jinja_call *call) {
    return jinja_bool(call->self.type == JINJA_BOOL && call->self.integer == call->variant);
}

static jinja_value operand(jinja_run *run, const jinja_call *call) {
    if (call->arg[0].type == JINJA_ABSENT) jinja_refuse(run, "the test needs an argument");
    return call->arg[0];
}

static jinja_value compares(jinja_run *run, const jinja_call *call) {
    return jinja_bool(jinja_compare(run, (jinja_operator)call->variant, call->self, operand(run, call)));
}

static jinja_value is_same(jinja_run *run, const jinja_call *call) {
    const jinja_value a = call->self, b = operand(run, call);
    if (a.type != b.type || a.type == JINJA_UNDEFINED) return jinja_bool(false);
    return jinja_bool(a.type <= JINJA_STRING ? jinja_equal(run, a, b) : a.items == b.items && a.length == b.length);
}

enum { EVEN, ODD, DIVISIBLE };

static jinja_value has_remainder(jinja_run *run, const jinja_call *call) {
    const jinja_value divisor = call->variant == DIVISIBLE ? operand(run, call) : jinja_int(2);
    return jinja_bool(
        jinja_equal(run, jinja_operate(run, JINJA_MODULO, call->self, divisor), jinja_int(call->variant == ODD)));
}

static jinja_value has_case(jinja_run *run, const jinja_call *call) {
    return jinja_bool(jinja_is_of_class(run, jinja_str(run, call->self), (jinja_class)call->variant));
}

const jinja_builtin jinja_tests[] = {
    {"defined", has_type, "", ~TYPE(UNDEFINED)},
    {"undefined", has_type, "", TYPE(UNDEFINED)},
    {"none", has_type, "", TYPE(NONE)},
    {"boolean", has_type, "", TYPE(BOOL)},
    {"integer", has_type, "", TYPE(INT)},
    {"float", has_type, "", TYPE(FLOAT)},
    {"number", has_type, "", NUMBERS},
    {"string", has_type, "", TYPE(STRING)},
    {"mapping", has_type, "", TYPE(DICT)},
    {"sequence", has_type, "", SEQUENCES},
    {"iterable", has_type, "", ITERABLES},
    {"callable", has_type, "", CALLABLES},
    {"true", is_boolean, "", 1},
    {"false", is_boolean, "", 0},
    {"sameas", is_same, "other", 0},
    {"odd", has_remainder, "", ODD},
    {"even", has_remainder, "", EVEN},
    {"divisibleby", has_remainder, "num", DIVISIBLE},
    {"lower", has_case, "", JINJA_ALL_LOWER},
    {"upper", has_case, "", JINJA_ALL_UPPER},
    {"in", compares, "seq", JINJA_IN},
    {"==", compares, "b", JINJA_EQ},
    {"eq", compares, "b", JINJA_EQ},
    {"equalto", compares, "b", JINJA_EQ},
    {"!=", compares, "b", JINJA_NE},
    {"ne", compares, "b", JINJA_NE},
    {"<", compares, "b", JINJA_LT},
    {"lt", compares, "b", JINJA_LT},
    {"lessthan", compares, "b", JINJA_LT},
    {"<=", compares, "b", JINJA_LE},
    {"le", compares, "b", JINJA_LE},
    {">", compares, "b", JINJA_GT},
    {"gt", compares, "b", JINJA_GT},
    {"greaterthan", compares, "b", JINJA_GT},
    {">=", compares, "b", JINJA_GE},
    {"ge", compares, "b", JINJA_GE},
    {0},
};
