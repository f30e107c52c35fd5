#include "model/adapter.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "checkpoint/hub/hub.h"
#include "text/tokenizer/pattern.h"

/* How a format names the tensors of the matrix STEM + `target`. */
typedef struct {
    const char *a, *b, *copy, *target;
} naming;

static const naming peft_namings[] = {
    {".lora_A.weight", ".lora_B.weight", ".base_layer.weight", ".weight"},
    {".lora_A.default.weight", ".lora_B.default.weight", ".base_layer.weight", ".weight"},
    {0},
};
static const naming gguf_namings[] = {{".lora_a", ".lora_b", NULL, ""}, {0}};

static bool ends_with(const char *name, const char *end) { return kerf_str_ends(kerf_str_of(name), kerf_str_of(end)); }

static bool is_set(const kerf_json *value) {
    return kerf_json_count(value) > 0 || kerf_json_size(value) > 0 || kerf_json_is_true(value);
}

static kerf_status refuse_setting(const kerf_checkpoint *files, const char *key, const kerf_json *value,
                                  kerf_error *err) {
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "%s: %.60s = %s is more than plain LoRA, which is all that kerf applies; merge this adapter into "
                     "its model, as peft's merge_and_unload does",
                     files->config_name, key, kerf_json_show(value).text);
}

/* peft turns on each variant of LoRA by a key use_NAME or NAME_config, so one that is not known yet is refused too. */
static bool changes_the_method(const char *key, const kerf_json *value) {
    static const char *const refused[] = {"modules_to_save",         "lora_bias",           "layer_replication",
                                          "trainable_token_indices", "target_parameters",   "alora_invocation_tokens",
                                          "invocation_string",       "ensure_weight_tying", NULL};
    static const char *const only_for_training[] = {
        "loftq_config", "eva_config", "corda_config", "lora_ga_config", "megatron_config", "runtime_config", NULL};
    /* The other ways to start training also change the model's own weights. */
    static const char *const plain_starts[] = {"gaussian", "eva", "orthogonal", NULL};
    if (!is_set(value) || strcmp(key, "use_rslora") == 0 || kerf_is_listed(key, only_for_training)) return false;
    if (strcmp(key, "bias") == 0) return strcmp(kerf_json_text(value), "none") != 0;
    if (strcmp(key, "init_lora_weights") == 0)
        return kerf_json_is(value, KERF_JSON_STRING) && !kerf_is_listed(kerf_json_text(value), plain_starts);
    return kerf_is_listed(key, refused) || kerf_starts_with(key, "use_") || ends_with(key, "_config");
}

static kerf_status check_peft_config(const kerf_checkpoint *files, kerf_error *err) {
    static const char *const keys[] = {"peft_type",    "r",        "lora_alpha",   "use_rslora",
                                       "rank_pattern", "use_dora", "alpha_pattern"};
    for (size_t i = 0; i < KERF_COUNT(keys); i++)
        KERF_TRY(kerf_error_within(kerf_json_check_spelling(files->config, keys[i], err), files->config_name, err));
    const kerf_json *type = kerf_json_get(files->config, "peft_type"), *rs = kerf_json_get(files->config, "use_rslora");
    if (!type) return kerf_fail(err, KERF_E_FORMAT, "%s: 'peft_type' is missing", files->config_name);
    if (strcmp(kerf_json_text(type), "LORA") != 0) return refuse_setting(files, "peft_type", type, err);
    if (rs && !kerf_json_is(rs, KERF_JSON_BOOLEAN))
        return kerf_fail(err, KERF_E_FORMAT, "%s: 'use_rslora' must be true or false", files->config_name);
    KERF_JSON_EACH(member, files->config)
        if (changes_the_method(member->key, member->value))
            return refuse_setting(files, member->key, member->value, err);
    return KERF_OK;
}

static kerf_status check_gguf_config(const kerf_checkpoint *files, kerf_error *err) {
    static const char *const known[] = {"adapter.type", "adapter.lora.alpha", "adapter.lora.task_name", NULL};
    const kerf_json *type = kerf_json_get(files->config, "adapter.type");
    if (strcmp(kerf_json_text(type), "lora") != 0) return refuse_setting(files, "adapter.type", type, err);
    KERF_JSON_EACH(member, files->config)
        if (kerf_starts_with(member->key, "adapter.") && !kerf_is_listed(member->key, known) && is_set(member->value))
            return refuse_setting(files, member->key, member->value, err);
    return KERF_OK;
}

