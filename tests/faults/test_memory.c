/* Fails each place at which these jobs allocate, in kerf or in a library, one at a time. The call must then report a
   lack of memory or give its usual result, and under a sanitizer it must also leak nothing. */
#include <dlfcn.h>
#include <lcms2.h>
#include <oniguruma.h>

#include "base/arena.h"
#include "faults/failing_heap.h"
#include "image/views.h"
#include "kerf/kerf.h"
#include "support/image_files.h"
#include "support/model_files.h"
#include "support/structured.h"
#include "support/tiny_adapter.h"
#include "support/tiny_encoder.h"
#include "support/tiny_model.h"

static uint64_t digest;

/* An arena mostly serves from a block in hand, so the linker sends its callers here. */
/* NOLINTBEGIN(bugprone-reserved-identifier): the linker fixes these names. */
#define WRAP(name, parameters, arguments)                                                                  \
    void *__real_##name parameters;                                                                        \
    void *__wrap_##name parameters;                                                                        \
    void *__wrap_##name parameters {                                                                       \
        return armed && fails_at((uintptr_t)__builtin_return_address(0)) ? NULL : __real_##name arguments; \
    }

WRAP(kerf_arena_alloc, (kerf_arena * arena, size_t count, size_t size), (arena, count, size))
WRAP(kerf_arena_text, (kerf_arena * arena, const char *text, size_t size), (arena, text, size))
/* NOLINTEND(bugprone-reserved-identifier) */

/* Oniguruma cannot survive a failure as it compiles, so kerf first checks that there is room, and that is what fails.
 */
__attribute__((visibility("default"))) int onig_compile(regex_t *compiled, const OnigUChar *start, const OnigUChar *end,
                                                        OnigErrorInfo *place);
int onig_compile(regex_t *compiled, const OnigUChar *start, const OnigUChar *end, OnigErrorInfo *place) {
    is_exempt = true;
    const int code = ((__typeof__(onig_compile) *)dlsym(RTLD_NEXT, "onig_compile"))(compiled, start, end, place);
    is_exempt = false;
    return code;
}

/* Nor can Little CMS, for as long as its context lives. */
__attribute__((visibility("default"))) cmsContext cmsCreateContext(void *Plugin, void *UserData) {
    is_exempt = true;
    return ((__typeof__(cmsCreateContext) *)dlsym(RTLD_NEXT, "cmsCreateContext"))(Plugin, UserData);
}

__attribute__((visibility("default"))) void cmsDeleteContext(cmsContext ContextID) {
    ((__typeof__(cmsDeleteContext) *)dlsym(RTLD_NEXT, "cmsDeleteContext"))(ContextID);
    is_exempt = false;
}

static void absorb(const void *bytes, size_t size) { digest = XXH3_64bits_withSeed(bytes, size, digest); }

/* All that a job may leave open. */
static struct handles {
    kerf_model *model;
    kerf_engine *engine;
    kerf_tokens *tokens, *text;
    kerf_structure *structure;
    kerf_parser *parser;
    kerf_request *request;
    kerf_plan_report *plan;
    kerf_telemetry *telemetry;
    kerf_bundle_report *bundle;
    kerf_embeddings *vectors;
    kerf_ranking *ranking;
} held;
static const char *folder;

static kerf_status attempt(kerf_status (*job)(kerf_error *err), kerf_error *err) {
    digest = 0;
    const kerf_status status = job(err);
    kerf_embeddings_free(held.vectors);
    kerf_ranking_free(held.ranking);
    kerf_telemetry_free(held.telemetry);
    kerf_plan_report_free(held.plan);
    kerf_bundle_report_free(held.bundle);
    kerf_request_free(held.request);
    kerf_parser_free(held.parser);
    kerf_structure_free(held.structure);
    kerf_tokens_free(held.text);
    kerf_tokens_free(held.tokens);
    kerf_engine_free(held.engine);
    kerf_model_free(held.model);
    held = (struct handles){0};
    return status;
}

/* Returns how many places failed. Those that an earlier job failed are not tried again. */
static size_t fail_everywhere(kerf_status (*job)(kerf_error *err)) {
    assert_ok(attempt(job, &err));
    const uint64_t usual = digest;
    for (size_t places = 0;; places++) {
        kerf_error err = {0};
        arm_heap();
        const kerf_status status = attempt(job, &err);
        const bool failed = disarm_heap();
        const bool is_right =
            status == KERF_OK ? digest == usual : status == KERF_E_MEMORY && strstr(err.message, "memory");
        if (!is_right) print_failed_stack();
        require(is_right, "failure %zu gave status %d '%s'", places, status,
                status ? err.message : "and another result");
        if (!failed) return places;
    }
}

