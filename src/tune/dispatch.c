#include "tune/dispatch.h"

#include <string.h>

#include "plan/digest.h"
#include "tune/comparison.h"

/* How much `balanced` charges for error: an error of 1% doubles the latency. */
#define ERROR_COST 100

const char *const kerf_criterion_names[KERF_CRITERION_COUNT] = {"fastest", "balanced", "accurate"};

typedef struct listed_entry {
    kerf_profile_entry entry;
    const struct listed_entry *older;
} listed_entry;

/* One size class. Those that differ only in rows hash alike. */
typedef struct kerf_size_class {
    kerf_problem problem;
    const listed_entry *newest;
    struct kerf_size_class *next;
} size_class;

/* A sibling, as a criterion sees it. */
typedef struct {
    const kerf_sibling *sibling;
    kerf_timing timing;
    double error;
    bool overruled;
} option;

kerf_machine kerf_machine_of(const kerf_device *device) {
    kerf_machine machine = {.cores = device->identity.cores, .threads = device->threads};
    memcpy(machine.fingerprint, device->identity.fingerprint, sizeof machine.fingerprint);
    memcpy(machine.part, device->identity.part, sizeof machine.part);
    return machine;
}

kerf_status kerf_use_tuned_threads(bool *found, kerf_device *device, const kerf_profile *profile, uint64_t graph_digest,
                                   kerf_error *err) {
    const kerf_machine machine = kerf_machine_of(device);
    const kerf_thread_count *count = kerf_profile_threads(profile, &machine, graph_digest);
    if (found) *found = count != NULL;
    return count && count->best != device->threads ? device->ops->set_threads(device, count->best, err) : KERF_OK;
}

static size_class **slot_of(const kerf_dispatch *table, const kerf_problem *problem) {
    const uint64_t hash = kerf_digest_text(kerf_digest_pair(problem->dtype, problem->n, problem->k), problem->op);
    return &table->slots[hash % table->slot_count];
}

static const size_class *first_like(const kerf_dispatch *table, const kerf_problem *problem) {
    return table->slots ? *slot_of(table, problem) : NULL;
}

static bool same_but_rows(kerf_problem a, const kerf_problem *b) {
    a.rows = b->rows;
    return kerf_problem_equal(&a, b);
}

bool kerf_entry_problem(kerf_problem *out, const kerf_profile_entry *entry) {
    *out = (kerf_problem){.op = entry->op,
                          .rows = entry->rows,
                          .n = entry->n,
                          .k = entry->k,
                          .experts = entry->experts,
                          .top_k = entry->top_k,
                          .kv_heads = entry->kv_heads};
    const bool routed = entry->top_k <= entry->experts && (entry->top_k > 0 || entry->experts == 0);
    return entry->rows > 0 && routed && kerf_dtype_find(&out->dtype, entry->dtype);
}

static bool add_entry(kerf_dispatch *table, const kerf_profile_entry *entry, kerf_problem problem) {
    listed_entry *listed = KERF_ARENA_NEW(&table->arena, listed_entry, 1);
    if (!listed) return false;
    listed->entry = *entry;
    problem.op = listed->entry.op;
    size_class **link = slot_of(table, &problem);
    while (*link && !kerf_problem_equal(&(*link)->problem, &problem)) link = &(*link)->next;
    if (!*link) *link = KERF_ARENA_NEW(&table->arena, size_class, 1);
    if (!*link) return false;
    listed->older = (*link)->newest;
    (*link)->newest = listed;
    (*link)->problem = problem;
    return true;
}

kerf_status kerf_dispatch_build(kerf_dispatch *out, const kerf_device *device, const kerf_profile *profile,
                                kerf_error *err) {
    const size_t count = profile->tables[KERF_TABLE_ENTRIES].count;
    const kerf_machine machine = kerf_machine_of(device);
    *out = (kerf_dispatch){.device = device, .slot_count = count + 1};
    out->slots = KERF_ARENA_NEW(&out->arena, size_class *, out->slot_count);
    bool built = out->slots != NULL;
    for (size_t i = 0; i < count && built; i++) {
        const kerf_profile_entry *entry = kerf_profile_at(profile, KERF_TABLE_ENTRIES, i);
        kerf_problem problem;
        if (kerf_machine_equal(&entry->machine, &machine) && kerf_entry_problem(&problem, entry))
            built = add_entry(out, entry, problem);
    }
    if (built) return KERF_OK;
    kerf_dispatch_free(out);
    return kerf_fail_memory(err);
}

