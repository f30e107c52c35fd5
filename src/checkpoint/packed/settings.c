/* Settings that only round activations or the KV cache are passed over: kerf keeps those more exactly. */
#include "checkpoint/packed/settings.h"

#include <string.h>
#include <strings.h>

enum { USUAL_GROUP = 128 };

typedef struct {
    kerf_packed_settings *out;
    const char *file;
    kerf_error *err;
} parser;

static kerf_status refuse(const parser *p, const kerf_json *object, const char *key, const char *wanted) {
    const kerf_json *value = kerf_json_get(object, key);
    return kerf_fail(p->err, KERF_E_UNSUPPORTED, "%s: " KERF_SETTINGS_KEY ": %s must be %s, not %.80s", p->file, key,
                     wanted, value ? kerf_json_show(value).text : "missing");
}

/* Whether the value is one of `words`, which are parted by ", " or " or ", in any letter case. */
static bool is_one_of(const kerf_json *value, const char *words) {
    const char *text = kerf_json_is(value, KERF_JSON_STRING) ? kerf_json_text(value) : "";
    for (size_t size = 0; *words; words += size + strspn(words + size, ", ")) {
        size = strcspn(words, ", ");
        if (strlen(text) == size && strncasecmp(text, words, size) == 0 && strcasecmp(text, "or") != 0) return true;
    }
    return false;
}

static kerf_status allow(const parser *p, const kerf_json *object, const char *key, const char *words) {
    const kerf_json *value = kerf_json_get(object, key);
    return !value || is_one_of(value, words) ? KERF_OK : refuse(p, object, key, words);
}

static kerf_status forbid(const parser *p, const kerf_json *object, const char *key) {
    const kerf_json *value = kerf_json_get(object, key);
    const bool is_set = kerf_json_is(value, KERF_JSON_STRING) || kerf_json_count(value) || kerf_json_is_true(value);
    return is_set ? refuse(p, object, key, "empty") : KERF_OK;
}

static bool flag(const kerf_json *object, const char *key, bool absent) {
    const kerf_json *value = kerf_json_get(object, key);
    return value ? kerf_json_is_true(value) : absent;
}

static bool read_side(uint32_t *out, const kerf_json *value) {
    const int64_t size = kerf_json_is(value, KERF_JSON_INTEGER) ? kerf_json_int64(value) : 0;
    *out = (uint32_t)size;
    return size >= 1 && size <= KERF_PACKED_SIDE_LIMIT;
}

static kerf_status read_block(uint32_t group[2], const parser *p, const kerf_json *object, const char *key) {
    const kerf_json *sides = kerf_json_get(object, key);
    const bool is_pair = kerf_json_is(sides, KERF_JSON_ARRAY) && kerf_json_count(sides) == 2;
    if (is_pair && read_side(&group[0], kerf_json_at(sides, 0)) && read_side(&group[1], kerf_json_at(sides, 1)))
        return KERF_OK;
    return refuse(p, object, key, "[rows, columns]");
}

/* Leaves the size alone if the key is absent. */
static kerf_status read_group(uint32_t *size, const parser *p, const kerf_json *object) {
    const kerf_json *value = kerf_json_get(object, "group_size");
    if (!value || read_side(size, value)) return KERF_OK;
    *size = 0;
    return kerf_json_number(value) == -1 ? KERF_OK : refuse(p, object, "group_size", "a number of columns, or -1");
}

static kerf_status read_bits(uint32_t *bits, const parser *p, const kerf_json *object, const char *key) {
    return read_side(bits, kerf_json_get(object, key)) && (*bits == 4 || *bits == 8) ? KERF_OK
                                                                                     : refuse(p, object, key, "4 or 8");
}

static kerf_status add_form(const parser *p, kerf_packed_form form) {
    kerf_packed_settings *s = p->out;
    for (const kerf_packed_form *f = s->forms; f < s->forms + s->form_count; f++)
        if (f->scheme == form.scheme && f->bits == form.bits && f->group[0] == form.group[0] &&
            f->group[1] == form.group[1] && f->has_zeros == form.has_zeros)
            return KERF_OK;
    if (s->form_count == KERF_FORM_LIMIT)
        return kerf_fail(p->err, KERF_E_LIMIT, "%s: " KERF_SETTINGS_KEY " has more schemes than the limit of %d",
                         p->file, KERF_FORM_LIMIT);
    s->forms[s->form_count++] = form;
    return KERF_OK;
}

