#include "circuit/builder/tensors.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "checkpoint/residency.h"
#include "circuit/builder/circuit.h"
#include "circuit/builder/expression.h"
#include "circuit/graph.h"

static const char expert_mark[] = "{expert}";
enum { NAME_SIZE = 2 * KERF_EXPRESSION_SIZE_LIMIT };

struct kerf_binding {
    bool bound;
    int layer;
    uint32_t weight;
};

kerf_status kerf_tensors_init(kerf_tensors *tensors, const kerf_toml *circuit, kerf_scope *scope, size_t capacity,
                              kerf_error *err) {
    *tensors = (kerf_tensors){
        .circuit = circuit,
        .scope = scope,
        .weights = KERF_ARENA_NEW(scope->arena, kerf_weight, capacity),
        .bindings = KERF_ARENA_NEW(scope->arena, struct kerf_binding, kerf_toml_get(circuit, "tensors")->count),
        .read = KERF_ARENA_NEW(scope->arena, bool, scope->checkpoint->tensor_count),
    };
    return tensors->weights && tensors->bindings && tensors->read ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status find_definition(const kerf_toml **out, const kerf_tensors *tensors, const char *name,
                                   const kerf_toml *at, kerf_error *err) {
    *out = kerf_toml_get(kerf_toml_get(tensors->circuit, "tensors"), name);
    return *out ? KERF_OK : kerf_toml_fail(err, at, "no tensor is named '%s'", name);
}

static const char *format_key(const kerf_tensors *tensors) {
    return tensors->scope->format == KERF_CHECKPOINT_GGUF ? "gguf" : "safetensors";
}

static bool is_per_layer(const kerf_tensors *tensors, const kerf_toml *definition) {
    const char *name = kerf_circuit_text(definition, format_key(tensors));
    return strstr(name, "{layer}") || strstr(name, "{branch}");
}

static const char *rename_start(const kerf_tensors *tensors, const char *pattern) {
    for (size_t i = 0; tensors->renamed && i < tensors->renamed->count; i++) {
        const kerf_toml *start = &tensors->renamed->items[i];
        if (kerf_starts_with(pattern, start->key))
            return kerf_arena_printf(tensors->scope->arena, "%s%s", start->string, pattern + strlen(start->key));
    }
    return pattern;
}

static kerf_status stored_name(const char **out, const kerf_tensors *tensors, const kerf_toml *definition,
                               kerf_error *err) {
    if (is_per_layer(tensors, definition) && tensors->scope->layer == KERF_NO_LAYER)
        return kerf_toml_fail(err, definition, "'%s' belongs to a layer, but is read outside a block", definition->key);
    const kerf_scope *scope = tensors->scope;
    *out = rename_start(tensors, kerf_circuit_text(definition, format_key(tensors)));
    *out = kerf_fill_in_number(scope->arena, *out, "{layer}", scope->layer);
    *out = kerf_fill_in_number(scope->arena, *out, "{branch}", tensors->branch);
    *out = kerf_fill_in_number(scope->arena, *out, "{layers}", (int)scope->layers);
    return *out ? KERF_OK : kerf_fail_memory(err);
}

static const kerf_tensor *find_among(const kerf_tensors *tensors, const kerf_plain_names *names, const char *name) {
    const kerf_toml *prefixes = kerf_toml_get(tensors->circuit, "tensor_prefixes");
    const kerf_tensor *tensor = kerf_plain_names_find(names, name);
    for (size_t i = 0; !tensor && i < kerf_names_count(prefixes); i++) {
        char prefixed[3 * KERF_EXPRESSION_SIZE_LIMIT];
        snprintf(prefixed, sizeof prefixed, "%s%s", kerf_names_at(prefixes, i), name);
        tensor = kerf_plain_names_find(names, prefixed);
    }
    return tensor;
}

static const kerf_tensor *find_stored(const kerf_tensors *tensors, const char *name) {
    return find_among(tensors, &tensors->scope->tensors, name);
}

static kerf_value_text show_shape(uint32_t rank, const uint64_t *dims) {
    kerf_value_text shown = {""};
    size_t size = 0;
    for (uint32_t i = 0; i < rank; i++)
        size += (size_t)snprintf(shown.text + size, sizeof shown.text - size, "%s%" PRIu64, i ? ", " : "", dims[i]);
    return shown;
}

/* Dimensions of 1 do not count: a convolution's taps have one in PyTorch, and none in GGUF. */
static bool has_shape(const kerf_tensor *tensor, uint32_t rank, const uint64_t *dims) {
    for (uint32_t i = 0, j = 0;; i++, j++) {
        while (i < tensor->rank && tensor->dims[i] == 1) i++;
        while (j < rank && dims[j] == 1) j++;
        if (i == tensor->rank || j == rank) return i == tensor->rank && j == rank;
        if (tensor->dims[i] != dims[j]) return false;
    }
}

/* `weight` is still the whole tensor. Unless `stack` is 0, its rows are stored as that many equal runs. */
static kerf_status check_stored(const kerf_weight *weight, uint32_t stack, kerf_error *err) {
    const kerf_tensor *tensor = weight->tensor;
    const bool is_vector = weight->use == KERF_WEIGHT_VECTOR, has_experts = weight->experts && !weight->expert_tensors;
    const bool stacked = has_experts || stack;
    const uint32_t rank = 2U - is_vector + stacked, rows = weight->rows / KERF_MAX(stack, 1);
    const uint64_t sizes[] = {has_experts ? weight->experts : stack, weight->transposed ? weight->cols : rows,
                              weight->transposed ? rows : weight->cols};
    const uint64_t *dims = sizes + !stacked;
    if (tensor->foreign_type)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor '%s' has the unsupported type %s", tensor->file,
                         tensor->name, tensor->foreign_type);
    if (has_experts ? tensor->rank != rank || memcmp(tensor->dims, dims, rank * sizeof *dims) != 0
                    : !has_shape(tensor, rank, dims))
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor '%s' has the shape [%s], but the config implies [%s]",
                         tensor->file, tensor->name, show_shape(tensor->rank, tensor->dims).text,
                         show_shape(rank, dims).text);
    if ((is_vector && kerf_dtype_is_quantized(tensor->type) && !tensor->packing) ||
        (weight->transposed && (kerf_dtype_is_quantized(tensor->type) || tensor->packing)))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor '%s' is %s, but a %s must have a float type",
                         tensor->file, tensor->name, kerf_dtypes[tensor->type].name,
                         is_vector ? "vector" : "transposed matrix");
    return KERF_OK;
}

