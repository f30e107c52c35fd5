#include "speculate/rounds.h"

#include "base/exact_math.h"
#include "base/os/clock.h"

/* The longest drafts come first, so those that go on keep their rows. */
typedef struct {
    kerf_drafter *drafter;
    const kerf_draft_network *network;
    kerf_sampler *sampler;
    uint32_t count, round;
    kerf_draft *drafts[KERF_DRAFTING_LIMIT];
    uint32_t rows[KERF_DRAFTING_LIMIT]; /* in the last body */
    kerf_draw draws[KERF_DRAFTING_LIMIT];
    kerf_device_draw device_draws[KERF_DRAFTING_LIMIT];
    bool delegated[KERF_DRAFTING_LIMIT];
    int32_t drawn[KERF_DRAFTING_LIMIT];
} rounds;

/* Returns how many of the round's draws the device can make. */
static uint32_t delegate(rounds *r) {
    uint32_t count = 0, masks = 0;
    r->sampler->change_count = 0;
    for (uint32_t i = 0; i < r->count; i++) {
        r->draws[i] = r->drafts[i]->draw_at(r->drafts[i]->request, r->drafts[i]->count + r->round);
        r->device_draws[i] = (kerf_device_draw){.is_greedy = true};
        r->delegated[i] = r->drafter->executor->head->device->draws &&
                          (!r->draws[i].listed || masks++ < KERF_MASK_LIMIT) &&
                          kerf_sampler_delegate(&r->device_draws[i], r->sampler, &r->draws[i]);
        count += r->delegated[i];
    }
    return count;
}

/* A draft that has ended may still have a row, for the sake of those after it. Any token will do there. */
static void take_token(rounds *r, uint32_t i) {
    kerf_draft *draft = r->drafts[i];
    int32_t token = -1;
    if (r->delegated[i])
        token = r->drawn[i];
    else if (kerf_sampler_load(r->sampler, kerf_executor_logits(r->drafter->executor, i)))
        token = kerf_sampler_draw(r->sampler, &r->draws[i]);
    const bool is_token = (uint32_t)token < draft->vocabulary;
    draft->tokens[draft->count + r->round] = is_token ? token : 0;
    if (!is_token) draft->proposal.length = KERF_MIN(draft->proposal.length, r->round);
}

static kerf_draft_round next_round(const rounds *r, bool is_early) {
    kerf_draft_round next = {r->drafts, r->count, r->round + 1, is_early};
    while (next.count > 0 && r->drafts[next.count - 1]->proposal.length <= next.round) next.count--;
    return next;
}

/* Draws the round's tokens. If `next` then `is_early`, its body has been queued. */
static kerf_status draw(kerf_draft_round *next, rounds *r, kerf_error *err) {
    kerf_device *device = r->drafter->executor->head->device;
    const uint32_t delegated = delegate(r);
    *next = next_round(r, delegated == r->count && device->ops->wait);
    next->is_early &= next->count > 0;
    const kerf_step step = {r->count,
                            .gather = r->rows,
                            .draws = delegated ? r->device_draws : NULL,
                            .drawn = r->drawn,
                            .drawable = r->sampler->row.count,
                            .banned = r->sampler->banned,
                            .banned_count = r->sampler->banned_count,
                            .never_waits = next->is_early};
    KERF_TRY(r->network->epilogue(r->drafter, step, err));
    if (next->is_early) {
        KERF_TRY(r->network->body(r->drafter, next, err));
        KERF_TRY(device->ops->wait(device, &step, err));
    }
    for (uint32_t i = 0; i < r->count; i++) take_token(r, i);
    if (!next->is_early) *next = next_round(r, false);
    return KERF_OK;
}

static kerf_status run(rounds *r, const kerf_draft_batch *batch, uint64_t start_ns, kerf_error *err) {
    while (r->count > 0) {
        kerf_draft_round next;
        KERF_TRY(draw(&next, r, err));
        const uint64_t now = kerf_now_ns();
        if (start_ns) kerf_draft_cost_observe_round(batch->cost, batch->count, now - start_ns);
        start_ns = now;
        if (!next.is_early && next.count > 0) KERF_TRY(r->network->body(r->drafter, &next, err));
        for (uint32_t i = next.count; i < r->count; i++)
            r->drafts[i]->proposal.length = KERF_MIN(r->drafts[i]->proposal.length, next.round);
        r->count = next.count, r->round = next.round;
        for (uint32_t i = 0; i < r->count; i++) r->rows[i] = i;
    }
    return KERF_OK;
}

kerf_status kerf_draft_rounds_run(kerf_drafter *drafter, const kerf_draft_network *network,
                                  const kerf_draft_batch *batch, const uint32_t *rows, uint64_t start_ns,
                                  kerf_error *err) {
    rounds r = {drafter, network, .sampler = batch->sampler};
    for (uint32_t length = KERF_DRAFT_LIMIT; length > 0; length--)
        for (uint32_t i = 0; i < batch->count; i++)
            if (batch->drafts[i]->proposal.length == length)
                r.drafts[r.count] = batch->drafts[i], r.rows[r.count++] = rows[i];
    const fenv_t saved = kerf_float_mode_enter();
    const kerf_status status = run(&r, batch, start_ns, err);
    kerf_float_mode_leave(&saved);
    return status;
}
