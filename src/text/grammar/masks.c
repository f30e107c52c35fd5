#include "text/grammar/masks.h"

#define MIXED UINT32_MAX /* in place of a state, where characters lead to different ones */

/* Below this many nodes, reading a subtree is quicker than finding that it needs no reading. */
enum { SMALL_SUBTREE = 24 };

/* Columns of a state's row: where each alphabet leads, and where all characters past ASCII do. */
enum { ALPHABET_COLUMN = 256, WIDE_COLUMN = ALPHABET_COLUMN + KERF_ALPHABET_COUNT };
_Static_assert((int)WIDE_COLUMN < (int)KERF_EARLEY_ROW_SIZE, "a row has these columns");

static kerf_earley_state join(kerf_earley_state a, kerf_earley_state b) {
    return a == KERF_EARLEY_UNKNOWN || a == b ? b : MIXED;
}

/* The one state reached by any byte in [low, high] and then `left` continuation bytes, or MIXED. */
static kerf_earley_state after_bytes(kerf_earley *s, kerf_earley_state from, unsigned low, unsigned high,
                                     unsigned left) {
    kerf_earley_state all = KERF_EARLEY_UNKNOWN, last = KERF_EARLEY_UNKNOWN;
    for (unsigned byte = low; byte <= high && all != MIXED; byte++) {
        const kerf_earley_state to = kerf_earley_next(s, from, (uint8_t)byte);
        if (to != last) all = join(all, left && to != KERF_EARLEY_DEAD ? after_bytes(s, to, 0x80, 0xbf, left - 1) : to);
        last = to;
    }
    return all;
}

static kerf_earley_state after_wide(kerf_earley *s, kerf_earley_state from) {
    /* UTF-8's first and second bytes, and how many follow. */
    static const uint8_t forms[][5] = {{0xc2, 0xdf, 0x80, 0xbf, 0}, {0xe0, 0xe0, 0xa0, 0xbf, 1},
                                       {0xe1, 0xec, 0x80, 0xbf, 1}, {0xed, 0xed, 0x80, 0x9f, 1},
                                       {0xee, 0xef, 0x80, 0xbf, 1}, {0xf0, 0xf0, 0x90, 0xbf, 2},
                                       {0xf1, 0xf3, 0x80, 0xbf, 2}, {0xf4, 0xf4, 0x80, 0x8f, 2}};
    kerf_earley_state all = kerf_earley_row(s, from)[WIDE_COLUMN];
    if (all) return all;
    for (size_t i = 0; i < KERF_COUNT(forms) && all != MIXED; i++) {
        const kerf_earley_state begun = after_bytes(s, from, forms[i][0], forms[i][1], 0);
        const bool is_settled = begun == MIXED || begun == KERF_EARLEY_DEAD;
        all = join(all, is_settled ? begun : after_bytes(s, begun, forms[i][2], forms[i][3], forms[i][4]));
    }
    if (s->error.status == KERF_OK) kerf_earley_row(s, from)[WIDE_COLUMN] = all;
    return all;
}

/* The one state to which all the characters of an alphabet lead, or MIXED. */
static kerf_earley_state after_alphabet(kerf_earley *s, kerf_earley_state from, const kerf_token_trie *trie,
                                        size_t alphabet) {
    if (alphabet == KERF_ALPHABET_COUNT) return MIXED;
    const kerf_token_group *group = &trie->groups[alphabet];
    kerf_earley_state all = kerf_earley_row(s, from)[ALPHABET_COLUMN + alphabet];
    if (all) return all;
    for (size_t i = 0; i < group->ascii_count && all != MIXED; i++)
        all = join(all, kerf_earley_next(s, from, group->ascii[i]));
    if (group->is_wide && all != MIXED) all = join(all, after_wide(s, from));
    if (s->error.status == KERF_OK) kerf_earley_row(s, from)[ALPHABET_COLUMN + alphabet] = all;
    return all;
}

/* The length up to which a group's tokens pass, and past which none does; -1 if length does not decide. */
static int passing_length(kerf_earley *s, kerf_earley_state state, const kerf_token_trie *trie, size_t alphabet) {
    for (int length = 0; length < trie->groups[alphabet].longest; length++) {
        const kerf_earley_state next = after_alphabet(s, state, trie, alphabet);
        if (next == MIXED) return -1;
        if (next == KERF_EARLEY_DEAD) return length;
        if (next == state) break;
        state = next;
    }
    return KERF_ALPHABET_LENGTH;
}

