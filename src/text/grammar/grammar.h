/* An automaton over bytes, with a stack and one counter. It is built from the end backwards: each builder takes the
   node that follows, and returns the node that starts. After a failure, which `error` keeps, all return KERF_DEAD. */
#ifndef KERF_TEXT_GRAMMAR_GRAMMAR_H
#define KERF_TEXT_GRAMMAR_GRAMMAR_H

#include "text/tokenizer/unicode.h"

enum {
    KERF_GRAMMAR_NODE_LIMIT = 1 << 20,
    KERF_MARKER_LIMIT = 32,
};

/* Symbols below these are bytes. */
enum { KERF_SYMBOL_END = 256, KERF_SYMBOL_MARKER };

#define KERF_UNBOUNDED UINT32_MAX

typedef uint32_t kerf_spot; /* a node's index */
enum { KERF_DEAD, KERF_RETURN, KERF_END };

typedef enum {
    KERF_STEP_DEAD,
    KERF_STEP_RETURN,
    KERF_STEP_SYMBOL,   /* reads one from `low` to `high`; any other is tried on `other`, a symbol's node too */
    KERF_STEP_SPLIT,    /* goes on at both `next` and `other` */
    KERF_STEP_CALL,     /* runs `other` with a counter of its own */
    KERF_STEP_MORE,     /* needs the counter below `bound`, and adds one */
    KERF_STEP_BELOW,    /* needs the same, and adds nothing */
    KERF_STEP_TALLY,    /* adds one, as far as `bound` */
    KERF_STEP_ENOUGH,   /* needs the counter at `bound` or above */
    KERF_STEP_DISTINCT, /* a call, whose text differs from those of all such calls in this run of its rule */
    KERF_STEP_FEWER,    /* needs fewer than `bound` such texts so far */
} kerf_step_kind;

typedef struct {
    uint8_t kind;
    uint16_t low, high;
    kerf_spot next, other;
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
    kerf_spot blank, character;    /* the rules for white space and for a string's character, once they are built */
    uint32_t distinct_count;       /* each KERF_STEP_DISTINCT has its index as its `bound` */
    struct kerf_mask_cache *cache; /* once it is finished: the states and masks that its guides share */
    kerf_error error;
} kerf_grammar;

void kerf_grammar_init(kerf_grammar *g, const kerf_markers *markers);
void kerf_grammar_free(kerf_grammar *g);

/* Keeps the first error. Returns KERF_DEAD. */
kerf_spot kerf_grammar_fail(kerf_grammar *g, kerf_status status, const char *format, ...) KERF_PRINTF(3, 4);
static inline bool kerf_grammar_ok(const kerf_grammar *g) { return g->error.status == KERF_OK; }

kerf_spot kerf_grammar_add(kerf_grammar *g, kerf_grammar_node node);
kerf_spot kerf_grammar_range(kerf_grammar *g, unsigned low, unsigned high, kerf_spot next, kerf_spot otherwise);
kerf_spot kerf_grammar_either(kerf_grammar *g, kerf_spot a, kerf_spot b);
kerf_spot kerf_grammar_call(kerf_grammar *g, kerf_spot rule, kerf_spot next);

/* A call whose text is not written twice in one run of the calling rule. `rule` has no calls. `*count` grows by the
   number of its texts, as far as KERF_UNBOUNDED, given that it has one path for each. */
kerf_spot kerf_grammar_distinct(kerf_grammar *g, uint32_t *count, kerf_spot rule, kerf_spot next);

/* The guard before a separator that promises one more of `count` distinct texts. */
kerf_spot kerf_grammar_fewer(kerf_grammar *g, uint32_t count, kerf_spot next);

/* A place to go to before what is there has been built. */
kerf_spot kerf_grammar_label(kerf_grammar *g);
void kerf_grammar_bind(kerf_grammar *g, kerf_spot label, kerf_spot to);

/* The two guards of a loop that runs from `least` to `most` times: before each round, and before leaving. */
kerf_spot kerf_grammar_again(kerf_grammar *g, uint32_t least, uint32_t most, kerf_spot next);
kerf_spot kerf_grammar_enough(kerf_grammar *g, uint32_t least, kerf_spot next);

kerf_spot kerf_grammar_bytes(kerf_grammar *g, kerf_str text, kerf_spot next);

/* Like those bytes, but a marker in the text is its token. */
kerf_spot kerf_grammar_markup(kerf_grammar *g, const char *text, kerf_spot next);

typedef struct {
    kerf_str text;
    kerf_spot next;
} kerf_word;

/* Any one of the words, which it sorts. */
kerf_spot kerf_grammar_words(kerf_grammar *g, kerf_word *words, size_t count);

/* A trusted regular expression over bytes, with [a-z], (a|b), ?, {n}, {m,n} and a backslash to quote. */
kerf_spot kerf_grammar_pattern(kerf_grammar *g, const char *pattern, kerf_spot next);

/* Nothing, a space, or a line break or two with a bounded indent. */
kerf_spot kerf_grammar_blank(kerf_grammar *g, kerf_spot next);

/* What follows a JSON string's first quote. The bounds count characters. */
kerf_spot kerf_grammar_string_rest(kerf_grammar *g, uint32_t least, uint32_t most, kerf_spot next);

/* Any bytes that spell neither `tag` nor `other`. Either may be "". */
kerf_spot kerf_grammar_text_without(kerf_grammar *g, const char *tag, const char *other, kerf_spot next);

/* Cuts off every path that cannot be completed, so that no text that is let through is a dead end. Each of `places`
   becomes KERF_DEAD if nothing can be read from it. */
kerf_status kerf_grammar_finish(kerf_grammar *g, kerf_spot *places, size_t count, kerf_error *err);

#endif
