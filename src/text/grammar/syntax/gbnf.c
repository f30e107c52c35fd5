/* GBNF, the notation of llama.cpp's grammars. */
#include <ctype.h>
#include <stdlib.h>

#include "text/grammar/syntax/cursor.h"

enum { NAME_LIMIT = 256 };

typedef struct {
    kerf_node_id label;
    kerf_str name; /* where it is first named */
    bool is_defined;
} rule;

typedef struct {
    kerf_cursor in;
    kerf_intern_table names;
    rule *rules; /* by the id of the name */
    size_t capacity;
    kerf_list ranges;
} gbnf_parser;

static void skip_space(kerf_cursor *in) {
    for (bool in_comment = false; kerf_cursor_peek(in, 0) >= 0; in->at++) {
        in_comment = kerf_cursor_sees(in, "#") || (in_comment && !kerf_cursor_sees(in, "\r\n"));
        if (!in_comment && !kerf_cursor_sees(in, " \t\r\n")) break;
    }
}

static kerf_str take_name(kerf_cursor *in) {
    const size_t start = in->at;
    for (int c = 0; (c = kerf_cursor_peek(in, 0)) > 0 && c < 0x80 && (isalnum(c) || c == '-' || c == '_');) in->at++;
    return kerf_str_cut(in->text, start, in->at);
}

/* A rule runs to the next one's name, so it may be broken over lines anywhere. */
static bool sees_definition(kerf_cursor in) {
    const bool has_name = take_name(&in).size > 0;
    if (has_name) skip_space(&in);
    return has_name && kerf_cursor_take(&in, "::=");
}

/* Finds or adds a rule. NULL after a failure. The pointer is valid until the next call. */
static rule *rule_named(gbnf_parser *p, kerf_str name) {
    uint32_t words[NAME_LIMIT / sizeof(uint32_t)] = {0};
    if (name.size > NAME_LIMIT)
        kerf_cursor_fail(&p->in, KERF_E_LIMIT, "a name is longer than the limit of %d bytes", NAME_LIMIT);
    else
        memcpy(words, name.data, name.size);
    const size_t known = p->names.count;
    if (!KERF_RESERVE(p->rules, p->capacity, known + 2)) kerf_grammar_fail_memory(p->in.syntax->g);
    const uint32_t id = kerf_syntax_intern(p->in.syntax, &p->names, words, kerf_div_up(name.size, sizeof *words));
    if (id > known) p->rules[id] = (rule){kerf_grammar_label(p->in.syntax->g), name, false};
    return id ? &p->rules[id] : NULL;
}

static uint32_t take_character(kerf_cursor *in) {
    if (!kerf_cursor_take(in, "\\")) return kerf_cursor_character(in);
    const uint32_t c = kerf_cursor_character(in);
    switch (c) {
    case 'x': return kerf_cursor_hex(in, 2, 2);
    case 'u': return kerf_cursor_hex(in, 4, 4);
    case 'U': return kerf_cursor_hex(in, 8, 8);
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    default:
        if (c < 0x80 && isalnum((int)c)) kerf_cursor_fail(in, KERF_E_FORMAT, "'\\%c' is no escape", (char)c);
        return c;
    }
}

/* Whether the quote or bracket that opened at `start` goes on. */
static bool is_open(kerf_cursor *in, const char *close, size_t start) {
    if (kerf_cursor_peek(in, 0) >= 0) return !kerf_cursor_take(in, close);
    in->at = start;
    return kerf_cursor_fail(in, KERF_E_FORMAT, "this '%c' is not closed", in->text.data[start]);
}

static kerf_expr parse_literal(kerf_cursor *in) {
    kerf_syntax *s = in->syntax;
    const size_t mark = s->stack.count;
    for (const size_t start = in->at++; is_open(in, "\"", start);) {
        const uint32_t code = take_character(in);
        if (code >= 0xd800 && code < 0xe000)
            kerf_cursor_fail(in, KERF_E_FORMAT, "a surrogate is no character; write \\U and eight digits");
        kerf_syntax_push(s, &s->stack, kerf_syntax_character(s, code));
    }
    return kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark);
}

static kerf_expr parse_class(gbnf_parser *p) {
    kerf_cursor *in = &p->in;
    const size_t start = in->at++;
    const bool negated = kerf_cursor_take(in, "^");
    while (is_open(in, "]", start)) {
        const uint32_t low = take_character(in);
        const bool is_range = kerf_cursor_peek(in, 1) != ']' && kerf_cursor_take(in, "-");
        kerf_cursor_range(&p->ranges, in, low, is_range ? take_character(in) : low);
    }
    const kerf_charset set = kerf_charset_of(in->syntax, &p->ranges, negated);
    return kerf_syntax_set(in->syntax, set, set);
}

static kerf_expr parse_choice(gbnf_parser *p);

