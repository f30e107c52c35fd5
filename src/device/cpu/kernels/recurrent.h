/* The kernels of the ops that keep recurrent state. docs/internals/arithmetic.md states their contracts. */
#ifndef KERF_DEVICE_CPU_KERNELS_RECURRENT_H
#define KERF_DEVICE_CPU_KERNELS_RECURRENT_H

#include "base/common.h"

/* A head's state is [strip][key_dim][KERF_STRIP]: a lane is a value column, and a strip fits the first-level cache. */
enum { KERF_STRIP = 32 };

static inline size_t kerf_state_floats(size_t rows, size_t columns) {
    return rows * kerf_round_up(columns, KERF_STRIP);
}

/* An update is one position of one head, ready to apply: its decay and its strength, then at these offsets its key,
   value and query. One that gives no output may end before the query. */
typedef struct {
    size_t key, value, query, end;
} kerf_update_layout;

enum { KERF_UPDATE_DECAY, KERF_UPDATE_STRENGTH };

static inline kerf_update_layout kerf_update_layout_of(size_t key_dim, size_t value_dim) {
    const size_t line = 16, keys = kerf_round_up(key_dim, line), values = kerf_round_up(value_dim, KERF_STRIP);
    return (kerf_update_layout){line, line + keys, line + keys + values, line + 2 * keys + values};
}

typedef struct {
    const float *q, *k, *v;
    float a, b, rate, a_bias, eps;
    size_t key_dim, value_dim;
} kerf_delta_inputs;

typedef struct {
    const float *from; /* the state before the first update */
    float *to;         /* gets the state after the last; it may be `from` */
    const float *updates;
    size_t update_floats, count;
    float *y; /* a row of value_dim for each update; or NULL */
    size_t y_floats;
    size_t key_dim, value_dim;
    /* A selective scan adds each value as it is, with nothing recalled taken off, and `skip` times it to the output. */
    bool is_selective;
    float skip;
} kerf_scan;

typedef struct {
    uint64_t revision;
    /* y[c] = the sum over t of taps[t * channels + c] * lines[t][c], plus bias[c] if there is one, for c below n. */
    void (*convolve)(float *y, const float *const *lines, const float *taps, size_t count, size_t channels,
                     const float *bias, size_t n);
    void (*prepare)(float *update, const kerf_delta_inputs *inputs);
    void (*scan)(const kerf_scan *scan);
    void (*prepare_selective)(float *update, const kerf_delta_inputs *inputs); /* `a` is dt; it has no `b` or `eps` */
} kerf_recurrent_kernels;

#endif
