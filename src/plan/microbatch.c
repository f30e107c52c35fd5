#include "plan/microbatch.h"

#include <math.h>

enum { MICROBATCH_GRAIN = 16 };

/* The rest of a span that was cut goes on from the state that its first part left. */
static kerf_span next_span(kerf_step_cursor *at, const kerf_step *whole, kerf_mode mode, uint32_t most) {
    const kerf_span *from = &whole->spans[at->span];
    kerf_span span = *from;
    span.position += at->span_row;
    span.rows -= at->span_row;
    if (mode == KERF_MODE_PREFILL) span.rows = KERF_MIN(span.rows, most);
    if (at->span_row > 0) span.slots.source = span.slots.target, span.slots.replay = 0;
    at->row += span.rows;
    at->span_row += span.rows;
    if (at->span_row == from->rows) at->span++, at->span_row = 0;
    return span;
}

/* Neighbouring sequences of a run are a run of the same kind. */
static uint32_t next_runs(kerf_run *out, kerf_step_cursor *at, const kerf_step *whole, uint32_t spans) {
    uint32_t count = 0;
    for (; spans > 0 && at->run < whole->run_count; spans -= out[count++].n) {
        const kerf_run *from = &whole->runs[at->run];
        out[count] = *from;
        out[count].n = KERF_MIN(spans, from->n - at->run_span);
        at->run_span += out[count].n;
        if (at->run_span == from->n) at->run++, at->run_span = 0;
    }
    return count;
}

kerf_step kerf_step_microbatch(kerf_step_cursor *at, kerf_step_room room, const kerf_step *whole, kerf_mode mode,
                               uint32_t rows) {
    kerf_step microbatch = {.tokens = whole->tokens + at->row, .spans = room.spans};
    while (microbatch.rows < rows && at->row < whole->rows) {
        room.spans[microbatch.span_count] = next_span(at, whole, mode, rows - microbatch.rows);
        microbatch.rows += room.spans[microbatch.span_count++].rows;
    }
    microbatch.run_count = next_runs(room.runs, at, whole, microbatch.span_count);
    microbatch.runs = microbatch.run_count ? room.runs : NULL;
    return microbatch;
}

/* Each of P microbatches reads the weights again, so the step takes as long as (P + stages - 1) * (break_even + rows /
   P) rows, which is least at this P. */
uint32_t kerf_microbatch_rows(uint32_t stages, double break_even, uint32_t rows) {
    if (stages < 2) return rows;
    const size_t microbatches = (size_t)lround(sqrt((stages - 1.0) * rows / break_even));
    const size_t each = kerf_div_up(rows, KERF_MAX(microbatches, 1));
    return (uint32_t)KERF_MIN(each > MICROBATCH_GRAIN ? kerf_round_up(each, MICROBATCH_GRAIN) : each, rows);
}
