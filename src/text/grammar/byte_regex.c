/* The small regular expressions in which JSON's own syntax is written. */
#include <stdlib.h>

#include "text/grammar/grammar.h"

static const char *atom_end(const char *at) {
    if (*at == '\\') return at + 2;
    if (*at == '[') return strchr(at, ']') + 1;
    if (*at != '(') return at + 1;
    for (at++; *at != ')';) at = atom_end(at);
    return at + 1;
}

static bool ends_sequence(char c) { return c == '\0' || c == '|' || c == ')'; }

static kerf_node_id atom(kerf_grammar *g, const char *at, kerf_node_id next) {
    if (*at == '(') return kerf_grammar_byte_regex(g, at + 1, next);
    if (*at != '[') return kerf_grammar_bytes(g, (kerf_str){at + (*at == '\\'), 1}, next);
    kerf_node_id start = KERF_DEAD;
    for (at++; *at != ']'; at++) {
        const uint8_t low = (uint8_t)*at;
        if (at[1] == '-' && at[2] != ']') at += 2;
        start = kerf_grammar_range(g, low, (uint8_t)*at, next, start);
    }
    return start;
}

static kerf_node_id sequence(kerf_grammar *g, const char *at, kerf_node_id next) {
    if (ends_sequence(*at)) return next;
    const char *rest = atom_end(at);
    unsigned long least = *rest != '?', most = 1;
    if (*rest == '{') {
        char *end = NULL;
        least = most = strtoul(rest + 1, &end, 10);
        if (*end == ',') most = strtoul(end + 1, &end, 10);
        rest = end + 1;
    } else if (*rest == '?') {
        rest++;
    }
    const kerf_node_id after = sequence(g, rest, next);
    kerf_node_id start = after;
    for (; most > 0; most--) start = kerf_grammar_either(g, atom(g, at, start), most > least ? after : KERF_DEAD);
    return start;
}

kerf_node_id kerf_grammar_byte_regex(kerf_grammar *g, const char *pattern, kerf_node_id next) {
    const kerf_node_id first = sequence(g, pattern, next);
    while (!ends_sequence(*pattern)) pattern = atom_end(pattern);
    return *pattern == '|' ? kerf_grammar_either(g, first, kerf_grammar_byte_regex(g, pattern + 1, next)) : first;
}
