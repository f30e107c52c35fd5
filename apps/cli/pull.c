#include <limits.h>

#include "io.h"
#include "kerf/kerf.h"

static cli_exit pull(const cli_args *args) {
    const kerf_model_options options = {.size = sizeof options, .log = cli_log, .progress = cli_progress};
    char path[PATH_MAX];
    kerf_error err;
    CLI_TRY(cli_status(kerf_pull(path, sizeof path, args->operands[0], &options, &err), &err));
    cli_console_clear();
    if (cli_has(args, "json")) {
        kerf_json *out = cli_json_object();
        cli_put(out, "path", cli_json_string(path));
        cli_print_json(out);
    } else {
        puts(path);
    }
    return CLI_OK;
}

const cli_command cli_pull = {
    .name = "pull",
    .summary = "Download a hub model, and print its local path",
    .operands = {"MODEL"},
    .sections = {{"Output", cli_output_flags}},
    .run = pull,
};
