#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/os/clock.h"
#include "base/os/file.h"
#include "checkpoint/hash.h"
#include "checkpoint/hub/hub.h"
#include "circuit/graph.h"
#include "model/mmproj.h"
#include "model/model.h"
#include "model/settings.h"
#include "text/jinja/jinja.h"

static bool declares_tokenizer(const kerf_checkpoint *files) {
    if (files->format != KERF_CHECKPOINT_GGUF) return files->format != KERF_CHECKPOINT_BARE_CONFIG;
    const char *kind = kerf_json_string(files->config, "tokenizer.ggml.model");
    return kind && strcmp(kind, "none") != 0 && strcmp(kind, "no_vocab") != 0;
}

static kerf_status replace_template(kerf_model *model, const char *path, kerf_error *err) {
    KERF_TRY(kerf_model_need_tokenizer(model, err));
    kerf_buffer text;
    KERF_TRY(kerf_file_read_text(&text, path, KERF_JINJA_SOURCE_LIMIT, err));
    kerf_status status = kerf_chat_load_text(&model->chat, text.data, text.size, path, model->tokenizer, err);
    if (status == KERF_OK) status = kerf_hash_text(&model->given_template, "", text.data, text.size, err);
    kerf_buffer_free(&text);
    return status;
}

/* A model whose tokenizer counts as absent still runs on ids. One whose tokenizer is wrong is refused. */
static kerf_status load_tokenizer(kerf_model *model, const kerf_checkpoint *files, kerf_error *err) {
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
    return KERF_OK;
}

static kerf_status resolve(kerf_hub_model *out, kerf_model_options *options, const char *name,
                           const kerf_model_options *given, bool pulls, kerf_error *err);

/* Opens the checkpoint of the model that an adapter was made for. */
static kerf_status open_base(kerf_model *model, const kerf_model_options *options, kerf_error *err) {
    const char *base = model->adapter->base;
    if (!base) return kerf_fail_again(err, &model->checkpoint_error);
    kerf_model_options given = *options, own;
    given.size = sizeof given;
    kerf_hub_model found = {0};
    kerf_status status = resolve(&found, &own, base, &given, false, err);
    if (status == KERF_OK && found.refusal.status != KERF_OK) status = kerf_fail_again(err, &found.refusal);
    model->checkpoint = found.headers, found.headers = NULL;
    if (status == KERF_OK && !model->checkpoint)
        status = kerf_checkpoint_open(&model->checkpoint, found.path.data, err);
    kerf_hub_model_free(&found);
    if (status == KERF_OK && model->checkpoint->has_adapter)
        status = kerf_fail(err, KERF_E_UNSUPPORTED, "it has an adapter of its own, and kerf applies only one");
    if (status != KERF_OK) kerf_error_prefix(err, "%s: its base model '%.100s'", model->info.path, base);
    return status;
}

/* The model's own adapter is the one in the options, or else one at its path. */
static kerf_status open_adapter(kerf_model *model, const kerf_model_options *options, kerf_error *err) {
    const kerf_observer observer = {options->log, options->progress, options->user};
    const char *path = model->info.path;
    bool is_alone = false;
    if (!model->checkpoint) KERF_TRY(kerf_checkpoint_is_lone_adapter(&is_alone, path, err));
    if (is_alone || (model->checkpoint && model->checkpoint->has_adapter && !options->adapter))
        KERF_TRY(kerf_adapter_files_open(&model->adapter, path, NULL, &observer, err));
    if (is_alone) KERF_TRY(open_base(model, options, err));
    if (options->adapter) {
        kerf_adapter_files_free(model->adapter);
        KERF_TRY(kerf_adapter_files_open(&model->adapter, options->adapter, NULL, &observer, err));
    }
    if (model->adapter) model->info.adapter = model->adapter->lora.files->path;
    return KERF_OK;
}

/* A trainer saves the tokenizer and the template that it used beside the adapter. Where the model is named by that
   folder, those go before the base's. */
static kerf_status choose_texts(kerf_checkpoint *files, const kerf_model *model, const kerf_observer *observer,
                                kerf_error *err) {
    const char *folder = model->info.adapter;
    if (!folder || !kerf_is_folder(folder) || strcmp(folder, files->path) == 0) return KERF_OK;
    const char *first = NULL;
    for (size_t i = 0; i < KERF_TEXT_FILE_COUNT && !first; i++) {
        char path[PATH_MAX + 64];
        bool found = false;
        snprintf(path, sizeof path, "%s/%s", folder, kerf_text_files[i].name);
        KERF_TRY(kerf_file_find(&found, path, err));
        if (found) first = kerf_text_files[i].name;
    }
    if (!first) return KERF_OK;
    if (strcmp(first, "tokenizer.json") == 0 && files->format == KERF_CHECKPOINT_SAFETENSORS)
        files->path = folder;
    else
        kerf_log(observer, KERF_LOG_WARNING, "%s/%s is not used: the tokenizer and the template are the base model's",
                 folder, first);
    return KERF_OK;
}

