/* Reads RoPE's settings from a config or a GGUF file. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "circuit/builder/circuit.h"
#include "circuit/builder/rope.h"

typedef enum {
    TYPE,
    THETA,
    FACTOR,
    ORIGINAL_LENGTH,
    ATTENTION_FACTOR,
    EXTRA_GAIN,
    YARN_GAIN_FACTOR,
    LOW_FREQ_FACTOR,
    HIGH_FREQ_FACTOR,
    BETA_FAST,
    BETA_SLOW,
    MSCALE,
    MSCALE_ALL_DIM,
    TRUNCATE,
    SHORT_FACTOR,
    LONG_FACTOR,
    ROTARY_SHARE,
    ROTARY_WIDTH,
    EXTRAPOLATION_FACTOR,
    QUERY_SCALE,
    /* These two say how the model was made, and change nothing. */
    FINETUNED,
    TRAINED_LENGTH,
    /* How pairs are assigned to an image's axes. In text all axes have one position. */
    SECTIONS,
    SECTIONS_INTERLEAVED,
    SECTION_ORDER,
    SETTING_COUNT
} setting;

/* A setting's keys in a config's RoPE object, and in a GGUF file after "ARCHITECTURE.rope.". */
static const struct {
    const char *config[2], *gguf[2];
} spellings[SETTING_COUNT] = {
    [TYPE] = {.config = {"rope_type", "type"}, .gguf = {"scaling.type"}},
    [THETA] = {.config = {"rope_theta"}, .gguf = {"freq_base"}},
    [FACTOR] = {.config = {"factor"}, .gguf = {"scaling.factor", "scale_linear"}},
    [ORIGINAL_LENGTH] = {.config = {"original_max_position_embeddings"}, .gguf = {"scaling.original_context_length"}},
    [ATTENTION_FACTOR] = {.config = {"attention_factor"}, .gguf = {"scaling.yarn_attn_factor"}},
    [EXTRA_GAIN] = {.gguf = {"scaling.attn_factor"}},
    [YARN_GAIN_FACTOR] = {.config = {"attn_factor"}},
    [LOW_FREQ_FACTOR] = {.config = {"low_freq_factor"}},
    [HIGH_FREQ_FACTOR] = {.config = {"high_freq_factor"}},
    [BETA_FAST] = {.config = {"beta_fast"}, .gguf = {"scaling.yarn_beta_fast"}},
    [BETA_SLOW] = {.config = {"beta_slow"}, .gguf = {"scaling.yarn_beta_slow"}},
    [MSCALE] = {.config = {"mscale"}},
    [MSCALE_ALL_DIM] = {.config = {"mscale_all_dim"}, .gguf = {"scaling.yarn_log_multiplier"}},
    [TRUNCATE] = {.config = {"truncate"}, .gguf = {"scaling.yarn_truncate"}},
    [SHORT_FACTOR] = {.config = {"short_factor"}},
    [LONG_FACTOR] = {.config = {"long_factor"}},
    [ROTARY_SHARE] = {.config = {"partial_rotary_factor"}},
    [ROTARY_WIDTH] = {.gguf = {"dimension_count"}},
    [SECTIONS] = {.config = {"mrope_section"}, .gguf = {"dimension_sections"}},
    [SECTIONS_INTERLEAVED] = {.config = {"mrope_interleaved"}},
    [SECTION_ORDER] = {.gguf = {"section_order"}},
    [EXTRAPOLATION_FACTOR] = {.config = {"extrapolation_factor"}, .gguf = {"scaling.yarn_ext_factor"}},
    [QUERY_SCALE] = {.config = {"llama_4_scaling_beta"}},
    [TRAINED_LENGTH] = {.config = {"max_position_embeddings"}},
    [FINETUNED] = {.config = {"finetuned"}, .gguf = {"scaling.finetuned"}},
};

