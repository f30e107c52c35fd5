/* Schemas of strings. Each keyword is a lookahead at the text's start, and one DFA has the texts that pass all. */
#include "text/grammar/schema/compiler.h"

static kerf_expr any_text(kerf_syntax *s) { return kerf_syntax_repeat(s, KERF_EXPR_ANY, 0, KERF_UNBOUNDED); }

static kerf_expr whole(kerf_syntax *s, kerf_expr expr) {
    return kerf_syntax_wrap(s, KERF_SYNTAX_AHEAD, kerf_syntax_pair(s, expr, kerf_syntax_leaf(s, KERF_SYNTAX_END)));
}

static kerf_expr anywhere(kerf_syntax *s, kerf_expr expr) {
    if (!kerf_grammar_ok(s->g)) return KERF_EXPR_NOTHING;
    const kerf_syntax_node *node = &s->nodes[expr];
    const bool is_anchored = node->kind == KERF_SYNTAX_SEQUENCE && node->count > 0 &&
                             s->nodes[kerf_syntax_child(s, expr, 0)].kind == KERF_SYNTAX_START;
    return kerf_syntax_wrap(s, KERF_SYNTAX_AHEAD, is_anchored ? expr : kerf_syntax_pair(s, any_text(s), expr));
}

kerf_schema_pattern *kerf_schema_pattern_of(kerf_compiler *c, kerf_str text) {
    kerf_memo_add(c, text.data, text.size);
    const uint32_t id = kerf_memo_find(c, KERF_MEMO_PATTERN, &text.size, sizeof text.size);
    if (!id || *kerf_memo_value(c, id)) return id ? c->pointers[*kerf_memo_value(c, id)] : NULL;
    kerf_schema_pattern *pattern = kerf_compiler_alloc(c, 1, sizeof *pattern);
    if (!pattern) return NULL;
    *pattern =
        (kerf_schema_pattern){.found = anywhere(&c->syntax, kerf_syntax_regex(&c->syntax, text)), .next = c->patterns};
    pattern->is_whole = text.size > 0 && text.data[0] == '^' && text.data[text.size - 1] == '$';
    if (!kerf_compiler_ok(c)) kerf_error_prefix(&c->g->error, "the pattern '%.*s'", KERF_STR_SHOWN(text));
    *kerf_memo_value(c, id) = kerf_compiler_keep(c, c->patterns = pattern);
    return pattern;
}

void kerf_texts_passing(kerf_dfa *out, kerf_compiler *c, kerf_expr assertion) {
    kerf_dfa_build(out, &c->syntax, kerf_syntax_pair(&c->syntax, assertion, any_text(&c->syntax)));
}

bool kerf_schema_pattern_matches(kerf_compiler *c, kerf_schema_pattern *pattern, kerf_str text) {
    if (pattern->dfa.count == 0) kerf_texts_passing(&pattern->dfa, c, pattern->found);
    return kerf_compiler_spend(c, text.size) && kerf_dfa_matches(&c->syntax, &pattern->dfa, text);
}

kerf_expr kerf_assert_pattern(kerf_compiler *c, const char *pattern) {
    const kerf_schema_pattern *parsed = kerf_schema_pattern_of(c, kerf_str_of(pattern));
    return parsed ? parsed->found : KERF_EXPR_NOTHING;
}

kerf_expr kerf_assert_among(kerf_compiler *c, const kerf_json *values) {
    kerf_syntax *s = &c->syntax;
    const size_t mark = s->stack.count;
    for (size_t i = 0; i < kerf_json_count(values); i++) {
        const kerf_json_member *m = &values->members[i];
        if (m->key || kerf_json_is(m->value, KERF_JSON_STRING))
            kerf_syntax_push(s, &s->stack, kerf_syntax_text(s, m->key ? kerf_str_of(m->key) : kerf_json_str(m->value)));
    }
    return whole(s, kerf_syntax_join(s, KERF_SYNTAX_CHOICE, mark));
}

