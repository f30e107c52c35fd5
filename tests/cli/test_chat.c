/* The chat, typed into a pseudo-terminal. */
#include "program.h"

#include <poll.h>
#include <sys/ioctl.h>

enum { PATIENCE_MS = 60000 };

/* A prompt follows the request that the terminal mark pastes. */
#define PROMPT "\033[?2004h> "

typedef struct {
    pid_t child;
    int keyboard;
    kerf_buffer screen;
    size_t seen;
} terminal;

/* Returns what the screen showed from the last wait up to `words`. */
static const char *await(terminal *self, const char *words) {
    for (;;) {
        const char *from = self->screen.data + self->seen;
        const char *found = memmem(from, self->screen.size - self->seen, words, strlen(words));
        if (found) {
            self->seen += (size_t)(found - from) + strlen(words);
            return kerf_arena_text(&kept_texts, from, (size_t)(found - from));
        }
        char bytes[4096];
        struct pollfd wanted = {self->keyboard, POLLIN, 0};
        const ssize_t size = poll(&wanted, 1, PATIENCE_MS) == 1 ? read(self->keyboard, bytes, sizeof bytes) : 0;
        require(size > 0, "no '%s' in: %s", words, from);
        kerf_buffer_append(&self->screen, bytes, (size_t)size);
    }
}

/* The prompt shows a moment before the editor takes the terminal, and reads. */
static void await_prompt(terminal *self, const char *prompt) {
    await(self, prompt);
    const char *path = kerf_arena_printf(&kept_texts, "/proc/%d/stat", self->child);
    for (char mode = 'R'; mode != 'S'; usleep(1000)) {
        FILE *file = fopen(path, "r");
        require(file && fscanf(file, "%*s %*s %c", &mode) == 1 && mode != 'Z', "kerf has ended");
        fclose(file);
    }
}

static void type(const terminal *self, const char *keys) {
    assert_int_equal(write(self->keyboard, keys, strlen(keys)), strlen(keys));
}

static terminal start(const char *const *words) {
    terminal self = {.keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)};
    require(self.keyboard >= 0 && grantpt(self.keyboard) == 0 && unlockpt(self.keyboard) == 0, "no pseudo-terminal");
    ioctl(self.keyboard, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = 200});
    self.child = fork();
    if (self.child == 0) {
        setsid();
        const int line = open(ptsname(self.keyboard), O_RDWR);
        if (line < 0) _exit(127);
        for (int i = 0; i <= STDERR_FILENO; i++) dup2(line, i);
        setenv("TERM", "vt100", 1);
        setenv("LC_ALL", "C", 1);
        setenv("EDITRC", "/dev/null", 1);
        execv(PROGRAM, (char *const *)words);
        _exit(127);
    }
    kerf_buffer_puts(&self.screen, "\n");
    await_prompt(&self, PROMPT);
    return self;
}

static void leave_by(terminal *self, const char *keys) {
    type(self, keys);
    assert_int_equal(exit_status(self->child), 0);
    close(self->keyboard);
    kerf_buffer_free(&self->screen);
}

static void leave(terminal *self) { leave_by(self, "\x04"); }

static const kerf_json *read_reply(terminal *self) {
    await(self, "{\"text\"");
    return parsed(kerf_arena_printf(&kept_texts, "{\"text\"%s", await(self, "\r\n")));
}

static const kerf_json *turn(terminal *self, const char *keys) {
    type(self, keys);
    const kerf_json *reply = read_reply(self);
    await_prompt(self, PROMPT);
    return reply;
}

TEST(lines_can_be_edited_and_recalled) {
    terminal chat = start(WORDS("run", tiny_model_write("model", NULL), "--raw", "-n", "1", "--json"));
    assert_string_equal(json_of(turn(&chat, "ax\x7f"
                                            "c\033[Db\r"),
                                "prompt_tokens"),
                        "[97,98,99]");
    assert_string_equal(json_of(turn(&chat, "\033[A\xc3\xa9\r"), "prompt_tokens"), "[97,98,99,195,169]");
    type(&chat, "a\\\r");
    await_prompt(&chat, "\033[?2004h. ");
    assert_string_equal(json_of(turn(&chat, "b\r"), "prompt_tokens"), "[97,10,98]");
    type(&chat, "dropped");
    await_prompt(&chat, "dropped");
    type(&chat, "\x03");
    await_prompt(&chat, PROMPT);
    assert_string_equal(json_of(turn(&chat, "z\r"), "prompt_tokens"), "[122]");
    leave(&chat);
}

TEST(later_turns_hold_the_conversation_and_reuse_its_pages) {
    const char *model = tiny_model_write("model", NULL), *system = repeated('s', 70);
    terminal chat =
        start(WORDS("run", model, "--system", system, "-n", "2", "--json", "--verbose", "--context", "200"));
    const kerf_json *first = turn(&chat, "one\r");
    type(&chat, kerf_arena_printf(&kept_texts, "%s\r", repeated('x', 150)));
    await(&chat, "the context holds 200");
    await_prompt(&chat, PROMPT);

    type(&chat, "two\r");
    const kerf_json *second = read_reply(&chat);
    await(&chat, " in the prompt (");
    assert_true(strtol(await(&chat, " cached)"), NULL, 10) >= 64);
    await_prompt(&chat, PROMPT);
    const char *request = kerf_arena_printf(
        &kept_texts,
        "{\"messages\": [{\"role\": \"system\", \"content\": \"%s\"}, {\"role\": \"user\", \"content\": \"one\"}, "
        "{\"role\": \"assistant\", \"content\": %s}, {\"role\": \"user\", \"content\": \"two\"}]}",
        system, json_of(first, "text"));
    assert_string_equal(json_of(second, "prompt_tokens"),
                        json_of(KERF_JSON(request, "tokenize", model, "--chat"), "tokens"));
    assert_int_equal(count_of(second, "seed"), count_of(first, "seed"));

    type(&chat, "/clear\r");
    await_prompt(&chat, PROMPT);
    assert_string_equal(text_of(turn(&chat, "one\r"), "logits_hash"), text_of(first, "logits_hash"));
    leave(&chat);
}

