/* From a value's conditions to its branches, and from each branch to its types. */
#include <stdlib.h>

#include "text/grammar/schema/compiler.h"

/* Past this depth a rule is built later, so that a long chain of definitions needs no C stack. */
enum { EAGER_DEPTH = KERF_SCHEMA_DEPTH_LIMIT / 4 };

#define EMPTY_RULE UINT32_MAX /* in the memo, where 0 is a rule that has not been met */

struct kerf_deferred {
    const kerf_conditions *conditions;
    kerf_value_style style;
    kerf_node_id label;
    struct kerf_deferred *next;
};

static void add_to_branch(kerf_compiler *c, kerf_branch *branch, kerf_condition condition) {
    kerf_subject *subject = &branch->subject;
    if (condition == KERF_NEVER) subject->types = 0;
    if (condition == KERF_ALWAYS || !subject->types) return;
    if (kerf_is_negated(condition)) {
        branch->negated = kerf_conditions_add(c, condition, branch->negated);
        return;
    }
    if (kerf_conditions_have(c, subject->facts, condition)) return;
    const kerf_keywords *k = kerf_keywords_of(c, condition);
    subject->facts = kerf_conditions_add(c, condition, subject->facts);
    subject->types &= k->types;
    if (k->any) branch->choices = kerf_conditions_add(c, condition, branch->choices);
    if (k->constants && (!branch->constants || kerf_json_count(k->constants) < kerf_json_count(branch->constants)))
        branch->constants = k->constants;
    if (kerf_compiler_descend(c))
        KERF_EACH_CONDITION(part, k->all) add_to_branch(c, branch, part->first);
    c->depth--;
}

kerf_branch kerf_branch_of(kerf_compiler *c, const kerf_conditions *conditions) {
    kerf_branch branch = {.subject.types = KERF_TYPE_ANY};
    KERF_EACH_CONDITION(at, conditions) add_to_branch(c, &branch, at->first);
    return branch;
}

/* Whoever gives `properties` and no type means an object, though any string would fit. */
static unsigned meant_types(kerf_compiler *c, kerf_subject subject) {
    unsigned hinted = 0;
    KERF_EACH_CONDITION(fact, subject.facts) {
        const kerf_keywords *k = kerf_keywords_of(c, fact->first);
        if (k->is_typed) return subject.types;
        hinted |= k->hinted | (kerf_string_format_named(k->format) ? KERF_TYPE_STRING : 0);
    }
    return subject.types & hinted ? subject.types & hinted : subject.types;
}

static kerf_node_id compile_fitting(kerf_compiler *c, const kerf_json *values, const kerf_branch *branch) {
    kerf_unique *unique = branch->subject.unique;
    kerf_json *fitting = unique ? unique->constants : kerf_json_new_array(&c->doc);
    for (size_t i = 0; i < kerf_json_count(values) && kerf_compiler_spend(c, 4); i++) {
        const kerf_json *value = kerf_json_at(values, i);
        const bool has_one_text = !unique || kerf_json_is(value, KERF_JSON_STRING);
        if (kerf_value_fits_branch(c, value, branch) &&
            (has_one_text || !kerf_value_is_among(c, value, fitting, kerf_json_count(fitting))))
            kerf_json_push(&c->doc, fitting, value);
    }
    return unique ? KERF_DEAD : kerf_compile_constants(c, fitting, branch->subject.style);
}

/* Null and the booleans are tested as constants are. */
static kerf_node_id compile_literals(kerf_compiler *c, const kerf_branch *branch) {
    static const kerf_json no = {KERF_JSON_BOOLEAN, .size = 5, .text = "false"};
    static const kerf_json yes = {KERF_JSON_BOOLEAN, .size = 4, .text = "true", .number = 1};
    kerf_json_member members[] = {{NULL, NULL}, {NULL, &no}, {NULL, &yes}};
    if (!(branch->subject.types & (KERF_TYPE_NULL | KERF_TYPE_BOOLEAN))) return KERF_DEAD;
    return compile_fitting(c, &(kerf_json){KERF_JSON_ARRAY, .size = KERF_COUNT(members), .members = members}, branch);
}

