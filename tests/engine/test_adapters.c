/* LoRA adapters: what is refused, and that nothing but a request's own adapter moves its bits. Their values are
   compared with peft's in tests/conformance/test_adapters.py. */
#include <stdio.h>
#include <unistd.h>

#include "base/arena.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_adapter.h"

enum { CHOICES = 4, JOBS = 8 };

static kerf_arena texts;
static const char *const names[CHOICES] = {NULL, "all", "few", "wide"};

static const char *named(const char *name, const char *path) { return kerf_arena_printf(&texts, "%s=%s", name, path); }

static void write_adapters(const char *list[CHOICES], const char *base) {
    list[0] = named("all", tiny_adapter_write("all", base, &(tiny_adapter){.seed = 1}));
    list[1] = named("few", tiny_adapter_write("few", base, &(tiny_adapter){.seed = 2, .rank = 1, .targets = ".1."}));
    list[2] = named("wide", tiny_adapter_write("wide", base, &(tiny_adapter){.seed = 3, .rank = 70}));
    list[3] = NULL;
}

static void make_job(test_job *job, uint32_t index, const char *adapter) {
    test_job_make(job, index / CHOICES, 0, 80);
    job->options.max_tokens = 6;
    job->options.adapter = adapter;
}

static void run_mixed(const test_result expected[JOBS], kerf_engine *engine, const char *what) {
    static test_result result;
    kerf_request *requests[JOBS];
    for (uint32_t i = 0; i < JOBS; i++) {
        test_job job;
        make_job(&job, i, names[i % CHOICES]);
        requests[i] = test_submit(engine, job.options);
    }
    for (uint32_t i = 0; i < JOBS; i++) {
        test_collect(&result, requests[i], KERF_FOREVER);
        test_require_same(&expected[i], &result, what);
    }
}

