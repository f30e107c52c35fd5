/* The conversation of an OpenAI chat request. */
#include <string.h>

#include "base/chat_builder.h"

#define refuse(err, ...) kerf_fail(err, KERF_E_ARGUMENT, __VA_ARGS__)

/* The members of a message that become its role and parts. The first three are clients' names for its reasoning. */
static const char *const read_keys[] = {"reasoning_content", "thinking",      "reasoning",    "role",   "content",
                                        "tool_calls",        "function_call", "tool_call_id", "refusal"};
enum { REASONING_KEYS = 3 };

static const struct {
    const char *type;
    uint32_t kind;
} media[] = {{"image_url", KERF_CHAT_IMAGE}, {"image", KERF_CHAT_IMAGE},    {"input_audio", KERF_CHAT_AUDIO},
             {"audio_url", KERF_CHAT_AUDIO}, {"video_url", KERF_CHAT_FILE}, {"file", KERF_CHAT_FILE}};

/* The member's text if it is a string with no NUL in it; else NULL. */
static const char *name_at(const kerf_json *object, const char *key) {
    const char *name = kerf_json_string(object, key);
    return name && strlen(name) == kerf_json_size(kerf_json_get(object, key)) ? name : NULL;
}

/* OpenAI's name for where an image is, and those of transformers. */
static const kerf_json *source_of(const kerf_json *part) {
    static const char *const keys[] = {"image_url", "image", "url", "base64", "path"};
    for (size_t i = 0; i < KERF_COUNT(keys); i++)
        if (kerf_json_get(part, keys[i])) return kerf_json_get(part, keys[i]);
    return NULL;
}

static kerf_status read_part(kerf_chat_builder *self, const kerf_json *part, size_t index, size_t part_index,
                             kerf_error *err) {
    const char *type = name_at(part, "type");
    if (!type) return refuse(err, "messages[%zu].content[%zu].type must be a string", index, part_index);
    for (size_t i = 0; i < KERF_COUNT(media); i++) {
        if (strcmp(type, media[i].type) != 0) continue;
        kerf_chat_add_media(self, media[i].kind,
                            kerf_arena_printf(&self->doc->arena, "messages[%zu].content[%zu]", index, part_index),
                            source_of(part));
        return KERF_OK;
    }
    const bool is_reasoning = !strcmp(type, "thinking");
    if (!is_reasoning && strcmp(type, "text") != 0 && strcmp(type, "refusal") != 0)
        return refuse(err, "messages[%zu].content[%zu].type is '%.60s', which is not supported", index, part_index,
                      type);
    const kerf_json *text = kerf_json_get(part, type);
    if (!kerf_json_is(text, KERF_JSON_STRING))
        return refuse(err, "messages[%zu].content[%zu].%s must be a string", index, part_index, type);
    (is_reasoning ? kerf_chat_add_reasoning : kerf_chat_add_text)(self, text);
    return KERF_OK;
}

static kerf_status read_content(kerf_chat_builder *self, const kerf_json *message, const char *role, size_t index,
                                kerf_error *err) {
    const kerf_json *content = kerf_json_get(message, "content"), *refusal = kerf_json_get(message, "refusal");
    if (kerf_json_is(content, KERF_JSON_STRING))
        kerf_chat_add_text(self, content);
    else if (kerf_json_is(content, KERF_JSON_ARRAY))
        for (size_t i = 0; i < kerf_json_count(content); i++)
            KERF_TRY(read_part(self, kerf_json_at(content, i), index, i, err));
    else if (content || (strcmp(role, "assistant") != 0 && strcmp(role, "tool") != 0 && strcmp(role, "function") != 0))
        return refuse(err, "messages[%zu].content must be a string or an array of parts", index);
    self->starts_paragraph = true;
    if (kerf_json_size(refusal)) kerf_chat_add_text(self, refusal);
    self->starts_paragraph = false;
    return KERF_OK;
}

static kerf_status read_reasoning(kerf_chat_builder *self, const kerf_json *message, size_t index, kerf_error *err) {
    for (size_t i = 0; i < REASONING_KEYS; i++) {
        const kerf_json *text = kerf_json_get(message, read_keys[i]);
        if (!text) continue;
        if (!kerf_json_is(text, KERF_JSON_STRING))
            return refuse(err, "messages[%zu].%s must be a string", index, read_keys[i]);
        kerf_chat_add_reasoning(self, text);
        break;
    }
    return KERF_OK;
}

