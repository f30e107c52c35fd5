/* The dispatch table: picks, from the profile entries of one device at its present thread count. */
#ifndef KERF_TUNE_DISPATCH_H
#define KERF_TUNE_DISPATCH_H

#include "device/device.h"
#include "store/records.h"

typedef enum { KERF_FASTEST, KERF_BALANCED, KERF_ACCURATE, KERF_CRITERION_COUNT } kerf_criterion;

extern const char *const kerf_criterion_names[KERF_CRITERION_COUNT];

typedef struct {
    const kerf_device *device;
    kerf_arena arena;
    struct kerf_size_class **slots; /* a hash table on the op, the type and the shape */
    size_t slot_count;
} kerf_dispatch;

kerf_machine kerf_machine_of(const kerf_device *device);

/* Gives the device the profile's thread count for a graph, if it has one. `found` may be NULL. */
kerf_status kerf_use_tuned_threads(bool *found, kerf_device *device, const kerf_profile *profile, uint64_t graph_digest,
                                   kerf_error *err);

/* Entries of other machines are left out, and the rest are copied. */
kerf_status kerf_dispatch_build(kerf_dispatch *out, const kerf_device *device, const kerf_profile *profile,
                                kerf_error *err);
void kerf_dispatch_free(kerf_dispatch *table);

/* Whether the entry is of this very kernel, and not of an older revision. */
bool kerf_entry_is_of(const kerf_profile_entry *entry, const kerf_sibling *sibling);

/* What an entry timed, with `op` pointing into it. False if no plan can have that problem. */
bool kerf_entry_problem(kerf_problem *out, const kerf_profile_entry *entry);

/* Which timings a pick may use. */
typedef enum {
    KERF_REACH_NONE,    /* estimates alone */
    KERF_REACH_EXACT,   /* the problem's own size class */
    KERF_REACH_NEAREST, /* else that of the closest row count, the larger on a tie; one row is close to no other */
} kerf_reach;

/* Whether a size class within reach has a current entry for each of the problem's siblings. */
bool kerf_dispatch_covers(const kerf_dispatch *table, const kerf_problem *problem, kerf_reach reach);

/* Fills `chosen` and `runner_up`. On a miss they are estimates. A kernel known to be wrong is neither. */
kerf_status kerf_dispatch_pick(const kerf_dispatch *table, kerf_launch *launch, kerf_criterion criterion,
                               kerf_reach reach, kerf_error *err);

typedef struct {
    const kerf_dispatch *table;
    kerf_criterion criterion;
    kerf_reach reach;
    bool strict; /* a miss is an error */
} kerf_dispatcher;

/* The dispatcher must outlive the picker. */
kerf_picker kerf_dispatch_picker(kerf_dispatcher *dispatcher);

/* Picks as an empty table does. */
kerf_picker kerf_estimating_picker(kerf_device *device);

/* The state of a random picker, which must outlive the picker. */
typedef struct {
    const kerf_device *device;
    uint64_t state;
    bool takes_reference; /* even where it has faster siblings */
} kerf_random_picks;

kerf_picker kerf_random_picker(kerf_random_picks *random);

/* Takes a sibling whose bits differ from those of the dispatcher's pick, if there is one; else that pick. */
kerf_picker kerf_unlike_picker(kerf_dispatcher *dispatcher);

#endif