static kerf_expr parse_atom(gbnf_parser *p) {
    kerf_cursor *in = &p->in;
    if (kerf_cursor_sees(in, "\"")) return parse_literal(in);
    if (kerf_cursor_sees(in, "[")) return parse_class(p);
    if (kerf_cursor_take(in, ".")) return KERF_EXPR_ANY;
    if (kerf_cursor_sees(in, "<!"))
        return kerf_cursor_fail(in, KERF_E_UNSUPPORTED, "tokens in angle brackets are not supported");
    const size_t start = in->at;
    if (kerf_cursor_take(in, "(")) {
        kerf_cursor_enter(in);
        const kerf_expr inner = parse_choice(p);
        in->depth--;
        if (kerf_cursor_take(in, ")")) return inner;
        in->at = start;
        return kerf_cursor_fail(in, KERF_E_FORMAT, "this '(' is not closed");
    }
    const kerf_str name = take_name(in);
    if (name.size == 0)
        return kerf_cursor_fail(in, KERF_E_FORMAT, "a name, a string, a class or a group must come here");
    const rule *named = rule_named(p, name);
    const kerf_syntax_node node = {.kind = KERF_SYNTAX_RULE, .rule = named ? named->label : KERF_DEAD};
    return kerf_syntax_add(in->syntax, node, in->syntax->stack.count);
}

static kerf_expr parse_sequence(gbnf_parser *p) {
    kerf_cursor *in = &p->in;
    kerf_syntax *s = in->syntax;
    const size_t mark = s->stack.count;
    skip_space(in);
    while (kerf_cursor_peek(in, 0) >= 0 && !kerf_cursor_sees(in, "|)") && !sees_definition(*in)) {
        kerf_expr item = parse_atom(p);
        uint32_t least = 0, most = 0;
        for (skip_space(in); kerf_cursor_repeat(&least, &most, in); skip_space(in))
            item = kerf_syntax_repeat(s, item, least, most);
        kerf_syntax_push(s, &s->stack, item);
    }
    return kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark);
}

static kerf_expr parse_choice(gbnf_parser *p) {
    kerf_syntax *s = p->in.syntax;
    const size_t mark = s->stack.count;
    do kerf_syntax_push(s, &s->stack, parse_sequence(p));
    while (kerf_cursor_take(&p->in, "|"));
    return kerf_syntax_join(s, KERF_SYNTAX_CHOICE, mark);
}

static void parse_rule(gbnf_parser *p) {
    kerf_cursor *in = &p->in;
    if (!sees_definition(*in)) {
        kerf_cursor_fail(in, KERF_E_FORMAT, "a rule must start here, with a name and '::='");
        return;
    }
    rule *defined = rule_named(p, take_name(in));
    if (!defined) return;
    if (defined->is_defined)
        kerf_cursor_fail(in, KERF_E_FORMAT, "the rule '%.*s' is defined twice", KERF_STR_SHOWN(defined->name));
    defined->is_defined = true;
    const kerf_node_id label = defined->label;
    skip_space(in);
    kerf_cursor_take(in, "::=");
    kerf_grammar_bind(in->syntax->g, label, kerf_syntax_emit(in->syntax, parse_choice(p), KERF_RETURN));
}

static kerf_node_id parse_grammar(gbnf_parser *p) {
    kerf_cursor *in = &p->in;
    if (!kerf_cursor_begin(in, KERF_GBNF_SIZE_LIMIT) || !rule_named(p, kerf_str_of("root"))) return KERF_DEAD;
    kerf_cursor_take(in, "\xef\xbb\xbf");
    for (skip_space(in); kerf_cursor_peek(in, 0) >= 0;) parse_rule(p);
    if (!p->rules[1].is_defined) return kerf_grammar_fail(in->syntax->g, KERF_E_FORMAT, "it has no rule 'root'");
    for (const rule *r = p->rules + 2; r <= p->rules + p->names.count; r++) {
        if (r->is_defined) continue;
        in->at = (size_t)(r->name.data - in->text.data);
        return kerf_cursor_fail(in, KERF_E_FORMAT, "the rule '%.*s' is not defined", KERF_STR_SHOWN(r->name));
    }
    return p->rules[1].label;
}

kerf_node_id kerf_grammar_gbnf(kerf_grammar *g, kerf_str text, const char *name) {
    if (!kerf_grammar_ok(g)) return KERF_DEAD;
    kerf_syntax syntax;
    kerf_syntax_init(&syntax, g, &(long){KERF_SYNTAX_WORK_LIMIT});
    gbnf_parser p = {.in = {.syntax = &syntax, .text = text, .has_lines = true}};
    const kerf_node_id root = parse_grammar(&p);
    kerf_intern_free(&p.names);
    free(p.rules);
    free(p.ranges.items);
    kerf_syntax_free(&syntax);
    return kerf_error_within(g->error.status, name, &g->error) == KERF_OK ? root : KERF_DEAD;
}
