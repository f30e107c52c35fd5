#include "sample/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/exact_math.h"

#define LOG2_E 0x1.71547652b82fep0
#define MINUS_INFINITY_BITS 0xff800000U

bool kerf_sampler_init(kerf_sampler *s, uint32_t vocabulary, uint32_t drawable) {
    const size_t blocks = kerf_scores_blocks(vocabulary);
    *s = (kerf_sampler){.vocabulary = vocabulary,
                        .row.count = drawable,
                        .row_maxima = malloc(blocks * sizeof *s->row_maxima),
                        .maxima = malloc(blocks * sizeof *s->maxima),
                        .adjusted = malloc(drawable * sizeof *s->adjusted),
                        .values = malloc(drawable * sizeof *s->values),
                        .ids = malloc(drawable * sizeof *s->ids),
                        .seen = calloc(vocabulary, sizeof *s->seen),
                        .masses = malloc(blocks * sizeof *s->masses),
                        .ranked = malloc(drawable * sizeof *s->ranked),
                        .changes = malloc(KERF_CHANGE_LIMIT * sizeof *s->changes)};
    s->row.maxima = s->row_maxima;
    return s->row_maxima && s->maxima && s->adjusted && s->values && s->ids && s->seen && s->masses && s->ranked &&
           s->changes;
}

bool kerf_sampler_ban(kerf_sampler *s, kerf_ids banned) {
    s->banned = malloc((banned.count + 1) * sizeof *s->banned);
    for (size_t i = 0; s->banned && i < banned.count; i++)
        if ((uint32_t)banned.ids[i] < s->row.count) s->banned[s->banned_count++] = banned.ids[i];
    return s->banned != NULL;
}

bool kerf_sampler_open(kerf_sampler *sampler, uint32_t vocabulary, uint32_t token_count, kerf_ids banned) {
    const uint32_t drawable = token_count ? KERF_MIN(token_count, vocabulary) : vocabulary;
    return kerf_sampler_init(sampler, vocabulary, drawable) && kerf_sampler_ban(sampler, banned);
}

void kerf_sampler_free(kerf_sampler *s) {
    void *const arrays[] = {s->banned, s->row_maxima, s->maxima, s->adjusted, s->values,
                            s->ids,    s->seen,       s->masses, s->ranked,   s->changes};
    for (size_t i = 0; i < KERF_COUNT(arrays); i++) free(arrays[i]);
}

static kerf_scores padding(const kerf_sampler *s) {
    return (kerf_scores){.values = s->row.values + s->row.count, .count = s->vocabulary - s->row.count};
}

bool kerf_sampler_load(kerf_sampler *s, const float *logits) {
    s->row.values = logits;
    s->max = -INFINITY;
    if (!kerf_scores_scan(s->row_maxima, &s->max, logits, s->row.count)) return false;
    s->raw_max = s->max;
    return kerf_scores_scan(s->maxima, &s->raw_max, padding(s).values, padding(s).count);
}

/* Sets `seen` for the draw's tokens from `first`. The lowest bit says that a token was seen, and the others count it in
   the reply. */
static void count_seen(kerf_sampler *s, const kerf_draw *draw, uint32_t first) {
    for (uint32_t i = first; i < draw->count; i++)
        s->seen[draw->tokens[i]] = (s->seen[draw->tokens[i]] | 1) + (i < draw->prompt_count ? 0 : 2);
}

/* A token's penalties, the first time that they are asked for after count_seen. False if it has none. */
static bool take_penalties(kerf_logit_change *out, kerf_sampler *s, const kerf_sampling *settings, int32_t id) {
    const uint32_t seen = s->seen[id], times = seen >> 1;
    if (!seen) return false;
    s->seen[id] = 0;
    const float penalty = (float)times * (float)settings->frequency_penalty + (float)settings->presence_penalty;
    *out = (kerf_logit_change){id, (float)settings->repetition_penalty, .penalty = times ? penalty : 0};
    return (uint32_t)id < s->row.count;
}

static uint32_t first_penalized(const kerf_draw *draw) {
    return draw->settings->repetition_penalty == 1 ? draw->prompt_count : 0;
}

