#include "server/api/conversation.h"

#include <string.h>

const kerf_json *srv_text(srv_field field) {
    if (srv_is(srv_required(field), KERF_JSON_STRING)) return field.value;
    srv_refuse(field, "must be a string");
    return NULL;
}

static const char *path_of(kerf_arena *arena, const srv_field *field) {
    if (!field->parent) return "";
    const char *start = path_of(arena, field->parent);
    if (!start) return NULL;
    return field->key ? kerf_arena_printf(arena, "%s%s%s", start, *start ? "." : "", field->key)
                      : kerf_arena_printf(arena, "%s[%zu]", start, field->index);
}

void srv_add_media(srv_conversation *self, uint32_t kind, const srv_field *part) {
    kerf_chat_add_media(&self->chat, kind, path_of(&self->chat.doc->arena, part), NULL);
}

void srv_add_image(srv_conversation *self, const srv_field *part, const kerf_json *source) {
    kerf_chat_add_media(&self->chat, KERF_CHAT_IMAGE, path_of(&self->chat.doc->arena, part), source);
}

/* A copy without encrypted members, which only the server that wrote them can read. */
static const kerf_json *readable(kerf_json_doc *doc, const kerf_json *value) {
    if (!kerf_json_is_container(value)) return value;
    kerf_json *copy = kerf_json_is(value, KERF_JSON_ARRAY) ? kerf_json_new_array(doc) : kerf_json_new_object(doc);
    for (size_t i = 0; i < kerf_json_count(value); i++) {
        const kerf_json_member member = value->members[i];
        if (!member.key)
            kerf_json_push(doc, copy, readable(doc, member.value));
        else if (strncmp(member.key, "encrypted_", strlen("encrypted_")) != 0 &&
                 strcmp(member.key, "cache_control") != 0)
            kerf_json_put(doc, copy, member.key, readable(doc, member.value));
    }
    return copy;
}

void srv_add_as_text(srv_conversation *self, const kerf_json *value) {
    self->chat.starts_paragraph = true;
    kerf_chat_add_text(&self->chat, kerf_chat_json_text(&self->chat, readable(self->chat.doc, value)));
    self->chat.starts_paragraph = true;
}

void srv_ignore_once(srv_job *job, const char *name) {
    if (!strstr(srv_string(&job->ignored), name)) srv_job_ignore(job, name);
}

void srv_read_tool_mode(srv_conversation *self, srv_field mode) {
    const char *name = srv_name(mode, "auto");
    if (strcmp(name, "none") == 0)
        self->forbids_calls = true;
    else if (strcmp(name, "required") == 0)
        self->reply.flags |= KERF_STRUCTURE_CALL_REQUIRED;
    else if (strcmp(name, "auto") != 0)
        srv_refuse(mode, "must be none, auto, required or a function");
}

void srv_allow_tool(srv_conversation *self, const char *name) {
    if (!self->allowed) self->allowed = kerf_json_new_object(self->chat.doc);
    if (name) kerf_json_put(self->chat.doc, self->allowed, name, self->allowed);
}

static const kerf_json *allowed_tools(const srv_conversation *self) {
    if (!self->allowed) return self->chat.tools;
    kerf_json *tools = kerf_json_new_array(self->chat.doc);
    for (size_t i = 0; i < kerf_json_count(self->chat.tools); i++) {
        const kerf_json *tool = kerf_json_at(self->chat.tools, i), *function = kerf_json_get(tool, "function");
        if (kerf_json_get(self->allowed, kerf_json_text(kerf_json_get(function ? function : tool, "name"))))
            kerf_json_push(self->chat.doc, tools, tool);
    }
    return tools;
}

static void note_what_is_left_out(const srv_conversation *self, srv_job *job) {
    static const char *const names[] = {"content.image", "content.audio", "content.file"};
    const uint32_t first = KERF_CHAT_IMAGE + kerf_model_describe(job->model->files)->takes_images;
    for (const kerf_chat_message *message = self->chat.conversation.messages; message; message = message->next)
        for (const kerf_chat_part *part = message->parts; part; part = part->next)
            if (part->kind >= first) srv_ignore_once(job, names[part->kind - KERF_CHAT_IMAGE]);
    KERF_JSON_EACH(tool, self->chat.custom_tools)
        if (!strcmp(kerf_json_text(kerf_json_pointer(tool->value, "/format/type")), "grammar"))
            srv_ignore_once(job, "tools.format");
}