static kerf_status check_factor(const kerf_tensor *tensor, kerf_error *err) {
    if (tensor->foreign_type)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor %s has the unsupported type %s", tensor->file,
                         tensor->name, tensor->foreign_type);
    if (tensor->rank == 2 && tensor->bytes > 0) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor %s is not a matrix; kerf adapts only linear layers",
                     tensor->file, tensor->name);
}

/* `a` has the name that `names` gives an A. Marks the pair's tensors in `paired`. */
static kerf_status add_pair(kerf_adapter_files *self, bool *paired, const kerf_tensor *a, const naming *names,
                            kerf_error *err) {
    const kerf_checkpoint *files = self->lora.files;
    if (strlen(a->name) > KERF_LORA_NAME_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: a tensor's name is over the limit of %d bytes", a->file,
                         KERF_LORA_NAME_LIMIT);
    const int stem = (int)(strlen(a->name) - strlen(names->a));
    const char *b = kerf_arena_printf(&self->arena, "%.*s%s", stem, a->name, names->b);
    const char *copy = names->copy ? kerf_arena_printf(&self->arena, "%.*s%s", stem, a->name, names->copy) : "";
    const char *target = kerf_arena_printf(&self->arena, "%.*s%s", stem, a->name, names->target);
    if (!b || !copy || !target) return kerf_fail_memory(err);
    const kerf_lora_pair pair = {target, a, kerf_checkpoint_tensor(files, b),
                                 .copy = *copy ? kerf_checkpoint_tensor(files, copy) : NULL};
    if (!pair.b) return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s is missing", a->file, b);
    KERF_TRY(check_factor(pair.a, err));
    KERF_TRY(check_factor(pair.b, err));
    if (a->dims[0] != pair.b->dims[1])
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has the rank %" PRIu64 ", and its B has %" PRIu64, a->file,
                         a->name, a->dims[0], pair.b->dims[1]);
    if (a->dims[0] > KERF_LORA_RANK_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: tensor %s has the rank %" PRIu64 ", and the limit is %d", a->file,
                         a->name, a->dims[0], KERF_LORA_RANK_LIMIT);
    if (self->lora.pair_count == KERF_LORA_PAIR_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: it adapts more matrices than the limit of %d", a->file,
                         KERF_LORA_PAIR_LIMIT);
    self->lora.pairs[self->lora.pair_count++] = pair;
    paired[a - files->tensors] = paired[pair.b - files->tensors] = true;
    if (pair.copy) paired[pair.copy - files->tensors] = true;
    return KERF_OK;
}

static int by_target(const void *left, const void *right) {
    return strcmp(((const kerf_lora_pair *)left)->target, ((const kerf_lora_pair *)right)->target);
}

static kerf_status find_pairs(kerf_adapter_files *self, const naming *namings, kerf_error *err) {
    const kerf_checkpoint *files = self->lora.files;
    bool *paired = KERF_ARENA_NEW(&self->arena, bool, files->tensor_count);
    self->lora.pairs = KERF_ARENA_NEW(&self->arena, kerf_lora_pair, files->tensor_count);
    if (!paired || !self->lora.pairs) return kerf_fail_memory(err);
    for (size_t i = 0; i < files->tensor_count; i++)
        for (const naming *names = namings; names->a; names++)
            if (ends_with(files->tensors[i].name, names->a))
                KERF_TRY(add_pair(self, paired, &files->tensors[i], names, err));
    for (size_t i = 0; i < files->tensor_count; i++)
        if (!paired[i])
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "%s: tensor %s is not one of a linear layer's two LoRA factors, which are all that kerf "
                             "applies; merge this adapter into its model",
                             files->tensors[i].file, files->tensors[i].name);
    if (!self->lora.pair_count) return kerf_fail(err, KERF_E_FORMAT, "%s: the adapter has no tensors", files->path);
    qsort(self->lora.pairs, self->lora.pair_count, sizeof *self->lora.pairs, by_target);
    return KERF_OK;
}

