#include "fuzz/uses.h"

#include <stdlib.h>

#include "circuit/draft_head.h"
#include "support/engine_run.h"
#include "support/tiny_model.h"
#include "text/chat.h"
#include "tune/dispatch.h"

kerf_device *fuzz_cpu(void) {
    static kerf_device *device;
    if (!device) assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = "cpu", .threads = 1}, &err));
    return device;
}

static void decode(const kerf_tokenizer *tokenizer, const kerf_id_list *list) {
    kerf_detokenizer stream = {.tokenizer = tokenizer, .skip_special = list->count % 2};
    kerf_buffer text = {0};
    for (size_t i = 0; i < list->count; i++) {
        require((uint32_t)list->ids[i] < kerf_tokenizer_size(tokenizer), "%d is no token", list->ids[i]);
        kerf_detokenizer_push(&stream, list->ids[i], &text);
    }
    for (int32_t id = -1; id < 32; id++) kerf_detokenizer_push(&stream, id, &text);
    kerf_detokenizer_finish(&stream, &text);
    require(kerf_utf8_prefix(text.data, text.size) == text.size, "the decoded text is not UTF-8");
    kerf_buffer_free(&text);
}

static void encode(const kerf_tokenizer *tokenizer, kerf_str text, kerf_encode_options options) {
    kerf_id_list list = {0};
    if (kerf_tokenizer_encode(&list, tokenizer, text.data, text.size, &options, NULL) == KERF_OK)
        decode(tokenizer, &list);
    free(list.ids);
}

static void chat_with(const kerf_checkpoint *checkpoint, const kerf_tokenizer *tokenizer) {
    static const char json[] = "{\"messages\":[{\"role\":\"user\",\"content\":\" ab <s>\\u00e9\"}]}";
    kerf_chat *chat = NULL;
    if (kerf_chat_load(&chat, checkpoint, tokenizer, NULL) != KERF_OK || !chat) return;
    const kerf_json *request = test_json(json);
    kerf_prompt prompt;
    if (kerf_chat_render(&prompt, chat, request, 1, NULL) == KERF_OK)
        encode(tokenizer, kerf_str_in(&prompt.text),
               (kerf_encode_options){.plain = prompt.plain, .plain_count = prompt.plain_count});
    kerf_prompt_free(&prompt);
    kerf_chat_free(chat);
}

bool fuzz_use_tokenizer(const kerf_checkpoint *checkpoint, kerf_str text) {
    kerf_tokenizer *tokenizer = NULL;
    kerf_error err;
    if (kerf_tokenizer_load(&tokenizer, checkpoint, &err) != KERF_OK) return false;
    encode(tokenizer, text, (kerf_encode_options){.add_special = true});
    encode(tokenizer, text, (kerf_encode_options){.plain = &(kerf_range){0, text.size}, .plain_count = 1});
    chat_with(checkpoint, tokenizer);
    kerf_tokenizer_free(tokenizer);
    return true;
}

void fuzz_use_weight(const kerf_weight *weight) {
    const uint32_t count = KERF_MIN(weight->rows, 2);
    void *rows = kerf_arena_alloc(&fuzz_arena, count, kerf_dtype_row_bytes(weight->type, weight->cols));
    require(rows, "out of memory");
    kerf_error err;
    kerf_weight_read(rows, weight, 0, count, &err);
    kerf_weight_read(rows, weight, weight->rows - count, count, &err);
}

static void use_weights(const kerf_graph *graph) {
    for (uint32_t i = 0; i < graph->weight_count; i++)
        if (graph->weights[i].tensor) fuzz_use_weight(&graph->weights[i]);
}

bool fuzz_use_checkpoint(kerf_graph *out, const kerf_checkpoint *checkpoint, kerf_graph_options options) {
    kerf_error err;
    if (kerf_graph_build(out, &fuzz_arena, checkpoint, &options, &err) != KERF_OK) return false;
    use_weights(out);
    kerf_draft_head draft;
    if (kerf_draft_head_build(&draft, &fuzz_arena, checkpoint, out, &options, &err) == KERF_OK)
        use_weights(&draft.head);
    return true;
}

bool fuzz_use_graph(const kerf_graph *graph, const kerf_rules *rules) {
    static const kerf_run run = {.k = 4, .n = 2};
    static const struct {
        kerf_section section;
        kerf_mode mode;
        uint32_t rows;
    } steps[] = {{KERF_BODY, KERF_MODE_DECODE, 1},
                 {KERF_BODY, KERF_MODE_VERIFY_BATCH, 8},
                 {KERF_EPILOGUE, KERF_MODE_PREFILL, 300}};
    kerf_device *device = fuzz_cpu();
    kerf_graph lowered;
    kerf_error err;
    if (kerf_graph_lower(&lowered, &fuzz_arena, graph, &device->target.arithmetic, &err) != KERF_OK) return false;
    const kerf_planner planner = {.graph = &lowered,
                                  .rules = rules,
                                  .target = &device->target,
                                  .policy = {.kv_type = KERF_F16},
                                  .picker = kerf_estimating_picker(device),
                                  .runs = &run,
                                  .run_count = 1};
    for (size_t i = 0; i < KERF_COUNT(steps); i++) {
        kerf_plan plan;
        uint32_t least = 0, most = 0;
        kerf_plan_bucket(&least, &most, rules, steps[i].rows, 512);
        if (kerf_plan_build(&plan, &fuzz_arena, &planner, steps[i].section, steps[i].mode, least, most, &err) !=
            KERF_OK)
            return false;
    }
    return true;
}

bool fuzz_use_model(const char *path, kerf_engine_options options) {
    static const int32_t prompt[] = {0, 0};
    static test_result result;
    const kerf_sampling sampling = {.size = sizeof sampling, .seed = 1};
    const kerf_request_options asked = {.size = sizeof asked,
                                        .prompt = prompt,
                                        .prompt_count = 2,
                                        .max_tokens = options.draft ? 4 : 2,
                                        .sampling = &sampling};
    options.size = sizeof options, options.device = "cpu";
    options.threads = options.max_sequences = 1, options.chunk = 2, options.context = 8, options.kv_bytes = 1 << 20;
    kerf_model *model = NULL;
    kerf_engine *engine = NULL;
    kerf_request *request = NULL;
    kerf_error err;
    require(path[0] == '/', "%s could be a name on the hub", path);
    if (kerf_model_open(&model, path, NULL, &err) == KERF_OK &&
        kerf_engine_open(&engine, model, &options, &err) == KERF_OK &&
        kerf_request_submit(&request, engine, &asked, &err) == KERF_OK)
        test_collect(&result, request, KERF_FOREVER);
    kerf_engine_free(engine);
    kerf_model_free(model);
    return request && result.error.status == KERF_OK;
}

kerf_str fuzz_tiny_config(const char *circuit_path) {
    const char *name = strrchr(circuit_path, '/') + 1, *family = kerf_arena_text(&fuzz_arena, name, strcspn(name, "."));
    const tiny_model shape = {.family = family,
                              .layers = 2,
                              .hidden = 32,
                              .ffn = 32,
                              .heads = 2,
                              .kv_heads = 1,
                              .head_dim = 16,
                              .vocabulary = 8,
                              .context = 32,
                              .window = strstr(family, "gemma") ? 8 : 0,
                              .experts = strstr(family, "_moe") || strstr(family, "mixtral") ? 2 : 0,
                              .top_k = 2,
                              .key_heads = 1,
                              .value_heads = 1};
    tiny_model_write("tiny", &shape);
    return fuzz_read(test_path("tiny/config.json"));
}
