/* Parts: an embedder's config.json, and then the files of sentence-transformers, in the order of `names`. */
#include "fuzz/uses.h"
#include "support/tiny_encoder.h"

static const char *const names[] = {"config.json",
                                    "modules.json",
                                    "1_Pooling/config.json",
                                    "2_Dense/config.json",
                                    "config_sentence_transformers.json",
                                    "sentence_bert_config.json"};
static const char *folder, *paths[KERF_COUNT(names)];

void fuzz_set_up(void) {
    folder = tiny_encoder_write("model", false);
    for (size_t i = 0; i < KERF_COUNT(names); i++) paths[i] = test_path("model/%s", names[i]);
    static const char *const poolings[] = {"{\"pooling_mode_cls_token\": true}",
                                           "{\"pooling_mode\": \"mean\", \"include_prompt\": false}"};
    const kerf_str config = fuzz_read(paths[0]), modules = fuzz_read(paths[1]), dense = fuzz_read(paths[3]);
    for (size_t i = 0; i < KERF_COUNT(poolings); i++)
        fuzz_seed("%s" FUZZ_BREAK "%s" FUZZ_BREAK "%s" FUZZ_BREAK "%s" FUZZ_BREAK
                  "{\"prompts\": {\"q\": \"q \"}, \"default_prompt_name\": \"q\"}" FUZZ_BREAK
                  "{\"max_seq_length\": 8, \"do_lower_case\": true}",
                  config.data, modules.data, poolings[i], dense.data);
    fuzz_words_from("src/model/task.c");
    fuzz_words_from("circuits/encoders/bert.toml");
}

bool fuzz_one(kerf_str input) {
    for (size_t i = 0; i < KERF_COUNT(paths); i++) fuzz_write(paths[i], fuzz_part(&input));
    static const kerf_input texts[] = {{.text = "A ferry leaves", .size = 14}, {.text = ""}};
    const kerf_engine_options options = {.size = sizeof options, .device = "cpu", .threads = 1};
    const kerf_embed_options asked = {.size = sizeof asked, .flags = KERF_EMBED_TRUNCATE};
    kerf_model *model = NULL;
    kerf_engine *engine = NULL;
    kerf_embeddings *vectors = NULL;
    kerf_ranking *ranking = NULL;
    const bool answers = kerf_model_open(&model, folder, NULL, NULL) == KERF_OK &&
                         kerf_engine_open(&engine, model, &options, NULL) == KERF_OK &&
                         (kerf_embed(&vectors, engine, texts, KERF_COUNT(texts), &asked, NULL) == KERF_OK ||
                          kerf_rerank(&ranking, engine, texts, texts, KERF_COUNT(texts), &asked, NULL) == KERF_OK);
    kerf_ranking_free(ranking);
    kerf_embeddings_free(vectors);
    kerf_engine_free(engine);
    kerf_model_free(model);
    return answers;
}
