/* Schemas of objects. The named keys come first, in order; the others follow as distinct texts. The object's rule
   counts the members, if that is bounded. */
#include "text/grammar/schema/compiler.h"

enum { PATTERN_LIMIT = 64, BARE_KEY_LIMIT = 128 };

const kerf_json *kerf_named_keys(bool *is_open, kerf_compiler *c, const kerf_conditions *facts) {
    static const kerf_json yes = {KERF_JSON_BOOLEAN, .size = 4, .text = "true", .number = 1};
    kerf_json *keys = kerf_json_new_object(&c->doc);
    bool lists_keys = false, allows_more = false, has_patterns = false;
    uint32_t least = 0;
    facts = kerf_conditions_reversed(c, facts);
    KERF_EACH_CONDITION(fact, facts) {
        const kerf_keywords *k = kerf_keywords_of(c, fact->first);
        KERF_JSON_EACH(member, k->properties)
            if (kerf_compiler_spend(c, 8 + strlen(member->key) / 8)) kerf_json_put(&c->doc, keys, member->key, NULL);
        lists_keys |= k->properties || k->pattern_count;
        has_patterns |= k->pattern_count > 0;
        allows_more |= k->has_additional && k->additional != KERF_NEVER;
        least = KERF_MAX(least, k->member_count.least);
    }
    KERF_EACH_CONDITION(fact, facts) {
        KERF_JSON_EACH(member, kerf_keywords_of(c, fact->first)->required)
            if (kerf_compiler_spend(c, 8 + strlen(member->key) / 8)) kerf_json_put(&c->doc, keys, member->key, &yes);
    }
    *is_open = allows_more || !lists_keys || (least > kerf_json_count(keys) && !has_patterns);
    return keys;
}

typedef struct {
    kerf_compiler *c;
    kerf_subject subject;
    kerf_count_range count;
    bool is_open, in_json;
    const kerf_schema_pattern *patterns[PATTERN_LIMIT];
    size_t pattern_count;
    uint32_t other_count; /* of the keys that are not named, as far as KERF_UNBOUNDED */
    kerf_node_id after_other;
} object;

static const kerf_tag_syntax *tags_of(const object *o) {
    return o->subject.style == KERF_AS_ARGUMENTS ? o->c->source->tags : NULL;
}

static kerf_node_id compile_member(const object *o, const kerf_conditions *conditions) {
    return kerf_compile_value(o->c, conditions, tags_of(o) ? KERF_AS_BARE : KERF_AS_VALUE);
}

static kerf_node_id before_key(const object *o, bool is_first, kerf_node_id keys) {
    kerf_grammar *g = o->c->g;
    if (tags_of(o)) return kerf_grammar_call(g, tags_of(o)->open, keys);
    if (o->in_json) keys = kerf_grammar_byte_regex(g, "\"", keys);
    return is_first ? keys : kerf_grammar_punctuation(g, ',', keys);
}

/* `more` starts another member, and `close` ends the object. */
static kerf_node_id after_value(const object *o, kerf_node_id more, kerf_node_id close) {
    kerf_grammar *g = o->c->g;
    if (o->subject.style != KERF_AS_ARGUMENTS) close = kerf_grammar_blank(g, close);
    if (o->count.most != KERF_UNBOUNDED && more) /* a separator needs room for its member */
        more =
            kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_BELOW, .next = more, .bound = o->count.most});
    const kerf_node_id next = kerf_grammar_either(g, more, kerf_grammar_enough(g, o->count.least, close));
    return tags_of(o) ? kerf_grammar_call(g, tags_of(o)->close, next) : next;
}

/* The conditions on a member that no subschema names, and whose key has the patterns in the bits of `matched`. */
static const kerf_conditions *other_conditions(const object *o, uint64_t matched) {
    const kerf_conditions *list = NULL;
    KERF_EACH_CONDITION(fact, o->subject.facts) {
        const kerf_keywords *k = kerf_keywords_of(o->c, fact->first);
        bool is_named = false;
        for (size_t i = 0; i < k->pattern_count; i++) {
            size_t bit = 0;
            while (bit < o->pattern_count && o->patterns[bit] != k->patterns[i].pattern) bit++;
            if (bit == o->pattern_count || !(matched >> bit & 1)) continue;
            list = kerf_conditions_add(o->c, k->patterns[i].value, list);
            is_named = true;
        }
        if (!is_named) list = kerf_conditions_add(o->c, k->additional, list);
    }
    return list;
}

