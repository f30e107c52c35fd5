#include "server/harness.h"

#include <arpa/inet.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/engine.h"

enum { VOCABULARY = 320, PATIENCE_SECONDS = 30 };

srv_server *server;
kerf_engine *engine;
uint16_t port;

static kerf_model *model;
static const kerf_device_ops *real_ops;
static kerf_device_ops steered_ops;
static const char *_Atomic scripted;
static atomic_bool holding, held, failing;
static atomic_int allowed_steps;
static reply last;

static const char tool_template[] =
    "{% if tools %}<|im_start|>system\n<tools>{{ tools | tojson }}</tools>\n"
    "<tool_call>\n{\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call><|im_end|>\n{% endif %}"
    "{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('System comes first') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}{% for c in m.tool_calls %}<tool_call>\n"
    "{\"name\": \"{{ c.function.name }}\", \"arguments\": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor "
    "%}"
    "<|im_end|>\n{% endfor %}"
    "{% if dated %}{{ strftime_now('%Y-%m-%d') }}{% endif %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}";

const char *write_tool_model(const char *name) {
    const char *path = tiny_model_write(name, &(tiny_model){.context = 1024});
    char file[128];
    snprintf(file, sizeof file, "%s/chat_template.jinja", name);
    test_write_text(file, tool_template);
    return path;
}

static kerf_status run_steered(kerf_device *device, const kerf_program *program, const kerf_step *step,
                               kerf_group_range range, kerf_error *err) {
    while (holding && step->tokens && allowed_steps == 0) {
        held = true;
        usleep(1000);
    }
    if (step->tokens && allowed_steps > 0) allowed_steps--;
    return failing ? kerf_fail(err, KERF_E_MEMORY, "a fault") : real_ops->submit(device, program, step, range, err);
}

static const void *read_steered(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    static float logits[VOCABULARY];
    const char *next = scripted;
    if (!next) return real_ops->read(device, program, node, row);
    const unsigned char byte = (unsigned char)*next;
    memset(logits, 0, sizeof logits);
    logits[byte == 0 ? TINY_IM_END : byte <= 4 ? TINY_THINK + byte - 1 : byte == '\'' ? '"' : byte] = 100;
    scripted = byte ? next + 1 : NULL;
    return logits;
}

void script(const char *text) { scripted = text; }
void hold_steps(void) {
    held = false;
    holding = true;
}
void await_held(void) { await(held); }
void allow_steps(int count) { allowed_steps = count; }
void release_steps(void) {
    holding = false;
    allowed_steps = 0;
}
void fail_steps(void) { failing = true; }

void pause_or_fail(int tries, const char *what) {
    require(tries < PATIENCE_SECONDS * 500, "waited in vain for %s", what);
    usleep(2000);
}

static void open_server(srv_config config) {
    static const char *const none[] = {NULL};
    config.host = "127.0.0.1", config.name = "tiny";
    if (!config.origins) config.origins = none;
    if (!config.api_keys) config.api_keys = none;
    if (!config.memory_limit) config.memory_limit = 1 << 30;
    if (!config.keep_alive_ms) config.keep_alive_ms = 2000 * PATIENCE_SECONDS;
    if (!config.hosts) config.hosts = none;
    if (!config.max_connections) config.max_connections = 256;
    if (!config.idle_seconds) config.idle_seconds = 2 * PATIENCE_SECONDS;
    if (!config.drain_seconds) config.drain_seconds = PATIENCE_SECONDS;
    if (!config.body_limit) config.body_limit = 1 << 20;
    assert_ok(srv_open(&server, &config, &err));
    port = (uint16_t)strtol(strrchr(srv_url(server), ':') + 1, NULL, 10);
}

static const char *device_name(void) { return getenv("KERF_NEED_GPU") ? "cuda" : "cpu"; }

void serve(const char *model_path, kerf_engine_options options, srv_config config) {
    scripted = NULL;
    holding = failing = false;
    options.threads = 1, options.device = device_name();
    model = test_model_open(model_path);
    engine = test_engine_open(model, options);
    real_ops = engine->executor->head->device->ops;
    steered_ops = *real_ops;
    steered_ops.submit = run_steered, steered_ops.read = read_steered;
    engine->executor->head->device->ops = &steered_ops;
    open_server(config);
    assert_ok(srv_start(server, model, engine, &err));
}

