/* A GGUF source keeps its metadata and its tensors' names and shapes. */
#include "checkpoint/gguf_values.h"
#include "checkpoint/packed/packing.h"
#include "export/export.h"

/* Keys that describe how the source was stored. */
static bool is_outdated(const char *key) {
    static const char *const starts[] = {"split.", "quantize.", "general.alignment", "general.file_type",
                                         "general.quantization_version"};
    for (size_t i = 0; i < KERF_COUNT(starts); i++)
        if (kerf_starts_with(key, starts[i])) return true;
    return false;
}

static kerf_status copy_metadata(kerf_export *e, kerf_json_doc *doc, kerf_error *err) {
    enum { KEY_COUNT_AT = 16 };
    const kerf_checkpoint *source = e->model->checkpoint;
    kerf_gguf_cursor cursor = {source->path, ((const kerf_reader *)source)->gguf, KEY_COUNT_AT, .err = err, .doc = doc};
    kerf_json *config = kerf_json_new_object(doc), *arrays = kerf_json_new_object(doc);
    if (!config || !arrays) return kerf_fail_memory(err);
    uint64_t count = 0;
    KERF_TRY(kerf_gguf_integer(&count, &cursor, 8));
    while (count-- > 0) {
        char key[KERF_GGUF_NAME_LIMIT + 1];
        const size_t start = cursor.at;
        KERF_TRY(kerf_gguf_name(key, &cursor));
        cursor.at = start;
        KERF_TRY(kerf_gguf_pair(config, arrays, &cursor));
        if (is_outdated(key)) continue;
        kerf_buffer_append(&e->metadata, cursor.file.data + start, cursor.at - start);
        e->key_count++;
    }
    return KERF_OK;
}

static bool needs_floats(const kerf_graph *graph, const kerf_tensor *tensor) {
    for (const kerf_weight *w = graph->weights; w < graph->weights + graph->weight_count; w++)
        if (w->tensor == tensor && (w->sensitive || w->transposed || w->use == KERF_WEIGHT_VECTOR)) return true;
    return false;
}

static kerf_status list_tensor(kerf_export *e, const kerf_tensor *tensor, kerf_error *err) {
    const uint64_t cols =
        tensor->rank > 1 || kerf_dtype_is_quantized(tensor->type) ? tensor->dims[KERF_MAX(tensor->rank, 1) - 1] : 1;
    const uint64_t rows = cols ? kerf_tensor_values(tensor) / cols : 0;
    if (tensor->foreign_type || rows > UINT32_MAX || cols > UINT32_MAX || rows == 0)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: kerf cannot copy tensor %s, of its type and shape", tensor->file,
                         tensor->name);
    kerf_export_tensor *out = kerf_export_add_tensor(e, tensor->name);
    if (!out) return kerf_fail_memory(err);
    out->type = tensor->type, out->rank = tensor->rank, out->part_count = 1;
    memcpy(out->dims, tensor->dims, sizeof out->dims);
    out->parts[0] = (kerf_weight){tensor->name, KERF_WEIGHT_TABLE, .rows = (uint32_t)rows, .cols = (uint32_t)cols,
                                  .tensor = tensor};
    out->is_sensitive = needs_floats(&e->graph, tensor);
    return KERF_OK;
}

kerf_status kerf_export_from_gguf(kerf_export *e, kerf_error *err) {
    const kerf_checkpoint *source = e->model->checkpoint;
    kerf_json_doc doc = {0};
    const kerf_status status = copy_metadata(e, &doc, err);
    kerf_json_doc_free(&doc);
    KERF_TRY(status);
    for (size_t i = 0; i < source->tensor_count; i++)
        if (!source->tensors[i].is_companion) KERF_TRY(list_tensor(e, &source->tensors[i], err));
    return KERF_OK;
}
