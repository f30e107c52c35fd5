/* The GPU gives the token and the log-probabilities that the host's sampler does, from rows of every shape. */
#include <float.h>
#include <xxhash.h>

#include "cuda/gpu.h"
#include "device/gpu/gpu.h"
#include "sample/sampler.h"

enum { ROWS = KERF_LOGIT_ROWS, WIDEST = 152064, SHAPES = 8, MOST_BANS = 1000, HISTORY = 3000, BIASES = 40 };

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
    if (test_random(seed) % 2) return s;
    s.repetition_penalty = ONE_OF(seed, 1, 1.3, 0.01, 50);
    s.presence_penalty = ONE_OF(seed, 0, 1.5, -2), s.frequency_penalty = ONE_OF(seed, 0, 0.1, -0.7);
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

typedef struct {
    uint32_t rows, vocabulary, drawable, banned_count, masked_rows;
} shape;

static float logits[ROWS][WIDEST];

/* What the host makes of a row. */
typedef struct {
    int32_t token;
    float logprob;
    kerf_token_value top[KERF_TOP_LOGPROBS_LIMIT];
} outcome;

/* Gives the draw a history with many repeats, and in some rows biases of distinct ids, early bans and a list. */
static void add_changes(kerf_draw *draw, uint32_t row, const shape *s, uint64_t *seed) {
    static int32_t history[HISTORY];
    static kerf_token_value bias[BIASES];
    static uint64_t lists[ROWS][WIDEST / 64];
    static uint8_t unused[WIDEST];
    for (uint32_t i = 0; i < HISTORY; i++)
        history[i] = (int32_t)(test_random(seed) % (i % 2 ? 50 : WIDEST) % s->vocabulary);
    draw->tokens = history, draw->count = HISTORY, draw->prompt_count = HISTORY / 3, draw->bias = bias;
    for (uint32_t id = 0; row % 3 == 0 && draw->bias_count < BIASES && id < s->vocabulary; id += 1 + id / 3)
        bias[draw->bias_count++] = (kerf_token_value){(int32_t)id, (float)ONE_OF(seed, -INFINITY, 0, 0.3, 4, FLT_MAX)};
    if (row % 5 == 0 && s->drawable > BIASES && row >= s->masked_rows) draw->early[1] = (kerf_ids){history, 3};
    if (row % 4 == 1 && row < s->masked_rows)
        random_mask(lists[row], unused, s->drawable, seed), draw->listed = lists[row];
}

static void draw_on_host(outcome *out, kerf_device_draw *terms, kerf_sampler *sampler, uint32_t row, const shape *s,
                         uint64_t *seed) {
    static uint64_t masks[ROWS][WIDEST / 64];
    static uint8_t allowed[WIDEST];
    const kerf_sampling settings = random_settings(seed);
    kerf_draw draw = {&settings, .choice = row};
    add_changes(&draw, row, s, seed);
    assert_true(kerf_sampler_delegate(terms, sampler, &draw));
    if (row < s->masked_rows)
        random_mask(masks[row], allowed, s->drawable, seed), draw.allowed = allowed, terms->allowed = masks[row];
    terms->is_given = test_random(seed) % 8 == 0, terms->given = (int32_t)(test_random(seed) % s->vocabulary);
    terms->is_scored = test_random(seed) % 2;
    const uint32_t top_count = (uint32_t)ONE_OF(seed, 0, 1, 5, KERF_TOP_LOGPROBS_LIMIT);
    terms->top_count = KERF_MIN(top_count, s->drawable);
    *out = (outcome){.token = -1};
    if (kerf_sampler_load(sampler, logits[row]))
        out->token = terms->is_given ? terms->given : kerf_sampler_draw(sampler, &draw);
    if (out->token >= 0 && terms->is_scored)
        out->logprob = kerf_sampler_logprobs(out->top, terms->top_count, sampler, out->token);
}

