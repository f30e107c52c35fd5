#include "text/grammar/syntax/syntax.h"

#include <stdlib.h>

/* A group is a choice, a sequence and a repeat; a schema puts a few more around a pattern. */
enum { TREE_DEPTH_LIMIT = 4 * KERF_SYNTAX_DEPTH_LIMIT + 16 };

void kerf_syntax_init(kerf_syntax *s, kerf_grammar *g, long *budget) {
    *s = (kerf_syntax){.g = g, .budget = budget};
    kerf_syntax_leaf(s, KERF_SYNTAX_CHOICE);
    kerf_syntax_leaf(s, KERF_SYNTAX_SEQUENCE);
    const kerf_charset all = kerf_charset_range(s, 0, KERF_CODE_END - 1);
    kerf_syntax_set(s, all, all);
}

void kerf_syntax_free(kerf_syntax *s) {
    free(s->nodes);
    free(s->children.items);
    free(s->stack.items);
    kerf_intern_free(&s->sets);
    kerf_intern_free(&s->emitted);
}

bool kerf_syntax_spend(kerf_syntax *s, size_t work) {
    *s->budget -= (long)work;
    if (*s->budget < 0)
        kerf_grammar_fail(s->g, KERF_E_LIMIT, "it takes more than the limit of %d steps to compile",
                          KERF_SYNTAX_WORK_LIMIT);
    return kerf_grammar_ok(s->g);
}

uint32_t kerf_syntax_intern(kerf_syntax *s, kerf_intern_table *table, const void *words, size_t size) {
    if (!kerf_syntax_spend(s, 1 + size / 2)) return 0;
    const uint32_t id = kerf_intern(table, words, size);
    return id ? id : kerf_grammar_fail_memory(s->g);
}

void kerf_syntax_push(kerf_syntax *s, kerf_list *list, uint32_t word) {
    kerf_list_push(list, word);
    if (list->failed) kerf_grammar_fail_memory(s->g);
}

kerf_expr kerf_syntax_add(kerf_syntax *s, kerf_syntax_node node, size_t mark) {
    node.first = (uint32_t)s->children.count;
    node.count = (uint32_t)(s->stack.count - mark);
    node.asserts = node.kind >= KERF_SYNTAX_START;
    for (size_t i = mark; i < s->stack.count && kerf_grammar_ok(s->g); i++) {
        const kerf_syntax_node *child = &s->nodes[s->stack.items[i]];
        node.depth = KERF_MAX(node.depth, child->depth + 1);
        node.asserts |= child->asserts;
        kerf_syntax_push(s, &s->children, s->stack.items[i]);
    }
    s->stack.count = mark;
    if (node.depth > TREE_DEPTH_LIMIT)
        return kerf_grammar_fail(s->g, KERF_E_LIMIT, "it is nested deeper than the limit of %d levels",
                                 KERF_SYNTAX_DEPTH_LIMIT);
    if (!kerf_syntax_spend(s, 4)) return KERF_EXPR_NOTHING;
    if (!KERF_RESERVE(s->nodes, s->capacity, s->count + 1)) return kerf_grammar_fail_memory(s->g);
    s->nodes[s->count] = node;
    return (kerf_expr)s->count++;
}

kerf_expr kerf_syntax_leaf(kerf_syntax *s, kerf_syntax_kind kind) {
    return kerf_syntax_add(s, (kerf_syntax_node){.kind = kind}, s->stack.count);
}

static kerf_expr add_parent(kerf_syntax *s, kerf_syntax_node node, kerf_expr child) {
    const size_t mark = s->stack.count;
    kerf_syntax_push(s, &s->stack, child);
    return kerf_syntax_add(s, node, mark);
}

kerf_expr kerf_syntax_wrap(kerf_syntax *s, kerf_syntax_kind kind, kerf_expr child) {
    return add_parent(s, (kerf_syntax_node){.kind = kind}, child);
}

