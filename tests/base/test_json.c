#include "support/test.h"

static kerf_status parse(const char *text, size_t size, kerf_error *err) {
    const kerf_json *value = NULL;
    return kerf_json_parse(&value, test_doc(), text, size, "x", err);
}
#define PARSE(literal) parse(literal, sizeof(literal) - 1, &err)

TEST(a_text_is_one_whole_value) {
    assert_int_equal(kerf_json_int32(test_json("12")), 12);
    assert_string_equal(kerf_json_string(test_json("{\"a\":\"b\"}\r\n"), "a"), "b");
    assert_near(kerf_json_number(test_json("\xef\xbb\xbf-1e3")), -1000, 0);
    assert_refused(PARSE("{}\n{}"), KERF_E_FORMAT, "x:2");
    assert_refused(PARSE("{}\0x"), KERF_E_FORMAT, "x:1");
    assert_refused(PARSE(""), KERF_E_FORMAT, "end of data");
    assert_refused(PARSE("{\"a\":"), KERF_E_FORMAT, "end of data");
    assert_refused(PARSE("[\n\"\xed\xa0\x80\"]"), KERF_E_FORMAT, "x:2: not valid JSON: not UTF-8");
    assert_refused(PARSE("[1,\n]"), KERF_E_FORMAT, "x:2: not valid JSON: unexpected ']'");
    assert_refused(PARSE("{'a':0}"), KERF_E_FORMAT, "unexpected '''");
    assert_refused(PARSE("[007]"), KERF_E_FORMAT, "unexpected '0'");
    assert_refused(PARSE("{\"a\\u0000b\":0}"), KERF_E_FORMAT, "a key has a NUL");
}

TEST(what_python_and_javascript_write_is_read) {
    const kerf_json *value = NULL;
    assert_ok(kerf_json_parse(&value, test_doc(), "[NaN,-Infinity]", 15, "x", &err));
    assert_true(isnan(kerf_json_number(kerf_json_at(value, 0))));
    assert_true(kerf_json_number(kerf_json_at(value, 1)) == -INFINITY);
    assert_refused(kerf_json_parse_strict(&value, test_doc(), "[NaN]", 5, "x", &err), KERF_E_FORMAT, "not valid JSON");
    assert_string_equal(kerf_json_text(test_json("\"\\ud83d\\ude00 \\ud83d\\n \\uDE00 \\\\ud83d\"")),
                        "\xf0\x9f\x98\x80 \xef\xbf\xbd\n \xef\xbf\xbd \\ud83d");
}

TEST(values_are_written_as_they_came) {
    static const char text[] =
        "{\"b\":[1.50,-0,1e-400,1000000000000000019884624838656,true,null],\"a\":\"\\u0000\\n/\"}";
    const kerf_json *value = test_json(text);
    assert_string_equal(test_json_write(value), text);
    assert_near(kerf_json_number(kerf_json_pointer(value, "/b/2")), 0, 0);
    assert_true(kerf_json_int64(kerf_json_pointer(value, "/b/3")) == INT64_MAX);
    assert_true(kerf_json_uint64(test_json("18446744073709551615")) == UINT64_MAX);
    assert_string_equal(test_json_write(kerf_json_new_real(test_doc(), 3)), "3.0");
    assert_string_equal(test_json_write(test_string("a\xff", 2)), "\"a\xef\xbf\xbd\"");
}

TEST(equality_is_by_value) {
    assert_true(kerf_json_equal(test_json("{\"a\":1,\"b\":[null]}"), test_json("{\"b\":[null],\"a\":1.0}")));
    assert_false(kerf_json_equal(test_json("9007199254740993"), test_json("9007199254740992")));
    assert_false(kerf_json_equal(test_json("{\"a\":null}"), test_json("{\"b\":null}")));
    assert_false(kerf_json_equal(test_json("1"), test_json("true")));
}

TEST(an_object_of_any_size_finds_its_keys) {
    kerf_json *object = kerf_json_new_object(test_doc());
    for (int count = 0; count < 300; count++) {
        assert_null(kerf_json_find(object, test_int(count)->text));
        test_put(object, test_int(count)->text, test_int(count));
        for (int i = 0; i <= count; i++) assert_int_equal(kerf_json_int32(kerf_json_get(object, test_int(i)->text)), i);
    }
    assert_false(object->has_repeats);
    assert_string_equal(test_json_write(test_json("{\"a\":1,\"b\":2,\"a\":3}")), "{\"a\":3,\"b\":2}");
}

TEST(nesting_and_values_have_limits) {
    char deep[KERF_JSON_DEPTH_LIMIT + 1];
    memset(deep, '[', sizeof deep);
    assert_refused(parse(deep, sizeof deep, &err), KERF_E_LIMIT, "nested");
    assert_refused(parse(deep, sizeof deep - 1, &err), KERF_E_FORMAT, "end of data");
    kerf_buffer text = {0};
    for (size_t i = 0; i < KERF_JSON_VALUE_LIMIT; i++) kerf_buffer_puts(&text, i ? ",null" : "[null");
    assert_refused(parse(text.data, text.size, &err), KERF_E_LIMIT, "2097152 JSON values");
    kerf_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_text_is_one_whole_value),
        cmocka_unit_test(what_python_and_javascript_write_is_read),
        cmocka_unit_test(values_are_written_as_they_came),
        cmocka_unit_test(equality_is_by_value),
        cmocka_unit_test(an_object_of_any_size_finds_its_keys),
        cmocka_unit_test(nesting_and_values_have_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
