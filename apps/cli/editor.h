/* Reading a chat's turns: from a terminal with line editing and pastes, or else a line at a time. */
#ifndef KERF_CLI_EDITOR_H
#define KERF_CLI_EDITOR_H

#include <histedit.h>
#include <signal.h>

#include "cli/io.h"

/* It must not be moved while it is open. */
typedef struct {
    char *text; /* the turn; a NUL follows */
    size_t size;
    cli_exit result; /* of reading */

    volatile sig_atomic_t *interrupted;
    EditLine *line;
    History *history;
    FILE *screen;
    char *piped; /* the latest line, if stdin is no terminal */
} cli_editor;

/* The handler of Ctrl-C sets `*interrupted`, which discards the turn so far. */
void cli_editor_open(cli_editor *self, volatile sig_atomic_t *interrupted);
void cli_editor_close(cli_editor *self);

/* False at the end of input. */
bool cli_editor_read_turn(cli_editor *self);

#endif
