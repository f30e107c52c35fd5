/* The public calls that embed and rerank, and what a model's files ask of them. */
#include <pthread.h>
#include <stdio.h>

#include "kerf/kerf.h"
#include "model/inputs.h"
#include "support/model_files.h"
#include "support/structured.h"
#include "support/test.h"
#include "support/tiny_encoder.h"
#include "support/tiny_model.h"

#define TEXT(words) ((kerf_input){.text = (words), .size = strlen(words)})
#define OPTIONS(...) ((kerf_embed_options){.size = sizeof(kerf_embed_options), __VA_ARGS__})
#define LONG_TEXT "abcdefghij abcdefghij abcdefghij abcdefghij abcdefghij"

static kerf_model *model;
static kerf_engine *engine;

static int close_all(void **state __attribute__((unused))) {
    kerf_engine_free(engine);
    kerf_model_free(model);
    engine = NULL, model = NULL;
    return 0;
}

static kerf_status open_with(const char *path, const char *pooling, const char *device, kerf_error *err) {
    close_all(NULL);
    KERF_TRY(kerf_model_open(&model, path, &(kerf_model_options){sizeof(kerf_model_options), .pooling = pooling}, err));
    const kerf_engine_options options = {sizeof options, .threads = 1, .device = device ? device : "cpu", .chunk = 16};
    return kerf_engine_open(&engine, model, &options, err);
}

static void open_tiny(bool reranks) {
    assert_ok(open_with(tiny_encoder_write(reranks ? "reranker" : "embedder", reranks), NULL, NULL, &err));
}

typedef struct {
    float values[TINY_ENCODER_WIDTH];
} vector;

static vector embed(kerf_input input, kerf_embed_options options) {
    kerf_embeddings *result = NULL;
    vector out = {0};
    assert_ok(kerf_embed(&result, engine, &input, 1, &options, &err));
    memcpy(out.values, result->values, result->dimensions * sizeof(float));
    kerf_embeddings_free(result);
    return out;
}

static bool equal(vector a, vector b) {
    for (size_t i = 0; i < TINY_ENCODER_WIDTH; i++)
        if (a.values[i] != b.values[i]) return false;
    return true;
}

static kerf_status try_second(kerf_input input, kerf_embed_options options, kerf_error *err) {
    kerf_embeddings *result = NULL;
    const kerf_status status = kerf_embed(&result, engine, (kerf_input[]){TEXT("a"), input}, 2, &options, err);
    kerf_embeddings_free(result);
    return status;
}

TEST(prompts_ids_and_dimensions) {
    open_tiny(false);
    assert_int_equal(kerf_engine_describe(engine)->dimensions, TINY_ENCODER_WIDTH);
    const vector plain = embed(TEXT("a b"), OPTIONS()), prompted = embed(TEXT("q a b"), OPTIONS());
    assert_false(equal(plain, prompted));
    assert_true(equal(embed(TEXT("a b"), OPTIONS(.prompt_name = "query")), prompted));
    assert_true(equal(embed(TEXT("a b"), OPTIONS(.prompt = "q ")), prompted));
    assert_true(equal(embed(TEXT("a b"), OPTIONS(.prompt_name = "document")), plain));
    const int32_t ids[] = {TINY_CLS, TINY_LETTER_A, TINY_LETTER_A + 1, TINY_SEP}, far[] = {TINY_CLS, 999, TINY_SEP};
    assert_true(equal(embed((kerf_input){.ids = ids, .id_count = 4}, OPTIONS()), plain));
    assert_true(equal(embed(TEXT("[SEP]"), OPTIONS()), embed(TEXT("[ sep ]"), OPTIONS())));
    const vector two = embed(TEXT("a b"), OPTIONS(.dimensions = 2));
    assert_near(two.values[0], plain.values[0] / hypotf(plain.values[0], plain.values[1]), 1e-6);

    assert_refused(try_second(TEXT("a"), OPTIONS(.prompt_name = "x"), &err), KERF_E_ARGUMENT, "it has query");
    assert_refused(try_second(TEXT("a"), OPTIONS(.dimensions = 11), &err), KERF_E_ARGUMENT, "vectors have 10");
    assert_refused(try_second(TEXT("a\xff"), OPTIONS(), &err), KERF_E_ARGUMENT, "input 1: the text is not UTF-8");
    assert_refused(try_second((kerf_input){.ids = ids, .id_count = 3}, OPTIONS(), &err), KERF_E_ARGUMENT, "end token");
    assert_refused(try_second((kerf_input){.ids = far, .id_count = 3}, OPTIONS(), &err), KERF_E_ARGUMENT, "id 999");
}

