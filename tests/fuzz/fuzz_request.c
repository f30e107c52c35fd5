/* Parts: a method, a path and headers, a line each; a body; and the model's reply. No socket is opened: the server's
   callbacks are called as libmicrohttpd would call them, and its calls of that library end here. */
#include <stdlib.h>

#include "engine/engine.h"
#include "fuzz/fuzz.h"
#include "server/http/exchange.h"
#include "support/engine_run.h"
#include "support/tiny_encoder.h"
#include "support/tiny_tokenizer.h"

enum { VOCABULARY = 384, MOST_ROWS = 600 };

static srv_server server;
static kerf_engine *engine;
static srv_model *models[KERF_TASK_RERANK + 1]; /* the server's one model is that of the path's task */
static kerf_device_ops scripted_ops;
static struct {
    const char *headers, *script;
    size_t rows;
    unsigned status;
    bool is_json, is_json_lines;
    kerf_buffer reply;
    MHD_ContentReaderCallback read;
    void *reader;
} exchange;

static kerf_status skip_step(kerf_device *device, const kerf_program *program, const kerf_step *step,
                             kerf_group_range range, kerf_error *err) {
    (void)device, (void)program, (void)step, (void)range, (void)err;
    return KERF_OK;
}

/* Bytes 1 to 4 of the script stand for the marks of reasoning and of calls. A long reply ends in a shutdown. */
static const void *read_script(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    (void)device, (void)program, (void)node, (void)row;
    static float logits[VOCABULARY];
    const uint8_t byte = (uint8_t)*exchange.script;
    exchange.script += byte != 0;
    memset(logits, 0, sizeof logits);
    logits[byte == 0 ? TINY_IM_END : byte <= 4 ? TINY_THINK + byte - 1 : byte] = 100;
    server.aborting = ++exchange.rows > MOST_ROWS;
    return logits;
}

static const char *look_up(struct MHD_Connection *connection, enum MHD_ValueKind kind, const char *name) {
    (void)connection, (void)kind;
    const char *key = kerf_arena_printf(&fuzz_arena, "\n%s: ", name), *at = strstr(exchange.headers, key);
    return at ? kerf_arena_text(&fuzz_arena, at + strlen(key), strcspn(at + strlen(key), "\n")) : NULL;
}

static const union MHD_ConnectionInfo *describe(struct MHD_Connection *connection, enum MHD_ConnectionInfoType type,
                                                ...) {
    (void)connection, (void)type;
    static const union MHD_ConnectionInfo none = {.connect_fd = -1};
    return &none;
}

static enum MHD_Result set_option(struct MHD_Connection *connection, enum MHD_CONNECTION_OPTION option, ...) {
    (void)connection, (void)option;
    return MHD_YES;
}

static struct MHD_Response *from_buffer(size_t size, void *bytes, enum MHD_ResponseMemoryMode mode) {
    (void)mode;
    kerf_buffer_append(&exchange.reply, bytes, size);
    return (struct MHD_Response *)&exchange;
}

static struct MHD_Response *from_callback(uint64_t size, size_t block, MHD_ContentReaderCallback read, void *reader,
                                          MHD_ContentReaderFreeCallback release) {
    (void)size, (void)block, (void)release;
    exchange.read = read, exchange.reader = reader;
    return (struct MHD_Response *)&exchange;
}

static enum MHD_Result add_header(struct MHD_Response *response, const char *name, const char *value) {
    (void)response, (void)name;
    exchange.is_json |= strcmp(name, "Content-Type") == 0 && strcmp(value, "application/json") == 0;
    exchange.is_json_lines |= strcmp(name, "Content-Type") == 0 && strcmp(value, "application/x-ndjson") == 0;
    return MHD_YES;
}

static enum MHD_Result queue(struct MHD_Connection *connection, unsigned status, struct MHD_Response *response) {
    (void)connection, (void)response;
    exchange.status = status;
    return MHD_YES;
}

static void destroy(struct MHD_Response *response) { (void)response; }

static void add_model(const kerf_model *model, kerf_engine *its_engine) {
    server.models.first = NULL;
    assert_ok(srv_models_fix(&server.models, "tiny", model, its_engine, &err));
    models[kerf_model_describe(model)->task] = server.models.first;
}

static void add_encoder(const char *name, bool reranks) {
    const kerf_model *model = test_model_open(tiny_encoder_write(name, reranks));
    add_model(model, test_engine_open(model, (kerf_engine_options){.device = "cpu", .threads = 1}));
}

