/* Runs the built program as a user would, and reads what it printed. */
#ifndef KERF_TESTS_CLI_PROGRAM_H
#define KERF_TESTS_CLI_PROGRAM_H

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/formats/json.h"
#include "base/os/file.h"
#include "support/test.h"
#include "support/tiny_model.h"

#define PROGRAM KERF_BINARY_DIR "/kerf"

/* All that these helpers return lasts until the tests end. */
static kerf_arena kept_texts;

typedef struct {
    int status;
    const char *out, *err;
    size_t out_size;
} outcome;

static inline const char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    require(file && fseek(file, 0, SEEK_END) == 0, "cannot read %s", path);
    const size_t length = (size_t)ftell(file);
    char *text = KERF_ARENA_NEW(&kept_texts, char, length + 1);
    require(text && fseek(file, 0, SEEK_SET) == 0 && fread(text, 1, length, file) == length, "cannot read %s", path);
    fclose(file);
    if (size) *size = length;
    return text;
}

static inline int exit_status(pid_t child) {
    int status = 0;
    require(waitpid(child, &status, 0) == child && WIFEXITED(status), "kerf did not exit: status %#x", status);
    return WEXITSTATUS(status);
}

typedef struct {
    pid_t id;
    const char *out_path, *err_path;
} spawned;

/* Its stdout is `sink`, or is captured if that is negative. */
static inline spawned spawn(const char *path, int sink, const char *input, const char *const *words) {
    static unsigned count;
    count++;
    const char *in = test_write_text(kerf_arena_printf(&kept_texts, "stdin%u", count), input);
    spawned child = {.out_path = test_path("stdout%u", count), .err_path = test_path("stderr%u", count)};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, in, O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, child.out_path, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, child.err_path, O_WRONLY | O_CREAT, 0600);
    if (sink >= 0) posix_spawn_file_actions_adddup2(&actions, sink, STDOUT_FILENO);
    setenv("HF_HUB_OFFLINE", "1", 1);
    require(posix_spawn(&child.id, path, &actions, NULL, (char *const *)words, environ) == 0, "cannot start %s", path);
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

static inline outcome outcome_of(spawned child) {
    outcome result = {.status = exit_status(child.id)};
    result.out = read_file(child.out_path, &result.out_size);
    result.err = read_file(child.err_path, NULL);
    return result;
}

static inline outcome run_into(int sink, const char *input, const char *const *words) {
    return outcome_of(spawn(PROGRAM, sink, input, words));
}

#define WORDS(...) ((const char *const[]){"kerf", __VA_ARGS__, NULL})
#define KERF(input, ...) run_into(-1, input, WORDS(__VA_ARGS__))

static inline outcome succeeded(outcome result) {
    require(result.status == 0, "kerf exited with %d: %s%s", result.status, result.out, result.err);
    return result;
}

static inline const kerf_json *parsed(const char *text) {
    const kerf_json *value = NULL;
    assert_ok(kerf_json_parse(&value, test_doc(), text, strlen(text), "the output", &err));
    return value;
}

#define KERF_TEXT(input, ...) succeeded(KERF(input, __VA_ARGS__)).out
#define KERF_JSON(input, ...) parsed(KERF_TEXT(input, __VA_ARGS__, "--json"))

#define assert_has(text, words) require(strstr(text, words), "no '%s' in: %s", words, text)
#define assert_lacks(text, words) require(!strstr(text, words), "'%s' is in: %s", words, text)

static inline size_t occurrences(const char *text, const char *words) {
    size_t count = 0;
    for (; (text = strstr(text, words)); text++) count++;
    return count;
}

/* The program exits with `expected`, prints no result, and says `words` on stderr. */
#define assert_exits(expected, words, call)                                                                          \
    do {                                                                                                             \
        const outcome result_ = (call);                                                                              \
        require(result_.status == (expected) && strstr(result_.err, words) && !*result_.out,                         \
                "%s gave %d '%s' '%s', not %d with '%s'", #call, result_.status, result_.out, result_.err, expected, \
                words);                                                                                              \
    } while (0)

/* NULL for JSON's null, but the key must be there. */
static inline const kerf_json *field(const kerf_json *object, const char *key) {
    require(kerf_json_find(object, key), "no field '%s'", key);
    return kerf_json_get(object, key);
}

static inline const kerf_json *typed_field(const kerf_json *object, const char *key, kerf_json_type type) {
    require(kerf_json_is(field(object, key), type), "'%s' is not of type %s", key, kerf_json_type_name(type));
    return field(object, key);
}

static inline double number_of(const kerf_json *object, const char *key) {
    require(kerf_json_is_number(field(object, key)), "'%s' is not a number", key);
    return kerf_json_number(field(object, key));
}

#define text_of(object, key) kerf_json_text(typed_field(object, key, KERF_JSON_STRING))
#define truth_of(object, key) kerf_json_is_true(typed_field(object, key, KERF_JSON_BOOLEAN))
#define count_of(object, key) kerf_json_uint64(typed_field(object, key, KERF_JSON_INTEGER))
#define length_of(object, key) kerf_json_count(typed_field(object, key, KERF_JSON_ARRAY))
#define item_of(object, key, i) kerf_json_at(typed_field(object, key, KERF_JSON_ARRAY), i)
#define json_of(object, key) test_json_write(field(object, key))

static inline const char *repeated(char byte, size_t count) {
    char *text = KERF_ARENA_NEW(&kept_texts, char, count + 1);
    require(text, "out of memory");
    return memset(text, byte, count);
}

/* A bare config.json, which runs on random weights. `extra` is empty, or members that follow a comma. */
static inline const char *bare_config(const char *name, unsigned hidden, unsigned layers, const char *extra) {
    return test_write_text(
        kerf_arena_printf(&kept_texts, "%s/config.json", name),
        kerf_arena_printf(&kept_texts,
                          "{\"model_type\": \"llama\", \"hidden_size\": %u, \"intermediate_size\": %u, "
                          "\"num_hidden_layers\": %u, \"num_attention_heads\": %u, \"num_key_value_heads\": 1, "
                          "\"vocab_size\": 96, \"max_position_embeddings\": 256, \"torch_dtype\": \"float32\"%s}",
                          hidden, hidden, layers, hidden / 32, extra));
}

#endif
