/* `kerf plan --ranks`, and the flags for ranks in a process that is alone. Neither needs MPI. */
#include <sys/stat.h>

#include "program.h"

static const char shape[] = KERF_SOURCE_DIR "/bench/shapes/llama-3.2-1b.json";

#define PLAN(...) KERF_JSON("", "plan", shape, "--device", "cpu", "--threads", "1", "--chunk", "128", __VA_ARGS__)

static double sum_of(const kerf_json *plan, const char *key) {
    double sum = 0;
    for (size_t i = 0; i < length_of(plan, "ranks"); i++) sum += number_of(item_of(plan, "ranks", i), key);
    return sum;
}

static double predicted(const kerf_json *plan, const char *key) { return number_of(field(plan, "predicted"), key); }

/* The shape has 16 layers, rows of 2,048 and 8,192, and a tied table of 128,256 rows. */
TEST(each_weight_is_held_once_and_each_value_sent_once) {
    const kerf_json *alone = PLAN("--ranks", "1"), *layers = PLAN("--ranks", "4"),
                    *rows = PLAN("--ranks", "4", "--split", "rows");
    assert_string_equal(text_of(PLAN("--ranks", "2"), "split"), "layers:8,8");
    for (size_t i = 0; i < 4; i++)
        assert_true(number_of(item_of(layers, "ranks", i), "weight_bytes") <
                    1.2 * sum_of(alone, "weight_bytes") / 4 + 100e6);
    assert_near(sum_of(layers, "weight_bytes"), sum_of(alone, "weight_bytes"), 0);
    assert_near(sum_of(layers, "sent_bytes"), 4 * 2048 * 4, 0);
    assert_string_equal(text_of(rows, "split"), "rows:1,1,1,1");
    assert_near(sum_of(rows, "weight_bytes") / sum_of(alone, "weight_bytes"), 1, 0.001);
    assert_near(sum_of(rows, "sent_bytes"), 3 * 4 * (2048 + 16 * (3 * 2048 + 8192) + 128256 / 4.0), 0);
    assert_string_equal(text_of(rows, "system_fingerprint"), text_of(alone, "system_fingerprint"));
}

TEST(a_link_costs_its_latency_and_its_bytes) {
    const kerf_json *near = PLAN("--ranks", "2", "--link", "8Gbit/s,10us"),
                    *far = PLAN("--ranks", "2", "--link", "1.01 ms, 8mbps");
    const double more = 1 / predicted(far, "decode_tok_s") - 1 / predicted(near, "decode_tok_s");
    assert_near(more, 2 * (1e-3 + 8192 / 1e6 - 8192 / 1e9), 1e-6);
    assert_true(predicted(far, "prefill_tok_s") < 1e6 / 8192);
}

TEST(a_full_rank_gives_up_layers) {
    const kerf_json *tight = PLAN("--ranks", "2", "--rank-memory", "1650", "--context", "256");
    assert_string_equal(text_of(tight, "split"), "layers:7,9");
    assert_true(truth_of(tight, "fits"));
    assert_has(KERF_TEXT("", "plan", shape, "--device", "cpu", "--ranks", "2", "--rank-memory", "1000"),
               "does not fit");
}

TEST(wrong_flags_are_named) {
    const char *model = tiny_model_write("model", NULL);
    assert_exits(2, "--link needs --ranks", KERF("", "plan", model, "--link", "1Gbit/s"));
    assert_exits(2, "--dot does not go with --ranks", KERF("", "plan", model, "--ranks", "2", "--dot"));
    assert_exits(2, "Gbit/s or Mbit/s", KERF("", "plan", model, "--ranks", "2", "--link", "10GB/s"));
    assert_exits(2, "add up to 3 layers, and the model has 2",
                 KERF("", "plan", model, "--ranks", "2", "--split", "layers:1,2"));
    assert_exits(2, "whole numbers", KERF("", "plan", model, "--ranks", "2", "--split", "rows:0.5,0.5"));
    assert_exits(2, "every share is 0", KERF("", "plan", model, "--ranks", "2", "--split", "rows:0,0"));
    assert_exits(2, "one device", KERF("", "plan", model, "--ranks", "2", "--device", "cpu,cpu"));
    assert_exits(2, "not layers or rows", KERF("", "run", model, "-p", "hi", "--split", "columns"));
}

TEST(a_missing_module_is_named) {
    size_t size;
    const char *bytes = read_file(PROGRAM, &size), *copy = test_write("bare/kerf", bytes, size);
    require(chmod(copy, 0700) == 0, "cannot make %s a program", copy);
    test_write_text("bare/libkerf_mpi.so", "not a library");
    setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
    const spawned child = spawn(copy, -1, "", WORDS("run", "model"));
    unsetenv("OMPI_COMM_WORLD_SIZE");
    assert_exits(1, "needs this build's libkerf_mpi.so", outcome_of(child));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_weight_is_held_once_and_each_value_sent_once),
        cmocka_unit_test(a_link_costs_its_latency_and_its_bytes),
        cmocka_unit_test(a_full_rank_gives_up_layers),
        cmocka_unit_test(wrong_flags_are_named),
        cmocka_unit_test(a_missing_module_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
