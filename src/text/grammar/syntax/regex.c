/* Regular expressions: JavaScript's, with the spellings that Python adds. */
#include <ctype.h>
#include <oniguruma.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/grammar/syntax/cursor.h"
#include "text/grammar/syntax/dfa.h"

enum { JAVASCRIPT, PYTHON, DIALECTS };
enum { IGNORE_CASE = 1, DOT_ALL = 2 };
enum { CASED_END = 0x1f000 };

#define NO_CHARACTER UINT32_MAX /* an escape that stands for a class */

typedef struct {
    kerf_cursor in;
    unsigned flags;
    kerf_list ranges[DIALECTS], scratch; /* `ranges` has the current class */
} regex_parser;

static void add_range(regex_parser *p, uint32_t low, uint32_t high) {
    for (size_t d = 0; d < DIALECTS; d++) kerf_cursor_range(&p->ranges[d], &p->in, low, high);
    if (!(p->flags & IGNORE_CASE) || low > high || !kerf_syntax_spend(p->in.syntax, (high - low) / 8)) return;
    for (int32_t code = (int32_t)low; code <= (int32_t)KERF_MIN(high, CASED_END); code++) {
        const uint32_t cases[] = {(uint32_t)utf8proc_tolower(code), (uint32_t)utf8proc_toupper(code)};
        for (size_t i = 0; i < KERF_COUNT(cases); i++) {
            if (cases[i] == (uint32_t)code || (cases[i] < 0x80) != (code < 0x80)) continue;
            for (size_t d = 0; d < DIALECTS; d++) kerf_cursor_range(&p->ranges[d], &p->in, cases[i], cases[i]);
        }
    }
}

/* Appends the characters of a Unicode property to the scratch list, from Oniguruma's tables. */
static void list_property(regex_parser *p, kerf_str name) {
    OnigEncoding utf8 = ONIG_ENCODING_UTF8;
    OnigUChar *text = (OnigUChar *)name.data;
    const int type = utf8->property_name_to_ctype(utf8, text, text + name.size);
    const OnigCodePoint *table = NULL;
    if (type < 0 || utf8->get_ctype_code_range((OnigCtype)type, &(OnigCodePoint){0}, &table) != 0) {
        kerf_cursor_fail(&p->in, KERF_E_UNSUPPORTED, "the property '%.*s' is not known", KERF_STR_SHOWN(name));
        return;
    }
    for (OnigCodePoint i = 0; i < table[0]; i++)
        kerf_cursor_range(&p->scratch, &p->in, table[1 + 2 * i], table[2 + 2 * i]);
}

/* Appends a UTF-8 text of pairs of a first and a last character. */
static void list_pairs(regex_parser *p, const char *pairs) {
    const kerf_str text = kerf_str_of(pairs);
    for (size_t at = 0; at < text.size;) {
        const uint32_t low = (uint32_t)kerf_utf8_next(text, &at);
        kerf_cursor_range(&p->scratch, &p->in, low, (uint32_t)kerf_utf8_next(text, &at));
    }
}

static kerf_charset take_scratch(regex_parser *p) { return kerf_charset_of(p->in.syntax, &p->scratch, false); }

/* \d, \s, \w and their capitals. */
static void add_shorthand(regex_parser *p, uint32_t letter) {
    static const struct {
        char letter;
        const char *pairs[DIALECTS], *properties[2]; /* the properties are Python's */
    } classes[] = {
        {'d', {"09", ""}, {"Nd", NULL}},
        {'w', {"09AZ__az", ""}, {"Word", "N"}},
        {'s',
         {"\t\r  \u00a0\u00a0\u1680\u1680\u2000\u200a\u2028\u2029\u202f\u202f\u205f\u205f\u3000\u3000\ufeff\ufeff",
          "\x1c\x1f"},
         {"Space", NULL}},
    };
    size_t c = 0;
    while (classes[c].letter != (char)(letter | ' ')) c++;
    for (size_t d = 0; d < DIALECTS; d++) {
        list_pairs(p, classes[c].pairs[d]);
        for (size_t i = 0; d == PYTHON && i < 2 && classes[c].properties[i]; i++)
            list_property(p, kerf_str_of(classes[c].properties[i]));
        kerf_charset_list(&p->ranges[d], p->in.syntax, take_scratch(p), letter < 'a');
    }
}

