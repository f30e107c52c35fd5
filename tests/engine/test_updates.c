/* New weights in place, and pausing. */
#include <unistd.h>

#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_adapter.h"

typedef struct {
    test_result mix[TEST_MIX];
    char digest[KERF_DIGEST_SIZE];
} version;

static version old, new;

static void load_fresh(version *out, const char *path, kerf_engine_options options) {
    kerf_model *model = test_model_open(path);
    options.draft = NULL, options.draft_length = 0, options.max_sequences = TEST_MIX;
    kerf_engine *engine = test_engine_open(model, options);
    test_mix_run(out->mix, engine, true);
    assert_ok(kerf_engine_digest(out->digest, engine, NULL, &err));
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static void assert_serves(kerf_engine *engine, const version *expected, const char *what) {
    char digest[KERF_DIGEST_SIZE];
    test_mix_compare(expected->mix, engine, true, what);
    assert_ok(kerf_engine_digest(digest, engine, NULL, &err));
    assert_string_equal(digest, expected->digest);
}

static kerf_status update(kerf_engine *engine, kerf_update_options options, kerf_error *err) {
    options.size = sizeof options;
    return kerf_engine_update(engine, &options, err);
}

static kerf_model *model;

/* Writes the folders "old" and "new", and opens an engine on the first. */
static kerf_engine *start(tiny_model shape, kerf_engine_options options) {
    load_fresh(&old, tiny_model_write("old", &shape), options);
    shape.seed = 1;
    load_fresh(&new, tiny_model_write("new", &shape), options);
    assert_string_not_equal(old.mix[0].logits_hash, new.mix[0].logits_hash);
    model = test_model_open(test_path("old"));
    options.flags |= KERF_ENGINE_UPDATES, options.max_sequences = TEST_MIX;
    return test_engine_open(model, options);
}

static void finish(kerf_engine *engine) {
    test_require_nothing_held(engine);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(after_an_update_the_bytes_are_those_of_a_fresh_load) {
    const char *small = tiny_model_write("small", &(tiny_model){.layers = 1});
    const struct {
        tiny_model shape;
        kerf_engine_options options;
    } cases[] = {
        {{.family = "llama", .tied = true}, {.quant = "q4_0", .draft = small, .draft_length = 2, .threads = 2}},
        {{.family = "gpt2", .type = KERF_BF16}, {.device = "cpu,cpu"}},
        {{.family = "qwen3_5_moe", .experts = 4, .draft_head = true}, {.draft = "mtp", .draft_length = 2}},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        kerf_engine *engine = start(cases[i].shape, cases[i].options);
        assert_serves(engine, &old, "before");
        assert_true(test_engine_stats(engine).kv_cached_bytes > 0);
        assert_ok(update(engine, (kerf_update_options){.path = test_path("new")}, &err));
        assert_serves(engine, &new, "updated");
        assert_ok(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_WEIGHTS, &err));
        assert_ok(kerf_engine_resume(engine, &err));
        assert_serves(engine, &new, "resumed");
        assert_ok(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_WEIGHTS, &err));
        assert_ok(update(engine, (kerf_update_options){.path = test_path("old")}, &err));
        assert_ok(kerf_engine_resume(engine, &err));
        assert_serves(engine, &old, "updated while released");
        finish(engine);
    }
}

enum { MOST_TENSORS = 32 };

typedef struct {
    kerf_checkpoint *files;
    kerf_named_tensor items[MOST_TENSORS];
    const kerf_named_tensor *pointers[MOST_TENSORS];
    kerf_update_options options;
} state_dict;

static void read_state_dict(state_dict *out, const char *path) {
    assert_ok(kerf_checkpoint_open(&out->files, path, &err));
    for (size_t i = 0; i < MOST_TENSORS; i++) out->pointers[i] = &out->items[i];
    for (size_t i = 0; i < out->files->tensor_count; i++) {
        const kerf_tensor *t = &out->files->tensors[i];
        out->items[i] = (kerf_named_tensor){sizeof(kerf_named_tensor), t->rank, t->name, kerf_dtypes[t->type].name,
                                            {t->dims[0], t->dims[1]},  t->data};
    }
    out->options = (kerf_update_options){.tensors = out->pointers, .tensor_count = out->files->tensor_count};
}

