/* Queues a step: uploads its table, and replays its launches from a recording. Nothing waits for a body, so that its
   epilogue is queued behind it with no gap. */
#include <stdlib.h>

#include "device/gpu/gpu.h"
#include "plan/repeat.h"

typedef struct kerf_gpu_recording {
    void *handle;
    kerf_issued issued; /* while it was recorded */
    bool is_refused;    /* for lack of memory */
} recording;

typedef struct {
    kerf_gpu *gpu;
    const kerf_gpu_program *program;
    const kerf_step *step;
    kerf_group_range range;
} submission;

/* Launches hold addresses, so a program is bound again for each new workspace. */
kerf_status kerf_gpu_bind(kerf_gpu *gpu, kerf_gpu_program *program, kerf_error *err) {
    const kerf_plan *plan = program->head.plan;
    for (uint32_t g = 0; g < plan->group_count; g++) {
        if (kerf_plan_is_transfer(plan, g)) continue;
        const kerf_status status = gpu->ops->bind(gpu, program->launches + g * gpu->ops->launch_bytes, plan, g, err);
        if (status == KERF_OK) continue;
        const kerf_rule *rule = plan->groups[g].rule;
        kerf_error_prefix(err, "%s:%u: rule '%s'", rule->file, rule->line, rule->id);
        return status;
    }
    program->serial = ++gpu->serial;
    program->workspace_serial = gpu->workspace_serial;
    return KERF_OK;
}

/* The first group never overlaps, so that all may read the step's table and earlier steps' keys at once. */
static kerf_status issue(kerf_issued *issued, const submission *s, kerf_error *err) {
    const kerf_gpu_ops *ops = s->gpu->ops;
    const kerf_plan *plan = s->program->head.plan;
    *issued = (kerf_issued){0};
    for (uint32_t g = s->range.first; g < s->range.first + s->range.count; g++) {
        const bool overlaps = g > s->range.first && !s->gpu->device.plain_launches;
        if (kerf_plan_is_transfer(plan, g)) {
            KERF_TRY(ops->all_gather(s->gpu, plan, g, overlaps, err));
            issued->copies++; /* as plans count it */
        } else {
            KERF_TRY(ops->issue(s->gpu, issued, s->program->launches + g * ops->launch_bytes, plan->groups[g].rule,
                                s->step, overlaps, err));
        }
    }
    return KERF_OK;
}

static void drop(kerf_gpu *gpu, kerf_gpu_recordings *set) {
    for (uint32_t i = 0; i < set->count; i++)
        if (set->items[i].handle) gpu->ops->free_recording(gpu, set->items[i].handle);
    free(set->items);
    *set = (kerf_gpu_recordings){0};
}

void kerf_gpu_drop_recordings(kerf_gpu *gpu) {
    for (size_t i = 0; i < KERF_COUNT(gpu->recordings); i++) drop(gpu, &gpu->recordings[i]);
}

/* The device is not told when a program is freed with its arena, so it keeps the recordings and replaces the oldest. */
static recording *find_recording(const submission *s) {
    kerf_gpu *gpu = s->gpu;
    const kerf_plan *plan = s->program->head.plan;
    uint32_t runs = 0;
    if (gpu->device.plain_launches || s->range.is_isolated || !kerf_repeat_is_regular(&runs, plan, s->step))
        return NULL;
    if (s->step->group_ns && gpu->ops->stamps_on_demand) return NULL;
    const uint32_t variant = gpu->ops->variant ? gpu->ops->variant(plan, s->step) : 0;
    for (kerf_gpu_recordings *set = gpu->recordings; set < gpu->recordings + KERF_COUNT(gpu->recordings); set++)
        if (set->serial == s->program->serial && set->runs == runs && set->variant == variant)
            return &set->items[s->range.first];
    recording *items = calloc(plan->group_count, sizeof *items);
    if (!items) return NULL;
    kerf_gpu_recordings *oldest = &gpu->recordings[gpu->next_recordings++ % KERF_COUNT(gpu->recordings)];
    drop(gpu, oldest);
    *oldest = (kerf_gpu_recordings){s->program->serial, runs, variant, plan->group_count, items};
    return &items[s->range.first];
}

static kerf_status record(recording *out, const submission *s, kerf_error *err) {
    KERF_TRY(s->gpu->ops->begin_recording(s->gpu, err));
    const kerf_status status = issue(&out->issued, s, err);
    if (status == KERF_OK) return s->gpu->ops->end_recording(s->gpu, &out->handle, err);
    s->gpu->ops->end_recording(s->gpu, NULL, NULL);
    return status;
}

/* With no memory for a recording, its launches are issued one by one, which needs none. */
static kerf_status refuse_if_short(recording *r, kerf_status status, kerf_error *err) {
    if (status != KERF_E_MEMORY) return status;
    r->is_refused = true;
    if (err) *err = (kerf_error){0};
    return KERF_OK;
}

/* A range is recorded at its first step, since recording all would slow the start. `*out` may be NULL. */
static kerf_status find_or_record(recording **out, const submission *s, kerf_error *err) {
    recording *found = *out = find_recording(s);
    if (!found || found->is_refused || found->handle) return KERF_OK;
    return refuse_if_short(found, record(found, s, err), err);
}

static kerf_status replay_or_issue(kerf_issued *issued, const submission *s, kerf_error *err) {
    recording *found = NULL;
    KERF_TRY(find_or_record(&found, s, err));
    if (found && !found->is_refused)
        KERF_TRY(refuse_if_short(found, s->gpu->ops->replay(s->gpu, found->handle, err), err));
    if (!found || found->is_refused) return issue(issued, s, err);
    *issued = found->issued;
    return KERF_OK;
}

