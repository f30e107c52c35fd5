/* `kerf batch`: its results, its errors, and resuming. */
#include <signal.h>

#include "cli/program.h"
#include "support/tiny_adapter.h"

#define printed(...) kerf_arena_printf(&kept_texts, __VA_ARGS__)
#define BATCH(...) KERF("", "batch", model, __VA_ARGS__, "--threads", "1")

static const char *model;

static const char *request(size_t id, const char *more) {
    return printed("{\"custom_id\": \"r%zu\", \"method\": \"POST\", \"url\": \"/v1/chat/completions\", \"body\": "
                   "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}], \"seed\": %zu, \"max_tokens\": 6%s}}",
                   id, id, more);
}

static const char *requests(size_t count) {
    const char *text = "";
    for (size_t i = 0; i < count; i++) text = printed("%s%s\n", text, request(i, ""));
    return text;
}

/* The one result of a request. */
static const kerf_json *result_of(const char *results, size_t id) {
    const char *mark = printed("\"custom_id\":\"r%zu\"", id), *line = strstr(results, mark);
    require(occurrences(results, mark) == 1, "not one result has %s in: %s", mark, results);
    while (line > results && line[-1] != '\n') line--;
    return parsed(kerf_arena_text(&kept_texts, line, strcspn(line, "\n")));
}

static const char *reply_of(const char *results, size_t id) {
    const kerf_json *text = kerf_json_pointer(result_of(results, id), "/response/body/choices/0/message/content");
    require(text, "request %zu has no reply in: %s", id, results);
    return test_json_write(text);
}

static void assert_answers_as(const char *results, const char *expected, size_t count) {
    assert_int_equal(occurrences(results, "\"custom_id\""), count);
    for (size_t i = 0; i < count; i++) assert_string_equal(reply_of(results, i), reply_of(expected, i));
}

TEST(each_reply_is_what_its_request_gives_alone) {
    const char *results = succeeded(BATCH(test_write_text("in.jsonl", requests(9)), "--max-sequences", "4")).out;
    for (size_t i = 0; i < 9; i += 4)
        assert_string_equal(reply_of(results, i),
                            json_of(KERF_JSON("hi", "run", model, "-n", "6", "--seed", printed("%zu", i)), "text"));
    assert_int_equal(count_of(field(result_of(results, 1), "response"), "status_code"), 200);
    assert_null(field(result_of(results, 1), "error"));
    const char *saved = printed("\xef\xbb\xbf%s\r\n \r\n%s\r%s\x1a", request(0, ", \"stream\": true"),
                                request(1, ", \"stop\": null"), request(2, ", \"colour\": 1"));
    const outcome piped = succeeded(KERF(saved, "batch", model, "-"));
    assert_answers_as(piped.out, results, 3);
    assert_has(piped.err, ":4: warning: these fields have no effect: colour");
}

TEST(a_wrong_line_fails_alone_and_is_tried_again) {
    const char *output = test_path("mixed.jsonl"), *errors = test_path("mixed.errors.jsonl");
    const char *input = test_write_text(
        "wrong.jsonl",
        printed("%s\n{\"custom_id\n\n%s\n%s\n{\"custom_id\": \"r2\", \"url\": \"/health\", \"body\": {}}",
                request(0, ""), request(1, ", \"top_p\": 2"), request(0, "")));
    const outcome first = BATCH(input, "-o", output);
    assert_exits(1, "4 of 5 requests failed", first);
    assert_has(first.err, "wrong.jsonl:2: not valid JSON: ");
    assert_has(first.err, "wrong.jsonl:4: top_p is out of range");
    assert_has(first.err, "wrong.jsonl:5: line 1 has the same custom_id");
    assert_has(first.err, "wrong.jsonl:6: '/health' is no endpoint");
    const kerf_json *refused = result_of(read_file(errors, NULL), 1);
    assert_int_equal(count_of(field(refused, "error"), "line"), 4);
    assert_int_equal(count_of(field(refused, "response"), "status_code"), 400);
    const char *before = read_file(output, NULL);
    assert_has(succeeded(BATCH(test_write_text("wrong.jsonl", requests(2)), "-o", output)).err, "has 1 of the 2");
    assert_answers_as(read_file(output, NULL), succeeded(BATCH(input)).out, 2);
    assert_true(kerf_starts_with(read_file(output, NULL), before));
    assert_false(kerf_is_file(errors));
}

TEST(a_run_that_was_cut_off_at_any_byte_resumes) {
    const char *input = test_write_text("in.jsonl", requests(3)), *whole = succeeded(BATCH(input)).out;
    const size_t line = strcspn(whole, "\n"), cuts[] = {3, 60, line - 1, line, line + 1, line + 2, strlen(whole)};
    for (size_t i = 0; i < KERF_COUNT(cuts); i++) {
        const char *output = test_write("cut.jsonl", whole, cuts[i]);
        succeeded(BATCH(input, "-o", output));
        assert_answers_as(read_file(output, NULL), whole, 3);
    }
}

