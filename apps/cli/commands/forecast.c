/* `kerf plan --ranks`. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/ranks.h"
#include "cli/table.h"

const cli_flag cli_forecast_flags[] = {
    {"ranks", CLI_INTEGER, "N", "show the shares and predicted speed of N hosts like this", 1, .max = KERF_RANK_LIMIT},
    {"split", CLI_TEXT, "layers|rows", .help = "how they share the model (default layers)"},
    {"link", CLI_TEXT, "RATE,LATENCY", .help = "between them (default 10Gbit/s,50us)"},
    {"rank-memory", CLI_INTEGER, "MB", "of each (default: this device's)", 1, .max = INT32_MAX},
    {"prompt", CLI_INTEGER, "N", "tokens of the prompt to predict for (default 2048)", 1, .max = INT32_MAX},
    {0},
};

/* Bits are spelt out, so that no letter's case decides between them and bytes. */
static const struct {
    const char *name;
    double factor;
    bool is_time;
} units[] = {
    {"Gbit/s", 1e9 / 8, false}, {"Gbit", 1e9 / 8, false}, {"Gbps", 1e9 / 8, false}, {"Mbit/s", 1e6 / 8, false},
    {"Mbit", 1e6 / 8, false},   {"Mbps", 1e6 / 8, false}, {"ms", 1e-3, true},       {"us", 1e-6, true},
};

static bool read_quantity(kerf_forecast_options *out, const char *text, const char *end) {
    char *unit;
    const double number = strtod(text, &unit);
    while (unit < end && isspace((unsigned char)*unit)) unit++;
    for (size_t i = 0; i < KERF_COUNT(units) && number > 0 && isfinite(number); i++) {
        if (strlen(units[i].name) != (size_t)(end - unit) || strncasecmp(unit, units[i].name, end - unit) != 0)
            continue;
        *(units[i].is_time ? &out->latency : &out->bandwidth) = number * units[i].factor;
        return true;
    }
    return false;
}

static cli_exit read_link(kerf_forecast_options *out, const cli_args *args) {
    const char *text = cli_text(args, "link", NULL);
    for (const char *at = text, *end; at; at = *end ? end + 1 : NULL) {
        end = at + strcspn(at, ",");
        if (!read_quantity(out, at, end))
            return cli_misuse(args->command,
                              "--link is '%s', not a rate in Gbit/s or Mbit/s and a latency in us or ms, such as "
                              "10Gbit/s,50us",
                              text);
    }
    return CLI_OK;
}

static void print_json(const kerf_forecast *forecast, const kerf_engine *engine) {
    const kerf_engine_info *info = kerf_engine_describe(engine);
    kerf_json *out = cli_json_object();
    cli_put(out, "circuit", cli_json_string(info->circuit));
    cli_put(out, "device", cli_json_identity(info->device));
    cli_put(out, "split", cli_json_string(info->split));
    cli_put(out, "context", cli_json_count(info->context));
    cli_put(out, "fits", cli_json_bool(info->fits));
    cli_put_reproducibility(out, engine);
    kerf_json *ranks = cli_put(out, "ranks", cli_json_list());
    for (uint32_t i = 0; i < forecast->rank_count; i++) {
        const kerf_rank_forecast *rank = forecast->ranks[i];
        kerf_json *item = cli_push(ranks, cli_json_object());
        cli_put(item, "first_layer", cli_json_count(rank->first_layer));
        cli_put(item, "layers", cli_json_count(rank->layers));
        cli_put(item, "share", cli_json_real(rank->share));
        cli_put(item, "weight_bytes", cli_json_count(rank->weight_bytes));
        cli_put(item, "kv_bytes", cli_json_count(rank->kv_bytes));
        cli_put(item, "scratch_bytes", cli_json_count(rank->scratch_bytes));
        cli_put(item, "device_bytes", cli_json_count(rank->memory_bytes));
        cli_put(item, "sent_bytes", cli_json_count(rank->sent_bytes));
        cli_put(item, "messages", cli_json_count(rank->messages));
        cli_put(item, "decode_ns", cli_json_real(rank->decode_ns));
    }
    kerf_json *predicted = cli_put(out, "predicted", cli_json_object());
    cli_put(predicted, "link_bytes_s", cli_json_real(forecast->bandwidth));
    cli_put(predicted, "link_latency_s", cli_json_real(forecast->latency));
    cli_put(predicted, "measured", cli_json_bool(forecast->measured));
    cli_put(predicted, "prompt", cli_json_count(forecast->prompt));
    cli_put(predicted, "prefill_tok_s", cli_json_real(forecast->prefill_tok_s));
    cli_put(predicted, "decode_tok_s", cli_json_real(forecast->decode_tok_s));
    cli_print_json(out);
}

static void print_text(const kerf_forecast *forecast, const kerf_engine *engine) {
    const kerf_engine_info *info = kerf_engine_describe(engine);
    printf("%s on %u ranks, each %s: --threads %u --split %s --context %u\n\n", info->circuit, info->ranks,
           info->device->name, info->threads, info->split, info->context);
    cli_table table = {.align = "rrrrrrrrrr"};
    cli_table_add(&table, "rank\tlayers\tshare\tweights\tKV\tscratch\tmemory\tsent a token\tmessages\tms a token");
    for (uint32_t i = 0; i < forecast->rank_count; i++) {
        const kerf_rank_forecast *rank = forecast->ranks[i];
        char layers[32] = "none";
        if (rank->layers)
            snprintf(layers, sizeof layers, "%u-%u", rank->first_layer, rank->first_layer + rank->layers - 1);
        cli_table_add(&table, "%u\t%s\t%.0f%%\t%s\t%s\t%s\t%s\t%s\t%ju\t%.2f", i, layers, 100 * rank->share,
                      cli_bytes(rank->weight_bytes).text, cli_bytes(rank->kv_bytes).text,
                      cli_bytes(rank->scratch_bytes).text, cli_bytes(rank->memory_bytes).text,
                      cli_bytes(rank->sent_bytes).text, (uintmax_t)rank->messages, rank->decode_ns / 1e6);
    }
    cli_table_print(&table);
    if (!info->fits) printf("\nThe model does not fit with that context.\n");
    printf(
        "\nPredicted for %g Gbit/s and %g us, from %s:\n  prefill %9.1f tok/s over %u tokens\n  decode  %9.1f tok/s\n",
        forecast->bandwidth * 8 / 1e9, forecast->latency * 1e6,
        forecast->measured ? "timed kernels" : "rough estimates ('kerf tune' times the kernels)",
        forecast->prefill_tok_s, forecast->prompt, forecast->decode_tok_s);
}

cli_exit cli_forecast(cli_session *session) {
    const cli_args *args = session->args;
    kerf_forecast_options options = {.size = sizeof options, .prompt = (uint32_t)cli_integer(args, "prompt", 0)};
    CLI_TRY(read_link(&options, args));
    session->options.flags |= KERF_ENGINE_PLAN_ONLY;
    session->options.ranks = cli_integer(args, "ranks", 0);
    session->options.split = cli_text(args, "split", NULL);
    session->options.rank_bytes = cli_integer(args, "rank-memory", 0) * 1000000;
    CLI_TRY(cli_open_engine(session));
    kerf_forecast *forecast;
    kerf_error err;
    CLI_TRY(cli_flag_status(session, kerf_forecast_ranks(&forecast, session->engine, &options, &err), &err));
    (cli_has(args, "json") ? print_json : print_text)(forecast, session->engine);
    kerf_forecast_free(forecast);
    return CLI_OK;
}
