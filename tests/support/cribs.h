/* Requests whose replies are known, so that their drafts can be right or wrong at any position. */
#ifndef KERF_TESTS_CRIBS_H
#define KERF_TESTS_CRIBS_H

#include "support/engine_run.h"

enum { TEST_CRIBS = 5, TEST_CRIB_REPLY = 70 };

/* What a request gives without drafts. A request whose `user` is one of these has it copied out as its drafts. */
typedef struct {
    test_job job;
    test_result expected;
    uint32_t wrong_every, wrong_at; /* the reply's tokens at these indices are spoiled; 0 spoils none */
    uint32_t longest;               /* of a draft, which is then of every length up to this in turn; or 0 */
} test_crib;

/* Even jobs are greedy and odd ones sampled, some with penalties. Each reply crosses pages. */
void test_cribs_make(test_crib cribs[TEST_CRIBS], const kerf_model *model, kerf_engine_options options);

/* An engine that takes its drafts from cribs. */
kerf_engine *test_open_scripted(const kerf_model *model, kerf_engine_options options);

/* These require the expected results: of one alone, and of all at once. */
void test_crib_run(test_result *out, kerf_engine *engine, const test_crib *crib, const char *what);
void test_cribs_run(const test_crib cribs[TEST_CRIBS], kerf_engine *engine, const char *what);

#endif
