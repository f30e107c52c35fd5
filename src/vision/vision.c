#include "vision/vision.h"

#include <stdlib.h>
#include <string.h>

#include "base/exact_math.h"
#include "base/os/host.h"

enum { ITEM_ROWS = 32, MOST_THREADS = 8 }; /* The host's work is bound by memory. */

static const kerf_device *home_of(const kerf_vision *self) { return self->model->head->device; }

/* Any device that says which kernels it lacks has the CPU's bits. */
static bool runs_at_home(const kerf_vision *self) {
    const kerf_graph *graph = &self->graph;
    const kerf_device_ops *ops = home_of(self)->ops;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + kerf_graph_node_count(graph); node++)
        if (ops->has_kernel && !kerf_node_is_step_input(node) && !ops->has_kernel(graph, node)) return false;
    return true;
}

/* Its weights, and its scratch if all values of a layer were live at once. */
static uint64_t estimate_bytes(const kerf_vision *self) {
    const kerf_graph *graph = &self->graph;
    uint64_t bytes = 0, layer = 0, widest = 0;
    for (uint32_t i = 0; i < graph->weight_count; i++)
        bytes += kerf_device_weight_bytes(home_of(self), &graph->weights[i]);
    for (uint32_t i = 1; i < graph->section_start[KERF_EPILOGUE]; i++) {
        layer = graph->nodes[i].width + (graph->nodes[i].layer == graph->nodes[i - 1].layer ? layer : 0);
        widest = KERF_MAX(widest, layer);
    }
    return bytes + widest * self->options.chunk * sizeof(float);
}

static void reserve(kerf_vision *self) {
    if (self->reservation.bytes) kerf_device_context_reserve(self->model->setup.shared, &self->reservation);
}

static bool keep_text(const char **out, kerf_arena *arena, const char *text) {
    *out = text ? kerf_arena_printf(arena, "%s", text) : NULL;
    return *out || !text;
}

/* The tower runs where the logits are computed. A card takes many views in one step, and a CPU gains nothing by that.
 */
