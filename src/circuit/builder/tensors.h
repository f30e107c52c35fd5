/* A circuit's tensors, bound to a checkpoint's. */
#ifndef KERF_CIRCUIT_BUILDER_TENSORS_H
#define KERF_CIRCUIT_BUILDER_TENSORS_H

#include "checkpoint/weight.h"
#include "circuit/builder/scope.h"

#define KERF_NO_WEIGHT UINT32_MAX

typedef struct {
    const kerf_toml *circuit;
    kerf_scope *scope;
    const kerf_toml *renamed; /* from a start of stored names to the one to read in its place; or NULL */
    int branch;               /* of a tower, for "{branch}" */
    kerf_weight *weights;     /* a 2-D weight starts as a table */
    uint32_t weight_count;
    struct kerf_binding *bindings; /* for each of the circuit's tensors */
    bool *read;                    /* for each of the checkpoint's */
} kerf_tensors;

/* At most `capacity` calls of kerf_tensors_bind may follow. */
kerf_status kerf_tensors_init(kerf_tensors *tensors, const kerf_toml *circuit, kerf_scope *scope, size_t capacity,
                              kerf_error *err);

/* The index in `weights` of the circuit's tensor `name` at the scope's layer, or KERF_NO_WEIGHT if it is rightly
   absent. A tensor that is bound twice is one weight. */
kerf_status kerf_tensors_bind(uint32_t *out, kerf_tensors *tensors, const char *name, const kerf_toml *at,
                              kerf_error *err);

/* The same for a tensor that the builder itself reads, which stays out of `weights`. If absent, it has no rows. */
kerf_status kerf_tensors_view(kerf_weight *out, kerf_tensors *tensors, const char *name, const kerf_toml *at,
                              kerf_error *err);

/* For adapters, which need only `circuit` and `scope`. The first finds the tensor that a definition names among others
   than the checkpoint's, or gives NULL. The second gives the rows that it selects, as a view of no tensor. */
kerf_status kerf_tensors_find_among(const kerf_tensor **out, const kerf_tensors *tensors, const kerf_toml *definition,
                                    const kerf_plain_names *names, kerf_error *err);
kerf_status kerf_tensors_outline(kerf_weight *out, uint32_t *stored_rows, const kerf_tensors *tensors,
                                 const kerf_toml *definition, kerf_error *err);

/* Fails if the checkpoint holds a tensor that was neither read nor listed as ignored. */
kerf_status kerf_tensors_check_all_read(const kerf_tensors *tensors, const kerf_observer *observer, kerf_error *err);

#endif
