/* Names devices, and finds and opens them by name. */
#include "device/registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define ADDRESS(name) &kerf_##name##_backend,
static const kerf_backend_entry *const backends[] = {KERF_BACKENDS(ADDRESS)};

enum { CPU, FIRST_GPU };

const char *kerf_backend_name(kerf_backend backend) {
    for (size_t b = 0; b < KERF_COUNT(backends); b++)
        if (backends[b]->id == backend) return backends[b]->name;
    return "";
}

size_t kerf_identity_print(char *out, size_t capacity, const kerf_identity *identity) {
    if (identity->backend == KERF_BACKEND_NONE) return (size_t)snprintf(out, capacity, "no device");
    const bool card = identity->physical.present && *identity->physical.pci_address;
    char cores[24] = "";
    if (identity->cores) snprintf(cores, sizeof cores, ", %u cores", identity->cores);
    return (size_t)snprintf(out, capacity, "%s:%u %s (%s%s%s%s)", kerf_backend_name(identity->backend), identity->index,
                            identity->name, identity->fingerprint, cores, card ? ", " : "",
                            card ? identity->physical.pci_address : "");
}

size_t kerf_pick_print(char *out, size_t capacity, kerf_pick pick) {
    return (size_t)snprintf(out, capacity, "%s:%u %s@%016" PRIx64, kerf_backend_name(pick.backend), pick.device_index,
                            pick.kernel_source ? pick.kernel_source : "", pick.kernel_revision_hash);
}

size_t kerf_devices(kerf_identity *out, size_t capacity) {
    size_t count = 0;
    for (size_t b = 0; b < KERF_COUNT(backends); b++)
        count += count < capacity ? backends[b]->list(out + count, capacity - count) : backends[b]->list(NULL, 0);
    return count;
}

bool kerf_device_is_auto(const char *name) {
    return !name || strcasecmp(name, "auto") == 0 || strcasecmp(name, "measured") == 0;
}

static const char *const arithmetics[] = {"auto", "universal", "native"};

kerf_status kerf_arithmetic_find(kerf_arithmetic_choice *out, const char *name, kerf_error *err) {
    for (size_t i = 0; i < KERF_COUNT(arithmetics); i++) {
        *out = (kerf_arithmetic_choice)i;
        if (!name || strcasecmp(name, arithmetics[i]) == 0) return KERF_OK;
    }
    return kerf_fail(err, KERF_E_ARGUMENT, "arithmetic is '%s', not auto, universal or native", name);
}

static bool has_arithmetic(const kerf_backend_entry *backend, kerf_arithmetic_choice wanted) {
    return wanted != KERF_ARITHMETIC_NATIVE || backend->has_native;
}

static size_t count_for_auto(const kerf_backend_entry *backend, kerf_arithmetic_choice wanted) {
    if (!has_arithmetic(backend, wanted)) return 0;
    return backend->count_for_auto ? backend->count_for_auto() : backend->list(NULL, 0);
}

static kerf_status open_in(kerf_device **out, const kerf_backend_entry *backend, const kerf_device_options *options,
                           kerf_error *err) {
    if (has_arithmetic(backend, options->arithmetic)) return backend->open(out, options, err);
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "arithmetic: the device %s has only the universal arithmetic, not the native one", backend->name);
}

bool kerf_gpu_for_turn(char *out, size_t capacity, const char *name, kerf_arithmetic_choice arithmetic, size_t turn) {
    for (size_t b = FIRST_GPU; b < KERF_COUNT(backends); b++) {
        const size_t cards = kerf_device_is_auto(name)                  ? count_for_auto(backends[b], arithmetic)
                             : strcasecmp(name, backends[b]->name) == 0 ? backends[b]->list(NULL, 0)
                                                                        : 0;
        if (cards > 0) return snprintf(out, capacity, "%s:%zu", backends[b]->name, turn % cards) > 0;
    }
    return false;
}

/* A card that opens with a warning is slow, and so is left out. */
static kerf_status open_card(kerf_device **out, const kerf_backend_entry *backend, size_t index,
                             kerf_device_options options, kerf_error *err) {
    char name[32];
    snprintf(name, sizeof name, "%s:%zu", backend->name, index);
    options.name = name;
    KERF_TRY(backend->open(out, &options, err));
    if (!(*out)->warning) return KERF_OK;
    kerf_error_set(err, KERF_E_UNSUPPORTED, "%s: %s", name, (*out)->warning);
    (*out)->ops->close(*out);
    *out = NULL;
    return KERF_E_UNSUPPORTED;
}

/* The cards are of one backend, so none is there twice. The first backend is asked for a card even if it has none, so
   that it says why; a later one's cards outweigh that reason. A card that is another process's, or full, is not
   reached through a later backend instead. */
uint32_t kerf_gpus_open(kerf_device **out, uint32_t capacity, const kerf_device_options *options, kerf_error *why) {
    uint32_t count = 0;
    for (size_t b = FIRST_GPU; b < KERF_COUNT(backends) && count == 0; b++) {
        const size_t cards = count_for_auto(backends[b], options->arithmetic);
        if (cards > 0 && why->status == KERF_E_IO) *why = (kerf_error){0};
        for (size_t i = 0; i < KERF_MAX(cards, b == FIRST_GPU) && count < capacity; i++) {
            kerf_error later = {0};
            count += open_card(&out[count], backends[b], i, *options, why->status == KERF_OK ? why : &later) == KERF_OK;
        }
        if (cards > 0 && why->status == KERF_E_IO) why->status = KERF_E_UNSUPPORTED; /* such as for a compiler */
        if (cards > 0 && (why->status == KERF_E_DEVICE || why->status == KERF_E_MEMORY)) break;
    }
    return count;
}

/* Most machines have no GPU driver, so its absence is logged only as a detail. */
static kerf_status open_any(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    kerf_error why = {0};
    if (kerf_gpus_open(out, 1, options, &why) > 0) return KERF_OK;
    if (why.status != KERF_OK)
        kerf_log(options->observer, why.status == KERF_E_IO ? KERF_LOG_DEBUG : KERF_LOG_WARNING, "using the CPU: %s",
                 why.message);
    return open_in(out, backends[CPU], options, err);
}

kerf_status kerf_device_open(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    const char *name = options->name;
    if (kerf_device_is_auto(name)) return open_any(out, options, err);
    if (strcasecmp(name, backends[CPU]->name) == 0) return open_in(out, backends[CPU], options, err);
    char known[96] = "";
    for (size_t b = FIRST_GPU; b < KERF_COUNT(backends); b++) {
        const kerf_backend_entry *gpu = backends[b];
        if (strncasecmp(name, gpu->name, strlen(gpu->name)) == 0) return open_in(out, gpu, options, err);
        snprintf(known + strlen(known), sizeof known - strlen(known), " or %s[:N]", gpu->name);
    }
    return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' is not auto, measured, cpu%s", name, known);
}
