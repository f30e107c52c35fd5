/* The input is a GGUF file. Unless its size is odd, zeros follow it as the tensors' bytes. */
#include "fuzz/ranges.h"
#include "fuzz/uses.h"
#include "support/model_files.h"

#define KEY(name) "tokenizer.ggml." name

enum { DATA_SIZE = 1 << 15 };

static const char *path;

/* The first are a dense model's alone, and the last a routed one's. */
enum { DENSE_ONLY = 4, ROUTED_ONLY = 6 };
#define TENSOR(name, type, rank, ...) {name ".weight", KERF_##type, rank, {__VA_ARGS__}, NULL}
static const test_tensor tensors[] = {
    TENSOR("blk.0.ffn_gate", Q5_1, 2, 32, 32),       TENSOR("blk.0.ffn_up", IQ4_NL, 2, 32, 32),
    TENSOR("blk.0.ffn_down", F16, 2, 32, 32),        TENSOR("output", Q8_0, 2, 10, 32),
    TENSOR("token_embd", Q8_0, 2, 10, 32),           TENSOR("output_norm", F32, 1, 32),
    TENSOR("blk.0.attn_norm", F16, 1, 32),           TENSOR("blk.0.attn_q", Q4_0, 2, 32, 32),
    TENSOR("blk.0.attn_k", Q4_1, 2, 32, 32),         TENSOR("blk.0.attn_v", Q5_0, 2, 32, 32),
    TENSOR("blk.0.attn_output", BF16, 2, 32, 32),    TENSOR("blk.0.ffn_norm", F32, 1, 32),
    TENSOR("blk.0.attn_q_norm", F32, 1, 16),         TENSOR("blk.0.attn_k_norm", F32, 1, 16),
    TENSOR("blk.0.ffn_gate_inp", F32, 2, 2, 32),     TENSOR("blk.0.ffn_gate_exps", Q4_0, 3, 2, 32, 32),
    TENSOR("blk.0.ffn_up_exps", Q4_0, 3, 2, 32, 32), TENSOR("blk.0.ffn_down_exps", Q8_0, 3, 2, 32, 32),
};