static const struct {
    const char *name;
    kerf_rope_type type;
} types[] = {
    {"default", KERF_ROPE_DEFAULT}, {"none", KERF_ROPE_DEFAULT},  {"linear", KERF_ROPE_LINEAR},
    {"dynamic", KERF_ROPE_DYNAMIC}, {"llama3", KERF_ROPE_BANDED}, {"yarn", KERF_ROPE_YARN},
    {"longrope", KERF_ROPE_LONG},   {"su", KERF_ROPE_LONG},       {"proportional", KERF_ROPE_PROPORTIONAL},
};

static const double smallest_setting = 1e-6, largest_setting = 1e15;

/* The settings that a model's files state, and the key under which each was found. */
typedef struct {
    bool gguf;
    const kerf_rope_use *use;
    const kerf_json *values[SETTING_COUNT];
    const char *keys[SETTING_COUNT];
    kerf_error *err;
} found;

/* transformers saves a config that has an early name of LongRoPE with the present name beside it. */
static bool supersedes(const kerf_json *type, const kerf_json *other) {
    const char *early = kerf_json_text(other);
    return strcmp(kerf_json_text(type), "longrope") == 0 && (strcmp(early, "su") == 0 || strcmp(early, "yarn") == 0);
}

static kerf_status record(found *f, const char *key, const char *spelling, const kerf_json *value) {
    if (!value) return KERF_OK;
    for (setting s = 0; s < SETTING_COUNT; s++) {
        const char *const *names = f->gguf ? spellings[s].gguf : spellings[s].config;
        if (!(names[0] && strcmp(names[0], spelling) == 0) && !(names[1] && strcmp(names[1], spelling) == 0)) continue;
        if (s == TYPE && f->values[s] && supersedes(f->values[s], value)) return KERF_OK;
        if (f->values[s] && !kerf_json_equal(f->values[s], value) && !(s == TYPE && supersedes(value, f->values[s])))
            return kerf_fail(f->err, KERF_E_UNSUPPORTED, "the RoPE setting '%s' has two values, %.60s and %.60s", key,
                             kerf_json_show(f->values[s]).text, kerf_json_show(value).text);
        f->values[s] = value;
        f->keys[s] = key;
        return KERF_OK;
    }
    return kerf_fail(f->err, KERF_E_UNSUPPORTED, "the RoPE setting '%s' is not supported", key);
}

/* An object in the object holds the settings of one kind of layer. To serve all layers, they must agree. */
static kerf_status record_object(found *f, const kerf_json *config, const char *name) {
    const kerf_json *object = kerf_json_get(config, name);
    if (!object) return kerf_json_check_spelling(config, name, f->err);
    if (!kerf_json_is(object, KERF_JSON_OBJECT))
        return kerf_fail(f->err, KERF_E_FORMAT, "'%s' must be an object", name);
    const kerf_json *first_kind = NULL;
    KERF_JSON_EACH(member, object) {
        if (!kerf_json_is(member->value, KERF_JSON_OBJECT)) {
            if (!f->use->local) KERF_TRY(record(f, member->key, member->key, member->value));
        } else if (*f->use->kind) {
            if (strcmp(member->key, f->use->kind) == 0) first_kind = member->value;
        } else if (!first_kind) {
            first_kind = member->value;
        } else if (!kerf_json_equal(first_kind, member->value)) {
            return kerf_fail(f->err, KERF_E_UNSUPPORTED, "'%s' differs between kinds of layer", name);
        }
    }
    if (!first_kind) return KERF_OK;
    KERF_JSON_EACH(own, first_kind) KERF_TRY(record(f, own->key, own->key, own->value));
    return KERF_OK;
}

static kerf_status take_from_top(found *f, setting s, const kerf_json *config) {
    const kerf_json *value = kerf_json_get(config, spellings[s].config[0]);
    if (!value) return kerf_json_check_spelling(config, spellings[s].config[0], f->err);
    f->values[s] = value;
    f->keys[s] = spellings[s].config[0];
    return KERF_OK;
}

