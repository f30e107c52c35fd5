/* Running requests through the public API, and comparing what they give. */
#ifndef KERF_TESTS_ENGINE_RUN_H
#define KERF_TESTS_ENGINE_RUN_H

#include "kerf/kerf.h"
#include "support/tiny_model.h"

enum { TEST_MOST_TOKENS = 600, TEST_POISONED_TOKEN = 255, TEST_MIX = 4 };

typedef struct {
    kerf_error error;
    uint32_t count; /* of prompt and token events */
    int32_t tokens[TEST_MOST_TOKENS];
    float logprobs[TEST_MOST_TOKENS];
    uint64_t top_hash;
    char text[4096], logits_hash[33];
    kerf_event finish; /* without its pointers */
} test_result;

/* A seeded request that owns its prompt. Its options point into it. */
typedef struct {
    int32_t prompt[TEST_MOST_TOKENS];
    kerf_sampling sampling;
    kerf_request_options options;
} test_job;

/* Jobs with one `topic` have prompts with a common start. Lengths and sampling settings follow from `seed`. */
void test_job_make(test_job *out, uint64_t seed, uint64_t topic, uint32_t longest_prompt);

/* These fail the running test on an error, and fill in the options' `size`. */
kerf_model *test_model_open(const char *path);
kerf_engine *test_engine_open(const kerf_model *model, kerf_engine_options options);
kerf_request *test_submit(kerf_engine *engine, kerf_request_options options);
kerf_engine_stats test_engine_stats(kerf_engine *engine);

/* Whether an engine opens, which is then freed. */
kerf_status test_engine_try(const kerf_model *model, kerf_engine_options options, kerf_error *err);

/* What one sequence of the whole context would take in that engine. */
uint64_t test_context_bytes(const kerf_model *model, kerf_engine_options options);

/* Writes and opens an untied f32 model in which the embedding of TEST_POISONED_TOKEN holds a NaN. */
kerf_model *test_model_poisoned(const char *name, const tiny_model *shape);

/* No page and no slot, in the engine or in its draft model. */
void test_require_nothing_held(kerf_engine *engine);

/* Reads to the finish or the error, and frees the request. It asserts nothing, so any thread may call it. */
void test_collect(test_result *out, kerf_request *request, int32_t timeout_ms);

/* Submits, collects, and requires success. */
void test_run(test_result *out, kerf_engine *engine, kerf_request_options options);

/* Equal tokens, text, log-probabilities and logits, bit for bit. */
void test_require_same(const test_result *a, const test_result *b, const char *what);

/* A few short jobs with a common start, one of them scored: all at once, or one after another. */
void test_mix_run(test_result out[TEST_MIX], kerf_engine *engine, bool together);
void test_mix_compare(const test_result expected[TEST_MIX], kerf_engine *engine, bool together, const char *what);

#endif
