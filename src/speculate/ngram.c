#include "speculate/ngram.h"

#include <stdlib.h>

/* The n-grams of 2, 4 and 8 tokens are indexed. A slot keeps one position, so a collision only loses a guess. */
enum { SHORTEST = 2, LONGEST = 8, SLOTS_A_TOKEN = 8, SLOT_LIMIT = 1 << 20, MATCH_LIMIT = 32 };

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

kerf_ngram *kerf_ngram_new(uint32_t token_limit) {
    size_t slots = 1;
    while (slots < KERF_MIN((size_t)token_limit * SLOTS_A_TOKEN, SLOT_LIMIT)) slots *= 2;
    kerf_ngram *ngram = calloc(1, sizeof *ngram + slots * sizeof *ngram->slots);
    if (!ngram) return NULL;
    ngram->mask = (uint32_t)slots - 1;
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

void kerf_ngram_follow(kerf_ngram *ngram, const int32_t *tokens, uint32_t count, uint32_t prompt_count) {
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
