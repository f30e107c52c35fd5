/* Blocks and their tags. */
#include "text/jinja/syntax.h"

static jinja_node *parse_body(jinja_parser *p);

static void expect_close(jinja_parser *p) {
    if (p->token->kind != TOKEN_CLOSE) jinja_unexpected(p, "the end of the tag");
    p->token++;
}

/* Closes the tag, and reads up to the name of the tag that ends the block. */
static jinja_node *parse_block(jinja_parser *p, const jinja_node *opener, bool in_loop) {
    jinja_accept(p, ":");
    expect_close(p);
    const bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    jinja_node *body = parse_body(p);
    p->in_loop = was_in_loop;
    p->run->line = opener->line;
    if (p->token->kind == TOKEN_END) jinja_fail(p->run, KERF_E_FORMAT, "this block is not closed");
    return body;
}

static bool is_assignable(const jinja_node *target) {
    if (target->kind != NODE_TUPLE) return target->kind == NODE_NAME;
    for (const jinja_node *item = target->a; item; item = item->next)
        if (!is_assignable(item)) return false;
    return true;
}

static jinja_node *parse_target(jinja_parser *p) {
    jinja_node *target = jinja_parse_primary(p);
    if (!is_assignable(target)) jinja_fail(p->run, KERF_E_FORMAT, "only names can be assigned to");
    return target;
}

static jinja_node *parse_set_target(jinja_parser *p) {
    jinja_node *target = parse_target(p);
    if (!jinja_accept(p, ".")) return target;
    target = jinja_new_node(p, NODE_ATTRIBUTE, target);
    target->value = jinja_expect_name(p);
    return target;
}

static jinja_node *parse_filters(jinja_parser *p, jinja_node *input) {
    while (jinja_accept(p, "|")) input = jinja_parse_filter(p, input);
    return input;
}

static void parse_if(jinja_parser *p, jinja_node *node) {
    node->a = jinja_parse_tuple(p, jinja_parse_or);
    node->body = parse_block(p, node, p->in_loop);
    while (node->a && (jinja_at(p, "elif") || jinja_at(p, "else"))) {
        node = node->c = jinja_new_node(p, NODE_IF, NULL);
        if (jinja_accept(p, "elif"))
            node->a = jinja_parse_tuple(p, jinja_parse_or);
        else
            jinja_expect(p, "else");
        node->body = parse_block(p, node, p->in_loop);
    }
    jinja_expect(p, "endif");
}

static void parse_for(jinja_parser *p, jinja_node *node) {
    node->a = jinja_parse_tuple(p, parse_target);
    jinja_expect(p, "in");
    node->b = jinja_parse_tuple(p, jinja_parse_or);
    if (jinja_accept(p, "if")) node->c = jinja_parse_expression(p);
    node->is_recursive = jinja_accept(p, "recursive");
    node->body = parse_block(p, node, true);
    if (jinja_accept(p, "else")) node->otherwise = parse_block(p, node, p->in_loop);
    jinja_expect(p, "endfor");
}

static void parse_set(jinja_parser *p, jinja_node *node) {
    node->a = jinja_parse_tuple(p, parse_set_target);
    node->is_block = !jinja_accept(p, "=");
    node->b = node->is_block ? parse_filters(p, NULL) : jinja_parse_tuple(p, jinja_parse_expression);
    if (!node->is_block) return;
    node->body = parse_block(p, node, p->in_loop);
    jinja_expect(p, "endset");
}

static void parse_filtered(jinja_parser *p, jinja_node *node) {
    node->b = parse_filters(p, jinja_parse_filter(p, NULL));
    node->body = parse_block(p, node, p->in_loop);
    jinja_expect(p, "endfilter");
}

static void parse_generation(jinja_parser *p, jinja_node *node) {
    node->body = parse_block(p, node, false);
    jinja_expect(p, "endgeneration");
}

static void parse_with(jinja_parser *p, jinja_node *node) {
    for (jinja_node **link = &node->a; p->token->kind != TOKEN_CLOSE; link = &(*link)->next) {
        if (node->a) jinja_expect(p, ",");
        *link = jinja_new_node(p, NODE_SET, parse_target(p));
        jinja_expect(p, "=");
        (*link)->b = jinja_parse_expression(p);
    }
    node->body = parse_block(p, node, p->in_loop);
    jinja_expect(p, "endwith");
}

