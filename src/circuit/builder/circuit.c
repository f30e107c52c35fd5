#include "circuit/builder/circuit.h"

#include <string.h>

#include "base/embedded.h"
#include "circuit/builder/expression.h"

extern const kerf_embedded kerf_circuit_files[], kerf_encoder_files[], kerf_tower_files[];

enum { SCHEMA = 1 };

/* What a value must look like. A table or list with `each` holds any number of that form. */
typedef struct form {
    const char *key;
    enum { BOOLEAN, INTEGER, TEXT, NAMES, EXPRESSION, LIST, TABLE, EXPRESSION_OR_TABLE } type;
    bool required;
    const struct form *fields; /* ends with a NULL key */
    const struct form *each;
} form;

static const form expression = {.type = EXPRESSION}, text = {.type = TEXT};

static const form dimension = {.type = EXPRESSION_OR_TABLE,
                               .fields = (const form[]){
                                   {"config", .type = NAMES},
                                   {"gguf", .type = NAMES},
                                   {"gguf_rows", .type = TEXT},
                                   {"gguf_holds", .type = TEXT},
                                   {"safetensors_holds", .type = TEXT},
                                   {"per_layer", .type = BOOLEAN},
                                   {"default", .type = EXPRESSION},
                                   {"gguf_default", .type = EXPRESSION},
                                   {"null", .type = EXPRESSION},
                                   {"layer_list", .type = BOOLEAN},
                                   {"letters", .type = BOOLEAN},
                                   {"count", .type = BOOLEAN},
                                   {0},
                               }};

static const form within_fields[] = {
    {"safetensors", .type = TEXT},
    {"gguf", .type = TEXT},
    {"rows", .type = EXPRESSION, .required = true},
    {"first_row", .type = EXPRESSION},
    {0},
};

static const form tensor = {.type = TABLE,
                            .fields = (const form[]){
                                {"safetensors", .type = TEXT},
                                {"gguf", .type = TEXT},
                                {"shape", .type = LIST, .required = true, .each = &expression},
                                {"when", .type = EXPRESSION},
                                {"optional", .type = EXPRESSION},
                                {"fallback", .type = TEXT},
                                {"within", .type = TABLE, .fields = within_fields},
                                {"first_row", .type = EXPRESSION},
                                {"rows", .type = EXPRESSION},
                                {"transposed", .type = EXPRESSION},
                                {"untransposed_with", .type = TEXT},
                                {"interleaved_head", .type = EXPRESSION},
                                {"interleaved_run", .type = EXPRESSION},
                                {"sensitive", .type = EXPRESSION},
                                {"alternating_head", .type = EXPRESSION},
                                {"half", .type = EXPRESSION},
                                {"parts", .type = LIST, .each = &expression},
                                {"stacked", .type = EXPRESSION},
                                {"flattened", .type = BOOLEAN},
                                {"transposed_head", .type = EXPRESSION},
                                {"by_columns", .type = EXPRESSION},
                                {"negated_exp", .type = EXPRESSION},
                                {"plus", .type = EXPRESSION},
                                {"constant", .type = EXPRESSION},
                                {0},
                            }};

static const form node = {.type = TABLE,
                          .fields = (const form[]){
                              {"id", .type = TEXT, .required = true},
                              {"op", .type = TEXT, .required = true},
                              {"role", .type = TEXT},
                              {"inputs", .type = NAMES},
                              {"weights", .type = NAMES},
                              {"params", .type = TABLE, .each = &expression},
                              {"otherwise", .type = TEXT},
                              {"when", .type = EXPRESSION},
                              {0},
                          }};

static const form kv_fields[] = {
    {"heads", .type = EXPRESSION, .required = true},
    {"head_dim", .type = EXPRESSION, .required = true},
    {"window", .type = EXPRESSION},
    {"shared", .type = EXPRESSION},
    {"latent", .type = EXPRESSION},
    {"index_dim", .type = EXPRESSION},
    {0},
};

