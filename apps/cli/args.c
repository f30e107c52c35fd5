#include "cli/args.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/console.h"
#include "cli/foreign_flags.h"

enum { WORD_LIMIT = 32, HELP_COLUMN = 28 };

#define EACH_FLAG(flag, command)                                                            \
    for (const cli_section *section_ = (command)->sections;                                 \
         section_ < (command)->sections + CLI_SECTION_LIMIT && section_->flags; section_++) \
        for (const cli_flag *(flag) = section_->flags; (flag)->name; (flag)++)

cli_exit cli_misuse(const cli_command *command, const char *format, ...) {
    char cause[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    cli_fail("%s\nSee 'kerf %s%s--help'.", cause, command ? command->name : "", command ? " " : "");
    return CLI_MISUSED;
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* Insertions, deletions, changes and swaps of neighbours each count one. Neither word exceeds WORD_LIMIT. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size) {
    size_t cost[WORD_LIMIT + 1][WORD_LIMIT + 1];
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            cost[i][j] = i + j;
            if (i == 0 || j == 0) continue;
            const size_t changed = cost[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != b[j - 1]);
            cost[i][j] = least(changed, least(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_size][b_size];
}

void cli_guess_offer(cli_guess *guess, const char *typed, size_t typed_size, const char *candidate) {
    const size_t size = strlen(candidate);
    if (typed_size > WORD_LIMIT || size > WORD_LIMIT) return;
    const bool abbreviates = typed_size >= 3 && strncasecmp(typed, candidate, typed_size) == 0;
    const size_t distance = abbreviates ? 1 : edit_distance(typed, typed_size, candidate, size);
    if (distance > (size + 2) / 3 || (guess->best && distance >= guess->distance)) return;
    *guess = (cli_guess){candidate, distance};
}

static cli_exit refuse_flag(const cli_command *command, const char *word, size_t size) {
    const size_t dashes = strspn(word, "-");
    char name[WORD_LIMIT + 1];
    snprintf(name, sizeof name, "%.*s", (int)(size - dashes), word + dashes);
    for (char *at = name; (at = strchr(at, '_'));) *at = '-';
    const char *own = cli_own_flag(name), *advice = cli_foreign_advice(name);
    cli_guess guess = {0};
    EACH_FLAG(flag, command) {
        if (own && strcmp(own, flag->name) == 0) guess = (cli_guess){own, 0};
        cli_guess_offer(&guess, word + dashes, size - dashes, flag->name);
    }
    if (advice && command->operands[0] && !(guess.best && guess.distance == 0))
        return cli_misuse(command, "%s has no flag %.*s: %s", command->name, (int)size, word, advice);
    if (!guess.best) return cli_misuse(command, "%s has no flag %.*s", command->name, (int)size, word);
    return cli_misuse(command, "%s has no flag %.*s; did you mean --%s?", command->name, (int)size, word, guess.best);
}

static cli_exit refuse_operand(const cli_command *command, const char *word) {
    if (command->text_hint) return cli_misuse(command, "unexpected argument '%.200s': %s", word, command->text_hint);
    return cli_misuse(command, "unexpected argument '%s'", word);
}

static const cli_flag *find_flag(const cli_command *command, const char *word, size_t size) {
    EACH_FLAG(flag, command) {
        if (word[1] != '-' && size == 2 && word[1] == flag->letter) return flag;
        if (word[1] == '-' && strlen(flag->name) == size - 2 && memcmp(word + 2, flag->name, size - 2) == 0)
            return flag;
    }
    return NULL;
}

static cli_exit read_choice(cli_given *given, const cli_command *command, char *text) {
    const size_t size = strlen(text);
    for (const char *choice = given->flag->value; *choice; given->integer++) {
        const size_t choice_size = strcspn(choice, "|");
        if (choice_size == size && strncasecmp(choice, text, size) == 0) {
            for (size_t i = 0; i < size; i++) text[i] = choice[i];
            return CLI_OK;
        }
        choice += choice_size + (choice[choice_size] == '|');
    }
    return cli_misuse(command, "--%s is one of %s, not '%s'", given->flag->name, given->flag->value, text);
}

static cli_exit read_integer(cli_given *given, const cli_command *command, const char *text) {
    const uint64_t min = (uint64_t)given->flag->min,
                   max = given->flag->max > 0 ? (uint64_t)given->flag->max : UINT64_MAX;
    char *end;
    errno = 0;
    given->integer = strtoull(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && !errno && given->integer >= min && given->integer <= max)
        return CLI_OK;
    return cli_misuse(command, "--%s is a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", given->flag->name,
                      min, max, text);
}

static cli_exit read_real(cli_given *given, const cli_command *command, const char *text) {
    const cli_flag *flag = given->flag;
    char *end;
    given->real = strtod(text, &end);
    const bool is_number = end != text && !*end;
    if (flag->max == 0) return is_number ? CLI_OK : cli_misuse(command, "--%s is a number, not '%s'", flag->name, text);
    if (is_number && given->real >= flag->min && given->real <= flag->max) return CLI_OK;
    return cli_misuse(command, "--%s is a number from %g to %g, not '%s'", flag->name, flag->min, flag->max, text);
}

/* Reads the flag at *words, and leaves *words at its value if that is a word of its own. */
static cli_exit read_flag(cli_args *args, char ***words) {
    const cli_command *command = args->command;
    char *word = **words;
    const size_t size = strcspn(word, "=");
    const cli_flag *flag = find_flag(command, word, size);
    if (!flag) return refuse_flag(command, word, size);
    if (args->given_count == CLI_GIVEN_LIMIT) return cli_misuse(command, "more than %d flags", CLI_GIVEN_LIMIT);
    cli_given *given = &args->given[args->given_count++];
    *given = (cli_given){.flag = flag};
    if (flag->kind == CLI_SWITCH) return word[size] ? cli_misuse(command, "--%s takes no value", flag->name) : CLI_OK;

    char *text = word[size] ? word + size + 1 : *++*words;
    if (!text || (!*text && strcmp(flag->value, "FILE") == 0))
        return cli_misuse(command, "%.*s needs a value: %s", (int)size, word, flag->value);
    given->text = text;
    switch (flag->kind) {
    case CLI_CHOICE: return read_choice(given, command, text);
    case CLI_INTEGER: return read_integer(given, command, text);
    case CLI_REAL: return read_real(given, command, text);
    default: return CLI_OK;
    }
}

cli_exit cli_parse(cli_args *out, const cli_command *command, char **words) {
    *out = (cli_args){.command = command};
    size_t named = 0;
    while (named < CLI_OPERAND_LIMIT && command->operands[named]) named++;
    const size_t most = named && strstr(command->operands[named - 1], "...") ? CLI_GIVEN_LIMIT : named;
    for (bool flags_ended = false; *words; words++) {
        const char *word = *words;
        if (flags_ended || word[0] != '-' || word[1] == '\0') {
            if (out->operand_count == most) return refuse_operand(command, word);
            out->operands[out->operand_count++] = word;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            out->wants_help = true;
            return CLI_OK;
        } else if (read_flag(out, &words) != CLI_OK) {
            return CLI_MISUSED;
        }
    }
    if (out->operand_count < named && command->operands[out->operand_count][0] != '[')
        return cli_misuse(command, "%s needs %s", command->name, command->operands[out->operand_count]);
    return CLI_OK;
}

static void print_flag(const cli_flag *flag) {
    int column = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
    column += printf("--%s%s%s", flag->name, flag->value ? " " : "", flag->value ? flag->value : "");
    if (column + 2 > HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - column, "", flag->help);
}

void cli_print_help(const cli_command *command) {
    printf("Usage: kerf %s", command->name);
    for (size_t i = 0; i < CLI_OPERAND_LIMIT && command->operands[i]; i++) printf(" %s", command->operands[i]);
    printf(" [FLAGS]\n\n%s.\n", command->summary);
    for (size_t i = 0; i < CLI_SECTION_LIMIT && command->sections[i].flags; i++) {
        printf("\n%s:\n", command->sections[i].title);
        for (const cli_flag *flag = command->sections[i].flags; flag->name; flag++) print_flag(flag);
    }
}

static const cli_given *last_given(const cli_args *args, const char *name) {
    for (size_t i = args->given_count; i-- > 0;)
        if (strcmp(args->given[i].flag->name, name) == 0) return &args->given[i];
    return NULL;
}

bool cli_has(const cli_args *args, const char *name) { return last_given(args, name) != NULL; }

const char *cli_text(const cli_args *args, const char *name, const char *absent) {
    const cli_given *given = last_given(args, name);
    return given ? given->text : absent;
}

uint64_t cli_integer(const cli_args *args, const char *name, uint64_t absent) {
    const cli_given *given = last_given(args, name);
    return given ? given->integer : absent;
}

double cli_real(const cli_args *args, const char *name, double absent) {
    const cli_given *given = last_given(args, name);
    return given ? given->real : absent;
}

size_t cli_texts(const char *out[CLI_GIVEN_LIMIT + 1], const cli_args *args, const char *name) {
    size_t count = 0;
    for (size_t i = 0; i < args->given_count; i++)
        if (strcmp(args->given[i].flag->name, name) == 0) out[count++] = args->given[i].text;
    out[count] = NULL;
    return count;
}
