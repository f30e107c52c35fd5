#include "text/tokenizer/bpe.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/tokenizer/pattern.h"

enum { NONE = -1 };
enum { FIRST_WINDOW = 1 << 14, WINDOW_GROWTH = 4, OVERLAP_SHARE = 8 };

/* The word is a linked list of these. One that its left neighbour has absorbed has the id NONE. */
typedef struct kerf_symbol {
    int32_t id, previous, next;
    uint32_t start, end;
} symbol;

/* A merge of `left` with its neighbour. It is stale once that pair no longer ends at `end`. */
typedef struct kerf_candidate {
    uint32_t rank;
    int32_t left, result;
    uint32_t end;
} candidate;

kerf_status kerf_id_list_push(kerf_id_list *list, int32_t id, kerf_error *err) {
    if (!KERF_RESERVE(list->ids, list->capacity, list->count + 1)) return kerf_fail_memory(err);
    list->ids[list->count++] = id;
    return KERF_OK;
}

/* A higher score has a lower rank, and equal scores have equal ranks. */
static uint32_t rank_of_score(double score) {
    const float value = score == 0 ? 0 : (float)score;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return signbit(value) ? bits : INT32_MAX - bits;
}

kerf_status kerf_bpe_rank_by_score(kerf_bpe *bpe, const double *scores, kerf_error *err) {
    bpe->ranks = calloc(bpe->vocab.count, sizeof *bpe->ranks);
    if (!bpe->ranks) return kerf_fail_memory(err);
    for (size_t id = 0; id < bpe->vocab.count; id++) bpe->ranks[id] = rank_of_score(scores[id]);
    return KERF_OK;
}

void kerf_bpe_find_bytes(kerf_bpe *bpe) {
    for (unsigned byte = 0; byte < KERF_COUNT(bpe->byte_ids); byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->byte_ids[byte] = kerf_vocab_find(&bpe->vocab, kerf_str_of(name));
    }
}

void kerf_bpe_scratch_free(kerf_bpe_scratch *scratch) {
    free(scratch->symbols);
    free(scratch->heap);
}

static bool goes_first(candidate a, candidate b) { return a.rank != b.rank ? a.rank < b.rank : a.left < b.left; }

static void heap_push(kerf_bpe_scratch *scratch, candidate item) {
    size_t at = scratch->heap_count++;
    for (; at > 0 && goes_first(item, scratch->heap[(at - 1) / 2]); at = (at - 1) / 2)
        scratch->heap[at] = scratch->heap[(at - 1) / 2];
    scratch->heap[at] = item;
}