/* clang-format off */
static const char chat[] = JSON({"messages": [{"role": "user", "content": "e\u0301 <|im_end|>"}], "tools": [{"name": "add"}]});
static const char tools[] = JSON([{"name": "add", "parameters": {"$defs": {"n": {"type": "integer", "minimum": 1}},
    "properties": {"a": {"$ref": "#/$defs/n"}, "b": {"enum": ["x", "y"]}}, "additionalProperties": true, "required": ["a"]}}]);
/* clang-format on */
static const char template[] =
    "{% macro show(m) %}{{ m.role | upper ~ m.content.split(' ') | join('-') }}{% endmacro %}"
    "{% set ns = namespace(all=[]) %}{% for m in messages[::-1] if m.content %}{% set ns.all = ns.all + [show(m)] %}"
    "{% endfor %}{{ ns.all | sort }}{{ tools | tojson(indent=1) }}{{ '%d' % 3 }}<think><tool_call>\"arguments\":";

static kerf_status read_text(kerf_error *err) {
    static const char reply[] =
        "<think>a</think>b<tool_call>{\"arguments\": {\"a\": 1}, \"name\": \"add\"}</tool_call>";
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_tokenize_chat(&held.tokens, held.model, chat, strlen(chat), 1, err));
    KERF_TRY(kerf_detokenize(&held.text, held.model, held.tokens->ids, held.tokens->count, 0, err));
    absorb(held.tokens->ids, held.tokens->count * sizeof *held.tokens->ids);
    absorb(held.text->text, held.text->text_size);
    const kerf_structure_options wanted = {sizeof wanted, KERF_STRUCTURE_CALL_REQUIRED, .tools = tools, strlen(tools)};
    KERF_TRY(kerf_structure_compile(&held.structure, held.model, &wanted, err));
    KERF_TRY(kerf_parser_open(&held.parser, held.structure, NULL, 0, err));
    const kerf_part *parts = NULL;
    size_t count = 0;
    KERF_TRY(kerf_parser_push(&parts, &count, held.parser, reply, strlen(reply), KERF_FINISH_STOP, err));
    for (size_t i = 0; i < count; i++) absorb(parts[i].text, parts[i].text_size);
    return KERF_OK;
}

static kerf_buffer image_files[TEST_IMAGE_FORMAT_COUNT];

static kerf_status read_images(kerf_error *err) {
    kerf_chat_part parts[TEST_IMAGE_FORMAT_COUNT + 1] = {
        {sizeof *parts, KERF_CHAT_TEXT, parts + 1, "a", .text_size = 1}};
    for (size_t i = 0; i < TEST_IMAGE_FORMAT_COUNT; i++)
        parts[i + 1] =
            (kerf_chat_part){sizeof *parts, KERF_CHAT_IMAGE, i + 2 < KERF_COUNT(parts) ? parts + i + 2 : NULL,
                             image_files[i].data, .text_size = image_files[i].size};
    const kerf_chat_message message = {sizeof message, .role = "user", .parts = parts};
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_tokenize_conversation(
        &held.tokens, held.model, &(kerf_conversation){sizeof(kerf_conversation), .messages = &message}, 1, 0, err));
    const kerf_images *images = held.tokens->images;
    absorb(held.tokens->ids, held.tokens->count * sizeof *held.tokens->ids);
    for (const kerf_view *view = images->views; view < images->views + images->count; view++)
        absorb(view->pixels, (size_t)3 * 4 * 4 * view->rows * view->columns);
    return KERF_OK;
}

static kerf_engine_options engine_options;

