#include "base/os/host.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/os/topology.h"

enum { FILE_LIMIT = 1 << 16 };

const char *kerf_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The text of a file in /proc or /sys, to be freed; NULL if it cannot be read. */
static char *read_text(const char *folder, const char *name) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    kerf_buffer text;
    return kerf_file_read_text(&text, path, FILE_LIMIT, NULL) == KERF_OK ? text.data : NULL;
}

/* A file's first two numbers. One that is absent, or "max", is -1, as cgroup v1 itself writes "no limit". */
typedef struct {
    long long first, second;
} numbers;

static numbers read_numbers(const char *folder, const char *name) {
    char *text = read_text(folder, name), *end = text;
    const long long first = text ? strtoll(text, &end, 10) : 0;
    const numbers found = end == text ? (numbers){-1, -1} : (numbers){first, strtoll(end, NULL, 10)};
    free(text);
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
    char *groups = read_text(root, "proc/self/cgroup");
    for (char *rest = groups; rest;) apply_hierarchy(&limits, root, strsep(&rest, "\n"));
    free(groups);
    return limits;
}

uint32_t kerf_host_threads(void) {
    const kerf_affinity own = kerf_affinity_own();
    const uint32_t cpus = kerf_host_limits_of("", &own).cpus;
    kerf_topology topology;
    kerf_topology_of(&topology, &own);
    return KERF_MIN(topology.fast_cores, cpus);
}

/* Reads a line such as "MemAvailable: 7000 kB". */
static uint64_t read_bytes(const char *root, const char *file, const char *key) {
    char *text = read_text(root, file);
    const char *line = text ? strstr(text, key) : NULL;
    const uint64_t kib = line ? strtoull(line + strlen(key), NULL, 10) : 0;
    free(text);
    return kib << 10;
}

uint64_t kerf_host_available_bytes(const char *root) { return read_bytes(root, "proc/meminfo", "MemAvailable:"); }

/* getrusage's peak will not do, since a process inherits it from the one that started it. */
uint64_t kerf_host_peak_resident_bytes(void) { return read_bytes("", "proc/self/status", "VmHWM:"); }

#if defined(__x86_64__)
bool kerf_host_enable_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#elif defined(__aarch64__)
bool kerf_host_has_neon(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMD; }
bool kerf_host_has_neon_dot(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
bool kerf_host_has_i8mm(void) { return getauxval(AT_HWCAP2) & HWCAP2_I8MM; }
#endif

void kerf_host_arm_id(char *out, size_t capacity) {
    char *text = read_text("/sys/devices/system/cpu/cpu0", "regs/identification/midr_el1");
    snprintf(out, capacity, "%.*s", text ? (int)strcspn(text, "\n") : 0, text ? text : "");
    free(text);
}

unsigned long kerf_host_pci_id(const char *address) {
    char folder[96];
    snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%s", address);
    for (char *c = folder; *c; c++)
        if (*c >= 'A' && *c <= 'F') *c += 'a' - 'A';
    char *text = read_text(folder, "device");
    const unsigned long id = text ? strtoul(text, NULL, 16) : 0;
    free(text);
    return id;
}
