/* tool_tokenizer MODEL TEXTS.json prints a line of JSON for each of the file's "texts": its ids without and with the
   declared special tokens, and the latter decoded with and without special tokens. */
#include <stdio.h>
#include <stdlib.h>

#include "text/tokenizer.h"

static json_object *ids_json(const kerf_id_list *list) {
    json_object *ids = json_object_new_array();
    for (size_t i = 0; i < list->count; i++) json_object_array_add(ids, json_object_new_int(list->ids[i]));
    return ids;
}

static json_object *text_json(const kerf_tokenizer *tokenizer, const kerf_id_list *list, bool skip_special) {
    kerf_detokenizer stream = {.tokenizer = tokenizer, .skip_special = skip_special};
    kerf_buffer text = {0};
    for (size_t i = 0; i < list->count; i++) kerf_detokenizer_push(&stream, list->ids[i], &text);
    kerf_detokenizer_finish(&stream, &text);
    json_object *json = json_object_new_string_len(text.size ? text.data : "", (int)text.size);
    kerf_buffer_free(&text);
    return json;
}

static kerf_status print_text(const kerf_tokenizer *tokenizer, json_object *string, kerf_error *err) {
    const char *text = json_object_get_string(string);
    const size_t size = (size_t)json_object_get_string_len(string);
    kerf_id_list bare = {0}, full = {0};
    KERF_TRY(kerf_tokenizer_encode(&bare, tokenizer, text, size, NULL, err));
    KERF_TRY(kerf_tokenizer_encode(&full, tokenizer, text, size, &(kerf_encode_options){.add_special = true}, err));
    json_object *line = json_object_new_object();
    json_object_object_add(line, "bare", ids_json(&bare));
    json_object_object_add(line, "ids", ids_json(&full));
    json_object_object_add(line, "text", text_json(tokenizer, &full, false));
    json_object_object_add(line, "plain_text", text_json(tokenizer, &full, true));
    puts(json_object_to_json_string_ext(line, JSON_C_TO_STRING_PLAIN));
    json_object_put(line);
    free(bare.ids);
    free(full.ids);
    return KERF_OK;
}

static kerf_status run(const char *model, const char *path, kerf_error *err) {
    kerf_checkpoint *checkpoint = NULL;
    kerf_tokenizer *tokenizer = NULL;
    json_object *input = NULL;
    KERF_TRY(kerf_checkpoint_open(&checkpoint, model, err));
    KERF_TRY(kerf_tokenizer_load(&tokenizer, checkpoint, err));
    kerf_checkpoint_free(checkpoint);
    KERF_TRY(kerf_json_read(&input, path, SIZE_MAX, err));
    json_object *texts = kerf_json_get(input, "texts");
    for (size_t i = 0; i < json_object_array_length(texts); i++)
        KERF_TRY(print_text(tokenizer, json_object_array_get_idx(texts, i), err));
    json_object_put(input);
    kerf_tokenizer_free(tokenizer);
    return KERF_OK;
}

int main(int argc, char **argv) {
    kerf_error err = {.message = "usage: tool_tokenizer MODEL TEXTS.json"};
    if (argc == 3 && run(argv[1], argv[2], &err) == KERF_OK) return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
