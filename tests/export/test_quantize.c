/* tests/conformance/test_quantize.py runs the written files in llama.cpp. */
#include <glob.h>

#include "export/export.h"
#include "kerf/quantize.h"
#include "support/test.h"
#include "support/tiny_model.h"

static const char *target;
static kerf_model *model;

static int set_up(void **state) {
    (void)state;
    const tiny_model shape = {.family = "llama", .layers = 1, .hidden = 256, .ffn = 256};
    assert_ok(kerf_model_open(&model, tiny_model_write("source", &shape), NULL, &err));
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    kerf_model_free(model);
    return 0;
}

static size_t files_named_like(const char *name) {
    glob_t found = {0};
    glob(test_path("%s*", name), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* Plain rounding of these values, which are uniform, would give errors of 1/15, 1/31 and 1/63. */
TEST(k_quants_beat_plain_rounding_and_keep_zeros) {
    enum { COUNT = 256 * 16 };
    static const kerf_dtype types[] = {KERF_Q4_K, KERF_Q5_K, KERF_Q6_K};
    static float values[COUNT], decoded[COUNT];
    static uint8_t stored[COUNT];
    uint64_t seed = 1;
    for (size_t i = 256; i < COUNT; i++) values[i] = i < 512 ? 0.25F : test_random_float(&seed);
    for (size_t t = 0; t < KERF_COUNT(types); t++) {
        kerf_k_quant_encode(stored, types[t], values, COUNT);
        kerf_dtype_decode(decoded, types[t], stored, COUNT);
        double misses = 0, squares = 0;
        for (size_t i = 0; i < COUNT; i++) {
            if (i < 512) assert_near(decoded[i], values[i], values[i] / 500);
            misses += pow(decoded[i] - values[i], 2), squares += pow(values[i], 2);
        }
        assert_near(sqrt(misses / squares), 0, 0.92 / ((1 << kerf_dtypes[types[t]].bits) - 1));
    }
}

static void digest_of(char out[33], const char *name, uint32_t threads) {
    assert_ok(kerf_quantize(model, test_path("%s", name),
                            &(kerf_quantize_options){sizeof(kerf_quantize_options), .threads = threads}, &err));
    kerf_model *written = NULL;
    const char *digest = NULL;
    assert_ok(kerf_model_open(&written, test_path("%s", name), NULL, &err));
    assert_string_equal(kerf_model_describe(written)->weight_type, "q4_k");
    assert_true(kerf_model_describe(written)->has_chat_template);
    assert_ok(kerf_model_digest(&digest, written, &err));
    memcpy(out, digest, 33);
    kerf_model_free(written);
    assert_int_equal(files_named_like(name), 1);
}

TEST(the_file_does_not_depend_on_the_threads) {
    char one[33], three[33];
    digest_of(one, "one.gguf", 1), digest_of(three, "three.gguf", 3);
    assert_string_equal(one, three);
}

static bool take_the_name(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)task;
    if (done == total) test_write_text(user, "mine");
    return true;
}

TEST(a_file_is_never_overwritten) {
    static char name[] = "taken.gguf";
    const kerf_quantize_options options = {sizeof options, 1, "q8_0", .progress = take_the_name, .user = name};
    assert_refused(kerf_quantize(model, test_path("%s", name), &options, &err), KERF_E_IO, "exists");
    assert_refused(kerf_quantize(model, test_path("%s", name), NULL, &err), KERF_E_IO, "exists");
    char text[4];
    assert_true(kerf_file_read_start(text, test_path("%s", name), 4) && memcmp(text, "mine", 4) == 0);
    assert_int_equal(files_named_like(name), 1);
}

static bool cancel_halfway(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)user, (void)task;
    return done < total / 2;
}

static bool write_target(void) {
    return kerf_quantize(model, target, &(kerf_quantize_options){sizeof(kerf_quantize_options), 1, .quant = "q8_0"},
                         NULL) == KERF_OK;
}

TEST(a_failure_leaves_nothing) {
    target = test_path("failed.gguf");
    kerf_quantize_options options = {sizeof options, 1, "q8_0", .progress = cancel_halfway};
    assert_refused(kerf_quantize(model, target, &options, &err), KERF_E_CANCELLED, "");
    options.quant = "iq2_xs";
    assert_refused(kerf_quantize(model, target, &options, &err), KERF_E_ARGUMENT, "take one of q4_k_m");
    assert_false(test_write_within(100000, false, write_target));
    assert_int_equal(files_named_like("failed.gguf"), 0);
    assert_false(test_write_within(100000, true, write_target));
    assert_false(kerf_is_file(target));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(k_quants_beat_plain_rounding_and_keep_zeros),
        cmocka_unit_test(the_file_does_not_depend_on_the_threads),
        cmocka_unit_test(a_file_is_never_overwritten),
        cmocka_unit_test(a_failure_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
