/* Drafting with a network: a round draws one token of each draft, and then runs a row on it. A device that draws is
   given that row before the host has read the token, and so does not wait between rounds. */
#ifndef KERF_SPECULATE_ROUNDS_H
#define KERF_SPECULATE_ROUNDS_H

#include "speculate/drafter.h"

/* The most sequences of a step that have drafts, since each then has two rows or more. */
enum { KERF_DRAFTING_LIMIT = KERF_VERIFY_ROWS / 2 };

/* The drafts that go on to a round. Draft i had row i of the last epilogue. */
typedef struct {
    kerf_draft *const *drafts;
    uint32_t count, round;
    bool is_early; /* their last tokens are still only on the device */
} kerf_draft_round;

typedef struct {
    kerf_status (*epilogue)(kerf_drafter *drafter, kerf_step step, kerf_error *err);
    /* Runs a row for each draft, in order. It may lower the count, and so end the last drafts. */
    kerf_status (*body)(kerf_drafter *drafter, kerf_draft_round *next, kerf_error *err);
} kerf_draft_network;

/* Writes the batch's drafts. The network's last body has the state for draft i in its row `rows[i]`. The first round is
   timed from `start_ns`, or not at all if that is 0.

   Tokens are drawn with the request's own settings and random numbers, so that logits which nearly agree with the
   model's mostly give the model's token. A draft that gets no token ends there. */
kerf_status kerf_draft_rounds_run(kerf_drafter *drafter, const kerf_draft_network *network,
                                  const kerf_draft_batch *batch, const uint32_t *rows, uint64_t start_ns,
                                  kerf_error *err);

#endif
