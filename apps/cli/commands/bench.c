#include <string.h>
#include <strings.h>

#include "cli/ranks.h"
#include "cli/table.h"

enum { DEFAULT_PROMPT = 512, DEFAULT_GENERATE = 128, TOKEN_LIMIT = 1 << 24 };

static const cli_flag flags[] = {
    {"prompt", CLI_INTEGER, "N", "prompt tokens to time; 0 skips them (default 512)", 0, TOKEN_LIMIT, 'p'},
    {"generate", CLI_INTEGER, "N", "decode steps to time; 0 skips them (default 128)", 0, TOKEN_LIMIT, 'n'},
    {"batch", CLI_INTEGER, "N", "sequences at once (default 1)", 1, .max = KERF_SEQUENCE_LIMIT},
    {"depth", CLI_INTEGER, "N", "tokens that each sequence already holds (default 0)", 0, .max = TOKEN_LIMIT},
    {"verify", CLI_INTEGER, "N", "also time steps that verify N rows, against decode steps", 2,
     .max = 1 + KERF_DRAFT_LIMIT},
    {"repeat", CLI_INTEGER, "N", "samples of each (default 5)", 1, .max = KERF_BENCH_REPEAT_LIMIT},
    {"trace", CLI_TEXT, "FILE", .help = "write a timeline of one more pass, for Perfetto"},
    {0},
};

static void put_series(kerf_json *out, const char *median_key, const char *samples_key,
                       const kerf_bench_series *series) {
    cli_put(out, median_key, cli_json_real(series->median));
    kerf_json *samples = cli_put(out, samples_key, cli_json_list());
    for (size_t i = 0; i < series->count; i++) cli_push(samples, cli_json_real(series->samples[i]));
}

static kerf_json *cost_json(const kerf_bench_cost *cost) {
    kerf_json *out = cli_json_object();
    cli_put(out, "part", cli_json_string(cost->part));
    cli_put(out, "rule", cli_json_string(cost->rule));
    cli_put(out, "nodes", cli_json_string(cost->nodes));
    cli_put(out, "kernels", cli_json_string(cost->kernels));
    cli_put(out, "calls", cli_json_count(cost->calls));
    cli_put(out, "ns", cli_json_count(cost->ns));
    cli_put(out, "share", cli_json_real(cost->share));
    return out;
}

static void print_json(const kerf_bench_report *report, const kerf_bench_options *options, const kerf_engine *engine) {
    const kerf_engine_info *info = kerf_engine_describe(engine);
    kerf_json *out = cli_json_object();
    cli_put(out, "device", cli_json_identity(info->device));
    cli_put(out, "threads", cli_json_count(info->threads));
    cli_put(out, "split", cli_json_string(info->split));
    cli_put(out, "prompt", cli_json_count(options->prompt));
    cli_put(out, "generate", cli_json_count(options->generate));
    cli_put(out, "batch", cli_json_count(options->batch));
    cli_put(out, "depth", cli_json_count(options->depth));
    put_series(out, "prefill_tok_s", "prefill_samples", report->prefill);
    put_series(out, "decode_tok_s", "decode_samples", report->decode);
    put_series(out, "bandwidth_bytes_s", "bandwidth_samples", report->bandwidth);
    put_series(out, "verify_cost", "verify_samples", report->verify_cost);
    cli_put(out, "step_bytes", options->generate ? cli_json_count(report->step_bytes) : NULL);
    cli_put(out, "bandwidth_share", cli_json_real(report->bandwidth_share));
    cli_put(out, "hot_share", cli_json_real(report->hot_share));
    cli_put(out, "peak_rss_bytes", cli_json_count(report->peak_rss_bytes));
    cli_put(out, "weight_bytes", cli_json_count(info->weight_bytes));
    cli_put(out, "kv_bytes", cli_json_count(report->kv_bytes));
    cli_put_reproducibility(out, engine);
    kerf_json *costs = report->cost_count ? cli_put(out, "profile", cli_json_list()) : NULL;
    for (size_t i = 0; i < report->cost_count; i++) cli_push(costs, cost_json(report->costs[i]));
    cli_print_json(out);
}

static void print_series(const char *name, const kerf_bench_series *series, const char *unit, double scale) {
    if (series->count == 0) return;
    printf("%-9s %9.1f %-5s  samples", name, series->median * scale, unit);
    for (size_t i = 0; i < series->count; i++) printf(" %.1f", series->samples[i] * scale);
    putchar('\n');
}

