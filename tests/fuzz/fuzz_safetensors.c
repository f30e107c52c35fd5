/* Parts: config.json, the shard index, and two shards. With no index, the first shard is the whole model. */
#include "checkpoint/packed/packing.h"
#include "fuzz/ranges.h"
#include "fuzz/uses.h"
#include "support/tiny_model.h"

enum { DATA_LIMIT = 1 << 18 };

static const char *folder, *config_path, *index_path, *single_path, *shard_paths[2];

static void seed_model(tiny_model shape) {
    shape.layers = KERF_MAX(shape.layers, 1);
    shape.top_k = shape.kv_heads = 1, shape.heads = 2, shape.head_dim = 16;
    shape.hidden = shape.ffn = shape.vocabulary = shape.context = 32;
    tiny_model_write("seed", &shape);
    const kerf_str file = fuzz_read(test_path("seed/model.safetensors"));
    uint64_t size = 0;
    memcpy(&size, file.data, sizeof size);
    fuzz_seed("%s" FUZZ_BREAK FUZZ_BREAK "%.*s", fuzz_read(test_path("seed/config.json")).data, (int)size,
              file.data + sizeof size);
}

static void seed_packed(const char *settings, const char *header) {
    fuzz_seed("{\"quantization_config\": %s}" FUZZ_BREAK FUZZ_BREAK "%s", settings, header);
}

void fuzz_set_up(void) {
    folder = test_path("model");
    config_path = test_path("model/config.json");
    index_path = test_path("model/model.safetensors.index.json");
    single_path = test_path("model/model.safetensors");
    shard_paths[0] = test_path("model/a"), shard_paths[1] = test_path("model/b");
    seed_model((tiny_model){.family = "llama", .type = KERF_BF16, .copied_head = true});
    seed_model((tiny_model){.family = "gpt2", .type = KERF_F16, .tied = true});
    seed_model((tiny_model){.family = "mixtral", .experts = 2});
    seed_model((tiny_model){.family = "qwen3_moe", .experts = 2, .fused_experts = true});
    seed_model((tiny_model){.family = "qwen3_5", .layers = 2, .key_heads = 1, .value_heads = 1, .draft_head = true});
    /* clang-format off */
    fuzz_seed(JSON({"quantization_config": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [2, 32]}})
              FUZZ_BREAK JSON({"weight_map": {"w": "a", "w_scale_inv": "b", "e": "a", "e_scale_inv": "b"}})
              FUZZ_BREAK JSON({"w": {"dtype": "F8_E4M3", "shape": [3, 64], "data_offsets": [0, 192]},
                               "e": {"dtype": "F8_E4M3", "shape": [2, 1, 32], "data_offsets": [192, 256]}})
              FUZZ_BREAK JSON({"w_scale_inv": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]},
                               "e_scale_inv": {"dtype": "BF16", "shape": [2, 1, 1], "data_offsets": [16, 20]}}));
    seed_packed(JSON({"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": false, "sym": true}),
                JSON({"m.qweight": {"dtype": "I32", "shape": [4, 8], "data_offsets": [0, 128]},
                      "m.qzeros": {"dtype": "I32", "shape": [1, 1], "data_offsets": [128, 132]},
                      "m.scales": {"dtype": "F16", "shape": [1, 8], "data_offsets": [132, 148]}}));
    seed_packed(JSON({"quant_method": "gptq", "bits": 8, "group_size": 32, "desc_act": true, "dynamic": {"-:a": {}}}),
                JSON({"m.qweight": {"dtype": "I32", "shape": [16, 4], "data_offsets": [0, 256]},
                      "m.qzeros": {"dtype": "I32", "shape": [2, 1], "data_offsets": [256, 264]},
                      "m.scales": {"dtype": "F16", "shape": [2, 4], "data_offsets": [264, 280]},
                      "m.g_idx": {"dtype": "I32", "shape": [64], "data_offsets": [280, 536]}}));
    seed_packed(JSON({"quant_method": "awq", "bits": 4, "group_size": -1, "version": "gemm"}),
                JSON({"m.qweight": {"dtype": "I32", "shape": [32, 1], "data_offsets": [0, 128]},
                      "m.qzeros": {"dtype": "I32", "shape": [1, 1], "data_offsets": [128, 132]},
                      "m.scales": {"dtype": "BF16", "shape": [1, 8], "data_offsets": [132, 148]}}));
    seed_packed(JSON({"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {
                      "a": {"weights": {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": false}},
                      "b": {"weights": {"num_bits": 8, "type": "int", "strategy": "channel"}}}}),
                JSON({"m.weight_packed": {"dtype": "I32", "shape": [3, 8], "data_offsets": [0, 96]},
                      "m.weight_scale": {"dtype": "F16", "shape": [3, 2], "data_offsets": [96, 108]},
                      "m.weight_zero_point": {"dtype": "I32", "shape": [1, 2], "data_offsets": [108, 116]},
                      "n.weight": {"dtype": "I8", "shape": [2, 32], "data_offsets": [116, 180]},
                      "n.weight_scale": {"dtype": "F32", "shape": [2, 1], "data_offsets": [180, 188]}}));
    seed_packed(JSON({"quant_method": "modelopt", "quant_algo": "NVFP4"}),
                JSON({"m.weight_scale": {"dtype": "F8_E4M3", "shape": [1, 4], "data_offsets": [0, 4]},
                      "m.weight": {"dtype": "U8", "shape": [1, 32], "data_offsets": [4, 36]},
                      "m.weight_scale_2": {"dtype": "F32", "shape": [], "data_offsets": [36, 40]}}));
    seed_packed(JSON({"quant_method": "mxfp4"}),
                JSON({"e_blocks": {"dtype": "U8", "shape": [2, 2, 1, 16], "data_offsets": [0, 64]},
                      "e_scales": {"dtype": "U8", "shape": [2, 2, 1], "data_offsets": [64, 68]}}));
    /* clang-format on */
    fuzz_seed_bytes(kerf_str_of("{}" FUZZ_BREAK FUZZ_BREAK "\2\1\1\1\1\1\1\1{}"));
    fuzz_words_from("src/checkpoint/{safetensors.c,packed/link.c,packed/settings.c,dtype.h}");
}

