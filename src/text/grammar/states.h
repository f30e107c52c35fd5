/* A grammar's deterministic automaton, built as far as it is used.

   A state is a set of Earley items. In place of the position at which its rule began, an item has a frame: the items
   that called the rule there. Frames and states are interned, so texts that leave the parser alike reach one state.
   Left recursion, nullable rules and ambiguity need no special form of the grammar.

   An item also lists the distinct texts (KERF_STEP_DISTINCT) that its rule has read. A step that is cached cannot know
   a text that it completes, so it lists an unknown one, and no further distinct text can then be read. Masks are made
   of cached steps. The steps of the reply itself have its history, and are exact. */
#ifndef KERF_TEXT_GRAMMAR_STATES_H
#define KERF_TEXT_GRAMMAR_STATES_H

#include "text/grammar/grammar.h"
#include "text/grammar/intern.h"

enum {
    KERF_STATE_DEPTH_LIMIT = 1 << 13, /* frames within one another; a level of JSON takes one or two */
    KERF_STATE_WIDTH_LIMIT = 1 << 17, /* items that one symbol leads through */
    KERF_STATE_WORK_LIMIT = 1 << 24,  /* items, for one token or one mask */
    KERF_ROW_SIZE = 256 + 16,         /* the states after each byte, and then columns for masks.c */
};

typedef uint32_t kerf_state;
enum { KERF_STATE_UNKNOWN, KERF_STATE_DEAD };

typedef struct {
    kerf_spot node;
    uint32_t counter;
    kerf_spot rule;
    uint32_t frame;
    uint32_t written; /* the distinct texts so far; within one, those of the caller */
    uint32_t rivals;  /* within a distinct text: the earlier ones that start as it does */
} kerf_item;

/* The symbols of a reply, and where each of the grammar's distinct texts last began among them. */
typedef struct {
    kerf_list symbols;
    uint32_t *starts;
} kerf_history;

typedef struct {
    const kerf_grammar_node *nodes;
    kerf_intern_table states, parts; /* the parts are frames, texts and lists of texts */
    kerf_intern_table returns;       /* items that end a rule; the value of each is the state that follows */
    kerf_state *rows;
    size_t row_capacity;
    long work;        /* left; the user sets it */
    kerf_error error; /* after a failure steps lead to KERF_STATE_DEAD, until the user clears it */

    /* The step at hand. */
    struct kerf_visit *visits;
    size_t visit_count, visit_capacity;
    struct kerf_visit_slot *slots;
    size_t slot_count;
    uint32_t round; /* counts the steps, so that the slots need no clearing */
    kerf_item *items;
    size_t item_capacity;
    kerf_list words, rules;
} kerf_states;

void kerf_states_free(kerf_states *s);

/* `history` is NULL in a grammar with no distinct texts. */
kerf_state kerf_states_start(kerf_states *s, kerf_spot start, kerf_history *history);

/* With no history, the step of a byte is kept in the row of `from`. */
kerf_state kerf_states_step(kerf_states *s, kerf_state from, unsigned symbol, kerf_history *history);

static inline kerf_state *kerf_states_row(const kerf_states *s, kerf_state state) {
    return s->rows + (size_t)state * KERF_ROW_SIZE;
}

static inline kerf_state kerf_states_next(kerf_states *s, kerf_state from, uint8_t byte) {
    const kerf_state known = kerf_states_row(s, from)[byte];
    return known ? known : kerf_states_step(s, from, byte, NULL);
}

size_t kerf_states_bytes(const kerf_states *s);

/* Forgets all but the states of `kept`, which get new ids. False if memory ran out, and then nothing has changed. */
bool kerf_states_collect(kerf_states *s, kerf_state *kept, size_t count);

#endif