/* A convolution's weights are a matrix, whose rows are all but their first dimension. */
static kerf_status check_flattened(kerf_weight weight, kerf_error *err) {
    kerf_tensor matrix = *weight.tensor;
    for (; matrix.rank > 2 && !matrix.foreign_type; matrix.rank--)
        matrix.dims[matrix.rank - 2] *= matrix.dims[matrix.rank - 1];
    weight.tensor = &matrix;
    return check_stored(&weight, 0, err);
}

static kerf_status read_shape(kerf_weight *weight, kerf_scope *scope, const kerf_toml *definition, kerf_error *err) {
    const kerf_toml *shape = kerf_toml_get(definition, "shape");
    if (shape->count < 1 || shape->count > 3)
        return kerf_toml_fail(err, shape, "'shape' must be [length], [rows, columns] or [experts, rows, columns]");
    const kerf_toml *sides = shape->items + (shape->count == 3);
    weight->use = shape->count == 1 ? KERF_WEIGHT_VECTOR : KERF_WEIGHT_TABLE;
    weight->cols = 1;
    KERF_TRY(kerf_evaluate_count(&weight->rows, scope, &sides[0], 1, KERF_WIDTH_LIMIT, err));
    if (shape->count == 1) return KERF_OK;
    KERF_TRY(kerf_evaluate_count(&weight->cols, scope, &sides[1], 1, KERF_WIDTH_LIMIT, err));
    if (shape->count == 3) {
        KERF_TRY(kerf_evaluate_count(&weight->experts, scope, &shape->items[0], 1, KERF_EXPERT_LIMIT, err));
        if (weight->cols == 1) return weight->use = KERF_WEIGHT_VECTOR, KERF_OK;
    }
    return kerf_evaluate_flag(&weight->transposed, scope, kerf_toml_get(definition, "transposed"), err);
}