static kerf_status read_calls(kerf_chat_builder *self, const kerf_json *message, size_t index, kerf_error *err) {
    const kerf_json *calls = kerf_json_get(message, "tool_calls"), *older = kerf_json_get(message, "function_call");
    if (calls && !kerf_json_is(calls, KERF_JSON_ARRAY))
        return refuse(err, "messages[%zu].tool_calls must be an array", index);
    const size_t count = calls ? calls->size : 0;
    for (size_t i = 0; i < count; i++) {
        const kerf_json *call = kerf_json_at(calls, i), *function = kerf_json_get(call, "function");
        const kerf_json *custom = function ? NULL : kerf_json_get(call, "custom");
        const char *id = name_at(call, "id"), *name = name_at(custom ? custom : function, "name");
        if (!name)
            return refuse(err, "messages[%zu].tool_calls[%zu].%s.name must be a string", index, i,
                          custom ? "custom" : "function");
        if (custom)
            kerf_chat_add_custom_call(self, id, name, kerf_json_get(custom, "input"));
        else
            kerf_chat_add_call(self, id, name, kerf_json_get(function, "arguments"));
    }
    if (!older || count) return KERF_OK;
    if (!name_at(older, "name")) return refuse(err, "messages[%zu].function_call.name must be a string", index);
    kerf_chat_add_call(self, NULL, name_at(older, "name"), kerf_json_get(older, "arguments"));
    return KERF_OK;
}

static void keep_other_fields(kerf_chat_builder *self, const kerf_json *message) {
    kerf_json *fields = NULL;
    KERF_JSON_EACH(member, message) {
        bool is_read = !member->value;
        for (size_t i = 0; i < KERF_COUNT(read_keys); i++) is_read |= !strcmp(member->key, read_keys[i]);
        if (is_read) continue;
        if (!fields) fields = kerf_json_new_object(self->doc);
        kerf_json_put(self->doc, fields, member->key, member->value);
    }
    const kerf_json *text = fields ? kerf_chat_json_text(self, fields) : NULL;
    if (text) self->message->fields = text->text, self->message->fields_size = text->size;
}

static kerf_status read_message(kerf_chat_builder *self, const kerf_json *message, size_t index, kerf_error *err) {
    if (!kerf_json_is(message, KERF_JSON_OBJECT)) return refuse(err, "messages[%zu] must be an object", index);
    const char *role = name_at(message, "role");
    if (!role) return refuse(err, "messages[%zu].role must be a string", index);
    kerf_chat_add_message(self, role, name_at(message, "tool_call_id"));
    KERF_TRY(kerf_json_doc_status(self->doc, err));
    keep_other_fields(self, message);
    KERF_TRY(read_reasoning(self, message, index, err));
    KERF_TRY(read_content(self, message, role, index, err));
    return read_calls(self, message, index, err);
}

/* A function reaches the template as it was written. */
static kerf_status read_tools(kerf_chat_builder *self, const kerf_json *tools, kerf_error *err) {
    if (tools && !kerf_json_is(tools, KERF_JSON_ARRAY)) return refuse(err, "tools must be an array");
    self->tools = kerf_json_new_array(self->doc);
    for (size_t i = 0; i < kerf_json_count(tools); i++) {
        const kerf_json *tool = kerf_json_at(tools, i), *custom = kerf_json_get(tool, "custom");
        if (!custom)
            kerf_json_push(self->doc, self->tools, tool);
        else if (name_at(custom, "name"))
            kerf_chat_add_custom_tool(self, name_at(custom, "name"), custom, kerf_json_get(custom, "description"));
        else
            return refuse(err, "tools[%zu].custom.name must be a string", i);
    }
    return KERF_OK;
}

static kerf_status read_flag(kerf_chat_builder *self, const kerf_json *request, const char *key, bool when,
                             uint32_t flag, kerf_error *err) {
    const kerf_json *given = kerf_json_get(request, key);
    if (given && !kerf_json_is(given, KERF_JSON_BOOLEAN)) return refuse(err, "%s must be true or false", key);
    if (given && kerf_json_is_true(given) == when) self->conversation.flags |= flag;
    return KERF_OK;
}

kerf_status kerf_chat_read_openai(kerf_chat_builder *self, const kerf_json *request, kerf_error *err) {
    const kerf_json *messages = kerf_json_get(request, "messages");
    if (!kerf_json_is(messages, KERF_JSON_ARRAY) || !kerf_json_count(messages))
        return refuse(err, "messages must be an array of at least one message");
    for (size_t i = 0; i < kerf_json_count(messages); i++)
        KERF_TRY(read_message(self, kerf_json_at(messages, i), i, err));
    KERF_TRY(read_tools(self, kerf_json_get(request, "tools"), err));
    self->conversation.reasoning_effort = name_at(request, "reasoning_effort");
    if (!self->conversation.reasoning_effort && kerf_json_get(request, "reasoning_effort"))
        return refuse(err, "reasoning_effort must be a string");
    KERF_TRY(read_flag(self, request, "add_generation_prompt", false, KERF_CHAT_NO_GENERATION_PROMPT, err));
    return read_flag(self, request, "continue_final_message", true, KERF_CHAT_CONTINUE, err);
}
