/* Tokenizers from a GGUF's metadata. */
#include "base/formats/toml.h"
#include "support/model_files.h"
#include "tokenizer_checks.h"

#define KEY(name) "tokenizer.ggml." name

static kerf_status load(kerf_tokenizer **out, test_gguf *gguf, kerf_error *err) {
    test_gguf_string(gguf, "general.architecture", "test");
    return load_path(out, test_write_gguf("vocab.gguf", gguf, NULL, 0), err);
}

static test_gguf byte_level(const char *model, const char *pre) {
    static const char *const tokens[] = {"1", "2", "12", "Ġ", "<|im_end|>", "</think>", "[PAD6]", "<a>", "<b>"};
    static const int32_t types[] = {1, 1, 1, 1, 3, 4, 5, 3, 3};
    test_gguf gguf = {0};
    test_gguf_string(&gguf, KEY("model"), model);
    if (pre) test_gguf_string(&gguf, KEY("pre"), pre);
    test_gguf_strings(&gguf, KEY("tokens"), tokens, KERF_COUNT(tokens));
    test_gguf_i32s(&gguf, KEY("token_type"), types, KERF_COUNT(types));
    test_gguf_strings(&gguf, KEY("merges"), (const char *const[]){"1 2"}, 1);
    return gguf;
}

