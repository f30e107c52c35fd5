/* The basic builders of grammar nodes. */
#include "text/grammar/grammar.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/grammar/matcher.h"

/* Past either of these a rule is taken to have texts without end. */
enum { COUNTED_TEXTS = 1 << 16, COUNTED_DEPTH = 2048 };

void kerf_grammar_init(kerf_grammar *g, const kerf_markers *markers) {
    *g = (kerf_grammar){.markers = markers};
    kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_DEAD});
    kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_RETURN});
    /* The end token leads back to itself, so that the state after it is not dead. */
    kerf_grammar_range(g, KERF_SYMBOL_END, KERF_SYMBOL_END, KERF_END, KERF_DEAD);
}

void kerf_grammar_free(kerf_grammar *g) {
    kerf_mask_cache_free(g->cache);
    free(g->nodes);
}

kerf_node_id kerf_grammar_fail(kerf_grammar *g, kerf_status status, const char *format, ...) {
    if (!kerf_grammar_ok(g)) return KERF_DEAD;
    va_list values;
    va_start(values, format);
    vsnprintf(g->error.message, sizeof g->error.message, format, values);
    va_end(values);
    g->error.status = status;
    return KERF_DEAD;
}

kerf_node_id kerf_grammar_add(kerf_grammar *g, kerf_grammar_node node) {
    if (!kerf_grammar_ok(g)) return KERF_DEAD;
    if (g->count == KERF_GRAMMAR_NODE_LIMIT)
        return kerf_grammar_fail(g, KERF_E_LIMIT, "the grammar needs more than the limit of %d states",
                                 KERF_GRAMMAR_NODE_LIMIT);
    if (!KERF_RESERVE(g->nodes, g->capacity, g->count + 1)) return kerf_grammar_fail_memory(g);
    g->nodes[g->count] = node;
    return (kerf_node_id)g->count++;
}

kerf_node_id kerf_grammar_range(kerf_grammar *g, unsigned low, unsigned high, kerf_node_id next,
                                kerf_node_id otherwise) {
    if (next == KERF_DEAD || low > high) return otherwise;
    return kerf_grammar_add(
        g,
        (kerf_grammar_node){.kind = KERF_GRAMMAR_SYMBOL, .low = low, .high = high, .next = next, .other = otherwise});
}

/* Whether the next symbol alone tells `a` from `b`. */
static bool are_distinct(const kerf_grammar_node *nodes, kerf_node_id a, kerf_node_id b) {
    if (nodes[a].kind != KERF_GRAMMAR_SYMBOL || nodes[b].kind != KERF_GRAMMAR_SYMBOL) return false;
    for (kerf_node_id i = a; i; i = nodes[i].other)
        for (kerf_node_id j = b; j; j = nodes[j].other)
            if (nodes[i].low <= nodes[j].high && nodes[j].low <= nodes[i].high) return false;
    return true;
}

kerf_node_id kerf_grammar_either(kerf_grammar *g, kerf_node_id a, kerf_node_id b) {
    if (!kerf_grammar_ok(g)) return KERF_DEAD;
    if (a == KERF_DEAD || b == KERF_DEAD || a == b) return a ? a : b;
    if (!are_distinct(g->nodes, a, b))
        return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_SPLIT, .next = a, .other = b});
    kerf_node_id a_end = a, b_end = b;
    while (a_end && b_end) a_end = g->nodes[a_end].other, b_end = g->nodes[b_end].other;
    kerf_node_id start = a_end ? a : b; /* the longer chain is shared, and the shorter is copied before it */
    for (kerf_node_id at = a_end ? b : a; at; at = g->nodes[at].other)
        start = kerf_grammar_range(g, g->nodes[at].low, g->nodes[at].high, g->nodes[at].next, start);
    return start;
}

kerf_node_id kerf_grammar_call(kerf_grammar *g, kerf_node_id rule, kerf_node_id next) {
    if (rule == KERF_DEAD || next == KERF_DEAD) return KERF_DEAD;
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_CALL, .next = next, .other = rule});
}

static uint64_t count_texts(const kerf_grammar *g, kerf_node_id at, uint32_t counter, unsigned depth, long *steps) {
    if (depth == COUNTED_DEPTH || --*steps < 0) return COUNTED_TEXTS;
    const kerf_grammar_node *node = &g->nodes[at];
    if (node->kind <= KERF_GRAMMAR_RETURN) return node->kind == KERF_GRAMMAR_RETURN;
    if (node->kind == KERF_GRAMMAR_MORE && counter >= node->bound) return 0;
    if (node->kind == KERF_GRAMMAR_ENOUGH && counter < node->bound) return 0;
    counter += node->kind == KERF_GRAMMAR_MORE || node->kind == KERF_GRAMMAR_TALLY;
    uint64_t count = (node->high - node->low + 1) * count_texts(g, node->next, counter, depth + 1, steps);
    if (count < COUNTED_TEXTS) count += count_texts(g, node->other, counter, depth + 1, steps);
    return KERF_MIN(count, COUNTED_TEXTS);
}

