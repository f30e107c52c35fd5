/* The conversation of POST /v1/chat/completions, and of /tokenize. */
#include <string.h>

#include "server/api/conversation.h"

/* Of {"type": "function", "function": {"name"}}, or the same with "custom". */
static const char *name_of_tool(const srv_field *tool) {
    const srv_field custom = srv_member(tool, "custom");
    const srv_field inner = custom.value ? custom : srv_required(srv_member(tool, "function"));
    return srv_name(srv_required(srv_member(&inner, "name")), NULL);
}

static void read_tool_choice(srv_conversation *self, srv_field choice) {
    if (!srv_is(choice, KERF_JSON_OBJECT)) {
        srv_read_tool_mode(self, choice);
    } else if (strcmp(srv_name(srv_member(&choice, "type"), ""), "allowed_tools") != 0) {
        self->reply.tool_name = name_of_tool(&choice);
    } else {
        const srv_field allowed = srv_required(srv_member(&choice, "allowed_tools"));
        const srv_field tools = srv_required(srv_member(&allowed, "tools"));
        srv_read_tool_mode(self, srv_member(&allowed, "mode"));
        srv_allow_tool(self, NULL);
        for (size_t i = 0; i < srv_length(tools); i++) {
            const srv_field tool = srv_item(&tools, i);
            srv_allow_tool(self, name_of_tool(&tool));
        }
    }
}

static void read_conversation(srv_job *job, const srv_field *body, bool generates) {
    static const char *const keys[] = {"tools", "reasoning_effort", "add_generation_prompt", "continue_final_message"};
    srv_conversation self = srv_conversation_of(job);
    srv_required(srv_member(body, "messages"));
    for (size_t i = 0; i < KERF_COUNT(keys); i++) srv_member(body, keys[i]);
    if (job->problem.status) return;
    kerf_error err;
    if (!srv_check(&job->problem, kerf_chat_read_openai(&self.chat, body->value, &err), &err)) return;
    read_tool_choice(&self, srv_member(body, "tool_choice"));
    if (!srv_bool(srv_member(body, "parallel_tool_calls"), true)) self.reply.flags |= KERF_STRUCTURE_ONE_CALL;
    if (generates) self.format = srv_member(body, "response_format");
    job->api_state = self.chat.custom_tools;
    srv_conversation_finish(&self, job, generates);
}

void srv_read_conversation(srv_job *job, const srv_field *body) { read_conversation(job, body, false); }
void srv_read_chat(srv_job *job) { read_conversation(job, &job->body, true); }