static kerf_status generate(kerf_error *err) {
    static const char *const stop[] = {"zzz"};
    static const kerf_token_value bias[] = {{'a', 1}};
    static const char schema[] = "{\"items\": {\"type\": \"string\"}, \"minItems\": 9}";
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_tokenize(&held.tokens, held.model, "abab", 4, 0, err));
    KERF_TRY(kerf_engine_open(&held.engine, held.model, &engine_options, err));
    const kerf_structure_options wanted = {sizeof wanted, .schema = schema, strlen(schema)};
    KERF_TRY(kerf_structure_compile(&held.structure, held.model, &wanted, err));
    const kerf_sampling sampling = {sizeof sampling, .seed = 1, .top_p = 0.9, .repetition_penalty = 1.1};
    const kerf_request_options options = {sizeof options,
                                          KERF_REQUEST_LOGPROBS | KERF_REQUEST_LOGITS_HASH,
                                          held.tokens->ids,
                                          held.tokens->count,
                                          &sampling,
                                          .max_tokens = 3,
                                          .top_logprobs = 2,
                                          .stop = stop,
                                          1,
                                          bias,
                                          1,
                                          "salt",
                                          .structure = held.structure};
    KERF_TRY(kerf_request_submit(&held.request, held.engine, &options, err));
    const kerf_event *event = NULL;
    do {
        KERF_TRY(kerf_request_next(&event, held.request, KERF_FOREVER, err));
        absorb(event->text, event->text_size);
    } while (event->kind != KERF_EVENT_FINISH);
    absorb(event->logits_hash, strlen(event->logits_hash));
    KERF_TRY(kerf_inspect_plan(&held.plan, held.engine, NULL, err));
    absorb(&held.plan->digest, sizeof held.plan->digest);
    return kerf_read_telemetry(&held.telemetry, held.engine, err);
}

TEST(images_in_a_conversation) {
    /* clang-format off */
    static const char config[] = JSON({"model_type": "idefics3", "vision_config": {"patch_size": 4, "image_size": 8}});
    static const char tokenizer[] = JSON({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []},
        "added_tokens": [{"id": 1, "content": "<image>", "special": true}]});
    /* clang-format on */
    folder = test_path("seeing");
    test_write_text("seeing/config.json", config);
    test_write_text("seeing/tokenizer.json", tokenizer);
    test_write_text("seeing/preprocessor_config.json", "{\"size\": {\"longest_edge\": 16}}");
    test_write_text("seeing/chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}");
    test_write_safetensors("seeing/model.safetensors", NULL, 0);
    for (size_t i = 0; i < TEST_IMAGE_FORMAT_COUNT; i++) image_files[i] = test_image_file((test_image_format)i, true);
    assert_true(fail_everywhere(read_images) > 0);
    for (size_t i = 0; i < TEST_IMAGE_FORMAT_COUNT; i++) kerf_buffer_free(&image_files[i]);
}

TEST(text_and_schemas) {
    folder = tiny_model_write("text", NULL);
    test_write_text("text/chat_template.jinja", template);
    assert_true(fail_everywhere(read_text) > 0);
}

TEST(engines_and_requests) {
    static const struct {
        tiny_model model;
        const char *device;
        const char *draft; /* NULL for a draft model, which is the model itself */
    } cases[] = {
        {{.family = "gpt2", .layers = 1}, "cpu", "none"},
        {{.family = "qwen3_5_moe", .layers = 2, .experts = 4, .draft_head = true}, "cpu", "mtp"},
        {{.family = "gemma4", .layers = 2, .input_width = 32}, "cpu,cpu", "ngram"},
        {{.family = "llama", .layers = 1}, "cpu", NULL},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        folder = tiny_model_write(cases[i].model.family, &cases[i].model);
        const char *draft = cases[i].draft ? cases[i].draft : folder;
        engine_options =
            (kerf_engine_options){sizeof engine_options, .device = cases[i].device, .threads = 1,  .chunk = 2,
                                  .context = 32,         .max_sequences = 1,        .draft = draft};
        assert_true(fail_everywhere(generate) > 0);
    }
}

static const char *test_root, *adapter, *newer;

static kerf_status adapt_and_update(kerf_error *err) {
    KERF_TRY(kerf_model_open(&held.model, adapter, NULL, err));
    KERF_TRY(kerf_engine_open(&held.engine, held.model, &engine_options, err));
    KERF_TRY(kerf_engine_add_adapter(held.engine, "a", adapter, test_root, err));
    KERF_TRY(kerf_engine_pause(held.engine, KERF_PAUSE_RELEASE_WEIGHTS, err));
    KERF_TRY(kerf_engine_update(held.engine, &(kerf_update_options){sizeof(kerf_update_options), .path = newer}, err));
    KERF_TRY(kerf_engine_resume(held.engine, err));
    char model_digest[KERF_DIGEST_SIZE];
    KERF_TRY(kerf_engine_digest(model_digest, held.engine, "a", err));
    absorb(model_digest, sizeof model_digest);
    return KERF_OK;
}