/* A scale for the tensor, for each row, or for each block of the usual size. */
static kerf_status add_usual_fp8(const parser *p) {
    KERF_TRY(add_form(p, (kerf_packed_form){KERF_SCHEME_FP8, 8, .group = {USUAL_GROUP, USUAL_GROUP}}));
    KERF_TRY(add_form(p, (kerf_packed_form){KERF_SCHEME_FP8, 8, .group = {1, 0}}));
    return add_form(p, (kerf_packed_form){KERF_SCHEME_FP8, 8, .group = {0, 0}});
}

static kerf_status read_fp8(const parser *p, const kerf_json *settings) {
    KERF_TRY(allow(p, settings, "fmt", "e4m3 or float8_e4m3fn"));
    if (!kerf_json_get(settings, "weight_block_size")) return add_usual_fp8(p);
    kerf_packed_form form = {KERF_SCHEME_FP8, .bits = 8};
    KERF_TRY(read_block(form.group, p, settings, "weight_block_size"));
    return add_form(p, form);
}

static kerf_status read_mxfp4(const parser *p, const kerf_json *settings) {
    (void)settings;
    return add_form(p, (kerf_packed_form){KERF_SCHEME_MXFP4, 4, .group = {1, 32}});
}

static kerf_status read_modelopt(const parser *p, const kerf_json *settings) {
    const kerf_json *inner = kerf_json_get(settings, "quantization");
    KERF_TRY(allow(p, inner ? inner : settings, "quant_algo",
                   "FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, NVFP4, W4A16_NVFP4 or MIXED_PRECISION"));
    KERF_TRY(add_form(p, (kerf_packed_form){KERF_SCHEME_NVFP4, 4, .group = {1, 16}}));
    return add_usual_fp8(p);
}

static kerf_status read_awq(const parser *p, const kerf_json *settings) {
    kerf_packed_form form = {KERF_SCHEME_INTEGER, 4, {1, USUAL_GROUP}, true};
    if (kerf_json_get(settings, "bits") && kerf_json_number(kerf_json_get(settings, "bits")) != 4)
        return refuse(p, settings, "bits", "4");
    if (!flag(settings, "zero_point", true)) return refuse(p, settings, "zero_point", "true");
    if (is_one_of(kerf_json_get(settings, "backend"), "llm-awq")) return refuse(p, settings, "backend", "autoawq");
    KERF_TRY(allow(p, settings, "version", "gemm"));
    KERF_TRY(allow(p, settings, "format", "gemm"));
    KERF_TRY(allow(p, settings, "checkpoint_format", "gemm"));
    KERF_TRY(read_group(&form.group[1], p, settings));
    p->out->words = KERF_CODES_AWQ;
    return add_form(p, form);
}

static kerf_status read_gptq(const parser *p, const kerf_json *settings) {
    kerf_packed_form form = {KERF_SCHEME_INTEGER, 0, {1, USUAL_GROUP}, true};
    const char *format = kerf_json_get(settings, "checkpoint_format") ? "checkpoint_format" : "format";
    KERF_TRY(allow(p, settings, format, "gptq or gptq_v2"));
    KERF_TRY(allow(p, settings, "pack_dtype", "int32"));
    KERF_TRY(forbid(p, settings, "is_marlin_format"));
    KERF_TRY(forbid(p, settings, "adapter"));
    KERF_TRY(forbid(p, settings, "rotation"));
    KERF_TRY(read_bits(&form.bits, p, settings, "bits"));
    KERF_TRY(read_group(&form.group[1], p, settings));
    p->out->words = is_one_of(kerf_json_get(settings, format), "gptq_v2") ? KERF_CODES_GPTQ : KERF_CODES_GPTQ_V1;
    p->out->is_reordered = flag(settings, "desc_act", false);
    KERF_TRY(add_form(p, form));
    const kerf_json *overrides = kerf_json_get(settings, "dynamic"); /* by a pattern of modules' names */
    for (size_t i = 0; i < kerf_json_count(overrides); i++) {
        const kerf_json *override = kerf_json_at(overrides, i);
        kerf_packed_form other = form;
        if (kerf_json_get(override, "bits")) KERF_TRY(read_bits(&other.bits, p, override, "bits"));
        KERF_TRY(read_group(&other.group[1], p, override));
        p->out->is_reordered |= flag(override, "desc_act", false);
        KERF_TRY(add_form(p, other));
    }
    return KERF_OK;
}

