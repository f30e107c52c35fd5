/* Loading and assertions for the tokenizer's tests. */
#ifndef KERF_TESTS_TOKENIZER_CHECKS_H
#define KERF_TESTS_TOKENIZER_CHECKS_H

#include <stdlib.h>

#include "support/test.h"
#include "support/tiny_tokenizer.h"
#include "text/tokenizer.h"

/* Ids as text, "1 2 3", which makes a failure easy to read. */
static inline void assert_id_text(const int32_t *ids, size_t count, const char *expected) {
    kerf_buffer text = {0};
    kerf_buffer_puts(&text, "");
    for (size_t i = 0; i < count; i++) kerf_buffer_printf(&text, i ? " %d" : "%d", ids[i]);
    assert_string_equal(text.data, expected);
    kerf_buffer_free(&text);
}

static inline void assert_ids_with(const kerf_tokenizer *tokenizer, const char *text, kerf_encode_options options,
                                   const char *expected) {
    kerf_id_list list = {0};
    assert_ok(kerf_tokenizer_encode(&list, tokenizer, text, strlen(text), &options, &err));
    assert_id_text(list.ids, list.count, expected);
    free(list.ids);
}

static inline void assert_ids(const kerf_tokenizer *tokenizer, const char *text, const char *expected) {
    assert_ids_with(tokenizer, text, (kerf_encode_options){0}, expected);
}

static inline void assert_ends(const kerf_tokenizer *tokenizer, const char *expected) {
    size_t count = 0;
    const int32_t *ids = kerf_tokenizer_end_tokens(tokenizer, &count);
    assert_id_text(ids, count, expected);
}

/* `expected` has a bar after what each id adds, and then what finishing adds. */
static inline void assert_stream(kerf_detokenizer stream, const char *ids, const char *expected) {
    kerf_buffer text = {0};
    for (char *end = NULL; *ids; ids = end) {
        kerf_detokenizer_push(&stream, (int32_t)strtol(ids, &end, 10), &text);
        kerf_buffer_puts(&text, "|");
    }
    kerf_detokenizer_finish(&stream, &text);
    assert_string_equal(text.data, expected);
    kerf_buffer_free(&text);
}

static inline kerf_status load_path(kerf_tokenizer **out, const char *path, kerf_error *err) {
    kerf_checkpoint *checkpoint = NULL;
    KERF_TRY(kerf_checkpoint_open(&checkpoint, path, err));
    const kerf_status status = kerf_tokenizer_load(out, checkpoint, err);
    kerf_checkpoint_free(checkpoint);
    return status;
}

static inline kerf_tokenizer *load_tiny(void) {
    kerf_tokenizer *tokenizer = NULL;
    tiny_tokenizer_write(test_path("tiny"));
    assert_ok(load_path(&tokenizer, test_write_text("tiny/config.json", "{}"), &err));
    return tokenizer;
}

#endif
