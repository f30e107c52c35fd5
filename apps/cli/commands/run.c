#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands/answer.h"
#include "cli/ranks.h"

enum { SILENT_STDIN_MS = 1000 };

static const cli_flag flags[] = {
    {"prompt", CLI_TEXT, "TEXT", "answer this, after any piped text (default: chat on a terminal, else stdin)",
     .letter = 'p'},
    {"image", CLI_TEXT, "FILE", .help = "a PNG, JPEG or WebP for the first message; may be repeated"},
    {"system", CLI_TEXT, "TEXT", .help = "the system message"},
    {"chat", CLI_SWITCH, .help = "take each line of stdin as a turn, as on a terminal, which mpirun hides"},
    {"raw", CLI_SWITCH, .help = "continue the text as it is, with no chat template"},
    {"schema", CLI_TEXT, "FILE", .help = "reply with JSON that fits this JSON Schema"},
    {"regex", CLI_TEXT, "REGEX", .help = "reply with text that this regular expression matches whole"},
    {"grammar", CLI_TEXT, "FILE", .help = "reply with text that fits this GBNF grammar"},
    {0},
};

static cli_exit answer_once(cli_session *session, const char *text, size_t size) {
    cli_conversation conversation = {0};
    kerf_tokens *prompt = NULL;
    session->options.flags |= KERF_ENGINE_NO_PREFIX_CACHE; /* no later request could use it */
    if (size > CLI_LONG_TEXT) CLI_TRY(cli_open_engine(session));
    cli_exit result = cli_attach_given(&conversation, session->args);
    if (result == CLI_OK) result = cli_make_prompt(&prompt, session, &conversation, text, size);
    cli_phase("prompt");
    if (result == CLI_OK) result = prompt->count ? cli_open_engine(session) : cli_fail("the prompt is empty");
    if (result == CLI_OK) result = cli_answer(session, &conversation, prompt, text, size);
    cli_conversation_clear(&conversation);
    kerf_tokens_free(prompt);
    return result;
}

/* A message is the same from any editor: its lines end in LF, and the last has no ending. Returns its new size. */
static size_t tidy_message(char *text, size_t size) {
    size_t kept = 0;
    for (size_t i = 0; i < size; i++)
        if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
    return kept - (kept > 0 && text[kept - 1] == '\n');
}

/* `prompt` follows the text, and may be NULL. */
static cli_exit answer_stdin(cli_session *session, const char *prompt) {
    char *text;
    size_t size;
    const bool is_raw = cli_has(session->args, "raw");
    CLI_TRY((is_raw ? cli_read_exact_text : cli_read_stdin)(&text, &size));
    if (!is_raw) size = tidy_message(text, size);
    kerf_buffer whole = {.data = text, .size = size, .capacity = size + 1};
    if (prompt) kerf_buffer_printf(&whole, "%s%s", size && *prompt && !is_raw ? "\n\n" : "", prompt);
    cli_need(whole.failed ? NULL : whole.data);
    const cli_exit result = size || prompt || cli_has(session->args, "image")
                                ? answer_once(session, whole.data, whole.size)
                                : cli_fail("no prompt: give -p, or text on stdin");
    kerf_buffer_free(&whole);
    return result;
}

/* Only a shell's pipe or file joins the prompt. A socket, which a program may give its child, and the pipe that mpirun
   makes of a terminal might never end. */
static cli_exit answer_prompt(cli_session *session, const char *prompt) {
    struct stat input;
    int waiting = 0;
    if (!session->options.cluster && fstat(STDIN_FILENO, &input) == 0 &&
        (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode))) {
        if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, SILENT_STDIN_MS) == 0)
            cli_note("Waiting for the text on stdin, which joins the prompt. If there is none, add < /dev/null.");
        return answer_stdin(session, prompt);
    }
    if (!isatty(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0)
        cli_note("kerf: warning: stdin is not read, since --prompt is given");
    return answer_once(session, prompt, strlen(prompt));
}

static cli_exit compile_structure(cli_session *session, const char *flag) {
    const char *value = cli_text(session->args, flag, NULL);
    const bool is_regex = strcmp(flag, "regex") == 0;
    char *text = NULL;
    size_t size = 0;
    if (!is_regex) CLI_TRY(cli_read_file(&text, &size, value));
    const kerf_str source = is_regex ? kerf_str_of(value) : (kerf_str){text, size};
    kerf_error err;
    const kerf_status status = cli_compile_structure(&session->structure, session->model, flag, source, &err);
    free(text);
    cli_phase(flag);
    return status == KERF_OK ? CLI_OK : cli_fail("%s: %s", is_regex ? "--regex" : value, err.message);
}

/* With no options, a structure only tells reasoning from the answer, so that stop strings apply to the answer. */
static cli_exit choose_structure(cli_session *session) {
    const char *flag = cli_structure_flag(session->args);
    if (flag) return compile_structure(session, flag);
    if (!cli_has(session->args, "stop") || cli_has(session->args, "raw")) return CLI_OK;
    kerf_error err;
    return cli_status(kerf_structure_compile(&session->structure, session->model, NULL, &err), &err);
}

static cli_exit run_model(cli_session *session) {
    const kerf_model_info *info = kerf_model_describe(session->model);
    kerf_error err;
    CLI_TRY(cli_status(kerf_model_need_task(session->model, KERF_TASK_GENERATE, &err), &err));
    /* With no tokenizer either, making the prompt says so. */
    if (!info->has_chat_template && info->token_count > 0 && !cli_has(session->args, "raw"))
        return cli_fail("%s has no chat template: use --raw to have it continue a text", info->name);
    CLI_TRY(choose_structure(session));
    session->options.max_sequences = 1;
    const char *prompt = cli_text(session->args, "prompt", NULL);
    if (prompt) return answer_prompt(session, prompt);
    if (isatty(STDIN_FILENO) || cli_has(session->args, "chat")) return cli_chat(session);
    if (session->options.cluster) cli_note("Reading the prompt from stdin, to its end; --chat takes a turn a line.");
    return answer_stdin(session, NULL);
}

static cli_exit run(const cli_args *args) {
    if (cli_has(args, "chat") && cli_has(args, "prompt"))
        return cli_misuse(args->command, "give --chat or --prompt, not both");
    if (cli_has(args, "raw") && (cli_has(args, "system") || cli_has(args, "image")))
        return cli_misuse(args->command, "--%s needs the chat template, which --raw skips",
                          cli_has(args, "system") ? "system" : "image");
    if (cli_has(args, "schema") + cli_has(args, "regex") + cli_has(args, "grammar") > 1)
        return cli_misuse(args->command, "give only one of --schema, --regex and --grammar");
    if (cli_structure_flag(args) && cli_has(args, "ignore-eos"))
        return cli_misuse(args->command, "--%s needs the end token, which --ignore-eos ignores",
                          cli_structure_flag(args));
    CLI_TRY(cli_read_sampling(&(kerf_sampling){0}, args)); /* before any weights load */
    CLI_TRY(cli_with_ranks(args, run_model));
    cli_phases_end("closing");
    return CLI_OK;
}

const cli_command cli_run = {
    .name = "run",
    .summary = "Chat with a model, or answer one prompt",
    .operands = {"MODEL"},
    .text_hint = "give a prompt with -p",
    .sections = {{"Prompt", flags},
                 {"Reply", cli_reply_flags},
                 {"Engine", cli_engine_flags},
                 {"Under mpirun", cli_rank_flags},
                 {"Output", cli_output_flags}},
    .run = run,
};
