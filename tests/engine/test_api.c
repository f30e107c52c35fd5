/* The public calls: settings, end tokens, limits, memory and wrong input. */
#include <stdio.h>
#include <xxhash.h>

#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/tiny_tokenizer.h"

static const int32_t zeros[128] = {0};
static const kerf_request_options one_token = {.size = sizeof one_token, .prompt = zeros, .prompt_count = 1};
static test_result result;

static void remember(void *user, kerf_log_level level, const char *message) {
    if (level == KERF_LOG_WARNING) snprintf(user, 256, "%s", message);
}

static kerf_status try_submit(kerf_engine *engine, kerf_request_options options, kerf_error *err) {
    kerf_request *request = NULL;
    options.size = sizeof options;
    if (!options.prompt) options.prompt = zeros, options.prompt_count = 1;
    const kerf_status status = kerf_request_submit(&request, engine, &options, err);
    kerf_request_free(request);
    return status;
}

static kerf_sampling settings_of(kerf_engine *engine, kerf_sampling given) {
    kerf_request_options options = one_token;
    given.size = sizeof given;
    options.sampling = &given;
    kerf_request *request = test_submit(engine, options);
    const kerf_sampling settings = *kerf_request_sampling(request);
    kerf_request_free(request);
    return settings;
}

/* Makes the model say these tokens, each once. */
static void say(kerf_engine *engine, const int32_t *tokens, uint32_t count, kerf_request_options options) {
    kerf_token_value bias[4];
    for (uint32_t i = 0; i < count; i++) bias[i] = (kerf_token_value){tokens[i], 1000 - 30 * (float)i};
    options.prompt = zeros, options.prompt_count = 1, options.max_tokens = count;
    options.logit_bias = bias, options.logit_bias_count = count;
    options.sampling =
        &(kerf_sampling){.size = sizeof(kerf_sampling), .given = KERF_GIVEN_TEMPERATURE, .presence_penalty = 100};
    test_run(&result, engine, options);
}

TEST(a_request_beats_the_file_which_beats_the_built_in_settings) {
    const char *path = tiny_model_write("settings", NULL);
    test_write_text("settings/generation_config.json", "{\"temperature\": 0.4, \"top_k\": 20, \"top_p\": 7}");
    char warning[256] = "";
    kerf_model *model = NULL;
    kerf_model_options options = {.size = sizeof options, .log = remember, .user = warning};
    assert_ok(kerf_model_open(&model, path, &options, &err));
    assert_non_null(strstr(warning, "top_p is ignored"));
    assert_int_equal(kerf_model_describe(model)->sampling->given, KERF_GIVEN_TEMPERATURE | KERF_GIVEN_TOP_K);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    kerf_sampling found = settings_of(engine, (kerf_sampling){.given = KERF_GIVEN_SEED});
    assert_true(found.temperature == 0.4 && found.top_k == 20 && found.top_p == 1 && found.seed == 0);
    found = settings_of(engine, (kerf_sampling){.given = KERF_GIVEN_TEMPERATURE, .top_k = -1});
    assert_true(found.temperature == 0 && found.top_k == -1);
    kerf_engine_free(engine);
    kerf_model_free(model);

    options.flags = KERF_MODEL_IGNORE_SAMPLING;
    assert_ok(kerf_model_open(&model, path, &options, &err));
    assert_true(model->sampling.temperature == 1 && model->sampling.top_k == 0);
    kerf_model_free(model);
    test_write_text("settings/generation_config.json", "{\"temperature\": 0.4, \"do_sample\": false}");
    model = test_model_open(path);
    assert_true(model->sampling.temperature == 0);
    kerf_model_free(model);
}