static test_gguf scored(size_t score_count) {
    static const char *const tokens[] = {"<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "ab", "ba", "aa"};
    static const int32_t types[] = {2, 3, 3, 6, 1, 1, 1, 1, 1, 1};
    static const float scores[] = {0, 0, 0, 0, -9, -9, -9, -2, -1, 1};
    test_gguf gguf = {0};
    test_gguf_string(&gguf, KEY("model"), "llama");
    test_gguf_strings(&gguf, KEY("tokens"), tokens, KERF_COUNT(tokens));
    test_gguf_i32s(&gguf, KEY("token_type"), types, KERF_COUNT(types));
    test_gguf_f32s(&gguf, KEY("scores"), scores, score_count);
    return gguf;
}

static void assert_pre_gives(const char *pre, const char *text, const char *ids) {
    test_gguf gguf = byte_level("gpt2", pre);
    kerf_tokenizer *tokenizer = NULL;
    assert_ok(load(&tokenizer, &gguf, &err));
    assert_ids(tokenizer, text, ids);
    kerf_tokenizer_free(tokenizer);
}

TEST(splits_as_the_name_says) {
    assert_pre_gives("gpt-2", "121212", "2 2 2");
    assert_pre_gives("llama-bpe", "121212", "2 0 1 2");
    assert_pre_gives("qwen2", "121212", "0 1 0 1 0 1");
}

TEST(every_listed_pre_tokenizer_loads) {
    kerf_arena arena = {0};
    const kerf_toml *table = NULL, *entries = NULL, *names = NULL;
    assert_ok(kerf_toml_read(&table, &arena, KERF_SOURCE_DIR "/circuits/text/pretokenizers.toml", &err));
    assert_ok(kerf_toml_required(&entries, table, "pre_tokenizer", KERF_TOML_ARRAY, &err));
    static const char *const keys[] = {"names", "splits", "normalizer", "ignore_merges", "add_bos_token", NULL};
    for (size_t i = 0; i < entries->count; i++) {
        assert_ok(kerf_toml_only(&entries->items[i], keys, &err));
        assert_ok(kerf_toml_required(&names, &entries->items[i], "names", KERF_TOML_ARRAY, &err));
        for (size_t j = 0; j < names->count; j++) assert_pre_gives(names->items[j].string, "1 2", "0 3 1");
    }
    kerf_arena_free(&arena);
}

TEST(reads_token_types_and_end_tokens) {
    test_gguf gguf = byte_level("gpt2", "qwen2");
    test_gguf_u32(&gguf, KEY("eos_token_id"), 7);
    test_gguf_u32(&gguf, KEY("eot_token_id"), 8);
    test_gguf_bool(&gguf, KEY("add_eos_token"), true);
    kerf_tokenizer *tokenizer = NULL;
    assert_ok(load(&tokenizer, &gguf, &err));
    assert_ends(tokenizer, "7 8 4");
    assert_ids_with(tokenizer, "</think><|im_end|>", (kerf_encode_options){.add_special = true}, "5 4 7");
    assert_stream((kerf_detokenizer){.tokenizer = tokenizer, .skip_special = true}, "3 4 5 6", " ||</think>||");
    kerf_tokenizer_free(tokenizer);
}

TEST(merges_by_score) {
    test_gguf gguf = scored(10);
    kerf_tokenizer *tokenizer = NULL;
    assert_ok(load(&tokenizer, &gguf, &err));
    assert_ids_with(tokenizer, "aba aaa baa\nzz", (kerf_encode_options){.add_special = true},
                    "1 4 5 8 4 9 5 4 6 9 3 0");
    assert_stream((kerf_detokenizer){.tokenizer = tokenizer, .skip_special = true}, "1 4 4 7 3", "|| |ab|\n|");
    kerf_tokenizer_free(tokenizer);
    gguf = scored(10);
    test_gguf_bool(&gguf, KEY("add_space_prefix"), false);
    test_gguf_bool(&gguf, KEY("add_bos_token"), false);
    assert_ok(load(&tokenizer, &gguf, &err));
    assert_ids_with(tokenizer, "ab", (kerf_encode_options){.add_special = true}, "7");
    kerf_tokenizer_free(tokenizer);
}

static void assert_gguf_refused(test_gguf gguf, kerf_status status, const char *words) {
    kerf_tokenizer *tokenizer = NULL;
    assert_refused(load(&tokenizer, &gguf, &err), status, words);
}

TEST(refuses_by_name) {
    assert_gguf_refused(byte_level("gpt2", "zigzag"), KERF_E_UNSUPPORTED, "vocab.gguf: the pre-tokenizer 'zigzag'");
    assert_gguf_refused(byte_level("gpt2", NULL), KERF_E_FORMAT, "'tokenizer.ggml.pre' is missing");
    assert_gguf_refused(byte_level("rwkv", NULL), KERF_E_UNSUPPORTED, "'rwkv'");
    assert_gguf_refused(scored(9), KERF_E_FORMAT, "9 items for 10 tokens");
    test_gguf gguf = scored(10);
    test_gguf_u32(&gguf, KEY("bos_token_id"), 10);
    assert_gguf_refused(gguf, KERF_E_FORMAT, "bos_token_id' is 10");
}

static kerf_tokenizer *load_with_template(const char *const *tokens, size_t count, const char *template) {
    test_gguf gguf = {0};
    test_gguf_string(&gguf, KEY("model"), "gpt2");
    test_gguf_string(&gguf, KEY("pre"), "gpt-2");
    test_gguf_strings(&gguf, KEY("tokens"), tokens, count);
    test_gguf_strings(&gguf, KEY("merges"), (const char *const[]){"< a", "<a >"}, 2);
    test_gguf_string(&gguf, "tokenizer.chat_template", template);
    kerf_tokenizer *tokenizer = NULL;
    assert_ok(load(&tokenizer, &gguf, &err));
    return tokenizer;
}

TEST(retypes_the_tags_that_only_a_template_can_write) {
    static const char *const tokens[] = {"<", "a", ">", "<a", "<a>", "<aa>", "<aaa>", "<|end|>", "<|return|>"};
    kerf_tokenizer *tokenizer = load_with_template(tokens, KERF_COUNT(tokens) - 1, "<a>{{ '<aa>' }}");
    assert_ids(tokenizer, "<a><aa><aaa><|end|>", "0 1 2 5 0 1 1 1 2 7");
    assert_true(kerf_tokenizer_is_control(tokenizer, 5));
    assert_ends(tokenizer, "7");
    kerf_tokenizer_free(tokenizer);
    tokenizer = load_with_template(tokens, KERF_COUNT(tokens), "");
    assert_ends(tokenizer, "8");
    kerf_tokenizer_free(tokenizer);
}

TEST(follows_the_recorded_normalizer_and_prefix) {
    test_gguf gguf = scored(10);
    test_gguf_string(&gguf, KEY("metaspace.prepend_scheme"), "first");
    test_gguf_bool(&gguf, KEY("normalizer.lowercase"), true);
    kerf_tokenizer *tokenizer = NULL;
    assert_ok(load(&tokenizer, &gguf, &err));
    assert_ids(tokenizer, "A</s>b", "4 5 2 6");
    assert_ids(tokenizer, " a", "4 5");
    kerf_tokenizer_free(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splits_as_the_name_says),
        cmocka_unit_test(every_listed_pre_tokenizer_loads),
        cmocka_unit_test(reads_token_types_and_end_tokens),
        cmocka_unit_test(merges_by_score),
        cmocka_unit_test(refuses_by_name),
        cmocka_unit_test(retypes_the_tags_that_only_a_template_can_write),
        cmocka_unit_test(follows_the_recorded_normalizer_and_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
