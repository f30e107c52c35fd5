/* `kerf serve` under mpirun, as ranks die and stall. */
#include <signal.h>
#include <sys/socket.h>

#include "cluster/mpirun.h"
#include "server/harness.h"

#define ENDLESS "{'prompt':'a','max_tokens':900000,'ignore_eos':true,'stream':%s}"

static const char *model_path;

/* Each rank notes its process id. */
static pid_t start(const char *flags) {
    static const char ready[] = "Listening on http://127.0.0.1:";
    const pid_t job = start_mpirun("",
                                   "-n 3 sh -c 'echo $$ >\"$0$OMPI_COMM_WORLD_RANK\"; exec \"$@\"' '%s' " KERF_PROGRAM
                                   " serve '%s' --device cpu --port 0 %s",
                                   test_path("pid"), model_path, flags);
    const char *line = NULL;
    await((line = strstr(scratch_text("err"), ready)) && strchr(line, '\n'));
    port = (uint16_t)strtol(line + strlen(ready), NULL, 10);
    return job;
}

static void signal_rank(int rank, int number) {
    const pid_t process = (pid_t)strtol(scratch_text((char[]){'p', 'i', 'd', (char)('0' + rank), '\0'}), NULL, 10);
    require(process > 1 && kill(process, number) == 0, "cannot signal rank %d", rank);
}

static int start_endless(bool streams) {
    char body[128];
    snprintf(body, sizeof body, ENDLESS, streams ? "true" : "false");
    const int socket = send_request(COMPLETE, "", body);
    if (!streams) {
        await(metric("requests_running") == 1);
        return socket;
    }
    char start[sizeof "HTTP/1.1 200"] = {0};
    recv(socket, start, sizeof start - 1, MSG_PEEK | MSG_WAITALL);
    assert_string_equal(start, "HTTP/1.1 200");
    return socket;
}

/* A stream has an error as its last event, or is cut off. Any other reply is an error, or never comes. */
static void expect_no_whole_answer(int socket) {
    static reply answer;
    receive(&answer, socket);
    const char *raw = answer.raw.size ? answer.raw.data : "";
    require(!strstr(raw, "\"finish_reason\":\"") &&
                (answer.status != 200 || !answer.is_whole || strstr(raw, "\"error\"")),
            "the answer looks whole");
    reply_free(&answer);
}

static void expect_failure(pid_t job, const char *words) {
    const int status = await_status(job);
    require(status > 0 && strstr(scratch_text("err"), words), "status %d: %s", status, scratch_text("err"));
}

TEST(ranks_serve_and_end_in_order) {
    const pid_t job = start("--rank-timeout 60");
    static const char request[] =
        "{'prompt':'The quick brown fox jumps over the lazy dog.','seed':1,'max_tokens':4,'n':2}";
    const char *text = strdup(text_at(post(COMPLETE, request), "/choices/1/text"));
    const reply *again = post(COMPLETE, request);
    assert_string_equal(text_at(again, "/choices/1/text"), text);
    expect(again, "/usage/prompt_tokens_details/cached_tokens", "32");
    free((void *)text);
    signal_rank(0, SIGTERM);
    assert_int_equal(await_status(job), 0);
}

TEST(a_dead_rank_ends_the_job) {
    const pid_t job = start("--rank-timeout 60");
    const int whole = start_endless(false), stream = start_endless(true);
    signal_rank(1, SIGKILL);
    expect_no_whole_answer(stream);
    expect_no_whole_answer(whole);
    expect_failure(job, "rank 1");
}

TEST(a_stalled_rank_times_out_in_a_step) {
    const pid_t job = start("--rank-timeout 2 --split rows");
    const int whole = start_endless(false), stream = start_endless(true);
    signal_rank(2, SIGSTOP);
    expect_no_whole_answer(stream);
    expect_no_whole_answer(whole);
    expect_failure(job, "kerf: rank 2 on ");
}

TEST(an_idle_server_that_stalls_times_out_too) {
    const pid_t job = start("--rank-timeout 2");
    signal_rank(0, SIGSTOP);
    expect_failure(job, "kerf: rank 0 on ");
}

int main(void) {
    if (!prepare_mpirun()) return 77;
    model_path = tiny_model_write("model", &(tiny_model){.layers = 3, .context = 1000000});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_serve_and_end_in_order),
        cmocka_unit_test(a_dead_rank_ends_the_job),
        cmocka_unit_test(a_stalled_rank_times_out_in_a_step),
        cmocka_unit_test(an_idle_server_that_stalls_times_out_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