TEST(tensors_in_memory_do_what_their_file_does) {
    kerf_engine *engine = start((tiny_model){.tied = true}, (kerf_engine_options){0});
    state_dict dict;
    read_state_dict(&dict, test_path("new"));
    kerf_named_tensor *head = &dict.items[dict.options.tensor_count++];
    *head = dict.items[0], head->name = "lm_head.weight";
    assert_ok(update(engine, dict.options, &err));
    kerf_checkpoint_free(dict.files);
    assert_serves(engine, &new, "from tensors");

    assert_ok(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_WEIGHTS, &err));
    assert_refused(kerf_engine_resume(engine, &err), KERF_E_ARGUMENT, "update them again");
    assert_ok(update(engine, (kerf_update_options){.path = test_path("old")}, &err));
    assert_ok(kerf_engine_resume(engine, &err));
    assert_serves(engine, &old, "resumed");
    finish(engine);
}

TEST(a_damaged_checkpoint_leaves_the_old_weights_serving) {
    kerf_engine *engine = start((tiny_model){0}, (kerf_engine_options){.quant = "q8_0"});
    state_dict dict;
    read_state_dict(&dict, test_path("new"));
    kerf_named_tensor *last = &dict.items[dict.options.tensor_count - 1], *head = &dict.items[0];
    static float values[320 * 64];
    const kerf_named_tensor whole = *head;
    head->data = values, values[KERF_COUNT(values) - 1] = 1e30F;
    assert_refused(update(engine, dict.options, &err), KERF_E_NUMERIC, "past the range of q8_0");
    *head = whole, last->data = values, values[63] = NAN;
    assert_refused(update(engine, dict.options, &err), KERF_E_NUMERIC,
                   "model.norm.weight has a value that is not finite");
    last->shape[0]--;
    assert_refused(update(engine, dict.options, &err), KERF_E_FORMAT, "the config implies");
    last->type = "q8_0";
    assert_refused(update(engine, dict.options, &err), KERF_E_ARGUMENT, "not f32, f16 or bf16");
    dict.options.tensor_count--;
    assert_refused(update(engine, dict.options, &err), KERF_E_FORMAT, "is missing");
    kerf_checkpoint_free(dict.files);

    const struct {
        const char *path;
        kerf_status status;
        const char *words;
    } cases[] = {
        {tiny_model_write("cut", NULL), KERF_E_FORMAT, "cut short"},
        {tiny_model_write("deeper", &(tiny_model){.layers = 3}), KERF_E_FORMAT, "it has 3 layers"},
        {tiny_model_write("wider", &(tiny_model){.ffn = 128}), KERF_E_FORMAT, "the loaded model has [96, 64]"},
        {tiny_model_write("rope", &(tiny_model){.extra_config = "\"rope_theta\": 50"}), KERF_E_FORMAT,
         "config differs"},
        {tiny_adapter_write("adapted", tiny_model_write("adapted", NULL), &(tiny_adapter){0}), KERF_E_UNSUPPORTED,
         "adapter"},
        {test_path("new/config.json"), KERF_E_ARGUMENT, "no weights"},
        {test_path("absent"), KERF_E_IO, "absent"},
        {NULL, KERF_E_ARGUMENT, "either a path or tensors"},
    };
    assert_int_equal(truncate(test_path("cut/model.safetensors"), 100000), 0);
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(update(engine, (kerf_update_options){.path = cases[i].path}, &err), cases[i].status,
                       cases[i].words);
    assert_serves(engine, &old, "after refusals");
    finish(engine);
}

