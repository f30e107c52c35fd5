/* Picks that ignore speed, to show that no pick moves a bit. */
#include "tune/dispatch.h"

static void choose(kerf_launch *launch, const kerf_sibling *sibling) {
    launch->chosen = (kerf_choice){sibling->pick, sibling->name, sibling->estimated_ns, false};
    launch->runner_up = (kerf_choice){.pick.kernel_source = ""};
}

static kerf_status pick_at_random(void *user, kerf_launch *launch, kerf_error *err) {
    kerf_random_picks *random = user;
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    const size_t count = random->device->ops->siblings(random->device, &launch->problem, siblings);
    if (count == 0) return kerf_fail(err, KERF_E_UNSUPPORTED, "no kernel does %s", launch->problem.op);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (random->takes_reference || !siblings[i].is_reference) siblings[kept++] = siblings[i];
    choose(launch, &siblings[kerf_mix64(random->state++) % (kept ? kept : count)]);
    return KERF_OK;
}

kerf_picker kerf_random_picker(kerf_random_picks *random) { return (kerf_picker){pick_at_random, random}; }

static kerf_status pick_unlike(void *user, kerf_launch *launch, kerf_error *err) {
    kerf_dispatcher *dispatcher = user;
    const kerf_picker usual = kerf_dispatch_picker(dispatcher);
    KERF_TRY(usual.pick(usual.user, launch, err));
    const kerf_device *device = dispatcher->table->device;
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    const size_t count = device->ops->siblings(device, &launch->problem, siblings);
    bool usual_differs = false;
    for (size_t i = 0; i < count; i++)
        usual_differs |= siblings[i].differs && kerf_pick_equal(siblings[i].pick, launch->chosen.pick);
    const kerf_sibling *unlike = NULL;
    for (const kerf_sibling *sibling = siblings; sibling < siblings + count; sibling++)
        if (sibling->differs != usual_differs && (!unlike || sibling->estimated_ns < unlike->estimated_ns))
            unlike = sibling;
    if (unlike) choose(launch, unlike);
    return KERF_OK;
}

kerf_picker kerf_unlike_picker(kerf_dispatcher *dispatcher) { return (kerf_picker){pick_unlike, dispatcher}; }