static void open_server(void) {
    static const char *const none[] = {NULL};
    const kerf_model *model = test_structured_model(
        "{% if tools %}<tool_call>\"arguments\":{{ tools | length }}{% endif %}{% for m in messages %}<|im_start|>"
        "{{ m.role }}{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
        "{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}"
        "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}{% endfor %}");
    engine = test_engine_open(
        model, (kerf_engine_options){.device = "cpu", .threads = 1, .context = 512, .kv_bytes = 1 << 20});
    kerf_device *device = engine->executor->head->device;
    scripted_ops = *device->ops;
    scripted_ops.submit = skip_step, scripted_ops.read = read_script;
    device->ops = &scripted_ops;
    server.is_loopback = true;
    srv_models_init(&server.models);
    add_model(model, engine);
    add_encoder("embedder", false);
    add_encoder("reranker", true);
    server.budget.half = 64 << 20;
    server.config = (srv_config){.host = "localhost",
                                 .origins = none,
                                 .hosts = none,
                                 .template_time = 1,
                                 .api_keys = none,
                                 .keep_alive_ms = 60000,
                                 .body_limit = 1 << 16};
    server.mhd = (srv_mhd){.lookup_connection_value = look_up,
                           .get_connection_info = describe,
                           .set_connection_option = set_option,
                           .create_response_from_buffer = from_buffer,
                           .create_response_from_callback = from_callback,
                           .add_response_header = add_header,
                           .queue_response = queue,
                           .destroy_response = destroy};
}

