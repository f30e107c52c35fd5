/* White space, strings and free text. */
#include "text/grammar/grammar.h"

#define TAIL "[\x80-\xbf]"
/* UTF-8 past ASCII, without overlong forms and surrogates. */
#define WIDE                                                                                                     \
    "([\xc2-\xdf]|\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef]" TAIL "|\xed[\x80-\x9f]|(\xf0[\x90-\xbf]|[\xf1-\xf3]" TAIL \
    "|\xf4[\x80-\x8f])" TAIL ")" TAIL
#define HEX "[0-9a-fA-F]"
/* A surrogate comes only as half of a pair. */
#define ESCAPE "\\\\([\"\\/bfnrt]|u([0-9a-cA-CefEF]" HEX "|[dD]([0-7]|[89abAB]" HEX "{2}\\\\u[dD][c-fC-F]))" HEX "{2})"

kerf_spot kerf_grammar_blank(kerf_grammar *g, kerf_spot next) {
    if (!g->blank) g->blank = kerf_grammar_pattern(g, " |\n\n?[ \t]{0,32}|", KERF_RETURN);
    return kerf_grammar_call(g, g->blank, next);
}

static kerf_spot opened(kerf_grammar *g, kerf_spot symbols, uint32_t most) {
    if (symbols == KERF_DEAD) return KERF_DEAD;
    kerf_grammar_node node = g->nodes[symbols];
    node.open = true;
    node.bound = most;
    return kerf_grammar_add(g, node);
}

/* Calls a loop over the pattern `character`, which the bytes `close` end. */
static kerf_spot characters(kerf_grammar *g, const char *character, uint32_t least, uint32_t most, const char *close,
                            kerf_spot next) {
    if (least > most) return KERF_DEAD;
    const kerf_spot loop = kerf_grammar_label(g);
    const kerf_spot one = opened(g, kerf_grammar_pattern(g, character, loop), most);
    const kerf_spot leave = kerf_grammar_enough(g, least, kerf_grammar_bytes(g, kerf_slice_of(close), KERF_RETURN));
    kerf_grammar_bind(g, loop, kerf_grammar_either(g, kerf_grammar_again(g, least, most, one), leave));
    return kerf_grammar_call(g, loop, next);
}

kerf_spot kerf_grammar_string_rest(kerf_grammar *g, uint32_t least, uint32_t most, kerf_spot next) {
    return characters(g, "[ !#-[^-\x7f]|\\]|" ESCAPE "|" WIDE, least, most, "\"", next);
}

kerf_spot kerf_grammar_bare_text(kerf_grammar *g, uint32_t least, uint32_t most, kerf_spot next) {
    return characters(g, "[\t\n -;=-\x7f]|" WIDE, least, most, "", next);
}

static bool is_unescaped_ascii(unsigned byte) { return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\'; }

typedef struct {
    kerf_spot rest;  /* of a string that already differs from every name */
    kerf_spot wide;  /* a character past ASCII, and then the rest */
    kerf_spot close; /* the quote */
} ways_out;

/* The names are sorted, and their first `depth` bytes have been read. The first character that differs from theirs is
   never an escape, which might spell the same name in another way. */
static kerf_spot differ(kerf_grammar *g, const kerf_word *names, size_t count, size_t depth, const ways_out *out) {
    size_t i = 0;
    while (i < count && names[i].text.size == depth) i++;
    const bool goes_wide = i < count && (uint8_t)names[count - 1].text.data[depth] >= 0x80;
    kerf_spot start = kerf_grammar_either(g, i > 0 ? KERF_DEAD : out->close, goes_wide ? KERF_DEAD : out->wide);
    for (unsigned byte = 0, unused_from = 0; byte <= 0x80; byte++) {
        const size_t first = i;
        while (i < count && (uint8_t)names[i].text.data[depth] == byte) i++;
        if (is_unescaped_ascii(byte) && i == first) continue;
        if (unused_from < byte) start = kerf_grammar_range(g, unused_from, byte - 1, out->rest, start);
        unused_from = byte + 1;
        if (is_unescaped_ascii(byte))
            start = kerf_grammar_range(g, byte, byte, differ(g, names + first, i - first, depth + 1, out), start);
    }
    return start;
}

kerf_spot kerf_grammar_other_string_rest(kerf_grammar *g, kerf_word *names, size_t count, kerf_spot next) {
    const kerf_spot rest = kerf_grammar_string_rest(g, 0, KERF_UNBOUNDED, next);
    if (count == 0) return rest;
    const ways_out out = {rest, kerf_grammar_pattern(g, WIDE, rest), kerf_grammar_pattern(g, "\"", next)};
    kerf_words_sort(names, count);
    return differ(g, names, count, 0, &out);
}

/* Where free text stands with respect to a tag: nothing of one has been read, or only its '<'. */
typedef struct {
    kerf_spot outside, begun;
} free_text;

/* Any byte but those of `except`. */
static kerf_spot restart(kerf_grammar *g, const char *except, free_text text) {
    kerf_spot start = kerf_grammar_range(g, '<', '<', text.begun, KERF_DEAD);
    for (unsigned low = 0, byte = 1; byte <= UINT8_MAX + 1; byte++) {
        if (byte <= UINT8_MAX && byte != '<' && !strchr(except, (int)byte)) continue;
        start = kerf_grammar_range(g, low, byte - 1, text.outside, start);
        low = byte + 1;
    }
    return start;
}

/* The tag from its second byte on, but for its last. */
static kerf_spot approach(kerf_grammar *g, const char *tag, free_text text, kerf_spot otherwise, kerf_spot next) {
    kerf_spot further = KERF_DEAD;
    for (size_t read = strlen(tag) - 1; read > 1; read--) {
        const kerf_spot astray = restart(g, (char[]){tag[read], '\0'}, text);
        const uint8_t byte = (uint8_t)tag[read];
        further = kerf_grammar_either(g, kerf_grammar_range(g, byte, byte, further, astray), next);
    }
    return kerf_grammar_range(g, (uint8_t)tag[1], (uint8_t)tag[1], further, otherwise);
}

kerf_spot kerf_grammar_text_without(kerf_grammar *g, const char *tag, const char *other, kerf_spot next) {
    const kerf_spot outside = kerf_grammar_label(g);
    const free_text text = {outside, kerf_grammar_label(g)};
    kerf_spot second = restart(g, (char[]){tag[1], other[*other != '\0'], '\0'}, text);
    if (*other) second = approach(g, other, text, second, next);
    kerf_grammar_bind(g, text.begun, kerf_grammar_either(g, approach(g, tag, text, second, next), next));
    kerf_grammar_bind(g, outside, kerf_grammar_either(g, opened(g, restart(g, "", text), KERF_UNBOUNDED), next));
    return outside;
}
