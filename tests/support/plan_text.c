#include "support/plan_text.h"

#include <string.h>

static int layer_of(const kerf_plan *plan, uint32_t group) {
    return plan->graph->nodes[plan->groups[group].nodes[0]].layer;
}

/* Offsets are left out: they differ from layer to layer, and the arena's size sums them up. */
static void print_group(kerf_buffer *out, const kerf_plan *plan, const kerf_group *group) {
    kerf_buffer_printf(out, "  %s:", group->rule->id);
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = &plan->graph->nodes[group->nodes[i]];
        kerf_buffer_printf(out, " %s", node->id);
        if (plan->places[group->nodes[i]].offset != KERF_NOT_STORED)
            kerf_buffer_printf(out, "[%s %u]", kerf_format_names[node->format], node->width);
    }
    for (uint32_t i = 0; i < group->rule->kernel_count; i++) {
        const kerf_problem *problem = &group->picks[i].problem;
        kerf_buffer_printf(out, " | %s %s %ux%u", problem->op, kerf_dtypes[problem->dtype].name, problem->n,
                           problem->k);
    }
    if (group->launches != group->rule->kernel_count) kerf_buffer_printf(out, " | launches %u", group->launches);
    if (group->copies) kerf_buffer_printf(out, " | copies %u", group->copies);
    kerf_buffer_puts(out, "\n");
}

/* Writes the groups from `group` on that start in its layer, and returns the next. */
static uint32_t print_layer(kerf_buffer *out, const kerf_plan *plan, uint32_t group) {
    const int layer = layer_of(plan, group);
    out->size = 0;
    while (group < plan->group_count && layer_of(plan, group) == layer) print_group(out, plan, &plan->groups[group++]);
    return group;
}

static void print_heading(kerf_buffer *out, const kerf_plan *plan, int first, int last) {
    if (first < 0)
        kerf_buffer_puts(out, "prologue\n");
    else if (first >= (int)plan->graph->layers)
        kerf_buffer_puts(out, "epilogue\n");
    else if (first == last)
        kerf_buffer_printf(out, "layer %d\n", first);
    else
        kerf_buffer_printf(out, "layers %d to %d\n", first, last);
}

void test_plan_text(kerf_buffer *out, const kerf_plan *plan) {
    kerf_buffer_printf(out, "%s, %s, rows %u to %u: groups %u, launches %u, copies %u, arena bytes %zu\n",
                       plan->section == KERF_BODY ? "body" : "epilogue", kerf_mode_names[plan->mode], plan->min_rows,
                       plan->max_rows, plan->group_count, plan->launches, plan->copies, plan->arena_bytes);
    kerf_buffer text = {0}, next = {0};
    for (uint32_t group = 0; group < plan->group_count;) {
        const int first = layer_of(plan, group);
        int last = first;
        group = print_layer(&text, plan, group);
        while (first >= 0 && group < plan->group_count && layer_of(plan, group) == last + 1) {
            const uint32_t after = print_layer(&next, plan, group);
            if (text.failed || next.failed || strcmp(text.data, next.data) != 0) break;
            group = after;
            last++;
        }
        print_heading(out, plan, first, last);
        kerf_buffer_append(out, text.data, text.size);
    }
    out->failed |= text.failed || next.failed;
    kerf_buffer_free(&text);
    kerf_buffer_free(&next);
}