static kerf_node_id refuse_unique(kerf_compiler *c) {
    return kerf_grammar_fail(c->g, KERF_E_UNSUPPORTED,
                             "'uniqueItems' is supported only for constants, or for one schema of strings or numbers");
}

static kerf_node_id compile_types(kerf_compiler *c, kerf_subject subject) {
    const unsigned types = subject.types & KERF_TYPE_NUMBER ? subject.types | KERF_TYPE_NUMBER : subject.types;
    if (subject.unique) {
        if (types & (subject.unique->open_types | KERF_TYPE_ARRAY | KERF_TYPE_OBJECT)) return refuse_unique(c);
        subject.unique->open_types |= types;
    }
    kerf_node_id start = types & KERF_TYPE_NUMBER ? kerf_compile_number(c, subject) : KERF_DEAD;
    if (types & KERF_TYPE_STRING) start = kerf_grammar_either(c->g, kerf_compile_string(c, subject), start);
    if (types & KERF_TYPE_ARRAY) start = kerf_grammar_either(c->g, kerf_compile_array(c, subject), start);
    if (types & KERF_TYPE_OBJECT) start = kerf_grammar_either(c->g, kerf_compile_object(c, subject), start);
    return start;
}

static kerf_node_id compile_branch(kerf_compiler *c, kerf_branch branch);

static kerf_node_id compile_with(kerf_compiler *c, kerf_branch branch, const kerf_conditions *alternatives,
                                 kerf_node_id (*compile)(kerf_compiler *, kerf_branch)) {
    kerf_node_id start = KERF_DEAD;
    for (bool goes_on = kerf_compiler_descend(c); alternatives && goes_on; alternatives = alternatives->rest) {
        kerf_branch taken = branch;
        add_to_branch(c, &taken, alternatives->first);
        start = kerf_grammar_either(c->g, compile(c, taken), start);
        goes_on = kerf_compiler_ok(c);
    }
    c->depth--;
    return start;
}

/* Compiles a branch that negation.c made. It may be empty, since another way to fail may serve. */
static kerf_node_id compile_way(kerf_compiler *c, kerf_branch branch) {
    c->trials++;
    const kerf_node_id start = compile_branch(c, branch);
    c->trials--;
    return start;
}

/* Compiles a branch that the schema's author wrote. If it is empty only because of omitted ways, that is an error. */
static kerf_node_id compile_written(kerf_compiler *c, kerf_branch branch) {
    const unsigned omitted = c->omitted;
    const kerf_json *at = c->at;
    const kerf_node_id start = compile_branch(c, branch);
    kerf_compiler_point(c, at);
    if (start || c->omitted == omitted || c->trials > 0 || branch.subject.unique) return start;
    return kerf_grammar_fail(c->g, KERF_E_UNSUPPORTED,
                             "'oneOf', 'not' or 'if' cannot be enforced, since no named key, type, bound, pattern or "
                             "constant tells its schemas apart; 'anyOf' can");
}

/* Each type is an alternative of its own, which a negated condition may leave with no way to be written. */
static kerf_node_id compile_negated(kerf_compiler *c, kerf_branch branch) {
    static const unsigned types[] = {KERF_TYPE_NUMBER, KERF_TYPE_STRING, KERF_TYPE_ARRAY, KERF_TYPE_OBJECT};
    const unsigned all = branch.subject.types;
    for (size_t i = 0; i < KERF_COUNT(types); i++) {
        if (!(all & types[i]) || !(all & ~types[i])) continue;
        branch.subject.types = all & types[i];
        const kerf_node_id first = compile_written(c, branch);
        branch.subject.types = all & ~types[i];
        return kerf_grammar_either(c->g, first, compile_written(c, branch));
    }
    while (branch.negated && all) {
        const kerf_conditions *ways = kerf_ways_to_fail(c, branch.subject, kerf_not(branch.negated->first));
        branch.negated = branch.negated->rest;
        if (!ways || ways->first != KERF_ALWAYS || ways->rest) return compile_with(c, branch, ways, compile_way);
    }
    return compile_types(c, branch.subject);
}

