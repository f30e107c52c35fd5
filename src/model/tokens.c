/* The public calls between text and ids. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/options.h"
#include "model/model.h"

/* A prompt that exceeds the context by less than this is counted in full, so a client can tell how much to cut. */
enum { COUNTED_EXCESS = 1 << 17 };
/* A conversation is counted before it is rendered if it has this many bytes for each token that would be counted. */
enum { SUSPECT_BYTES_PER_TOKEN = 6, LONG_TEXT_SIZE = 1024, MANY_MESSAGES = 2048 };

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
    *tokens = (kerf_tokens){.ids = own_ids, .count = count, .text = own_text, .text_size = size};
    *out = tokens;
    return KERF_OK;
}

static size_t enough_for(uint32_t context) { return context ? (size_t)context + COUNTED_EXCESS : 0; }

static kerf_status check_fit(size_t count, uint32_t context, kerf_error *err) {
    if (!context || count <= context) return KERF_OK;
    return kerf_fail(err, KERF_E_CONTEXT, "the prompt has %s%zu tokens, and the context holds %u",
                     count > enough_for(context) ? "over " : "", KERF_MIN(count, enough_for(context)), context);
}

static kerf_status add_plain(kerf_id_list *list, const kerf_model *model, const char *text, size_t size,
                             uint32_t context, kerf_error *err) {
    const kerf_range all = {0, size};
    const kerf_encode_options options = {.plain = &all, .plain_count = 1, .enough = enough_for(context)};
    return kerf_tokenizer_encode(list, model->tokenizer, text, size, &options, err);
}

/* The last `apart` bytes are plain, and are tokenized on their own, as the model would have written them. */
static kerf_status encode(kerf_tokens **out, const kerf_model *model, const char *text, size_t size, size_t apart,
                          kerf_encode_options options, uint32_t context, kerf_error *err) {
    kerf_id_list list = {0};
    options.enough = enough_for(context);
    kerf_status status = kerf_tokenizer_encode(&list, model->tokenizer, size ? text : "", size - apart, &options, err);
    if (status == KERF_OK && apart) status = add_plain(&list, model, text + size - apart, apart, context, err);
    if (status == KERF_OK) status = check_fit(list.count, context, err);
    if (status == KERF_OK) status = make_tokens(out, list.ids, list.count, text, size, err);
    free(list.ids);
    return status;
}

static kerf_status encode_with_images(kerf_tokens **out, const kerf_model *model, const kerf_prompt *prompt,
                                      const kerf_chat_images *images, uint32_t context, kerf_error *err) {
    const kerf_str continued =
        kerf_str_cut(kerf_str_in(&prompt->text), prompt->text.size - prompt->continued_size, prompt->text.size);
    kerf_image_prompt made;
    kerf_status status = kerf_image_prompt_make(&made, model, prompt, images, context, enough_for(context), err);
    kerf_buffer_append(&made.text, continued.data, continued.size);
    if (status == KERF_OK && made.text.failed) status = kerf_fail_memory(err);
    if (status == KERF_OK && continued.size)
        status = add_plain(&made.ids, model, continued.data, continued.size, context, err);
    if (status == KERF_OK) status = check_fit(made.ids.count, context, err);
    if (status == KERF_OK) status = make_tokens(out, made.ids.ids, made.ids.count, made.text.data, made.text.size, err);
    if (status == KERF_OK) (*out)->images = kerf_images_hold(made.images);
    kerf_image_prompt_free(&made);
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
    return encode(out, model, text, size, 0, options, context, err);
}

kerf_status kerf_tokenize_chat(kerf_tokens **out, const kerf_model *model, const char *json, size_t size, int64_t now,
                               kerf_error *err) {
    return kerf_tokenize_chat_within(out, model, json, size, now, 0, err);
}

kerf_status kerf_tokenize_chat_within(kerf_tokens **out, const kerf_model *model, const char *json, size_t size,
                                      int64_t now, uint32_t context, kerf_error *err) {
    *out = NULL;
    const kerf_json *request = NULL;
    kerf_json_doc doc = {0};
    kerf_conversation conversation;
    kerf_status status = kerf_json_parse(&request, &doc, json, size, "the chat request", err);
    if (status == KERF_OK) status = kerf_conversation_read(&conversation, &doc, request, err);
    if (status == KERF_OK) status = kerf_tokenize_conversation(out, model, &conversation, now, context, err);
    kerf_json_doc_free(&doc);
    return status;
}

/* Messages and parts are read in place, so each must have all the fields that this release knows. */
static kerf_status check_size(void *copy, size_t size, const void *given, const char *name, kerf_error *err) {
    if (*(const uint32_t *)given < size)
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: size is too small; set it to sizeof(%s)", name, name);
    return kerf_options_copy(copy, size, given, name, err);
}

static kerf_status check_sizes(const kerf_chat_message *messages, kerf_error *err) {
    kerf_chat_message message = {.next = messages};
    while (message.next) {
        KERF_TRY(check_size(&message, sizeof message, message.next, "kerf_chat_message", err));
        if (message.flags) return kerf_fail(err, KERF_E_UNSUPPORTED, "kerf_chat_message: flags must be 0");
        for (kerf_chat_part part = {.next = message.parts}; part.next;)
            KERF_TRY(check_size(&part, sizeof part, part.next, "kerf_chat_part", err));
    }
    return KERF_OK;
}

