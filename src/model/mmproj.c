#include "model/mmproj.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/names.h"
#include "circuit/builder/circuit.h"

static kerf_status check_fits(const kerf_checkpoint *mmproj, const kerf_checkpoint *model, kerf_error *err) {
    char key[128];
    const char *architecture = kerf_circuit_architecture(model);
    snprintf(key, sizeof key, "%s.embedding_length", architecture ? architecture : "");
    const kerf_json *given = kerf_json_get(mmproj->config, "clip.vision.projection_dim");
    const int64_t width = kerf_json_int64(kerf_json_get(model->config, key));
    if (mmproj->format != KERF_CHECKPOINT_GGUF || !given)
        return kerf_fail(err, KERF_E_FORMAT, "%s holds no vision tower", mmproj->path);
    if (kerf_json_int64(given) == width) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s is for a model of the width %jd, and this one has %jd", mmproj->path,
                     (intmax_t)kerf_json_int64(given), (intmax_t)width);
}

static kerf_status open_fitting(kerf_checkpoint **out, const kerf_checkpoint *model, const char *path,
                                kerf_error *err) {
    KERF_TRY(kerf_checkpoint_open(out, path, err));
    const kerf_status status = check_fits(*out, model, err);
    if (status != KERF_OK) kerf_checkpoint_free(*out), *out = NULL;
    return status;
}

/* Writes the path of the folder's best file for the model; "" if it has none. */
static kerf_status find_in(char out[PATH_MAX], const char *folder, const char *model, kerf_error *err) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    uint32_t best = 0;
    *out = 0;
    if (count < 0) return errno == ENOMEM ? kerf_fail_memory(err) : KERF_OK;
    for (int i = 0; i < count; i++) {
        const uint32_t rank = kerf_name_mmproj_rank(entries[i]->d_name, model);
        if (rank > best && snprintf(out, PATH_MAX, "%s/%s", folder, entries[i]->d_name) < PATH_MAX) best = rank;
        free(entries[i]);
    }
    free((void *)entries);
    return KERF_OK;
}

/* A repository may keep each type in a folder of its own, and the mmproj at its top. */
static kerf_status find_beside(char out[PATH_MAX], const char *model, kerf_error *err) {
    char folder[PATH_MAX];
    const size_t size = (size_t)(kerf_path_name(model) - model);
    snprintf(folder, sizeof folder, "%.*s", size > 1 ? (int)size - 1 : 1, size ? model : ".");
    KERF_TRY(find_in(out, folder, model, err));
    char *slash = strrchr(folder, '/');
    if (*out || !slash) return KERF_OK;
    *slash = 0;
    return kerf_name_is_hash(kerf_path_name(folder)) ? find_in(out, folder, model, err) : KERF_OK;
}

kerf_status kerf_mmproj_open(kerf_checkpoint **out, const kerf_checkpoint *model, const char *given,
                             const kerf_observer *observer, kerf_error *err) {
    *out = NULL;
    if (given && strcmp(given, "none") == 0) return KERF_OK;
    if (model->format != KERF_CHECKPOINT_GGUF)
        return given ? kerf_fail(err, KERF_E_ARGUMENT, "mmproj: only a GGUF model takes one") : KERF_OK;
    if (given) return open_fitting(out, model, given, err);
    char path[PATH_MAX];
    KERF_TRY(find_beside(path, model->path, err));
    kerf_error why = {0};
    const kerf_status status = *path ? open_fitting(out, model, path, &why) : KERF_OK;
    if (status == KERF_E_MEMORY) return kerf_fail_again(err, &why);
    if (status != KERF_OK) kerf_log(observer, KERF_LOG_WARNING, "text only: %s", why.message);
    return KERF_OK;
}
