#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/answer.h"

enum { HISTORY_LIMIT = 1000 };

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) {
    (void)number;
    interrupted = 1;
}

typedef struct {
    EditLine *line;
    History *history;
    FILE *screen;
    char *text; /* the turn so far */
    size_t size;
    char *piped; /* the latest line, if stdin is no terminal */
    cli_exit result;
} editor;

static const char *prompt_text(EditLine *line) {
    const editor *self;
    el_get(line, EL_CLIENTDATA, &self);
    return self->size ? ". " : "> ";
}

static void editor_open(editor *self) {
    /* Prompts are UTF-8, and in another locale libedit would drop all but ASCII. */
    setlocale(LC_CTYPE, "C.UTF-8");
    *self = (editor){.screen = isatty(STDERR_FILENO) || !isatty(STDOUT_FILENO) ? stderr : stdout};
    self->history = cli_need(history_init());
    HistEvent event;
    history(self->history, &event, H_SETSIZE, HISTORY_LIMIT);
    history(self->history, &event, H_SETUNIQUE, 1);
    self->line = cli_need(el_init("kerf", stdin, self->screen, stderr));
    el_set(self->line, EL_CLIENTDATA, self);
    el_set(self->line, EL_PROMPT, prompt_text);
    el_set(self->line, EL_EDITOR, "emacs");
    el_set(self->line, EL_HIST, history, self->history);
    el_set(self->line, EL_SIGNAL, 1);
    el_set(self->line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(self->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_source(self->line, NULL);
}

static void editor_close(editor *self) {
    el_end(self->line);
    history_end(self->history);
    free(self->text);
    free(self->piped);
}

/* Returns whether the turn goes on, as it does after a line that ends in a backslash. */
static bool add_line(editor *self, const char *line, size_t size) {
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r')) size--;
    self->text = cli_need(realloc(self->text, self->size + size + 1));
    memcpy(self->text + self->size, line, size);
    self->size += size;
    self->text[self->size] = '\0';
    const bool goes_on = size > 0 && line[size - 1] == '\\';
    if (goes_on) self->text[self->size - 1] = '\n';
    return goes_on;
}

/* NULL at the end of input, after a signal and on failure. From a pipe, libedit would keep a byte-order mark, and drop
   what is not UTF-8 without a word. */
static const char *next_line(editor *self, size_t *size) {
    errno = 0;
    if (isatty(STDIN_FILENO)) {
        const char *line = el_gets(self->line, &(int){0});
        *size = line ? strlen(line) : 0;
        return line;
    }
    free(self->piped);
    self->result = cli_read_line(&self->piped, size);
    if (self->result == CLI_OK && self->size + *size > CLI_INPUT_LIMIT)
        self->result = cli_fail("a turn is longer than the limit of %d bytes", CLI_INPUT_LIMIT);
    return self->result == CLI_OK && *size > 0 ? self->piped : NULL;
}

/* False at the end of input. Ctrl-C discards the turn so far. */
static bool read_turn(editor *self) {
    for (self->size = 0;;) {
        interrupted = 0;
        size_t size;
        const char *line = next_line(self, &size);
        if (line && !interrupted) {
            if (!add_line(self, line, size) && self->size > 0) break;
            continue;
        }
        const bool has_ended = self->result != CLI_OK || (!interrupted && errno != EINTR);
        fputc('\n', self->screen);
        if (has_ended) return self->size > 0 && self->result == CLI_OK && !isatty(STDIN_FILENO);
        el_reset(self->line);
        self->size = 0;
    }
    HistEvent event;
    history(self->history, &event, H_ENTER, self->text);
    return true;
}

/* A turn that fails, as one past the context does, is left out of the conversation. */
static cli_exit take_turn(const cli_session *session, cli_conversation *conversation, const char *text, size_t size) {
    if (strcmp(text, "/clear") == 0) {
        kerf_buffer_free(&conversation->messages);
        cli_note("The conversation starts afresh.");
        return CLI_OK;
    }
    kerf_tokens *prompt;
    CLI_TRY(cli_make_prompt(&prompt, session, conversation, text, size));
    cli_phase("prompt");
    const cli_exit result = cli_answer(session, conversation, prompt, text, size);
    kerf_tokens_free(prompt);
    return result;
}

cli_exit cli_chat(cli_session *session) {
    CLI_TRY(cli_open_engine(session));
    cli_note("%s on %s\nCtrl-C stops an answer, /clear starts afresh, and Ctrl-D leaves.",
             kerf_model_describe(session->model)->name, kerf_engine_describe(session->engine)->device->name);
    /* Without SA_RESTART, so that Ctrl-C ends the read of a line. */
    const struct sigaction action = {.sa_handler = on_interrupt};
    sigaction(SIGINT, &action, NULL);

    editor input;
    editor_open(&input);
    cli_conversation conversation = {.interrupted = &interrupted};
    cli_exit result = CLI_OK;
    while (result != CLI_MISUSED && !ferror(stdout) && read_turn(&input)) {
        cli_phase("typing");
        const cli_exit turn = take_turn(session, &conversation, input.text, input.size);
        /* A person has seen the failure, but a script has only the status. */
        if (turn == CLI_MISUSED || (turn != CLI_OK && (ferror(stdout) || !isatty(STDIN_FILENO)))) result = turn;
    }
    kerf_buffer_free(&conversation.messages);
    editor_close(&input);
    return result == CLI_OK ? input.result : result;
}
