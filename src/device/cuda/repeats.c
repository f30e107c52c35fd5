/* The launches and copies of one group in one step, as its rule repeats them. */
#include "device/cuda/cuda.h"

static bool can_follow(const kerf_selector *selector) {
    const kerf_run_repeat repeat = selector->launches[0].repeat;
    return selector->launch_count == 1 && repeat != KERF_RUN_PER_SEQ_ROW_BUT_LAST &&
           selector->copies == (repeat == KERF_RUN_PER_ROW ? KERF_RUN_PER_SEQ_ROW_BUT_LAST : KERF_RUN_NEVER);
}

kerf_status kerf_cuda_check_repeats(const kerf_rule *rule, bool has_state, kerf_error *err) {
    const kerf_repeat_kind repeat = rule->repeat.kind;
    bool can = rule->kernel_count == 1 && (repeat == KERF_REPEAT_ONCE || has_state) &&
               (repeat == KERF_REPEAT_ONCE || repeat == KERF_REPEAT_PER_ROW || repeat == KERF_REPEAT_PER_RUN) &&
               rule->copies.kind == (repeat == KERF_REPEAT_PER_ROW ? KERF_REPEAT_PER_ROW_BUT_LAST : KERF_REPEAT_NEVER);
    for (uint32_t i = 0; can && i < rule->selector_count; i++)
        can = rule->selectors[i].launch_count && can_follow(&rule->selectors[i]);
    if (can) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT,
                     has_state ? "on a GPU, a state's one kernel is launched once, per sequence of a run, or per row "
                                 "with a copy after each row but a sequence's last"
                               : "the GPU's emitters launch one kernel, once, with no copies");
}

kerf_status kerf_cuda_start(const kerf_cuda *cuda, const kerf_cuda_launch *launch, bool overlaps, kerf_error *err) {
    static const kerf_cu_attribute overlap = {.id = KERF_CU_OVERLAP, .value = {1}};
    const kerf_cu_launch config = {
        .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
        .block = {launch->threads, 1, 1},
        .shared_bytes = launch->kernel->shared_bytes,
        .stream = cuda->stream,
        .attributes = &overlap,
        .attribute_count = overlaps && cuda->hopper,
    };
    const void *parameters[] = {&launch->args, launch->tensor_map};
    return KERF_CU(&cuda->driver, LaunchKernelEx, &config, launch->kernel->function, parameters, NULL);
}

typedef struct {
    const kerf_cuda *cuda;
    const kerf_step *step;
    kerf_cuda_launch launch;
    bool overlaps;
    kerf_issued *issued;
} issuer;

/* A launch reads its state at once, so one of a single row must not overlap the row's before it. */
static kerf_status start(issuer *i, kerf_cuda_scope scope, kerf_error *err) {
    i->launch.args.scope = scope;
    KERF_TRY(kerf_cuda_start(i->cuda, &i->launch, i->overlaps && scope.row == KERF_CUDA_ALL, err));
    i->launch.args.stamp =
        i->cuda->gpu.stamps.address + i->cuda->gpu.stamps.size - sizeof(uint64_t); /* which nothing reads */
    i->issued->launches++;
    return KERF_OK;
}

static kerf_status start_rows(issuer *i, uint32_t index, kerf_error *err) {
    const kerf_span *span = &i->step->spans[index];
    const kerf_cuda_rows slots = i->launch.args.chains[0].past;
    for (uint32_t row = 0; row < span->rows; row++) {
        KERF_TRY(start(i, (kerf_cuda_scope){KERF_CUDA_ALL, (int)index, (int)row}, err));
        if (row >= kerf_cuda_snapshots_of(span)) continue;
        KERF_TRY(KERF_CU(&i->cuda->driver, MemcpyDtoDAsync, slots.address + span->slots.snapshots[row] * slots.stride,
                         slots.address + span->slots.target * slots.stride, slots.stride, i->cuda->stream));
        i->issued->copies++;
    }
    return KERF_OK;
}

static kerf_status start_runs(issuer *i, const kerf_rule *rule, kerf_error *err) {
    if (i->step->run_count == 0) return kerf_fail(err, KERF_E_ARGUMENT, "rule '%s' needs the step's runs", rule->id);
    for (uint32_t r = 0, first = 0; r < i->step->run_count; first += i->step->runs[r++].n) {
        const kerf_run run = i->step->runs[r];
        const kerf_selector *selector = kerf_rule_select(rule, run);
        if (!selector)
            return kerf_fail(err, KERF_E_ARGUMENT, "rule '%s' has no selector for %u sequences of %u rows", rule->id,
                             run.n, run.k);
        const kerf_run_repeat repeat = selector->launches[0].repeat;
        if (repeat == KERF_RUN_ONCE) KERF_TRY(start(i, (kerf_cuda_scope){(int)r, KERF_CUDA_ALL, KERF_CUDA_ALL}, err));
        for (uint32_t s = first; repeat != KERF_RUN_ONCE && s < first + run.n; s++)
            KERF_TRY(repeat == KERF_RUN_PER_ROW ? start_rows(i, s, err)
                                                : start(i, (kerf_cuda_scope){(int)r, (int)s, KERF_CUDA_ALL}, err));
    }
    return KERF_OK;
}

kerf_status kerf_cuda_issue(kerf_gpu *gpu, kerf_issued *issued, const void *launch, const kerf_rule *rule,
                            const kerf_step *step, bool overlaps, kerf_error *err) {
    const kerf_cuda_launch *bound = launch;
    issuer i = {(const kerf_cuda *)gpu, step, *bound, overlaps && !bound->starts_alone, issued};
    if (rule->repeat.kind == KERF_REPEAT_ONCE)
        return start(&i, (kerf_cuda_scope){KERF_CUDA_ALL, KERF_CUDA_ALL, KERF_CUDA_ALL}, err);
    if (rule->repeat.kind == KERF_REPEAT_PER_RUN) return start_runs(&i, rule, err);
    for (uint32_t s = 0; s < step->span_count; s++) KERF_TRY(start_rows(&i, s, err));
    return KERF_OK;
}
