/* A weight whose own tensor is absent, and whose rows lie in a larger one. */
#include "circuit/models.h"
#include "support/tiny_model.h"

/* The file's q_proj has 128 rows, and v has 64. */
static kerf_status build_with_v(const char *name, const char *within, kerf_error *err) {
    char text[1024];
    snprintf(text, sizeof text,
             "ignored_tensors = '*.v_proj.weight'\n[tensors.v]\nsafetensors = 'layers.{layer}.values'\n"
             "within = { safetensors = 'layers.{layer}.self_attn.%s.weight', %s }",
             name, within);
    return build(tiny_model_write("llama", NULL), extending("llama", text), err);
}

TEST(its_rows_start_where_the_circuit_says) {
    assert_ok(build_with_v("q_proj", "rows = 128, first_row = 48", &err));
    assert_ptr_equal(weight_at(1, "v")->tensor, weight_at(1, "q")->tensor);
    assert_int_equal(weight_at(1, "v")->first_row, 48);
    assert_int_equal(weight_at(1, "v")->rows, 64);
}

TEST(the_larger_tensor_must_be_there_and_hold_them) {
    assert_refused(build_with_v("absent", "rows = 128, first_row = 0", &err), KERF_E_FORMAT, "values' is missing");
    assert_refused(build_with_v("q_proj", "rows = 192, first_row = 128", &err), KERF_E_FORMAT, "implies [192, 64]");
    assert_refused(build_with_v("q_proj", "rows = 128, first_row = 65", &err), KERF_E_FORMAT, "'first_row'");
    assert_refused(build_with_v("q_proj", "rows = 32", &err), KERF_E_FORMAT, "'rows'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(its_rows_start_where_the_circuit_says),
        cmocka_unit_test(the_larger_tensor_must_be_there_and_hold_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