TEST(a_long_text_is_cut_only_if_asked) {
    open_tiny(false);
    assert_refused(try_second(TEXT(LONG_TEXT), OPTIONS(), &err), KERF_E_CONTEXT,
                   "input 1: it has 52 tokens, and the context holds 40");
    assert_true(equal(embed(TEXT(LONG_TEXT), OPTIONS(.flags = KERF_EMBED_TRUNCATE)),
                      embed(TEXT("abcdefghij abcdefghij abcdefghij abcdefgh"), OPTIONS())));
    assert_true(equal(embed(TEXT(LONG_TEXT), OPTIONS(.flags = KERF_EMBED_TRUNCATE, .context = 5)),
                      embed(TEXT("abc"), OPTIONS())));
}

TEST(a_ranking_is_sorted_and_stable) {
    open_tiny(true);
    const kerf_input query = TEXT("a"), documents[] = {TEXT("b c"), TEXT(LONG_TEXT), TEXT("b c"), TEXT("")};
    kerf_ranking *result = NULL;
    assert_refused(kerf_rerank(&result, engine, &query, documents, 4, NULL, &err), KERF_E_CONTEXT, "document 1: ");
    assert_ok(kerf_rerank(&result, engine, &query, documents, 4, &OPTIONS(.flags = KERF_EMBED_TRUNCATE), &err));
    assert_true(result->truncated == 1 && result->tokens == 6 + 40 + 6 + 4);
    assert_true(result->logits[0] == result->logits[2] && result->logits[0] != result->logits[1]);
    for (size_t i = 1; i < 4; i++) {
        assert_true(result->logits[result->order[i - 1]] >= result->logits[result->order[i]]);
        assert_true((result->order[i - 1] == 0) == (result->order[i] == 2));
    }
    assert_near(result->scores[3], 1 / (1 + exp(-(double)result->logits[3])), 1e-6);
    kerf_ranking_free(result);
}

TEST(each_model_says_what_it_is_for) {
    kerf_request *request = NULL;
    open_tiny(true);
    assert_refused(try_second(TEXT("a"), OPTIONS(), &err), KERF_E_UNSUPPORTED, "cannot embed: it is a reranker");
    open_tiny(false);
    assert_refused(kerf_request_submit(&request, engine, NULL, &err), KERF_E_UNSUPPORTED,
                   "cannot generate text: it is an embedding model");
    assert_refused(kerf_model_need_task(model, KERF_TASK_GENERATE, &err), KERF_E_UNSUPPORTED, "--pooling none");
    assert_refused(open_with(test_path("embedder"), "none", NULL, &err), KERF_E_UNSUPPORTED, "both directions");
    assert_refused(open_with(test_path("embedder"), "sum", NULL, &err), KERF_E_ARGUMENT, "pooling is 'sum'");
    const char *llama = tiny_model_write("llama", NULL);
    assert_ok(open_with(llama, NULL, "cpu", &err));
    assert_refused(try_second(TEXT("a"), OPTIONS(), &err), KERF_E_UNSUPPORTED, "--pooling");
    assert_ok(open_with(llama, "last", NULL, &err));
    assert_ok(try_second(TEXT("a"), OPTIONS(), &err));
    assert_refused(open_with(tiny_model_write("hybrid", &(tiny_model){.family = "lfm2"}), "last", NULL, &err),
                   KERF_E_UNSUPPORTED, "needs a cache");
}

