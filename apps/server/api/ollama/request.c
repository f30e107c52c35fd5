/* The requests of Ollama's POST /api/chat and /api/generate. */
#include <ctype.h>
#include <string.h>

#include "server/api/conversation.h"
#include "server/api/ollama/ollama.h"
#include "server/api/openai/infill.h"
#include "server/api/settings.h"

/* Go's client writes a list that it lacks as null. */
static bool is_empty(const srv_job *job) {
    const kerf_json *body = job->body.value;
    const kerf_json *messages = kerf_json_get(body, "messages"), *prompt = kerf_json_get(body, "prompt");
    return (kerf_json_type_of(messages) == KERF_JSON_NULL ||
            (kerf_json_is(messages, KERF_JSON_ARRAY) && !kerf_json_count(messages))) &&
           (kerf_json_type_of(prompt) == KERF_JSON_NULL ||
            (kerf_json_is(prompt, KERF_JSON_STRING) && !kerf_json_size(prompt))) &&
           !kerf_json_size(kerf_json_get(body, "suffix")) && !kerf_json_count(kerf_json_get(body, "images"));
}

bool srv_ollama_needs_model(srv_job *job) {
    srv_ollama_read_keep_alive(job);
    return job->keep_ns > 0 || !is_empty(job);
}

/* Returns NULL if there is nothing to generate. A model is unloaded by holding it for no time. */
static srv_ollama_reply *start(srv_job *job, bool is_chat) {
    srv_model *model = job->model ? job->model : srv_job_find_model(job);
    srv_ollama_reply *reply = job->api_state = KERF_ARENA_NEW(&job->json.arena, srv_ollama_reply, 1);
    if (!reply) srv_fail_memory(&job->problem);
    if (!model || !reply) return NULL;
    *reply = (srv_ollama_reply){job->options.adapter ? job->options.adapter : model->name, .is_chat = is_chat};
    if (!job->model && srv_models_take(&job->server->models, model)) srv_job_use(job, model);
    srv_ollama_read_options(job);
    if (!is_empty(job)) return reply;
    srv_accept(&job->body, (const char *[]){"messages", "prompt", "tools", NULL});
    job->stream = false;
    return NULL;
}

/* In the shape of OpenAI's `response_format`. */
static srv_field read_format(srv_job *job) {
    srv_field format = srv_member(&job->body, "format");
    const bool is_schema = srv_is(format, KERF_JSON_OBJECT);
    const char *name = !format.value                      ? ""
                       : is_schema                        ? "json"
                       : srv_is(format, KERF_JSON_STRING) ? format.value->text
                                                          : "?";
    if (*name && strcmp(name, "json") != 0) srv_refuse(format, "must be json, or a JSON schema");
    kerf_json *shaped = *name ? kerf_json_new_object(&job->json) : NULL;
    if (shaped) kerf_json_put(&job->json, shaped, "type", kerf_json_new_string(&job->json, "json_object"));
    if (shaped && is_schema) kerf_json_put(&job->json, shaped, "schema", format.value);
    if (job->json.failed) srv_fail_memory(&job->problem);
    format.value = shaped;
    return format;
}

static void finish(srv_conversation *self, srv_job *job) {
    const srv_field think = srv_member(&job->body, "think");
    self->chat.conversation.reasoning_effort = !srv_is(think, KERF_JSON_BOOLEAN) ? srv_name(think, NULL)
                                               : srv_bool(think, false)          ? "medium"
                                                                                 : "none";
    self->format = read_format(job);
    srv_conversation_finish(self, job, true);
}

/* They come before the text, as in Ollama. */
static void add_images(srv_conversation *self, const srv_field *parent) {
    const srv_field images = srv_member(parent, "images");
    for (size_t i = 0; i < srv_length(images); i++) {
        const srv_field image = srv_item(&images, i);
        srv_add_image(self, &image, image.value);
    }
}

/* A call that has no result yet. Most clients give no ids, and a result then names only its tool. */
typedef struct open_call {
    const char *id, *name;
    struct open_call *next;
} open_call;

