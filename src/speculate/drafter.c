#include "speculate/drafter.h"

#include <stdlib.h>

/* Only verified drafts teach the acceptance rate, so without drafts it creeps back to the prior, until one is tried. */
static const float creep = 1.0F / 512;

void kerf_drafter_close(kerf_drafter *drafter) {
    if (drafter && drafter->ops->close) drafter->ops->close(drafter);
    free(drafter);
}

bool kerf_draft_start(kerf_draft *draft, kerf_drafter *drafter, const char *cache_salt) {
    draft->acceptance = kerf_acceptance_prior(drafter->prior);
    draft->ngram = kerf_ngram_new(draft->token_limit);
    return draft->ngram && (!drafter->ops->start || drafter->ops->start(drafter, draft, cache_salt));
}

void kerf_draft_free(kerf_draft *draft, const kerf_drafter *drafter) {
    if (draft->state && drafter->ops->finish) drafter->ops->finish(draft);
    free(draft->state);
    free(draft->ngram);
}

void kerf_draft_offer(kerf_draft *draft, kerf_drafter *drafter, const kerf_draft_cost *cost) {
    kerf_proposal copy = draft->proposal;
    if (drafter->ops->offer) drafter->ops->offer(drafter, draft);
    if (drafter->ops->offer && !cost) return;
    kerf_ngram_follow(draft->ngram, draft->tokens, draft->count, draft->sequence->prompt_count);
    kerf_ngram_draft(draft->ngram, draft->tokens, &copy);
    if (!drafter->ops->offer || kerf_draft_cost_gain(cost, &copy) > kerf_draft_cost_gain(cost, &draft->proposal))
        draft->proposal = copy;
}

void kerf_draft_expect(kerf_draft *draft) {
    float chance = 1;
    for (uint32_t i = 0; i < draft->proposal.length; i++) draft->proposal.chances[i] = chance *= draft->acceptance.rate;
}

void kerf_draft_learn(kerf_drafter *drafter, kerf_draft *draft, uint32_t accepted) {
    const uint32_t tried = draft->proposal.is_copied ? 0 : KERF_MIN(accepted + 1, draft->proposal.length);
    for (uint32_t i = 0; i < tried; i++) kerf_acceptance_observe(&draft->acceptance, i < accepted);
    if (tried == 0) draft->acceptance.rate += (drafter->prior - draft->acceptance.rate) * creep;
}
