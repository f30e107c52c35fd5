/* Many clients at once: each gets the reply that it would get alone, whatever the others do. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/harness.h"

enum { JOBS = 200, CLIENTS = 32, SOAK_JOBS = 16, SOAK_REQUESTS = 10000, WARM_UP = 2000, GROWTH_LIMIT = 256 << 10 };

static char *alone[JOBS];
static atomic_uint next, faults;
static unsigned limit;
static bool is_short;

static void make_body(char body[512], unsigned job) {
    const int length = is_short ? 1 + (int)job : 1 + (int)(kerf_mix64(job) % 150);
    snprintf(body, 512,
             "{'prompt':'%u%0*u','seed':%u,'max_tokens':%u,'top_p':0.9,'logprobs':1,'ignore_eos':true,'return_token_"
             "ids':true}",
             job % 7, length, job, job, is_short ? 2 : 1 + job % 40);
}

static void report(const char *request, const reply *r) {
    faults++;
    fprintf(stderr, "%s gave %s\n", request, r->raw.data);
}

static void compare(unsigned job, int socket) {
    reply r;
    receive(&r, socket);
    const char *choices = r.status == 200 ? test_json_write(at(&r, "/choices")) : NULL;
    if (choices && !alone[job]) alone[job] = strdup(choices);
    if (!choices || strcmp(choices, alone[job]) != 0) report("a job", &r);
    reply_free(&r);
}

static int send_job(unsigned job) {
    char body[512];
    make_body(body, job);
    return send_request(COMPLETE, "", body);
}

static void *run_jobs(void *unused) {
    for (unsigned job; (job = next++) < limit;) compare(job, send_job(job));
    return unused;
}

static void run_clients(void *(*client)(void *), unsigned count, unsigned from, unsigned to) {
    pthread_t threads[CLIENTS];
    next = from;
    limit = to;
    /* A tiny model would otherwise answer each request before the next came. */
    if (count == CLIENTS) hold_steps();
    for (unsigned i = 0; i < count; i++) assert_int_equal(pthread_create(&threads[i], NULL, client, NULL), 0);
    if (count == CLIENTS) await(test_engine_stats(engine).running + test_engine_stats(engine).waiting == CLIENTS);
    release_steps();
    for (unsigned i = 0; i < count; i++) pthread_join(threads[i], NULL);
    assert_int_equal(faults, 0);
}

static void forget(void) {
    for (unsigned job = 0; job < JOBS; job++) free(alone[job]), alone[job] = NULL;
}

TEST(load_changes_no_token_or_log_probability) {
    const char *path = tiny_model_write("tiny", &(tiny_model){.context = 256});
    serve(path, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE}, (srv_config){0});
    const uint64_t context_bytes = kerf_engine_describe(engine)->kv_bytes;
    run_clients(run_jobs, 1, 0, JOBS);
    stop();

    serve(path, (kerf_engine_options){.kv_bytes = JOBS * context_bytes}, (srv_config){0});
    run_clients(run_jobs, CLIENTS, 0, JOBS);
    const uint64_t cached_when_cold = test_engine_stats(engine).cached_tokens;
    run_clients(run_jobs, CLIENTS, 0, JOBS);
    assert_true(test_engine_stats(engine).cached_tokens > 2 * cached_when_cold);
    stop();

    serve(path, (kerf_engine_options){.kv_bytes = context_bytes, .chunk = 24}, (srv_config){0});
    run_clients(run_jobs, CLIENTS, 0, JOBS);
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_true(stats.preemptions > 0);
    assert_true(stats.evictions > 0);
    stop();
    forget();
}

static const char *const samples[][2] = {
    {CHAT, "{" HI ",'max_tokens':2,'n':2,'stream':true,'stop':['a'],'logprobs':true,'logit_bias':{'1':1}}"},
    {CHAT, "{" HI ",'max_tokens':2,'response_format':{'type':'json_object'}}"},
    {COMPLETE, "{'prompt':[[1,2],'a'],'max_tokens':1,'echo':true,'logprobs':2,'stream':true}"},
    {"/v1/responses",
     "{'max_output_tokens':2,'stream':true,'input':[{'role':'user','content':[{'type':'input_text','text':'a'}]},"
     "{'type':'function_call','call_id':'c','name':'f','arguments':'{}'}],'text':{'format':{'type':'text'}}}"},
    {"/v1/messages",
     "{'max_tokens':2,'system':[{'text':'s'}],'tool_choice':{'type':'none'},'messages':[{'role':'user','content':"
     "[{'type':'tool_result','tool_use_id':'c','content':'r'}]},{'role':'assistant','content':'a'}]}"},
};

