/* The commands, on a model that is on several devices. */
#include "program.h"

static const char *model;

#define SPLIT "--device", "cpu,cpu", "--gpu-layers", "1,1", "--cpu-experts", "2", "--threads", "1"

TEST(plan_shows_each_device) {
    const kerf_json *plan = KERF_JSON("", "plan", model, SPLIT);
    assert_string_equal(text_of(plan, "placement"), "--device cpu,cpu --gpu-layers 1,1 --cpu-experts 2");
    assert_int_equal(length_of(plan, "devices"), 3);
    uint64_t weights = 0;
    for (size_t i = 0; i < 3; i++) {
        const kerf_json *device = item_of(plan, "devices", i);
        assert_int_equal(count_of(device, "first_layer"), i);
        assert_int_equal(count_of(device, "layers"), 1);
        assert_int_equal(count_of(device, "expert_layers"), i == 0);
        weights += count_of(device, "weight_bytes");
    }
    assert_int_equal(weights, count_of(field(plan, "memory"), "weight_bytes"));
    const char *text = KERF_TEXT("", "plan", model, SPLIT);
    assert_has(text, "receive (rules/common.toml");
    assert_has(text, "0-0, experts of 1");
}

TEST(check_finds_the_bytes_of_one_device) {
    const kerf_json *split = KERF_JSON("", "check", model, SPLIT, "--plans", "2");
    const kerf_json *whole = KERF_JSON("", "check", model, "--device", "cpu");
    assert_true(truth_of(split, "identical"));
    assert_string_equal(text_of(item_of(split, "cases", 0), "logits_hash"),
                        text_of(item_of(whole, "cases", 0), "logits_hash"));
}

TEST(tuning_covers_every_device) {
    assert_exits(1, "strict picks", KERF("", "plan", model, SPLIT, "--chunk", "4", "--strict"));
    const kerf_json *report = KERF_JSON("", "tune", model, SPLIT, "--chunk", "4");
    assert_true(count_of(report, "measured") > 0);
    assert_int_equal(count_of(report, "rejected") + count_of(report, "remaining"), 0);
    succeeded(KERF("", "plan", model, SPLIT, "--chunk", "4", "--strict"));
}

TEST(a_trace_has_the_transfers) {
    const char *path = test_path("trace.json");
    succeeded(KERF("", "bench", model, SPLIT, "--prompt", "8", "--generate", "2", "--repeat", "1", "--trace", path));
    const char *trace = read_file(path, NULL);
    assert_true(length_of(parsed(trace), "traceEvents") > 0);
    assert_has(trace, "\"name\":\"send\"");
    assert_has(trace, "\"name\":\"receive\"");
    assert_has(trace, "\"layer\":2");
}

TEST(auto_says_what_it_chose) {
    const outcome result = succeeded(KERF("", "plan", model));
    const bool has_gpu = kerf_json_count(KERF_JSON("", "devices")) > 1;
    assert_has(result.err, has_gpu ? "using --device cuda" : "using --device cpu: no GPU or GPU driver");
    assert_lacks(result.err, "warning");
    assert_has(succeeded(KERF("", "plan", model, "--device", "measured", "--gpu-layers", "0")).err,
               "using --device cpu");
    assert_string_equal(succeeded(KERF("", "plan", model, "--device", "cpu")).err, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plan_shows_each_device),     cmocka_unit_test(check_finds_the_bytes_of_one_device),
        cmocka_unit_test(tuning_covers_every_device), cmocka_unit_test(a_trace_has_the_transfers),
        cmocka_unit_test(auto_says_what_it_chose),
    };
    setenv("KERF_CACHE", test_path("cache"), 1);
    model = tiny_model_write("model", &(tiny_model){"mixtral", .layers = 3, .tied = true});
    return cmocka_run_group_tests(tests, NULL, NULL);
}