/* As in transformers, the top level's length outranks the object's, and its rotary share does not. */
static kerf_status record_config(found *f, const kerf_json *config) {
    KERF_TRY(record_object(f, config, "rope_parameters"));
    KERF_TRY(record_object(f, config, "rope_scaling"));
    KERF_TRY(take_from_top(f, ORIGINAL_LENGTH, config));
    return f->values[ROTARY_SHARE] ? KERF_OK : take_from_top(f, ROTARY_SHARE, config);
}

static bool cut_suffix(char *text, const char *suffix) {
    const size_t size = strlen(text), tail = strlen(suffix);
    if (size < tail || strcmp(text + size - tail, suffix) != 0) return false;
    text[size - tail] = 0;
    return true;
}

static kerf_status record_gguf(found *f, const kerf_json *config, const char *architecture) {
    static const char infix[] = ".rope.";
    const size_t size = strlen(architecture);
    KERF_JSON_EACH(member, config) {
        if (!kerf_starts_with(member->key, architecture) || !kerf_starts_with(member->key + size, infix)) continue;
        char spelling[64];
        snprintf(spelling, sizeof spelling, "%s", member->key + size + strlen(infix));
        const bool local = *f->use->kind && cut_suffix(spelling, "_swa");
        if (local == f->use->local) KERF_TRY(record(f, member->key, spelling, member->value));
    }
    return KERF_OK;
}

static bool in_range(const kerf_json *value) {
    const double number = kerf_json_number(value);
    return kerf_json_is_number(value) && number >= smallest_setting && number <= largest_setting;
}

static kerf_status reject(const found *f, setting s, const char *wanted) {
    return kerf_fail(f->err, KERF_E_FORMAT, "the RoPE setting '%s' must be %s, not %.60s", f->keys[s], wanted,
                     kerf_json_show(f->values[s]).text);
}

/* Where a file writes 0 for a setting that it does not use. */
static bool zero_means_absent(const found *f, setting s) {
    if (s == BETA_FAST || s == BETA_SLOW || s == MSCALE || s == MSCALE_ALL_DIM) return true;
    return f->gguf && (s == FACTOR || s == ORIGINAL_LENGTH);
}

static kerf_status read_number(double *out, const found *f, setting s) {
    const kerf_json *value = f->values[s];
    if (!value) return KERF_OK;
    *out = kerf_json_number(value);
    if (in_range(value) || (kerf_json_is_number(value) && *out == 0 && zero_means_absent(f, s))) return KERF_OK;
    return reject(f, s, "a positive number");
}

static kerf_status read_numbers(kerf_rope_settings *out, const found *f) {
    double *const numbers[SETTING_COUNT] = {
        [THETA] = &out->theta,
        [FACTOR] = &out->factor,
        [ORIGINAL_LENGTH] = &out->original_length,
        [ATTENTION_FACTOR] = &out->attention_factor,
        [EXTRA_GAIN] = &out->extra_gain,
        [LOW_FREQ_FACTOR] = &out->low_freq_factor,
        [HIGH_FREQ_FACTOR] = &out->high_freq_factor,
        [BETA_FAST] = &out->beta_fast,
        [BETA_SLOW] = &out->beta_slow,
        [MSCALE] = &out->mscale,
        [MSCALE_ALL_DIM] = &out->mscale_all_dim,
    };
    for (setting s = 0; s < SETTING_COUNT; s++)
        if (numbers[s]) KERF_TRY(read_number(numbers[s], f, s));
    if (f->values[THETA] && out->theta <= 1) return reject(f, THETA, "above 1");
    if (out->original_length != 0 && out->original_length < 2) return reject(f, ORIGINAL_LENGTH, "2 or more");
    if (f->values[TRUNCATE] && !kerf_json_is(f->values[TRUNCATE], KERF_JSON_BOOLEAN))
        return reject(f, TRUNCATE, "true or false");
    out->truncate = f->values[TRUNCATE] ? kerf_json_is_true(f->values[TRUNCATE]) : !f->use->is_untruncated;
    return KERF_OK;
}