static void print_profile(const kerf_bench_report *report) {
    cli_table table = {.align = "lrrrrrrll"};
    for (size_t i = 0; i < report->cost_count; i++) {
        const kerf_bench_cost *cost = report->costs[i];
        const double ns = (double)cost->ns;
        if (i == 0 || strcmp(cost->part, report->costs[i - 1]->part) != 0) {
            cli_table_add(&table, "%s", "");
            cli_table_add(&table, "%s\tms\tshare\tcalls\tus each\tGB/s\tGFLOP/s\tkernels\tnodes", cost->part);
        }
        if (cost->rule)
            cli_table_add(&table, "  %s\t%.2f\t%.1f%%\t%llu\t%.1f\t%.1f\t%.0f\t%s\t%s", cost->rule, ns / 1e6,
                          100 * cost->share, (unsigned long long)cost->calls, ns / 1e3 / (double)cost->calls,
                          ns > 0 ? cost->bytes / ns : 0, ns > 0 ? cost->flops / ns : 0, cost->kernels, cost->nodes);
        else
            cli_table_add(&table, "  (outside launches)\t%.2f\t%.1f%%", ns / 1e6, 100 * cost->share);
    }
    cli_table_print(&table);
}

static void print_text(const kerf_bench_report *report, const kerf_bench_options *options, const kerf_engine *engine) {
    const kerf_engine_info *info = kerf_engine_describe(engine);
    printf("%s on %s: --threads %u --prompt %u --generate %u --batch %u --depth %u\n\n", info->circuit,
           info->device->name, info->threads, options->prompt, options->generate, options->batch, options->depth);
    print_series("prefill", report->prefill, "tok/s", 1);
    print_series("decode", report->decode, "tok/s", 1);
    print_series("bandwidth", report->bandwidth, "GB/s", 1e-9);
    putchar('\n');
    if (report->verify_cost->count)
        printf("Verifying %ju rows takes %.2f decode steps.\n", (uintmax_t)options->verify,
               report->verify_cost->median);
    if (info->split)
        printf("%u ranks ran with --split %s. The bandwidth is rank 0's, which peaked at %s.\n", info->ranks,
               info->split, cli_bytes(report->peak_rss_bytes).text);
    if (options->generate && !info->split)
        printf("A decode step reads %s, at %.0f%% of the bandwidth.\n", cli_bytes(report->step_bytes).text,
               100 * report->bandwidth_share);
    if (report->hot_share >= 0)
        printf("The GPU held the expert for %.0f%% of the choices among the CPU's.\n", 100 * report->hot_share);
    if (!info->split)
        printf("Peak memory is %s, with %s of weights and %s of KV.\n", cli_bytes(report->peak_rss_bytes).text,
               cli_bytes(info->weight_bytes).text, cli_bytes(report->kv_bytes).text);
    if (options->flags & KERF_BENCH_PROFILE) print_profile(report);
}

static cli_exit measure(cli_session *session, FILE *trace) {
    const cli_args *args = session->args;
    const kerf_bench_options options = {
        .size = sizeof options,
        .flags = (cli_has(args, "verbose") ? KERF_BENCH_PROFILE : 0) | (trace ? KERF_BENCH_TRACE : 0),
        .prompt = (uint32_t)cli_integer(args, "prompt", DEFAULT_PROMPT),
        .generate = (uint32_t)cli_integer(args, "generate", DEFAULT_GENERATE),
        .batch = (uint32_t)cli_integer(args, "batch", 1),
        .depth = (uint32_t)cli_integer(args, "depth", 0),
        .repeats = cli_integer(args, "repeat", 0),
        .log = cli_log,
        .progress = cli_progress,
        .verify = cli_integer(args, "verify", 0),
    };
    if (session->options.draft && strcasecmp(session->options.draft, "none") != 0)
        return cli_misuse(args->command, "a benchmark takes no drafts, since its tokens are random; see --verify");
    session->options.draft = options.verify ? "ngram" : "none";
    session->options.max_sequences = options.batch;
    if (options.depth == 0) session->options.flags |= KERF_ENGINE_NO_PREFIX_CACHE;
    CLI_TRY(cli_open_engine(session));
    kerf_bench_report *report;
    kerf_error err;
    CLI_TRY(cli_flag_status(session, kerf_bench(&report, session->engine, &options, &err), &err));
    (cli_has(args, "json") ? print_json : print_text)(report, &options, session->engine);
    if (trace) fwrite(report->trace, 1, report->trace_size, trace);
    kerf_bench_report_free(report);
    return CLI_OK;
}

/* The trace's file is made first, so that a wrong path does not cost a whole run. */
static cli_exit bench_model(cli_session *session) {
    const char *path = cli_text(session->args, "trace", NULL);
    FILE *trace;
    CLI_TRY(cli_create(&trace, path));
    const cli_exit result = measure(session, trace);
    CLI_TRY(cli_close(trace, path));
    return result;
}

static cli_exit bench(const cli_args *args) { return cli_with_ranks(args, bench_model); }

const cli_command cli_bench = {
    .name = "bench",
    .summary = "Time prompts and decoding; a bare config.json runs on random weights",
    .operands = {"MODEL"},
    .sections = {{"Work", flags},
                 {"Engine", cli_engine_flags},
                 {"Under mpirun", cli_rank_flags},
                 {"Output", cli_output_flags}},
    .run = bench,
    .chooses_adapters = true,
};
