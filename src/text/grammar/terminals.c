/* Ready-made parts of a grammar: white space, JSON strings, and free text that avoids a tag. */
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

kerf_node_id kerf_grammar_punctuation(kerf_grammar *g, uint8_t byte, kerf_node_id next) {
    return kerf_grammar_range(g, byte, byte, kerf_grammar_blank(g, next), KERF_DEAD);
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

/* The state of free text is the size of its longest suffix that starts the tag, and its node is `states` plus that
   size. Returns the node after one more byte; KERF_DEAD if that completes the tag. */
static kerf_node_id state_after(kerf_str tag, kerf_node_id states, size_t matched, unsigned byte) {
    for (size_t size = KERF_MIN(matched + 1, tag.size); size > 0; size--)
        if ((uint8_t)tag.data[size - 1] == byte && memcmp(tag.data, tag.data + matched + 1 - size, size - 1) == 0)
            return size == tag.size ? KERF_DEAD : states + (kerf_node_id)size;
    return states;
}

static kerf_node_id any_byte(kerf_grammar *g, kerf_str tag, kerf_node_id states, size_t matched) {
    kerf_node_id start = KERF_DEAD, to = state_after(tag, states, matched, 0);
    for (unsigned low = 0, byte = 1; byte <= UINT8_MAX + 1; byte++) {
        const kerf_node_id following = byte <= UINT8_MAX ? state_after(tag, states, matched, byte) : KERF_DEAD;
        if (following == to) continue;
        start = kerf_grammar_range(g, low, byte - 1, to, start);
        to = following, low = byte;
    }
    return start;
}

kerf_node_id kerf_grammar_text_without(kerf_grammar *g, const char *tag, kerf_node_id next) {
    const kerf_node_id states = (kerf_node_id)g->count, count = (kerf_node_id)KERF_MAX(strlen(tag), 1);
    for (uint32_t i = 0; i < count; i++) kerf_grammar_label(g);
    for (uint32_t i = 0; i < count && kerf_grammar_ok(g); i++)
        kerf_grammar_bind(g, states + i, kerf_grammar_either(g, any_byte(g, kerf_str_of(tag), states, i), next));
    return kerf_grammar_ok(g) ? states : KERF_DEAD;
}
