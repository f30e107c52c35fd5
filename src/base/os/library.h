/* Shared libraries that kerf opens with dlopen. None is ever closed, since several leave exit handlers behind. */
#ifndef KERF_BASE_OS_LIBRARY_H
#define KERF_BASE_OS_LIBRARY_H

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

/* A library's file name, from literals: ("curl", ".4") gives "libcurl.so.4". The version may be "". */
#define KERF_LIBRARY_FILE(name, version) "lib" name ".so" version

/* Sets the function pointer at `pointer` to the library's symbol. False if there is none. */
static inline bool kerf_library_find(void *pointer, void *library, const char *symbol) {
    void *address = dlsym(library, symbol);
    memcpy(pointer, (const void *)&address, sizeof address);
    return address;
}
#define KERF_LIBRARY_FIND(pointer, library, symbol) kerf_library_find((void *)&(pointer), library, symbol)

/* The path of the library or program that holds an address, or NULL. */
static inline const char *kerf_library_path(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fname : NULL;
}

/* The running program's file, or "" if the system does not say. */
static inline void kerf_program_path(char path[PATH_MAX]) {
    const ssize_t size = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[size < 0 ? 0 : size] = '\0';
}

#endif
