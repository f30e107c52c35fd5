/* A step's table: all that changes between two runs of one program. kernels/args.h has its layout. */
#include <string.h>

#include "device/cuda/cuda.h"
#include "plan/repeat.h"

_Static_assert((int)KERF_CUDA_GROUPS == (int)KERF_CACHE_GROUPS, "a row has a page in each group");

_Static_assert((int)KERF_CUDA_CARRY == (int)KERF_CARRY_ROWS, "a slot has room for the rows that wait");

_Static_assert(sizeof(kerf_cuda_change) == sizeof(kerf_logit_change) &&
                   sizeof(kerf_cuda_scores) == sizeof(kerf_device_scores),
               "the host and the card share these");

/* The most sequences of a step that may each hold a whole context. */
enum { FULL_SPANS = 1024 };

static size_t fixed_bytes(size_t rows) {
    return sizeof(kerf_cuda_step) + rows * sizeof(kerf_cuda_row) + (rows + 1) * sizeof(uint32_t);
}

size_t kerf_cuda_table_capacity(const kerf_workspace *workspace, const kerf_graph *graph) {
    const size_t pages = KERF_MIN(workspace->max_rows, FULL_SPANS) * kerf_div_up(workspace->context, KERF_CUDA_PAGE);
    const size_t draw_bytes = (KERF_GPU_DRAW_ROWS + 1) * sizeof(kerf_cuda_draw);
    const size_t slot_bytes = (workspace->max_rows + 1) * (sizeof(kerf_cuda_span) + 2 * sizeof(uint32_t));
    return fixed_bytes(workspace->max_rows) + draw_bytes + slot_bytes +
           kerf_cuda_adapter_table_bytes(workspace->max_rows) +
           (pages + workspace->max_rows) * graph->group_count * sizeof(uint32_t);
}

/* Appends the pages that the span sees, and points `row` at them. */
static bool add_pages(kerf_cuda_row *row, size_t *words, kerf_gpu *gpu, const kerf_span *span) {
    for (uint32_t g = 0; g < gpu->device.graph->group_count; g++) {
        const uint32_t window = gpu->device.graph->windows[g];
        const uint32_t first = window && span->position >= window ? (span->position - window + 1) / KERF_CUDA_PAGE : 0;
        const size_t count = kerf_div_up(span->position + span->rows, KERF_CUDA_PAGE) - first;
        if ((*words + count) * sizeof(uint32_t) > gpu->table.size) return false;
        memcpy(gpu->host_table + *words, span->pages[g] + first, count * sizeof(uint32_t));
        row->pages[g] = (int)*words - (int)first;
        *words += count;
    }
    return true;
}

static bool add_spans(size_t *words, kerf_gpu *gpu, const kerf_step *step) {
    kerf_cuda_step *header = (kerf_cuda_step *)gpu->host_table;
    kerf_cuda_row *rows = (kerf_cuda_row *)(header + 1);
    uint32_t *row_blocks = (uint32_t *)(rows + step->rows);
    header->row_blocks = (uint32_t)(row_blocks - gpu->host_table);
    kerf_cuda_row row = {0};
    KERF_EACH_ROW(at, step) {
        if (at.index == 0) {
            row.span = (uint32_t)(at.span - step->spans), row.span_position = at.span->position;
            row.span_rows = at.span->rows;
            if (!add_pages(&row, words, gpu, at.span)) return false;
        }
        if (at.index % KERF_CUDA_ROW_BLOCK == 0) row_blocks[header->row_block_count++] = at.row;
        row.token = step->tokens ? (uint32_t)step->tokens[at.row] : 0, row.position = kerf_row_position(&at);
        row.rope_position = kerf_row_rope_position(&at), row.last_seen = kerf_row_last_seen(&at);
        for (uint32_t g = 0; g < gpu->device.graph->group_count; g++)
            row.page[g] = at.span->pages[g][row.position / KERF_CUDA_PAGE];
        row.type = step->types ? step->types[at.row] : 0;
        rows[at.row] = row;
    }
    row_blocks[header->row_block_count] = step->rows;
    kerf_call read[KERF_READ_PARTS];
    if (kerf_read_parts(read, step)) header->first_read = read->first.row;
    return true;
}

static void add_slots(size_t *words, kerf_gpu *gpu, const kerf_step *step) {
    kerf_cuda_step *header = (kerf_cuda_step *)gpu->host_table;
    header->spans = (uint32_t)*words, header->span_count = step->span_count;
    kerf_cuda_span *to = (kerf_cuda_span *)(gpu->host_table + *words);
    uint32_t row = 0, *next = (uint32_t *)(to + step->span_count);
    for (const kerf_span *span = step->spans; span < step->spans + step->span_count; row += span++->rows, to++) {
        const kerf_span_slots *s = &span->slots;
        *to = (kerf_cuda_span){
            row, span->rows, span->position, s->source, s->replay, s->target, .settled = s->carried ? 1 : span->rows};
        if (kerf_snapshot_count(span)) to->snapshots = (uint32_t)(next - gpu->host_table);
        for (uint32_t i = 0; i < kerf_snapshot_count(span); i++) *next++ = s->snapshots[i];
    }
    uint32_t *runs = next;
    header->runs = (uint32_t)(runs - gpu->host_table);
    runs[0] = 0;
    for (uint32_t r = 0; r < step->run_count; r++) runs[r + 1] = runs[r] + step->runs[r].n;
    *words = header->runs + step->run_count + 1;
}

