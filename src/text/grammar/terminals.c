/* Ready-made parts of a grammar: white space, JSON strings, and free text that avoids a tag. */
#include <stdlib.h>

#include "text/grammar/grammar.h"

#define TAIL "[\x80-\xbf]"
/* UTF-8 past ASCII, without overlong forms and surrogates. */
#define WIDE                                                                                                     \
    "([\xc2-\xdf]|\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef]" TAIL "|\xed[\x80-\x9f]|(\xf0[\x90-\xbf]|[\xf1-\xf3]" TAIL \
    "|\xf4[\x80-\x8f])" TAIL ")" TAIL
#define HEX "[0-9a-fA-F]"
/* A surrogate comes only as half of a pair. */
#define ESCAPE "\\\\([\"\\/bfnrt]|u([0-9a-cA-CefEF]" HEX "|[dD]([0-7]|[89abAB]" HEX "{2}\\\\u[dD][c-fC-F]))" HEX "{2})"

kerf_node_id kerf_grammar_blank(kerf_grammar *g, kerf_node_id next) {
    if (!g->blank) g->blank = kerf_grammar_byte_regex(g, " |\n\n?[ \t]{0,32}|", KERF_RETURN);
    return kerf_grammar_call(g, g->blank, next);
}

kerf_node_id kerf_grammar_string_rest(kerf_grammar *g, uint32_t least, uint32_t most, kerf_node_id next) {
    if (least > most) return KERF_DEAD;
    const kerf_node_id loop = kerf_grammar_label(g);
    /* Strings share this rule, so that a state within a character has one item however many strings are open. */
    if (!g->character)
        g->character = kerf_grammar_range(g, ']', 0x7f, KERF_RETURN,
                                          kerf_grammar_byte_regex(g, "[ -!#-[]|" ESCAPE "|" WIDE, KERF_RETURN));
    const kerf_node_id one = kerf_grammar_call(g, g->character, loop);
    const kerf_node_id leave = kerf_grammar_enough(g, least, kerf_grammar_byte_regex(g, "\"", KERF_RETURN));
    kerf_grammar_bind(g, loop, kerf_grammar_either(g, kerf_grammar_again(g, least, most, one), leave));
    return kerf_grammar_call(g, loop, next);
}

/* The state of free text is its longest suffix that is a prefix of a tag, as in Aho-Corasick. */
typedef struct {
    kerf_str tags[2];
    kerf_node_id *states[2]; /* by the number of a tag's bytes that have been read */
} free_text;

/* The state after `read` and one more byte; KERF_DEAD if that completes a tag. */
static kerf_node_id state_after(const free_text *text, kerf_str read, uint8_t byte) {
    kerf_node_id longest = KERF_DEAD;
    for (size_t skipped = 0; skipped <= read.size; skipped++) {
        const size_t size = read.size - skipped;
        for (size_t t = 0; t < 2; t++) {
            const kerf_str tag = text->tags[t];
            if (size >= tag.size || (uint8_t)tag.data[size] != byte || memcmp(tag.data, read.data + skipped, size) != 0)
                continue;
            if (size + 1 == tag.size) return KERF_DEAD;
            if (!longest) longest = text->states[t][size + 1];
        }
    }
    return longest ? longest : text->states[0][0];
}

static kerf_node_id any_byte(kerf_grammar *g, const free_text *text, kerf_str read) {
    kerf_node_id start = KERF_DEAD, to = state_after(text, read, 0);
    for (unsigned low = 0, byte = 1; byte <= UINT8_MAX + 1; byte++) {
        const kerf_node_id following = byte <= UINT8_MAX ? state_after(text, read, (uint8_t)byte) : KERF_DEAD;
        if (following == to) continue;
        start = kerf_grammar_range(g, low, byte - 1, to, start);
        to = following, low = byte;
    }
    return start;
}

kerf_node_id kerf_grammar_text_without(kerf_grammar *g, const char *tag, const char *other, kerf_node_id next) {
    const size_t first_count = strlen(tag) + 1, count = first_count + strlen(other);
    kerf_node_id *states = calloc(count + 1, sizeof *states);
    if (!states) return kerf_grammar_fail(g, KERF_E_MEMORY, "out of memory");
    const free_text text = {{kerf_str_of(tag), kerf_str_of(other)}, {states, states + first_count}};
    for (size_t i = 0; i < count; i++) states[i] = kerf_grammar_label(g);
    for (size_t i = 0; i < count; i++) {
        const kerf_str read = i < first_count ? (kerf_str){tag, i} : (kerf_str){other, i - first_count};
        kerf_grammar_bind(g, states[i], kerf_grammar_either(g, any_byte(g, &text, read), next));
    }
    const kerf_node_id start = states[0];
    free(states);
    return start;
}
