/* What a circuit's expressions can name: its dimensions, read from one checkpoint's config, at one layer. */
#ifndef KERF_CIRCUIT_BUILDER_SCOPE_H
#define KERF_CIRCUIT_BUILDER_SCOPE_H

#include "base/formats/toml.h"
#include "circuit/builder/plain_names.h"

enum { KERF_NO_LAYER = -1 };

typedef struct {
    enum { KERF_VALUE_NONE, KERF_VALUE_NUMBER, KERF_VALUE_TEXT, KERF_VALUE_OTHER } type;
    double number; /* finite; true is 1 and false is 0 */
    kerf_str text;
    const char *key;       /* if the value is the config's own, its key */
    const kerf_json *json; /* and what stands there */
} kerf_value;

typedef struct {
    kerf_arena *arena;
    const kerf_checkpoint *checkpoint;
    kerf_checkpoint_format format; /* that tensors are named and ordered in: the checkpoint's, or an adapter's */
    kerf_plain_names tensors;
    const kerf_toml *dimensions;
    const kerf_json *config; /* the nested config, if the circuit names one and it is there */
    int layer;               /* or KERF_NO_LAYER */
    uint32_t layers;
    const kerf_json **overrides; /* for each layer, its entry of the config's per_layer_config, or NULL */
    uint32_t depth;              /* of the expressions being evaluated */
    size_t work;                 /* bytes of expressions evaluated so far */
    struct kerf_dimension *known;
    const char **defaulted; /* "KEY = VALUE" for each key that the config lacks and a default filled in */
    uint32_t defaulted_count;
} kerf_scope;

kerf_status kerf_scope_init(kerf_scope *scope, kerf_arena *arena, const kerf_toml *circuit,
                            const kerf_checkpoint *checkpoint, kerf_error *err);

/* Comes before any value is asked for at a layer. It refuses a per_layer_config that changes any key but those of the
   dimensions marked `per_layer`. */
kerf_status kerf_scope_set_layers(kerf_scope *scope, uint32_t layers, kerf_error *err);

/* Whether `name` is a dimension or a built-in name. */
bool kerf_scope_has(const kerf_toml *dimensions, const char *name);

/* `at` is the place to blame, here and below. */
kerf_status kerf_scope_get(kerf_value *out, kerf_scope *scope, const char *name, const kerf_toml *at, kerf_error *err);

/* Fails, saying that `value` must be `wanted`. It blames the config if the value came from there. */
kerf_status kerf_scope_reject(const kerf_scope *scope, const kerf_value *value, const char *wanted, const kerf_toml *at,
                              kerf_error *err);

typedef struct {
    char text[96];
} kerf_value_text;

/* For messages. A long value is cut short. */
kerf_value_text kerf_value_show(const kerf_value *value);

/* `pattern` with its first `mark` replaced by the number. NULL if memory runs out, or if `pattern` is NULL. */
const char *kerf_fill_in_number(kerf_arena *arena, const char *pattern, const char *mark, int number);

#endif
