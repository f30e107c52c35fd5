/* The request of Anthropic's POST /v1/messages, and of its count_tokens. */
#include <string.h>

#include "api.h"
#include "settings.h"
#include "translation.h"

static const srv_unsupported unsupported[] = {{"container", NULL}, {"mcp_servers", "[]"}, {"n", "1"}, {0}};

static void add_system(srv_translation *self, srv_field system) {
    if (srv_is(system, KERF_JSON_ARRAY) ? srv_length(system) == 0 : !system.value) return;
    srv_translation_turn(self, "system");
    if (!srv_is(system, KERF_JSON_ARRAY)) {
        srv_copy_string(&self->content, system);
        return;
    }
    for (size_t i = 0; i < srv_length(system); i++) {
        const srv_field block = srv_item(&system, i);
        if (self->content.size) kerf_buffer_puts(&self->content, "\n\n");
        srv_copy_string(&self->content, srv_member(&block, "text"));
    }
}

/* A tool's result is a block of the user's message here, and a message of its own to a template. */
static void add_block(srv_translation *self, const char *role, const srv_field *block) {
    const srv_field given = srv_required(srv_member(block, "type"));
    const char *type = srv_name(given, "");
    if (strcmp(type, "tool_result") == 0) {
        srv_translation_turn(self, "tool");
        self->call_id = srv_name(srv_required(srv_member(block, "tool_use_id")), "");
        /* Templates have no place for the flag, so the text says it. */
        if (srv_bool(srv_member(block, "is_error"), false)) kerf_buffer_puts(&self->content, "Error: ");
        srv_translation_text(&self->content, srv_member(block, "content"), "|text|");
        return;
    }
    srv_translation_join(self, role);
    if (strcmp(type, "text") == 0)
        srv_copy_string(&self->content, srv_member(block, "text"));
    else if (strcmp(type, "thinking") == 0)
        srv_copy_string(&self->reasoning, srv_member(block, "thinking"));
    else if (strcmp(type, "tool_use") == 0)
        srv_translation_call(self, srv_member(block, "id"), srv_member(block, "name"), srv_member(block, "input"));
    else if (strcmp(type, "redacted_thinking") != 0)
        srv_refuse(given, "is '%.60s', but only text, thinking and tools are supported", type);
}

/* Neighbours of one role are one turn. */
static void add_message(srv_translation *self, const srv_field *message) {
    const char *role = srv_name(srv_required(srv_member(message, "role")), "user");
    const srv_field content = srv_required(srv_member(message, "content"));
    if (self->content.size && strcmp(self->role, role) == 0) kerf_buffer_puts(&self->content, "\n\n");
    if (srv_is(content, KERF_JSON_STRING)) {
        srv_translation_join(self, role);
        srv_copy_string(&self->content, content);
        return;
    }
    for (size_t i = 0; i < srv_length(content); i++) {
        const srv_field block = srv_required(srv_item(&content, i));
        add_block(self, role, &block);
    }
}

static void add_tool_choice(kerf_buffer *chat, srv_field choice) {
    if (!choice.value) return;
    const srv_field given = srv_required(srv_member(&choice, "type"));
    const char *type = srv_name(given, "auto");
    if (strcmp(type, "tool") == 0)
        srv_json(chat, ",'tool_choice':{'function':{'name':'%s'}}",
                 srv_name(srv_required(srv_member(&choice, "name")), ""));
    else if (strcmp(type, "any") == 0)
        srv_json(chat, ",'tool_choice':'required'");
    else if (strcmp(type, "auto") == 0 || strcmp(type, "none") == 0)
        srv_json(chat, ",'tool_choice':'%s'", type);
    else
        srv_refuse(given, "must be auto, any, tool or none");
    if (srv_bool(srv_member(&choice, "disable_parallel_tool_use"), false))
        srv_json(chat, ",'parallel_tool_calls':false");
}

static void add_output_options(kerf_buffer *chat, srv_job *job) {
    const srv_field *body = &job->body;
    const srv_field thinking = srv_member(body, "thinking"), config = srv_member(body, "output_config");
    const srv_field newer = srv_member(&config, "format"),
                    format = newer.value ? newer : srv_member(body, "output_format");
    const bool is_off = strcmp(srv_name(srv_member(&thinking, "type"), ""), "disabled") == 0;
    const char *effort = is_off ? "none" : srv_name(srv_member(&config, "effort"), thinking.value ? "medium" : NULL);
    if (effort) srv_json(chat, ",'reasoning_effort':'%s'", effort);
    if (srv_member(&thinking, "budget_tokens").value) srv_job_ignore(job, "thinking.budget_tokens");
    if (format.value) srv_required(srv_member(&format, "schema"));
    srv_copy_member(chat, "response_format", format);
}

static void translate(srv_job *job, bool generates) {
    const srv_field *body = &job->body, messages = srv_required(srv_member(body, "messages"));
    srv_refuse_unsupported(body, unsupported);
    if (srv_length(messages) == 0) srv_refuse(messages, "must have at least one message");
    srv_translation translation;
    srv_translation_begin(&translation);
    add_system(&translation, srv_member(body, "system"));
    for (size_t i = 0; i < srv_length(messages); i++) {
        const srv_field message = srv_required(srv_item(&messages, i));
        add_message(&translation, &message);
    }
    const bool continues = translation.role && strcmp(translation.role, "assistant") == 0 && !translation.calls.size;
    srv_translation_tools(&translation, srv_member(body, "tools"), "custom", "input_schema");
    if (continues) srv_json(&translation.chat, ",'continue_final_message':true");
    add_tool_choice(&translation.chat, srv_member(body, "tool_choice"));
    add_output_options(&translation.chat, job);
    srv_translation_end(&translation, job, generates);
}

void srv_read_messages(srv_job *job) {
    srv_read_settings(job);
    srv_read_stop(job, srv_member(&job->body, "stop_sequences"));
    job->options.max_tokens =
        (uint32_t)srv_integer(srv_required(srv_member(&job->body, "max_tokens")), 1, INT32_MAX, 1);
    translate(job, true);
}

void srv_read_count_tokens(srv_job *job) {
    srv_accept(&job->body, (const char *[]){"model", "cache_control", NULL});
    job->context = 0;
    translate(job, false);
}