void serve_catalog(srv_catalog catalog) {
    model = NULL, engine = NULL;
    catalog.engine.device = device_name();
    open_server((srv_config){0});
    assert_ok(srv_start_catalog(server, &catalog, &err));
}

kerf_status await_end(void) {
    const kerf_status status = srv_wait(server, &(kerf_error){0});
    const kerf_engine_stats stats = engine ? test_engine_stats(engine) : (kerf_engine_stats){0};
    require(stats.running + stats.waiting == 0 && stats.kv_used_bytes == 0, "a request is left in the engine");
    srv_free(server);
    kerf_engine_free(engine);
    kerf_model_free(model);
    reply_free(&last);
    return status;
}

void stop(void) {
    srv_interrupt(server);
    assert_int_equal(await_end(), KERF_OK);
}

int connect_to_server(void) {
    const int client = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    if (client < 0) return client;
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = PATIENCE_SECONDS}, sizeof(struct timeval));
    if (connect(client, (const struct sockaddr *)&address, sizeof address) == 0) return client;
    close(client);
    return -1;
}

void send_bytes(int socket, const char *bytes, size_t size) {
    if (socket < 0) return;
    for (ssize_t sent; size > 0 && (sent = send(socket, bytes, size, MSG_NOSIGNAL)) > 0; size -= (size_t)sent)
        bytes += sent;
}

static void put_json(kerf_buffer *out, const char *json) {
    for (; *json; json++) kerf_buffer_append(out, *json == '\'' ? "\"" : json, 1);
}

int send_request(const char *path, const char *headers, const char *body) {
    kerf_buffer text = {0};
    kerf_buffer_printf(&text, "%s %s HTTP/1.1\r\n%s%sConnection: close\r\nContent-Length: %zu\r\n\r\n",
                       body ? "POST" : "GET", path, strstr(headers, "Host:") ? "" : "Host: localhost\r\n", headers,
                       body ? strlen(body) : 0);
    put_json(&text, body ? body : "");
    const int socket = connect_to_server();
    send_bytes(socket, text.data, text.size);
    kerf_buffer_free(&text);
    return socket;
}

/* A text completion's alternatives are keys, and one may be the token NUL, which kerf's reader refuses in a key. */
static const kerf_json *parse(const char *text, size_t size) {
    char *copy = kerf_arena_text(&test_doc()->arena, text, size);
    for (char *nul = copy; (nul = strstr(nul, "\"\\u0000\":"));) nul[strlen("\"\\u00")] = 'f';
    return test_json(copy);
}

/* An event that is not JSON, or whose name is not its type, becomes a string. */
static const kerf_json *parse_events(const char *text) {
    const kerf_json *events = kerf_json_new_array(test_doc());
    for (const char *end; (end = strstr(text, "\n\n")); text = end + 2) {
        if (*text == ':') continue; /* a comment */
        const char *data = strstr(text, "data: ") + strlen("data: ");
        const kerf_json *event = parse(data, (size_t)(end - data));
        const char *type = kerf_json_string(event, "type");
        if (type && strncmp(text + strlen("event: "), type, strlen(type)) != 0) event = NULL;
        test_push(events, event ? event : test_string(data, (size_t)(end - data)));
    }
    return events;
}

/* A line that is not JSON becomes a string. */
static const kerf_json *parse_lines(const char *text) {
    const kerf_json *lines = kerf_json_new_array(test_doc());
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        const kerf_json *line = parse(text, (size_t)(end - text));
        test_push(lines, line ? line : test_string(text, (size_t)(end - text)));
    }
    return lines;
}

static bool join_chunks(kerf_buffer *body, const char *at, const char *end) {
    while (at < end) {
        char *data;
        const size_t size = strtoul(at, &data, 16);
        if (data + size + 4 > end) return false;
        if (size == 0) return true;
        kerf_buffer_append(body, data + 2, size);
        at = data + size + 4;
    }
    return false;
}

