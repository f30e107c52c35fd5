/* Commands and their flags, as tables: parsing, range checks and help all read the same rows. */
#ifndef KERF_CLI_ARGS_H
#define KERF_CLI_ARGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/common.h"

typedef enum { CLI_OK = 0, CLI_FAILED = 1, CLI_MISUSED = 2 } cli_exit;

typedef enum {
    CLI_SWITCH,
    CLI_TEXT,
    CLI_CHOICE,  /* one of the words that '|' separates in `value`, in any letter case */
    CLI_INTEGER, /* from `min` to `max`; with a `max` of 0, up to UINT64_MAX */
    CLI_REAL,    /* from `min` to `max`; with a `max` of 0, any number */
} cli_kind;

/* A list of flags ends with a zeroed row. */
typedef struct {
    const char *name;
    cli_kind kind;
    const char *value; /* how help names the value */
    const char *help;
    double min, max;
    char letter;
} cli_flag;

typedef struct {
    const char *title;
    const cli_flag *flags;
} cli_section;

typedef struct cli_args cli_args;

enum { CLI_SECTION_LIMIT = 6, CLI_OPERAND_LIMIT = 4, CLI_GIVEN_LIMIT = 256 };

typedef struct {
    const char *name, *summary;
    const char *operands[CLI_OPERAND_LIMIT]; /* a last "NAME..." repeats, and a "[NAME]" may be left out */
    const char *text_hint;                   /* where its text goes, for whoever gives it as an operand; may be NULL */
    cli_section sections[CLI_SECTION_LIMIT];
    cli_exit (*run)(const cli_args *args);
    bool chooses_adapters; /* its requests may each name an adapter */
} cli_command;

typedef struct {
    const cli_flag *flag;
    const char *text;
    uint64_t integer; /* for a choice, its index */
    double real;
} cli_given;

struct cli_args {
    const cli_command *command;
    const char *operands[CLI_GIVEN_LIMIT];
    size_t operand_count;
    cli_given given[CLI_GIVEN_LIMIT];
    size_t given_count;
    bool wants_help;
};

/* `words` are those after the command's name, and end with NULL. A choice is put in lower case, in place. */
cli_exit cli_parse(cli_args *out, const cli_command *command, char **words);
void cli_print_help(const cli_command *command);

/* Each gives the flag's last value, or `absent`. */
bool cli_has(const cli_args *args, const char *name);
const char *cli_text(const cli_args *args, const char *name, const char *absent);
uint64_t cli_integer(const cli_args *args, const char *name, uint64_t absent);
double cli_real(const cli_args *args, const char *name, double absent);

/* Every value of a flag that may repeat, then NULL. Returns their count. */
size_t cli_texts(const char *out[CLI_GIVEN_LIMIT + 1], const cli_args *args, const char *name);

/* Says what is wrong with the command line, and where its help is. `command` may be NULL. */
cli_exit cli_misuse(const cli_command *command, const char *format, ...) KERF_PRINTF(2, 3);

/* Finds what a mistyped word meant: start from a zeroed guess, and offer it every candidate. */
typedef struct {
    const char *best; /* NULL while nothing is close */
    size_t distance;
} cli_guess;

void cli_guess_offer(cli_guess *guess, const char *typed, size_t typed_size, const char *candidate);

#endif