kerf_expr kerf_syntax_repeat(kerf_syntax *s, kerf_expr child, uint32_t least, uint32_t most) {
    return add_parent(s, (kerf_syntax_node){.kind = KERF_SYNTAX_REPEAT, .least = least, .most = most}, child);
}

kerf_expr kerf_syntax_join(kerf_syntax *s, kerf_syntax_kind kind, size_t mark) {
    if (s->stack.count == mark + 1) return s->stack.items[--s->stack.count];
    return kerf_syntax_add(s, (kerf_syntax_node){.kind = kind}, mark);
}

kerf_expr kerf_syntax_pair(kerf_syntax *s, kerf_expr first, kerf_expr second) {
    const size_t mark = s->stack.count;
    kerf_syntax_push(s, &s->stack, first);
    kerf_syntax_push(s, &s->stack, second);
    return kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark);
}

kerf_expr kerf_syntax_set(kerf_syntax *s, kerf_charset sure, kerf_charset maybe) {
    return kerf_syntax_add(s, (kerf_syntax_node){.kind = KERF_SYNTAX_SET, .sure = sure, .maybe = maybe},
                           s->stack.count);
}

kerf_expr kerf_syntax_character(kerf_syntax *s, uint32_t code) {
    const kerf_charset set = kerf_charset_range(s, code, code);
    if (!set) return KERF_EXPR_NOTHING;
    if (!s->sets.entries[set].value) s->sets.entries[set].value = kerf_syntax_set(s, set, set);
    return s->sets.entries[set].value;
}

kerf_expr kerf_syntax_text(kerf_syntax *s, kerf_str text) {
    const size_t mark = s->stack.count;
    for (size_t at = 0; at < text.size;) {
        const int32_t code = kerf_utf8_next(text, &at);
        kerf_syntax_push(s, &s->stack, code < 0 ? KERF_EXPR_NOTHING : kerf_syntax_character(s, (uint32_t)code));
    }
    return kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark);
}

/* The child is emitted once. A repeat that counts is a rule, which has a counter of its own. */
static kerf_node_id emit_repeat(kerf_syntax *s, kerf_expr child, uint32_t least, uint32_t most, kerf_node_id next) {
    kerf_grammar *g = s->g;
    const kerf_node_id skip = least == 0 ? next : KERF_DEAD;
    if (most <= 1) return kerf_grammar_either(g, most ? kerf_syntax_emit(s, child, next) : KERF_DEAD, skip);
    const bool counts = least > 1 || most != KERF_UNBOUNDED;
    const kerf_node_id after = kerf_grammar_label(g), body = kerf_syntax_emit(s, child, after);
    const kerf_node_id again = counts ? kerf_grammar_again(g, least, most, body) : body;
    kerf_grammar_bind(g, after,
                      kerf_grammar_either(g, again, counts ? kerf_grammar_enough(g, least, KERF_RETURN) : next));
    if (!counts) return least ? body : after;
    return kerf_grammar_call(g, least ? again : after, next);
}

kerf_node_id kerf_syntax_emit(kerf_syntax *s, kerf_expr expr, kerf_node_id next) {
    if (!kerf_syntax_spend(s, 1)) return KERF_DEAD;
    const kerf_syntax_node node = s->nodes[expr];
    kerf_node_id start = KERF_DEAD;
    switch (node.kind) {
    case KERF_SYNTAX_SET: return kerf_charset_emit(s, node.sure, 0, next);
    case KERF_SYNTAX_RULE: return kerf_grammar_call(s->g, node.rule, next);
    case KERF_SYNTAX_REPEAT: return emit_repeat(s, kerf_syntax_child(s, expr, 0), node.least, node.most, next);
    case KERF_SYNTAX_CHOICE:
        for (uint32_t i = 0; i < node.count; i++)
            start = kerf_grammar_either(s->g, kerf_syntax_emit(s, kerf_syntax_child(s, expr, i), next), start);
        return start;
    default:
        for (uint32_t i = node.count; i-- > 0;) next = kerf_syntax_emit(s, kerf_syntax_child(s, expr, i), next);
        return next;
    }
}