/* The members whose keys pass `assertion` and `fixed`, which has the first `done` patterns as `matched` says. */
static kerf_node_id compile_others(object *o, kerf_expr fixed, kerf_expr assertion, size_t done, uint64_t matched) {
    kerf_compiler *c = o->c;
    kerf_syntax *s = &c->syntax;
    kerf_dfa dfa;
    if (done > 1) { /* most patterns exclude each other */
        kerf_texts_passing(&dfa, c, assertion);
        const bool is_empty = kerf_dfa_shortest(&dfa) == KERF_UNBOUNDED;
        kerf_dfa_free(&dfa);
        if (is_empty) return KERF_DEAD;
    }
    if (done < o->pattern_count) {
        const kerf_expr found = o->patterns[done]->found, missed = kerf_syntax_wrap(s, KERF_SYNTAX_NOT_AHEAD, found);
        const kerf_node_id with =
            compile_others(o, fixed, kerf_syntax_pair(s, assertion, found), done + 1, matched | UINT64_C(1) << done);
        return kerf_grammar_either(c->g, with,
                                   compile_others(o, fixed, kerf_syntax_pair(s, assertion, missed), done + 1, matched));
    }
    const kerf_node_id value = matched || o->is_open ? compile_member(o, other_conditions(o, matched)) : KERF_DEAD;
    if (!value) return KERF_DEAD;
    kerf_texts_passing(&dfa, c, kerf_syntax_pair(s, fixed, assertion));
    const kerf_node_id key = kerf_dfa_emit(s, &dfa, KERF_EMIT_INLINE | (o->in_json ? KERF_EMIT_ESCAPED : 0), 0,
                                           o->in_json ? KERF_UNBOUNDED : BARE_KEY_LIMIT,
                                           kerf_grammar_byte_regex(c->g, o->in_json ? "\"" : "", KERF_RETURN));
    kerf_dfa_free(&dfa);
    return kerf_grammar_distinct(c->g, &o->other_count, key,
                                 kerf_key_end(c, o->subject.style, kerf_grammar_call(c->g, value, o->after_other)));
}

/* The keys that the object's style can hold. Many readers of JSON, kerf's among them, refuse a key with a NUL. */
static const char *key_pattern(const object *o) {
    if (o->in_json) return "^[^\\x00]*\\z";
    if (tags_of(o)) return "^[^<>\"\\x00-\\x1f]+\\z";
    return o->subject.style == KERF_AS_ARGUMENTS ? "^[A-Za-z_][A-Za-z0-9_]*\\z" : "^[-.0-9A-Z_a-z]+\\z";
}

/* The members that follow the named ones, whose keys are not among `keys`. */
static kerf_node_id compile_unnamed(object *o, const kerf_json *keys, kerf_node_id close) {
    kerf_compiler *c = o->c;
    kerf_syntax *s = &c->syntax;
    if (!o->is_open && o->pattern_count == 0) return KERF_DEAD;
    const size_t mark = s->stack.count;
    kerf_syntax_push(s, &s->stack, kerf_syntax_wrap(s, KERF_SYNTAX_NOT_AHEAD, kerf_assert_among(c, keys)));
    KERF_EACH_CONDITION(fact, o->subject.facts) {
        const kerf_keywords *k = kerf_keywords_of(c, fact->first);
        if (k->names) kerf_syntax_push(s, &s->stack, kerf_assert_condition(c, k->names));
        if (!k->key || kerf_json_find(keys, k->key)) continue;
        const kerf_expr absent =
            kerf_syntax_pair(s, kerf_syntax_text(s, kerf_str_of(k->key)), kerf_syntax_leaf(s, KERF_SYNTAX_END));
        kerf_syntax_push(s, &s->stack, kerf_syntax_wrap(s, KERF_SYNTAX_NOT_AHEAD, absent));
    }
    kerf_syntax_push(s, &s->stack, kerf_assert_pattern(c, key_pattern(o)));
    o->after_other = kerf_grammar_label(c->g);
    const kerf_node_id others =
        compile_others(o, kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark), KERF_EXPR_EMPTY, 0, 0);
    const kerf_node_id counted = kerf_grammar_again(c->g, o->count.least, o->count.most, others);
    kerf_grammar_bind(c->g, o->after_other,
                      after_value(o, kerf_grammar_fewer(c->g, o->other_count, before_key(o, false, counted)), close));
    return counted;
}