TEST(the_reported_seed_replays_the_request) {
    static test_result again;
    kerf_model *model = test_model_open(tiny_model_write("plain", NULL));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    kerf_request_options options = one_token;
    options.flags = KERF_REQUEST_LOGITS_HASH | KERF_REQUEST_IGNORE_EOS, options.max_tokens = 30;
    kerf_request *request = test_submit(engine, options);
    kerf_sampling drawn = *kerf_request_sampling(request);
    test_collect(&result, request, KERF_FOREVER);
    assert_true(drawn.seed < 1ULL << 53 && drawn.seed != settings_of(engine, (kerf_sampling){0}).seed);
    options.sampling = &drawn;
    test_run(&again, engine, options);
    test_require_same(&result, &again, "replayed");
    drawn.seed = 0;
    test_run(&result, engine, options);
    assert_string_not_equal(result.logits_hash, again.logits_hash);
    test_run(&again, engine, options);
    test_require_same(&result, &again, "seed 0");
    kerf_engine_free(engine);
    kerf_model_free(model);
}

TEST(end_tokens_from_every_file_and_stop_strings_end_the_reply) {
    const char *path = tiny_model_write("ends", &(tiny_model){.extra_config = "\"eos_token_id\": 50"});
    test_write_text("ends/generation_config.json", "{\"eos_token_id\": [50, 55]}");
    kerf_model *model = test_model_open(path);
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    const int32_t ends[] = {'2', '7', TINY_IM_END};
    for (size_t i = 0; i < KERF_COUNT(ends); i++) {
        say(engine, (int32_t[]){'o', 'E', ends[i], 'x'}, 4,
            (kerf_request_options){
                .stop = (const char *[]){"END"}, .stop_count = 1, .text_flags = KERF_TEXT_KEEP_SPECIAL});
        assert_string_equal(result.text, "oE");
        assert_true(result.finish.finish == KERF_FINISH_STOP && result.finish.stop_index == -1 && result.count == 3);
    }
    say(engine, (int32_t[]){'7', TINY_IM_END, 'x'}, 3, (kerf_request_options){.flags = KERF_REQUEST_IGNORE_EOS});
    assert_string_equal(result.text, "7x");
    assert_string_equal(kerf_finish_name(result.finish.finish), "length");
    say(engine, (int32_t[]){'o', 258, 'x', 'y'}, 4,
        (kerf_request_options){.stop = (const char *[]){"y", "ex"}, .stop_count = 2});
    assert_string_equal(result.text, "o th");
    assert_true(result.finish.finish == KERF_FINISH_STOP && result.finish.stop_index == 1 &&
                result.finish.generated_tokens == 3);
    say(engine, (int32_t[]){310, 'x'}, 2, (kerf_request_options){0});
    assert_int_equal(result.tokens[0], 'x'); /* 310 pads the vocabulary */
    kerf_engine_free(engine);
    kerf_model_free(model);

    test_write_text("ends/generation_config.json", "{\"eos_token_id\": \"</s>\"}");
    assert_refused(kerf_model_open(&model, path, NULL, &err), KERF_E_FORMAT, "generation_config.json: eos_token_id");
}

TEST(a_prompt_is_never_cut) {
    kerf_model *model = test_model_open(tiny_model_write("plain", NULL));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.context = 64});
    test_run(&result, engine,
             (kerf_request_options){
                 .flags = KERF_REQUEST_IGNORE_EOS, .prompt = zeros, .prompt_count = 63, .max_tokens = UINT32_MAX});
    assert_true(result.finish.finish == KERF_FINISH_LENGTH && result.finish.generated_tokens == 1);
    assert_refused(try_submit(engine, (kerf_request_options){.prompt = zeros, .prompt_count = 64}, &err),
                   KERF_E_CONTEXT, "64 tokens, and the context holds 64");
    kerf_request_options scored = {.flags = KERF_REQUEST_PROMPT_LOGPROBS, .prompt = zeros, .prompt_count = 65};
    assert_refused(try_submit(engine, scored, &err), KERF_E_CONTEXT, "65 tokens, and the context holds 64");
    for (scored.prompt_count = 1; scored.prompt_count <= 64; scored.prompt_count += 63) {
        test_run(&result, engine, scored);
        assert_true(result.count == scored.prompt_count && result.finish.generated_tokens == 0);
    }
    kerf_engine_free(engine);
    kerf_model_free(model);
}

