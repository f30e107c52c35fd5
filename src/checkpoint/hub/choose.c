/* Which of a repository's models a name means. */
#include <ctype.h>

#include "base/os/file.h"
#include "checkpoint/hub/repo.h"

/* Skips the words by which publishers name another mix of the same quantization type. */
static const char *skip_mix_marks(const char *at, const char *name) {
    static const char *const marks[] = {"UD-", "i1-"};
    for (size_t i = 0; i < KERF_COUNT(marks); i++)
        if (at > name && !isalnum((unsigned char)at[-1]) && strncasecmp(at, marks[i], strlen(marks[i])) == 0)
            return at + strlen(marks[i]);
    return at;
}

/* Whether two files hold one model in one type, and differ only in folder, parts or mix. */
static bool are_variants(const char *left, const char *right) {
    left = kerf_path_name(left), right = kerf_path_name(right);
    const char *a = left, *b = right, *a_end = a + kerf_name_part(a).stem, *b_end = b + kerf_name_part(b).stem;
    for (;; a++, b++) {
        a = skip_mix_marks(a, left), b = skip_mix_marks(b, right);
        if (a >= a_end || b >= b_end) return a >= a_end && b >= b_end;
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
    }
}

/* Orders variants: the plain mix first, then an unsplit file, then the one nearest the top folder. */
static bool is_plainer(const char *a, const char *b) {
    const kerf_part_name left = kerf_name_part(kerf_path_name(a)), right = kerf_name_part(kerf_path_name(b));
    if (left.stem != right.stem) return left.stem < right.stem;
    return left.count != right.count ? left.count < right.count : strlen(a) < strlen(b);
}

typedef struct {
    const char *best; /* NULL if nothing matched */
    bool is_ambiguous;
} gguf_match;

/* Chooses among the GGUF files (their first parts) that have `role` or a better one, and `tag` unless it is NULL.
   Their names are appended to `names`, unless that is NULL. */
static gguf_match match_gguf(kerf_buffer *names, const kerf_repo *repo, kerf_gguf_role role, const char *tag) {
    gguf_match found = {0};
    KERF_JSON_EACH(file, repo->files) {
        const char *name = file->key;
        if (!file->value || kerf_name_gguf_role(name) < role || kerf_name_part(name).number != 1) continue;
        if (tag && !kerf_name_has_word(name, tag)) continue;
        if (names) kerf_buffer_printf(names, "%s%s", found.best ? ", " : "", name);
        const bool is_rival = found.best && (!are_variants(found.best, name) || strlen(name) == strlen(found.best));
        found.is_ambiguous |= is_rival;
        if (!found.best || is_plainer(name, found.best)) found.best = name;
    }
    return found;
}

static kerf_status refuse_tag(const kerf_repo *repo, const char *tag, bool is_ambiguous, kerf_error *err) {
    kerf_buffer names = {0};
    match_gguf(&names, repo, KERF_GGUF_DOUBTFUL, is_ambiguous ? tag : NULL);
    const kerf_status status =
        names.failed ? kerf_fail_memory(err)
                     : kerf_fail(err, KERF_E_ARGUMENT, "%s file matches %s; after a colon, name one of: %s",
                                 is_ambiguous ? "more than one" : "no", tag, names.data);
    kerf_buffer_free(&names);
    return status;
}

static kerf_status choose_gguf(const char **out, const kerf_repo *repo, kerf_error *err) {
    static const char *const default_tags[] = {"Q4_K_M", "Q8_0"};
    const bool has_sure = match_gguf(NULL, repo, KERF_GGUF_MODEL, NULL).best != NULL;
    const kerf_gguf_role role = has_sure ? KERF_GGUF_MODEL : KERF_GGUF_DOUBTFUL;
    const char *tag = repo->tag;
    gguf_match found = match_gguf(NULL, repo, role, tag);
    if (!tag && found.is_ambiguous) {
        found = (gguf_match){0};
        for (size_t i = 0; i < KERF_COUNT(default_tags) && !found.best; i++)
            found = match_gguf(NULL, repo, role, tag = default_tags[i]);
        if (!found.best) tag = "Q4_K_M or Q8_0";
    }
    *out = found.best;
    return found.best && !found.is_ambiguous ? KERF_OK : refuse_tag(repo, tag, found.is_ambiguous, err);
}

