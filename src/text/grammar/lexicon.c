#include "text/grammar/lexicon.h"

#include <stdlib.h>

typedef struct {
    const char *text;
    uint32_t size;
    int32_t id;
} entry;

static int compare_entries(const void *left, const void *right) {
    const entry *a = left, *b = right;
    const int order = memcmp(a->text, b->text, KERF_MIN(a->size, b->size));
    return order ? order : (int)a->size - (int)b->size;
}

static uint8_t plain_characters(kerf_slice text) {
    uint8_t count = 0;
    for (size_t at = 0; at < text.size; count++) {
        const int32_t code = kerf_utf8_next(text, &at);
        if (code < ' ' || code == '"' || code == '\\' || code == '<') return KERF_NOT_PLAIN;
    }
    return count;
}

static bool build_trie(kerf_trie *trie, entry *entries, uint32_t count) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < count; i++) bytes += entries[i].size;
    trie->nodes = malloc((bytes + 1) * sizeof *trie->nodes);
    trie->ids = malloc((count + 1) * sizeof *trie->ids);
    if (!trie->nodes || !trie->ids) return false;
    qsort(entries, count, sizeof *entries, compare_entries);

    uint32_t path[KERF_LEXICON_TOKEN_LIMIT] = {0}, depth = 0; /* the nodes of the token before */
    for (uint32_t i = 0; i < count; i++) {
        const entry *token = &entries[i];
        uint32_t shared = 0;
        while (shared < KERF_MIN(depth, token->size) && token->text[shared] == token[-1].text[shared]) shared++;
        while (depth > shared) trie->nodes[path[--depth]].skip = trie->count;
        for (; depth < token->size; depth++) {
            const uint8_t byte = (uint8_t)token->text[depth],
                          before = depth ? trie->nodes[path[depth - 1]].characters : 0;
            path[depth] = trie->count++;
            trie->nodes[path[depth]] = (kerf_trie_node){byte, depth + 1, before + ((byte & 0xc0) != 0x80), 0, i};
        }
        trie->ids[i] = token->id;
    }
    while (depth > 0) trie->nodes[path[--depth]].skip = trie->count;
    trie->nodes[trie->count] = (kerf_trie_node){.first = count};
    return true;
}

bool kerf_lexicon_is_end(const kerf_lexicon *lexicon, int32_t id) {
    for (uint32_t i = 0; i < lexicon->end_count; i++)
        if (lexicon->ends[i] == id) return true;
    return false;
}

/* Plain tokens fill `entries` from the front, and the rest from the back. */
static bool arrange(kerf_lexicon *lexicon, entry *entries, uint32_t count) {
    uint32_t plain = 0, rest = count;
    memset(lexicon->characters, KERF_NOT_PLAIN, lexicon->size);
    for (int32_t id = 0; id < (int32_t)count; id++) {
        const kerf_slice text = kerf_tokenizer_bytes(lexicon->tokenizer, id);
        if (text.size == 0 || text.size > KERF_LEXICON_TOKEN_LIMIT ||
            kerf_tokenizer_is_control(lexicon->tokenizer, id) || kerf_lexicon_is_end(lexicon, id))
            continue;
        lexicon->characters[id] = plain_characters(text);
        entries[lexicon->characters[id] == KERF_NOT_PLAIN ? --rest : plain++] =
            (entry){text.data, (uint32_t)text.size, id};
    }
    return build_trie(&lexicon->plain, entries, plain) && build_trie(&lexicon->rest, entries + rest, count - rest);
}

kerf_status kerf_lexicon_init(kerf_lexicon *lexicon, const kerf_tokenizer *tokenizer, const int32_t *ends,
                              uint32_t end_count, kerf_error *err) {
    const uint32_t count = kerf_tokenizer_size(tokenizer);
    *lexicon = (kerf_lexicon){.tokenizer = tokenizer,
                              .ends = ends,
                              .end_count = end_count,
                              .size = kerf_round_up(count + 1, KERF_LEXICON_BLOCK)};
    lexicon->characters = malloc(lexicon->size);
    entry *entries = calloc(lexicon->size, sizeof *entries);
    const bool built = lexicon->characters && entries && arrange(lexicon, entries, count);
    free(entries);
    return built ? KERF_OK : kerf_fail_memory(err);
}

void kerf_lexicon_free(kerf_lexicon *lexicon) {
    void *const arrays[] = {lexicon->characters, lexicon->plain.nodes, lexicon->plain.ids, lexicon->rest.nodes,
                            lexicon->rest.ids};
    for (size_t i = 0; i < KERF_COUNT(arrays); i++) free(arrays[i]);
    *lexicon = (kerf_lexicon){0};
}
