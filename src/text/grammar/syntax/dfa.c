/* A state is a formula that the rest of the text must satisfy, and an edge is its derivative (Brzozowski's). */
#include "text/grammar/syntax/dfa.h"

#include <stdlib.h>

enum { EXPANSION_DEPTH_LIMIT = 2048 };

/* A term is its kind and its operands. The first three kinds have none, and are their own ids. */
enum {
    NEVER = 1,
    ALWAYS,
    AT_END,
    CHARACTER, /* a set, and the path after it */
    OR,
    AND,
    NOT,
    PATH,      /* a node of the tree, how many of its children or rounds are done, flags, and the path after it */
    EXPANSION, /* a path and flags; its value is the formula */
    TESTED,    /* the sets that a state tests; its value is the index of their classes, plus one */
    KIND,      /* the sets that have some character */
    UNION,     /* classes; its value is their set */
};
typedef uint32_t term; /* a formula, or a path, which ends in ALWAYS or AT_END. A state's value is its index plus one */

enum {
    NEGATED = 1,     /* of a path: it is within an odd number of negative lookaheads */
    AFTER_ROUND = 2, /* of a path: an optional round of a repeat ends here, and may not have been empty */
    AT_START = 4,    /* of an expansion: no character has been read */
    IN_ROUND = 8,    /* of an expansion: an optional round has begun since the last character */
};

typedef struct {
    kerf_syntax *s;
    kerf_intern_table terms;
    kerf_list stack, states; /* operands that are being collected; the states' formulas */
    kerf_list classes;       /* lists of sets, each ended by 0 */
    kerf_list sets, bounds, targets, ranges;
    unsigned depth;
} dfa_builder;

static bool ok(const dfa_builder *b) { return kerf_grammar_ok(b->s->g); }
static uint32_t word_of(const dfa_builder *b, term t, size_t i) { return kerf_intern_words(&b->terms, t)[i]; }
static uint32_t size_of(const dfa_builder *b, term t) { return kerf_intern_size(&b->terms, t); }

static term make(dfa_builder *b, const uint32_t *words, size_t size) {
    const term t = kerf_syntax_intern(b->s, &b->terms, words, size);
    return t ? t : NEVER;
}
#define MAKE(b, ...) make(b, (uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))

/* Starts an OR or an AND on the stack. */
static size_t begin(dfa_builder *b, uint32_t kind) {
    const size_t mark = b->stack.count;
    kerf_syntax_push(b->s, &b->stack, kind);
    return mark;
}

static void add(dfa_builder *b, size_t mark, term t) {
    if (!kerf_syntax_spend(b->s, 1)) return;
    const uint32_t kind = b->stack.items[mark];
    if (t == (kind == OR ? NEVER : ALWAYS)) return;
    if (word_of(b, t, 0) != kind) kerf_syntax_push(b->s, &b->stack, t);
    for (uint32_t i = 1; word_of(b, t, 0) == kind && i < size_of(b, t); i++)
        kerf_syntax_push(b->s, &b->stack, word_of(b, t, i));
}

static term end(dfa_builder *b, size_t mark) {
    kerf_syntax_spend(b->s, (b->stack.count - mark) / 2);
    kerf_list_unique(&b->stack, mark + 1);
    const size_t size = b->stack.count - mark;
    b->stack.count = mark;
    if (!ok(b)) return NEVER;
    const uint32_t *words = b->stack.items + mark;
    if (size == 1) return words[0] == OR ? NEVER : ALWAYS;
    return size == 2 || words[1] <= ALWAYS ? words[1] : make(b, words, size);
}

static term combine(dfa_builder *b, uint32_t kind, term x, term y) {
    const size_t mark = begin(b, kind);
    add(b, mark, x);
    add(b, mark, y);
    return end(b, mark);
}

static term negate(dfa_builder *b, term t) {
    if (t <= ALWAYS) return t == NEVER ? ALWAYS : NEVER;
    return word_of(b, t, 0) == NOT ? word_of(b, t, 1) : MAKE(b, NOT, t);
}

