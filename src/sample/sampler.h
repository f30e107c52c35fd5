/* From a row of logits to a token and its log-probabilities, as docs/internals/engine.md defines it. Callers hold
   kerf's float mode. */
#ifndef KERF_SAMPLE_SAMPLER_H
#define KERF_SAMPLE_SAMPLER_H

#include "device/device.h"
#include "kerf/request.h"
#include "sample/scores.h"

enum {
    KERF_SAMPLER_VERSION = 1,                /* raise it with any change to a token drawn or a log-probability */
    KERF_SAMPLER_VOCABULARY_LIMIT = 1 << 22, /* so that weights sum within 63 bits */
};

typedef struct {
    const int32_t *ids;
    size_t count;
} kerf_ids;

/* Scratch for one row at a time. */
typedef struct {
    uint32_t vocabulary;
    kerf_scores row;    /* the logits of the ids that can be drawn */
    float max, raw_max; /* of `row`, and of the whole vocabulary */
    float *row_maxima;
    float *adjusted, *maxima; /* the row after penalties and bias */
    float *values;            /* with `ids`, the tokens still in the running */
    int32_t *ids;
    int32_t *banned; /* those of the model's bans that could be drawn */
    uint32_t banned_count;
    uint32_t *seen; /* all zero between calls */
    uint64_t *masses;
    kerf_ranked *ranked;
    kerf_logit_change *changes; /* of the draws that were delegated for one step */
    uint32_t change_count;
} kerf_sampler;

typedef struct {
    const kerf_sampling *settings;
    uint32_t choice;
    const int32_t *tokens;        /* the prompt and the reply so far */
    uint32_t count, prompt_count; /* `count` is also the position of the token to draw */
    const kerf_token_value *bias;
    size_t bias_count;
    const uint8_t *allowed; /* 0 or 1 for each id that can be drawn; NULL allows all */
    const uint64_t *listed; /* a second mask, of a bit for each id; a token must pass both */
    kerf_ids early[2];      /* banned at this early position of the reply, unless nothing else can be drawn */
} kerf_draw;

/* Ids from `drawable` up pad the vocabulary, and are never drawn. False if memory ran out; free it either way. */
bool kerf_sampler_init(kerf_sampler *sampler, uint32_t vocabulary, uint32_t drawable);
void kerf_sampler_free(kerf_sampler *sampler);

/* Bans these ids in every draw. Call it at most once. False if memory ran out. */
bool kerf_sampler_ban(kerf_sampler *sampler, kerf_ids banned);

/* kerf_sampler_init and kerf_sampler_ban, for a model whose tokenizer has `token_count` ids, or 0 if it has none. */
bool kerf_sampler_open(kerf_sampler *sampler, uint32_t vocabulary, uint32_t token_count, kerf_ids banned);

/* Sets the row that the calls below read. False if a logit is not finite. */
bool kerf_sampler_load(kerf_sampler *sampler, const float *logits);

/* Draws a token from the loaded row; -1 if every token is banned. */
int32_t kerf_sampler_draw(kerf_sampler *sampler, const kerf_draw *draw);

/* Describes a draw for a device that samples by itself. That device must ban the sampler's `banned` too, and apply any
   `allowed` as bits. Where it finds no token, the host must draw. `out` points into the sampler, until `change_count`
   is set to 0 for the next step. False, with `out` untouched, if the step has no room for its changes, or if a token
   has two biases. */
bool kerf_sampler_delegate(kerf_device_draw *out, kerf_sampler *sampler, const kerf_draw *draw);

/* Whether the draw's changes are sure to fit beside those that have been delegated. */
bool kerf_sampler_has_room(const kerf_sampler *sampler, const kerf_draw *draw);

/* Whether the host may still find a token where a device finds none. */
static inline bool kerf_draw_is_early(const kerf_draw *draw) { return draw->early[0].count || draw->early[1].count; }

/* Returns the log-probability of `token`, and writes those of the `top_count` likeliest drawable ids. */
float kerf_sampler_logprobs(kerf_token_value *top, uint32_t top_count, kerf_sampler *sampler, int32_t token);

/* The same, from what a device reported. */
float kerf_sampler_logprobs_from(kerf_token_value *top, uint32_t top_count, const kerf_device_scores *scores);

#endif
