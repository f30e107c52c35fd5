/* Finding each packed tensor's scales and zero points, checking their shapes, and choosing the type that it runs in. */
#include <stdio.h>
#include <string.h>

#include "checkpoint/names.h"
#include "checkpoint/packed/settings.h"
#include "checkpoint/reader.h"

enum { NAME_SIZE = 1100 };

typedef struct {
    kerf_reader *reader;
    kerf_packed_settings settings;
    bool has_linked;
    kerf_error *err;
} linker;

/* A tensor as it would be in one form. */
typedef struct {
    kerf_packing packing;
    uint32_t rank;
    uint64_t dims[4];
} reading;

/* Whether a tensor has this foreign type, and the bytes that its shape then takes. */
static bool is_stored_as(const kerf_tensor *tensor, const char *type, uint32_t size) {
    if (!tensor || !tensor->foreign_type || strcmp(tensor->foreign_type, type) != 0) return false;
    kerf_tensor measured = *tensor;
    return kerf_tensor_measure(&measured, 1, size, NULL) == KERF_OK && measured.bytes == tensor->bytes;
}

static bool is_float(const kerf_tensor *tensor) {
    return tensor && !tensor->foreign_type && !tensor->packing && !kerf_dtype_is_quantized(tensor->type);
}

static bool has_dims(const kerf_tensor *tensor, uint32_t rank, const uint64_t *dims) {
    return tensor->rank == rank && memcmp(tensor->dims, dims, rank * sizeof *dims) == 0;
}

/* The tensor whose name is that of `tensor`, with `to` in place of the ending `from`; or NULL. */
static const kerf_tensor *beside(const linker *l, const kerf_tensor *tensor, const char *from, const char *to) {
    char name[NAME_SIZE];
    if (!kerf_name_ends_with(tensor->name, from)) return NULL;
    const int size =
        snprintf(name, sizeof name, "%.*s%s", (int)(strlen(tensor->name) - strlen(from)), tensor->name, to);
    return size < NAME_SIZE ? kerf_checkpoint_tensor(&l->reader->checkpoint, name) : NULL;
}

static const kerf_tensor *find_scales(const linker *l, const kerf_tensor *tensor) {
    static const char *const endings[][2] = {
        {"", "_scale_inv"}, {"", "_scale"}, {".weight", ".scales"}, {"_blocks", "_scales"}};
    const kerf_tensor *found = NULL;
    for (size_t i = 0; i < KERF_COUNT(endings) && !found; i++) found = beside(l, tensor, endings[i][0], endings[i][1]);
    return found;
}

/* Sets the encoding, the bits and the shape, if the stored codes can be those of the form. */
static bool fit_codes(reading *r, const linker *l, const kerf_tensor *tensor, const kerf_packed_form *form) {
    kerf_packing *p = &r->packing;
    *r = (reading){{.scheme = form->scheme, .bits = form->bits}, .rank = tensor->rank};
    memcpy(r->dims, tensor->dims, sizeof r->dims);
    uint64_t *cols = &r->dims[r->rank - 1], *rows = cols - 1;
    if (form->scheme == KERF_SCHEME_FP8) return is_stored_as(tensor, "F8_E4M3", 1);
    if (form->scheme != KERF_SCHEME_INTEGER) {
        p->encoding = KERF_CODES_BITS;
        *cols *= 2;
        const bool has_blocks = r->rank > 2 && *cols == 32 && kerf_name_ends_with(tensor->name, "_blocks");
        if (has_blocks) *rows *= *cols, *cols = 0, r->rank--;
        return is_stored_as(tensor, "U8", 1);
    }
    if (is_stored_as(tensor, "I8", 1)) {
        p->encoding = KERF_CODES_SIGNED, p->bits = 8;
        return l->settings.words == KERF_CODES_BITS;
    }
    p->encoding = l->settings.words;
    *(p->encoding >= KERF_CODES_GPTQ ? rows : cols) *= 32 / p->bits;
    if (kerf_encoding_is_by_columns(p->encoding)) {
        const uint64_t inputs = *rows;
        *rows = *cols, *cols = inputs;
    }
    return is_stored_as(tensor, "I32", 4) && (r->rank == 2 || p->encoding == KERF_CODES_BITS);
}

/* Whether a tensor has one item for each group of a row-major reading. Sides of 1 may be left out from the end, and
   ModelOpt puts one after each side. */