kerf_node_id kerf_grammar_distinct(kerf_grammar *g, uint32_t *count, kerf_node_id rule, kerf_node_id next) {
    if (rule == KERF_DEAD || next == KERF_DEAD || !kerf_grammar_ok(g)) return KERF_DEAD;
    const uint64_t texts = count_texts(g, rule, 0, 0, &(long){KERF_GRAMMAR_NODE_LIMIT});
    *count = texts == COUNTED_TEXTS ? KERF_UNBOUNDED : (uint32_t)KERF_MIN(*count + texts, KERF_UNBOUNDED);
    /* A token cannot run from one text into the next (see earley.h). An opening quote is kept out of the text, so
       that the common token "," may pass. */
    const kerf_grammar_node first = g->nodes[rule];
    const bool is_fixed = first.kind == KERF_GRAMMAR_SYMBOL && first.low == first.high && !first.other;
    const kerf_node_id own = kerf_grammar_label(g); /* no plain call shares it */
    kerf_grammar_bind(g, own, is_fixed ? first.next : rule);
    const kerf_node_id call = kerf_grammar_add(
        g,
        (kerf_grammar_node){.kind = KERF_GRAMMAR_DISTINCT, .next = next, .other = own, .bound = g->distinct_count++});
    return is_fixed ? kerf_grammar_range(g, first.low, first.low, call, KERF_DEAD) : call;
}

kerf_node_id kerf_grammar_fewer(kerf_grammar *g, uint32_t count, kerf_node_id next) {
    if (count == KERF_UNBOUNDED || next == KERF_DEAD) return next;
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_FEWER, .next = next, .bound = count});
}

kerf_node_id kerf_grammar_label(kerf_grammar *g) {
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_SPLIT});
}

void kerf_grammar_bind(kerf_grammar *g, kerf_node_id label, kerf_node_id to) {
    if (label != KERF_DEAD) g->nodes[label].other = to;
}

kerf_node_id kerf_grammar_again(kerf_grammar *g, uint32_t least, uint32_t most, kerf_node_id next) {
    if (next == KERF_DEAD) return KERF_DEAD;
    if (most != KERF_UNBOUNDED)
        return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_MORE, .next = next, .bound = most});
    if (least == 0) return next;
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_TALLY, .next = next, .bound = least});
}

kerf_node_id kerf_grammar_enough(kerf_grammar *g, uint32_t least, kerf_node_id next) {
    if (least == 0 || next == KERF_DEAD) return next;
    return kerf_grammar_add(g, (kerf_grammar_node){.kind = KERF_GRAMMAR_ENOUGH, .next = next, .bound = least});
}

kerf_node_id kerf_grammar_bytes(kerf_grammar *g, kerf_str text, kerf_node_id next) {
    for (size_t i = text.size; i-- > 0;)
        next = kerf_grammar_range(g, (uint8_t)text.data[i], (uint8_t)text.data[i], next, KERF_DEAD);
    return next;
}

kerf_node_id kerf_grammar_markup(kerf_grammar *g, const char *text, kerf_node_id next) {
    if (!*text) return next;
    unsigned symbol = (uint8_t)*text;
    size_t size = 1;
    for (uint32_t i = 0; i < g->markers->count; i++) {
        const kerf_str marker = g->markers->texts[i];
        if (marker.size <= size || strncmp(text, marker.data, marker.size) != 0) continue;
        symbol = KERF_SYMBOL_MARKER + i;
        size = marker.size;
    }
    return kerf_grammar_range(g, symbol, symbol, kerf_grammar_markup(g, text + size, next), KERF_DEAD);
}

static int compare_words(const void *left, const void *right) {
    return kerf_str_compare(((const kerf_word *)left)->text, ((const kerf_word *)right)->text);
}

/* The words are sorted, and agree in their first `depth` bytes. */
static kerf_node_id words_from(kerf_grammar *g, const kerf_word *words, size_t count, size_t depth) {
    const kerf_str first = words[0].text, last = words[count - 1].text;
    size_t fork = depth, i = 0;
    while (fork < first.size && first.data[fork] == last.data[fork]) fork++;
    while (i < count && words[i].text.size == fork) i++;
    kerf_node_id start = i > 0 ? words[0].next : KERF_DEAD;
    for (size_t end = i; i < count; i = end) {
        while (end < count && words[end].text.data[fork] == words[i].text.data[fork]) end++;
        start = kerf_grammar_either(g, words_from(g, words + i, end - i, fork), start);
    }
    return kerf_grammar_bytes(g, kerf_str_cut(first, depth, fork), start);
}

kerf_node_id kerf_grammar_words(kerf_grammar *g, kerf_word *words, size_t count) {
    if (count > 1) qsort(words, count, sizeof *words, compare_words);
    return count ? words_from(g, words, count, 0) : KERF_DEAD;
}
