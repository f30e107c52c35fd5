/* The public calls between text and ids. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/engine.h"

/* A prompt that passes the context by fewer tokens is counted to its end, so that a client can tell how much to cut. */
enum { COUNTED_EXCESS = 1 << 17 };

/* One allocation holds the struct, its ids and its text. */
static kerf_status make_tokens(kerf_tokens **out, const int32_t *ids, size_t count, const char *text, size_t size,
                               kerf_error *err) {
    kerf_tokens *tokens = malloc(sizeof *tokens + count * sizeof *ids + size + 1);
    if (!tokens) return kerf_fail_memory(err);
    int32_t *own_ids = (int32_t *)(tokens + 1);
    char *own_text = (char *)(own_ids + count);
    if (count) memcpy(own_ids, ids, count * sizeof *ids);
    if (size) memcpy(own_text, text, size);
    own_text[size] = '\0';
    *tokens = (kerf_tokens){own_ids, count, own_text, size};
    *out = tokens;
    return KERF_OK;
}

static kerf_status encode(kerf_tokens **out, const kerf_model *model, const char *text, size_t size,
                          kerf_encode_options options, uint32_t context, kerf_error *err) {
    kerf_id_list list = {0};
    options.enough = context ? (size_t)context + COUNTED_EXCESS : 0;
    kerf_status status = kerf_tokenizer_encode(&list, model->tokenizer, size ? text : "", size, &options, err);
    if (status == KERF_OK && context && list.count > context)
        status = kerf_fail(err, KERF_E_CONTEXT, "the prompt has %s%zu tokens, and the context holds %u",
                           list.count > options.enough ? "over " : "", KERF_MIN(list.count, options.enough), context);
    if (status == KERF_OK) status = make_tokens(out, list.ids, list.count, text, size, err);
    free(list.ids);
    return status;
}

kerf_status kerf_tokenize(kerf_tokens **out, const kerf_model *model, const char *text, size_t size, uint32_t flags,
                          kerf_error *err) {
    return kerf_tokenize_within(out, model, text, size, flags, 0, err);
}

kerf_status kerf_tokenize_within(kerf_tokens **out, const kerf_model *model, const char *text, size_t size,
                                 uint32_t flags, uint32_t context, kerf_error *err) {
    *out = NULL;
    KERF_TRY(kerf_flags_check(flags, KERF_TOKENIZE_PLAIN, "kerf_tokenize", err));
    KERF_TRY(kerf_model_need_tokenizer(model, err));
    const kerf_range all = {0, size};
    const kerf_encode_options options = {.add_special = !(flags & KERF_TOKENIZE_BARE),
                                         .plain = &all,
                                         .plain_count = flags & KERF_TOKENIZE_PLAIN ? 1 : 0};
    return encode(out, model, text, size, options, context, err);
}

kerf_status kerf_tokenize_chat(kerf_tokens **out, const kerf_model *model, const char *json, size_t size, int64_t now,
                               kerf_error *err) {
    return kerf_tokenize_chat_within(out, model, json, size, now, 0, err);
}

kerf_status kerf_tokenize_chat_within(kerf_tokens **out, const kerf_model *model, const char *json, size_t size,
                                      int64_t now, uint32_t context, kerf_error *err) {
    *out = NULL;
    KERF_TRY(kerf_model_need_tokenizer(model, err));
    if (!model->chat) return kerf_fail(err, KERF_E_UNSUPPORTED, "%s has no chat template", model->info.name);
    const kerf_json *request = NULL;
    kerf_json_doc doc = {0};
    kerf_prompt prompt = {0};
    kerf_status status = kerf_json_parse(&request, &doc, json, size, "the chat request", err);
    if (status == KERF_OK) status = kerf_chat_render(&prompt, model->chat, request, now ? now : time(NULL), err);
    kerf_json_doc_free(&doc);
    /* A template writes its own start token. */
    const kerf_encode_options options = {.plain = prompt.plain, .plain_count = prompt.plain_count};
    if (status == KERF_OK) status = encode(out, model, prompt.text.data, prompt.text.size, options, context, err);
    kerf_prompt_free(&prompt);
    return status;
}

kerf_status kerf_detokenize(kerf_tokens **out, const kerf_model *model, const int32_t *ids, size_t count,
                            uint32_t text_flags, kerf_error *err) {
    *out = NULL;
    KERF_TRY(kerf_flags_check(text_flags, KERF_TEXT_CONTINUES, "kerf_detokenize", err));
    KERF_TRY(kerf_model_need_tokenizer(model, err));
    kerf_detokenizer stream = {.tokenizer = model->tokenizer,
                               .skip_special = !(text_flags & KERF_TEXT_KEEP_SPECIAL),
                               .started = text_flags & KERF_TEXT_CONTINUES};
    kerf_buffer text = {0};
    for (size_t i = 0; i < count; i++) kerf_detokenizer_push(&stream, ids[i], &text);
    kerf_detokenizer_finish(&stream, &text);
    const kerf_status status =
        text.failed ? kerf_fail_memory(err) : make_tokens(out, ids, count, text.data, text.size, err);
    kerf_buffer_free(&text);
    return status;
}

void kerf_tokens_free(kerf_tokens *tokens) { free(tokens); }

const char *kerf_token_bytes(const kerf_model *model, int32_t id, size_t *size) {
    const kerf_slice bytes = model->tokenizer ? kerf_tokenizer_bytes(model->tokenizer, id) : (kerf_slice){0};
    *size = bytes.size;
    return bytes.size ? bytes.data : "";
}