TEST(adapters_and_updates) {
    test_root = test_path(".");
    newer = tiny_model_write("newer", &(tiny_model){.layers = 1, .seed = 1});
    adapter = tiny_adapter_write("adapter", tiny_model_write("base", &(tiny_model){.layers = 1}),
                                 &(tiny_adapter){.extra_config = "\"alpha_pattern\": {\"q_proj\": 3}"});
    engine_options =
        (kerf_engine_options){sizeof engine_options, KERF_ENGINE_UPDATES, .device = "cpu", .threads = 1, .chunk = 1,
                              .context = 32,         .max_sequences = 1,  .draft = "none"};
    assert_true(fail_everywhere(adapt_and_update) > 0);
}

static kerf_status plan_ranks(kerf_error *err) {
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_engine_open(&held.engine, held.model, &engine_options, err));
    absorb(&kerf_engine_describe(held.engine)->weight_bytes, sizeof(uint64_t));
    return KERF_OK;
}

TEST(engines_on_ranks) {
    folder = tiny_model_write("ranks", NULL);
    engine_options = (kerf_engine_options){sizeof engine_options,
                                           KERF_ENGINE_PLAN_ONLY,
                                           .device = "cpu",
                                           .threads = 1,
                                           .chunk = 2,
                                           .max_sequences = 1,
                                           .ranks = 2};
    assert_true(fail_everywhere(plan_ranks) > 0);
}

static kerf_status read_gguf(kerf_error *err) {
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_tokenize_chat(&held.tokens, held.model, chat, strlen(chat), 1, err));
    absorb(held.tokens->ids, held.tokens->count * sizeof *held.tokens->ids);
    const char *model_digest = NULL;
    KERF_TRY(kerf_model_digest(&model_digest, held.model, err));
    absorb(model_digest, strlen(model_digest));
    return KERF_OK;
}

TEST(gguf_files_and_digests) {
    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", "llama");
    test_gguf_i32s(&gguf, "llama.list", (int32_t[]){1, 2, 3}, 3);
    test_gguf_string(&gguf, "tokenizer.ggml.model", "gpt2");
    test_gguf_string(&gguf, "tokenizer.ggml.pre", "qwen2");
    test_gguf_strings(&gguf, "tokenizer.ggml.tokens", (const char *[]){"U", "S", "US", "<|im_end|>"}, 4);
    test_gguf_i32s(&gguf, "tokenizer.ggml.token_type", (int32_t[]){1, 1, 1, 3}, 4);
    test_gguf_strings(&gguf, "tokenizer.ggml.merges", (const char *[]){"U S"}, 1);
    test_gguf_string(&gguf, "tokenizer.chat_template", "US<|im_end|>");
    folder = test_write_gguf("m.gguf", &gguf, &(test_tensor){.name = "a", .rank = 1, .dims = {4}}, 1);
    assert_true(fail_everywhere(read_gguf) > 0);
    folder = tiny_model_write("digested", NULL);
    assert_true(fail_everywhere(read_gguf) > 0);
}

static kerf_status embed_or_rerank(kerf_error *err) {
    static const kerf_input texts[] = {{.text = "Ab \u00e9", .size = 5}, {.text = "c", .size = 1}};
    const kerf_embed_options options = {sizeof options, KERF_EMBED_TRUNCATE, "query", .context = 5};
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_engine_open(&held.engine, held.model, &engine_options, err));
    if (kerf_model_describe(held.model)->task == KERF_TASK_RERANK) {
        KERF_TRY(kerf_rerank(&held.ranking, held.engine, texts, texts, 2, &options, err));
        absorb(held.ranking->logits, 2 * sizeof(float));
    } else {
        KERF_TRY(kerf_embed(&held.vectors, held.engine, texts, 2, &options, err));
        absorb(held.vectors->values, 2 * sizeof(float) * held.vectors->dimensions);
    }
    return KERF_OK;
}

TEST(embedders_and_rerankers) {
    engine_options = (kerf_engine_options){sizeof engine_options, .threads = 1, .chunk = 8};
    for (int reranks = 0; reranks < 2; reranks++) {
        folder = tiny_encoder_write(reranks ? "reranker" : "embedder", reranks);
        assert_true(fail_everywhere(embed_or_rerank) > 0);
    }
}

static kerf_status tokenize(kerf_error *err) {
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_tokenize(&held.tokens, held.model, "ab a", 4, 0, err));
    absorb(held.tokens->ids, held.tokens->count * sizeof *held.tokens->ids);
    return KERF_OK;
}