/* The text up to `close`, which it steps past. */
static kerf_str take_until(kerf_cursor *in, const char *close) {
    for (const size_t start = in->at; kerf_cursor_peek(in, 0) >= 0; in->at++)
        if (kerf_cursor_take(in, close)) return kerf_str_cut(in->text, start, in->at - strlen(close));
    kerf_cursor_fail(in, KERF_E_FORMAT, "a '%s' is missing", close);
    return kerf_str_of("");
}

/* \pL, \p{Letter} or \p{Script=Han}. */
static void add_property(regex_parser *p, bool negated) {
    kerf_cursor *in = &p->in;
    kerf_str name = {in->text.data + in->at, 1};
    if (kerf_cursor_take(in, "{"))
        name = take_until(in, "}");
    else if (kerf_cursor_character(in) >= 0x80 || !kerf_grammar_ok(in->syntax->g))
        name.size = 0;
    const char *equals = memchr(name.data, '=', name.size);
    list_property(p, equals ? kerf_str_cut(name, (size_t)(equals + 1 - name.data), name.size) : name);
    const kerf_charset set = take_scratch(p);
    for (size_t d = 0; d < DIALECTS; d++) kerf_charset_list(&p->ranges[d], in->syntax, set, negated);
}

/* [:alpha:] and the like, within a class. They are ASCII. */
static void add_posix_class(regex_parser *p) {
    static const char *const classes[][2] = {{"alnum", "09AZaz"},  {"alpha", "AZaz"},     {"blank", "\t\t  "},
                                             {"digit", "09"},      {"graph", "!~"},       {"lower", "az"},
                                             {"print", " ~"},      {"punct", "!/:@[`{~"}, {"space", "\t\r  "},
                                             {"word", "09AZ__az"}, {"upper", "AZ"},       {"xdigit", "09AFaf"}};
    const kerf_str name = take_until(&p->in, ":]");
    for (size_t c = 0; c < KERF_COUNT(classes); c++) {
        if (!kerf_str_is(name, classes[c][0])) continue;
        for (const char *pair = classes[c][1]; *pair; pair += 2) add_range(p, (uint8_t)pair[0], (uint8_t)pair[1]);
        return;
    }
    kerf_cursor_fail(&p->in, KERF_E_UNSUPPORTED, "the class '[:%.*s:]' is not known", KERF_STR_SHOWN(name));
}

/* After \x or \u. Two surrogates make one character. */
static uint32_t take_code(kerf_cursor *in, unsigned digits) {
    const bool in_braces = kerf_cursor_take(in, "{");
    const uint32_t code = kerf_cursor_hex(in, in_braces ? 1 : digits, in_braces ? 8 : digits);
    if (in_braces && !kerf_cursor_take(in, "}")) return kerf_cursor_fail(in, KERF_E_FORMAT, "a '}' is missing");
    const size_t end = in->at;
    const bool may_pair = code >> 10 == 0xd800 >> 10 && kerf_cursor_peek(in, 2) != '{' && kerf_cursor_take(in, "\\u");
    const uint32_t second = may_pair ? kerf_cursor_hex(in, 4, 4) : 0;
    if (second >> 10 == 0xdc00 >> 10) return 0x10000 + ((code & 0x3ff) << 10) + (second & 0x3ff);
    in->at = end;
    return code;
}