static kerf_status read_type(kerf_rope_settings *out, const found *f) {
    if (!f->values[TYPE]) {
        /* Early GGUF files give a linear factor with no type. */
        if (!f->gguf && out->factor != 0 && out->factor != 1)
            return kerf_fail(f->err, KERF_E_FORMAT, "the RoPE settings have a 'factor' but no 'rope_type'");
        out->type = out->factor != 0 ? KERF_ROPE_LINEAR : KERF_ROPE_DEFAULT;
        if (f->use->proportion != 0 && !f->values[ROTARY_SHARE]) out->type = KERF_ROPE_PROPORTIONAL;
        return KERF_OK;
    }
    const char *name = kerf_json_text(f->values[TYPE]);
    if (strcmp(name, "yarn") == 0 && f->values[LONG_FACTOR]) name = "longrope"; /* an early name for it */
    for (size_t i = 0; i < KERF_COUNT(types); i++) {
        out->type = types[i].type;
        if (strcmp(name, types[i].name) == 0) return KERF_OK;
    }
    return kerf_fail(f->err, KERF_E_UNSUPPORTED, "the RoPE type '%.60s' is not supported", name);
}

static kerf_status read_pairs(kerf_rope_settings *out, const found *f) {
    const uint32_t head_dim = f->use->head_dim;
    const bool proportional = out->type == KERF_ROPE_PROPORTIONAL;
    double share = proportional && !f->values[TYPE] ? f->use->proportion : 1;
    if (f->use->partial != 0 && !proportional && !f->gguf) share = f->use->partial;
    KERF_TRY(read_number(&share, f, ROTARY_SHARE));
    if (proportional && share <= 1) {
        out->still_pairs = head_dim / 2 - (uint32_t)(head_dim * share / 2);
        share = 1;
    }
    double width = floor(head_dim * share);
    KERF_TRY(read_number(&width, f, ROTARY_WIDTH));
    const char *key = f->keys[f->gguf ? ROTARY_WIDTH : ROTARY_SHARE];
    if (width < 2 || width > head_dim || width != 2 * floor(width / 2))
        return kerf_fail(f->err, KERF_E_FORMAT, "'%s' makes RoPE turn %g values, not an even number from 2 to %u",
                         key ? key : "head_dim", width, head_dim);
    if (width < head_dim && f->use->partial == 0)
        return kerf_fail(f->err, KERF_E_UNSUPPORTED,
                         "'%s' makes RoPE turn %g of a head's %u values, and this circuit turns them all", key, width,
                         head_dim);
    out->pairs = (uint32_t)width / 2;
    return KERF_OK;
}

static kerf_status require_neutral(const found *f, setting s, double neutral) {
    if (!f->values[s] || (kerf_json_is_number(f->values[s]) && kerf_json_number(f->values[s]) == neutral))
        return KERF_OK;
    return kerf_fail(f->err, KERF_E_UNSUPPORTED, "the RoPE setting '%s' is supported only as %g, not %.60s", f->keys[s],
                     neutral, kerf_json_show(f->values[s]).text);
}

/* A config's attention_factor replaces YaRN's gain, and its attn_factor multiplies it. A GGUF file has one key for
   both. YaRN never lowers the scores, so a value below 1 there is one that multiplies. */
static kerf_status read_yarn_gain(kerf_rope_settings *out, const found *f) {
    if (!f->gguf) return out->attention_factor != 0 ? KERF_OK : read_number(&out->extra_gain, f, YARN_GAIN_FACTOR);
    if (out->mscale_all_dim != 0) out->mscale = 1;
    if (out->attention_factor == 0 || out->attention_factor >= 1) return KERF_OK;
    out->extra_gain = out->attention_factor * (out->extra_gain != 0 ? out->extra_gain : 1);
    out->attention_factor = 0;
    return KERF_OK;
}

