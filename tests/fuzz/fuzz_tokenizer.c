/* Parts: tokenizer.json, tokenizer_config.json, and a text. */
#include "fuzz/uses.h"

static const char *folder, *tokenizer_path, *config_path;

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

static const char *const configs[] = {
    "",
    JSON({"bos_token": "<s>", "eos_token": {"content": "ab"}, "additional_special_tokens": ["b"],
          "extra_special_tokens": {"x": "a"}, "added_tokens_decoder": {"13": {"content": "<e>", "special": true}},
          "chat_template": [{"name": "default", "template": "{{ bos_token + messages[0].content }}"}]}),
};
/* clang-format on */

void fuzz_set_up(void) {
    folder = test_path("model");
    tokenizer_path = test_path("model/tokenizer.json");
    config_path = test_path("model/tokenizer_config.json");
    for (size_t i = 0; i < KERF_COUNT(pipelines) * KERF_COUNT(configs); i++)
        fuzz_seed("{%s, %s}" FUZZ_BREAK "%s" FUZZ_BREAK "abab  A <s> ba 12\né\u0323\ufb01\u1112\u1161ΑΣ<e>",
                  pipelines[i / KERF_COUNT(configs)], model, configs[i % KERF_COUNT(configs)]);
    fuzz_words_from("src/text/tokenizer/{load_folder,scan_json,stage_parse,decode,pattern}.c");
}

bool fuzz_one(kerf_slice input) {
    fuzz_write(tokenizer_path, fuzz_part(&input));
    fuzz_write(config_path, fuzz_part(&input));
    return fuzz_use_tokenizer(&(kerf_checkpoint){.path = folder}, input);
}
