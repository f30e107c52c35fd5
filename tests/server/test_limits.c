/* Guards, limits, clients that leave, and the server's end. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/harness.h"
#include "server/http/guard.h"

#define LONG_REPLY "'max_tokens':400,'ignore_eos':true"

static void serve_tiny(kerf_engine_options options, srv_config config) {
    static const char *path;
    if (!path) path = tiny_model_write("tiny", NULL);
    serve(path, options, config);
}

static uint32_t in_engine(void) { return test_engine_stats(engine).running + test_engine_stats(engine).waiting; }

TEST(a_public_server_with_a_key_answers_under_any_name) {
    static const char *const none[] = {NULL}, *const keys[] = {"k", NULL};
    static srv_server guarded = {.config = {.host = "0.0.0.0", .origins = none, .hosts = none}};
    for (int i = 0; i < 4; i++) {
        guarded.is_loopback = i & 1, guarded.config.api_keys = i & 2 ? keys : none;
        assert_int_equal(srv_guard_site(&guarded, "kerf.example:8080", NULL, &(srv_problem){0}), i == 2);
        assert_false(srv_guard_site(&guarded, "kerf.example:8080", "http://site.example", &(srv_problem){0}));
    }
}

TEST(markdown_is_escaped_and_bounded) {
    serve_tiny((kerf_engine_options){0}, (srv_config){0});
    expect(post("/markdown", "{'text':'*a* <b>'}"), "/html", "'<p><em>a</em> &lt;b&gt;</p>\\n'");
    expect_refusal(post("/markdown", "{'text':'%0131073d'}", 0), 400, "limit of 131072");
    kerf_buffer uses = {0};
    for (int i = 0; i < 3000; i++) kerf_buffer_puts(&uses, "[a] ");
    const reply *r = post("/markdown", "{'text':'[a]: %01000d\\n\\n%s'}", 0, uses.data);
    require(r->body.size < 2 << 20, "%zu bytes", r->body.size);
    kerf_buffer_free(&uses);
    stop();
}

TEST(foreign_sites_are_refused) {
    serve_tiny((kerf_engine_options){0}, (srv_config){.origins = (const char *[]){"https://app.example/", NULL},
                                                      .hosts = (const char *[]){"box.example", NULL}});
    static const struct {
        const char *headers;
        int status;
    } cases[] = {
        {"Host: LOCALHOST:1\r\n", 200},
        {"Host: [::1]:80\r\n", 200},
        {"Host: box.example:80\r\nOrigin: https://box.example:80\r\n", 200},
        {"Origin: https://app.example\r\n", 200},
        {"Host: other.example\r\n", 403},
        {"Host: localhost.other.example\r\n", 403},
        {"Host: 127.0.0.1.other.example\r\n", 403},
        {"Host: 192.0.2.1\r\n", 403},
        {"Origin: https://app.example.other.example\r\n", 403},
        {"Origin: https://app.exam\r\n", 403},
        {"Origin: http://localhost:3000\r\n", 403},
        {"Origin: null\r\n", 403},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        const reply *r = exchange("/health", cases[i].headers, NULL);
        require(r->status == cases[i].status, "%s gave %d", cases[i].headers, r->status);
        assert_int_equal(!!strstr(r->raw.data, "Access-Control-Allow-Origin"),
                         r->status == 200 && strstr(cases[i].headers, "Origin"));
        assert_int_equal(!!strstr(r->raw.data, "Access-Control-Expose-Headers: Kerf-Ignored-Fields"),
                         !!strstr(r->raw.data, "Access-Control-Allow-Origin"));
    }
    static const char preflight[] =
        "OPTIONS " CHAT
        " HTTP/1.0\r\nOrigin: https://app.example\r\nAccess-Control-Request-Headers: authorization\r\n\r\n";
    const int socket = connect_to_server();
    send_bytes(socket, preflight, strlen(preflight));
    assert_non_null(strstr(finish(socket)->raw.data, "Access-Control-Allow-Headers: authorization"));
    stop();
}

TEST(the_key_guards_all_but_the_page_and_health) {
    serve_tiny((kerf_engine_options){0}, (srv_config){.api_keys = (const char *[]){"other", "key", NULL}});
    expect_refusal(post(CHAT, "{" HI "}"), 401, "missing");
    expect_refusal(exchange("/metrics", "Authorization: Bearer keykey\r\n", NULL), 401, "wrong");
    expect(exchange("/v1/messages", "x-api-key: ke\r\n", "{}"), "/error/type", "'authentication_error'");
    assert_int_equal(exchange("/v1/models", "authorization: bearer key\r\n", NULL)->status, 200);
    assert_int_equal(exchange("/v1/models", "x-api-key: key\r\n", NULL)->status, 200);
    assert_int_equal(exchange("/health", "", NULL)->status, 200);
    assert_int_equal(exchange("/", "", NULL)->status, 200);
    stop();
}

static const reply *post_repeated(const char *piece, size_t count) {
    kerf_buffer body = {0};
    while (count--) kerf_buffer_puts(&body, piece);
    const reply *r = post(CHAT, "{'a':[%s", body.data);
    kerf_buffer_free(&body);
    return r;
}

TEST(bodies_have_limits) {
    serve_tiny((kerf_engine_options){.context = 64}, (srv_config){0});
    expect_refusal(post_repeated("12345678", 1 << 17), 413, "1048576 bytes");
    expect_refusal(post_repeated("[", 200), 400, "nested deeper");
    expect_refusal(exchange(CHAT, "", "\xff\xfe{"), 400, "UTF-16");
    expect_refusal(exchange(CHAT, "Content-Encoding: gzip\r\n", "{}"), 415, "compressed");
    static const char huge[] = "POST " CHAT " HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n";
    const int socket = connect_to_server();
    send_bytes(socket, huge, strlen(huge));
    expect_refusal(finish(socket), 413, "limit");

    const reply *r = post(COMPLETE, "{'prompt':'%063d','ignore_eos':true}", 0);
    expect(r, "/usage/completion_tokens", "1");
    expect(r, "/choices/0/finish_reason", "'length'");
    expect_refusal(post(COMPLETE, "{'prompt':['a','%064d'],'stream':true}", 0), 400,
                   "64 tokens, and the context holds 64");
    expect(post(COMPLETE, "{'prompt':'%065d'}", 0), "/error/code", "'context_length_exceeded'");
    expect(post("/tokenize", "{'prompt':'%065d'}", 0), "/count", "65");
    assert_int_equal(post("/v1/messages/count_tokens", "{'messages':[{'role':'user','content':'%065d'}]}", 0)->status,
                     200);
    expect_refusal(post(CHAT, "{" HI ",'tools':[{'type':'function','function':{'name':'f'}}]}"), 400,
                   "the context holds 64");
    stop();
}

/* The step is held for longer than the server waits on the engine, as a real model's is. */
static void leave_during_step(int socket) {
    await_held();
    close(socket);
    usleep(60000);
    release_steps();
}

