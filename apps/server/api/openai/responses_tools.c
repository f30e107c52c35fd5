/* The tools of POST /v1/responses. To the model they are one list of functions. */
#include <string.h>

#include "server/api/openai/responses.h"

enum { NAMESPACE_LIMIT = 256 };

const char *srv_tool_name(srv_conversation *self, srv_field namespace, srv_field name) {
    const char *group = srv_name(namespace, ""), *own = srv_name(srv_required(name), "");
    const size_t size = strnlen(group, NAMESPACE_LIMIT + 1);
    if (size > NAMESPACE_LIMIT) srv_refuse(namespace, "is longer than the limit of %d bytes", NAMESPACE_LIMIT);
    if (size == 0 || size > NAMESPACE_LIMIT) return own;
    const char *joined = kerf_arena_printf(&self->chat.doc->arena, "%s%s%s", group,
                                           group[size - 1] == '_' || *own == '_' ? "" : "__", own);
    self->chat.doc->failed |= !joined;
    return joined ? joined : "";
}

static void note_group(srv_job *job, const char *joined, srv_field namespace, srv_field name) {
    srv_response_tools *state = job->api_state;
    kerf_json *names = kerf_json_new_object(&job->json);
    kerf_json_put(&job->json, names, "namespace", namespace.value);
    kerf_json_put(&job->json, names, "name", name.value);
    if (!state->grouped) state->grouped = kerf_json_new_object(&job->json);
    kerf_json_put(&job->json, state->grouped, joined, names);
}

/* Other types are OpenAI's own tools, which its servers run or whose schemas only its models know. */
static void add_tool(srv_conversation *self, srv_job *job, const srv_field *tool, srv_field namespace,
                     const kerf_json *preface) {
    const char *type = srv_name(srv_member(tool, "type"), "function");
    const bool is_custom = strcmp(type, "custom") == 0;
    if (!is_custom && strcmp(type, "function") != 0) {
        srv_ignore_once(job, "tools.built_in");
        return;
    }
    const char *name = srv_tool_name(self, namespace, srv_member(tool, "name"));
    const kerf_json *description = srv_member(tool, "description").value;
    if (preface) description = kerf_chat_join_paragraphs(&self->chat, preface, description);
    if (namespace.value) note_group(job, name, namespace, srv_member(tool, "name"));
    if (is_custom)
        kerf_chat_add_custom_tool(&self->chat, name, tool->value, description);
    else
        kerf_chat_add_tool(&self->chat, name, tool->value, description, srv_member(tool, "parameters").value);
}

/* A namespace's description goes before that of its first tool. */
void srv_read_response_tools(srv_conversation *self, srv_job *job, srv_field tools) {
    for (size_t i = 0; i < srv_length(tools); i++) {
        const srv_field tool = srv_required(srv_item(&tools, i));
        if (strcmp(srv_name(srv_member(&tool, "type"), ""), "namespace") != 0) {
            add_tool(self, job, &tool, (srv_field){.problem = tool.problem}, NULL);
            continue;
        }
        const srv_field members = srv_required(srv_member(&tool, "tools"));
        for (size_t k = 0; k < srv_length(members) && !job->problem.status; k++) {
            const srv_field member = srv_required(srv_item(&members, k));
            add_tool(self, job, &member, srv_required(srv_member(&tool, "name")),
                     k == 0 ? srv_member(&tool, "description").value : NULL);
        }
    }
    ((srv_response_tools *)job->api_state)->custom = self->chat.custom_tools;
}

static bool is_own_tool(const char *type) { return !strcmp(type, "function") || !strcmp(type, "custom"); }

static void allow_tools(srv_conversation *self, const srv_job *job, srv_field tools) {
    kerf_json *groups = kerf_json_new_object(self->chat.doc);
    srv_allow_tool(self, NULL);
    for (size_t i = 0; i < srv_length(tools); i++) {
        const srv_field tool = srv_required(srv_item(&tools, i)), name = srv_member(&tool, "name");
        const char *type = srv_name(srv_member(&tool, "type"), "function");
        if (is_own_tool(type)) srv_allow_tool(self, srv_tool_name(self, srv_member(&tool, "namespace"), name));
        if (!strcmp(type, "namespace")) kerf_json_put(self->chat.doc, groups, srv_name(name, ""), tool.value);
    }
    KERF_JSON_EACH(tool, ((const srv_response_tools *)job->api_state)->grouped)
        if (kerf_json_get(groups, kerf_json_text(kerf_json_get(tool->value, "namespace"))))
            srv_allow_tool(self, tool->key);
}

void srv_read_response_tool_choice(srv_conversation *self, const srv_job *job, srv_field choice) {
    if (!srv_is(choice, KERF_JSON_OBJECT)) {
        srv_read_tool_mode(self, choice);
        return;
    }
    const srv_field given = srv_member(&choice, "type");
    const char *type = srv_name(given, "function");
    if (is_own_tool(type)) {
        self->reply.tool_name = srv_tool_name(self, srv_member(&choice, "namespace"), srv_member(&choice, "name"));
    } else if (strcmp(type, "allowed_tools") == 0) {
        srv_read_tool_mode(self, srv_member(&choice, "mode"));
        allow_tools(self, job, srv_required(srv_member(&choice, "tools")));
    } else {
        srv_refuse(given, "is '%.60s', but only a function or a custom tool can be called", type);
    }
}