static void penalize(kerf_sampler *s, const kerf_draw *draw) {
    count_seen(s, draw, first_penalized(draw));
    for (uint32_t i = first_penalized(draw); i < draw->count; i++) {
        kerf_logit_change c;
        if (!take_penalties(&c, s, draw->settings, draw->tokens[i])) continue;
        const float value = s->adjusted[c.id] > 0 ? s->adjusted[c.id] / c.divisor : s->adjusted[c.id] * c.divisor;
        s->adjusted[c.id] = KERF_MIN(value - c.penalty, FLT_MAX);
    }
}

/* Whole blocks have a fixed count and no branch, so that they are compiled to vector code. */
static void copy_allowed(float *restrict out, const float *restrict values, const uint8_t *restrict allowed,
                         size_t count) {
    size_t done = 0;
    for (; done + KERF_SCORE_BLOCK <= count; done += KERF_SCORE_BLOCK) {
        for (size_t i = 0; i < KERF_SCORE_BLOCK; i++) {
            uint32_t bits = 0;
            memcpy(&bits, &values[done + i], sizeof bits);
            const uint32_t keep = -(uint32_t)allowed[done + i];
            bits = (bits & keep) | (MINUS_INFINITY_BITS & ~keep);
            memcpy(&out[done + i], &bits, sizeof bits);
        }
    }
    for (; done < count; done++) out[done] = allowed[done] ? values[done] : -INFINITY;
}

static bool is_penalized(const kerf_sampling *settings) {
    return settings->repetition_penalty != 1 || settings->presence_penalty != 0 || settings->frequency_penalty != 0;
}

static bool is_adjusted(const kerf_draw *draw) {
    return is_penalized(draw->settings) || draw->bias_count || draw->allowed || draw->listed ||
           kerf_draw_is_early(draw);
}

static void ban(kerf_sampler *s, kerf_ids banned) {
    for (size_t i = 0; i < banned.count; i++)
        if ((uint32_t)banned.ids[i] < s->row.count) s->adjusted[banned.ids[i]] = -INFINITY;
}

/* All that changes single logits before the draw. A token is ruled out by setting its value to -infinity. */
static kerf_scores adjust(kerf_sampler *s, float *max, const kerf_draw *draw) {
    *max = s->max;
    if (!is_adjusted(draw) && !s->banned_count) return s->row;

    if (draw->allowed)
        copy_allowed(s->adjusted, s->row.values, draw->allowed, s->row.count);
    else
        memcpy(s->adjusted, s->row.values, s->row.count * sizeof *s->adjusted);
    for (uint32_t id = 0; draw->listed && id < s->row.count; id++)
        if (!(draw->listed[id / 64] >> id % 64 & 1)) s->adjusted[id] = -INFINITY;
    ban(s, (kerf_ids){s->banned, s->banned_count});
    for (size_t i = 0; i < KERF_COUNT(draw->early); i++) ban(s, draw->early[i]);
    if (is_penalized(draw->settings)) penalize(s, draw);
    for (size_t i = 0; i < draw->bias_count; i++) {
        const uint32_t id = (uint32_t)draw->bias[i].token;
        if (id < s->row.count) s->adjusted[id] = KERF_MIN(s->adjusted[id] + draw->bias[i].value, FLT_MAX);
    }
    *max = -INFINITY;
    kerf_scores_scan(s->maxima, max, s->adjusted, s->row.count);
    return (kerf_scores){.values = s->adjusted, .maxima = s->maxima, .count = s->row.count};
}

static int32_t first_highest(const kerf_scores *scores, float max) {
    uint32_t block = 0;
    while (scores->maxima[block] != max) block++;
    uint32_t id = block * KERF_SCORE_BLOCK;
    while (scores->values[id] != max) id++;
    return (int32_t)id;
}

static kerf_scores keep_from(kerf_sampler *s, const kerf_scores *scores, double least) {
    return kerf_scores_keep(s->values, s->ids, scores, kerf_rank((float)KERF_MAX(least, -FLT_MAX), INT32_MAX));
}

static kerf_scores keep_top_k(kerf_sampler *s, kerf_scores scores, uint32_t k) {
    /* The k highest maxima of blocks are k tokens, so nothing below them can be in the answer. */
    const kerf_scores maxima = {.values = scores.maxima, .count = kerf_scores_blocks(scores.count)};
    if (k <= maxima.count) {
        const uint64_t least = kerf_scores_select(s->ranked, &maxima, NULL, k) >> 32 << 32;
        scores = kerf_scores_keep(s->values, s->ids, &scores, least);
    }
    return kerf_scores_keep(s->values, s->ids, &scores, kerf_scores_select(s->ranked, &scores, NULL, k));
}

