/* Parts: tokenizer.json, tokenizer_config.json, added_tokens.json, tekken.json, and a text. */
#include "fuzz/uses.h"
#include "model/settings.h"

static const char *folder, *tokenizer_path, *config_path, *added_path, *tekken_path;

/* clang-format off */
static const char model[] = JSON("model": {"type": "BPE", "byte_fallback": true, "unk_token": "?", "fuse_unk": true,
    "ignore_merges": false, "merges": [["▁", "a"], "a b", "Ġ a", "ab ab"],
    "vocab": {"?": 0, "▁": 1, "a": 2, "b": 3, "ab": 4, "▁a": 5, "Ġ": 6, "Ġa": 7, "<0xC3>": 8, "<0xA9>": 9, "abab": 10}},
    "added_tokens": [{"id": 11, "content": "<s>", "special": true, "normalized": true, "lstrip": true, "rstrip": true},
                     {"id": 12, "content": "ba", "single_word": true}]);

static const char *const pipelines[] = {
    JSON("normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"}, "post_processor": {"type": "ByteLevel"},
         "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true, "use_regex": true}),
    JSON("normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, {"type": "NFKD"},
             {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}, {"type": "Lowercase"}]},
         "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
             {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}),
    JSON("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
             {"type": "Split", "behavior": "MergedWithNext", "invert": false, "pattern": {"Regex": "\\s+(?!\\S)|b{1,3}"}},
             {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true}]},
         "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}),
    JSON("normalizer": {"type": "Replace", "pattern": {"Regex": "a*"}, "content": "b"},
         "post_processor": {"type": "TemplateProcessing", "special_tokens": {"S": {"ids": [11]}},
             "single": [{"SpecialToken": {"id": "S"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "S"}}]}),
};

/* The map turns "a" into "b". */
static const char *const piece_models[] = {
    JSON({"normalizer": {"type": "BertNormalizer", "strip_accents": null}, "pre_tokenizer": {"type": "BertPreTokenizer"},
          "post_processor": {"type": "BertProcessing", "cls": ["[C]", 1], "sep": ["[S]", 2]},
          "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
          "model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9,
                    "vocab": {"?": 0, "[C]": 1, "[S]": 2, "a": 3, "ab": 4, "##a": 5, "##b": 6, "e": 7}}}),
    JSON({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "DAAAAACAAQBhDQAAAAAAgGIA"},
          "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
          "post_processor": {"type": "RobertaProcessing", "cls": ["a", 1], "sep": ["b", 2]},
          "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": true,
                    "vocab": [["?", 0], ["a", -2], ["b", -2.5], ["▁", -1], ["▁bb", -3], ["<0x41>", 0]]}}),
};

static const char *const configs[] = {
    "",
    JSON({"bos_token": "<s>", "eos_token": {"content": "ab"}, "additional_special_tokens": ["b"],
          "extra_special_tokens": {"x": "a"}, "added_tokens_decoder": {"13": {"content": "<e>", "special": true}},
          "chat_template": [{"name": "default", "template": "{{ bos_token + messages[0].content }}"}]}),
    JSON({"eos_token": "<e>", "sep_token": "b",
          "chat_template": "{% for m in messages %}{{ '<' + m.role + '>' + m.content }}[t]{% endfor %}"}),
};

static const char added[] = JSON({"<e>": 13, "[t]": 14, "<user>": 15, "[u]": 16});

static const char ranked[] = JSON("vocab": [{"rank": 0, "token_bytes": "YQ==", "token_str": "a"},
    {"rank": 1, "token_bytes": "Yg=="}, {"rank": 2, "token_bytes": "YWI="}, {"rank": 3, "token_bytes": "IGFi"}],
    "config": {"pattern": " ?\\p{L}+", "default_vocab_size": 8, "default_num_special_tokens": 4, "version": "v7"});

static const char *const specials[] = {
    JSON("image": {}),
    JSON("special_tokens": [{"rank": 1, "token_str": "<s>", "is_control": true}, {"rank": 0, "token_str": "<e>"}]),
};
/* clang-format on */

void fuzz_set_up(void) {
    folder = test_path("model");
    tokenizer_path = test_path("model/tokenizer.json");
    config_path = test_path("model/tokenizer_config.json");
    added_path = test_path("model/added_tokens.json");
    tekken_path = test_path("model/tekken.json");
    static const char text[] = "abab  A <s> ba 12\né\u0323\ufb01\u1112\u1161ΑΣ<e>";
    for (size_t i = 0; i < KERF_COUNT(pipelines) * KERF_COUNT(configs); i++)
        fuzz_seed("{%s, %s}" FUZZ_BREAK "%s" FUZZ_BREAK "%s" FUZZ_BREAK FUZZ_BREAK "%s",
                  pipelines[i / KERF_COUNT(configs)], model, configs[i % KERF_COUNT(configs)], added, text);
    for (size_t i = 0; i < KERF_COUNT(specials); i++)
        fuzz_seed(FUZZ_BREAK FUZZ_BREAK FUZZ_BREAK "{%s, %s}" FUZZ_BREAK "%s", ranked, specials[i], text);
    for (size_t i = 0; i < KERF_COUNT(piece_models); i++)
        fuzz_seed("%s" FUZZ_BREAK FUZZ_BREAK FUZZ_BREAK FUZZ_BREAK "%s", piece_models[i], text);
    fuzz_words_from("src/text/tokenizer/{load/folder,load/tekken,load/scan_json,load/post_processor}.c");
    fuzz_words_from("src/text/tokenizer/{transform_parse,decode,pattern}.c");
}

/* This also has the template choose among the tags. */
static void read_reply_settings(const kerf_checkpoint *files) {
    kerf_tokenizer *tokenizer = NULL;
    kerf_chat *chat = NULL;
    kerf_reply_settings reply;
    if (kerf_tokenizer_load(&tokenizer, files, NULL) == KERF_OK &&
        kerf_chat_load(&chat, files, tokenizer, NULL) == KERF_OK)
        kerf_reply_settings_read(&reply, &fuzz_arena, files, tokenizer, chat, NULL, NULL);
    kerf_chat_free(chat);
    kerf_tokenizer_free(tokenizer);
}

bool fuzz_one(kerf_str input) {
    fuzz_write(tokenizer_path, fuzz_part(&input));
    fuzz_write(config_path, fuzz_part(&input));
    fuzz_write(added_path, fuzz_part(&input));
    fuzz_write(tekken_path, fuzz_part(&input));
    const kerf_checkpoint files = {.path = folder, .config_name = "config.json"};
    if (!fuzz_use_tokenizer(&files, input)) return false;
    read_reply_settings(&files);
    return true;
}