static bool covers_groups(const kerf_tensor *tensor, const reading *r) {
    uint64_t dims[4];
    for (uint32_t i = 0; i < r->rank; i++)
        dims[i] = i + 2 < r->rank ? r->dims[i] : kerf_div_up(r->dims[i], r->packing.group[i + 2 - r->rank]);
    if (r->rank == 2 && has_dims(tensor, 4, (uint64_t[]){dims[0], 1, dims[1], 1})) return true;
    uint32_t rank = r->rank;
    while (rank > tensor->rank && dims[rank - 1] == 1) rank--;
    return has_dims(tensor, rank, dims);
}

static bool fit_by_columns(reading *r, const linker *l, const kerf_tensor *tensor) {
    kerf_packing *p = &r->packing;
    const uint64_t rows = r->dims[0], cols = r->dims[1], groups = kerf_div_up(cols, p->group[1]);
    p->zeros = beside(l, tensor, ".weight", ".qzeros");
    p->column_groups = beside(l, tensor, ".weight", ".g_idx");
    p->is_reordered = l->settings.is_reordered && groups > 1;
    return is_float(p->scales) && has_dims(p->scales, 2, (uint64_t[]){groups, rows}) && rows * p->bits % 32 == 0 &&
           is_stored_as(p->zeros, "I32", 4) && has_dims(p->zeros, 2, (uint64_t[]){groups, rows * p->bits / 32}) &&
           (p->column_groups || !p->is_reordered);
}

static bool fit_zeros(reading *r, const linker *l, const kerf_tensor *tensor) {
    kerf_packing *p = &r->packing;
    p->zeros = beside(l, tensor, "", "_zero_point");
    p->has_signed_zeros = is_stored_as(p->zeros, "I8", 1);
    if (p->has_signed_zeros) return covers_groups(p->zeros, r);
    const uint64_t words[] = {kerf_div_up(r->dims[0] * p->bits, 32), kerf_div_up(r->dims[1], p->group[1])};
    return r->rank == 2 && p->group[0] == 1 && p->encoding == KERF_CODES_BITS && is_stored_as(p->zeros, "I32", 4) &&
           has_dims(p->zeros, 2, words);
}

/* One float, or one for each matrix. */
static bool is_factor(const kerf_tensor *factor, const reading *r) {
    return is_float(factor) && (kerf_tensor_values(factor) == 1 || (r->rank == 3 && has_dims(factor, 1, r->dims)));
}

static bool fit_by_rows(reading *r, const linker *l, const kerf_tensor *tensor, const kerf_packed_form *form) {
    kerf_packing *p = &r->packing;
    if (form->has_zeros && !fit_zeros(r, l, tensor)) return false;
    p->column_groups = beside(l, tensor, "", "_g_idx");
    p->is_reordered = p->column_groups != NULL;
    if (p->scheme == KERF_SCHEME_MXFP4) return is_stored_as(p->scales, "U8", 1) && covers_groups(p->scales, r);
    if (p->scheme == KERF_SCHEME_NVFP4) {
        p->factor = beside(l, tensor, "", "_global_scale");
        p->divides = p->factor != NULL;
        if (!p->divides) p->factor = beside(l, tensor, "", "_scale_2");
        return is_stored_as(p->scales, "F8_E4M3", 1) && covers_groups(p->scales, r) && is_factor(p->factor, r);
    }
    if (is_float(p->scales) && covers_groups(p->scales, r)) return true;
    p->factor = p->scales, p->scales = NULL;
    return !form->group[0] && !form->group[1] && is_factor(p->factor, r);
}

static bool fit(reading *r, const linker *l, const kerf_tensor *tensor, const kerf_packed_form *form) {
    if (!fit_codes(r, l, tensor, form)) return false;
    for (uint32_t i = 0; i < r->rank; i++)
        if (r->dims[i] > KERF_PACKED_SIDE_LIMIT) return false;
    kerf_packing *p = &r->packing;
    for (uint32_t i = 0; i < 2; i++) p->group[i] = form->group[i] ? form->group[i] : (uint32_t)r->dims[r->rank - 2 + i];
    p->scales = find_scales(l, tensor);
    const bool fits =
        kerf_encoding_is_by_columns(p->encoding) ? fit_by_columns(r, l, tensor) : fit_by_rows(r, l, tensor, form);
    return fits && (!p->column_groups ||
                    (is_stored_as(p->column_groups, "I32", 4) && has_dims(p->column_groups, 1, &r->dims[r->rank - 1])));
}

