/* Deleting one model from the cache. A file is up to three things, of which each links to the next:
       its entry in the snapshot, which always goes
       the repository's blob, which other revisions and other names for the same bytes share
       CACHE/blobs/00/HASH, a blob that the Python client shares among repositories, and locks by HASH.lock
   A blob goes only if no other link in the whole cache leads to it. Only paths with no link among their folders are
   compared or deleted, so that equal places have equal paths, and none is outside the cache. */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "checkpoint/folder.h"
#include "checkpoint/hub/repo.h"
#include "kerf/cache.h"

typedef struct {
    kerf_cached_file shown;
    const char *entry;
    const char *blob, *shared_blob; /* NULL if the entry leads to none */
    const char *content;            /* where the links end */
} doomed_file;

typedef struct {
    kerf_repo repo;
    kerf_pin model;
    const char *cache, *snapshot, *blobs;
    doomed_file *files;
    size_t file_count;
    kerf_json *doomed, *used; /* sets of paths: the model's own links, and what all other links lead to */
} removal;

/* `*out` is NULL if nothing is there. */
static kerf_status resolve(const char **out, removal *self, const char *path, kerf_error *err) {
    char real[PATH_MAX];
    *out = NULL;
    if (!path) return kerf_fail_memory(err);
    if (!realpath(path, real))
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? KERF_OK : kerf_fail_file(path, err);
    *out = kerf_arena_text(&self->repo.arena, real, strlen(real));
    return *out ? KERF_OK : kerf_fail_memory(err);
}

static const char *join(removal *self, const char *folder, const char *name) {
    return folder ? kerf_arena_printf(&self->repo.arena, "%s/%s", folder, name) : NULL;
}

static const char *parent_of(removal *self, const char *path) {
    return path ? kerf_arena_text(&self->repo.arena, path, (size_t)(kerf_path_name(path) - path)) : NULL;
}

/* What a link names, which may be another link. `*out` is NULL if `path` is no link, or leads into no folder. */
static kerf_status follow_once(const char **out, removal *self, const char *path, kerf_error *err) {
    char target[PATH_MAX] = "";
    *out = NULL;
    if (readlink(path, target, sizeof target - 1) <= 0) return KERF_OK;
    const char *folder, *whole = *target == '/' ? target : join(self, parent_of(self, path), target);
    KERF_TRY(resolve(&folder, self, parent_of(self, whole), err));
    *out = join(self, folder, kerf_path_name(target));
    return folder && !*out ? kerf_fail_memory(err) : KERF_OK;
}

static bool is_child(const char *path, const char *folder) {
    return path && folder && kerf_starts_with(path, folder) && kerf_path_name(path) == path + strlen(folder) + 1;
}

