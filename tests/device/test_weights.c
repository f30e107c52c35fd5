/* Writing a loaded weight again: on the CPU, or under `make test-gpu` on the GPU. */
#include <stdlib.h>

#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"

static kerf_model *model;

static kerf_engine *open_engine(const char *quant) {
    const char *device = getenv("KERF_NEED_GPU") ? "cuda" : "cpu";
    return test_engine_open(model, (kerf_engine_options){.device = device, .threads = 2, .quant = quant});
}

/* The sequence fills no page, so the prefix cache keeps nothing of it. */
static void run(test_result *out, kerf_engine *engine) {
    static const int32_t prompt[] = {5, 100, 300, 7};
    test_run(out, engine,
             (kerf_request_options){
                 .flags = KERF_REQUEST_LOGITS_HASH, .prompt = prompt, KERF_COUNT(prompt), .max_tokens = 1});
}

TEST(each_weight_changes_the_logits_and_its_old_values_restore_them) {
    static const char *const quants[] = {NULL, "bf16", "q4_0"};
    static test_result before, after;
    for (size_t q = 0; q < KERF_COUNT(quants); q++) {
        kerf_engine *engine = open_engine(quants[q]);
        kerf_device *device = engine->executor->head->device;
        run(&before, engine);
        for (uint32_t i = 0; i < device->graph->weight_count; i++) {
            const kerf_weight *old = &device->graph->weights[i];
            const kerf_weight random = {"random", old->use, old->type, old->rows, old->cols, .tensor = NULL};
            assert_ok(kerf_device_write_weights(device, i, &random, 1, NULL, &err));
            run(&after, engine);
            require(strcmp(before.logits_hash, after.logits_hash) != 0, "%s changed nothing", old->name);
            assert_ok(kerf_device_write_weights(device, i, old, 1, NULL, &err));
            run(&after, engine);
            require(strcmp(before.logits_hash, after.logits_hash) == 0, "%s was not restored", old->name);
        }
        kerf_engine_free(engine);
    }
}

TEST(a_weight_of_another_shape_or_type_is_refused) {
    kerf_engine *engine = open_engine(NULL);
    kerf_device *device = engine->executor->head->device;
    const kerf_weight *first = device->graph->weights;
    kerf_weight wrong[] = {*first, *first, *first, *first};
    wrong[0].rows++, wrong[1].cols++, wrong[2].type = KERF_Q8_0, wrong[3].use = KERF_WEIGHT_VECTOR;
    for (size_t i = 0; i < KERF_COUNT(wrong); i++)
        assert_refused(kerf_device_write_weights(device, 0, &wrong[i], 1, NULL, &err), KERF_E_ARGUMENT, first->name);
    assert_refused(kerf_device_write_weights(device, device->graph->weight_count, first, 1, NULL, &err),
                   KERF_E_ARGUMENT, "type and shape");
    kerf_engine_free(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_weight_changes_the_logits_and_its_old_values_restore_them),
        cmocka_unit_test(a_weight_of_another_shape_or_type_is_refused),
    };
    model = test_model_open(tiny_model_write("model", &(tiny_model){.layers = 1}));
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_model_free(model);
    return failed;
}