static kerf_status refuse_contents(kerf_repo *repo, kerf_error *err) {
    static const char *const usual[] = {"adapter_model.safetensors", "consolidated.safetensors", "pytorch_model.bin",
                                        "pytorch_model.bin.index.json"};
    bool found = false;
    for (size_t i = 0; i < KERF_COUNT(usual) && !repo->tag; i++) KERF_TRY(kerf_repo_has(&found, repo, usual[i], err));
    kerf_other_files others = {0};
    bool has_files = false;
    KERF_JSON_EACH(file, repo->files) {
        if (file->value) kerf_other_files_add(&others, file->key);
        has_files |= file->value != NULL;
    }
    if (repo->by_name && (!has_files || repo->tag))
        return kerf_fail(err, KERF_E_NETWORK,
                         "not a local path, and not found on the hub. If this is a mirror that cannot list a GGUF "
                         "repository, give the file's whole name after a colon");
    if (repo->tag) return kerf_fail(err, KERF_E_UNSUPPORTED, "the repository has no GGUF model");
    return kerf_fail_no_model(&others, err);
}

kerf_status kerf_repo_has_adapter(bool *found, bool *is_alone, kerf_repo *repo, kerf_error *err) {
    bool has_config = false, has_pickle = false, has_model = false;
    *found = *is_alone = false;
    KERF_TRY(kerf_repo_has(&has_config, repo, KERF_ADAPTER_CONFIG, err));
    if (has_config) KERF_TRY(kerf_repo_has(found, repo, KERF_ADAPTER_WEIGHTS, err));
    if (has_config && !*found) KERF_TRY(kerf_repo_has(&has_pickle, repo, KERF_ADAPTER_PICKLE, err));
    if (!*found) return has_pickle ? kerf_fail_pickle(KERF_ADAPTER_PICKLE, err) : KERF_OK;
    KERF_TRY(kerf_repo_has(&has_model, repo, KERF_SINGLE_WEIGHTS, err));
    if (!has_model) KERF_TRY(kerf_repo_has(&has_model, repo, KERF_SHARD_INDEX, err));
    *is_alone = !has_model;
    return KERF_OK;
}

/* Any model in the repository goes before an adapter, even one that kerf cannot read. */
static kerf_status means_adapter(bool *out, kerf_repo *repo, kerf_error *err) {
    if (match_gguf(NULL, repo, KERF_GGUF_MODEL, NULL).best) return KERF_OK;
    KERF_TRY(kerf_repo_has_adapter(&(bool){false}, out, repo, err));
    *out &=
        !kerf_json_get(repo->files, "pytorch_model.bin") && !kerf_json_get(repo->files, "pytorch_model.bin.index.json");
    return KERF_OK;
}

kerf_status kerf_repo_choose(const char **file, kerf_repo *repo, kerf_error *err) {
    bool found = false;
    if (!repo->tag) {
        KERF_TRY(kerf_repo_has(&found, repo, KERF_SINGLE_WEIGHTS, err));
        if (!found) KERF_TRY(kerf_repo_has(&found, repo, KERF_SHARD_INDEX, err));
        if (!found) KERF_TRY(means_adapter(&found, repo, err));
        *file = "";
    } else if (kerf_name_ends_with(repo->tag, ".gguf")) {
        *file = repo->tag;
        KERF_JSON_EACH(entry, repo->files)
            if (!kerf_json_get(repo->files, *file) && strcasecmp(entry->key, repo->tag) == 0) *file = entry->key;
        KERF_TRY(kerf_repo_has(&found, repo, *file, err));
    }
    if (found) return KERF_OK;
    return match_gguf(NULL, repo, KERF_GGUF_DOUBTFUL, NULL).best ? choose_gguf(file, repo, err)
                                                                 : refuse_contents(repo, err);
}