/* A folder whose weights cannot be opened still tokenizes. Its error is reported when an engine opens. */
static kerf_status load(kerf_model *model, const kerf_model_options *options, kerf_error *err) {
    const kerf_observer observer = {options->log, options->progress, options->user};
    const char *path = model->info.path;
    const uint64_t start = kerf_now_ns();
    if (!model->checkpoint && kerf_checkpoint_open(&model->checkpoint, path, &model->checkpoint_error) == KERF_E_MEMORY)
        return kerf_fail_again(err, &model->checkpoint_error);
    KERF_TRY(open_adapter(model, options, err));
    const bool opened = model->checkpoint != NULL;
    if (!opened && !kerf_is_folder(path)) return kerf_fail_again(err, &model->checkpoint_error);
    kerf_checkpoint folder = {.format = KERF_CHECKPOINT_SAFETENSORS, .path = path, .config_name = path};
    if (opened) folder = *model->checkpoint;
    if (!options->adapter) KERF_TRY(choose_texts(&folder, model, &observer, err));
    const kerf_checkpoint *files = folder.format == KERF_CHECKPOINT_GGUF ? model->checkpoint : &folder;
    model->info.has_weights = opened && files->format != KERF_CHECKPOINT_BARE_CONFIG && !files->lacks_weights;
    kerf_model_summarize(&model->info, files);
    if (opened) KERF_TRY(kerf_task_read(&model->task, files, options, err));
    model->info.task = model->task.task;
    if (opened) KERF_TRY(kerf_mmproj_open(&model->mmproj, model->checkpoint, options->mmproj, &observer, err));
    const kerf_checkpoint *tower = model->mmproj ? model->mmproj : model->checkpoint;
    KERF_TRY(kerf_model_read_image_layout(model, tower ? tower : files, options->circuit_path, err));
    model->info.files_ns = kerf_now_ns() - start;

    if (files->format == KERF_CHECKPOINT_SAFETENSORS)
        KERF_TRY(kerf_folder_map_texts(model->texts, &model->arena, files->path, err));
    KERF_TRY(load_tokenizer(model, files, err));
    if (!opened && !model->tokenizer) return kerf_fail_again(err, &model->checkpoint_error);
    if (options->chat_template)
        KERF_TRY(replace_template(model, options->chat_template, err));
    else if (model->tokenizer)
        KERF_TRY(kerf_chat_load(&model->chat, files, model->tokenizer, err));
    model->info.has_chat_template = model->chat != NULL;
    model->info.tokenizer_ns = kerf_now_ns() - start - model->info.files_ns;
    model->sampling = kerf_settings_default(options->flags & KERF_MODEL_IGNORE_SAMPLING ? NULL : files, &observer);
    model->info.sampling = &model->sampling;
    KERF_TRY(
        kerf_reply_settings_read(&model->reply, &model->arena, files, model->tokenizer, model->chat, &observer, err));
    model->info.end_tokens = model->reply.ends;
    model->info.end_token_count = model->reply.end_count;
    KERF_TRY(kerf_dialect_find(&model->dialect, &model->arena, model->chat, err));
    model->info.has_reasoning = model->chat && model->dialect.marks[KERF_MARK_THINK_OPEN].count > 0;
    if (model->tokenizer)
        kerf_dialect_find_tokens(&model->dialect, model->tokenizer, model->reply.ends, model->reply.end_count);
    return KERF_OK;
}

/* Whether the weights are worth downloading: the graph reads the config, and every tensor's type and shape. */
static kerf_status check_headers(const void *user, const kerf_checkpoint *headers, kerf_error *err) {
    const kerf_model_options *options = user;
    kerf_arena arena = {0};
    kerf_graph graph;
    kerf_task_settings task = {0};
    kerf_status status = kerf_task_read(&task, headers, options, err);
    if (status == KERF_OK && task.error.status != KERF_OK) status = kerf_fail_again(err, &task.error);
    const kerf_graph_options graph_options = {.circuit_path = options->circuit_path, .head = kerf_task_head(&task)};
    if (status == KERF_OK) status = kerf_graph_build(&graph, &arena, headers, &graph_options, err);
    kerf_task_free(&task);
    kerf_arena_free(&arena);
    if (status != KERF_OK || options->flags & KERF_MODEL_SKIP_WEIGHTS) return status;
    kerf_tokenizer *tokenizer = NULL;
    kerf_error why = {0};
    status = declares_tokenizer(headers) ? kerf_tokenizer_load(&tokenizer, headers, &why) : KERF_E_IO;
    kerf_tokenizer_free(tokenizer);
    if (status != KERF_E_IO) return status == KERF_OK ? KERF_OK : kerf_fail_again(err, &why);
    return kerf_fail(err, KERF_E_UNSUPPORTED, "it has no tokenizer that kerf reads%s%s", *why.message ? ": " : "",
                     why.message);
}