void kerf_dispatch_free(kerf_dispatch *table) {
    kerf_arena_free(&table->arena);
    *table = (kerf_dispatch){0};
}

bool kerf_entry_is_of(const kerf_profile_entry *entry, const kerf_sibling *sibling) {
    return entry->kernel_revision_hash == sibling->pick.kernel_revision_hash &&
           strcmp(entry->kernel_source, sibling->pick.kernel_source) == 0;
}

static const kerf_profile_entry *entry_of(const size_class *in, const kerf_sibling *sibling) {
    for (const listed_entry *listed = in->newest; listed; listed = listed->older)
        if (kerf_entry_is_of(&listed->entry, sibling)) return &listed->entry;
    return NULL;
}

/* The reference is timed only if it is the only sibling. */
static bool is_complete(const size_class *in, const kerf_sibling *siblings, size_t count) {
    for (size_t i = 0; i < count; i++)
        if ((!siblings[i].is_reference || count == 1) && !entry_of(in, &siblings[i])) return false;
    return true;
}

/* Distance is a ratio, as buckets double. */
static bool is_closer(uint64_t a, uint64_t b, uint64_t rows) {
    const uint64_t left = KERF_MAX(a, rows) * KERF_MIN(b, rows), right = KERF_MAX(b, rows) * KERF_MIN(a, rows);
    return left == right ? a > b : left < right;
}

static const size_class *find_class(const kerf_dispatch *table, const kerf_problem *problem, kerf_reach reach,
                                    const kerf_sibling *siblings, size_t count) {
    const size_class *best = NULL;
    for (const size_class *at = first_like(table, problem); at && reach != KERF_REACH_NONE; at = at->next) {
        const uint32_t rows = at->problem.rows;
        const bool reached = rows == problem->rows || (reach == KERF_REACH_NEAREST && rows > 1 && problem->rows > 1);
        if (reached && same_but_rows(at->problem, problem) &&
            (!best || is_closer(rows, best->problem.rows, problem->rows)) && is_complete(at, siblings, count))
            best = at;
    }
    return best;
}

bool kerf_dispatch_covers(const kerf_dispatch *table, const kerf_problem *problem, kerf_reach reach) {
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    const size_t count = table->device->ops->siblings(table->device, problem, siblings);
    return find_class(table, problem, reach, siblings, count) != NULL;
}

/* A kernel that was wrong at one row count is trusted at none. */
static bool is_wrong(const kerf_dispatch *table, const kerf_problem *problem, const kerf_sibling *sibling) {
    for (const size_class *at = first_like(table, problem); at; at = at->next) {
        const kerf_profile_entry *entry = entry_of(at, sibling);
        if (entry && entry->verdict == KERF_VERDICT_WRONG && same_but_rows(at->problem, problem)) return true;
    }
    return false;
}

static kerf_timing cost(const option *c, kerf_criterion criterion) {
    const double factor = criterion == KERF_BALANCED ? 1 + ERROR_COST * c->error : 1;
    return (kerf_timing){c->timing.median * factor, c->timing.spread * factor};
}

static bool precedes(const option *a, const option *b, kerf_criterion criterion) {
    if (a->sibling->is_reference != b->sibling->is_reference && (criterion != KERF_ACCURATE || a->error == b->error))
        return b->sibling->is_reference;
    if (criterion == KERF_ACCURATE && a->error != b->error) return a->error < b->error;
    return cost(a, criterion).median < cost(b, criterion).median;
}

static const option *best_of(const option *all, size_t count, const option *except, kerf_criterion criterion) {
    const option *best = NULL;
    for (const option *c = all; c < all + count; c++)
        if (c != except && (!best || precedes(c, best, criterion))) best = c;
    return best;
}

/* Until it is measured, the error of a sibling with other bits counts as this. */
#define ESTIMATED_ERROR 1e-3

static size_t estimate(option *out, const kerf_dispatch *table, const kerf_problem *problem,
                       const kerf_sibling *siblings, size_t count) {
    size_t kept = 0;
    for (const kerf_sibling *sibling = siblings; sibling < siblings + count; sibling++)
        if (!is_wrong(table, problem, sibling))
            out[kept++] = (option){sibling, {sibling->estimated_ns, 0}, sibling->differs ? ESTIMATED_ERROR : 0, false};
    return kept;
}

