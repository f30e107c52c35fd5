/* Requests whose replies are known, so that their drafts can be right or wrong at any position. */
#ifndef KERF_TESTS_KNOWN_REPLIES_H
#define KERF_TESTS_KNOWN_REPLIES_H

#include "support/engine_run.h"

enum { TEST_KNOWN_REPLIES = 5, TEST_KNOWN_LENGTH = 70 };

/* What a request gives without drafts. A request whose `user` is one of these has it copied out as its drafts. */
typedef struct {
    test_job job;
    test_result expected;
    uint32_t wrong_every, wrong_at; /* the reply's tokens at these indices are spoiled; 0 spoils none */
    uint32_t longest;               /* of a draft, which is then of every length up to this in turn; or 0 */
} test_known_reply;

/* Even jobs are greedy and odd ones sampled, some with penalties. Each reply crosses pages. */
void test_known_make(test_known_reply replies[TEST_KNOWN_REPLIES], const kerf_model *model,
                     kerf_engine_options options);

/* An engine that takes its drafts from known replies. */
kerf_engine *test_open_scripted(const kerf_model *model, kerf_engine_options options);

/* These require the expected results: of one alone, and of all at once. */
void test_known_run(test_result *out, kerf_engine *engine, const test_known_reply *reply, const char *what);
void test_known_run_all(const test_known_reply replies[TEST_KNOWN_REPLIES], kerf_engine *engine, const char *what);

#endif
