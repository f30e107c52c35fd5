/* The request of POST /v1/responses. Nothing is stored, so each carries its whole conversation. */
#include <string.h>

#include "api.h"
#include "settings.h"
#include "translation.h"

static const char text_types[] = "|input_text|output_text|text|refusal|reasoning_text|";

static const srv_unsupported unsupported[] = {
    {"previous_response_id", NULL}, {"conversation", NULL},       {"prompt", NULL}, {"background", "false"},
    {"truncation", "\"disabled\""}, {"context_management", "[]"}, {"n", "1"},       {0},
};

/* An assistant's reasoning, words and calls are items of their own here, and one message to a template. */
static void add_item(srv_translation *self, const srv_field *item) {
    const srv_field given = srv_member(item, "type"), content = srv_member(item, "content");
    const char *type = srv_name(given, "message");
    if (strcmp(type, "message") == 0) {
        const char *role = srv_name(srv_required(srv_member(item, "role")), "user");
        const bool joins = strcmp(role, "assistant") == 0 && self->content.size == 0;
        (joins ? srv_translation_join : srv_translation_turn)(self, role);
        srv_translation_text(&self->content, srv_required(content), text_types);
    } else if (strcmp(type, "reasoning") == 0) {
        srv_translation_join(self, "assistant");
        srv_translation_text(&self->reasoning, content, text_types);
    } else if (strcmp(type, "function_call") == 0) {
        srv_translation_join(self, "assistant");
        srv_translation_call(self, srv_member(item, "call_id"), srv_member(item, "name"),
                             srv_member(item, "arguments"));
    } else if (strcmp(type, "function_call_output") == 0) {
        srv_translation_turn(self, "tool");
        self->call_id = srv_name(srv_required(srv_member(item, "call_id")), "");
        srv_translation_text(&self->content, srv_required(srv_member(item, "output")), text_types);
    } else {
        srv_refuse(given, "is '%.60s', which is not supported", type);
    }
}

static void add_input(srv_translation *self, const srv_field *body) {
    const srv_field instructions = srv_member(body, "instructions"), input = srv_required(srv_member(body, "input"));
    if (instructions.value) {
        srv_translation_turn(self, "system");
        srv_copy_string(&self->content, instructions);
    }
    if (srv_is(input, KERF_JSON_STRING)) {
        srv_translation_turn(self, "user");
        srv_copy_string(&self->content, input);
        return;
    }
    for (size_t i = 0; i < srv_length(input); i++) {
        const srv_field item = srv_required(srv_item(&input, i));
        add_item(self, &item);
    }
}

static void add_options(kerf_buffer *chat, srv_job *job) {
    const srv_field *body = &job->body;
    const srv_field choice = srv_member(body, "tool_choice"), reasoning = srv_member(body, "reasoning");
    const srv_field text = srv_member(body, "text"), format = srv_member(&text, "format");
    if (srv_is(choice, KERF_JSON_OBJECT))
        srv_json(chat, ",'tool_choice':{'function':{'name':'%s'}}",
                 srv_name(srv_required(srv_member(&choice, "name")), ""));
    else
        srv_copy_member(chat, "tool_choice", choice);
    srv_copy_member(chat, "parallel_tool_calls", srv_member(body, "parallel_tool_calls"));
    srv_copy_member(chat, "reasoning_effort", srv_member(&reasoning, "effort"));
    if (strcmp(srv_name(srv_member(&format, "type"), ""), "json_schema") == 0)
        srv_required(srv_member(&format, "schema"));
    srv_copy_member(chat, "response_format", format);
    if (srv_member(&reasoning, "summary").value) srv_job_ignore(job, "reasoning.summary");
    if (srv_member(&text, "verbosity").value) srv_job_ignore(job, "text.verbosity");
}

static void read_logprobs(srv_job *job) {
    const srv_field include = srv_member(&job->body, "include");
    const int32_t rivals = (int32_t)srv_integer(srv_member(&job->body, "top_logprobs"), 0, SRV_TOP_LOGPROBS_LIMIT, 0);
    bool wanted = rivals > 0;
    for (size_t i = 0; i < srv_length(include); i++)
        wanted |= strcmp(srv_name(srv_item(&include, i), ""), "message.output_text.logprobs") == 0;
    if (wanted) job->top_logprobs = rivals;
}

void srv_read_responses(srv_job *job) {
    const srv_field *body = &job->body;
    srv_refuse_unsupported(body, unsupported);
    srv_accept(body, (const char *[]){"stream_options", "max_tool_calls", NULL});
    srv_read_settings(job);
    srv_read_stop(job, srv_member(body, "stop"));
    read_logprobs(job);
    job->options.max_tokens = (uint32_t)srv_integer(srv_member(body, "max_output_tokens"), 1, INT32_MAX, INT32_MAX);
    srv_translation translation;
    srv_translation_begin(&translation);
    add_input(&translation, body);
    srv_translation_tools(&translation, srv_member(body, "tools"), "function", "parameters");
    add_options(&translation.chat, job);
    srv_translation_end(&translation, job, true);
}
