/* Statements, scopes and macros. */
#include "text/jinja/interpret.h"

jinja_scope *jinja_new_scope(jinja_run *run, jinja_scope *outer) {
    jinja_scope *scope = jinja_alloc(run, 1, sizeof *scope);
    scope->outer = outer;
    return scope;
}

jinja_value jinja_start_capture(jinja_run *run) { return jinja_finish_capture(run, jinja_empty(JINJA_STRING)); }

jinja_value jinja_finish_capture(jinja_run *run, jinja_value before) {
    const jinja_value captured = run->output;
    run->output = before;
    return captured;
}

static void unpack(jinja_run *run, jinja_scope *scope, const jinja_node *targets, jinja_value value) {
    const jinja_value list = jinja_iterate(run, value);
    size_t count = 0;
    for (const jinja_node *target = targets; target; target = target->next) count++;
    jinja_spend(run, count);
    if (count != list.length) jinja_refuse(run, "expected %zu values to unpack, not %u", count, list.length);
    for (const jinja_value *item = list.items; targets; targets = targets->next)
        jinja_assign(run, scope, targets, *item++);
}

void jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value) {
    if (target->kind == NODE_NAME) {
        jinja_dict_set(run, &scope->variables, target->value, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(run, scope, target->a, value);
    } else {
        const jinja_value space = jinja_evaluate(run, scope, target->a);
        if (space.type != JINJA_NAMESPACE) jinja_mismatch(run, space, "a namespace");
        jinja_dict_set(run, space.dict, target->value, value);
    }
}

/* Named arguments that no parameter took go to `kwargs`. */
static void bind_extra_named(jinja_run *run, jinja_scope *scope, const jinja_node *macro, const jinja_dict *named) {
    jinja_dict extra = {0};
    for (size_t i = 0; i < named->count; i++) {
        const jinja_entry *entry = &named->entries[i];
        if (jinja_dict_find(run, &scope->variables, entry->key)) continue;
        const bool is_caller = jinja_spells(entry->key, "caller");
        if (!is_caller && !macro->takes_kwargs)
            jinja_refuse(run, "'%s' takes no argument '%s'", jinja_encode(run, macro->value),
                         jinja_encode(run, entry->key));
        jinja_dict_set(run, is_caller ? &scope->variables : &extra, entry->key, entry->value);
    }
    if (!macro->takes_kwargs) return;
    const jinja_value kwargs = jinja_new_dict(run);
    *kwargs.dict = extra;
    jinja_dict_set(run, &scope->variables, jinja_ascii(run, "kwargs"), kwargs);
}

static void bind_parameters(jinja_run *run, jinja_scope *scope, const jinja_node *macro,
                            const jinja_arguments *arguments) {
    const jinja_value positional = arguments->positional;
    size_t used = 0;
    for (const jinja_node *parameter = macro->a; parameter; parameter = parameter->next) {
        const jinja_value *given = jinja_dict_find(run, &arguments->named, parameter->value);
        if (given && used < positional.length)
            jinja_refuse(run, "the argument '%s' is given twice", jinja_encode(run, parameter->value));
        if (used < positional.length) given = &positional.items[used++];
        const jinja_value value = given          ? *given
                                  : parameter->a ? jinja_evaluate(run, scope, parameter->a)
                                                 : jinja_undefined(parameter->value);
        jinja_dict_set(run, &scope->variables, parameter->value, value);
    }
    if (macro->takes_varargs)
        jinja_dict_set(run, &scope->variables, jinja_ascii(run, "varargs"),
                       jinja_part(positional, used, positional.length));
    else if (used < positional.length)
        jinja_refuse(run, "'%s' takes at most %zu arguments", jinja_encode(run, macro->value), used);
    bind_extra_named(run, scope, macro, &arguments->named);
}

jinja_value jinja_call_macro(jinja_run *run, jinja_value macro, const jinja_arguments *arguments) {
    const uint32_t line = run->line;
    jinja_scope *scope = jinja_new_scope(run, macro.closure);
    jinja_enter(run);
    bind_parameters(run, scope, macro.macro, arguments);
    const jinja_value before = jinja_start_capture(run);
    jinja_execute(run, scope, macro.macro->body);
    jinja_leave(run);
    run->line = line;
    return jinja_finish_capture(run, before);
}

static void print(jinja_run *run, jinja_value value) { jinja_append(run, &run->output, jinja_str(run, value)); }

static jinja_flow execute_print(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    print(run, node->kind == NODE_PRINT ? jinja_evaluate(run, scope, node->a)
                                        : jinja_evaluate_call(run, scope, node->b, node->a));
    return JINJA_PROCEED;
}

static jinja_flow execute_if(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    while (node && node->a && !jinja_truth(jinja_evaluate(run, scope, node->a))) node = node->c;
    return node ? jinja_execute(run, scope, node->body) : JINJA_PROCEED;
}

static jinja_flow execute_for(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    return jinja_run_loop(run, scope, node, jinja_evaluate(run, scope, node->b), 0);
}

/* Assigns or prints the text of a block, after its filters. */
static jinja_flow execute_filtered(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_scope *inner = jinja_new_scope(run, scope);
    const jinja_value before = jinja_start_capture(run);
    const jinja_flow flow = jinja_execute(run, inner, node->body);
    inner->block_text = jinja_finish_capture(run, before);
    if (flow != JINJA_PROCEED) return flow;
    const jinja_value value = node->b ? jinja_evaluate(run, inner, node->b) : inner->block_text;
    if (node->kind == NODE_SET)
        jinja_assign(run, scope, node->a, value);
    else
        print(run, value);
    return JINJA_PROCEED;
}

static jinja_flow execute_set(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    if (node->is_block) return execute_filtered(run, scope, node);
    jinja_assign(run, scope, node->a, jinja_evaluate(run, scope, node->b));
    return JINJA_PROCEED;
}

static jinja_flow execute_with(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_scope *inner = jinja_new_scope(run, scope);
    for (const jinja_node *set = node->a; set; set = set->next)
        jinja_assign(run, inner, set->a, jinja_evaluate(run, scope, set->b));
    return jinja_execute(run, inner, node->body);
}

static jinja_flow execute_macro(jinja_run *run, jinja_scope *scope, const jinja_node *node) {
    jinja_dict_set(run, &scope->variables, node->value,
                   (jinja_value){.type = JINJA_MACRO, .macro = node, .closure = scope});
    return JINJA_PROCEED;
}

static jinja_flow (*const executors[])(jinja_run *run, jinja_scope *scope, const jinja_node *node) = {
    [NODE_PRINT] = execute_print, [NODE_CALL_BLOCK] = execute_print, [NODE_IF] = execute_if,
    [NODE_FOR] = execute_for,     [NODE_SET] = execute_set,          [NODE_FILTERED] = execute_filtered,
    [NODE_WITH] = execute_with,   [NODE_MACRO] = execute_macro,
};

jinja_flow jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements) {
    jinja_flow flow = JINJA_PROCEED;
    jinja_enter(run);
    for (const jinja_node *node = statements; node && flow == JINJA_PROCEED; node = node->next) {
        run->line = node->line;
        jinja_spend(run, 1);
        flow = node->kind == NODE_BREAK      ? JINJA_BREAK
               : node->kind == NODE_CONTINUE ? JINJA_CONTINUE
                                             : executors[node->kind](run, scope, node);
    }
    jinja_leave(run);
    return flow;
}
