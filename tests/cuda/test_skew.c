/* A batch with one row that is much deeper than the others. */
#include "cuda/gpu.h"
#include "device/cuda/cuda.h"
#include "support/engine_run.h"

static const kerf_gpu_ops *own_ops;
static uint32_t most_skew;

static uint32_t note_skew(const kerf_plan *plan, const kerf_step *step) {
    most_skew = KERF_MAX(most_skew, own_ops->variant(plan, step));
    return own_ops->variant(plan, step);
}

/* The shallow requests outlast the deep one, so steps of both kinds have the same plan. */
static void compare(const tiny_model *tiny) {
    enum { ROWS = 12, DEPTH = 3000 };
    static int32_t prompt[DEPTH];
    static test_result alone[2], together;
    for (uint32_t i = 0; i < DEPTH; i++) prompt[i] = (int32_t)(kerf_mix64(i) % 256);
    kerf_model *model = test_model_open(tiny_model_write(tiny->family, tiny));
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.device = "cuda", .chunk = 256, .max_sequences = ROWS});
    kerf_gpu *gpu = (kerf_gpu *)engine->executor->head->device;
    kerf_gpu_ops ops = *gpu->ops;
    own_ops = gpu->ops, ops.variant = note_skew, gpu->ops = &ops, most_skew = 0;
    const kerf_sampling greedy = {sizeof greedy, .given = KERF_GIVEN_TEMPERATURE};
    const uint32_t flags = KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_IGNORE_EOS;
    const kerf_request_options asked[] = {{.flags = flags, prompt, DEPTH, &greedy, .max_tokens = 4},
                                          {.flags = flags, prompt, 9, &greedy, .max_tokens = 7}};
    for (size_t i = 0; i < KERF_COUNT(asked); i++) test_run(&alone[i], engine, asked[i]);
    assert_int_equal(most_skew, 1);
    kerf_request *requests[ROWS];
    for (uint32_t i = 0; i < ROWS; i++) requests[i] = test_submit(engine, asked[i != 5]);
    for (uint32_t i = 0; i < ROWS; i++) {
        test_collect(&together, requests[i], KERF_FOREVER);
        test_require_same(&alone[i != 5], &together, tiny->family);
    }
    assert_true(most_skew > 1);
    gpu->ops = own_ops;
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(more_blocks_change_no_bit) {
    compare(&(tiny_model){"llama", KERF_BF16, .layers = 1, .heads = 2, .kv_heads = 1, .context = 4096});
}

TEST(nor_do_they_in_latent_attention) {
    compare(&(tiny_model){"deepseek_v3", KERF_BF16, .layers = 1, .heads = 2, .kv_heads = 2, .context = 4096});
}

/* An argument names the tests to run, with * for any letters. */
int main(int argc, char **argv) {
    need_gpu();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_blocks_change_no_bit),
        cmocka_unit_test(nor_do_they_in_latent_attention),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
