#include <limits.h>
#include <stdarg.h>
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

/* A line is "id:controllers:path". A limit on any group above the process's own binds it too. */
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

/* A core is known by the first of its logical CPUs. */
static uint32_t count_cores(const char *root, const cpu_set_t *mask) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, mask)) continue;
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%zu/topology", root, cpu);
        const long long first = read_numbers(folder, "thread_siblings_list").first;
        CPU_SET(first < 0 ? cpu : (size_t)first, &cores);
    }
    return (uint32_t)CPU_COUNT(&cores);
}

kerf_host_limits kerf_host_limits_of(const char *root, const cpu_set_t *mask) {
    cpu_set_t own;
    if (!mask && sched_getaffinity(0, sizeof own, &own) != 0) memset(&own, 0xff, sizeof own); /* too many to list */
    if (!mask) mask = &own;
    kerf_host_limits limits = {
        .cores = count_cores(root, mask),
        .cpus = (uint32_t)CPU_COUNT(mask),
        .memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    kerf_buffer groups;
    if (kerf_file_read_text(&groups, path, FILE_LIMIT, NULL) == KERF_OK)
        for (char *rest = groups.data; rest;) apply_hierarchy(&limits, root, strsep(&rest, "\n"));
    kerf_buffer_free(&groups);
    limits.threads = KERF_MIN(limits.cores, limits.cpus);
    return limits;
}

uint64_t kerf_host_available_bytes(const char *root) {
    static const char key[] = "MemAvailable:";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/meminfo", root);
    kerf_buffer text;
    if (kerf_file_read_text(&text, path, FILE_LIMIT, NULL) != KERF_OK) return 0;
    const char *line = strstr(text.data, key);
    const uint64_t kib = line ? strtoull(line + strlen(key), NULL, 10) : 0;
    kerf_buffer_free(&text);
    return kib << 10;
}