TEST(bare_vocabularies_and_unigram) {
    /* clang-format off */
    static const char *const cases[][3] = {
        {"BertTokenizer", "vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\n##b\n"},
        {"GPT2Tokenizer", "vocab.json", JSON({"a": 0, "b": 1, "ab": 2})},
        {"LlamaTokenizer", "tokenizer.model", "\n\t\n\5<unk>\30\2\n\7\n\3<s>\30\3\n\3\n\1a\n\3\n\1b\n\4\n\2ab\22\2\30\2"},
        {"TikTokenTokenizer", "tiktoken.model", "YQ== 0\nYg== 1\nYWI= 2\n"},
        {"T5Tokenizer", "tokenizer.json", JSON({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAAAA"},
            "model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["a", -1], ["ab", -2]]}})},
    };
    /* clang-format on */
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        char name[64], config[64];
        folder = test_path("%s", cases[i][0]);
        snprintf(name, sizeof name, "%s/%s", cases[i][0], cases[i][1]);
        test_write_text(name, cases[i][2]);
        snprintf(name, sizeof name, "%s/merges.txt", cases[i][0]);
        test_write_text(name, "a b\n");
        snprintf(name, sizeof name, "%s/tokenizer_config.json", cases[i][0]);
        snprintf(config, sizeof config, "{\"tokenizer_class\": \"%s\"}", cases[i][0]);
        test_write_text(name, config);
        assert_true(fail_everywhere(tokenize) > 0);
    }
}

TEST(encoders_gguf_vocabularies) {
    static const char *const kinds[] = {"bert", "t5"};
    for (size_t i = 0; i < KERF_COUNT(kinds); i++) {
        test_gguf gguf = {0};
        test_gguf_string(&gguf, "general.architecture", "bert");
        test_gguf_string(&gguf, "tokenizer.ggml.model", kinds[i]);
        test_gguf_strings(&gguf, "tokenizer.ggml.tokens", (const char *[]){"<unk>", "<s>", "\u2581a", "b"}, 4);
        test_gguf_i32s(&gguf, "tokenizer.ggml.token_type", (int32_t[]){2, 3, 1, 1}, 4);
        test_gguf_f32s(&gguf, "tokenizer.ggml.scores", (float[]){0, 0, -1, -2}, 4);
        test_gguf_i32s(&gguf, "tokenizer.ggml.precompiled_charsmap", (int32_t[9]){4}, 9);
        test_gguf_u32(&gguf, "tokenizer.ggml.unknown_token_id", 0);
        test_gguf_u32(&gguf, "tokenizer.ggml.bos_token_id", 1);
        test_gguf_u32(&gguf, "tokenizer.ggml.eos_token_id", 1);
        folder = test_write_gguf("encoder.gguf", &gguf, &(test_tensor){.name = "a", .rank = 1, .dims = {4}}, 1);
        assert_true(fail_everywhere(tokenize) > 0);
    }
}

static kerf_status move_bundle(kerf_error *err) {
    const char *const paths[] = {KERF_SOURCE_DIR "/tests/compat/0.1/fleet.bundle"};
    engine_options = (kerf_engine_options){sizeof engine_options, .device = "cpu"};
    KERF_TRY(kerf_bundle_import(paths, 1, &engine_options, err));
    KERF_TRY(kerf_bundle_merge(folder, paths, 1, err));
    KERF_TRY(kerf_bundle_show(&held.bundle, folder, &engine_options, err));
    absorb(&held.bundle->section_count, sizeof held.bundle->section_count);
    for (size_t i = 0; i < held.bundle->section_count; i++)
        absorb(&held.bundle->sections[i]->entries, sizeof(uint64_t));
    return KERF_OK;
}

TEST(bundles_and_the_store) {
    folder = test_path("merged.bundle");
    assert_true(fail_everywhere(move_bundle) > 0);
}

int main(void) {
    setenv("KERF_CACHE", test_path("cache"), 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_and_schemas),           cmocka_unit_test(engines_and_requests),
        cmocka_unit_test(engines_on_ranks),           cmocka_unit_test(gguf_files_and_digests),
        cmocka_unit_test(bundles_and_the_store),      cmocka_unit_test(adapters_and_updates),
        cmocka_unit_test(embedders_and_rerankers),    cmocka_unit_test(bare_vocabularies_and_unigram),
        cmocka_unit_test(encoders_gguf_vocabularies), cmocka_unit_test(images_in_a_conversation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
