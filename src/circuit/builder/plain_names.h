/* Training tools wrap a model, and some save its tensors with a prefix such as "module.". A plain name has none. */
#ifndef KERF_CIRCUIT_BUILDER_PLAIN_NAMES_H
#define KERF_CIRCUIT_BUILDER_PLAIN_NAMES_H

#include "checkpoint/checkpoint.h"

typedef struct {
    const kerf_checkpoint *checkpoint;
    const char **names;                /* for each of its tensors */
    struct kerf_renamed_tensor *index; /* those whose plain name is not the stored one, sorted by it */
    size_t count;
} kerf_plain_names;

kerf_status kerf_plain_names_init(kerf_plain_names *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                  kerf_error *err);

/* The tensor with this stored name, or else one with this plain name; NULL if there is none. */
const kerf_tensor *kerf_plain_names_find(const kerf_plain_names *names, const char *name);

#endif
