/* A grammar: a pushdown automaton over bytes, with one counter for each running rule. A rule is a part of it that ends
   in KERF_RETURN. It is built from the end backwards: each builder takes the node that follows, and returns the node
   that starts. After a failure, which `error` keeps, all builders return KERF_DEAD. */
#ifndef KERF_TEXT_GRAMMAR_GRAMMAR_H
#define KERF_TEXT_GRAMMAR_GRAMMAR_H

#include "base/error.h"
#include "base/utf8.h"

enum {
    KERF_GRAMMAR_NODE_LIMIT = 1 << 20,
    KERF_MARKER_LIMIT = 32,
};

/* The automaton reads symbols: bytes, the end token, and control tokens ("markers"). */
enum { KERF_SYMBOL_END = 256, KERF_SYMBOL_MARKER };

#define KERF_UNBOUNDED UINT32_MAX

typedef uint32_t kerf_node_id;             /* a node's index */
enum { KERF_DEAD, KERF_RETURN, KERF_END }; /* fixed nodes: no match, the end of a rule, and the end token */

typedef enum {
    KERF_GRAMMAR_DEAD,
    KERF_GRAMMAR_RETURN,
    KERF_GRAMMAR_SYMBOL,   /* reads a symbol in [low, high]; any other is tried on the symbol node `other` */
    KERF_GRAMMAR_SPLIT,    /* goes on at both `next` and `other` */
    KERF_GRAMMAR_CALL,     /* runs the rule `other`, with a counter of its own */
    KERF_GRAMMAR_MORE,     /* needs the counter below `bound`, and adds one */
    KERF_GRAMMAR_BELOW,    /* needs the counter below `bound` */
    KERF_GRAMMAR_TALLY,    /* adds one to the counter, saturating at `bound` */
    KERF_GRAMMAR_ENOUGH,   /* needs the counter at `bound` or above */
    KERF_GRAMMAR_DISTINCT, /* a call whose text must differ from earlier ones in this rule: a key or unique item */
    KERF_GRAMMAR_FEWER,    /* needs fewer than `bound` distinct texts so far */
} kerf_grammar_kind;

typedef struct {
    uint8_t kind; /* a kerf_grammar_kind */
    uint16_t low, high;
    kerf_node_id next, other;
    uint32_t bound;
} kerf_grammar_node;

/* The control tokens that a grammar may ask for. Item i is the symbol KERF_SYMBOL_MARKER + i. */
typedef struct {
    int32_t ids[KERF_MARKER_LIMIT];
    kerf_str texts[KERF_MARKER_LIMIT];
    uint32_t count;
} kerf_markers;

typedef struct {
    kerf_grammar_node *nodes;
    size_t count, capacity;
    const kerf_markers *markers;
    kerf_node_id blank, character; /* the rules for white space and for a string's character, once they are built */
    uint32_t distinct_count;       /* each KERF_GRAMMAR_DISTINCT has its index as its `bound` */
    struct kerf_mask_cache *cache; /* once it is finished: the states and masks that its matchers share */
    kerf_error error;
} kerf_grammar;

void kerf_grammar_init(kerf_grammar *g, const kerf_markers *markers);
void kerf_grammar_free(kerf_grammar *g);

/* Keeps the first error. Returns KERF_DEAD. */
kerf_node_id kerf_grammar_fail(kerf_grammar *g, kerf_status status, const char *format, ...) KERF_PRINTF(3, 4);
#define kerf_grammar_fail_memory(g) kerf_grammar_fail(g, KERF_E_MEMORY, "out of memory")
static inline bool kerf_grammar_ok(const kerf_grammar *g) { return g->error.status == KERF_OK; }

kerf_node_id kerf_grammar_add(kerf_grammar *g, kerf_grammar_node node);
kerf_node_id kerf_grammar_range(kerf_grammar *g, unsigned low, unsigned high, kerf_node_id next,
                                kerf_node_id otherwise);
kerf_node_id kerf_grammar_either(kerf_grammar *g, kerf_node_id a, kerf_node_id b);
kerf_node_id kerf_grammar_call(kerf_grammar *g, kerf_node_id rule, kerf_node_id next);

/* A call whose text is not written twice in one run of the calling rule. `rule` has no calls. `*count` grows by the
   number of its texts, as far as KERF_UNBOUNDED, given that it has one path for each. */
kerf_node_id kerf_grammar_distinct(kerf_grammar *g, uint32_t *count, kerf_node_id rule, kerf_node_id next);

/* A guard that passes while fewer than `count` distinct texts have been read. Put it before a separator, so that no
   comma is allowed once every possible text is used. */
kerf_node_id kerf_grammar_fewer(kerf_grammar *g, uint32_t count, kerf_node_id next);

/* A forward reference, for loops and recursion: a node whose target kerf_grammar_bind sets later. */
kerf_node_id kerf_grammar_label(kerf_grammar *g);
void kerf_grammar_bind(kerf_grammar *g, kerf_node_id label, kerf_node_id to);

/* The two guards of a loop that runs from `least` to `most` times: before each round, and before leaving. */
kerf_node_id kerf_grammar_again(kerf_grammar *g, uint32_t least, uint32_t most, kerf_node_id next);
kerf_node_id kerf_grammar_enough(kerf_grammar *g, uint32_t least, kerf_node_id next);

kerf_node_id kerf_grammar_bytes(kerf_grammar *g, kerf_str text, kerf_node_id next);

/* Like kerf_grammar_bytes, but where the text spells a marker, that control token is read instead. */
kerf_node_id kerf_grammar_markup(kerf_grammar *g, const char *text, kerf_node_id next);

typedef struct {
    kerf_str text;
    kerf_node_id next;
} kerf_word;

/* Matches any one of the words. It sorts `words` in place. */
kerf_node_id kerf_grammar_words(kerf_grammar *g, kerf_word *words, size_t count);

/* A trusted regular expression over bytes, with [a-z], (a|b), ?, {n}, {m,n} and a backslash to quote. */
kerf_node_id kerf_grammar_byte_regex(kerf_grammar *g, const char *pattern, kerf_node_id next);

/* Nothing, a space, or a line break or two with a bounded indent. */
kerf_node_id kerf_grammar_blank(kerf_grammar *g, kerf_node_id next);

/* The byte, and then white space. */
kerf_node_id kerf_grammar_punctuation(kerf_grammar *g, uint8_t byte, kerf_node_id next);

/* What follows a JSON string's first quote. The bounds count characters. */
kerf_node_id kerf_grammar_string_rest(kerf_grammar *g, uint32_t least, uint32_t most, kerf_node_id next);

/* Any bytes that do not spell `tag`, which may be "". */
kerf_node_id kerf_grammar_text_without(kerf_grammar *g, const char *tag, kerf_node_id next);

/* Prunes every path that cannot be completed, so that no allowed text is a dead end. Each start node in `places`
   becomes KERF_DEAD if nothing can be read from it. */
kerf_status kerf_grammar_finish(kerf_grammar *g, kerf_node_id *places, size_t count, kerf_error *err);

#endif