static kerf_status need(const found *f, setting s, bool present) {
    if (present) return KERF_OK;
    return kerf_fail(f->err, KERF_E_FORMAT, "the RoPE type '%s' needs '%s'", kerf_json_text(f->values[TYPE]),
                     spellings[s].config[0]);
}

static kerf_status read_factors(float *out, const found *f, setting s, uint32_t pairs) {
    const kerf_json *list = f->values[s];
    KERF_TRY(need(f, s, list != NULL));
    if (!kerf_json_is(list, KERF_JSON_ARRAY) || kerf_json_count(list) != pairs)
        return reject(f, s, "a list with a number for each pair");
    for (uint32_t i = 0; i < pairs; i++) {
        const kerf_json *item = kerf_json_at(list, i);
        if (!in_range(item)) return reject(f, s, "a list of positive numbers");
        out[i] = (float)kerf_json_number(item);
    }
    return KERF_OK;
}

/* The sections are those of time, rows and columns. Text needs none, so a list that lacks them is no error here. */
static uint32_t read_section(const found *f, size_t axis) {
    const kerf_json *list = f->values[SECTIONS];
    if (!kerf_json_is(list, KERF_JSON_ARRAY) || kerf_json_count(list) < 3) return 0;
    const int64_t pairs = kerf_json_int64(kerf_json_at(list, axis));
    return pairs > 0 ? (uint32_t)KERF_MIN(pairs, KERF_HEAD_DIM_LIMIT) : 0;
}

static kerf_status complete(kerf_rope_settings *out, const found *f) {
    switch (out->type) {
    case KERF_ROPE_LINEAR:
        if (f->gguf && out->factor == 0) out->factor = 1;
        return need(f, FACTOR, out->factor != 0);
    case KERF_ROPE_PROPORTIONAL:
        if (out->factor == 0) out->factor = 1;
        return KERF_OK;
    case KERF_ROPE_BANDED:
        KERF_TRY(need(f, FACTOR, out->factor != 0));
        KERF_TRY(need(f, LOW_FREQ_FACTOR, out->low_freq_factor != 0));
        return need(f, HIGH_FREQ_FACTOR, out->high_freq_factor != 0);
    case KERF_ROPE_YARN:
        KERF_TRY(require_neutral(f, EXTRAPOLATION_FACTOR, 1));
        KERF_TRY(read_yarn_gain(out, f));
        return need(f, FACTOR, out->factor != 0 || (!f->gguf && out->original_length != 0));
    case KERF_ROPE_LONG:
        KERF_TRY(read_factors(out->short_factors, f, SHORT_FACTOR, out->pairs));
        return read_factors(out->long_factors, f, LONG_FACTOR, out->pairs);
    default: return KERF_OK;
    }
}

kerf_status kerf_rope_read(kerf_rope_settings *out, const kerf_checkpoint *checkpoint, const kerf_json *config,
                           const kerf_rope_use *use, kerf_error *err) {
    *out = (kerf_rope_settings){0};
    found f = {.gguf = checkpoint->format == KERF_CHECKPOINT_GGUF, .use = use, .err = err};
    KERF_TRY(f.gguf ? record_gguf(&f, config, kerf_circuit_architecture(checkpoint)) : record_config(&f, config));
    if (!use->scales_queries) KERF_TRY(require_neutral(&f, QUERY_SCALE, 0));
    KERF_TRY(read_numbers(out, &f));
    KERF_TRY(read_type(out, &f));
    KERF_TRY(read_pairs(out, &f));
    out->row_pairs = read_section(&f, 1), out->column_pairs = read_section(&f, 2);
    return complete(out, &f);
}
