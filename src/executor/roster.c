#include "executor/roster.h"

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

static kerf_status open_gpus(kerf_roster *roster, kerf_arena *arena, const kerf_device_options *options,
                             kerf_error *err) {
    kerf_error why = {0};
    roster->spills = true;
    roster->count += kerf_gpus_open(roster->devices + 1, KERF_ROSTER_LIMIT - 1, options, &why);
    if (why.status == KERF_OK) return KERF_OK;
    roster->is_warning = why.status != KERF_E_IO;
    roster->reason =
        kerf_arena_printf(arena, "%s", roster->is_warning ? why.message : "no NVIDIA driver or GPU is here");
    return roster->reason ? KERF_OK : kerf_fail_memory(err);
}

/* Writes the list's names, without the spaces around them. */
static kerf_status read_names(const char **names, uint32_t *count, kerf_arena *arena, const char *list,
                              kerf_error *err) {
    for (const char *at = list; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL) {
        if (*count == KERF_ROSTER_LIMIT - 1)
            return kerf_fail(err, KERF_E_ARGUMENT, "device: the list has over %d names", KERF_ROSTER_LIMIT - 1);
        at += strspn(at, " ");
        size_t size = strcspn(at, ",");
        while (size > 0 && at[size - 1] == ' ') size--;
        const char *name = names[(*count)++] = kerf_arena_text(arena, at, size);
        if (!name) return kerf_fail_memory(err);
        if (kerf_device_is_auto(name))
            return kerf_fail(err, KERF_E_ARGUMENT, "device: '%s' must stand alone, not as in '%s'", name, list);
    }
    return KERF_OK;
}

/* Beside a GPU or alone, "cpu" is the host. In a list of nothing else, each is a device of its own. */
static kerf_status open_list(kerf_roster *roster, kerf_arena *arena, const kerf_device_options *options,
                             kerf_error *err) {
    const char *names[KERF_ROSTER_LIMIT];
    uint32_t count = 0, cpus = 0;
    KERF_TRY(read_names(names, &count, arena, options->name, err));
    for (uint32_t i = 0; i < count; i++) cpus += strcasecmp(names[i], "cpu") == 0;
    roster->spills = cpus > 0 && (cpus < count || count == 1);
    for (uint32_t i = 0; i < count; i++) {
        if (roster->spills && strcasecmp(names[i], "cpu") == 0) continue;
        KERF_TRY(open_named(&roster->devices[roster->count], names[i], *options, err));
        kerf_device *device = roster->devices[roster->count++];
        /* Each fingerprint stands for a card of its own. */
        if (!is_cpu(device) && !device->identity.physical.present) device->identity.index = roster->count - 2;
    }
    return KERF_OK;
}

kerf_status kerf_roster_open(kerf_roster *out, kerf_arena *arena, const kerf_device_options *options, kerf_error *err) {
    *out = (kerf_roster){.count = 1, .by_speed = options->name && strcasecmp(options->name, "measured") == 0};
    KERF_TRY((kerf_device_is_auto(options->name) ? open_gpus : open_list)(out, arena, options, err));
    return open_named(&out->devices[KERF_HOST], "cpu", *options, err);
}

typedef struct {
    double ns;
    bool measured; /* all of it */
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
    const kerf_thread_count *tuned = options->threads ? NULL : kerf_profile_threads(&profile, &machine, graph->digest);
    kerf_status status = tuned ? device->ops->set_threads(device, tuned->best, err) : KERF_OK;
    if (status == KERF_OK) status = kerf_dispatch_build(out, device, &profile, err);
    kerf_profile_free(&profile);
    return status;
}

/* Of the whole model on this device. It is infinite if the device cannot run the model. */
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
    kerf_status status = kerf_graph_lower(&lowered, &scratch, graph, device->target.formats, err);
    if (status == KERF_OK) status = kerf_rules_load(&rules, &scratch, device->target.rule_file, NULL, err);
    if (status == KERF_OK) status = read_table(&table, device, graph, store, options, err);
    if (status == KERF_OK) status = add_picks(out, &scratch, &planner, err);
    if (status == KERF_E_UNSUPPORTED) *out = (step_time){INFINITY, true}, status = KERF_OK;
    kerf_dispatch_free(&table);
    kerf_arena_free(&scratch);
    return status == KERF_OK && device->threads != threads ? device->ops->set_threads(device, threads, err) : status;
}

