/* Requests with images: what the tower runs for, and that nothing around a request moves its bits. */
#include <stdlib.h>

#include "engine/scheduler.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_tower.h"

enum { PROMPT = 90, REPLY = 40, FIRST_VIEW = 20, SECOND_VIEW = 58, VIEW_TOKENS = 12 };

static const kerf_engine_options on_cpu = {.device = "cpu", .threads = 1};

static void add_view(kerf_images *images, uint32_t position, uint64_t seed) {
    const uint32_t merge = images->format.merge_size;
    const size_t bytes =
        (size_t)3 * VIEW_TOKENS * merge * merge * images->format.patch_size * images->format.patch_size;
    uint8_t *pixels = malloc(bytes);
    assert_non_null(pixels);
    for (size_t i = 0; i < bytes; i++) pixels[i] = (uint8_t)kerf_mix64(kerf_mix64(seed) + i);
    assert_ok(kerf_images_add(images, pixels, 3 * merge, VIEW_TOKENS / 3 * merge, position, &err));
}

/* All prompts have the same tokens and the same first view. */
static kerf_status submit(kerf_request **out, kerf_engine *engine, uint64_t seed, size_t count, kerf_error *err) {
    static const kerf_sampling sampling = {sizeof sampling, KERF_GIVEN_SEED, .seed = 1};
    int32_t prompt[PROMPT];
    for (int32_t i = 0; i < PROMPT; i++) prompt[i] = i * 7 % 50;
    kerf_images *images = kerf_images_new(&engine->model->image_layout->format);
    add_view(images, FIRST_VIEW, 0), add_view(images, SECOND_VIEW, seed);
    const kerf_request_options options = {
        sizeof options,  KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_IGNORE_EOS, prompt, count, &sampling, REPLY,
        .images = images};
    const kerf_status status = kerf_request_submit(out, engine, &options, err);
    kerf_images_release(images);
    return status;
}

/* Returns the views that went through the tower. */
static uint64_t run(test_result *out, kerf_engine *engine, uint64_t seed) {
    const uint64_t before = engine->vision->encoded_patches, merge = engine->vision->graph.tower->merge_size;
    kerf_request *request = NULL;
    assert_ok(submit(&request, engine, seed, PROMPT, &err));
    test_collect(out, request, KERF_FOREVER);
    require(out->error.status == KERF_OK, "%s", out->error.message);
    return (engine->vision->encoded_patches - before) / (VIEW_TOKENS * merge * merge);
}

TEST(a_check_covers_images) {
    for (const char *const *family = test_tower_families; *family; family++) test_tower_check(*family, on_cpu);
}

TEST(the_tower_runs_only_for_views_past_the_cached_prefix) {
    static test_result first, again, other, cold;
    kerf_model *model = test_tower_model("qwen3_vl");
    kerf_engine *engine = test_engine_open(model, on_cpu);
    test_run(&first, engine, (kerf_request_options){.prompt = (int32_t[]){1, 2}, .prompt_count = 2, .max_tokens = 1});
    assert_null(engine->vision->executor);
    assert_int_equal(run(&first, engine, 1), 2);
    assert_int_equal(run(&again, engine, 1), 0); /* although the last cached page ends inside the second view */
    assert_int_equal(again.finish.cached_tokens, 64);
    test_require_same(&first, &again, "a cached prefix");
    kerf_kept_views_clear(&engine->vision->kept);
    assert_int_equal(run(&again, engine, 1), 1);
    test_require_same(&first, &again, "a cached prefix, and no kept rows");
    assert_int_equal(run(&other, engine, 2), 1);
    assert_int_equal(other.finish.cached_tokens, 32);
    assert_string_not_equal(other.logits_hash, first.logits_hash);

    assert_ok(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_WEIGHTS, &err));
    assert_null(engine->vision->executor);
    assert_ok(kerf_engine_resume(engine, &err));
    assert_int_equal(run(&cold, engine, 2), 2);
    test_require_same(&cold, &other, "another image");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(the_last_rows_of_the_latest_views_are_kept) {
    enum { TOKENS = KERF_KEPT_TOKENS + 5 };
    float given[2][TOKENS], found[2][TOKENS];
    for (size_t i = 0; i < TOKENS; i++) given[0][i] = (float)i, given[1][i] = -(float)i;
    kerf_kept_views kept = {0};
    kerf_view_rows rows = {.values = *given, 2, TOKENS, 1};
    for (int i = 0; i < 2 * (KERF_KEPT_VIEWS + 1); i++)
        rows.key.bytes[0] = (uint8_t)(i / 2), kerf_kept_views_add(&kept, &rows);
    rows.values = *found, rows.key.bytes[0] = 0;
    assert_false(kerf_kept_views_find(&kept, &rows, 5));
    rows.key.bytes[0] = 1;
    assert_false(kerf_kept_views_find(&kept, &rows, 4));
    assert_true(kerf_kept_views_find(&kept, &rows, 5));
    for (size_t i = 0; i < 2; i++) assert_memory_equal(found[i] + 5, given[i] + 5, KERF_KEPT_TOKENS * sizeof(float));
    kerf_kept_views_clear(&kept);
}