static term expand(dfa_builder *b, term path, uint32_t how);

/* Enters a child of the tree. */
static term enter(dfa_builder *b, kerf_expr expr, uint32_t negated, term after, uint32_t how) {
    if (!ok(b)) return NEVER;
    const kerf_syntax_node *node = &b->s->nodes[expr];
    if (node->kind == KERF_SYNTAX_SET) return MAKE(b, CHARACTER, negated ? node->maybe : node->sure, after);
    return expand(b, MAKE(b, PATH, expr, 0, negated, after), how);
}

static term expand_repeat(dfa_builder *b, kerf_expr expr, uint32_t done, uint32_t negated, term after, uint32_t how) {
    const kerf_syntax_node *node = &b->s->nodes[expr];
    const kerf_expr child = kerf_syntax_child(b->s, expr, 0);
    if (done < node->least) return enter(b, child, negated, MAKE(b, PATH, expr, done + 1, negated, after), how);
    if (done == node->most) return expand(b, after, how);
    const term round = MAKE(b, PATH, expr, done + (node->most != KERF_UNBOUNDED), negated | AFTER_ROUND, after);
    return combine(b, OR, enter(b, child, negated, round, how | IN_ROUND), expand(b, after, how));
}

static term expand_node(dfa_builder *b, kerf_expr expr, uint32_t done, uint32_t negated, term after, uint32_t how) {
    const kerf_syntax_node *node = &b->s->nodes[expr];
    const kerf_expr child = done < node->count ? kerf_syntax_child(b->s, expr, done) : KERF_EXPR_EMPTY;
    term condition = AT_END;
    switch (node->kind) {
    case KERF_SYNTAX_REPEAT: return expand_repeat(b, expr, done, negated, after, how);
    case KERF_SYNTAX_SEQUENCE:
        if (node->count == 0) return expand(b, after, how);
        return enter(b, child, negated, done + 1 < node->count ? MAKE(b, PATH, expr, done + 1, negated, after) : after,
                     how);
    case KERF_SYNTAX_CHOICE: {
        const size_t mark = begin(b, OR);
        for (uint32_t i = 0; i < node->count; i++)
            add(b, mark, enter(b, kerf_syntax_child(b->s, expr, i), negated, after, how));
        return end(b, mark);
    }
    case KERF_SYNTAX_START: return how & AT_START ? expand(b, after, how) : NEVER;
    case KERF_SYNTAX_AHEAD: condition = enter(b, child, negated, ALWAYS, how & AT_START); break;
    case KERF_SYNTAX_NOT_AHEAD:
        condition = negate(b, enter(b, child, negated ^ NEGATED, ALWAYS, how & AT_START));
        break;
    case KERF_SYNTAX_DOLLAR: {
        const kerf_charset line_break = kerf_charset_range(b->s, '\n', '\n');
        if (negated) condition = combine(b, OR, AT_END, MAKE(b, CHARACTER, line_break, AT_END));
        break;
    }
    default: break;
    }
    return combine(b, AND, condition, expand(b, after, how));
}

/* The formula of a path, found by following every step that reads no character. */
static term expand(dfa_builder *b, term path, uint32_t how) {
    if (path <= AT_END) return path;
    const uint32_t flags = word_of(b, path, 3);
    if (flags & AFTER_ROUND && how & IN_ROUND) return NEVER;
    const term memo = MAKE(b, EXPANSION, path, how);
    if (++b->depth == EXPANSION_DEPTH_LIMIT)
        kerf_grammar_fail(b->s->g, KERF_E_LIMIT, "it has more than the limit of %d optional parts in a row",
                          EXPANSION_DEPTH_LIMIT);
    term formula = ok(b) ? b->terms.entries[memo].value : NEVER;
    if (!formula) {
        formula = expand_node(b, word_of(b, path, 1), word_of(b, path, 2), flags & NEGATED, word_of(b, path, 4), how);
        b->terms.entries[memo].value = formula;
    }
    b->depth--;
    return formula;
}

