/* Reads the files of sentence-transformers, a classifier's config, and a GGUF file's pooling. */
#include "model/task.h"

#include <stdio.h>

#include "checkpoint/names.h"
#include "checkpoint/reader.h"
#include "model/model.h"

enum { TOKENIZER_CONFIG_LIMIT = 64 << 20 };

typedef struct {
    kerf_task_settings *out;
    const kerf_checkpoint *checkpoint;
    const char *path; /* of the file that was read last */
    bool has_pooling, has_scores;
    bool ignores_classifier; /* since the caller gave a pooling */
    kerf_error *err;
} task_reader;

#define refuse(r, status, ...) \
    (kerf_error_set((r)->err, status, __VA_ARGS__), kerf_error_prefix((r)->err, "%s", (r)->path), status)

static kerf_status find_file(bool *found, task_reader *r, const char *name) {
    r->path = kerf_arena_printf(&r->out->json.arena, "%s/%s", r->checkpoint->path, name);
    return r->path ? kerf_folder_find(found, r->checkpoint->path, r->path, r->err) : kerf_fail_memory(r->err);
}

/* Reads a file of the model's folder, and adds it to the hash. `*out` is NULL if it is absent and may be. */
static kerf_status read_file(const kerf_json **out, task_reader *r, const char *name, bool is_needed) {
    bool found = false;
    *out = NULL;
    KERF_TRY(find_file(&found, r, name));
    if (!found && !is_needed) return KERF_OK;
    kerf_buffer text;
    kerf_hash hash = {0};
    KERF_TRY(kerf_file_read_text(&text, r->path, KERF_CONFIG_SIZE_LIMIT, r->err));
    kerf_status status = kerf_json_parse(out, &r->out->json, kerf_str_in(&text).data, text.size, r->path, r->err);
    if (status == KERF_OK) status = kerf_hash_text(&hash, name, text.data, text.size, r->err);
    kerf_buffer_free(&text);
    r->out->hash = kerf_hash_join(r->out->hash, hash);
    r->out->has_files = true;
    return status;
}

/* Leaves `*out` as it is if the member is absent or null. */
static kerf_status read_count(uint32_t *out, task_reader *r, const kerf_json *object, const char *key) {
    const kerf_json *value = kerf_json_get(object, key);
    if (!value) return KERF_OK;
    if (!kerf_json_is_number(value) || !(kerf_json_number(value) >= 1))
        return refuse(r, KERF_E_FORMAT, "'%s' must be a positive number, not %s", key, kerf_json_show(value).text);
    *out = (uint32_t)KERF_MIN(kerf_json_number(value), UINT32_MAX);
    return KERF_OK;
}

