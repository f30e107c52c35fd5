/* An Earley parser whose states are cached, and so form a deterministic automaton that is built as far as it is used.

   A state is a set of Earley items. In place of the position at which its rule began, an item has a frame: the items
   that called the rule there. Frames and states are interned, so texts that leave the parser alike reach one state.
   Left recursion, nullable rules and ambiguity need no special form of the grammar.

   An item also lists the distinct texts (KERF_GRAMMAR_DISTINCT) that its rule has read. A step that is cached cannot
   know a text that it completes, so it lists an unknown one, and no further distinct text can then be read. Masks are
   made of cached steps. The steps of the reply itself have its history, and are exact. */
#ifndef KERF_TEXT_GRAMMAR_EARLEY_H
#define KERF_TEXT_GRAMMAR_EARLEY_H

#include "text/grammar/grammar.h"
#include "text/grammar/intern.h"

enum {
    KERF_EARLEY_DEPTH_LIMIT = 1 << 13, /* frames within one another; a level of JSON takes one or two */
    KERF_EARLEY_WIDTH_LIMIT = 1 << 17, /* items that one symbol leads through */
    KERF_EARLEY_WORK_LIMIT = 1 << 24,  /* items, for one token or one mask */
    KERF_EARLEY_ROW_SIZE = 256 + 16,   /* the states after each byte, and then columns for masks.c */
};

typedef uint32_t kerf_earley_state;
enum { KERF_EARLEY_UNKNOWN, KERF_EARLEY_DEAD };

typedef struct {
    kerf_node_id node;
    uint32_t counter;
    kerf_node_id rule;
    uint32_t frame;
    uint32_t written; /* the list of distinct texts read so far; within such a text, its caller's list */
    uint32_t earlier; /* within a distinct text: the earlier texts that it still matches */
} kerf_earley_item;

/* The symbols of a reply, and where each of the grammar's distinct texts last began among them. */
typedef struct {
    kerf_list symbols;
    uint32_t *starts;
} kerf_history;

typedef struct {
    const kerf_grammar_node *nodes;
    kerf_intern_table states, parts; /* `parts` are what items refer to: frames, texts and lists of texts */
    kerf_intern_table returns;       /* items that end a rule; the value of each is the state that follows */
    kerf_earley_state *rows;
    size_t row_capacity;
    long work;        /* the budget that is left; the caller sets it */
    kerf_error error; /* after a failure steps lead to KERF_EARLEY_DEAD, until the caller clears it */

    /* Scratch for the current step. */
    struct kerf_visit *visits;
    size_t visit_count, visit_capacity;
    struct kerf_visit_slot *slots;
    size_t slot_count;
    uint32_t round; /* counts the steps, so that the slots need no clearing */
    kerf_earley_item *items;
    size_t item_capacity;
    kerf_list words, rules;
} kerf_earley;

void kerf_earley_free(kerf_earley *s);

/* `history` is NULL in a grammar with no distinct texts. */
kerf_earley_state kerf_earley_start(kerf_earley *s, kerf_node_id start, kerf_history *history);

/* The state after one more symbol. With no history, a byte's result is cached in the transition row of `from`. */
kerf_earley_state kerf_earley_step(kerf_earley *s, kerf_earley_state from, unsigned symbol, kerf_history *history);

static inline kerf_earley_state *kerf_earley_row(const kerf_earley *s, kerf_earley_state state) {
    return s->rows + (size_t)state * KERF_EARLEY_ROW_SIZE;
}

static inline kerf_earley_state kerf_earley_next(kerf_earley *s, kerf_earley_state from, uint8_t byte) {
    const kerf_earley_state known = kerf_earley_row(s, from)[byte];
    return known ? known : kerf_earley_step(s, from, byte, NULL);
}

size_t kerf_earley_bytes(const kerf_earley *s);

/* Forgets all but the states of `kept`, which get new ids. False if memory ran out, and then nothing has changed. */
bool kerf_earley_collect(kerf_earley *s, kerf_earley_state *kept, size_t count);

#endif
