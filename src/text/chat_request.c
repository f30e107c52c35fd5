#include "text/chat_request.h"

#include <string.h>

/* Templates build control tokens from these, as in '<|' + role + '|>', so they count as the template's own text. */
static const char *const standard_roles[] = {"system", "developer", "user", "assistant", "tool", "function"};

/* The first is the name that most templates read. */
static const char *const reasoning_fields[] = {"reasoning_content", "thinking", "reasoning"};

static kerf_status put(kerf_json_doc *doc, kerf_json *object, const char *key, const kerf_json *value,
                       kerf_error *err) {
    kerf_json_put(doc, object, key, value);
    return kerf_json_doc_status(doc, err);
}

/* A copy of an object, less its null members. */
static kerf_json *copy_members(kerf_json_doc *doc, const kerf_json *source) {
    kerf_json *copy = kerf_json_new_object(doc);
    KERF_JSON_EACH(member, source)
        if (member->value && (strcmp(member->key, "tool_calls") != 0))
            kerf_json_put(doc, copy, member->key, member->value);
    return copy;
}

static const kerf_json *trusted(kerf_json_doc *doc, const char *text) {
    kerf_json *string = kerf_json_new_string(doc, text);
    if (string) string->is_trusted = true;
    return string;
}

static kerf_status normalize_role(kerf_json_doc *doc, kerf_json *message, size_t index, const kerf_jinja *jinja,
                                  kerf_error *err) {
    const char *role = kerf_json_string(message, "role");
    if (!role) return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].role must be a string", index);
    if (!strcmp(role, "developer") && !kerf_jinja_has_literal(jinja, role)) role = "system";
    for (size_t i = 0; i < KERF_COUNT(standard_roles); i++)
        if (!strcmp(role, standard_roles[i])) return put(doc, message, "role", trusted(doc, role), err);
    if (*role && kerf_jinja_has_literal(jinja, role)) return KERF_OK;
    return kerf_fail(
        err, KERF_E_ARGUMENT,
        "messages[%zu].role must be system, developer, user, assistant, tool or a role that the chat template names",
        index);
}

static kerf_status append_part(kerf_buffer *text, const kerf_json *part, size_t index, size_t part_index,
                               kerf_error *err) {
    const char *type = kerf_json_string(part, "type");
    if (!type)
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content[%zu].type must be a string", index, part_index);
    if (strcmp(type, "text") != 0 && strcmp(type, "refusal") != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content[%zu].type is '%s', but only text is supported",
                         index, part_index, type);
    const kerf_json *piece = kerf_json_get(part, type);
    if (!kerf_json_is(piece, KERF_JSON_STRING))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content[%zu].%s must be a string", index, part_index,
                         type);
    kerf_buffer_append(text, kerf_json_text(piece), kerf_json_size(piece));
    return KERF_OK;
}

static kerf_status join_parts(kerf_json_doc *doc, kerf_json *message, const kerf_json *parts, size_t index,
                              kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_puts(&text, "");
    kerf_status status = KERF_OK;
    for (size_t i = 0; status == KERF_OK && i < kerf_json_count(parts); i++)
        status = append_part(&text, kerf_json_at(parts, i), index, i, err);
    if (status == KERF_OK)
        status = text.failed ? kerf_fail_memory(err)
                             : put(doc, message, "content",
                                   kerf_json_new_scalar(doc, KERF_JSON_STRING, text.data, text.size), err);
    kerf_buffer_free(&text);
    return status;
}

static kerf_status normalize_content(kerf_json_doc *doc, kerf_json *message, size_t index, kerf_call_form form,
                                     kerf_error *err) {
    const kerf_json *content = kerf_json_get(message, "content");
    const bool is_text = kerf_json_is(content, KERF_JSON_STRING);
    if (kerf_json_is(content, KERF_JSON_ARRAY)) return join_parts(doc, message, content, index, err);
    if (!is_text && (content || strcmp(kerf_json_string(message, "role"), "assistant") != 0))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content must be a string or an array of text parts",
                         index);
    if (is_text && kerf_json_size(content)) return KERF_OK;
    if (form.null_content && kerf_json_get(message, "tool_calls")) return put(doc, message, "content", NULL, err);
    return put(doc, message, "content", kerf_json_new_string(doc, ""), err);
}

