#include "cli/session.h"
#include "cli/table.h"

static const cli_flag flags[] = {
    {"budget", CLI_REAL, "SECONDS", "stop after this long, and keep what is done (default 120)", 0.001,
     .max = KERF_TUNE_BUDGET_LIMIT},
    {"again", CLI_SWITCH, .help = "measure even what is known, as after tuning on a busy machine"},
    {"read-report", CLI_TEXT, "FILE", .help = "first add the timings of a JSON profile report"},
    {"write-report", CLI_TEXT, "FILE", .help = "write this machine's timings as a JSON profile report"},
    {0},
};

static double speedup(const kerf_tune_gain *gain) { return gain->estimated_ns / gain->tuned_ns; }

static void print_json(const kerf_tune_report *report) {
    kerf_json *out = cli_json_object();
    cli_put_digest(out);
    cli_put(out, "measured", cli_json_count(report->measured));
    cli_put(out, "reused", cli_json_count(report->reused));
    cli_put(out, "remaining", cli_json_count(report->remaining));
    cli_put(out, "rejected", cli_json_count(report->rejected));
    cli_put(out, "above_bandwidth", cli_json_count(report->above_bandwidth));
    cli_put(out, "threads", cli_json_count(report->threads));
    cli_put(out, "saved", cli_json_bool(report->saved));
    cli_put(out, "seconds", cli_json_real(report->seconds));
    cli_put(out, "bandwidth_bytes_s", cli_json_real(report->bandwidth));
    cli_put(out, "flops_s", cli_json_real(report->flops));
    kerf_json *gains = cli_put(out, "gains", cli_json_list());
    for (size_t i = 0; i < report->gain_count; i++) {
        const kerf_tune_gain *gain = report->gains[i];
        kerf_json *item = cli_push(gains, cli_json_object());
        cli_put(item, "mode", cli_json_string(gain->mode));
        cli_put(item, "rows", cli_json_count(gain->rows));
        cli_put(item, "estimated_ns", cli_json_real(gain->estimated_ns));
        cli_put(item, "tuned_ns", cli_json_real(gain->tuned_ns));
        cli_put(item, "speedup", cli_json_real(speedup(gain)));
        cli_put(item, "kept", cli_json_bool(gain->kept));
    }
    cli_print_json(out);
}

static void print_gains(const kerf_tune_report *report) {
    cli_table table = {.align = "lrrrrl"};
    cli_table_add(&table, "step\trows\testimated ms\ttuned ms\tspeed-up\t");
    for (size_t i = 0; i < report->gain_count; i++) {
        const kerf_tune_gain *gain = report->gains[i];
        cli_table_add(&table, "%s\t%u\t%.2f\t%.2f\t%.2f\t%s", gain->mode, gain->rows, gain->estimated_ns / 1e6,
                      gain->tuned_ns / 1e6, speedup(gain), gain->kept ? "" : "the estimated picks stay");
    }
    putchar('\n');
    cli_table_print(&table);
}

static void print_text(const kerf_tune_report *report) {
    printf("cases      %u measured and %u reused, in %.1f s%s\n", report->measured, report->reused, report->seconds,
           report->saved ? "" : "; not saved");
    if (report->remaining)
        printf("           %u remain: the budget ran out, and another run goes on\n", report->remaining);
    if (report->above_bandwidth)
        printf("           %u read weights faster than memory can, so from a cache\n", report->above_bandwidth);
    printf("threads    %u\n", report->threads);
    if (report->bandwidth > 0)
        printf("peaks      %.1f GB/s, %.0f GFLOP/s\n", report->bandwidth / 1e9, report->flops / 1e9);
    if (report->gain_count)
        print_gains(report);
    else if (report->measured && !report->remaining)
        puts("gain       none: no kernel beat the estimated picks");
}

static cli_exit tune_model(cli_session *session) {
    const cli_args *args = session->args;
    const kerf_tune_options options = {
        .size = sizeof options,
        .flags = cli_has(args, "again") ? KERF_TUNE_AGAIN : 0,
        .budget_s = cli_real(args, "budget", 0),
        .read_report = cli_text(args, "read-report", NULL),
        .write_report = cli_text(args, "write-report", NULL),
    };
    CLI_TRY(cli_find_digest(session));
    kerf_tune_report *report;
    kerf_error err;
    CLI_TRY(cli_flag_status(session, kerf_tune(&report, session->model, &session->options, &options, &err), &err));
    cli_console_clear();
    cli_phases_end("tuning");
    (cli_has(args, "json") ? print_json : print_text)(report);
    kerf_tune_report_free(report);
    return CLI_OK;
}

static cli_exit tune(const cli_args *args) { return cli_with_model(args, tune_model); }

const cli_command cli_tune = {
    .name = "tune",
    .summary = "Measure which kernels are fastest for a model on this machine",
    .operands = {"MODEL"},
    .sections = {{"Tuning", flags}, {"Engine", cli_engine_flags}, {"Output", cli_output_flags}},
    .run = tune,
};
