/* The request of POST /v1/responses. Nothing is stored, so each carries its whole conversation. */
#include <string.h>

#include "server/api/api.h"
#include "server/api/openai/responses.h"
#include "server/api/settings.h"

static const srv_unsupported unsupported[] = {
    {"previous_response_id", NULL}, {"conversation", NULL},       {"prompt", NULL}, {"background", "false"},
    {"truncation", "\"disabled\""}, {"context_management", "[]"}, {"n", "1"},       {0},
};

static bool ends_with(const char *text, const char *end) {
    return strlen(text) > strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static void add_part(srv_conversation *self, const srv_field *part) {
    const srv_field given = srv_required(srv_member(part, "type"));
    const char *type = srv_name(given, "");
    if (kerf_is_listed(type, (const char *[]){"input_text", "output_text", "text", "refusal", NULL}))
        kerf_chat_add_text(&self->chat, srv_text(srv_member(part, strcmp(type, "refusal") == 0 ? type : "text")));
    else if (kerf_is_listed(type, (const char *[]){"input_image", "computer_screenshot", NULL}))
        srv_add_image(self, part, kerf_json_get(part->value, "image_url"));
    else if (strcmp(type, "input_audio") == 0)
        srv_add_media(self, KERF_CHAT_AUDIO, part);
    else if (kerf_is_listed(type, (const char *[]){"input_file", "input_video", NULL}))
        srv_add_media(self, KERF_CHAT_FILE, part);
    else
        srv_refuse(given, "is '%.60s', which is not supported", type);
}

static void add_content(srv_conversation *self, srv_field content) {
    if (srv_is(content, KERF_JSON_STRING)) {
        kerf_chat_add_text(&self->chat, content.value);
        return;
    }
    if (!srv_is(srv_required(content), KERF_JSON_ARRAY)) srv_refuse(content, "must be a string or an array of parts");
    for (size_t i = 0; i < srv_length(content); i++) {
        const srv_field part = srv_required(srv_item(&content, i));
        add_part(self, &part);
    }
}

static void add_reasoning(srv_conversation *self, srv_field content) {
    kerf_chat_join_message(&self->chat, "assistant");
    if (srv_is(content, KERF_JSON_STRING)) {
        kerf_chat_add_reasoning(&self->chat, content.value);
        return;
    }
    for (size_t i = 0; i < srv_length(content); i++) {
        const srv_field part = srv_required(srv_item(&content, i));
        kerf_chat_add_reasoning(&self->chat, srv_text(srv_member(&part, "text")));
    }
}

static void add_call(srv_conversation *self, const srv_field *item, bool is_custom) {
    const char *id = srv_name(srv_required(srv_member(item, "call_id")), "");
    const char *name = srv_tool_name(self, srv_member(item, "namespace"), srv_member(item, "name"));
    kerf_chat_join_message(&self->chat, "assistant");
    if (is_custom)
        kerf_chat_add_custom_call(&self->chat, id, name, srv_text(srv_member(item, "input")));
    else
        kerf_chat_add_call(&self->chat, id, name, srv_member(item, "arguments").value);
}

/* Whether an item records what one of OpenAI's hosted tools did, in a conversation that began on another server. */
static bool is_record(const char *type) {
    return ends_with(type, "_call") || ends_with(type, "_output") || strncmp(type, "mcp_", strlen("mcp_")) == 0 ||
           strcmp(type, "program") == 0;
}

static void add_record(srv_conversation *self, const srv_field *item, const char *type) {
    const srv_field output = srv_member(item, "output");
    if (ends_with(type, "_output") && srv_member(item, "call_id").value)
        kerf_chat_add_message(&self->chat, "tool", srv_name(srv_member(item, "call_id"), NULL));
    else
        kerf_chat_join_message(&self->chat, "assistant");
    if (strcmp(type, "computer_call_output") == 0)
        srv_add_image(self, item, kerf_json_get(output.value, "image_url"));
    else if (strcmp(type, "image_generation_call") == 0 && kerf_json_get(item->value, "result"))
        srv_add_image(self, item, kerf_json_get(item->value, "result"));
    else if (ends_with(type, "_output") && srv_is(output, KERF_JSON_STRING))
        kerf_chat_add_text(&self->chat, output.value);
    else
        srv_add_as_text(self, item->value);
}

/* An assistant's reasoning, words and calls are items of their own here, and one message to a template. */
static void add_item(srv_conversation *self, srv_job *job, const srv_field *item) {
    const srv_field given = srv_member(item, "type");
    const char *type = srv_name(given, "message");
    if (strcmp(type, "message") == 0) {
        const char *role = srv_name(srv_required(srv_member(item, "role")), "user");
        /* A message between calls and their results would separate them. */
        if (strcmp(role, "assistant") == 0 && (!self->chat.has_text || self->chat.has_calls))
            kerf_chat_join_message(&self->chat, role);
        else
            kerf_chat_add_message(&self->chat, role, NULL);
        self->chat.starts_paragraph = true;
        add_content(self, srv_member(item, "content"));
    } else if (strcmp(type, "reasoning") == 0) {
        add_reasoning(self, srv_member(item, "content"));
    } else if (kerf_is_listed(type, (const char *[]){"function_call", "custom_tool_call", NULL})) {
        add_call(self, item, strcmp(type, "custom_tool_call") == 0);
    } else if (kerf_is_listed(type, (const char *[]){"function_call_output", "custom_tool_call_output", NULL})) {
        kerf_chat_add_message(&self->chat, "tool", srv_name(srv_member(item, "call_id"), NULL));
        add_content(self, srv_member(item, "output"));
    } else if (strcmp(type, "additional_tools") == 0) {
        srv_read_response_tools(self, job, srv_member(item, "tools"));
    } else if (is_record(type)) {
        add_record(self, item, type);
    } else {
        srv_refuse(given, "is '%.60s', which is not supported", type);
    }
}

static void add_input(srv_conversation *self, srv_job *job) {
    const srv_field instructions = srv_member(&job->body, "instructions");
    const srv_field input = srv_required(srv_member(&job->body, "input"));
    if (instructions.value) {
        kerf_chat_add_message(&self->chat, "system", NULL);
        kerf_chat_add_text(&self->chat, srv_text(instructions));
    }
    if (srv_is(input, KERF_JSON_STRING)) {
        kerf_chat_add_message(&self->chat, "user", NULL);
        kerf_chat_add_text(&self->chat, input.value);
        return;
    }
    for (size_t i = 0; i < srv_length(input); i++) {
        const srv_field item = srv_required(srv_item(&input, i));
        add_item(self, job, &item);
    }
}

static void read_conversation(srv_job *job) {
    const srv_field *body = &job->body, reasoning = srv_member(body, "reasoning"), text = srv_member(body, "text");
    srv_conversation self = srv_conversation_of(job);
    job->api_state = KERF_ARENA_NEW(&job->json.arena, srv_response_tools, 1);
    if (!job->api_state) {
        srv_fail_memory(&job->problem);
        return;
    }
    srv_read_response_tools(&self, job, srv_member(body, "tools"));
    add_input(&self, job);
    srv_read_response_tool_choice(&self, job, srv_member(body, "tool_choice"));
    if (!srv_bool(srv_member(body, "parallel_tool_calls"), true)) self.reply.flags |= KERF_STRUCTURE_ONE_CALL;
    self.chat.conversation.reasoning_effort = srv_name(srv_member(&reasoning, "effort"), NULL);
    self.format = srv_member(&text, "format");
    if (srv_member(&reasoning, "summary").value) srv_job_ignore(job, "reasoning.summary");
    if (srv_member(&text, "verbosity").value) srv_job_ignore(job, "text.verbosity");
    srv_conversation_finish(&self, job, true);
}

static void read_logprobs(srv_job *job) {
    const srv_field include = srv_member(&job->body, "include");
    const int32_t alternatives =
        (int32_t)srv_integer(srv_member(&job->body, "top_logprobs"), 0, SRV_TOP_LOGPROBS_LIMIT, 0);
    bool wanted = alternatives > 0;
    for (size_t i = 0; i < srv_length(include); i++)
        wanted |= strcmp(srv_name(srv_item(&include, i), ""), "message.output_text.logprobs") == 0;
    if (wanted) job->top_logprobs = alternatives;
}

void srv_read_responses(srv_job *job) {
    const srv_field *body = &job->body;
    srv_refuse_unsupported(body, unsupported);
    srv_accept(body, (const char *[]){"stream_options", "max_tool_calls", NULL});
    srv_read_settings(job);
    srv_read_stop(job, srv_member(body, "stop"));
    read_logprobs(job);
    job->options.max_tokens = (uint32_t)srv_integer(srv_member(body, "max_output_tokens"), 1, INT32_MAX, INT32_MAX);
    read_conversation(job);
}
