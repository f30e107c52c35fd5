/* Choosing a backend, and what all backends share. */
#include "device/device.h"

#include <strings.h>

#include "device/cpu/cpu.h"
#include "device/cpu/machine.h"

kerf_status kerf_device_open(kerf_device **out, const kerf_device_options *options, kerf_error *err) {
    const char *name = options->name ? options->name : "auto";
    if (strcasecmp(name, "auto") == 0 || strcasecmp(name, "measured") == 0 || strcasecmp(name, "cpu") == 0)
        return kerf_cpu_open(out, options, err);
    if (strncasecmp(name, "cuda", 4) == 0)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "device: this build has no CUDA backend");
    return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' is not auto, measured, cpu or cuda[:N]", name);
}

size_t kerf_devices(kerf_identity *out, size_t capacity) {
    uint32_t features = 0;
    if (capacity && kerf_cpu_features(&features, NULL, NULL) == KERF_OK) kerf_cpu_identify(out, features);
    return 1;
}

const char *kerf_intern_source(const char *name) {
    const char *source = kerf_cpu_source(name);
    return source ? source : "";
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
