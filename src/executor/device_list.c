#include "executor/device_list.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "store/store.h"
#include "tune/dispatch.h"

static bool is_cpu(const kerf_device *device) { return device->identity.backend == KERF_BACKEND_CPU; }

static kerf_status open_named(kerf_device **out, const char *name, kerf_device_options options, kerf_error *err) {
    options.name = name;
    return kerf_device_open(out, &options, err);
}

static kerf_status open_gpus(kerf_device_list *list, kerf_arena *arena, const kerf_device_options *options,
                             kerf_error *err) {
    kerf_error why = {0};
    list->spills = true;
    list->count += kerf_gpus_open(list->devices + 1, KERF_DEVICE_LIMIT - 1, options, &why);
    if (why.status == KERF_OK) return KERF_OK;
    if (list->count == 1 && options->arithmetic == KERF_ARITHMETIC_NATIVE)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "arithmetic: the native one needs a CUDA card: %s", why.message);
    list->is_warning = why.status != KERF_E_IO;
    list->reason = kerf_arena_printf(arena, "%s", list->is_warning ? why.message : "no GPU or GPU driver is here");
    return list->reason ? KERF_OK : kerf_fail_memory(err);
}

/* Writes the option's names, without the spaces around them. */
static kerf_status read_names(const char **names, uint32_t *count, kerf_arena *arena, const char *names_text,
                              kerf_error *err) {
    for (const char *at = names_text; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL) {
        if (*count == KERF_DEVICE_LIMIT - 1)
            return kerf_fail(err, KERF_E_ARGUMENT, "device: the list has over %d names", KERF_DEVICE_LIMIT - 1);
        at += strspn(at, " ");
        size_t size = strcspn(at, ",");
        while (size > 0 && at[size - 1] == ' ') size--;
        const char *name = names[(*count)++] = kerf_arena_text(arena, at, size);
        if (!name) return kerf_fail_memory(err);
        if (kerf_device_is_auto(name))
            return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' must stand alone, not as in '%s'", name, names_text);
    }
    return KERF_OK;
}

/* Each backend would count all of the card's memory as its own. */
static kerf_status check_last_card(const kerf_device_list *list, kerf_error *err) {
    const kerf_identity *last = &list->devices[list->count - 1]->identity;
    for (uint32_t i = 1; i + 1 < list->count; i++) {
        const kerf_identity *other = &list->devices[i]->identity;
        if (other->backend != last->backend && kerf_is_same_card(other, last))
            return kerf_fail(err, KERF_E_ARGUMENT, "device: %s:%u and %s:%u are one card, so name only one of them",
                             kerf_backend_name(other->backend), other->index, kerf_backend_name(last->backend),
                             last->index);
    }
    return KERF_OK;
}

/* Beside a GPU or alone, "cpu" is the host. In a list of nothing else, each is a device of its own. */
static kerf_status open_list(kerf_device_list *list, kerf_arena *arena, const kerf_device_options *options,
                             kerf_error *err) {
    const char *names[KERF_DEVICE_LIMIT];
    uint32_t count = 0, cpus = 0;
    KERF_TRY(read_names(names, &count, arena, options->name, err));
    for (uint32_t i = 0; i < count; i++) cpus += strcasecmp(names[i], "cpu") == 0;
    list->spills = cpus > 0 && (cpus < count || count == 1);
    for (uint32_t i = 0; i < count; i++) {
        if (list->spills && strcasecmp(names[i], "cpu") == 0) continue;
        KERF_TRY(open_named(&list->devices[list->count], names[i], *options, err));
        kerf_device *device = list->devices[list->count++];
        /* Each fingerprint stands for a card of its own. */
        if (device->only_compiles) device->identity.index = list->count - 2;
        KERF_TRY(check_last_card(list, err));
    }
    return KERF_OK;
}

kerf_status kerf_device_list_open(kerf_device_list *out, kerf_arena *arena, const kerf_device_options *options,
                                  kerf_error *err) {
    *out = (kerf_device_list){.count = 1, .by_speed = options->name && strcasecmp(options->name, "measured") == 0};
    KERF_TRY((kerf_device_is_auto(options->name) ? open_gpus : open_list)(out, arena, options, err));
    kerf_device_options host = *options;
    host.arithmetic = KERF_ARITHMETIC_AUTO; /* it may get nothing to compute */
    return open_named(&out->devices[KERF_HOST], "cpu", host, err);
}

typedef struct {
    double ns;
    bool measured; /* no part of it is an estimate */
} step_time;

static kerf_status add_picks(step_time *time, kerf_arena *scratch, const kerf_planner *planner, kerf_error *err) {
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) {
        kerf_plan plan;
        KERF_TRY(kerf_plan_build(&plan, scratch, planner, section, KERF_MODE_DECODE, 1, 1, err));
        for (const kerf_group *group = plan.groups; group < plan.groups + plan.group_count; group++)
            for (const kerf_launch *launch = group->picks; launch < group->picks + group->rule->kernel_count; launch++)
                time->ns += launch->chosen.ns, time->measured &= launch->chosen.measured;
    }
    return KERF_OK;
}

