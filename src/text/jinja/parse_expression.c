/* Expressions, by recursive descent, with Jinja's precedence. */
#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

typedef enum { LEVEL_COMPARE, LEVEL_SUM, LEVEL_CONCAT, LEVEL_PRODUCT, LEVEL_POWER, LEVEL_UNARY } precedence;

static const struct {
    const char *word;
    precedence level;
    jinja_operator op;
} operators[] = {
    {"==", LEVEL_COMPARE, JINJA_EQ},    {"!=", LEVEL_COMPARE, JINJA_NE},
    {"<", LEVEL_COMPARE, JINJA_LT},     {"<=", LEVEL_COMPARE, JINJA_LE},
    {">", LEVEL_COMPARE, JINJA_GT},     {">=", LEVEL_COMPARE, JINJA_GE},
    {"in", LEVEL_COMPARE, JINJA_IN},    {"not", LEVEL_COMPARE, JINJA_NOT_IN},
    {"+", LEVEL_SUM, JINJA_ADD},        {"-", LEVEL_SUM, JINJA_SUBTRACT},
    {"~", LEVEL_CONCAT, JINJA_CONCAT},  {"*", LEVEL_PRODUCT, JINJA_MULTIPLY},
    {"/", LEVEL_PRODUCT, JINJA_DIVIDE}, {"//", LEVEL_PRODUCT, JINJA_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, JINJA_MODULO}, {"**", LEVEL_POWER, JINJA_POWER},
};

static bool is_word(const jinja_token *token, const char *word) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) && jinja_spells(token->value, word);
}

bool jinja_at(const jinja_parser *p, const char *word) { return is_word(p->token, word); }

bool jinja_accept(jinja_parser *p, const char *word) {
    const bool found = jinja_at(p, word);
    p->token += found;
    return found;
}

void jinja_unexpected(jinja_parser *p, const char *wanted) {
    const jinja_token *token = p->token;
    p->run->line = token->line;
    if (token->kind == TOKEN_CLOSE) jinja_fail(p->run, KERF_E_FORMAT, "expected %s before the end of the tag", wanted);
    jinja_fail(p->run, KERF_E_FORMAT, "expected %s, not '%s'", wanted,
               jinja_encode(p->run, jinja_str(p->run, token->value)));
}

void jinja_expect(jinja_parser *p, const char *word) {
    if (jinja_accept(p, word)) return;
    jinja_unexpected(p, jinja_encode(p->run, jinja_repr(p->run, jinja_ascii(p->run, word))));
}

jinja_value jinja_expect_name(jinja_parser *p) {
    if (p->token->kind != TOKEN_NAME) jinja_unexpected(p, "a name");
    return p->token++->value;
}

void jinja_nest(jinja_parser *p) {
    p->run->line = p->token->line;
    if (++p->nesting > KERF_JINJA_NESTING_LIMIT)
        jinja_fail(p->run, KERF_E_LIMIT, "nested deeper than the limit of %d", KERF_JINJA_NESTING_LIMIT);
}

jinja_node *jinja_new_node(jinja_parser *p, jinja_node_kind kind, jinja_node *a) {
    jinja_node *node = jinja_alloc(p->run, 1, sizeof *node);
    *node = (jinja_node){.kind = kind, .line = p->token->line, .a = a};
    return node;
}

