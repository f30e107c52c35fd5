#include "base/os/module.h"

#include <stdio.h>

#include "base/os/file.h"
#include "base/os/library.h"

static bool is_near(char path[PATH_MAX], const char *file, const char *neighbour, const char *place) {
    const char *name = neighbour ? strrchr(neighbour, '/') : NULL;
    return name && snprintf(path, PATH_MAX, "%.*s/%s%s", (int)(name - neighbour), neighbour, place, file) < PATH_MAX &&
           kerf_is_file(path);
}

void *kerf_module_open(const char *file) {
    char program[PATH_MAX], path[PATH_MAX];
    kerf_program_path(program);
    const bool is_found = is_near(path, file, program, "") || is_near(path, file, program, "../lib/") ||
                          is_near(path, file, program, "../" KERF_LIBRARY_FOLDER "/") ||
                          is_near(path, file, kerf_library_path(KERF_LIBRARY_FOLDER), "");
    return dlopen(is_found ? path : file, RTLD_NOW | RTLD_LOCAL);
}
