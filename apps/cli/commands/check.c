#include "cli/ranks.h"
#include "cli/table.h"

enum { DEFAULT_PLANS = 3 };

static const cli_flag flags[] = {
    {"plans", CLI_INTEGER, "N", "random plans to try (default 3)", 0, .max = KERF_CHECK_PLAN_LIMIT},
    {"seed", CLI_INTEGER, "S", .help = "of the prompt, the sampler and the plans (default 0)"},
    {0},
};

static const char *const result_names[] = {
    [KERF_CASE_IDENTICAL] = "identical",
    [KERF_CASE_DIFFERENT] = "different",
    [KERF_CASE_SKIPPED] = "skipped",
};

static void print_json(const kerf_check_report *report) {
    kerf_json *out = cli_json_object();
    cli_put(out, "identical", cli_json_bool(report->identical));
    cli_put_digest(out);
    cli_put(out, "system_fingerprint", cli_json_string(report->system_fingerprint));
    cli_put(out, "reproducible", cli_json_bool(report->reproducible));
    cli_put(out, "prompt_tokens", cli_json_count(report->prompt_tokens));
    cli_put(out, "reply_tokens", cli_json_count(report->reply_tokens));
    kerf_json *cases = cli_put(out, "cases", cli_json_list());
    for (size_t i = 0; i < report->case_count; i++) {
        const kerf_check_case *item = report->cases[i];
        kerf_json *entry = cli_push(cases, cli_json_object());
        cli_put(entry, "name", cli_json_string(item->name));
        cli_put(entry, "result", cli_json_string(result_names[item->result]));
        cli_put(entry, "logits_hash", item->result == KERF_CASE_SKIPPED ? NULL : cli_json_string(item->logits_hash));
        cli_put(entry, "detail", cli_json_string(item->detail));
    }
    cli_print_json(out);
}

static void print_text(const kerf_check_report *report) {
    size_t counts[KERF_COUNT(result_names)] = {0};
    cli_table table = {.align = "llll"};
    cli_table_add(&table, "case\tresult\tlogits_hash");
    for (size_t i = 0; i < report->case_count; i++) {
        const kerf_check_case *item = report->cases[i];
        cli_table_add(&table, "%s\t%s\t%s\t%s", item->name, i ? result_names[item->result] : "", item->logits_hash,
                      item->detail);
        counts[item->result] += i > 0;
    }
    cli_table_print(&table);
    printf("\n%zu identical, %zu different, %zu skipped, over a prompt of %u tokens and a sampled reply of %u\n",
           counts[KERF_CASE_IDENTICAL], counts[KERF_CASE_DIFFERENT], counts[KERF_CASE_SKIPPED], report->prompt_tokens,
           report->reply_tokens);
}

static cli_exit check_model(cli_session *session) {
    const kerf_check_options options = {
        .size = sizeof options,
        .plans = (uint32_t)cli_integer(session->args, "plans", DEFAULT_PLANS),
        .seed = cli_integer(session->args, "seed", 0),
    };
    CLI_TRY(cli_find_digest(session));
    kerf_check_report *report;
    kerf_error err;
    CLI_TRY(cli_flag_status(session, kerf_check(&report, session->model, &session->options, &options, &err), &err));
    (cli_has(session->args, "json") ? print_json : print_text)(report);
    const bool identical = report->identical;
    kerf_check_report_free(report);
    CLI_TRY(cli_flush());
    return identical ? CLI_OK : cli_fail("the results are not identical");
}

static cli_exit check(const cli_args *args) { return cli_with_ranks(args, check_model); }

const cli_command cli_check = {
    .name = "check",
    .summary = "Run a model in every way that must not matter, and compare the bits",
    .operands = {"MODEL"},
    .sections = {{"Checking", flags},
                 {"Baseline", cli_engine_flags},
                 {"Under mpirun", cli_rank_flags},
                 {"Output", cli_output_flags}},
    .run = check,
    .chooses_adapters = true,
};