static void add_prompt(srv_job *job, const kerf_conversation *conversation) {
    srv_prompt *prompt = srv_job_add_prompt(job);
    if (!prompt) return;
    kerf_tokens *tokens;
    kerf_error err;
    const kerf_status status = kerf_tokenize_conversation(&tokens, job->model->files, conversation,
                                                          srv_template_time(job), job->context, &err);
    if (!srv_check(&job->problem, status, &err)) return;
    kerf_buffer_append(&prompt->ids, tokens->ids, tokens->count * sizeof *tokens->ids);
    kerf_buffer_append(&prompt->text, tokens->text, tokens->text_size);
    if (tokens->images && job->context)
        prompt->with_images = tokens;
    else
        kerf_tokens_free(tokens);
    if (prompt->ids.failed || prompt->text.failed) srv_fail_memory(&job->problem);
}

/* Reads the reasoning budget, under vLLM's name or llama.cpp's two. To them -1 is no limit, and 0 is no reasoning. */
static void read_budget(srv_conversation *self, const srv_field *body) {
    static const char *const keys[] = {"thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"};
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        const int64_t budget = srv_integer(srv_member(body, keys[i]), -1, INT32_MAX, -1);
        if (budget >= 0) self->reply.reasoning_budget = (uint64_t)KERF_MAX(budget, 1);
        if (budget == 0) self->chat.conversation.flags |= KERF_CHAT_NO_THINKING;
    }
}

/* Masks restrict calls to the allowed tools, so the prompt can list all tools and still hit the prefix cache. */
static void add_structure(srv_conversation *self, srv_job *job) {
    const kerf_json *tools = allowed_tools(self);
    kerf_structure_options options = self->reply;
    if (options.tool_name) options.flags |= KERF_STRUCTURE_CALL_REQUIRED;
    if (self->forbids_calls || !kerf_json_count(tools)) {
        if (options.flags & KERF_STRUCTURE_CALL_REQUIRED)
            srv_refuse(srv_member(&job->body, "tool_choice"), "asks for a call, but there are no tools");
        options.flags = 0;
    } else if (tools == self->chat.tools) {
        options.tools = self->chat.conversation.tools, options.tools_size = self->chat.conversation.tools_size;
    } else {
        const kerf_json *text = kerf_chat_json_text(&self->chat, tools);
        options.flags |= KERF_STRUCTURE_KNOWN_NAMES;
        options.tools = kerf_json_text(text), options.tools_size = kerf_json_size(text);
    }
    if (job->json.failed) srv_fail_memory(&job->problem);
    srv_compile_structure(job, options, self->format);
}

void srv_conversation_finish(srv_conversation *self, srv_job *job, bool generates) {
    const kerf_json *variables = srv_member(&job->body, "chat_template_kwargs").value;
    read_budget(self, &job->body);
    kerf_error err;
    if (job->problem.status || !srv_check(&job->problem, kerf_chat_finish(&self->chat, variables, &err), &err)) return;
    note_what_is_left_out(self, job);
    if (self->chat.conversation.flags & KERF_CHAT_CONTINUE) job->options.text_flags |= KERF_TEXT_CONTINUES;
    /* The structure comes first, so that tools past a limit are refused before the template prints them. */
    if (generates) add_structure(self, job);
    if (!job->problem.status) add_prompt(job, &self->chat.conversation);
}

/* A model may misname the one argument. Anything else is given as it was written. */
void srv_write_custom_input(kerf_buffer *out, const kerf_buffer *arguments) {
    kerf_json_doc doc = {0};
    srv_problem problem = {0};
    const kerf_json *object = srv_parse(&doc, arguments, &problem).value;
    const kerf_json *input = kerf_json_count(object) == 1 ? kerf_json_at(object, 0) : kerf_json_get(object, "input");
    out->failed |= problem.status >= 500;
    if (kerf_json_is(input, KERF_JSON_STRING))
        kerf_json_write(out, input);
    else
        srv_json(out, "'%.*s'", (int)arguments->size, srv_string(arguments));
    kerf_json_doc_free(&doc);
}