static candidate heap_pop(kerf_bpe_scratch *scratch) {
    candidate *heap = scratch->heap;
    const candidate top = heap[0], last = heap[--scratch->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < scratch->heap_count; at = child, child = 2 * at + 1) {
        if (child + 1 < scratch->heap_count && goes_first(heap[child + 1], heap[child])) child++;
        if (!goes_first(heap[child], last)) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

/* Control tokens come only from matching added tokens, which is where users' text is told apart. */
static bool is_ordinary(const kerf_bpe *bpe, int32_t id) { return id != NONE && !bpe->vocab.tokens[id].control; }

static void push_candidate(const kerf_bpe *bpe, kerf_str word, int32_t at, kerf_bpe_scratch *scratch) {
    if (at == NONE || scratch->symbols[at].next == NONE) return;
    const symbol *left = &scratch->symbols[at], *right = &scratch->symbols[left->next];
    if (bpe->ranks) {
        const int32_t id = kerf_vocab_find(&bpe->vocab, kerf_str_cut(word, left->start, right->end));
        if (is_ordinary(bpe, id)) heap_push(scratch, (candidate){bpe->ranks[id], at, id, right->end});
        return;
    }
    const kerf_merge *merge = kerf_vocab_merge(&bpe->vocab, left->id, right->id);
    if (merge && is_ordinary(bpe, merge->result))
        heap_push(scratch, (candidate){merge->rank, at, merge->result, right->end});
}

static void add_symbol(kerf_bpe_scratch *scratch, int32_t id, size_t start, size_t end) {
    const int32_t at = (int32_t)scratch->symbol_count++;
    scratch->symbols[at] = (symbol){id, at - 1, NONE, (uint32_t)start, (uint32_t)end};
    if (at > 0) scratch->symbols[at - 1].next = at;
}

bool kerf_bpe_falls_back(const kerf_bpe *bpe, kerf_str text) {
    for (size_t i = 0; i < text.size; i++)
        if (bpe->byte_ids[(uint8_t)text.data[i]] == NONE) return false;
    return bpe->byte_fallback;
}

static void add_characters(const kerf_bpe *bpe, kerf_str word, kerf_bpe_scratch *scratch) {
    bool after_unknown = false;
    for (size_t start = 0, end = 0; start < word.size; start = end) {
        kerf_utf8_next(word, &end);
        const kerf_str character = kerf_str_cut(word, start, end);
        const int32_t id = kerf_vocab_find(&bpe->vocab, character);
        const bool fuses = after_unknown && bpe->fuse_unknown;
        after_unknown = false;
        if (is_ordinary(bpe, id)) {
            add_symbol(scratch, id, start, end);
        } else if (kerf_bpe_falls_back(bpe, character)) {
            for (size_t i = start; i < end; i++) add_symbol(scratch, bpe->byte_ids[(uint8_t)word.data[i]], i, i + 1);
        } else if (bpe->unknown != NONE) {
            if (!fuses) add_symbol(scratch, bpe->unknown, start, end);
            after_unknown = true;
        }
    }
}

static void merge_all(const kerf_bpe *bpe, kerf_str word, kerf_bpe_scratch *scratch) {
    symbol *symbols = scratch->symbols;
    for (size_t at = 0; at < scratch->symbol_count; at++) push_candidate(bpe, word, (int32_t)at, scratch);
    while (scratch->heap_count) {
        const candidate best = heap_pop(scratch);
        symbol *left = &symbols[best.left];
        if (left->id == NONE || left->next == NONE || symbols[left->next].end != best.end) continue;
        symbols[left->next].id = NONE;
        *left = (symbol){best.result, left->previous, symbols[left->next].next, left->start, best.end};
        if (left->next != NONE) symbols[left->next].previous = best.left;
        push_candidate(bpe, word, left->previous, scratch);
        push_candidate(bpe, word, best.left, scratch);
    }
}

static kerf_status merge_part(const kerf_bpe *bpe, kerf_str part, kerf_bpe_scratch *scratch, kerf_error *err) {
    if (part.size > scratch->symbol_capacity) { /* growing it would double it */
        kerf_bpe_scratch_free(scratch);
        *scratch = (kerf_bpe_scratch){0};
    }
    /* The heap starts with fewer than n candidates, and each of fewer than n merges takes one and pushes two. */
    if (!KERF_RESERVE(scratch->symbols, scratch->symbol_capacity, part.size) ||
        !KERF_RESERVE(scratch->heap, scratch->heap_capacity, 2 * part.size))
        return kerf_fail_memory(err);
    scratch->symbol_count = 0;
    add_characters(bpe, part, scratch);
    merge_all(bpe, part, scratch);
    return KERF_OK;
}

/* The last token that starts a character, no later than `limit`. The first token always starts one. */
static size_t find_restart(const kerf_bpe_scratch *scratch, kerf_str part, size_t limit) {
    size_t restart = 0;
    for (size_t at = 0; at < scratch->symbol_count && scratch->symbols[at].start <= limit; at++)
        if (scratch->symbols[at].id != NONE && kerf_utf8_is_boundary(part, scratch->symbols[at].start)) restart = at;
    return restart;
}

/* A list of tokens is a word's encoding exactly if every two neighbours, encoded alone, give the same two tokens. So a
   window may start at any token of the window before it, provided that it yields the same token there. `*joined` is
   false if one did not, or made no progress. */
static kerf_status encode_in_windows(bool *joined, kerf_id_list *out, const kerf_bpe *bpe, kerf_str word, size_t window,
                                     size_t enough, kerf_bpe_scratch *scratch, kerf_error *err) {
    symbol shared = {.id = NONE};
    for (*joined = false;;) {
        size_t size = KERF_MIN(window, word.size);
        while (!kerf_utf8_is_boundary(word, size)) size--;
        KERF_TRY(merge_part(bpe, kerf_str_cut(word, 0, size), scratch, err));
        const symbol *symbols = scratch->symbols;
        if (shared.id != NONE && (symbols[0].id != shared.id || symbols[0].end != shared.end - shared.start))
            return KERF_OK;
        const bool is_last = size == word.size;
        const size_t restart =
            is_last ? scratch->symbol_count : find_restart(scratch, word, size - size / OVERLAP_SHARE);
        for (size_t at = 0; at < restart; at++)
            if (symbols[at].id != NONE) KERF_TRY(kerf_id_list_push(out, symbols[at].id, err));
        *joined = is_last || (enough && out->count > enough);
        if (*joined || restart == 0) return KERF_OK;
        shared = symbols[restart];
        word = kerf_str_cut(word, shared.start, word.size);
    }
}

kerf_status kerf_bpe_encode(kerf_id_list *out, const kerf_bpe *bpe, kerf_str word, size_t enough,
                            kerf_bpe_scratch *scratch, kerf_error *err) {
    const int32_t whole = bpe->ignore_merges ? kerf_vocab_find(&bpe->vocab, word) : NONE;
    if (is_ordinary(bpe, whole)) return kerf_id_list_push(out, whole, err);
    if (!enough && word.size > KERF_WORD_SIZE_LIMIT) return kerf_fail_long_word(KERF_WORD_SIZE_LIMIT, err);
    const size_t count = out->count, limit = kerf_word_limit(enough);
    bool joined = false;
    for (size_t window = FIRST_WINDOW; !joined; window *= WINDOW_GROWTH) {
        if (KERF_MIN(window, word.size) > limit) return kerf_fail_long_word(limit, err);
        out->count = count;
        KERF_TRY(encode_in_windows(&joined, out, bpe, word, window, enough, scratch, err));
    }
    return KERF_OK;
}
