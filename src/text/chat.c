/* Finds a model's templates, and picks the one for a request. */
#include "text/chat.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/os/file.h"
#include "text/chat_form.h"
#include "text/reply/dialect.h"

enum { CONFIG_FILE_LIMIT = 64 << 20 };
enum { DEFAULT, TOOL_USE, VARIANT_COUNT };

static const struct {
    const char *name, *file, *gguf_key;
} places[VARIANT_COUNT] = {
    [DEFAULT] = {"default", "chat_template.jinja", "tokenizer.chat_template"},
    [TOOL_USE] = {"tool_use", "additional_chat_templates/tool_use.jinja", "tokenizer.chat_template.tool_use"},
};

/* One of a model's templates. If it is present, it either has `jinja`, or says in `error` why it did not parse. */
typedef struct {
    kerf_jinja *jinja;
    kerf_error error;
    kerf_buffer text, source; /* as it was given, and without backslashes */
} variant;

struct kerf_chat {
    variant variants[VARIANT_COUNT];
    /* For conversations without tools, and for those with them. */
    const variant *used[2];
    kerf_chat_form forms[2];
    kerf_json_doc json;
    kerf_json *tokens; /* by name, as trusted strings */
};

static bool is_present(const variant *v) { return v->jinja || v->error.status != KERF_OK; }
static bool has_any(const kerf_chat *chat) {
    return is_present(&chat->variants[DEFAULT]) || is_present(&chat->variants[TOOL_USE]);
}

static void parse(variant *v, const char *source, size_t size, const char *name) {
    kerf_jinja_free(v->jinja);
    kerf_buffer_free(&v->text);
    kerf_buffer_free(&v->source);
    *v = (variant){0};
    kerf_buffer_append(&v->text, source, size);
    for (size_t at = 0, end = 0; at < size; at = end + 1) {
        for (end = at; end < size && source[end] != '\\';) end++;
        kerf_buffer_append(&v->source, source + at, end - at);
    }
    if (size) kerf_jinja_parse(&v->jinja, source, size, name, &v->error);
}

static void parse_string(variant *v, const kerf_json *source, const char *name) {
    if (kerf_json_is(source, KERF_JSON_STRING))
        parse(v, kerf_json_text(source), kerf_json_size(source), name);
    else if (source)
        kerf_error_set(&v->error, KERF_E_FORMAT, "%s must be a string", name);
}

/* The template called `name` in a list of {"name", "template"}, or in an object. */
static const kerf_json *find_named(const kerf_json *templates, const char *name) {
    if (!kerf_json_is(templates, KERF_JSON_ARRAY)) return kerf_json_get(templates, name);
    for (size_t i = kerf_json_count(templates); i > 0; i--) {
        const kerf_json *entry = kerf_json_at(templates, i - 1);
        const char *entry_name = kerf_json_string(entry, "name");
        if (entry_name && !strcmp(entry_name, name)) return kerf_json_get(entry, "template");
    }
    return NULL;
}

static void note_missing_default(kerf_chat *chat) {
    if (!is_present(&chat->variants[DEFAULT]))
        kerf_error_set(&chat->variants[DEFAULT].error, KERF_E_UNSUPPORTED,
                       "none of the model's chat templates is named 'default'");
}

static kerf_status read_config(kerf_chat *chat, kerf_json_doc *doc, const char *folder, const char *file,
                               kerf_error *err) {
    const char *path = kerf_arena_printf(&doc->arena, "%s/%s", folder, file),
               *name = kerf_arena_printf(&doc->arena, "%s: chat_template", file);
    if (!path || !name) return kerf_fail_memory(err);
    bool found = false;
    if (!has_any(chat)) KERF_TRY(kerf_file_find(&found, path, err));
    if (!found) return KERF_OK;
    const kerf_json *config = NULL;
    KERF_TRY(kerf_json_read(&config, doc, path, CONFIG_FILE_LIMIT, err));
    const kerf_json *templates = kerf_json_get(config, "chat_template");
    if (kerf_json_is_container(templates)) {
        for (size_t i = 0; i < VARIANT_COUNT; i++)
            parse_string(&chat->variants[i], find_named(templates, places[i].name), name);
        note_missing_default(chat);
    } else {
        kerf_error *why = &chat->variants[DEFAULT].error;
        if (kerf_error_within(kerf_json_check_spelling(config, "chat_template", why), file, why) == KERF_OK)
            parse_string(&chat->variants[DEFAULT], templates, name);
    }
    return KERF_OK;
}

static kerf_status read_folder(kerf_chat *chat, kerf_json_doc *doc, const char *folder, kerf_error *err) {
    for (size_t i = 0; i < VARIANT_COUNT; i++) {
        const char *path = kerf_arena_printf(&doc->arena, "%s/%s", folder, places[i].file);
        if (!path) return kerf_fail_memory(err);
        variant *v = &chat->variants[i];
        bool found = false;
        if (kerf_file_find(&found, path, &v->error) != KERF_OK || !found) continue;
        kerf_buffer source = {0};
        if (kerf_file_read_text(&source, path, KERF_JINJA_SOURCE_LIMIT, &v->error) == KERF_OK)
            parse(v, source.data, source.size, places[i].file);
        if (!is_present(v)) kerf_error_set(&v->error, KERF_E_FORMAT, "%s: the file is empty", path);
        kerf_buffer_free(&source);
    }
    KERF_TRY(read_config(chat, doc, folder, "chat_template.json", err));
    return read_config(chat, doc, folder, "tokenizer_config.json", err);
}

