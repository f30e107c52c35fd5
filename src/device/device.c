/* Choosing a backend, and what all backends share. */
#include "device/device.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "device/cpu/cpu.h"
#include "device/cpu/features.h"
#include "device/cuda/cuda.h"

bool kerf_device_is_auto(const char *name) {
    return !name || strcasecmp(name, "auto") == 0 || strcasecmp(name, "measured") == 0;
}

uint32_t kerf_gpus_open(kerf_device **out, uint32_t capacity, const kerf_device_options *options, kerf_error *why) {
    const size_t cards = kerf_cuda_devices(NULL, 0);
    uint32_t count = 0;
    for (size_t i = 0; i < KERF_MAX(cards, 1) && count < capacity; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s:%zu", kerf_cuda_source, i);
        count += kerf_cuda_open(&out[count], name, options, why->status == KERF_OK ? why : NULL) == KERF_OK;
    }
    return count;
}

/* Having no driver is usual, and so only a detail. */
static kerf_status open_any(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    kerf_error why = {0};
    if (kerf_gpus_open(out, 1, options, &why) > 0) return KERF_OK;
    kerf_log(options->observer, why.status == KERF_E_IO ? KERF_LOG_DEBUG : KERF_LOG_WARNING, "using the CPU: %s",
             why.message);
    return kerf_cpu_open(out, options, err);
}

kerf_status kerf_device_open(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    const char *name = options->name;
    if (kerf_device_is_auto(name)) return open_any(out, options, err);
    if (strcasecmp(name, "cpu") == 0) return kerf_cpu_open(out, options, err);
    if (strncasecmp(name, "cuda", 4) == 0) return kerf_cuda_open(out, name, options, err);
    return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' is not auto, measured, cpu or cuda[:N]", name);
}

size_t kerf_devices(kerf_identity *out, size_t capacity) {
    uint32_t features = 0;
    if (capacity && kerf_cpu_features(&features, NULL, NULL) == KERF_OK) kerf_cpu_identify(out, features);
    return 1 + kerf_cuda_devices(capacity ? out + 1 : NULL, capacity ? capacity - 1 : 0);
}

kerf_status kerf_device_run(kerf_device *device, const kerf_program *program, const kerf_step *step,
                            kerf_group_range range, kerf_error *err) {
    KERF_TRY(device->ops->submit(device, program, step, range, err));
    return device->ops->wait ? device->ops->wait(device, step, err) : KERF_OK;
}

static kerf_status pick_by_estimate(void *user, kerf_launch *launch, kerf_error *err) {
    const kerf_device *device = user;
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    const size_t count = device->ops->siblings(device, &launch->problem, siblings);
    if (!count)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the %s backend has no kernel '%s' for %s",
                         kerf_backend_name(device->identity.backend), launch->problem.op,
                         kerf_dtypes[launch->problem.dtype].name);
    launch->chosen = launch->runner_up = (kerf_choice){.pick.kernel_source = ""};
    for (const kerf_sibling *s = siblings; s < siblings + count; s++) {
        const kerf_choice choice = {s->pick, s->name, s->estimated_ns, false};
        if (!launch->chosen.kernel || choice.ns < launch->chosen.ns)
            launch->runner_up = launch->chosen, launch->chosen = choice;
        else if (!launch->runner_up.kernel || choice.ns < launch->runner_up.ns)
            launch->runner_up = choice;
    }
    return KERF_OK;
}

kerf_picker kerf_estimating_picker(kerf_device *device) { return (kerf_picker){pick_by_estimate, device}; }