static void parse_parameters(jinja_parser *p, jinja_node *macro) {
    jinja_expect(p, "(");
    for (jinja_node **link = &macro->a; !jinja_accept(p, ")"); link = &(*link)->next) {
        if (macro->a) jinja_expect(p, ",");
        *link = jinja_new_node(p, NODE_KEYWORD, NULL);
        (*link)->value = jinja_expect_name(p);
        if (jinja_accept(p, "=")) (*link)->a = jinja_parse_expression(p);
    }
}

/* A macro takes extra arguments only if its body names `varargs` or `kwargs`. */
static void parse_macro_body(jinja_parser *p, jinja_node *macro, const char *end) {
    jinja_parser scan = *p;
    macro->body = parse_block(p, macro, false);
    for (; scan.token < p->token; scan.token++) {
        macro->takes_varargs |= jinja_at(&scan, "varargs");
        macro->takes_kwargs |= jinja_at(&scan, "kwargs");
    }
    jinja_expect(p, end);
}

static void parse_macro(jinja_parser *p, jinja_node *node) {
    node->value = jinja_expect_name(p);
    parse_parameters(p, node);
    parse_macro_body(p, node, "endmacro");
}

static void parse_call_block(jinja_parser *p, jinja_node *node) {
    node->a = jinja_new_node(p, NODE_MACRO, NULL);
    node->a->value = jinja_ascii(p->run, "caller");
    node->a->value.room = NULL;
    if (jinja_at(p, "(")) parse_parameters(p, node->a);
    node->b = jinja_parse_expression(p);
    if (node->b->kind != NODE_CALL) jinja_fail(p->run, KERF_E_FORMAT, "'call' needs a call");
    parse_macro_body(p, node->a, "endcall");
}

static void parse_jump(jinja_parser *p, jinja_node *node) {
    p->run->line = node->line;
    if (!p->in_loop)
        jinja_fail(p->run, KERF_E_FORMAT, "'%s' is outside a loop", node->kind == NODE_BREAK ? "break" : "continue");
}

static void parse_print(jinja_parser *p, jinja_node *node) { node->a = jinja_parse_tuple(p, jinja_parse_expression); }

static const struct {
    const char *word;
    jinja_node_kind kind;
    void (*parse)(jinja_parser *p, jinja_node *node);
} tags[] = {
    {"if", NODE_IF, parse_if},
    {"for", NODE_FOR, parse_for},
    {"set", NODE_SET, parse_set},
    {"filter", NODE_FILTERED, parse_filtered},
    {"generation", NODE_FILTERED, parse_generation},
    {"with", NODE_WITH, parse_with},
    {"macro", NODE_MACRO, parse_macro},
    {"call", NODE_CALL_BLOCK, parse_call_block},
    {"break", NODE_BREAK, parse_jump},
    {"continue", NODE_CONTINUE, parse_jump},
    {"print", NODE_PRINT, parse_print},
};

/* NULL at a tag that starts no statement, with the parser at its name. */
static jinja_node *parse_statement(jinja_parser *p) {
    jinja_node *node = jinja_new_node(p, NODE_PRINT, NULL);
    const jinja_token *first = p->token++;
    if (first->kind == TOKEN_TEXT) {
        node->a = jinja_new_node(p, NODE_CONSTANT, NULL);
        node->a->value = first->value;
        return node;
    }
    if (first->kind == TOKEN_OPEN_PRINT) {
        parse_print(p, node);
    } else {
        size_t i = 0;
        while (i < KERF_COUNT(tags) && !jinja_accept(p, tags[i].word)) i++;
        if (i == KERF_COUNT(tags)) return NULL;
        node->kind = tags[i].kind;
        tags[i].parse(p, node);
    }
    expect_close(p);
    return node;
}

static jinja_node *parse_body(jinja_parser *p) {
    jinja_node *first = NULL;
    jinja_nest(p);
    for (jinja_node **link = &first; p->token->kind != TOKEN_END; link = &(*link)->next) {
        *link = parse_statement(p);
        if (!*link) break;
    }
    p->nesting--;
    return first;
}

jinja_node *jinja_parse_template(jinja_parser *p) {
    jinja_node *body = parse_body(p);
    if (p->token->kind != TOKEN_END) jinja_unexpected(p, "a tag that starts a statement");
    return body;
}
