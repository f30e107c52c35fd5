/* Queues the launches and copies of one group in one step. */
#include "device/cuda/cuda.h"
#include "plan/repeat.h"

kerf_status kerf_cuda_start(const kerf_cuda *cuda, const kerf_cuda_launch *launch, bool overlaps, kerf_error *err) {
    const kerf_cu_attribute attributes[] = {{.id = KERF_CU_CLUSTER, .value = {(int)launch->grid[0], 1, 1}},
                                            {.id = KERF_CU_OVERLAP, .value = {1}}};
    const kerf_cu_launch config = {
        .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
        .block = {launch->threads, 1, 1},
        .shared_bytes = launch->kernel->shared_bytes,
        .stream = cuda->stream,
        .attributes = attributes + !launch->has_clusters,
        .attribute_count = launch->has_clusters + (overlaps && cuda->hopper),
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

static kerf_cuda_scope scope_of(const kerf_call *call, const kerf_step *step) {
    kerf_cuda_scope scope = {KERF_CUDA_ALL, KERF_CUDA_ALL, KERF_CUDA_ALL};
    if (call->extent == KERF_WHOLE_RUN || call->extent == KERF_WHOLE_SPAN) scope.run = (int)call->run;
    if (call->extent == KERF_WHOLE_SPAN || call->extent == KERF_SOME_ROWS)
        scope.span = (int)(call->first.span - step->spans);
    if (call->extent == KERF_SOME_ROWS) scope.row = (int)call->first.index;
    return scope;
}

static kerf_status issue_call(void *user, const kerf_call *call, kerf_error *err) {
    issuer *i = user;
    if (call->kind == KERF_CALL_COPY) {
        const kerf_span_slots *slots = &call->first.span->slots;
        const kerf_cuda_rows state = i->launch.args.chains[0].past;
        i->issued->copies++;
        return KERF_CU(&i->cuda->driver, MemcpyDtoDAsync,
                       state.address + slots->snapshots[call->first.index] * state.stride,
                       state.address + slots->target * state.stride, state.stride, i->cuda->stream);
    }
    i->launch.args.scope = scope_of(call, i->step);
    /* A launch reads its state at once, so one of a single row must not overlap that of the row before. */
    KERF_TRY(kerf_cuda_start(i->cuda, &i->launch, i->overlaps && call->extent != KERF_SOME_ROWS, err));
    /* Only a group's first launch is timed. The others write the last stamp, which nothing reads. */
    i->launch.args.stamp = i->cuda->gpu.stamps.address + i->cuda->gpu.stamps.size - sizeof(uint64_t);
    i->issued->launches++;
    return KERF_OK;
}

kerf_status kerf_cuda_issue(kerf_gpu *gpu, kerf_issued *issued, const void *launch, const kerf_rule *rule,
                            const kerf_step *step, bool overlaps, kerf_error *err) {
    const kerf_cuda_launch *bound = launch;
    issuer i = {(const kerf_cuda *)gpu, step, *bound, overlaps && !bound->starts_alone, issued};
    if (bound->skews) i.launch.grid[0] *= kerf_cuda_skew(bound->skews, step);
    if (i.launch.grid[0] > bound->grid[0]) i.launch.args.mailboxes = 0; /* there are too few for so many blocks */
    return kerf_repeat_expand(rule, step, issue_call, &i, err);
}
