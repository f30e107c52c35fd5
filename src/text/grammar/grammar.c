/* The builders that all others are made of. */
#include "text/grammar/grammar.h"

#include <stdlib.h>

void kerf_grammar_init(kerf_grammar *g, const kerf_markers *markers) {
    *g = (kerf_grammar){.markers = markers};
    kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_DEAD});
    kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_RETURN});
    /* The end token leads back to itself, so that a level after it is not empty. */
    kerf_grammar_range(g, KERF_SYMBOL_END, KERF_SYMBOL_END, KERF_END, KERF_DEAD);
}

void kerf_grammar_free(kerf_grammar *g) { free(g->nodes); }

kerf_spot kerf_grammar_add(kerf_grammar *g, kerf_grammar_node node) {
    if (g->error.status != KERF_OK) return KERF_DEAD;
    if (g->count == KERF_GRAMMAR_NODE_LIMIT) {
        kerf_error_set(&g->error, KERF_E_LIMIT, "the schema needs more than the limit of %d states",
                       KERF_GRAMMAR_NODE_LIMIT);
        return KERF_DEAD;
    }
    if (!KERF_RESERVE(g->nodes, g->capacity, g->count + 1)) {
        (void)kerf_fail_memory(&g->error);
        return KERF_DEAD;
    }
    g->nodes[g->count] = node;
    return (kerf_spot)g->count++;
}

kerf_spot kerf_grammar_range(kerf_grammar *g, unsigned low, unsigned high, kerf_spot next, kerf_spot otherwise) {
    if (next == KERF_DEAD || low > high) return otherwise;
    return kerf_grammar_add(
        g, (kerf_grammar_node){.kind = KERF_STEP_SYMBOL, .low = low, .high = high, .next = next, .other = otherwise});
}

/* Whether the next symbol alone tells `a` from `b`. */
static bool are_distinct(const kerf_grammar_node *nodes, kerf_spot a, kerf_spot b) {
    if (nodes[a].kind != KERF_STEP_SYMBOL || nodes[b].kind != KERF_STEP_SYMBOL || nodes[a].open || nodes[b].open)
        return false;
    for (kerf_spot i = a; i; i = nodes[i].other)
        for (kerf_spot j = b; j; j = nodes[j].other)
            if (nodes[i].low <= nodes[j].high && nodes[j].low <= nodes[i].high) return false;
    return true;
}

kerf_spot kerf_grammar_either(kerf_grammar *g, kerf_spot a, kerf_spot b) {
    if (g->error.status != KERF_OK) return KERF_DEAD;
    if (a == KERF_DEAD || b == KERF_DEAD || a == b) return a ? a : b;
    if (!are_distinct(g->nodes, a, b))
        return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_SPLIT, .next = a, .other = b});
    for (; a; a = g->nodes[a].other) b = kerf_grammar_range(g, g->nodes[a].low, g->nodes[a].high, g->nodes[a].next, b);
    return b;
}

kerf_spot kerf_grammar_call(kerf_grammar *g, kerf_spot rule, kerf_spot next) {
    if (next == KERF_DEAD) return KERF_DEAD;
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_CALL, .next = next, .other = rule});
}

kerf_spot kerf_grammar_label(kerf_grammar *g) {
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_SPLIT});
}

void kerf_grammar_bind(kerf_grammar *g, kerf_spot label, kerf_spot to) {
    if (label != KERF_DEAD) g->nodes[label].other = to;
}

kerf_spot kerf_grammar_again(kerf_grammar *g, uint32_t least, uint32_t most, kerf_spot next) {
    if (most != KERF_UNBOUNDED)
        return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_MORE, .next = next, .bound = most});
    if (least == 0) return next;
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_TALLY, .next = next, .bound = least});
}

kerf_spot kerf_grammar_enough(kerf_grammar *g, uint32_t least, kerf_spot next) {
    if (least == 0) return next;
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_STEP_ENOUGH, .next = next, .bound = least});
}

kerf_spot kerf_grammar_bytes(kerf_grammar *g, kerf_slice text, kerf_spot next) {
    for (size_t i = text.size; i-- > 0;)
        next = kerf_grammar_range(g, (uint8_t)text.data[i], (uint8_t)text.data[i], next, KERF_DEAD);
    return next;
}

kerf_spot kerf_grammar_markup(kerf_grammar *g, const char *text, kerf_spot next) {
    if (!*text) return next;
    unsigned symbol = (uint8_t)*text;
    size_t size = 1;
    for (uint32_t i = 0; i < g->markers->count; i++) {
        const kerf_slice marker = g->markers->texts[i];
        if (marker.size <= size || strncmp(text, marker.data, marker.size) != 0) continue;
        symbol = KERF_SYMBOL_MARKER + i;
        size = marker.size;
    }
    return kerf_grammar_range(g, symbol, symbol, kerf_grammar_markup(g, text + size, next), KERF_DEAD);
}

static int compare_words(const void *left, const void *right) {
    const kerf_slice a = ((const kerf_word *)left)->text, b = ((const kerf_word *)right)->text;
    const int order = memcmp(a.data, b.data, KERF_MIN(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

void kerf_words_sort(kerf_word *words, size_t count) {
    if (count > 1) qsort(words, count, sizeof *words, compare_words);
}

/* The words are sorted, and agree in their first `depth` bytes. */
static kerf_spot words_from(kerf_grammar *g, const kerf_word *words, size_t count, size_t depth) {
    const kerf_slice first = words[0].text, last = words[count - 1].text;
    size_t fork = depth, i = 0;
    while (fork < first.size && first.data[fork] == last.data[fork]) fork++;
    while (i < count && words[i].text.size == fork) i++;
    kerf_spot start = i > 0 ? words[0].next : KERF_DEAD;
    for (size_t end = i; i < count; i = end) {
        while (end < count && words[end].text.data[fork] == words[i].text.data[fork]) end++;
        start = kerf_grammar_either(g, words_from(g, words + i, end - i, fork), start);
    }
    return kerf_grammar_bytes(g, kerf_slice_cut(first, depth, fork), start);
}

kerf_spot kerf_grammar_words(kerf_grammar *g, kerf_word *words, size_t count) {
    kerf_words_sort(words, count);
    return count ? words_from(g, words, count, 0) : KERF_DEAD;
}