static kerf_status keep_options(kerf_vision *self, const kerf_engine_options *given, kerf_error *err) {
    const kerf_device *home = home_of(self);
    const bool is_home = runs_at_home(self), is_on_card = is_home && home->identity.backend != KERF_BACKEND_CPU;
    const uint32_t rows = is_on_card ? KERF_CHUNK_LIMIT : self->most_patches;
    kerf_engine_options *options = &self->options;
    *options = (kerf_engine_options){
        sizeof *options,
        .device = is_home ? self->model->head->share.name : "cpu",
        .arithmetic = kerf_device_is_universal(home) ? "universal" : "native",
        .threads = given->threads,
        .chunk = rows,
        .context = rows,
        .max_sequences = 1,
        .gpu_memory_bytes = given->gpu_memory_bytes,
    };
    self->reservation = (kerf_reservation){.owner = self, home, is_home ? estimate_bytes(self) : 0};
    const bool is_kept = keep_text(&options->isa, &self->arena, given->isa) &&
                         keep_text(&options->circuit_path, &self->arena, given->circuit_path) &&
                         keep_text(&options->bundle_path, &self->arena, given->bundle_path);
    return is_kept ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status examine(kerf_vision *self, const kerf_model *model, const char *circuit_path, kerf_error *err) {
    if (!model->image_layout)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the model reads only text: %s", model->image_error.message);
    if (self->model->split) return kerf_fail(err, KERF_E_UNSUPPORTED, "an engine on several ranks takes no images");
    if (self->model->row_shares.count) return kerf_fail(err, KERF_E_UNSUPPORTED, "a split by rows takes no images");
    self->files = model->mmproj ? model->mmproj : model->checkpoint;
    const kerf_graph_options options = {.circuit_path = circuit_path, .is_tower = true};
    KERF_TRY(kerf_graph_build(&self->graph, &self->arena, self->files, &options, err));
    const kerf_tower *tower = self->graph.tower;
    KERF_TRY(kerf_error_within(kerf_tower_check_model(tower, &self->model->graph, err), self->files->path, err));
    const kerf_patch_format *format = &model->image_layout->format;
    if (format->patch_size != tower->patch_size || format->merge_size != tower->merge_size)
        return kerf_fail(err, KERF_E_FORMAT,
                         "%s: the processor makes patches of %u pixels and merges them by %u, and the tower takes %u "
                         "and %u",
                         self->files->path, format->patch_size, format->merge_size, tower->patch_size,
                         tower->merge_size);
    const uint32_t merged = tower->merge_size * tower->merge_size;
    const uint32_t most = tower->is_bidirectional ? merged * (KERF_CHUNK_LIMIT / 2) : KERF_CHUNK_LIMIT;
    self->most_patches =
        KERF_MAX(KERF_MIN(model->image_layout->most_patches, KERF_MIN(most, KERF_CHUNK_LIMIT)), merged);
    return KERF_OK;
}

static kerf_status allocate(kerf_vision *self, kerf_error *err) {
    const kerf_graph *graph = &self->executor->graph;
    const size_t rows = self->options.chunk, merged = (size_t)graph->tower->merge_size * graph->tower->merge_size;
    size_t bytes = 1;
    for (uint32_t i = 0; i < kerf_graph_node_count(graph); i++) {
        const size_t count = i < graph->section_start[KERF_EPILOGUE] ? rows : rows / merged;
        if (graph->nodes[i].graph_input || graph->nodes[i].graph_output)
            bytes = KERF_MAX(bytes, count * kerf_wire_stride(graph->nodes[i].width));
    }
    kerf_device *device = self->executor->head->device;
    if (device->ops->allocate_host)
        KERF_TRY(device->ops->allocate_host(device, (void **)&self->staging, bytes, err));
    else
        self->staging = KERF_ARENA_NEW(&self->loaded, float, kerf_div_up(bytes, sizeof(float)));
    self->spans = KERF_ARENA_NEW(&self->loaded, kerf_span, rows / merged);
    self->zeros = KERF_ARENA_NEW(&self->loaded, uint32_t, rows);
    if (!self->staging || !self->spans || !self->zeros) return kerf_fail_memory(err);
    self->staging_bytes = bytes;
    const uint32_t threads =
        KERF_MIN(self->options.threads ? self->options.threads : kerf_host_threads(), MOST_THREADS);
    if (device->identity.backend != KERF_BACKEND_CPU) KERF_TRY(kerf_thread_pool_open(&self->pool, threads, true, err));
    return kerf_patch_tables_init(&self->tables, &self->loaded, graph->tower, self->most_patches, err);
}

static kerf_status open_executor(kerf_vision *self, const kerf_observer *observer, kerf_error *err) {
    if (!self->files)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "an update from tensors leaves it no weights; update from files");
    KERF_TRY(kerf_checkpoint_check_unwritten(self->files, err));
    kerf_executor_setup setup = self->model->setup;
    setup.is_tower = true;
    self->options.flags = self->model->policy.reference_only ? KERF_ENGINE_NO_FUSION : 0;
    KERF_TRY(kerf_executor_open(&self->executor, self->files, &self->options, setup, err));
    if (self->executor->graph.digest != self->graph.digest || self->executor->shard_count > 1)
        return kerf_fail(err, KERF_E_FORMAT, "%s: it is not like the one that the engine opened with",
                         self->files->path);
    self->executor->modes = 1 << KERF_MODE_PREFILL;
    KERF_TRY(kerf_executor_prepare(self->executor, observer, err));
    KERF_TRY(allocate(self, err));
    return kerf_checkpoint_check_unwritten(self->files, err);
}

void kerf_vision_unload(kerf_vision *self) {
    if (!self) return;
    kerf_device *device = self->executor && self->staging ? self->executor->head->device : NULL;
    if (device && device->ops->allocate_host) device->ops->free_host(device, self->staging);
    kerf_executor_free(self->executor);
    kerf_arena_free(&self->loaded);
    kerf_kept_views_clear(&self->kept);
    kerf_thread_pool_close(self->pool);
    self->executor = NULL, self->pool = NULL, self->staging = NULL, self->staging_bytes = 0;
    kerf_device_context_unreserve(self->model->setup.shared, self);
    reserve(self);
}

static kerf_status load(kerf_vision *self, const kerf_observer *observer, kerf_error *err) {
    kerf_device_context_unreserve(self->model->setup.shared, self);
    const kerf_status status = open_executor(self, observer, err);
    if (status == KERF_OK) return KERF_OK;
    kerf_vision_unload(self);
    (void)kerf_error_within(status, "the vision tower", err);
    return status;
}

