/* Writes the file under a temporary name. Once it has its header and vectors it is opened as any model would be, and
   must be the source's model, so that nothing that GGUF cannot say is lost in silence. */
#include "kerf/quantize.h"

#include <math.h>
#include <stdlib.h>

#include "base/options.h"
#include "base/os/host.h"
#include "base/os/new_file.h"
#include "base/thread_pool.h"
#include "export/export.h"

enum { ALIGNMENT = 32, BAND_VALUES = 1 << 18, BANDS_AT_ONCE = 16 /* for each thread, between reports of progress */ };

typedef struct {
    kerf_export e;
    kerf_new_file file;
    uint64_t data_start, data_bytes, done_bytes;
    kerf_thread_pool *pool;
    uint32_t threads;
    kerf_error *errors; /* one for each thread */

    /* The rows in hand: those of `part` from `first_row` on. The part starts at `offset` in the file. */
    const kerf_export_tensor *tensor;
    kerf_weight part;
    uint64_t offset;
    uint32_t first_row, band;
} writer;

static uint64_t part_bytes(const kerf_export_tensor *t, const kerf_weight *part) {
    return part->rows * kerf_dtype_row_bytes(t->type, part->cols);
}

static kerf_status read_band(uint8_t *out, const writer *w, const kerf_weight *view, uint32_t first, uint32_t count,
                             kerf_error *err) {
    const uint32_t head = w->tensor->interleaved_head;
    if (!head) return kerf_weight_read(out, view, first, count, err);
    for (uint32_t row = first; row < first + count; row++, out += kerf_dtype_row_bytes(view->type, view->cols))
        KERF_TRY(kerf_weight_read(out, view, row - row % head + row % head / 2 + row % 2 * (head / 2), 1, err));
    return KERF_OK;
}

static kerf_status encode_band(uint8_t *out, float *values, const writer *w, uint32_t first, uint32_t count,
                               kerf_error *err) {
    const kerf_dtype type = w->tensor->type;
    kerf_weight view = w->part;
    view.type = type;
    if (type == KERF_F32 || type == view.tensor->type) return read_band(out, w, &view, first, count, err);
    view.type = KERF_F32;
    KERF_TRY(read_band((uint8_t *)values, w, &view, first, count, err));
    const size_t size = (size_t)count * view.cols;
    const float limit = type == KERF_BF16 ? 0x1.fep127F : 65504;
    bool fits = true;
    for (size_t i = 0; i < size; i++) fits &= fabsf(values[i]) <= limit;
    if (!fits)
        return kerf_fail(err, KERF_E_NUMERIC, "%s: tensor %s has a value that is NaN, or past the range of %s",
                         view.tensor->file, view.tensor->name, kerf_dtypes[type].name);
    if (kerf_dtype_can_encode(type))
        kerf_dtype_encode(out, type, values, size);
    else
        kerf_k_quant_encode(out, type, values, size);
    return KERF_OK;
}

static kerf_status write_band(const writer *w, uint32_t first, kerf_error *err) {
    const uint32_t count = KERF_MIN(w->band, w->part.rows - first);
    const size_t row_bytes = kerf_dtype_row_bytes(w->tensor->type, w->part.cols), size = (size_t)count * w->part.cols;
    float *values = calloc(size * sizeof *values + count * row_bytes, 1);
    if (!values) return kerf_fail_memory(err);
    uint8_t *rows = (uint8_t *)(values + size);
    kerf_status status = encode_band(rows, values, w, first, count, err);
    if (status == KERF_OK)
        status = kerf_new_file_write(&w->file, w->offset + first * row_bytes, rows, count * row_bytes, err);
    free(values);
    return status;
}

static void run_band(const void *argument, uint32_t item, uint32_t thread) {
    const writer *w = argument;
    if (w->errors[thread].status == KERF_OK) write_band(w, w->first_row + item * w->band, &w->errors[thread]);
}