/* A guard that passes only if `possible` more members are enough to reach `minProperties`. */
static kerf_node_id within_reach(const object *o, uint64_t possible, kerf_node_id next) {
    return possible >= o->count.least ? next : kerf_grammar_enough(o->c->g, o->count.least - (uint32_t)possible, next);
}

static void read_facts(object *o) {
    KERF_EACH_CONDITION(fact, o->subject.facts) {
        const kerf_keywords *k = kerf_keywords_of(o->c, fact->first);
        o->count = kerf_counts_within(o->count, k->member_count);
        for (size_t i = 0; i < k->pattern_count; i++) {
            if (o->pattern_count < PATTERN_LIMIT)
                o->patterns[o->pattern_count++] = k->patterns[i].pattern;
            else
                kerf_grammar_fail(o->c->g, KERF_E_LIMIT, "'patternProperties' has more than the limit of %d patterns",
                                  PATTERN_LIMIT);
        }
    }
}

kerf_node_id kerf_compile_object(kerf_compiler *c, kerf_subject subject) {
    kerf_grammar *g = c->g;
    const bool has_braces = subject.style != KERF_AS_ARGUMENTS;
    object *o = kerf_compiler_alloc(c, 1, sizeof *o);
    if (!o) return KERF_DEAD;
    *o = (object){c, subject, {0, KERF_UNBOUNDED}, .in_json = has_braces && !c->source->quote};
    const kerf_json *keys = kerf_named_keys(&o->is_open, c, subject.facts);
    read_facts(o);
    if (o->count.least > o->count.most) return KERF_DEAD;
    kerf_node_id close = kerf_grammar_byte_regex(g, has_braces ? "}" : "", KERF_RETURN);
    kerf_node_id members = compile_unnamed(o, keys, close);
    /* Of the members after the current one: how many can be written, and how many must be. */
    uint64_t possible = o->other_count, required = 0;
    kerf_node_id reachable = within_reach(o, possible, members);
    for (size_t i = kerf_json_count(keys); i-- > 0 && kerf_compiler_ok(c);) {
        const kerf_json_member *m = &keys->members[i];
        const kerf_node_id value = compile_member(o, kerf_member_conditions(c, subject.facts, m->key));
        if (m->value && (!value || required >= o->count.most)) return KERF_DEAD;
        if (!value || required >= o->count.most) continue;
        members = kerf_grammar_call(g, value, after_value(o, before_key(o, false, reachable), close));
        members = kerf_grammar_again(g, o->count.least,
                                     o->count.most - (o->count.most == KERF_UNBOUNDED ? 0 : (uint32_t)required),
                                     kerf_spelled_key(c, m->key, subject.style, members));
        members = within_reach(o, ++possible, members);
        reachable = kerf_grammar_either(g, members, m->value ? KERF_DEAD : reachable);
        if (m->value) close = KERF_DEAD, required++;
    }
    if (possible < o->count.least) return KERF_DEAD;
    const kerf_node_id first = o->count.most ? before_key(o, true, reachable) : KERF_DEAD;
    const kerf_node_id inside = kerf_grammar_either(g, first, o->count.least ? KERF_DEAD : close);
    return has_braces ? kerf_grammar_punctuation(g, '{', inside) : inside;
}