kerf_status kerf_vision_open(kerf_vision **out, kerf_executor *executor, const kerf_model *model,
                             const kerf_engine_options *options, kerf_error *err) {
    kerf_vision *self = *out = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    self->model = executor;
    const bool is_asked = options->flags & KERF_ENGINE_LOAD_TOWER;
    const kerf_status status = examine(self, model, options->circuit_path, &self->refusal);
    if (status != KERF_OK) return is_asked || status == KERF_E_MEMORY ? kerf_fail_again(err, &self->refusal) : KERF_OK;
    const kerf_tower *tower = self->graph.tower;
    KERF_TRY(keep_options(self, options, err));
    KERF_TRY(
        kerf_executor_plan_images(executor, tower, self->most_patches / (tower->merge_size * tower->merge_size), err));
    if (is_asked && !(options->flags & KERF_ENGINE_PLAN_ONLY))
        return load(self, &(kerf_observer){options->log, options->progress, options->user}, err);
    reserve(self);
    return KERF_OK;
}

void kerf_vision_free(kerf_vision *self) {
    if (!self) return;
    self->reservation.bytes = 0;
    kerf_vision_unload(self);
    kerf_arena_free(&self->arena);
    free(self);
}

kerf_status kerf_vision_check(const kerf_vision *self, kerf_error *err) {
    if (self->refusal.status != KERF_OK) return kerf_fail_again(err, &self->refusal);
    KERF_EACH_SHARD(shard, self->model)
        if (shard->image_refusal.status != KERF_OK)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s cannot run this model on images: %s", shard->share.name,
                             shard->image_refusal.message);
    return KERF_OK;
}

bool kerf_vision_give_way(kerf_vision *self) {
    if (!self || !self->reservation.bytes || self->model->options.flags & KERF_ENGINE_LOAD_TOWER) return false;
    self->reservation.bytes = 0;
    kerf_vision_unload(self);
    return true;
}

void kerf_vision_replace(kerf_vision *self, const kerf_checkpoint *files) {
    kerf_vision_unload(self);
    self->files = files;
}

typedef struct {
    kerf_row_work *run;
    const void *argument;
    uint32_t count;
} row_job;

static void run_rows(const void *argument, uint32_t item, uint32_t thread) {
    (void)thread;
    const row_job *job = argument;
    for (uint32_t row = item * ITEM_ROWS; row < KERF_MIN((item + 1) * ITEM_ROWS, job->count); row++)
        job->run(job->argument, row);
}

void kerf_vision_each_row(const kerf_vision *self, kerf_row_work *run, const void *argument, uint32_t count) {
    kerf_thread_pool *pool = self->pool || !self->executor ? self->pool : self->executor->head->device->pool;
    const row_job job = {run, argument, count};
    const kerf_phase phase = {run_rows, &job, .items = (uint32_t)kerf_div_up(count, ITEM_ROWS)};
    if (pool && phase.items > 1) {
        kerf_thread_pool_run(pool, &phase, 1, NULL);
        return;
    }
    const fenv_t mode = kerf_float_mode_enter();
    for (uint32_t row = 0; row < count; row++) run(argument, row);
    kerf_float_mode_leave(&mode);
}

/* Views that share a step. */
typedef struct {
    kerf_vision *vision;
    const kerf_view_job *jobs;
    uint32_t count, patches, tokens;
} pass;

/* Copies an output to the staging memory, and gives its node. */
static kerf_status fetch(const kerf_node **out, const pass *p, kerf_section section, uint32_t number, kerf_error *err) {
    const kerf_executor *executor = p->vision->executor;
    const kerf_compiled *last = executor->last[section];
    const uint32_t node = kerf_tower_output(last->plan.graph, section, number);
    kerf_device *device = executor->head->device;
    *out = &last->plan.graph->nodes[node];
    return device->ops->fetch(device, last->program, node, section == KERF_BODY ? p->patches : p->tokens,
                              p->vision->staging, err);
}

/* A view's rows of an input or an output. */
typedef struct {
    const kerf_vision *vision;
    const kerf_view_job *job;
    const kerf_node *node;
    float *staged, *result;
} view_part;

