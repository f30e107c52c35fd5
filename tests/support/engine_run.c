#include "support/engine_run.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/os/file.h"
#include "engine/engine.h"
#include "speculate/draft_model.h"
#include "support/test.h"

void test_job_make(test_job *out, uint64_t seed, uint64_t topic, uint32_t longest_prompt) {
    uint64_t own = kerf_mix64(seed), shared = kerf_mix64(~topic);
    const uint32_t count = 1 + (uint32_t)(test_random(&own) % longest_prompt);
    const uint32_t common = count - (uint32_t)(test_random(&own) % (count / 3 + 1));
    for (uint32_t i = 0; i < count; i++) out->prompt[i] = (int32_t)(test_random(i < common ? &shared : &own) % 256);
    out->sampling = (kerf_sampling){.size = sizeof out->sampling,
                                    .given = KERF_GIVEN_SEED | KERF_GIVEN_TEMPERATURE,
                                    .seed = seed,
                                    .temperature = (double)(test_random(&own) % 4) / 2,
                                    .top_k = test_random(&own) % 2 ? 40 : 0,
                                    .top_p = test_random(&own) % 2 ? 0.9 : 1,
                                    .repetition_penalty = test_random(&own) % 2 ? 1.2 : 1};
    const uint32_t scores = test_random(&own) % 8 == 0 ? KERF_REQUEST_PROMPT_LOGPROBS : 0;
    out->options = (kerf_request_options){.size = sizeof out->options,
                                          .flags = KERF_REQUEST_LOGPROBS | KERF_REQUEST_LOGITS_HASH | scores,
                                          .prompt = out->prompt,
                                          .prompt_count = count,
                                          .sampling = &out->sampling,
                                          .max_tokens = 1 + (uint32_t)(test_random(&own) % (longest_prompt / 2)),
                                          .top_logprobs = 3};
}

kerf_model *test_model_open(const char *path) {
    kerf_model *model = NULL;
    assert_ok(kerf_model_open(&model, path, NULL, &err));
    return model;
}

kerf_model *test_model_poisoned(const char *name, const tiny_model *shape) {
    const char *folder = tiny_model_write(name, shape);
    kerf_model *model = test_model_open(folder);
    const kerf_tensor *table = kerf_checkpoint_tensor(model->checkpoint, "model.embed_tokens.weight");
    const size_t row_bytes = table->dims[1] * sizeof(float);
    kerf_mapping file;
    assert_ok(kerf_file_map(&file, table->file, &err));
    uint8_t *bytes = malloc(file.size);
    memcpy(bytes, file.data, file.size);
    memset(memmem(bytes, file.size, table->data + TEST_POISONED_TOKEN * row_bytes, row_bytes), 0xff, sizeof(float));
    assert_ok(kerf_file_write(table->file, bytes, file.size, &err));
    free(bytes);
    kerf_file_unmap(&file);
    kerf_model_free(model);
    return test_model_open(folder);
}

/* No drafts by default, so that steps can be counted, and drafts compared with their absence. */
static kerf_status open_engine(kerf_engine **out, const kerf_model *model, kerf_engine_options options,
                               kerf_error *err) {
    options.size = sizeof options;
    if (!options.device) options.device = "cpu";
    if (!options.draft) options.draft = "none";
    if (!options.threads) options.threads = 1;
    return kerf_engine_open(out, model, &options, err);
}

kerf_engine *test_engine_open(const kerf_model *model, kerf_engine_options options) {
    kerf_engine *engine = NULL;
    assert_ok(open_engine(&engine, model, options, &err));
    return engine;
}

kerf_status test_engine_try(const kerf_model *model, kerf_engine_options options, kerf_error *err) {
    kerf_engine *engine = NULL;
    const kerf_status status = open_engine(&engine, model, options, err);
    kerf_engine_free(engine);
    return status;
}

uint64_t test_context_bytes(const kerf_model *model, kerf_engine_options options) {
    options.flags |= KERF_ENGINE_PLAN_ONLY;
    kerf_engine *planned = test_engine_open(model, options);
    const uint64_t bytes = planned->info.kv_bytes;
    kerf_engine_free(planned);
    return bytes;
}

