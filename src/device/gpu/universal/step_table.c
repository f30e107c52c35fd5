/* A step's table: all that changes between two runs of one program. kernels/grid.h has its layout. The host computes
   RoPE's angles, since they need f64, which many cards lack. */
#include <string.h>

#include "base/exact_math.h"
#include "device/cpu/scalar.h"
#include "device/gpu/universal/universal.h"

_Static_assert(KERF_ROW_OWN_PAGE + KERF_CACHE_GROUPS <= KERF_ROW_TYPE, "a row has pages in each group");
_Static_assert(KERF_GRID_CARRY == KERF_CARRY_ROWS, "a slot has room for the rows that wait");

/* The most sequences of a step that may each hold a whole context. */
enum { FULL_SPANS = 1024 };

/* Every prompt starts with these positions, so their angles are kept. Later ones cost little beside attention. */
enum { KEPT_POSITIONS = 4096 };

uint32_t kerf_universal_angles_before(const kerf_graph *graph, uint32_t rope) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < rope; i++) count += 2 * graph->ropes[i].pairs;
    return count;
}

size_t kerf_universal_table_capacity(const kerf_workspace *workspace, const kerf_graph *graph) {
    const size_t rows = workspace->max_rows;
    const size_t pages = KERF_MIN(rows, FULL_SPANS) * kerf_div_up(workspace->context, KERF_GRID_PAGE) + rows;
    const size_t each = KERF_ROW_WORDS + KERF_SPAN_WORDS + 1 + kerf_universal_angles_before(graph, graph->rope_count);
    return (KERF_STEP_WORDS + rows * each + pages * graph->group_count) * sizeof(uint32_t);
}

static uint32_t *row_at(const kerf_gpu *gpu, size_t row) {
    return gpu->host_table + KERF_STEP_WORDS + row * KERF_ROW_WORDS;
}

static void find_angles(float *out, kerf_universal_gpu *self, uint32_t position, size_t count) {
    const kerf_graph *graph = self->gpu.device.graph;
    if (position < self->angles.size / (count * sizeof *out)) {
        memcpy(out, self->angles.data + position * count * sizeof *out, count * sizeof *out);
        return;
    }
    for (uint32_t i = 0; i < graph->rope_count; i++)
        kerf_rope_angles(out + kerf_universal_angles_before(graph, i), &graph->ropes[i], position);
    if (position < KEPT_POSITIONS && position * count * sizeof *out == self->angles.size)
        kerf_buffer_append(&self->angles, out, count * sizeof *out);
}

static void add_angles(size_t *words, kerf_gpu *gpu, const kerf_step *step) {
    const uint32_t count = kerf_universal_angles_before(gpu->device.graph, gpu->device.graph->rope_count);
    gpu->host_table[KERF_STEP_ANGLES] = (uint32_t)*words, gpu->host_table[KERF_STEP_ANGLE_COUNT] = count;
    if (count == 0) return;
    kerf_universal_gpu *self = (kerf_universal_gpu *)gpu;
    if (self->angles_serial != gpu->workspace_serial) kerf_buffer_clear(&self->angles); /* the graph may be another */
    self->angles_serial = gpu->workspace_serial;
    const fenv_t mode = kerf_float_mode_enter();
    KERF_EACH_ROW(at, step) {
        find_angles((float *)(gpu->host_table + *words), self, kerf_row_rope_position(&at), count);
        *words += count;
    }
    kerf_float_mode_leave(&mode);
}

static void add_slots(size_t *words, kerf_gpu *gpu, const kerf_step *step) {
    uint32_t *table = gpu->host_table, *to = table + *words, row = 0;
    table[KERF_STEP_SPANS] = (uint32_t)*words, table[KERF_STEP_SPAN_COUNT] = step->span_count;
    *words += (size_t)step->span_count * KERF_SPAN_WORDS;
    for (const kerf_span *span = step->spans; span < step->spans + step->span_count; span++, to += KERF_SPAN_WORDS) {
        const kerf_span_slots *slots = &span->slots;
        to[KERF_SPAN_FIRST_ROW] = row, to[KERF_SPAN_ROWS] = span->rows, to[KERF_SPAN_POSITION] = span->position;
        to[KERF_SPAN_SOURCE] = span->position ? slots->source : slots->target;
        to[KERF_SPAN_REPLAY] = span->position ? slots->replay : 0;
        to[KERF_SPAN_TARGET] = slots->target, to[KERF_SPAN_SETTLED] = slots->carried ? 1 : span->rows;
        to[KERF_SPAN_SNAPSHOTS] = kerf_snapshot_count(span) ? (uint32_t)*words : 0;
        for (uint32_t i = 0; i < kerf_snapshot_count(span); i++) table[(*words)++] = slots->snapshots[i];
        row += span->rows;
    }
}

