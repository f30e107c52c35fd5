/* tool_tokenizer MODEL TEXTS.json prints a line of JSON for each of the file's "texts": its ids without and with the
   declared special tokens, and the latter decoded with and without special tokens. */
#include <stdio.h>
#include <stdlib.h>

#include "support/json.h"
#include "text/tokenizer.h"

static const kerf_json *ids_json(const kerf_id_list *list) {
    const kerf_json *ids = kerf_json_new_array(test_doc());
    for (size_t i = 0; i < list->count; i++) test_push(ids, test_int(list->ids[i]));
    return ids;
}

static const kerf_json *text_json(const kerf_tokenizer *tokenizer, const kerf_id_list *list, bool skip_special) {
    kerf_detokenizer stream = {.tokenizer = tokenizer, .skip_special = skip_special};
    kerf_buffer text = {0};
    for (size_t i = 0; i < list->count; i++) kerf_detokenizer_push(&stream, list->ids[i], &text);
    kerf_detokenizer_finish(&stream, &text);
    const kerf_json *json = test_string(text.size ? text.data : "", text.size);
    kerf_buffer_free(&text);
    return json;
}

static kerf_status print_text(const kerf_tokenizer *tokenizer, const kerf_json *string, kerf_error *err) {
    const char *text = kerf_json_text(string);
    const size_t size = kerf_json_size(string);
    kerf_id_list bare = {0}, full = {0};
    KERF_TRY(kerf_tokenizer_encode(&bare, tokenizer, text, size, NULL, err));
    KERF_TRY(kerf_tokenizer_encode(&full, tokenizer, text, size, &(kerf_encode_options){.add_special = true}, err));
    const kerf_json *line = kerf_json_new_object(test_doc());
    test_put(line, "bare", ids_json(&bare));
    test_put(line, "ids", ids_json(&full));
    test_put(line, "text", text_json(tokenizer, &full, false));
    test_put(line, "plain_text", text_json(tokenizer, &full, true));
    puts(test_json_write(line));
    free(bare.ids);
    free(full.ids);
    return KERF_OK;
}

static kerf_status run(const char *model, const char *path, kerf_error *err) {
    kerf_checkpoint *checkpoint = NULL;
    kerf_tokenizer *tokenizer = NULL;
    const kerf_json *input = NULL;
    KERF_TRY(kerf_checkpoint_open(&checkpoint, model, err));
    KERF_TRY(kerf_tokenizer_load(&tokenizer, checkpoint, err));
    kerf_checkpoint_free(checkpoint);
    KERF_TRY(kerf_json_read(&input, test_doc(), path, SIZE_MAX, err));
    const kerf_json *texts = kerf_json_get(input, "texts");
    for (size_t i = 0; i < kerf_json_count(texts); i++) KERF_TRY(print_text(tokenizer, kerf_json_at(texts, i), err));
    kerf_tokenizer_free(tokenizer);
    return KERF_OK;
}

int main(int argc, char **argv) {
    kerf_error err = {.message = "usage: tool_tokenizer MODEL TEXTS.json"};
    if (argc == 3 && run(argv[1], argv[2], &err) == KERF_OK) return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
