/* A step: the rows that one run of a plan works on, and where their sequences' caches and states are. */
#ifndef KERF_PLAN_STEP_H
#define KERF_PLAN_STEP_H

#include "kerf/request.h"
#include "plan/plan.h"

/* The most rows that a slot can hold besides its state, waiting to be applied. */
enum { KERF_CARRY_ROWS = 7 };

/* Whether a span of these rows is carried in a step with drafts. Longer ones have snapshots. */
static inline bool kerf_is_carried(uint32_t rows) { return rows <= 1 + KERF_CARRY_ROWS; }

/* A slot holds one sequence's part of all graph.states. Spans may share a `source` that none of them writes. */
typedef struct {
    uint32_t source; /* the state before the span; at position 0 it is not read */
    uint32_t replay; /* how many of the rows waiting in `source` to apply to that state first */
    uint32_t target; /* gets the state after the last row; it may be `source` */
    /* Two ways back from a rejected draft. If `carried`, `target` gets the state after the first row, and the others
       wait in it. Else, if there are `snapshots`, slot snapshots[i] gets the state after each row i but the last. */
    bool carried;
    const uint32_t *snapshots;
} kerf_span_slots;

/* Consecutive rows of one sequence. */
typedef struct {
    uint32_t rows;
    uint32_t position; /* of the first */
    /* For each cache group, the page of every position, by position / page_positions. Only the entries for positions
       that these rows write or see are read. Spans may share pages that none of them writes. */
    const uint32_t *pages[KERF_CACHE_GROUPS];
    kerf_span_slots slots;
    uint32_t first_read; /* no one reads the hidden states of earlier positions, so a backend may leave them out */
    uint32_t adapter;    /* the number that lora nodes find its factors under; 0 for none */
    uint32_t rope_lag;   /* how far RoPE's positions are behind the rows' own, since images took fewer of them */
    bool is_image;       /* in a `bidirectional` attention node, each row also sees the span's later rows */
} kerf_span;

/* What penalties and a bias do to one logit: it is divided by `divisor` if it is positive, and otherwise multiplied;
   then it loses `penalty` and gains `bias`, and is held to FLT_MAX after each. */
typedef struct {
    int32_t id;
    float divisor, penalty, bias;
} kerf_logit_change;

/* A draw, in the terms of the engine's sampler, whose token it must give. */
typedef struct {
    bool is_greedy;
    uint32_t top_k; /* 0 keeps all */
    float scale;    /* from logits to powers of two */
    double top_p;
    double below_highest; /* the lowest logit that min_p keeps, less the highest */
    uint64_t random;
    /* A bit for each id below the step's `drawable`, lowest first; or NULL for all. An id may be drawn if it is set in
       both. These and `changes` are read only until `submit` returns. */
    const uint64_t *allowed, *listed;
    const kerf_logit_change *changes; /* of distinct ids below `drawable`. The stored logits stay as they were. */
    uint32_t change_count;
    bool is_given, is_scored; /* the token is `given`, and not drawn; the row gets a kerf_device_scores */
    int32_t given;
    uint32_t top_count;
} kerf_device_draw;

enum {
    KERF_MASK_LIMIT = 32,        /* the most draws of a step that have `allowed` or `listed` */
    KERF_CHANGE_LIMIT = 1 << 17, /* of all a step's draws */
};

/* What a row's log-probabilities are made from. No change or mask applies to these. */
typedef struct {
    uint64_t mass;        /* of the whole vocabulary, at temperature 1 */
    float highest, logit; /* of the whole vocabulary, and of the row's token */
    kerf_token_value
        top[KERF_TOP_LOGPROBS_LIMIT]; /* the logits of the `top_count` highest drawable ids, in any order */
} kerf_device_scores;

/* Gives the rows of a node that kerf_node_is_step_input, kerf_wire_stride apart, until its next call. */
typedef struct {
    kerf_status (*rows)(const void **out, void *user, const kerf_node *node, kerf_error *err);
    void *user;
} kerf_step_inputs;

typedef struct {
    uint32_t rows;
    const int32_t *tokens;  /* body: one a row, each within the vocabulary; or NULL, as `wait` says */
    const kerf_span *spans; /* body: they cover the rows in order */
    uint32_t span_count;
    const kerf_run *runs; /* verify_batch's body: they cover the spans in order */
    uint32_t run_count;
    const uint32_t *gather; /* epilogue: for each row, its row in the body step that ran last */
    uint64_t *group_ns;     /* if not NULL, gets the time of each of the plan's groups */
    /* Epilogue, on a device that `draws`. If not NULL, each row's token is drawn from the ids below `drawable`, and
       goes to `drawn`; or -1 does, if any of the row's logits is not finite. */
    const kerf_device_draw *draws;
    int32_t *drawn;
    uint32_t drawable;
    const int32_t *banned; /* ids that no row draws. A row that has no id left draws -1. */
    uint32_t banned_count;
    const uint8_t *types;   /* body: each row's token type; or NULL for all 0 */
    const uint32_t *pooled; /* an encoder's epilogue: for each row, how many body rows from `gather`'s are pooled */
    const kerf_step_inputs *inputs; /* NULL if the graph has none */
    /* It is queued behind whatever the device is running, and the caller waits later. Only on a device that `draws`. */
    bool never_waits;
} kerf_step;

/* Memory besides the weights. It is reserved at once, and becomes resident as it is used. */
typedef struct {
    size_t arena_bytes[KERF_SECTION_COUNT]; /* the most that any plan needs */
    uint32_t pages[KERF_CACHE_GROUPS];
    uint32_t slots;
    uint32_t max_rows, context;
} kerf_workspace;

/* Fails unless the step fits the plan and the workspace, so that a backend can trust its rows, slots and runs. */
kerf_status kerf_step_check(const kerf_step *step, const kerf_plan *plan, const kerf_workspace *workspace,
                            kerf_error *err);

/* How many of a span's rows, from the first, have their state saved to a snapshot slot. */
static inline uint32_t kerf_snapshot_count(const kerf_span *span) {
    return span->slots.snapshots && !span->slots.carried ? span->rows - 1 : 0;
}

/* A cursor over a body step's rows. */
typedef struct {
    const kerf_span *span;
    uint32_t row, index; /* in the step, and in the span */
} kerf_step_row;

static inline uint32_t kerf_row_position(const kerf_step_row *at) { return at->span->position + at->index; }

static inline uint32_t kerf_row_rope_position(const kerf_step_row *at) {
    return kerf_row_position(at) - KERF_MIN(at->span->rope_lag, kerf_row_position(at));
}

/* The last position that the row sees in a `bidirectional` attention node. Its window counts from its own. */
static inline uint32_t kerf_row_last_seen(const kerf_step_row *at) {
    return at->span->is_image ? at->span->position + at->span->rows - 1 : kerf_row_position(at);
}

static inline void kerf_row_advance(kerf_step_row *at, const kerf_step *step, uint32_t rows) {
    at->row += rows, at->index += rows;
    while (at->row < step->rows && at->index >= at->span->rows) at->index -= at->span++->rows;
}

#define KERF_EACH_ROW(at, step) \
    for (kerf_step_row at = {.span = (step)->spans}; (at).row < (step)->rows; kerf_row_advance(&(at), step, 1))

#endif