static kerf_status read_compressed_weights(const parser *p, const kerf_json *weights) {
    kerf_packed_form form = {KERF_SCHEME_INTEGER, .has_zeros = !flag(weights, "symmetric", true)};
    const kerf_json *strategy = kerf_json_get(weights, "strategy");
    KERF_TRY(allow(p, weights, "type", "int or float"));
    KERF_TRY(allow(p, weights, "strategy", "tensor, channel, group, tensor_group or block"));
    KERF_TRY(read_bits(&form.bits, p, weights, "num_bits"));
    KERF_TRY(read_group(&form.group[1], p, weights));
    form.group[0] = strategy ? !is_one_of(strategy, "tensor") : kerf_json_get(weights, "group_size") != NULL;
    if (is_one_of(strategy, "tensor or channel")) form.group[1] = 0;
    if (is_one_of(strategy, "block")) KERF_TRY(read_block(form.group, p, weights, "block_structure"));
    if (!is_one_of(kerf_json_get(weights, "type"), "float")) return add_form(p, form);
    if (form.has_zeros) return refuse(p, weights, "symmetric", "true for floats");
    if (form.bits == 4 && (form.group[0] != 1 || (form.group[1] != 16 && form.group[1] != 32)))
        return refuse(p, weights, "group_size", "16 or 32 for 4-bit floats");
    form.scheme = form.bits == 8 ? KERF_SCHEME_FP8 : form.group[1] == 16 ? KERF_SCHEME_NVFP4 : KERF_SCHEME_MXFP4;
    return add_form(p, form);
}

static kerf_status read_compressed(const parser *p, const kerf_json *settings) {
    static const char formats[] = "pack-quantized, int-quantized, float-quantized, naive-quantized, "
                                  "nvfp4-pack-quantized, mxfp4-pack-quantized or mixed-precision";
    const kerf_json *groups = kerf_json_get(settings, "config_groups"),
                    *sparse = kerf_json_get(settings, "sparsity_config");
    KERF_TRY(forbid(p, settings, "transform_config"));
    KERF_TRY(forbid(p, settings, "moe_sparsity_config"));
    if (kerf_json_get(sparse, "format") && !is_one_of(kerf_json_get(sparse, "format"), "dense"))
        return refuse(p, settings, "sparsity_config", "dense");
    for (size_t i = 0; i < kerf_json_count(groups); i++) {
        const kerf_json *group = kerf_json_at(groups, i), *weights = kerf_json_get(group, "weights");
        if (!kerf_json_is(group, KERF_JSON_OBJECT)) return refuse(p, settings, "config_groups", "schemes in full");
        if (!weights) continue;
        KERF_TRY(allow(p, group, "format", formats));
        KERF_TRY(read_compressed_weights(p, weights));
    }
    /* A model that rounds only its KV cache is dense. */
    if (p->out->form_count == 0 && is_one_of(kerf_json_get(settings, "format"), "dense")) return KERF_OK;
    return allow(p, settings, "format", formats);
}

static const struct {
    const char *names;
    kerf_status (*read)(const parser *p, const kerf_json *settings);
} methods[] = {
    {"fp8, fbgemm_fp8", read_fp8},
    {"mxfp4", read_mxfp4},
    {"modelopt, modelopt_fp4, modelopt_mixed", read_modelopt},
    {"awq", read_awq},
    {"gptq", read_gptq},
    {"compressed-tensors", read_compressed},
};

/* compressed-tensors also saves its settings under a key of its own. */
static const kerf_json *find_settings(const kerf_json *config) {
    const kerf_json *usual = kerf_json_get(config, KERF_SETTINGS_KEY),
                    *own = kerf_json_get(config, "compression_config");
    return !usual && kerf_json_get(own, "config_groups") ? own : usual;
}

kerf_status kerf_packed_settings_read(kerf_packed_settings *out, const kerf_checkpoint *checkpoint, kerf_error *err) {
    *out = (kerf_packed_settings){.words = KERF_CODES_BITS};
    const parser p = {out, checkpoint->config_name, err};
    const kerf_json *settings = find_settings(checkpoint->config);
    const kerf_json *method = kerf_json_get(settings, "quant_method");
    /* ModelOpt may keep its settings in a file of their own, and its tensors say enough without them. */
    if (!settings || (!method && kerf_json_get(settings, "quant_algo"))) {
        out->is_stated = settings != NULL;
        return read_modelopt(&p, settings);
    }
    for (size_t i = 0; i < KERF_COUNT(methods); i++) {
        out->is_stated = is_one_of(method, methods[i].names);
        if (out->is_stated) return methods[i].read(&p, settings);
    }
    return KERF_OK;
}