static kerf_status read_number(double *out, const kerf_json *value, const kerf_checkpoint *files, const char *key,
                               kerf_error *err) {
    *out = kerf_json_number(value);
    if (kerf_json_is_number(value) && fabs(*out) <= FLT_MAX) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s: '%.100s' must be a number, not %s", files->config_name, key,
                     kerf_json_show(value).text);
}

/* The name that peft matches a pattern with. */
static kerf_str module_of(const kerf_lora_pair *pair) {
    static const char wrapper[] = "base_model.model.";
    const kerf_str module = {pair->target, strlen(pair->target) - strlen(".weight")};
    return kerf_str_cut(module, kerf_str_starts(module, kerf_str_of(wrapper)) ? strlen(wrapper) : 0, module.size);
}

/* Gives `value` to the pairs that the key matches and that have none yet. A key is a regular expression for the end of
   a module's name, from a dot on. */
static kerf_status apply_key(double *values, kerf_adapter_files *self, kerf_searcher *searcher, const char *key,
                             double value, kerf_error *err) {
    const char *source = kerf_arena_printf(&self->arena, "\\A(.*\\.)?(%s)$", key);
    if (!source) return kerf_fail_memory(err);
    kerf_pattern *pattern = NULL;
    kerf_status status = kerf_pattern_compile(&pattern, kerf_str_of(source), false, err);
    for (size_t i = 0; i < self->lora.pair_count && status == KERF_OK; i++) {
        kerf_search search = {.pattern = pattern, .text = module_of(&self->lora.pairs[i])};
        if (isnan(values[i])) status = kerf_search_next(&search, searcher, err);
        if (search.found) values[i] = value;
    }
    kerf_pattern_free(pattern);
    return status == KERF_E_LIMIT ? kerf_fail(err, status, "the key '%.100s' takes too long to match", key) : status;
}

static kerf_status apply_pattern(double *values, kerf_adapter_files *self, kerf_searcher *searcher,
                                 const kerf_json *pattern, kerf_error *err) {
    KERF_JSON_EACH(member, pattern) {
        double value = 0;
        KERF_TRY(read_number(&value, member->value, self->lora.files, member->key, err));
        KERF_TRY(kerf_error_within(apply_key(values, self, searcher, member->key, value, err),
                                   self->lora.files->config_name, err));
    }
    return KERF_OK;
}

/* A setting's value for each pair: that of the pattern's first key to match, or else the one for all. */
static kerf_status read_setting(double **out, kerf_adapter_files *self, const char *key, const char *pattern_key,
                                kerf_error *err) {
    const kerf_checkpoint *files = self->lora.files;
    const size_t count = self->lora.pair_count;
    const kerf_json *given = kerf_json_get(files->config, key), *pattern = kerf_json_get(files->config, pattern_key);
    double usual = 8; /* peft's default for both */
    if (given) KERF_TRY(read_number(&usual, given, files, key, err));
    if (pattern && !kerf_json_is(pattern, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' must be an object", files->config_name, pattern_key);
    if (pattern && kerf_json_count(pattern) > KERF_MIN(KERF_LORA_MATCH_LIMIT / count, KERF_LORA_PAIR_LIMIT))
        return kerf_fail(err, KERF_E_LIMIT, "%s: '%s' has %zu keys, which are too many for %zu matrices",
                         files->config_name, pattern_key, kerf_json_count(pattern), count);
    double *values = *out = KERF_ARENA_NEW(&self->arena, double, count);
    if (!values) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) values[i] = NAN;
    kerf_searcher searcher;
    kerf_status status = kerf_searcher_init(&searcher, count * KERF_LORA_NAME_LIMIT / 64, KERF_PATTERN_SIZE_LIMIT, err);
    if (status == KERF_OK) status = apply_pattern(values, self, &searcher, pattern, err);
    kerf_searcher_free(&searcher);
    for (size_t i = 0; i < count; i++)
        if (isnan(values[i])) values[i] = usual;
    return status;
}

static kerf_status read_peft(kerf_adapter_files *self, kerf_error *err) {
    const kerf_checkpoint *files = self->lora.files;
    double *ranks = NULL, *alphas = NULL;
    KERF_TRY(check_peft_config(files, err));
    KERF_TRY(find_pairs(self, peft_namings, err));
    KERF_TRY(read_setting(&ranks, self, "r", "rank_pattern", err));
    KERF_TRY(read_setting(&alphas, self, "lora_alpha", "alpha_pattern", err));
    const bool is_stabilized = kerf_json_is_true(kerf_json_get(files->config, "use_rslora"));
    for (size_t i = 0; i < self->lora.pair_count; i++) {
        kerf_lora_pair *pair = &self->lora.pairs[i];
        if (ranks[i] != (double)pair->a->dims[0])
            return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has the rank %" PRIu64 ", but the config gives it %g",
                             pair->a->file, pair->a->name, pair->a->dims[0], ranks[i]);
        pair->scale = (float)(alphas[i] / (is_stabilized ? sqrt(ranks[i]) : ranks[i]));
    }
    const char *base = kerf_json_string(files->config, "base_model_name_or_path");
    const char *revision = kerf_json_string(files->config, "revision");
    if (!base || !*base) return KERF_OK;
    const bool has_revision = revision && *revision && !kerf_is_folder(base);
    self->base = has_revision ? kerf_arena_printf(&self->arena, "%s@%s", base, revision) : base;
    return self->base ? KERF_OK : kerf_fail_memory(err);
}

