/* Opening a checkpoint by range, as if its weights were on the hub, must agree with opening the files. */
#ifndef KERF_TESTS_FUZZ_RANGES_H
#define KERF_TESTS_FUZZ_RANGES_H

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/residency.h"
#include "fuzz/fuzz.h"

static uint64_t size_on_hub(void *user, const char *path) {
    (void)user;
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? (uint64_t)info.st_size : 0;
}

static kerf_status read_from_hub(void *out, void *user, const char *path, uint64_t from, size_t size, kerf_error *err) {
    (void)user, (void)err;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    require(file >= 0 && pread(file, out, size, (off_t)from) == (ssize_t)size, "a range lies outside %s", path);
    close(file);
    return KERF_OK;
}

static void require_same_headers(const kerf_checkpoint *local, const kerf_checkpoint *remote) {
    kerf_buffer configs[2] = {0};
    kerf_json_write(&configs[0], local->config), kerf_json_write(&configs[1], remote->config);
    require(strcmp(configs[0].data, configs[1].data) == 0, "the config differs by range");
    kerf_buffer_free(&configs[0]), kerf_buffer_free(&configs[1]);
    require(local->tensor_count == remote->tensor_count, "the tensors differ by range");
    for (size_t i = 0; i < local->tensor_count; i++) {
        const kerf_tensor *a = &local->tensors[i], *b = &remote->tensors[i];
        require(strcmp(a->name, b->name) == 0 && a->type == b->type && a->bytes == b->bytes && a->rank == b->rank &&
                    memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0,
                "%s differs by range", a->name);
        if (b->bytes && kerf_tensor_need(b, NULL) == KERF_OK)
            require(memcmp(a->data, b->data, a->bytes) == 0, "the values of %s differ by range", a->name);
    }
}

static void fuzz_require_same_by_range(const char *path) {
    const kerf_remote hub = {size_on_hub, read_from_hub, NULL};
    kerf_checkpoint *local = NULL, *remote = NULL;
    kerf_error whole = {0}, ranged = {0};
    const kerf_status status = kerf_checkpoint_open(&local, path, &whole);
    require(kerf_checkpoint_open_remote(&remote, path, &hub, &ranged) == status, "whole: '%s'; by range: '%s'",
            whole.message, ranged.message);
    if (status == KERF_OK) require_same_headers(local, remote);
    kerf_checkpoint_free(local);
    kerf_checkpoint_free(remote);
}

#endif
