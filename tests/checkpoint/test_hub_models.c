/* What opening, planning and pulling a hub model download, through the public API. */
#include "base/os/file.h"
#include "checkpoint/mock_hub.h"
#include "kerf/kerf.h"
#include "support/model_files.h"
#include "support/tiny_model.h"

enum { FILE_LIMIT = 5, FEW_BYTES = 600 << 10, WIDTH = 64, VOCABULARY = 16384 };

static mock_file files[FILE_LIMIT + 1];
static kerf_mapping mappings[FILE_LIMIT];

static void publish(size_t i, const char *path) {
    kerf_file_unmap(&mappings[i]);
    assert_ok(kerf_file_map(&mappings[i], path, &err));
    files[i] = (mock_file){basename(path), (const char *)mappings[i].data, !strstr(path, ".json"), mappings[i].size};
    files[i + 1] = (mock_file){0};
    mock_begin(files);
    mock_forget_requests();
}

static const char *publish_folder(const char *name, tiny_model options, size_t count) {
    static const char *const names[] = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"};
    options.vocabulary = VOCABULARY;
    const char *folder = tiny_model_write(name, &options);
    for (size_t i = 0; i < count; i++) publish(i, test_path("%s/%s", name, names[i]));
    return folder;
}

/* A Llama of mixed types, with a header of several requests, and RoPE divisors at the end of the file. */
static const char *publish_gguf(const char *name, const char *general_type) {
    static char padding[200 << 10];
    static const float divisors[16] = {1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 4, 5, 6, 7, 8, 8};
    const test_tensor tensors[] = {
        {"token_embd.weight", KERF_Q8_0, 2, {VOCABULARY, WIDTH}, NULL},
        {"output.weight", KERF_Q8_0, 2, {VOCABULARY, WIDTH}, NULL},
        {"output_norm.weight", KERF_F32, 1, {WIDTH}, NULL},
        {"blk.0.attn_norm.weight", KERF_F32, 1, {WIDTH}, NULL},
        {"blk.0.ffn_norm.weight", KERF_F32, 1, {WIDTH}, NULL},
        {"blk.0.attn_q.weight", KERF_Q4_0, 2, {WIDTH, WIDTH}, NULL},
        {"blk.0.attn_k.weight", KERF_Q4_0, 2, {WIDTH, WIDTH}, NULL},
        {"blk.0.attn_v.weight", KERF_Q5_1, 2, {WIDTH, WIDTH}, NULL},
        {"blk.0.attn_output.weight", KERF_F16, 2, {WIDTH, WIDTH}, NULL},
        {"blk.0.ffn_gate.weight", KERF_Q4_1, 2, {WIDTH, WIDTH}, NULL},
        {"blk.0.ffn_up.weight", KERF_Q4_1, 2, {WIDTH, WIDTH}, NULL},
        {"blk.0.ffn_down.weight", KERF_Q8_0, 2, {WIDTH, WIDTH}, NULL},
        {"rope_freqs.weight", KERF_F32, 1, {16}, divisors},
    };
    test_gguf gguf = {0};
    memset(padding, 'x', sizeof padding - 1);
    test_gguf_string(&gguf, "general.description", padding);
    test_gguf_string(&gguf, "general.type", general_type);
    test_gguf_string(&gguf, "general.architecture", "llama");
    test_gguf_u32(&gguf, "llama.block_count", 1);
    test_gguf_u32(&gguf, "llama.context_length", 128);
    test_gguf_u32(&gguf, "llama.embedding_length", WIDTH);
    test_gguf_u32(&gguf, "llama.feed_forward_length", WIDTH);
    test_gguf_u32(&gguf, "llama.attention.head_count", 2);
    test_gguf_u32(&gguf, "llama.vocab_size", VOCABULARY);
    test_gguf_f32(&gguf, "llama.attention.layer_norm_rms_epsilon", 1e-5F);
    const char *path = test_write_gguf(name, &gguf, tensors, KERF_COUNT(tensors));
    publish(0, path);
    return path;
}

typedef struct {
    char text[100];
} summary;

static kerf_status open_engine(summary *out, const char *name, kerf_model_options options, uint32_t flags,
                               kerf_error *err) {
    kerf_model *model;
    kerf_engine *engine = NULL;
    options.size = sizeof options;
    const kerf_engine_options wanted = {
        .size = sizeof wanted, .flags = flags, .device = "cpu", .threads = 1, .circuit_path = options.circuit_path};
    KERF_TRY(kerf_model_open(&model, name, &options, err));
    const kerf_status status = kerf_engine_open(&engine, model, &wanted, err);
    if (status == KERF_OK && out)
        snprintf(out->text, sizeof out->text, "%s %ju", kerf_engine_describe(engine)->system_fingerprint,
                 (uintmax_t)kerf_engine_describe(engine)->weight_bytes);
    kerf_engine_free(engine);
    kerf_model_free(model);
    return status;
}

static void assert_plans_as(const char *local) {
    const kerf_model_options skipping = {.flags = KERF_MODEL_SKIP_WEIGHTS};
    summary expected, found;
    assert_ok(open_engine(&expected, local, skipping, KERF_ENGINE_PLAN_ONLY, &err));
    for (int again = 0; again < 2; again++) {
        mock_forget_requests();
        assert_ok(open_engine(&found, "o/m", skipping, KERF_ENGINE_PLAN_ONLY, &err));
        assert_string_equal(found.text, expected.text);
        assert_in_range(file_host_bytes, again ? 0 : 1, again ? 0 : FEW_BYTES);
    }
    assert_int_equal(hub_log.size, 0);
    assert_refused(open_engine(NULL, "o/m", skipping, 0, &err), KERF_E_ARGUMENT, "without downloading its weights");
}