/* False if the file has the tensor, with other rows than its definition's. */
static kerf_status has_given_rows(bool *out, const kerf_tensors *tensors, const kerf_toml *definition,
                                  kerf_error *err) {
    kerf_weight given = {0};
    KERF_TRY(stored_name(&given.name, tensors, definition, err));
    KERF_TRY(read_shape(&given, tensors->scope, definition, err));
    const kerf_tensor *tensor = *given.name ? find_stored(tensors, given.name) : NULL;
    *out = !tensor || tensor->rank < 2 || tensor->dims[tensor->rank - 2] == given.rows;
    return KERF_OK;
}

/* A square tensor does not show which way it is stored, so its partner has a say. */
static kerf_status find_orientation(kerf_weight *weight, const kerf_tensors *tensors, const kerf_toml *definition,
                                    kerf_error *err) {
    const kerf_toml *name = kerf_toml_get(definition, "untransposed_with"), *partner = NULL;
    if (!name || !weight->tensor || !weight->transposed) return KERF_OK;
    bool own = false, partners = false;
    KERF_TRY(find_definition(&partner, tensors, name->string, name, err));
    KERF_TRY(has_given_rows(&own, tensors, definition, err));
    KERF_TRY(has_given_rows(&partners, tensors, partner, err));
    weight->transposed = !own || !partners;
    return KERF_OK;
}

static kerf_status read_stack(uint32_t *out, const kerf_weight *weight, kerf_scope *scope, const kerf_toml *stacked,
                              kerf_error *err) {
    KERF_TRY(kerf_evaluate_count(out, scope, stacked, 0, weight->rows, err));
    if (!*out || (weight->rows % *out == 0 && !weight->experts && !weight->transposed)) return KERF_OK;
    return kerf_toml_fail(err, stacked, "'stacked' is %u, but must divide the %u rows of a plain weight", *out,
                          weight->rows);
}

static kerf_status read_parts(kerf_weight *weight, kerf_scope *scope, const kerf_toml *parts, kerf_error *err) {
    if (!parts) return KERF_OK;
    if (parts->count < 2 || parts->count > KERF_WEIGHT_PARTS)
        return kerf_toml_fail(err, parts, "'parts' must have 2 to %d sizes", KERF_WEIGHT_PARTS);
    uint32_t period = 0;
    for (size_t i = 0; i < parts->count; period += weight->parts[i++])
        KERF_TRY(kerf_evaluate_count(&weight->parts[i], scope, &parts->items[i], i == 0, weight->rows, err));
    weight->groups = period > weight->parts[0] ? weight->rows / period : 0; /* one part is in order already */
    if (weight->rows % period == 0) return KERF_OK;
    return kerf_toml_fail(err, parts, "'parts' add up to %u, which must divide the %u rows", period, weight->rows);
}

/* Blocks of a quantized type run along rows, so its transposed values are held as floats. */
static kerf_status transpose_heads(kerf_weight *weight, kerf_scope *scope, const kerf_toml *head, kerf_error *err) {
    uint32_t size = 0;
    KERF_TRY(kerf_evaluate_count(&size, scope, head, 0, KERF_HEAD_DIM_LIMIT, err));
    if (!size) return KERF_OK;
    const size_t rows = (size_t)(weight->rows / size) * weight->cols;
    if (weight->use != KERF_WEIGHT_TABLE || weight->experts || weight->rows % size || rows > KERF_WIDTH_LIMIT)
        return kerf_toml_fail(err, head,
                              "'transposed_head' is %u, but must divide a plain matrix's %u rows into heads "
                              "of at most %d columns in all",
                              size, weight->rows, KERF_WIDTH_LIMIT);
    kerf_weight *source = KERF_ARENA_NEW(scope->arena, kerf_weight, 1);
    if (!source) return kerf_fail_memory(err);
    *source = *weight;
    *weight = (kerf_weight){source->name,
                            source->use,
                            kerf_dtype_is_quantized(source->type) ? KERF_BF16 : source->type,
                            .rows = (uint32_t)rows,
                            .cols = size,
                            .tensor = source->tensor,
                            .sensitive = source->sensitive,
                            .untransposed = source};
    return KERF_OK;
}

