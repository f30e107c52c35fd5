#include "support/tiny_adapter.h"

#include "checkpoint/checkpoint.h"
#include "support/test.h"

static bool is_target(const kerf_tensor *tensor, const char *targets) {
    if (tensor->rank != 2) return false;
    if (targets) return strstr(tensor->name, targets);
    return (strstr(tensor->name, ".layers.") || strstr(tensor->name, ".h.")) && !strstr(tensor->name, ".experts.") &&
           !kerf_starts_with(tensor->name, "mtp.") && !strstr(tensor->name, "conv1d.") &&
           !strstr(tensor->name, "conv.conv.");
}

static test_tensor factor(kerf_arena *arena, const kerf_tensor *target, char letter, uint64_t rows, uint64_t cols,
                          uint64_t *seed) {
    float *values = KERF_ARENA_NEW(arena, float, rows *cols);
    const int stem = (int)(strlen(target->name) - strlen(".weight"));
    const char *name = kerf_arena_printf(arena, "base_model.model.%.*s.lora_%c.weight", stem, target->name, letter);
    require(values && name, "out of memory");
    for (size_t i = 0; i < rows * cols; i++) values[i] = test_random_float(seed) / sqrtf((float)cols) / 2;
    return (test_tensor){name, KERF_F32, 2, {rows, cols}, values};
}

const char *tiny_adapter_write(const char *name, const char *base, const tiny_adapter *options) {
    kerf_checkpoint *model = NULL;
    assert_ok(kerf_checkpoint_open(&model, base, &err));
    kerf_arena arena = {0};
    test_tensor *tensors = KERF_ARENA_NEW(&arena, test_tensor, 2 * model->tensor_count + 1);
    require(tensors, "out of memory");
    const uint32_t rank = options->rank ? options->rank : 4;
    uint64_t seed = kerf_mix64(options->seed);
    size_t count = 0;
    for (const kerf_tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        if (!is_target(t, options->targets)) continue;
        const bool is_transposed = strstr(t->name, ".c_");
        tensors[count++] = factor(&arena, t, 'A', rank, t->dims[!is_transposed], &seed);
        tensors[count++] = factor(&arena, t, 'B', t->dims[is_transposed], rank, &seed);
    }
    if (options->extra.name) tensors[count++] = options->extra;
    test_write_safetensors(kerf_arena_printf(&arena, "%s/adapter_model.safetensors", name), tensors, count);
    test_write_text(kerf_arena_printf(&arena, "%s/adapter_config.json", name),
                    kerf_arena_printf(&arena,
                                      "{\"peft_type\": \"LORA\", \"r\": %u, \"lora_alpha\": 8, \"bias\": \"none\", "
                                      "\"use_dora\": false, \"modules_to_save\": null, \"rank_pattern\": {}, "
                                      "\"base_model_name_or_path\": \"%s\"%s%s}",
                                      rank, base, options->extra_config ? ", " : "",
                                      options->extra_config ? options->extra_config : ""));
    kerf_arena_free(&arena);
    kerf_checkpoint_free(model);
    return test_path("%s", name);
}