static term derive(dfa_builder *b, term t, uint32_t code) {
    if (t <= AT_END || !ok(b)) return t == ALWAYS ? ALWAYS : NEVER;
    const uint32_t kind = word_of(b, t, 0);
    if (kind == CHARACTER)
        return kerf_charset_has(b->s, word_of(b, t, 1), code) ? expand(b, word_of(b, t, 2), 0) : NEVER;
    if (kind == NOT) return negate(b, derive(b, word_of(b, t, 1), code));
    const size_t mark = begin(b, kind);
    for (uint32_t i = 1; i < size_of(b, t); i++) add(b, mark, derive(b, word_of(b, t, i), code));
    return end(b, mark);
}

/* Lists the sets that a formula tests, and returns whether the text may end. */
static bool list_tested_sets(dfa_builder *b, term t, unsigned depth) {
    if (depth == EXPANSION_DEPTH_LIMIT)
        kerf_grammar_fail(b->s->g, KERF_E_LIMIT, "its lookaheads nest deeper than the limit of %d",
                          EXPANSION_DEPTH_LIMIT);
    if (t <= AT_END || !kerf_syntax_spend(b->s, 1)) return t != NEVER;
    const uint32_t kind = word_of(b, t, 0);
    if (kind == CHARACTER) kerf_syntax_push(b->s, &b->sets, word_of(b, t, 1));
    uint32_t holding = 0;
    for (uint32_t i = 1; kind != CHARACTER && i < size_of(b, t); i++)
        holding += list_tested_sets(b, word_of(b, t, i), depth + 1);
    return kind == AND ? holding == size_of(b, t) - 1 : kind == NOT ? holding == 0 : holding > 0;
}

static uint32_t state_of(dfa_builder *b, term formula) {
    if (b->terms.entries[formula].value) return b->terms.entries[formula].value - 1;
    if (b->states.count == KERF_DFA_STATE_LIMIT)
        kerf_grammar_fail(b->s->g, KERF_E_LIMIT, "its automaton has more than the limit of %d states",
                          KERF_DFA_STATE_LIMIT);
    kerf_syntax_push(b->s, &b->states, formula);
    b->terms.entries[formula].value = (uint32_t)b->states.count;
    return (uint32_t)b->states.count - 1;
}

/* Adds to `classes` the sets of characters that the listed sets do not tell apart. */
static void find_classes(dfa_builder *b) {
    kerf_syntax *s = b->s;
    kerf_list *bounds = &b->bounds, *kinds = &b->targets; /* intervals of one kind are in the same sets */
    bounds->count = kinds->count = 0;
    kerf_charset_list(bounds, s, s->nodes[KERF_EXPR_ANY].sure, false);
    for (size_t i = 1; i < b->sets.count; i++) kerf_charset_list(bounds, s, b->sets.items[i], false);
    kerf_list_unique(bounds, 0);
    for (size_t i = 0; i + 1 < bounds->count && kerf_syntax_spend(s, b->sets.count / 2); i++) {
        const size_t mark = begin(b, KIND);
        for (size_t j = 1; j < b->sets.count; j++)
            if (kerf_charset_has(s, b->sets.items[j], bounds->items[i]))
                kerf_syntax_push(s, &b->stack, b->sets.items[j]);
        kerf_syntax_push(s, kinds, make(b, b->stack.items + mark, b->stack.count - mark));
        b->stack.count = mark;
    }
    for (size_t i = 0; i < kinds->count; i++) {
        const term kind = kinds->items[i];
        if (kind == NEVER || !kerf_syntax_spend(s, (kinds->count - i) / 16)) continue;
        for (size_t j = i; j < kinds->count; j++) {
            if (kinds->items[j] != kind) continue;
            kinds->items[j] = NEVER;
            kerf_syntax_push(s, &b->ranges, bounds->items[j]);
            kerf_syntax_push(s, &b->ranges, bounds->items[j + 1]);
        }
        const kerf_charset set = kerf_charset_of(s, &b->ranges, false);
        if (set && kerf_intern_size(&s->sets, set) > 0) kerf_syntax_push(s, &b->classes, set);
    }
    kerf_syntax_push(s, &b->classes, 0);
}