/* The last request would take hours, so the kill always finds the run under way. */
TEST(a_killed_run_keeps_its_results_and_lets_go_of_the_file) {
    const char *endless = tiny_model_write("endless", &(tiny_model){.context = 1 << 20});
    const char *output = test_write_text("killed.jsonl", "");
    const char *input = test_write_text(
        "long.jsonl", printed("%s%s", requests(3), request(3, ", \"ignore_eos\": true, \"max_tokens\": 1000000")));
#define ENDLESS "batch", endless, input, "-o", output, "--threads", "1"
    const spawned child = spawn(PROGRAM, -1, "", WORDS(ENDLESS));
    while (occurrences(read_file(output, NULL), "\n") < 3 && waitpid(child.id, NULL, WNOHANG) == 0) usleep(10000);
    const outcome second = KERF("", ENDLESS);
    kill(child.id, SIGKILL);
    waitpid(child.id, NULL, 0);
    assert_exits(1, "another kerf batch is writing", second);
    test_write_text("long.jsonl", requests(5));
    assert_has(succeeded(KERF("", ENDLESS)).err, "has 3 of the 5");
    assert_answers_as(read_file(output, NULL), KERF_TEXT("", "batch", endless, input), 5);
}

TEST(an_output_of_anything_else_is_left_alone) {
    const char *input = test_write_text("in.jsonl", requests(1)), *output = test_path("other.jsonl");
    assert_exits(1, "would be written to", BATCH(input, "-o", input));
    assert_exits(1, "notes:1 is not a result", BATCH(input, "-o", test_write_text("notes", "{my notes")));
    assert_string_equal(read_file(test_path("notes"), NULL), "{my notes");
    succeeded(BATCH(input, "-o", output));
    const char *other_model = tiny_model_write("other", &(tiny_model){.seed = 5});
    assert_exits(1, "other.jsonl:1 is from another model", KERF("", "batch", other_model, input, "-o", output));
    assert_exits(1, "has been changed", BATCH(test_write_text("in.jsonl", request(0, ", \"n\": 2")), "-o", output));
    assert_exits(1, "is a JSON array", BATCH(test_write_text("array.json", printed("[%s]", request(0, "")))));
    const int full = open("/dev/full", O_WRONLY);
    assert_exits(1, "No space", run_into(full, "", WORDS("batch", model, input)));
    close(full);
}

TEST(each_line_chooses_its_adapter_and_resumes_only_with_it) {
    const char *first = tiny_adapter_write("first", model, &(tiny_adapter){.seed = 1});
    const char *second = tiny_adapter_write("second", model, &(tiny_adapter){.seed = 2});
    const char *a = printed("a=%s", first), *b = printed("b=%s", second), *output = test_path("adapted.jsonl");
    const char *input = test_write_text("in.jsonl", printed("%s\n%s\n%s", request(0, ", \"model\": \"a\""),
                                                            request(1, ""), request(2, ", \"model\": \"b\"")));
    assert_exits(1, "in.jsonl:3: ", BATCH(input, "-o", output, "--lora", a));
    assert_has(succeeded(BATCH(input, "-o", output, "--lora", a, "--lora", b)).err, "has 2 of the 3");
    const char *const alone[] = {succeeded(BATCH(input, "--lora", first)).out, succeeded(BATCH(input)).out,
                                 succeeded(BATCH(input, "--lora", second)).out};
    for (size_t i = 0; i < KERF_COUNT(alone); i++) {
        const kerf_json *result = result_of(read_file(output, NULL), i);
        assert_string_equal(reply_of(read_file(output, NULL), i), reply_of(alone[i], i));
        assert_string_equal(text_of(result, "id"), text_of(result_of(alone[i], i), "id"));
        assert_string_not_equal(text_of(result, "id"), text_of(result_of(alone[(i + 1) % 3], i), "id"));
    }
    assert_exits(1, "adapted.jsonl:3 is from another model or adapter",
                 BATCH(input, "-o", output, "--lora", a, "--lora", printed("b=%s", first)));
}

int main(void) {
    model = tiny_model_write("model", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_reply_is_what_its_request_gives_alone),
        cmocka_unit_test(a_wrong_line_fails_alone_and_is_tried_again),
        cmocka_unit_test(a_run_that_was_cut_off_at_any_byte_resumes),
        cmocka_unit_test(a_killed_run_keeps_its_results_and_lets_go_of_the_file),
        cmocka_unit_test(an_output_of_anything_else_is_left_alone),
        cmocka_unit_test(each_line_chooses_its_adapter_and_resumes_only_with_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
