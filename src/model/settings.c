#include "model/settings.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#include "base/options.h"
#include "model/model.h"

typedef struct {
    const char *name, *gguf_key;
    uint32_t bit;
    size_t offset;
    double least, most;
} sampling_field;

#define SETTING(field, gguf_key, bit, least, most) {#field, gguf_key, bit, offsetof(kerf_sampling, field), least, most}
static const sampling_field settings[] = {
    SETTING(temperature, "general.sampling.temp", KERF_GIVEN_TEMPERATURE, 0, 100),
    SETTING(top_k, "general.sampling.top_k", KERF_GIVEN_TOP_K, -1, INT32_MAX),
    SETTING(top_p, "general.sampling.top_p", KERF_GIVEN_TOP_P, 0, 1),
    SETTING(min_p, "general.sampling.min_p", KERF_GIVEN_MIN_P, 0, 1),
    SETTING(repetition_penalty, "general.sampling.penalty_repeat", KERF_GIVEN_REPETITION_PENALTY, 0.01, 100),
    SETTING(presence_penalty, NULL, KERF_GIVEN_PRESENCE_PENALTY, -100, 100),
    SETTING(frequency_penalty, NULL, KERF_GIVEN_FREQUENCY_PENALTY, -100, 100),
};

static double get(const kerf_sampling *from, const sampling_field *s) {
    return s->bit == KERF_GIVEN_TOP_K ? (double)from->top_k : *(const double *)((const char *)from + s->offset);
}

/* False if the value is out of range. */
static bool set(kerf_sampling *to, const sampling_field *s, double value) {
    if (!(value >= s->least && value <= s->most)) return false;
    if (s->bit == KERF_GIVEN_TOP_K && value != (double)(int64_t)value) return false;
    if (s->bit == KERF_GIVEN_TOP_K)
        to->top_k = (int64_t)value;
    else
        *(double *)((char *)to + s->offset) = value;
    to->given |= s->bit;
    return true;
}

static kerf_status set_or_fail(kerf_sampling *to, const sampling_field *s, double value, kerf_error *err) {
    if (set(to, s, value)) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "%s is %g, and must be a %snumber from %g to %.10g", s->name, value,
                     s->bit == KERF_GIVEN_TOP_K ? "whole " : "", s->least, s->most);
}

kerf_status kerf_sampling_set(kerf_sampling *sampling, const char *name, double value, kerf_error *err) {
    for (const sampling_field *s = settings; s < settings + KERF_COUNT(settings); s++)
        if (strcmp(s->name, name) == 0) return set_or_fail(sampling, s, value, err);
    return kerf_fail(err, KERF_E_ARGUMENT, "no sampling setting is named '%.80s'", name);
}

static void warn_if_misspelled(const kerf_json *file, const char *key, const kerf_observer *observer) {
    kerf_error why;
    if (kerf_json_check_spelling(file, key, &why) != KERF_OK)
        kerf_log(observer, KERF_LOG_WARNING, "generation_config.json: %s, and is ignored", why.message);
}

/* With any of these, transformers writes another text. Each asks for a way of decoding that kerf lacks. */
static void warn_of_unread(const kerf_json *file, const kerf_observer *observer) {
    static const struct {
        const char *key;
        double least, most; /* the values that change nothing, or that kerf applies */
    } unread[] = {
        {"num_beams", 1, 1},
        {"typical_p", 1, 1},
        {"epsilon_cutoff", 0, 0},
        {"eta_cutoff", 0, 0},
        {"top_h", 1, 1},
        {"no_repeat_ngram_size", 0, 0},
        {"min_length", 0, 1},
        {"guidance_scale", 1, 1},
        {"sequence_bias", 0, 0},
        {"forced_bos_token_id", -1, -1},
        {"exponential_decay_length_penalty", 0, 0},
    };
    for (size_t i = 0; i < KERF_COUNT(unread); i++) {
        const kerf_json *value = kerf_json_get(file, unread[i].key);
        if (!value || (kerf_json_is(value, KERF_JSON_ARRAY) && kerf_json_count(value) == 0)) continue;
        const double number = kerf_json_number(value);
        if (!kerf_json_is_number(value) || number < unread[i].least || number > unread[i].most)
            kerf_log(observer, KERF_LOG_WARNING, "generation_config.json: %s is ignored, since kerf does not read it",
                     unread[i].key);
    }
}

kerf_sampling kerf_settings_default(const kerf_checkpoint *checkpoint, const kerf_observer *observer) {
    kerf_sampling out = {.size = sizeof out, .temperature = 1, .top_p = 1, .repetition_penalty = 1};
    if (!checkpoint) return out;
    const bool gguf = checkpoint->format == KERF_CHECKPOINT_GGUF;
    const kerf_json *file = gguf ? checkpoint->config : checkpoint->generation_config;
    for (const sampling_field *s = settings; s < settings + KERF_COUNT(settings); s++) {
        const char *key = gguf ? s->gguf_key : s->name;
        warn_if_misspelled(checkpoint->generation_config, s->name, observer);
        const kerf_json *value = key ? kerf_json_get(file, key) : NULL;
        if (value && !(kerf_json_is_number(value) && set(&out, s, kerf_json_number(value))))
            kerf_log(observer, KERF_LOG_WARNING, "%s: %s is ignored, since it is not a number from %g to %g",
                     gguf ? checkpoint->config_name : "generation_config.json", key, s->least, s->most);
    }
    const kerf_json *samples = kerf_json_get(file, "do_sample");
    warn_if_misspelled(checkpoint->generation_config, "do_sample", observer);
    warn_of_unread(checkpoint->generation_config, observer);
    if (samples && !kerf_json_is(samples, KERF_JSON_BOOLEAN)) {
        kerf_log(observer, KERF_LOG_WARNING,
                 "generation_config.json: do_sample is ignored, since it is not true or false");
    } else if (samples && !kerf_json_is_true(samples)) {
        out.temperature = 0;
        out.given |= KERF_GIVEN_TEMPERATURE;
    }
    return out;
}

/* Draws a random seed below 2^53, so that it survives a reader that holds JSON's numbers as doubles. */
static kerf_status draw_seed(uint64_t *out, kerf_error *err) {
    if (getentropy(out, sizeof *out) != 0)
        return kerf_fail(err, KERF_E_IO, "no seed could be drawn: %s", strerror(errno));
    *out >>= 11;
    return KERF_OK;
}

kerf_status kerf_settings_resolve(kerf_sampling *out, const kerf_sampling *given, const kerf_sampling *defaults,
                                  kerf_error *err) {
    kerf_sampling asked;
    KERF_TRY(kerf_options_copy(&asked, sizeof asked, given, "kerf_sampling", err));
    KERF_TRY(kerf_flags_check(asked.given, KERF_GIVEN_FREQUENCY_PENALTY, "kerf_sampling.given", err));
    *out = (kerf_sampling){.size = sizeof *out, .given = KERF_GIVEN_SEED, .seed = asked.seed};
    for (const sampling_field *s = settings; s < settings + KERF_COUNT(settings); s++) {
        const double value = get(asked.given & s->bit || get(&asked, s) != 0 ? &asked : defaults, s);
        KERF_TRY(set_or_fail(out, s, value, err));
    }
    return asked.given & KERF_GIVEN_SEED || asked.seed ? KERF_OK : draw_seed(&out->seed, err);
}
