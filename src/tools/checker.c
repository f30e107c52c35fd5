#include "tools/checker.h"

kerf_status kerf_case_add(kerf_checker *self, kerf_case_result result, const char *hash, const char *detail,
                          kerf_error *err) {
    kerf_arena *arena = &self->owner->arena;
    kerf_check_report *report = &self->owner->report;
    kerf_check_case *item = KERF_ARENA_NEW(arena, kerf_check_case, 1);
    if (!item) return kerf_fail_memory(err);
    *item = (kerf_check_case){kerf_arena_printf(arena, "%s", self->name), result, kerf_arena_printf(arena, "%s", hash),
                              kerf_arena_printf(arena, "%s", detail)};
    if (!item->name || !item->logits_hash || !item->detail) return kerf_fail_memory(err);
    self->cases[report->case_count++] = item;
    if (result == KERF_CASE_DIFFERENT) report->identical = false;
    return kerf_progress(&self->observer, "checking", report->case_count, self->case_total, err);
}

kerf_status kerf_case_skip(kerf_checker *self, const char *reason, kerf_error *err) {
    return kerf_case_add(self, KERF_CASE_SKIPPED, "", reason, err);
}

kerf_status kerf_case_judge(kerf_checker *self, const kerf_outcome *outcome, const kerf_outcome *baseline,
                            const char *note, kerf_error *err) {
    char difference[KERF_CASE_TEXT_LIMIT];
    const bool differs = kerf_outcome_differs(difference, sizeof difference, outcome, baseline);
    return kerf_case_add(self, differs ? KERF_CASE_DIFFERENT : KERF_CASE_IDENTICAL, outcome->logits_hash,
                         differs ? difference : note, err);
}
