#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cli/io.h"
#include "kerf/cache.h"

static const cli_flag flags[] = {
    {"yes", CLI_SWITCH, .help = "do not ask, as in a script", .letter = 'y'},
    {0},
};

typedef struct {
    const cli_args *args;
    const char *name;
    kerf_json *result;
} question;

static bool user_agrees(void) {
    if (!isatty(STDIN_FILENO)) {
        cli_note("Give --yes to delete them, since there is no terminal to ask on.");
        return false;
    }
    fputs("Delete them? [y/N] ", stderr);
    char *line;
    size_t size;
    if (cli_read_line(&line, &size) != CLI_OK) return false;
    line[strcspn(line, " \r\n")] = '\0';
    const bool agrees = strcasecmp(line, "y") == 0 || strcasecmp(line, "yes") == 0;
    free(line);
    return agrees;
}

static bool confirm(void *user, const kerf_removal *removal) {
    const question *asked = user;
    cli_note("%s has these files in %s:", asked->name, removal->snapshot);
    cli_put(asked->result, "name", cli_json_string(asked->name));
    kerf_json *files = cli_put(asked->result, "files", cli_json_list());
    for (size_t i = 0; i < removal->file_count; i++) {
        const kerf_cached_file *file = removal->files[i];
        cli_note("  %9s  %s%s", cli_bytes(file->bytes).text, file->name,
                 file->is_shared ? " (shared, so its bytes stay)" : "");
        cli_push(files, cli_json_string(file->name));
    }
    cli_put(asked->result, "freed_bytes", cli_json_count(removal->freed_bytes));
    cli_note("Deleting them frees %s. Hugging Face's tools use the same files.", cli_bytes(removal->freed_bytes).text);
    return cli_has(asked->args, "yes") || user_agrees();
}

static cli_exit rm(const cli_args *args) {
    for (size_t i = 0; i < args->operand_count; i++) {
        question asked = {args, args->operands[i], cli_json_object()};
        kerf_error err;
        CLI_TRY(cli_status(kerf_cache_remove(asked.name, confirm, &asked, &err), &err));
        if (cli_has(args, "json"))
            cli_print_json(asked.result);
        else
            printf("Deleted %s\n", asked.name);
        CLI_TRY(cli_flush());
    }
    return CLI_OK;
}

const cli_command cli_rm = {
    .name = "rm",
    .summary = "Delete a downloaded model, after showing its files and asking",
    .operands = {"MODEL..."},
    .sections = {{"Deleting", flags}, {"Output", cli_output_flags}},
    .run = rm,
};