/* The union of the classes whose target is that of class `first`, which it strikes out. */
static kerf_charset take_classes(dfa_builder *b, const kerf_charset *classes, size_t first) {
    const term target = b->targets.items[first];
    const size_t mark = begin(b, UNION);
    for (size_t i = first; i < b->targets.count; i++) {
        if (b->targets.items[i] != target) continue;
        b->targets.items[i] = NEVER;
        kerf_syntax_push(b->s, &b->stack, classes[i]);
    }
    const size_t size = b->stack.count - mark;
    b->stack.count = mark;
    if (size == 2 || !ok(b)) return classes[first];
    const term memo = make(b, b->stack.items + mark, size);
    if (!ok(b) || b->terms.entries[memo].value) return b->terms.entries[memo].value;
    for (uint32_t i = 1; i < size; i++) kerf_charset_list(&b->ranges, b->s, word_of(b, memo, i), false);
    return b->terms.entries[memo].value = kerf_charset_of(b->s, &b->ranges, false);
}

/* Many states test the same sets, so their classes are found once. */
static void add_edges(kerf_dfa *dfa, dfa_builder *b, term formula) {
    kerf_list_unique(&b->sets, 1);
    const term memo = make(b, b->sets.items, b->sets.count);
    if (ok(b) && !b->terms.entries[memo].value) {
        b->terms.entries[memo].value = (uint32_t)b->classes.count + 1;
        find_classes(b);
    }
    if (!ok(b)) return;
    const kerf_charset *classes = b->classes.items + b->terms.entries[memo].value - 1;
    b->targets.count = 0;
    for (size_t i = 0; classes[i]; i++)
        kerf_syntax_push(b->s, &b->targets, derive(b, formula, *kerf_intern_words(&b->s->sets, classes[i])));
    for (size_t i = 0; i < b->targets.count; i++) {
        const term target = b->targets.items[i];
        if (target == NEVER || !kerf_syntax_spend(b->s, (b->targets.count - i) / 16)) continue;
        if (KERF_RESERVE(dfa->edges, dfa->edge_capacity, dfa->edge_count + 1))
            dfa->edges[dfa->edge_count++] = (kerf_dfa_edge){take_classes(b, classes, i), state_of(b, target)};
        else
            kerf_grammar_fail_memory(b->s->g);
    }
}

/* Searches breadth first, backwards from the states that match. */
static bool find_distances(kerf_dfa *dfa) {
    uint32_t *queue = calloc(2 * dfa->count + 2 * dfa->edge_count + 1, sizeof *queue);
    if (!queue) return false;
    uint32_t *first_in = queue + dfa->count, *next_in = first_in + dfa->count, *source = next_in + dfa->edge_count;
    size_t queued = 0;
    for (uint32_t i = 0; i < dfa->count; i++) {
        if (dfa->states[i].distance == 0) queue[queued++] = i;
        for (uint32_t e = dfa->states[i].first; e < dfa->states[i].end; e++) {
            source[e] = i;
            next_in[e] = first_in[dfa->edges[e].to];
            first_in[dfa->edges[e].to] = e + 1;
        }
    }
    for (size_t done = 0; done < queued; done++) {
        for (uint32_t e = first_in[queue[done]]; e; e = next_in[e - 1]) {
            if (dfa->states[source[e - 1]].distance != KERF_UNBOUNDED) continue;
            dfa->states[source[e - 1]].distance = dfa->states[queue[done]].distance + 1;
            queue[queued++] = source[e - 1];
        }
    }
    free(queue);
    return true;
}