/* clang-format off */
static const char *const requests[][2] = {
    {"POST\n/v1/chat/completions", JSON("messages": [{"role": "system", "content": [{"type": "text", "text": "s"}]},
        {"role": "assistant", "reasoning_content": "r", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "c", "content": "2"}], "tool_choice": "auto", "parallel_tool_calls": true,
        "logprobs": true, "top_logprobs": 2, "tools": [{"type": "function", "function": {"name": "f", "parameters":
        {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}}}])},
    {"POST\n/v1/chat/completions", JSON("messages": [{"role": "user", "content": "u"}], "max_tokens": 9, "n": 2,
        "stream_options": {"include_usage": true}, "chat_template_kwargs": {"k": 1}, "reasoning_effort": "none",
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema":
        {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}}})},
    {"POST\n/v1/chat/completions", JSON("continue_final_message": true, "messages": [{"role": "user", "content": "u"},
        {"role": "system", "content": "s"}, {"role": "assistant", "content": [{"type": "text", "text": "a"}]}])},
    {"POST\n/v1/completions", JSON("prompt": ["a", "b"], "echo": true, "logprobs": 2, "stop": ["ok"], "max_tokens": 8)},
    {"POST\n/v1/completions", JSON("prompt": [[1, 2]], "temperature": 0.5, "top_p": 0.9, "top_k": 4, "min_p": 0.1,
        "logit_bias": {"5": -3}, "presence_penalty": 1, "frequency_penalty": 1, "repetition_penalty": 2, "prompt_logprobs": 1)},
    {"POST\n/v1/responses", JSON("instructions": "s", "reasoning": {"effort": "low"}, "text": {"format": {"type": "text"}},
        "input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "u"}]},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "r"}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "2"}],
        "tools": [{"type": "function", "name": "f", "parameters":
        {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}}])},
    {"POST\n/v1/messages\nAnthropic-Version: 1", JSON("max_tokens": 64, "system": "s", "thinking": {"type": "enabled"},
        "stop_sequences": ["x"], "tool_choice": {"type": "auto"}, "messages": [{"role": "assistant", "content": [
        {"type": "thinking", "thinking": "r"}, {"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "2"}]}],
        "tools": [{"name": "f", "input_schema":
        {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}}])},
    {"POST\n/api/chat", JSON("model": "tiny:latest", "think": true, "keep_alive": "1h30m", "logprobs": true, "messages": [
        {"role": "user", "content": "u", "images": ["aa"]}, {"role": "assistant", "thinking": "r", "tool_calls": [
        {"function": {"name": "f", "arguments": {"a": 1}}}]}, {"role": "tool", "tool_name": "f", "content": "2"},
        {"role": "user", "content": "u"}], "options": {"num_predict": 64, "repeat_penalty": 1.1, "stop": ["x"], "num_ctx": 9},
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}])},
    {"POST\n/api/generate", JSON("prompt": "u", "system": "s", "context": [1, 2], "options": {"num_predict": 9},
        "format": {"type": "object", "properties": {"a": {"enum": [1, 2]}}})},
    {"POST\n/api/generate", JSON("prompt": "u", "raw": true, "suffix": "", "format": "json", "options": {"num_predict": 9})},
    {"POST\n/api/generate", JSON("keep_alive": 0)},
    {"POST\n/api/embed", JSON("input": ["a b", "c"], "truncate": false, "dimensions": 4, "keep_alive": -1, "options": {"k": 1})},
    {"POST\n/api/embeddings", JSON("prompt": "a b")},
    {"POST\n/v1/embeddings", JSON("input": [[1, 3, 2], "a"], "encoding_format": "base64", "truncate_prompt_tokens": 4)},
    {"POST\n/v1/rerank", JSON("query": "a", "documents": ["b", {"text": "c"}], "top_n": 1)},
    {"POST\n/api/show", JSON("name": "tiny")},
    {"POST\n/markdown", JSON("text": "# a\n\n[b][c] <i> **d**\n\n[c]: e\n\n|f|\n|-|\n")},
    {"GET\n/api/tags", JSON("k": 1)},
    {"GET\n/api/ps", JSON("k": 1)},
    {"GET\n/api/version", JSON("k": 1)},
    {"POST\n/v1/messages/count_tokens", JSON("messages": [{"role": "user", "content": "u"}])},
    {"POST\n/tokenize\nContent-Length: 9\nContent-Encoding: identity", JSON("prompt": "é<think>", "add_special_tokens": true)},
    {"POST\n/detokenize", JSON("tokens": [1, 200, 262])},
    {"GET\n/v1/models/tiny\nHost: [::1]:80\nOrigin: http://[::1]:80", JSON("k": 1)},
    {"GET\n/v1/models", JSON("k": 1)},
    {"GET\n/chat.js", JSON("k": 1)},
    {"GET\n/metrics", JSON("k": 1)},
    {"HEAD\n/health", JSON("k": 1)},
    {"OPTIONS\n/\nHost: localhost\nOrigin: http://localhost", JSON("k": 1)},
};
/* clang-format on */

void fuzz_set_up(void) {
    open_server();
    for (size_t i = 0; i < 2 * KERF_COUNT(requests); i++)
        fuzz_seed("%s" FUZZ_BREAK "{\"seed\": 1, \"stream\": %s, %s}" FUZZ_BREAK
                  "\1h\2ok é\3{\"name\": \"f\", \"arguments\": {\"a\": 1}}\4",
                  requests[i / 2][0], i % 2 ? "true" : "false", requests[i / 2][1]);
    fuzz_words_from("{apps/server/{.,*,api/*}/*.c,src/text/chat_request.c}");
}

static void read_events(void) {
    char block[256];
    for (ssize_t size; (size = exchange.read(exchange.reader, 0, block, sizeof block)) >= 0;)
        kerf_buffer_append(&exchange.reply, block, (size_t)size);
    for (const char *line = kerf_str_in(&exchange.reply).data; *line; line = strchr(line, '\n') + 1)
        if (exchange.is_json_lines)
            fuzz_require_json((kerf_str){line, strcspn(line, "\n")});
        else if (strncmp(line, "data: {", 7) == 0)
            fuzz_require_json((kerf_str){line + 6, strcspn(line + 6, "\n")});
}

bool fuzz_one(kerf_str input) {
    const char *head = fuzz_part(&input).data, *line = strchr(head, '\n');
    if (!line) return false;
    const char *method = kerf_arena_text(&fuzz_arena, head, (size_t)(line - head));
    const char *path = kerf_arena_text(&fuzz_arena, line + 1, strcspn(line + 1, "\n"));
    kerf_str body = fuzz_part(&input);
    memset(&exchange, 0, sizeof exchange);
    exchange.headers = line + 1, exchange.script = fuzz_part(&input).data;
    server.aborting = false;
    server.models.first = models[strstr(path, "embed")    ? KERF_TASK_EMBED
                                 : strstr(path, "rerank") ? KERF_TASK_RERANK
                                                          : KERF_TASK_GENERATE];
    void *slot = NULL;
    enum MHD_Result result = srv_on_request(&server, NULL, path, method, "HTTP/1.1", NULL, &(size_t){0}, &slot);
    while (result == MHD_YES && !exchange.status)
        result = srv_on_request(&server, NULL, path, method, "HTTP/1.1", body.data, &body.size, &slot);
    if (exchange.read) read_events();
    require(exchange.status != 500, "the server blames itself: %s", exchange.reply.data);
    if (exchange.is_json && exchange.reply.size) fuzz_require_json(kerf_str_in(&exchange.reply));
    srv_on_completed(&server, NULL, &slot, MHD_REQUEST_TERMINATED_COMPLETED_OK);
    kerf_engine_clear_cache(engine);
    kerf_buffer_free(&exchange.reply);
    return exchange.status / 100 == 2;
}
