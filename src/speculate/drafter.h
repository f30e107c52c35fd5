/* A drafter guesses the tokens that follow a sequence. Its guesses decide how far a step gets, and never what the reply
   is. Before a step the engine calls `offer` and then `propose`; after it, `follow` and then `accept`.

   Every drafter can copy from the sequence's n-grams. Its ops add a network, and those of the plainest are all NULL. */
#ifndef KERF_SPECULATE_DRAFTER_H
#define KERF_SPECULATE_DRAFTER_H

#include "executor/executor.h"
#include "model/model.h"
#include "sample/sampler.h"
#include "speculate/ngram.h"

/* One sequence, as its drafter sees it. */
typedef struct {
    int32_t *tokens; /* the draft is written after the first `count` */
    uint32_t count, token_limit;
    uint32_t vocabulary;
    const kerf_sequence *sequence; /* its pages in the model's executor */
    /* How the model's token at a position will be drawn. */
    kerf_draw (*draw_at)(const void *request, uint32_t position);
    const void *request;
    kerf_proposal proposal; /* in the step at hand */
    uint32_t kept_rows;     /* for `follow`: how many of its span's rows the step kept */
    kerf_ngram *ngram;
    kerf_acceptance acceptance; /* of the network's tokens */
    void *state;                /* the drafter's */
} kerf_draft;

/* The sequences of one step. */
typedef struct {
    kerf_draft *const *drafts;
    uint32_t count;
    const kerf_span *spans; /* for `follow`: the rows that each sequence ran */
    kerf_draft_cost *cost;  /* is told how long a round of drafting takes */
    kerf_sampler *sampler;  /* the model's */
} kerf_draft_batch;

typedef struct kerf_drafter kerf_drafter;

/* Any may be NULL. `start`, `release` and `finish` may come during a step of other sequences. */
typedef struct {
    /* Sets `draft->state` to memory from malloc, which kerf_draft_free frees. False if memory ran out. */
    bool (*start)(kerf_drafter *drafter, kerf_draft *draft, const char *cache_salt);
    /* Shortens the proposal to what it could draft, and sets its chances. */
    void (*offer)(kerf_drafter *drafter, kerf_draft *draft);
    /* Drafts the lengths that were chosen, or fewer tokens. It fails only if a device does. */
    kerf_status (*propose)(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err);
    /* Sees every step of the model, with or without drafts, before any other runs. */
    kerf_status (*follow)(kerf_drafter *drafter, const kerf_draft_batch *batch, kerf_error *err);
    /* The first `accepted` tokens of the proposal were right. */
    void (*accept)(kerf_drafter *drafter, kerf_draft *draft, uint32_t accepted);
    /* The sequence has given up its pages, for now or for good. */
    void (*release)(kerf_drafter *drafter, kerf_draft *draft);
    void (*finish)(kerf_draft *draft); /* before its state is freed, even if `start` failed */
    void (*clear_cache)(kerf_drafter *drafter);
    /* The bytes of weights that drafting one token reads, once the model's executor is prepared. */
    uint64_t (*round_bytes)(const kerf_drafter *drafter);
    void (*close)(kerf_drafter *drafter); /* before it is freed */
} kerf_drafter_ops;

/* The start of each kind's struct, which is from malloc. */
struct kerf_drafter {
    const kerf_drafter_ops *ops;
    kerf_executor *executor; /* where it drafts, its own or the model's; NULL if it needs no device */
    const kerf_guest *guest; /* its graph on the model's executor; or NULL */
    uint32_t page_overlap;   /* tokens past a page of the model's that its contents depend on */
    bool is_optional;        /* a head that no one asked for, which gives way if memory is short */
    float prior;             /* how often a token is taken to be right, before one has been tried */
};

/* Opens the drafter that the `draft` option names, for an executor that has the model and is not yet prepared. `*out`
   is NULL for no drafts. The caller closes it even on failure, as with each kind's own opening. */
kerf_status kerf_drafter_open(kerf_drafter **out, kerf_executor *executor, const kerf_model *model,
                              const kerf_engine_options *options, kerf_error *err);

/* Accepts NULL. */
void kerf_drafter_close(kerf_drafter *drafter);

/* Completes a draft that has its sequence's fields. False if memory ran out; free it either way. */
bool kerf_draft_start(kerf_draft *draft, kerf_drafter *drafter, const char *cache_salt);
void kerf_draft_free(kerf_draft *draft, const kerf_drafter *drafter);

/* Shortens the proposal and sets its chances: the network's, or a copy if `cost` expects more of that. With no `cost`,
   a drafter that has a network always uses it. */
void kerf_draft_offer(kerf_draft *draft, kerf_drafter *drafter, const kerf_draft_cost *cost);

/* After that: whether the sequence will have no draft one token later, whatever that token is. */
static inline bool kerf_draft_is_ruled_out_next(const kerf_draft *draft, const kerf_drafter *drafter) {
    return drafter && !drafter->ops->offer && draft->ngram->seen == draft->count && draft->ngram->ends_with_new;
}

/* The rest is for drafters that run a network, one round for each token. */

/* Sets the proposal's chances from the sequence's acceptance rate. */
void kerf_draft_expect(kerf_draft *draft);

/* An `accept` that only updates that rate. */
void kerf_draft_learn(kerf_drafter *drafter, kerf_draft *draft, uint32_t accepted);

#endif