/* Keeps every second head, from `first_row`. */
static kerf_status select_heads(kerf_weight *weight, kerf_scope *scope, const kerf_toml *head, kerf_error *err) {
    KERF_TRY(kerf_evaluate_count(&weight->alternating_head, scope, head, 0, KERF_WIDTH_LIMIT, err));
    const uint32_t size = weight->alternating_head;
    if (!size) return KERF_OK;
    if (weight->rows % size || weight->interleaved_head || weight->experts)
        return kerf_toml_fail(err, head, "'alternating_head' is %u, but must divide the %u rows of a plain weight",
                              size, weight->rows);
    weight->rows = (weight->rows / size + 1) / 2 * size;
    return KERF_OK;
}

static kerf_status flatten(kerf_weight *weight, const kerf_toml *definition, kerf_error *err) {
    const bool plain = weight->use == KERF_WEIGHT_TABLE && !weight->experts && !weight->transposed;
    if (!plain || (size_t)weight->rows * weight->cols > KERF_WIDTH_LIMIT)
        return kerf_toml_fail(err, definition, "'by_columns' needs a plain matrix of at most %d values",
                              KERF_WIDTH_LIMIT);
    const kerf_tensor *tensor = weight->tensor;
    if (tensor && (kerf_dtype_is_quantized(tensor->type) || tensor->packing))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor '%s' must have a float type", tensor->file, tensor->name);
    weight->use = KERF_WEIGHT_VECTOR, weight->type = KERF_F32;
    weight->stored_columns = weight->cols;
    weight->rows *= weight->cols, weight->cols = 1;
    return KERF_OK;
}

