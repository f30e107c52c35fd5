#include "support/tiny_encoder.h"

#include <stdio.h>

#include "base/arena.h"
#include "support/model_files.h"
#include "support/test.h"

enum { HIDDEN = 24, FFN = 40, VOCABULARY = TINY_LETTER_A + 2 * 26, POSITIONS = 64 };

typedef struct {
    kerf_arena arena;
    const char *folder;
    test_tensor tensors[32];
    size_t count;
} writer;

/* The text has ' for ". */
static void write_json(writer *w, const char *name, const char *text) {
    char *json = kerf_arena_printf(&w->arena, "%s", text);
    for (char *quote = json; (quote = strchr(quote, '\''));) *quote = '"';
    test_write_text(kerf_arena_printf(&w->arena, "%s/%s", w->folder, name), json);
}

static void add(writer *w, const char *name, const char *suffix, uint64_t rows, uint64_t cols) {
    w->tensors[w->count++] =
        (test_tensor){kerf_arena_printf(&w->arena, "%s.%s", name, suffix), KERF_F32, cols ? 2 : 1, {rows, cols}, NULL};
}

static void add_linear(writer *w, const char *name, uint64_t rows, uint64_t cols) {
    add(w, name, "weight", rows, cols);
    add(w, name, "bias", rows, 0);
}

static void write_tensors(writer *w, const char *name) {
    test_write_safetensors(kerf_arena_printf(&w->arena, "%s/%s", w->folder, name), w->tensors, w->count);
    w->count = 0;
}

static void write_tokenizer(writer *w) {
    const char *vocab = "'[UNK]':0,'[CLS]':1,'[SEP]':2";
    for (int i = 0; i < 26; i++)
        vocab = kerf_arena_printf(&w->arena, "%s,'%c':%d,'##%c':%d", vocab, 'a' + i, TINY_LETTER_A + i, 'a' + i,
                                  TINY_LETTER_A + 26 + i);
    write_json(w, "tokenizer.json",
               kerf_arena_printf(&w->arena,
                                 "{'normalizer':{'type':'BertNormalizer'},'pre_tokenizer':{'type':'BertPreTokenizer'},"
                                 "'post_processor':{'type':'BertProcessing','cls':['[CLS]',1],'sep':['[SEP]',2]},"
                                 "'model':{'type':'WordPiece','unk_token':'[UNK]','continuing_subword_prefix':'##',"
                                 "'max_input_chars_per_word':100,'vocab':{%s}}}",
                                 vocab));
    write_json(w, "tokenizer_config.json", "{'model_max_length':40,'cls_token':'[CLS]','sep_token':'[SEP]'}");
}

static void write_modules(writer *w) {
    write_json(w, "modules.json",
               "[{'path':'','type':'sentence_transformers.models.Transformer'},"
               "{'path':'1_Pooling','type':'sentence_transformers.models.Pooling'},"
               "{'path':'2_Dense','type':'sentence_transformers.models.Dense'},"
               "{'path':'3_Normalize','type':'sentence_transformers.models.Normalize'}]");
    write_json(w, "config_sentence_transformers.json", "{'prompts':{'query':'q '}}");
    write_json(w, "1_Pooling/config.json", "{'pooling_mode_mean_tokens':true,'pooling_mode_cls_token':false}");
    write_json(w, "2_Dense/config.json", "{'activation_function':'torch.nn.modules.activation.Tanh'}");
    add_linear(w, "linear", TINY_ENCODER_WIDTH, HIDDEN);
    write_tensors(w, "2_Dense/model.safetensors");
}

const char *tiny_encoder_write(const char *name, bool reranks) {
    writer w = {.folder = name};
    write_json(
        &w, "config.json",
        kerf_arena_printf(&w.arena,
                          "{'model_type':'bert','architectures':['Bert%s'],'num_hidden_layers':1,'hidden_size':%d,"
                          "'intermediate_size':%d,'num_attention_heads':2,'vocab_size':%d,"
                          "'max_position_embeddings':%d}",
                          reranks ? "ForSequenceClassification" : "Model", HIDDEN, FFN, VOCABULARY, POSITIONS));
    add(&w, "embeddings.word_embeddings", "weight", VOCABULARY, HIDDEN);
    add(&w, "embeddings.token_type_embeddings", "weight", 2, HIDDEN);
    add(&w, "embeddings.position_embeddings", "weight", POSITIONS, HIDDEN);
    add_linear(&w, "embeddings.LayerNorm", HIDDEN, 0);
    add_linear(&w, "encoder.layer.0.attention.self.query", HIDDEN, HIDDEN);
    add_linear(&w, "encoder.layer.0.attention.self.key", HIDDEN, HIDDEN);
    add_linear(&w, "encoder.layer.0.attention.self.value", HIDDEN, HIDDEN);
    add_linear(&w, "encoder.layer.0.attention.output.dense", HIDDEN, HIDDEN);
    add_linear(&w, "encoder.layer.0.attention.output.LayerNorm", HIDDEN, 0);
    add_linear(&w, "encoder.layer.0.intermediate.dense", FFN, HIDDEN);
    add_linear(&w, "encoder.layer.0.output.dense", HIDDEN, FFN);
    add_linear(&w, "encoder.layer.0.output.LayerNorm", HIDDEN, 0);
    add_linear(&w, "pooler.dense", HIDDEN, HIDDEN);
    if (reranks) add_linear(&w, "classifier", 1, HIDDEN);
    write_tensors(&w, "model.safetensors");
    write_tokenizer(&w);
    if (!reranks) write_modules(&w);
    kerf_arena_free(&w.arena);
    return test_path("%s", name);
}
