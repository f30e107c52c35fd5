/* One request whose every result is kept, so that two runs of it can be compared bit for bit. */
#ifndef KERF_TOOLS_TRIAL_H
#define KERF_TOOLS_TRIAL_H

#include "tools/inspect.h"

/* The prompt passes position 128, where attention's first segment ends, and the reply crosses into a new page. */
enum { KERF_TRIAL_PROMPT = 157, KERF_TRIAL_REPLY = 6, KERF_TRIAL_LIMIT = KERF_TRIAL_PROMPT + KERF_TRIAL_REPLY };
enum { KERF_TRIAL_OTHERS_LIMIT = 7 };

typedef struct {
    uint64_t seed; /* of the prompt and the sampler */
    uint32_t prompt, reply;
    bool scores;      /* takes the logits of the prompt too, and so cannot use the prefix cache */
    uint32_t others;  /* other requests that run beside it */
    bool joins_late;  /* when half of them have begun their replies */
    bool interrupted; /* the other half come just after its first step of the reply */
    size_t adapter;   /* which of the engine's it has, counted from 0; none if there are not that many */
    uint64_t images;  /* if not 0, the prompts have images, whose pixels follow from this */
} kerf_trial;

typedef struct {
    /* By position: a hash of the logits there, the token that follows, and the bits of its log-probability. */
    uint64_t logits[KERF_TRIAL_LIMIT];
    int32_t tokens[KERF_TRIAL_LIMIT];
    uint32_t logprobs[KERF_TRIAL_LIMIT];
    uint32_t first, end; /* the positions that have them */
    uint32_t cached_tokens, drafted_tokens, accepted_tokens;
    char logits_hash[33];
} kerf_outcome;

/* How many adapters the engine has that can be chosen by name. */
size_t kerf_trial_adapters(kerf_engine *engine);

kerf_status kerf_trial_run(kerf_outcome *out, kerf_engine *engine, const kerf_trial *trial, kerf_error *err);

/* If `outcome` is not `baseline`, or its last positions, this says where they first part and returns true. */
bool kerf_outcome_differs(char *out, size_t capacity, const kerf_outcome *outcome, const kerf_outcome *baseline);

#endif
