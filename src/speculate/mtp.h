/* Drafts from the model's own multi-token-prediction head, a guest on the device that has the epilogue.

   The head's row at position p reads the model's hidden state there and the token at p + 1. Its keys and values lie in
   the sequence's own pages, like one more layer's, and it follows each step over the rows that were kept. So a page is
   whole when it is cached, and its key covers the token after it. */
#ifndef KERF_SPECULATE_MTP_H
#define KERF_SPECULATE_MTP_H

#include "speculate/drafter.h"

/* A draft's `state`. The head's hidden state for the next token stays on the device, in the output of the body that
   followed a step, and so lasts only until the next step. */
typedef struct {
    uint64_t step;
    uint32_t row;
    uint32_t count; /* of the sequence's tokens after that step */
} kerf_mtp_state;

kerf_status kerf_mtp_open(kerf_drafter **out, kerf_executor *executor, const kerf_checkpoint *checkpoint,
                          const kerf_engine_options *options, kerf_error *err);

#endif