/* Arguments that are absent or empty text are an empty object. */
static kerf_status normalize_arguments(kerf_json_doc *doc, kerf_json *function, kerf_call_form form, kerf_error *err) {
    const kerf_json *given = kerf_json_get(function, "arguments"), *arguments = NULL;
    const bool is_text = kerf_json_is(given, KERF_JSON_STRING);
    const size_t size = is_text ? kerf_json_size(given) : 0;
    if (!given || (is_text && !size))
        return put(doc, function, "arguments",
                   form.text_arguments ? kerf_json_new_string(doc, "{}") : kerf_json_new_object(doc), err);
    if (is_text) {
        const kerf_status status = kerf_json_parse(&arguments, doc, kerf_json_text(given), size, "arguments", err);
        if (status != KERF_OK) return status == KERF_E_MEMORY ? status : KERF_E_ARGUMENT;
    } else {
        arguments = given;
    }
    const bool is_object = kerf_json_is(arguments, KERF_JSON_OBJECT);
    if (is_object && !form.text_arguments) return put(doc, function, "arguments", arguments, err);
    if (!is_object) return kerf_fail(err, KERF_E_ARGUMENT, "arguments must be a JSON object");
    if (is_text) return KERF_OK;
    kerf_buffer text = {0};
    kerf_json_write(&text, given);
    doc->failed |= text.failed;
    const kerf_json *string = kerf_json_new_scalar(doc, KERF_JSON_STRING, text.data, text.size);
    kerf_buffer_free(&text);
    return put(doc, function, "arguments", string, err);
}

static kerf_status normalize_call(kerf_json_doc *doc, kerf_json *calls, const kerf_json *given, kerf_call_form form,
                                  kerf_error *err) {
    const kerf_json *given_function = kerf_json_get(given, "function");
    if (!kerf_json_string(given_function, "name")) return kerf_fail(err, KERF_E_ARGUMENT, "name must be a string");
    kerf_json *call = copy_members(doc, given);
    kerf_json_push(doc, calls, call);
    if (!kerf_json_get(call, "type")) KERF_TRY(put(doc, call, "type", kerf_json_new_string(doc, "function"), err));
    kerf_json *function = copy_members(doc, given_function);
    KERF_TRY(put(doc, call, "function", function, err));

    return normalize_arguments(doc, function, form, err);
}

static kerf_status normalize_calls(kerf_json_doc *doc, kerf_json *message, const kerf_json *given, size_t index,
                                   kerf_call_form form, kerf_error *err) {

    if (!given) return KERF_OK;
    if (!kerf_json_is(given, KERF_JSON_ARRAY))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].tool_calls must be an array", index);
    if (!kerf_json_count(given)) return KERF_OK;
    kerf_json *calls = kerf_json_new_array(doc);
    KERF_TRY(put(doc, message, "tool_calls", calls, err));
    for (size_t i = 0; i < kerf_json_count(given); i++) {
        kerf_error cause = {0};
        const kerf_status status = normalize_call(doc, calls, kerf_json_at(given, i), form, &cause);
        if (status != KERF_OK)
            return kerf_fail(err, status, "messages[%zu].tool_calls[%zu].function.%s", index, i, cause.message);
    }
    return KERF_OK;
}

/* Clients and templates each use one of several names for an assistant's reasoning. */
static kerf_status alias_reasoning(kerf_json_doc *doc, kerf_json *message, size_t index, kerf_error *err) {
    const kerf_json *reasoning = NULL;
    for (size_t i = 0; !reasoning && i < KERF_COUNT(reasoning_fields); i++) {
        reasoning = kerf_json_get(message, reasoning_fields[i]);
        if (reasoning && !kerf_json_is(reasoning, KERF_JSON_STRING))
            return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].%s must be a string", index, reasoning_fields[i]);
    }
    if (!reasoning) return KERF_OK;
    if (!kerf_json_get(message, "thinking")) KERF_TRY(put(doc, message, "thinking", reasoning, err));
    return put(doc, message, "reasoning_content", reasoning, err);
}

static kerf_status add_messages(kerf_json_doc *doc, kerf_json *variables, const kerf_json *request,
                                const kerf_jinja *jinja, kerf_call_form form, kerf_error *err) {
    const kerf_json *given = kerf_json_get(request, "messages");
    if (!kerf_json_is(given, KERF_JSON_ARRAY) || !kerf_json_count(given))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages must be an array of at least one message");

    kerf_json *messages = kerf_json_new_array(doc);
    KERF_TRY(put(doc, variables, "messages", messages, err));
    for (size_t i = 0; i < kerf_json_count(given); i++) {
        const kerf_json *source = kerf_json_at(given, i);
        if (!kerf_json_is(source, KERF_JSON_OBJECT))
            return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu] must be an object", i);
        kerf_json *message = copy_members(doc, source);
        kerf_json_push(doc, messages, message);
        KERF_TRY(kerf_json_doc_status(doc, err));
        KERF_TRY(normalize_role(doc, message, i, jinja, err));
        KERF_TRY(normalize_calls(doc, message, kerf_json_get(source, "tool_calls"), i, form, err));
        KERF_TRY(normalize_content(doc, message, i, form, err));
        KERF_TRY(alias_reasoning(doc, message, i, err));
    }
    return KERF_OK;
}