static void add_tokenizer(test_gguf *gguf, const char *model) {
    static const char *const tokens[] = {"<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "ab", "Ġ", "<x>"};
    static const int32_t types[] = {2, 3, 3, 6, 1, 1, 1, 1, 5, 4};
    static const float scores[] = {0, 0, 0, 0, -9, -9, -9, -2, -1, 1};
    test_gguf_string(gguf, KEY("model"), model);
    test_gguf_string(gguf, KEY("pre"), "gpt-2");
    test_gguf_strings(gguf, KEY("tokens"), tokens, KERF_COUNT(tokens));
    test_gguf_i32s(gguf, KEY("token_type"), types, KERF_COUNT(types));
    test_gguf_f32s(gguf, KEY("scores"), scores, KERF_COUNT(scores));
    test_gguf_strings(gguf, KEY("merges"), (const char *const[]){"a b"}, 1);
    test_gguf_u32(gguf, KEY("eos_token_id"), 2);
    test_gguf_bool(gguf, KEY("add_eos_token"), true);
    test_gguf_string(gguf, "tokenizer.chat_template", "<s>{{ messages[0].content }}");
}

static void seed_header(test_gguf *gguf, const test_tensor *listed, size_t count) {
    size_t size = 24 + gguf->bytes.size + (gguf->alignment ? 64 : 0);
    for (size_t i = 0; i < count; i++) size += 24 + strlen(listed[i].name) + 8 * (size_t)listed[i].rank;
    const kerf_str file = fuzz_read(test_write_gguf("seed.gguf", gguf, listed, count));
    fuzz_seed_bytes(kerf_str_cut(file, 0, KERF_MIN(size + size % 2, file.size)));
}

static void seed_model(const char *architecture, const char *tokenizer, uint32_t experts) {
    static const char *const keys[] = {"block_count",
                                       "context_length",
                                       "embedding_length",
                                       "feed_forward_length",
                                       "expert_feed_forward_length",
                                       "attention.head_count",
                                       "attention.key_length",
                                       "expert_count",
                                       "expert_used_count"};
    const uint32_t values[] = {1, 64, 32, 32, 32, 2, 16, experts, experts};
    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", architecture);
    for (size_t i = 0; i < KERF_COUNT(keys); i++)
        test_gguf_u32(&gguf, kerf_arena_printf(&fuzz_arena, "%s.%s", architecture, keys[i]), values[i]);
    test_gguf_f32(&gguf, kerf_arena_printf(&fuzz_arena, "%s.attention.layer_norm_rms_epsilon", architecture), 1e-5F);
    add_tokenizer(&gguf, tokenizer);
    seed_header(&gguf, experts ? &tensors[DENSE_ONLY] : tensors,
                KERF_COUNT(tensors) - (experts ? DENSE_ONLY : ROUTED_ONLY));
}

void fuzz_set_up(void) {
    path = test_path("model/m.gguf");
    seed_model("llama", "llama", 0);
    seed_model("qwen3moe", "gpt2", 2);
    for (kerf_dtype type = KERF_Q2_K; kerf_dtypes[type].gguf_id < KERF_OWN_ID; type++) {
        test_gguf gguf = {.alignment = 8};
        test_gguf_string(&gguf, "general.architecture", "llama");
        test_gguf_u32(&gguf, "split.count", 1);
        test_gguf_i32s(&gguf, "list", (const int32_t[]){1, 2}, 2);
        if (type == KERF_Q2_K) add_tokenizer(&gguf, "gemma4");
        seed_header(&gguf, &(test_tensor){"t", type, 2, {2, 256}, NULL}, 1);
    }
    fuzz_words_from("src/{checkpoint/gguf*.c,checkpoint/packed/link.c,text/tokenizer/load/gguf.c}");
}

/* A long string goes before the other keys, so that the first range ends somewhere within the input. */
static void open_by_range(kerf_str input, size_t size) {
    enum { KEY_COUNT_AT = 16, HEAD_SIZE = 24 };
    static const char entry[] = "\3\0\0\0\0\0\0\0pad\10\0\0\0";
    if (input.size < HEAD_SIZE) return;
    uint64_t keys = 0, mix = 0;
    for (size_t i = 0; i < input.size; i++) mix = kerf_mix64(mix + (uint8_t)input.data[i]);
    const uint64_t length = KERF_REMOTE_FIRST_BYTES - mix % KERF_MIN(input.size, KERF_REMOTE_FIRST_BYTES);
    const size_t added = sizeof entry - 1 + sizeof length + length;
    char *file = kerf_arena_alloc(&fuzz_arena, size + added, 1);
    require(file, "out of memory");
    memset(file, 'x', HEAD_SIZE + added);
    memcpy(file, input.data, HEAD_SIZE);
    memcpy(&keys, file + KEY_COUNT_AT, sizeof keys);
    memcpy(file + KEY_COUNT_AT, &(uint64_t){keys + 1}, sizeof keys);
    memcpy(mempcpy(file + HEAD_SIZE, entry, sizeof entry - 1), &length, sizeof length);
    memcpy(file + HEAD_SIZE + added, input.data + HEAD_SIZE, input.size - HEAD_SIZE);
    fuzz_write(path, (kerf_str){file, size + added});
    fuzz_require_same_by_range(path);
}

bool fuzz_one(kerf_str input) {
    const size_t size = input.size + (input.size % 2 ? 0 : DATA_SIZE);
    open_by_range(input, size);
    fuzz_write(path, (kerf_str){memcpy(kerf_arena_alloc(&fuzz_arena, size, 1), input.data, input.size), size});
    kerf_checkpoint *checkpoint = NULL;
    kerf_error err;
    if (kerf_checkpoint_open(&checkpoint, path, &err) != KERF_OK) return false;
    for (const kerf_tensor *t = checkpoint->tensors; t != checkpoint->tensors + checkpoint->tensor_count; t++)
        if (t->rank == 2 && t->dims[0] <= size && t->dims[1] <= size)
            fuzz_use_weight(&(kerf_weight){.name = t->name,
                                           .type = size % 4 ? KERF_F32 : t->type,
                                           .rows = (uint32_t)t->dims[0],
                                           .cols = (uint32_t)t->dims[1],
                                           .tensor = t});
    fuzz_use_tokenizer(checkpoint, kerf_str_of("ab a\n<s> é<x>b"));
    kerf_graph graph;
    fuzz_use_checkpoint(&graph, checkpoint, (kerf_graph_options){0});
    kerf_checkpoint_free(checkpoint);
    return true;
}
