/* Circuit files: finding the one that serves a checkpoint, and checking its form. docs/circuits.md has the format. */
#ifndef KERF_CIRCUIT_BUILDER_CIRCUIT_H
#define KERF_CIRCUIT_BUILDER_CIRCUIT_H

#include "base/formats/toml.h"
#include "checkpoint/checkpoint.h"

enum { KERF_CIRCUIT_ITEM_LIMIT = 256 }; /* in any one list or table of a circuit file */

/* The circuit's tree, merged over the one that it extends. Every key in it is known and has the right type, and every
   expression parses. `user_path` may be NULL. */
kerf_status kerf_circuit_find(const kerf_toml **out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                              const char *user_path, const kerf_observer *observer, kerf_error *err);

/* Likewise for the vision tower in a model's files, or in its mmproj. */
kerf_status kerf_circuit_find_tower(const kerf_toml **out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                    const char *user_path, kerf_error *err);

/* The config's model_type or the GGUF's architecture; NULL if there is none. */
const char *kerf_circuit_architecture(const kerf_checkpoint *checkpoint);

/* likeness.c. How well a circuit would serve as the start of one for the checkpoint; higher is better. */
double kerf_circuit_likeness(const kerf_toml *circuit, const kerf_checkpoint *checkpoint);

/* Where a file may give a list of names, it may give one name alone. An absent list is empty. */
static inline size_t kerf_names_count(const kerf_toml *names) {
    if (!names) return 0;
    return names->type == KERF_TOML_ARRAY ? names->count : 1;
}

static inline const char *kerf_names_at(const kerf_toml *names, size_t index) {
    return names->type == KERF_TOML_ARRAY ? names->items[index].string : names->string;
}

bool kerf_names_contain(const kerf_toml *names, const char *name);

/* "" if absent. */
static inline const char *kerf_circuit_text(const kerf_toml *table, const char *key) {
    const kerf_toml *value = kerf_toml_get(table, key);
    return value ? value->string : "";
}

#endif