static const form recurrent_fields[] = {
    {"key_heads", .type = EXPRESSION, .required = true},
    {"value_heads", .type = EXPRESSION, .required = true},
    {"key_dim", .type = EXPRESSION, .required = true},
    {"value_dim", .type = EXPRESSION, .required = true},
    {"tiled", .type = EXPRESSION},
    {0},
};

static const form state_fields[] = {
    {"kv", .type = TABLE, .fields = kv_fields},
    {"convolution", .type = TABLE, .fields = (const form[]){{"taps", .type = EXPRESSION, .required = true}, {0}}},
    {"recurrent", .type = TABLE, .fields = recurrent_fields},
    {0},
};

static const form block = {.type = TABLE,
                           .fields = (const form[]){
                               {"kinds", .type = NAMES},
                               {"then", .type = TEXT},
                               {"state", .type = TABLE, .fields = state_fields},
                               {"nodes", .type = LIST, .required = true, .each = &node},
                               {0},
                           }};

static const form section_fields[] = {{"nodes", .type = LIST, .required = true, .each = &node}, {0}};

static const form second_block_fields[] = {
    {"kind", .type = TEXT, .required = true},
    {"renamed", .type = TABLE, .required = true, .each = &text},
    {0},
};

static const form draft_head_fields[] = {
    {"when", .type = EXPRESSION},
    {"kind", .type = TEXT, .required = true},
    {"renamed", .type = TABLE, .required = true, .each = &text},
    {"then", .type = TABLE, .fields = second_block_fields},
    {"handover", .type = LIST, .required = true, .each = &node},
    {"before", .type = LIST, .required = true, .each = &node},
    {"after", .type = LIST, .required = true, .each = &node},
    {"epilogue", .type = LIST, .required = true, .each = &node},
    {0},
};

static const form encoder_fields[] = {
    {"bidirectional", .type = EXPRESSION},
    {"head_tensors", .type = NAMES},
    {"pooling", .type = EXPRESSION},
    {"classifier", .type = LIST, .each = &node},
    {0},
};

static const form tower_rope_fields[] = {
    {"head_dim", .type = EXPRESSION, .required = true},
    {"theta", .type = EXPRESSION, .required = true},
    {0},
};

static const form branch_fields[] = {
    {"when", .type = EXPRESSION, .required = true},
    {"nodes", .type = LIST, .required = true, .each = &node},
    {0},
};

static const form tower_fields[] = {
    {"tensors", .type = NAMES},
    {"patch_size", .type = EXPRESSION, .required = true},
    {"frames", .type = EXPRESSION},
    {"interleaved", .type = EXPRESSION},
    {"centred", .type = EXPRESSION},
    {"positions", .type = TEXT, .required = true},
    {"positions_by_axis", .type = EXPRESSION},
    {"rope", .type = TABLE, .fields = tower_rope_fields},
    {"columns_first", .type = EXPRESSION},
    {"before_merge", .type = LIST, .each = &node},
    {"merge_size", .type = EXPRESSION, .required = true},
    {"averages", .type = EXPRESSION},
    {"branch", .type = TABLE, .fields = branch_fields},
    {"replaces", .type = NAMES, .required = true},
    {"token", .type = EXPRESSION},
    {"mrope", .type = EXPRESSION},
    {"bidirectional", .type = EXPRESSION},
    {"only_in_windows", .type = EXPRESSION},
    {0},
};

