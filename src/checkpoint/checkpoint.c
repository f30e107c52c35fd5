/* Deciding what a path holds, and handing it to that format's reader. */
#include <dirent.h>
#include <limits.h>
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
    KERF_TRY(kerf_reader_admit(reader, config, false, err));
    KERF_TRY(kerf_reader_admit(reader, generation, true, err));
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
    if (!path) return kerf_fail_memory(err);
    KERF_TRY(kerf_reader_admit(reader, path, true, err));
    return kerf_file_find(found, path, err);
}

/* A merge leaves the config behind, so that alone is no adapter. */
static kerf_status has_adapter(bool *found, kerf_reader *reader, const char *folder, kerf_error *err) {
    bool has_config = false;
    *found = false;
    KERF_TRY(has_file(&has_config, reader, folder, KERF_ADAPTER_CONFIG, err));
    if (has_config) KERF_TRY(has_file(found, reader, folder, KERF_ADAPTER_WEIGHTS, err));
    return has_config && !*found ? has_file(found, reader, folder, KERF_ADAPTER_PICKLE, err) : KERF_OK;
}

static kerf_status read_folder(kerf_reader *reader, const char *folder, kerf_error *err) {
    const char *single = kerf_arena_printf(&reader->arena, "%s/" KERF_SINGLE_WEIGHTS, folder);
    const char *index = kerf_arena_printf(&reader->arena, "%s/" KERF_SHARD_INDEX, folder);
    const char *config = kerf_arena_printf(&reader->arena, "%s/config.json", folder);
    if (!single || !index || !config) return kerf_fail_memory(err);
    bool has_single = kerf_reader_remote_size(reader, single) > 0, has_index = false, has_config = false;
    const char *const paths[] = {single, index, config};
    for (size_t i = 0; i < KERF_COUNT(paths); i++) KERF_TRY(kerf_reader_admit(reader, paths[i], true, err));
    /* Where a folder has both, transformers reads the single file too. */
    if (!has_single) KERF_TRY(kerf_file_find(&has_single, single, err));
    if (!has_single) KERF_TRY(kerf_folder_find(&has_index, folder, index, err));
    if (!has_single && !has_index) return read_gguf_folder(reader, folder, err);
    reader->checkpoint.format = KERF_CHECKPOINT_SAFETENSORS;
    KERF_TRY(has_adapter(&reader->checkpoint.has_adapter, reader, folder, err));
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

static bool is_gguf_adapter(const kerf_checkpoint *checkpoint) {
    return checkpoint->format == KERF_CHECKPOINT_GGUF &&
           strcmp(kerf_json_text(kerf_json_get(checkpoint->config, "general.type")), "adapter") == 0;
}

static kerf_status read_path(kerf_reader *reader, const char *path, kerf_error *err) {
    if (kerf_is_folder(path)) return read_folder(reader, path, err);
    if (kerf_is_file(path) && (kerf_name_ends_with(path, ".safetensors") || kerf_name_ends_with(path, ".index.json")))
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: name the folder that holds this file and its config.json", path);
    return kerf_name_ends_with(path, ".json") ? read_bare_config(reader, path, err) : kerf_gguf_read(reader, path, err);
}

static kerf_status read_model(kerf_reader *reader, const char *path, kerf_error *err) {
    KERF_TRY(read_path(reader, path, err));
    if (is_gguf_adapter(&reader->checkpoint))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: " KERF_ONLY_AN_ADAPTER, reader->checkpoint.path);
    return kerf_packed_link(reader, err);
}

static kerf_status read_peft(kerf_reader *reader, const char *folder, kerf_error *err) {
    const char *config = kerf_arena_printf(&reader->arena, "%s/" KERF_ADAPTER_CONFIG, folder);
    const char *weights = kerf_arena_printf(&reader->arena, "%s/" KERF_ADAPTER_WEIGHTS, folder);
    if (!config || !weights) return kerf_fail_memory(err);
    if (!kerf_is_file(weights)) return kerf_error_within(kerf_fail_pickle(KERF_ADAPTER_PICKLE, err), folder, err);
    kerf_checkpoint *checkpoint = &reader->checkpoint;
    checkpoint->format = KERF_CHECKPOINT_SAFETENSORS;
    checkpoint->path = folder;
    checkpoint->config_name = config;
    KERF_TRY(kerf_folder_find(&(bool){false}, folder, config, err));
    KERF_TRY(kerf_json_read(&checkpoint->config, &reader->json, config, KERF_CONFIG_SIZE_LIMIT, err));
    return kerf_safetensors_read(reader, weights, err);
}

/* Either of peft's two files stands for its folder. */
static kerf_status read_adapter(kerf_reader *reader, const char *path, kerf_error *err) {
    const char *name = kerf_path_name(path);
    if (strcmp(name, KERF_ADAPTER_WEIGHTS) == 0 || strcmp(name, KERF_ADAPTER_CONFIG) == 0)
        path = name == path ? "." : kerf_arena_text(&reader->arena, path, (size_t)KERF_MAX(name - path - 1, 1));
    if (!path) return kerf_fail_memory(err);
    bool is_peft = false;
    if (kerf_is_folder(path)) KERF_TRY(has_adapter(&is_peft, reader, path, err));
    if (is_peft) return read_peft(reader, path, err);
    kerf_error why = {0};
    const kerf_status status = read_path(reader, path, &why);
    if (status == KERF_OK && is_gguf_adapter(&reader->checkpoint)) return KERF_OK;
    if (status == KERF_E_MEMORY || (status != KERF_OK && !kerf_is_folder(path))) return kerf_fail_again(err, &why);
    return kerf_fail(err, KERF_E_FORMAT,
                     "%s is no adapter, which is a GGUF file of that type, or a folder with " KERF_ADAPTER_CONFIG
                     " and " KERF_ADAPTER_WEIGHTS,
                     path);
}

typedef kerf_status path_reader(kerf_reader *reader, const char *path, kerf_error *err);

static kerf_status start(kerf_reader *reader, path_reader *read, const char *given, const char *within,
                         kerf_error *err) {
    char root[PATH_MAX];
    if (within && !realpath(within, root)) return kerf_fail_file(within, err);
    if (within) reader->within = kerf_arena_text(&reader->arena, root, strlen(root));
    size_t size = strlen(given);
    while (size > 1 && given[size - 1] == '/') size--;
    const char *path = kerf_arena_text(&reader->arena, given, size);
    if (!path || (within && !reader->within)) return kerf_fail_memory(err);
    KERF_TRY(kerf_reader_admit(reader, path, false, err));
    return read(reader, path, err);
}

static kerf_status open_with(kerf_checkpoint **out, path_reader *read, const char *path, const char *within,
                             const kerf_remote *remote, kerf_error *err) {
    *out = NULL;
    kerf_reader *reader = calloc(1, sizeof *reader);
    if (!reader) return kerf_fail_memory(err);
    reader->remote = remote;
    const kerf_status status = start(reader, read, path, within, err);
    if (status == KERF_OK)
        *out = &reader->checkpoint;
    else
        kerf_checkpoint_free(&reader->checkpoint);
    return status;
}

kerf_status kerf_checkpoint_open(kerf_checkpoint **out, const char *path, kerf_error *err) {
    return open_with(out, read_model, path, NULL, NULL, err);
}

kerf_status kerf_checkpoint_open_within(kerf_checkpoint **out, const char *path, const char *within, kerf_error *err) {
    return open_with(out, read_model, path, within, NULL, err);
}

kerf_status kerf_checkpoint_open_remote(kerf_checkpoint **out, const char *path, const kerf_remote *remote,
                                        kerf_error *err) {
    return open_with(out, read_model, path, NULL, remote, err);
}

kerf_status kerf_checkpoint_open_adapter(kerf_checkpoint **out, const char *path, const char *within, kerf_error *err) {
    return open_with(out, read_adapter, path, within, NULL, err);
}

/* Fails, with no message unless memory ran out, if the path holds no adapter, or a model that merely cannot be read. */
static kerf_status find_lone_adapter(kerf_reader *reader, const char *path, kerf_error *err) {
    static const char *const weights[] = {KERF_SINGLE_WEIGHTS, KERF_SHARD_INDEX, "pytorch_model.bin",
                                          "pytorch_model.bin.index.json"};
    bool found = false;
    for (size_t i = 0; i < KERF_COUNT(weights) && !found; i++)
        KERF_TRY(has_file(&found, reader, path, weights[i], err));
    if (found) return KERF_E_FORMAT;
    KERF_TRY(has_adapter(&found, reader, path, err));
    return found ? KERF_OK : read_adapter(reader, path, err);
}

kerf_status kerf_checkpoint_is_lone_adapter(bool *out, const char *path, kerf_error *err) {
    kerf_checkpoint *files = NULL;
    kerf_error why = {0};
    *out = open_with(&files, find_lone_adapter, path, NULL, NULL, &why) == KERF_OK;
    kerf_checkpoint_free(files);
    return why.status == KERF_E_MEMORY ? kerf_fail_again(err, &why) : KERF_OK;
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