static void read_gguf(kerf_chat *chat, const kerf_json *metadata) {
    for (size_t i = 0; i < VARIANT_COUNT; i++)
        parse_string(&chat->variants[i], kerf_json_get(metadata, places[i].gguf_key), places[i].gguf_key);
}

static kerf_status read_tokens(kerf_chat *chat, const kerf_tokenizer *tokenizer, kerf_error *err) {
    chat->tokens = kerf_json_new_object(&chat->json);
    const char *name = NULL;
    for (size_t i = 0; (name = kerf_tokenizer_name_at(tokenizer, i)); i++) {
        const int32_t id = kerf_tokenizer_named(tokenizer, name);
        if (id < 0) continue;
        const kerf_str spelling = kerf_tokenizer_spelling(tokenizer, id);
        kerf_json *text = kerf_json_new_scalar(&chat->json, KERF_JSON_STRING, spelling.data, spelling.size);
        if (text) text->is_trusted = true;
        kerf_json_put(&chat->json, chat->tokens, name, text);
    }
    return kerf_json_doc_status(&chat->json, err);
}

/* A template that exceeds a limit on short probes is refused from then on, so that no request pays to find that out
   again. */
static kerf_status learn_form(kerf_chat *chat, bool has_tools, bool is_generic, kerf_error *err) {
    const bool is_special =
        has_tools && is_present(&chat->variants[TOOL_USE]) && !(is_generic && chat->variants[DEFAULT].jinja);
    variant *v = &chat->variants[is_special ? TOOL_USE : DEFAULT];
    chat->used[has_tools] = v;
    if (!v->jinja) return KERF_OK;
    kerf_chat_form *form = &chat->forms[has_tools];
    *form = (kerf_chat_form){v->jinja, chat->tokens, .needs = is_generic ? KERF_NEEDS_ALL_AS_TEXT : 0};
    const bool reads_effort = v->source.size && strstr(v->source.data, "reasoning_effort");
    const kerf_status status = kerf_form_learn(form, has_tools, reads_effort, &v->error);
    if (status == KERF_E_LIMIT) {
        kerf_jinja_free(v->jinja);
        v->jinja = NULL;
    }
    return status == KERF_E_MEMORY ? kerf_fail_memory(err) : KERF_OK;
}

static kerf_status prepare(kerf_chat *chat, const kerf_tokenizer *tokenizer, kerf_error *err) {
    note_missing_default(chat);
    for (size_t i = 0; i < VARIANT_COUNT; i++)
        if (chat->variants[i].text.failed || chat->variants[i].source.failed ||
            chat->variants[i].error.status == KERF_E_MEMORY)
            return kerf_fail_memory(err);
    KERF_TRY(read_tokens(chat, tokenizer, err));
    bool is_generic = false;
    KERF_TRY(kerf_dialect_is_generic(&is_generic, chat, err));
    KERF_TRY(learn_form(chat, false, is_generic, err));
    return learn_form(chat, true, is_generic, err);
}

/* Completes a chat whose templates were read with `status`, or frees it on failure. */
static kerf_status finish(kerf_chat **out, kerf_chat *chat, kerf_status status, const kerf_tokenizer *tokenizer,
                          kerf_error *err) {
    if (status == KERF_OK && has_any(chat)) status = prepare(chat, tokenizer, err);
    if (status == KERF_OK && has_any(chat))
        *out = chat;
    else
        kerf_chat_free(chat);
    return status;
}

kerf_status kerf_chat_load(kerf_chat **out, const kerf_checkpoint *checkpoint, const kerf_tokenizer *tokenizer,
                           kerf_error *err) {
    *out = NULL;
    kerf_chat *chat = calloc(1, sizeof *chat);
    if (!chat) return kerf_fail_memory(err);
    kerf_json_doc doc = {0};
    kerf_status status = KERF_OK;
    if (checkpoint->format == KERF_CHECKPOINT_GGUF)
        read_gguf(chat, checkpoint->config);
    else
        status = read_folder(chat, &doc, checkpoint->path, err);
    kerf_json_doc_free(&doc);
    return finish(out, chat, status, tokenizer, err);
}

kerf_status kerf_chat_load_text(kerf_chat **out, const char *source, size_t size, const char *name,
                                const kerf_tokenizer *tokenizer, kerf_error *err) {
    *out = NULL;
    if (!size) return kerf_fail(err, KERF_E_FORMAT, "%s: the file is empty", name);
    kerf_chat *chat = calloc(1, sizeof *chat);
    if (!chat) return kerf_fail_memory(err);
    variant *v = &chat->variants[DEFAULT];
    parse(v, source, size, name);
    return finish(out, chat, v->jinja ? KERF_OK : kerf_fail_again(err, &v->error), tokenizer, err);
}