TEST(a_classifier_with_two_labels_only_embeds) {
    const char *path = tiny_encoder_write("labels", true);
    test_write_text("labels/config.json", JSON({
                        "model_type" : "bert",
                        "architectures" : ["BertForSequenceClassification"],
                        "id2label" : {"0" : "a", "1" : "b"},
                        "num_hidden_layers" : 1,
                        "hidden_size" : 24,
                        "intermediate_size" : 40,
                        "num_attention_heads" : 2,
                        "vocab_size" : 55,
                        "max_position_embeddings" : 64
                    }));
    assert_refused(open_with(path, NULL, NULL, &err), KERF_E_UNSUPPORTED, "2 labels");
    assert_ok(open_with(path, "mean", NULL, &err));
    assert_ok(try_second(TEXT("a"), OPTIONS(), &err));

    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", "qwen3");
    test_gguf_u32(&gguf, "qwen3.pooling_type", 4);
    path = test_write_gguf("yes_no.gguf", &gguf, &(test_tensor){"cls.output.weight", KERF_F32, 2, {2, 8}, NULL}, 1);
    assert_refused(open_with(path, NULL, NULL, &err), KERF_E_UNSUPPORTED, "yes or no, use the folder");

    gguf = (test_gguf){0};
    test_gguf_string(&gguf, "general.architecture", "qwen3");
    test_gguf_u32(&gguf, "qwen3.pooling_type", 9);
    path = test_write_gguf("unknown.gguf", &gguf, &(test_tensor){"output_norm.weight", KERF_F32, 1, {8}, NULL}, 1);
    assert_refused(open_with(path, NULL, NULL, &err), KERF_E_UNSUPPORTED, "pooling_type is 9");
}

TEST(a_damaged_bare_vocabulary_leaves_a_model_its_ids) {
    const char *path = tiny_encoder_write("bare", false);
    assert_int_equal(remove(test_path("bare/tokenizer.json")), 0);
    test_write_text("bare/vocab.txt", "a\n");
    assert_ok(open_with(path, NULL, NULL, &err));
    embed((kerf_input){.ids = (const int32_t[]){TINY_CLS, TINY_SEP}, .id_count = 2}, OPTIONS());
    assert_refused(try_second(TEXT("a"), OPTIONS(), &err), KERF_E_IO, "no unknown token");
}

#define MODULE(type, path) "{\"type\": \"sentence_transformers.models." type "\", \"path\": \"" path "\"}"

TEST(modules_are_in_the_digest_or_refused_by_name) {
    static const char *const files[][3] = {
        {"1_Pooling/config.json", "{\"pooling_mode\": \"cls\"}", NULL},
        {"config_sentence_transformers.json", "{}", NULL},
        {"1_Pooling/config.json", "{\"pooling_mode\": \"weightedmean\"}", "'weightedmean' is not supported"},
        {"1_Pooling/config.json", "{\"pooling_mode\": [\"cls\", \"mean\"]}", "several ways"},
        {"2_Dense/config.json", "{\"activation_function\": \"torch.nn.ReLU\"}", "'ReLU' is not supported"},
        {"config_sentence_transformers.json", "{\"truncate_dim\": \"4\"}", "'truncate_dim' must be"},
        {"modules.json", "[" MODULE("Transformer", "") "]", "no module pools"},
        {"modules.json", "[" MODULE("Transformer", "") "," MODULE("Pooling", "../x") "]", "a folder's name"},
        {"modules.json", "[" MODULE("Transformer", "") "," MODULE("Router", "1") "]", "models.Router"},
    };
    const char *digest = NULL;
    char usual[64], name[128];
    open_tiny(false);
    assert_ok(kerf_model_digest(&digest, model, &err));
    snprintf(usual, sizeof usual, "%s", digest);
    for (size_t i = 0; i < KERF_COUNT(files); i++) {
        close_all(NULL);
        const char *path = tiny_encoder_write("edited", false);
        snprintf(name, sizeof name, "edited/%s", files[i][0]);
        test_write_text(name, files[i][1]);
        kerf_error why = {0};
        const kerf_status status = open_with(path, NULL, NULL, &why);
        require(files[i][2] ? strstr(why.message, files[i][2]) != NULL : status == KERF_OK, "%zu: %s", i, why.message);
        assert_ok(kerf_model_digest(&digest, model, &err));
        assert_string_not_equal(digest, usual);
    }
}

