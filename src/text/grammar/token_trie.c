#include "text/grammar/token_trie.h"

#include <stdlib.h>

/* A token is in the first group that spells it. Each text is pairs of a first and a last character. No alphabet has
   what ends a JSON string, and only the last two have what may start a tag. */
static const struct {
    const char *ranges;
    bool is_wide;
    uint8_t longest; /* each character costs a bounded string one state, and a wide one several */
} alphabets[KERF_ALPHABET_COUNT] = {
    {"az", false, KERF_ALPHABET_LENGTH},
    {"azAZ", false, KERF_ALPHABET_LENGTH},
    {"azAZ09__", false, KERF_ALPHABET_LENGTH},
    {"azAZ  ", false, KERF_ALPHABET_LENGTH},
    {"azAZ  ", true, 12},
    {" !#;=Z]~", false, KERF_ALPHABET_LENGTH},
    {" !#[]~", false, KERF_ALPHABET_LENGTH},
    {" !#[]~", true, 12},
};

typedef struct {
    const char *text;
    uint16_t size, group;
    int32_t id;
} sorted_token;

static int compare_entries(const void *left, const void *right) {
    const sorted_token *a = left, *b = right;
    if (a->group != b->group) return a->group - b->group;
    return kerf_str_compare((kerf_str){a->text, a->size}, (kerf_str){b->text, b->size});
}

/* `spelled_by` gets a bit for each alphabet that has the character; 128 stands for all past ASCII. */
static void list_alphabets(uint8_t *spelled_by, kerf_token_group *groups) {
    for (size_t a = 0; a < KERF_ALPHABET_COUNT; a++) {
        kerf_token_group *group = &groups[a];
        for (const char *range = alphabets[a].ranges; *range; range += 2) {
            for (uint8_t c = (uint8_t)range[0]; c <= (uint8_t)range[1]; c++) {
                group->ascii[group->ascii_count++] = c;
                spelled_by[c] |= 1 << a;
            }
        }
        group->is_wide = alphabets[a].is_wide;
        spelled_by[128] |= group->is_wide << a;
    }
}

static uint16_t group_of(size_t *length, kerf_str text, const uint8_t *spelled_by) {
    unsigned fitting = UINT8_MAX;
    for (size_t at = 0; at < text.size; ++*length) {
        const int32_t code = kerf_utf8_next(text, &at);
        fitting &= code < 0 ? 0 : spelled_by[KERF_MIN(code, 128)];
    }
    uint16_t a = 0;
    while (a < KERF_ALPHABET_COUNT && !(fitting >> a & 1 && *length <= alphabets[a].longest)) a++;
    return a;
}

/* `entries` has the group's tokens, sorted by their bytes. */
static bool build_trie(kerf_token_group *group, const sorted_token *entries, size_t word_count) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < group->id_count; i++) bytes += entries[i].size;
    kerf_trie_node *nodes = group->nodes = malloc((bytes + 1) * sizeof *nodes);
    group->ids = malloc((group->id_count + 1) * sizeof *group->ids);
    group->bits = calloc(word_count, sizeof *group->bits);
    if (!nodes || !group->ids || !group->bits) return false;

    uint32_t path[KERF_TRIE_TOKEN_LIMIT] = {0}, depth = 0, count = 0; /* the nodes of the token before */
    for (uint32_t i = 0; i < group->id_count; i++) {
        const sorted_token *token = &entries[i];
        uint32_t shared = 0;
        while (shared < KERF_MIN(depth, token->size) && token->text[shared] == token[-1].text[shared]) shared++;
        while (depth > shared) nodes[path[--depth]].skip = count;
        for (; depth < token->size; depth++) {
            path[depth] = count++;
            nodes[path[depth]] = (kerf_trie_node){(uint8_t)token->text[depth], depth + 1, 0, i};
        }
        group->ids[i] = token->id;
        group->bits[token->id / 64] |= UINT64_C(1) << token->id % 64;
    }
    while (depth > 0) nodes[path[--depth]].skip = count;
    nodes[count] = (kerf_trie_node){.first = group->id_count};
    group->node_count = count;
    return true;
}

bool kerf_token_trie_is_end(const kerf_token_trie *trie, int32_t id) {
    return kerf_ids_have(trie->ends, trie->end_count, id);
}

kerf_str kerf_token_trie_bytes(const kerf_token_trie *trie, int32_t id) {
    const kerf_str text = kerf_tokenizer_bytes(trie->tokenizer, id);
    const bool is_text = text.size <= KERF_TRIE_TOKEN_LIMIT && !kerf_tokenizer_is_control(trie->tokenizer, id) &&
                         !kerf_token_trie_is_end(trie, id);
    return is_text ? text : kerf_str_of("");
}

static bool arrange(kerf_token_trie *trie, sorted_token *entries) {
    const size_t word_count = trie->size / 64;
    uint8_t spelled_by[129] = {0};
    list_alphabets(spelled_by, trie->groups);
    size_t count = 0;
    for (int32_t id = 0; id < (int32_t)kerf_tokenizer_size(trie->tokenizer); id++) {
        const kerf_str text = kerf_token_trie_bytes(trie, id);
        if (text.size == 0) continue;
        size_t length = 0;
        entries[count] = (sorted_token){text.data, (uint16_t)text.size, group_of(&length, text, spelled_by), id};
        kerf_token_group *group = &trie->groups[entries[count++].group];
        group->id_count++;
        group->longest = KERF_MAX(group->longest, length);
        if (length <= KERF_ALPHABET_LENGTH) trie->up_to[length * word_count + id / 64] |= UINT64_C(1) << id % 64;
    }
    for (size_t i = 0; i < KERF_ALPHABET_LENGTH * word_count; i++) trie->up_to[i + word_count] |= trie->up_to[i];
    qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t a = 0; a <= KERF_ALPHABET_COUNT; entries += trie->groups[a++].id_count)
        if (!build_trie(&trie->groups[a], entries, word_count)) return false;
    return true;
}

kerf_status kerf_token_trie_init(kerf_token_trie *trie, const kerf_tokenizer *tokenizer, const int32_t *ends,
                                 uint32_t end_count, kerf_error *err) {
    *trie = (kerf_token_trie){.tokenizer = tokenizer,
                              .ends = ends,
                              .end_count = end_count,
                              .size = kerf_round_up(kerf_tokenizer_size(tokenizer) + 1, 64)};
    trie->up_to = calloc((KERF_ALPHABET_LENGTH + 1) * (trie->size / 64), sizeof *trie->up_to);
    sorted_token *entries = calloc(trie->size, sizeof *entries);
    const bool built = trie->up_to && entries && arrange(trie, entries);
    free(entries);
    return built ? KERF_OK : kerf_fail_memory(err);
}

void kerf_token_trie_free(kerf_token_trie *trie) {
    for (size_t a = 0; a <= KERF_ALPHABET_COUNT; a++) {
        free(trie->groups[a].nodes);
        free(trie->groups[a].ids);
        free(trie->groups[a].bits);
    }
    free(trie->up_to);
    *trie = (kerf_token_trie){0};
}
