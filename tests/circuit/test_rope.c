#include "circuit/models.h"

/* From transformers 5's LlamaRotaryEmbedding, with heads of 16 and 256 positions. */
static const struct {
    const char *members;
    uint32_t pairs;
    float gain, frequencies[8];
} references[] = {
    {"\"rope_theta\": 250000",
     8,
     1,
     {1, 0.21147424F, 0.0447213612F, 0.0094574159F, 0.00200000009F, 0.000422948506F, 8.94427212e-05F, 1.89148323e-05F}},
    {"\"rope_scaling\": {\"type\": \"linear\", \"factor\": 3.0}",
     8,
     1,
     {0.333333343F, 0.105409257F, 0.0333333351F, 0.0105409259F, 0.00333333318F, 0.00105409266F, 0.000333333359F,
      0.000105409265F}},
    {"\"rope_theta\": 500000, \"rope_scaling\": {\"rope_type\": \"llama3\", \"factor\": 6.0, \"low_freq_factor\": 1.0, "
     "\"high_freq_factor\": 8.0, \"original_max_position_embeddings\": 1200}",
     8,
     1,
     {1, 0.193922758F, 0.0339449123F, 0.00155645993F, 0.000235702246F, 4.57080314e-05F, 8.86382622e-06F,
      1.71889758e-06F}},
    {"\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4.0}",
     8,
     1.13862944F,
     {1, 0.25693506F, 0.0625F, 0.0138349654F, 0.00249999994F, 0.000790569466F, 0.000250000012F, 7.90569466e-05F}},
    {"\"rope_parameters\": {\"rope_type\": \"yarn\", \"rope_theta\": 1000, \"factor\": 3.0, "
     "\"original_max_position_embeddings\": 4096, \"beta_fast\": 100, \"beta_slow\": 2, \"truncate\": false, "
     "\"mscale\": 0.7, \"mscale_all_dim\": 1.2}",
     8,
     0.951467574F,
     {1, 0.421696514F, 0.177827939F, 0.0658434033F, 0.0231127068F, 0.00778429816F, 0.0024551372F, 0.00079045794F}},
    {"\"partial_rotary_factor\": 0.75, \"rope_scaling\": {\"type\": \"yarn\", \"factor\": 2.5, \"attention_factor\": "
     "1.5}",
     6,
     1.5F,
     {1, 0.172354758F, 0.0278495289F, 0.00400000019F, 0.000861773675F, 0.000185663579F}},
    {"\"original_max_position_embeddings\": 64, \"rope_scaling\": {\"type\": \"longrope\", \"short_factor\": [1, 1, 1, "
     "1.5, 2, 2, 3, 3], \"long_factor\": [1, 2, 3, 4, 5, 6, 7, 8]}",
     8,
     1.15470052F,
     {1, 0.316227764F, 0.100000001F, 0.0210818499F, 0.00499999989F, 0.00158113893F, 0.00033333333F, 0.000105409257F}},
};

TEST(frequencies_are_those_of_transformers) {
    const kerf_graph_options partial = extending(
        "llama",
        "prologue.nodes = [{ id = 'embedding', op = 'embedding', weights = 'embedding' },\n"
        "{ id = 'angles', op = 'rope_angles', params = { head_dim = 16, theta = 'rope_theta', partial = true } }]");
    for (size_t i = 0; i < KERF_COUNT(references); i++) {
        assert_ok(build(bare("llama", references[i].members), partial, &err));
        assert_int_equal(graph.ropes[0].pairs, references[i].pairs);
        assert_near(graph.ropes[0].gain, references[i].gain, 0);
        for (uint32_t j = 0; j < references[i].pairs; j++)
            assert_near(graph.ropes[0].frequencies[j], references[i].frequencies[j], 0);
    }
}

static uint64_t digest_of(const char *members) {
    assert_ok(build(bare("llama", members), PLAIN, &err));
    return graph.digest;
}

TEST(equal_meanings_give_one_graph) {
    const uint64_t plain = digest_of("\"rope_theta\": 250000, \"rope_scaling\": null");
    assert_int_not_equal(plain, digest_of(""));
    assert_int_equal(plain, digest_of("\"rope_parameters\": {\"rope_type\": \"default\", \"rope_theta\": 250000}"));
    assert_int_equal(plain, digest_of("\"rope_theta\": 5, \"rope_parameters\": {\"rope_theta\": 2.5e5}"));
    assert_int_equal(plain, digest_of("\"rope_parameters\": {\"full_attention\": {\"rope_theta\": 250000}}"));
    assert_int_equal(plain,
                     digest_of("\"rope_theta\": 250000, \"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2}"));
    const uint64_t yarn = digest_of("\"rope_theta\": 250000, \"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4}");
    assert_int_not_equal(yarn, plain);
    assert_int_equal(yarn,
                     digest_of("\"rope_theta\": 250000, \"rope_scaling\": {\"rope_type\": \"yarn\", \"factor\": 4}"));
    assert_int_equal(
        yarn, digest_of("\"rope_parameters\": {\"rope_type\": \"yarn\", \"factor\": 4, \"rope_theta\": 250000}"));
    assert_int_equal(graph.max_context, 1024);
}

