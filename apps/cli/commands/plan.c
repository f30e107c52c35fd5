#include "cli/commands/plan.h"

#include <math.h>
#include <string.h>

#include "cli/ranks.h"

static const cli_flag flags[] = {
    {"mode", CLI_CHOICE, "decode|multi_seq|prefill|draft|verify|verify_batch",
     .help = "the kind of step (default: by the rows)"},
    {"rows", CLI_INTEGER, "N", "rows of the step", 1, .max = KERF_CHUNK_LIMIT},
    {"runs", CLI_TEXT, "RUNS", .help = "of a verify_batch step: '4x3 2x1' is 3 sequences of 4 rows, then 1 of 2"},
    {"peaks", CLI_SWITCH, .help = "measure the device's peaks now; timed launches show their share"},
    {"dot", CLI_SWITCH, .help = "print a graph for Graphviz"},
    {0},
};

cli_peak_share cli_plan_share(const cli_plan_view *view, const kerf_plan_group *group) {
    bool measured = group->ns > 0;
    for (uint32_t i = 0; i < group->pick_count; i++) measured &= group->picks[i]->chosen->measured;
    const kerf_engine_info *info = kerf_engine_describe(view->engine);
    const kerf_share *where = info->shares[group->share];
    const double bandwidth = where->device == info->device ? view->bandwidth : where->bandwidth;
    const double flops = where->device == info->device ? view->flops : where->flops;
    if (bandwidth <= 0 || flops <= 0 || !measured) return (cli_peak_share){NULL, NAN};
    const double reading = (double)group->bytes * 1e9 / group->ns / bandwidth;
    const double arithmetic = (double)group->flops * 1e9 / group->ns / flops;
    return reading >= arithmetic ? (cli_peak_share){"bandwidth", reading} : (cli_peak_share){"arithmetic", arithmetic};
}

static kerf_json *choice_json(const kerf_plan_choice *choice) {
    kerf_json *out = cli_json_object();
    cli_put(out, "kernel", cli_json_string(choice->kernel));
    cli_put(out, "backend", cli_json_string(kerf_backend_name(choice->pick.backend)));
    cli_put(out, "device_index", cli_json_count(choice->pick.device_index));
    cli_put(out, "kernel_source", cli_json_string(choice->pick.kernel_source));
    cli_put(out, "kernel_revision_hash", cli_json_hex(choice->pick.kernel_revision_hash));
    cli_put(out, "measured", cli_json_bool(choice->measured));
    cli_put(out, "ns", cli_json_real(choice->ns));
    return out;
}

static kerf_json *launch_json(const kerf_plan_launch *launch) {
    kerf_json *out = choice_json(launch->chosen);
    cli_put(out, "op", cli_json_string(launch->op));
    cli_put(out, "dtype", cli_json_string(launch->dtype));
    cli_put(out, "rows", cli_json_count(launch->rows));
    cli_put(out, "n", cli_json_count(launch->n));
    cli_put(out, "k", cli_json_count(launch->k));
    cli_put(out, "experts", cli_json_count(launch->experts));
    cli_put(out, "top_k", cli_json_count(launch->top_k));
    cli_put(out, "kv_heads", cli_json_count(launch->kv_heads));
    cli_put(out, "runner_up", launch->runner_up ? choice_json(launch->runner_up) : NULL);
    return out;
}

static kerf_json *group_json(const cli_plan_view *view, const kerf_plan_group *group) {
    kerf_json *out = cli_json_object();
    cli_put(out, "rule", cli_json_string(group->rule));
    cli_put(out, "file", cli_json_string(group->file));
    cli_put(out, "line", cli_json_count(group->line));
    cli_put(out, "numerics", cli_json_string(group->numerics));
    cli_put(out, "layer", cli_json_integer(group->layer));
    cli_put(out, "device", cli_json_count(group->share));
    cli_put(out, "nodes", cli_json_string(group->nodes));
    cli_put(out, "launches", cli_json_count(group->launches));
    cli_put(out, "copies", cli_json_count(group->copies));
    cli_put(out, "bytes", cli_json_count(group->bytes));
    cli_put(out, "flops", cli_json_count(group->flops));
    cli_put(out, "ns", cli_json_real(group->ns));
    const cli_peak_share share = cli_plan_share(view, group);
    cli_put(out, "peak", cli_json_string(share.peak));
    cli_put(out, "peak_share", cli_json_real(share.share));
    kerf_json *selectors = cli_put(out, "selectors", cli_json_list());
    for (size_t i = 0; group->selectors && i < view->report->run_count; i++) {
        kerf_json *taken = cli_json_object();
        cli_put(taken, "run", cli_json_string(view->report->runs[i]));
        cli_put(taken, "selector", cli_json_count(group->selectors[i]));
        cli_push(selectors, taken);
    }
    kerf_json *picks = cli_put(out, "picks", cli_json_list());
    for (uint32_t i = 0; i < group->pick_count; i++) cli_push(picks, launch_json(group->picks[i]));
    return out;
}

static kerf_json *memory_json(const kerf_engine_info *info) {
    kerf_json *out = cli_json_object();
    cli_put(out, "weight_bytes", cli_json_count(info->weight_bytes));
    cli_put(out, "kv_bytes", cli_json_count(info->kv_bytes));
    cli_put(out, "state_bytes", cli_json_count(info->state_bytes));
    cli_put(out, "scratch_bytes", cli_json_count(info->scratch_bytes));
    cli_put(out, "needed_bytes", cli_json_count(info->weight_bytes + info->kv_bytes + info->scratch_bytes));
    cli_put(out, "device_bytes", cli_json_count(info->memory_bytes));
    cli_put(out, "kv_cache_dtype", cli_json_string(info->kv_cache_dtype));
    cli_put(out, "context", cli_json_count(info->context));
    cli_put(out, "longest_context", cli_json_count(info->longest_context));
    cli_put(out, "fits", cli_json_bool(info->fits));
    return out;
}

