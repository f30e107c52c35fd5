#include <stdlib.h>

#include "cli/session.h"

static const cli_flag flags[] = {
    {"chat", CLI_SWITCH, .help = "stdin is a chat request's JSON, for the model's template"},
    {"chat-template", CLI_TEXT, "FILE", .help = "a Jinja template in place of the model's"},
    {"now", CLI_INTEGER, "SECONDS", "the Unix time that the template sees", 1, .max = UINT32_MAX},
    {0},
};

static void print_json(const kerf_tokens *tokens) {
    kerf_json *out = cli_json_object();
    cli_put(out, "tokens", cli_json_ids(tokens->ids, tokens->count));
    cli_put(out, "text", cli_json_text(tokens->text, tokens->text_size));
    cli_print_json(out);
}

static void print_text(const kerf_tokens *tokens) {
    for (size_t i = 0; i < tokens->count; i++) printf(i ? " %d" : "%d", tokens->ids[i]);
    putchar('\n');
}

static cli_exit tokenize_stdin(cli_session *session) {
    const cli_args *args = session->args;
    char *text;
    size_t size;
    CLI_TRY((cli_has(args, "chat") ? cli_read_stdin : cli_read_exact_text)(&text, &size));
    kerf_tokens *tokens;
    kerf_error err;
    const int64_t now = (int64_t)cli_integer(args, "now", 0);
    const kerf_status status = cli_has(args, "chat")
                                   ? kerf_tokenize_chat(&tokens, session->model, text, size, now, &err)
                                   : kerf_tokenize(&tokens, session->model, text, size, 0, &err);
    free(text);
    CLI_TRY(cli_status(status, &err));
    (cli_has(args, "json") ? print_json : print_text)(tokens);
    kerf_tokens_free(tokens);
    return CLI_OK;
}

static cli_exit tokenize(const cli_args *args) {
    if (cli_has(args, "now") && !cli_has(args, "chat")) return cli_misuse(args->command, "--now needs --chat");
    return cli_with_weightless_model(args, tokenize_stdin);
}

const cli_command cli_tokenize = {
    .name = "tokenize",
    .summary = "Print the token ids of the text on stdin",
    .operands = {"MODEL"},
    .text_hint = "the text comes on stdin",
    .sections = {{"Input", flags}, {"Output", cli_output_flags}},
    .run = tokenize,
};
