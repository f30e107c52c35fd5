/* Running programs. A body's run only starts it, so that its epilogue is queued behind it with no gap. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"

enum { FEW_BYTES = 32 << 10 };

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

/* The first never overlaps, so that all may read the step's table and earlier steps' keys at once. */
static kerf_status start_groups(kerf_issued *issued, const kerf_cuda *cuda, const kerf_cuda_program *program,
                                const kerf_step *step, uint32_t first, uint32_t count, kerf_error *err) {
    *issued = (kerf_issued){0};
    for (uint32_t i = 0; i < count; i++)
        KERF_TRY(kerf_cuda_issue(issued, cuda, program, step, first + i, i > 0 && !cuda->device.plain_launches, err));
    return KERF_OK;
}

static void drop_graphs(const kerf_cuda *cuda, kerf_cuda_graphs *graphs) {
    for (uint32_t i = 0; i < graphs->count; i++)
        if (graphs->items[i].executable) cuda->driver.GraphExecDestroy(graphs->items[i].executable);
    free(graphs->items);
    *graphs = (kerf_cuda_graphs){0};
}

void kerf_cuda_drop_graphs(kerf_cuda *cuda) {
    for (size_t i = 0; i < KERF_CUDA_GRAPH_LIMIT; i++) drop_graphs(cuda, &cuda->graphs[i]);
}

static kerf_status capture(kerf_cuda_graph *out, const kerf_cuda *cuda, const kerf_cuda_program *program,
                           const kerf_step *step, uint32_t first, uint32_t count, kerf_error *err) {
    const kerf_cuda_driver *driver = &cuda->driver;
    void *graph = NULL;
    KERF_TRY(KERF_CU(driver, StreamBeginCapture, cuda->stream, KERF_CU_CAPTURE_THREAD_LOCAL));
    kerf_status status = start_groups(&out->issued, cuda, program, step, first, count, err);
    const int ended = driver->StreamEndCapture(cuda->stream, &graph);
    if (status == KERF_OK) status = kerf_cuda_check(driver, ended, "StreamEndCapture", err);
    if (status == KERF_OK) status = KERF_CU(driver, GraphInstantiateWithFlags, &out->executable, graph, 0);
    if (graph) driver->GraphDestroy(graph);
    return status;
}

/* A program is freed with its arena, unseen, so the device keeps the graphs and replaces the oldest. */
static kerf_cuda_graphs *graphs_of(kerf_cuda *cuda, const kerf_cuda_program *program, uint32_t runs) {
    for (kerf_cuda_graphs *graphs = cuda->graphs; graphs < cuda->graphs + KERF_CUDA_GRAPH_LIMIT; graphs++)
        if (graphs->serial == program->serial && graphs->runs == runs) return graphs;
    kerf_cuda_graph *items = calloc(program->plan->group_count, sizeof *items);
    if (!items) return NULL;
    kerf_cuda_graphs *oldest = &cuda->graphs[cuda->next_graph++ % KERF_CUDA_GRAPH_LIMIT];
    drop_graphs(cuda, oldest);
    *oldest = (kerf_cuda_graphs){program->serial, runs, program->plan->group_count, items};
    return oldest;
}

static kerf_status launch_graph(kerf_cuda_graph *graph, const kerf_cuda *cuda, const kerf_cuda_program *program,
                                const kerf_step *step, uint32_t first, uint32_t count, kerf_error *err) {
    if (!graph->executable) KERF_TRY(capture(graph, cuda, program, step, first, count, err));
    return KERF_CU(&cuda->driver, GraphLaunch, graph->executable, cuda->stream);
}

/* A graph is captured at its first step, since capturing all would slow the start. If there is no memory for it by
   then, its launches are made one by one, which needs none. */
static kerf_status start_graph(kerf_issued *issued, kerf_cuda *cuda, const kerf_cuda_program *program,
                               const kerf_step *step, uint32_t first, uint32_t count, kerf_error *err) {
    uint32_t runs = 0;
    const kerf_cuda_graphs *graphs =
        kerf_cuda_is_regular(&runs, program->plan, step) ? graphs_of(cuda, program, runs) : NULL;
    kerf_cuda_graph *graph = graphs ? &graphs->items[first] : NULL;
    if (graph && !graph->is_refused) {
        const kerf_status status = launch_graph(graph, cuda, program, step, first, count, err);
        *issued = graph->issued;
        if (status != KERF_E_MEMORY) return status;
        graph->is_refused = true;
        if (err) *err = (kerf_error){0};
    }
    return start_groups(issued, cuda, program, step, first, count, err);
}

static kerf_status copy_out(const kerf_cuda *cuda, kerf_cuda_address from, size_t bytes, kerf_error *err) {
    KERF_TRY(KERF_CU(&cuda->driver, MemcpyDtoHAsync, cuda->row, from, bytes, cuda->stream));
    return kerf_cuda_await(cuda, err);
}