/* A Python class's name, without its package. */
static const char *class_name(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static kerf_status read_pooling(task_reader *r, const kerf_json *config) {
    static const char *const names[KERF_POOLING_COUNT] = {"cls", "lasttoken", "mean", "max"};
    static const char *const flags[KERF_POOLING_COUNT] = {"cls_token", "lasttoken", "mean_tokens", "max_tokens"};
    static const char flag_prefix[] = "pooling_mode_";
    const kerf_json *mode = kerf_json_get(config, "pooling_mode");
    size_t count = kerf_json_is_container(mode) ? kerf_json_count(mode) : mode != NULL;
    const char *name = !mode ? "mean" : kerf_json_text(kerf_json_is_container(mode) ? kerf_json_at(mode, 0) : mode);
    KERF_JSON_EACH(flag, config)
        if (!mode && kerf_starts_with(flag->key, flag_prefix) && kerf_json_is_true(flag->value))
            name = flag->key + strlen(flag_prefix), count++;
    if (count > 1) return refuse(r, KERF_E_UNSUPPORTED, "several ways of pooling at once are not supported");
    const kerf_json *includes = kerf_json_get(config, "include_prompt");
    r->out->skips_prompt = includes && !kerf_json_is_true(includes);
    for (kerf_pooling p = 0; p < KERF_POOLING_COUNT; p++)
        if (strcmp(name, names[p]) == 0 || strcmp(name, flags[p]) == 0) return r->out->head.pooling = p, KERF_OK;
    return refuse(r, KERF_E_UNSUPPORTED, "the pooling '%.60s' is not supported, only cls, lasttoken, mean and max",
                  name);
}

static void add_layer(kerf_head *head, kerf_op op, const kerf_tensor *first, const kerf_tensor *second) {
    _Static_assert(KERF_HEAD_LAYER_LIMIT >= 2 * KERF_MODULE_LIMIT, "a module adds at most two layers");
    head->layers[head->layer_count++] = (kerf_head_layer){op, {first, second}};
}

static kerf_status add_dense(task_reader *r, const kerf_checkpoint *module) {
    const kerf_json *config = module->config;
    const kerf_tensor *matrix = kerf_checkpoint_tensor(module, "linear.weight");
    const kerf_tensor *bias = kerf_checkpoint_tensor(module, "linear.bias");
    const char *input = kerf_json_string(config, "module_input_name");
    const char *output = kerf_json_string(config, "module_output_name");
    const char *activation = kerf_json_string(config, "activation_function");
    activation = activation ? class_name(activation) : "Tanh";
    if (!matrix) return refuse(r, KERF_E_FORMAT, "the module has no tensor 'linear.weight'");
    if (kerf_json_is_true(kerf_json_get(config, "use_residual")) || (input && strcmp(input, "sentence_embedding") != 0))
        return refuse(r, KERF_E_UNSUPPORTED, "only a dense layer on the pooled row, with no residual, is supported");
    r->has_scores = output && strcmp(output, "scores") == 0;
    add_layer(&r->out->head, KERF_OP_LINEAR, matrix, bias);
    if (strcmp(activation, "Identity") == 0) return KERF_OK;
    if (strcmp(activation, "Tanh") != 0 && strcmp(activation, "GELU") != 0)
        return refuse(r, KERF_E_UNSUPPORTED, "the activation '%.60s' is not supported, only Identity, Tanh and GELU",
                      activation);
    add_layer(&r->out->head, *activation == 'T' ? KERF_OP_SOFTCAP : KERF_OP_GELU_ERF, NULL, NULL);
    return KERF_OK;
}

static kerf_status add_weighted(task_reader *r, kerf_checkpoint **module, const char *folder, bool is_dense) {
    const char *path = kerf_arena_printf(&r->out->json.arena, "%s/%s", r->checkpoint->path, folder);
    KERF_TRY(path ? kerf_checkpoint_open(module, path, r->err) : kerf_fail_memory(r->err));
    for (const kerf_tensor *t = (*module)->tensors; t < (*module)->tensors + (*module)->tensor_count; t++)
        for (size_t i = 0; i < kerf_hash_piece_count(t); i++)
            r->out->hash = kerf_hash_join(r->out->hash, kerf_hash_piece(t, i));
    if (is_dense) return add_dense(r, *module);
    const kerf_tensor *gain = kerf_checkpoint_tensor(*module, "norm.weight");
    const kerf_tensor *bias = kerf_checkpoint_tensor(*module, "norm.bias");
    if (!gain || !bias) return refuse(r, KERF_E_FORMAT, "the module lacks the tensor 'norm.weight' or 'norm.bias'");
    add_layer(&r->out->head, KERF_OP_LAYER_NORM, gain, bias);
    return KERF_OK;
}

static kerf_status read_logit_score(task_reader *r, const kerf_json *config) {
    const kerf_json *yes = kerf_json_get(config, "true_token_id"), *no = kerf_json_get(config, "false_token_id");
    r->out->head.kind = KERF_HEAD_LOGITS;
    r->out->true_id = kerf_json_is(yes, KERF_JSON_INTEGER) ? kerf_json_int32(yes) : -1;
    r->out->false_id = kerf_json_is(no, KERF_JSON_INTEGER) ? kerf_json_int32(no) : -1;
    r->has_scores = true;
    if (r->out->true_id >= 0 && (!no || r->out->false_id >= 0)) return KERF_OK;
    return refuse(r, KERF_E_FORMAT, "'true_token_id' and 'false_token_id' must be token ids");
}

/* After the Transformer comes a LogitScore; or a Pooling, any layers, and a Normalize. */
static kerf_status read_module(task_reader *r, const kerf_json *modules, size_t index, const char *list_path) {
    const kerf_json *module = kerf_json_at(modules, index), *config = NULL;
    const char *full_type = kerf_json_string(module, "type"), *folder = kerf_json_string(module, "path");
    const char *type = kerf_starts_with(full_type, "sentence_transformers.") ? class_name(full_type) : "";
    const bool is_dense = strcmp(type, "Dense") == 0, is_pooling = strcmp(type, "Pooling") == 0;
    const bool may_be_layer = r->has_pooling && !r->has_scores && !r->out->normalizes;
    if (index == 0 && !*folder && strcmp(type, "Transformer") == 0) return KERF_OK;
    if (r->has_pooling && strcmp(type, "Dropout") == 0) return KERF_OK;
    if (may_be_layer && strcmp(type, "Normalize") == 0) return r->out->normalizes = true, KERF_OK;
    const bool is_layer = may_be_layer && (is_dense || strcmp(type, "LayerNorm") == 0);
    if (!*folder || !(is_layer || (index == 1 && (is_pooling || strcmp(type, "LogitScore") == 0))))
        return kerf_fail(r->err, KERF_E_UNSUPPORTED, "%s: the module '%.100s' is not supported as number %zu",
                         list_path, full_type, index);
    const char *name = kerf_arena_printf(&r->out->json.arena, "%s/config.json", folder);
    KERF_TRY(name ? read_file(&config, r, name, true) : kerf_fail_memory(r->err));
    if (is_layer) return add_weighted(r, &r->out->modules[index], folder, is_dense);
    r->has_pooling = is_pooling;
    return is_pooling ? read_pooling(r, config) : read_logit_score(r, config);
}

static kerf_status read_text_settings(task_reader *r) {
    kerf_task_settings *out = r->out;
    const kerf_json *config = NULL;
    KERF_TRY(read_file(&config, r, KERF_TRANSFORMER_CONFIG, false));
    KERF_TRY(read_count(&out->context, r, config, "max_seq_length"));
    out->lowers = kerf_json_is_true(kerf_json_get(config, "do_lower_case"));
    out->modalities = kerf_json_get(config, "modality_config");
    out->variables = kerf_json_pointer(config, "/processing_kwargs/chat_template");
    KERF_TRY(read_file(&config, r, KERF_PROMPTS_CONFIG, false));
    KERF_TRY(read_count(&out->dimensions, r, config, "truncate_dim"));
    out->prompts = kerf_json_get(config, "prompts");
    out->default_prompt = kerf_json_string(config, "default_prompt_name");
    return KERF_OK;
}

/* The tokenizer's own digest has this file. */
static kerf_status read_tokenizer_length(task_reader *r) {
    const kerf_json *config = NULL;
    bool found = false;
    if (r->out->context) return KERF_OK;
    KERF_TRY(find_file(&found, r, "tokenizer_config.json"));
    if (found) KERF_TRY(kerf_json_read(&config, &r->out->json, r->path, TOKENIZER_CONFIG_LIMIT, r->err));
    return read_count(&r->out->context, r, config, "model_max_length");
}

static bool architecture_ends(const kerf_checkpoint *checkpoint, const char *end) {
    return kerf_name_ends_with(kerf_json_text(kerf_json_pointer(checkpoint->config, "/architectures/0")), end);
}

static kerf_status use_classifier(task_reader *r) {
    const kerf_checkpoint *checkpoint = r->checkpoint;
    const bool is_gguf = checkpoint->format == KERF_CHECKPOINT_GGUF;
    const kerf_tensor *output = is_gguf ? kerf_checkpoint_tensor(checkpoint, "cls.output.weight") : NULL;
    const size_t labels =
        output && output->rank == 2 ? output->dims[0] : kerf_json_count(kerf_json_get(checkpoint->config, "id2label"));
    r->out->task = KERF_TASK_RERANK;
    r->out->head.kind = KERF_HEAD_CLASSIFIER;
    if (labels <= 1 || r->ignores_classifier) return KERF_OK;
    return kerf_fail(r->err, KERF_E_UNSUPPORTED,
                     "%s: a classifier with %zu labels is not supported; a reranker has one%s", checkpoint->config_name,
                     labels,
                     is_gguf ? ". For one that answers yes or no, use the folder that this file was made from" : "");
}

/* An encoder with no word on its pooling takes the mean, as in sentence-transformers. Whatever else is wrong with the
   config is left for building the graph to report. */
static kerf_status read_plain_config(task_reader *r, const char *circuit_path) {
    if (architecture_ends(r->checkpoint, "ForSequenceClassification")) return use_classifier(r);
    if (architecture_ends(r->checkpoint, "ForCausalLM")) return KERF_OK;
    bool is_encoder = false;
    if (kerf_is_bidirectional(&is_encoder, r->checkpoint, circuit_path, NULL) == KERF_E_MEMORY)
        return kerf_fail_memory(r->err);
    if (is_encoder) r->out->task = KERF_TASK_EMBED, r->out->head.pooling = KERF_POOL_MEAN;
    return KERF_OK;
}

static kerf_status read_folder(task_reader *r, const char *circuit_path) {
    const kerf_json *modules = NULL;
    if (r->checkpoint->format == KERF_CHECKPOINT_SAFETENSORS) KERF_TRY(read_file(&modules, r, KERF_MODULE_LIST, false));
    if (!modules) return read_plain_config(r, circuit_path);
    const char *path = r->path;
    KERF_TRY(kerf_modules_check(modules, path, r->err));
    for (size_t i = 0; i < kerf_json_count(modules); i++) KERF_TRY(read_module(r, modules, i, path));
    KERF_TRY(read_text_settings(r));
    r->out->task = r->has_scores ? KERF_TASK_RERANK : KERF_TASK_EMBED;
    if (r->has_pooling || r->has_scores) return KERF_OK;
    if (architecture_ends(r->checkpoint, "ForSequenceClassification")) return use_classifier(r);
    return kerf_fail(r->err, KERF_E_UNSUPPORTED, "%s: no module pools the tokens", path);
}

static const kerf_json *gguf_value(const kerf_json *metadata, const char *name) {
    char key[128];
    snprintf(key, sizeof key, "%.64s.%s", kerf_json_text(kerf_json_get(metadata, "general.architecture")), name);
    return kerf_json_get(metadata, key);
}

/* A GGUF file does not say whether to normalize, and its other readers do. */
static kerf_status read_gguf(task_reader *r) {
    enum { NONE, MEAN, CLS, LAST, RANK };
    kerf_task_settings *out = r->out;
    const kerf_checkpoint *checkpoint = r->checkpoint;
    const int32_t type = kerf_json_int32(gguf_value(checkpoint->config, "pooling_type"));
    const kerf_json *causal = gguf_value(checkpoint->config, "attention.causal");
    if (type == RANK || kerf_checkpoint_tensor(checkpoint, "cls.output.weight")) return use_classifier(r);
    if (type < NONE || type > RANK)
        return kerf_fail(r->err, KERF_E_UNSUPPORTED, "%s: pooling_type is %d, not 1 (mean), 2 (cls) or 3 (last)",
                         checkpoint->config_name, type);
    if (type != NONE || (causal && !kerf_json_is_true(causal))) {
        out->task = KERF_TASK_EMBED;
        out->head.pooling = type == CLS ? KERF_POOL_FIRST : type == LAST ? KERF_POOL_LAST : KERF_POOL_MEAN;
        out->normalizes = true;
    }
    return KERF_OK;
}

static kerf_status read_files(task_reader *r, const char *circuit_path) {
    if (r->checkpoint->format == KERF_CHECKPOINT_GGUF) return read_gguf(r);
    KERF_TRY(read_folder(r, circuit_path));
    const bool has_tokenizer = r->checkpoint->format == KERF_CHECKPOINT_SAFETENSORS;
    return r->out->task != KERF_TASK_GENERATE && has_tokenizer ? read_tokenizer_length(r) : KERF_OK;
}

kerf_status kerf_task_read(kerf_task_settings *out, const kerf_checkpoint *checkpoint,
                           const kerf_model_options *options, kerf_error *err) {
    if (options->pooling && strcmp(options->pooling, "none") == 0) return KERF_OK;
    kerf_pooling pooling = 0;
    while (options->pooling && pooling < KERF_POOLING_COUNT &&
           strcmp(options->pooling, kerf_pooling_names[pooling]) != 0)
        pooling++;
    if (pooling == KERF_POOLING_COUNT)
        return kerf_fail(err, KERF_E_ARGUMENT, "pooling is '%.60s', not cls, last, mean, max or none",
                         options->pooling);
    task_reader r = {out, checkpoint, .ignores_classifier = options->pooling != NULL, .err = &out->error};
    const kerf_status status = read_files(&r, options->circuit_path);
    if (status == KERF_E_MEMORY) return kerf_fail_again(err, &out->error);
    if (status != KERF_OK && out->task == KERF_TASK_GENERATE) out->task = KERF_TASK_EMBED;
    if (!options->pooling) return KERF_OK;
    if (out->task == KERF_TASK_RERANK) out->head = (kerf_head){0};
    out->task = KERF_TASK_EMBED;
    out->head.pooling = pooling;
    return KERF_OK;
}

void kerf_task_free(kerf_task_settings *settings) {
    for (size_t i = 0; i < KERF_MODULE_LIMIT; i++) kerf_checkpoint_free(settings->modules[i]);
    kerf_json_doc_free(&settings->json);
}

kerf_status kerf_model_need_task(const kerf_model *model, kerf_task task, kerf_error *err) {
    static const char *const verbs[] = {"generate text", "embed", "rerank"};
    static const char *const kinds[] = {"a model that generates text",
                                        "an embedding model (see kerf embed, or /v1/embeddings)",
                                        "a reranker (see kerf embed --query, or /v1/rerank)"};
    static const char *const remedies[] = {"; if it is a decoder, --pooling none makes it generate",
                                           "; to embed with its hidden states all the same, give --pooling", ""};
    if (model->info.task == task) return KERF_OK;
    if ((size_t)task >= KERF_COUNT(verbs)) return kerf_fail(err, KERF_E_ARGUMENT, "%d is no task", (int)task);
    return kerf_fail(err, KERF_E_UNSUPPORTED, "%s cannot %s: it is %s%s", model->info.name, verbs[task],
                     kinds[model->info.task], remedies[task]);
}
