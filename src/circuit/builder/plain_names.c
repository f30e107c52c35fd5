#include "circuit/builder/plain_names.h"

#include <stdlib.h>
#include <string.h>

typedef struct kerf_renamed_tensor {
    const char *name;
    const kerf_tensor *tensor;
} renamed_tensor;

/* The size of the wrapper that starts `rest`, which follows a dot unless it `is_first`; or 0. */
static size_t wrapper_size(const char *rest, bool is_first) {
    static const struct {
        const char *text, *before;
        bool only_first;
    } wrappers[] = {
        {"_orig_mod.", "", false},                     /* torch.compile */
        {"_fsdp_wrapped_module.", "", false},          /* FullyShardedDataParallel */
        {"_checkpoint_wrapped_module.", "", false},    /* activation checkpointing */
        {"module.", "", true},                         /* DistributedDataParallel and DeepSpeed */
        {"base_model.model.", "", true},               /* PEFT */
        {"language_model.", "language_model.", false}, /* transformers 5.5 repeated it */
    };
    for (size_t i = 0; i < KERF_COUNT(wrappers); i++)
        if ((is_first || !wrappers[i].only_first) && kerf_starts_with(rest, wrappers[i].text) &&
            kerf_starts_with(rest + strlen(wrappers[i].text), wrappers[i].before))
            return strlen(wrappers[i].text);
    return 0;
}

/* Returns the plain name's size, and writes it unless `out` is NULL. */
static size_t unwrap(char *out, const char *name) {
    size_t size = 0;
    while (*name) {
        size_t part = wrapper_size(name, size == 0);
        if (part == 0) {
            part = strcspn(name, ".");
            part += name[part] == '.';
            if (out) memcpy(out + size, name, part);
            size += part;
        }
        name += part;
    }
    return size;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const renamed_tensor *)a)->name, ((const renamed_tensor *)b)->name);
}

kerf_status kerf_plain_names_init(kerf_plain_names *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                  kerf_error *err) {
    *out = (kerf_plain_names){.checkpoint = checkpoint,
                              .names = KERF_ARENA_NEW(arena, const char *, checkpoint->tensor_count),
                              .index = KERF_ARENA_NEW(arena, renamed_tensor, checkpoint->tensor_count)};
    if (!out->names || !out->index) return kerf_fail_memory(err);
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const char *stored = out->names[i] = checkpoint->tensors[i].name;
        const size_t size = unwrap(NULL, stored);
        if (size == strlen(stored)) continue;
        char *plain = KERF_ARENA_NEW(arena, char, size + 1);
        if (!plain) return kerf_fail_memory(err);
        unwrap(plain, stored);
        out->names[i] = plain;
        out->index[out->count++] = (renamed_tensor){plain, &checkpoint->tensors[i]};
    }
    qsort(out->index, out->count, sizeof *out->index, compare_names);
    return KERF_OK;
}

const kerf_tensor *kerf_plain_names_find(const kerf_plain_names *names, const char *name) {
    const kerf_tensor *stored = kerf_checkpoint_tensor(names->checkpoint, name);
    if (stored) return stored;
    const renamed_tensor *found =
        bsearch(&(renamed_tensor){.name = name}, names->index, names->count, sizeof *names->index, compare_names);
    return found ? found->tensor : NULL;
}
