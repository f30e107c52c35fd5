/* A circuit is like a checkpoint as far as it reads the same settings and the same tensors. */
#include <stdio.h>
#include <string.h>

#include "circuit/builder/circuit.h"

enum { NAME_SIZE = 256, LAYERS_TRIED = 8 }; /* each kind of layer comes early */

/* Writes `name` with `mark` replaced, if it is there. */
static void replace(char name[NAME_SIZE], const char *mark, const char *replacement) {
    char old[NAME_SIZE];
    const char *at = strstr(memcpy(old, name, NAME_SIZE), mark);
    if (at) snprintf(name, NAME_SIZE, "%.*s%s%s", (int)(at - old), old, replacement, at + strlen(mark));
}

static bool has_setting(const kerf_toml *dimension, const kerf_checkpoint *checkpoint) {
    const bool is_gguf = checkpoint->format == KERF_CHECKPOINT_GGUF;
    const kerf_toml *keys = kerf_toml_get(dimension, is_gguf ? "gguf" : "config");
    for (size_t i = 0; i < kerf_names_count(keys); i++) {
        char key[NAME_SIZE] = "";
        snprintf(key, sizeof key, "%s", kerf_names_at(keys, i));
        if (strcmp(key, "model_type") == 0) return false;
        replace(key, "{arch}", kerf_circuit_architecture(checkpoint));
        if (kerf_json_get(checkpoint->config, key) ||
            kerf_json_get(kerf_json_get(checkpoint->config, "text_config"), key))
            return true;
    }
    return false;
}

static bool has_tensor(const kerf_toml *tensor, const kerf_toml *prefixes, const kerf_checkpoint *checkpoint) {
    const char *pattern =
        kerf_circuit_text(tensor, checkpoint->format == KERF_CHECKPOINT_GGUF ? "gguf" : "safetensors");
    for (size_t i = 0; *pattern && i <= kerf_names_count(prefixes); i++)
        for (int layer = 0; layer < LAYERS_TRIED; layer++) {
            char name[NAME_SIZE] = "";
            snprintf(name, sizeof name, "%s%s", i ? kerf_names_at(prefixes, i - 1) : "", pattern);
            replace(name, "{layer}", (const char[]){(char)('0' + layer), 0});
            replace(name, "{expert}", "0");
            if (kerf_checkpoint_tensor(checkpoint, name)) return true;
        }
    return false;
}

/* Whether an earlier item of the table gives the same first name under `key`, as views of one tensor do. */
static bool is_repeated(const kerf_toml *table, size_t index, const char *key) {
    const kerf_toml *own = kerf_toml_get(&table->items[index], key);
    for (size_t i = 0; kerf_names_count(own) && i < index; i++)
        if (kerf_names_contain(kerf_toml_get(&table->items[i], key), kerf_names_at(own, 0))) return true;
    return false;
}

/* Each shared name counts for one. A circuit loses a little for each dimension, so the plainest of equals is best. */
double kerf_circuit_likeness(const kerf_toml *circuit, const kerf_checkpoint *checkpoint) {
    const kerf_toml *dimensions = kerf_toml_get(circuit, "dimensions"), *tensors = kerf_toml_get(circuit, "tensors");
    const bool is_gguf = checkpoint->format == KERF_CHECKPOINT_GGUF;
    double likeness = -0.1 * (double)dimensions->count;
    for (size_t i = 0; i < dimensions->count; i++)
        likeness +=
            has_setting(&dimensions->items[i], checkpoint) && !is_repeated(dimensions, i, is_gguf ? "gguf" : "config");
    for (size_t i = 0; i < tensors->count; i++)
        likeness += has_tensor(&tensors->items[i], kerf_toml_get(circuit, "tensor_prefixes"), checkpoint) &&
                    !is_repeated(tensors, i, is_gguf ? "gguf" : "safetensors");
    return likeness;
}