/* A character; or NO_CHARACTER, once a class has been added to `ranges`. */
static uint32_t take_member(regex_parser *p) {
    static const char letters[] = "abfnrtv", controls[] = "\a\b\f\n\r\t\v";
    kerf_cursor *in = &p->in;
    if (!kerf_cursor_take(in, "\\")) return kerf_cursor_character(in);
    const uint32_t c = kerf_cursor_character(in);
    if (c >= 0x80 || !isalnum((int)c)) return c;
    const char *letter = strchr(letters, (int)c);
    if (letter) return (uint8_t)controls[letter - letters];
    if (c == 'x' || c == 'u') return take_code(in, c == 'x' ? 2 : 4);
    if (c == 'U') return kerf_cursor_hex(in, 8, 8);
    if (c == 'c') return kerf_cursor_character(in) % 32;
    if (c == '0') {
        uint32_t code = 0;
        for (int i = 0; i < 2 && kerf_cursor_sees(in, "01234567"); i++)
            code = 8 * code + kerf_cursor_character(in) - '0';
        return code;
    }
    if (strchr("dDsSwW", (int)c))
        add_shorthand(p, c);
    else if (c == 'p' || c == 'P')
        add_property(p, c == 'P');
    else if (c == 'k' || isdigit((int)c))
        kerf_cursor_fail(in, KERF_E_UNSUPPORTED, "backreferences are not supported");
    else
        kerf_cursor_fail(in, KERF_E_UNSUPPORTED, "the escape '\\%c' is not supported", (char)c);
    return NO_CHARACTER;
}

/* The class in `ranges`, which it empties. */
static kerf_expr take_class(regex_parser *p, bool negated) {
    kerf_syntax *s = p->in.syntax;
    kerf_charset sets[DIALECTS];
    for (size_t d = 0; d < DIALECTS; d++) sets[d] = kerf_charset_of(s, &p->ranges[d], negated);
    if (sets[JAVASCRIPT] == sets[PYTHON]) return kerf_syntax_set(s, sets[PYTHON], sets[PYTHON]);
    for (size_t d = 0; d < DIALECTS; d++) kerf_charset_list(&p->scratch, s, sets[d], true);
    const kerf_charset sure = kerf_charset_of(s, &p->scratch, true);
    for (size_t d = 0; d < DIALECTS; d++) kerf_charset_list(&p->scratch, s, sets[d], false);
    return kerf_syntax_set(s, sure, take_scratch(p));
}

static kerf_expr parse_class(regex_parser *p) {
    kerf_cursor *in = &p->in;
    const bool negated = kerf_cursor_take(in, "^");
    while (!kerf_cursor_take(in, "]")) {
        if (kerf_cursor_peek(in, 0) < 0) return kerf_cursor_fail(in, KERF_E_FORMAT, "a ']' is missing");
        size_t name_end = 2;
        while (kerf_cursor_sees(in, "[") && islower(kerf_cursor_peek(in, name_end))) name_end++;
        if (name_end > 2 && kerf_cursor_peek(in, name_end) == ':' && kerf_cursor_take(in, "[:")) {
            add_posix_class(p);
            continue;
        }
        const uint32_t low = take_member(p);
        if (low == NO_CHARACTER) continue;
        const bool is_range = kerf_cursor_peek(in, 1) != ']' && kerf_cursor_take(in, "-");
        const uint32_t high = is_range ? take_member(p) : low;
        if (high == NO_CHARACTER) add_range(p, '-', '-'); /* as in [a-\d] */
        add_range(p, low, high == NO_CHARACTER ? low : high);
    }
    return take_class(p, negated);
}

static kerf_expr parse_dot(regex_parser *p) {
    if (p->flags & DOT_ALL) return KERF_EXPR_ANY;
    add_range(p, '\n', '\n');
    kerf_cursor_range(&p->ranges[JAVASCRIPT], &p->in, '\r', '\r');
    kerf_cursor_range(&p->ranges[JAVASCRIPT], &p->in, 0x2028, 0x2029);
    return take_class(p, true);
}

