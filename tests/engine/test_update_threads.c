/* Requests on several threads, while another updates, pauses and replaces an adapter. Whatever the timing, each reply
   is wholly that of the version which its digest names. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_adapter.h"

enum { VERSIONS = 2, ADAPTERS = 2, READERS = 3, ROUNDS = 8 };

static struct {
    char digest[KERF_DIGEST_SIZE], logits[KERF_DIGEST_SIZE];
} known[VERSIONS * (1 + ADAPTERS)];

static kerf_engine *engine;
static atomic_bool is_over;
static atomic_uint replies, wrong;

/* False if any call fails. */
static bool reply(char *digest, char *logits, kerf_engine *on, const char *adapter) {
    static const int32_t prompt[40] = {5, 6, 7};
    const kerf_sampling sampling = {sizeof sampling, .seed = 1};
    const kerf_request_options options = {
        sizeof options, KERF_REQUEST_LOGITS_HASH, prompt,          KERF_COUNT(prompt),
        &sampling,      .max_tokens = 6,          .max_unread = 2, .adapter = adapter};
    kerf_request *request = NULL;
    const kerf_event *event = NULL;
    bool works = kerf_request_submit(&request, on, &options, NULL) == KERF_OK &&
                 kerf_request_next(&event, request, KERF_FOREVER, NULL) == KERF_OK &&
                 kerf_request_digest(digest, request, NULL) == KERF_OK;
    while (works && event->kind != KERF_EVENT_FINISH)
        works = kerf_request_next(&event, request, KERF_FOREVER, NULL) == KERF_OK;
    if (works) memcpy(logits, event->logits_hash, KERF_DIGEST_SIZE);
    kerf_request_free(request);
    return works;
}

static void *read_replies(void *adapter) {
    while (!is_over) {
        char digest[KERF_DIGEST_SIZE], logits[KERF_DIGEST_SIZE];
        const bool works = reply(digest, logits, engine, adapter);
        bool is_known = false;
        for (size_t i = 0; i < KERF_COUNT(known) && works; i++)
            is_known |= strcmp(known[i].digest, digest) == 0 && strcmp(known[i].logits, logits) == 0;
        wrong += !is_known;
        replies++;
    }
    return NULL;
}

static kerf_status change(uint32_t round, const char *const *versions, const char *const *adapters, kerf_error *err) {
    for (const unsigned before = replies; replies == before;) sched_yield();
    KERF_TRY(kerf_engine_add_adapter(engine, "a", adapters[round / 2 % ADAPTERS], NULL, err));
    if (round % 3 == 2) KERF_TRY(kerf_engine_pause(engine, KERF_PAUSE_RELEASE_WEIGHTS, err));
    const kerf_update_options options = {sizeof options, .path = versions[(round + 1) % VERSIONS]};
    KERF_TRY(kerf_engine_update(engine, &options, err));
    return kerf_engine_resume(engine, err);
}

TEST(no_reply_mixes_two_versions) {
    const char *versions[VERSIONS], *adapters[ADAPTERS];
    tiny_model shape = {.family = "lfm2", .layers = 2, .hidden = 32, .ffn = 32, .heads = 2};
    for (; shape.seed < VERSIONS; shape.seed++)
        versions[shape.seed] = tiny_model_write(shape.seed ? "new" : "old", &shape);
    for (size_t i = 0; i < ADAPTERS; i++)
        adapters[i] = tiny_adapter_write(i ? "b" : "a", versions[0], &(tiny_adapter){.seed = i});
    for (size_t i = 0; i < KERF_COUNT(known); i++) {
        const kerf_model_options options = {sizeof options,
                                            .adapter = i < VERSIONS ? NULL : adapters[i / VERSIONS - 1]};
        kerf_model *model = NULL;
        assert_ok(kerf_model_open(&model, versions[i % VERSIONS], &options, &err));
        kerf_engine *fresh = test_engine_open(model, (kerf_engine_options){.max_sequences = 1, .chunk = 16});
        assert_true(reply(known[i].digest, known[i].logits, fresh, NULL));
        kerf_engine_free(fresh);
        kerf_model_free(model);
    }

    kerf_model *model = test_model_open(versions[0]);
    engine = test_engine_open(
        model, (kerf_engine_options){
                   .flags = KERF_ENGINE_UPDATES, .threads = 2, .max_sequences = 2, .chunk = 16, .draft = "ngram"});
    assert_ok(kerf_engine_add_adapter(engine, "a", adapters[0], NULL, &err));
    pthread_t threads[READERS];
    for (size_t i = 0; i < READERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, read_replies, i ? "a" : NULL), 0);
    kerf_error why = {0};
    for (uint32_t round = 0; round < ROUNDS && why.status == KERF_OK; round++) change(round, versions, adapters, &why);
    is_over = true;
    assert_ok(kerf_engine_resume(engine, &err));
    for (size_t i = 0; i < READERS; i++) pthread_join(threads[i], NULL);
    require(why.status == KERF_OK, "%s", why.message);
    require(wrong == 0, "%u of %u replies were wrong", wrong, replies);
    test_require_nothing_held(engine);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_reply_mixes_two_versions)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