static kerf_status write_part(writer *w, kerf_error *err) {
    w->band = (uint32_t)kerf_div_up(BAND_VALUES, w->part.cols);
    for (w->first_row = 0; w->first_row < w->part.rows;) {
        KERF_TRY(kerf_progress(w->e.observer, "quantizing", w->done_bytes, w->data_bytes, err));
        const uint32_t rows =
            (uint32_t)KERF_MIN((uint64_t)w->band * BANDS_AT_ONCE * w->threads, w->part.rows - w->first_row);
        const kerf_phase phase = {run_band, w, .items = (uint32_t)kerf_div_up(rows, w->band)};
        kerf_thread_pool_run(w->pool, &phase, 1, NULL);
        for (const kerf_error *e = w->errors; e < w->errors + w->threads; e++)
            if (e->status != KERF_OK) return kerf_fail_again(err, e);
        w->first_row += rows;
        w->done_bytes += rows * kerf_dtype_row_bytes(w->tensor->type, w->part.cols);
    }
    return KERF_OK;
}

static kerf_status write_tensors(writer *w, bool matrices, kerf_error *err) {
    for (size_t i = 0; i < w->e.tensor_count; i++) {
        w->tensor = &w->e.tensors[i];
        w->offset = w->data_start + w->tensor->offset;
        for (uint32_t p = 0; (w->tensor->rank > 1) == matrices && p < w->tensor->part_count; p++) {
            w->part = w->tensor->parts[p];
            KERF_TRY(write_part(w, err));
            w->offset += part_bytes(w->tensor, &w->part);
        }
    }
    return KERF_OK;
}

static void put_tensor_list(kerf_buffer *out, writer *w) {
    for (size_t i = 0; i < w->e.tensor_count; i++) {
        kerf_export_tensor *t = &w->e.tensors[i];
        t->offset = w->data_bytes;
        for (uint32_t p = 0; p < t->part_count; p++) w->data_bytes += part_bytes(t, &t->parts[p]);
        w->data_bytes = kerf_round_up(w->data_bytes, ALIGNMENT);
        kerf_gguf_put_string(out, kerf_str_of(t->name));
        kerf_gguf_put_integer(out, t->rank, 4);
        for (uint32_t d = t->rank; d-- > 0;) kerf_gguf_put_integer(out, t->dims[d], 8);
        kerf_gguf_put_integer(out, kerf_dtypes[t->type].gguf_id, 4);
        kerf_gguf_put_integer(out, t->offset, 8);
    }
}

static kerf_status write_header(writer *w, kerf_error *err) {
    kerf_buffer header = {0};
    kerf_buffer_puts(&header, "GGUF");
    kerf_gguf_put_integer(&header, 3, 4);
    kerf_gguf_put_integer(&header, w->e.tensor_count, 8);
    kerf_gguf_put_integer(&header, w->e.key_count, 8);
    kerf_buffer_append(&header, w->e.metadata.data, w->e.metadata.size);
    put_tensor_list(&header, w);
    w->data_start = kerf_round_up(header.size, ALIGNMENT);
    kerf_status status = header.failed || w->e.metadata.failed
                             ? kerf_fail_memory(err)
                             : kerf_new_file_resize(&w->file, w->data_start + w->data_bytes, err);
    if (status == KERF_OK) status = kerf_new_file_write(&w->file, 0, header.data, header.size, err);
    kerf_buffer_free(&header);
    return status;
}

/* Of all but RoPE's tables, the weights' types, and ties, which unwritten matrices would seem to have. */
static kerf_status digest_of(uint64_t *out, kerf_graph graph, kerf_arena *arena, kerf_error *err) {
    kerf_weight *weights = KERF_ARENA_NEW(arena, kerf_weight, graph.weight_count);
    const uint32_t node_count = graph.section_start[KERF_SECTION_COUNT];
    kerf_node *nodes = KERF_ARENA_NEW(arena, kerf_node, node_count);
    if (!weights || !nodes) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < node_count; i++) nodes[i] = graph.nodes[i], nodes[i].params.tied = false;
    for (uint32_t i = 0; i < graph.weight_count; i++) weights[i] = graph.weights[i], weights[i].type = KERF_F32;
    graph.nodes = nodes, graph.weights = weights, graph.rope_count = 0;
    *out = kerf_graph_digest(&graph);
    return KERF_OK;
}

/* GGUF rounds RoPE's settings to f32. */
static bool is_near(float a, float b) { return fabsf(a - b) <= 1e-5F * fabsf(a); }

static bool turn_alike(const kerf_graph *a, const kerf_graph *b) {
    bool alike = a->rope_count == b->rope_count;
    for (uint32_t i = 0; alike && i < a->rope_count; i++) {
        const kerf_rope *left = &a->ropes[i], *right = &b->ropes[i];
        alike = left->pairs == right->pairs && is_near(left->gain, right->gain);
        for (uint32_t j = 0; alike && j < left->pairs; j++)
            alike = is_near(left->frequencies[j], right->frequencies[j]);
    }
    return alike;
}