static kerf_expr assert_length(kerf_syntax *s, kerf_count_range length) {
    if (length.least > length.most) return KERF_EXPR_NOTHING;
    if (length.most != KERF_UNBOUNDED) return whole(s, kerf_syntax_repeat(s, KERF_EXPR_ANY, length.least, length.most));
    return kerf_syntax_wrap(s, KERF_SYNTAX_AHEAD, kerf_syntax_repeat(s, KERF_EXPR_ANY, length.least, length.least));
}

static kerf_expr assert_condition(kerf_compiler *c, kerf_condition condition, bool is_avoided) {
    kerf_syntax *s = &c->syntax;
    const kerf_keywords *k = kerf_keywords_of(c, condition);
    const size_t mark = s->stack.count;
    is_avoided ^= kerf_is_negated(condition);
    if (kerf_compiler_descend(c)) {
        const kerf_string_format *format = is_avoided ? NULL : kerf_string_format_named(k->format);
        const kerf_count_range length = {k->length.least,
                                         KERF_MIN(k->length.most, format ? format->longest : KERF_UNBOUNDED)};
        kerf_syntax_push(s, &s->stack, k->types & KERF_TYPE_STRING ? assert_length(s, length) : KERF_EXPR_NOTHING);
        if (format) kerf_syntax_push(s, &s->stack, kerf_assert_pattern(c, format->pattern));
        if (k->pattern) kerf_syntax_push(s, &s->stack, k->pattern->found);
        if (k->constants) kerf_syntax_push(s, &s->stack, kerf_assert_among(c, k->constants));
        KERF_EACH_CONDITION(part, k->all) kerf_syntax_push(s, &s->stack, assert_condition(c, part->first, is_avoided));
        const size_t choice = s->stack.count;
        KERF_EACH_CONDITION(part, k->any) kerf_syntax_push(s, &s->stack, assert_condition(c, part->first, is_avoided));
        if (k->any) kerf_syntax_push(s, &s->stack, kerf_syntax_join(s, KERF_SYNTAX_CHOICE, choice));
    }
    c->depth--;
    const kerf_expr all = kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark);
    return kerf_is_negated(condition) ? kerf_syntax_wrap(s, KERF_SYNTAX_NOT_AHEAD, all) : all;
}

kerf_expr kerf_assert_condition(kerf_compiler *c, kerf_condition condition) {
    return assert_condition(c, condition, false);
}

/* What a string must be, apart from its patterns. It has no padding, since it is part of a key. */
typedef struct {
    kerf_count_range length;
    kerf_value_style style;
    unsigned misread, is_unique;
} string_form;

/* A string with no escapes lacks the mark that ends it. With no quotes either, it is not the JSON of another type. */
static kerf_expr assert_unescaped(kerf_compiler *c, const string_form *form, const char *mark) {
    static const struct {
        unsigned types;
        const char *pattern;
    } literals[] = {{KERF_TYPE_ARRAY, "^\\s*\\["},
                    {KERF_TYPE_OBJECT, "^\\s*\\{"},
                    {KERF_TYPE_NUMBER, "^\\s*-?[0-9]+(\\.[0-9]+)?([eE][+-]?[0-9]+)?\\s*$"},
                    {KERF_TYPE_BOOLEAN, "^\\s*([Tt]rue|[Ff]alse)\\s*$"},
                    {KERF_TYPE_NULL, "^\\s*(null|None)\\s*$"}};
    kerf_syntax *s = &c->syntax;
    const size_t first = s->stack.count;
    if (*mark) kerf_syntax_push(s, &s->stack, anywhere(s, kerf_syntax_text(s, kerf_str_of(mark))));
    for (size_t i = 0; i < KERF_COUNT(literals); i++)
        if (form->misread & literals[i].types)
            kerf_syntax_push(s, &s->stack, kerf_assert_pattern(c, literals[i].pattern));
    return kerf_syntax_wrap(s, KERF_SYNTAX_NOT_AHEAD, kerf_syntax_join(s, KERF_SYNTAX_CHOICE, first));
}

