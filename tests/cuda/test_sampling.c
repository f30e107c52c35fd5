/* Whole requests with penalties, biases, lists and log-probabilities: the card gives the bytes of the host's sampler,
   and the host reads no logits. */
#include "cuda/gpu.h"
#include "support/engine_run.h"

enum { JOBS = 40, LISTED = 30 };

static const kerf_device_ops *own_ops;
static size_t rows_read;

static const void *count_read(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    rows_read++;
    return own_ops->read(device, program, node, row);
}

static kerf_request *submit(kerf_engine *engine, uint32_t i, uint32_t flags) {
    static const kerf_token_value bias[] = {{7, 2.5F}, {3, 4}, {200, -INFINITY}};
    int32_t listed[LISTED];
    for (int32_t j = 0; j < LISTED; j++) listed[j] = 3 * j;
    test_job job;
    test_job_make(&job, i, i % 3, 60);
    job.sampling.presence_penalty = i % 3 * 0.7, job.sampling.frequency_penalty = i % 2 * 0.2;
    kerf_request_options options = job.options;
    options.flags = (options.flags & ~(uint32_t)KERF_REQUEST_LOGITS_HASH) | flags;
    options.logit_bias = bias, options.logit_bias_count = i % 4;
    options.allowed_tokens = listed, options.allowed_token_count = i % 8 ? LISTED : 0;
    options.min_tokens = i % 5 ? 0 : options.max_tokens / 2;
    return test_submit(engine, options);
}

/* A request that asks for its logits' hash is sampled on the host. */
static void compare(const char *family, uint32_t abreast) {
    static test_result results[2][JOBS];
    const tiny_model tiny = {family, KERF_F16, .extra_config = "\"eos_token_id\": 3"};
    kerf_model *model = test_model_open(tiny_model_write(family, &tiny));
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.device = "cuda", .chunk = 64, .max_sequences = abreast});
    kerf_device *device = engine->executor->head->device;
    kerf_device_ops ops = *device->ops;
    own_ops = device->ops, ops.read = count_read, device->ops = &ops;
    for (int on_host = 0; on_host < 2; on_host++) {
        kerf_request *requests[JOBS];
        rows_read = 0;
        for (uint32_t i = 0; i < JOBS; i++) requests[i] = submit(engine, i, on_host ? KERF_REQUEST_LOGITS_HASH : 0);
        for (uint32_t i = 0; i < JOBS; i++) test_collect(&results[on_host][i], requests[i], KERF_FOREVER);
        assert_int_equal(rows_read > 0, on_host);
    }
    for (uint32_t i = 0; i < JOBS; i++) {
        memcpy(results[0][i].logits_hash, results[1][i].logits_hash, sizeof results[0][i].logits_hash);
        test_require_same(&results[0][i], &results[1][i], family);
    }
    device->ops = own_ops;
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(in_one_batch) { compare("llama", JOBS); }

/* Steps are then launched early, here with recurrent state. */
TEST(one_at_a_time) { compare("lfm2", 1); }

int main(void) {
    need_gpu();
    const struct CMUnitTest tests[] = {cmocka_unit_test(in_one_batch), cmocka_unit_test(one_at_a_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
