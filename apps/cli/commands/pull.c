#include <limits.h>

#include "cli/io.h"
#include "kerf/kerf.h"

static const cli_flag flags[] = {
    {"circuit", CLI_TEXT, "FILE", .help = "an architecture of your own, which the model needs"},
    {0},
};

/* The digest is null for a local path that holds no model. */
static cli_exit print_json(const char *path) {
    kerf_model *model;
    kerf_error err;
    const char *digest = NULL;
    kerf_status status = kerf_model_open(&model, path, NULL, &err);
    if (status == KERF_OK) status = kerf_model_digest(&digest, model, &err);
    kerf_json *out = cli_json_object();
    cli_put(out, "path", cli_json_string(path));
    cli_put(out, "model_digest", cli_json_string(digest));
    kerf_model_free(model);
    if (status == KERF_E_MEMORY) return cli_status(status, &err);
    if (status != KERF_OK) cli_log(NULL, KERF_LOG_WARNING, err.message);
    cli_print_json(out);
    return CLI_OK;
}

static cli_exit pull(const cli_args *args) {
    const kerf_model_options options = {
        .size = sizeof options,
        .log = cli_log,
        .progress = cli_progress,
        .circuit_path = cli_text(args, "circuit", NULL),
    };
    char path[PATH_MAX];
    kerf_error err;
    CLI_TRY(cli_status(kerf_pull(path, sizeof path, args->operands[0], &options, &err), &err));
    cli_console_clear();
    if (cli_has(args, "json")) return print_json(path);
    puts(path);
    return CLI_OK;
}

const cli_command cli_pull = {
    .name = "pull",
    .summary = "Download or update a hub model, check its files, and print its local path",
    .operands = {"MODEL"},
    .sections = {{"Model", flags}, {"Output", cli_output_flags}},
    .run = pull,
};