/* The rule of the strings that pass `assertion`. */
static kerf_node_id compile_passing(kerf_compiler *c, const string_form *form, kerf_expr assertion) {
    kerf_grammar *g = c->g;
    kerf_syntax *s = &c->syntax;
    const char *mark = form->style == KERF_AS_BARE ? c->source->tags->excluded : c->source->quote;
    const char *quote = form->style == KERF_AS_BARE ? "" : mark ? mark : "\"";
    kerf_count_range length = form->length;
    if (assertion == KERF_EXPR_EMPTY && !form->is_unique) {
        if (!mark)
            return kerf_grammar_markup(g, quote, kerf_grammar_string_rest(g, length.least, length.most, KERF_RETURN));
        if (!form->misread && length.least == 0 && length.most == KERF_UNBOUNDED)
            return kerf_grammar_markup(g, quote,
                                       kerf_grammar_text_without(g, mark, kerf_grammar_markup(g, quote, KERF_RETURN)));
    }
    if (mark) assertion = kerf_syntax_pair(s, assertion, assert_unescaped(c, form, mark));
    kerf_dfa dfa;
    kerf_texts_passing(&dfa, c, assertion);
    if (kerf_dfa_shortest(&dfa) >= length.least) length.least = 0;
    if (length.least > 0 && !kerf_dfa_has_all_lengths(&dfa)) {
        kerf_dfa_free(&dfa);
        kerf_texts_passing(
            &dfa, c,
            kerf_syntax_pair(s, assertion, assert_length(s, (kerf_count_range){length.least, KERF_UNBOUNDED})));
        length.least = 0;
    }
    const unsigned how = (mark ? 0 : KERF_EMIT_ESCAPED) | (form->is_unique ? KERF_EMIT_INLINE : 0);
    const kerf_node_id text =
        kerf_dfa_emit(s, &dfa, how, length.least, length.most, kerf_grammar_markup(g, quote, KERF_RETURN));
    kerf_dfa_free(&dfa);
    return kerf_grammar_markup(g, quote, text);
}

/* Builds a rule once for equal keywords. `*has_pattern` says whether a `pattern` is among them. */
static kerf_node_id compile_keywords(bool *has_pattern, kerf_compiler *c, kerf_subject subject, bool with_formats) {
    kerf_syntax *s = &c->syntax;
    string_form form = {{0, KERF_UNBOUNDED}, subject.style, subject.misread, subject.unique != NULL};
    const size_t mark = s->stack.count;
    KERF_EACH_CONDITION(fact, subject.facts) {
        const kerf_keywords *k = kerf_keywords_of(c, fact->first);
        const kerf_string_format *format = with_formats ? kerf_string_format_named(k->format) : NULL;
        if (format && format->yields && k->pattern && k->pattern->is_whole) format = NULL;
        form.length = kerf_counts_within(form.length, k->length);
        if (format) form.length.most = KERF_MIN(form.length.most, format->longest);
        if (format) kerf_syntax_push(s, &s->stack, kerf_assert_pattern(c, format->pattern));
        if (k->pattern) kerf_syntax_push(s, &s->stack, k->pattern->found);
        if (k->assertion) kerf_syntax_push(s, &s->stack, k->assertion);
        *has_pattern |= k->pattern != NULL;
    }
    for (size_t i = mark; i < s->stack.count; i++) kerf_memo_add(c, &s->stack.items[i], sizeof(kerf_expr));
    const uint32_t id = kerf_memo_find(c, KERF_MEMO_STRING, &form, sizeof form);
    const kerf_expr assertion =
        s->stack.count > mark ? kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark) : KERF_EXPR_EMPTY;
    if (!id) return KERF_DEAD;
    const kerf_node_id rule = *kerf_memo_value(c, id) ? *kerf_memo_value(c, id) : compile_passing(c, &form, assertion);
    return *kerf_memo_value(c, id) = rule;
}

kerf_node_id kerf_compile_string(kerf_compiler *c, kerf_subject subject) {
    bool has_pattern = false;
    const kerf_node_id rule = compile_keywords(&has_pattern, c, subject, true);
    /* zod calls a time with no zone a "time", and gives its pattern. */
    return rule || !has_pattern ? rule : compile_keywords(&has_pattern, c, subject, false);
}
