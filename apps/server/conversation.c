#include "conversation.h"

#include <string.h>

#include "settings.h"

static const char *const template_keys[] = {"tools", "chat_template_kwargs", "reasoning_effort",
                                            "add_generation_prompt"};

void srv_copy_member(kerf_buffer *out, const char *key, srv_field field) {
    if (!field.value) return;
    srv_json(out, ",'%s':", key);
    kerf_json_write(out, field.value);
}

static bool has_role(const srv_field *message, const char *role) {
    return strcmp(srv_name(srv_member(message, "role"), ""), role) == 0;
}

static bool is_system(const srv_field *message) {
    return has_role(message, "system") || has_role(message, "developer");
}

static void copy_content(kerf_buffer *out, const srv_field *message) {
    const srv_field content = srv_member(message, "content");
    if (!srv_is(content, KERF_JSON_ARRAY)) {
        srv_copy_string(out, content);
        return;
    }
    for (size_t i = 0; i < srv_length(content); i++) {
        const srv_field part = srv_item(&content, i);
        srv_copy_string(out, srv_member(&part, "text"));
    }
}

static void write_joined_system(kerf_buffer *out, const srv_field *messages, size_t count) {
    kerf_buffer text = {0};
    for (size_t i = 0; i < count; i++) {
        const srv_field message = srv_item(messages, i);
        if (!is_system(&message)) continue;
        if (text.size) kerf_buffer_puts(&text, "\n\n");
        copy_content(&text, &message);
    }
    srv_json(out, "{'role':'system','content':'%.*s'}", (int)text.size, srv_string(&text));
    out->failed |= text.failed;
    kerf_buffer_free(&text);
}

/* Renders the first `count` messages. */
static kerf_status render(kerf_tokens **tokens, const srv_job *job, const srv_field *messages, size_t count,
                          bool joins_system, kerf_error *err) {
    kerf_buffer request = {0};
    srv_json(&request, "{'messages':[");
    if (joins_system) write_joined_system(&request, messages, count);
    for (size_t i = 0; i < count; i++) {
        const srv_field message = srv_item(messages, i);
        if (joins_system && is_system(&message)) continue;
        srv_json_comma(&request);
        kerf_json_write(&request, message.value);
    }
    kerf_buffer_puts(&request, "]");
    for (size_t i = 0; i < KERF_COUNT(template_keys); i++)
        srv_copy_member(&request, template_keys[i], srv_member(messages->parent, template_keys[i]));
    kerf_buffer_puts(&request, "}");
    if (request.failed) srv_fail_memory(messages->problem);
    const kerf_status status = kerf_tokenize_chat_within(tokens, job->server->model, srv_string(&request), request.size,
                                                         job->server->config.template_time, job->context, err);
    kerf_buffer_free(&request);
    return status;
}

static bool has_late_system(const srv_field *messages, size_t count) {
    for (size_t i = 1; i < count; i++) {
        const srv_field message = srv_item(messages, i);
        if (is_system(&message)) return true;
    }
    return false;
}

/* The reply goes on from the assistant's own words, which follow the opening of its turn. */
static void add_opening_words(srv_job *job, srv_prompt *prompt, srv_field message) {
    if (!has_role(&message, "assistant")) srv_refuse(message, "must be the assistant's, to be continued");
    const srv_field calls = srv_member(&message, "tool_calls");
    if (srv_length(calls) > 0) srv_refuse(calls, "cannot be continued");
    kerf_buffer words = {0};
    copy_content(&words, &message);
    if (words.failed) srv_fail_memory(&job->problem);
    message.value = &(kerf_json){KERF_JSON_STRING, .size = (uint32_t)words.size, .text = srv_string(&words)};
    srv_read_text(prompt, job, message, KERF_TOKENIZE_BARE | KERF_TOKENIZE_PLAIN);
    job->options.text_flags |= KERF_TEXT_CONTINUES;
    kerf_buffer_free(&words);
}

static srv_field prepare_to_continue(srv_job *job, const srv_field *chat) {
    srv_accept(chat, (const char *[]){"tools", "chat_template_kwargs", "add_generation_prompt", NULL});
    /* Clients that continue a message switch this off, but here it is what opens the turn. */
    kerf_json *changed = kerf_json_without(&job->json, chat->value, "add_generation_prompt");
    /* Some templates open the turn inside a thinking block, where the words would be taken for reasoning. */
    if (!srv_member(chat, "reasoning_effort").value)
        kerf_json_put(&job->json, changed, "reasoning_effort", kerf_json_new_string(&job->json, "none"));
    if (job->json.failed) srv_fail_memory(chat->problem);
    return (srv_field){.value = changed, .problem = chat->problem};
}

