/* What the host hands to kernels. Both the C compiler and NVRTC read this file, so it includes nothing. */
#ifndef KERF_DEVICE_CUDA_KERNELS_ARGS_H
#define KERF_DEVICE_CUDA_KERNELS_ARGS_H

enum {
    KERF_CUDA_PANEL = 8,         /* rows of a matrix that lie together */
    KERF_CUDA_UNIT = 64,         /* columns of a panel that lie together */
    KERF_CUDA_PAGE = 32,         /* positions of a KV page */
    KERF_CUDA_ROW_BLOCK = 128,   /* the most rows of one sequence that a block takes together */
    KERF_CUDA_GROUPS = 4,        /* cache groups */
    KERF_CUDA_CHAINS = 4,        /* of one launch */
    KERF_CUDA_PROLOGUE = 4,      /* the index of its prologue's first chain */
    KERF_CUDA_CARRY = 7,         /* rows that can wait in a slot */
    KERF_CUDA_TOP = 128,         /* ids whose logits a draw can report */
    KERF_CUDA_ADAPTER_ROWS = 16, /* of one adapter, that a block takes together */
    KERF_CUDA_RANK_GROUP = 16,   /* an adapter's ranks are padded to whole groups */
    KERF_CUDA_RANK_LIMIT = 1024,
    KERF_CUDA_LORA_SPLITS = 16, /* the most parts that a sum of Ax is made in */
    KERF_CUDA_ALL = -1,
    KERF_CUDA_PROLOGUE_THREADS = 256,
    KERF_CUDA_BARRIER_BYTES = 256,     /* after a ring's stages */
    KERF_CUDA_PREFETCHES = 8,          /* matrices of one launch */
    KERF_CUDA_LETTER_BYTES = 18 << 10, /* that a block of attention can post */
    KERF_CUDA_PARTIAL_HEAD = 4,        /* floats before a partial's outputs: its highest score, its sum, and padding */
};

typedef unsigned long long kerf_cuda_address;

typedef struct {
    kerf_cuda_address address, stride;
} kerf_cuda_rows;

/* A step's table is this, then its rows, and then words that the two point to by index from the table's start. */
typedef struct {
    unsigned rows, row_block_count;
    unsigned first_read;                        /* no one reads the hidden states of earlier rows */
    unsigned row_blocks;                        /* each row block's first row, and at the end `rows` */
    unsigned spans, span_count;                 /* only if the graph has states */
    unsigned runs;                              /* each run's first span, and at the end the span after its last */
    unsigned draws, drawable;                   /* epilogue: a draw for each row, and the ids that can be drawn */
    unsigned adapter_tiles, adapter_tile_count; /* only if some row has an adapter */
    unsigned adapted_inputs;                    /* set by the card: linear nodes below this number have their input */
    unsigned has_nan;                           /* set by the card if it sets any row's */
    kerf_cuda_address tokens;                   /* body: if not 0, the last draws, which stand in for the rows' own */
    kerf_cuda_rows body_output;                 /* epilogue */
} kerf_cuda_step;

typedef struct {
    unsigned token; /* in the epilogue, the row to gather */
    unsigned position;
    unsigned span;
    unsigned span_rows; /* in the epilogue, how many rows to pool */
    unsigned type;
    unsigned span_position;            /* keys before this one were written by earlier steps */
    unsigned page[KERF_CUDA_GROUPS];   /* that holds `position` */
    int pages[KERF_CUDA_GROUPS];       /* word pages[g] + p / KERF_CUDA_PAGE is the page of a position p in sight */
    unsigned has_nan;                  /* set by the card when it stores NaN in the row's keys or values */
    unsigned rope_position, last_seen; /* as kerf_row_rope_position and kerf_row_last_seen */
} kerf_cuda_row;

/* A kerf_span. The target gets the state after the first `settled` rows, and the others wait in it. */
typedef struct {
    unsigned first_row, rows, position;
    unsigned source, replay, target, settled;
    unsigned snapshots; /* the slots of all rows but the last, or 0 */
} kerf_cuda_span;

