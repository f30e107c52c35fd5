#include "tools/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "engine/scheduler.h"

enum { OTHERS_PROMPT_LIMIT = 19 };

static void hash_logits(void *user, uint32_t position, const float *logits, uint32_t count) {
    kerf_outcome *outcome = user;
    if (position < KERF_TRIAL_LIMIT) outcome->logits[position] = XXH3_64bits(logits, count * sizeof *logits);
}

/* Every stage of the sampler is on, whatever the model's defaults. */
static kerf_sampling sampling_for(uint64_t seed) {
    return (kerf_sampling){
        .size = sizeof(kerf_sampling),
        .given = KERF_GIVEN_SEED,
        .seed = seed,
        .temperature = 0.9,
        .top_k = 200,
        .top_p = 0.95,
        .min_p = 0.001,
        .repetition_penalty = 1.1,
        .presence_penalty = 0.1,
        .frequency_penalty = 0.1,
    };
}

size_t kerf_trial_adapters(kerf_engine *engine) {
    char name[KERF_ADAPTER_NAME_LIMIT + 1];
    size_t count = 0;
    while (kerf_engine_adapter_name(name, engine, count)) count++;
    return count;
}

/* Views of a few tokens, where the prompt has room. Two cross the ends of pages, and one that of attention's segment.
 */
static kerf_status add_views(kerf_images *images, const kerf_engine *engine, size_t count, uint64_t seed,
                             kerf_error *err) {
    static const uint32_t views[][3] = {{2, 1, 2}, {61, 2, 3}, {125, 3, 2}}; /* position, rows and columns, in tokens */
    const uint32_t merge = images->format.merge_size, side = merge * images->format.patch_size;
    for (size_t i = 0; i < KERF_COUNT(views); i++) {
        const uint32_t rows = views[i][1], columns = views[i][2];
        if (views[i][0] + rows * columns >= count || rows * columns * merge * merge > engine->vision->most_patches)
            continue;
        const size_t bytes = (size_t)3 * side * side * rows * columns;
        uint8_t *pixels = malloc(bytes);
        if (!pixels) return kerf_fail_memory(err);
        for (size_t at = 0; at < bytes; at++) pixels[at] = (uint8_t)kerf_mix64(kerf_mix64(seed + i) + at);
        KERF_TRY(kerf_images_add(images, pixels, rows * merge, columns * merge, views[i][0], err));
    }
    return KERF_OK;
}

static kerf_status submit(kerf_request **out, kerf_engine *engine, kerf_request_options options, uint64_t seed,
                          size_t adapter, uint64_t pixel_seed, kerf_error *err) {
    char name[KERF_ADAPTER_NAME_LIMIT + 1];
    if (kerf_engine_adapter_name(name, engine, adapter)) options.adapter = name;
    int32_t prompt[KERF_TRIAL_PROMPT];
    kerf_random_tokens(prompt, options.prompt_count, engine->info.vocabulary, seed);
    const kerf_sampling sampling = sampling_for(seed);
    options.size = sizeof options;
    options.flags |= KERF_REQUEST_IGNORE_EOS;
    options.prompt = prompt;
    options.sampling = &sampling;
    if (!pixel_seed) return kerf_request_submit(out, engine, &options, err);
    kerf_images *images = kerf_images_new(&engine->model->image_layout->format);
    if (!images) return kerf_fail_memory(err);
    options.images = images;
    kerf_status status = add_views(images, engine, options.prompt_count, kerf_mix64(seed) + pixel_seed, err);
    if (status == KERF_OK) status = kerf_request_submit(out, engine, &options, err);
    kerf_images_release(images);
    return status;
}

/* Prompts and replies of unlike lengths, so that the batch changes its size while the trial runs. They
   take the engine's adapters, and none, in turn. */
static kerf_status submit_others(kerf_request **others, uint32_t first, uint32_t end, kerf_engine *engine,
                                 const kerf_trial *trial, kerf_error *err) {
    const size_t choices = kerf_trial_adapters(engine) + 1;
    for (uint32_t i = first; i < end; i++) {
        const kerf_request_options options = {
            .prompt_count = 1 + i * 7 % KERF_MIN(trial->prompt, OTHERS_PROMPT_LIMIT),
            .max_tokens = i == 0 ? 2 * trial->reply : 2 + i,
        };
        KERF_TRY(submit(&others[i], engine, options, trial->seed + 1 + i, (i + 1) % choices, trial->images, err));
    }
    return KERF_OK;
}