kerf_request *test_submit(kerf_engine *engine, kerf_request_options options) {
    kerf_request *request = NULL;
    options.size = sizeof options;
    assert_ok(kerf_request_submit(&request, engine, &options, &err));
    return request;
}

kerf_engine_stats test_engine_stats(kerf_engine *engine) {
    kerf_engine_stats stats = {.size = sizeof stats};
    kerf_engine_read_stats(&stats, engine);
    return stats;
}

void test_require_nothing_held(kerf_engine *engine) {
    assert_int_equal(test_engine_stats(engine).kv_used_bytes, 0);
    const kerf_drafter *drafter = engine->speculation.drafter;
    if (!drafter || drafter->ops != &kerf_draft_model_ops) return;
    const kerf_kv *kv = &((const kerf_draft_model *)drafter)->kv;
    for (uint32_t g = 0; g < kv->group_count; g++) assert_int_equal(kv->pools[g].held, 0);
    assert_int_equal(kv->slots.pool.held, 0);
}

void test_collect(test_result *out, kerf_request *request, int32_t timeout_ms) {
    memset(out, 0, sizeof *out);
    const kerf_event *event = NULL;
    while (!out->finish.kind && kerf_request_next(&event, request, timeout_ms, &out->error) == KERF_OK) {
        if (!event) continue;
        const size_t used = strlen(out->text);
        snprintf(out->text + used, sizeof out->text - used, "%s", event->text);
        if (event->kind == KERF_EVENT_FINISH) {
            out->finish = *event;
            snprintf(out->logits_hash, sizeof out->logits_hash, "%s", event->logits_hash);
        } else if (out->count < TEST_MOST_TOKENS) {
            out->tokens[out->count] = event->token;
            out->logprobs[out->count++] = event->logprob;
            out->top_hash = XXH3_64bits_withSeed(event->top, event->top_count * sizeof *event->top, out->top_hash);
        }
    }
    kerf_request_free(request);
}

void test_run(test_result *out, kerf_engine *engine, kerf_request_options options) {
    test_collect(out, test_submit(engine, options), KERF_FOREVER);
    require(out->error.status == KERF_OK, "%s", out->error.message);
}

static bool same_bytes(const void *a, const void *b, size_t size) { return memcmp(a, b, size) == 0; }

void test_require_same(const test_result *a, const test_result *b, const char *what) {
    require(!a->error.status && !b->error.status, "%s: %s%s", what, a->error.message, b->error.message);
    require(a->count > 0 && strlen(a->logits_hash) == 32, "%s: there is nothing to compare", what);
    require(strcmp(a->logits_hash, b->logits_hash) == 0, "%s: the logits differ", what);
    require(a->count == b->count && same_bytes(a->tokens, b->tokens, sizeof a->tokens), "%s: the tokens differ", what);
    require(same_bytes(a->logprobs, b->logprobs, sizeof a->logprobs) && a->top_hash == b->top_hash,
            "%s: the log-probabilities differ", what);
    require(strcmp(a->text, b->text) == 0 && a->finish.finish == b->finish.finish, "%s: the replies differ", what);
}

void test_mix_run(test_result out[TEST_MIX], kerf_engine *engine, bool together) {
    kerf_request *requests[TEST_MIX];
    for (uint32_t i = 0; i < TEST_MIX; i++) {
        test_job job;
        test_job_make(&job, i, 0, 90);
        job.options.max_tokens = 5 + 2 * i;
        job.options.flags |= i == 1 ? KERF_REQUEST_PROMPT_LOGPROBS : 0;
        requests[i] = test_submit(engine, job.options);
        if (!together) test_collect(&out[i], requests[i], KERF_FOREVER);
    }
    for (uint32_t i = 0; i < TEST_MIX && together; i++) test_collect(&out[i], requests[i], KERF_FOREVER);
}

void test_mix_compare(const test_result expected[TEST_MIX], kerf_engine *engine, bool together, const char *what) {
    static test_result results[TEST_MIX];
    test_mix_run(results, engine, together);
    for (uint32_t i = 0; i < TEST_MIX; i++) test_require_same(&expected[i], &results[i], what);
}
