/* What clients of one server can and cannot do to each other. */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/harness.h"
#include "server/state.h"

#define ENDLESS "'max_tokens':500,'ignore_eos':true"

static void serve_tiny(kerf_engine_options options, srv_config config) {
    static const char *path;
    if (!path) path = tiny_model_write("tiny", NULL);
    serve(path, options, config);
}

static uint32_t in_engine(void) { return test_engine_stats(engine).running + test_engine_stats(engine).waiting; }

TEST(many_choices_neither_fill_the_queue_nor_keep_a_client_waiting) {
    serve_tiny((kerf_engine_options){.max_sequences = 4, .max_queue = 1}, (srv_config){0});
    hold_steps();
    const int greedy = send_request(COMPLETE, "", "{'prompt':['a','b'],'n':16,'max_tokens':50,'ignore_eos':true}");
    await_held();
    const int modest = send_request(COMPLETE, "", "{'prompt':'zq','max_tokens':1}");
    await(in_engine() == 5);
    allow_steps(3);
    assert_int_equal(finish(modest)->status, 200);
    release_steps();
    expect(finish(greedy), "/usage/completion_tokens", "1600");
    stop();
}

TEST(a_stream_that_nobody_reads_gives_up_its_place) {
    serve(tiny_model_write("long", &(tiny_model){.context = 16384}), (kerf_engine_options){.max_sequences = 1},
          (srv_config){0});
    const int deaf =
        send_request(CHAT, "", "{" HI ",'stream':true,'logprobs':true,'top_logprobs':20,'ignore_eos':true}");
    await(in_engine() == 1);
    assert_int_equal(post(COMPLETE, "{'prompt':'a','max_tokens':1}")->status, 200);
    assert_true(test_engine_stats(engine).preemptions > 0 && test_engine_stats(engine).finished == 1);
    close(deaf);
    await(in_engine() == 0);
    stop();
}

TEST(a_prompt_is_scored_once_for_all_its_choices) {
    serve_tiny((kerf_engine_options){.max_sequences = 2}, (srv_config){0});
    for (int tokens = 0; tokens <= 2; tokens += 2) {
        static const char body[] = "{'prompt':'%0*d','echo':true,'logprobs':2,'temperature':0,'max_tokens':%d,'n':%d}";
        const char *alone = test_json_write(at(post(COMPLETE, body, 193, 0, tokens, 1), "/choices/0/logprobs"));
        const uint64_t rows = test_engine_stats(engine).rows;
        assert_string_equal(test_json_write(at(post(COMPLETE, body, 193, 0, tokens, 5), "/choices/4/logprobs")), alone);
        assert_in_range(test_engine_stats(engine).rows - rows, 192, 193 + 5 * 32);
    }
    stop();
}

TEST(a_late_prompt_that_cannot_run_is_refused_before_the_stream) {
    serve_tiny((kerf_engine_options){.max_sequences = 1, .context = 64}, (srv_config){0});
    expect_refusal(post(COMPLETE, "{'prompt':['a','b',''],'stream':true}"), 400, "no tokens");
    assert_int_equal(test_engine_stats(engine).steps, 0);
    stop();
}

static int cached(const char *key, const char *members) {
    char header[64], body[256];
    snprintf(header, sizeof header, "x-api-key: %s\r\n", key);
    snprintf(body, sizeof body, "{'prompt':'%0100d','max_tokens':1%s}", 0, members);
    const reply *r = exchange(COMPLETE, header, body);
    assert_int_equal(r->status, 200);
    return kerf_json_int32(at(r, "/usage/prompt_tokens_details/cached_tokens"));
}

TEST(keys_and_users_share_no_prefix_unless_the_operator_says_so) {
    static const char *const clients[][2] = {{"a", ""},
                                             {"b", ""},
                                             {"a", ",'user':'u'"},
                                             {"b", ",'user':'u'"},
                                             {"a", ",'metadata':{'user_id':'v'}"},
                                             {"a", ",'safety_identifier':'w'"},
                                             {"a", ",'user':'u','metadata':{'user_id':'x'}"}};
    for (int shares = 0; shares < 2; shares++) {
        serve_tiny((kerf_engine_options){0},
                   (srv_config){.api_keys = (const char *[]){"a", "b", NULL}, .shares_prefixes = shares});
        for (size_t i = 0; i < KERF_COUNT(clients); i++) {
            assert_int_equal(cached(clients[i][0], clients[i][1]) > 0, shares && i > 0);
            assert_true(cached(clients[i][0], clients[i][1]) > 0);
        }
        assert_int_equal(cached("a", ",'cache_salt':'s'"), 0);
        stop();
    }
}

