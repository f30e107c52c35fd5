#include "speculate/drafter.h"

#include <stdlib.h>

#include "base/exact_math.h"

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

static kerf_status sample_rows(kerf_drafter *drafter, kerf_draft_epilogue *run, const kerf_draft_batch *batch,
                               uint32_t round, uint32_t first, kerf_error *err) {
    kerf_sampler *sampler = batch->sampler;
    kerf_draft *const *drafts = batch->drafts + first;
    kerf_draw draws[KERF_LOGIT_ROWS];
    kerf_device_draw device_draws[KERF_LOGIT_ROWS];
    int32_t drawn[KERF_LOGIT_ROWS];
    bool delegated[KERF_LOGIT_ROWS];
    kerf_step step = {KERF_MIN(batch->count - first, KERF_LOGIT_ROWS), .drawn = drawn, .drawable = sampler->row.count,
                      .banned = sampler->banned, .banned_count = sampler->banned_count};
    sampler->change_count = 0;
    for (uint32_t i = 0; i < step.rows; i++) {
        draws[i] = drafts[i]->draw_at(drafts[i]->request, drafts[i]->count + round);
        device_draws[i] = (kerf_device_draw){.is_greedy = true};
        delegated[i] =
            drafter->executor->head->device->draws && kerf_sampler_delegate(&device_draws[i], sampler, &draws[i]);
        if (delegated[i]) step.draws = device_draws;
    }
    KERF_TRY(run(drafter, first, step, err));
    for (uint32_t i = 0; i < step.rows; i++) {
        if (!delegated[i]) {
            const bool is_finite = kerf_sampler_load(sampler, kerf_executor_logits(drafter->executor, i));
            drawn[i] = is_finite ? kerf_sampler_draw(sampler, &draws[i]) : -1;
        }
        if ((uint32_t)drawn[i] < drafts[i]->vocabulary)
            drafts[i]->tokens[drafts[i]->count + round] = drawn[i];
        else
            drafts[i]->proposal.length = round;
    }
    return KERF_OK;
}

kerf_status kerf_drafter_sample(kerf_drafter *drafter, kerf_draft_epilogue *run, const kerf_draft_batch *batch,
                                uint32_t round, kerf_error *err) {
    const fenv_t saved = kerf_float_mode_enter();
    kerf_status status = KERF_OK;
    for (uint32_t first = 0; first < batch->count && status == KERF_OK; first += KERF_LOGIT_ROWS)
        status = sample_rows(drafter, run, batch, round, first, err);
    kerf_float_mode_leave(&saved);
    return status;
}