static kerf_status compare(kerf_export *e, const kerf_checkpoint *written, kerf_error *err) {
    kerf_graph graph;
    kerf_error why;
    const kerf_status status = kerf_graph_build(&graph, &e->arena, written, NULL, &why);
    if (status == KERF_E_MEMORY) return kerf_fail_again(err, &why);
    if (status != KERF_OK) {
        kerf_log(e->observer, KERF_LOG_INFO, "%s", why.message);
        return kerf_export_refuse(e, err, "this model's tensors");
    }
    uint64_t before = 0, after = 0;
    KERF_TRY(digest_of(&before, e->graph, &e->arena, err));
    KERF_TRY(digest_of(&after, graph, &e->arena, err));
    if (before != after) return kerf_export_refuse(e, err, "all of this config");
    if (!turn_alike(&e->graph, &graph)) return kerf_export_refuse(e, err, "these RoPE settings");
    return e->model->checkpoint->format == KERF_CHECKPOINT_GGUF ? KERF_OK
                                                                : kerf_export_check_tokenizer(e, written, err);
}

static kerf_status check_written(writer *w, kerf_error *err) {
    kerf_checkpoint *written = NULL;
    KERF_TRY(kerf_checkpoint_open(&written, w->file.temporary, err));
    const kerf_status status = compare(&w->e, written, err);
    kerf_checkpoint_free(written);
    return status;
}

static kerf_status write_model(writer *w, const char *path, const char *quant, kerf_error *err) {
    kerf_export *e = &w->e;
    const kerf_checkpoint *source = e->model->checkpoint;
    const kerf_mix *mix = NULL;
    KERF_TRY(kerf_mix_find(&mix, quant, err));
    if (!source) return kerf_fail_again(err, &e->model->checkpoint_error);
    if (!e->model->info.has_weights) return kerf_fail(err, KERF_E_ARGUMENT, "%s has no weights", e->model->info.name);
    KERF_TRY(kerf_new_file_open(&w->file, path, err));
    const kerf_graph_options graph_options = {.observer = e->observer, .keeps_column_order = true};
    KERF_TRY(kerf_graph_build(&e->graph, &e->arena, source, &graph_options, err));
    KERF_TRY((source->format == KERF_CHECKPOINT_GGUF ? kerf_export_from_gguf : kerf_export_from_folder)(e, err));
    kerf_mix_apply(e, mix);
    w->errors = KERF_ARENA_NEW(&e->arena, kerf_error, w->threads);
    if (!w->errors) return kerf_fail_memory(err);
    KERF_TRY(kerf_thread_pool_open(&w->pool, w->threads, false, err));
    KERF_TRY(write_header(w, err));
    KERF_TRY(write_tensors(w, false, err));
    KERF_TRY(check_written(w, err));
    KERF_TRY(write_tensors(w, true, err));
    KERF_TRY(kerf_progress(e->observer, "quantizing", w->data_bytes, w->data_bytes, err));
    return kerf_new_file_finish(&w->file, err);
}

kerf_status kerf_quantize(const kerf_model *model, const char *path, const kerf_quantize_options *options,
                          kerf_error *err) {
    kerf_quantize_options own;
    KERF_TRY(kerf_options_copy(&own, sizeof own, options, "kerf_quantize_options", err));
    if (!path || !*path) return kerf_fail(err, KERF_E_ARGUMENT, "the file's name is empty");
    if (own.threads > KERF_THREAD_LIMIT)
        return kerf_fail(err, KERF_E_ARGUMENT, "threads is %u, and the limit is %d", own.threads, KERF_THREAD_LIMIT);
    if (model->adapter)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "%s has a LoRA adapter, which the new file would lack; merge it first", model->info.name);
    const kerf_observer observer = {own.log, own.progress, own.user};
    writer w = {{model, .observer = &observer}, .threads = own.threads ? own.threads : kerf_host_threads()};
    const kerf_status status = write_model(&w, path, own.quant, err);
    kerf_thread_pool_close(w.pool);
    kerf_new_file_close(&w.file);
    kerf_buffer_free(&w.e.metadata);
    kerf_arena_free(&w.e.arena);
    free(w.e.tensors);
    return status;
}
