#include "text/reply/mark.h"

enum { SHORT_LIMIT = 64 };

static const struct {
    const char *text;
    size_t least, most;
} wildcards[KERF_WILDCARD_NONE] = {
    [KERF_WILDCARD_NAME] = {"{name}", 1, KERF_TOOL_NAME_LIMIT},
    [KERF_WILDCARD_TOOL] = {"{tool}", 1, KERF_TOOL_NAME_LIMIT},
    [KERF_WILDCARD_KEY] = {"{key}", 1, KERF_TOOL_NAME_LIMIT},
    [KERF_WILDCARD_TYPE] = {"{type}", 1, SHORT_LIMIT},
    [KERF_WILDCARD_ID] = {"{id}", 0, SHORT_LIMIT},
    [KERF_WILDCARD_NUMBER] = {"{number}", 1, SHORT_LIMIT},
    [KERF_WILDCARD_ANY] = {"{any}", 0, SHORT_LIMIT},
    [KERF_WILDCARD_LOOKAHEAD] = {"{.}", 0, 0},
};

kerf_wildcard kerf_wildcard_take(const char **pattern) {
    for (size_t i = 0; **pattern == '{' && i < KERF_WILDCARD_NONE; i++) {
        const size_t size = strlen(wildcards[i].text);
        if (strncmp(*pattern, wildcards[i].text, size) != 0) continue;
        *pattern += size;
        return (kerf_wildcard)i;
    }
    return KERF_WILDCARD_NONE;
}

static bool takes(kerf_wildcard wildcard, char byte) {
    switch (wildcard) {
    case KERF_WILDCARD_KEY: return kerf_is_key_byte(byte);
    case KERF_WILDCARD_NUMBER: return byte >= '0' && byte <= '9';
    case KERF_WILDCARD_ANY: return byte != '\n' && byte != '<';
    default: return kerf_is_name_byte(byte);
    }
}

typedef struct {
    kerf_str text;
    kerf_match_kind at_end; /* of a pattern that the text ends inside */
    const kerf_tools *tools;
    kerf_match match;
} matching;

static kerf_match_kind match_from(matching *m, const char *pattern, size_t at);

/* A wildcard takes as few bytes as it can, but a name that {any} follows is whole. */
static kerf_match_kind match_wildcard(matching *m, kerf_wildcard wildcard, const char *rest, size_t start) {
    const char *following = rest;
    const bool is_whole = kerf_wildcard_take(&following) == KERF_WILDCARD_ANY;
    for (size_t at = start; at - start <= wildcards[wildcard].most; at++) {
        if (at == m->text.size) return m->at_end;
        const bool goes_on = takes(wildcard, m->text.data[at]);
        if (at - start >= wildcards[wildcard].least && !(is_whole && goes_on)) {
            const kerf_str taken = kerf_str_cut(m->text, start, at);
            const kerf_match_kind kind = match_from(m, rest, at);
            if (kind != KERF_MATCH_NONE && (wildcard != KERF_WILDCARD_TOOL || kerf_tools_find(m->tools, taken))) {
                if (wildcard <= KERF_WILDCARD_KEY) m->match.name = taken;
                if (wildcard == KERF_WILDCARD_TYPE) m->match.type = taken;
                return kind;
            }
        }
        if (!goes_on) break;
    }
    return KERF_MATCH_NONE;
}

static kerf_match_kind match_from(matching *m, const char *pattern, size_t at) {
    for (bool skips = false;; at++) {
        for (; kerf_is_blank(*pattern); pattern++) skips = true;
        if (!*pattern) break;
        if (skips) at = kerf_skip_blanks(m->text, at);
        const kerf_wildcard wildcard = kerf_wildcard_take(&pattern);
        if (wildcard == KERF_WILDCARD_LOOKAHEAD) {
            const kerf_match_kind kind = match_from(m, pattern, at);
            m->match.size = at;
            return kind;
        }
        if (wildcard != KERF_WILDCARD_NONE) return match_wildcard(m, wildcard, pattern, at);
        if (at == m->text.size) return m->at_end;
        if (m->text.data[at] != *pattern) return KERF_MATCH_NONE;
        skips = *pattern++ == '{'; /* JSON may be indented */
    }
    m->match.size = at;
    return KERF_MATCH_FULL;
}

kerf_match kerf_mark_match(const char *pattern, kerf_str text, bool is_last, const kerf_tools *tools) {
    while (kerf_is_blank(*pattern)) pattern++;
    matching m = {.text = text, .at_end = is_last ? KERF_MATCH_NONE : KERF_MATCH_PARTIAL, .tools = tools};
    m.match.kind = *pattern ? match_from(&m, pattern, 0) : KERF_MATCH_NONE;
    return m.match;
}
