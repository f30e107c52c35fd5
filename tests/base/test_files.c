#include <glob.h>

#include "base/file.h"
#include "base/json.h"
#include "base/toml.h"
#include "support/test.h"

TEST(text_loses_its_byte_order_mark_and_has_a_limit) {
    const char *path = test_write_text("a.txt", "\xef\xbb\xbfhello");
    kerf_buffer text;
    assert_ok(kerf_file_read_text(&text, path, 100, &err));
    assert_string_equal(text.data, "hello");
    kerf_buffer_free(&text);
    assert_refused(kerf_file_read_text(&text, path, 4, &err), KERF_E_LIMIT, "a.txt");
}

TEST(pointers_and_empty_files_are_named) {
    const char *pointer = test_write_text("w", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
    kerf_mapping mapping;
    kerf_buffer text;
    assert_refused(kerf_file_map(&mapping, pointer, &err), KERF_E_FORMAT, "git lfs pull");
    assert_refused(kerf_file_read_text(&text, pointer, 999, &err), KERF_E_FORMAT, "git lfs pull");
    assert_refused(kerf_file_map(&mapping, test_write_text("e", ""), &err), KERF_E_FORMAT, "empty");
    assert_refused(kerf_file_map(&mapping, test_path("absent"), &err), KERF_E_IO, "absent: No such file");
}

static bool write_new(void) { return kerf_file_write(test_path("replaced/file"), "newer", 5, NULL) == KERF_OK; }

static void assert_replaced_holds(const char *expected) {
    kerf_buffer text;
    assert_ok(kerf_file_read_text(&text, test_path("replaced/file"), 100, &err));
    assert_string_equal(text.data, expected);
    kerf_buffer_free(&text);
}

TEST(a_written_file_replaces_the_old_one_whole_or_not_at_all) {
    test_write_text("replaced/file", "old");
    assert_false(test_write_within(4, false, write_new));
    glob_t left;
    assert_true(glob(test_path("replaced/*"), 0, NULL, &left) == 0 && left.gl_pathc == 1);
    globfree(&left);
    assert_false(test_write_within(4, true, write_new));
    assert_replaced_holds("old");
    assert_true(write_new());
    assert_replaced_holds("newer");
}

TEST(json_is_one_whole_value) {
    json_object *value = NULL;
    assert_ok(kerf_json_parse(&value, "12", 2, "x", &err));
    assert_int_equal(json_object_get_int(value), 12);
    json_object_put(value);
    assert_ok(kerf_json_parse(&value, "{\"a\":\"b\"}\r\n", 11, "x", &err));
    assert_string_equal(kerf_json_string(value, "a"), "b");
    json_object_put(value);
    assert_refused(kerf_json_parse(&value, "{}\n{}", 5, "x", &err), KERF_E_FORMAT, "x:2");
    assert_refused(kerf_json_parse(&value, "{}\0x", 4, "x", &err), KERF_E_FORMAT, "x:1");
    assert_refused(kerf_json_parse(&value, "{\"a\":", 5, "x", &err), KERF_E_FORMAT, "not valid JSON");
    assert_refused(kerf_json_parse(&value, "[\n\"\xed\xa0\x80\"]", 8, "x", &err), KERF_E_FORMAT,
                   "x:2: not valid JSON: not UTF-8");
    assert_refused(kerf_json_parse_strict(&value, "[NaN]", 5, "x", &err), KERF_E_FORMAT, "not valid JSON");
    assert_ok(kerf_json_parse_strict(&value, "\xef\xbb\xbf-1e3", 7, "x", &err));
    json_object_put(value);
    assert_refused(kerf_json_parse(&value, "[1,\n]", 5, "x", &err), KERF_E_FORMAT,
                   "x:2: not valid JSON: unexpected ']'");
    char deep[KERF_JSON_DEPTH_LIMIT + 2];
    memset(deep, '[', sizeof deep);
    assert_refused(kerf_json_parse(&value, deep, sizeof deep, "x", &err), KERF_E_LIMIT, "nested");
}

static kerf_status parse_list(const char *item, size_t count, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_puts(&text, "[");
    for (size_t i = 0; i < count; i++) kerf_buffer_puts(&text, item);
    kerf_buffer_puts(&text, "0]");
    json_object *value = NULL;
    const kerf_status status = kerf_json_parse(&value, text.data, text.size, "x", err);
    json_object_put(value);
    kerf_buffer_free(&text);
    return status;
}

TEST(json_is_counted_before_it_is_parsed) {
    assert_refused(parse_list("{},", KERF_JSON_OBJECT_LIMIT + 1, &err), KERF_E_LIMIT,
                   "x: more than the limit of 262144");
    assert_refused(parse_list("0,", KERF_JSON_VALUE_LIMIT, &err), KERF_E_LIMIT, "2097152 JSON values");
    assert_refused(parse_list("[[[0]]],", KERF_JSON_VALUE_LIMIT / 4, &err), KERF_E_LIMIT, "JSON values");
    assert_ok(parse_list("\"\\\"{{{{{{{{'\",", KERF_JSON_OBJECT_LIMIT / 4, &err));
    assert_refused(parse_list("{'\"':0},", 1, &err), KERF_E_FORMAT, "x:1: not valid JSON: a single quote");
}

TEST(toml_errors_have_file_and_line) {
    kerf_arena arena = {0};
    const kerf_toml *root = NULL, *value = NULL;
    assert_ok(kerf_toml_read(&root, &arena, test_write_text("a.toml", "\xef\xbb\xbfz = 1\r\na = [\"x\"]\r\n"), &err));
    assert_ok(kerf_toml_required(&value, root, "a", KERF_TOML_ARRAY, &err));
    assert_string_equal(value->items[0].string, "x");
    assert_refused(kerf_toml_required(&value, root, "a", KERF_TOML_STRING, &err), KERF_E_FORMAT, "a.toml:2: 'a' must");
    const char *const known[] = {"a", NULL};
    assert_refused(kerf_toml_only(root, known, &err), KERF_E_FORMAT, "a.toml:1: unknown key 'z'");
    assert_refused(kerf_toml_parse(&root, &arena, "\na = ", 5, "b", &err), KERF_E_FORMAT, "b:2:");
    const char *const unquoted[] = {"a = 1\u00e9", "\u00e9 = 1", "a = [1\u3042]", "a = 1\ufe70"};
    for (size_t i = 0; i < KERF_COUNT(unquoted); i++)
        assert_refused(kerf_toml_parse(&root, &arena, unquoted[i], strlen(unquoted[i]), "d", &err), KERF_E_FORMAT,
                       "d:1:");

    kerf_buffer deep = {0};
    for (int i = 0; i < 100000; i++) kerf_buffer_puts(&deep, "a.");
    kerf_buffer_puts(&deep, "a = 1");
    assert_refused(kerf_toml_parse(&root, &arena, deep.data, deep.size, "c", &err), KERF_E_FORMAT, "c:1: too many");
    kerf_buffer_free(&deep);
    kerf_arena_free(&arena);
}

TEST(an_arena_stops_at_its_limit) {
    kerf_arena arena = {.limit = 1 << 16};
    assert_non_null(kerf_arena_alloc(&arena, 1000, 8));
    assert_null(kerf_arena_alloc(&arena, 1 << 16, 1));
    assert_null(kerf_arena_alloc(&arena, SIZE_MAX / 2, 4));
    kerf_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_loses_its_byte_order_mark_and_has_a_limit),
        cmocka_unit_test(pointers_and_empty_files_are_named),
        cmocka_unit_test(a_written_file_replaces_the_old_one_whole_or_not_at_all),
        cmocka_unit_test(json_is_one_whole_value),
        cmocka_unit_test(json_is_counted_before_it_is_parsed),
        cmocka_unit_test(toml_errors_have_file_and_line),
        cmocka_unit_test(an_arena_stops_at_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
