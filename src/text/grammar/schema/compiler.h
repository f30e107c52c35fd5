/* What the parts of the schema compiler share.

   A value is compiled from conditions: subschemas that it must fit, or must fail. schema.c and negation.c split them
   into branches until each has only "facts": subschemas that hold, with plain keywords. The file of each type then
   builds the values that all of a branch's facts allow. Subschemas are never merged: the conditions on a member or an
   item are collected from the facts as it is reached. */
#ifndef KERF_TEXT_GRAMMAR_SCHEMA_COMPILER_H
#define KERF_TEXT_GRAMMAR_SCHEMA_COMPILER_H

#include "text/grammar/schema/schema.h"
#include "text/grammar/syntax/dfa.h"

enum { KERF_SCHEMA_DEPTH_LIMIT = 512 }; /* references and combinators within one another */

/* Twice a subschema's index, plus one if the value must not fit it. */
typedef uint32_t kerf_condition;
enum { KERF_ALWAYS, KERF_NEVER };
static inline kerf_condition kerf_not(kerf_condition condition) { return condition ^ 1; }
static inline bool kerf_is_negated(kerf_condition condition) { return condition & 1; }

/* A linked list of conditions, in the arena. Lists share their tails, and NULL is the empty one. */
typedef struct kerf_conditions {
    kerf_condition first;
    const struct kerf_conditions *rest;
} kerf_conditions;

/* Runs the statement that follows with `at` at each link. */
#define KERF_EACH_CONDITION(at, list) \
    for (const kerf_conditions *at = (list); (at); (at) = (at)->rest) /* NOLINT(*-parentheses) */

typedef struct {
    uint32_t least, most;
} kerf_count_range;

static inline kerf_count_range kerf_counts_within(kerf_count_range a, kerf_count_range b) {
    return (kerf_count_range){KERF_MAX(a.least, b.least), KERF_MIN(a.most, b.most)};
}

typedef struct {
    const kerf_json *value; /* NULL if there is none */
    int sign;               /* 1 for a minimum and -1 for a maximum, so that sign * value is a lower bound */
    bool is_exclusive;
} kerf_bound;

/* A regular expression that may match anywhere in a text. */
typedef struct kerf_schema_pattern {
    kerf_expr found; /* the pattern as a lookahead, to be tested at the text's start */
    kerf_dfa dfa;    /* built when a constant is first tested */
    bool is_whole;   /* it is written between ^ and $ */
    struct kerf_schema_pattern *next;
} kerf_schema_pattern;

typedef struct {
    kerf_schema_pattern *pattern;
    kerf_condition value;
} kerf_schema_pattern_member;

/* A subschema's keywords, normalized across drafts. The compiler also makes synthetic subschemas, with few keywords. */
typedef struct {
    const kerf_json *source; /* where errors point */
    enum { KERF_UNREAD, KERF_READING, KERF_READ } progress;
    unsigned types, hinted; /* what `type` allows, and the types that other keywords constrain */
    bool is_typed;

    const kerf_conditions *all, *any; /* `not`, `oneOf`, `if`, `$ref` and dependencies are put in these terms */
    const kerf_json *constants;       /* an array */

    kerf_count_range length;
    kerf_schema_pattern *pattern;
    const char *format;
    kerf_expr assertion; /* synthetic only: a lookahead that a string must pass */

    kerf_bound bounds[4];
    const kerf_json *multiple;

    kerf_count_range item_count;
    const kerf_json *prefix;
    kerf_condition items;
    bool is_unique;

    kerf_count_range member_count;
    const kerf_json *properties, *required; /* objects; `required` has its keys */
    kerf_schema_pattern_member *patterns;
    size_t pattern_count;
    kerf_condition additional, names;
    bool has_additional;

    /* Synthetic only: `part` is a condition on the member `key`, or if that is NULL on the item `index`. */
    const char *key;
    uint32_t index;
    kerf_condition part;
} kerf_keywords;

/* How a value is written. */
typedef enum {
    KERF_AS_VALUE,
    KERF_AS_ARGUMENTS, /* the outermost object, in tags or as Python's arguments */
    KERF_AS_BARE,      /* a value in tags, whose strings have no quotes */
} kerf_value_style;

/* Collects the items of a `uniqueItems` array. Each value must have one text, and each text one path in the grammar. */
typedef struct {
    kerf_json *constants;
    unsigned open_types; /* of the branches that are not constants */
} kerf_unique;

