/* RoPE: its settings, as configs and GGUF files spell them, and the frequencies that they give. */
#ifndef KERF_CIRCUIT_BUILDER_ROPE_H
#define KERF_CIRCUIT_BUILDER_ROPE_H

#include "circuit/graph.h"

typedef enum {
    KERF_ROPE_DEFAULT,
    KERF_ROPE_LINEAR,
    KERF_ROPE_DYNAMIC,
    KERF_ROPE_BANDED,
    KERF_ROPE_YARN,
    KERF_ROPE_LONG,
    KERF_ROPE_PROPORTIONAL,
} kerf_rope_type;

/* A number that the model's files leave out is 0. */
typedef struct {
    kerf_rope_type type;
    uint32_t pairs;
    double theta, factor, original_length, attention_factor;
    double extra_gain;                                   /* on top of the type's own */
    double low_freq_factor, high_freq_factor;            /* banded */
    double beta_fast, beta_slow, mscale, mscale_all_dim; /* yarn */
    bool truncate;
    uint32_t row_pairs, column_pairs; /* as in kerf_rope */
    uint32_t still_pairs;             /* proportional: this many, the last, do not turn */
    float short_factors[KERF_HEAD_DIM_LIMIT / 2], long_factors[KERF_HEAD_DIM_LIMIT / 2]; /* long */
} kerf_rope_settings;

/* What a circuit says of one RoPE. */
typedef struct {
    uint32_t head_dim;
    const char *kind;    /* of the layers that it serves; "" for all */
    bool local;          /* it takes no settings but its kind's, which in a GGUF file end in "_swa" */
    double partial;      /* if not 0, only the start of a head may turn, and this is a config's default share */
    double proportion;   /* if not 0, the type is proportional with this share where the files state neither */
    bool is_untruncated; /* where the files do not say whether YaRN truncates */
    bool scales_queries; /* the circuit reads the setting for that itself */
} kerf_rope_use;

/* `config` is the checkpoint's, or the one nested in it. All that the type needs is there afterwards, but for `theta`
   and `original_length`. */
kerf_status kerf_rope_read(kerf_rope_settings *out, const kerf_checkpoint *checkpoint, const kerf_json *config,
                           const kerf_rope_use *use, kerf_error *err);

/* `divisors` has one for each pair, or is NULL. `asked` is the explicit context, or 0. `context` comes in as the
   config's length, and leaves as the longest that these frequencies serve. */
kerf_status kerf_rope_compute(kerf_rope *out, uint32_t *context, kerf_arena *arena, const kerf_rope_settings *settings,
                              const float *divisors, uint32_t asked, kerf_error *err);

#endif
