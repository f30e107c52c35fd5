#include "circuit/builder/expression.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/exact_math.h"

enum { NAME_LIMIT = 64 };

/* Expressions are evaluated as they are parsed. A branch that is not taken is parsed with `live` off. */
typedef struct {
    kerf_scope *scope;
    const kerf_toml *source;
    const char *at;
    bool live;
    kerf_error *err;
} parser;

typedef enum { OR, AND, EQUAL, UNEQUAL, AT_MOST, AT_LEAST, BELOW, ABOVE, ADD, SUBTRACT, TIMES, OVER, MODULO } binary_op;
enum { LOOSEST = 1, COMPARISON = 3, SIGN = 6 };

static const struct {
    const char *text;
    int precedence;
} binary_ops[] = {
    [OR] = {"or", 1},       [AND] = {"and", 2}, [EQUAL] = {"==", 3}, [UNEQUAL] = {"!=", 3}, [AT_MOST] = {"<=", 3},
    [AT_LEAST] = {">=", 3}, [BELOW] = {"<", 3}, [ABOVE] = {">", 3},  [ADD] = {"+", 4},      [SUBTRACT] = {"-", 4},
    [TIMES] = {"*", 5},     [OVER] = {"/", 5},  [MODULO] = {"%", 5},
};

static kerf_status parse(parser *p, int precedence, kerf_value *out);