enum { CALLERS = 4, TEXTS = 40 };
static const char alphabet[] = "a b c d e f g h i j k l m n o p q r s t u v w x y z";

static kerf_input nth_text(size_t i) { return (kerf_input){.text = alphabet + i, .size = 1 + i % 7}; }

static void *embed_many(void *result) {
    kerf_input inputs[TEXTS];
    for (size_t i = 0; i < TEXTS; i++) inputs[i] = nth_text(i);
    kerf_embed(result, engine, inputs, TEXTS, NULL, NULL);
    return NULL;
}

static bool give_up(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)user, (void)task, (void)done, (void)total;
    return false;
}

TEST(callers_take_turns) {
    open_tiny(false);
    pthread_t threads[CALLERS];
    kerf_embeddings *results[CALLERS] = {0};
    for (size_t t = 0; t < CALLERS; t++)
        assert_int_equal(pthread_create(&threads[t], NULL, embed_many, (void *)&results[t]), 0);
    assert_refused(try_second(TEXT("a"), OPTIONS(.progress = give_up), &err), KERF_E_CANCELLED, "");
    for (size_t t = 0; t < CALLERS; t++) pthread_join(threads[t], NULL);
    kerf_engine_stats stats = {.size = sizeof stats};
    kerf_engine_read_stats(&stats, engine);
    assert_true(stats.finished == CALLERS && stats.cancelled == 1 && stats.running == 0);
    for (size_t i = 0; i < TEXTS; i++) {
        const vector alone = embed(nth_text(i), OPTIONS());
        for (size_t t = 0; t < CALLERS; t++)
            assert_memory_equal(results[t]->values + i * TINY_ENCODER_WIDTH, alone.values, sizeof alone.values);
    }
    for (size_t t = 0; t < CALLERS; t++) kerf_embeddings_free(results[t]);
}

TEST(threads_give_the_same_tokens_and_the_first_error) {
    enum { COUNT = 1000 };
    static kerf_input texts[COUNT];
    open_tiny(true);
    for (size_t i = 0; i < COUNT; i++) texts[i] = (kerf_input){.text = LONG_TEXT, .size = i * 7 % sizeof LONG_TEXT};
    const kerf_embed_options options = OPTIONS(.flags = KERF_EMBED_TRUNCATE);
    kerf_input_settings how = {model, &options, TINY_ENCODER_CONTEXT, UINT32_MAX, &TEXT("a query"), .threads = 1};
    kerf_encoded_inputs alone = {0}, shared = {0}, failed = {0};
    assert_ok(kerf_inputs_encode(&alone, &how, texts, COUNT, &err));
    how.threads = 3;
    assert_ok(kerf_inputs_encode(&shared, &how, texts, COUNT, &err));
    assert_true(shared.count == COUNT && shared.ids.count == alone.ids.count);
    assert_true(shared.truncated == alone.truncated && alone.truncated > 0);
    assert_memory_equal(shared.items, alone.items, COUNT * sizeof *alone.items);
    assert_memory_equal(shared.ids.ids, alone.ids.ids, alone.ids.count * sizeof *alone.ids.ids);
    assert_memory_equal(shared.types.data, alone.types.data, alone.ids.count);
    texts[500] = texts[900] = TEXT("\xff");
    assert_refused(kerf_inputs_encode(&failed, &how, texts, COUNT, &err), KERF_E_ARGUMENT, "document 500");
    kerf_encoded_inputs_free(&alone), kerf_encoded_inputs_free(&shared), kerf_encoded_inputs_free(&failed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_ids_and_dimensions),
        cmocka_unit_test(a_long_text_is_cut_only_if_asked),
        cmocka_unit_test(a_ranking_is_sorted_and_stable),
        cmocka_unit_test(each_model_says_what_it_is_for),
        cmocka_unit_test(a_classifier_with_two_labels_only_embeds),
        cmocka_unit_test(a_damaged_bare_vocabulary_leaves_a_model_its_ids),
        cmocka_unit_test(modules_are_in_the_digest_or_refused_by_name),
        cmocka_unit_test(callers_take_turns),
        cmocka_unit_test(threads_give_the_same_tokens_and_the_first_error),
    };
    return cmocka_run_group_tests(tests, NULL, close_all);
}