static const form file_form = {.type = TABLE,
                               .fields = (const form[]){
                                   {"schema", .type = INTEGER, .required = true},
                                   {"name", .type = TEXT, .required = true},
                                   {"extends", .type = TEXT},
                                   {"model_types", .type = NAMES},
                                   {"gguf_architectures", .type = NAMES},
                                   {"gguf_marker", .type = TEXT},
                                   {"gguf_written_as", .type = TEXT},
                                   {"nested_config", .type = TEXT},
                                   {"tensor_prefixes", .type = NAMES},
                                   {"ignored_tensors", .type = NAMES},
                                   {"skipped_tensors", .type = NAMES},
                                   {"tower_tensors", .type = NAMES},
                                   {"dimensions", .type = TABLE, .required = true, .each = &dimension},
                                   {"requires", .type = TABLE, .each = &expression},
                                   {"tensors", .type = TABLE, .required = true, .each = &tensor},
                                   {"prologue", .type = TABLE, .required = true, .fields = section_fields},
                                   {"blocks", .type = TABLE, .required = true, .each = &block},
                                   {"epilogue", .type = TABLE, .required = true, .fields = section_fields},
                                   {"draft_head", .type = TABLE, .fields = draft_head_fields},
                                   {"encoder", .type = TABLE, .fields = encoder_fields},
                                   {"tower", .type = TABLE, .fields = tower_fields},
                                   {0},
                               }};

static kerf_status check(const kerf_toml *value, const form *shape, const kerf_toml *dimensions, kerf_error *err);

static kerf_status check_fields(const kerf_toml *table, const form *fields, const kerf_toml *dimensions,
                                kerf_error *err) {
    for (size_t i = 0; i < table->count; i++) {
        const kerf_toml *item = &table->items[i];
        const form *field = fields;
        while (field->key && strcmp(field->key, item->key) != 0) field++;
        if (!field->key) return kerf_toml_fail(err, item, "unknown key '%s'", item->key);
        KERF_TRY(check(item, field, dimensions, err));
    }
    for (const form *field = fields; field->key; field++)
        if (field->required && !kerf_toml_get(table, field->key))
            return kerf_toml_fail(err, table, "'%s' is missing", field->key);
    return KERF_OK;
}

static kerf_status check_items(const kerf_toml *value, kerf_toml_type type, const form *each,
                               const kerf_toml *dimensions, kerf_error *err) {
    KERF_TRY(kerf_toml_expect(value, type, err));
    if (value->count > KERF_CIRCUIT_ITEM_LIMIT)
        return kerf_toml_fail(err, value, "'%s' has more than %d items", value->key, KERF_CIRCUIT_ITEM_LIMIT);
    for (size_t i = 0; i < value->count; i++) KERF_TRY(check(&value->items[i], each, dimensions, err));
    return KERF_OK;
}

static kerf_status check(const kerf_toml *value, const form *shape, const kerf_toml *dimensions, kerf_error *err) {
    switch (shape->type) {
    case BOOLEAN: return kerf_toml_expect(value, KERF_TOML_BOOLEAN, err);
    case INTEGER: return kerf_toml_expect(value, KERF_TOML_INTEGER, err);
    case TEXT:
        KERF_TRY(kerf_toml_expect(value, KERF_TOML_STRING, err));
        if (strlen(value->string) <= KERF_EXPRESSION_SIZE_LIMIT) return KERF_OK;
        return kerf_toml_fail(err, value, "'%s' is longer than %d bytes", value->key, KERF_EXPRESSION_SIZE_LIMIT);
    case NAMES:
        if (value->type == KERF_TOML_STRING) return check(value, &text, dimensions, err);
        return check_items(value, KERF_TOML_ARRAY, &text, dimensions, err);
    case EXPRESSION: return kerf_expression_check(value, dimensions, err);
    case LIST: return check_items(value, KERF_TOML_ARRAY, shape->each, dimensions, err);
    case EXPRESSION_OR_TABLE:
        if (value->type != KERF_TOML_TABLE) return kerf_expression_check(value, dimensions, err);
        break;
    case TABLE: break;
    }
    if (shape->each) return check_items(value, KERF_TOML_TABLE, shape->each, dimensions, err);
    KERF_TRY(kerf_toml_expect(value, KERF_TOML_TABLE, err));
    return check_fields(value, shape->fields, dimensions, err);
}

static kerf_status check_schema(const kerf_toml *circuit, kerf_error *err) {
    const kerf_toml *schema;
    KERF_TRY(kerf_toml_required(&schema, circuit, "schema", KERF_TOML_INTEGER, err));
    if (schema->number == SCHEMA) return KERF_OK;
    return kerf_toml_fail(err, schema, "this kerf reads schema %d, not %.0f", SCHEMA, schema->number);
}