static float *staged_row(const view_part *part, uint32_t row) {
    return part->staged + row * (kerf_wire_stride(part->node->width) / sizeof *part->staged);
}

static void write_patch(const void *argument, uint32_t row) {
    const view_part *part = argument;
    kerf_patch_write(staged_row(part, row), &part->vision->tables, part->node, part->job, row);
}

static void read_token(const void *argument, uint32_t row) {
    const view_part *part = argument;
    memcpy(part->result + (size_t)row * part->node->width, staged_row(part, row), part->node->width * sizeof(float));
}

static kerf_status give_merged(const pass *p, const kerf_node *node, kerf_error *err) {
    const kerf_node *from = NULL;
    KERF_TRY(fetch(&from, p, KERF_BODY, node->params.offset, err));
    const fenv_t mode = kerf_float_mode_enter();
    kerf_patches_merge(p->vision->staging, p->vision->tables.tower, from->width, p->tokens);
    kerf_float_mode_leave(&mode);
    return KERF_OK;
}

static kerf_status give_input(const void **out, void *user, const kerf_node *node, kerf_error *err) {
    const pass *p = user;
    *out = p->vision->staging;
    if (node->graph_input == KERF_IO_MERGED) return give_merged(p, node, err);
    for (view_part part = {p->vision, p->jobs, node, .staged = p->vision->staging}; part.job < p->jobs + p->count;
         part.job++) {
        const kerf_view *view = part.job->view;
        if (node->graph_input == KERF_IO_ANGLES) kerf_patch_tables_turn_to(&p->vision->tables, view);
        kerf_vision_each_row(p->vision, write_patch, &part, view->rows * view->columns);
        part.staged = staged_row(&part, view->rows * view->columns);
    }
    return KERF_OK;
}

static kerf_status run_pass(pass *p, kerf_error *err) {
    kerf_vision *self = p->vision;
    const kerf_step_inputs inputs = {give_input, p};
    const kerf_step body = {p->patches, (const int32_t *)self->zeros, self->spans, p->count, .inputs = &inputs};
    const kerf_step merged = {p->tokens, .gather = self->zeros, .inputs = &inputs};
    KERF_TRY(kerf_executor_run(self->executor, KERF_BODY, KERF_MODE_PREFILL, body, err));
    KERF_TRY(kerf_executor_run(self->executor, KERF_EPILOGUE, KERF_MODE_PREFILL, merged, err));
    for (uint32_t number = 0; number < self->graph.tower->output_count; number++) {
        view_part part = {self, p->jobs, .staged = self->staging};
        KERF_TRY(fetch(&part.node, p, KERF_EPILOGUE, number, err));
        for (; part.job < p->jobs + p->count; part.job++) {
            const uint32_t count = part.job->view->token_count;
            part.result = part.job->rows + (size_t)number * count * part.node->width;
            kerf_vision_each_row(self, read_token, &part, count);
            part.staged = staged_row(&part, count);
        }
    }
    self->encoded_patches += p->patches;
    return KERF_OK;
}

/* The tower follows the model's fusion setting and threads, which kerf_check changes. */
static kerf_status make_ready(kerf_vision *self, kerf_error *err) {
    if (self->executor && self->executor->policy.reference_only != self->model->policy.reference_only)
        kerf_vision_unload(self);
    if (!self->executor) KERF_TRY(load(self, NULL, err));
    kerf_device *device = self->executor->head->device;
    const kerf_device *home = home_of(self);
    if (device->identity.backend != home->identity.backend || device->threads == home->threads) return KERF_OK;
    return device->ops->set_threads(device, home->threads, err);
}

kerf_status kerf_vision_run(kerf_vision *self, const kerf_view_job *jobs, size_t count, kerf_error *err) {
    KERF_TRY(make_ready(self, err));
    for (const kerf_view_job *end = jobs + count; jobs < end;) {
        pass p = {self, .jobs = jobs};
        for (; jobs < end && p.patches + jobs->view->rows * jobs->view->columns <= self->options.chunk; jobs++) {
            self->spans[p.count] = (kerf_span){.rows = jobs->view->rows * jobs->view->columns};
            p.patches += self->spans[p.count++].rows;
            p.tokens += jobs->view->token_count;
        }
        KERF_TRY(run_pass(&p, err));
    }
    return KERF_OK;
}
