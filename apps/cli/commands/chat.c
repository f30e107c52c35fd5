/* The conversation of `kerf run`, and the commands that it takes after a slash. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/answer.h"
#include "cli/editor.h"
#include "cli/foreign_flags.h"

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) {
    (void)number;
    interrupted = 1;
}

typedef struct {
    cli_session session; /* the command's, with `args` in place of its flags */
    cli_args args;
    kerf_arena values; /* of /set and /image */
    cli_conversation conversation;
    bool has_ended;
} chat;

static cli_exit clear(chat *self, char *rest) {
    (void)rest;
    cli_conversation_clear(&self->conversation);
    cli_note("The conversation starts afresh.");
    return CLI_OK;
}

static cli_exit bye(chat *self, char *rest) {
    (void)rest;
    self->has_ended = true;
    return CLI_OK;
}

static cli_exit help(chat *self, char *rest) {
    (void)self, (void)rest;
    cli_note("  /set NAME VALUE   changes a setting, as in /set temperature 0.7 or /set system Be brief.\n"
             "  /set              shows the settings\n"
             "  /image FILE       adds an image to the next message\n"
             "  /clear            starts afresh, with the same settings\n"
             "  /bye              leaves, as Ctrl-D does\n"
             "A paste is one turn, and \\ at the end of a line continues it. Ctrl-C stops an answer.");
    return CLI_OK;
}

static bool is_settable(const cli_flag *flag) { return flag->kind == CLI_REAL || flag->kind == CLI_INTEGER; }

static cli_exit show_settings(const chat *self) {
    for (const cli_flag *flag = cli_reply_flags; flag->name; flag++)
        if (is_settable(flag)) cli_note("  %-20s%s", flag->name, cli_text(&self->args, flag->name, "(default)"));
    cli_note("  %-20s%s", "system", cli_text(&self->args, "system", "(default)"));
    return CLI_OK;
}

/* Cuts the first word off `*rest`. */
static char *next_word(char **rest) {
    char *word = *rest, *end = word + strcspn(word, " \t\n");
    *rest = end + strspn(end, " \t\n");
    *end = '\0';
    return word;
}

/* The flag that a setting's name means, also as Ollama and the server spell it. NULL if there is none. */
static const char *find_setting(char *name) {
    for (char *at = name; (at = strchr(at, '_'));) *at = '-';
    const char *usual = cli_own_flag(name);
    for (const cli_flag *flag = cli_reply_flags; flag->name; flag++)
        if (is_settable(flag) && strcmp(flag->name, usual ? usual : name) == 0) return flag->name;
    return strcmp(name, "system") == 0 ? "system" : NULL;
}

/* The value is checked as the flag's would be, and then takes its place. */
static cli_exit set(chat *self, char *rest) {
    if (!*rest) return show_settings(self);
    char *typed = next_word(&rest);
    if (strcmp(typed, "parameter") == 0) typed = next_word(&rest); /* as Ollama has it */
    const char *name = find_setting(typed);
    if (!name) return cli_fail("there is no setting '%s'; /set shows them", typed);
    if (!*rest) return cli_fail("/set %s needs a value", name);
    if (strcmp(name, "system") == 0 && cli_has(&self->args, "raw"))
        return cli_fail("a system message needs the chat template, which --raw skips");
    char *words[] = {"MODEL", cli_need(kerf_arena_printf(&self->values, "--%s=%s", name, rest)), NULL};
    cli_args one;
    if (cli_parse(&one, self->args.command, words) != CLI_OK || cli_read_sampling(&(kerf_sampling){0}, &one) != CLI_OK)
        return CLI_FAILED;
    size_t count = 0;
    for (size_t i = 0; i < self->args.given_count; i++)
        if (self->args.given[i].flag != one.given->flag) self->args.given[count++] = self->args.given[i];
    if (count == CLI_GIVEN_LIMIT) return cli_fail("more than %d flags", CLI_GIVEN_LIMIT);
    self->args.given[count] = *one.given;
    self->args.given_count = count + 1;
    if (strcmp(name, "seed") == 0) self->conversation.has_seed = false;
    cli_note("%s is set.", name);
    return CLI_OK;
}

