#include "tune/bundle_fit.h"

#include <inttypes.h>
#include <string.h>

enum { DIFFERENCE_LIMIT = 5 };

/* `section` comes first, so that a pointer to it is one to the whole. */
typedef struct {
    kerf_bundle_section section;
    kerf_machine machine;
    kerf_bundle_difference differences[DIFFERENCE_LIMIT];
    const kerf_bundle_difference *list[DIFFERENCE_LIMIT];
} section;

static section *add_section(kerf_bundle_fit *fit, const kerf_machine *machine) {
    if (fit->count == fit->capacity) {
        fit->capacity = 2 * fit->capacity + 4;
        kerf_bundle_section **larger = KERF_ARENA_NEW(fit->arena, kerf_bundle_section *, fit->capacity);
        if (!larger) return NULL;
        for (size_t i = 0; i < fit->count; i++) larger[i] = fit->sections[i];
        fit->sections = larger;
    }
    section *added = KERF_ARENA_NEW(fit->arena, section, 1);
    if (!added) return NULL;
    added->machine = *machine;
    added->section = (kerf_bundle_section){.fingerprint = added->machine.fingerprint,
                                           .part = added->machine.part,
                                           .cores = machine->cores,
                                           .threads = machine->threads,
                                           .differences = added->list};
    fit->sections[fit->count++] = &added->section;
    return added;
}

/* Each returns false if memory ran out. A NULL text is one whose allocation failed. */
static bool compare(kerf_bundle_fit *fit, section *s, const char *field, const char *theirs, const char *ours) {
    if (!theirs || !ours) return false;
    if (strcmp(theirs, ours) == 0) return true;
    const size_t at = s->section.difference_count++;
    s->differences[at] = (kerf_bundle_difference){field, theirs, kerf_arena_text(fit->arena, ours, strlen(ours))};
    s->list[at] = &s->differences[at];
    return s->differences[at].machine != NULL;
}

static bool compare_counts(kerf_bundle_fit *fit, section *s, const char *field, uint32_t theirs, uint32_t ours) {
    kerf_arena *arena = fit->arena;
    return compare(fit, s, field, kerf_arena_printf(arena, "%u", theirs), kerf_arena_printf(arena, "%u", ours));
}

static bool is_tuned_count(const kerf_profile *profile, const kerf_machine *here, uint32_t threads) {
    for (size_t i = 0; i < profile->tables[KERF_TABLE_THREAD_COUNTS].count; i++) {
        const kerf_thread_count *count = kerf_profile_at(profile, KERF_TABLE_THREAD_COUNTS, i);
        if (count->best == threads && kerf_machine_equal(&count->machine, here)) return true;
    }
    return false;
}

static bool compare_machines(kerf_bundle_fit *fit, section *s, const kerf_profile *profile) {
    const kerf_machine here = kerf_machine_of(fit->device), *there = &s->machine;
    const bool compared = compare(fit, s, "fingerprint", there->fingerprint, here.fingerprint) &&
                          compare(fit, s, "part", there->part, here.part) &&
                          compare_counts(fit, s, "cores", there->cores, here.cores);
    if (!s->section.difference_count && fit->threads_are_free && is_tuned_count(profile, &here, there->threads))
        return compared;
    return compared && compare_counts(fit, s, "threads", there->threads, here.threads);
}

/* The first stale entry of a section stands for the rest. */
static bool count_entry(kerf_bundle_fit *fit, section *s, const kerf_profile_entry *entry, bool same_machine) {
    s->section.entries++;
    if (strcmp(s->machine.fingerprint, fit->device->identity.fingerprint) != 0) return true;
    kerf_problem problem;
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    const kerf_sibling *same_name = NULL;
    size_t count = 0;
    if (kerf_entry_problem(&problem, entry)) count = fit->device->ops->siblings(fit->device, &problem, siblings);
    for (const kerf_sibling *sibling = siblings; sibling < siblings + count; sibling++) {
        if (kerf_entry_is_of(entry, sibling)) {
            s->section.fits = same_machine;
            return true;
        }
        if (!strcmp(sibling->name, entry->kernel) && !strcmp(sibling->pick.kernel_source, entry->kernel_source))
            same_name = sibling;
    }
    if (s->section.stale_entries++) return true;
    return compare(fit, s, "kernel_revision_hash",
                   kerf_arena_printf(fit->arena, "%016" PRIx64 " for %s %s", entry->kernel_revision_hash,
                                     entry->kernel_source, entry->kernel),
                   same_name ? kerf_arena_printf(fit->arena, "%016" PRIx64, same_name->pick.kernel_revision_hash)
                             : "no such kernel");
}

kerf_status kerf_bundle_fit_profile(kerf_bundle_fit *fit, const kerf_profile *profile, kerf_error *err) {
    section *current = NULL;
    bool same_machine = false;
    for (size_t i = 0; i < profile->tables[KERF_TABLE_ENTRIES].count; i++) {
        const kerf_profile_entry *entry = kerf_profile_at(profile, KERF_TABLE_ENTRIES, i);
        if (!current || !kerf_machine_equal(&current->machine, &entry->machine)) {
            current = add_section(fit, &entry->machine);
            if (!current || !compare_machines(fit, current, profile)) return kerf_fail_memory(err);
            same_machine = current->section.difference_count == 0;
        }
        if (!count_entry(fit, current, entry, same_machine)) return kerf_fail_memory(err);
    }
    return KERF_OK;
}

kerf_status kerf_bundle_fit_code(kerf_bundle_fit *fit, const char *fingerprint, kerf_error *err) {
    section *last = fit->count ? (section *)fit->sections[fit->count - 1] : NULL;
    if (!last || !last->section.compiled_kernels || strcmp(last->machine.fingerprint, fingerprint) != 0) {
        kerf_machine machine = {0};
        memcpy(machine.fingerprint, fingerprint, strnlen(fingerprint, sizeof machine.fingerprint - 1));
        last = add_section(fit, &machine);
        if (!last || !compare(fit, last, "fingerprint", last->machine.fingerprint, fit->device->identity.fingerprint))
            return kerf_fail_memory(err);
        last->section.fits = last->section.difference_count == 0;
    }
    last->section.compiled_kernels++;
    return KERF_OK;
}

const kerf_bundle_section *kerf_bundle_fit_closest(const kerf_bundle_fit *fit) {
    const kerf_bundle_section *best = NULL;
    for (size_t i = 0; i < fit->count; i++) {
        const kerf_bundle_section *s = fit->sections[i];
        if (!best || (s->fits == best->fits ? s->difference_count < best->difference_count : s->fits)) best = s;
    }
    return best;
}
