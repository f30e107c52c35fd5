#include <stdlib.h>

#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"

const char *const kerf_named_token_keys[KERF_NAMED_COUNT] = {"bos_token", "eos_token", "unk_token", "pad_token"};

static kerf_status load(kerf_tokenizer *tokenizer, const kerf_checkpoint *checkpoint, kerf_error *err) {
    tokenizer->model.unknown = -1;
    for (size_t i = 0; i < KERF_NAMED_COUNT; i++) tokenizer->named[i] = -1;
    tokenizer->other_names = kerf_json_new_object(&tokenizer->json);
    if (!tokenizer->other_names) return kerf_fail_memory(err);
    KERF_TRY(checkpoint->format == KERF_CHECKPOINT_GGUF ? kerf_tokenizer_read_gguf(tokenizer, checkpoint, err)
                                                        : kerf_tokenizer_read_folder(tokenizer, checkpoint, err));
    if (tokenizer->repairs.failed) return kerf_fail_memory(err);
    const kerf_status status =
        kerf_added_finish(&tokenizer->added, &tokenizer->model.vocab, &tokenizer->normalizer, err);
    KERF_TRY(kerf_error_within(status, checkpoint->path, err));
    return kerf_tokenizer_decode_tokens(tokenizer, err);
}

kerf_status kerf_tokenizer_load(kerf_tokenizer **out, const kerf_checkpoint *checkpoint, kerf_error *err) {
    *out = NULL;
    kerf_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) return kerf_fail_memory(err);
    const kerf_status status = load(tokenizer, checkpoint, err);
    if (status == KERF_OK)
        *out = tokenizer;
    else
        kerf_tokenizer_free(tokenizer);
    return status;
}

void kerf_tokenizer_free(kerf_tokenizer *tokenizer) {
    if (!tokenizer) return;
    kerf_added_free(&tokenizer->added);
    kerf_transforms_free(&tokenizer->normalizer);
    kerf_transforms_free(&tokenizer->pre_tokenizer);
    kerf_vocab_free(&tokenizer->model.vocab);
    free(tokenizer->model.ranks);
    free(tokenizer->pieces.scores);
    free(tokenizer->before.ids);
    free(tokenizer->after.ids);
    kerf_buffer_free(&tokenizer->bytes);
    free(tokenizer->byte_starts);
    free(tokenizer->ends.ids);
    kerf_json_doc_free(&tokenizer->json);
    kerf_buffer_free(&tokenizer->repairs);
    free(tokenizer);
}

void kerf_tokenizer_warn(const kerf_tokenizer *tokenizer, bool has_template, const kerf_observer *observer) {
    const char *line = kerf_str_in(&tokenizer->repairs).data;
    for (const char *end = NULL; (end = strchr(line, '\n')); line = end + 1)
        kerf_log(observer, KERF_LOG_WARNING, "%.*s", (int)(end - line), line);
    if (tokenizer->is_tekken && !has_template)
        kerf_log(observer, KERF_LOG_WARNING,
                 "tekken.json holds no chat template, so only raw prompts work: to chat, save the model's template "
                 "beside it as chat_template.jinja");
}

kerf_template kerf_tokenizer_template(const kerf_tokenizer *tokenizer, bool is_pair) {
    if (is_pair) return tokenizer->pair;
    kerf_template out = {0};
    for (size_t i = 0; i < tokenizer->before.count; i++) out.ids[out.count++] = tokenizer->before.ids[i];
    out.ids[out.count++] = KERF_FIRST_TEXT;
    for (size_t i = 0; i < tokenizer->after.count; i++) out.ids[out.count++] = tokenizer->after.ids[i];
    return out;
}

uint32_t kerf_tokenizer_size(const kerf_tokenizer *tokenizer) { return (uint32_t)tokenizer->model.vocab.count; }

kerf_str kerf_tokenizer_bytes(const kerf_tokenizer *tokenizer, int32_t id) {
    if ((uint32_t)id >= kerf_tokenizer_size(tokenizer)) return kerf_str_of("");
    return kerf_str_cut(kerf_str_in(&tokenizer->bytes), tokenizer->byte_starts[id], tokenizer->byte_starts[id + 1]);
}

kerf_str kerf_tokenizer_spelling(const kerf_tokenizer *tokenizer, int32_t id) {
    if ((uint32_t)id >= kerf_tokenizer_size(tokenizer)) return kerf_str_of("");
    return kerf_vocab_text(&tokenizer->model.vocab, (size_t)id);
}

bool kerf_tokenizer_is_special(const kerf_tokenizer *tokenizer, int32_t id) {
    return (uint32_t)id < kerf_tokenizer_size(tokenizer) && tokenizer->model.vocab.tokens[id].special;
}

bool kerf_tokenizer_is_control(const kerf_tokenizer *tokenizer, int32_t id) {
    return (uint32_t)id < kerf_tokenizer_size(tokenizer) && tokenizer->model.vocab.tokens[id].control;
}

int32_t kerf_tokenizer_find_control(const kerf_tokenizer *tokenizer, kerf_str spelling) {
    const kerf_added *added = &tokenizer->added;
    for (size_t i = 0; i < added->count; i++) {
        const kerf_added_token *token = &added->tokens[i];
        if (token->control && kerf_str_equal(kerf_tokenizer_spelling(tokenizer, token->id), spelling)) return token->id;
    }
    return -1;
}

int32_t kerf_tokenizer_named(const kerf_tokenizer *tokenizer, const char *name) {
    for (size_t i = 0; i < KERF_NAMED_COUNT; i++)
        if (strcmp(name, kerf_named_token_keys[i]) == 0) return tokenizer->named[i];
    const kerf_json *id = kerf_json_get(tokenizer->other_names, name);
    return id ? kerf_json_int32(id) : -1;
}

const char *kerf_tokenizer_name_at(const kerf_tokenizer *tokenizer, size_t index) {
    if (index < KERF_NAMED_COUNT) return kerf_named_token_keys[index];
    index -= KERF_NAMED_COUNT;
    return index < kerf_json_count(tokenizer->other_names) ? tokenizer->other_names->members[index].key : NULL;
}

kerf_status kerf_tokenizer_add_end(kerf_tokenizer *tokenizer, int32_t id, kerf_error *err) {
    if (kerf_ids_have(tokenizer->ends.ids, tokenizer->ends.count, id)) return KERF_OK;
    return id < 0 ? KERF_OK : kerf_id_list_push(&tokenizer->ends, id, err);
}

const int32_t *kerf_tokenizer_end_tokens(const kerf_tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->ends.count;
    return tokenizer->ends.ids;
}