/* Each request's baseline is alone, in an engine whose only adapter is its own, or that has none. */
static void run_alone(test_result out[JOBS], const char *base, const char *const *list, const char *quant) {
    for (uint32_t choice = 0; choice < CHOICES; choice++) {
        kerf_model *model = NULL;
        const char *adapter = choice ? strchr(list[choice - 1], '=') + 1 : NULL;
        assert_ok(
            kerf_model_open(&model, base, &(kerf_model_options){sizeof(kerf_model_options), .adapter = adapter}, &err));
        kerf_engine *engine = test_engine_open(
            model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE, .quant = quant, .max_sequences = 1});
        for (uint32_t i = choice; i < JOBS; i += CHOICES) {
            test_job job;
            make_job(&job, i, NULL);
            test_run(&out[i], engine, job.options);
            if (choice) assert_string_not_equal(out[i].logits_hash, out[i - 1].logits_hash);
        }
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

TEST(a_request_has_the_same_bytes_alone_and_among_other_adapters) {
    static const struct {
        tiny_model shape;
        const char *quant;
        kerf_engine_options options;
    } cases[] = {
        {{.family = "llama", .ffn = 1120}, "q4_0", {.threads = 3, .draft = "ngram", .draft_length = 3}},
        {{.family = "gpt2", .hidden = 48, .ffn = 50, .type = KERF_BF16}, NULL, {.device = "cpu,cpu", .chunk = 7}},
        {{.family = "qwen3_5", .draft_head = true}, NULL, {.draft = "mtp", .draft_length = 2}},
    };
    static test_result expected[JOBS];
    for (size_t c = 0; c < KERF_COUNT(cases); c++) {
        const char *base = tiny_model_write(cases[c].shape.family, &cases[c].shape), *list[CHOICES];
        write_adapters(list, base);
        run_alone(expected, base, list, cases[c].quant);
        kerf_model *model = test_model_open(base);
        kerf_engine_options options = cases[c].options;
        options.quant = cases[c].quant, options.adapters = list, options.max_sequences = JOBS;
        kerf_engine *engine = test_engine_open(model, options);
        run_mixed(expected, engine, "in one batch");
        run_mixed(expected, engine, "from the prefix cache");
        assert_true(test_engine_stats(engine).cached_tokens > 0);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

typedef struct {
    char digest[KERF_DIGEST_SIZE], logits[KERF_DIGEST_SIZE];
} identity;

static kerf_request *submit_long(kerf_engine *engine, const char *adapter) {
    static const int32_t prompt[70] = {1, 2, 3};
    return test_submit(engine, (kerf_request_options){.flags = KERF_REQUEST_LOGITS_HASH,
                                                      .prompt = prompt,
                                                      .prompt_count = KERF_COUNT(prompt),
                                                      .max_tokens = 1,
                                                      .adapter = adapter});
}

static identity identify_request(kerf_request *request) {
    static test_result result;
    identity id;
    assert_ok(kerf_request_digest(id.digest, request, &err));
    test_collect(&result, request, KERF_FOREVER);
    assert_int_equal(result.error.status, KERF_OK);
    memcpy(id.logits, result.logits_hash, sizeof id.logits);
    return id;
}

static identity identify(const char *path) {
    kerf_model *model = test_model_open(path);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.max_sequences = 1});
    const identity id = identify_request(submit_long(engine, NULL));
    const char *digest = NULL;
    assert_ok(kerf_model_digest(&digest, model, &err));
    assert_string_equal(digest, id.digest);
    kerf_engine_free(engine);
    kerf_model_free(model);
    return id;
}

static void assert_alike(identity a, identity b, bool alike) {
    assert_int_equal(strcmp(a.digest, b.digest) == 0, alike);
    assert_int_equal(strcmp(a.logits, b.logits) == 0, alike);
}

TEST(an_adapter_beside_the_weights_or_naming_its_base_is_the_model) {
    const char *base = tiny_model_write("base", NULL);
    const identity alone = identify(tiny_adapter_write("alone", base, &(tiny_adapter){0}));
    assert_alike(alone, identify(base), false);
    assert_alike(alone,
                 identify(tiny_adapter_write("scaled", base, &(tiny_adapter){.extra_config = "\"use_rslora\": true"})),
                 false);
    tiny_model_write("beside", NULL);
    assert_alike(alone, identify(tiny_adapter_write("beside", base, &(tiny_adapter){0})), true);

    kerf_model *model = NULL;
    assert_refused(
        kerf_model_open(&model, tiny_adapter_write("stacked", test_path("beside"), &(tiny_adapter){0}), NULL, &err),
        KERF_E_UNSUPPORTED, "an adapter of its own");
    const tiny_adapter orphan = {.extra_config = "\"base_model_name_or_path\": null"};
    assert_refused(kerf_model_open(&model, tiny_adapter_write("orphan", base, &orphan), NULL, &err), KERF_E_UNSUPPORTED,
                   "give the adapter to --lora");
}

TEST(a_name_may_pass_to_another_adapter_while_requests_keep_theirs) {
    const char *base = tiny_model_write("base", NULL), *first = tiny_adapter_write("first", base, &(tiny_adapter){0});
    const char *second = tiny_adapter_write("second", base, &(tiny_adapter){.seed = 1});
    kerf_model *model = test_model_open(base);
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_UPDATES, .max_sequences = 2});
    assert_ok(kerf_engine_add_adapter(engine, "a", first, NULL, &err));
    kerf_request *early = submit_long(engine, "a");
    assert_ok(kerf_engine_add_adapter(engine, "a", second, NULL, &err));
    assert_alike(identify_request(early), identify(first), true);
    assert_ok(kerf_engine_add_adapter(engine, "a", second, NULL, &err)); /* it takes the number that `first` had */
    kerf_request *late = submit_long(engine, "a");
    assert_ok(kerf_engine_remove_adapter(engine, "a", &err));
    assert_alike(identify_request(late), identify(second), true);
    assert_alike(identify_request(submit_long(engine, NULL)), identify(base), true);

    char name[KERF_ADAPTER_NAME_LIMIT + 1];
    kerf_request *request = NULL;
    const kerf_request_options options = {sizeof options, .prompt = (int32_t[]){1}, .prompt_count = 1, .adapter = "a"};
    assert_false(kerf_engine_adapter_name(name, engine, 0));
    assert_refused(kerf_request_submit(&request, engine, &options, &err), KERF_E_ARGUMENT, "no adapter is named 'a'");
    assert_refused(kerf_engine_add_adapter(engine, "", first, NULL, &err), KERF_E_ARGUMENT, "an adapter's name");
    assert_refused(kerf_engine_add_adapter(engine, "a", first, second, &err), KERF_E_ARGUMENT, "lies below");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(what_kerf_cannot_apply_is_refused_by_name) {
#define MODULE "base_model.model.model.layers.0.mlp.up_proj"
    static const float nans[96 * 4] = {NAN};
    static const struct {
        tiny_adapter adapter;
        kerf_status status;
        const char *words;
    } cases[] = {
        {{.extra_config = "\"use_dora\": true"}, KERF_E_UNSUPPORTED, "use_dora = true"},
        {{.extra_config = "\"modules_to_save\": [\"lm_head\"]"}, KERF_E_UNSUPPORTED, "modules_to_save"},
        {{.extra_config = "\"bias\": \"all\""}, KERF_E_UNSUPPORTED, "bias"},
        {{.extra_config = "\"peft_type\": \"IA3\""}, KERF_E_UNSUPPORTED, "IA3"},
        {{.extra_config = "\"init_lora_weights\": \"pissa\""}, KERF_E_UNSUPPORTED, "pissa"},
        {{.extra_config = "\"alora_invocation_tokens\": [1]"}, KERF_E_UNSUPPORTED, "alora_invocation_tokens"},
        {{.extra_config = "\"next_years_config\": {\"a\": 1}"}, KERF_E_UNSUPPORTED, "next_years_config"},
        {{.extra_config = "\"useRslora\": true"}, KERF_E_FORMAT, "use_rslora"},
        {{.extra_config = "\"rank_pattern\": {\"q_proj\": 2}"}, KERF_E_FORMAT, "the config gives it 2"},
        {{.extra_config = "\"alpha_pattern\": {\"(\": 2}"}, KERF_E_FORMAT, "is not valid"},
        {{.extra_config = "\"alpha_pattern\": {\"(.|.|.)*[xyz]{2}\": 2}"}, KERF_E_LIMIT, "too long to match"},
        {{.rank = 1025, .targets = "0.self_attn.q_proj"}, KERF_E_LIMIT, "the limit is 1024"},
        {{.targets = "embed_tokens"}, KERF_E_UNSUPPORTED, "model.embed_tokens.weight, which is no"},
        {{.targets = "experts.0.w1"}, KERF_E_UNSUPPORTED, "experts.0.w1.weight, which is no"},
        {{.extra = {MODULE ".lora_magnitude_vector", .rank = 1, .dims = {96}}}, KERF_E_UNSUPPORTED, "lora_magnitude"},
        {{.extra = {MODULE ".lora_A.weight", .rank = 2, .dims = {4, 64}}}, KERF_E_FORMAT, "lora_B.weight is missing"},
        {{.targets = "lm_head", .extra = {"base_model.model.lm_head.base_layer.weight", .rank = 2, .dims = {320, 64}}},
         KERF_E_UNSUPPORTED,
         "would replace a matrix"},
        {{.targets = "nothing"}, KERF_E_FORMAT, "no tensors"},
    };
    const char *base = tiny_model_write("mixtral", &(tiny_model){.family = "mixtral", .layers = 1, .tied = false});
    kerf_model *model = test_model_open(base);
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_UPDATES, .max_sequences = 1});
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_refused(
            kerf_engine_add_adapter(engine, "a", tiny_adapter_write("odd", base, &cases[i].adapter), NULL, &err),
            cases[i].status, cases[i].words);

    const char *other = tiny_model_write("other", &(tiny_model){.hidden = 32});
    tiny_adapter_write("odd", other, &(tiny_adapter){.targets = "0.self_attn.q_proj"});
    assert_refused(kerf_engine_add_adapter(engine, "a", test_path("odd"), NULL, &err), KERF_E_FORMAT, "another model");
    const test_tensor poisoned[] = {{"model.layers.0.self_attn.o_proj.lora_A.weight", KERF_F32, 2, {4, 128}, NULL},
                                    {"model.layers.0.self_attn.o_proj.lora_B.weight", KERF_F32, 2, {64, 4}, nans}};
    test_write_safetensors("odd/adapter_model.safetensors", poisoned, 2);
    assert_refused(kerf_engine_add_adapter(engine, "a", test_path("odd"), NULL, &err), KERF_E_NUMERIC, "not finite");
    assert_refused(kerf_engine_add_adapter(engine, "a", base, NULL, &err), KERF_E_FORMAT, "is no adapter");
    char name[KERF_ADAPTER_NAME_LIMIT + 1];
    assert_false(kerf_engine_adapter_name(name, engine, 0));
    kerf_engine_free(engine);

    const char *const list[] = {named("a", tiny_adapter_write("plain", base, &(tiny_adapter){0})), NULL};
    const kerf_engine_options on_gpu = {.flags = KERF_ENGINE_PLAN_ONLY, .device = "cuda_sm90a", .adapters = list};
    assert_ok(test_engine_try(model, on_gpu, &err));
    const kerf_engine_options on_ranks = {.flags = KERF_ENGINE_PLAN_ONLY, .ranks = 1, .adapters = list};
    assert_refused(test_engine_try(model, on_ranks, &err), KERF_E_UNSUPPORTED, "several ranks");
    kerf_model_free(model);
}

