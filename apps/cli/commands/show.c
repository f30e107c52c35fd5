#include <string.h>

#include "cli/session.h"

static const cli_flag flags[] = {
    {"circuit", CLI_TEXT, "FILE", .help = "an architecture of your own, which the model needs"},
    {0},
};

/* Those that the model's files set. */
static kerf_json *sampling_json(const kerf_sampling *sampling) {
    const struct {
        uint32_t bit;
        const char *name;
        double value;
    } settings[] = {
        {KERF_GIVEN_TEMPERATURE, "temperature", sampling->temperature},
        {KERF_GIVEN_TOP_K, "top_k", (double)sampling->top_k},
        {KERF_GIVEN_TOP_P, "top_p", sampling->top_p},
        {KERF_GIVEN_MIN_P, "min_p", sampling->min_p},
        {KERF_GIVEN_REPETITION_PENALTY, "repetition_penalty", sampling->repetition_penalty},
        {KERF_GIVEN_PRESENCE_PENALTY, "presence_penalty", sampling->presence_penalty},
        {KERF_GIVEN_FREQUENCY_PENALTY, "frequency_penalty", sampling->frequency_penalty},
    };
    kerf_json *out = cli_json_object();
    for (size_t i = 0; i < KERF_COUNT(settings); i++)
        if (sampling->given & settings[i].bit) cli_put(out, settings[i].name, cli_json_real(settings[i].value));
    return out;
}

/* A model that kerf cannot run is still shown, with the reason. */
static cli_exit add_plan(kerf_json *out, cli_session *session) {
    session->options.flags |= KERF_ENGINE_PLAN_ONLY;
    session->options.log = NULL;
    kerf_error err;
    const kerf_status status = kerf_engine_open(&session->engine, session->model, &session->options, &err);
    if (status == KERF_E_MEMORY) return cli_status(status, &err);
    const kerf_engine_info *plan = status == KERF_OK ? kerf_engine_describe(session->engine) : NULL;
    cli_put(out, "layers", plan ? cli_json_count(plan->layers) : NULL);
    cli_put(out, "vocabulary", plan ? cli_json_count(plan->vocabulary) : NULL);
    cli_put(out, "longest_context", plan ? cli_json_count(plan->longest_context) : NULL);
    cli_put(out, "weight_bytes", plan ? cli_json_count(plan->weight_bytes) : NULL);
    cli_put(out, "refusal", plan ? NULL : cli_json_string(err.message));
    return CLI_OK;
}

static void write_value(kerf_buffer *out, const char *key, const kerf_json *value) {
    const double number = kerf_json_number(value);
    if (strcmp(key, "weight_bytes") == 0)
        kerf_buffer_puts(out, cli_bytes(kerf_json_uint64(value)).text);
    else if (strcmp(key, "parameters") == 0 && number >= 1e6)
        kerf_buffer_printf(out, "%.1f %s", number / (number < 1e9 ? 1e6 : 1e9), number < 1e9 ? "million" : "billion");
    else if (kerf_json_is(value, KERF_JSON_BOOLEAN))
        kerf_buffer_puts(out, kerf_json_is_true(value) ? "yes" : "no");
    else if (kerf_json_is_container(value))
        kerf_json_write(out, value);
    else
        kerf_buffer_puts(out, kerf_json_text(value));
}

static void print_text(const kerf_json *facts) {
    kerf_buffer text = {0};
    KERF_JSON_EACH(fact, facts) {
        if (!fact->value || (kerf_json_is_container(fact->value) && !kerf_json_count(fact->value))) continue;
        kerf_buffer_printf(&text, "%-19s", fact->key);
        write_value(&text, fact->key, fact->value);
        kerf_buffer_puts(&text, "\n");
    }
    cli_console_clear();
    cli_write(stdout, cli_need(text.failed ? NULL : text.data), text.size);
    kerf_buffer_free(&text);
}

static cli_exit show_model(cli_session *session) {
    const kerf_model_info *info = kerf_model_describe(session->model);
    kerf_json *out = cli_json_object();
    cli_put(out, "name", cli_json_string(info->name));
    cli_put(out, "path", cli_json_string(info->path));
    cli_put(out, "architecture", cli_json_string(info->architecture));
    cli_put(out, "parameters", info->parameter_count ? cli_json_count(info->parameter_count) : NULL);
    cli_put(out, "weight_type", cli_json_string(info->weight_type));
    cli_put(out, "has_weights", cli_json_bool(info->has_weights));
    cli_put(out, "has_chat_template", cli_json_bool(info->has_chat_template));
    cli_put(out, "end_tokens", cli_json_ids(info->end_tokens, info->end_token_count));
    cli_put(out, "sampling", sampling_json(info->sampling));
    CLI_TRY(add_plan(out, session));
    CLI_TRY(cli_find_digest(session));
    cli_put_digest(out);
    (cli_has(session->args, "json") ? cli_print_json : print_text)(out);
    return CLI_OK;
}

static cli_exit show(const cli_args *args) { return cli_with_weightless_model(args, show_model); }

const cli_command cli_show = {
    .name = "show",
    .summary = "Describe a model, without downloading its weights",
    .operands = {"MODEL"},
    .sections = {{"Model", flags}, {"Output", cli_output_flags}},
    .run = show,
};
