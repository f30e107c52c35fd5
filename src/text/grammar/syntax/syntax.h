/* The syntax tree of regular expressions and GBNF, in which a schema's strings are described too. It is over Unicode
   characters. After a failure, which the grammar keeps, the builders return KERF_EXPR_NOTHING. */
#ifndef KERF_TEXT_GRAMMAR_SYNTAX_SYNTAX_H
#define KERF_TEXT_GRAMMAR_SYNTAX_SYNTAX_H

#include "text/grammar/grammar.h"
#include "text/grammar/intern.h"

enum {
    KERF_REGEX_SIZE_LIMIT = 1 << 18,
    KERF_GBNF_SIZE_LIMIT = 1 << 20,
    KERF_SYNTAX_DEPTH_LIMIT = 128,    /* groups within one another; operators in a row */
    KERF_REPEAT_LIMIT = 1000000,      /* a count in braces */
    KERF_SYNTAX_WORK_LIMIT = 1 << 23, /* steps of compiling */
    KERF_CODE_END = 0x110000,
};

/* Each returns a rule, to be called. `name` starts each error. docs/grammars.md has the syntax. */
kerf_node_id kerf_grammar_regex(kerf_grammar *g, kerf_str text, const char *name); /* the whole text matches */
kerf_node_id kerf_grammar_gbnf(kerf_grammar *g, kerf_str text, const char *name);  /* from the rule `root` */

/* A set of characters: the interned id of the ascending list of its ranges, each as [first, end). */
typedef uint32_t kerf_charset;

typedef uint32_t kerf_expr;                                 /* a node's index */
enum { KERF_EXPR_NOTHING, KERF_EXPR_EMPTY, KERF_EXPR_ANY }; /* no text, the empty one, and any character */

typedef enum {
    KERF_SYNTAX_SET,
    KERF_SYNTAX_SEQUENCE,
    KERF_SYNTAX_CHOICE,
    KERF_SYNTAX_REPEAT,
    KERF_SYNTAX_RULE,
    KERF_SYNTAX_START, /* this and those below read nothing, and only a DFA can match them */
    KERF_SYNTAX_END,
    KERF_SYNTAX_DOLLAR, /* the end; in Python also before a last line break */
    KERF_SYNTAX_AHEAD,
    KERF_SYNTAX_NOT_AHEAD,
} kerf_syntax_kind;

typedef struct {
    uint8_t kind;
    bool asserts; /* it has a node that reads nothing */
    uint16_t depth;
    uint32_t first, count; /* of its children, in `children` */
    uint32_t least, most;  /* of a repeat */
    /* JavaScript and Python differ on \d, \s, \w and the dot. `sure` has the characters that match in both, and serves
       where a text must match; `maybe` has those that match in either, and serves where it must not. */
    kerf_charset sure, maybe;
    kerf_node_id rule;
} kerf_syntax_node;

typedef struct {
    kerf_grammar *g;
    long *budget;
    kerf_syntax_node *nodes;
    size_t count, capacity;
    kerf_list children, stack; /* `stack` holds the children of the nodes that are being parsed */
    kerf_intern_table sets, emitted;
} kerf_syntax;

void kerf_syntax_init(kerf_syntax *s, kerf_grammar *g, long *budget);
void kerf_syntax_free(kerf_syntax *s);

/* Charges work to the compile budget. False after any failure. */
bool kerf_syntax_spend(kerf_syntax *s, size_t work);

/* Both set the grammar's error if memory ran out. */
uint32_t kerf_syntax_intern(kerf_syntax *s, kerf_intern_table *table, const void *words, size_t size);
void kerf_syntax_push(kerf_syntax *s, kerf_list *list, uint32_t word);

/* Adds a node, whose children it pops from the stack, from index `mark` on. */
kerf_expr kerf_syntax_add(kerf_syntax *s, kerf_syntax_node node, size_t mark);
kerf_expr kerf_syntax_leaf(kerf_syntax *s, kerf_syntax_kind kind);
kerf_expr kerf_syntax_wrap(kerf_syntax *s, kerf_syntax_kind kind, kerf_expr child);
kerf_expr kerf_syntax_join(kerf_syntax *s, kerf_syntax_kind kind, size_t mark); /* a sequence or a choice */
kerf_expr kerf_syntax_pair(kerf_syntax *s, kerf_expr first, kerf_expr second);
kerf_expr kerf_syntax_repeat(kerf_syntax *s, kerf_expr child, uint32_t least, uint32_t most);
kerf_expr kerf_syntax_set(kerf_syntax *s, kerf_charset sure, kerf_charset maybe);
kerf_expr kerf_syntax_character(kerf_syntax *s, uint32_t code);
kerf_expr kerf_syntax_text(kerf_syntax *s, kerf_str text);

static inline kerf_expr kerf_syntax_child(const kerf_syntax *s, kerf_expr parent, uint32_t index) {
    return s->children.items[s->nodes[parent].first + index];
}

/* Emits the grammar nodes that match the tree's texts in UTF-8. */
kerf_node_id kerf_syntax_emit(kerf_syntax *s, kerf_expr expr, kerf_node_id next);

/* regex.c. Parses a regular expression. An error's message has the place in the text, and no name. */
kerf_expr kerf_syntax_regex(kerf_syntax *s, kerf_str text);

/* charset.c. Makes a set from `ranges`, which has [first, end) pairs in any order, and empties that list. */
kerf_charset kerf_charset_of(kerf_syntax *s, kerf_list *ranges, bool negated);
kerf_charset kerf_charset_range(kerf_syntax *s, uint32_t low, uint32_t high);
bool kerf_charset_has(const kerf_syntax *s, kerf_charset set, uint32_t code);

/* Appends the ranges of a set, or of all other characters. */
void kerf_charset_list(kerf_list *out, kerf_syntax *s, kerf_charset set, bool negated);

/* How characters are written. */
enum {
    KERF_EMIT_ESCAPED = 1, /* in the one way in which kerf writes them in a JSON string, and not as plain UTF-8 */
    KERF_EMIT_INLINE = 2,  /* with no call, even for a set of many ranges, as a distinct text needs */
};

/* Emits the grammar nodes that match one character of the set. */
kerf_node_id kerf_charset_emit(kerf_syntax *s, kerf_charset set, unsigned how, kerf_node_id next);

#endif