TEST(adapters_together_take_at_most_a_quarter_of_the_memory) {
    const char *base = tiny_model_write("crowded", &(tiny_model){0});
    const char *path = tiny_adapter_write("many", base, &(tiny_adapter){0});
    kerf_model *model = test_model_open(base);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_UPDATES, .threads = 1});
    engine->executor->head->device->memory_bytes = 8 << 20;
    char name[16] = "";
    unsigned count = 0;
    do snprintf(name, sizeof name, "%u", count++);
    while (kerf_engine_add_adapter(engine, name, path, NULL, NULL) == KERF_OK);
    assert_true(count > 2);
    assert_refused(kerf_engine_add_adapter(engine, name, path, NULL, &err), KERF_E_LIMIT, "a quarter of the memory");
    assert_ok(kerf_engine_remove_adapter(engine, "0", &err));
    assert_ok(kerf_engine_add_adapter(engine, name, path, NULL, &err));
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(kerf_check_covers_each_adapter_and_none) {
    const char *base = tiny_model_write("checked", &(tiny_model){.hidden = 32, .ffn = 32, .heads = 2, .head_dim = 16});
    const char *list[CHOICES];
    write_adapters(list, base);
    list[2] = NULL;
    kerf_model *model = test_model_open(base);
    const kerf_engine_options options = {sizeof options, .device = "cpu", .threads = 1, .context = 44,
                                         .adapters = list};
    kerf_check_report *report = NULL;
    assert_ok(
        kerf_check(&report, model, &options, &(kerf_check_options){sizeof(kerf_check_options), .plans = 1}, &err));
    size_t found = 0;
    for (size_t i = 0; i < report->case_count; i++) {
        require(report->cases[i]->result != KERF_CASE_DIFFERENT, "%s: %s", report->cases[i]->name,
                report->cases[i]->detail);
        found += strstr(report->cases[i]->name, "among others") && report->cases[i]->result == KERF_CASE_IDENTICAL;
    }
    assert_int_equal(found, 3);
    kerf_check_report_free(report);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_has_the_same_bytes_alone_and_among_other_adapters),
        cmocka_unit_test(an_adapter_beside_the_weights_or_naming_its_base_is_the_model),
        cmocka_unit_test(a_name_may_pass_to_another_adapter_while_requests_keep_theirs),
        cmocka_unit_test(what_kerf_cannot_apply_is_refused_by_name),
        cmocka_unit_test(adapters_together_take_at_most_a_quarter_of_the_memory),
        cmocka_unit_test(kerf_check_covers_each_adapter_and_none),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_arena_free(&texts);
    return failed;
}