/* Lists the starts and ends of the ranges of a group's `ids` that pass. Returns how many tokens they hold. */
static size_t walk(kerf_list *ranges, kerf_earley *s, kerf_earley_state state, const kerf_token_trie *trie,
                   size_t alphabet) {
    const kerf_token_group *group = &trie->groups[alphabet];
    const kerf_trie_node *nodes = group->nodes;
    const bool has_alphabet = alphabet < KERF_ALPHABET_COUNT;
    kerf_earley_state path[KERF_TRIE_TOKEN_LIMIT + 1];
    path[0] = state;
    size_t passed = 0;
    uint32_t from = 0;
    for (uint32_t i = 0; i < group->node_count;) {
        const kerf_trie_node node = nodes[i];
        const kerf_earley_state next = path[node.depth] = kerf_earley_next(s, path[node.depth - 1], node.byte);
        if (next != KERF_EARLEY_DEAD) {
            const bool all_pass = has_alphabet && node.skip - i > SMALL_SUBTREE &&
                                  passing_length(s, next, trie, alphabet) == KERF_ALPHABET_LENGTH;
            i = all_pass ? node.skip : i + 1;
            continue;
        }
        if (from < node.first) {
            kerf_list_push(ranges, from);
            kerf_list_push(ranges, node.first);
            passed += node.first - from;
        }
        i = node.skip;
        from = nodes[i].first;
    }
    kerf_list_push(ranges, from);
    kerf_list_push(ranges, group->id_count);
    return passed + group->id_count - from;
}

static void flip(uint64_t *bits, const int32_t *ids, uint32_t from, uint32_t to) {
    for (uint32_t i = from; i < to; i++) bits[(uint32_t)ids[i] / 64] ^= UINT64_C(1) << (uint32_t)ids[i] % 64;
}

static void allow_group(uint64_t *restrict bits, const kerf_token_trie *trie, size_t alphabet, int length) {
    const size_t count = trie->size / 64;
    const uint64_t *restrict group = trie->groups[alphabet].bits;
    const uint64_t *restrict fitting = length == KERF_ALPHABET_LENGTH ? group : trie->up_to + length * count;
    for (size_t i = 0; i < count; i++) bits[i] |= group[i] & fitting[i];
}

static void allow_symbol(uint64_t *bits, kerf_earley *s, kerf_earley_state state, unsigned symbol, uint32_t id) {
    const uint64_t fits = kerf_earley_step(s, state, symbol, NULL) != KERF_EARLEY_DEAD;
    bits[id / 64] = (bits[id / 64] & ~(UINT64_C(1) << id % 64)) | fits << id % 64;
}

void kerf_mask_compute(uint64_t *bits, kerf_earley *s, kerf_earley_state state, const kerf_token_trie *trie,
                       const kerf_markers *markers, kerf_list *ranges) {
    memset(bits, 0, trie->size / 8);
    for (size_t a = 0; a <= KERF_ALPHABET_COUNT; a++) {
        const kerf_token_group *group = &trie->groups[a];
        const int length = passing_length(s, state, trie, a);
        if (length > 0) allow_group(bits, trie, a, length);
        if (length >= 0) continue;
        ranges->count = ranges->failed = 0;
        const bool most_pass = 2 * walk(ranges, s, state, trie, a) > group->id_count;
        if (ranges->failed) {
            (void)kerf_fail_memory(&s->error);
            return;
        }
        if (most_pass) allow_group(bits, trie, a, KERF_ALPHABET_LENGTH);
        for (size_t i = 0; i < ranges->count; i += 2) {
            const uint32_t *range = ranges->items + i;
            if (most_pass)
                flip(bits, group->ids, i ? range[-1] : 0, range[0]);
            else
                flip(bits, group->ids, range[0], range[1]);
        }
    }
    for (uint32_t i = 0; i < markers->count; i++)
        allow_symbol(bits, s, state, KERF_SYMBOL_MARKER + i, (uint32_t)markers->ids[i]);
    for (uint32_t i = 0; i < trie->end_count; i++)
        if ((size_t)trie->ends[i] < trie->size) allow_symbol(bits, s, state, KERF_SYMBOL_END, (uint32_t)trie->ends[i]);
}