bool kerf_names_contain(const kerf_toml *names, const char *name) {
    for (size_t i = 0; i < kerf_names_count(names); i++)
        if (strcmp(kerf_names_at(names, i), name) == 0) return true;
    return false;
}

/* Whether a GGUF file's metadata gives the key a value other than 0. */
static bool has_marker(const kerf_json *metadata, const kerf_toml *marker) {
    return kerf_json_is_true(kerf_json_get(metadata, marker->string));
}

/* The first of the circuits whose `key` lists `name`; NULL if none does. Given a GGUF file's `metadata`, a circuit with
   a marker goes before the others if the file has it, and else does not count. */
static kerf_status find_among(const kerf_toml **out, kerf_arena *arena, const kerf_embedded *files, const char *key,
                              const char *name, const kerf_json *metadata, kerf_error *err) {
    *out = NULL;
    const char *quoted = kerf_arena_printf(arena, "\"%s\"", name);
    if (!quoted) return kerf_fail_memory(err);
    for (const kerf_embedded *file = files; file->name && (metadata || !*out); file++) {
        if (!strstr(file->text, quoted)) continue; /* parsing them all would slow every start */
        const kerf_toml *circuit;
        KERF_TRY(kerf_toml_parse(&circuit, arena, file->text, file->size, file->name, err));
        if (!kerf_names_contain(kerf_toml_get(circuit, key), name)) continue;
        const kerf_toml *marker = metadata ? kerf_toml_get(circuit, "gguf_marker") : NULL;
        if (marker ? has_marker(metadata, marker) : !*out) *out = circuit;
    }
    return KERF_OK;
}

static kerf_status find_shipped(const kerf_toml **out, kerf_arena *arena, const char *key, const char *name,
                                const kerf_json *metadata, kerf_error *err) {
    KERF_TRY(find_among(out, arena, kerf_circuit_files, key, name, metadata, err));
    return *out ? KERF_OK : find_among(out, arena, kerf_encoder_files, key, name, metadata, err);
}

static kerf_status inherit(const kerf_toml **circuit, kerf_arena *arena, kerf_error *err) {
    const kerf_toml *extends = kerf_toml_get(*circuit, "extends"), *base;
    if (!extends) return KERF_OK;
    KERF_TRY(kerf_toml_expect(extends, KERF_TOML_STRING, err));
    KERF_TRY(find_shipped(&base, arena, "name", extends->string, NULL, err));
    if (!base) KERF_TRY(find_among(&base, arena, kerf_tower_files, "name", extends->string, NULL, err));
    if (!base) return kerf_toml_fail(err, extends, "no shipped circuit is named '%s'", extends->string);
    KERF_TRY(inherit(&base, arena, err));
    return kerf_toml_overlay(circuit, arena, *circuit, base, true, err);
}

static kerf_status complete(const kerf_toml **circuit, kerf_arena *arena, kerf_error *err) {
    const kerf_toml *name;
    KERF_TRY(check_schema(*circuit, err));
    KERF_TRY(kerf_toml_required(&name, *circuit, "name", KERF_TOML_STRING, err));
    KERF_TRY(inherit(circuit, arena, err));
    return check(*circuit, &file_form, kerf_toml_get(*circuit, "dimensions"), err);
}

/* The name of the shipped circuit that is most like the checkpoint. */
static kerf_status find_closest(const char **out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                kerf_error *err) {
    double best = 0;
    for (const kerf_embedded *file = kerf_circuit_files; file->name; file++) {
        const kerf_toml *circuit = NULL;
        kerf_arena scratch = {0};
        kerf_status status = kerf_toml_parse(&circuit, &scratch, file->text, file->size, file->name, err);
        if (status == KERF_OK) status = inherit(&circuit, &scratch, err);
        const double likeness = status == KERF_OK ? kerf_circuit_likeness(circuit, checkpoint) : 0;
        if (status == KERF_OK && (!*out || likeness > best)) {
            best = likeness;
            *out = kerf_arena_printf(arena, "%s", kerf_circuit_text(circuit, "name"));
            if (!*out) status = kerf_fail_memory(err);
        }
        kerf_arena_free(&scratch);
        KERF_TRY(status);
    }
    return KERF_OK;
}

