#include "cli/io.h"

enum { DEVICE_LIMIT = 256 };

static void print_json(const kerf_identity *identities, size_t count) {
    kerf_json *list = cli_json_list();
    for (size_t i = 0; i < count; i++) cli_push(list, cli_json_identity(&identities[i]));
    cli_print_json(list);
}

static void print_text(const kerf_identity *identities, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char line[512];
        kerf_identity_print(line, sizeof line, &identities[i]);
        puts(line);
    }
}

static cli_exit devices(const cli_args *args) {
    kerf_identity identities[DEVICE_LIMIT];
    const size_t count = kerf_devices(identities, DEVICE_LIMIT);
    if (count > DEVICE_LIMIT) return cli_fail("%zu devices are more than the limit of %d", count, DEVICE_LIMIT);
    (cli_has(args, "json") ? print_json : print_text)(identities, count);
    return CLI_OK;
}

const cli_command cli_devices = {
    .name = "devices",
    .summary = "List the devices that can run a model",
    .sections = {{"Output", cli_output_flags}},
    .run = devices,
};