static const option *choose_measured(option *all, size_t count, const size_class *from, const option *baseline,
                                     kerf_criterion criterion) {
    for (option *c = all; c < all + count; c++) {
        const kerf_profile_entry *entry = entry_of(from, c->sibling);
        if (entry)
            *c = (option){c->sibling,
                          {entry->latency_ns, entry->spread_ns},
                          entry->max_rel_error,
                          entry->verdict == KERF_VERDICT_OVERRULED};
    }
    const option *best = best_of(all, count, NULL, criterion);
    if (baseline->sibling->is_reference || (criterion == KERF_ACCURATE && best->error < baseline->error)) return best;
    return !best->overruled && kerf_is_faster(cost(best, criterion), cost(baseline, criterion)) ? best : baseline;
}

/* What a sibling's time at the size class's rows is multiplied by, to stand for the problem's rows. */
static double scale_from(const kerf_dispatch *table, const size_class *from, const kerf_problem *problem,
                         const kerf_sibling *sibling) {
    if (from->problem.rows == problem->rows) return 1;
    kerf_sibling there[KERF_SIBLING_LIMIT];
    for (size_t i = table->device->ops->siblings(table->device, &from->problem, there); i--;)
        if (kerf_pick_equal(there[i].pick, sibling->pick) && there[i].estimated_ns > 0)
            return sibling->estimated_ns / there[i].estimated_ns;
    return (double)problem->rows / from->problem.rows;
}

static kerf_choice as_choice(const kerf_dispatch *table, const size_class *from, const kerf_problem *problem,
                             const option *c) {
    if (!c) return (kerf_choice){.pick.kernel_source = ""};
    const kerf_sibling *sibling = c->sibling;
    if (!from || !entry_of(from, sibling))
        return (kerf_choice){.pick = sibling->pick, .kernel = sibling->name, .ns = sibling->estimated_ns};
    const double ns = c->timing.median * scale_from(table, from, problem, sibling);
    return (kerf_choice){sibling->pick, sibling->name, ns, true};
}

kerf_status kerf_dispatch_pick(const kerf_dispatch *table, kerf_launch *launch, kerf_criterion criterion,
                               kerf_reach reach, kerf_error *err) {
    const kerf_problem *problem = &launch->problem;
    kerf_sibling siblings[KERF_SIBLING_LIMIT];
    option all[KERF_SIBLING_LIMIT];
    const size_t sibling_count = table->device->ops->siblings(table->device, problem, siblings);
    const size_t count = estimate(all, table, problem, siblings, sibling_count);
    const option *chosen = best_of(all, count, NULL, criterion);
    if (!chosen)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s has no kernel for '%s' with %s at %u x %u",
                         table->device->identity.fingerprint, problem->op, kerf_dtypes[problem->dtype].name, problem->n,
                         problem->k);
    const size_class *from = find_class(table, problem, reach, siblings, sibling_count);
    if (from) chosen = choose_measured(all, count, from, chosen, criterion);
    launch->measured_rows = from ? from->problem.rows : 0;
    launch->chosen = as_choice(table, from, problem, chosen);
    launch->runner_up = as_choice(table, from, problem, best_of(all, count, chosen, criterion));
    return KERF_OK;
}

static kerf_status pick(void *user, kerf_launch *launch, kerf_error *err) {
    const kerf_dispatcher *dispatcher = user;
    const kerf_problem *problem = &launch->problem;
    KERF_TRY(kerf_dispatch_pick(dispatcher->table, launch, dispatcher->criterion, dispatcher->reach, err));
    if (!dispatcher->strict || kerf_dispatch_covers(dispatcher->table, problem, dispatcher->reach)) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "strict picks: '%s' with %s at %u x %u and %u rows has no current timing for %u threads; tune the "
                     "model with the same options",
                     problem->op, kerf_dtypes[problem->dtype].name, problem->n, problem->k, problem->rows,
                     dispatcher->table->device->threads);
}

kerf_picker kerf_dispatch_picker(kerf_dispatcher *dispatcher) { return (kerf_picker){pick, dispatcher}; }

static kerf_status pick_by_estimate(void *device, kerf_launch *launch, kerf_error *err) {
    return kerf_dispatch_pick(&(kerf_dispatch){.device = device}, launch, KERF_FASTEST, KERF_REACH_NONE, err);
}

kerf_picker kerf_estimating_picker(kerf_device *device) { return (kerf_picker){pick_by_estimate, device}; }
