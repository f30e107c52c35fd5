/* The forms in which `kerf plan` prints a step. */
#ifndef KERF_CLI_COMMANDS_PLAN_H
#define KERF_CLI_COMMANDS_PLAN_H

#include "cli/session.h"

typedef struct {
    const kerf_plan_report *report;
    const kerf_engine *engine;
    double bandwidth, flops; /* the device's peaks; 0 if unknown */
} cli_plan_view;

/* How near a group comes to whichever peak it is nearer to. `peak` is NULL if that is unknown. */
typedef struct {
    const char *peak;
    double share;
} cli_peak_share;

cli_peak_share cli_plan_share(const cli_plan_view *view, const kerf_plan_group *group);

void cli_plan_print_text(const cli_plan_view *view);
void cli_plan_print_dot(const cli_plan_view *view);

#endif