/* Each launch stamps the end of the one before it, so timing changes nothing of how they overlap. */
static kerf_status time_groups(kerf_gpu *gpu, uint64_t *group_ns, kerf_group_range range, kerf_error *err) {
    const uint64_t *stamps = gpu->row;
    const kerf_gpu_address first = gpu->stamps.address + range.first * sizeof *stamps;
    KERF_TRY(gpu->ops->stamp(gpu, first + range.count * sizeof *stamps, err));
    KERF_TRY(gpu->ops->download(gpu, gpu->row, first, (range.count + 1) * sizeof *stamps, err));
    KERF_TRY(gpu->ops->await(gpu, err));
    for (uint32_t i = 0; i < range.count; i++)
        group_ns[range.first + i] = KERF_MAX(stamps[i + 1], stamps[i] + 1) - stamps[i];
    return KERF_OK;
}

/* The masks go from pinned memory, so that the host need not wait for the body; that memory is free again once the
   draws are waited for. The table's memory is not pinned, and so is free again at once. */
kerf_status kerf_gpu_upload_step(kerf_gpu *gpu, const kerf_plan *plan, const kerf_step *step, kerf_error *err) {
    KERF_TRY(kerf_step_check(step, plan, &gpu->workspace, err));
    if (step->draws && step->rows > KERF_GPU_DRAW_ROWS)
        return kerf_fail(err, KERF_E_ARGUMENT, "a step draws for more than %d rows", KERF_GPU_DRAW_ROWS);
    if (plan->section == KERF_BODY && plan->hidden_output != KERF_NO_NODE)
        gpu->body_output = plan->places[plan->hidden_output];
    size_t table_bytes = 0, mask_bytes = 0;
    KERF_TRY(gpu->ops->write_table(gpu, &table_bytes, &mask_bytes, plan, step, err));
    if (mask_bytes) KERF_TRY(gpu->ops->upload(gpu, gpu->masks.address, gpu->host_masks, mask_bytes, err));
    return gpu->ops->upload(gpu, gpu->table.address, gpu->host_table, table_bytes, err);
}

static kerf_status make_ready(kerf_gpu *gpu, kerf_gpu_program *program, kerf_error *err) {
    if (program->workspace_serial != gpu->workspace_serial) KERF_TRY(kerf_gpu_bind(gpu, program, err));
    return kerf_gpu_build(&gpu->device, NULL, err);
}

kerf_status kerf_gpu_prepare(kerf_device *device, const kerf_program *program, const kerf_step *step, kerf_error *err) {
    const submission s = {
        (kerf_gpu *)device, (const kerf_gpu_program *)program, step, {.count = program->plan->group_count}};
    recording *found = NULL;
    KERF_TRY(kerf_gpu_enter(s.gpu, err));
    KERF_TRY(make_ready(s.gpu, (kerf_gpu_program *)program, err));
    return find_or_record(&found, &s, err);
}

static kerf_status begin_step(kerf_gpu *gpu, kerf_gpu_program *program, const kerf_step *step, kerf_error *err) {
    KERF_TRY(make_ready(gpu, program, err));
    if (program->head.plan->section == KERF_BODY && !step->never_waits) KERF_TRY(gpu->ops->await(gpu, err));
    if (program->head.plan->section == KERF_BODY) KERF_TRY(kerf_gpu_fill_frames(gpu, err));
    return kerf_gpu_upload_step(gpu, program->head.plan, step, err);
}

static kerf_status queue_groups(const submission *s, kerf_error *err) {
    kerf_device *device = &s->gpu->device;
    kerf_issued issued = {0};
    KERF_TRY(replay_or_issue(&issued, s, err));
    device->launches += issued.launches, device->copies += issued.copies;
    return KERF_OK;
}

/* A group with streamed weights is queued alone: after their copies, and before those that overwrite them. */
static kerf_status queue_streaming(submission s, kerf_error *err) {
    const kerf_plan *plan = s.program->head.plan;
    const uint32_t end = s.range.first + s.range.count;
    if (s.range.first == 0 || s.range.is_isolated) s.gpu->streaming.next_group = s.range.first;
    for (;; s.range.first += s.range.count) {
        KERF_TRY(kerf_gpu_stream_ahead(s.gpu, plan, s.range.first, err));
        s.range.count = end - s.range.first;
        if (s.range.count == 0) return KERF_OK;
        KERF_TRY(kerf_gpu_await_streamed(&s.range, s.gpu, plan, err));
        KERF_TRY(queue_groups(&s, err));
    }
}

kerf_status kerf_gpu_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err) {
    kerf_gpu *gpu = (kerf_gpu *)device;
    const kerf_plan *plan = program->plan;
    KERF_TRY(kerf_gpu_enter(gpu, err));
    if (range.first == 0 || range.is_isolated) KERF_TRY(begin_step(gpu, (kerf_gpu_program *)program, step, err));
    const submission s = {gpu, (const kerf_gpu_program *)program, step, range};
    if (s.program->streams)
        KERF_TRY(queue_streaming(s, err));
    else if (range.count > 0)
        KERF_TRY(queue_groups(&s, err));
    if (range.count > 0 && step->group_ns) KERF_TRY(time_groups(gpu, step->group_ns, range, err));
    if (!step->draws || plan->section == KERF_BODY || range.first + range.count < plan->group_count) return KERF_OK;
    const kerf_gpu_rows logits =
        kerf_gpu_rows_of(gpu, plan, kerf_graph_output(plan->graph, KERF_EPILOGUE, KERF_IO_LOGITS));
    return gpu->ops->draw(gpu, logits, step->rows, plan->graph->vocabulary, err);
}