/* A part's text, less what a template may trim. */
static kerf_str trimmed(const kerf_chat_part *part) {
    kerf_str text = {part->text, part->kind == KERF_CHAT_TEXT ? part->text_size : 0};
    while (text.size && (uint8_t)text.data[0] <= ' ') text.data++, text.size--;
    while (text.size && (uint8_t)text.data[text.size - 1] <= ' ') text.size--;
    return text;
}

/* Empty for a short text, and for the assistant's, out of which a template may cut its reasoning. */
static kerf_str long_text(const kerf_chat_message *message, const kerf_chat_part *part) {
    const kerf_str text = trimmed(part);
    return text.size < LONG_TEXT_SIZE || !strcmp(message->role, "assistant") ? (kerf_str){0} : text;
}

/* Each message that says something takes a token at least, and rendering one takes kilobytes. */
static kerf_status refuse_too_many(const kerf_chat_message *messages, uint32_t context, kerf_error *err) {
    size_t count = 0;
    for (const kerf_chat_message *message = messages; message; message = message->next) {
        const kerf_chat_part *part = message->parts;
        while (part && part->kind != KERF_CHAT_CALL && !trimmed(part).size) part = part->next;
        count += part != NULL;
    }
    if (!context || count <= KERF_MAX(context, MANY_MESSAGES)) return KERF_OK;
    return kerf_fail(err, KERF_E_CONTEXT, "the prompt has over %zu tokens, and the context holds %u", count, context);
}

/* Rendering takes many times a text's size in memory, so texts that by themselves exceed the context by far are refused
   before it. Any other fault is left for the real tokenizing to report. */
static kerf_status refuse_far_too_long(const kerf_model *model, const kerf_chat_message *messages, uint32_t context,
                                       kerf_error *err) {
    size_t size = 0;
    for (const kerf_chat_message *message = messages; message; message = message->next)
        for (const kerf_chat_part *part = message->parts; part; part = part->next)
            size += long_text(message, part).size;
    if (!context || size <= SUSPECT_BYTES_PER_TOKEN * enough_for(context)) return KERF_OK;
    kerf_id_list list = {0};
    kerf_status status = KERF_OK;
    for (const kerf_chat_message *message = messages; message; message = message->next)
        for (const kerf_chat_part *part = message->parts; part; part = part->next) {
            const kerf_str text = long_text(message, part);
            if (text.size && status == KERF_OK) status = add_plain(&list, model, text.data, text.size, context, NULL);
        }
    free(list.ids);
    if (status == KERF_E_MEMORY) return kerf_fail_memory(err);
    return list.count > enough_for(context) ? check_fit(list.count, context, err) : KERF_OK;
}

kerf_status kerf_tokenize_conversation(kerf_tokens **out, const kerf_model *model,
                                       const kerf_conversation *conversation, int64_t now, uint32_t context,
                                       kerf_error *err) {
    *out = NULL;
    kerf_conversation own;
    KERF_TRY(kerf_options_copy(&own, sizeof own, conversation, "kerf_conversation", err));
    KERF_TRY(kerf_flags_check(own.flags, KERF_CHAT_NO_THINKING, "kerf_conversation", err));
    KERF_TRY(check_sizes(own.messages, err));
    KERF_TRY(kerf_model_need_tokenizer(model, err));
    if (!model->chat)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "%s has no chat template; give one with --chat-template, or send raw prompts",
                         model->info.name);
    KERF_TRY(kerf_conversation_check(&own, model->image_layout ? NULL : model->image_error.message, err));
    KERF_TRY(refuse_too_many(own.messages, context, err));
    KERF_TRY(refuse_far_too_long(model, own.messages, context, err));
    kerf_prompt prompt;
    const kerf_image_layout *layout = model->image_layout;
    kerf_chat_images images = {0};
    if (layout) images.placeholder = layout->placeholder, images.in_text = layout->in_text;
    KERF_TRY(kerf_chat_render_conversation(&prompt, model->chat, &own, layout ? &images : NULL, now ? now : time(NULL),
                                           err));
    /* A template writes its own start token. */
    const kerf_encode_options options = {.plain = prompt.plain, .plain_count = prompt.plain_count};
    const kerf_status status = images.count ? encode_with_images(out, model, &prompt, &images, context, err)
                                            : encode(out, model, prompt.text.data, prompt.text.size,
                                                     prompt.continued_size, options, context, err);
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

void kerf_tokens_free(kerf_tokens *tokens) {
    if (tokens) kerf_images_release(tokens->images);
    free(tokens);
}

const char *kerf_token_bytes(const kerf_model *model, int32_t id, size_t *size) {
    const kerf_str bytes = model->tokenizer ? kerf_tokenizer_bytes(model->tokenizer, id) : (kerf_str){0};
    *size = bytes.size;
    return bytes.size ? bytes.data : "";
}