/* In the tiny tokenizer each of these characters is a token. */
TEST(a_text_far_past_the_context_is_not_counted_to_its_end) {
    kerf_model *model = test_model_open(tiny_model_write("plain", NULL));
    kerf_buffer text = {0};
    while (text.size < 200000) kerf_buffer_puts(&text, "q z ");
    kerf_tokens *tokens = NULL;
    for (int i = 0; i < 2; i++) {
        const uint32_t size = i ? 200000 : 64, context = i ? 0 : 64;
        assert_ok(kerf_tokenize_within(&tokens, model, text.data, size, 0, context, &err));
        assert_int_equal(tokens->count, size);
        kerf_tokens_free(tokens);
    }
    assert_refused(kerf_tokenize_within(&tokens, model, text.data, 131136, 0, 64, &err), KERF_E_CONTEXT,
                   "has 131136 tokens, and the context holds 64");
    assert_refused(kerf_tokenize_within(&tokens, model, text.data, text.size, 0, 64, &err), KERF_E_CONTEXT,
                   "has over 131136 tokens, and the context holds 64");
    kerf_buffer_free(&text);
    kerf_model_free(model);
}

static void keep_logits(void *user, uint32_t position, const float *logits, uint32_t count) {
    memcpy((float *)user + (size_t)position * count, logits, count * sizeof *logits);
}

TEST(the_hash_and_the_log_probabilities_are_of_the_raw_logits) {
    static float logits[44][320];
    kerf_model *model = test_model_open(tiny_model_write("plain", NULL));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    test_run(&result, engine,
             (kerf_request_options){
                 .flags = KERF_REQUEST_IGNORE_EOS | KERF_REQUEST_LOGPROBS | KERF_REQUEST_PROMPT_LOGPROBS |
                          KERF_REQUEST_LOGITS_HASH,
                 .prompt = zeros,
                 .prompt_count = 40,
                 .max_tokens = 5,
                 .on_logits = keep_logits,
                 .user = logits,
                 .sampling = &(kerf_sampling){
                     .size = sizeof(kerf_sampling), .seed = 1, .temperature = 0.5, .repetition_penalty = 2}});
    XXH128_canonical_t hash;
    XXH128_canonicalFromHash(&hash, XXH3_128bits(logits, sizeof logits));
    char hex[33];
    for (size_t i = 0; i < 16; i++) snprintf(hex + 2 * i, 3, "%02x", hash.digest[i]);
    assert_string_equal(result.logits_hash, hex);
    for (size_t position = 0; position < 44; position++) {
        double total = 0;
        for (size_t id = 0; id < 320; id++) total += exp((double)logits[position][id]);
        assert_near(result.logprobs[position + 1], logits[position][result.tokens[position + 1]] - log(total), 2e-6);
    }
    kerf_engine_free(engine);
    kerf_model_free(model);
}

#define REFUSED(status, words, ...) \
    assert_refused(try_submit(engine, (kerf_request_options){__VA_ARGS__}, &err), status, words)

