/* A DFA over characters, built from a syntax tree that calls no rules. It handles lookahead, and so intersections and
   complements, and it shows which texts can still be completed within a length. */
#ifndef KERF_TEXT_GRAMMAR_SYNTAX_DFA_H
#define KERF_TEXT_GRAMMAR_SYNTAX_DFA_H

#include "text/grammar/syntax/syntax.h"

enum { KERF_DFA_STATE_LIMIT = 1 << 16 };

typedef struct {
    kerf_charset set;
    uint32_t to;
} kerf_dfa_edge;

typedef struct {
    uint32_t first, end; /* in `edges` */
    uint32_t distance;   /* the fewest characters to a match; KERF_UNBOUNDED if there is none */
} kerf_dfa_state;

/* It starts in state 0. After a failure it has no states. */
typedef struct {
    kerf_dfa_state *states;
    kerf_dfa_edge *edges;
    size_t count, capacity, edge_count, edge_capacity;
} kerf_dfa;

/* Builds the DFA of the texts that the tree matches as a whole. */
void kerf_dfa_build(kerf_dfa *out, kerf_syntax *s, kerf_expr expr);
void kerf_dfa_free(kerf_dfa *dfa);

/* The length of its shortest text; KERF_UNBOUNDED if it has none. */
static inline uint32_t kerf_dfa_shortest(const kerf_dfa *dfa) {
    return dfa->count ? dfa->states[0].distance : KERF_UNBOUNDED;
}

bool kerf_dfa_matches(const kerf_syntax *s, const kerf_dfa *dfa, kerf_str text);

/* Whether a text may end anywhere, and can always go on. */
bool kerf_dfa_has_all_lengths(const kerf_dfa *dfa);

/* Emits grammar nodes for the DFA's texts of `least` to `most` characters, using the rule's counter. `least` must be 0
   unless kerf_dfa_has_all_lengths. `how` has KERF_EMIT_ flags. */
kerf_node_id kerf_dfa_emit(kerf_syntax *s, const kerf_dfa *dfa, unsigned how, uint32_t least, uint32_t most,
                           kerf_node_id next);

#endif