/* Whether two readings give the same values, as they do if a group is no smaller than its matrix in both. */
static bool agree(const reading *a, const reading *b) {
    const uint64_t *sides = a->dims + a->rank - 2;
    const kerf_packing *p = &a->packing, *q = &b->packing;
    return p->scheme == q->scheme && p->bits == q->bits &&
           KERF_MIN(p->group[0], sides[0]) == KERF_MIN(q->group[0], sides[0]) &&
           KERF_MIN(p->group[1], sides[1]) == KERF_MIN(q->group[1], sides[1]);
}

/* The first quantized type that holds the codes and scales as they are; else the float type of the scales. */
static kerf_dtype choose_type(const reading *r, bool is_in_runs) {
    const kerf_packing *p = &r->packing;
    const uint64_t cols = r->dims[r->rank - 1];
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT && is_in_runs; type++) {
        const kerf_dtype_info *info = &kerf_dtypes[type];
        const uint32_t run = info->sub_block ? info->sub_block : info->block;
        if (info->scheme == p->scheme && info->bits == p->bits && cols % info->block == 0 &&
            (p->group[1] >= cols || p->group[1] % run == 0))
            return type;
    }
    return p->scheme == KERF_SCHEME_INTEGER && p->scales ? p->scales->type : KERF_BF16;
}

static void mark(const kerf_tensor *companion) {
    if (companion) ((kerf_tensor *)companion)->is_companion = true;
}

static kerf_status adopt(linker *l, kerf_tensor *tensor, const reading *r) {
    kerf_packing *p = KERF_ARENA_NEW(&l->reader->arena, kerf_packing, 1);
    if (!p) return kerf_fail_memory(l->err);
    *p = r->packing;
    mark(p->scales), mark(p->zeros), mark(p->column_groups), mark(p->factor);
    /* AutoGPTQ saved a bias of zeros for each layer that has none. */
    if (p->encoding >= KERF_CODES_GPTQ) mark(beside(l, tensor, ".weight", ".bias"));
    tensor->type = choose_type(r, !p->is_reordered);
    if (p->is_reordered) p->sorted_type = choose_type(r, true);
    tensor->packing = p, tensor->foreign_type = NULL, tensor->rank = r->rank;
    memcpy(tensor->dims, r->dims, sizeof r->dims);
    l->has_linked = true;
    return KERF_OK;
}

static kerf_status link_safetensor(linker *l, kerf_tensor *tensor) {
    reading chosen = {0}, next;
    bool has_codes = false;
    for (const kerf_packed_form *form = l->settings.forms; form < l->settings.forms + l->settings.form_count; form++) {
        has_codes |= fit_codes(&next, l, tensor, form);
        if (!fit(&next, l, tensor, form)) continue;
        if (chosen.rank && !agree(&chosen, &next))
            return kerf_fail(l->err, KERF_E_UNSUPPORTED, "%s: tensor %s fits two schemes of " KERF_SETTINGS_KEY,
                             tensor->file, tensor->name);
        if (!chosen.rank || (next.packing.zeros && !chosen.packing.zeros)) chosen = next;
    }
    if (chosen.rank) return adopt(l, tensor, &chosen);
    const kerf_tensor *scales = find_scales(l, tensor);
    if (!has_codes || !l->settings.is_stated || !scales) return KERF_OK;
    return kerf_fail(l->err, KERF_E_FORMAT,
                     "%s: the scales %s or the zero points lack the type and shape that " KERF_SETTINGS_KEY " implies",
                     scales->file, scales->name);
}

/* In GGUF, NAME.weight in NVFP4 or FP8 may have a factor in NAME.scale. */
static kerf_status link_gguf_tensor(linker *l, kerf_tensor *tensor) {
    const bool is_fp8 = strcmp(tensor->foreign_type, "F8_E4M3") == 0;
    if (!is_fp8 && strcmp(tensor->foreign_type, "NVFP4") != 0) return KERF_OK;
    const uint32_t cols = (uint32_t)tensor->dims[tensor->rank - 1];
    reading r = {is_fp8 ? (kerf_packing){KERF_CODES_BYTES, KERF_SCHEME_FP8, 8, .group = {1, cols}}
                        : (kerf_packing){KERF_CODES_GGUF, KERF_SCHEME_NVFP4, 4, .group = {1, 16}},
                 .rank = tensor->rank};
    memcpy(r.dims, tensor->dims, sizeof r.dims);
    r.packing.factor = beside(l, tensor, ".weight", ".scale");
    if (!r.packing.factor || is_factor(r.packing.factor, &r)) return adopt(l, tensor, &r);
    return kerf_fail(l->err, KERF_E_FORMAT, "%s: tensor %s is not one float for each matrix", r.packing.factor->file,
                     r.packing.factor->name);
}

