/* The inside of a request. */
#ifndef KERF_ENGINE_REQUEST_H
#define KERF_ENGINE_REQUEST_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <xxhash.h>

#include "engine/adapters.h"
#include "kv/sequence.h"
#include "model/constraint.h"
#include "sample/reply.h"
#include "sample/sampler.h"

typedef struct kerf_client kerf_client;

struct kerf_request {
    /* Fixed when it is submitted. */
    kerf_engine *engine;
    kerf_drafter *drafter;     /* or NULL */
    kerf_adapter *adapter;     /* held; or NULL */
    const kerf_images *images; /* likewise */
    kerf_arena arena;
    kerf_request_options options; /* its pointers lead to the request's own copies, or are NULL */
    kerf_sampling sampling;
    kerf_structure *structure; /* held; NULL if there is none */
    kerf_stops *stops;         /* held; NULL if there are none */
    kerf_ids ends;             /* the tokens that end the reply */
    uint64_t *listed;          /* a bit for each id; NULL unless `allowed_tokens` are given */
    uint32_t token_limit;      /* of the prompt and the reply together */
    atomic_bool cancelled;

    /* Owned by the step while it has `rows`, and otherwise under the scheduler's lock. Whatever is stored for a token
       before `ready` never changes again, so the reader takes it without the lock. */
    int32_t *tokens;
    float *logprobs;       /* by position; NULL unless asked for */
    kerf_token_value *top; /* options.top_logprobs for each position */
    uint32_t count;        /* of tokens */
    uint32_t wanted;       /* the next position whose logits are needed */
    uint16_t *experts;     /* by position; NULL unless asked for */
    uint32_t routed;       /* positions that have them, some perhaps of rejected drafts */
    float **image_rows;    /* for each view, what the tower gave; NULL unless it is needed */
    XXH3_state_t *hash;
    kerf_reply watcher;          /* finds stop strings as tokens are drawn, however far behind the reader is */
    kerf_constraint *constraint; /* NULL if any token may always be drawn */
    kerf_draft draft;
    uint32_t drafted_tokens, accepted_tokens;
    bool is_ahead;      /* it is in the next step's body, which was queued early */
    uint32_t ahead_row; /* its row there */
    kerf_finish finish;
    kerf_error error;

    /* Under the scheduler's lock. */
    kerf_sequence sequence;
    kerf_client *client;
    uint32_t rows; /* in the step at hand, without drafts */
    bool running;  /* it holds a sequence's pages */
    bool parked;   /* its reader is too far behind for it to get rows */
    bool is_held;  /* it came during an update or a pause, and waits for its end */
    bool sleeping; /* a thread waits on `wake` */
    bool is_due;   /* that thread has an event to read, and is in the scheduler's `due` */
    bool done;
    uint32_t ready;               /* tokens before this one have their events */
    uint32_t taken;               /* `read`, as the scheduler last saw it */
    kerf_weights_version version; /* that it runs on; it may change while the request is held */
    uint32_t cached_tokens;
    uint64_t submitted_ns, admitted_ns, first_token_ns, done_ns;
    pthread_cond_t wake;
    TAILQ_ENTRY(kerf_request) due_link;

    /* Owned by the thread that reads its events. */
    uint32_t read; /* the token of the next event */
    kerf_reply reply;
    kerf_event event;
    char logits_hash[33];
};

/* Makes a request that is not yet queued, and frees one that is not queued. */
kerf_status kerf_request_new(kerf_request **out, kerf_engine *engine, const kerf_request_options *options,
                             kerf_error *err);
void kerf_request_destroy(kerf_request *request);

/* Takes the logits of position `wanted`, which score the token after it, or choose it if it is not yet known. */
void kerf_request_consume(kerf_request *request, kerf_sampler *sampler, const float *logits);

static inline bool kerf_request_is_over(const kerf_request *r) {
    return r->finish != KERF_FINISH_NONE || r->error.status != KERF_OK;
}

/* One past the last position that the model must run for the tokens known so far. */
static inline uint32_t kerf_request_end(const kerf_request *r) { return KERF_MIN(r->count, r->token_limit - 1); }

/* What the sampler needs to draw the token at `position`, but for the mask of a structure. */
kerf_draw kerf_request_draw(const kerf_request *request, uint32_t position);

/* Whether this token ends the reply, in which case it has no text. */
static inline bool kerf_request_ends_at(const kerf_request *request, int32_t token) {
    for (size_t i = 0; i < request->ends.count; i++)
        if (request->ends.ids[i] == token) return true;
    return false;
}

#endif
