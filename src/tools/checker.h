/* What the parts of kerf_check share. */
#ifndef KERF_TOOLS_CHECKER_H
#define KERF_TOOLS_CHECKER_H

#include <stdio.h>

#include "tools/trial.h"

enum { KERF_CASE_TEXT_LIMIT = 96, KERF_DRAFT_CASES = 8 };

typedef struct {
    kerf_check_report report;
    kerf_arena arena;
} kerf_check_owner;

typedef struct {
    kerf_check_owner *owner;
    const kerf_check_case **cases;
    size_t case_total;
    const kerf_model *model;
    kerf_engine_options options;
    kerf_observer observer;
    kerf_engine *engine;
    kerf_trial trial;
    kerf_outcome baseline;
    char name[KERF_CASE_TEXT_LIMIT]; /* of the case in hand */
} kerf_checker;

#define KERF_NAME_CASE(self, ...) snprintf((self)->name, sizeof(self)->name, __VA_ARGS__)

/* Each of these three reports the case in hand. */
kerf_status kerf_case_add(kerf_checker *self, kerf_case_result result, const char *hash, const char *detail,
                          kerf_error *err);
kerf_status kerf_case_skip(kerf_checker *self, const char *reason, kerf_error *err);
kerf_status kerf_case_judge(kerf_checker *self, const kerf_outcome *outcome, const kerf_outcome *baseline,
                            const char *note, kerf_error *err);

/* Reports those of the KERF_DRAFT_CASES that apply, and leaves the engine with the plans of drafts. */
kerf_status kerf_check_drafts(kerf_checker *self, kerf_error *err);

#endif