void kerf_chat_free(kerf_chat *chat) {
    if (!chat) return;
    for (size_t i = 0; i < VARIANT_COUNT; i++) {
        kerf_jinja_free(chat->variants[i].jinja);
        kerf_buffer_free(&chat->variants[i].text);
        kerf_buffer_free(&chat->variants[i].source);
    }
    kerf_json_doc_free(&chat->json);
    free(chat);
}

bool kerf_chat_mentions(const kerf_chat *chat, const char *text) {
    for (size_t i = 0; i < VARIANT_COUNT; i++)
        if (chat->variants[i].source.size > 0 && strstr(chat->variants[i].source.data, text)) return true;
    return false;
}

kerf_str kerf_chat_template(const char **gguf_key, const kerf_chat *chat, size_t index) {
    *gguf_key = index < VARIANT_COUNT ? places[index].gguf_key : NULL;
    return index < VARIANT_COUNT ? kerf_str_in(&chat->variants[index].text) : (kerf_str){0};
}

kerf_str kerf_chat_source(const kerf_chat *chat, size_t index) {
    return index < VARIANT_COUNT ? kerf_str_in(&chat->variants[index].source) : (kerf_str){0};
}

static kerf_status check_roles(const kerf_chat_form *form, const kerf_conversation *conversation, uint64_t *steps,
                               kerf_error *err) {
    size_t index = 0;
    for (const kerf_chat_message *message = conversation->messages; message; message = message->next, index++) {
        bool is_shown = kerf_is_standard_role(message->role);
        if (!is_shown) KERF_TRY(kerf_form_shows_role(&is_shown, form, message->role, steps, err));
        if (!is_shown)
            return kerf_fail(err, KERF_E_ARGUMENT,
                             "messages[%zu].role must be system, developer, user, assistant, tool or a role that the "
                             "chat template shows",
                             index);
    }
    return KERF_OK;
}

static kerf_status add_continued_text(kerf_prompt *out, const kerf_chat_message *message, kerf_error *err) {
    while (message->next) message = message->next;
    const size_t start = out->text.size;
    for (const kerf_chat_part *part = message->parts; part; part = part->next)
        if (part->kind == KERF_CHAT_TEXT) kerf_buffer_append(&out->text, part->text, part->text_size);
    out->continued_size = out->text.size - start;
    if (!out->text.failed) return KERF_OK;
    kerf_prompt_free(out);
    return kerf_fail_memory(err);
}

kerf_status kerf_chat_render_conversation(kerf_prompt *out, const kerf_chat *chat,
                                          const kerf_conversation *conversation, kerf_chat_images *images, int64_t now,
                                          kerf_error *err) {
    *out = (kerf_prompt){0};
    const bool has_tools = conversation->tools_size && memchr(conversation->tools, '{', conversation->tools_size);
    const variant *v = chat->used[has_tools];
    if (!v->jinja) return kerf_fail_again(err, &v->error);
    uint64_t steps = 0;
    kerf_chat_form form = chat->forms[has_tools];
    KERF_TRY(check_roles(&form, conversation, &steps, err));
    form.images = images;
    KERF_TRY((images ? kerf_form_render_images : kerf_form_render)(out, &form, conversation, now, &steps, err));
    return conversation->flags & KERF_CHAT_CONTINUE ? add_continued_text(out, conversation->messages, err) : KERF_OK;
}

kerf_status kerf_chat_render(kerf_prompt *out, const kerf_chat *chat, const kerf_json *request, int64_t now,
                             kerf_error *err) {
    *out = (kerf_prompt){0};
    kerf_json_doc doc = {0};
    kerf_conversation conversation;
    kerf_status status = kerf_conversation_read(&conversation, &doc, request, err);
    if (status == KERF_OK) status = kerf_conversation_check(&conversation, "it is only a template", err);
    if (status == KERF_OK) status = kerf_chat_render_conversation(out, chat, &conversation, NULL, now, err);
    kerf_json_doc_free(&doc);
    return status;
}

kerf_status kerf_chat_render_as_given(kerf_prompt *out, const kerf_chat *chat, kerf_json_doc *doc, kerf_json *variables,
                                      kerf_error *err) {
    *out = (kerf_prompt){0};
    const variant *v = &chat->variants[DEFAULT];
    if (!v->jinja) return kerf_fail_again(err, &v->error);
    KERF_JSON_EACH(token, chat->tokens)
        if (!kerf_json_find(variables, token->key)) kerf_json_put(doc, variables, token->key, token->value);
    KERF_TRY(kerf_json_doc_status(doc, err));
    return kerf_jinja_render(out, v->jinja, variables, 0, &(uint64_t){0}, err);
}

bool kerf_chat_has_literal(const kerf_chat *chat, const char *word) {
    const kerf_jinja *jinja = chat->variants[DEFAULT].jinja;
    return jinja && kerf_jinja_has_literal(jinja, word);
}