static size_t data_size(kerf_str header) {
    const kerf_json *tensors = test_json(header.data);
    uint64_t size = 0;
    if (kerf_json_is(tensors, KERF_JSON_OBJECT)) {
        KERF_JSON_EACH(member, tensors) {
            const kerf_json *range = kerf_json_get(kerf_json_get(tensors, member->key), "data_offsets");
            if (member->value && kerf_json_is(range, KERF_JSON_ARRAY))
                size = KERF_MAX(size, kerf_json_uint64(kerf_json_at(range, 1)));
        }
    }
    return KERF_MIN(size, DATA_LIMIT);
}

/* A bare header gets its length and the bytes that it asks for. Anything else is the file itself. */
static void write_shard(const char *path, kerf_str part) {
    if (part.data[0] == '{') {
        const uint64_t length = part.size, start = sizeof length + length, size = start + data_size(part);
        char *file = kerf_arena_alloc(&fuzz_arena, size, 1);
        memcpy(file, &length, sizeof length);
        memcpy(file + sizeof length, part.data, part.size);
        for (size_t i = start; i < KERF_MIN(size, start + 256); i++) file[i] = (char)(i * 37);
        part = (kerf_str){file, size};
    }
    fuzz_write(path, part);
}

/* As the matrix that its shape gives, both ways round; and a packed one in its own types. */
static void read_tensor(const kerf_tensor *tensor) {
    uint64_t rows = 1;
    for (uint32_t i = 0; i + 1 < tensor->rank; i++) rows *= tensor->dims[i];
    const uint64_t cols = tensor->rank ? tensor->dims[tensor->rank - 1] : 1;
    if (rows > DATA_LIMIT || cols > DATA_LIMIT) return;
    kerf_weight weight = {.name = tensor->name, .rows = (uint32_t)rows, .cols = (uint32_t)cols, .tensor = tensor};
    fuzz_use_weight(&weight);
    weight.type = tensor->type;
    if (tensor->packing) fuzz_use_weight(&weight);
    weight.rows = (uint32_t)cols, weight.cols = (uint32_t)rows, weight.transposed = true;
    fuzz_use_weight(&weight);
}

bool fuzz_one(kerf_str input) {
    fuzz_write(config_path, fuzz_part(&input));
    const kerf_str index = fuzz_part(&input);
    fuzz_write(index_path, index);
    fuzz_write(index.size ? single_path : shard_paths[0], kerf_str_of(""));
    write_shard(index.size ? shard_paths[0] : single_path, fuzz_part(&input));
    write_shard(shard_paths[1], fuzz_part(&input));
    fuzz_require_same_by_range(folder);
    kerf_checkpoint *checkpoint = NULL;
    kerf_error err;
    if (kerf_checkpoint_open(&checkpoint, folder, &err) != KERF_OK) return false;
    bool has_packed = false;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        read_tensor(&checkpoint->tensors[i]);
        has_packed |= checkpoint->tensors[i].packing != NULL;
    }
    kerf_graph graph;
    const bool builds = fuzz_use_checkpoint(
        &graph, checkpoint, (kerf_graph_options){.quant = checkpoint->tensor_count % 2 ? "q4_0" : NULL});
    kerf_checkpoint_free(checkpoint);
    return builds || has_packed;
}
