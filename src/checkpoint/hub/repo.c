/* A repository's name, the settings that the environment gives, and its paths in the cache. */
#include "checkpoint/hub/repo.h"

#include <ctype.h>
#include <stdio.h>

#include "base/os/file.h"
#include "base/os/host.h"

enum { NAME_LIMIT = 96 };

/* The size of the owner's or repository's name that `text` starts with; 0 if there is none. */
static size_t name_size(const char *text) {
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || (text[size] && strchr("._-", text[size]))) size++;
    const bool sound = *text != '.' && *text != '-' && !memmem(text, size, "--", 2) && !memmem(text, size, "..", 2);
    return sound && size <= NAME_LIMIT ? size : 0;
}

static const char *skip_host(const char *model) {
    static const char *const hosts[] = {"hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"};
    for (size_t i = 0; i < KERF_COUNT(hosts); i++)
        if (kerf_starts_with(model, hosts[i])) return model + strlen(hosts[i]);
    return model;
}

static kerf_status refuse_name(const char *model, kerf_error *err) {
    return kerf_fail(err, KERF_E_IO, "%s: no such file or folder (a hub name is owner/name[@REVISION][:QUANT])", model);
}

/* The address of a model's page may end in a slash, or in the /tree/REVISION that lists its files. */
static kerf_status read_page(const char **rest, kerf_repo *repo, kerf_error *err) {
    if (kerf_starts_with(*rest, "/tree/")) {
        const char *revision = *rest + strlen("/tree/");
        *rest = revision + strcspn(revision, "/:?#%");
        repo->revision = kerf_arena_text(&repo->arena, revision, (size_t)(*rest - revision));
        if (!repo->revision) return kerf_fail_memory(err);
    }
    *rest += strcmp(*rest, "/") == 0;
    return KERF_OK;
}

static kerf_status parse_name(kerf_repo *repo, const char *model, kerf_error *err) {
    const char *start = skip_host(model);
    const size_t first = name_size(start), second = first && start[first] == '/' ? name_size(start + first + 1) : 0;
    const char *rest = start + first + (second ? 1 + second : 0), *owner = kerf_arena_text(&repo->arena, start, first);
    repo->id = kerf_arena_text(&repo->arena, start, (size_t)(rest - start));
    if (!owner || !repo->id) return kerf_fail_memory(err);
    const bool meant_as_file = !*rest && (kerf_name_ends_with(model, ".gguf") || kerf_name_ends_with(model, ".json"));
    if (!first || (meant_as_file && start == model && kerf_is_folder(owner))) return refuse_name(model, err);
    if (start != model) KERF_TRY(read_page(&rest, repo, err));
    while (*rest) {
        const char **part = *rest == '@' ? &repo->revision : *rest == ':' ? &repo->tag : NULL;
        const size_t size = strcspn(++rest, "@:");
        if (!part || *part || !size) return refuse_name(model, err);
        *part = kerf_arena_text(&repo->arena, rest, size);
        if (!*part) return kerf_fail_memory(err);
        rest += size;
    }
    if (!repo->revision) repo->revision = "main";
    return kerf_name_stays_inside(repo->revision) ? KERF_OK : refuse_name(model, err);
}

/* The path in a variable, with a leading ~ expanded, or else `parent`/`child`. NULL if there is neither. */
static kerf_status path_setting(const char **out, kerf_arena *arena, const char *name, const char *parent,
                                const char *child, kerf_error *err) {
    const char *value = kerf_environment(name), *home = kerf_environment("HOME");
    *out = NULL;
    if (!value && !parent) return KERF_OK;
    const bool in_home = value && home && value[0] == '~' && (!value[1] || value[1] == '/');
    *out = value ? kerf_arena_printf(arena, "%s%s", in_home ? home : "", value + in_home)
                 : kerf_arena_printf(arena, "%s/%s", parent, child);
    return *out ? KERF_OK : kerf_fail_memory(err);
}

static bool is_on(const char *name) {
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    const char *value = kerf_environment(name);
    for (size_t i = 0; value && i < KERF_COUNT(spellings); i++)
        if (strcasecmp(value, spellings[i]) == 0) return true;
    return false;
}

static const char *either_variable(const char *name, const char *older) {
    return kerf_environment(name) ? name : older;
}

