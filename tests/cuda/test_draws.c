/* The GPU draws the token that the host's sampler does, from rows of every shape. */
#include <float.h>

#include "cuda/gpu.h"
#include "device/gpu/gpu.h"
#include "sample/sampler.h"

enum { ROWS = KERF_LOGIT_ROWS, WIDEST = 152064, SHAPES = 8, MOST_BANS = 1000 };

static float logit(int shape, uint64_t *seed) {
    const float x = test_random_float(seed), bell = x + test_random_float(seed) + test_random_float(seed);
    switch (shape) {
    case 0: return bell;
    case 1: return bell * bell * bell;
    case 2: return floorf(4 * bell); /* ties at every threshold */
    case 3: return x < 0 ? -0.0F : 0.0F;
    case 4: return x * FLT_MAX;
    case 5: return x * 1e-40F;
    case 6: return 3 * bell - 100;
    default: return test_random(seed) % 100000 ? bell : x < 0 ? NAN : -INFINITY;
    }
}

#define ONE_OF(seed, ...) \
    ((const double[]){__VA_ARGS__}[test_random(seed) % KERF_COUNT(((const double[]){__VA_ARGS__}))])

static kerf_sampling random_settings(uint64_t *seed) {
    kerf_sampling s = {.seed = test_random(seed), .repetition_penalty = 1};
    s.temperature = ONE_OF(seed, 0, 1e-60, 0.2, 0.7, 1, 1, 5, 1e60);
    s.top_k = (int64_t)ONE_OF(seed, 0, 0, -1, 1, 2, 40, 5000, 1e12);
    s.top_p = ONE_OF(seed, 1, 1, 0, 0.3, 0.9, 0.999999);
    s.min_p = ONE_OF(seed, 0, 0, 0, 0.05, 1);
    return s;
}

/* None, a few, about half, or nearly all. The bits past the last id are set, and must not count. */
static void random_mask(uint64_t *bits, uint8_t *bytes, uint32_t drawable, uint64_t *seed) {
    const double share = ONE_OF(seed, 0, 3.0 / drawable, 30.0 / drawable, 0.5, 0.99);
    memset(bits, 0xff, kerf_div_up(drawable, 64) * sizeof *bits);
    for (uint32_t id = 0; id < drawable; id++) {
        bytes[id] = (test_random_float(seed) + 1) / 2 < share;
        bits[id / 64] ^= (uint64_t)!bytes[id] << id % 64;
    }
}

static void compare(kerf_engine *engine, kerf_gpu_address memory, uint32_t vocabulary, uint32_t drawable,
                    uint32_t banned_count, uint32_t masked_rows, uint64_t seed) {
    static float logits[ROWS][WIDEST];
    static uint64_t masks[ROWS][WIDEST / 64];
    static uint8_t allowed[WIDEST];
    static const uint32_t gather[ROWS];
    kerf_gpu *gpu = (kerf_gpu *)engine->executor->head->device;
    kerf_sampler sampler;
    kerf_device_draw draws[ROWS];
    int32_t expected[ROWS], drawn[ROWS];
    assert_true(kerf_sampler_init(&sampler, vocabulary, drawable));
    int32_t banned[MOST_BANS]; /* with repeats, and ids that only pad */
    kerf_token_value bias[MOST_BANS];
    size_t bias_count = 0;
    for (uint32_t i = 0; i < banned_count; i++) {
        banned[i] = (int32_t)(test_random(&seed) % vocabulary);
        if ((uint32_t)banned[i] < drawable) bias[bias_count++] = (kerf_token_value){banned[i], -INFINITY};
    }
    for (uint32_t row = 0; row < ROWS; row++) {
        for (uint32_t id = 0; id < vocabulary; id++) logits[row][id] = logit((int)row % SHAPES, &seed);
        if (banned_count && row / SHAPES % 2) logits[row][banned[0]] = row == SHAPES ? -INFINITY : FLT_MAX;
        const kerf_sampling settings = random_settings(&seed);
        const kerf_draw draw = {&settings, .choice = row, .count = 5};
        kerf_draw biased = draw;
        biased.bias = bias, biased.bias_count = bias_count;
        if (row < masked_rows) random_mask(masks[row], allowed, drawable, &seed), biased.allowed = allowed;
        expected[row] = kerf_sampler_load(&sampler, logits[row]) ? kerf_sampler_draw(&sampler, &biased) : -1;
        assert_true(kerf_sampler_delegate(&draws[row], &sampler, &draw));
        draws[row].allowed = row < masked_rows ? masks[row] : NULL;
    }
    kerf_sampler_free(&sampler);

    const kerf_step step = {ROWS, .gather = gather, .draws = draws, drawn, drawable, banned, banned_count};
    const kerf_plan *plan =
        &kerf_shard_plan_for(engine->executor->head, KERF_EPILOGUE, KERF_MODE_MULTI_SEQ, ROWS)->plan;
    assert_ok(gpu->ops->upload(gpu, memory, logits, sizeof logits, &err));
    assert_ok(kerf_gpu_upload_step(gpu, plan, &step, &err));
    assert_ok(gpu->ops->draw(gpu, (kerf_gpu_rows){memory, sizeof logits[0]}, ROWS, vocabulary, &err));
    assert_ok(gpu->device.ops->wait(&gpu->device, &step, &err));
    for (uint32_t row = 0; row < ROWS; row++)
        require(drawn[row] == expected[row], "row %u of %u logits: %d, not %d (scale %g, top_k %u, top_p %g)", row,
                vocabulary, drawn[row], expected[row], draws[row].scale, draws[row].top_k, draws[row].top_p);
}

static uint64_t rounds = 36;

TEST(both_samplers_draw_the_same_tokens) {
    static const uint32_t sizes[][2] = {{1, 1}, {301, 301}, {4099, 4000}, {50257, 50257}, {WIDEST, 151665}};
    static const uint32_t bans[] = {2, 0, MOST_BANS, 0}, masked_rows[] = {ROWS / 2, 0, ROWS};
    static const char config[] = "{\"model_type\": \"llama\", \"num_hidden_layers\": 1, \"hidden_size\": 64, "
                                 "\"intermediate_size\": 64, \"num_attention_heads\": 1, \"vocab_size\": 152064}";
    const kerf_engine_options options = {sizeof options, .device = "cuda", .chunk = 1};
    kerf_model *model = NULL;
    kerf_engine *engine = NULL;
    assert_ok(kerf_model_open(&model, test_write_text("bare/config.json", config), NULL, &err));
    assert_ok(kerf_engine_open(&engine, model, &options, &err));
    kerf_gpu_memory memory = {0};
    assert_ok(kerf_gpu_allocate((kerf_gpu *)engine->executor->head->device, &memory, sizeof(float) * ROWS * WIDEST,
                                "logits", &err));
    for (uint64_t round = 0; round < rounds; round++)
        for (size_t i = 0; i < KERF_COUNT(sizes); i++)
            compare(engine, memory.address, sizes[i][0], sizes[i][1], bans[round % KERF_COUNT(bans)],
                    masked_rows[round % KERF_COUNT(masked_rows)], kerf_mix64(round * 8 + i));
    kerf_gpu_free((kerf_gpu *)engine->executor->head->device, &memory);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(int count, char **words) {
    need_gpu();
    if (count > 1 && strcmp(words[1], "few") == 0) rounds = 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_samplers_draw_the_same_tokens)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