typedef struct {
    srv_conversation conversation;
    open_call *calls; /* of the last assistant's message, in order */
    uint32_t call_count;
} chat_reader;

static void add_calls(chat_reader *self, srv_field calls) {
    kerf_chat_builder *chat = &self->conversation.chat;
    open_call **link = &self->calls;
    *link = NULL;
    for (size_t i = 0; i < srv_length(calls); i++) {
        const srv_field call = srv_required(srv_item(&calls, i));
        const srv_field function = srv_required(srv_member(&call, "function"));
        const char *id = srv_name(srv_member(&call, "id"), "");
        const char *name = srv_name(srv_required(srv_member(&function, "name")), "");
        if (!*id) id = kerf_arena_printf(&chat->doc->arena, "call%05u", self->call_count++);
        *link = kerf_json_alloc(chat->doc, 1, sizeof **link);
        chat->doc->failed |= !id;
        if (!*link) return;
        **link = (open_call){.id = id, .name = name};
        link = &(*link)->next;
        kerf_chat_add_call(chat, id, name, srv_member(&function, "arguments").value);
    }
}

/* The id of the call that a result answers: the one that it gives, or that of the first open call of its tool, or of
   the first open call. The search is bounded, so that a request's work grows no faster than its size. */
static const char *answer_call(chat_reader *self, const srv_field *message) {
    enum { MOST_SEARCHED = 256 };
    const char *id = srv_name(srv_member(message, "tool_call_id"), "");
    const char *name = srv_name(srv_member(message, "tool_name"), srv_name(srv_member(message, "name"), ""));
    open_call **link = &self->calls;
    for (size_t i = 0; *link && i < MOST_SEARCHED; i++, link = &(*link)->next) {
        const open_call *call = *link;
        if (!call->id || (*id ? strcmp(call->id, id) != 0 : *name && strcmp(call->name, name) != 0)) continue;
        *link = call->next;
        return call->id;
    }
    return *id ? id : NULL;
}