static kerf_status resolve(kerf_hub_model *out, kerf_model_options *options, const char *name,
                           const kerf_model_options *given, bool pulls, kerf_error *err) {
    KERF_TRY(kerf_options_copy(options, sizeof *options, given, "kerf_model_options", err));
    KERF_TRY(kerf_flags_check(options->flags, KERF_MODEL_NO_DOWNLOAD, "kerf_model_options.flags", err));
    if (!name || !*name) return kerf_fail(err, KERF_E_ARGUMENT, "the model's name is empty");
    if (pulls) options->flags &= ~(uint32_t)KERF_MODEL_SKIP_WEIGHTS;
    const kerf_observer observer = {options->log, options->progress, options->user};
    const kerf_hub_options hub = {.observer = &observer,
                                  .pulls = pulls,
                                  .is_offline = options->flags & KERF_MODEL_NO_DOWNLOAD,
                                  .skips_weights = options->flags & KERF_MODEL_SKIP_WEIGHTS,
                                  .check = check_headers,
                                  .user = options};
    KERF_TRY(kerf_hub_resolve(out, name, &hub, err));
    if (hub.skips_weights) out->refusal.status = KERF_OK; /* an engine builds the graph again, with its own options */
    if (out->refusal.status != KERF_OK) kerf_error_prefix(&out->refusal, "%s: its weights were not downloaded", name);
    return KERF_OK;
}

/* A hub model that no engine could run still tokenizes, like a folder whose weights cannot be opened. */
static kerf_status open_found(kerf_model *model, kerf_hub_model *found, const char *name,
                              const kerf_model_options *options, kerf_error *err) {
    model->checkpoint = found->headers, found->headers = NULL;
    model->info.name = kerf_arena_text(&model->arena, name, strlen(name));
    model->info.path = kerf_arena_text(&model->arena, found->path.data, found->path.size);
    if (!model->info.name || !model->info.path) return kerf_fail_memory(err);
    const kerf_status status = load(model, options, err);
    if (found->refusal.status == KERF_OK || status == KERF_E_MEMORY) return status;
    if (!model->tokenizer) return kerf_fail_again(err, &found->refusal);
    model->refused = model->checkpoint, model->checkpoint = NULL;
    model->checkpoint_error = found->refusal;
    return status;
}

kerf_status kerf_model_open(kerf_model **out, const char *name, const kerf_model_options *options, kerf_error *err) {
    *out = NULL;
    kerf_model *model = calloc(1, sizeof *model);
    if (!model) return kerf_fail_memory(err);
    pthread_mutex_init(&model->trie_lock, NULL);
    pthread_mutex_init(&model->digest_lock, NULL);
    pthread_mutex_init(&model->decoding.lock, NULL);
    pthread_cond_init(&model->decoding.has_room, NULL);
    kerf_model_options own;
    kerf_hub_model found = {0};
    kerf_status status = resolve(&found, &own, name, options, false, err);
    if (status == KERF_OK) status = open_found(model, &found, name, &own, err);
    kerf_hub_model_free(&found);
    if (status == KERF_OK)
        *out = model;
    else
        kerf_model_free(model);
    return status;
}

void kerf_model_free(kerf_model *model) {
    if (!model) return;
    kerf_token_trie_free(&model->trie);
    kerf_task_free(&model->task);
    kerf_chat_free(model->chat);
    kerf_tokenizer_free(model->tokenizer);
    kerf_checkpoint_free(model->checkpoint);
    kerf_checkpoint_free(model->mmproj);
    kerf_checkpoint_free(model->refused);
    kerf_adapter_files_free(model->adapter);
    for (size_t i = 0; i < KERF_TEXT_FILE_COUNT; i++) kerf_file_unmap(&model->texts[i].file);
    pthread_mutex_destroy(&model->trie_lock);
    pthread_mutex_destroy(&model->digest_lock);
    pthread_mutex_destroy(&model->decoding.lock);
    pthread_cond_destroy(&model->decoding.has_room);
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
    kerf_hub_model found = {0};
    kerf_status status = resolve(&found, &own, name, options, true, err);
    if (status == KERF_OK && found.refusal.status != KERF_OK) status = kerf_fail_again(err, &found.refusal);
    if (status == KERF_OK && path && (size_t)snprintf(path, capacity, "%s", found.path.data) >= capacity)
        status = kerf_fail(err, KERF_E_ARGUMENT, "the path takes %zu bytes, not %zu", found.path.size + 1, capacity);
    kerf_hub_model_free(&found);
    return status;
}
