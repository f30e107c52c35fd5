/* What rank 0 makes of the ranks' reports: whether they have one model, and each one's share of it. */
#include <stdio.h>
#include <stdlib.h>

#include "cluster/ranks.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"

TEST(a_large_model_is_told_by_samples_of_every_tensor) {
    enum { BYTES = 150 << 20 };
    uint8_t *zeros = calloc(2, BYTES);
    require(zeros, "out of memory");
    const kerf_tensor tensors[] = {{.name = "first", .data = zeros, .bytes = BYTES},
                                   {.name = "second", .data = zeros + BYTES, .bytes = BYTES}};
    const kerf_checkpoint files = {.tensors = tensors, .tensor_count = 2};
    kerf_buffer config[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        memset(zeros + BYTES + BYTES / 3, (int)i, BYTES / 1000);
        assert_ok(
            kerf_config_list(&config[i], &(kerf_engine_options){0}, &files, "", &(kerf_graph){.circuit = ""}, &err));
    }
    assert_refused(kerf_config_compare(config[0].data, config[1].data, &err), KERF_E_FORMAT, "tensor second is");
    for (size_t i = 0; i < 2; i++) kerf_buffer_free(&config[i]);
    free(zeros);
}

static void expect_split(const kerf_graph *graph, const char *split, const kerf_rank_info infos[2],
                         const char *expected) {
    kerf_split shares;
    kerf_buffer text = {0};
    assert_ok(kerf_split_parse(&shares, split, 2, &err));
    assert_ok(kerf_split_balance(&shares, graph, infos, KERF_F16, 1, &err));
    kerf_split_print(&text, &shares);
    assert_string_equal(text.data, expected);
    kerf_buffer_free(&text);
}

/* A layer takes 173 kB. */
TEST(shares_follow_speed_until_memory_is_full) {
    kerf_model *model = test_model_open(tiny_model_write("split", &(tiny_model){.layers = 8}));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_PLAN_ONLY});
    kerf_rank_info infos[] = {{.memory_bytes = 1 << 30, .decode_ns = 3, .row_ns = 3},
                              {.memory_bytes = 1 << 30, .decode_ns = 1, .row_ns = 1}};
    expect_split(&engine->executor->graph, "layers", infos, "layers:2,6");
    expect_split(&engine->executor->graph, "rows", infos, "rows:1,3");
    infos[1].memory_bytes = 650000;
    expect_split(&engine->executor->graph, "layers", infos, "layers:5,3");
    infos[0].memory_bytes = 650000;
    expect_split(&engine->executor->graph, "rows", infos, "rows:1,1");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static void keep_warning(void *user, kerf_log_level level, const char *message) {
    if (level == KERF_LOG_WARNING) snprintf(user, 512, "%s", message);
}

static bool warns_of_running_alone(const kerf_model *model) {
    char warning[512] = "";
    assert_ok(test_engine_try(model, (kerf_engine_options){.log = keep_warning, .user = warning}, &err));
    return strstr(warning, "is 4, but each task runs the whole model alone");
}

TEST(a_task_of_another_launcher_says_that_it_runs_alone) {
    static const char *const sizes[] = {"SLURM_STEP_NUM_TASKS", "PMI_SIZE"};
    kerf_model *model = test_model_open(tiny_model_write("alone", NULL));
    for (size_t i = 0; i < KERF_COUNT(sizes); i++) {
        setenv(sizes[i], "1", 1);
        assert_false(warns_of_running_alone(model));
        setenv(sizes[i], "4", 1);
        assert_true(warns_of_running_alone(model));
        setenv("OMPI_COMM_WORLD_RANK", "0", 1);
        assert_false(warns_of_running_alone(model));
        unsetenv("OMPI_COMM_WORLD_RANK"), unsetenv(sizes[i]);
    }
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_model_is_told_by_samples_of_every_tensor),
        cmocka_unit_test(a_task_of_another_launcher_says_that_it_runs_alone),
        cmocka_unit_test(shares_follow_speed_until_memory_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