void receive(reply *out, int socket) {
    *out = (reply){0};
    kerf_buffer_puts(&out->raw, "");
    kerf_buffer_puts(&out->body, "");
    char block[4096];
    for (ssize_t size; (size = read(socket, block, sizeof block)) > 0;)
        kerf_buffer_append(&out->raw, block, (size_t)size);
    close(socket);
    const char *body = strstr(out->raw.data, "\r\n\r\n"), *end = out->raw.data + out->raw.size;
    if (!body) return;
    body += 4;
    out->status = (int)strtol(out->raw.data + strlen("HTTP/1.1 "), NULL, 10);
    const bool is_chunked = strstr(out->raw.data, "Transfer-Encoding: chunked\r\n");
    out->is_whole = !is_chunked || join_chunks(&out->body, body, end);
    if (!is_chunked) kerf_buffer_append(&out->body, body, (size_t)(end - body));
    out->json = strstr(out->raw.data, "Content-Type: text/event-stream")      ? parse_events(out->body.data)
                : strstr(out->raw.data, "Content-Type: application/x-ndjson") ? parse_lines(out->body.data)
                                                                              : parse(out->body.data, out->body.size);
}

void reply_free(reply *self) {
    kerf_buffer_free(&self->raw);
    kerf_buffer_free(&self->body);
    *self = (reply){0};
}

const reply *finish(int socket) {
    reply_free(&last);
    receive(&last, socket);
    return &last;
}

const reply *exchange(const char *path, const char *headers, const char *body) {
    return finish(send_request(path, headers, body));
}

const reply *post(const char *path, const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *body;
    const int size = vasprintf(&body, format, values);
    va_end(values);
    require(size >= 0, "out of memory");
    exchange(path, "", body);
    free(body);
    return &last;
}

const kerf_json *at(const reply *self, const char *pointer) { return kerf_json_pointer(self->json, pointer); }

const char *text_at(const reply *self, const char *pointer) {
    require(at(self, pointer), "no %s in %s", pointer, self->raw.data);
    return test_json_text(at(self, pointer));
}

const char *gather(const reply *self, const char *pointer, const char *between) {
    static kerf_buffer text;
    require(kerf_json_is(self->json, KERF_JSON_ARRAY) && self->is_whole, "not a whole stream: %s", self->raw.data);
    kerf_buffer_free(&text);
    kerf_buffer_puts(&text, "");
    for (size_t i = 0; i < kerf_json_count(self->json); i++) {
        const kerf_json *event = kerf_json_at(self->json, i), *value = kerf_json_pointer(event, pointer);
        const bool is_done = i + 1 == kerf_json_count(self->json) && !strcmp(kerf_json_text(event), "[DONE]");
        require(is_done || kerf_json_is(event, KERF_JSON_OBJECT), "a bad event: %s", kerf_json_text(event));
        if (value) kerf_buffer_printf(&text, "%s%s", test_json_text(value), between);
    }
    return text.data;
}

void expect_at(const reply *self, const char *pointer, const char *json, const char *file, int line) {
    kerf_buffer text = {0};
    put_json(&text, json);

    const kerf_json *wanted = test_json(text.data), *value = at(self, pointer);
    if ((!wanted && strcmp(json, "null") != 0) || !self->json || !kerf_json_equal(value, wanted))
        test_fail(file, line, "%s is %s, not %s, in %s", pointer, test_json_write(value), text.data, self->raw.data);
    kerf_buffer_free(&text);
}

void expect_refusal_at(const reply *self, int status, const char *words, const char *file, int line) {
    const kerf_json *error = at(self, "/error"), *inner = kerf_json_get(error, "message");
    const char *message = kerf_json_text(inner ? inner : error);
    if (self->status != status || !strstr(message, words))
        test_fail(file, line, "not a %d with '%s': %s", status, words, self->raw.data);
}

double metric(const char *name) {
    char start[160];
    snprintf(start, sizeof start, "\nkerf_%s ", name);
    const char *found = strstr(exchange("/metrics", "", NULL)->body.data, start);
    return found ? strtod(found + strlen(start), NULL) : NAN;
}
