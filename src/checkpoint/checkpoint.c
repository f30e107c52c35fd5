/* Deciding what a path holds, and handing it to that format's reader. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/folder.h"
#include "checkpoint/names.h"
#include "checkpoint/reader.h"

static kerf_status read_configs(kerf_reader *reader, const char *folder, const char *config, kerf_error *err) {
    kerf_checkpoint *checkpoint = &reader->checkpoint;
    const char *generation = kerf_arena_printf(&reader->arena, "%s/generation_config.json", folder);
    if (!generation) return kerf_fail_memory(err);
    checkpoint->path = folder;
    checkpoint->config_name = config;
    KERF_TRY(kerf_json_read(&checkpoint->config, &reader->json, config, KERF_CONFIG_SIZE_LIMIT, err));
    bool found = false;
    KERF_TRY(kerf_folder_find(&found, folder, generation, err));
    return found
               ? kerf_json_read(&checkpoint->generation_config, &reader->json, generation, KERF_CONFIG_SIZE_LIMIT, err)
               : KERF_OK;
}

static bool same_gguf_model(const char *a, const char *b) {
    const kerf_part_name left = kerf_name_part(a), right = kerf_name_part(b);
    return left.count > 1 && left.count == right.count && left.stem == right.stem && memcmp(a, b, left.stem) == 0;
}

/* Finds the folder's one GGUF model, or says what it holds instead. */
static kerf_status choose_gguf(const char **out, struct dirent *const *entries, size_t count, kerf_error *err) {
    kerf_gguf_role best = KERF_GGUF_DOUBTFUL;
    for (size_t i = 0; i < count; i++) best = KERF_MAX(best, kerf_name_gguf_role(entries[i]->d_name));
    kerf_other_files others = {0};
    bool has_snapshots = false;
    for (size_t i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        kerf_other_files_add(&others, name);
        has_snapshots |= strcmp(name, "snapshots") == 0;
        if (kerf_name_gguf_role(name) != best) continue;
        if (!*out)
            *out = name;
        else if (!same_gguf_model(*out, name))
            return kerf_fail(err, KERF_E_ARGUMENT, "holds several models, such as %s and %s: name one", *out, name);
    }
    if (*out) return KERF_OK;
    if (has_snapshots)
        return kerf_fail(err, KERF_E_ARGUMENT, "is part of the hub's cache: name owner/name, or a folder in snapshots");
    return kerf_fail_no_model(&others, err);
}

static kerf_status read_gguf_folder(kerf_reader *reader, const char *folder, kerf_error *err) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) return kerf_fail_file(folder, err);
    const char *name = NULL;
    kerf_status status = choose_gguf(&name, entries, (size_t)count, err);
    if (status == KERF_OK) {
        const char *path = kerf_arena_printf(&reader->arena, "%s/%s", folder, name);
        status = path ? kerf_gguf_read(reader, path, err) : kerf_fail_memory(err);
    } else {
        kerf_error_prefix(err, "%s", folder);
    }
    for (int i = 0; i < count; i++) free(entries[i]);
    free((void *)entries);
    return status;
}

static kerf_status has_file(bool *found, kerf_reader *reader, const char *folder, const char *name, kerf_error *err) {
    const char *path = kerf_arena_printf(&reader->arena, "%s/%s", folder, name);
    return path ? kerf_file_find(found, path, err) : kerf_fail_memory(err);
}

/* transformers applies an adapter that lies beside the weights, so they alone are not the model. */
static kerf_status refuse_adapter(kerf_reader *reader, const char *folder, kerf_error *err) {
    bool has_config = false, has_weights = false;
    KERF_TRY(has_file(&has_config, reader, folder, KERF_ADAPTER_CONFIG, err));
    for (const char *const *name = kerf_adapter_weights; has_config && *name; name++) {
        KERF_TRY(has_file(&has_weights, reader, folder, *name, err));
        if (has_weights) return kerf_error_within(kerf_fail_adapter(*name, err), folder, err);
    }
    return KERF_OK;
}

