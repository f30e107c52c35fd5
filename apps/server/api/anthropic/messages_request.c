/* The request of Anthropic's POST /v1/messages, and of its count_tokens. */
#include <string.h>

#include "server/api/anthropic/messages.h"
#include "server/api/api.h"
#include "server/api/conversation.h"
#include "server/api/settings.h"

static const srv_unsupported unsupported[] = {{"container", NULL}, {"mcp_servers", "[]"}, {"n", "1"}, {0}};

static void add_content(srv_conversation *self, srv_field content, bool in_paragraphs);

static void add_paragraph(srv_conversation *self, srv_field text) {
    if (!text.value) return;
    self->chat.starts_paragraph = true;
    kerf_chat_add_text(&self->chat, srv_text(text));
    self->chat.starts_paragraph = true;
}

static void add_document(srv_conversation *self, const srv_field *block) {
    const srv_field source = srv_required(srv_member(block, "source"));
    const char *type = srv_name(srv_member(&source, "type"), "");
    self->chat.starts_paragraph = true;
    add_paragraph(self, srv_member(block, "title"));
    add_paragraph(self, srv_member(block, "context"));
    if (strcmp(type, "text") == 0)
        add_paragraph(self, srv_required(srv_member(&source, "data")));
    else if (strcmp(type, "content") == 0)
        add_content(self, srv_required(srv_member(&source, "content")), true);
    else
        srv_add_media(self, KERF_CHAT_FILE, block);
    self->chat.starts_paragraph = true;
}

/* Whether a block records what one of Anthropic's server-side tools did or found. */
static bool is_record(const char *type) {
    return strstr(type, "_tool_use") || strstr(type, "_tool_result") || !strcmp(type, "tool_reference") ||
           !strcmp(type, "browser_state") || !strcmp(type, "compaction");
}

/* A block that may stand in any message, or in a tool's result. */
static void add_content_block(srv_conversation *self, const srv_field *block) {
    const srv_field given = srv_required(srv_member(block, "type"));
    const char *type = srv_name(given, "");
    if (strcmp(type, "text") == 0) {
        kerf_chat_add_text(&self->chat, srv_text(srv_member(block, "text")));
    } else if (strcmp(type, "image") == 0) {
        const kerf_json *source = kerf_json_get(block->value, "source"), *data = kerf_json_get(source, "data");
        srv_add_image(self, block, data ? data : source);
    } else if (strcmp(type, "container_upload") == 0) {
        srv_add_media(self, KERF_CHAT_FILE, block);
    } else if (strcmp(type, "document") == 0) {
        add_document(self, block);
    } else if (strcmp(type, "search_result") == 0) {
        add_paragraph(self, srv_member(block, "title"));
        add_paragraph(self, srv_member(block, "source"));
        add_content(self, srv_member(block, "content"), true);
        self->chat.starts_paragraph = true;
    } else if (is_record(type)) {
        srv_add_as_text(self, block->value);
    } else {
        srv_refuse(given, "is '%.60s', which is not supported", type);
    }
}

static void add_content(srv_conversation *self, srv_field content, bool in_paragraphs) {
    if (srv_is(content, KERF_JSON_STRING)) {
        kerf_chat_add_text(&self->chat, content.value);
        return;
    }
    for (size_t i = 0; i < srv_length(content); i++) {
        const srv_field block = srv_required(srv_item(&content, i));
        self->chat.starts_paragraph |= in_paragraphs;
        add_content_block(self, &block);
    }
}

static int hex_digit(char c) { return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1; }

static void add_thinking(srv_conversation *self, const srv_field *block) {
    const srv_field signature = srv_member(block, "signature");
    const kerf_json *text = srv_text(srv_member(block, "thinking"));
    const char *hex = srv_name(signature, "");
    if (!kerf_json_size(text) && strncmp(hex, SRV_SIGNATURE_START, strlen(SRV_SIGNATURE_START)) == 0) {
        kerf_buffer bytes = {0};
        for (hex += strlen(SRV_SIGNATURE_START); hex_digit(hex[0]) >= 0 && hex_digit(hex[1]) >= 0; hex += 2)
            kerf_buffer_append(&bytes, &(uint8_t){(uint8_t)(hex_digit(hex[0]) * 16 + hex_digit(hex[1]))}, 1);
        if (*hex) srv_refuse(signature, "is not as kerf wrote it");
        self->chat.doc->failed |= bytes.failed;
        text = kerf_json_new_scalar(self->chat.doc, KERF_JSON_STRING, bytes.data, bytes.size);
        kerf_buffer_free(&bytes);
    }
    if (kerf_json_size(text)) kerf_chat_add_reasoning(&self->chat, text);
}

/* A tool's result is a block of the user's message here, and a message of its own to a template. */
static void add_block(srv_conversation *self, const char *role, const srv_field *block) {
    const char *type = srv_name(srv_member(block, "type"), "");
    if (strcmp(type, "tool_result") == 0) {
        kerf_chat_add_message(&self->chat, "tool", srv_name(srv_required(srv_member(block, "tool_use_id")), ""));
        /* Templates have no place for the flag, so the text says it. */
        if (srv_bool(srv_member(block, "is_error"), false))
            kerf_chat_add_text(&self->chat, kerf_json_new_string(self->chat.doc, "Error: "));
        add_content(self, srv_member(block, "content"), false);
        return;
    }
    kerf_chat_join_message(&self->chat, role);
    if (strcmp(type, "thinking") == 0)
        add_thinking(self, block);
    else if (strcmp(type, "tool_use") == 0)
        kerf_chat_add_call(&self->chat, srv_name(srv_required(srv_member(block, "id")), ""),
                           srv_name(srv_required(srv_member(block, "name")), ""), srv_member(block, "input").value);
    else if (strcmp(type, "redacted_thinking") != 0)
        add_content_block(self, block);
}