TEST(preemption_and_splits_move_no_bit) {
    enum { COUNT = 4 };
    static test_result alone[COUNT], crowded;
    for (const char *const *family = test_tower_families; *family; family++) {
        kerf_model *model = test_tower_model(*family);
        kerf_engine_options options = on_cpu;
        options.context = PROMPT + REPLY + 1, options.flags = KERF_ENGINE_NO_PREFIX_CACHE, options.max_sequences = 2;
        kerf_engine *engine = test_engine_open(model, options);
        for (uint64_t i = 0; i < COUNT; i++) run(&alone[i], engine, i);
        const uint64_t slot = engine->info.state_bytes; /* There are 8 pages, and a whole sequence takes 5. */
        kerf_engine_free(engine);

        options.device = "cpu,cpu", options.draft = "none", options.chunk = 9;
        options.kv_bytes = (test_context_bytes(model, options) - slot) * 8 / 5 + 2 * slot;
        engine = test_engine_open(model, options);
        assert_int_equal(engine->info.share_count, 2);
        kerf_request *requests[COUNT];
        for (uint64_t i = 0; i < COUNT; i++) assert_ok(submit(&requests[i], engine, i, PROMPT, &err));
        for (size_t i = 0; i < COUNT; i++) {
            test_collect(&crowded, requests[i], KERF_FOREVER);
            test_require_same(&alone[i], &crowded, *family);
        }
        require(test_engine_stats(engine).preemptions > 0, "%s: nothing was preempted", *family);
        test_require_nothing_held(engine);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

TEST(images_that_cannot_run_fail_alone) {
    static test_result result;
    kerf_model *model = test_tower_model("gemma3");
    kerf_engine *engine = test_engine_open(model, on_cpu);
    kerf_request *request = NULL;
    assert_refused(submit(&request, engine, 1, SECOND_VIEW + VIEW_TOKENS, &err), KERF_E_ARGUMENT, "must follow it");
    kerf_vision_replace(engine->vision, NULL);
    assert_ok(submit(&request, engine, 1, PROMPT, &err));
    test_collect(&result, request, KERF_FOREVER);
    assert_non_null(strstr(result.error.message, "the vision tower: an update from tensors"));
    kerf_vision_replace(engine->vision, model->checkpoint);
    assert_int_equal(run(&result, engine, 1), 2);
    assert_int_equal(result.finish.cached_tokens, 0);
    kerf_engine_free(engine);
    kerf_model_free(model);

    model = test_model_open(test_write_text("text.json", "{\"model_type\": \"llama\", \"num_hidden_layers\": 1}"));
    const kerf_engine_options asking = {.flags = KERF_ENGINE_LOAD_TOWER | KERF_ENGINE_PLAN_ONLY, .device = "cpu"};
    assert_refused(test_engine_try(model, asking, &err), KERF_E_UNSUPPORTED, "tower");
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_check_covers_images),
        cmocka_unit_test(the_tower_runs_only_for_views_past_the_cached_prefix),
        cmocka_unit_test(the_last_rows_of_the_latest_views_are_kept),
        cmocka_unit_test(preemption_and_splits_move_no_bit),
        cmocka_unit_test(images_that_cannot_run_fail_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