/* After "(?". True if a group follows, and false if the flags hold for the rest of the one around them. */
static bool take_flags(regex_parser *p) {
    kerf_cursor *in = &p->in;
    for (bool clears = false; kerf_cursor_sees(in, "isu-");) {
        const uint32_t letter = kerf_cursor_character(in);
        const unsigned flag = letter == 'i' ? IGNORE_CASE : letter == 's' ? DOT_ALL : 0;
        clears |= letter == '-';
        p->flags = clears ? p->flags & ~flag : p->flags | flag;
    }
    if (kerf_cursor_take(in, ":")) return true;
    if (!kerf_cursor_take(in, ")"))
        kerf_cursor_fail(in, KERF_E_UNSUPPORTED,
                         "this kind of group or flag is not supported; the flags are 'i' and 's'");
    return false;
}

static kerf_expr parse_choice(regex_parser *p);

static kerf_expr parse_group(regex_parser *p) {
    kerf_cursor *in = &p->in;
    const unsigned flags = p->flags;
    kerf_syntax_kind kind = KERF_SYNTAX_SEQUENCE;
    if (kerf_cursor_take(in, "?="))
        kind = KERF_SYNTAX_AHEAD;
    else if (kerf_cursor_take(in, "?!"))
        kind = KERF_SYNTAX_NOT_AHEAD;
    else if (kerf_cursor_take(in, "?<=") || kerf_cursor_take(in, "?<!"))
        return kerf_cursor_fail(in, KERF_E_UNSUPPORTED, "lookbehind is not supported");
    else if (kerf_cursor_take(in, "?<") || kerf_cursor_take(in, "?P<"))
        take_until(in, ">");
    else if (kerf_cursor_take(in, "?") && !take_flags(p))
        return KERF_EXPR_EMPTY;
    kerf_cursor_enter(in);
    const kerf_expr inner = parse_choice(p);
    in->depth--;
    p->flags = flags;
    if (!kerf_cursor_take(in, ")")) return kerf_cursor_fail(in, KERF_E_FORMAT, "a ')' is missing");
    return kind == KERF_SYNTAX_SEQUENCE ? inner : kerf_syntax_wrap(in->syntax, kind, inner);
}

static kerf_expr parse_atom(regex_parser *p) {
    kerf_cursor *in = &p->in;
    if (kerf_cursor_take(in, "(")) return parse_group(p);
    if (kerf_cursor_take(in, "[")) return parse_class(p);
    if (kerf_cursor_take(in, ".")) return parse_dot(p);
    if (kerf_cursor_take(in, "^") || kerf_cursor_take(in, "\\A"))
        return kerf_syntax_leaf(in->syntax, KERF_SYNTAX_START);
    if (kerf_cursor_take(in, "$")) return kerf_syntax_leaf(in->syntax, KERF_SYNTAX_DOLLAR);
    if (kerf_cursor_take(in, "\\z") || kerf_cursor_take(in, "\\Z"))
        return kerf_syntax_leaf(in->syntax, KERF_SYNTAX_END);
    if (kerf_cursor_take(in, "\\b") || kerf_cursor_take(in, "\\B"))
        return kerf_cursor_fail(in, KERF_E_UNSUPPORTED, "word boundaries are not supported");
    if (kerf_cursor_repeat(&(uint32_t){0}, &(uint32_t){0}, in))
        return kerf_cursor_fail(in, KERF_E_FORMAT, "there is nothing to repeat");
    const uint32_t code = take_member(p);
    if (code != NO_CHARACTER && !(p->flags & IGNORE_CASE)) return kerf_syntax_character(in->syntax, code);
    if (code != NO_CHARACTER) add_range(p, code, code);
    return take_class(p, false);
}