/* llama.cpp takes an alpha of 0, or none, to mean a scale of 1. */
static kerf_status read_gguf(kerf_adapter_files *self, kerf_error *err) {
    const kerf_checkpoint *files = self->lora.files;
    const kerf_json *given = kerf_json_get(files->config, "adapter.lora.alpha");
    double alpha = 0;
    KERF_TRY(check_gguf_config(files, err));
    KERF_TRY(find_pairs(self, gguf_namings, err));
    if (given) KERF_TRY(read_number(&alpha, given, files, "adapter.lora.alpha", err));
    for (kerf_lora_pair *pair = self->lora.pairs; pair < self->lora.pairs + self->lora.pair_count; pair++)
        pair->scale = alpha != 0 ? (float)(alpha / (double)pair->a->dims[0]) : 1;
    self->base = kerf_json_string(files->config, "general.base_model.0.repo_url");
    return KERF_OK;
}

static kerf_hash hash_tensor(const kerf_tensor *tensor) {
    kerf_hash hash = {0};
    for (size_t i = 0; i < kerf_hash_piece_count(tensor); i++) hash = kerf_hash_add(hash, kerf_hash_piece(tensor, i));
    return hash;
}

static kerf_status read_files(kerf_adapter_files *self, const char *path, const char *within, kerf_error *err) {
    KERF_TRY(kerf_checkpoint_open_adapter(&self->lora.files, path, within, err));
    KERF_TRY(self->lora.files->format == KERF_CHECKPOINT_GGUF ? read_gguf(self, err) : read_peft(self, err));
    for (const kerf_lora_pair *pair = self->lora.pairs; pair < self->lora.pairs + self->lora.pair_count; pair++) {
        const kerf_hash factors = kerf_hash_join(hash_tensor(pair->a), hash_tensor(pair->b));
        self->hash = kerf_hash_add(self->hash, kerf_hash_join(factors, XXH3_128bits(&pair->scale, sizeof pair->scale)));
    }
    return KERF_OK;
}

kerf_status kerf_adapter_files_open(kerf_adapter_files **out, const char *name, const char *within,
                                    const kerf_observer *observer, kerf_error *err) {
    *out = NULL;
    if (!name || !*name) return kerf_fail(err, KERF_E_ARGUMENT, "the adapter's path is empty");
    kerf_adapter_files *self = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    kerf_hub_model found = {0};
    const kerf_hub_options hub = {.observer = observer};
    kerf_status status = within ? KERF_OK : kerf_hub_resolve(&found, name, &hub, err);
    if (status == KERF_OK) status = read_files(self, within ? name : found.path.data, within, err);
    kerf_hub_model_free(&found);
    if (status == KERF_OK)
        *out = self;
    else
        kerf_adapter_files_free(self);
    return status;
}

void kerf_adapter_files_free(kerf_adapter_files *adapter) {
    if (!adapter) return;
    kerf_checkpoint_free(adapter->lora.files);
    kerf_arena_free(&adapter->arena);
    free(adapter);
}