static kerf_node_id compile_branch(kerf_compiler *c, kerf_branch branch) {
    kerf_subject *subject = &branch.subject;
    if (!subject->types || !kerf_compiler_spend(c, 1)) return KERF_DEAD;
    if (subject->facts) kerf_compiler_point(c, kerf_keywords_of(c, subject->facts->first)->source);
    if (branch.constants) return compile_fitting(c, branch.constants, &branch);
    if (branch.choices) {
        const kerf_keywords *choice = kerf_keywords_of(c, branch.choices->first);
        branch.choices = branch.choices->rest;
        kerf_compiler_point(c, choice->source);
        return compile_with(c, branch, choice->any, compile_written);
    }
    subject->types = meant_types(c, *subject);
    const kerf_node_id literals = compile_literals(c, &branch);
    subject->types &= ~(unsigned)(KERF_TYPE_NULL | KERF_TYPE_BOOLEAN);
    return kerf_grammar_either(c->g, branch.negated ? compile_negated(c, branch) : compile_types(c, *subject),
                               literals);
}

static kerf_node_id compile_rule(kerf_compiler *c, const kerf_conditions *conditions, kerf_value_style style) {
    const kerf_json *outer = c->at;
    kerf_branch branch = kerf_branch_of(c, conditions);
    branch.subject.style = style;
    if (conditions) kerf_compiler_point(c, kerf_keywords_of(c, conditions->first)->source);
    if (style == KERF_AS_BARE && conditions)
        branch.subject.misread = kerf_schema_types(c->source->root, c->at) & ~KERF_TYPE_STRING;
    if (style == KERF_AS_BARE && !conditions) branch.subject.types = KERF_TYPE_STRING; /* any value is such a text */
    const kerf_node_id start = kerf_compiler_descend(c) ? compile_written(c, branch) : KERF_DEAD;
    c->depth--;
    kerf_compiler_point(c, outer);
    return start;
}

/* Goes through subschemas that only refer to another, so that all uses of a definition share its rule. */
static kerf_condition referent(kerf_compiler *c, kerf_condition condition) {
    for (;;) {
        const kerf_keywords *k = kerf_keywords_of(c, condition);
        if (!k->all || k->all->rest || k->any || k->is_typed || k->hinted || k->constants || k->format)
            return condition;
        condition = k->all->first ^ kerf_is_negated(condition);
    }
}

kerf_node_id kerf_compile_value(kerf_compiler *c, const kerf_conditions *given, kerf_value_style style) {
    const kerf_conditions *conditions = NULL;
    KERF_EACH_CONDITION(at, given) {
        const kerf_condition condition = style == KERF_AS_BARE ? at->first : referent(c, at->first);
        if (!kerf_conditions_have(c, conditions, condition)) conditions = kerf_conditions_add(c, condition, conditions);
    }
    conditions = kerf_conditions_reversed(c, conditions);
    KERF_EACH_CONDITION(at, conditions) kerf_memo_add(c, &at->first, sizeof at->first);
    const uint32_t id = kerf_memo_find(c, KERF_MEMO_RULE, &style, sizeof style);
    const uint32_t known = id ? *kerf_memo_value(c, id) : EMPTY_RULE;
    if (known) return known == EMPTY_RULE ? KERF_DEAD : known;
    const kerf_node_id label = *kerf_memo_value(c, id) = kerf_grammar_label(c->g);
    if (c->depth >= EAGER_DEPTH) {
        struct kerf_deferred *later = kerf_compiler_alloc(c, 1, sizeof *later);
        if (later) *later = (struct kerf_deferred){conditions, style, label, c->deferred};
        c->deferred = later;
        return label;
    }
    /* Within a trial, a member still counts as the author's, unless its own conditions are negated. */
    const unsigned trials = c->trials;
    c->trials = 0;
    KERF_EACH_CONDITION(at, conditions) c->trials += trials > 0 && kerf_is_negated(at->first);
    const kerf_node_id start = compile_rule(c, conditions, style);
    c->trials = trials;
    kerf_grammar_bind(c->g, label, start);
    *kerf_memo_value(c, id) = start ? start : EMPTY_RULE;
    return start;
}