/* Circuits know a matrix by the name that it has in floats. */
static kerf_status rename_codes(kerf_reader *reader, kerf_error *err) {
    static const char *const endings[] = {".qweight", ".weight_packed"};
    bool has_renamed = false;
    for (size_t i = 0; i < reader->listed_count * KERF_COUNT(endings); i++) {
        const char **name = &reader->listed[i / KERF_COUNT(endings)].tensor.name,
                   *ending = endings[i % KERF_COUNT(endings)];
        if (!kerf_name_ends_with(*name, ending)) continue;
        *name = kerf_arena_printf(&reader->arena, "%.*s.weight", (int)(strlen(*name) - strlen(ending)), *name);
        if (!*name) return kerf_fail_memory(err);
        has_renamed = true;
    }
    return has_renamed ? kerf_reader_finish(reader, err) : KERF_OK;
}

/* AWQ's tensors cannot be told from GPTQ's, nor one GPTQ format's zero points from the other's. */
static kerf_status check_unstated(const kerf_checkpoint *checkpoint, kerf_error *err) {
    if (kerf_json_get(checkpoint->config, KERF_SETTINGS_KEY)) return KERF_OK;
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (kerf_name_ends_with(checkpoint->tensors[i].name, ".qweight"))
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "%s: the weights are quantized, but " KERF_SETTINGS_KEY " is missing. Add it, with "
                             "quant_method \"gptq\" or \"awq\" and the settings in quantize_config.json or "
                             "quant_config.json",
                             checkpoint->config_name);
    return KERF_OK;
}

/* Scales of activations, keys and values, which kerf does not round that way; and what only repeats the config. */
static bool is_needless(const char *name) {
    static const char *const endings[] = {
        ".input_scale",     ".input_scale_ub", ".input_zero_point",  ".input_global_scale",
        "activation_scale", ".output_scale",   ".output_zero_point", ".q_scale",
        ".q_zero_point",    ".k_scale",        ".k_zero_point",      ".v_scale",
        ".v_zero_point",    ".kv_scale",       ".weight_shape",      ".weight_zero_point"};
    for (size_t i = 0; i < KERF_COUNT(endings); i++)
        if (kerf_name_ends_with(name, endings[i])) return true;
    return false;
}

static bool may_be_codes(const kerf_tensor *tensor) {
    for (uint32_t i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] == 0 || tensor->dims[i] > KERF_PACKED_SIDE_LIMIT) return false;
    return tensor->rank >= 2 && tensor->foreign_type && !tensor->is_companion;
}

kerf_status kerf_packed_link(kerf_reader *reader, kerf_error *err) {
    kerf_checkpoint *checkpoint = &reader->checkpoint;
    const bool is_gguf = checkpoint->format == KERF_CHECKPOINT_GGUF;
    linker l = {reader, .err = err};
    if (!is_gguf) KERF_TRY(kerf_packed_settings_read(&l.settings, checkpoint, err));
    if (!is_gguf) KERF_TRY(l.settings.is_stated ? rename_codes(reader, err) : check_unstated(checkpoint, err));
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        kerf_tensor *tensor = (kerf_tensor *)&checkpoint->tensors[i];
        if (may_be_codes(tensor)) KERF_TRY((is_gguf ? link_gguf_tensor : link_safetensor)(&l, tensor));
    }
    for (size_t i = 0; i < checkpoint->tensor_count && (l.has_linked || l.settings.is_stated); i++)
        if (is_needless(checkpoint->tensors[i].name)) mark(&checkpoint->tensors[i]);
    if (!l.settings.is_stated) return KERF_OK;
    checkpoint->config = kerf_json_without(&reader->json, checkpoint->config, KERF_SETTINGS_KEY);
    return kerf_json_doc_status(&reader->json, err);
}