/* Appends a mask to the host's `*bytes`, and returns where it will lie on the card; or 0 if there is no room. */
static kerf_cuda_address add_mask(size_t *bytes, const kerf_gpu *gpu, const kerf_step *step,
                                  const kerf_device_draw *d) {
    const size_t at = *bytes, size = kerf_div_up(step->drawable, 64) * sizeof(uint64_t);
    if (at + size > gpu->masks.size) return 0;
    uint64_t *mask = gpu->host_masks + at / sizeof(uint64_t);
    if (d->allowed)
        memcpy(mask, d->allowed, size);
    else
        memset(mask, 0xff, size);
    for (size_t i = 0; d->listed && i < size / sizeof *mask; i++) mask[i] &= d->listed[i];
    for (uint32_t i = 0; i < step->banned_count; i++) {
        const uint32_t id = (uint32_t)step->banned[i];
        if (id < step->drawable) mask[id / 64] &= ~(1ULL << id % 64);
    }
    *bytes += size;
    return gpu->masks.address + at;
}

/* Likewise. */
static kerf_cuda_address add_changes(size_t *bytes, const kerf_gpu *gpu, const kerf_device_draw *d) {
    const size_t at = *bytes, size = d->change_count * sizeof *d->changes;
    if (size == 0 || at + size > gpu->masks.size) return 0;
    memcpy((char *)gpu->host_masks + at, d->changes, size);
    *bytes += size;
    return gpu->masks.address + at;
}

static kerf_status add_draws(size_t *words, size_t *mask_bytes, kerf_gpu *gpu, const kerf_step *step, kerf_error *err) {
    kerf_cuda_step *header = (kerf_cuda_step *)gpu->host_table;
    header->draws = (uint32_t)kerf_round_up(*words, sizeof(double) / sizeof(uint32_t));
    kerf_cuda_draw *to = (kerf_cuda_draw *)(gpu->host_table + header->draws);
    kerf_cuda_address bans = 0;
    for (const kerf_device_draw *d = step->draws; d < step->draws + step->rows; d++) {
        const bool has_mask = d->allowed || d->listed;
        if (!has_mask && step->banned_count && !bans) bans = add_mask(mask_bytes, gpu, step, d);
        const kerf_cuda_address mask = has_mask ? add_mask(mask_bytes, gpu, step, d) : bans;
        const kerf_cuda_address changes = add_changes(mask_bytes, gpu, d);
        if ((!mask && (has_mask || step->banned_count)) || (!changes && d->change_count))
            return kerf_fail(err, KERF_E_ARGUMENT, "a step's draws have more than %d masks or %d changes",
                             KERF_MASK_LIMIT, KERF_CHANGE_LIMIT);
        *to++ = (kerf_cuda_draw){d->is_greedy,
                                 d->top_k,
                                 d->scale,
                                 d->top_p,
                                 d->below_highest,
                                 d->random,
                                 mask,
                                 changes,
                                 d->change_count,
                                 d->is_given,
                                 d->is_scored,
                                 (uint32_t)d->given,
                                 .top_count = d->top_count};
    }
    *words = (size_t)((uint32_t *)to - gpu->host_table);
    return KERF_OK;
}

static kerf_status add_gathers(size_t *words, size_t *mask_bytes, kerf_gpu *gpu, const kerf_step *step,
                               kerf_error *err) {
    kerf_cuda_row *rows = (kerf_cuda_row *)((kerf_cuda_step *)gpu->host_table + 1);
    for (uint32_t i = 0; i < step->rows; i++)
        rows[i] = (kerf_cuda_row){.token = step->gather[i], .span_rows = step->pooled ? step->pooled[i] : 1};
    return step->draws ? add_draws(words, mask_bytes, gpu, step, err) : KERF_OK;
}

kerf_status kerf_cuda_write_table(kerf_gpu *gpu, size_t *table_bytes, size_t *mask_bytes, const kerf_plan *plan,
                                  const kerf_step *step, kerf_error *err) {
    kerf_cuda_step *header = (kerf_cuda_step *)gpu->host_table;
    *header = (kerf_cuda_step){
        .rows = step->rows,
        .drawable = step->drawable,
        .tokens = step->tokens ? 0 : gpu->tokens.address,
        .body_output = {gpu->arenas[KERF_BODY].address + gpu->body_output.offset, gpu->body_output.stride},
    };
    size_t words = fixed_bytes(step->rows) / sizeof(uint32_t);
    kerf_cuda_add_adapter_tiles(&words, (kerf_cuda *)gpu, plan->section, step);
    if (plan->section == KERF_BODY && plan->graph->state_count) add_slots(&words, gpu, step);
    if (plan->section == KERF_EPILOGUE)
        KERF_TRY(add_gathers(&words, mask_bytes, gpu, step, err));
    else if (!add_spans(&words, gpu, step))
        return kerf_fail(err, KERF_E_ARGUMENT, "a step's sequences are longer than its workspace allows");
    *table_bytes = words * sizeof(uint32_t);
    return KERF_OK;
}