static kerf_status explain_rank(kerf_roster *roster, kerf_arena *arena, const step_time *times, kerf_error *err) {
    const char *text = "a step takes";
    bool measured = true;
    for (uint32_t i = 0; i < roster->count && text; i++) {
        const char *name = kerf_device_name(arena, roster->devices[i]), *comma = i ? "," : "";
        measured &= times[i].measured;
        if (!name) return kerf_fail_memory(err);
        text = isinf(times[i].ns) ? kerf_arena_printf(arena, "%s%s and %s cannot run it", text, comma, name)
                                  : kerf_arena_printf(arena, "%s%s %s%.0f us on %s", text, comma,
                                                      times[i].measured ? "" : "~", times[i].ns / 1e3, name);
    }
    if (text && !measured) text = kerf_arena_printf(arena, "%s; ~ is an estimate until that device is tuned", text);
    roster->reason = text;
    return text ? KERF_OK : kerf_fail_memory(err);
}

/* An insertion sort, by falling time. */
static void keep_faster(kerf_roster *roster, step_time *times) {
    const uint32_t count = roster->count;
    roster->count = 1;
    for (uint32_t i = 1; i < count; i++) {
        kerf_device *device = roster->devices[i];
        const step_time time = times[i];
        if (time.ns >= times[KERF_HOST].ns) {
            device->ops->close(device);
            continue;
        }
        uint32_t at = roster->count++;
        for (; at > 1 && times[at - 1].ns <= time.ns; at--)
            roster->devices[at] = roster->devices[at - 1], times[at] = times[at - 1];
        roster->devices[at] = device, times[at] = time;
    }
}

kerf_status kerf_roster_rank(kerf_roster *roster, kerf_arena *arena, const kerf_graph *graph, kerf_policy policy,
                             const kerf_device_options *options, kerf_error *err) {
    if (roster->count == 1) return KERF_OK;
    kerf_store *store = NULL;
    KERF_TRY(kerf_store_open(&store, &(kerf_store_options){options->bundle_path, .observer = options->observer}, err));
    step_time times[KERF_ROSTER_LIMIT] = {0};
    kerf_status status = KERF_OK;
    for (uint32_t i = 0; i < roster->count && status == KERF_OK; i++)
        status = time_step(&times[i], roster->devices[i], graph, policy, store, options, err);
    kerf_store_close(store);
    KERF_TRY(status);
    KERF_TRY(explain_rank(roster, arena, times, err));
    keep_faster(roster, times);
    return KERF_OK;
}

void kerf_roster_close(kerf_roster *roster) {
    for (uint32_t i = 0; i < roster->count; i++)
        if (roster->devices[i]) roster->devices[i]->ops->close(roster->devices[i]);
    roster->count = 0;
}

const char *kerf_device_name(kerf_arena *arena, const kerf_device *device) {
    const kerf_identity *identity = &device->identity;
    const char *backend = kerf_backend_name(identity->backend);
    if (identity->physical.present) return kerf_arena_printf(arena, "%s:%u", backend, identity->index);
    return kerf_arena_printf(arena, "%s", is_cpu(device) ? backend : identity->fingerprint);
}

uint32_t kerf_roster_sharers(const kerf_roster *roster, uint32_t index) {
    uint32_t sharers = 1;
    for (uint32_t i = 1; i < roster->count; i++)
        sharers += i != index && kerf_identity_equal(&roster->devices[i]->identity, &roster->devices[index]->identity);
    return sharers;
}

bool kerf_roster_has_integrated(const kerf_roster *roster) {
    for (uint32_t i = 1; i < roster->count; i++)
        if (!is_cpu(roster->devices[i]) && roster->devices[i]->uses_host_memory) return true;
    return false;
}

void kerf_roster_remove(kerf_roster *roster, uint32_t index) {
    roster->devices[index]->ops->close(roster->devices[index]);
    for (roster->count--; index < roster->count; index++) roster->devices[index] = roster->devices[index + 1];
}
