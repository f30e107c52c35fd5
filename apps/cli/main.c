#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/os/topology.h"
#include "cli/io.h"
#include "kerf/kerf.h"

/* Each is defined in commands/, in the file of its name. */
extern const cli_command cli_run, cli_embed, cli_score, cli_tokenize, cli_plan, cli_check, cli_bench, cli_devices,
    cli_pull, cli_serve, cli_tune, cli_bundle, cli_list, cli_show, cli_quantize, cli_rm, cli_batch, cli_verify;

static const cli_command *const commands[] = {
    &cli_run,   &cli_serve, &cli_batch,  &cli_embed,   &cli_score, &cli_tokenize, &cli_plan, &cli_check, &cli_verify,
    &cli_bench, &cli_tune,  &cli_bundle, &cli_devices, &cli_pull,  &cli_list,     &cli_show, &cli_rm,    &cli_quantize,
};

static void print_overview(FILE *stream) {
    fputs("Usage: kerf COMMAND [MODEL] [FLAGS]\n\nCommands:\n", stream);
    for (size_t i = 0; i < KERF_COUNT(commands); i++)
        fprintf(stream, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nMODEL is a folder, a GGUF file or a hub name (owner/name, or owner/name:Q4_K_M).\n"
          "'kerf COMMAND --help' lists a command's flags, and 'kerf --version' prints the version.\n",
          stream);
}

static cli_exit find_command(const cli_command **out, const char *word) {
    cli_guess guess = {0};
    for (size_t i = 0; i < KERF_COUNT(commands); i++) {
        *out = commands[i];
        if (strcmp(word, commands[i]->name) == 0) return CLI_OK;
        cli_guess_offer(&guess, word, strlen(word), commands[i]->name);
    }
    if (guess.best) return cli_misuse(NULL, "no command '%s'; did you mean '%s'?", word, guess.best);
    return cli_misuse(NULL, word[0] == '-' ? "a command comes before '%s'" : "no command '%s'", word);
}

static cli_exit dispatch(char **words) {
    if (!words[0]) {
        print_overview(stderr);
        return CLI_MISUSED;
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("kerf %s\n", kerf_version());
        return CLI_OK;
    }
    const bool asks_help =
        strcmp(words[0], "help") == 0 || strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0;
    if (asks_help && !words[1]) {
        print_overview(stdout);
        return CLI_OK;
    }
    const cli_command *command;
    CLI_TRY(find_command(&command, words[asks_help]));
    cli_args args;
    if (!asks_help) CLI_TRY(cli_parse(&args, command, words + 1));
    if (asks_help || args.wants_help) {
        cli_print_help(command);
        return CLI_OK;
    }
    cli_console_start(cli_has(&args, "verbose"));
    return command->run(&args);
}

int main(int count, char **words) {
    /* Otherwise the first file to be opened would become stdout. */
    if (fcntl(STDOUT_FILENO, F_GETFD) < 0) return (int)cli_fail("cannot write to stdout: it is closed");
    signal(SIGPIPE, SIG_IGN);
    kerf_topology_quiet_hwloc();
    const cli_exit result = dispatch(words + (count > 0));
    cli_console_clear();
    return (int)(result == CLI_OK ? cli_flush() : result);
}
