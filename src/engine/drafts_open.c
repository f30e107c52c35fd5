/* From the `draft` option to a source of drafts. */
#include <strings.h>

#include "engine/drafts.h"
#include "engine/mtp.h"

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

static kerf_status open_on(kerf_engine *engine, kerf_engine_options options, uint64_t kv_bytes, bool reads_timings,
                           kerf_error *err) {
    options.kv_bytes = options.kv_bytes ? KERF_MIN(options.kv_bytes, kv_bytes) : kv_bytes;
    return kerf_engine_open_drafter(&engine->drafts.drafter, engine->drafts.model, &options, reads_timings, err);
}

/* It goes whole on the first GPU. It moves none of the model's layers, which would change the bits, so where the CPU
   may be used it takes only what they leave, or else goes there. */
static kerf_status place_drafter(kerf_engine *engine, kerf_engine_options options, bool reads_timings,
                                 kerf_error *err) {
    const kerf_shard *home = engine->shards;
    while (home != engine->head && home->device->identity.backend == KERF_BACKEND_CPU) home++;
    const uint64_t kv_bytes = home->memory_bytes / DRAFTER_MEMORY_SHARE;
    options.device = home->share.name;
    options.gpu_layers = options.cpu_experts = NULL;
    if (!engine->may_use_cpu || home->device->identity.backend == KERF_BACKEND_CPU)
        return open_on(engine, options, kv_bytes, reads_timings, err);
    options.gpu_memory_bytes = home->spare_bytes + 1;
    const kerf_status status =
        open_on(engine, options, KERF_MIN(kv_bytes, home->spare_bytes / 4 + 1), reads_timings, err);
    if (status == KERF_OK ? engine->drafts.drafter->info.fits : status != KERF_E_MEMORY) return status;
    kerf_engine_free(engine->drafts.drafter);
    kerf_log(&(kerf_observer){options.log, NULL, options.user}, KERF_LOG_INFO,
             "the draft model runs on the CPU: %s has no room for it", options.device);
    options.device = "cpu";
    return open_on(engine, options, kv_bytes, reads_timings, err);
}

static kerf_status open_drafter(kerf_engine *engine, const kerf_engine_options *given, bool reads_timings,
                                kerf_error *err) {
    kerf_drafts *drafts = &engine->drafts;
    const uint32_t flags = given->flags & KERF_ENGINE_PLAN_ONLY ? KERF_MODEL_SKIP_WEIGHTS : 0;
    const kerf_model_options model_options = {sizeof model_options, flags | KERF_MODEL_IGNORE_SAMPLING, given->log,
                                              given->progress, .user = given->user};
    KERF_TRY(kerf_model_open(&drafts->model, given->draft, &model_options, err));
    const bool has_tokenizers = engine->model->tokenizer && drafts->model->tokenizer;
    if (has_tokenizers) KERF_TRY(check_tokenizers(engine->model, drafts->model, err));

    kerf_engine_options options = *given;
    options.draft = "none";
    options.circuit_path = options.rules_path = NULL;
    options.levers = NULL;
    options.draft_length = options.context = 0;
    options.chunk = KERF_MAX(engine->options.chunk, KERF_VERIFY_ROWS);
    options.max_queue = 1;
    KERF_TRY(place_drafter(engine, options, reads_timings, err));
    const uint32_t vocabulary = drafts->drafter->info.vocabulary;
    if (has_tokenizers || vocabulary == engine->info.vocabulary) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "it has another vocabulary: %u tokens against the model's %u", vocabulary,
                     engine->info.vocabulary);
}

/* A lever may round otherwise in the verify modes, and nobody asked to give up the bits for that. */
static const char *default_source(const kerf_engine_options *options) {
    return options->levers && options->levers[0] ? "none" : "ngram";
}

static kerf_status open_mtp(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err) {
    engine->drafts.kind = KERF_DRAFT_MTP;
    const kerf_status status = kerf_mtp_open(engine, options, err);
    if (status != KERF_OK)
        kerf_error_prefix(err, "draft 'mtp' needs a multi-token-prediction head ('ngram' works with any model)");
    return status;
}

kerf_status kerf_drafts_open(kerf_engine *engine, const kerf_engine_options *options, bool reads_timings,
                             kerf_error *err) {
    const char *source = options->draft ? options->draft : default_source(options);
    if (strcasecmp(source, "none") == 0) {
        if (options->draft_length == 0) return KERF_OK;
        return kerf_fail(err, KERF_E_ARGUMENT, "a draft length is set, but no source of drafts");
    }
    engine->drafts.length = (uint32_t)options->draft_length;
    if (strcasecmp(source, "mtp") == 0) return open_mtp(engine, options, err);
    engine->drafts.kind = strcasecmp(source, "ngram") == 0 ? KERF_DRAFT_NGRAM : KERF_DRAFT_MODEL;
    if (engine->drafts.kind == KERF_DRAFT_NGRAM) return KERF_OK;
    const kerf_status status = open_drafter(engine, options, reads_timings, err);
    if (status != KERF_OK) kerf_error_prefix(err, "draft model '%s'", source);
    return status;
}
