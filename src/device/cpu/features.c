#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/os/host.h"
#include "device/cpu/features.h"
#include "device/device.h"

#if defined(__x86_64__)
#include <cpuid.h>
#define ARCHITECTURE "x86-64"
#define LACK "lacks AVX2, FMA or F16C (a virtual machine may need its CPU model set to 'host')"

static uint32_t detect(void) {
    /* Not every compiler's __builtin_cpu_supports knows these. */
    unsigned a = 0, b = 0, c = 0, d = 0;
    const bool f16c = __get_cpuid(1, &a, &b, &c, &d) && c >> 29 & 1;
    enum { AMX = 1 << 22 | 1 << 24 | 1 << 25 }; /* bf16, tiles and int8 */
    const bool amx = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & AMX) == AMX;
    const bool avx_vnni = __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;

    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !f16c) return 0;
    uint32_t features = KERF_CPU_AVX2 | (avx_vnni ? KERF_CPU_AVX2_VNNI : 0);
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512dq"))
        return features;
    features |= KERF_CPU_AVX512 | (__builtin_cpu_supports("avx512bf16") ? KERF_CPU_AVX512_BF16 : 0);
    if (!__builtin_cpu_supports("avx512vnni")) return features;
    return features | KERF_CPU_AVX512_VNNI | (amx && kerf_host_enable_amx() ? KERF_CPU_AMX : 0);
}

static void describe(kerf_identity *out) {
    unsigned words[13] = {0}, vendor = 0, signature = 0, unused = 0;
    for (size_t i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + i, &words[4 * i], &words[4 * i + 1], &words[4 * i + 2], &words[4 * i + 3]);
    const char *brand = (const char *)words + strspn((const char *)words, " ");
    size_t size = strlen(brand);
    while (size && brand[size - 1] == ' ') size--;
    snprintf(out->name, sizeof out->name, "%.*s", (int)size, brand);
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    snprintf(out->part, sizeof out->part, "%08x:%08x", vendor, signature & ~15U); /* family and model, not stepping */
}
#else
#if defined(__aarch64__)
#define ARCHITECTURE "aarch64"
#define LACK "lacks NEON"
static uint32_t detect(void) {
    if (!kerf_host_has_neon()) return 0;
    if (!kerf_host_has_neon_dot()) return KERF_CPU_NEON;
    return KERF_CPU_NEON | KERF_CPU_NEON_DOT | (kerf_host_has_i8mm() ? KERF_CPU_NEON_I8MM : 0);
}
#else
#define ARCHITECTURE "other"
#define LACK "is neither x86-64 nor 64-bit Arm"
static uint32_t detect(void) { return 0; }
#endif

static void describe(kerf_identity *out) {
    kerf_host_arm_id(out->part, sizeof out->part);
    snprintf(out->name, sizeof out->name, ARCHITECTURE " processor %s", out->part);
}
#endif

/* By rising ability. */
static const struct {
    const char *name;
    uint32_t needs, allows;
} isas[] = {
    {"portable", 0, 0},
    {"neon", KERF_CPU_NEON, KERF_CPU_NEON | KERF_CPU_NEON_DOT | KERF_CPU_NEON_I8MM},
    {"avx2", KERF_CPU_AVX2, KERF_CPU_AVX2 | KERF_CPU_AVX2_VNNI},
    {"avx512", KERF_CPU_AVX512, UINT32_MAX},
};

static size_t isas_within(const char *out[KERF_ISA_LIMIT], uint32_t features) {
    size_t count = 0;
    for (size_t i = 0; i < KERF_COUNT(isas); i++)
        if ((features & isas[i].needs) == isas[i].needs) out[count++] = isas[i].name;
    return count;
}

size_t kerf_device_isas(const char *out[KERF_ISA_LIMIT]) { return isas_within(out, detect()); }

static const char *highest_isa(uint32_t features) {
    const char *names[KERF_ISA_LIMIT] = {0};
    return names[isas_within(names, features) - 1];
}

kerf_status kerf_cpu_features(uint32_t *out, const char *isa, kerf_error *err) {
    *out = detect();
    if (!isa) return KERF_OK;
    for (size_t i = 0; i < KERF_COUNT(isas); i++) {
        if (strcasecmp(isa, isas[i].name) != 0) continue;
        if ((*out & isas[i].needs) != isas[i].needs)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "isa: this processor lacks %s; its highest is %s", isas[i].name,
                             highest_isa(*out));
        *out &= isas[i].allows;
        return KERF_OK;
    }
    return kerf_fail(err, KERF_E_ARGUMENT, "isa: '%s' is not portable, avx2, avx512 or neon", isa);
}

const char *kerf_cpu_warning(uint32_t features) {
    return features ? NULL
                    : "this processor " LACK ", so kerf runs its scalar kernels, which are 25 to 100 times slower";
}

void kerf_cpu_identify(kerf_identity *out, kerf_topology *topology, uint32_t features) {
    const kerf_affinity own = kerf_affinity_own();
    kerf_topology_of(topology, &own);
    *out = (kerf_identity){.backend = KERF_BACKEND_CPU, .cores = topology->cores};
    snprintf(out->fingerprint, sizeof out->fingerprint, "cpu_" ARCHITECTURE "_%s", highest_isa(features));
    describe(out);
}