/* A row's two halves lie as two rows of half the width would. */
static kerf_status select_half(kerf_weight *weight, kerf_scope *scope, const kerf_toml *half, kerf_error *err) {
    if (weight->cols % 2 || weight->transposed || weight->experts)
        return kerf_toml_fail(err, half, "'half' needs a plain matrix with an even number of columns");
    KERF_TRY(kerf_evaluate_count(&weight->first_row, scope, half, 0, 1, err));
    weight->cols /= 2;
    weight->alternating_head = 1;
    weight->name = kerf_arena_printf(scope->arena, "%s[half %u]", weight->name, weight->first_row);
    return weight->name ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status select_rows(kerf_weight *weight, kerf_scope *scope, const kerf_toml *definition, kerf_error *err) {
    const uint32_t all = weight->rows;
    bool by_columns = false;
    KERF_TRY(kerf_evaluate_flag(&by_columns, scope, kerf_toml_get(definition, "by_columns"), err));
    if (by_columns) return flatten(weight, definition, err);
    const kerf_toml *half = kerf_toml_get(definition, "half");
    if (half) return select_half(weight, scope, half, err);
    KERF_TRY(read_parts(weight, scope, kerf_toml_get(definition, "parts"), err));
    KERF_TRY(kerf_evaluate_count(&weight->first_row, scope, kerf_toml_get(definition, "first_row"), 0, all - 1, err));
    weight->rows -= weight->first_row;
    KERF_TRY(kerf_evaluate_count(&weight->rows, scope, kerf_toml_get(definition, "rows"), 1, weight->rows, err));
    const kerf_toml *head = kerf_toml_get(definition, "interleaved_head");
    KERF_TRY(kerf_evaluate_count(&weight->interleaved_head, scope, head, 0, KERF_WIDTH_LIMIT, err));
    if (weight->interleaved_head && (weight->interleaved_head % 2 || weight->rows % weight->interleaved_head))
        return kerf_toml_fail(err, head, "'interleaved_head' is %u, but must be even and divide the %u rows",
                              weight->interleaved_head, weight->rows);
    const kerf_toml *run = kerf_toml_get(definition, "interleaved_run");
    KERF_TRY(kerf_evaluate_count(&weight->interleaved_run, scope, run, 1, KERF_WIDTH_LIMIT, err));
    if (run && weight->interleaved_head % (2 * weight->interleaved_run))
        return kerf_toml_fail(err, run, "'interleaved_run' is %u, but must divide half of 'interleaved_head'",
                              weight->interleaved_run);
    KERF_TRY(select_heads(weight, scope, kerf_toml_get(definition, "alternating_head"), err));
    if (weight->rows == all) return KERF_OK;
    weight->name =
        kerf_arena_printf(scope->arena, "%s[%u:%u]", weight->name, weight->first_row, weight->first_row + weight->rows);
    return weight->name ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status read_addend(kerf_weight *weight, kerf_scope *scope, const kerf_toml *expression, kerf_error *err) {
    double addend = 0;
    if (expression && (weight->use != KERF_WEIGHT_VECTOR || weight->experts))
        return kerf_toml_fail(err, expression, "'%s' is only for vectors", expression->key);
    KERF_TRY(kerf_evaluate_number(&addend, scope, expression, -FLT_MAX, FLT_MAX, err));
    weight->addend = (float)addend;
    return KERF_OK;
}

static kerf_status read_negated_exp(kerf_weight *weight, kerf_scope *scope, const kerf_toml *flag, kerf_error *err) {
    if (flag && (weight->use != KERF_WEIGHT_VECTOR || weight->experts))
        return kerf_toml_fail(err, flag, "'%s' is only for vectors", flag->key);
    return kerf_evaluate_flag(&weight->negated_exp, scope, flag, err);
}

static kerf_status view_constant(kerf_weight *out, kerf_scope *scope, const kerf_toml *definition, kerf_error *err) {
    if (definition->count > 2U + (kerf_toml_get(definition, "when") != NULL))
        return kerf_toml_fail(err, definition, "a constant takes only 'shape' and 'when'");
    *out = (kerf_weight){.name = definition->key, .type = KERF_F32, .is_constant = true};
    KERF_TRY(read_shape(out, scope, definition, err));
    return read_addend(out, scope, kerf_toml_get(definition, "constant"), err);
}

/* `pattern` is the name with "{expert}" still in it. */
static const kerf_tensor *find_expert(char name[NAME_SIZE], const kerf_tensors *tensors, const char *pattern,
                                      uint32_t expert) {
    const char *mark = strstr(pattern, expert_mark);
    snprintf(name, NAME_SIZE, "%.*s%u%s", (int)(mark - pattern), pattern, expert, mark + strlen(expert_mark));
    return find_stored(tensors, name);
}

/* For a weight with a tensor for each expert, whose `tensor` is the first. */
static kerf_status gather_experts(kerf_weight *weight, kerf_tensors *tensors, kerf_error *err) {
    const kerf_checkpoint *checkpoint = tensors->scope->checkpoint;
    const kerf_tensor **found = KERF_ARENA_NEW(tensors->scope->arena, const kerf_tensor *, weight->experts);
    if (!found) return kerf_fail_memory(err);
    weight->expert_tensors = found;
    kerf_weight one = *weight;
    for (uint32_t e = 0; e < weight->experts; e++) {
        char name[NAME_SIZE];
        one.tensor = found[e] = find_expert(name, tensors, weight->name, e);
        if (!found[e]) return kerf_fail(err, KERF_E_FORMAT, "%s: tensor '%s' is missing", checkpoint->path, name);
        KERF_TRY(check_stored(&one, 0, err));
        if (found[e]->type != found[0]->type)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor '%s' is %s, but the first expert's is %s",
                             found[e]->file, found[e]->name, kerf_dtypes[found[e]->type].name,
                             kerf_dtypes[found[0]->type].name);
        tensors->read[found[e] - checkpoint->tensors] = true;
    }
    return KERF_OK;
}

/* Sets `*within` only if the file lacks the weight's own tensor, and holds the larger one that may stand for it. */
static kerf_status find_within(const kerf_toml **within, kerf_weight *weight, const kerf_tensors *tensors,
                               const kerf_toml *definition, kerf_error *err) {
    const kerf_toml *larger = kerf_toml_get(definition, "within");
    if (!larger || weight->tensor) return KERF_OK;
    const char *name = NULL;
    KERF_TRY(stored_name(&name, tensors, larger, err));
    if (*name) weight->tensor = find_stored(tensors, name);
    if (weight->tensor) *within = larger;
    return KERF_OK;
}

static kerf_status place_within(uint32_t *offset, kerf_weight *weight, kerf_scope *scope, const kerf_toml *definition,
                                kerf_error *err) {
    const kerf_toml *within = kerf_toml_get(definition, "within");
    if (weight->experts || weight->transposed || kerf_toml_get(definition, "half") ||
        kerf_toml_get(definition, "by_columns") || kerf_toml_get(definition, "parts"))
        return kerf_toml_fail(err, within, "'within' needs a vector or a plain matrix");
    kerf_weight whole = *weight;
    KERF_TRY(
        kerf_evaluate_count(&whole.rows, scope, kerf_toml_get(within, "rows"), weight->rows, KERF_WIDTH_LIMIT, err));
    KERF_TRY(kerf_evaluate_count(offset, scope, kerf_toml_get(within, "first_row"), 0, whole.rows - weight->rows, err));
    return check_stored(&whole, 0, err);
}

/* `out` has no rows if the tensor is absent and `may_lack` allows that. A bare config lacks every optional tensor. */
static kerf_status view(kerf_weight *out, kerf_tensors *tensors, const kerf_toml *definition, bool may_lack,
                        kerf_error *err) {
    kerf_scope *scope = tensors->scope;
    const kerf_checkpoint *checkpoint = scope->checkpoint;
    *out = (kerf_weight){0};
    bool wanted = true, optional = false;
    if (may_lack) KERF_TRY(kerf_evaluate_flag(&wanted, scope, kerf_toml_get(definition, "when"), err));
    if (!wanted) return KERF_OK;
    if (kerf_toml_get(definition, "constant")) return view_constant(out, scope, definition, err);
    if (may_lack) KERF_TRY(kerf_evaluate_flag(&optional, scope, kerf_toml_get(definition, "optional"), err));
    KERF_TRY(stored_name(&out->name, tensors, definition, err));
    char first[NAME_SIZE];
    const bool per_expert = strstr(out->name, expert_mark) != NULL;
    if (*out->name)
        out->tensor = per_expert ? find_expert(first, tensors, out->name, 0) : find_stored(tensors, out->name);
    const kerf_toml *within = NULL;
    if (*out->name && !per_expert) KERF_TRY(find_within(&within, out, tensors, definition, err));
    if (!out->tensor && optional) return KERF_OK;
    if (!*out->name)
        return kerf_toml_fail(err, definition, "'%s' has no %s name", definition->key, format_key(tensors));
    if (!out->tensor && checkpoint->format != KERF_CHECKPOINT_BARE_CONFIG)
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor '%s' is missing", checkpoint->path,
                         per_expert ? first : out->name);
    KERF_TRY(read_shape(out, scope, definition, err));
    KERF_TRY(find_orientation(out, tensors, definition, err));
    KERF_TRY(read_addend(out, scope, kerf_toml_get(definition, "plus"), err));
    KERF_TRY(read_negated_exp(out, scope, kerf_toml_get(definition, "negated_exp"), err));
    KERF_TRY(kerf_evaluate_flag(&out->sensitive, scope, kerf_toml_get(definition, "sensitive"), err));
    if (per_expert && !out->experts)
        return kerf_toml_fail(err, definition, "%s needs a shape with experts", expert_mark);
    const kerf_toml *flattened = kerf_toml_get(definition, "flattened");
    uint32_t offset = 0, stack = 0;
    KERF_TRY(read_stack(&stack, out, scope, kerf_toml_get(definition, "stacked"), err));
    if (out->tensor) {
        if (within)
            KERF_TRY(place_within(&offset, out, scope, definition, err));
        else if (flattened && flattened->number != 0 && !per_expert)
            KERF_TRY(check_flattened(*out, err));
        else
            KERF_TRY(per_expert ? gather_experts(out, tensors, err) : check_stored(out, stack, err));
        if (!per_expert && !within) out->name = out->tensor->name;
        out->type = out->use == KERF_WEIGHT_VECTOR ? KERF_F32 : out->tensor->type;
        tensors->read[out->tensor - checkpoint->tensors] = true;
    }
    KERF_TRY(select_rows(out, scope, definition, err));
    out->first_row += offset;
    out->rows *= KERF_MAX(out->experts, 1);
    if (out->tensor && out->tensor->packing && out->cols % kerf_dtypes[out->type].block) out->type = KERF_BF16;
    if (!out->tensor || out->cols % kerf_dtypes[out->type].block == 0)
        return transpose_heads(out, scope, kerf_toml_get(definition, "transposed_head"), err);
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "%s: tensor '%s' is read with %u columns, which are not whole blocks of %s", out->tensor->file,
                     out->tensor->name, out->cols, kerf_dtypes[out->type].name);
}

