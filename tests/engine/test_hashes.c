/* A system_fingerprint names its bits for ever, on every CPU.

   If the bits of a row change and its fingerprint does not, raise the version of the device's arithmetic or
   KERF_SAMPLER_VERSION. Only then replace the row with the one that this test prints. */
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

static const struct {
    tiny_model model;
    const char *quant, *kv_type;
    const char *pinned; /* the fingerprint, and a hash of logits, tokens and log-probabilities */
} rows[] = {
    {{.family = "llama"}, NULL, "f32", "fp_22ebadffd36a0bb2 76e28d73b72404b4"},
    {{.family = "llama"}, NULL, "f16", "fp_318a5415e4944fd4 5fcc1f841addf6a7"},
    {{.family = "llama"}, "q8_0", "f16", "fp_2c1b3ee01cd3ce4c 3a59af06d09e5d2f"},
    {{.family = "llama", .type = KERF_BF16, .tied = true}, NULL, "bf16", "fp_c60c0e49685ee248 dcdfe976969e37de"},
    {{.family = "mistral", .window = 40}, "q4_0", "q8_0", "fp_8085f355c04b3477 22f6df91d35dc32b"},
    {{.family = "qwen2", .type = KERF_F16, .window = 24}, NULL, "f16", "fp_94c76941adc7e00a c3d5834cb8565bc8"},
    {{.family = "qwen3"}, "q4_0", "f16", "fp_f0540aaf9518dbcd da94571b8d3a4ebb"},
    {{.family = "gemma3", .window = 24}, NULL, "f16", "fp_da7825802b4ee9e7 3f90f93b8c4b6e15"},
    {{.family = "gemma4", .layers = 4, .window = 24, .shared_layers = 2, .input_width = 32},
     "q8_0",
     "f16",
     "fp_2e4e2a284bf013b5 20a14dc8134b93a1"},
    {{.family = "qwen3_moe", .ffn = 32}, "q4_0", "f16", "fp_5ae2f02d29f13a5c 408d5565a75a1cd6"},
    {{.family = "mixtral", .type = KERF_BF16, .ffn = 32}, NULL, "f16", "fp_e3e1e57b4d07455d b8c88bae586b0024"},
    {{.family = "gpt2"}, NULL, "f16", "fp_e271473db65172f2 caff4e3ea01753c9"},
    {{.family = "lfm2"}, "q8_0", "f16", "fp_35f5c337f08ccc0d 84170af546e45864"},
    {{.family = "qwen3_5", .type = KERF_BF16}, NULL, "f16", "fp_ea1cc19d989de3aa 17dc3e2ddbcc7cb5"},
    {{.family = "qwen3_5_moe", .ffn = 32}, "q4_0", "f16", "fp_8e11e29f6c4de93b 4eb5e2b393a8aa30"},
};

static uint64_t hash_of_answers(kerf_engine *engine) {
    static test_result result;
    uint64_t hash = 0;
    for (uint64_t seed = 0; seed < 6; seed++) {
        test_job job;
        test_job_make(&job, seed, seed, 100);
        if (seed == 0) {
            for (int32_t i = 0; i < 450; i++) job.prompt[i] = i * i % 256;
            job.options.prompt_count = 450;
        }
        job.options.flags &= ~(uint32_t)KERF_REQUEST_PROMPT_LOGPROBS; /* the first is NaN, whose bits are not fixed */
        job.sampling.min_p = seed % 2 ? 0.05 : 0;
        job.sampling.frequency_penalty = seed % 3 ? 0.3 : 0;
        test_run(&result, engine, job.options);
        hash = XXH3_64bits_withSeed(result.logits_hash, 32, hash ^ result.top_hash);
        hash = XXH3_64bits_withSeed(result.tokens, sizeof result.tokens, hash);
        hash = XXH3_64bits_withSeed(result.logprobs, sizeof result.logprobs, hash);
    }
    return hash;
}

TEST(the_bits_are_those_stored_for_the_fingerprint) {
    size_t wrong = 0;
    for (size_t i = 0; i < KERF_COUNT(rows); i++) {
        kerf_model *model = test_model_open(tiny_model_write(rows[i].model.family, &rows[i].model));
        kerf_engine *engine =
            test_engine_open(model, (kerf_engine_options){.quant = rows[i].quant, .kv_cache_dtype = rows[i].kv_type});
        const char *fingerprint = kerf_engine_describe(engine)->system_fingerprint;
        char found[64];
        snprintf(found, sizeof found, "%s %016" PRIx64, fingerprint, hash_of_answers(engine));
        if (strcmp(found, rows[i].pinned) != 0) {
            const bool same_name = strncmp(found, rows[i].pinned, strlen(fingerprint)) == 0;
            print_error("row %zu is now \"%s\"%s\n", i, found,
                        same_name ? ": OTHER BITS UNDER THE SAME FINGERPRINT" : "");
            wrong++;
        }
        for (size_t k = 0; k < i; k++) assert_null(strstr(rows[k].pinned, fingerprint));
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
    assert_int_equal(wrong, 0);
}

TEST(and_so_are_those_of_a_reproducible_lever) {
    kerf_model *model = test_model_open(tiny_model_write("lever", NULL));
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.levers = (const char *[]){"bf16_attention", NULL}});
    char found[64];
    snprintf(found, sizeof found, "%s %016" PRIx64, kerf_engine_describe(engine)->system_fingerprint,
             hash_of_answers(engine));
    assert_string_equal(found, "fp_be8d738ba6859d3b 46c3c9ac9f73f046");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bits_are_those_stored_for_the_fingerprint),
        cmocka_unit_test(and_so_are_those_of_a_reproducible_lever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