/* A mirror's address may hold a password, which is kept apart because messages quote the address. */
static bool read_endpoint(kerf_repo *repo) {
    const char *url = kerf_environment("HF_ENDPOINT");
    if (!url) url = "https://huggingface.co";
    const char *slashes = strstr(url, "://"), *start = slashes ? slashes + 3 : url;
    const char *host = start + strcspn(start, "/");
    while (host > start && host[-1] != '@') host--;
    size_t size = strlen(host);
    while (size && host[size - 1] == '/') size--;
    repo->endpoint = kerf_arena_printf(&repo->arena, "%.*s%.*s", (int)(start - url), url, (int)size, host);
    repo->login = host > start ? kerf_arena_text(&repo->arena, start, (size_t)(host - start)) : NULL;
    return repo->endpoint && (host == start || repo->login);
}

static kerf_status find_home(const char **out, kerf_arena *arena, kerf_error *err) {
    const char *caches;
    KERF_TRY(path_setting(&caches, arena, "XDG_CACHE_HOME", kerf_environment("HOME"), ".cache", err));
    return path_setting(out, arena, "HF_HOME", caches, "huggingface", err);
}

kerf_status kerf_hub_find_cache(const char **out, kerf_arena *arena, kerf_error *err) {
    const char *home;
    KERF_TRY(find_home(&home, arena, err));
    return path_setting(out, arena, either_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub", err);
}

kerf_status kerf_repo_open(kerf_repo *repo, const char *model, const kerf_hub_options *options, kerf_error *err) {
    kerf_arena *arena = &repo->arena;
    repo->options = options;
    KERF_TRY(parse_name(repo, model, err));
    repo->offline = options->is_offline || is_on(either_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) repo->token = KERF_TOKEN_WITHHELD;
    const char *home, *cache;
    KERF_TRY(find_home(&home, arena, err));
    KERF_TRY(kerf_hub_find_cache(&cache, arena, err));
    KERF_TRY(path_setting(&repo->token_path, arena, "HF_TOKEN_PATH", home, "token", err));
    /* One word is far more often a mistyped path than one of the hub's few names that have no owner. */
    const char *slash = strchr(repo->id, '/');
    const bool must_be_cached = !slash && skip_host(model) == model;
    if (!cache && must_be_cached) return refuse_name(model, err);
    if (!cache) return kerf_fail(err, KERF_E_IO, "%s: there is no folder for the cache: set HF_HOME", model);

    repo->folder = kerf_arena_printf(arena, "%s/models--%.*s%s%s", cache, (int)strcspn(repo->id, "/"), repo->id,
                                     slash ? "--" : "", slash ? slash + 1 : "");
    repo->locks = repo->folder ? kerf_arena_printf(arena, "%s/.locks/%s", cache, kerf_path_name(repo->folder)) : NULL;
    if (!read_endpoint(repo) || !repo->locks) return kerf_fail_memory(err);
    return must_be_cached && !kerf_is_folder(repo->folder) ? refuse_name(model, err) : KERF_OK;
}

void kerf_repo_free(kerf_repo *repo) {
    kerf_http_free(repo->http);
    kerf_json_doc_free(&repo->json);
    kerf_arena_free(&repo->arena);
}

const char *kerf_repo_path(kerf_repo *repo, const char *name) {
    return kerf_arena_printf(&repo->arena, "%s/snapshots/%s%s%s", repo->folder, repo->commit, *name ? "/" : "", name);
}

const char *kerf_repo_escape(kerf_repo *repo, const char *text, const char *kept) {
    char *escaped = KERF_ARENA_NEW(&repo->arena, char, 3 * strlen(text) + 1), *out = escaped;
    for (const unsigned char *at = (const unsigned char *)text; escaped && *at; at++) {
        if (*at < 128 && (isalnum(*at) || strchr(kept, *at)))
            *out++ = (char)*at;
        else
            out += snprintf(out, 4, "%%%02X", *at);
    }
    return escaped;
}

kerf_status kerf_repo_make_parent(kerf_repo *repo, const char *path, kerf_error *err) {
    const char *parent = path ? kerf_arena_text(&repo->arena, path, (size_t)(strrchr(path, '/') - path)) : NULL;
    return parent ? kerf_make_folders(parent, err) : kerf_fail_memory(err);
}

kerf_status kerf_repo_write(kerf_repo *repo, const char *path, const void *bytes, size_t size, kerf_error *err) {
    KERF_TRY(kerf_repo_make_parent(repo, path, err));
    return kerf_file_write(path, bytes, size, err);
}