kerf_status kerf_tensors_view(kerf_weight *out, kerf_tensors *tensors, const char *name, const kerf_toml *at,
                              kerf_error *err) {
    const kerf_toml *definition;
    KERF_TRY(find_definition(&definition, tensors, name, at, err));
    return view(out, tensors, definition, true, err);
}

kerf_status kerf_tensors_find_among(const kerf_tensor **out, const kerf_tensors *tensors, const kerf_toml *definition,
                                    const kerf_plain_names *names, kerf_error *err) {
    const char *name = NULL;
    KERF_TRY(stored_name(&name, tensors, definition, err));
    *out = *name ? find_among(tensors, names, name) : NULL;
    return KERF_OK;
}

kerf_status kerf_tensors_outline(kerf_weight *out, uint32_t *stored_rows, const kerf_tensors *tensors,
                                 const kerf_toml *definition, kerf_error *err) {
    *out = (kerf_weight){.name = definition->key};
    KERF_TRY(read_shape(out, tensors->scope, definition, err));
    *stored_rows = out->rows;
    return select_rows(out, tensors->scope, definition, err);
}

static struct kerf_binding *binding_of(const kerf_tensors *tensors, const kerf_toml *definition) {
    return &tensors->bindings[definition - kerf_toml_get(tensors->circuit, "tensors")->items];
}