TEST(a_client_that_leaves_frees_its_slot) {
    serve_tiny((kerf_engine_options){.max_sequences = 1, .chunk = 8, .flags = KERF_ENGINE_NO_PREFIX_CACHE},
               (srv_config){0});
    char body[512];
    for (int i = 0; i < 4; i++) {
        const kerf_engine_stats before = test_engine_stats(engine);
        snprintf(body, sizeof body, "{'prompt':'%0*d','stream':%s," LONG_REPLY "}", i / 2 ? 100 : 1, 0,
                 i % 2 ? "true" : "false");
        hold_steps();
        leave_during_step(send_request(COMPLETE, "", body));
        await(in_engine() == 0);
        assert_int_equal(test_engine_stats(engine).cancelled, before.cancelled + 1);
        assert_int_equal(test_engine_stats(engine).steps, before.steps + 1);

        hold_steps();
        const int running = send_request(COMPLETE, "", "{'prompt':'a','max_tokens':2}");
        await_held();
        const int queued = send_request(COMPLETE, "", body);
        await(in_engine() == 2);
        close(queued);
        await(in_engine() == 1);
        release_steps();
        assert_int_equal(finish(running)->status, 200);
    }
    await(metric("http_responses_total{status=\"499\"}") == 8);
    stop();
}

