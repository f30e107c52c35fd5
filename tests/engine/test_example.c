#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

TEST(the_example_prints_the_reply) {
    const char *path = tiny_model_write("model", NULL), *output = test_path("output");
    char *const arguments[] = {KERF_BINARY_DIR "/example_generate", (char *)path, "ab", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output, O_WRONLY | O_CREAT, 0600);
    pid_t child = 0;
    int status = -1;
    assert_int_equal(posix_spawn(&child, arguments[0], &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    assert_true(waitpid(child, &status, 0) == child && status == 0);

    static test_result expected;
    kerf_model *model = test_model_open(path);
    kerf_engine *engine = NULL;
    assert_ok(kerf_engine_open(&engine, model, NULL, &err));
    const kerf_sampling sampling = {.size = sizeof sampling, .seed = 1, .temperature = 0.7};
    test_run(&expected, engine,
             (kerf_request_options){
                 .prompt = (int32_t[]){'a', 'b'}, .prompt_count = 2, .sampling = &sampling, .max_tokens = 64});
    kerf_mapping printed;
    assert_ok(kerf_file_map(&printed, output, &err));
    size_t size = 0; /* the collected text leaves out NUL bytes */
    for (size_t i = 0; i < printed.size; i++)
        if (printed.data[i]) assert_int_equal(printed.data[i], (uint8_t)expected.text[size++]);
    assert_true(size > 0 && size == strlen(expected.text));
    kerf_file_unmap(&printed);
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_example_prints_the_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