kerf_node_id kerf_compile_unique(kerf_compiler *c, const kerf_conditions *conditions) {
    kerf_unique unique = {.constants = kerf_json_new_array(&c->doc)};
    kerf_branch branch = kerf_branch_of(c, conditions);
    branch.subject.unique = &unique;
    const kerf_node_id open = compile_branch(c, branch);
    for (size_t i = 0; i < kerf_json_count(unique.constants); i++)
        if (kerf_type_of(kerf_json_at(unique.constants, i)) & unique.open_types) return refuse_unique(c);
    return kerf_grammar_either(c->g, open, kerf_compile_constants(c, unique.constants, KERF_AS_VALUE));
}

/* Appends the pointer from `from` to `to`, if that lies within it. */
static bool find_path(kerf_buffer *path, const kerf_json *from, const kerf_json *to) {
    const size_t size = path->size;
    for (size_t i = 0; from != to && i < kerf_json_count(from); i++) {
        const kerf_json_member *member = &from->members[i];
        if (member->key)
            kerf_buffer_printf(path, "/%.80s", member->key);
        else
            kerf_buffer_printf(path, "/%zu", i);
        if (find_path(path, member->value, to)) return true;
        path->size = size;
    }
    return from == to;
}

static void place_error(kerf_compiler *c) {
    kerf_buffer path = {0};
    find_path(&path, c->source->root, c->at);
    kerf_error_prefix(&c->g->error, "%s at #%.*s", c->source->name, (int)KERF_MIN(path.size, 200),
                      kerf_str_in(&path).data);
    if (path.failed) (void)kerf_fail_memory(&c->g->error);
    kerf_buffer_free(&path);
}

static int draft_of(const kerf_json *root) {
    const char *uri = kerf_json_string(root, "$schema"), *name = uri ? strstr(uri, "/draft-0") : NULL;
    return !name ? 2020 : name[strlen("/draft-0")] <= '4' ? 4 : 7;
}

kerf_node_id kerf_grammar_schema(kerf_grammar *g, const kerf_schema *schema) {
    if (!kerf_grammar_ok(g)) return KERF_DEAD;
    kerf_compiler c = {g, schema, .at = schema->root, .draft = draft_of(schema->root),
                       .nothing = kerf_keywords_none(NULL)};
    kerf_syntax_init(&c.syntax, g, schema->budget);
    kerf_keywords typed = kerf_keywords_none(NULL);
    typed.types = schema->types;
    const kerf_conditions *conditions =
        schema->types == KERF_TYPE_ANY ? NULL : kerf_conditions_add(&c, kerf_condition_made(&c, typed), NULL);
    if (schema->root) conditions = kerf_conditions_add(&c, kerf_condition_of(&c, schema->root), conditions);
    const kerf_node_id rule =
        kerf_compile_value(&c, conditions, schema->tags || schema->python ? KERF_AS_ARGUMENTS : KERF_AS_VALUE);
    while (c.deferred && kerf_grammar_ok(g)) {
        const struct kerf_deferred *later = c.deferred;
        c.deferred = later->next;
        kerf_grammar_bind(g, later->label, compile_rule(&c, later->conditions, later->style));
    }
    if (c.doc.failed) (void)kerf_fail_memory(&g->error);
    if (!kerf_grammar_ok(g)) place_error(&c);
    for (kerf_schema_pattern *pattern = c.patterns; pattern; pattern = pattern->next) kerf_dfa_free(&pattern->dfa);
    kerf_intern_free(&c.memo);
    free(c.key.items);
    free((void *)c.pointers);
    kerf_syntax_free(&c.syntax);
    kerf_json_doc_free(&c.doc);
    return kerf_grammar_ok(g) ? rule : KERF_DEAD;
}