static void compare(kerf_engine *engine, kerf_gpu_address memory, shape s, uint64_t seed) {
    static float after[ROWS][WIDEST];
    static const uint32_t gather[ROWS];
    kerf_gpu *gpu = (kerf_gpu *)engine->executor->head->device;
    kerf_sampler sampler;
    kerf_device_draw draws[ROWS];
    outcome expected[ROWS];
    int32_t drawn[ROWS], banned[MOST_BANS]; /* with repeats, and ids that only pad */
    for (uint32_t i = 0; i < s.banned_count; i++) banned[i] = (int32_t)(test_random(&seed) % s.vocabulary);
    assert_true(kerf_sampler_open(&sampler, s.vocabulary, s.drawable, (kerf_ids){banned, s.banned_count}));
    for (uint32_t row = 0; row < s.rows; row++) {
        for (uint32_t id = 0; id < s.vocabulary; id++) logits[row][id] = logit((int)row % SHAPES, &seed);
        if (s.banned_count && row / SHAPES % 2) logits[row][banned[0]] = row == SHAPES ? -INFINITY : FLT_MAX;
        draw_on_host(&expected[row], &draws[row], &sampler, row, &s, &seed);
    }

    const kerf_step step = {s.rows, .gather = gather, .draws = draws, drawn, s.drawable, banned, s.banned_count};
    const kerf_plan *plan =
        &kerf_shard_plan_for(engine->executor->head, KERF_EPILOGUE, KERF_MODE_MULTI_SEQ, ROWS)->plan;
    assert_ok(gpu->ops->upload(gpu, memory, logits, s.rows * sizeof logits[0], &err));
    assert_ok(kerf_gpu_upload_step(gpu, plan, &step, &err));
    assert_ok(gpu->ops->draw(gpu, (kerf_gpu_rows){memory, sizeof logits[0]}, s.rows, s.vocabulary, &err));
    assert_ok(gpu->device.ops->wait(&gpu->device, &step, &err));
    assert_ok(gpu->ops->download(gpu, after, memory, s.rows * sizeof logits[0], &err));
    assert_ok(gpu->ops->await(gpu, &err));
    kerf_sampler_free(&sampler);
    assert_int_equal(XXH3_64bits(after, s.rows * sizeof logits[0]), XXH3_64bits(logits, s.rows * sizeof logits[0]));
    for (uint32_t row = 0; row < s.rows; row++) {
        outcome actual = {.token = drawn[row]};
        if (drawn[row] >= 0 && draws[row].is_scored)
            actual.logprob = kerf_sampler_logprobs_from(actual.top, draws[row].top_count, &gpu->device.scores[row]);
        require(XXH3_64bits(&actual, sizeof actual) == XXH3_64bits(&expected[row], sizeof actual),
                "row %u of %u logits: %d at %a, not %d at %a (scale %g, top_k %u, top_p %g, %u changes)", row,
                s.vocabulary, drawn[row], actual.logprob, expected[row].token, expected[row].logprob, draws[row].scale,
                draws[row].top_k, draws[row].top_p, draws[row].change_count);
    }
}

static uint64_t rounds = 36;

TEST(both_samplers_draw_the_same_tokens) {
    static const uint32_t sizes[][2] = {{1, 1}, {301, 301}, {4099, 4000}, {50257, 50257}, {WIDEST, 151665}};
    static const uint32_t bans[] = {2, 0, MOST_BANS, 0}, masked_rows[] = {ROWS / 8, 0, ROWS};
    static const uint32_t rows[] = {SHAPES + 2, ROWS, 20, ROWS, 1}; /* which decide the blocks of a row */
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
            compare(engine, memory.address,
                    (shape){rows[round % KERF_COUNT(rows)], sizes[i][0], sizes[i][1], bans[round % KERF_COUNT(bans)],
                            masked_rows[round % KERF_COUNT(masked_rows)]},
                    kerf_mix64(round * 8 + i));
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
