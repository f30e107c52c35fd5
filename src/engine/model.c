#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "checkpoint/hub.h"
#include "engine/engine.h"
#include "engine/settings.h"
#include "engine/structure.h"

static bool declares_tokenizer(const kerf_checkpoint *files) {
    if (files->format != KERF_CHECKPOINT_GGUF) return files->format != KERF_CHECKPOINT_BARE_CONFIG;
    const char *kind = kerf_json_string(files->config, "tokenizer.ggml.model");
    return kind && strcmp(kind, "none") != 0 && strcmp(kind, "no_vocab") != 0;
}

/* A model whose tokenizer is absent still runs on ids. One whose tokenizer is wrong is refused. */
static kerf_status load_text(kerf_model *model, const kerf_checkpoint *files, kerf_error *err) {
    kerf_error *why = &model->tokenizer_error;
    if (!declares_tokenizer(files)) {
        kerf_error_set(why, KERF_E_UNSUPPORTED, "%s has no tokenizer%s", model->info.path,
                       files->format == KERF_CHECKPOINT_BARE_CONFIG
                           ? ": a lone JSON file is read as a config, so name its folder"
                           : "");
        return KERF_OK;
    }
    const kerf_status status = kerf_tokenizer_load(&model->tokenizer, files, why);
    if (status != KERF_OK) return status == KERF_E_IO ? KERF_OK : kerf_fail_again(err, why);
    model->info.token_count = kerf_tokenizer_size(model->tokenizer);
    for (uint32_t id = 0; id < model->info.token_count; id++) {
        const size_t size = kerf_tokenizer_bytes(model->tokenizer, (int32_t)id).size;
        model->longest_token = KERF_MAX(model->longest_token, size);
    }
    KERF_TRY(kerf_chat_load(&model->chat, files, model->tokenizer, err));
    model->info.has_chat_template = model->chat != NULL;
    return KERF_OK;
}

/* A folder whose weights cannot be opened still tokenizes. Its error waits for an engine. */
static kerf_status load(kerf_model *model, const kerf_model_options *options, kerf_error *err) {
    const kerf_observer observer = {options->log, options->progress, options->user};
    const char *path = model->info.path;
    const uint64_t start = kerf_now_ns();
    const bool opened = kerf_checkpoint_open(&model->checkpoint, path, &model->checkpoint_error) == KERF_OK;
    if (!opened && (!kerf_is_folder(path) || model->checkpoint_error.status == KERF_E_MEMORY))
        return kerf_fail_again(err, &model->checkpoint_error);
    const kerf_checkpoint folder = {.format = KERF_CHECKPOINT_SAFETENSORS, .path = path, .config_name = path};
    const kerf_checkpoint *files = opened ? model->checkpoint : &folder;
    model->info.has_weights = opened && files->format != KERF_CHECKPOINT_BARE_CONFIG;
    model->info.files_ns = kerf_now_ns() - start;

    if (files->format == KERF_CHECKPOINT_SAFETENSORS)
        KERF_TRY(kerf_folder_map_texts(model->texts, &model->arena, files->path, err));
    KERF_TRY(load_text(model, files, err));
    if (!opened && !model->tokenizer) return kerf_fail_again(err, &model->checkpoint_error);
    model->info.tokenizer_ns = kerf_now_ns() - start - model->info.files_ns;
    model->sampling = kerf_settings_default(options->flags & KERF_MODEL_IGNORE_SAMPLING ? NULL : files, &observer);
    model->info.sampling = &model->sampling;
    KERF_TRY(
        kerf_reply_settings_read(&model->reply, &model->arena, files, model->tokenizer, model->chat, &observer, err));
    model->info.end_tokens = model->reply.ends;
    model->info.end_token_count = model->reply.end_count;
    return kerf_structure_base_new(&model->structure_base, model, err);
}

static kerf_status resolve(kerf_buffer *path, kerf_model_options *options, const char *name,
                           const kerf_model_options *given, bool refresh, kerf_error *err) {
    KERF_TRY(kerf_options_copy(options, sizeof *options, given, "kerf_model_options", err));
    KERF_TRY(kerf_flags_check(options->flags, KERF_MODEL_IGNORE_SAMPLING, "kerf_model_options.flags", err));
    if (!name || !*name) return kerf_fail(err, KERF_E_ARGUMENT, "the model's name is empty");
    const kerf_observer observer = {options->log, options->progress, options->user};
    return kerf_hub_resolve(path, name, refresh, &observer, err);
}

kerf_status kerf_model_open(kerf_model **out, const char *name, const kerf_model_options *options, kerf_error *err) {
    *out = NULL;
    kerf_model *model = calloc(1, sizeof *model);
    if (!model) return kerf_fail_memory(err);
    pthread_mutex_init(&model->digest_lock, NULL);
    kerf_model_options own;
    kerf_buffer path = {0};
    kerf_status status = resolve(&path, &own, name, options, false, err);
    if (status == KERF_OK) {
        model->info.name = kerf_arena_text(&model->arena, name, strlen(name));
        model->info.path = kerf_arena_text(&model->arena, path.data, path.size);
        status = model->info.name && model->info.path ? load(model, &own, err) : kerf_fail_memory(err);
    }
    kerf_buffer_free(&path);
    if (status == KERF_OK)
        *out = model;
    else
        kerf_model_free(model);
    return status;
}

void kerf_model_free(kerf_model *model) {
    if (!model) return;
    kerf_structure_base_free(model->structure_base);
    kerf_chat_free(model->chat);
    kerf_tokenizer_free(model->tokenizer);
    kerf_checkpoint_free(model->checkpoint);
    for (size_t i = 0; i < KERF_TEXT_FILE_COUNT; i++) kerf_file_unmap(&model->texts[i].file);
    pthread_mutex_destroy(&model->digest_lock);
    kerf_arena_free(&model->arena);
    free(model);
}

const kerf_model_info *kerf_model_describe(const kerf_model *model) { return &model->info; }

kerf_status kerf_model_need_tokenizer(const kerf_model *model, kerf_error *err) {
    return model->tokenizer ? KERF_OK : kerf_fail_again(err, &model->tokenizer_error);
}

kerf_status kerf_pull(char *path, size_t capacity, const char *name, const kerf_model_options *options,
                      kerf_error *err) {
    kerf_model_options own;
    kerf_buffer found = {0};
    kerf_status status = resolve(&found, &own, name, options, true, err);
    if (status == KERF_OK && path && (size_t)snprintf(path, capacity, "%s", found.data) >= capacity)
        status = kerf_fail(err, KERF_E_ARGUMENT, "the path takes %zu bytes, not %zu", found.size + 1, capacity);
    kerf_buffer_free(&found);
    return status;
}
