/* Each step below rounds to f32 where transformers' does: at a far position, one bit of a frequency shows. */
#include "circuit/builder/rope.h"

#include <math.h>

#include "base/exact_math.h"

/* Keeps the angle at KERF_CONTEXT_LIMIT within what kerf_sincos takes. */
static const float highest_frequency = 32;

/* GGUF files hold a pair still with this divisor. */
static const float endless_divisor = 1e30F;

static double given_or(double setting, double otherwise) { return setting != 0 ? setting : otherwise; }

/* Positions for each radian of a pair's turn, before any scaling. */
static float period(const kerf_rope_settings *s, uint32_t pair) {
    return (float)kerf_pow((float)s->theta, (float)pair / (float)s->pairs);
}

/* Long waves are slowed by the factor, short ones are kept, and a band between them is blended. */
static float banded_frequency(const kerf_rope_settings *s, float frequency) {
    const float wavelength = 1 / frequency * (float)(2 * KERF_PI), factor = (float)s->factor;
    if (wavelength > (float)(s->original_length / s->low_freq_factor)) return frequency / factor;
    if (wavelength < (float)(s->original_length / s->high_freq_factor)) return frequency;
    const float kept = (1 / wavelength * (float)s->original_length - (float)s->low_freq_factor) /
                       (float)(s->high_freq_factor - s->low_freq_factor);
    return (1 - kept) * frequency / factor + kept * frequency;
}

/* The pair that turns this many times over the original length. */
static double pair_with_turns(const kerf_rope_settings *s, double turns) {
    return s->pairs * kerf_log_of(s->original_length / (turns * 2 * KERF_PI)) / kerf_log_of(s->theta);
}

static float yarn_frequency(const kerf_rope_settings *s, uint32_t pair) {
    double low = pair_with_turns(s, given_or(s->beta_fast, 32)), high = pair_with_turns(s, given_or(s->beta_slow, 1));
    if (s->truncate) low = floor(low), high = ceil(high);
    low = KERF_MAX(low, 0);
    high = KERF_MIN(high, 2.0 * s->pairs - 1);
    if (low == high) high += 0.001;
    const float ramp = ((float)pair - (float)low) / (float)(high - low);
    const float kept = 1 - KERF_MIN(KERF_MAX(ramp, 0), 1);
    return 1 / ((float)s->factor * period(s, pair)) * (1 - kept) + 1 / period(s, pair) * kept;
}

static float frequency_of(const kerf_rope_settings *s, uint32_t pair, bool past_original) {
    switch (s->type) {
    case KERF_ROPE_LINEAR: return 1 / period(s, pair) / (float)s->factor;
    case KERF_ROPE_PROPORTIONAL: return pair + s->still_pairs < s->pairs ? 1 / period(s, pair) / (float)s->factor : 0;
    case KERF_ROPE_BANDED: return banded_frequency(s, 1 / period(s, pair));
    case KERF_ROPE_YARN: return yarn_frequency(s, pair);
    case KERF_ROPE_LONG: return 1 / ((past_original ? s->long_factors : s->short_factors)[pair] * period(s, pair));
    default: return 1 / period(s, pair);
    }
}

static double yarn_gain(double factor, double mscale) {
    return factor <= 1 ? 1 : 0.1 * mscale * kerf_log_of(factor) + 1;
}

static double gain_of(const kerf_rope_settings *s) {
    if (s->type != KERF_ROPE_YARN && s->type != KERF_ROPE_LONG) return 1;
    if (s->attention_factor != 0) return s->attention_factor;
    if (s->type == KERF_ROPE_LONG)
        return s->factor <= 1 ? 1 : sqrt(1 + kerf_log_of(s->factor) / kerf_log_of(s->original_length));
    if (s->mscale == 0 || s->mscale_all_dim == 0) return yarn_gain(s->factor, 1);
    return yarn_gain(s->factor, s->mscale) / yarn_gain(s->factor, s->mscale_all_dim);
}

static uint32_t longest_context(const kerf_rope_settings *s, uint32_t configured, bool past_original) {
    if (s->type == KERF_ROPE_LONG && !past_original) return (uint32_t)KERF_MIN(s->original_length, configured);
    if (s->type != KERF_ROPE_YARN) return configured;
    /* People switch YaRN on without raising the config's length. */
    const double extended = KERF_MAX(s->original_length * s->factor, configured);
    return (uint32_t)KERF_MIN(extended, KERF_CONTEXT_LIMIT);
}

kerf_status kerf_rope_compute(kerf_rope *out, uint32_t *context, kerf_arena *arena, const kerf_rope_settings *settings,
                              const float *divisors, uint32_t asked, kerf_error *err) {
    kerf_rope_settings s = *settings;
    s.original_length = given_or(s.original_length, *context);
    s.factor = given_or(s.factor, *context / s.original_length);
    if (s.type == KERF_ROPE_DYNAMIC && asked > *context)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "dynamic RoPE scaling is served up to the original %u positions, not %u: past them, its "
                         "frequencies depend on the text's length",
                         *context, asked);
    const bool past_original = asked > s.original_length;
    float *frequencies = KERF_ARENA_NEW(arena, float, s.pairs);
    if (!frequencies) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < s.pairs; i++) {
        frequencies[i] = frequency_of(&s, i, past_original) / (divisors ? divisors[i] : 1);
        if (divisors && divisors[i] >= endless_divisor) frequencies[i] = 0;
        if (!(frequencies[i] >= 0 && frequencies[i] <= highest_frequency))
            return kerf_fail(err, KERF_E_FORMAT, "the RoPE factors give pair %u the frequency %g, outside 0 to %g", i,
                             frequencies[i], highest_frequency);
    }
    *out = (kerf_rope){s.pairs, frequencies, .gain = (float)(gain_of(&s) * given_or(s.extra_gain, 1))};
    out->row_pairs = s.row_pairs, out->column_pairs = s.column_pairs;
    *context = longest_context(&s, *context, past_original);
    return KERF_OK;
}