TEST(a_paste_of_several_lines_is_one_turn) {
    terminal chat = start(WORDS("run", tiny_model_write("model", NULL), "--raw", "-n", "1", "--json"));
    const char *expected = "[97,10,10,9,98,10,47,98,121,101]";
    type(&chat, "\033[200~a\r\r\tb\r\n/bye\033[201~");
    await_prompt(&chat, "/bye");
    assert_string_equal(json_of(turn(&chat, "\r"), "prompt_tokens"), expected);
    assert_string_equal(json_of(turn(&chat, "a\r\n\r\n\tb\r\n/bye\r\n"), "prompt_tokens"), expected);
    type(&chat, "a\n\n\tb\n/by");
    await_prompt(&chat, "/by");
    assert_string_equal(json_of(turn(&chat, "e\r"), "prompt_tokens"), expected);
    leave(&chat);
}

static void command(terminal *self, const char *line, const char *answer) {
    type(self, kerf_arena_printf(&kept_texts, "%s\r", line));
    await(self, answer);
    await_prompt(self, PROMPT);
}

TEST(commands_change_the_settings_and_leave) {
    const char *model = tiny_model_write("model", NULL);
    terminal chat = start(WORDS("run", model, "-n", "1", "--ignore-eos", "--json"));
    command(&chat, "/help", "starts afresh");
    command(&chat, "/hlep", "did you mean /help?");
    command(&chat, "/set top-p 7", "from 0 to 1");
    command(&chat, "/set threads 2", "no setting 'threads'");
    command(&chat, "/set parameter num_predict 6", "max-tokens is set");
    command(&chat, "/set temperature 0.5 ", "temperature is set");
    command(&chat, "/set seed 3", "seed is set");
    command(&chat, "/set system Be brief.", "system is set");
    command(&chat, "/set", "temperature         0.5");
    type(&chat, "/etc/hosts\r");
    const kerf_json *reply = read_reply(&chat);
    await(&chat, "cut off at 6 tokens");
    const kerf_json *expected = KERF_JSON("/etc/hosts", "run", model, "-n", "6", "--ignore-eos", "--temperature", "0.5",
                                          "--seed", "3", "--system", "Be brief.");
    assert_string_equal(text_of(reply, "logits_hash"), text_of(expected, "logits_hash"));
    await_prompt(&chat, PROMPT);
    leave_by(&chat, "/bye\r");
}

TEST(ctrl_c_stops_the_answer_and_not_the_chat) {
    const char *model = tiny_model_write("endless", &(tiny_model){.context = 1 << 20});
    terminal chat = start(WORDS("run", model, "--raw", "--ignore-eos", "--json", "--temperature", "1"));
    type(&chat, "go\r");
    await(&chat, "seed: ");
    assert_string_equal(text_of(turn(&chat, "\x03"), "finish_reason"), "cancelled");
    leave(&chat);
}

/* Among 4,000 tokens of a random model are all kinds of control character. */
TEST(a_replys_control_characters_stay_text_on_a_terminal_alone) {
    const char *model = tiny_model_write("noisy", &(tiny_model){.layers = 1, .context = 4096});
#define NOISE "run", model, "--raw", "--ignore-eos", "-n", "4000", "--seed", "1", "--temperature", "100"
    const outcome piped = succeeded(KERF("go", NOISE));
    assert_non_null(memchr(piped.out, '\033', piped.out_size));
    assert_null(memmem(piped.out, piped.out_size, "\\u00", 4));
    terminal chat = start(WORDS(NOISE, "--verbose"));
    type(&chat, "go\r");
    await(&chat, "phase: first token");
    const char *shown = await(&chat, "phase: reply");
    for (const unsigned char *at = (const unsigned char *)shown; *at; at++)
        require((*at >= ' ' && *at != 0x7f && !(*at == 0xc2 && at[1] < 0xa0)) || *at == '\t' || *at == '\n' ||
                    (*at == '\r' && at[1] == '\n'),
                "the terminal got %#x", *at);
    assert_has(shown, "\\u001b");
    assert_has(shown, "\\u007f");
    await_prompt(&chat, PROMPT);
    leave(&chat);
    assert_exits(1, "a\\u001b[2J\\u009b", KERF("", "run", "./a\033[2J\xc2\x9b"));
    assert_exits(2, "a\\u001b[2J", KERF("", "run", model, "--top-k", "a\033[2J"));
}

int main(void) {
    if (access("/dev/pts/ptmx", F_OK) != 0) {
        print_message("skipped: this system has no pseudo-terminals\n");
        return 77;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_can_be_edited_and_recalled),
        cmocka_unit_test(later_turns_hold_the_conversation_and_reuse_its_pages),
        cmocka_unit_test(a_paste_of_several_lines_is_one_turn),
        cmocka_unit_test(commands_change_the_settings_and_leave),
        cmocka_unit_test(ctrl_c_stops_the_answer_and_not_the_chat),
        cmocka_unit_test(a_replys_control_characters_stay_text_on_a_terminal_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