/* What is known of the value being compiled, in one branch of its conditions. */
typedef struct {
    const kerf_conditions *facts; /* the subschemas that it fits, the latest first */
    unsigned types;
    kerf_value_style style;
    unsigned misread; /* the types as which a bare string could be read */
    kerf_unique *unique;
} kerf_subject;

/* A branch that may still have to be split. */
typedef struct {
    kerf_subject subject;
    const kerf_conditions *choices, *negated; /* the facts whose `any` is still open, and the negated conditions */
    const kerf_json *constants;               /* the shortest `enum` or `const` list among the facts; may be NULL */
} kerf_branch;

typedef struct {
    kerf_grammar *g;
    const kerf_schema *source;
    kerf_syntax syntax;
    kerf_json_doc doc;   /* its arena holds everything else too */
    const kerf_json *at; /* the current subschema, for errors */
    int draft;           /* 4 for 4 and older, 7 for 6 and 7, and 2020 for the rest */
    unsigned depth;

    kerf_intern_table memo; /* by a kerf_memo_kind and its key */
    kerf_list key;
    void **pointers; /* a memo value that stands for a pointer is its index here */
    size_t pointer_count, pointer_capacity;
    kerf_keywords nothing; /* the keywords of KERF_ALWAYS */
    kerf_schema_pattern *patterns;
    struct kerf_deferred *deferred;
    bool has_identifiers; /* references.c has indexed the schema's $id and $anchor names */

    /* `omitted` counts the ways to fail a subschema that negation.c could not express. A branch that is empty only for
       lack of them is an error, unless `trials` is above 0, which means that the branch is only being tried. */
    unsigned omitted, trials;
} kerf_compiler;

/* compiler.c */

static inline bool kerf_compiler_ok(const kerf_compiler *c) { return kerf_grammar_ok(c->g); }
static inline bool kerf_compiler_spend(kerf_compiler *c, size_t work) { return kerf_syntax_spend(&c->syntax, work); }

/* Zeroed memory from the arena. On failure it sets the grammar's error. */
void *kerf_compiler_alloc(kerf_compiler *c, size_t count, size_t size);

/* One level of recursion, which the caller leaves by lowering `depth`. False after any failure. */
bool kerf_compiler_descend(kerf_compiler *c);

/* Sets the subschema that later errors name. */
void kerf_compiler_point(kerf_compiler *c, const kerf_json *subschema);

typedef enum {
    KERF_MEMO_SUBSCHEMA,
    KERF_MEMO_RULE,
    KERF_MEMO_STRING,
    KERF_MEMO_DIGITS,
    KERF_MEMO_PATTERN,
    KERF_MEMO_URI,
    KERF_MEMO_BASE,
} kerf_memo_kind;

/* `find` returns the id of a key's entry, or 0 after a failure. A new entry's value is 0. The key is its kind and its
   bytes, after any parts that `add` was given since the last `find`. */
void kerf_memo_add(kerf_compiler *c, const void *bytes, size_t size);
uint32_t kerf_memo_find(kerf_compiler *c, kerf_memo_kind kind, const void *bytes, size_t size);
static inline uint32_t *kerf_memo_value(kerf_compiler *c, uint32_t id) { return &c->memo.entries[id].value; }

/* Stores a pointer, and returns its index in `pointers`; 0 after a failure. */
uint32_t kerf_compiler_keep(kerf_compiler *c, const void *pointer);

/* Both prepend a condition, but `add` leaves out KERF_ALWAYS. */
const kerf_conditions *kerf_conditions_add(kerf_compiler *c, kerf_condition first, const kerf_conditions *rest);
const kerf_conditions *kerf_conditions_link(kerf_compiler *c, kerf_condition first, const kerf_conditions *rest);
const kerf_conditions *kerf_conditions_reversed(kerf_compiler *c, const kerf_conditions *list);
bool kerf_conditions_have(kerf_compiler *c, const kerf_conditions *list, kerf_condition condition);

/* keywords.c */

/* The keywords that constrain nothing. */
kerf_keywords kerf_keywords_none(const kerf_json *source);
kerf_condition kerf_condition_of(kerf_compiler *c, const kerf_json *subschema);
kerf_condition kerf_condition_made(kerf_compiler *c, kerf_keywords keywords);

/* An object whose member `key` fits `value`, and is there if `is_required`. */
kerf_condition kerf_condition_on_key(kerf_compiler *c, const char *key, bool is_required, kerf_condition value);