static const char *architecture_key(const kerf_checkpoint *checkpoint) {
    return checkpoint->format == KERF_CHECKPOINT_GGUF ? "general.architecture" : "model_type";
}

const char *kerf_circuit_architecture(const kerf_checkpoint *checkpoint) {
    return kerf_json_string(checkpoint->config, architecture_key(checkpoint));
}

kerf_status kerf_circuit_find(const kerf_toml **out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                              const char *user_path, const kerf_observer *observer, kerf_error *err) {
    const char *key = architecture_key(checkpoint), *architecture = kerf_circuit_architecture(checkpoint);
    const char *served = checkpoint->format == KERF_CHECKPOINT_GGUF ? "gguf_architectures" : "model_types";
    const kerf_json *metadata = checkpoint->format == KERF_CHECKPOINT_GGUF ? checkpoint->config : NULL;
    if (!architecture)
        return kerf_fail(err, KERF_E_FORMAT, "%s: '%s' is missing or is not a string", checkpoint->config_name, key);
    if (user_path) {
        KERF_TRY(kerf_toml_read(out, arena, user_path, err));
        const kerf_toml *own_list = kerf_toml_get(*out, served); /* never the list of the circuit that it extends */
        KERF_TRY(complete(out, arena, err));
        const kerf_toml *marker = metadata ? kerf_toml_get(*out, "gguf_marker") : NULL;
        if (kerf_toml_get(*out, "tower"))
            kerf_log(observer, KERF_LOG_DEBUG, "%s describes a vision tower", user_path);
        else if (!kerf_names_contain(own_list, architecture))
            kerf_log(observer, KERF_LOG_WARNING, "%s is not used: '%s' is not in its %s", user_path, architecture,
                     served);
        else if (marker && !has_marker(metadata, marker))
            kerf_log(observer, KERF_LOG_WARNING, "%s is not used: the model has no '%s'", user_path, marker->string);
        else
            return KERF_OK;
    }
    KERF_TRY(find_shipped(out, arena, served, architecture, metadata, err));
    if (*out) return complete(out, arena, err);
    const char *closest = NULL;
    KERF_TRY(find_closest(&closest, arena, checkpoint, err));
    return kerf_fail(
        err, KERF_E_UNSUPPORTED,
        "%s: no circuit serves the %s '%.100s'; to write one, start from the closest, %s (docs/extending.md)",
        checkpoint->config_name, key, architecture, closest);
}

kerf_status kerf_circuit_find_tower(const kerf_toml **out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                    const char *user_path, kerf_error *err) {
    const bool is_gguf = checkpoint->format == KERF_CHECKPOINT_GGUF;
    const char *served = is_gguf ? "gguf_architectures" : "model_types";
    /* An mmproj that also encodes sound has a key for each. */
    const char *type = kerf_json_string(checkpoint->config, is_gguf ? "clip.vision.projector_type" : "model_type");
    if (!type && is_gguf) type = kerf_json_string(checkpoint->config, "clip.projector_type");
    if (!type) return kerf_fail(err, KERF_E_FORMAT, "%s names no type of vision tower", checkpoint->config_name);
    if (user_path) {
        KERF_TRY(kerf_toml_read(out, arena, user_path, err));
        const kerf_toml *own_list = kerf_toml_get(*out, served);
        KERF_TRY(complete(out, arena, err));
        if (kerf_toml_get(*out, "tower") && kerf_names_contain(own_list, type)) return KERF_OK;
    }
    KERF_TRY(find_among(out, arena, kerf_tower_files, served, type, NULL, err));
    if (*out) return complete(out, arena, err);
    return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: no circuit serves the vision tower of '%.100s'",
                     checkpoint->config_name, type);
}
