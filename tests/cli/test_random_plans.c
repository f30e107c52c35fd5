#include "program.h"

TEST(random_plans_agree_for_every_weight_type) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT; type++) {
        const char *name = kerf_dtypes[type].name;
        const char *config = bare_config(name, KERF_MAX(kerf_dtypes[type].block, 64), 1, "");
        const kerf_json *plan = KERF_JSON("", "plan", config, "--quant", name);
        assert_has(json_of(plan, "groups"), kerf_arena_printf(&kept_texts, "\"dtype\":\"%s\"", name));

        const bool is_plain = kerf_dtypes[type].scheme == KERF_SCHEME_PLAIN; /* the others have fewer kernels */
        const kerf_json *report = KERF_JSON("", "check", config, "--quant", name, "--plans", is_plain ? "50" : "5",
                                            "-t", "1", "--context", "48");
        size_t agreed = 0;
        for (size_t i = 0; i < length_of(report, "cases"); i++) {
            const kerf_json *item = item_of(report, "cases", i);
            agreed += strstr(text_of(item, "name"), "random plan") && strcmp(text_of(item, "result"), "identical") == 0;
        }
        assert_int_equal(agreed, is_plain ? 50 : 5);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_plans_agree_for_every_weight_type)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