/* A subschema's keywords, which are read and checked at first use. After a failure they constrain nothing. */
const kerf_keywords *kerf_keywords_of(kerf_compiler *c, kerf_condition condition);

/* references.c. What the $ref of `holder` points to; NULL after a failure. */
const kerf_json *kerf_compiler_resolve(kerf_compiler *c, const kerf_json *holder, const char *reference);

/* validate.c */

bool kerf_value_fits(kerf_compiler *c, const kerf_json *value, kerf_condition condition);

/* Whether the value meets a branch's conditions. If the branch has constants, the value must come from them. */
bool kerf_value_fits_branch(kerf_compiler *c, const kerf_json *value, const kerf_branch *branch);

/* Whether the value equals one of an array's first `count` items. */
bool kerf_value_is_among(kerf_compiler *c, const kerf_json *value, const kerf_json *list, size_t count);

/* The conditions that some subschemas' own keywords put on a member, or on an item. */
const kerf_conditions *kerf_member_conditions(kerf_compiler *c, const kerf_conditions *facts, const char *key);
const kerf_conditions *kerf_item_conditions(kerf_compiler *c, const kerf_conditions *facts, uint32_t index);

/* schema.c */

kerf_branch kerf_branch_of(kerf_compiler *c, const kerf_conditions *conditions);

/* Each kerf_compile function returns a rule. This one builds it once for equal conditions. */
kerf_node_id kerf_compile_value(kerf_compiler *c, const kerf_conditions *conditions, kerf_value_style style);
kerf_node_id kerf_compile_unique(kerf_compiler *c, const kerf_conditions *conditions);

/* negation.c. Returns alternative conditions, each of which makes the subject fail `avoided` (which is not negated).
   The list is just KERF_ALWAYS if the subject fails it anyway. */
const kerf_conditions *kerf_ways_to_fail(kerf_compiler *c, kerf_subject subject, kerf_condition avoided);

/* constants.c */

kerf_node_id kerf_compile_constants(kerf_compiler *c, const kerf_json *values, kerf_value_style style);

/* A member's key and what follows it, as far as the value. In JSON it starts after the first quote. */
kerf_node_id kerf_spelled_key(kerf_compiler *c, const char *key, kerf_value_style style, kerf_node_id next);
kerf_node_id kerf_key_end(kerf_compiler *c, kerf_value_style style, kerf_node_id next);

/* strings.c */

kerf_node_id kerf_compile_string(kerf_compiler *c, kerf_subject subject);

/* Parses a `pattern`, once for equal texts. NULL after a failure. */
kerf_schema_pattern *kerf_schema_pattern_of(kerf_compiler *c, kerf_str text);
bool kerf_schema_pattern_matches(kerf_compiler *c, kerf_schema_pattern *pattern, kerf_str text);

/* Each returns a lookahead, to be tested at a text's start: that the text matches a trusted pattern; that it is one of
   an array's strings or an object's keys; that it fits a condition. */
kerf_expr kerf_assert_pattern(kerf_compiler *c, const char *pattern);
kerf_expr kerf_assert_among(kerf_compiler *c, const kerf_json *values);
kerf_expr kerf_assert_condition(kerf_compiler *c, kerf_condition condition);

/* Builds the DFA of the texts that pass a lookahead. */
void kerf_texts_passing(kerf_dfa *out, kerf_compiler *c, kerf_expr assertion);

/* formats.c. A value of the `format` keyword. */
typedef struct {
    const char *name, *pattern;
    uint32_t longest;
    bool yields; /* validators differ on this format, so an anchored `pattern` beside it replaces it */
} kerf_string_format;

const kerf_string_format *kerf_string_format_named(const char *name); /* NULL for a format that is not enforced */

/* numbers.c */

kerf_node_id kerf_compile_number(kerf_compiler *c, kerf_subject subject);
bool kerf_is_multiple(const kerf_json *value, const kerf_json *of);

/* arrays.c and objects.c */

kerf_node_id kerf_compile_array(kerf_compiler *c, kerf_subject subject);
kerf_node_id kerf_compile_object(kerf_compiler *c, kerf_subject subject);

/* The keys that the facts name, in the order in which they are written, each with whether it is required. `*is_open`
   says whether keys that neither they nor a pattern name are written too. */
const kerf_json *kerf_named_keys(bool *is_open, kerf_compiler *c, const kerf_conditions *facts);

#endif