static kerf_value number(double value) { return (kerf_value){.type = KERF_VALUE_NUMBER, .number = value}; }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_word(char c) { return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
static void skip_space(parser *p) { p->at += strspn(p->at, " \t\r\n"); }

static bool take(parser *p, const char *token) {
    skip_space(p);
    const size_t size = strlen(token);
    if (strncmp(p->at, token, size) != 0 || (is_word(*token) && is_word(p->at[size]))) return false;
    p->at += size;
    return true;
}

static kerf_status expected(const parser *p, const char *what) {
    return kerf_toml_fail(p->err, p->source, "expected %s at column %td of \"%.200s\"", what,
                          p->at - p->source->string + 1, p->source->string);
}

static kerf_status need(parser *p, const char *token) { return take(p, token) ? KERF_OK : expected(p, token); }

static kerf_status insist(const parser *p, bool holds, const kerf_value *value, const char *wanted) {
    return holds || !p->live ? KERF_OK : kerf_scope_reject(p->scope, value, wanted, p->source, p->err);
}

static bool is_number(const kerf_value *value) { return value->type == KERF_VALUE_NUMBER; }
static bool is_flag(const kerf_value *value) { return is_number(value) && (value->number == 0 || value->number == 1); }
static kerf_status need_number(const parser *p, const kerf_value *v) { return insist(p, is_number(v), v, "a number"); }
static kerf_status need_flag(const parser *p, const kerf_value *v) { return insist(p, is_flag(v), v, "true or false"); }

static kerf_status parse_branch(parser *p, bool taken, int precedence, kerf_value *out) {
    const bool live = p->live;
    p->live = live && taken;
    const kerf_status status = parse(p, precedence, out);
    p->live = live;
    return status;
}

/* Digits with an optional fraction, read by hand because strtod follows the host program's locale. */
static kerf_status parse_number(parser *p, kerf_value *out) {
    double digits = 0, unit = 1;
    for (; is_digit(*p->at); p->at++) digits = digits * 10 + (*p->at - '0');
    if (*p->at == '.')
        for (p->at++; is_digit(*p->at); p->at++) digits = digits * 10 + (*p->at - '0'), unit *= 10;
    *out = number(digits / unit);
    return isfinite(out->number) ? KERF_OK : expected(p, "a shorter number");
}

static kerf_status parse_text(parser *p, kerf_value *out) {
    *out = (kerf_value){.type = KERF_VALUE_TEXT, .text = {p->at, strcspn(p->at, "'")}};
    p->at += out->text.size;
    return need(p, "'");
}

static kerf_status parse_if(parser *p, kerf_value *out) {
    kerf_value condition, yes, no;
    KERF_TRY(need(p, "("));
    KERF_TRY(parse(p, LOOSEST, &condition));
    KERF_TRY(need_flag(p, &condition));
    KERF_TRY(need(p, ","));
    KERF_TRY(parse_branch(p, condition.number != 0, LOOSEST, &yes));
    KERF_TRY(need(p, ","));
    KERF_TRY(parse_branch(p, condition.number == 0, LOOSEST, &no));
    *out = condition.number != 0 ? yes : no;
    return need(p, ")");
}

/* After the opening bracket. */
static kerf_status parse_bracketed(parser *p, kerf_value *out) {
    KERF_TRY(parse(p, LOOSEST, out));
    return need(p, ")");
}

static double logarithm(double x) { return x > 0 ? kerf_log_of(x) : NAN; }

static kerf_status parse_function(parser *p, double (*function)(double), kerf_value *out) {
    kerf_value argument;
    KERF_TRY(need(p, "("));
    KERF_TRY(parse_bracketed(p, &argument));
    KERF_TRY(need_number(p, &argument));
    *out = number(function(argument.number));
    return insist(p, isfinite(out->number), &argument, function == logarithm ? "more than 0" : "0 or more");
}

static kerf_status parse_name(parser *p, kerf_value *out) {
    char name[NAME_LIMIT + 1] = "";
    for (size_t i = 0; i < NAME_LIMIT && is_word(*p->at); i++) name[i] = *p->at++;
    if (!*name) return expected(p, "a value");
    if (p->live) return kerf_scope_get(out, p->scope, name, p->source, p->err);
    if (kerf_scope_has(p->scope->dimensions, name)) return KERF_OK;
    return kerf_toml_fail(p->err, p->source, "no dimension is named '%s'", name);
}

static kerf_status parse_operand(parser *p, kerf_value *out) {
    *out = (kerf_value){.type = KERF_VALUE_NONE};
    if (take(p, "none")) return KERF_OK;
    if (take(p, "true")) return *out = number(1), KERF_OK;
    if (take(p, "false")) return *out = number(0), KERF_OK;
    if (take(p, "(")) return parse_bracketed(p, out);
    if (take(p, "'")) return parse_text(p, out);
    if (take(p, "if")) return parse_if(p, out);
    if (take(p, "sqrt")) return parse_function(p, sqrt, out);
    if (take(p, "floor")) return parse_function(p, floor, out);
    const char *start = p->at;
    if (take(p, "log") && p->at[0] == '(') return parse_function(p, logarithm, out);
    p->at = start; /* a dimension may have that name */
    const bool minus = take(p, "-");
    if (!minus && !take(p, "not")) return is_digit(*p->at) ? parse_number(p, out) : parse_name(p, out);
    KERF_TRY(parse(p, minus ? SIGN : COMPARISON, out));
    KERF_TRY(minus ? need_number(p, out) : need_flag(p, out));
    *out = number(minus ? 0 - out->number : out->number == 0);
    return KERF_OK;
}

static bool equal(const kerf_value *a, const kerf_value *b) {
    if (a->type != b->type) return false;
    if (a->type == KERF_VALUE_TEXT) return kerf_str_equal(a->text, b->text);
    return a->type == KERF_VALUE_OTHER ? a->json == b->json : a->number == b->number;
}

static double calculate(binary_op op, double a, double b) {
    switch (op) {
    case AT_MOST: return a <= b;
    case AT_LEAST: return a >= b;
    case BELOW: return a < b;
    case ABOVE: return a > b;
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case TIMES: return a * b;
    case OVER: return a / b;
    default: return a - b * floor(a / b);
    }
}

static kerf_status parse_logic(parser *p, binary_op op, kerf_value *left) {
    kerf_value right;
    KERF_TRY(need_flag(p, left));
    const bool decided = (left->number != 0) == (op == OR);
    KERF_TRY(parse_branch(p, !decided, binary_ops[op].precedence + 1, &right));
    if (decided) return KERF_OK;
    *left = right;
    return need_flag(p, left);
}

static kerf_status parse_binary(parser *p, binary_op op, kerf_value *left) {
    if (op == OR || op == AND) return parse_logic(p, op, left);
    kerf_value right;
    KERF_TRY(parse(p, binary_ops[op].precedence + 1, &right));
    if (op == EQUAL || op == UNEQUAL) {
        *left = number(equal(left, &right) == (op == EQUAL));
        return KERF_OK;
    }
    KERF_TRY(need_number(p, left));
    KERF_TRY(need_number(p, &right));
    if (op == OVER || op == MODULO) KERF_TRY(insist(p, right.number != 0, &right, "a divisor other than 0"));
    *left = number(calculate(op, left->number, right.number));
    return insist(p, isfinite(left->number), left, "a finite result");
}

/* Parses as far as the first operator that binds less tightly than `precedence`. */
static kerf_status parse(parser *p, int precedence, kerf_value *out) {
    if (++p->scope->depth > KERF_EXPRESSION_DEPTH_LIMIT)
        return kerf_toml_fail(p->err, p->source, "expressions nest deeper than %d", KERF_EXPRESSION_DEPTH_LIMIT);
    KERF_TRY(parse_operand(p, out));
    for (bool compared = false;;) {
        binary_op op = OR;
        while (op <= MODULO && (binary_ops[op].precedence < precedence || !take(p, binary_ops[op].text))) op++;
        if (op > MODULO) break;
        if (compared && binary_ops[op].precedence == COMPARISON) return expected(p, "'and' between two comparisons");
        compared = binary_ops[op].precedence == COMPARISON;
        KERF_TRY(parse_binary(p, op, out));
    }
    p->scope->depth--;
    return KERF_OK;
}

static kerf_status run(kerf_value *out, kerf_scope *scope, const kerf_toml *source, bool live, kerf_error *err) {
    *out = number(source->number);
    if (source->type == KERF_TOML_TABLE || source->type == KERF_TOML_ARRAY || !isfinite(source->number))
        return kerf_toml_fail(err, source, "'%s' must be a number, true, false or an expression in quotes",
                              source->key);
    if (source->type != KERF_TOML_STRING) return KERF_OK;
    const size_t size = strlen(source->string);
    if (size > KERF_EXPRESSION_SIZE_LIMIT)
        return kerf_toml_fail(err, source, "the expression is longer than %d bytes", KERF_EXPRESSION_SIZE_LIMIT);
    scope->work += size;
    if (scope->work > KERF_EXPRESSION_WORK_LIMIT)
        return kerf_toml_fail(err, source, "more than %d bytes of expressions to evaluate", KERF_EXPRESSION_WORK_LIMIT);
    parser p = {scope, source, source->string, live, err};
    KERF_TRY(parse(&p, LOOSEST, out));
    skip_space(&p);
    return *p.at ? expected(&p, "an operator") : KERF_OK;
}

kerf_status kerf_expression_check(const kerf_toml *expression, const kerf_toml *dimensions, kerf_error *err) {
    kerf_scope names = {.dimensions = dimensions};
    kerf_value unused;
    return run(&unused, &names, expression, false, err);
}

kerf_status kerf_evaluate(kerf_value *out, kerf_scope *scope, const kerf_toml *expression, kerf_error *err) {
    return run(out, scope, expression, true, err);
}

kerf_status kerf_evaluate_flag(bool *out, kerf_scope *scope, const kerf_toml *expression, kerf_error *err) {
    if (!expression) return KERF_OK;
    kerf_value value;
    KERF_TRY(kerf_evaluate(&value, scope, expression, err));
    *out = value.number != 0;
    return is_flag(&value) ? KERF_OK : kerf_scope_reject(scope, &value, "true or false", expression, err);
}

static kerf_status evaluate_within(double *out, kerf_scope *scope, const kerf_toml *expression, double least,
                                   double most, bool whole, kerf_error *err) {
    if (!expression) return KERF_OK;
    kerf_value value;
    KERF_TRY(kerf_evaluate(&value, scope, expression, err));
    *out = value.number;
    if (is_number(&value) && *out >= least && *out <= most && (!whole || *out == floor(*out))) return KERF_OK;
    char wanted[96];
    snprintf(wanted, sizeof wanted, "a %snumber from %.10g to %.10g", whole ? "whole " : "", least, most);
    return kerf_scope_reject(scope, &value, wanted, expression, err);
}

kerf_status kerf_evaluate_number(double *out, kerf_scope *scope, const kerf_toml *expression, double least, double most,
                                 kerf_error *err) {
    return evaluate_within(out, scope, expression, least, most, false, err);
}

kerf_status kerf_evaluate_count(uint32_t *out, kerf_scope *scope, const kerf_toml *expression, uint32_t least,
                                uint32_t most, kerf_error *err) {
    double count = *out;
    KERF_TRY(evaluate_within(&count, scope, expression, least, most, true, err));
    *out = (uint32_t)count;
    return KERF_OK;
}
