#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/plan.h"
#include "cli/table.h"

/* Consecutive groups of one layer. */
typedef struct {
    const kerf_plan_group *const *groups;
    uint32_t count;
    int32_t layer;
    bool is_folded; /* into an earlier block that prints the same */
} layer_block;

static bool groups_match(const kerf_plan_group *a, const kerf_plan_group *b) {
    if (a->share != b->share || strcmp(a->rule, b->rule) != 0 || strcmp(a->nodes, b->nodes) != 0 ||
        a->bytes != b->bytes)
        return false;
    for (uint32_t i = 0; i < a->pick_count; i++)
        if (strcmp(a->picks[i]->chosen->kernel, b->picks[i]->chosen->kernel) != 0) return false;
    return true;
}

static bool blocks_match(const layer_block *a, const layer_block *b) {
    if (a->count != b->count) return false;
    for (uint32_t i = 0; i < a->count; i++)
        if (!groups_match(a->groups[i], b->groups[i])) return false;
    return true;
}

static size_t split_blocks(layer_block *out, const kerf_plan_report *report) {
    size_t count = 0;
    for (uint32_t i = 0; i < report->group_count; i++) {
        if (count == 0 || report->groups[i]->layer != out[count - 1].layer)
            out[count++] = (layer_block){.groups = &report->groups[i], .layer = report->groups[i]->layer};
        out[count - 1].count++;
    }
    return count;
}

/* Folds the later blocks that match blocks[0], and names all their layers, as in "layers 1-4, 6". */
static void add_layers_heading(cli_table *table, layer_block *blocks, size_t count) {
    char *ranges;
    size_t size;
    FILE *stream = cli_need(open_memstream(&ranges, &size));
    int32_t first = blocks->layer, last = first;
    for (size_t i = 1; i <= count; i++) {
        if (i < count && !blocks_match(blocks, &blocks[i])) continue;
        if (i < count) blocks[i].is_folded = true;
        if (i < count && blocks[i].layer == last + 1) {
            last++;
            continue;
        }
        fprintf(stream, "%s%d", first == blocks->layer ? "" : ", ", first);
        if (last > first) fprintf(stream, "-%d", last);
        if (i < count) first = last = blocks[i].layer;
    }
    cli_need(fclose(stream) == 0 ? ranges : NULL);
    cli_table_add(table, "%s %s", last == blocks->layer ? "layer" : "layers", ranges);
    free(ranges);
}

static cli_size time_text(const kerf_plan_choice *choice) {
    cli_size time = {""};
    if (choice) snprintf(time.text, sizeof time.text, "%s%.2f", choice->measured ? "" : "~", choice->ns / 1e3);
    return time;
}

static void add_group(cli_table *table, const cli_plan_view *view, const kerf_plan_group *group) {
    const cli_peak_share share = cli_plan_share(view, group);
    char share_text[32] = "", *start;
    if (share.peak) snprintf(share_text, sizeof share_text, "%.0f%% of %s", 100 * share.share, share.peak);
    const kerf_engine_info *info = kerf_engine_describe(view->engine);
    const char *where = info->share_count > 1 ? info->shares[group->share]->name : "";
    const int size = asprintf(&start, "  %s%s%s\t%s (%s:%u)\t%s", where, *where ? ": " : "", group->nodes, group->rule,
                              group->file, group->line, cli_bytes(group->bytes).text);
    cli_need(size < 0 ? NULL : start);
    if (group->pick_count == 0) cli_table_add(table, "%s\tcopy", start);
    for (uint32_t i = 0; i < group->pick_count; i++) {
        const kerf_plan_choice *chosen = group->picks[i]->chosen, *next = group->picks[i]->runner_up;
        cli_table_add(table, "%s\t%s\t%s\t%s\t%s\t%s", i ? "\t\t" : start, chosen->kernel, time_text(chosen).text,
                      next ? next->kernel : "-", time_text(next).text, i ? "" : share_text);
    }
    free(start);
}

static void print_launches(const cli_plan_view *view, int32_t layers) {
    layer_block *blocks = cli_need(calloc(view->report->group_count + 1, sizeof *blocks));
    const size_t count = split_blocks(blocks, view->report);
    cli_table table = {.align = "llrlrlrl"};
    cli_table_add(&table, "nodes\trule\tbytes\tpick\tus\trunner-up\tus\t%s", view->bandwidth > 0 ? "of peak" : "");
    for (size_t i = 0; i < count; i++) {
        if (blocks[i].is_folded) continue;
        if (blocks[i].layer < 0 || blocks[i].layer == layers)
            cli_table_add(&table, "%s", blocks[i].layer < 0 ? "prologue" : "epilogue");
        else
            add_layers_heading(&table, &blocks[i], count - i);
        for (uint32_t j = 0; j < blocks[i].count; j++) add_group(&table, view, blocks[i].groups[j]);
    }
    cli_table_print(&table);
    free(blocks);
}