/* Puts a value of some other type in one place of a tree. */
static void spoil(const kerf_json *parent, uint64_t *seed) {
    static const char *const values[] = {"null", "true", "-1", "1e99", "\"\"", "\"a\\u0000\"", "[]", "[null]", "{}"};
    kerf_json_member *member = &parent->members[test_random(seed) % parent->size];
    if (kerf_json_count(member->value) > 0 && test_random(seed) % 4)
        spoil(member->value, seed);
    else
        member->value = test_json(values[test_random(seed) % KERF_COUNT(values)]);
}

static void send_malformed(uint64_t *seed) {
    const char *const *sample = samples[test_random(seed) % KERF_COUNT(samples)];
    char body[512];
    snprintf(body, sizeof body, "%s", sample[1]);
    for (char *quote = body; (quote = strchr(quote, '\''));) *quote = '"';
    const kerf_json *tree = test_json(body);
    spoil(tree, seed);
    snprintf(body, sizeof body, "%s", test_json_write(tree));
    if (test_random(seed) % 4 == 0) body[test_random(seed) % strlen(body)] = (char)test_random(seed);
    reply r;
    receive(&r, send_request(sample[0], "", body));
    if (!r.json || !r.is_whole || (r.status != 200 && r.status != 400)) report(body, &r);
    reply_free(&r);
}

static void drop_connection(uint64_t *seed) {
    static const char half[] = "POST " CHAT " HTTP/1.1\r\nContent-Length: 99\r\n\r\n{\"messages\":";
    const uint64_t kind = test_random(seed) % 3;
    const char *const *sample = samples[test_random(seed) % KERF_COUNT(samples)];
    const int socket = kind ? send_request(sample[0], "", sample[1]) : connect_to_server();
    char byte;
    if (kind == 0) send_bytes(socket, half, test_random(seed) % sizeof half);
    if (kind == 1) faults += read(socket, &byte, 1) != 1;
    close(socket);
}

/* A slow reader leaves its stream unread until it starts its next one. */
static void *misbehave(void *unused) {
    int unread = -1;
    for (unsigned turn; (turn = next++) < limit; test_json_forget()) {
        uint64_t seed = (uint64_t)turn << 20;
        const uint64_t kind = test_random(&seed) % 10;
        if (kind < 3) compare(turn % SOAK_JOBS, send_job(turn % SOAK_JOBS));
        if (kind >= 3 && kind < 7) send_malformed(&seed);
        if (kind == 7 || kind == 8) drop_connection(&seed);
        if (kind < 9) continue;
        if (unread >= 0) {
            reply r;
            receive(&r, unread);
            faults += !r.is_whole || !strstr(r.body.data, "[DONE]");
            reply_free(&r);
        }
        unread = send_request(samples[0][0], "", samples[0][1]);
    }
    if (unread >= 0) close(unread);
    return unused;
}

static size_t settled_heap(void) {
    await(metric("http_requests_open") == 1);
    assert_near(metric("requests_running") + metric("requests_waiting") + metric("kv_used_bytes"), 0, 0);
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* A sanitizer's heap is not glibc's. There the leak checker stands in for the measurement. */
TEST(bad_clients_harm_nobody) {
    is_short = true;
    serve(tiny_model_write("tinier", &(tiny_model){.layers = 1, .context = 96}),
          (kerf_engine_options){.max_sequences = 4}, (srv_config){0});
    run_clients(run_jobs, 1, 0, SOAK_JOBS);
    run_clients(misbehave, 8, 0, WARM_UP);
    const size_t before = settled_heap();
    run_clients(misbehave, 8, WARM_UP, SOAK_REQUESTS);
    const size_t after = settled_heap();
    require(after < before + GROWTH_LIMIT, "the heap grew from %zu to %zu bytes", before, after);
    assert_near(metric("requests_failed_total"), 0, 0);
    stop();
    forget();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(load_changes_no_token_or_log_probability),
        cmocka_unit_test(bad_clients_harm_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
