/* Tokens, the syntax tree and the parser's state. */
#ifndef KERF_TEXT_JINJA_SYNTAX_H
#define KERF_TEXT_JINJA_SYNTAX_H

#include "text/jinja/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_OPEN_PRINT,
    TOKEN_OPEN_BLOCK,
    TOKEN_CLOSE,
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_LITERAL,
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    uint32_t line;
    jinja_value value;
} jinja_token;

/* Each comment lists the fields in use. "a..." is a chain through `next`, and "b?" may be NULL. */
typedef enum {
    NODE_CONSTANT,  /* value */
    NODE_NAME,      /* value */
    NODE_LIST,      /* [a...] */
    NODE_TUPLE,     /* (a...) */
    NODE_DICT,      /* {a...}, keys and values in turn */
    NODE_ATTRIBUTE, /* a.value */
    NODE_ITEM,      /* a[b] */
    NODE_SLICE,     /* a[b...], with three bounds */
    NODE_CALL,      /* a(b...) */
    NODE_FILTER,    /* a? | value(b...), builtin?; without `a` it filters a block's text */
    NODE_TEST,      /* a is value(b...), builtin? */
    NODE_KEYWORD,   /* value=a?, an argument or a parameter */
    NODE_SPREAD,    /* *a, or **a if `op` is JINJA_POWER */
    NODE_NOT,       /* not a */
    NODE_AND,       /* a and b */
    NODE_OR,        /* a or b */
    NODE_BINARY,    /* a op b */
    NODE_COMPARE,   /* a b..., where each is a NODE_BINARY with only `op` and `b` */
    NODE_CHOICE,    /* b if a else c? */

    NODE_PRINT,      /* a */
    NODE_IF,         /* if a, body...; `c?` is the next branch, which has no `a` if it is the else */
    NODE_FOR,        /* for a in b if c?, body..., else otherwise... */
    NODE_SET,        /* set a = b, or with `body...` and the filters b? */
    NODE_FILTERED,   /* filter b?, body...; also a generation block */
    NODE_WITH,       /* with a..., each a NODE_SET, body... */
    NODE_MACRO,      /* macro value(a...), body... */
    NODE_CALL_BLOCK, /* call b, whose caller is the macro a */
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

typedef struct jinja_node {
    jinja_node_kind kind;
    jinja_operator op;
    uint32_t line;
    bool is_block, is_recursive, takes_varargs, takes_kwargs;
    jinja_value value;
    const struct jinja_builtin *builtin;
    struct jinja_node *a, *b, *c, *body, *otherwise, *next;
} jinja_node;

typedef struct {
    jinja_run *run;
    const jinja_token *token;
    uint32_t nesting;
    bool in_loop;
    jinja_value literals; /* a list of the strings in expressions */
} jinja_parser;

/* lex.c: the tokens end with TOKEN_END. */
const jinja_token *jinja_lex(jinja_run *run, jinja_value source);

/* parse_expression.c. A `word` is a name or a symbol. */
bool jinja_at(const jinja_parser *p, const char *word);
bool jinja_accept(jinja_parser *p, const char *word);
void jinja_expect(jinja_parser *p, const char *word);
jinja_value jinja_expect_name(jinja_parser *p);
_Noreturn void jinja_unexpected(jinja_parser *p, const char *wanted);
void jinja_nest(jinja_parser *p);
jinja_node *jinja_new_node(jinja_parser *p, jinja_node_kind kind, jinja_node *a);

typedef jinja_node *jinja_parse_fn(jinja_parser *p);
jinja_parse_fn jinja_parse_expression, jinja_parse_or, jinja_parse_primary;
/* One item, or a tuple of them if a comma follows. */
jinja_node *jinja_parse_tuple(jinja_parser *p, jinja_parse_fn *parse_item);
/* What follows a '|'. */
jinja_node *jinja_parse_filter(jinja_parser *p, jinja_node *input);

/* parse_statement.c */
jinja_node *jinja_parse_template(jinja_parser *p);

#endif
