/* A tiny model for each form of tool call that is shipped. */
#ifndef KERF_TESTS_FUZZ_DIALECTS_H
#define KERF_TESTS_FUZZ_DIALECTS_H

#include "base/formats/toml.h"
#include "fuzz/fuzz.h"
#include "model/structure.h"

static kerf_model *models[48];
static size_t model_count;

static inline void put_signs(kerf_buffer *template, const kerf_toml *entry) {
    const kerf_toml *signs = kerf_toml_get(entry, "signs");
    for (size_t i = 0; i < signs->count; i++) kerf_buffer_printf(template, "%s ", signs->items[i].string);
}

/* The reasoning of the same name, or else none and each of the last few in turn, whose marks are of no one form. */
static inline const kerf_toml *reasoning_for(const kerf_toml *reasoning, const kerf_toml *form, size_t index) {
    for (size_t i = 0; i < reasoning->count; i++)
        if (!strcmp(kerf_toml_get(&reasoning->items[i], "name")->string, kerf_toml_get(form, "name")->string))
            return &reasoning->items[i];
    return index % 10 ? &reasoning->items[reasoning->count - index % 10] : NULL;
}

static inline void open_dialects(void) {
    const kerf_toml *root = NULL;
    assert_ok(kerf_toml_read(&root, &fuzz_arena, KERF_SOURCE_DIR "/circuits/text/replies.toml", &err));
    const kerf_toml *calls = kerf_toml_get(root, "calls");
    require(calls->count <= KERF_COUNT(models), "too many dialects");
    for (; model_count < calls->count; model_count++) {
        const kerf_toml *form = &calls->items[model_count];
        const kerf_toml *reasoning = reasoning_for(kerf_toml_get(root, "reasoning"), form, model_count);
        kerf_buffer template = {0};
        kerf_buffer_puts(&template, "-");
        if (reasoning) put_signs(&template, reasoning);
        put_signs(&template, form);
        models[model_count] = test_structured_model(template.data);
        kerf_buffer_free(&template);
        kerf_structure *structure = NULL;
        assert_ok(test_structure(&structure, models[model_count], (kerf_structure_options){0}, &err));
        assert_string_equal(structure->spec.dialect->name, kerf_toml_get(form, "name")->string);
        kerf_structure_free(structure);
    }
}

#endif