/* Timings are kept under the tuned thread count, if there is one and the options gave none. */
static kerf_status read_table(kerf_dispatch *out, kerf_device *device, const kerf_graph *graph, kerf_store *store,
                              const kerf_device_options *options, kerf_error *err) {
    const kerf_machine machine = kerf_machine_of(device);
    kerf_profile profile = {0};
    kerf_store_get_profile(store, &machine, &profile);
    kerf_status status =
        options->threads ? KERF_OK : kerf_use_tuned_threads(NULL, device, &profile, graph->digest, err);
    if (status == KERF_OK) status = kerf_dispatch_build(out, device, &profile, err);
    kerf_profile_free(&profile);
    return status;
}

/* The time of a decoding step of the whole model on this device. It is infinite if the device cannot run the model. */
static kerf_status time_step(step_time *out, kerf_device *device, const kerf_graph *graph, kerf_policy policy,
                             kerf_store *store, const kerf_device_options *options, kerf_error *err) {
    kerf_arena scratch = {0};
    kerf_graph lowered;
    kerf_rules rules;
    kerf_dispatch table = {0};
    kerf_dispatcher dispatcher = {.table = &table, .reach = KERF_REACH_NEAREST};
    const kerf_planner planner = {&lowered, &rules, &device->target, policy,
                                  .picker = kerf_dispatch_picker(&dispatcher)};
    const uint32_t threads = device->threads;
    *out = (step_time){0, true};
    kerf_status status = kerf_graph_lower(&lowered, &scratch, graph, &device->target.arithmetic, err);
    if (status == KERF_OK) status = kerf_rules_load(&rules, &scratch, device->target.arithmetic.rule_file, NULL, err);
    if (status == KERF_OK) status = read_table(&table, device, graph, store, options, err);
    if (status == KERF_OK) status = add_picks(out, &scratch, &planner, err);
    if (status == KERF_E_UNSUPPORTED) *out = (step_time){INFINITY, true}, status = KERF_OK;
    kerf_dispatch_free(&table);
    kerf_arena_free(&scratch);
    return status == KERF_OK && device->threads != threads ? device->ops->set_threads(device, threads, err) : status;
}

static kerf_status explain_order(kerf_device_list *list, kerf_arena *arena, const step_time *times, kerf_error *err) {
    const char *text = "a step takes";
    bool measured = true;
    for (uint32_t i = 0; i < list->count && text; i++) {
        const char *name = kerf_device_name(arena, list->devices[i]), *comma = i ? "," : "";
        measured &= times[i].measured;
        if (!name) return kerf_fail_memory(err);
        text = isinf(times[i].ns) ? kerf_arena_printf(arena, "%s%s and %s cannot run it", text, comma, name)
                                  : kerf_arena_printf(arena, "%s%s %s%.0f us on %s", text, comma,
                                                      times[i].measured ? "" : "~", times[i].ns / 1e3, name);
    }
    if (text && !measured) text = kerf_arena_printf(arena, "%s; ~ is an estimate until that device is tuned", text);
    list->reason = text;
    return text ? KERF_OK : kerf_fail_memory(err);
}

/* An insertion sort, by falling time. */
static void keep_faster(kerf_device_list *list, step_time *times) {
    const uint32_t count = list->count;
    list->count = 1;
    for (uint32_t i = 1; i < count; i++) {
        kerf_device *device = list->devices[i];
        const step_time time = times[i];
        if (time.ns >= times[KERF_HOST].ns) {
            device->ops->close(device);
            continue;
        }
        uint32_t at = list->count++;
        for (; at > 1 && times[at - 1].ns <= time.ns; at--)
            list->devices[at] = list->devices[at - 1], times[at] = times[at - 1];
        list->devices[at] = device, times[at] = time;
    }
}

kerf_status kerf_device_list_sort(kerf_device_list *list, kerf_arena *arena, const kerf_graph *graph,
                                  kerf_policy policy, const kerf_device_options *options, kerf_error *err) {
    if (list->count == 1) return KERF_OK;
    kerf_store *store = NULL;
    KERF_TRY(kerf_store_open(&store, &(kerf_store_options){options->bundle_path, .observer = options->observer}, err));
    step_time times[KERF_DEVICE_LIMIT] = {0};
    kerf_status status = KERF_OK;
    for (uint32_t i = 0; i < list->count && status == KERF_OK; i++)
        status = time_step(&times[i], list->devices[i], graph, policy, store, options, err);
    kerf_store_close(store);
    KERF_TRY(status);
    KERF_TRY(explain_order(list, arena, times, err));
    keep_faster(list, times);
    return KERF_OK;
}

void kerf_device_list_close(kerf_device_list *list) {
    for (uint32_t i = 0; i < list->count; i++)
        if (list->devices[i]) list->devices[i]->ops->close(list->devices[i]);
    list->count = 0;
}

const char *kerf_device_name(kerf_arena *arena, const kerf_device *device) {
    const kerf_identity *identity = &device->identity;
    const char *backend = kerf_backend_name(identity->backend);
    if (is_cpu(device)) return kerf_arena_printf(arena, "%s", backend);
    if (device->only_compiles && !identity->physical.present)
        return kerf_arena_printf(arena, "%s", identity->fingerprint);
    return kerf_arena_printf(arena, "%s:%u", backend, identity->index);
}