/* Appends the pages that the span sees, and points `row` at them. The index may wrap, as the kernels' sum then does. */
static bool add_pages(uint32_t *row, size_t *words, kerf_gpu *gpu, const kerf_span *span) {
    const kerf_graph *graph = gpu->device.graph;
    for (uint32_t g = 0; g < graph->group_count; g++) {
        const uint32_t window = graph->windows[g];
        const uint32_t first = window && span->position >= window ? (span->position - window + 1) / KERF_GRID_PAGE : 0;
        const size_t count = kerf_div_up(span->position + span->rows, KERF_GRID_PAGE) - first;
        if ((*words + count) * sizeof(uint32_t) > gpu->table.size) return false;
        memcpy(gpu->host_table + *words, span->pages[g] + first, count * sizeof(uint32_t));
        row[KERF_ROW_PAGES + g] = (uint32_t)*words - first;
        *words += count;
    }
    return true;
}

static bool add_rows(size_t *words, kerf_gpu *gpu, const kerf_step *step) {
    uint32_t row[KERF_ROW_WORDS] = {0}, *segments = &gpu->host_table[KERF_STEP_SEGMENTS];
    KERF_EACH_ROW(at, step) {
        if (at.index == 0 && !add_pages(row, words, gpu, at.span)) return false;
        row[KERF_ROW_TOKEN] = step->tokens ? (uint32_t)step->tokens[at.row] : 0;
        row[KERF_ROW_POSITION] = kerf_row_position(&at);
        row[KERF_ROW_TYPE] = step->types ? step->types[at.row] : 0, row[KERF_ROW_LAST_SEEN] = kerf_row_last_seen(&at);
        row[KERF_ROW_SPAN_START] = at.row - at.index, row[KERF_ROW_SPAN_END] = at.row - at.index + at.span->rows;
        for (uint32_t g = 0; g < gpu->device.graph->group_count; g++)
            row[KERF_ROW_OWN_PAGE + g] = at.span->pages[g][row[KERF_ROW_POSITION] / KERF_GRID_PAGE];
        memcpy(row_at(gpu, at.row), row, sizeof row);
        *segments = KERF_MAX(*segments, row[KERF_ROW_POSITION] / KERF_GRID_SEGMENT + 1);
    }
    return true;
}

/* An epilogue's rows have the adapters of the body's rows that they gather. */
static kerf_status add_adapters(kerf_universal_gpu *self, kerf_section section, const kerf_step *step,
                                kerf_error *err) {
    if (step->rows > KERF_GRID_ROWS) return kerf_fail(err, KERF_E_ARGUMENT, "a step has over %d rows", KERF_GRID_ROWS);
    if (section == KERF_BODY) {
        kerf_universal_free_stale_adapters(self);
        KERF_EACH_ROW(at, step) self->row_adapters[at.row] = (uint16_t)at.span->adapter;
    }
    for (uint32_t row = 0; row < step->rows; row++) {
        kerf_gpu_address address = 0;
        KERF_TRY(kerf_universal_find_adapter(&address, self,
                                             self->row_adapters[section == KERF_BODY ? row : step->gather[row]], err));
        memcpy(row_at(&self->gpu, row) + KERF_ROW_ADAPTER, &address, sizeof address);
    }
    return KERF_OK;
}

kerf_status kerf_universal_write_table(kerf_gpu *gpu, size_t *table_bytes, const kerf_plan *plan, const kerf_step *step,
                                       kerf_error *err) {
    uint32_t *table = gpu->host_table;
    size_t words = KERF_STEP_WORDS + (size_t)step->rows * KERF_ROW_WORDS;
    memset(table, 0, words * sizeof *table);
    table[KERF_STEP_ROWS] = step->rows;
    table[KERF_STEP_COLD_SHARE] = step->rows == 1 ? gpu->device.streamed.cold_share : 0;
    if (plan->section == KERF_EPILOGUE) {
        const uint64_t body_output = gpu->arenas[KERF_BODY].address + gpu->body_output.offset;
        memcpy(table + KERF_STEP_BODY_OUTPUT, &body_output, sizeof body_output);
        table[KERF_STEP_BODY_STRIDE] = (uint32_t)gpu->body_output.stride;
        for (uint32_t i = 0; i < step->rows; i++) {
            row_at(gpu, i)[KERF_ROW_TOKEN] = step->gather[i];
            row_at(gpu, i)[KERF_ROW_SPAN_END] = step->pooled ? step->pooled[i] : 1;
        }
    } else {
        if (!step->tokens) memcpy(table + KERF_STEP_TOKENS, &gpu->tokens.address, sizeof gpu->tokens.address);
        add_angles(&words, gpu, step);
        if (plan->graph->state_count) add_slots(&words, gpu, step);
        if (!add_rows(&words, gpu, step))
            return kerf_fail(err, KERF_E_ARGUMENT, "a step's sequences are longer than its workspace allows");
    }
    *table_bytes = words * sizeof *table;
    return add_adapters((kerf_universal_gpu *)gpu, plan->section, step, err);
}