/* Consecutive messages of one role are one turn. */
static void add_message(srv_conversation *self, const srv_field *message) {
    const char *role = srv_name(srv_required(srv_member(message, "role")), "user");
    const srv_field content = srv_required(srv_member(message, "content"));
    self->chat.starts_paragraph = true;
    if (srv_is(content, KERF_JSON_STRING)) {
        kerf_chat_join_message(&self->chat, role);
        kerf_chat_add_text(&self->chat, content.value);
        return;
    }
    for (size_t i = 0; i < srv_length(content); i++) {
        const srv_field block = srv_required(srv_item(&content, i));
        add_block(self, role, &block);
    }
}

/* The other types are Anthropic's own tools, whose schemas only its models know. */
static void add_tools(srv_conversation *self, srv_job *job, srv_field tools) {
    for (size_t i = 0; i < srv_length(tools); i++) {
        const srv_field tool = srv_required(srv_item(&tools, i));
        if (strcmp(srv_name(srv_member(&tool, "type"), "custom"), "custom") != 0)
            srv_ignore_once(job, "tools.built_in");
        else
            kerf_chat_add_tool(&self->chat, srv_name(srv_required(srv_member(&tool, "name")), ""), tool.value,
                               srv_member(&tool, "description").value, srv_member(&tool, "input_schema").value);
    }
}

static void read_tool_choice(srv_conversation *self, srv_field choice) {
    if (!choice.value) return;
    const srv_field given = srv_required(srv_member(&choice, "type"));
    const char *type = srv_name(given, "auto");
    if (strcmp(type, "tool") == 0)
        self->reply.tool_name = srv_name(srv_required(srv_member(&choice, "name")), "");
    else if (strcmp(type, "any") == 0)
        self->reply.flags |= KERF_STRUCTURE_CALL_REQUIRED;
    else if (strcmp(type, "none") == 0)
        self->forbids_calls = true;
    else if (strcmp(type, "auto") != 0)
        srv_refuse(given, "must be auto, any, tool or none");
    if (srv_bool(srv_member(&choice, "disable_parallel_tool_use"), false)) self->reply.flags |= KERF_STRUCTURE_ONE_CALL;
}

/* Code that sends no `thinking` reads the first block as text, so the model thinks only if it is asked to. */
static void read_thinking(srv_conversation *self, srv_job *job, srv_field effort) {
    const srv_field thinking = srv_member(&job->body, "thinking");
    const bool is_off = strcmp(srv_name(srv_member(&thinking, "type"), ""), "disabled") == 0;
    self->chat.conversation.reasoning_effort = is_off ? "none" : srv_name(effort, thinking.value ? "medium" : NULL);
    self->chat.conversation.flags |= KERF_CHAT_NO_THINKING;
    self->reply.reasoning_budget = (uint64_t)srv_integer(srv_member(&thinking, "budget_tokens"), 1, INT32_MAX, 0);
    srv_name(srv_member(&thinking, "display"), NULL);
}

static void read_conversation(srv_job *job, bool generates) {
    const srv_field *body = &job->body, messages = srv_required(srv_member(body, "messages"));
    const srv_field system = srv_member(body, "system"), config = srv_member(body, "output_config");
    srv_refuse_unsupported(body, unsupported);
    if (srv_length(messages) == 0) srv_refuse(messages, "must have at least one message");
    srv_conversation self = srv_conversation_of(job);
    if (srv_is(system, KERF_JSON_STRING) || srv_length(system) > 0) kerf_chat_add_message(&self.chat, "system", NULL);
    add_content(&self, system, true);
    for (size_t i = 0; i < srv_length(messages); i++) {
        const srv_field message = srv_required(srv_item(&messages, i));
        add_message(&self, &message);
    }
    if (self.chat.message && strcmp(self.chat.message->role, "assistant") == 0 && !self.chat.has_calls)
        self.chat.conversation.flags |= KERF_CHAT_CONTINUE;
    add_tools(&self, job, srv_member(body, "tools"));
    read_tool_choice(&self, srv_member(body, "tool_choice"));
    read_thinking(&self, job, srv_member(&config, "effort"));
    self.format = srv_member(&config, "format");
    if (!self.format.value) self.format = srv_member(body, "output_format");
    if (self.format.value) srv_required(srv_member(&self.format, "schema"));
    srv_conversation_finish(&self, job, generates);
}

void srv_read_messages(srv_job *job) {
    srv_read_settings(job);
    srv_read_stop(job, srv_member(&job->body, "stop_sequences"));
    job->options.max_tokens =
        (uint32_t)srv_integer(srv_required(srv_member(&job->body, "max_tokens")), 0, INT32_MAX, 1);
    job->no_reply = job->options.max_tokens == 0;
    read_conversation(job, true);
}

void srv_read_count_tokens(srv_job *job) {
    srv_accept(&job->body, (const char *[]){"model", "cache_control", NULL});
    job->context = 0;
    read_conversation(job, false);
}