static bool weights_equal(const kerf_weight *a, const kerf_weight *b) {
    return a->tensor && b->tensor && !a->experts && !b->experts && a->rows == b->rows && a->cols == b->cols &&
           a->type == b->type && a->first_row == b->first_row && a->transposed == b->transposed &&
           a->interleaved_head == b->interleaved_head && a->interleaved_run == b->interleaved_run &&
           a->sensitive == b->sensitive && a->addend == b->addend && a->alternating_head == b->alternating_head &&
           a->stored_columns == b->stored_columns && a->negated_exp == b->negated_exp && !a->groups && !b->groups &&
           !a->untransposed && !b->untransposed && kerf_tensors_equal(a->tensor, b->tensor);
}

/* The binding of a fallback that the file has stored again as `weight`, as some tied models do their head; or NULL. */
static const struct kerf_binding *find_original(const kerf_tensors *tensors, const kerf_weight *weight,
                                                const kerf_toml *fallback) {
    const kerf_toml *definition =
        fallback ? kerf_toml_get(kerf_toml_get(tensors->circuit, "tensors"), fallback->string) : NULL;
    const struct kerf_binding *binding = definition ? binding_of(tensors, definition) : NULL;
    return binding && binding->bound && weights_equal(&tensors->weights[binding->weight], weight) ? binding : NULL;
}

static kerf_status bind(uint32_t *out, kerf_tensors *tensors, const char *name, bool may_lack, const kerf_toml *at,
                        kerf_error *err) {
    const kerf_toml *definition;
    KERF_TRY(find_definition(&definition, tensors, name, at, err));
    struct kerf_binding *binding = binding_of(tensors, definition);
    /* A constant's length and value may differ by layer. */
    const bool per_layer = is_per_layer(tensors, definition) || kerf_toml_get(definition, "constant");
    const int layer = per_layer ? tensors->scope->layer : KERF_NO_LAYER;
    if (!binding->bound || binding->layer != layer) {
        kerf_weight weight;
        KERF_TRY(view(&weight, tensors, definition, may_lack, err));
        const kerf_toml *fallback = kerf_toml_get(definition, "fallback");
        *out = KERF_NO_WEIGHT;
        if (!weight.rows) return fallback ? bind(out, tensors, fallback->string, false, fallback, err) : KERF_OK;
        const struct kerf_binding *original = find_original(tensors, &weight, fallback);
        *binding = (struct kerf_binding){true, layer, original ? original->weight : tensors->weight_count};
        if (!original) tensors->weights[tensors->weight_count++] = weight;
    }
    *out = binding->weight;
    return KERF_OK;
}

kerf_status kerf_tensors_bind(uint32_t *out, kerf_tensors *tensors, const char *name, const kerf_toml *at,
                              kerf_error *err) {
    return bind(out, tensors, name, true, at, err);
}