static kerf_status read_outcome(kerf_outcome *out, kerf_request *request, bool scores, kerf_error *err) {
    const kerf_event *event;
    /* A prompt's first token follows no position. */
    if (scores) KERF_TRY(kerf_request_next(&event, request, KERF_FOREVER, err));
    for (out->end = out->first;; out->end++) {
        KERF_TRY(kerf_request_next(&event, request, KERF_FOREVER, err));
        if (event->kind == KERF_EVENT_FINISH || out->end == KERF_TRIAL_LIMIT) break;
        out->tokens[out->end] = event->token;
        memcpy(&out->logprobs[out->end], &event->logprob, sizeof event->logprob);
    }
    out->cached_tokens = event->cached_tokens;
    out->drafted_tokens = event->drafted_tokens;
    out->accepted_tokens = event->accepted_tokens;
    snprintf(out->logits_hash, sizeof out->logits_hash, "%s",
             event->kind == KERF_EVENT_FINISH ? event->logits_hash : "");
    return KERF_OK;
}

static kerf_status run_requests(kerf_outcome *out, kerf_request **request, kerf_request **others, kerf_engine *engine,
                                const kerf_trial *trial, kerf_error *err) {
    const uint32_t ahead = (trial->others + 1) / 2;
    const kerf_event *event;
    KERF_TRY(submit_others(others, 0, ahead, engine, trial, err));
    if (trial->joins_late) KERF_TRY(kerf_request_next(&event, others[ahead - 1], KERF_FOREVER, err));
    const kerf_request_options options = {
        .flags = KERF_REQUEST_LOGPROBS | KERF_REQUEST_LOGITS_HASH | (trial->scores ? KERF_REQUEST_PROMPT_LOGPROBS : 0),
        .prompt_count = trial->prompt,
        .max_tokens = trial->reply,
        .on_logits = hash_logits,
        .user = out,
    };
    KERF_TRY(submit(request, engine, options, trial->seed, trial->adapter, trial->images, err));
    if (trial->interrupted) kerf_scheduler_await(engine->scheduler, *request, trial->prompt + 1, INT64_MAX);
    KERF_TRY(submit_others(others, ahead, trial->others, engine, trial, err));
    return read_outcome(out, *request, trial->scores, err);
}

kerf_status kerf_trial_run(kerf_outcome *out, kerf_engine *engine, const kerf_trial *trial, kerf_error *err) {
    *out = (kerf_outcome){.first = trial->scores ? 0 : trial->prompt - 1};
    kerf_request *request = NULL, *others[KERF_TRIAL_OTHERS_LIMIT] = {0};
    const kerf_status status = run_requests(out, &request, others, engine, trial, err);
    kerf_request_free(request);
    for (uint32_t i = 0; i < trial->others; i++) kerf_request_free(others[i]);
    return status;
}

static const char *what_differs(const kerf_outcome *a, const kerf_outcome *b, uint32_t position) {
    if (position >= a->end || position >= b->end) return "lengths";
    if (a->logits[position] != b->logits[position]) return "logits";
    if (a->tokens[position] != b->tokens[position]) return "tokens drawn";
    return a->logprobs[position] != b->logprobs[position] ? "log-probabilities" : NULL;
}

bool kerf_outcome_differs(char *out, size_t capacity, const kerf_outcome *outcome, const kerf_outcome *baseline) {
    for (uint32_t position = outcome->first; position < KERF_MAX(outcome->end, baseline->end); position++) {
        const char *what = what_differs(outcome, baseline, position);
        if (!what) continue;
        snprintf(out, capacity, "the %s first differ at position %u", what, position);
        return true;
    }
    if (outcome->first != baseline->first || strcmp(outcome->logits_hash, baseline->logits_hash) == 0) return false;
    snprintf(out, capacity, "logits_hash differs");
    return true;
}
