/* Stored tensors that no node reads: a circuit must name them, or the model is not the one that it describes. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "checkpoint/packed/packing.h"
#include "circuit/builder/circuit.h"
#include "circuit/builder/expression.h"
#include "circuit/builder/tensors.h"

static bool is_among(const kerf_tensors *tensors, const char *key, size_t index) {
    const char *stored = tensors->scope->checkpoint->tensors[index].name, *plain = tensors->scope->tensors.names[index];
    const kerf_toml *patterns = kerf_toml_get(tensors->circuit, key);
    static const char mark[] = "{layers}";
    for (size_t i = 0; i < kerf_names_count(patterns); i++) {
        const char *pattern = kerf_names_at(patterns, i), *at = strstr(pattern, mark);
        char filled[KERF_EXPRESSION_SIZE_LIMIT + 1];
        if (at)
            snprintf(filled, sizeof filled, "%.*s%u%s", (int)(at - pattern), pattern, tensors->scope->layers,
                     at + strlen(mark));
        if (at) pattern = filled;
        if (fnmatch(pattern, plain, 0) == 0 || (plain != stored && fnmatch(pattern, stored, 0) == 0)) return true;
    }
    return false;
}

kerf_status kerf_tensors_check_all_read(const kerf_tensors *tensors, const kerf_observer *observer, kerf_error *err) {
    const kerf_checkpoint *checkpoint = tensors->scope->checkpoint;
    const char *first_skipped = NULL;
    size_t skipped = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const kerf_tensor *tensor = &checkpoint->tensors[i];
        const kerf_packing *packing = tensors->read[i] ? tensor->packing : NULL;
        if (packing && packing->factor && tensors->read[packing->factor - checkpoint->tensors])
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor '%s' scales '%s', but the circuit reads it too",
                             tensor->file, packing->factor->name, tensor->name);
        if (tensors->read[i] || tensor->is_companion || is_among(tensors, "ignored_tensors", i) ||
            is_among(tensors, "tower_tensors", i))
            continue;
        if (!is_among(tensors, "skipped_tensors", i))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: the %s circuit has no use for tensor '%s' under this config",
                             tensor->file, kerf_circuit_text(tensors->circuit, "name"), tensor->name);
        if (skipped++ == 0) first_skipped = tensor->name;
    }
    if (skipped)
        kerf_log(observer, KERF_LOG_INFO, "text only: skipping %zu tensors for images or sound, such as %.100s",
                 skipped, first_skipped);
    return KERF_OK;
}