TEST(a_full_queue_gives_429) {
    serve_tiny((kerf_engine_options){.max_sequences = 1, .max_queue = 1}, (srv_config){0});
    hold_steps();
    const int first = send_request(COMPLETE, "", "{'prompt':'a'}"),
              second = send_request(COMPLETE, "", "{'prompt':'b'}");
    await(in_engine() == 2);
    expect_refusal(post(CHAT, "{" HI ",'stream':true}"), 429, "queue is full");
    expect(post("/v1/messages", "{" HI ",'max_tokens':1}"), "/error/type", "'rate_limit_error'");
    release_steps();
    assert_int_equal(finish(first)->status, 200);
    assert_int_equal(finish(second)->status, 200);
    stop();
}

TEST(idle_clients_are_dropped_and_busy_ones_are_not) {
    serve_tiny((kerf_engine_options){0}, (srv_config){.idle_seconds = 1});
    hold_steps();
    const int whole = send_request(COMPLETE, "", "{'prompt':'a'}");
    const int stream = send_request(COMPLETE, "", "{'prompt':'a','stream':true}");
    await(in_engine() == 2);
    const int silent = connect_to_server();

    char byte;
    assert_int_equal(read(silent, &byte, 1), 0);
    close(silent);
    usleep(100000);
    release_steps();
    assert_int_equal(finish(whole)->status, 200);
    assert_true(finish(stream)->is_whole);

    const int deaf =
        send_request(CHAT, "", "{" HI ",'stream':true,'n':16,'logprobs':true,'top_logprobs':20," LONG_REPLY "}");
    await(metric("http_responses_total{status=\"499\"}") == 1);
    assert_false(finish(deaf)->is_whole);
    stop();
}

static void *wait_for_end(void *status) {
    *(kerf_status *)status = await_end();
    return NULL;
}

static bool is_listening(void) {
    const int socket = connect_to_server();
    if (socket >= 0) close(socket);
    return socket >= 0;
}

/* Checks the ends of two streams that were open as `upset` came, and returns how the server ended. */
static kerf_status end_streams(void (*upset)(void), const char *openai_end, const char *anthropic_end) {
    serve_tiny((kerf_engine_options){0}, (srv_config){0});
    hold_steps();
    const int sockets[] = {send_request(CHAT, "", "{" HI ",'stream':true," LONG_REPLY "}"),
                           send_request("/v1/messages", "", "{" HI ",'stream':true," LONG_REPLY "}")};
    await(in_engine() == 2);
    kerf_status status;
    pthread_t waiter;
    pthread_create(&waiter, NULL, wait_for_end, &status);
    upset();
    release_steps();
    for (int i = 0; i < 2; i++) {
        reply r;
        receive(&r, sockets[i]);
        require(r.is_whole && strstr(r.body.data, i ? anthropic_end : openai_end), "%s", r.raw.data);
        reply_free(&r);
    }
    pthread_join(waiter, NULL);
    return status;
}

static void interrupt_once(void) {
    srv_interrupt(server);
    await(!is_listening());
}

static void interrupt_twice(void) {
    await_held();
    interrupt_once();
    srv_interrupt(server);
    await(server->aborting);
}

TEST(streams_end_properly_when_the_server_does) {
    assert_int_equal(end_streams(interrupt_once, "\"finish_reason\":\"length\"", "message_stop"), KERF_OK);
    assert_int_equal(end_streams(interrupt_twice, "shutting_down", "overloaded_error"), KERF_OK);
    assert_int_equal(end_streams(fail_steps, "the device failed", "event: error"), KERF_E_DEVICE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_public_server_with_a_key_answers_under_any_name),
        cmocka_unit_test(markdown_is_escaped_and_bounded),
        cmocka_unit_test(foreign_sites_are_refused),
        cmocka_unit_test(the_key_guards_all_but_the_page_and_health),
        cmocka_unit_test(bodies_have_limits),
        cmocka_unit_test(a_client_that_leaves_frees_its_slot),
        cmocka_unit_test(a_full_queue_gives_429),
        cmocka_unit_test(idle_clients_are_dropped_and_busy_ones_are_not),
        cmocka_unit_test(streams_end_properly_when_the_server_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