static kerf_status read_folder(kerf_reader *reader, const char *folder, kerf_error *err) {
    const char *single = kerf_arena_printf(&reader->arena, "%s/" KERF_SINGLE_WEIGHTS, folder);
    const char *index = kerf_arena_printf(&reader->arena, "%s/" KERF_SHARD_INDEX, folder);
    const char *config = kerf_arena_printf(&reader->arena, "%s/config.json", folder);
    if (!single || !index || !config) return kerf_fail_memory(err);
    bool has_single = kerf_reader_remote_size(reader, single) > 0, has_index = false, has_config = false;
    /* Where a folder has both, transformers reads the single file too. */
    if (!has_single) KERF_TRY(kerf_file_find(&has_single, single, err));
    if (!has_single) KERF_TRY(kerf_folder_find(&has_index, folder, index, err));
    if (!has_single && !has_index) return read_gguf_folder(reader, folder, err);
    reader->checkpoint.format = KERF_CHECKPOINT_SAFETENSORS;
    KERF_TRY(refuse_adapter(reader, folder, err));
    KERF_TRY(kerf_folder_find(&has_config, folder, config, err));
    if (!has_config) return kerf_fail(err, KERF_E_IO, "%s: No such file, and the weights need it", config);
    KERF_TRY(read_configs(reader, folder, config, err));
    return has_single ? kerf_safetensors_read(reader, single, err) : kerf_safetensors_read_shards(reader, index, err);
}

static kerf_status read_bare_config(kerf_reader *reader, const char *path, kerf_error *err) {
    const char *slash = strrchr(path, '/');
    const char *folder = slash ? kerf_arena_text(&reader->arena, path, (size_t)KERF_MAX(slash - path, 1)) : ".";
    reader->checkpoint.format = KERF_CHECKPOINT_BARE_CONFIG;
    return folder ? read_configs(reader, folder, path, err) : kerf_fail_memory(err);
}

static kerf_status read_path(kerf_reader *reader, const char *given, kerf_error *err) {
    size_t size = strlen(given);
    while (size > 1 && given[size - 1] == '/') size--;
    const char *path = kerf_arena_text(&reader->arena, given, size);
    if (!path) return kerf_fail_memory(err);
    if (kerf_is_folder(path)) return read_folder(reader, path, err);
    if (kerf_is_file(path) && (kerf_name_ends_with(path, ".safetensors") || kerf_name_ends_with(path, ".index.json")))
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: name the folder that holds this file and its config.json", path);
    return kerf_name_ends_with(path, ".json") ? read_bare_config(reader, path, err) : kerf_gguf_read(reader, path, err);
}

kerf_status kerf_checkpoint_open(kerf_checkpoint **out, const char *path, kerf_error *err) {
    return kerf_checkpoint_open_remote(out, path, NULL, err);
}

kerf_status kerf_checkpoint_open_remote(kerf_checkpoint **out, const char *path, const kerf_remote *remote,
                                        kerf_error *err) {
    *out = NULL;
    kerf_reader *reader = calloc(1, sizeof *reader);
    if (!reader) return kerf_fail_memory(err);
    reader->remote = remote;
    kerf_status status = read_path(reader, path, err);
    if (status == KERF_OK) status = kerf_packed_link(reader, err);
    if (status == KERF_OK)
        *out = &reader->checkpoint;
    else
        kerf_checkpoint_free(&reader->checkpoint);
    return status;
}

kerf_status kerf_checkpoint_detach(kerf_checkpoint *checkpoint, kerf_error *err) {
    kerf_reader *reader = (kerf_reader *)checkpoint;
    const kerf_error *failure = &reader->remote_error;
    reader->remote = NULL;
    return failure->status == KERF_OK ? KERF_OK : kerf_fail_again(err, failure);
}

void kerf_checkpoint_free(kerf_checkpoint *checkpoint) {
    if (!checkpoint) return;
    kerf_reader *reader = (kerf_reader *)checkpoint;
    for (size_t i = 0; i < reader->file_count; i++) kerf_file_unmap(&reader->files[i].file);
    kerf_json_doc_free(&reader->json);
    kerf_arena_free(&reader->arena);
    free(reader->files);
    free(reader->listed);
    free(reader);
}
