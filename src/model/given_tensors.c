#include "model/given_tensors.h"

#include <stdlib.h>

#include "base/options.h"
#include "checkpoint/reader.h"

static int by_name(const void *left, const void *right) {
    return strcmp(((const kerf_tensor *)left)->name, ((const kerf_tensor *)right)->name);
}

static kerf_status read_tensor(kerf_tensor *out, const kerf_named_tensor *given, kerf_error *err) {
    kerf_named_tensor t;
    KERF_TRY(kerf_options_copy(&t, sizeof t, given, "kerf_named_tensor", err));
    if (!t.name || !t.type || !t.data) return kerf_fail(err, KERF_E_ARGUMENT, "a tensor lacks its name, type or data");
    *out = (kerf_tensor){.name = t.name, .file = "the update", .rank = t.rank, .data = t.data};
    if (t.rank > KERF_COUNT(t.shape) || !kerf_dtype_find(&out->type, t.type) || kerf_dtype_is_quantized(out->type))
        return kerf_fail(err, KERF_E_ARGUMENT, "tensor %s is %.32s of rank %u, not f32, f16 or bf16 of at most 4",
                         t.name, t.type, t.rank);
    memcpy(out->dims, t.shape, t.rank * sizeof *t.shape);
    return kerf_tensor_measure(out, 1, kerf_dtypes[out->type].bytes, err);
}

/* A state dict has a tied weight under two names. The one that the model's files lack is left out, so that the digest
   is that of the same weights when they are saved. */
static size_t drop_tied_names(kerf_tensor *tensors, size_t count, const kerf_checkpoint *model) {
    for (size_t i = count; i-- > 0;) {
        if (kerf_checkpoint_tensor(model, tensors[i].name)) continue;
        for (size_t j = 0; j < count; j++) {
            if (tensors[j].data != tensors[i].data || tensors[j].bytes != tensors[i].bytes ||
                !kerf_checkpoint_tensor(model, tensors[j].name))
                continue;
            tensors[i] = tensors[--count];
            break;
        }
    }
    return count;
}

kerf_status kerf_given_tensors_gather(kerf_checkpoint *out, kerf_arena *arena, const kerf_checkpoint *model,
                                      const kerf_update_options *options, kerf_error *err) {
    if (model->format == KERF_CHECKPOINT_GGUF)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "a model from a GGUF file is updated from a file, not from tensors");
    if (options->tensor_count > KERF_TENSOR_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "more tensors than the limit of %d", KERF_TENSOR_LIMIT);
    kerf_tensor *tensors = KERF_ARENA_NEW(arena, kerf_tensor, options->tensor_count);
    if (!tensors) return kerf_fail_memory(err);
    for (size_t i = 0; i < options->tensor_count; i++) KERF_TRY(read_tensor(&tensors[i], options->tensors[i], err));
    const size_t count = drop_tied_names(tensors, options->tensor_count, model);
    qsort(tensors, count, sizeof *tensors, by_name);
    for (size_t i = 1; i < count; i++)
        if (by_name(&tensors[i - 1], &tensors[i]) == 0)
            return kerf_fail(err, KERF_E_ARGUMENT, "tensor %s is given twice", tensors[i].name);
    *out = (kerf_checkpoint){.format = KERF_CHECKPOINT_SAFETENSORS,
                             .path = "the update",
                             .config_name = model->config_name,
                             .config = model->config,
                             .tensors = tensors,
                             .tensor_count = count};
    return KERF_OK;
}