/* Each launch stamps the end of the one before it, so timing changes nothing of how they overlap. */
static kerf_status time_groups(kerf_cuda *cuda, uint64_t *group_ns, uint32_t first, uint32_t count, kerf_error *err) {
    const kerf_cuda_launch last = {cuda->stamp, .grid = {1, 1, 1}, 1,
                                   .args.stamp = cuda->stamps.address + (first + count) * sizeof(uint64_t)};
    KERF_TRY(kerf_cuda_start(cuda, &last, true, err));
    KERF_TRY(copy_out(cuda, cuda->stamps.address + first * sizeof(uint64_t), (count + 1) * sizeof(uint64_t), err));
    const uint64_t *stamps = cuda->row;
    for (uint32_t i = 0; i < count; i++) group_ns[first + i] = KERF_MAX(stamps[i + 1], stamps[i] + 1) - stamps[i];
    return KERF_OK;
}

static kerf_status begin_step(kerf_cuda *cuda, kerf_cuda_program *program, const kerf_step *step, kerf_error *err) {
    KERF_TRY(kerf_cuda_enter(cuda, err));
    if (program->workspace_serial != cuda->workspace_serial) KERF_TRY(kerf_cuda_bind(cuda, program, err));
    KERF_TRY(kerf_cuda_build(&cuda->device, NULL, err));
    /* Only a body that reads the last draws is queued behind another step. */
    if (program->plan->section == KERF_BODY && step->tokens) KERF_TRY(kerf_cuda_await(cuda, err));
    return kerf_cuda_send_step(cuda, program->plan, step, err);
}

static kerf_status run(kerf_cuda *cuda, const kerf_cuda_program *program, const kerf_step *step, uint32_t first,
                       uint32_t count, bool as_graph, kerf_error *err) {
    kerf_issued issued = {0};
    KERF_TRY(as_graph ? start_graph(&issued, cuda, program, step, first, count, err)
                      : start_groups(&issued, cuda, program, step, first, count, err));
    cuda->device.launches += issued.launches, cuda->device.copies += issued.copies;
    return step->group_ns ? time_groups(cuda, step->group_ns, first, count, err) : KERF_OK;
}

kerf_status kerf_cuda_submit(kerf_device *device, const kerf_program *program, const kerf_step *step,
                             kerf_group_range range, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    kerf_cuda_program *p = (kerf_cuda_program *)program;
    KERF_TRY(range.first == 0 || range.is_isolated ? begin_step(cuda, p, step, err) : kerf_cuda_enter(cuda, err));
    const bool as_graph = !device->plain_launches && !range.is_isolated;
    if (range.count > 0) KERF_TRY(run(cuda, p, step, range.first, range.count, as_graph, err));
    if (!step->draws || p->plan->section == KERF_BODY || range.first + range.count < p->plan->group_count)
        return KERF_OK;
    const kerf_cuda_rows logits =
        kerf_cuda_rows_of(cuda, p->plan, p->plan->graph->section_start[KERF_SECTION_COUNT] - 1);
    return kerf_cuda_draw_tokens(cuda, logits, p->plan->graph->vocabulary, step, err);
}

/* A row that could not be read is NaN. */
const void *kerf_cuda_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    const kerf_plan *plan = ((const kerf_cuda_program *)program)->plan;
    const kerf_cuda_rows rows = kerf_cuda_rows_of(cuda, plan, node);
    const size_t bytes = device->target.row_bytes(plan->graph->nodes[node].format, plan->graph->nodes[node].width);
    if (kerf_cuda_enter(cuda, NULL) != KERF_OK ||
        copy_out(cuda, rows.address + row * rows.stride, bytes, &cuda->fault) != KERF_OK)
        memset(cuda->row, 0xff, bytes);
    return cuda->row;
}

/* A stored f32 value's stride is the wire's. */
kerf_status kerf_cuda_fetch(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows, void *to,
                            kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    const kerf_cuda_rows from = kerf_cuda_rows_of(cuda, ((const kerf_cuda_program *)program)->plan, node);
    KERF_TRY(kerf_cuda_enter(cuda, err));
    KERF_TRY(KERF_CU(&cuda->driver, MemcpyDtoHAsync, to, from.address, rows * from.stride, cuda->stream));
    return kerf_cuda_await(cuda, err);
}

/* The card reads pinned memory later, but the driver takes its own copy of any other. So a few rows go by way of the
   stack, and need no wait. */
kerf_status kerf_cuda_put(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows,
                          const void *from, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    const kerf_cuda_rows to = kerf_cuda_rows_of(cuda, ((const kerf_cuda_program *)program)->plan, node);
    KERF_TRY(kerf_cuda_enter(cuda, err));
    char few[FEW_BYTES];
    const size_t bytes = rows * to.stride;
    if (bytes <= sizeof few) from = memcpy(few, from, bytes);
    KERF_TRY(KERF_CU(&cuda->driver, MemcpyHtoDAsync, to.address, from, bytes, cuda->stream));
    return bytes <= sizeof few ? KERF_OK : kerf_cuda_await(cuda, err);
}

void kerf_cuda_poison(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t rows) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    const kerf_cuda_rows to = kerf_cuda_rows_of(cuda, ((const kerf_cuda_program *)program)->plan, node);
    kerf_error *err = &cuda->fault;
    if (kerf_cuda_enter(cuda, NULL) == KERF_OK)
        KERF_CU(&cuda->driver, MemsetD8Async, to.address, 0xff, rows * to.stride, cuda->stream);
}
