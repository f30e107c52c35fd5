/* A tiny model for each form of tool call that is shipped. */
#ifndef KERF_TESTS_FUZZ_DIALECTS_H
#define KERF_TESTS_FUZZ_DIALECTS_H

#include "base/toml.h"
#include "engine/structure.h"
#include "fuzz/fuzz.h"

static kerf_model *models[16];
static size_t model_count;

static inline void put_signs(kerf_buffer *template, const kerf_toml *entry) {
    const kerf_toml *signs = kerf_toml_get(entry, "signs");
    for (size_t i = 0; i < signs->count; i++) kerf_buffer_puts(template, signs->items[i].string);
}

static inline void open_dialects(void) {
    const kerf_toml *root = NULL;
    assert_ok(kerf_toml_read(&root, &fuzz_arena, KERF_SOURCE_DIR "/circuits/text/replies.toml", &err));
    const kerf_toml *calls = kerf_toml_get(root, "calls"), *reasoning = kerf_toml_get(root, "reasoning");
    require(calls->count <= KERF_COUNT(models), "too many dialects");
    for (; model_count < calls->count; model_count++) {
        kerf_buffer template = {0};
        const size_t kind = (model_count + 1) % (reasoning->count + 1);
        if (kind < reasoning->count) put_signs(&template, &reasoning->items[kind]);
        put_signs(&template, &calls->items[model_count]);
        models[model_count] = test_structured_model(template.data);
        kerf_buffer_free(&template);
    }
}

#endif
