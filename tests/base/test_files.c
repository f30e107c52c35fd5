#include <glob.h>

#include "base/formats/json.h"
#include "base/formats/toml.h"
#include "base/os/file.h"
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
        cmocka_unit_test(toml_errors_have_file_and_line),
        cmocka_unit_test(an_arena_stops_at_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
