/* Parts: tokenizer_config.json, a vocabulary in the form that its class reads, merges.txt, and a text. */
#include "fuzz/uses.h"

static const char *folder, *config_path, *merges_path, *vocabulary_paths[4];

/* Pieces with a type or a score, and then the kind of model. No byte of it is a NUL. */
static const char pieces[] = "\n\t\n\5<unk>\30\2"
                             "\n\7\n\3<s>\30\3"
                             "\n\7\n\3[t]\30\4"
                             "\n\3\n\1a"
                             "\n\3\n\1b"
                             "\n\5\n\3▁"
                             "\n\t\n\2ab\25\1\1\200\277"
                             "\22\2\30\2";

void fuzz_set_up(void) {
    folder = test_path("model");
    config_path = test_path("model/tokenizer_config.json");
    merges_path = test_path("model/merges.txt");
    vocabulary_paths[0] = test_path("model/tokenizer.model");
    vocabulary_paths[1] = test_path("model/vocab.json");
    vocabulary_paths[2] = test_path("model/vocab.txt");
    vocabulary_paths[3] = test_path("model/tiktoken.model");
    static const char ids[] = JSON({"a" : 0, "b" : 1, "ab" : 2, "<s>" : 3, "</s>" : 4});
    static const char *const seeds[][2] = {
        {"Llama", pieces},
        {"Gemma", pieces},
        {"GPT2", ids},
        {"Qwen2", ids},
        {"Roberta", ids},
        {"Bert", "[UNK]\n[CLS]\r\n[SEP]\na\n##b\n"},
        {"TikToken", "YQ== 0\r\nYg== 1\n\nIA== 2\nYWI= 3\n"},
    };
    for (size_t i = 0; i < KERF_COUNT(seeds); i++)
        fuzz_seed("{\"tokenizer_class\": \"%sTokenizer\", \"add_eos_token\": true}" FUZZ_BREAK "%s" FUZZ_BREAK
                  "#version\na b\n" FUZZ_BREAK "ab <s>[t] é",
                  seeds[i][0], seeds[i][1]);
    fuzz_words_from("src/text/tokenizer/load/{folder,classes,tiktoken}.c");
}

bool fuzz_one(kerf_str input) {
    fuzz_write(config_path, fuzz_part(&input));
    const kerf_str vocabulary = fuzz_part(&input);
    for (size_t i = 0; i < KERF_COUNT(vocabulary_paths); i++) fuzz_write(vocabulary_paths[i], vocabulary);
    fuzz_write(merges_path, fuzz_part(&input));
    return fuzz_use_tokenizer(&(kerf_checkpoint){.path = folder, .config_name = "config.json"}, input);
}