/* Clients leave out an empty content, and may write a role in capitals. */
static void add_message(chat_reader *self, const srv_field *message) {
    kerf_chat_builder *chat = &self->conversation.chat;
    const srv_field content = srv_member(message, "content"), thinking = srv_member(message, "thinking");
    char *role = kerf_arena_printf(&chat->doc->arena, "%s", srv_name(srv_required(srv_member(message, "role")), ""));
    chat->doc->failed |= !role;
    if (!role) return;
    for (char *letter = role; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
    kerf_chat_add_message(chat, role, strcmp(role, "tool") == 0 ? answer_call(self, message) : NULL);
    if (thinking.value && kerf_json_size(srv_text(thinking))) kerf_chat_add_reasoning(chat, thinking.value);
    add_images(&self->conversation, message);
    if (content.value) kerf_chat_add_text(chat, srv_text(content));
    const srv_field calls = srv_member(message, "tool_calls");
    if (calls.value || strcmp(role, "assistant") == 0) add_calls(self, calls);
}

static void add_tools(kerf_chat_builder *chat, srv_field tools) {
    for (size_t i = 0; i < srv_length(tools); i++) {
        const srv_field tool = srv_required(srv_item(&tools, i)),
                        function = srv_required(srv_member(&tool, "function"));
        kerf_chat_add_tool(chat, srv_name(srv_required(srv_member(&function, "name")), ""), function.value,
                           srv_member(&function, "description").value, srv_member(&function, "parameters").value);
    }
}

void srv_ollama_read_chat(srv_job *job) {
    if (!start(job, true)) return;
    chat_reader self = {.conversation = srv_conversation_of(job)};
    kerf_chat_builder *chat = &self.conversation.chat;
    const srv_field messages = srv_required(srv_member(&job->body, "messages"));
    if (srv_length(messages) == 0) srv_refuse(messages, "must have at least one message");
    for (size_t i = 0; i < srv_length(messages); i++) {
        const srv_field message = srv_required(srv_item(&messages, i));
        add_message(&self, &message);
    }
    if (chat->message && strcmp(chat->message->role, "assistant") == 0 && chat->has_text && !chat->has_calls)
        chat->conversation.flags |= KERF_CHAT_CONTINUE;
    add_tools(chat, srv_member(&job->body, "tools"));
    finish(&self.conversation, job);
}

/* Whether the ids open with the token that the tokenizer puts before every text. */
static bool has_start_token(srv_job *job, const kerf_buffer *ids) {
    kerf_tokens *added;
    kerf_error err;
    if (!srv_check(&job->problem, kerf_tokenize(&added, job->model->files, "", 0, 0, &err), &err)) return false;
    const bool has = added->count > 0 && ids->size > 0 && added->ids[0] == *SRV_ITEMS(*ids, int32_t);
    kerf_tokens_free(added);
    return has;
}

/* `context` has the tokens of the earlier turns. A second start token would begin another document. */
static void prepend_context(srv_job *job, srv_field context) {
    if (!context.value || job->problem.status) return;
    srv_prompt *prompt = SRV_ITEMS(job->prompts, srv_prompt);
    if (prompt->with_images && srv_length(context) > 0) srv_refuse(context, "cannot come with images: use /api/chat");
    kerf_buffer ids = {0};
    srv_read_ids(&ids, job, context);
    const size_t skipped = ids.size > 0 && has_start_token(job, &prompt->ids) ? sizeof(int32_t) : 0;
    kerf_buffer_append(&ids, srv_string(&prompt->ids) + skipped, prompt->ids.size - skipped);
    ids.failed |= prompt->ids.failed;
    kerf_buffer_free(&prompt->ids);
    prompt->ids = ids;
}

static void read_turn(srv_job *job, srv_field prompt, srv_field system) {
    srv_conversation self = srv_conversation_of(job);
    if (system.value && kerf_json_size(srv_text(system))) {
        kerf_chat_add_message(&self.chat, "system", NULL);
        kerf_chat_add_text(&self.chat, system.value);
    }
    kerf_chat_add_message(&self.chat, "user", NULL);
    add_images(&self, &job->body);
    if (prompt.value || !self.chat.has_text) kerf_chat_add_text(&self.chat, srv_text(prompt));
    finish(&self, job);
}

static void read_raw(srv_job *job, srv_field text, srv_field suffix) {
    const srv_field images = srv_member(&job->body, "images"), format = read_format(job);
    if (srv_length(images) > 0) srv_refuse(images, "needs a chat template, and no raw or suffix");
    srv_prompt *prompt = srv_job_add_prompt(job);
    if (!prompt) return;
    if (kerf_json_size(suffix.value))
        srv_read_infill(prompt, job, text, suffix);
    else
        srv_read_text(prompt, job, text, 0);
    if (format.value) srv_compile_structure(job, (kerf_structure_options){0}, format);
    job->options.text_flags |= KERF_TEXT_CONTINUES;
}

/* A model with no chat template continues the prompt. */
void srv_ollama_read_generate(srv_job *job) {
    static const srv_unsupported unsupported[] = {{"template", "\"\""}, {0}};
    srv_ollama_reply *reply = start(job, false);
    if (!reply) return;
    const srv_field *body = &job->body, prompt = srv_member(body, "prompt"), suffix = srv_member(body, "suffix");
    const srv_field system = srv_member(body, "system");
    srv_refuse_unsupported(body, unsupported);
    reply->shows_context =
        !srv_bool(srv_member(body, "raw"), false) && !(suffix.value && kerf_json_size(srv_text(suffix)));
    if (!reply->shows_context && kerf_json_size(system.value)) srv_refuse(system, "cannot be used with raw or suffix");
    if (reply->shows_context &&
        (kerf_model_describe(job->model->files)->has_chat_template || kerf_json_size(system.value)))
        read_turn(job, prompt, system);
    else
        read_raw(job, prompt, suffix);
    prepend_context(job, srv_member(body, "context"));
    /* Tokens alone would bring the next turn blanks in place of the images. */
    if (srv_length(srv_member(body, "images")) > 0) reply->shows_context = false;
}