TEST(a_plan_is_true_to_the_files_and_downloads_no_weights) {
    assert_plans_as(publish_gguf("mixed.gguf", "model"));
    assert_plans_as(publish_folder("untied", (tiny_model){.type = KERF_F16}, 4));
    assert_plans_as(publish_folder("copied", (tiny_model){.copied_head = true}, 4));

    kerf_model *model;
    const char *digest;
    assert_ok(kerf_model_open(
        &model, "o/m", &(kerf_model_options){sizeof(kerf_model_options), .flags = KERF_MODEL_SKIP_WEIGHTS}, &err));
    assert_false(kerf_model_describe(model)->has_weights);
    assert_refused(kerf_model_digest(&digest, model, &err), KERF_E_UNSUPPORTED, "not downloaded");
    kerf_model_free(model);
    assert_ok(open_engine(NULL, "o/m", (kerf_model_options){0}, 0, &err));
}

TEST(wrong_bytes_spoil_only_the_plan_that_got_them) {
    const kerf_model_options skipping = {.flags = KERF_MODEL_SKIP_WEIGHTS};
    const char *local = publish_gguf("spoiled.gguf", "model");
    mock.corrupt = true;
    assert_refused(open_engine(NULL, "o/m", skipping, KERF_ENGINE_PLAN_ONLY, &err), KERF_E_FORMAT, "not a GGUF file");
    mock.corrupt = false;
    assert_plans_as(local);
}

static void assert_not_downloaded(const char *words) {
    assert_refused(kerf_pull(NULL, 0, "o/m", NULL, &err), KERF_E_UNSUPPORTED, words);
    assert_in_range(file_host_bytes, 1, FEW_BYTES);
    mock_forget_requests();
    assert_refused(open_engine(NULL, "o/m", (kerf_model_options){0}, 0, &err), KERF_E_UNSUPPORTED, words);
    assert_in_range(file_host_bytes, 1, FEW_BYTES);
    assert_false(kerf_is_file(in_repo("refs/main")));
}

TEST(weights_that_cannot_run_are_not_downloaded) {
    publish_folder("no_tokenizer", (tiny_model){0}, 2);
    assert_not_downloaded("no tokenizer");
    publish_folder(
        "awq", (tiny_model){.extra_config = "\"quantization_config\": {\"quant_method\": \"awq\", \"bits\": 3}"}, 4);
    assert_not_downloaded("quantization_config");
    publish_gguf("adapter.gguf", "adapter");
    assert_not_downloaded("give the adapter to --lora");

    publish_gguf("foreign.gguf", "model");
    char *copy = malloc(files[0].size);
    require(copy, "out of memory");
    files[0].text = memcpy(copy, files[0].text, files[0].size);
    char *entry = memmem(copy, files[0].size, "ffn_up.weight", strlen("ffn_up.weight"));
    entry[strlen("ffn_up.weight") + 4 + 2 * sizeof(uint64_t)] = 42; /* its type, past its rank and its shape */
    assert_not_downloaded("Q2_0");
    free(copy);
}

TEST(an_unknown_architecture_tokenizes_and_a_circuit_lets_it_download) {
    publish_folder("own", (tiny_model){.extra_config = "\"model_type\": \"own\""}, 4);
    assert_not_downloaded("no circuit serves the model_type 'own'");
    kerf_model *model;
    kerf_tokens *tokens;
    assert_ok(kerf_model_open(&model, "o/m", NULL, &err));
    assert_ok(kerf_tokenize(&tokens, model, "a", 1, 0, &err));
    kerf_tokens_free(tokens);
    kerf_model_free(model);
    const char *circuit =
        test_write_text("own.toml", "schema = 1\nname = \"own\"\nextends = \"llama\"\nmodel_types = [\"own\"]\n");
    assert_ok(open_engine(NULL, "o/m", (kerf_model_options){.circuit_path = circuit}, 0, &err));
}

TEST(a_model_opens_with_no_request_only_while_the_cache_has_it) {
    const kerf_model_options cached = {.flags = KERF_MODEL_NO_DOWNLOAD};
    publish_folder("cached", (tiny_model){0}, 4);
    assert_refused(open_engine(NULL, "o/m", cached, 0, &err), KERF_E_IO, "kerf pull downloads it");
    assert_int_equal(hub_log.size, 0);
    assert_ok(kerf_pull(NULL, 0, "o/m", NULL, &err));
    mock_forget_requests();
    kerf_cached_models *list;
    assert_ok(kerf_cache_list(&list, &err));
    assert_int_equal(list->count, 1);
    assert_ok(open_engine(NULL, list->models[0]->name, cached, 0, &err));
    kerf_cached_models_free(list);
    assert_ok(kerf_cache_remove("o/m", NULL, NULL, &err));
    assert_refused(open_engine(NULL, "o/m", cached, 0, &err), KERF_E_IO, "not in the cache");
    assert_int_equal(hub_log.size, 0);
    assert_false(kerf_is_folder(in_home(".cache/huggingface/hub/models--o--m")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_is_true_to_the_files_and_downloads_no_weights),
        cmocka_unit_test(wrong_bytes_spoil_only_the_plan_that_got_them),
        cmocka_unit_test(weights_that_cannot_run_are_not_downloaded),
        cmocka_unit_test(an_unknown_architecture_tokenizes_and_a_circuit_lets_it_download),
        cmocka_unit_test(a_model_opens_with_no_request_only_while_the_cache_has_it),
    };
    start(&file_host);
    start(&hub);
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    stop(&hub);
    stop(&file_host);
    return failed;
}