TEST(wrong_requests_are_refused_by_name) {
    static char long_stop[KERF_STOP_SIZE_LIMIT + 2];
    memset(long_stop, 'a', KERF_STOP_SIZE_LIMIT + 1);
    kerf_model *model = test_model_open(tiny_model_write("plain", NULL));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    REFUSED(KERF_E_ARGUMENT, "no tokens", .prompt = zeros);
    REFUSED(KERF_E_ARGUMENT, "prompt[1] is 320", .prompt = (int32_t[]){319, 320}, .prompt_count = 2);
    REFUSED(KERF_E_ARGUMENT, "prompt[0] is -1", .prompt = (int32_t[]){-1}, .prompt_count = 1);
    REFUSED(KERF_E_ARGUMENT, "temperature is nan",
            .sampling = &(kerf_sampling){.size = sizeof(kerf_sampling), .temperature = NAN});
    REFUSED(KERF_E_ARGUMENT, "top_p is 1.5", .sampling = &(kerf_sampling){.size = sizeof(kerf_sampling), .top_p = 1.5});
    REFUSED(KERF_E_ARGUMENT, "sizeof(kerf_sampling)", .sampling = &(kerf_sampling){.top_p = 0.5});
    REFUSED(KERF_E_ARGUMENT, "names token 320", .logit_bias = &(kerf_token_value){320, 1}, .logit_bias_count = 1);
    REFUSED(KERF_E_ARGUMENT, "is inf", .logit_bias = &(kerf_token_value){3, INFINITY}, .logit_bias_count = 1);
    REFUSED(KERF_E_ARGUMENT, "stop[0] is not UTF-8", .stop = (const char *[]){"\xa9"}, .stop_count = 1);
    REFUSED(KERF_E_LIMIT, "stop[0] is longer", .stop = (const char *[]){long_stop}, .stop_count = 1);
    REFUSED(KERF_E_LIMIT, "top_logprobs", .flags = KERF_REQUEST_LOGPROBS, .top_logprobs = KERF_TOP_LOGPROBS_LIMIT + 1);
    REFUSED(KERF_E_UNSUPPORTED, "flag", .flags = 1 << 20);
    kerf_engine_free(engine);

    assert_refused(test_engine_try(model, (kerf_engine_options){.kv_cache_dtype = "q4_k"}, &err), KERF_E_ARGUMENT,
                   "'q4_k'");
    assert_refused(test_engine_try(model, (kerf_engine_options){.levers = (const char *[]){"warp", NULL}}, &err),
                   KERF_E_ARGUMENT, "'warp'");
    assert_refused(test_engine_try(model, (kerf_engine_options){.chunk = KERF_CHUNK_LIMIT + 1}, &err), KERF_E_ARGUMENT,
                   "chunk");
    kerf_model_free(model);
}

TEST(options_from_older_and_newer_callers_are_understood) {
    struct {
        kerf_model_options known;
        uint64_t later;
    } newer = {.known.size = sizeof newer};
    const char *path = tiny_model_write("plain", NULL);
    kerf_model *model = NULL;
    assert_ok(kerf_model_open(&model, path, &newer.known, &err));
    kerf_engine *engine = NULL;
    const kerf_engine_options older = {.size = offsetof(kerf_engine_options, isa), .device = "cpu", .isa = "unread"};
    assert_ok(kerf_engine_open(&engine, model, &older, &err));
    kerf_engine_stats stats = {.size = offsetof(kerf_engine_stats, steps), .steps = 77};
    kerf_engine_read_stats(&stats, engine);
    assert_int_equal(stats.steps, 77);
    kerf_engine_free(engine);
    kerf_model_free(model);
    newer.later = 1;
    assert_refused(kerf_model_open(&model, path, &newer.known, &err), KERF_E_UNSUPPORTED, "sets a field");
}

static const char *write_config(const char *name, uint64_t layers, uint64_t hidden) {
    char text[400];
    snprintf(
        text, sizeof text,
        "{\"model_type\": \"llama\", \"num_hidden_layers\": %ju, \"hidden_size\": %ju, \"intermediate_size\": %ju, "
        "\"num_attention_heads\": %ju, \"vocab_size\": 320, \"max_position_embeddings\": 16777216}",
        (uintmax_t)layers, (uintmax_t)hidden, (uintmax_t)hidden, (uintmax_t)hidden / 64);
    return test_write_text(name, text);
}

