/* An arithmetic: all that a device decides about the bits of its results. It is chosen before a graph is lowered, and
   docs/internals/arithmetic.md states each one's contract. */
#ifndef KERF_CIRCUIT_ARITHMETIC_H
#define KERF_CIRCUIT_ARITHMETIC_H

#include "checkpoint/weight.h"
#include "circuit/ops.h"

/* How a device holds weights. Matrices are packed, and vectors lie as kerf_weight_read gives them. */
typedef struct {
    uint32_t tile_rows; /* are packed together */
    bool packs_tables;  /* as it does matrices */
    size_t (*bytes)(const kerf_weight *weight);
    /* Where the packed tile that starts at `row` lies. If weights are uploaded, tiles must lie in order, and this is
       also the size of any number of first rows. */
    size_t (*offset)(const kerf_weight *weight, size_t row);
    /* Packs `count` rows, at most a tile's, over whatever an earlier call left there. Threads may pack at once. */
    kerf_status (*pack)(uint8_t *tile, const kerf_weight *weight, const uint8_t *rows, uint32_t count, kerf_error *err);
    bool (*holds)(kerf_dtype type); /* whether the layout and the kernels give exactly the type's values */
} kerf_weight_layout;

typedef struct {
    char name[32];         /* with its contract's version; it goes into system_fingerprint */
    const char *rule_file; /* the shipped rules, such as "rules/cpu.toml" */
    kerf_weight_layout weights;
    kerf_format (*input_format)(kerf_dtype type); /* of the activations that a type of weights multiplies */
    /* A matmul's input that no norm bounds is stored divided by 2 to this power, so that it stays in range. */
    uint8_t headroom_bits[KERF_FORMAT_COUNT];
    kerf_format attention_format; /* of what self_attention reads */
    bool matmul_adds_lora;        /* lora_shrink and lora_expand precede linear nodes; else a lora node follows each */
    size_t (*row_bytes)(kerf_format format, uint32_t width);
    void (*widen)(float *out, const void *row, kerf_format format, uint32_t width); /* a stored row, to f32 */
} kerf_arithmetic;

#endif
