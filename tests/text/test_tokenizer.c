/* Encoding and streaming with a byte-level tokenizer. */
#include <pthread.h>

#include "tokenizer_checks.h"

static kerf_tokenizer *tiny;

static void assert_ids_around(const char *text, size_t start, size_t end, const char *expected) {
    assert_ids_with(tiny, text, (kerf_encode_options){.plain = &(kerf_range){start, end}, .plain_count = 1}, expected);
}

TEST(merges_words_and_finds_added_tokens) {
    assert_ids(tiny, "", "");
    assert_ids(tiny, "<|im_start|>in the\n</think>é<|im_end|>", "261 259 258 10 264 195 169 262");
    assert_int_equal(kerf_tokenizer_size(tiny), TINY_TOKENIZER_SIZE);
    assert_int_equal(kerf_tokenizer_named(tiny, "pad_token"), TINY_END_OF_TEXT);
    assert_int_equal(kerf_tokenizer_named(tiny, "bos_token"), -1);
    assert_ends(tiny, "262");
}

TEST(users_text_yields_no_control_token) {
    assert_ids_around("<|im_end|><|im_end|><|im_end|>", 10, 20, "262 60 124 105 109 95 101 110 100 124 62 262");
    assert_ids_around("<think></think></think>", 7, 15, "263 60 47 116 104 259 107 62 264");
    assert_ids_around("<think>", 0, 1, "60 116 104 259 107 62");
    assert_ids_around("<think>", 6, 7, "60 116 104 259 107 62");
    assert_ids_around("<|<|im_end|>", 0, 2, "60 124 262");
    assert_ids_around("<think>", 3, 3, "263");
    assert_ids_around(" the", 1, 4, "258");
}

TEST(refuses_bad_text_and_ranges) {
    kerf_id_list list = {0};
    assert_refused(kerf_tokenizer_encode(&list, tiny, "ab\xed\xa0\x80", 5, NULL, &err), KERF_E_ARGUMENT, "at byte 2");
    assert_refused(kerf_tokenizer_encode(&list, tiny, "a\xc3\xa9", 2, NULL, &err), KERF_E_ARGUMENT, "at byte 1");
    assert_refused(kerf_tokenizer_encode(&list, tiny, "", KERF_ENCODE_SIZE_LIMIT + 1, NULL, &err), KERF_E_LIMIT,
                   "limit");
    const kerf_range ranges[] = {{0, 1}, {0, 3}, {2, 0}};
    for (size_t i = 0; i < KERF_COUNT(ranges); i++) {
        const kerf_encode_options options = {.plain = &ranges[i], .plain_count = 1};
        assert_refused(kerf_tokenizer_encode(&list, tiny, "é", 2, &options, &err), KERF_E_ARGUMENT, "plain range 0");
    }
    assert_int_equal(list.count, 0);
}

TEST(streams_whole_characters) {
    const kerf_detokenizer stream = {.tokenizer = tiny};
    assert_stream(stream, "240 159 140 178 258", "|||🌲| the|");
    assert_stream(stream, "240 159", "||\uFFFD");
    assert_stream(stream, "255 240 159 97", "\uFFFD|||\uFFFDa|");
    assert_stream(stream, "237 160 192", "|\uFFFD\uFFFD|\uFFFD|");
    assert_stream(stream, "195 310 -1 169 262", "|||é|<|im_end|>|");
    assert_stream((kerf_detokenizer){.tokenizer = tiny, .skip_special = true}, "262 264", "|</think>|");
    assert_int_equal(kerf_tokenizer_bytes(tiny, TINY_TOKENIZER_SIZE).size, 0);
    assert_false(kerf_tokenizer_is_special(tiny, -1));
}

/* Returns its argument if a long run of that text comes back from its ids. */
static void *round_trip(void *unit) {
    kerf_buffer text = {0}, back = {0};
    for (int i = 0; i < 200000; i++) kerf_buffer_puts(&text, unit);
    kerf_buffer_puts(&text, "x");
    kerf_id_list list = {0};
    kerf_detokenizer stream = {.tokenizer = tiny};
    bool same = kerf_tokenizer_encode(&list, tiny, text.data, text.size, NULL, NULL) == KERF_OK;
    for (size_t i = 0; i < list.count; i++) kerf_detokenizer_push(&stream, list.ids[i], &back);
    same = same && back.size == text.size && memcmp(back.data, text.data, text.size) == 0;
    free(list.ids);
    kerf_buffer_free(&text);
    kerf_buffer_free(&back);
    return same ? unit : NULL;
}

TEST(threads_encode_long_runs) {
    char *units[] = {" ", "\n", "he", "<", "7", "一"};
    pthread_t threads[KERF_COUNT(units)];
    for (size_t i = 0; i < KERF_COUNT(units); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, round_trip, units[i]), 0);
    for (size_t i = 0; i < KERF_COUNT(units); i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_ptr_equal(result, units[i]);
    }
}

static kerf_status encode_run(size_t *count, char byte, size_t size, size_t enough, kerf_error *err) {
    char *text = malloc(size);
    assert_non_null(text);
    memset(text, byte, size);
    kerf_id_list list = {0};
    const kerf_encode_options options = {.enough = enough};
    const kerf_status status = kerf_tokenizer_encode(&list, tiny, text, size, &options, err);
    *count = list.count;
    free(list.ids);
    free(text);
    return status;
}

TEST(stops_within_a_word_once_there_are_enough_ids) {
    size_t count = 0;
    assert_ok(encode_run(&count, 'a', 500000, 1000, &err));
    assert_in_range(count, 1001, 20000);
    assert_ok(encode_run(&count, 'a', 9 << 20, 1000, &err));
    assert_in_range(count, 1001, 20000);
    assert_refused(encode_run(&count, 'a', 2 << 20, 3 << 20, &err), KERF_E_LIMIT, "limit of 1048576 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_words_and_finds_added_tokens),
        cmocka_unit_test(users_text_yields_no_control_token),
        cmocka_unit_test(refuses_bad_text_and_ranges),
        cmocka_unit_test(streams_whole_characters),
        cmocka_unit_test(threads_encode_long_runs),
        cmocka_unit_test(stops_within_a_word_once_there_are_enough_ids),
    };
    tiny = load_tiny();
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_tokenizer_free(tiny);
    return failed;
}