static kerf_expr parse_sequence(regex_parser *p) {
    kerf_cursor *in = &p->in;
    kerf_syntax *s = in->syntax;
    const size_t mark = s->stack.count;
    while (kerf_cursor_peek(in, 0) >= 0 && !kerf_cursor_sees(in, "|)")) {
        kerf_expr item = parse_atom(p);
        uint32_t least = 0, most = 0;
        if (kerf_cursor_repeat(&least, &most, in)) {
            item = kerf_syntax_repeat(s, item, least, most);
            if (kerf_cursor_sees(in, "+"))
                kerf_cursor_fail(in, KERF_E_UNSUPPORTED, "possessive repeats are not supported");
            kerf_cursor_take(in, "?"); /* a lazy repeat matches the same texts */
        }
        kerf_syntax_push(s, &s->stack, item);
    }
    return kerf_syntax_join(s, KERF_SYNTAX_SEQUENCE, mark);
}

static kerf_expr parse_choice(regex_parser *p) {
    kerf_syntax *s = p->in.syntax;
    const size_t mark = s->stack.count;
    do kerf_syntax_push(s, &s->stack, parse_sequence(p));
    while (kerf_cursor_take(&p->in, "|"));
    return kerf_syntax_join(s, KERF_SYNTAX_CHOICE, mark);
}

kerf_expr kerf_syntax_regex(kerf_syntax *s, kerf_str text) {
    regex_parser p = {.in = {.syntax = s, .text = text}};
    const kerf_expr whole = kerf_cursor_begin(&p.in, KERF_REGEX_SIZE_LIMIT) ? parse_choice(&p) : KERF_EXPR_NOTHING;
    if (kerf_cursor_peek(&p.in, 0) >= 0) kerf_cursor_fail(&p.in, KERF_E_FORMAT, "this ')' closes nothing");
    free(p.ranges[JAVASCRIPT].items);
    free(p.ranges[PYTHON].items);
    free(p.scratch.items);
    return kerf_grammar_ok(s->g) ? whole : KERF_EXPR_NOTHING;
}

/* Whether the tree has an assertion other than ^ at its start and $ at its end, which a whole match implies. */
static bool needs_dfa(const kerf_syntax *s, kerf_expr expr, bool is_first, bool is_last) {
    const kerf_syntax_node *node = &s->nodes[expr];
    const bool is_choice = node->kind == KERF_SYNTAX_CHOICE;
    if (node->kind == KERF_SYNTAX_START) return !is_first;
    if (node->kind == KERF_SYNTAX_END || node->kind == KERF_SYNTAX_DOLLAR) return !is_last;
    if (!is_choice && node->kind != KERF_SYNTAX_SEQUENCE) return node->asserts;
    for (uint32_t i = 0; i < node->count; i++)
        if (needs_dfa(s, kerf_syntax_child(s, expr, i), is_first && (is_choice || i == 0),
                      is_last && (is_choice || i + 1 == node->count)))
            return true;
    return false;
}

kerf_node_id kerf_grammar_regex(kerf_grammar *g, kerf_str text, const char *name) {
    if (!kerf_grammar_ok(g)) return KERF_DEAD;
    kerf_syntax s;
    kerf_syntax_init(&s, g, &(long){KERF_SYNTAX_WORK_LIMIT});
    const kerf_expr whole = kerf_syntax_regex(&s, text);
    kerf_node_id rule = KERF_DEAD;
    if (kerf_grammar_ok(g) && needs_dfa(&s, whole, true, true)) {
        kerf_dfa dfa;
        kerf_dfa_build(&dfa, &s, whole);
        rule = kerf_dfa_emit(&s, &dfa, 0, 0, KERF_UNBOUNDED, KERF_RETURN);
        kerf_dfa_free(&dfa);
    } else {
        rule = kerf_syntax_emit(&s, whole, KERF_RETURN);
    }
    kerf_syntax_free(&s);
    return kerf_error_within(g->error.status, name, &g->error) == KERF_OK ? rule : KERF_DEAD;
}