static kerf_status add_tools(kerf_json_doc *doc, kerf_json *variables, const kerf_json *request, kerf_error *err) {
    const kerf_json *tools = kerf_json_get(request, "tools");
    if (tools && !kerf_json_is(tools, KERF_JSON_ARRAY))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools must be an array");
    if (!tools || !kerf_json_count(tools)) return put(doc, variables, "tools", NULL, err);
    for (size_t i = 0; i < kerf_json_count(tools); i++)
        if (!kerf_json_is(kerf_json_at(tools, i), KERF_JSON_OBJECT))
            return kerf_fail(err, KERF_E_ARGUMENT, "tools[%zu] must be an object", i);
    return put(doc, variables, "tools", tools, err);
}

static kerf_status add_generation_prompt(kerf_json_doc *doc, kerf_json *variables, const kerf_json *request,
                                         kerf_error *err) {
    const kerf_json *given = kerf_json_get(request, "add_generation_prompt");
    if (given && !kerf_json_is(given, KERF_JSON_BOOLEAN))
        return kerf_fail(err, KERF_E_ARGUMENT, "add_generation_prompt must be true or false");
    return put(doc, variables, "add_generation_prompt", kerf_json_new_bool(doc, !given || kerf_json_is_true(given)),
               err);
}

static kerf_status add_kwargs(kerf_json_doc *doc, kerf_json *variables, const kerf_json *request, kerf_error *err) {
    const kerf_json *kwargs = kerf_json_get(request, "chat_template_kwargs");
    if (!kwargs) return KERF_OK;
    if (!kerf_json_is(kwargs, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_ARGUMENT, "chat_template_kwargs must be an object");
    KERF_JSON_EACH(member, kwargs) {
        if (kerf_json_find(variables, member->key))
            return kerf_fail(err, KERF_E_ARGUMENT, "chat_template_kwargs cannot set '%s'", member->key);
        KERF_TRY(put(doc, variables, member->key, member->value, err));
    }
    return KERF_OK;
}

/* Most templates that can think read only the switch, so an effort sets that too. The kwargs win over both. */
static kerf_status add_reasoning_effort(kerf_json_doc *doc, kerf_json *variables, const kerf_json *request,
                                        kerf_error *err) {
    const kerf_json *effort = kerf_json_get(request, "reasoning_effort");
    if (!effort) return KERF_OK;
    if (!kerf_json_is(effort, KERF_JSON_STRING))
        return kerf_fail(err, KERF_E_ARGUMENT, "reasoning_effort must be a string");
    if (!kerf_json_get(variables, "reasoning_effort")) KERF_TRY(put(doc, variables, "reasoning_effort", effort, err));
    if (kerf_json_get(variables, "enable_thinking")) return KERF_OK;
    return put(doc, variables, "enable_thinking", kerf_json_new_bool(doc, strcmp(kerf_json_text(effort), "none") != 0),
               err);
}

/* Other engines make another prompt of these, so they cannot pass unread. */
static kerf_status refuse_unread(const kerf_json *request, kerf_error *err) {
    static const char *const keys[] = {"continue_final_message", "chat_template", "documents"};
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        const kerf_json *value = kerf_json_get(request, keys[i]);
        if (kerf_json_count(value) > 0 || kerf_json_size(value) > 0 || kerf_json_is_true(value))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s is not supported in a chat that is only tokenized", keys[i]);
    }
    return KERF_OK;
}

static kerf_status add_all(kerf_json_doc *doc, kerf_json *variables, const kerf_json *request, const kerf_jinja *jinja,
                           kerf_call_form form, const kerf_json *tokens, kerf_error *err) {
    KERF_TRY(add_messages(doc, variables, request, jinja, form, err));
    KERF_TRY(refuse_unread(request, err));
    KERF_TRY(add_tools(doc, variables, request, err));
    KERF_TRY(add_generation_prompt(doc, variables, request, err));
    KERF_JSON_EACH(token, tokens) kerf_json_put(doc, variables, token->key, token->value);
    KERF_TRY(add_kwargs(doc, variables, request, err));
    KERF_TRY(add_reasoning_effort(doc, variables, request, err));
    return kerf_json_get(variables, "documents") ? KERF_OK : put(doc, variables, "documents", NULL, err);
}

kerf_status kerf_chat_variables(const kerf_json **out, kerf_json_doc *doc, const kerf_json *request,
                                const kerf_jinja *jinja, kerf_call_form form, const kerf_json *tokens,
                                kerf_error *err) {
    kerf_json *variables = kerf_json_new_object(doc);
    *out = variables;
    KERF_TRY(add_all(doc, variables, request, jinja, form, tokens, err));
    return kerf_json_doc_status(doc, err);
}
