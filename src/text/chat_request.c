/* What a conversation must be, whatever the template. */
#include <string.h>

#include "base/chat_builder.h"
#include "text/chat.h"

kerf_status kerf_conversation_read(kerf_conversation *out, kerf_json_doc *doc, const kerf_json *request,
                                   kerf_error *err) {
    /* These fields change the prompt in other engines, so ignoring them silently would mislead. */
    static const char *const unread[] = {"chat_template", "documents"};
    kerf_chat_builder builder = {.doc = doc};
    KERF_TRY(kerf_chat_read_openai(&builder, request, err));
    for (size_t i = 0; i < KERF_COUNT(unread); i++) {
        const kerf_json *value = kerf_json_get(request, unread[i]);
        if (kerf_json_count(value) > 0 || kerf_json_size(value) > 0 || kerf_json_is_true(value))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s is not supported in a chat that is only tokenized",
                             unread[i]);
    }
    KERF_TRY(kerf_chat_finish(&builder, kerf_json_get(request, "chat_template_kwargs"), err));
    *out = builder.conversation;
    return KERF_OK;
}

static kerf_status check_parts(const kerf_chat_message *message, size_t index, kerf_error *err) {
    for (const kerf_chat_part *part = message->parts; part; part = part->next) {
        if (part->kind < KERF_CHAT_TEXT || part->kind > KERF_CHAT_FILE)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "messages[%zu] has a part of the unknown kind %u", index,
                             part->kind);
        if (part->text_size > KERF_JSON_SIZE_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT, "messages[%zu] has a text longer than the limit of %d bytes", index,
                             KERF_JSON_SIZE_LIMIT);
        if (part->text_size && !part->text)
            return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu] has a part with a size but no text", index);
        if (part->kind == KERF_CHAT_CALL && (!part->name || strcmp(message->role, "assistant") != 0))
            return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu] has a call %s", index,
                             part->name ? "but is not the assistant's" : "with no name");
    }
    return KERF_OK;
}

/* Refuses media in the latest question, since an answer about a picture that the model cannot see would mislead.
   Media earlier in the history, or in the user message that carries an agent's tool output, only becomes a note. */
static kerf_status refuse_media(const kerf_chat_message *question, const char *why_no_images, kerf_error *err) {
    for (const kerf_chat_part *part = question->parts; part; part = part->next) {
        const char *name = part->name ? part->name : "a part of the last message";
        if (part->kind == KERF_CHAT_IMAGE && why_no_images)
            return kerf_fail(err, KERF_E_ARGUMENT, "%s is an image, but the model reads only text: %s", name,
                             why_no_images);
        if (part->kind > KERF_CHAT_IMAGE)
            return kerf_fail(err, KERF_E_ARGUMENT, "%s is %s, but the model reads only text%s", name,
                             part->kind == KERF_CHAT_AUDIO ? "audio" : "a file", why_no_images ? "" : " and images");
    }
    return KERF_OK;
}

static size_t count_images(const kerf_chat_message *message) {
    size_t count = 0;
    for (const kerf_chat_part *part = message->parts; part; part = part->next) count += part->kind == KERF_CHAT_IMAGE;
    return count;
}

static kerf_status check_continued(const kerf_chat_message *message, size_t index, const char *why_no_images,
                                   kerf_error *err) {
    if (strcmp(message->role, "assistant") != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu] must be the assistant's, to be continued", index);
    for (const kerf_chat_part *part = message->parts; part; part = part->next)
        if (part->kind == KERF_CHAT_CALL)
            return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].tool_calls cannot be continued", index);
    if (!why_no_images && count_images(message))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu] has an image, and cannot be continued", index);
    return refuse_media(message, why_no_images, err);
}

kerf_status kerf_conversation_check(const kerf_conversation *conversation, const char *why_no_images, kerf_error *err) {
    if (!conversation->messages) return kerf_fail(err, KERF_E_ARGUMENT, "there must be at least one message");
    const bool continues = conversation->flags & KERF_CHAT_CONTINUE;
    const kerf_chat_message *question = NULL;
    bool follows_result = false;
    size_t index = 0, images = 0;
    for (const kerf_chat_message *message = conversation->messages; message; message = message->next, index++) {
        if (!message->role) return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu] has no role", index);
        KERF_TRY(check_parts(message, index, err));
        images += count_images(message);
        if (continues && !message->next)
            KERF_TRY(check_continued(message, index, why_no_images, err));
        else if (!strcmp(message->role, "user"))
            question = follows_result ? NULL : message;
        else if (!strcmp(message->role, "assistant") || !strcmp(message->role, "tool"))
            question = NULL, follows_result = !strcmp(message->role, "tool");
    }
    if (!why_no_images && images > KERF_IMAGE_COUNT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "there are %zu images, and the limit is %d", images,
                         KERF_IMAGE_COUNT_LIMIT);
    return question ? refuse_media(question, why_no_images, err) : KERF_OK;
}
