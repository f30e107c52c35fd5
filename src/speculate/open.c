#include "speculate/open.h"

#include <stdlib.h>
#include <strings.h>

#include "executor/memory.h"
#include "speculate/draft_model.h"
#include "speculate/mtp.h"
#include "speculate/ngram.h"

/* The draft model's KV pages get this fraction of the device's memory. */
enum { DRAFTER_MEMORY_SHARE = 8 };

/* Ids that only pad a vocabulary have no bytes, so the sizes of a family may have more or fewer of them. */
static bool same_token(const kerf_model *a, const kerf_model *b, int32_t id) {
    const kerf_str x = kerf_tokenizer_bytes(a->tokenizer, id), y = kerf_tokenizer_bytes(b->tokenizer, id);
    return x.size == y.size && (x.size == 0 || memcmp(x.data, y.data, x.size) == 0);
}

static kerf_status check_tokenizers(const kerf_model *model, const kerf_model *draft, kerf_error *err) {
    const uint32_t count = model->info.token_count, draft_count = draft->info.token_count;
    for (int32_t id = 0; (uint32_t)id < KERF_MAX(count, draft_count); id++)
        if (!same_token(model, draft, id))
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "it has another vocabulary: %u tokens against the model's %u, which first differ at id %d",
                             draft_count, count, id);
    return KERF_OK;
}

static kerf_status open_on(kerf_draft_model *self, kerf_engine_options options, kerf_executor_setup setup,
                           uint64_t kv_bytes, kerf_error *err) {
    options.kv_bytes = options.kv_bytes ? KERF_MIN(options.kv_bytes, kv_bytes) : kv_bytes;
    KERF_TRY(kerf_executor_open(&self->drafter.executor, self->model->checkpoint, &options, setup, err));
    self->drafter.executor->modes = KERF_DRAFT_MODES;
    return kerf_executor_prepare(self->drafter.executor, &(kerf_observer){options.log, options.progress, options.user},
                                 err);
}

/* A draft model goes whole on the first GPU. It moves none of the model's layers, which would change the bits, so where
   the CPU may be used it takes only what they leave, or else goes there. */
static kerf_status place(kerf_draft_model *self, const kerf_executor *target, kerf_engine_options options,
                         kerf_error *err) {
    const kerf_shard *home = target->shards;
    while (home != target->head && home->device->identity.backend == KERF_BACKEND_CPU) home++;
    const uint64_t kv_bytes = home->memory_bytes / DRAFTER_MEMORY_SHARE;
    options.device = home->share.name;
    options.gpu_layers = options.cpu_experts = NULL;
    if (!target->may_use_cpu || home->device->identity.backend == KERF_BACKEND_CPU)
        return open_on(self, options, target->setup, kv_bytes, err);
    options.gpu_memory_bytes = home->spare_bytes + 1;
    const kerf_status status =
        open_on(self, options, target->setup, KERF_MIN(kv_bytes, home->spare_bytes / 4 + 1), err);
    if (status == KERF_OK ? self->drafter.executor->fits : status != KERF_E_MEMORY) return status;
    kerf_executor_free(self->drafter.executor);
    kerf_log(&(kerf_observer){options.log, NULL, options.user}, KERF_LOG_INFO,
             "the draft model runs on the CPU: %s has no room for it", options.device);
    options.device = "cpu";
    return open_on(self, options, target->setup, kv_bytes, err);
}

static kerf_status open_draft_model(kerf_drafter **out, const kerf_executor *target, const kerf_model *model,
                                    kerf_engine_options options, kerf_error *err) {
    kerf_draft_model *self = calloc(1, sizeof *self);
    *out = (kerf_drafter *)self;
    if (!self) return kerf_fail_memory(err);
    self->drafter = (kerf_drafter){&kerf_draft_model_ops, .prior = 0.7F};
    pthread_mutex_init(&self->lock, NULL);
    const bool plan_only = options.flags & KERF_ENGINE_PLAN_ONLY;
    const kerf_model_options model_options = {sizeof model_options,
                                              KERF_MODEL_IGNORE_SAMPLING | (plan_only ? KERF_MODEL_SKIP_WEIGHTS : 0),
                                              options.log, options.progress, .user = options.user};
    KERF_TRY(kerf_model_open(&self->model, options.draft, &model_options, err));
    const bool has_tokenizers = model->tokenizer && self->model->tokenizer;
    if (has_tokenizers) KERF_TRY(check_tokenizers(model, self->model, err));
    if (!self->model->checkpoint) return kerf_fail_again(err, &self->model->checkpoint_error);

    options.circuit_path = options.rules_path = NULL;
    options.levers = NULL;
    options.context = 0;
    options.chunk = KERF_MAX(target->options.chunk, KERF_VERIFY_ROWS);
    KERF_TRY(place(self, target, options, err));
    const kerf_executor *executor = self->drafter.executor;
    const uint32_t vocabulary = executor->graph.vocabulary, tokens = self->model->info.token_count;
    if (has_tokenizers ? vocabulary > KERF_SAMPLER_VOCABULARY_LIMIT : vocabulary != target->graph.vocabulary)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "it has another vocabulary: %u tokens against the model's %u",
                         vocabulary, target->graph.vocabulary);
    if (plan_only) return KERF_OK;
    self->tokens = calloc(options.chunk, sizeof *self->tokens);
    const bool made =
        self->tokens && kerf_executor_make_kv(&self->kv, executor) &&
        kerf_sampler_init(&self->sampler, vocabulary, tokens ? KERF_MIN(tokens, vocabulary) : vocabulary) &&
        kerf_sampler_ban(&self->sampler, (kerf_ids){model->reply.banned, model->reply.banned_count});
    return made ? KERF_OK : kerf_fail_memory(err);
}

/* A lever may round otherwise in the verify modes, and nobody asked to give up the bits for that. */
static const char *default_source(const kerf_engine_options *options) {
    return options->levers && options->levers[0] ? "none" : "ngram";
}

kerf_status kerf_drafter_open(kerf_drafter **out, kerf_executor *executor, const kerf_model *model,
                              const kerf_engine_options *options, kerf_error *err) {
    const char *source = options->draft ? options->draft : default_source(options);
    *out = NULL;
    if (strcasecmp(source, "none") == 0) {
        if (options->draft_length == 0) return KERF_OK;
        return kerf_fail(err, KERF_E_ARGUMENT, "a draft length is set, but no source of drafts");
    }
    if (strcasecmp(source, "ngram") == 0) return kerf_ngram_open(out, err);
    if (strcasecmp(source, "mtp") == 0) {
        const kerf_status status = kerf_mtp_open(out, executor, model->checkpoint, options, err);
        if (status != KERF_OK)
            kerf_error_prefix(err, "draft 'mtp' needs a multi-token-prediction head ('ngram' works with any model)");
        return status;
    }
    const kerf_status status = open_draft_model(out, executor, model, *options, err);
    if (status != KERF_OK) kerf_error_prefix(err, "draft model '%s'", source);
    return status;
}
