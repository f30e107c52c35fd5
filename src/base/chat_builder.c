#include "base/chat_builder.h"

#include <string.h>

void kerf_chat_add_message(kerf_chat_builder *self, const char *role, const char *call_id) {
    kerf_chat_message *message = kerf_json_alloc(self->doc, 1, sizeof *message);
    if (!message) return;
    *message = (kerf_chat_message){.size = sizeof *message, .role = role, .call_id = call_id};
    *(self->message ? &self->message->next : &self->conversation.messages) = message;
    self->message = message, self->part = NULL;
    self->has_text = self->has_calls = false;
}

void kerf_chat_join_message(kerf_chat_builder *self, const char *role) {
    if (!self->message || strcmp(self->message->role, role) != 0) kerf_chat_add_message(self, role, NULL);
}

static void add_part(kerf_chat_builder *self, kerf_chat_part given) {
    kerf_chat_part *part = kerf_json_alloc(self->doc, 1, sizeof *part);
    if (!part) return;
    *part = given, part->size = sizeof *part;
    *(self->part ? &self->part->next : &self->message->parts) = part;
    self->part = part;
}

static void add_content(kerf_chat_builder *self, kerf_chat_part part) {
    if (self->starts_paragraph && self->has_text)
        add_part(self, (kerf_chat_part){.kind = KERF_CHAT_TEXT, .text = "\n\n", .text_size = 2});
    self->starts_paragraph = false, self->has_text = true;
    add_part(self, part);
}

/* Claude Code starts its system text with a line for Anthropic's accounts. It changes with each request, so nothing
   after it could be cached. Proxies carry it into the other APIs. */
static size_t billing_line_size(const char *text) {
    static const char start[] = "x-anthropic-billing-header:";
    if (strncmp(text, start, sizeof start - 1) != 0) return 0;
    /* It is read field by field, each " key=value;", since a proxy may have joined the next block to it. */
    size_t end = sizeof start - 1;
    while (text[end] == ' ') {
        const char *field = text + end + 1;
        const size_t size = strcspn(field, "; \r\n");
        if (!memchr(field, '=', size)) break;
        end += 1 + size + (field[size] == ';');
    }
    return end + strspn(text + end, " \r\n");
}

void kerf_chat_add_text(kerf_chat_builder *self, const kerf_json *text) {
    if (self->doc->failed) return;
    const char *role = self->message->role, *data = kerf_json_text(text);
    const size_t skipped = !strcmp(role, "system") || !strcmp(role, "developer") ? billing_line_size(data) : 0;
    const size_t size = kerf_json_size(text) - skipped;
    if (size) add_content(self, (kerf_chat_part){.kind = KERF_CHAT_TEXT, .text = data + skipped, .text_size = size});
}

void kerf_chat_add_reasoning(kerf_chat_builder *self, const kerf_json *text) {
    add_part(self, (kerf_chat_part){
                       .kind = KERF_CHAT_REASONING, .text = kerf_json_text(text), .text_size = kerf_json_size(text)});
}

void kerf_chat_add_media(kerf_chat_builder *self, uint32_t kind, const char *name, const kerf_json *source) {
    if (kerf_json_is(source, KERF_JSON_OBJECT)) source = kerf_json_get(source, "url");
    self->doc->failed |= !name;
    add_content(self,
                (kerf_chat_part){
                    .kind = kind, .text = kerf_json_text(source), .text_size = kerf_json_size(source), .name = name});
}

static const kerf_json *take_string(kerf_chat_builder *self, kerf_buffer *text) {
    self->doc->failed |= text->failed;
    const kerf_json *string = kerf_json_new_scalar(self->doc, KERF_JSON_STRING, text->data, text->size);
    kerf_buffer_free(text);
    return string;
}

const kerf_json *kerf_chat_json_text(kerf_chat_builder *self, const kerf_json *value) {
    kerf_buffer text = {0};
    kerf_json_write(&text, value);
    return take_string(self, &text);
}

