/* Choosing a row's experts, and adding up what they give. docs/internals/arithmetic.md has the contracts. */
#include <math.h>

#include "device/cpu/emit/tile_op.h"
#include "device/cpu/scalar.h"

/* An expert passes only those with lower logits, so ties go to the lower number. */
static void find_highest(uint32_t *best, uint32_t top_k, const float *logits, uint32_t experts) {
    for (uint32_t expert = 0; expert < experts; expert++) {
        uint32_t at = KERF_MIN(expert, top_k);
        for (; at && logits[expert] > logits[best[at - 1]]; at--) best[at] = best[at - 1];
        best[at] = expert;
    }
}

/* If a value is not finite, writes a route whose weights are NaN and returns true. */
static bool is_spoiled(float *route, const float *values, const kerf_params *p) {
    bool finite = true;
    for (uint32_t expert = 0; expert < p->experts; expert++) finite &= isfinite(values[expert]) != 0;
    for (uint32_t i = 0; !finite && i < p->top_k; i++) route[i] = (float)i, route[p->top_k + i] = NAN;
    return !finite;
}

/* What rounding takes from a + b, exactly. */
static float lost_in_sum(float a, float b) {
    const float sum = a + b, part = sum - a;
    return (a - (sum - part)) + (b - part);
}

/* e^(a - b) for a <= b. It is the kernels' `exp` with one more term, and with what the subtraction lost. */
static float exp_of_difference(float a, float b) {
    static const float terms[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    const float x = a - b, rounder = 0x1.8p23F;
    if (x < -27.7F) return 0;
    const float n = fmaf(x, 0x1.715476p0F, rounder) - rounder;
    const float r = fmaf(n, -0x1.62e4p-1F, x) + fmaf(n, -0x1.7f7d1cp-20F, kerf_floored(lost_in_sum(a, -b)));
    float sum = terms[0];
    for (size_t i = 1; i < KERF_COUNT(terms); i++) sum = fmaf(sum, r, terms[i]);
    return ldexpf(sum, (int)n);
}

/* score * factor / (sum + lost), where a second quotient makes up for the roundings of the first. */
static float share_of(float score, float factor, float sum, float lost) {
    const float top = score * factor, quotient = top / sum;
    return quotient + (fmaf(-quotient, sum, top) + fmaf(-quotient, lost, fmaf(score, factor, -top))) / sum;
}

void kerf_route_row(float *route, const float *logits, const float *factors, const kerf_node *node) {
    const uint32_t experts = node->params.experts, top_k = node->width / 2;
    float *weights = route + top_k;
    if (is_spoiled(route, logits, &node->params)) return;
    uint32_t best[KERF_TOP_K_LIMIT + 1] = {0};
    find_highest(best, top_k, logits, experts);
    const float highest = logits[best[0]];
    const bool normalize = node->params.normalize;
    float sum = 0, lost = 0;
    for (uint32_t i = 0; i < (normalize ? top_k : experts); i++) {
        const float score = exp_of_difference(logits[normalize ? best[i] : i], highest);
        lost += lost_in_sum(sum, score), sum += score;
    }
    for (uint32_t i = 0; i < top_k; i++) {
        const float score = exp_of_difference(logits[best[i]], highest);
        route[i] = (float)best[i];
        weights[i] = kerf_floored(share_of(score, factors ? factors[best[i]] : 1, sum, lost));
    }
}

/* The least that it gives is 2^-100, so the chosen never add up to zero. */
static float sigmoid(float logit) { return 1 / (1 + kerf_scalar_exp(-KERF_MAX(logit, -69.0F))); }

/* Sets the ranks of the experts outside the highest groups to minus infinity. */
static void leave_groups_out(float *ranks, const kerf_params *p) {
    const uint32_t size = p->experts / p->groups;
    float sums[KERF_EXPERT_LIMIT / 2];
    uint32_t best[KERF_EXPERT_LIMIT / 2 + 1] = {0};
    for (uint32_t g = 0; g < p->groups; g++) {
        const float *group = ranks + (size_t)g * size;
        find_highest(best, 2, group, size);
        sums[g] = group[best[0]] + group[best[1]];
    }
    find_highest(best, p->groups, sums, p->groups);
    for (uint32_t g = p->top_groups; g < p->groups; g++)
        for (uint32_t i = 0; i < size; i++) ranks[best[g] * size + i] = -INFINITY;
}

void kerf_sigmoid_route_row(float *route, const float *logits, const float *biases, const kerf_node *node) {
    const kerf_params *p = &node->params;
    if (is_spoiled(route, logits, p) || (biases && is_spoiled(route, biases, p))) return;
    float ranks[KERF_EXPERT_LIMIT] = {0};
    for (uint32_t e = 0; e < p->experts; e++)
        ranks[e] = kerf_floored(sigmoid(logits[e])) + (biases ? kerf_floored(biases[e]) : 0);
    if (p->groups > 1) leave_groups_out(ranks, p);
    uint32_t best[KERF_TOP_K_LIMIT + 1] = {0};
    find_highest(best, p->top_k, ranks, p->experts);
    float scores[KERF_TOP_K_LIMIT], sum = 0;
    for (uint32_t i = 0; i < p->top_k; i++) sum += scores[i] = sigmoid(logits[best[i]]);
    for (uint32_t i = 0; i < p->top_k; i++) {
        route[i] = (float)best[i];
        route[p->top_k + i] = kerf_floored(scores[i] / (p->normalize ? sum + p->eps : 1) * p->scale);
    }
}

void kerf_expert_sum_row(float *y, const float *x, const float *route, size_t n, const kerf_node *node,
                         const kerf_row_kernels *kernels) {
    enum { PIECE = 2048 };
    const size_t top_k = node->params.top_k;
    const float *weights = route + top_k;
    const kerf_elementwise_fn scale = kernels->elementwise[KERF_OP_SCALE], add = kernels->elementwise[KERF_OP_ADD];
    _Alignas(KERF_LINE) float part[PIECE];
    for (size_t at = 0; at < n; at += PIECE) {
        const size_t count = KERF_MIN(n - at, PIECE);
        scale(y + at, x + at, x + at, weights[0], KERF_BROADCAST_NONE, count);
        for (size_t i = 1; i < top_k; i++) {
            const float *next = x + i * node->width + at;
            scale(part, next, next, weights[i], KERF_BROADCAST_NONE, count);
            add(y + at, y + at, part, 0, KERF_BROADCAST_NONE, count);
        }
    }
}
