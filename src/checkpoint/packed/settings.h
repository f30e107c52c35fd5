/* What a config's `quantization_config` says of how its tensors are packed. */
#ifndef KERF_CHECKPOINT_PACKED_SETTINGS_H
#define KERF_CHECKPOINT_PACKED_SETTINGS_H

#include "checkpoint/packed/packing.h"

#define KERF_SETTINGS_KEY "quantization_config"

enum {
    KERF_FORM_LIMIT = 16,
    KERF_PACKED_SIDE_LIMIT = 1 << 24, /* of each dimension, and of a group */
};

/* One way in which tensors may be quantized. A tensor has the form that its type and its scales' shape fit. */
typedef struct {
    kerf_scheme scheme;
    uint32_t bits;
    uint32_t group[2]; /* the rows and columns that share a scale; 0 for all */
    bool has_zeros;
} kerf_packed_form;

typedef struct {
    bool is_stated;      /* the config names a method that kerf knows; else tensors are linked only where they fit */
    kerf_encoding words; /* of codes that are packed in int32 */
    bool is_reordered;   /* columns are in groups by their activations' order */
    kerf_packed_form forms[KERF_FORM_LIMIT];
    size_t form_count;
} kerf_packed_settings;

/* A known method with a setting that kerf cannot honour is KERF_E_UNSUPPORTED. An unknown one gives no forms. */
kerf_status kerf_packed_settings_read(kerf_packed_settings *out, const kerf_checkpoint *checkpoint, kerf_error *err);

#endif