TEST(only_files_below_the_folder_are_read) {
    kerf_engine *engine = start((tiny_model){0}, (kerf_engine_options){0});
    const char *inside = tiny_model_write("allowed/step", &(tiny_model){.seed = 1}), *root = test_path("allowed");
    tiny_model_write("allowed2", NULL);
    assert_int_equal(symlink(test_path("new"), test_path("allowed/out")), 0);
    assert_int_equal(symlink("step", test_path("allowed/latest")), 0);
    static const char *const outside[] = {"new", "allowed2", "allowed/../new", "allowed/out", "absent"};
    for (size_t i = 0; i < KERF_COUNT(outside); i++)
        assert_refused(update(engine, (kerf_update_options){.path = test_path("%s", outside[i]), .within = root}, &err),
                       KERF_E_ARGUMENT, "lies below");
    static const char *const files[] = {"generation_config.json", "config.json", "model.safetensors"};
    for (size_t i = 0; i < KERF_COUNT(files); i++) {
        const char *link = test_path("allowed/step/%s", files[i]);
        unlink(link);
        assert_int_equal(symlink(test_path("new/%s", i ? files[i] : "config.json"), link), 0);
        assert_refused(update(engine, (kerf_update_options){.path = inside, .within = root}, &err), KERF_E_ARGUMENT,
                       files[i]);
        unlink(link);
        tiny_model_write("allowed/step", &(tiny_model){.seed = 1});
    }
    assert_ok(update(engine, (kerf_update_options){.path = test_path("allowed/latest"), .within = root}, &err));
    assert_serves(engine, &new, "through a link that stays inside");
    finish(engine);
}

static kerf_request *submit_mix_job(kerf_engine *engine, uint32_t max_unread) {
    test_job job;
    test_job_make(&job, 0, 0, 90);
    job.options.max_tokens = 5, job.options.max_unread = max_unread;
    return test_submit(engine, job.options);
}

static void assert_ran_on(kerf_request *request, const version *expected) {
    static test_result result;
    char digest[KERF_DIGEST_SIZE];
    assert_ok(kerf_request_digest(digest, request, &err));
    assert_string_equal(digest, expected->digest);
    test_collect(&result, request, KERF_FOREVER);
    test_require_same(&expected->mix[0], &result, "one version");
}

TEST(earlier_requests_end_on_the_old_weights_and_later_ones_wait) {
    static test_result result;
    kerf_engine *engine = start((tiny_model){0}, (kerf_engine_options){0});
    kerf_request *unread = submit_mix_job(engine, 1);
    assert_ok(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_CACHE, &err));
    kerf_request *held = submit_mix_job(engine, 0);
    const kerf_event *event = NULL;
    assert_ok(kerf_request_next(&event, held, 1, &err));
    assert_null(event);
    kerf_request_free(submit_mix_job(engine, 0));
    tiny_model_write("old", &(tiny_model){.seed = 1}); /* as a trainer saves over the folder that it started from */
    assert_ok(update(engine, (kerf_update_options){.path = test_path("old")}, &err));
    assert_false(kerf_request_is_ready(held));
    assert_ok(kerf_engine_resume(engine, &err));
    assert_ran_on(held, &new);
    kerf_request_free(unread);

    kerf_request *early = submit_mix_job(engine, 1);
    assert_ok(update(engine, (kerf_update_options){.path = tiny_model_write("older", NULL)}, &err));
    assert_ran_on(early, &new);
    early = submit_mix_job(engine, 0);
    assert_ok(update(engine, (kerf_update_options){.flags = KERF_UPDATE_CANCEL, .path = test_path("new")}, &err));
    test_collect(&result, early, KERF_FOREVER);
    assert_int_equal(result.finish.finish, KERF_FINISH_CANCELLED);
    finish(engine);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(after_an_update_the_bytes_are_those_of_a_fresh_load),
        cmocka_unit_test(tensors_in_memory_do_what_their_file_does),
        cmocka_unit_test(a_damaged_checkpoint_leaves_the_old_weights_serving),
        cmocka_unit_test(only_files_below_the_folder_are_read),
        cmocka_unit_test(earlier_requests_end_on_the_old_weights_and_later_ones_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
