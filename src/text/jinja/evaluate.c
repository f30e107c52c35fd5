/* Expressions. */
#include "text/jinja/interpret.h"

static jinja_value look_up(jinja_run *run, const jinja_scope *scope, jinja_value name) {
    for (; scope; scope = scope->outer) {
        jinja_spend(run, 1);
        const jinja_value *value = jinja_dict_find(run, &scope->variables, name);
        if (value) return *value;
    }
    const jinja_builtin *global = jinja_find_builtin(jinja_globals, name);
    return global ? (jinja_value){.type = JINJA_FUNCTION, .function = global} : jinja_undefined(name);
}

static jinja_value evaluate_constant(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    return node->kind == NODE_NAME ? look_up(run, scope, node->value) : node->value;
}

static jinja_value evaluate_list(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value list = jinja_empty(node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE);
    for (const jinja_node *item = node->a; item; item = item->next)
        jinja_push(run, &list, jinja_evaluate(run, scope, item));
    return list;
}

static jinja_value evaluate_dict(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    const jinja_value dict = jinja_new_dict(run);
    for (const jinja_node *item = node->a; item; item = item->next->next) {
        const jinja_value key = jinja_evaluate(run, scope, item);
        jinja_dict_set(run, dict.dict, key, jinja_evaluate(run, scope, item->next));
    }
    return dict;
}

static jinja_value evaluate_access(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    const jinja_value whole = jinja_evaluate(run, scope, node->a);
    if (node->kind == NODE_ATTRIBUTE) return jinja_attribute(run, whole, node->value);
    return jinja_item(run, whole, jinja_evaluate(run, scope, node->b));
}

static jinja_value evaluate_slice(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    const jinja_value whole = jinja_evaluate(run, scope, node->a);
    const jinja_value start = jinja_evaluate(run, scope, node->b);
    const jinja_value stop = jinja_evaluate(run, scope, node->b->next);
    return jinja_slice(run, whole, start, stop, jinja_evaluate(run, scope, node->b->next->next));
}

static void spread_named(jinja_run *run, jinja_dict *named, jinja_value more) {
    if (more.type != JINJA_DICT) jinja_mismatch(run, more, "a dict after '**'");
    for (size_t i = 0; i < more.dict->count; i++)
        jinja_dict_set(run, named, jinja_need_string(run, more.dict->entries[i].key), more.dict->entries[i].value);
}

static void evaluate_arguments(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_arguments *out) {
    *out = (jinja_arguments){.positional = jinja_empty(JINJA_TUPLE)};
    for (; node; node = node->next) {
        const bool is_wrapped = node->kind == NODE_KEYWORD || node->kind == NODE_SPREAD;
        const jinja_value value = jinja_evaluate(run, scope, is_wrapped ? node->a : node);
        if (!is_wrapped)
            jinja_push(run, &out->positional, value);
        else if (node->kind == NODE_KEYWORD)
            jinja_dict_set(run, &out->named, node->value, value);
        else if (node->op == JINJA_POWER)
            spread_named(run, &out->named, value);
        else
            jinja_append(run, &out->positional, jinja_iterate(run, value));
    }
}

jinja_value jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node, const jinja_node *caller) {
    const jinja_value callee = jinja_evaluate(run, scope, node->a);
    jinja_arguments arguments;
    evaluate_arguments(run, scope, node->b, &arguments);
    if (caller)
        jinja_dict_set(run, &arguments.named, caller->value,
                       (jinja_value){.type = JINJA_MACRO, .macro = caller, .closure = scope});
    run->line = node->line;
    if (callee.type == JINJA_MACRO) return jinja_call_macro(run, callee, &arguments);
    if (callee.type == JINJA_LOOP) return jinja_recurse_loop(run, callee.loop, &arguments);
    if (callee.type != JINJA_FUNCTION) jinja_mismatch(run, callee, "a function");
    return jinja_invoke(run, callee.function, callee.self ? *callee.self : jinja_empty(JINJA_NONE), &arguments);
}

static jinja_value evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    return jinja_evaluate_call(run, scope, node, NULL);
}

/* An unknown name fails only here, since Jinja allows one in a branch that is not taken. */
static jinja_value evaluate_filter(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    if (!node->builtin) jinja_unknown(run, node->kind == NODE_TEST ? "test" : "filter", node->value);
    const jinja_value input = node->a ? jinja_evaluate(run, scope, node->a) : scope->block_text;
    jinja_arguments arguments;
    evaluate_arguments(run, scope, node->b, &arguments);
    return jinja_invoke(run, node->builtin, input, &arguments);
}

static jinja_value evaluate_logic(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    const jinja_value first = jinja_evaluate(run, scope, node->a);
    const bool truth = jinja_truth(first);
    if (node->kind == NODE_NOT) return jinja_bool(!truth);
    if (node->kind != NODE_CHOICE && truth == (node->kind == NODE_OR)) return first;
    const jinja_node *rest = node->kind == NODE_CHOICE && !truth ? node->c : node->b;
    return rest ? jinja_evaluate(run, scope, rest) : jinja_empty(JINJA_UNDEFINED);
}

static jinja_value evaluate_binary(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    const jinja_value left = jinja_evaluate(run, scope, node->a);
    return jinja_operate(run, node->op, left, jinja_evaluate(run, scope, node->b));
}

static jinja_value evaluate_comparison(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value left = jinja_evaluate(run, scope, node->a);
    for (const jinja_node *link = node->b; link; link = link->next) {
        const jinja_value right = jinja_evaluate(run, scope, link->b);
        if (!jinja_compare(run, link->op, left, right)) return jinja_bool(false);
        left = right;
    }
    return jinja_bool(true);
}

/* A table, where a switch would inline every case and make each level of recursion pay for the largest. */
static jinja_value (*const evaluators[])(jinja_run *run, jinja_scope *scope, const jinja_node *node) = {
    [NODE_CONSTANT] = evaluate_constant, [NODE_NAME] = evaluate_constant,      [NODE_LIST] = evaluate_list,
    [NODE_TUPLE] = evaluate_list,        [NODE_DICT] = evaluate_dict,          [NODE_ATTRIBUTE] = evaluate_access,
    [NODE_ITEM] = evaluate_access,       [NODE_SLICE] = evaluate_slice,        [NODE_CALL] = evaluate_call,
    [NODE_FILTER] = evaluate_filter,     [NODE_TEST] = evaluate_filter,        [NODE_NOT] = evaluate_logic,
    [NODE_AND] = evaluate_logic,         [NODE_OR] = evaluate_logic,           [NODE_CHOICE] = evaluate_logic,
    [NODE_BINARY] = evaluate_binary,     [NODE_COMPARE] = evaluate_comparison,
};

jinja_value jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    run->line = node->line;
    jinja_enter(run);
    const jinja_value value = evaluators[node->kind](run, scope, node);
    jinja_leave(run);
    return value;
}