static jinja_node *new_constant(jinja_parser *p, jinja_value value) {
    jinja_node *node = jinja_new_node(p, NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

/* The items of a list, a dict or a call, and the bracket that closes them. `parse_item` may give a chain. */
static jinja_node *parse_items(jinja_parser *p, jinja_parse_fn *parse_item, const char *close) {
    jinja_node *first = NULL, **link = &first;
    while (!jinja_at(p, close)) {
        *link = parse_item(p);
        while (*link) link = &(*link)->next;
        if (!jinja_accept(p, ",")) break;
    }
    jinja_expect(p, close);
    return first;
}

static jinja_node *parse_entry(jinja_parser *p) {
    jinja_node *key = jinja_parse_expression(p);
    jinja_expect(p, ":");
    key->next = jinja_parse_expression(p);
    return key;
}

static jinja_node *parse_argument(jinja_parser *p) {
    jinja_node *node = NULL;
    if (jinja_at(p, "*") || jinja_at(p, "**")) {
        node = jinja_new_node(p, NODE_SPREAD, NULL);
        node->op = is_word(p->token++, "*") ? JINJA_MULTIPLY : JINJA_POWER;
    } else if (p->token->kind == TOKEN_NAME && is_word(p->token + 1, "=")) {
        node = jinja_new_node(p, NODE_KEYWORD, NULL);
        node->value = p->token->value;
        p->token += 2;
    } else {
        return jinja_parse_expression(p);
    }
    node->a = jinja_parse_expression(p);
    return node;
}

jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_parse_fn *parse_item) {
    jinja_node *last = parse_item(p);
    if (!jinja_at(p, ",")) return last;
    jinja_node *tuple = jinja_new_node(p, NODE_TUPLE, last);
    while (jinja_accept(p, ",") && p->token->kind != TOKEN_CLOSE && !jinja_at(p, ")") && !jinja_at(p, "in"))
        last = last->next = parse_item(p);
    return tuple;
}

static jinja_node *parse_literal(jinja_parser *p) {
    jinja_node *node = new_constant(p, p->token->value);
    p->token++;
    if (node->value.type != JINJA_STRING) return node;
    while (p->token->kind == TOKEN_LITERAL && p->token->value.type == JINJA_STRING)
        jinja_append(p->run, &node->value, p->token++->value);
    node->value.room = NULL;
    jinja_push(p->run, &p->literals, node->value);
    return node;
}

static jinja_node *parse_parentheses(jinja_parser *p) {
    jinja_node *node =
        jinja_at(p, ")") ? jinja_new_node(p, NODE_TUPLE, NULL) : jinja_parse_tuple(p, jinja_parse_expression);
    jinja_expect(p, ")");
    return node;
}

jinja_node *jinja_parse_primary(jinja_parser *p) {
    if (p->token->kind == TOKEN_LITERAL) return parse_literal(p);
    if (jinja_accept(p, "true") || jinja_accept(p, "True")) return new_constant(p, jinja_bool(true));
    if (jinja_accept(p, "false") || jinja_accept(p, "False")) return new_constant(p, jinja_bool(false));
    if (jinja_accept(p, "none") || jinja_accept(p, "None")) return new_constant(p, jinja_empty(JINJA_NONE));
    if (jinja_accept(p, "(")) return parse_parentheses(p);
    if (jinja_accept(p, "[")) return jinja_new_node(p, NODE_LIST, parse_items(p, jinja_parse_expression, "]"));
    if (jinja_accept(p, "{")) return jinja_new_node(p, NODE_DICT, parse_items(p, parse_entry, "}"));
    if (p->token->kind != TOKEN_NAME) jinja_unexpected(p, "an expression");
    jinja_node *node = jinja_new_node(p, NODE_NAME, NULL);
    node->value = jinja_expect_name(p);
    return node;
}

static jinja_node *parse_bound(jinja_parser *p) {
    return jinja_at(p, ":") || jinja_at(p, "]") ? new_constant(p, jinja_empty(JINJA_NONE)) : jinja_parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p, jinja_node *whole) {
    jinja_node *node = jinja_new_node(p, NODE_ITEM, whole);
    node->b = jinja_at(p, ":") ? parse_bound(p) : jinja_parse_expression(p);
    if (jinja_accept(p, ":")) {
        node->kind = NODE_SLICE;
        node->b->next = parse_bound(p);
        jinja_accept(p, ":");
        node->b->next->next = parse_bound(p);
    }
    jinja_expect(p, "]");
    return node;
}

static jinja_node *parse_attribute(jinja_parser *p, jinja_node *whole) {
    const bool is_index = p->token->value.type == JINJA_INT;
    jinja_node *node = jinja_new_node(p, is_index ? NODE_ITEM : NODE_ATTRIBUTE, whole);
    if (is_index)
        node->b = parse_literal(p);
    else
        node->value = jinja_expect_name(p);
    return node;
}

static jinja_node *parse_call(jinja_parser *p, jinja_node *callee) {
    jinja_node *node = jinja_new_node(p, NODE_CALL, callee);
    node->b = parse_items(p, parse_argument, ")");
    return node;
}

static jinja_node *parse_postfix(jinja_parser *p, jinja_node *node) {
    for (;;) {
        if (jinja_accept(p, "."))
            node = parse_attribute(p, node);
        else if (jinja_accept(p, "["))
            node = parse_subscript(p, node);
        else if (jinja_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *input) {
    jinja_node *node = jinja_new_node(p, NODE_FILTER, input);
    node->value = jinja_expect_name(p);
    node->builtin = jinja_find_filter(node->value);
    if (jinja_accept(p, "(")) node->b = parse_items(p, parse_argument, ")");
    return node;
}

/* A test's one argument needs no brackets. */
static bool at_bare_argument(const jinja_parser *p) {
    if (p->token->kind == TOKEN_NAME) return !jinja_at(p, "else") && !jinja_at(p, "or") && !jinja_at(p, "and");
    return p->token->kind == TOKEN_LITERAL || jinja_at(p, "[") || jinja_at(p, "{");
}

static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    const bool negated = jinja_accept(p, "not");
    jinja_node *node = jinja_new_node(p, NODE_TEST, subject);
    node->value = jinja_expect_name(p);
    node->builtin = jinja_find_builtin(jinja_tests, node->value);
    if (jinja_accept(p, "("))
        node->b = parse_items(p, parse_argument, ")");
    else if (at_bare_argument(p))
        node->b = parse_postfix(p, jinja_parse_primary(p));
    return negated ? jinja_new_node(p, NODE_NOT, node) : node;
}

/* A unary sign multiplies by 1 or -1, and binds tighter than a filter. */
static jinja_node *parse_signed(jinja_parser *p) {
    const bool minus = jinja_accept(p, "-");
    if (!minus && !jinja_accept(p, "+")) return parse_postfix(p, jinja_parse_primary(p));
    jinja_nest(p);
    jinja_node *node = jinja_new_node(p, NODE_BINARY, new_constant(p, jinja_int(minus ? -1 : 1)));
    node->op = JINJA_SIGN;
    node->b = parse_signed(p);
    p->nesting--;
    return node;
}

static jinja_node *parse_unary(jinja_parser *p) {
    jinja_node *node = parse_signed(p);
    for (;;) {
        if (jinja_accept(p, "|"))
            node = jinja_parse_filter(p, node);
        else if (jinja_accept(p, "is"))
            node = parse_test(p, node);
        else if (jinja_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

static jinja_node *parse_level(jinja_parser *p, precedence level);

/* An operator of this level with its right side, or NULL. */
static jinja_node *parse_operation(jinja_parser *p, precedence level, jinja_node *left) {
    for (size_t i = 0; i < KERF_COUNT(operators); i++) {
        if (operators[i].level != level || !jinja_accept(p, operators[i].word)) continue;
        jinja_node *node = jinja_new_node(p, NODE_BINARY, left);
        node->op = operators[i].op;
        if (node->op == JINJA_NOT_IN) jinja_expect(p, "in");
        node->b = parse_level(p, level + 1);
        return node;
    }
    return NULL;
}

static jinja_node *parse_level(jinja_parser *p, precedence level) {
    if (level == LEVEL_UNARY) return parse_unary(p);
    jinja_node *node = parse_level(p, level + 1);
    for (jinja_node *longer = node; longer; longer = parse_operation(p, level, node)) node = longer;
    return node;
}

static jinja_node *parse_comparison(jinja_parser *p) {
    jinja_node *left = parse_level(p, LEVEL_SUM), *link = parse_operation(p, LEVEL_COMPARE, NULL);
    if (!link) return left;
    jinja_node *node = jinja_new_node(p, NODE_COMPARE, left);
    for (node->b = link; link; link = link->next) link->next = parse_operation(p, LEVEL_COMPARE, NULL);
    return node;
}

static jinja_node *parse_not(jinja_parser *p) {
    size_t count = 0;
    while (jinja_accept(p, "not")) count++;
    jinja_node *node = parse_comparison(p);
    for (; count; count--) node = jinja_new_node(p, NODE_NOT, node);
    return node;
}

static jinja_node *parse_logic(jinja_parser *p, const char *word, jinja_node_kind kind, jinja_parse_fn *parse_side) {
    jinja_node *node = parse_side(p);
    while (jinja_accept(p, word)) {
        node = jinja_new_node(p, kind, node);
        node->b = parse_side(p);
    }
    return node;
}

static jinja_node *parse_and(jinja_parser *p) { return parse_logic(p, "and", NODE_AND, parse_not); }

jinja_node *jinja_parse_or(jinja_parser *p) { return parse_logic(p, "or", NODE_OR, parse_and); }

jinja_node *jinja_parse_expression(jinja_parser *p) {
    jinja_nest(p);
    jinja_node *node = jinja_parse_or(p);
    while (jinja_accept(p, "if")) {
        jinja_node *choice = jinja_new_node(p, NODE_CHOICE, jinja_parse_or(p));
        choice->b = node;
        if (jinja_accept(p, "else")) choice->c = jinja_parse_expression(p);
        node = choice;
    }
    p->nesting--;
    return node;
}
