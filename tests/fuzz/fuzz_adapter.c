/* Parts: adapter_config.json, and the header of adapter_model.safetensors. With no config, the second part is a GGUF
   file. An adapter that loads must run. */
#include "base/os/file.h"
#include "fuzz/fuzz.h"
#include "support/engine_run.h"
#include "support/tiny_adapter.h"

enum { DATA_LIMIT = 1 << 16, WIDTH = 32 };

static const char *folder, *config_path, *weights_path, *gguf_path;
static kerf_engine *engine;

static void seed_peft(const char *base, tiny_adapter adapter) {
    tiny_adapter_write("seed", base, &adapter);
    const kerf_str file = fuzz_read(test_path("seed/adapter_model.safetensors"));
    uint64_t size = 0;
    memcpy(&size, file.data, sizeof size);
    fuzz_seed("%s" FUZZ_BREAK "%.*s", fuzz_read(test_path("seed/adapter_config.json")).data, (int)size,
              file.data + sizeof size);
}

static void seed_gguf(void) {
    test_gguf gguf = {0};
    test_gguf_string(&gguf, "general.architecture", "llama");
    test_gguf_string(&gguf, "general.type", "adapter");
    test_gguf_string(&gguf, "adapter.type", "lora");
    test_gguf_f32(&gguf, "adapter.lora.alpha", 2);
    const test_tensor tensors[] = {{"blk.0.attn_q.weight.lora_a", KERF_Q8_0, 2, {1, WIDTH}, NULL},
                                   {"blk.0.attn_q.weight.lora_b", KERF_F16, 2, {WIDTH, 1}, NULL}};
    const kerf_str file = fuzz_read(test_write_gguf("seed.gguf", &gguf, tensors, KERF_COUNT(tensors)));
    kerf_buffer seed = {0};
    kerf_buffer_puts(&seed, FUZZ_BREAK);
    kerf_buffer_append(&seed, file.data, file.size);
    fuzz_seed_bytes(kerf_str_in(&seed));
    kerf_buffer_free(&seed);
}

void fuzz_set_up(void) {
    static kerf_model *model;
    folder = test_path("adapter");
    config_path = test_path("adapter/adapter_config.json");
    weights_path = test_path("adapter/adapter_model.safetensors");
    gguf_path = test_path("adapter.gguf");
    const char *base = tiny_model_write(
        "base",
        &(tiny_model){
            .layers = 1, .hidden = WIDTH, .ffn = WIDTH, .heads = 2, .kv_heads = 1, .head_dim = 16, .context = 32});
    model = test_model_open(base);
    engine =
        test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_UPDATES, .chunk = 2, .max_sequences = 1});
    seed_peft(base, (tiny_adapter){.rank = 1});
    seed_peft(base, (tiny_adapter){.targets = "lm_head", .extra_config = "\"use_rslora\": true"});
    seed_peft(base,
              (tiny_adapter){
                  .targets = "q_proj",
                  .extra_config =
                      "\"r\": 9, \"rank_pattern\": {\"^model.*q_proj\": 4}, \"alpha_pattern\": {\"[qv]_proj\": 0.5}"});
    seed_peft(base,
              (tiny_adapter){.targets = "lm_head",
                             .extra = {"base_model.model.lm_head.base_layer.weight", .rank = 2, .dims = {320, WIDTH}}});
    seed_gguf();
    fuzz_words_from("src/model/adapter.c");
}

/* The header gets its length, and the bytes that it asks for. */
static void write_weights(kerf_str header) {
    uint64_t data_size = 0;
    KERF_JSON_EACH(member, test_json(header.data))
        data_size =
            KERF_MAX(data_size, kerf_json_uint64(kerf_json_at(kerf_json_get(member->value, "data_offsets"), 1)));
    const uint64_t length = header.size, start = sizeof length + length, size = start + KERF_MIN(data_size, DATA_LIMIT);
    char *file = kerf_arena_alloc(&fuzz_arena, size, 1);
    memcpy(file, &length, sizeof length);
    memcpy(file + sizeof length, header.data, header.size);
    memset(file + start, 0x3c, size - start);
    fuzz_write(weights_path, (kerf_str){file, size});
}

bool fuzz_one(kerf_str input) {
    static test_result result;
    const kerf_str config = fuzz_part(&input), weights = fuzz_part(&input);
    fuzz_write(config.size ? config_path : gguf_path, config.size ? config : weights);
    if (config.size) write_weights(weights);
    const char *path = config.size ? folder : gguf_path;
    if (kerf_engine_add_adapter(engine, "a", path, path, NULL) != KERF_OK) return false;
    const kerf_request_options options = {
        .prompt = (int32_t[]){1, 2, 3}, .prompt_count = 3, .max_tokens = 1, .adapter = "a"};
    test_collect(&result, test_submit(engine, options), KERF_FOREVER);
    require(result.error.status == KERF_OK || result.error.status == KERF_E_NUMERIC, "%s", result.error.message);
    return true;
}