TEST(memory_is_counted_before_it_is_taken) {
    kerf_model *model = test_model_open(write_config("long/config.json", 64, 1024));
    kerf_engine *engine =
        test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_PLAN_ONLY, .quant = "q4_0"});
    const kerf_engine_info fitted = engine->info;
    const uint64_t position_bytes = 64ULL * 2 * 1024 * 2,
                   used = fitted.weight_bytes + fitted.scratch_bytes + fitted.kv_bytes;
    assert_true(fitted.fits && fitted.context == fitted.longest_context && !engine->executor->head->loaded);
    assert_int_equal(fitted.kv_bytes, fitted.context * position_bytes);
    assert_in_range(fitted.memory_bytes - used, 1, 200 << 20);
    assert_refused(try_submit(engine, one_token, &err), KERF_E_ARGUMENT, "cannot run");
    kerf_engine_free(engine);

    kerf_engine_options longer = {.flags = KERF_ENGINE_PLAN_ONLY, .quant = "q4_0", .context = fitted.context + 1};
    engine = test_engine_open(model, longer);
    assert_true(!engine->info.fits && engine->info.longest_context == fitted.context);
    kerf_engine_free(engine);
    longer.flags = 0;
    assert_refused(test_engine_try(model, longer, &err), KERF_E_MEMORY, "the longest that fits is");
    kerf_model_free(model);

    model = test_model_open(write_config("huge/config.json", 100, 65536));
    assert_refused(test_engine_try(model, (kerf_engine_options){0}, &err), KERF_E_MEMORY, "does not fit");
    kerf_model_free(model);
}

TEST(a_bare_config_runs_on_ids_and_a_bare_tokenizer_tokenizes) {
    kerf_model *model = test_model_open(write_config("bare/config.json", 1, 64));
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.context = 8});
    test_run(&result, engine, one_token);
    assert_true(result.count == 7 && result.text[0] == '\0');
    kerf_tokens *tokens = NULL, *text = NULL;
    assert_refused(kerf_tokenize(&tokens, model, "a", 1, 0, &err), KERF_E_UNSUPPORTED, "no tokenizer");
    kerf_engine_free(engine);
    kerf_model_free(model);

    tiny_tokenizer_write(test_path("tokenizer"));
    model = test_model_open(test_path("tokenizer"));
    assert_refused(test_engine_try(model, (kerf_engine_options){0}, &err), KERF_E_FORMAT, "holds no");
    assert_ok(kerf_tokenize(&tokens, model, " the<|im_end|>", 14, 0, &err));
    assert_true(tokens->count == 2 && tokens->ids[0] == 258 && tokens->ids[1] == TINY_IM_END);
    assert_ok(kerf_detokenize(&text, model, tokens->ids, tokens->count, KERF_TEXT_KEEP_SPECIAL, &err));
    assert_string_equal(text->text, " the<|im_end|>");
    kerf_tokens_free(text);
    kerf_tokens_free(tokens);

    const char chat[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"<|im_end|>\"}]}";
    assert_ok(kerf_tokenize_chat(&tokens, model, chat, strlen(chat), 0, &err));
    assert_string_equal(tokens->text, "<|im_start|>user\n<|im_end|><|im_end|>\n<|im_start|>assistant\n");
    size_t ends = 0;
    for (size_t i = 0; i < tokens->count; i++) ends += tokens->ids[i] == TINY_IM_END;
    assert_int_equal(ends, 1);
    kerf_tokens_free(tokens);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_beats_the_file_which_beats_the_built_in_settings),
        cmocka_unit_test(the_reported_seed_replays_the_request),
        cmocka_unit_test(end_tokens_from_every_file_and_stop_strings_end_the_reply),
        cmocka_unit_test(a_prompt_is_never_cut),
        cmocka_unit_test(a_text_far_past_the_context_is_not_counted_to_its_end),
        cmocka_unit_test(the_hash_and_the_log_probabilities_are_of_the_raw_logits),
        cmocka_unit_test(wrong_requests_are_refused_by_name),
        cmocka_unit_test(options_from_older_and_newer_callers_are_understood),
        cmocka_unit_test(memory_is_counted_before_it_is_taken),
        cmocka_unit_test(a_bare_config_runs_on_ids_and_a_bare_tokenizer_tokenizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
