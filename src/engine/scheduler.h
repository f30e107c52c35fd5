/* Which rows make up each step, and which thread runs it.

   Requests stand in one list, oldest first, and those that run hold pages. Clients share the sequences: a free one goes
   to the client that has the fewest, which may also take one from a client that has two more. Clients take turns to be
   served first in the prompt chunk. When pages run out a request gives up its own and waits again. The pools hold a
   whole context, so the oldest request whose events are being read always makes progress. */
#ifndef KERF_ENGINE_SCHEDULER_H
#define KERF_ENGINE_SCHEDULER_H

#include "engine/request.h"
#include "executor/routes.h"

/* The scheduler's record of all requests that have one `client` option. */
struct kerf_client {
    uint64_t id;
    uint32_t requests, running; /* the record is free while it has no requests */
    uint64_t turn;              /* the client with the lowest is served prompt rows first */
    uint64_t passed_over;       /* none of its requests starts until this many steps have run */
};

/* Whether a step's body is queued before the tokens of the step before it are read: see lookahead.c. */
typedef struct {
    bool is_queued;   /* this step's body was queued early, so no request joins it and it has no drafts */
    bool is_possible; /* nothing but the next step's drafts may keep this step from queueing that one's body */
    bool is_allowed;  /* nor do those */
    bool was_sure;    /* the step before had drafts to verify, or knew that this one would have none */
    /* A moving average of the draft tokens that a sequence is expected to have accepted, in the other steps. Queueing a
       step early skips its drafts, so it is done only while this is small. */
    float expected_draft_gain;
} kerf_lookahead;

/* The step being made or run. It belongs to the driver, the one thread that runs steps. */
typedef struct {
    kerf_request **requests;
    kerf_span *spans;    /* one for each request */
    kerf_draft **drafts; /* likewise, for the drafter */
    int32_t *tokens;
    uint32_t count, rows;
    uint32_t most_rows;   /* that this step may have */
    uint32_t prompt_rows; /* of requests that have more than one row to go */
    kerf_client *leader;  /* the client that was served first in the prompt chunk; may be NULL */
    bool owes_deep;       /* deep requests were left out for those prompts */
    bool may_draft;
    uint32_t drafted; /* rows of drafts */
    kerf_run runs[1 + KERF_DRAFT_LIMIT];
    uint32_t run_count; /* 0 unless several sequences are verified */
    kerf_draft_cost draft_cost;
    kerf_lookahead lookahead;
    kerf_sampler sampler;
    kerf_routes routes;
    bool has_images; /* some of its rows are an image's */
    struct {
        kerf_view_job *jobs;
        int32_t *tokens; /* that the body looks up */
        float *input;    /* one of the body's */
    } images;
} kerf_batch;

struct kerf_scheduler {
    kerf_engine *engine;
    uint32_t chunk;         /* the most prompt rows of a step. kerf_check lowers it. */
    uint32_t deep_position; /* from which a request that decodes takes turns with prompts */
    kerf_arena arena;
    kerf_batch batch;
    kerf_stop_table stops;
    pthread_mutex_t lock; /* guards the rest, and is not held while a step runs */
    kerf_kv kv;
    kerf_request **requests;
    uint32_t count, running, capacity;
    kerf_client *clients; /* as many as `capacity`, of which `client_count` have been used */
    uint32_t client_count;
    uint64_t turns;
    bool driven;                    /* some thread is running a step */
    uint32_t sleepers;              /* threads that wait for it */
    TAILQ_HEAD(, kerf_request) due; /* requests whose threads are yet to be woken for an event */
    bool holds;                     /* new requests are held, and no other is parked */
    pthread_cond_t stepped;         /* for the thread that waits for the others to end */
    kerf_error fault;               /* a device's failure, after which no step runs */
    kerf_engine_stats stats;
};

kerf_status kerf_scheduler_new(kerf_scheduler **out, kerf_engine *engine, kerf_error *err);
void kerf_scheduler_free(kerf_scheduler *scheduler);

kerf_status kerf_scheduler_add(kerf_scheduler *scheduler, kerf_request *request, kerf_error *err);

/* Holds all later requests, and drives steps until the others have ended; with `cancels`, it cancels them. The executor
   is then the caller's, until kerf_scheduler_let_go. It fails if the device has. One thread at a time may call these.
 */
kerf_status kerf_scheduler_hold(kerf_scheduler *scheduler, bool cancels, kerf_error *err);
void kerf_scheduler_let_go(kerf_scheduler *scheduler);

/* Between those two: all requests fail with this from now on. */
void kerf_scheduler_fail(kerf_scheduler *scheduler, const kerf_error *fault);

typedef struct {
    uint32_t ready;
    bool done;
} kerf_request_state;

/* Drives steps, or sleeps while another thread does, until the request is done or `ready` passes `read`, or until
   `deadline_ns` on kerf_now_ns's clock. */
kerf_request_state kerf_scheduler_await(kerf_scheduler *scheduler, kerf_request *request, uint32_t read,
                                        uint64_t deadline_ns);

/* The request's state now, without running a step or sleeping. */
kerf_request_state kerf_scheduler_peek(kerf_scheduler *scheduler, kerf_request *request);

/* Under the lock: the request gives up its sequence and its pages, if it runs. */
void kerf_batch_release(kerf_scheduler *scheduler, kerf_request *request);

/* Under the lock: fills the batch, taking pages for its rows. */
void kerf_batch_fill(kerf_scheduler *scheduler);

/* Appends the next rows of the request, whose pages it holds. */
void kerf_batch_add_span(kerf_batch *batch, kerf_request *request, uint32_t rows);

/* Without the lock: runs the batch, and gives each request its logits. It fails only if the device does. */
kerf_status kerf_batch_run(kerf_batch *batch, kerf_engine *engine, kerf_error *err);

/* Under the lock, once the batch is filled: takes what pages it can for the longest drafts. */
void kerf_drafts_reserve(kerf_scheduler *scheduler);

/* Without the lock: makes the drafts, and adds their rows to the batch. It fails only if a device does. */
kerf_status kerf_drafts_add(kerf_batch *batch, kerf_engine *engine, kerf_error *err);

/* Without the lock, just after any batch has run and been sampled: shows it to a drafter that follows the model. */
kerf_status kerf_drafts_follow(kerf_batch *batch, kerf_drafter *drafter, kerf_error *err);

/* Under the lock, once the request's sequence has advanced by `rows`: counts, and gives back the pages left over. */
void kerf_drafts_settle(kerf_scheduler *scheduler, kerf_request *request, uint32_t rows);

/* Under the lock, once the step's rows are chosen. With `others_wait`, a request could join the next step. */
void kerf_lookahead_begin(kerf_scheduler *scheduler, bool is_queued, bool others_wait);

/* Sees the drafts that were chosen. If the body is already queued it drops them, and makes way for the next step's. */
void kerf_lookahead_weigh(kerf_batch *batch, kerf_proposal *const *proposals);

/* Runs the epilogue on rows of `requests`. If the device draws them all, it may queue the next body. */
kerf_status kerf_lookahead_run_epilogue(kerf_batch *batch, kerf_executor *executor, kerf_mode mode, kerf_step step,
                                        kerf_request *const *requests, bool draws_all, kerf_error *err);

#endif