/* A terminal quotes a file that is dropped on it, or puts a backslash before each space. */
static const char *read_path(chat *self, char *typed) {
    const size_t size = strlen(typed);
    if (size > 1 && strchr("'\"", *typed) && typed[size - 1] == *typed) return typed[size - 1] = '\0', typed + 1;
    char *kept = typed;
    for (const char *at = typed; *at; at++) *kept++ = *(at += *at == '\\' && at[1]);
    *kept = '\0';
    const char *home = kerf_starts_with(typed, "~/") ? getenv("HOME") : NULL;
    return home ? cli_need(kerf_arena_printf(&self->values, "%s%s", home, typed + 1)) : typed;
}

static cli_exit image(chat *self, char *rest) {
    if (!*rest) return cli_fail("/image needs a file");
    if (cli_has(&self->args, "raw")) return cli_fail("an image needs the chat template, which --raw skips");
    const char *path = read_path(self, rest);
    CLI_TRY(cli_attach(&self->conversation, path));
    cli_note("%s goes with the next message.", path);
    return CLI_OK;
}

static const struct {
    const char *name;
    cli_exit (*run)(chat *self, char *rest);
} commands[] = {{"/set", set},  {"/clear", clear}, {"/bye", bye}, {"/exit", bye},
                {"/quit", bye}, {"/help", help},   {"/?", help},  {"/image", image}};

static cli_exit answer(chat *self, const char *text, size_t size) {
    kerf_tokens *prompt = NULL;
    cli_exit result = cli_make_prompt(&prompt, &self->session, &self->conversation, text, size);
    cli_phase("prompt");
    if (result == CLI_OK) result = cli_answer(&self->session, &self->conversation, prompt, text, size);
    cli_detach(&self->conversation);
    kerf_tokens_free(prompt);
    return result;
}

/* Any other text that starts with a slash, such as a path, is for the model. A turn that fails, as one past the context
   does, is left out of the conversation. */
static cli_exit take_turn(chat *self, char *text, size_t size) {
    const size_t word_size = strcspn(text, " \t\n");
    const bool is_alone = word_size + strspn(text + word_size, " \t") == size;
    cli_guess guess = {0};
    for (size_t i = 0; i < KERF_COUNT(commands) && *text == '/'; i++) {
        if (kerf_str_is((kerf_str){text, word_size}, commands[i].name) &&
            (is_alone || commands[i].run == set || commands[i].run == image)) {
            while (strchr(" \t", text[size - 1])) text[--size] = '\0';
            next_word(&text);
            return commands[i].run(self, text);
        }
        if (is_alone && isatty(STDIN_FILENO)) cli_guess_offer(&guess, text, word_size, commands[i].name);
    }
    if (guess.best && guess.distance <= 1) return cli_fail("no command %s; did you mean %s?", text, guess.best);
    return answer(self, text, size);
}

cli_exit cli_chat(cli_session *session) {
    CLI_TRY(cli_open_engine(session));
    cli_note("%s on %s\n/help lists the commands. Ctrl-C stops an answer, and Ctrl-D leaves.",
             kerf_model_describe(session->model)->name, kerf_engine_describe(session->engine)->device->name);
    /* Without SA_RESTART, so that Ctrl-C ends the read of a line. */
    const struct sigaction action = {.sa_handler = on_interrupt};
    sigaction(SIGINT, &action, NULL);

    cli_editor input;
    cli_editor_open(&input, &interrupted);
    chat self = {.session = *session, .args = *session->args, .conversation.interrupted = &interrupted};
    self.session.args = &self.args;
    cli_exit result = cli_attach_given(&self.conversation, &self.args);
    self.has_ended = result != CLI_OK;
    while (result != CLI_MISUSED && !self.has_ended && !ferror(stdout) && cli_editor_read_turn(&input)) {
        cli_phase("typing");
        const cli_exit turn = take_turn(&self, input.text, input.size);
        /* A person has seen the failure, but a script has only the status. */
        if (turn == CLI_MISUSED || (turn != CLI_OK && (ferror(stdout) || !isatty(STDIN_FILENO)))) result = turn;
    }
    cli_conversation_clear(&self.conversation);
    kerf_arena_free(&self.values);
    cli_editor_close(&input);
    return result == CLI_OK ? input.result : result;
}
