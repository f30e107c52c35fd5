#include "translation.h"

#include <stdio.h>
#include <string.h>

void srv_translation_begin(srv_translation *self) {
    *self = (srv_translation){0};
    srv_json(&self->chat, "{'messages':[");
}

void srv_translation_turn(srv_translation *self, const char *role) {
    kerf_buffer *chat = &self->chat;
    if (self->role) {
        srv_json_comma(chat);
        srv_json(chat, "{'role':'%s','content':'%.*s'", self->role, (int)self->content.size,
                 srv_string(&self->content));
        if (self->call_id) srv_json(chat, ",'tool_call_id':'%s'", self->call_id);
        if (self->reasoning.size)
            srv_json(chat, ",'reasoning_content':'%.*s'", (int)self->reasoning.size, self->reasoning.data);
        if (self->calls.size) srv_json(chat, ",'tool_calls':[%s]", self->calls.data);
        kerf_buffer_puts(chat, "}");
    }
    chat->failed |= self->content.failed || self->reasoning.failed || self->calls.failed;
    kerf_buffer_free(&self->content);
    kerf_buffer_free(&self->reasoning);
    kerf_buffer_free(&self->calls);
    self->role = role, self->call_id = NULL;
}

void srv_translation_join(srv_translation *self, const char *role) {
    if (!self->role || strcmp(self->role, role) != 0) srv_translation_turn(self, role);
}

void srv_translation_text(kerf_buffer *out, srv_field given, const char *types) {
    if (srv_is(given, KERF_JSON_STRING)) {
        srv_copy_string(out, given);
        return;
    }
    if (given.value && !srv_is(given, KERF_JSON_ARRAY)) srv_refuse(given, "must be a string or an array of parts");
    for (size_t i = 0; i < srv_length(given); i++) {
        const srv_field part = srv_required(srv_item(&given, i)), type = srv_required(srv_member(&part, "type"));
        const char *name = srv_name(type, "");
        char barred[64];
        snprintf(barred, sizeof barred, "|%s|", name);
        if (!strstr(types, barred)) srv_refuse(type, "is '%.60s', but only text is supported", name);
        srv_copy_string(out, srv_member(&part, strcmp(name, "refusal") == 0 ? "refusal" : "text"));
    }
}

void srv_translation_call(srv_translation *self, srv_field id, srv_field name, srv_field arguments) {
    srv_json_comma(&self->calls);
    srv_json(&self->calls, "{'id':'%s','type':'function',", srv_name(srv_required(id), ""));
    srv_json(&self->calls, "'function':{'name':'%s'", srv_name(srv_required(name), ""));
    srv_copy_member(&self->calls, "arguments", arguments);
    kerf_buffer_puts(&self->calls, "}}");
}

void srv_translation_tools(srv_translation *self, srv_field tools, const char *type, const char *schema_key) {
    kerf_buffer *chat = &self->chat;
    srv_translation_turn(self, NULL);
    srv_json(chat, "],'tools':[");
    for (size_t i = 0; i < srv_length(tools); i++) {
        const srv_field tool = srv_required(srv_item(&tools, i)), given = srv_member(&tool, "type");
        if (strcmp(srv_name(given, type), type) != 0)
            srv_refuse(given, "is '%.60s', but only '%s' is supported", srv_name(given, ""), type);
        srv_json_comma(chat);
        srv_json(chat, "{'type':'function','function':{'name':'%s'",
                 srv_name(srv_required(srv_member(&tool, "name")), ""));
        srv_copy_member(chat, "description", srv_member(&tool, "description"));
        srv_copy_member(chat, "parameters", srv_member(&tool, schema_key));
        srv_copy_member(chat, "strict", srv_member(&tool, "strict"));
        kerf_buffer_puts(chat, "}}");
    }
    kerf_buffer_puts(chat, "]");
}

void srv_translation_end(srv_translation *self, srv_job *job, bool generates) {
    srv_copy_member(&self->chat, "chat_template_kwargs", srv_member(&job->body, "chat_template_kwargs"));
    kerf_buffer_puts(&self->chat, "}");
    const srv_field root =
        job->problem.status ? (srv_field){.problem = &job->problem} : srv_parse(&job->json, &self->chat, &job->problem);
    kerf_buffer_free(&self->chat);
    srv_read_conversation(job, &root);
    if (generates) srv_read_structure(job, &root);
}
