/* A release's flags, JSON fields and C program. */
#include <ctype.h>

#include "cli/program.h"
#include "compat/releases.h"

enum { WORD_LIMIT = 32 };

static const char *model;

/* A line of help such as "  -n, --name a|b|WORD   text" gives -n, --name, --name=a and --name=b. */
static void add_flags(char *line) {
    line += strspn(line, " ");
    char *gap = strstr(line, "  "), *flag = NULL;
    if (gap) *gap = '\0';
    for (char *word; (word = strsep(&line, " ,")) && (!*word || *word == '-' || flag);) {
        if (!flag && *word) add_name("%s", word);
        if (flag && strchr(word, '|'))
            for (char *choice; (choice = strsep(&word, "|"));)
                if (islower((unsigned char)*choice)) add_name("%s=%s", flag, choice);
        if (flag) return;
        if (strncmp(word, "--", 2) == 0) flag = word;
    }
}

static void check_flags(void) {
    char *commands = kerf_arena_printf(&kept_texts, "%s", KERF_TEXT("", "--help")), command[32];
    for (char *line; (line = strsep(&commands, "\n"));) {
        if (strncmp(line, "  ", 2) != 0 || sscanf(line, "%31s", command) != 1) continue;
        add_heading(command);
        char *help = kerf_arena_printf(&kept_texts, "%s", KERF_TEXT("", command, "--help"));
        while (help) add_flags(strsep(&help, "\n"));
    }
    require_names("flags.names");
}

static const char *expand(const char *word) {
    if (strncmp(word, "RELEASE/", strlen("RELEASE/")) == 0) return release_path(word + strlen("RELEASE/"));
    return strcmp(word, "MODEL") == 0 ? model : word;
}

static void check_fields(void) {
    setenv("KERF_CACHE", test_path("%s/cache", release), 1);
    for (char **line = release_lines("commands.txt"); *line; line++) {
        char *input = *line, *command = strsep(&input, "<");
        const char *words[WORD_LIMIT] = {"kerf"}, **next = words + 1;
        add_heading(command);
        for (char *word; (word = strsep(&command, " ")) && next < words + WORD_LIMIT - 1;)
            if (*word) *next++ = expand(word);
        add_fields("$", parsed(succeeded(run_into(-1, input ? input : "", words)).out));
    }
    require_names("commands.names");
}

static const char *output_of(const char *header) {
    char *path = kerf_arena_printf(&kept_texts, KERF_BINARY_DIR "/tests/compat/%s_%s", release, header);
    const char *const words[] = {path, model, release_path("fleet.bundle"), test_write_text("output", ""), NULL};
    pid_t child = 0;
    require(posix_spawn(&child, path, NULL, NULL, (char *const *)words, environ) == 0, "cannot start %s", path);
    assert_int_equal(exit_status(child), 0);
    return read_file(words[3], NULL);
}

static void check_program(void) {
    const char *frozen = output_of("frozen");
    assert_has(frozen, "the end");
    assert_string_equal(output_of("current"), frozen);
}

TEST(flags_remain) { for_each_release(check_flags); }
TEST(commands_run_and_keep_their_fields) { for_each_release(check_fields); }
TEST(programs_run_alike_with_their_own_header_and_this_one) { for_each_release(check_program); }

int main(void) {
    model = tiny_model_write("model", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_remain),
        cmocka_unit_test(commands_run_and_keep_their_fields),
        cmocka_unit_test(programs_run_alike_with_their_own_header_and_this_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
