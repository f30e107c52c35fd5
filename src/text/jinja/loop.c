/* For loops, and their `loop` variable. */
#include "text/jinja/interpret.h"

enum { ITERATION_STEPS = 3 }; /* what binding an iteration's variables costs */

/* As in Jinja, an item meets the loop's condition only when it is needed, so the body can affect the condition. */
typedef struct jinja_loop {
    const jinja_node *node;
    jinja_scope *condition_scope;
    jinja_value untested, accepted;
    jinja_value last_changed;
    size_t index;
    int64_t depth;
} jinja_loop;

static bool has_item(jinja_run *run, jinja_loop *loop, size_t index) {
    jinja_enter(run);
    while (index >= loop->accepted.length && loop->untested.length) {
        const jinja_value item = loop->untested.items[0];
        loop->untested = jinja_part(loop->untested, 1, loop->untested.length);
        jinja_assign(run, loop->condition_scope, loop->node->a, item);
        if (jinja_truth(jinja_evaluate(run, loop->condition_scope, loop->node->c)))
            jinja_push(run, &loop->accepted, item);
    }
    jinja_leave(run);
    return index < loop->accepted.length;
}

static int64_t length_of(jinja_run *run, jinja_loop *loop) {
    has_item(run, loop, SIZE_MAX);
    return loop->accepted.length;
}

jinja_value jinja_loop_attribute(jinja_run *run, jinja_loop *loop, jinja_value name) {
    const size_t at = loop->index;
    const int64_t index = (int64_t)at;
    if (jinja_spells(name, "index0")) return jinja_int(index);
    if (jinja_spells(name, "index")) return jinja_int(index + 1);
    if (jinja_spells(name, "first")) return jinja_bool(at == 0);
    if (jinja_spells(name, "last")) return jinja_bool(!has_item(run, loop, at + 1));
    if (jinja_spells(name, "length")) return jinja_int(length_of(run, loop));
    if (jinja_spells(name, "revindex")) return jinja_int(length_of(run, loop) - index);
    if (jinja_spells(name, "revindex0")) return jinja_int(length_of(run, loop) - index - 1);
    if (jinja_spells(name, "depth0")) return jinja_int(loop->depth);
    if (jinja_spells(name, "depth")) return jinja_int(loop->depth + 1);
    if (jinja_spells(name, "previtem") && at) return loop->accepted.items[at - 1];
    if (jinja_spells(name, "nextitem") && has_item(run, loop, at + 1)) return loop->accepted.items[at + 1];
    return jinja_empty(JINJA_ABSENT);
}

static jinja_value cycle(jinja_run *run, const jinja_call *call) {
    const jinja_value choices = call->all->positional;
    if (!choices.length) jinja_refuse(run, "'cycle' needs arguments");
    return choices.items[call->self.loop->index % choices.length];
}

static jinja_value changed(jinja_run *run, const jinja_call *call) {
    const bool same = jinja_equal(run, call->self.loop->last_changed, call->all->positional);
    call->self.loop->last_changed = call->all->positional;
    return jinja_bool(!same);
}

const jinja_builtin jinja_loop_methods[] = {{"cycle", cycle, NULL, 0}, {"changed", changed, NULL, 0}, {0}};

jinja_flow jinja_run_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_value values,
                          int64_t depth) {
    static const jinja_char letters[] = {'l', 'o', 'o', 'p'};
    static const jinja_value name = {.type = JINJA_STRING, .length = KERF_COUNT(letters), .chars = letters};
    jinja_loop *loop = jinja_alloc(run, 1, sizeof *loop);
    *loop = (jinja_loop){.node = node,
                         .condition_scope = jinja_new_scope(run, scope),
                         .accepted = jinja_empty(JINJA_LIST),
                         .depth = depth};
    *(node->c ? &loop->untested : &loop->accepted) = jinja_iterate(run, values);
    jinja_scope *inner = jinja_new_scope(run, scope);
    /* Jinja runs the else block unless some iteration reached the end of the body. */
    bool finished_once = false;
    for (; has_item(run, loop, loop->index); loop->index++) {
        jinja_spend(run, ITERATION_STEPS);
        jinja_dict_clear(&inner->variables);
        jinja_dict_set(run, &inner->variables, name, (jinja_value){.type = JINJA_LOOP, .loop = loop});
        jinja_assign(run, inner, node->a, loop->accepted.items[loop->index]);
        const jinja_flow flow = jinja_execute(run, inner, node->body);
        finished_once |= flow == JINJA_PROCEED;
        if (flow == JINJA_BREAK) break;
    }
    return finished_once || !node->otherwise ? JINJA_PROCEED
                                             : jinja_execute(run, jinja_new_scope(run, scope), node->otherwise);
}

jinja_value jinja_recurse_loop(jinja_run *run, const jinja_loop *loop, const jinja_arguments *arguments) {
    if (!loop->node->is_recursive) jinja_refuse(run, "only a loop marked 'recursive' can be called");
    if (arguments->positional.length != 1) jinja_refuse(run, "'loop' takes one argument");
    const jinja_value before = jinja_start_capture(run);
    jinja_run_loop(run, loop->condition_scope->outer, loop->node, arguments->positional.items[0], loop->depth + 1);
    return jinja_finish_capture(run, before);
}
