/* An encoder's bytes, whatever the batch, the threads, the fusions and the instruction set. */
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "device/device.h"
#include "kerf/kerf.h"
#include "support/test.h"

/* Around the kernel's tiles, blocks and segments. */
static const uint32_t lengths[] = {1, 3, 49, 25, 150, 2, 13, 1, 48};
enum { COUNT = KERF_COUNT(lengths), LONGEST = 150, VOCABULARY = 50 };

static int32_t ids[COUNT][LONGEST];
static kerf_input inputs[COUNT];

/* The hash of all the vectors, embedded `each` at a time. */
static uint64_t embed_all(const kerf_model *model, kerf_engine_options options, size_t each) {
    kerf_engine *engine = NULL;
    options.size = sizeof options, options.device = "cpu";
    assert_ok(kerf_engine_open(&engine, model, &options, &err));
    uint64_t hash = 0;
    for (size_t first = 0; first < COUNT; first += each) {
        kerf_embeddings *result = NULL;
        assert_ok(kerf_embed(&result, engine, inputs + first, KERF_MIN(each, COUNT - first), NULL, &err));
        for (size_t i = 0; i < result->count; i++)
            hash =
                XXH3_64bits_withSeed(result->values + i * result->dimensions, result->dimensions * sizeof(float), hash);
        kerf_embeddings_free(result);
    }
    kerf_engine_free(engine);
    return hash;
}

/* `expected` is the same on every machine. It changes only with the arithmetic's version. */
static void check(const char *members, const char *pooling, uint64_t expected) {
    char config[512];
    snprintf(config, sizeof config,
             "{\"num_hidden_layers\": 2, \"hidden_size\": 36, \"intermediate_size\": 40, \"num_attention_heads\": 2, "
             "\"vocab_size\": %d, \"max_position_embeddings\": 160, \"dtype\": \"float32\", %s}",
             VOCABULARY, members);
    kerf_model *model = NULL;
    const kerf_model_options options = {.size = sizeof options, .pooling = pooling};
    assert_ok(kerf_model_open(&model, test_write_text("config.json", config), &options, &err));
    const uint64_t alone = embed_all(model, (kerf_engine_options){.threads = 1}, 1);
    require(alone == expected, "%s gives 0x%016jx", members, (uintmax_t)alone);
    assert_int_equal(embed_all(model, (kerf_engine_options){.threads = 3, .chunk = 60}, 4), alone);
    assert_int_equal(embed_all(model, (kerf_engine_options){.threads = 1, .flags = KERF_ENGINE_NO_FUSION}, 2), alone);
    const char *isas[KERF_ISA_LIMIT];
    for (size_t i = kerf_device_isas(isas); i-- > 0;)
        assert_int_equal(embed_all(model, (kerf_engine_options){.threads = 1, .isa = isas[i]}, COUNT), alone);
    kerf_model_free(model);
}

TEST(attention_in_both_directions) { check("\"model_type\": \"bert\"", NULL, 0xc64e8c5f6a644889); }
TEST(a_window_to_both_sides) {
    check("\"model_type\": \"modernbert\", \"local_attention\": 20", "max", 0xaec842f13cae66f8);
}
TEST(causal_attention_with_shared_heads) {
    check("\"model_type\": \"qwen3\", \"num_key_value_heads\": 1, \"head_dim\": 6", "last", 0x8ec81a4e45125360);
}

int main(void) {
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++) {
        for (uint32_t j = 0; j < lengths[i]; j++) ids[i][j] = (int32_t)(test_random(&seed) % VOCABULARY);
        inputs[i] = (kerf_input){.ids = ids[i], .id_count = lengths[i]};
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_in_both_directions),
        cmocka_unit_test(a_window_to_both_sides),
        cmocka_unit_test(causal_attention_with_shared_heads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
