#include "cli/editor.h"

#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

/* Keys that come closer together than PASTE_GAP_MS were not typed. */
enum { HISTORY_LIMIT = 1000, PASTE_GAP_MS = 10 };

/* Ctrl-X Ctrl-J, which does what Enter would in libedit. */
static const char send_keys[] = "\030\n";

static const char *prompt_text(EditLine *line) {
    const cli_editor *self;
    el_get(line, EL_CLIENTDATA, &self);
    return self->size ? ". " : "> ";
}

typedef struct {
    wchar_t *text;
    size_t size, capacity;
    wchar_t ending; /* the last character, if it began a line ending */
} paste;

static bool is_line_ending(wchar_t key) { return key == '\r' || key == '\n'; }

/* Each CR, LF or pair of them becomes LF. libedit has the terminal swap the two, so a pair comes in either order. */
static void add_key(paste *self, wchar_t key) {
    const bool completes_pair = is_line_ending(key) && self->ending && key != self->ending;
    self->ending = is_line_ending(key) && !completes_pair ? key : 0;
    if (completes_pair || !key) return;
    cli_need(KERF_RESERVE(self->text, self->capacity, self->size + 2) ? self : NULL);
    self->text[self->size++] = is_line_ending(key) ? '\n' : key;
}

static unsigned char insert_paste(EditLine *line, paste *self) {
    if (self->size) {
        self->text[self->size] = '\0';
        cli_need(el_winsertstr(line, self->text) == 0 ? line : NULL);
    }
    free(self->text);
    return CC_REFRESH;
}

/* A paste that the terminal marked is only inserted, so that it can be read and edited before Enter sends it. */
static unsigned char on_paste(EditLine *line, wint_t key) {
    (void)key;
    static const wchar_t end[] = L"\033[201~";
    const size_t end_size = wcslen(end);
    paste pasted = {0};
    for (wchar_t next = 0; el_wgetc(line, &next) == 1;) {
        add_key(&pasted, next);
        if (pasted.size < end_size || wmemcmp(pasted.text + pasted.size - end_size, end, end_size) != 0) continue;
        pasted.size -= end_size;
        break;
    }
    return insert_paste(line, &pasted);
}

static bool is_key_waiting(void) { return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, PASTE_GAP_MS) == 1; }

/* A paste that no terminal marked, such as one made during a reply, shows in text that follows Enter at once. It is
   sent if it ends with a line ending. */
static unsigned char on_enter(EditLine *line, wint_t key) {
    paste pasted = {0};
    add_key(&pasted, (wchar_t)key);
    wchar_t next = 0, command[2] = {0};
    while (!*command && is_key_waiting() && el_wgetc(line, &next) == 1) {
        if ((next >= ' ' && next != 0x7f) || next == '\t' || is_line_ending(next))
            add_key(&pasted, next);
        else
            *command = next;
    }
    const bool sends = pasted.size > 0 && pasted.text[pasted.size - 1] == '\n';
    pasted.size -= sends;
    if (sends) el_push(line, send_keys);
    if (*command) el_wpush(line, command);
    return insert_paste(line, &pasted);
}

/* Asks the terminal to put ESC [200~ before a paste and ESC [201~ after it, or no longer to. */
static void mark_pastes(const cli_editor *self, bool marks) {
    const char *terminal = getenv("TERM");
    const int cause = errno;
    if (isatty(fileno(self->screen)) && terminal && strcmp(terminal, "dumb") != 0)
        fputs(marks ? "\033[?2004h" : "\033[?2004l", self->screen);
    fflush(self->screen);
    errno = cause;
}

void cli_editor_open(cli_editor *self, volatile sig_atomic_t *interrupted) {
    /* Prompts are UTF-8, and in another locale libedit would drop all but ASCII. */
    setlocale(LC_CTYPE, "C.UTF-8");
    *self = (cli_editor){.interrupted = interrupted,
                         .screen = isatty(STDERR_FILENO) || !isatty(STDOUT_FILENO) ? stderr : stdout};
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
    el_wset(self->line, EL_ADDFN, L"kerf-paste", L"Insert a marked paste", on_paste);
    el_wset(self->line, EL_ADDFN, L"kerf-enter", L"Send the turn, unless a paste goes on", on_enter);
    el_set(self->line, EL_BIND, "\033[200~", "kerf-paste", NULL);
    el_set(self->line, EL_BIND, "^M", "kerf-enter", NULL);
    el_set(self->line, EL_BIND, "^J", "kerf-enter", NULL);
    el_set(self->line, EL_BIND, send_keys, "ed-newline", NULL);
    el_set(self->line, EL_BIND, "^I", "ed-insert", NULL);
    el_source(self->line, NULL);
}

void cli_editor_close(cli_editor *self) {
    el_end(self->line);
    history_end(self->history);
    free(self->text);
    free(self->piped);
}

/* Returns whether the turn goes on, as it does after a line that ends in a backslash. */
static bool add_line(cli_editor *self, const char *line, size_t size) {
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
static const char *next_line(cli_editor *self, size_t *size) {
    errno = 0;
    if (isatty(STDIN_FILENO)) {
        mark_pastes(self, true);
        const char *line = el_gets(self->line, &(int){0});
        mark_pastes(self, false);
        *size = line ? strlen(line) : 0;
        return line;
    }
    free(self->piped);
    self->result = cli_read_line(&self->piped, size);
    if (self->result == CLI_OK && self->size + *size > CLI_INPUT_LIMIT)
        self->result = cli_fail("a turn is longer than the limit of %d bytes", CLI_INPUT_LIMIT);
    return self->result == CLI_OK && *size > 0 ? self->piped : NULL;
}

bool cli_editor_read_turn(cli_editor *self) {
    for (self->size = 0;;) {
        *self->interrupted = 0;
        size_t size;
        const char *line = next_line(self, &size);
        if (line && !*self->interrupted) {
            if (!add_line(self, line, size) && self->size > 0) break;
            continue;
        }
        const bool has_ended = self->result != CLI_OK || (!*self->interrupted && errno != EINTR);
        fputc('\n', self->screen);
        if (has_ended) return self->size > 0 && self->result == CLI_OK && !isatty(STDIN_FILENO);
        el_reset(self->line);
        self->size = 0;
    }
    HistEvent event;
    history(self->history, &event, H_ENTER, self->text);
    return true;
}