static bool is_real_folder(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

typedef kerf_status (*visitor)(removal *self, const char *path, kerf_error *err);

/* Visits hidden entries too. A folder that cannot be read is an error, since it might hold a link to a blob. */
static kerf_status visit_entries(removal *self, const char *folder, visitor visit, kerf_error *err) {
    DIR *entries = opendir(folder);
    if (!entries) return errno == ENOENT || errno == ENOTDIR ? KERF_OK : kerf_fail_file(folder, err);
    kerf_status status = KERF_OK;
    for (const struct dirent *entry; status == KERF_OK && (errno = 0, entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        const char *path = join(self, folder, entry->d_name);
        status = path ? visit(self, path, err) : kerf_fail_memory(err);
    }
    if (status == KERF_OK && errno) status = kerf_fail_file(folder, err);
    closedir(entries);
    return status;
}

static kerf_status note_links(removal *self, const char *path, kerf_error *err) {
    if (is_real_folder(path)) return visit_entries(self, path, note_links, err);
    const char *next, *last;
    KERF_TRY(follow_once(&next, self, path, err));
    if (!next || kerf_json_find(self->doomed, path)) return KERF_OK;
    KERF_TRY(resolve(&last, self, path, err));
    kerf_json_put(&self->repo.json, self->used, next, NULL);
    if (last) kerf_json_put(&self->repo.json, self->used, last, NULL);
    return kerf_json_doc_status(&self->repo.json, err);
}

/* Data sets and spaces share blobs too. */
static kerf_status note_repo(removal *self, const char *folder, kerf_error *err) {
    static const char *const subfolders[] = {"snapshots", "blobs"};
    for (size_t i = 0; i < KERF_COUNT(subfolders) && strstr(kerf_path_name(folder), "--"); i++) {
        const char *real;
        KERF_TRY(resolve(&real, self, join(self, folder, subfolders[i]), err));
        if (real) KERF_TRY(visit_entries(self, real, note_links, err));
    }
    return KERF_OK;
}

static kerf_status find_used(removal *self, kerf_error *err) {
    self->used = kerf_json_new_object(&self->repo.json);
    KERF_TRY(kerf_json_doc_status(&self->repo.json, err));
    return visit_entries(self, self->cache, note_repo, err);
}

static bool is_unused(const removal *self, const char *path) { return path && !kerf_json_find(self->used, path); }

/* The Python client lists a shared blob's users in HASH.refs, and itself deletes none that lacks that file. */
static kerf_status find_shared_blob(doomed_file *file, removal *self, kerf_error *err) {
    const char *hash = kerf_path_name(file->content);
    const char *manifest = kerf_arena_printf(&self->repo.arena, "%s/blobs/%.2s/%s.refs", self->cache, hash, hash);
    if (!manifest) return kerf_fail_memory(err);
    if (file->blob && kerf_name_is_hash(hash) && kerf_starts_with(manifest, file->content) && kerf_is_file(manifest))
        file->shared_blob = file->content;
    return KERF_OK;
}

static kerf_status add_file(removal *self, const char *name, kerf_error *err) {
    doomed_file *file = &self->files[self->file_count++];
    *file = (doomed_file){.shown.name = name, .entry = join(self, self->snapshot, name)};
    const char *folder, *next;
    KERF_TRY(resolve(&folder, self, parent_of(self, file->entry), err));
    KERF_TRY(resolve(&file->content, self, file->entry, err));
    kerf_file_identity identity;
    if (!file->content || !kerf_file_identify(&identity, file->content))
        return kerf_fail(err, KERF_E_IO, "%s is missing from the cache", name);
    if (!is_child(file->entry, folder))
        return kerf_fail(err, KERF_E_IO, "a link in the cache leads to the folder %s, and kerf deletes nothing there",
                         folder ? folder : file->entry);
    file->shown.bytes = identity.size;
    KERF_TRY(follow_once(&next, self, file->entry, err));
    if (is_child(next, self->blobs)) file->blob = next;
    kerf_json_put(&self->repo.json, self->doomed, file->entry, NULL);
    if (file->blob) kerf_json_put(&self->repo.json, self->doomed, file->blob, NULL);
    return find_shared_blob(file, self, err);
}

static bool is_text(const char *name) {
    static const char *const endings[] = {".json", ".jinja", ".txt", ".md", ".model", "LICENSE"};
    for (size_t i = 0; i < KERF_COUNT(endings); i++)
        if (kerf_name_ends_with(name, endings[i])) return true;
    return false;
}

/* sentence-transformers numbers its modules' folders, as in 2_Dense. */
static bool is_module(const kerf_repo *repo, const char *name) {
    return kerf_json_get(repo->files, KERF_MODULE_LIST) && isdigit((unsigned char)*name) &&
           strcmp(kerf_path_name(name), KERF_SINGLE_WEIGHTS) == 0;
}

/* The config and the tokenizer go with safetensors weights, unless the snapshot has weights in another format too. */
static kerf_status name_texts(kerf_json *names, removal *self, kerf_error *err) {
    kerf_repo *repo = &self->repo;
    if (!kerf_json_find(names, KERF_SINGLE_WEIGHTS) && kerf_json_get(repo->files, KERF_SHARD_INDEX))
        kerf_json_put(&repo->json, names, KERF_SHARD_INDEX, NULL);
    KERF_JSON_EACH(file, repo->files)
        if (!kerf_json_find(names, file->key) && !is_text(file->key) && !is_module(repo, file->key)) return KERF_OK;
    KERF_JSON_EACH(file, repo->files) kerf_json_put(&repo->json, names, file->key, NULL);
    const char *attributes = join(self, self->snapshot, ".gitattributes");
    if (!attributes) return kerf_fail_memory(err);
    if (kerf_is_file(attributes)) kerf_json_put(&repo->json, names, ".gitattributes", NULL);
    return KERF_OK;
}

/* The quantizations in a snapshot share its mmproj files, so those go with the last. */
static void name_mmprojs(kerf_json *names, kerf_repo *repo) {
    KERF_JSON_EACH(file, repo->files)
        if (!kerf_json_find(names, file->key) && kerf_name_gguf_role(file->key) != KERF_GGUF_NO_MODEL) return;
    KERF_JSON_EACH(file, repo->files)
        if (kerf_name_is_mmproj(file->key)) kerf_json_put(&repo->json, names, file->key, NULL);
}

/* With no tag, a script that ran twice would delete a second quantization. */
static kerf_status refuse_ambiguous(const removal *self, kerf_error *err) {
    const char *other = NULL;
    KERF_JSON_EACH(file, self->repo.files)
        if (kerf_name_starts_gguf(file->key) && strcmp(file->key, self->model.file) != 0) other = file->key;
    if (self->repo.tag || !*self->model.file || !other) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "the cache has both %s and %s: name one after a colon", self->model.file,
                     other);
}

static kerf_status find_files(removal *self, kerf_error *err) {
    kerf_repo *repo = &self->repo;
    const char *cache;
    KERF_TRY(kerf_hub_find_cache(&cache, &repo->arena, err));
    KERF_TRY(resolve(&self->cache, self, cache, err));
    if (!self->cache) return kerf_fail(err, KERF_E_IO, "%s is gone", repo->folder);
    const char *folder = join(self, self->cache, kerf_path_name(repo->folder));
    self->blobs = join(self, folder, "blobs");
    self->snapshot = join(self, join(self, folder, "snapshots"), self->model.commit);
    KERF_TRY(kerf_repo_list_snapshot(repo, self->model.commit, err));
    KERF_TRY(refuse_ambiguous(self, err));
    kerf_json *names = kerf_json_new_object(&repo->json);
    KERF_TRY(kerf_repo_name_weights(names, repo, self->model.file, err));
    if (*self->model.file)
        name_mmprojs(names, repo);
    else
        KERF_TRY(name_texts(names, self, err));
    self->doomed = kerf_json_new_object(&repo->json);
    self->files = KERF_ARENA_NEW(&repo->arena, doomed_file, kerf_json_count(names) + 1);
    if (!self->snapshot || !self->blobs || !self->files || repo->json.failed) return kerf_fail_memory(err);
    KERF_JSON_EACH(name, names) KERF_TRY(add_file(self, name->key, err));
    return kerf_json_doc_status(&repo->json, err);
}

static kerf_status describe(kerf_removal *out, removal *self, kerf_error *err) {
    const kerf_cached_file **files = KERF_ARENA_NEW(&self->repo.arena, const kerf_cached_file *, self->file_count + 1);
    kerf_json *counted = kerf_json_new_object(&self->repo.json);
    if (!files) return kerf_fail_memory(err);
    *out = (kerf_removal){.snapshot = self->snapshot, .files = files, .file_count = self->file_count};
    for (size_t i = 0; i < self->file_count; i++) {
        doomed_file *file = &self->files[i];
        if (!is_unused(self, file->entry))
            return kerf_fail(err, KERF_E_IO, "another model in the cache links to %s", file->entry);
        const bool is_own = file->shared_blob || strcmp(file->content, file->blob ? file->blob : file->entry) == 0;
        file->shown.is_shared = !is_own || !is_unused(self, file->content);
        if (!file->shown.is_shared && !kerf_json_find(counted, file->content)) out->freed_bytes += file->shown.bytes;
        kerf_json_put(&self->repo.json, counted, file->content, NULL);
        files[i] = &file->shown;
    }
    return kerf_json_doc_status(&self->repo.json, err);
}

static kerf_status delete_file(const char *path, kerf_error *err) {
    if (!path) return kerf_fail_memory(err);
    return unlink(path) == 0 || errno == ENOENT ? KERF_OK : kerf_fail_file(path, err);
}

/* Under its lock, no download can start to use the blob. */
static kerf_status delete_shared_blob(removal *self, const char *path, kerf_error *err) {
    const char *lock_path = kerf_arena_printf(&self->repo.arena, "%s.lock", path);
    if (!lock_path) return kerf_fail_memory(err);
    const int lock = open(lock_path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (lock < 0) return kerf_fail_file(lock_path, err);
    flock(lock, LOCK_EX);
    kerf_status status = find_used(self, err);
    if (status == KERF_OK && is_unused(self, path)) status = delete_file(path, err);
    if (status == KERF_OK && is_unused(self, path))
        status = delete_file(kerf_arena_printf(&self->repo.arena, "%s.refs", path), err);
    close(lock);
    return status;
}

/* Entries go first, so that a failure leaves no broken link. */
static kerf_status delete_files(removal *self, kerf_error *err) {
    for (size_t i = 0; i < self->file_count; i++) {
        const doomed_file *file = &self->files[i];
        KERF_TRY(delete_file(file->entry, err));
        char *folder = kerf_arena_text(&self->repo.arena, file->entry, strlen(file->entry));
        if (!folder) return kerf_fail_memory(err);
        do *strrchr(folder, '/') = '\0';
        while (rmdir(folder) == 0 && strlen(folder) > strlen(self->snapshot));
    }
    KERF_TRY(find_used(self, err)); /* afresh, since the user may have taken long to agree */
    for (size_t i = 0; i < self->file_count; i++) {
        const doomed_file *file = &self->files[i];
        if (is_unused(self, file->blob)) KERF_TRY(delete_file(file->blob, err));
        if (is_unused(self, file->shared_blob)) KERF_TRY(delete_shared_blob(self, file->shared_blob, err));
    }
    return KERF_OK;
}

static kerf_status delete_tree(removal *self, const char *path, kerf_error *err) {
    if (!path) return kerf_fail_memory(err);
    if (!is_real_folder(path)) return delete_file(path, err);
    KERF_TRY(visit_entries(self, path, delete_tree, err));
    return rmdir(path) == 0 ? KERF_OK : kerf_fail_file(path, err);
}

/* The Python client takes a ref to a missing snapshot for damage. */
static kerf_status delete_refs(removal *self, const char *path, kerf_error *err) {
    if (!path) return kerf_fail_memory(err);
    if (is_real_folder(path)) return visit_entries(self, path, delete_refs, err);
    char commit[2 * 32 + 1] = "";
    const bool names_it =
        kerf_file_read_start(commit, path, strlen(self->model.commit)) && strcmp(commit, self->model.commit) == 0;
    return names_it ? delete_file(path, err) : KERF_OK;
}

static kerf_status refuse_any(removal *self, const char *path, kerf_error *err) {
    (void)self;
    return kerf_fail(err, KERF_E_BUSY, "%s is there", path);
}

static bool is_empty(removal *self, const char *subfolder) {
    const char *path = join(self, self->repo.folder, subfolder);
    return path && visit_entries(self, path, refuse_any, NULL) == KERF_OK;
}

static kerf_status delete_records(removal *self, kerf_error *err) {
    static const char *const records[] = {".kerf", ".no_exist", "trees", "refs"};
    static const char *const holders[] = {"blobs", "snapshots"};
    const char *folder = self->repo.folder;
    KERF_TRY(kerf_repo_forget_pins(&self->repo, self->model, err));
    if (kerf_is_folder(self->snapshot)) return KERF_OK;
    KERF_TRY(delete_refs(self, join(self, folder, "refs"), err));
    if (!is_real_folder(folder) || !is_empty(self, "snapshots") || !is_empty(self, "blobs")) return KERF_OK;
    for (size_t i = 0; i < KERF_COUNT(records); i++) KERF_TRY(delete_tree(self, join(self, folder, records[i]), err));
    for (size_t i = 0; i < KERF_COUNT(holders); i++) {
        const char *path = join(self, folder, holders[i]);
        if (!path) return kerf_fail_memory(err);
        rmdir(path);
    }
    rmdir(folder);
    return KERF_OK;
}

static kerf_status remove_model(removal *self, const char *name, kerf_confirm_fn confirm, void *user,
                                const kerf_hub_options *options, kerf_error *err) {
    if (access(name, F_OK) == 0)
        return kerf_fail(err, KERF_E_IO,
                         "this is a local path, and only hub names are removed; to mean one, put hf.co/ before it");
    KERF_TRY(kerf_hub_peek(&self->model, &self->repo.arena, name, err));
    if (!self->model.commit)
        return kerf_fail(err, KERF_E_IO, "the cache has no such model; kerf list shows those that it has");
    KERF_TRY(kerf_repo_open(&self->repo, name, options, err));
    KERF_TRY(find_files(self, err));
    KERF_TRY(find_used(self, err));
    kerf_removal shown;
    KERF_TRY(describe(&shown, self, err));
    if (confirm && !confirm(user, &shown)) return kerf_fail(err, KERF_E_CANCELLED, "nothing was deleted");
    KERF_TRY(delete_files(self, err));
    return delete_records(self, err);
}

kerf_status kerf_cache_remove(const char *name, kerf_confirm_fn confirm, void *user, kerf_error *err) {
    if (!name || !*name) return kerf_fail(err, KERF_E_ARGUMENT, "the model's name is empty");
    const kerf_hub_options options = {.is_offline = true, .peeks = true};
    removal self = {0};
    const kerf_status status = remove_model(&self, name, confirm, user, &options, err);
    kerf_repo_free(&self.repo);
    return kerf_error_within(status, name, err);
}
