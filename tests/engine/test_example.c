#include "cli/program.h"
#include "support/engine_run.h"

TEST(the_example_prints_the_reply) {
    const char *path = tiny_model_write("model", NULL);
    const outcome printed =
        succeeded(outcome_of(spawn(KERF_BINARY_DIR "/example_generate", -1, "", WORDS(path, "ab"))));

    static test_result expected;
    kerf_model *model = test_model_open(path);
    kerf_engine *engine = NULL;
    assert_ok(kerf_engine_open(&engine, model, NULL, &err));
    const kerf_sampling sampling = {.size = sizeof sampling, .seed = 1, .temperature = 0.7};
    test_run(&expected, engine,
             (kerf_request_options){
                 .prompt = (int32_t[]){'a', 'b'}, .prompt_count = 2, .sampling = &sampling, .max_tokens = 64});
    size_t size = 0; /* the collected text leaves out NUL bytes */
    for (size_t i = 0; i < printed.out_size; i++)
        if (printed.out[i]) assert_int_equal(printed.out[i], expected.text[size++]);
    assert_true(size > 0 && size == strlen(expected.text));
    kerf_engine_free(engine);
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_example_prints_the_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