static void print_totals(const cli_plan_view *view) {
    const kerf_plan_report *report = view->report;
    uint64_t bytes = 0;
    double ns = 0;
    bool measured = true;
    for (uint32_t i = 0; i < report->group_count; i++) {
        const kerf_plan_group *group = report->groups[i];
        bytes += group->bytes;
        ns += group->ns;
        for (uint32_t j = 0; j < group->pick_count; j++) measured &= group->picks[j]->chosen->measured;
    }
    printf("\nstep       %u launches, %u %s, %s moved, %s%.2f ms%s\n", report->launches, report->copies,
           report->copies == 1 ? "copy" : "copies", cli_bytes(bytes).text, measured ? "" : "~", ns / 1e6,
           measured ? "" : " (~ marks an estimate)");
    if (view->bandwidth > 0)
        printf("peaks      bandwidth %.1f GB/s from memory, arithmetic %.0f GFLOP/s in floating point\n"
               "           %s\n",
               view->bandwidth / 1e9, view->flops / 1e9,
               measured ? "matmuls in a narrower type, and work inside the cache, can pass 100%"
                        : "an estimate has no share: run kerf tune");
    printf("digest     %016" PRIx64 "\n", report->digest);
}

/* All groups of a rule take the same selectors. */
static void print_selectors(const kerf_plan_report *report) {
    bool any = false;
    for (uint32_t i = 0; i < report->group_count; i++) {
        const kerf_plan_group *group = report->groups[i];
        uint32_t first = 0;
        while (report->groups[first]->rule != group->rule) first++;
        if (!group->selectors || first < i) continue;
        printf("%-10s %s:", any ? "" : "selectors", group->rule);
        for (size_t r = 0; r < report->run_count; r++)
            printf("%s %s takes %u", r ? "," : "", report->runs[r], group->selectors[r]);
        putchar('\n');
        any = true;
    }
    if (!any && report->run_count > 0) puts("selectors  none: no per_run rule applies");
}

static void print_memory(const kerf_engine_info *info) {
    printf("memory     %s of %s: weights %s, KV %s (%s, %u tokens), scratch %s\n",
           cli_bytes(info->weight_bytes + info->kv_bytes + info->scratch_bytes).text,
           cli_bytes(info->memory_bytes).text, cli_bytes(info->weight_bytes).text, cli_bytes(info->kv_bytes).text,
           info->kv_cache_dtype, info->context, cli_bytes(info->scratch_bytes).text);
    if (info->state_bytes) printf("state      %s a sequence, counted with its KV\n", cli_bytes(info->state_bytes).text);
    if (info->longest_context == 0)
        puts("context    the weights do not fit");
    else
        printf("context    %sthe longest that fits is %u tokens\n", info->fits ? "" : "this does not fit; ",
               info->longest_context);
}

static void print_shares(const kerf_engine_info *info) {
    cli_table table = {.align = "llrrrrr"};
    cli_table_add(&table, "device\tlayers\tweights\tKV\tscratch\tof\tlongest context");
    for (size_t i = 0; i < info->share_count; i++) {
        const kerf_share *share = info->shares[i];
        char layers[32] = "", experts[48] = "";
        if (share->layers > 0)
            snprintf(layers, sizeof layers, "%u-%u", share->first_layer, share->first_layer + share->layers - 1);
        if (share->expert_layers > 0)
            snprintf(experts, sizeof experts, "%sexperts of %u", *layers ? ", " : "", share->expert_layers);
        cli_table_add(&table, "%s\t%s%s\t%s\t%s\t%s\t%s\t%u", share->name, layers, experts,
                      cli_bytes(share->weight_bytes).text, cli_bytes(share->kv_bytes).text,
                      cli_bytes(share->scratch_bytes).text, cli_bytes(share->memory_bytes).text,
                      share->longest_context);
    }
    printf("placement  %s\n", info->placement);
    if (info->shares[0]->taken_ops) printf("on the CPU %s, which the GPU lacks\n", info->shares[0]->taken_ops);
    putchar('\n');
    cli_table_print(&table);
}

void cli_plan_print_text(const cli_plan_view *view) {
    const kerf_plan_report *report = view->report;
    const kerf_engine_info *info = kerf_engine_describe(view->engine);
    printf("%s on ", info->circuit);
    for (size_t i = 0; i < info->share_count; i++) {
        const kerf_identity *device = info->shares[i]->device;
        printf("%s:%u (%s), ", kerf_backend_name(device->backend), device->index, device->fingerprint);
    }
    printf("%s step of %u", report->mode, report->min_rows);
    if (report->max_rows > report->min_rows) printf(" to %u", report->max_rows);
    printf(" row%s\n\n", report->max_rows == 1 ? "" : "s");
    print_launches(view, (int32_t)info->layers);
    print_totals(view);
    print_selectors(report);
    print_memory(info);
    for (uint32_t i = 0; i < report->defaulted_count; i++)
        printf("%-10s %s\n", i ? "" : "defaulted", report->defaulted[i]);
    if (info->share_count > 1) print_shares(info);
}

static void print_label_line(const char *text) {
    for (; *text; text++) {
        if (*text == '"' || *text == '\\') putchar('\\');
        putchar(*text);
    }
    fputs("\\n", stdout);
}

void cli_plan_print_dot(const cli_plan_view *view) {
    puts("digraph plan {\n  node [shape=box];");
    for (uint32_t i = 0; i < view->report->group_count; i++) {
        const kerf_plan_group *group = view->report->groups[i];
        printf("  g%u [label=\"", i);
        print_label_line(group->rule);
        print_label_line(group->nodes);
        for (uint32_t j = 0; j < group->pick_count; j++) print_label_line(group->picks[j]->chosen->kernel);
        if (group->layer >= 0 && (uint32_t)group->layer < kerf_engine_describe(view->engine)->layers)
            printf("layer %d, ", group->layer);
        printf("%s\"];\n", cli_bytes(group->bytes).text);
        for (uint32_t j = 0; j < group->input_count; j++) printf("  g%u -> g%u;\n", group->inputs[j], i);
    }
    puts("}");
}