const kerf_json *kerf_chat_join_paragraphs(kerf_chat_builder *self, const kerf_json *first, const kerf_json *second) {
    if (!kerf_json_size(first) || !kerf_json_size(second)) return kerf_json_size(first) ? first : second;
    kerf_buffer text = {0};
    kerf_buffer_append(&text, kerf_json_text(first), kerf_json_size(first));
    kerf_buffer_puts(&text, "\n\n");
    kerf_buffer_append(&text, kerf_json_text(second), kerf_json_size(second));
    return take_string(self, &text);
}

void kerf_chat_add_call(kerf_chat_builder *self, const char *id, const char *name, const kerf_json *arguments) {
    if (arguments && !kerf_json_is(arguments, KERF_JSON_STRING)) arguments = kerf_chat_json_text(self, arguments);
    self->has_calls = true;
    add_part(self, (kerf_chat_part){.kind = KERF_CHAT_CALL,
                                    .text = kerf_json_text(arguments),
                                    .text_size = kerf_json_size(arguments),
                                    .name = name,
                                    .id = id});
}

void kerf_chat_add_custom_call(kerf_chat_builder *self, const char *id, const char *name, const kerf_json *input) {
    kerf_json *arguments = kerf_json_new_object(self->doc);
    kerf_json_put(self->doc, arguments, "input", input);
    kerf_chat_add_call(self, id, name, arguments);
}

void kerf_chat_add_tool(kerf_chat_builder *self, const char *name, const kerf_json *definition,
                        const kerf_json *description, const kerf_json *parameters) {
    kerf_json_doc *doc = self->doc;
    const kerf_json *strict = kerf_json_get(definition, "strict");
    kerf_json *tool = kerf_json_new_object(doc), *function = kerf_json_new_object(doc);
    kerf_json_put(doc, function, "name", kerf_json_new_string(doc, name));
    if (description) kerf_json_put(doc, function, "description", description);
    if (parameters) kerf_json_put(doc, function, "parameters", parameters);
    if (strict) kerf_json_put(doc, function, "strict", strict);
    kerf_json_put(doc, tool, "type", kerf_json_new_string(doc, "function"));
    kerf_json_put(doc, tool, "function", function);
    if (!self->tools) self->tools = kerf_json_new_array(doc);
    kerf_json_push(doc, self->tools, tool);
}

void kerf_chat_add_custom_tool(kerf_chat_builder *self, const char *name, const kerf_json *definition,
                               const kerf_json *description) {
    static const char schema[] = "{\"type\":\"object\",\"properties\":{\"input\":{\"type\":\"string\",\"description\":"
                                 "\"The tool's whole input, as plain text.\"}},\"required\":[\"input\"],"
                                 "\"additionalProperties\":false}";
    kerf_json_doc *doc = self->doc;
    /* Chat wraps the grammar in an object, and Responses does not. */
    const kerf_json *grammar = kerf_json_pointer(definition, "/format/definition");
    if (!grammar) grammar = kerf_json_pointer(definition, "/format/grammar/definition");
    if (grammar) {
        const kerf_json *heading = kerf_json_new_string(doc, "The input follows this grammar:");
        description = kerf_chat_join_paragraphs(self, description, kerf_chat_join_paragraphs(self, heading, grammar));
    }
    if (!self->custom_tools) {
        self->custom_tools = kerf_json_new_object(doc);
        doc->failed |= kerf_json_parse(&self->custom_schema, doc, schema, sizeof schema - 1, "", NULL) != KERF_OK;
    }
    kerf_chat_add_tool(self, name, NULL, description, self->custom_schema);
    kerf_json_put(doc, self->custom_tools, name, definition);
}

kerf_status kerf_chat_finish(kerf_chat_builder *self, const kerf_json *variables, kerf_error *err) {
    kerf_conversation *out = &self->conversation;
    const kerf_json *tools = kerf_json_count(self->tools) ? kerf_chat_json_text(self, self->tools) : NULL;
    if (variables) variables = kerf_chat_json_text(self, variables);
    out->size = sizeof *out;
    out->tools = kerf_json_text(tools), out->tools_size = kerf_json_size(tools);
    out->variables = kerf_json_text(variables), out->variables_size = kerf_json_size(variables);
    return kerf_json_doc_status(self->doc, err);
}