#define FACTORS(types)          \
    "\"rope_scaling\": {" types \
    ", \"short_factor\": [1, 1, 1, 1, 2, 2, 3, 3], \"long_factor\": [1, 2, 3, 4, 5, 6, 7, 8]}"

TEST(longrope_may_have_an_early_name_too) {
    const uint64_t digest = digest_of(FACTORS("\"type\": \"longrope\""));
    assert_int_equal(digest, digest_of(FACTORS("\"rope_type\": \"longrope\", \"type\": \"su\"")));
    assert_int_equal(digest, digest_of(FACTORS("\"type\": \"yarn\", \"rope_type\": \"longrope\"")));
}

/* The gain is that of transformers. */
TEST(a_family_may_have_its_own_original_length) {
    assert_ok(
        build(bare("phi3", "\"max_position_embeddings\": 131072, " FACTORS("\"type\": \"longrope\"")), PLAIN, &err));
    assert_int_equal(graph.max_context, 4096);
    assert_near(graph.ropes[0].gain, 1.19023807, 1e-7);
}

TEST(factors_are_fixed_by_the_explicit_context) {
    const char *path = bare("llama", references[KERF_COUNT(references) - 1].members);
    assert_ok(build(path, (kerf_graph_options){.context = 64}, &err));
    assert_int_equal(graph.max_context, 64);
    assert_near(graph.ropes[0].frequencies[4], 0.01 / 2, 1e-9);
    assert_ok(build(path, (kerf_graph_options){.context = 65}, &err));
    assert_int_equal(graph.max_context, 256);
    assert_near(graph.ropes[0].frequencies[4], 0.01 / 5, 1e-9);

    path = bare("llama", "\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2}");
    assert_ok(build(path, (kerf_graph_options){.context = 256}, &err));
    assert_refused(build(path, (kerf_graph_options){.context = 257}, &err), KERF_E_UNSUPPORTED, "dynamic");
}

TEST(settings_that_are_not_understood_are_refused) {
    static const struct {
        const char *members, *words;
        kerf_status status;
    } cases[] = {
        {"\"rope_scaling\": {\"rope_type\": \"zigzag\"}", "config.json: the RoPE type 'zigzag'", KERF_E_UNSUPPORTED},
        {"\"rope_parameters\": {\"xpos_section\": [2, 3, 3]}", "'xpos_section'", KERF_E_UNSUPPORTED},
        {"\"rope_parameters\": {\"rope_type\": \"default\"}, \"rope_scaling\": {\"type\": \"yarn\"}", "two values",
         KERF_E_UNSUPPORTED},
        {"\"rope_parameters\": {\"a\": {\"rope_theta\": 5}, \"b\": {\"rope_theta\": 6}}", "differs",
         KERF_E_UNSUPPORTED},
        {"\"rope_scaling\": \"yarn\"", "'rope_scaling' must be an object", KERF_E_FORMAT},
        {"\"rope_scaling\": {\"factor\": 2}", "no 'rope_type'", KERF_E_FORMAT},
        {"\"rope_scaling\": {\"type\": \"linear\"}", "needs 'factor'", KERF_E_FORMAT},
        {"\"rope_scaling\": {\"type\": \"linear\", \"factor\": 0}", "'factor' must be", KERF_E_FORMAT},
        {"\"rope_scaling\": {\"type\": \"llama3\", \"factor\": 8}", "needs 'low_freq_factor'", KERF_E_FORMAT},
        {"\"rope_scaling\": {\"type\": \"longrope\", \"short_factor\": [1]}", "'short_factor' must be", KERF_E_FORMAT},
        {"\"rope_theta\": 0", "'rope_theta' must be", KERF_E_FORMAT},
        {"\"partial_rotary_factor\": 2", "'partial_rotary_factor'", KERF_E_FORMAT},
        {"\"partial_rotary_factor\": 0.5", "'partial_rotary_factor' makes RoPE turn 8 of", KERF_E_UNSUPPORTED},
        {"\"rope_parameters\": {\"partial_rotary_factor\": 0.5}", "turns them all", KERF_E_UNSUPPORTED},
        {"\"head_dim\": 15", "'head_dim'", KERF_E_FORMAT},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(build(bare("llama", cases[i].members), PLAIN, &err), cases[i].status, cases[i].words);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frequencies_are_those_of_transformers),
        cmocka_unit_test(equal_meanings_give_one_graph),
        cmocka_unit_test(longrope_may_have_an_early_name_too),
        cmocka_unit_test(a_family_may_have_its_own_original_length),
        cmocka_unit_test(factors_are_fixed_by_the_explicit_context),
        cmocka_unit_test(settings_that_are_not_understood_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