static kerf_scores keep_heavier(kerf_sampler *s, const kerf_scores *scores, kerf_weighting weighting, double weight) {
    if (weight < 1) return *scores;
    return keep_from(s, scores, weighting.max + kerf_log_of(weight / KERF_WEIGHT_OF_MAX) * LOG2_E / weighting.scale);
}

/* A subset of the likeliest tokens: few enough to select among quickly, yet weighing at least `target`. */
static kerf_scores shortlist(kerf_sampler *s, const kerf_scores *scores, kerf_weighting weighting, uint64_t target,
                             uint64_t total) {
    const double spare = (double)(total - target);
    if (scores->values != s->values) {
        /* A guess that suits a peaked row, which is the usual kind. */
        const kerf_scores few = keep_heavier(s, scores, weighting, KERF_MIN(spare / 32, KERF_WEIGHT_OF_MAX / 32));
        if (kerf_scores_mass(s->masses, &few, weighting) >= target) return few;
    }
    /* The tokens below this weigh less than `spare` together. */
    return keep_heavier(s, scores, weighting, 0.9 * spare / scores->count);
}

static kerf_scores keep_top_p(kerf_sampler *s, kerf_scores scores, kerf_weighting weighting, double p) {
    const uint64_t total = kerf_scores_mass(s->masses, &scores, weighting), share = (uint64_t)ceil(p * (double)total);
    const uint64_t target = KERF_MAX(KERF_MIN(share, total), 1);
    scores = shortlist(s, &scores, weighting, target, total);
    return kerf_scores_keep(s->values, s->ids, &scores, kerf_scores_select(s->ranked, &scores, &weighting, target));
}

/* The token on which `random` / 2^64 of the total weight falls, counting in the order of ids. */
static int32_t pick(kerf_sampler *s, const kerf_scores *scores, kerf_weighting weighting, uint64_t random) {
    uint64_t rest = (uint64_t)((__uint128_t)random * kerf_scores_mass(s->masses, scores, weighting) >> 64);
    uint32_t block = 0, i = 0;
    while (rest >= s->masses[block]) rest -= s->masses[block++];
    uint64_t weights[KERF_SCORE_BLOCK];
    kerf_scores_weigh(weights, scores, block, weighting);
    while (rest >= weights[i]) rest -= weights[i++];
    return kerf_scores_id(scores, block * KERF_SCORE_BLOCK + i);
}

static kerf_device_draw describe_draw(const kerf_sampler *s, const kerf_draw *draw) {
    const kerf_sampling *settings = draw->settings;
    if (settings->temperature == 0) return (kerf_device_draw){.is_greedy = true};
    const uint64_t counter = (uint64_t)draw->choice << 32 | draw->count;
    return (kerf_device_draw){
        .top_k = settings->top_k > 0 && settings->top_k < s->row.count ? (uint32_t)settings->top_k : 0,
        .scale = (float)KERF_MIN(LOG2_E / settings->temperature, FLT_MAX),
        .top_p = settings->top_p,
        .below_highest = settings->min_p > 0 ? settings->temperature * kerf_log_of(settings->min_p) : -INFINITY,
        .random = kerf_mix64(kerf_mix64(settings->seed) ^ kerf_mix64(~counter)),
    };
}

/* The draw's change of this id, which `seen` numbers from 1. */
static kerf_logit_change *change_of(kerf_device_draw *terms, kerf_sampler *s, int32_t id) {
    kerf_logit_change *changes = s->changes + s->change_count;
    if (!s->seen[id])
        changes[terms->change_count++] = (kerf_logit_change){id, .divisor = 1}, s->seen[id] = terms->change_count;
    return &changes[s->seen[id] - 1];
}

static uint32_t first_changed(const kerf_draw *draw) {
    return is_penalized(draw->settings) ? KERF_MIN(first_penalized(draw), draw->count) : draw->count;
}

bool kerf_sampler_has_room(const kerf_sampler *s, const kerf_draw *draw) {
    const size_t most =
        draw->count - first_changed(draw) + draw->bias_count + draw->early[0].count + draw->early[1].count;
    return KERF_MIN(most, s->row.count) < KERF_CHANGE_LIMIT - s->change_count;
}

