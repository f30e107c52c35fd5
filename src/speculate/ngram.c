#include "speculate/ngram.h"

#include <stdlib.h>
#include <string.h>

/* The n-grams of 2, 4 and 8 tokens are indexed. A slot keeps one position, so a collision only loses a guess. */
enum { SHORTEST = 2, LONGEST = 8, SLOTS_A_TOKEN = 8, LEAST_SLOTS = 1 << 12, SLOT_LIMIT = 1 << 20, MATCH_LIMIT = 32 };

static const struct {
    uint32_t matched;
    float prior;
} classes[KERF_MATCH_CLASSES] = {{SHORTEST, 0.2F}, {3, 0.3F},   {4, 0.45F},          {6, 0.6F},
                                 {10, 0.75F},      {16, 0.85F}, {MATCH_LIMIT, 0.92F}};

static size_t class_of(uint32_t matched) {
    size_t found = 0;
    while (found + 1 < KERF_MATCH_CLASSES && classes[found + 1].matched <= matched) found++;
    return found;
}

static uint32_t slots_for(uint32_t tokens) {
    uint32_t slots = LEAST_SLOTS;
    while (slots < KERF_MIN((size_t)tokens * SLOTS_A_TOKEN, SLOT_LIMIT)) slots *= 2;
    return slots;
}

kerf_ngram *kerf_ngram_new(uint32_t token_limit) {
    kerf_ngram *ngram = malloc(sizeof *ngram + slots_for(token_limit) * sizeof *ngram->slots);
    if (!ngram) return NULL;
    memset(ngram, 0, sizeof *ngram);
    for (size_t i = 0; i < KERF_MATCH_CLASSES; i++) ngram->acceptance[i] = kerf_acceptance_prior(classes[i].prior);
    return ngram;
}

static void consider(kerf_ngram *ngram, const int32_t *tokens, uint32_t source) {
    uint32_t matched = 0;
    while (matched < KERF_MIN(source, MATCH_LIMIT) && tokens[source - 1 - matched] == tokens[ngram->seen - 1 - matched])
        matched++;
    if (matched < SHORTEST || matched <= ngram->matched) return;
    ngram->source = source;
    ngram->matched = matched;
}

static void index_end(kerf_ngram *ngram, const int32_t *tokens, bool searches) {
    uint64_t hash = 0;
    for (uint32_t n = 1, indexed = SHORTEST; n <= KERF_MIN(ngram->seen, LONGEST); n++) {
        hash = kerf_mix64(hash ^ (uint32_t)tokens[ngram->seen - n]);
        if (n < indexed) continue;
        uint32_t *slot = &ngram->slots[hash & ngram->mask];
        if (searches && *slot < ngram->seen) consider(ngram, tokens, *slot);
        *slot = ngram->seen;
        indexed *= 2;
    }
}

/* Hashes scatter, so a few hundred tokens would make a table for the whole context resident. It therefore uses only as
   much of its memory as `count` tokens need, and takes in the earlier ones again when that doubles. */
static void grow(kerf_ngram *ngram, const int32_t *tokens, uint32_t count) {
    const uint32_t slots = slots_for(count), seen = ngram->seen;
    if (slots - 1 <= ngram->mask) return;
    ngram->mask = slots - 1;
    memset(ngram->slots, 0, slots * sizeof *ngram->slots);
    for (ngram->seen = 0; ngram->seen < seen;) ngram->seen++, index_end(ngram, tokens, false);
}

void kerf_ngram_follow(kerf_ngram *ngram, const int32_t *tokens, uint32_t count, uint32_t prompt_count) {
    grow(ngram, tokens, count);
    while (ngram->seen < count) {
        if (ngram->matched) {
            const bool right = tokens[ngram->source++] == tokens[ngram->seen];
            kerf_acceptance_observe(&ngram->acceptance[class_of(ngram->matched)], right);
            ngram->matched = right ? ngram->matched + 1 : 0;
        }
        const uint32_t token = (uint32_t)tokens[ngram->seen++];
        uint64_t *word = &ngram->occurred[token / 64 % KERF_OCCURRED_WORDS];
        ngram->ends_with_new = !(*word >> token % 64 & 1);
        *word |= (uint64_t)1 << token % 64;
        index_end(ngram, tokens, ngram->seen >= prompt_count && ngram->matched < MATCH_LIMIT);
    }
}

void kerf_ngram_draft(const kerf_ngram *ngram, int32_t *tokens, kerf_proposal *proposal) {
    proposal->is_copied = true;
    if (!ngram->matched) proposal->length = 0;
    float chance = 1;
    /* A copy that overtakes the end reads what it wrote, and so continues a short cycle. */
    for (uint32_t i = 0; i < proposal->length; i++) {
        tokens[ngram->seen + i] = tokens[ngram->source + i];
        proposal->chances[i] = chance *= ngram->acceptance[class_of(ngram->matched + i)].rate;
    }
}
