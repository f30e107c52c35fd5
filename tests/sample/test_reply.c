/* Stop strings and characters that do not line up with tokens. The tiny tokenizer's ids below 256 are bytes. */
#include <stdio.h>

#include "sample/reply.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_tokenizer.h"

static kerf_model *open_tokenizer(void) {
    tiny_tokenizer_write(test_path("tokenizer"));
    return test_model_open(test_path("tokenizer"));
}

/* What each token releases and then what the finish does, with `separator` after each token's. */
static const char *replay(const kerf_model *model, const int32_t *tokens, size_t count, const char *const *texts,
                          size_t stop_count, const char *separator) {
    static char out[512];
    static kerf_stop_table table = {.lock = PTHREAD_MUTEX_INITIALIZER};
    kerf_stops *stops = NULL;
    kerf_reply reply;
    assert_ok(kerf_stops_hold(&stops, &table, texts, stop_count, &err));
    assert_ok(kerf_reply_init(&reply, model, &(kerf_request_options){0}, stops, &err));
    const size_t reserved = reply.text.capacity;
    size_t size = 0;
    for (size_t i = 0; i < count && reply.stop_index < 0; i++)
        size +=
            (size_t)snprintf(out + size, sizeof out - size, "%s%s", kerf_reply_push(&reply, tokens[i]).data, separator);
    snprintf(out + size, sizeof out - size, "%s", kerf_reply_finish(&reply).data);
    assert_int_equal(kerf_reply_finish(&reply).size, 0);
    assert_int_equal(reply.text.capacity, reserved);
    kerf_reply_free(&reply);
    kerf_stops_release(&table, stops);
    return out;
}

static const char *replay_bytes(const kerf_model *model, const char *bytes, const char *stop) {
    int32_t tokens[64];
    for (size_t i = 0; bytes[i]; i++) tokens[i] = (uint8_t)bytes[i];
    return replay(model, tokens, strlen(bytes), &stop, 1, "|");
}

TEST(text_is_held_back_only_while_it_could_be_a_stop_string) {
    kerf_model *model = open_tokenizer();
    assert_string_equal(replay_bytes(model, "okEND!", "END"), "o|k||||");
    assert_string_equal(replay_bytes(model, "okEN", "END"), "o|k|||EN");
    assert_string_equal(replay_bytes(model, "ENx", "END"), "||ENx|");
    assert_string_equal(replay_bytes(model, "aaab", "aab"), "||a||");
    assert_string_equal(replay_bytes(model, "ab", ""), "a|b|");
    assert_string_equal(replay(model, (int32_t[]){'o', 258, 'x'}, 3, (const char *[]){"th"}, 1, "|"), "o| |");
    kerf_model_free(model);
}

TEST(only_whole_characters_are_released) {
    kerf_model *model = open_tokenizer();
    assert_string_equal(replay_bytes(model, "\xf0\x9f\x8c\xb2", ""), "|||\U0001F332|");
    assert_string_equal(replay_bytes(model, "\xf0\x9f", ""), "||\uFFFD");
    assert_string_equal(replay_bytes(model, "\xff", ""), "\uFFFD|");
    assert_string_equal(replay_bytes(model, "\u00e8\u00e9", "\u00e9"), "|\u00e8|||");
    kerf_model_free(model);
}

TEST(the_reply_ends_before_the_first_stop_string_to_be_complete) {
    kerf_model *model = open_tokenizer();
    uint64_t seed = 1;
    for (int round = 0; round < 3000; round++) {
        char text[25] = "", stops[3][8] = {""};
        int32_t tokens[24];
        for (size_t i = 0; i < 24; i++) tokens[i] = (uint8_t)(text[i] = (char)('a' + test_random(&seed) % 2));
        size_t end = SIZE_MAX, cut = 24;
        for (size_t s = 0; s < 3; s++) {
            const size_t size = 3 + test_random(&seed) % 5;
            for (size_t i = 0; i < size; i++) stops[s][i] = (char)('a' + test_random(&seed) % 2);
            const char *found = strstr(text, stops[s]);
            const size_t at = found ? (size_t)(found - text) : 0;
            if (found && (at + size < end || (at + size == end && at < cut))) end = at + size, cut = at;
        }
        text[cut] = '\0';
        assert_string_equal(replay(model, tokens, 24, (const char *[]){stops[0], stops[1], stops[2]}, 3, ""), text);
    }
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_held_back_only_while_it_could_be_a_stop_string),
        cmocka_unit_test(only_whole_characters_are_released),
        cmocka_unit_test(the_reply_ends_before_the_first_stop_string_to_be_complete),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
