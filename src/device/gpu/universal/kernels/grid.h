/* What the host hands to the universal kernels. C and the kernels' language both read this file, so it includes nothing
   and has no enums. */
#ifndef KERF_DEVICE_GPU_UNIVERSAL_KERNELS_GRID_H
#define KERF_DEVICE_GPU_UNIVERSAL_KERNELS_GRID_H

/* NOLINTBEGIN(modernize-macro-to-enum) */
#define KERF_GRID_TILE 32             /* rows of a matrix that lie together, and columns of a block of activations */
#define KERF_GRID_PAGE 32             /* positions of a KV page */
#define KERF_GRID_SEGMENT 128         /* positions that attention sums together */
#define KERF_GRID_STRIPES 16          /* that attention on a gathered cache deals its positions to */
#define KERF_GRID_CARRY 7             /* rows that can wait in a slot */
#define KERF_GRID_PARTIALS (8u << 20) /* floats of attention's partial results */
#define KERF_GRID_COLD 1u             /* marks the address of a cold expert */
#define KERF_GRID_SHARES 256u

/* A step's table is words: a header, a record for each row, and then what those two point to by word index. */
#define KERF_STEP_ROWS 0
#define KERF_STEP_SPANS 1 /* the records of the spans, if the graph has states */
#define KERF_STEP_SPAN_COUNT 2
#define KERF_STEP_SEGMENTS 3 /* up to the last position of any row */
#define KERF_STEP_ANGLES 4   /* for each row, the cosines and sines of each of the graph's ropes */
#define KERF_STEP_ANGLE_COUNT 5
#define KERF_STEP_BODY_OUTPUT 6 /* epilogue: an address, then a stride */
#define KERF_STEP_BODY_STRIDE 8
#define KERF_STEP_FAULT 10      /* an address that the backend may set, for its language to report at */
#define KERF_STEP_TOKENS 12     /* body: if not 0, the address of the last draws, which stand in for the rows' tokens */
#define KERF_STEP_COLD_SHARE 14 /* the device's `cold_share` in a step of one row, and else 0 */
#define KERF_STEP_WORDS 16

#define KERF_ROW_TOKEN 0 /* in the epilogue, the row to gather */
#define KERF_ROW_POSITION 1
#define KERF_ROW_SPAN_END 2 /* the row after its span's last; in an epilogue, how many rows it pools */
#define KERF_ROW_SPAN_START 3
#define KERF_ROW_PAGES 4    /* for each cache group: word this + p / 32 is the page of a position p in sight */
#define KERF_ROW_OWN_PAGE 8 /* for each cache group: the page of the row's position */
#define KERF_ROW_TYPE 12
#define KERF_ROW_LAST_SEEN 13 /* under attention that is bidirectional */
#define KERF_ROW_ADAPTER 14   /* its address, or 0 */
#define KERF_ROW_WORDS 16

/* A kerf_span. The target gets the state after the first `settled` rows, and the others wait in it. */
#define KERF_SPAN_FIRST_ROW 0
#define KERF_SPAN_ROWS 1
#define KERF_SPAN_POSITION 2
#define KERF_SPAN_SOURCE 3
#define KERF_SPAN_REPLAY 4
#define KERF_SPAN_TARGET 5
#define KERF_SPAN_SETTLED 6
#define KERF_SPAN_SNAPSHOTS 7 /* the slots of all rows but the last; or 0 */
#define KERF_SPAN_WORDS 8

/* An adapter starts with these words for each linear node. Its matrices are packed f32, at multiples of a unit. */
#define KERF_FACTORS_RANK 0 /* 0 if it leaves the node alone */
#define KERF_FACTORS_SCALE 1
#define KERF_FACTORS_A 2
#define KERF_FACTORS_B 3
#define KERF_FACTORS_WORDS 4
#define KERF_FACTORS_UNIT 128
/* NOLINTEND(modernize-macro-to-enum) */

/* One chain's arguments: 128 bytes, which is all that Vulkan is sure to pass. Strides are in bytes. */
struct kerf_grid_args {
    uint64_t step;
    uint64_t x, y;    /* the input, and the output or a cache's pages */
    uint64_t operand; /* the epilogue op's other input or its weight; attention's partial results; a scan's `a` */
    uint64_t side;    /* a route, attention's pages, or a state's slots */
    uint64_t
        weights[4]; /* the source's own; from the third on, a gated matmul's second pair. The last may be an input. */
    uint32_t x_stride, y_stride, operand_stride, side_stride;
    float number, factor; /* the source's eps or scale, and the epilogue op's scale */
    uint32_t width;       /* of the output, or of one expert's part of it */
    uint32_t columns;     /* that a matmul reads, or that a rope rotates in each head */
    uint32_t unit;        /* columns that a block of the row kernel takes; or a head's outputs in a matmul */
    uint32_t offset;      /* of a rope's angles in a row's; a repeat's run; or the bytes of each expert's input */
    uint32_t top_k;       /* or the parts of a mean or a repeat */
    uint32_t head_dim, group, window;
};

#endif
