/* `kerf serve` as a process: its flags, its log and its end. */
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/file.h"
#include "server/harness.h"

static const char *model_path;
static kerf_buffer log_text;

static pid_t launch(const char *flags) {
    char command[1024];
    snprintf(command, sizeof command, "exec '%s/kerf' serve '%s' --device cpu --threads 1 %s 2>>'%s'", KERF_BINARY_DIR,
             model_path, flags, test_write_text("log", ""));
    pid_t process;
    assert_int_equal(posix_spawn(&process, "/bin/sh", NULL, NULL, (char *[]){"sh", "-c", command, NULL}, environ), 0);
    return process;
}

static const char *logged(const char *words) {
    kerf_buffer_free(&log_text);
    assert_ok(kerf_file_read_text(&log_text, test_path("log"), 1 << 20, &err));
    return log_text.size ? strstr(log_text.data, words) : NULL;
}

static pid_t start(const char *flags) {
    static const char ready[] = "Listening on http://127.0.0.1:";
    const pid_t process = launch(flags);
    await(logged(ready) && log_text.data[log_text.size - 1] == '\n');
    port = (uint16_t)strtol(logged(ready) + strlen(ready), NULL, 10);
    return process;
}

static void expect_exit(pid_t process, int wanted, const char *words) {
    int status;
    assert_int_equal(waitpid(process, &status, 0), process);
    const bool has_words = logged(words);
    require(WIFEXITED(status) && WEXITSTATUS(status) == wanted && has_words, "status %#x: %s", status, log_text.data);
}

TEST(settings_are_logged_and_prompts_are_not) {
    const pid_t process = start("--port 0 -v --name m --template-date 2024-02-29");
    assert_non_null(logged("from the model's files): temperature 0.4,"));
    expect(post(COMPLETE, "{'prompt':'secret','seed':1}"), "/model", "'m'");
    await(logged("temperature 0.4, top_k 0, top_p 1, min_p 0, seed 1\n"));
    post(COMPLETE, "{'prompt':'secret','seed':2,'temperature':0}");
    await(logged("temperature 0, top_k 0, top_p 1, min_p 0, seed 2\n"));
    post(CHAT, "{'messages':[{'role':'user','content':[{'type':'secret'}]}]}");
    post("/secret?secret", "{}");
    assert_non_null(
        strstr(text_at(post("/tokenize", "{" HI ",'chat_template_kwargs':{'dated':true}}"), "/text"), "2024-02-29"));

    const int stream = send_request(COMPLETE, "", "{'prompt':'a','max_tokens':900,'ignore_eos':true,'stream':true}");
    assert_int_equal(recv(stream, (char[1]){0}, 1, MSG_PEEK), 1);
    kill(process, SIGHUP);
    kill(process, SIGHUP);
    assert_string_equal(gather(finish(stream), "/choices/0/finish_reason", ""), "length");
    expect_exit(process, 0, "404 -");
    assert_null(logged("secret"));
}

TEST(wrong_flags_and_a_taken_port_are_named) {
    const pid_t process = start("--port 0 --no-model-defaults --api-key k");
    expect(exchange("/v1/models", "x-api-key: k\r\n", NULL), "/data/0/sampling/temperature", "1");
    assert_int_equal(exchange("/v1/models", "", NULL)->status, 401);
    char flags[32];
    snprintf(flags, sizeof flags, "--port %u", port);
    const pid_t rival = launch(flags);
    int status;
    waitpid(rival, &status, 0);
    kill(process, SIGINT);
    expect_exit(process, 0, "already in use");
    assert_int_equal(WEXITSTATUS(status), 1);
    expect_exit(launch("--port 0 --template-date 2025-02-30"), 2, "--template-date");
    expect_exit(launch("--port 0 --api-key ''"), 2, "empty");
}

TEST(each_line_of_the_variable_is_a_key) {
    setenv("KERF_API_KEY", "one\r\ntwo\r\n", 1);
    const pid_t process = start("--port 0");
    unsetenv("KERF_API_KEY");
    assert_int_equal(exchange("/v1/models", "x-api-key: two\r\n", NULL)->status, 200);
    assert_int_equal(exchange("/v1/models", "x-api-key: three\r\n", NULL)->status, 401);
    kill(process, SIGTERM);
    expect_exit(process, 0, "");
    assert_null(logged("Warning"));
}

TEST(a_missing_tokenizer_is_named_at_the_start) {
    const char *whole = model_path;
    model_path = tiny_model_write("mute", NULL);
    assert_int_equal(unlink(test_path("mute/tokenizer.json")), 0);
    const pid_t process = start("--port 0");
    model_path = whole;
    kill(process, SIGTERM);
    expect_exit(process, 0, "only completions of token ids");
    assert_non_null(logged("tokenizer.json"));
}

TEST(kv_memory_bounds_the_context) {
    const pid_t process = start("--port 0 --kv-memory 1 --kv-cache-dtype f32");
    assert_in_range(kerf_json_int32(at(exchange("/v1/models", "", NULL), "/data/0/max_model_len")), 1, 1000000 / 1024);
    kill(process, SIGINT);
    expect_exit(process, 0, "");
}

TEST(several_models_take_their_names_in_order) {
    char flags[512];
    const char *second = tiny_model_write("second", NULL);
    snprintf(flags, sizeof flags, "--port 0 '%s' --name a --name b --max-models 1 --context 600", second);
    const pid_t process = start(flags);
    expect(post("/tokenize", "{'model':'a','prompt':'a'}"), "/max_model_len", "600");
    expect(post("/tokenize", "{'model':'b','prompt':'a'}"), "/max_model_len", "512");
    kill(process, SIGTERM);
    expect_exit(process, 0, "Unloaded a: another model needs the room");

    const char *const misuses[][2] = {{"--name a", "once for each MODEL"},
                                      {"--name a --name a", "two models have the name 'a'"},
                                      {"--chat-template t", "needs exactly one MODEL"},
                                      {"--pooling mean", "needs exactly one MODEL"},
                                      {"--draft owner/name", "needs exactly one MODEL"}};
    for (size_t i = 0; i < KERF_COUNT(misuses); i++) {
        snprintf(flags, sizeof flags, "--port 0 '%s' %s", second, misuses[i][0]);
        expect_exit(launch(flags), 2, misuses[i][1]);
    }
    setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
    const pid_t rank = launch("--port 0 /absent");
    unsetenv("OMPI_COMM_WORLD_SIZE");
    expect_exit(rank, 2, "mpirun needs exactly one MODEL");
    expect_exit(launch("--port 0 --max-models 1"), 2, "is for several models");
    expect_exit(launch("--port 0 /absent"), 1, "/absent");
}

int main(void) {
    model_path = write_tool_model("model");
    test_write_text("model/generation_config.json", "{\"temperature\": 0.4}");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_are_logged_and_prompts_are_not),
        cmocka_unit_test(wrong_flags_and_a_taken_port_are_named),
        cmocka_unit_test(each_line_of_the_variable_is_a_key),
        cmocka_unit_test(a_missing_tokenizer_is_named_at_the_start),
        cmocka_unit_test(kv_memory_bounds_the_context),
        cmocka_unit_test(several_models_take_their_names_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
