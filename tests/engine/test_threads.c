/* Many threads on one engine, with none set aside to drive it. */
#include <pthread.h>
#include <signal.h>

#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { CLIENTS = 8, JOBS = 48 };

typedef struct {
    kerf_engine *engine;
    uint32_t index;
    test_result *results;
} client;

static kerf_request *submit_job(kerf_engine *engine, uint32_t index) {
    test_job job;
    test_job_make(&job, index, index % 3, 80);
    kerf_request *request = NULL;
    kerf_request_submit(&request, engine, &job.options, NULL);
    return request;
}

/* Besides its own jobs, a client abandons others at every stage, reads the counters and empties the cache. */
static void *serve(void *user) {
    const client *c = user;
    const int32_t timeouts[] = {KERF_FOREVER, KERF_FOREVER, 1, 0};
    for (uint32_t i = c->index; i < JOBS; i += CLIENTS) {
        kerf_request *abandoned = submit_job(c->engine, JOBS + i), *request = submit_job(c->engine, i);
        const kerf_event *event = NULL;
        for (uint32_t k = 0; abandoned && k < i % 3; k++) kerf_request_next(&event, abandoned, 1, NULL);
        kerf_request_free(abandoned);
        if (request) test_collect(&c->results[i], request, timeouts[c->index % KERF_COUNT(timeouts)]);
        if (test_engine_stats(c->engine).finished % 7 == 0) kerf_engine_clear_cache(c->engine);
    }
    return NULL;
}

static kerf_model *open_small(void) {
    return test_model_open(tiny_model_write(
        "small", &(tiny_model){.hidden = 32, .ffn = 32, .heads = 2, .kv_heads = 1, .context = 1 << 16}));
}

TEST(each_client_gets_what_it_would_get_alone) {
    static test_result expected[JOBS], results[JOBS];
    kerf_model *model = open_small();
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.context = 128});
    for (uint32_t i = 0; i < JOBS; i++) test_collect(&expected[i], submit_job(engine, i), KERF_FOREVER);
    const uint64_t kv_bytes = 4 * kerf_engine_describe(engine)->kv_bytes;
    kerf_engine_free(engine);

    engine = test_engine_open(
        model,
        (kerf_engine_options){.threads = 2, .chunk = 20, .context = 128, .max_sequences = 5, .kv_bytes = kv_bytes});
    pthread_t threads[CLIENTS];
    client clients[CLIENTS];
    for (uint32_t i = 0; i < CLIENTS; i++) {
        clients[i] = (client){engine, i, results};
        assert_int_equal(pthread_create(&threads[i], NULL, serve, &clients[i]), 0);
    }
    for (uint32_t i = 0; i < CLIENTS; i++) pthread_join(threads[i], NULL);
    for (uint32_t i = 0; i < JOBS; i++) test_require_same(&expected[i], &results[i], "among threads");
    const kerf_engine_stats stats = test_engine_stats(engine);
    assert_int_equal(stats.finished + stats.cancelled, 2 * JOBS);
    assert_int_equal(stats.running + stats.waiting + stats.kv_used_bytes, 0);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

static kerf_request *_Atomic interrupted;

static void on_signal(int number) {
    (void)number;
    kerf_request_cancel(interrupted);
}

static void interrupt_at_ten(void *user, uint32_t position, const float *logits, uint32_t count) {
    (void)user, (void)logits, (void)count;
    if (position == 10) raise(SIGUSR1);
}

TEST(a_signal_handler_cancels_in_the_middle_of_a_step) {
    static test_result result;
    kerf_model *model = open_small();
    kerf_engine *engine = test_engine_open(model, (kerf_engine_options){0});
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    interrupted = test_submit(engine, (kerf_request_options){.flags = KERF_REQUEST_IGNORE_EOS,
                                                             .prompt = (int32_t[]){1},
                                                             .prompt_count = 1,
                                                             .on_logits = interrupt_at_ten});
    test_collect(&result, interrupted, KERF_FOREVER);
    assert_int_equal(result.finish.finish, KERF_FINISH_CANCELLED);
    assert_int_equal(result.finish.generated_tokens, 11);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_client_gets_what_it_would_get_alone),
        cmocka_unit_test(a_signal_handler_cancels_in_the_middle_of_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
