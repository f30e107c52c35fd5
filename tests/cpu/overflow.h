/* Models in which one token's queries, keys or values are out of range, and what any device must do with them. */
#ifndef KERF_TESTS_CPU_OVERFLOW_H
#define KERF_TESTS_CPU_OVERFLOW_H

#include <stdio.h>
#include <stdlib.h>

#include "base/os/file.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"

enum { OVERFLOW_TOKEN = 300, OVERFLOW_AT = 100 };

/* Sets a tensor's first column to 0 in a copy of its file, but to `value` in `row`. A vector is one row. */
static inline void set_first_column(uint8_t *copy, size_t size, const kerf_model *model, const char *name, size_t row,
                                    float value) {
    const kerf_tensor *tensor = kerf_checkpoint_tensor(model->checkpoint, name);
    const size_t row_bytes = tensor->dims[tensor->rank - 1] * sizeof(float);
    uint8_t *data = memmem(copy, size, tensor->data, tensor->bytes);
    for (size_t i = 0; i < tensor->bytes / row_bytes; i++)
        memcpy(data + i * row_bytes, i == row ? &value : &(float){0}, sizeof value);
}

/* Only OVERFLOW_TOKEN has a first dimension, which the first norm makes about 8,000. The projection, 'q', 'k' or 'v',
   multiplies that by `weight`. With one layer, nothing but the cache carries it to later positions. */
static inline const char *overflow_model_write(uint32_t layers, char projection, float weight) {
    char name[64];
    snprintf(name, sizeof name, "overflow-%u-%c-%g", layers, projection, weight);
    const char *folder = tiny_model_write(name, &(tiny_model){.layers = layers, .head_dim = 64});
    kerf_model *model = test_model_open(folder);
    const char *path = model->checkpoint->tensors[0].file;
    kerf_buffer file;
    assert_ok(kerf_file_read_text(&file, path, 1 << 24, &err));
    uint8_t *copy = (uint8_t *)file.data;
    set_first_column(copy, file.size, model, "model.embed_tokens.weight", OVERFLOW_TOKEN, 100);
    set_first_column(copy, file.size, model, "model.layers.0.input_layernorm.weight", 0, 1000);
    for (const char *each = "qkv"; *each; each++) {
        snprintf(name, sizeof name, "model.layers.0.self_attn.%c_proj.weight", *each);
        set_first_column(copy, file.size, model, name, 5, *each == projection ? weight : 0);
    }
    assert_ok(kerf_file_write(path, copy, file.size, &err));
    kerf_buffer_free(&file);
    kerf_model_free(model);
    return folder;
}

/* The prompts differ only at OVERFLOW_AT. */
static inline void run_prompt(test_result *out, kerf_engine *engine, uint32_t length, bool overflows) {
    int32_t prompt[TEST_MOST_TOKENS];
    for (uint32_t i = 0; i < length; i++)
        prompt[i] = overflows && i == OVERFLOW_AT ? OVERFLOW_TOKEN : (int32_t)(kerf_mix64(i) % 256);
    const kerf_sampling greedy = {sizeof greedy, .given = KERF_GIVEN_TEMPERATURE};
    const kerf_request_options options = {.flags = KERF_REQUEST_IGNORE_EOS | (overflows ? 0 : KERF_REQUEST_LOGITS_HASH),
                                          .prompt = prompt,
                                          length,
                                          &greedy,
                                          .max_tokens = 1};
    test_collect(out, test_submit(engine, options), KERF_FOREVER);
}

/* The first chunk holds the overflow and has no logits, so its pages reach the prefix cache. The last request's length
   ends just before the overflow, and its pages are those that failed requests left. */
static inline void assert_fails_alone(const char *folder, kerf_engine_options options) {
    static test_result expected[2], actual;
    static const uint32_t lengths[] = {160, OVERFLOW_AT - 2};
    kerf_model *model = test_model_open(folder);
    options.chunk = 128, options.context = 160 + 1, options.max_sequences = 1;
    options.kv_bytes = test_context_bytes(model, options);
    kerf_engine *engine = test_engine_open(model, options);
    for (size_t i = 0; i < 2; i++) run_prompt(&expected[i], engine, lengths[i], false);
    for (size_t i = 0; i < 2; i++) {
        kerf_engine_clear_cache(engine);
        run_prompt(&actual, engine, lengths[0], true);
        require(actual.error.status == KERF_E_NUMERIC, "%s in %s: '%s'", folder, options.kv_cache_dtype,
                actual.error.message);
        if (i == 1) kerf_engine_clear_cache(engine);
        run_prompt(&actual, engine, lengths[i], false);
        require(actual.error.status == KERF_OK, "%s in %s: '%s'", folder, options.kv_cache_dtype, actual.error.message);
        assert_string_equal(actual.logits_hash, expected[i].logits_hash);
    }
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static inline void assert_holds(const char *folder, kerf_engine_options options) {
    static test_result result;
    kerf_model *model = test_model_open(folder);
    options.chunk = 128, options.max_sequences = 1;
    kerf_engine *engine = test_engine_open(model, options);
    run_prompt(&result, engine, 160, true);
    require(result.error.status == KERF_OK, "%s in %s: '%s'", folder, options.kv_cache_dtype, result.error.message);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

/* With bf16 weights, no matmul's input is rounded to f16. */
static inline void assert_overflows_are_held_or_fail(const char *device) {
    for (uint32_t i = 0; i < 4; i++) {
        const char *folder = overflow_model_write(1 + i / 2, "kv"[i % 2], -60000);
        kerf_engine_options options = {.device = device, .quant = "bf16", .kv_cache_dtype = "f16"};
        assert_fails_alone(folder, options);
        options.kv_cache_dtype = "q8_0";
        assert_fails_alone(folder, options);
        options.kv_cache_dtype = i % 3 ? "fp8" : "q4_0";
        assert_fails_alone(folder, options);
        options.kv_cache_dtype = "bf16";
        assert_holds(folder, options);
    }
}

#endif
