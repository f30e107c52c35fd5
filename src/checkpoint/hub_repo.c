/* A repository's name, the settings that the environment gives, and requests on its behalf. */
#include "checkpoint/hub_repo.h"

#include <ctype.h>

#include "base/environment.h"
#include "base/file.h"
#include "checkpoint/names.h"

enum { NAME_LIMIT = 96, TOKEN_LIMIT = 8192 };

/* The size of the owner's or repository's name that `text` starts with; 0 if there is none. */
static size_t name_size(const char *text) {
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || (text[size] && strchr("._-", text[size]))) size++;
    const bool sound = *text != '.' && *text != '-' && !memmem(text, size, "--", 2) && !memmem(text, size, "..", 2);
    return sound && size <= NAME_LIMIT ? size : 0;
}

static kerf_status parse_name(kerf_repo *repo, const char *model, kerf_error *err) {
    const size_t owner = name_size(model), name = owner && model[owner] == '/' ? name_size(model + owner + 1) : 0;
    const char *rest = name ? model + owner + 1 + name : model;
    const bool meant_as_file = !*rest && (kerf_name_ends_with(model, ".gguf") || kerf_name_ends_with(model, ".json"));
    const char *owner_name = kerf_arena_text(&repo->arena, model, owner);
    repo->id = kerf_arena_text(&repo->arena, model, (size_t)(rest - model));
    if (!owner_name || !repo->id) return kerf_fail_memory(err);
    if (!name || (*rest && (*rest != ':' || !rest[1])) || (meant_as_file && kerf_is_folder(owner_name)))
        return kerf_fail(err, KERF_E_IO, "%s: no such file or folder (a hub name is owner/name or owner/name:QUANT)",
                         model);
    repo->tag = *rest ? rest + 1 : NULL;
    return KERF_OK;
}

/* The path in a variable, with a leading ~ expanded, or else `parent`/`child`. NULL if there is neither. */
static const char *path_setting(kerf_arena *arena, const char *name, const char *parent, const char *child) {
    const char *value = kerf_environment(name), *home = kerf_environment("HOME");
    if (!value) return parent ? kerf_arena_printf(arena, "%s/%s", parent, child) : NULL;
    const bool in_home = home && value[0] == '~' && (!value[1] || value[1] == '/');
    return kerf_arena_printf(arena, "%s%s", in_home ? home : "", value + in_home);
}

static bool is_on(const char *value) {
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; value && i < KERF_COUNT(spellings); i++)
        if (strcasecmp(value, spellings[i]) == 0) return true;
    return false;
}

kerf_status kerf_repo_open(kerf_repo *repo, const char *model, const kerf_observer *observer, kerf_error *err) {
    kerf_arena *arena = &repo->arena;
    repo->observer = observer;
    KERF_TRY(parse_name(repo, model, err));
    repo->offline = is_on(kerf_environment("HF_HUB_OFFLINE"));
    const char *caches = path_setting(arena, "XDG_CACHE_HOME", kerf_environment("HOME"), ".cache");
    repo->home = path_setting(arena, "HF_HOME", caches, "huggingface");
    const char *cache = path_setting(arena, "HF_HUB_CACHE", repo->home, "hub");
    if (!cache) return kerf_fail(err, KERF_E_IO, "%s: there is no folder for the cache: set HF_HOME", model);

    const char *endpoint = kerf_environment("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    size_t size = strlen(endpoint);
    while (size && endpoint[size - 1] == '/') size--;
    repo->endpoint = kerf_arena_text(arena, endpoint, size);
    const int owner = (int)strcspn(repo->id, "/");
    repo->folder = kerf_arena_printf(arena, "%s/models--%.*s--%s", cache, owner, repo->id, repo->id + owner + 1);
    repo->locks = repo->folder ? kerf_arena_printf(arena, "%s/.locks/%s", cache, basename(repo->folder)) : NULL;
    return repo->endpoint && repo->locks ? KERF_OK : kerf_fail_memory(err);
}

void kerf_repo_free(kerf_repo *repo) {
    kerf_http_free(repo->http);
    kerf_json_doc_free(&repo->json);
    kerf_arena_free(&repo->arena);
}

const char *kerf_repo_path(kerf_repo *repo, const char *name) {
    return kerf_arena_printf(&repo->arena, "%s/snapshots/%s%s%s", repo->folder, repo->commit, *name ? "/" : "", name);
}

static kerf_status connect_with(kerf_repo *repo, const char *text, const char *source, kerf_error *err) {
    const char *const spaces = " \t\r\n", *start = text + strspn(text, spaces);
    size_t size = 0;
    while (isgraph((unsigned char)start[size])) size++;
    if (start[size + strspn(start + size, spaces)])
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: a token is one word of printable ASCII", source);
    const char *token = kerf_arena_text(&repo->arena, start, size);
    if (!token) return kerf_fail_memory(err);
    repo->has_token = size > 0;
    return kerf_http_open(&repo->http, size ? token : NULL, err);
}

static kerf_status connect_to_hub(kerf_repo *repo, kerf_error *err) {
    if (repo->offline)
        return kerf_fail(err, KERF_E_NETWORK, "not a local path, not in the cache, and HF_HUB_OFFLINE is set");
    if (strncasecmp(repo->endpoint, "https://", 8) != 0 && strncasecmp(repo->endpoint, "http://", 7) != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "HF_ENDPOINT must start with https:// or http://");
    if (kerf_environment("HF_TOKEN")) return connect_with(repo, kerf_environment("HF_TOKEN"), "HF_TOKEN", err);
    const char *path = path_setting(&repo->arena, "HF_TOKEN_PATH", repo->home, "token");
    if (!path || !kerf_is_file(path)) return kerf_http_open(&repo->http, NULL, err);
    kerf_buffer text;
    KERF_TRY(kerf_file_read_text(&text, path, TOKEN_LIMIT, err));
    const kerf_status status = connect_with(repo, text.data, path, err);
    kerf_buffer_free(&text);
    return status;
}

/* To a caller with no rights, the hub gives one answer for what is missing, private or gated. */
kerf_status kerf_repo_refused(const kerf_repo *repo, long code, kerf_error *err) {
    if (code == 404) return kerf_fail(err, KERF_E_NETWORK, "not a local path, and not found on the hub (HTTP 404)");
    return kerf_fail(
        err, KERF_E_NETWORK,
        "not a local path, and the hub refused access (HTTP %ld). Check the name. If the model is gated or "
        "private, ask for access at %s/%s and %s",
        code, repo->endpoint, repo->id, repo->has_token ? "check that your token is valid" : "set HF_TOKEN");
}

kerf_status kerf_repo_get(kerf_repo *repo, kerf_http_request *request, kerf_error *err) {
    if (!request->url) return kerf_fail_memory(err);
    if (!repo->http) KERF_TRY(connect_to_hub(repo, err));
    const kerf_status status = kerf_http_get(repo->http, request, err);
    const bool refused = request->code == 401 || request->code == 403 || request->code == 404;
    return status == KERF_E_NETWORK && refused ? kerf_repo_refused(repo, request->code, err) : status;
}
