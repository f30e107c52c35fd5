/* Encoders on the GPU: near the CPU's vectors, and the same bytes in any batch, unfused, and from portable kernels. An
   argument selects the cases whose names match it. */
#include <math.h>

#include "cuda/gpu.h"
#include "kerf/kerf.h"
#include "support/tiny_encoder.h"

/* Around attention's tiles and row blocks. */
static const uint32_t lengths[] = {1, 3, 65, 17, 200, 2, 128, 1, 64};
enum { COUNT = KERF_COUNT(lengths), LONGEST = 200, VOCABULARY = 50, WIDEST = 72 };

static int32_t ids[COUNT][LONGEST];
static kerf_input inputs[COUNT];

typedef struct {
    float values[COUNT][WIDEST];
} vectors;

static vectors embed_all(const kerf_model *model, kerf_engine_options options, size_t each) {
    vectors all = {0};
    kerf_engine *engine = NULL;
    options.size = sizeof options, options.threads = 1;
    assert_ok(kerf_engine_open(&engine, model, &options, &err));
    for (size_t first = 0; first < COUNT; first += each) {
        kerf_embeddings *result = NULL;
        assert_ok(kerf_embed(&result, engine, inputs + first, KERF_MIN(each, COUNT - first), NULL, &err));
        for (size_t i = 0; i < result->count; i++)
            memcpy(all.values[first + i], result->values + i * result->dimensions, result->dimensions * sizeof(float));
        kerf_embeddings_free(result);
    }
    kerf_engine_free(engine);
    return all;
}

static void assert_close(const vectors *actual, const vectors *expected) {
    for (size_t i = 0; i < COUNT; i++) {
        double error = 0, size = 0;
        for (size_t j = 0; j < WIDEST; j++)
            error += pow(actual->values[i][j] - expected->values[i][j], 2), size += pow(expected->values[i][j], 2);
        require(sqrt(error / size) < 3e-3, "a text of %u tokens is off by %g", lengths[i], sqrt(error / size));
    }
}

static void assert_same(const vectors *expected, vectors actual) {
    assert_memory_equal(&actual, expected, sizeof actual);
}

static void an_encoders_fusions_change_no_bit(const kerf_model *model, const vectors *fused) {
    setenv("KERF_CUDA_PORTABLE", "1", 1);
    const kerf_engine_options unfused = {.device = "cuda", .chunk = 256, .flags = KERF_ENGINE_NO_FUSION};
    assert_same(fused, embed_all(model, unfused, 4));
    unsetenv("KERF_CUDA_PORTABLE");
}

static void check(uint32_t width, uint32_t heads, const char *members, const char *pooling) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"num_hidden_layers\": 2, \"hidden_size\": %u, \"intermediate_size\": 40, \"num_attention_heads\": %u, "
             "\"vocab_size\": %d, \"max_position_embeddings\": 256, \"dtype\": \"float32\", %s}",
             width, heads, VOCABULARY, members);
    kerf_model *model = NULL;
    const kerf_model_options options = {.size = sizeof options, .pooling = pooling};
    assert_ok(kerf_model_open(&model, test_write_text("config.json", config), &options, &err));
    const vectors cpu = embed_all(model, (kerf_engine_options){.device = "cpu"}, COUNT);
    const vectors alone = embed_all(model, (kerf_engine_options){.device = "cuda", .chunk = 256}, 1);
    assert_close(&alone, &cpu);
    assert_same(&alone, embed_all(model, (kerf_engine_options){.device = "cuda", .chunk = 512}, COUNT));
    an_encoders_fusions_change_no_bit(model, &alone);
    kerf_model_free(model);
}

#define DECODER(head_dim) "\"model_type\": \"qwen3\", \"num_key_value_heads\": 1, \"head_dim\": " #head_dim

TEST(both_directions) { check(64, 2, "\"model_type\": \"bert\"", "mean"); }
TEST(heads_of_72) { check(72, 1, "\"model_type\": \"bert\", \"hidden_act\": \"gelu_new\"", "cls"); }
TEST(odd_heads) { check(33, 3, "\"model_type\": \"roberta\", \"type_vocab_size\": 1", "mean"); }
TEST(a_window_to_both_sides) { check(64, 1, "\"model_type\": \"modernbert\", \"local_attention\": 20", "max"); }
TEST(rotated_without_biases) { check(36, 2, "\"model_type\": \"nomic_bert\"", "mean"); }
TEST(causal_with_shared_heads) { check(64, 2, DECODER(80), "last"); }
TEST(heads_in_parts) { check(64, 2, DECODER(256), "mean"); }
TEST(the_widest_heads) { check(64, 1, DECODER(400), "mean"); }

static void rerank_on(float *logits, const kerf_model *model, const char *device) {
    const kerf_input query = {.text = "a query", .size = 7};
    const kerf_input documents[] = {{.text = "first", .size = 5}, {.text = "and the second", .size = 14}};
    kerf_engine *engine = NULL;
    kerf_ranking *result = NULL;
    const kerf_engine_options options = {.size = sizeof options, .device = device, .chunk = 64, .threads = 1};
    assert_ok(kerf_engine_open(&engine, model, &options, &err));
    assert_ok(kerf_rerank(&result, engine, &query, documents, 2, NULL, &err));
    memcpy(logits, result->logits, 2 * sizeof *logits);
    kerf_ranking_free(result);
    kerf_engine_free(engine);
}

TEST(a_pair_has_two_token_types) {
    kerf_model *model = NULL;
    float cpu[2], gpu[2];
    assert_ok(kerf_model_open(&model, tiny_encoder_write("reranker", true), NULL, &err));
    rerank_on(cpu, model, "cpu"), rerank_on(gpu, model, "cuda");
    for (size_t i = 0; i < 2; i++) assert_near(gpu[i], cpu[i], 3e-3);
    kerf_model_free(model);
}

int main(int argc, char **argv) {
    need_gpu();
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++) {
        for (uint32_t j = 0; j < lengths[i]; j++) ids[i][j] = (int32_t)(test_random(&seed) % VOCABULARY);
        inputs[i] = (kerf_input){.ids = ids[i], .id_count = lengths[i]};
    }
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_directions),
        cmocka_unit_test(heads_of_72),
        cmocka_unit_test(odd_heads),
        cmocka_unit_test(a_window_to_both_sides),
        cmocka_unit_test(rotated_without_biases),
        cmocka_unit_test(causal_with_shared_heads),
        cmocka_unit_test(heads_in_parts),
        cmocka_unit_test(the_widest_heads),
        cmocka_unit_test(a_pair_has_two_token_types),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