static bool list_changes(kerf_device_draw *terms, kerf_sampler *s, const kerf_draw *draw) {
    if (!kerf_sampler_has_room(s, draw)) return false;
    const uint32_t first = first_changed(draw);
    kerf_logit_change *changes = s->changes + s->change_count;
    count_seen(s, draw, first);
    for (uint32_t i = first; i < draw->count; i++)
        terms->change_count += take_penalties(&changes[terms->change_count], s, draw->settings, draw->tokens[i]);
    for (uint32_t i = 0; i < terms->change_count; i++) s->seen[changes[i].id] = i + 1;
    bool has_two_biases = false;
    for (size_t i = 0; i < draw->bias_count; i++) {
        const kerf_token_value *bias = &draw->bias[i];
        if ((uint32_t)bias->token >= s->row.count) continue;
        kerf_logit_change *change = change_of(terms, s, bias->token);
        has_two_biases |= change->bias != 0;
        change->bias = bias->value;
    }
    for (const kerf_ids *early = draw->early; early < draw->early + KERF_COUNT(draw->early); early++)
        for (size_t i = 0; i < early->count; i++)
            if ((uint32_t)early->ids[i] < s->row.count) change_of(terms, s, early->ids[i])->bias = -INFINITY;
    for (uint32_t i = 0; i < terms->change_count; i++) s->seen[changes[i].id] = 0;
    terms->changes = changes;
    return !has_two_biases;
}

bool kerf_sampler_delegate(kerf_device_draw *out, kerf_sampler *s, const kerf_draw *draw) {
    kerf_device_draw terms = describe_draw(s, draw);
    if (!list_changes(&terms, s, draw)) return false;
    terms.listed = draw->listed;
    s->change_count += terms.change_count;
    *out = terms;
    return true;
}

int32_t kerf_sampler_draw(kerf_sampler *s, const kerf_draw *draw) {
    const kerf_device_draw terms = describe_draw(s, draw);
    float max = 0;
    kerf_scores scores = adjust(s, &max, draw);
    if (max == -INFINITY && kerf_draw_is_early(draw)) {
        kerf_draw later = *draw;
        later.early[0].count = later.early[1].count = 0;
        scores = adjust(s, &max, &later);
    }
    if (max == -INFINITY) return -1;
    if (terms.is_greedy) return first_highest(&scores, max);

    const kerf_weighting weighting = {max, terms.scale};
    if (terms.top_k) scores = keep_top_k(s, scores, terms.top_k);
    if (terms.top_p < 1) scores = keep_top_p(s, scores, weighting, terms.top_p);
    if (terms.below_highest > -INFINITY) scores = keep_from(s, &scores, max + terms.below_highest);
    return pick(s, &scores, weighting, terms.random);
}

static float logprob(float logit, const kerf_device_scores *scores, double log_total) {
    return (float)KERF_MAX((double)logit - scores->highest - log_total, -FLT_MAX);
}

float kerf_sampler_logprobs_from(kerf_token_value *top, uint32_t top_count, const kerf_device_scores *scores) {
    const double log_total = kerf_log_of((double)scores->mass / KERF_WEIGHT_OF_MAX);
    for (uint32_t i = 0; i < top_count; i++) {
        const kerf_token_value next = scores->top[i];
        uint32_t at = i;
        for (; at > 0 && kerf_rank(top[at - 1].value, top[at - 1].token) < kerf_rank(next.value, next.token); at--)
            top[at] = top[at - 1];
        top[at] = next;
    }
    for (uint32_t i = 0; i < top_count; i++) top[i].value = logprob(top[i].value, scores, log_total);
    return logprob(scores->logit, scores, log_total);
}

float kerf_sampler_logprobs(kerf_token_value *top, uint32_t top_count, kerf_sampler *s, int32_t token) {
    const kerf_scores all = {.values = s->row.values, .count = s->vocabulary};
    kerf_device_scores scores = {kerf_scores_mass(s->masses, &all, (kerf_weighting){s->raw_max, (float)LOG2_E}),
                                 s->raw_max, .logit = s->row.values[token]};
    const kerf_scores best = top_count ? keep_top_k(s, s->row, top_count) : (kerf_scores){0};
    for (uint32_t i = 0; i < best.count; i++) scores.top[i] = (kerf_token_value){best.ids[i], best.values[i]};
    return kerf_sampler_logprobs_from(top, best.count, &scores);
}
