#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/os/host.h"

enum { FILE_LIMIT = 1 << 16 };

/* A file's first two numbers. One that is absent, or "max", is -1, as cgroup v1 itself writes "no limit". */
typedef struct {
    long long first, second;
} numbers;

static numbers read_numbers(const char *folder, const char *name) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    numbers found = {-1, -1};
    kerf_buffer text;
    if (kerf_file_read_text(&text, path, FILE_LIMIT, NULL) != KERF_OK) return found;
    char *end = NULL;
    const long long first = strtoll(text.data, &end, 10);
    if (end != text.data) found = (numbers){first, strtoll(end, NULL, 10)};
    kerf_buffer_free(&text);
    return found;
}

static void apply_group(kerf_host_limits *limits, const char *folder) {
    numbers quota = read_numbers(folder, "cpu.max");
    if (quota.first < 0)
        quota =
            (numbers){read_numbers(folder, "cpu.cfs_quota_us").first, read_numbers(folder, "cpu.cfs_period_us").first};
    if (quota.first > 0 && quota.second > 0)
        limits->cpus = (uint32_t)KERF_MIN(limits->cpus, KERF_MAX(quota.first / quota.second, 1));
    /* Past memory.high a process lives, but the kernel throttles it. */
    static const char *const caps[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    for (size_t i = 0; i < KERF_COUNT(caps); i++) {
        const long long memory = read_numbers(folder, caps[i]).first;
        if (memory > 0) limits->memory_bytes = KERF_MIN(limits->memory_bytes, (uint64_t)memory);
    }
}

/* A line is "id:controllers:path". The limits of every ancestor of the process's cgroup apply to it too. */
static void apply_hierarchy(kerf_host_limits *limits, const char *root, char *line) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line) return;
    char folder[PATH_MAX];
    const int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, *controllers ? "/" : "", controllers);
    if (top < 0 || top >= PATH_MAX) return;
    snprintf(folder + top, sizeof folder - (size_t)top, "%s", strcmp(line, "/") == 0 ? "" : line);
    for (char *end = folder + strlen(folder); end; end = strrchr(folder + top, '/')) {
        *end = 0;
        apply_group(limits, folder);
    }
}

kerf_host_limits kerf_host_limits_of(const char *root, const kerf_affinity *affinity) {
    const kerf_affinity cpus = affinity ? *affinity : kerf_affinity_own();
    kerf_host_limits limits = {
        .cpus = kerf_affinity_count(&cpus),
        .memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    kerf_buffer groups;
    if (kerf_file_read_text(&groups, path, FILE_LIMIT, NULL) == KERF_OK)
        for (char *rest = groups.data; rest;) apply_hierarchy(&limits, root, strsep(&rest, "\n"));
    kerf_buffer_free(&groups);
    return limits;
}

uint32_t kerf_host_threads(void) {
    const kerf_affinity own = kerf_affinity_own();
    const uint32_t cores = kerf_affinity_cores(&own), cpus = kerf_host_limits_of("", &own).cpus;
    return KERF_MIN(cores, cpus);
}

/* Reads a line such as "MemAvailable: 7000 kB". */
static uint64_t read_bytes(const char *root, const char *file, const char *key) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/%s", root, file);
    kerf_buffer text;
    if (kerf_file_read_text(&text, path, FILE_LIMIT, NULL) != KERF_OK) return 0;
    const char *line = strstr(text.data, key);
    const uint64_t kib = line ? strtoull(line + strlen(key), NULL, 10) : 0;
    kerf_buffer_free(&text);
    return kib << 10;
}

uint64_t kerf_host_available_bytes(const char *root) { return read_bytes(root, "meminfo", "MemAvailable:"); }

/* getrusage's peak will not do, since a process inherits it from the one that started it. */
uint64_t kerf_host_peak_resident_bytes(void) { return read_bytes("", "self/status", "VmHWM:"); }