static int send_start_of_body(size_t size) {
    char head[128];
    const int socket = connect_to_server();
    send_bytes(socket, head,
               (size_t)snprintf(head, sizeof head, "POST " CHAT " HTTP/1.1\r\nContent-Length: %zu\r\n\r\n", size + 1));
    memset(head, ' ', sizeof head);
    for (size_t sent = 0; sent < size; sent += sizeof head) send_bytes(socket, head, sizeof head);
    return socket;
}

static const reply *post_padded(int size) {
    kerf_buffer body = {0};
    kerf_buffer_printf(&body, "{'prompt':'a','max_tokens':1%*s}", size, "");
    const reply *r = exchange(COMPLETE, "", body.data);
    kerf_buffer_free(&body);
    return r;
}

TEST(requests_share_a_bounded_memory_and_large_ones_leave_room_for_small) {
    enum { KIB = 1024 };
    serve_tiny((kerf_engine_options){0}, (srv_config){.memory_limit = 2048 * KIB});
    expect_refusal(post_padded(600 * KIB), 413, "--request-memory-mib");
    expect_refusal(post(COMPLETE, "{'prompt':'a','n':8,'logprobs':20," ENDLESS "}"), 413, "--request-memory-mib");
    await(server->budget.held == 0);
    const int first = send_start_of_body(500 * KIB);
    await(server->budget.held == 500 * KIB);
    const reply *r = post_padded(500 * KIB);
    expect_refusal(r, 503, "try again");
    assert_non_null(strstr(r->raw.data, "Retry-After"));
    assert_int_equal(post_padded(1)->status, 200);
    close(first);
    await(server->budget.held == 0);
    assert_int_equal(post_padded(500 * KIB)->status, 200);
    await(server->budget.held + server->budget.working == 0);
    stop();
}

TEST(health_is_answered_when_connections_are_full) {
    serve_tiny((kerf_engine_options){0}, (srv_config){.max_connections = 2});
    int silent[2 + 2 * SRV_SPARE_CONNECTIONS];
    for (size_t i = 0; i < KERF_COUNT(silent); i++) silent[i] = connect_to_server();
    assert_int_equal(exchange("/health", "", NULL)->status, 200);
    expect_refusal(post(COMPLETE, "{'prompt':'a'}"), 503, "limit of 2 connections");
    for (size_t i = 0; i < KERF_COUNT(silent); i++) close(silent[i]);
    await(post(COMPLETE, "{'prompt':'a'}")->status == 200);
    stop();
}

TEST(a_stream_that_waits_is_kept_alive) {
    serve_tiny((kerf_engine_options){0}, (srv_config){.keep_alive_ms = 1});
    hold_steps();
    const int driver = send_request(COMPLETE, "", "{'prompt':'a'}");
    await_held();
    const int waiting = send_request(COMPLETE, "", "{'prompt':'b','stream':true,'ignore_eos':true}");
    char seen[1024] = "";
    await(recv(waiting, seen, sizeof seen - 1, MSG_PEEK) > 0 && strstr(seen, ": keep-alive\n\n"));
    release_steps();
    assert_int_equal(finish(driver)->status, 200);
    assert_string_equal(gather(finish(waiting), "/choices/0/finish_reason", ""), "length");
    stop();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_choices_neither_fill_the_queue_nor_keep_a_client_waiting),
        cmocka_unit_test(a_stream_that_nobody_reads_gives_up_its_place),
        cmocka_unit_test(a_prompt_is_scored_once_for_all_its_choices),
        cmocka_unit_test(a_late_prompt_that_cannot_run_is_refused_before_the_stream),
        cmocka_unit_test(keys_and_users_share_no_prefix_unless_the_operator_says_so),
        cmocka_unit_test(requests_share_a_bounded_memory_and_large_ones_leave_room_for_small),
        cmocka_unit_test(health_is_answered_when_connections_are_full),
        cmocka_unit_test(a_stream_that_waits_is_kept_alive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