void kerf_dfa_build(kerf_dfa *out, kerf_syntax *s, kerf_expr expr) {
    *out = (kerf_dfa){0};
    dfa_builder b = {.s = s};
    for (uint32_t kind = NEVER; kind <= AT_END; kind++) make(&b, &kind, 1);
    const term start = enter(&b, expr, 0, AT_END, AT_START);
    if (ok(&b)) state_of(&b, start);
    while (out->count < b.states.count && ok(&b)) {
        const term formula = b.states.items[out->count];
        b.sets.count = 0;
        kerf_syntax_push(s, &b.sets, TESTED);
        kerf_dfa_state state = {(uint32_t)out->edge_count, 0, list_tested_sets(&b, formula, 0) ? 0 : KERF_UNBOUNDED};
        add_edges(out, &b, formula);
        state.end = (uint32_t)out->edge_count;
        if (KERF_RESERVE(out->states, out->capacity, out->count + 1))
            out->states[out->count++] = state;
        else
            kerf_grammar_fail_memory(s->g);
    }
    if (ok(&b) && !find_distances(out)) kerf_grammar_fail_memory(s->g);
    if (!ok(&b)) kerf_dfa_free(out);
    kerf_intern_free(&b.terms);
    void *const arrays[] = {b.stack.items,   b.states.items, b.sets.items,   b.bounds.items,
                            b.targets.items, b.ranges.items, b.classes.items};
    for (size_t i = 0; i < KERF_COUNT(arrays); i++) free(arrays[i]);
}

void kerf_dfa_free(kerf_dfa *dfa) {
    free(dfa->states);
    free(dfa->edges);
    *dfa = (kerf_dfa){0};
}

bool kerf_dfa_matches(const kerf_syntax *s, const kerf_dfa *dfa, kerf_str text) {
    if (dfa->count == 0) return false;
    const kerf_dfa_state *state = dfa->states;
    for (size_t at = 0; at < text.size;) {
        const uint32_t code = (uint32_t)kerf_utf8_next(text, &at);
        uint32_t e = state->first;
        while (e < state->end && !kerf_charset_has(s, dfa->edges[e].set, code)) e++;
        if (e == state->end) return false;
        state = &dfa->states[dfa->edges[e].to];
    }
    return state->distance == 0;
}

bool kerf_dfa_has_all_lengths(const kerf_dfa *dfa) {
    for (size_t i = 0; i < dfa->count; i++) {
        const kerf_dfa_state *state = &dfa->states[i];
        bool goes_on = false;
        for (uint32_t e = state->first; e < state->end; e++) goes_on |= dfa->states[dfa->edges[e].to].distance == 0;
        if (state->distance != KERF_UNBOUNDED && (state->distance > 0 || !goes_on)) return false;
    }
    return true;
}

kerf_node_id kerf_dfa_emit(kerf_syntax *s, const kerf_dfa *dfa, unsigned how, uint32_t least, uint32_t most,
                           kerf_node_id next) {
    kerf_grammar *g = s->g;
    const uint32_t shortest = kerf_dfa_shortest(dfa);
    if (shortest == KERF_UNBOUNDED || shortest > most || least > most || next == KERF_DEAD) return KERF_DEAD;
    const kerf_node_id labels = (kerf_node_id)g->count;
    for (size_t i = 0; i < dfa->count; i++) kerf_grammar_label(g);
    for (uint32_t i = 0; i < dfa->count && kerf_grammar_ok(g); i++) {
        const kerf_dfa_state *state = &dfa->states[i];
        kerf_node_id start = KERF_DEAD;
        for (uint32_t e = state->first; e < state->end; e++) {
            const kerf_dfa_edge edge = dfa->edges[e];
            const uint32_t distance = dfa->states[edge.to].distance;
            if (distance >= most) continue;
            const kerf_node_id character = kerf_charset_emit(s, edge.set, how, labels + edge.to);
            const uint32_t room = most == KERF_UNBOUNDED ? most : most - distance; /* it leaves room to finish */
            start = kerf_grammar_either(g, kerf_grammar_again(g, least, room, character), start);
        }
        if (state->distance == 0) start = kerf_grammar_either(g, kerf_grammar_enough(g, least, next), start);
        kerf_grammar_bind(g, labels + i, start);
    }
    return kerf_grammar_ok(g) ? labels : KERF_DEAD;
}