void srv_read_conversation(srv_job *job, const srv_field *chat) {
    srv_field messages = srv_required(srv_member(chat, "messages"));
    const bool continues = srv_bool(srv_member(chat, "continue_final_message"), false) && srv_length(messages) > 0;
    const size_t count = srv_length(messages) - continues;
    srv_prompt *prompt = srv_job_add_prompt(job);
    const srv_field root = continues ? prepare_to_continue(job, chat) : *chat;
    messages.parent = &root;
    if (job->problem.status) return;
    kerf_tokens *tokens;
    kerf_error err;
    kerf_status status = render(&tokens, job, &messages, count, false, &err);
    /* Agents send several system messages, and many templates take only one, at the start. */
    if (status == KERF_E_TEMPLATE && has_late_system(&messages, count))
        status = render(&tokens, job, &messages, count, true, &err);
    if (!srv_check(&job->problem, status, &err)) return;
    kerf_buffer_append(&prompt->ids, tokens->ids, tokens->count * sizeof *tokens->ids);
    kerf_buffer_append(&prompt->text, tokens->text, tokens->text_size);
    kerf_tokens_free(tokens);
    if (continues) add_opening_words(job, prompt, srv_item(&messages, count));
}

static void read_format(kerf_buffer *schema, srv_field format) {
    if (!format.value) return;
    const srv_field type = srv_required(srv_member(&format, "type")), wrapper = srv_member(&format, "json_schema");
    const char *name = srv_name(type, "text");
    const srv_field beside = srv_member(&format, "schema"); /* as llama.cpp's clients give it */
    if (strcmp(name, "json_schema") == 0)
        kerf_json_write(schema, (beside.value ? beside : srv_required(srv_member(&wrapper, "schema"))).value);
    else if (strcmp(name, "json_object") == 0 && beside.value)
        kerf_json_write(schema, beside.value);
    else if (strcmp(name, "json_object") == 0)
        srv_json(schema, "{'type':'object'}");
    else if (strcmp(name, "text") != 0)
        srv_refuse(type, "must be text, json_object or json_schema");
}

/* Returns whether the model may call tools. */
static bool read_tool_choice(kerf_structure_options *options, srv_field choice, bool has_tools) {
    const char *mode = "required";
    if (srv_is(choice, KERF_JSON_OBJECT)) {
        const srv_field function = srv_required(srv_member(&choice, "function"));
        options->tool_name = srv_name(srv_required(srv_member(&function, "name")), NULL);
    } else {
        mode = srv_name(choice, "auto");
    }
    if (strcmp(mode, "none") == 0) return false;
    if (strcmp(mode, "auto") == 0) return has_tools;
    if (strcmp(mode, "required") != 0) return srv_refuse(choice, "must be none, auto, required or a function");
    options->flags |= KERF_STRUCTURE_CALL_REQUIRED;
    return has_tools || srv_refuse(choice, "asks for a call, but there are no tools");
}

/* Agents send strict tools whatever the model, so one that cannot be enforced is reported rather than refused. */
static void compile(srv_job *job, kerf_structure_options options) {
    kerf_error err;
    kerf_status status = kerf_structure_compile(&job->structure, job->server->model, &options, &err);
    const bool is_free = !options.schema && !(options.flags & KERF_STRUCTURE_CALL_REQUIRED);
    if (is_free && status != KERF_OK && status != KERF_E_MEMORY) {
        options.flags |= KERF_STRUCTURE_IGNORE_STRICT;
        status = kerf_structure_compile(&job->structure, job->server->model, &options, &err);
        srv_job_ignore(job, "tools.strict");
    }
    srv_check(&job->problem, status, &err);
}

void srv_read_structure(srv_job *job, const srv_field *chat) {
    kerf_structure_options options = {.size = sizeof options};
    kerf_buffer schema = {0}, tools = {0};
    const srv_field list = srv_member(chat, "tools");
    const bool parallel = srv_bool(srv_member(chat, "parallel_tool_calls"), true);
    read_format(&schema, srv_member(chat, "response_format"));
    if (read_tool_choice(&options, srv_member(chat, "tool_choice"), srv_length(list) > 0)) {
        kerf_json_write(&tools, list.value);
        if (!parallel) options.flags |= KERF_STRUCTURE_ONE_CALL;
    }
    if (job->options.text_flags & KERF_TEXT_CONTINUES && (schema.size || options.flags & KERF_STRUCTURE_CALL_REQUIRED))
        srv_fail(&job->problem, 400, NULL, "a reply that continues a message cannot have a schema or a required call");
    if (schema.failed || tools.failed) srv_fail_memory(&job->problem);
    options.schema = schema.data, options.schema_size = schema.size;
    options.tools = tools.data, options.tools_size = tools.size;
    if (!job->problem.status) compile(job, options);
    kerf_buffer_free(&schema);
    kerf_buffer_free(&tools);
}