/* The part of a step that one launch on a state does: a run, a span of the step, and a row of the span. Each may be
   KERF_CUDA_ALL. */
typedef struct {
    int run, span, row;
} kerf_cuda_scope;

/* An adapter's factors for one linear node, in bf16. Ranks are padded with zeros to `groups`, which is 0 if it leaves
   the node alone, and the other side of each matrix to whole units. */
typedef struct {
    kerf_cuda_address a, b;
    unsigned groups;
    float scale;
} kerf_cuda_factors;

/* Rows of a step that have one adapter, or none. Past `count`, the first is repeated. */
typedef struct {
    kerf_cuda_address factors; /* for each linear node; or 0 */
    unsigned count;
    unsigned rows[KERF_CUDA_ADAPTER_ROWS];
} kerf_cuda_adapter_tile;

/* A kerf_device_draw. */
typedef struct {
    unsigned is_greedy, top_k;
    float scale;
    double top_p, below_highest;
    unsigned long long random;
    kerf_cuda_address mask; /* a bit for each id that it may draw; or 0 for all */
    kerf_cuda_address changes;
    unsigned change_count, is_given, is_scored, given, top_count;
    unsigned top_found; /* 0; the card counts there */
} kerf_cuda_draw;

/* A kerf_logit_change. While it applies, the card keeps the logit in place of `bias`. */
typedef struct {
    unsigned id;
    float divisor, penalty, bias;
} kerf_cuda_change;

/* A kerf_device_scores. */
typedef struct {
    unsigned long long mass;
    float highest, logit;
    struct {
        unsigned id;
        float logit;
    } top[KERF_CUDA_TOP];
} kerf_cuda_scores;

/* The addresses and numbers of a kerf_chain. */
typedef struct {
    kerf_cuda_address matrices[2]; /* the second is a gated matmul's */
    kerf_cuda_address vectors[2];  /* each matrix's bias; or a norm's gain and bias; or RoPE's frequencies */
    kerf_cuda_rows in, operand;    /* the operand is the epilogue op's other input, or its weight with a stride of 0 */
    kerf_cuda_rows deltas[2];      /* what adapters add to each matrix's outputs */
    kerf_cuda_rows past;           /* attention's cache, or a state's slots */
    kerf_cuda_rows route;          /* of the experts' matmul or sum */
    kerf_cuda_rows out;            /* a cache's stride is from page to page */
    float number, factor;          /* the source's (eps, gain or attention's scale), and the epilogue op's */
    unsigned cache_group;
} kerf_cuda_chain_args;

/* For k from `first` to `end`, a matrix's piece k * leap % pieces is asked for. With `expert_bytes`, its pieces are
   those of the chosen experts, by turns. */
typedef struct {
    kerf_cuda_address address, expert_bytes;
    unsigned pieces, leap, first, end;
} kerf_cuda_prefetch;

typedef struct {
    unsigned count, piece_bytes, choices;
    unsigned pause; /* a block's cycles between two pieces */
    kerf_cuda_prefetch matrices[KERF_CUDA_PREFETCHES];
} kerf_cuda_prefetches;

typedef struct {
    kerf_cuda_address step;
    kerf_cuda_address stamp; /* gets the time at which the launch before this one ended */
    kerf_cuda_address partials, arrivals, mailboxes;
    kerf_cuda_address codes, code_scales; /* a matmul's input, once it is rounded to E4M3 */
    unsigned partial_tiles;               /* that `partials` holds for each head of each row */
    unsigned count; /* a service's, a draw's logits, or with adapters the first linear node's number */
    kerf_cuda_scope scope;
    unsigned is_in_tail;      /* a matmul's: it serves only hidden states */
    kerf_cuda_rows inputs[2]; /* the second and third of an op that has several, such as a scan */
    kerf_cuda_chain_args chains[KERF_CUDA_PROLOGUE + KERF_CUDA_CHAINS];
    kerf_cuda_prefetches prefetches;
} kerf_cuda_args;

#endif