static kerf_json *share_json(const kerf_share *share) {
    kerf_json *out = cli_json_identity(share->device);
    cli_put(out, "first_layer", cli_json_count(share->first_layer));
    cli_put(out, "layers", cli_json_count(share->layers));
    cli_put(out, "expert_layers", cli_json_count(share->expert_layers));
    cli_put(out, "taken_ops", share->taken_ops ? cli_json_string(share->taken_ops) : NULL);
    cli_put(out, "weight_bytes", cli_json_count(share->weight_bytes));
    cli_put(out, "kv_bytes", cli_json_count(share->kv_bytes));
    cli_put(out, "scratch_bytes", cli_json_count(share->scratch_bytes));
    cli_put(out, "device_bytes", cli_json_count(share->memory_bytes));
    cli_put(out, "longest_context", cli_json_count(share->longest_context));
    return out;
}

static void print_json(const cli_plan_view *view) {
    const kerf_plan_report *report = view->report;
    const kerf_engine_info *info = kerf_engine_describe(view->engine);
    kerf_json *out = cli_json_object();
    cli_put(out, "circuit", cli_json_string(info->circuit));
    cli_put(out, "device", cli_json_identity(info->device));
    cli_put(out, "mode", cli_json_string(report->mode));
    cli_put(out, "rows", cli_json_count(report->rows));
    cli_put(out, "min_rows", cli_json_count(report->min_rows));
    cli_put(out, "max_rows", cli_json_count(report->max_rows));
    cli_put(out, "digest", cli_json_hex(report->digest));
    cli_put(out, "launches", cli_json_count(report->launches));
    cli_put(out, "copies", cli_json_count(report->copies));
    cli_put(out, "arena_bytes", cli_json_count(report->arena_bytes));
    cli_put_reproducibility(out, view->engine);
    cli_put(out, "memory", memory_json(info));
    cli_put(out, "placement", cli_json_string(info->placement));
    kerf_json *devices = cli_put(out, "devices", cli_json_list());
    for (size_t i = 0; i < info->share_count; i++) cli_push(devices, share_json(info->shares[i]));
    kerf_json *defaulted = cli_put(out, "defaulted", cli_json_list());
    for (uint32_t i = 0; i < report->defaulted_count; i++) cli_push(defaulted, cli_json_string(report->defaulted[i]));
    kerf_json *groups = cli_put(out, "groups", cli_json_list());
    for (uint32_t i = 0; i < report->group_count; i++) cli_push(groups, group_json(view, report->groups[i]));
    cli_print_json(out);
}

/* A step that is wider than the defaults allow is shown as an engine made for it would run it. */
static cli_exit open_planner(cli_session *session, const kerf_plan_options *step) {
    kerf_engine_options *options = &session->options;
    options->flags |= KERF_ENGINE_PLAN_ONLY;
    CLI_TRY(cli_open_engine(session));
    const kerf_engine_info *info = kerf_engine_describe(session->engine);
    const bool is_prefill = !step->mode || strcmp(step->mode, "prefill") == 0;
    if (is_prefill && step->rows > info->chunk && options->chunk == 0)
        options->chunk = step->rows;
    else if (!is_prefill && step->rows > info->max_sequences && step->rows <= KERF_SEQUENCE_LIMIT)
        options->max_sequences = step->rows;
    else
        return CLI_OK;
    kerf_engine_free(session->engine);
    session->engine = NULL;
    return cli_open_engine(session);
}

static cli_exit plan_model(cli_session *session) {
    const cli_args *args = session->args;
    const kerf_plan_options options = {
        .size = sizeof options,
        .rows = (uint32_t)cli_integer(args, "rows", 0),
        .mode = cli_text(args, "mode", NULL),
        .runs = cli_text(args, "runs", NULL),
    };
    CLI_TRY(open_planner(session, &options));
    const kerf_engine_info *info = kerf_engine_describe(session->engine);
    cli_plan_view view = {.engine = session->engine, .bandwidth = info->bandwidth, .flops = info->flops};
    kerf_error err;
    if (cli_has(args, "peaks"))
        CLI_TRY(cli_status(kerf_measure_peaks(&view.bandwidth, &view.flops, session->engine, &err), &err));
    kerf_plan_report *report;
    CLI_TRY(cli_flag_status(session, kerf_inspect_plan(&report, session->engine, &options, &err), &err));
    view.report = report;
    (cli_has(args, "json") ? print_json : cli_has(args, "dot") ? cli_plan_print_dot : cli_plan_print_text)(&view);
    kerf_plan_report_free(report);
    return CLI_OK;
}

static cli_exit plan(const cli_args *args) {
    if (cli_has(args, "json") && cli_has(args, "dot"))
        return cli_misuse(args->command, "give --json or --dot, not both");
    const bool has_ranks = cli_has(args, "ranks");
    for (const cli_flag *flag = has_ranks ? flags : cli_forecast_flags; flag->name; flag++)
        if (cli_has(args, flag->name))
            return cli_misuse(args->command, "--%s %s --ranks", flag->name, has_ranks ? "does not go with" : "needs");
    return cli_with_weightless_model(args, has_ranks ? cli_forecast : plan_model);
}

const cli_command cli_plan = {
    .name = "plan",
    .summary = "Show what a step launches and the memory it needs, without loading weights",
    .operands = {"MODEL"},
    .sections = {{"Step", flags},
                 {"Ranks", cli_forecast_flags},
                 {"Engine", cli_engine_flags},
                 {"Output", cli_output_flags}},
    .run = plan,
};
