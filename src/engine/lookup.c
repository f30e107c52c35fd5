#include "engine/lookup.h"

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

bool kerf_lookup_init(kerf_lookup *lookup, uint32_t token_limit) {
    size_t slots = 1;
    while (slots < KERF_MIN((size_t)token_limit * SLOTS_A_TOKEN, SLOT_LIMIT)) slots *= 2;
    *lookup = (kerf_lookup){.slots = calloc(slots, sizeof *lookup->slots), .mask = (uint32_t)slots - 1};
    for (size_t i = 0; i < KERF_MATCH_CLASSES; i++) lookup->odds[i] = kerf_odds_prior(classes[i].prior);
    return lookup->slots != NULL;
}

void kerf_lookup_free(kerf_lookup *lookup) { free(lookup->slots); }

static void consider(kerf_lookup *lookup, const int32_t *tokens, uint32_t source) {
    uint32_t matched = 0;
    while (matched < KERF_MIN(source, MATCH_LIMIT) &&
           tokens[source - 1 - matched] == tokens[lookup->seen - 1 - matched])
        matched++;
    if (matched < SHORTEST || matched <= lookup->matched) return;
    lookup->source = source;
    lookup->matched = matched;
}

static void index_end(kerf_lookup *lookup, const int32_t *tokens, bool searches) {
    uint64_t hash = 0;
    for (uint32_t n = 1, indexed = SHORTEST; n <= KERF_MIN(lookup->seen, LONGEST); n++) {
        hash = kerf_mix64(hash ^ (uint32_t)tokens[lookup->seen - n]);
        if (n < indexed) continue;
        uint32_t *slot = &lookup->slots[hash & lookup->mask];
        if (searches && *slot < lookup->seen) consider(lookup, tokens, *slot);
        *slot = lookup->seen;
        indexed *= 2;
    }
}

void kerf_lookup_follow(kerf_lookup *lookup, const int32_t *tokens, uint32_t count, uint32_t prompt_count) {
    while (lookup->seen < count) {
        if (lookup->matched) {
            const bool right = tokens[lookup->source++] == tokens[lookup->seen];
            kerf_odds_observe(&lookup->odds[class_of(lookup->matched)], right);
            lookup->matched = right ? lookup->matched + 1 : 0;
        }
        lookup->seen++;
        index_end(lookup, tokens, lookup->seen >= prompt_count && lookup->matched < MATCH_LIMIT);
    }
}

void kerf_lookup_draft(const kerf_lookup *lookup, int32_t *tokens, kerf_offer *offer) {
    if (!lookup->matched) offer->length = 0;
    float chance = 1;
    /* A copy that overtakes the end reads what it wrote, and so continues a short cycle. */
    for (uint32_t i = 0; i < offer->length; i++) {
        tokens[lookup->seen + i] = tokens[lookup->source + i];
        offer->chances[i] = chance *= lookup->odds[class_of(lookup->matched + i)].rate;
    }
}
