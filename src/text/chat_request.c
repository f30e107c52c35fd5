#include "text/chat_request.h"

#include <string.h>

/* Templates build control tokens from these, as in '<|' + role + '|>', so they count as the template's own text. */
static const char *const standard_roles[] = {"system", "developer", "user", "assistant", "tool", "function"};

/* The first is the name that most templates read. */
static const char *const reasoning_fields[] = {"reasoning_content", "thinking", "reasoning"};

/* Takes over `value`, for which NULL means that memory ran out. */
static kerf_status put(json_object *object, const char *key, json_object *value, kerf_error *err) {
    if (value && json_object_object_add(object, key, value) == 0) return KERF_OK;
    json_object_put(value);
    return kerf_fail_memory(err);
}

static kerf_status put_null(json_object *object, const char *key, kerf_error *err) {
    return json_object_object_add(object, key, NULL) == 0 ? KERF_OK : kerf_fail_memory(err);
}

/* Fills the empty object `copy` from `source`, less its null members. */
static kerf_status copy_members(json_object *copy, json_object *source, kerf_error *err) {
    json_object_object_foreach(source, key, member) {
        if (member) KERF_TRY(put(copy, key, json_object_get(member), err));
    }
    return KERF_OK;
}

static kerf_status append_copy(json_object **copy, json_object *array, json_object *source, kerf_error *err) {
    *copy = json_object_new_object();
    if (*copy && json_object_array_add(array, *copy) == 0) return copy_members(*copy, source, err);
    json_object_put(*copy);
    return kerf_fail_memory(err);
}

static kerf_status put_array(json_object **array, json_object *object, const char *key, kerf_error *err) {
    *array = json_object_new_array();
    return put(object, key, *array, err);
}

static kerf_status normalize_role(json_object *message, size_t index, const kerf_jinja *jinja, kerf_error *err) {
    const char *role = kerf_json_string(message, "role");
    if (!role) return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].role must be a string", index);
    if (!strcmp(role, "developer") && !kerf_jinja_has_literal(jinja, role)) role = "system";
    for (size_t i = 0; i < KERF_COUNT(standard_roles); i++)
        if (!strcmp(role, standard_roles[i])) return put(message, "role", kerf_jinja_trusted(role, strlen(role)), err);
    if (*role && kerf_jinja_has_literal(jinja, role)) return KERF_OK;
    return kerf_fail(
        err, KERF_E_ARGUMENT,
        "messages[%zu].role must be system, developer, user, assistant, tool or a role that the chat template names",
        index);
}

static kerf_status append_part(kerf_buffer *text, json_object *part, size_t index, size_t part_index, kerf_error *err) {
    const char *type = kerf_json_string(part, "type");
    if (!type)
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content[%zu].type must be a string", index, part_index);
    if (strcmp(type, "text") != 0 && strcmp(type, "refusal") != 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content[%zu].type is '%s', but only text is supported",
                         index, part_index, type);
    json_object *piece = kerf_json_get(part, type);
    if (!json_object_is_type(piece, json_type_string))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content[%zu].%s must be a string", index, part_index,
                         type);
    kerf_buffer_append(text, json_object_get_string(piece), (size_t)json_object_get_string_len(piece));
    return KERF_OK;
}

static kerf_status join_parts(json_object *message, json_object *parts, size_t index, kerf_error *err) {
    kerf_buffer text = {0};
    kerf_buffer_puts(&text, "");
    kerf_status status = KERF_OK;
    for (size_t i = 0; status == KERF_OK && i < json_object_array_length(parts); i++)
        status = append_part(&text, json_object_array_get_idx(parts, i), index, i, err);
    if (status == KERF_OK)
        status =
            put(message, "content", text.failed ? NULL : json_object_new_string_len(text.data, (int)text.size), err);
    kerf_buffer_free(&text);
    return status;
}

static kerf_status normalize_content(json_object *message, size_t index, kerf_call_form form, kerf_error *err) {
    json_object *content = kerf_json_get(message, "content");
    const bool is_text = json_object_is_type(content, json_type_string);
    if (json_object_is_type(content, json_type_array)) return join_parts(message, content, index, err);
    if (!is_text && (content || strcmp(kerf_json_string(message, "role"), "assistant") != 0))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].content must be a string or an array of text parts",
                         index);
    if (is_text && json_object_get_string_len(content)) return KERF_OK;
    if (form.null_content && kerf_json_get(message, "tool_calls")) return put_null(message, "content", err);
    return put(message, "content", json_object_new_string(""), err);
}

/* Arguments that are absent or empty text are an empty object. */
static kerf_status normalize_arguments(json_object *function, kerf_call_form form, kerf_error *err) {
    json_object *given = kerf_json_get(function, "arguments"), *arguments = NULL;
    const bool is_text = json_object_is_type(given, json_type_string);
    const size_t size = is_text ? (size_t)json_object_get_string_len(given) : 0;
    if (!given || (is_text && !size))
        return put(function, "arguments", form.text_arguments ? json_object_new_string("{}") : json_object_new_object(),
                   err);
    if (is_text) {
        const kerf_status status = kerf_json_parse(&arguments, json_object_get_string(given), size, "arguments", err);
        if (status != KERF_OK) return status == KERF_E_MEMORY ? status : KERF_E_ARGUMENT;
    } else {
        arguments = json_object_get(given);
    }
    const bool is_object = json_object_is_type(arguments, json_type_object);
    if (is_object && !form.text_arguments) return put(function, "arguments", arguments, err);
    json_object_put(arguments);
    if (!is_object) return kerf_fail(err, KERF_E_ARGUMENT, "arguments must be a JSON object");
    if (is_text) return KERF_OK;
    const char *text = json_object_to_json_string_ext(given, JSON_C_TO_STRING_NOSLASHESCAPE);
    return put(function, "arguments", text ? json_object_new_string(text) : NULL, err);
}

static kerf_status normalize_call(json_object *calls, json_object *given, kerf_call_form form, kerf_error *err) {
    json_object *given_function = kerf_json_get(given, "function"), *call = NULL;
    if (!kerf_json_string(given_function, "name")) return kerf_fail(err, KERF_E_ARGUMENT, "name must be a string");
    KERF_TRY(append_copy(&call, calls, given, err));
    if (!kerf_json_get(call, "type")) KERF_TRY(put(call, "type", json_object_new_string("function"), err));
    json_object *function = json_object_new_object();
    KERF_TRY(put(call, "function", function, err));
    KERF_TRY(copy_members(function, given_function, err));
    return normalize_arguments(function, form, err);
}

/* `given` stays alive, since the request holds it too. */
static kerf_status normalize_calls(json_object *message, size_t index, kerf_call_form form, kerf_error *err) {
    json_object *given = kerf_json_get(message, "tool_calls"), *calls = NULL;
    if (!given) return KERF_OK;
    if (!json_object_is_type(given, json_type_array))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].tool_calls must be an array", index);
    if (!json_object_array_length(given)) {
        json_object_object_del(message, "tool_calls");
        return KERF_OK;
    }
    KERF_TRY(put_array(&calls, message, "tool_calls", err));
    for (size_t i = 0; i < json_object_array_length(given); i++) {
        kerf_error cause = {0};
        const kerf_status status = normalize_call(calls, json_object_array_get_idx(given, i), form, &cause);
        if (status != KERF_OK)
            return kerf_fail(err, status, "messages[%zu].tool_calls[%zu].function.%s", index, i, cause.message);
    }
    return KERF_OK;
}

/* Clients and templates each use one of several names for an assistant's reasoning. */
static kerf_status alias_reasoning(json_object *message, size_t index, kerf_error *err) {
    json_object *reasoning = NULL;
    for (size_t i = 0; !reasoning && i < KERF_COUNT(reasoning_fields); i++) {
        reasoning = kerf_json_get(message, reasoning_fields[i]);
        if (reasoning && !json_object_is_type(reasoning, json_type_string))
            return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu].%s must be a string", index, reasoning_fields[i]);
    }
    if (!reasoning) return KERF_OK;
    if (!kerf_json_get(message, "thinking")) KERF_TRY(put(message, "thinking", json_object_get(reasoning), err));
    return put(message, "reasoning_content", json_object_get(reasoning), err);
}

/* Arguments come as text, and all of them together have the limits of one JSON text. Other faults are left to
   normalize_calls, which says where they are. */
static kerf_status count_arguments(const json_object *messages, kerf_error *err) {
    kerf_json_tally tally = {0};
    for (size_t m = 0; m < json_object_array_length(messages); m++) {
        const json_object *calls = kerf_json_get(json_object_array_get_idx(messages, m), "tool_calls");
        for (size_t i = 0; json_object_is_type(calls, json_type_array) && i < json_object_array_length(calls); i++) {
            const json_object *function = kerf_json_get(json_object_array_get_idx(calls, i), "function");
            json_object *text = kerf_json_get(function, "arguments");
            const size_t size = (size_t)json_object_get_string_len(text);
            if (size) kerf_json_count(&tally, json_object_get_string(text), size, "", NULL);
        }
    }
    const kerf_status status = kerf_json_check_tally(&tally, err);
    if (status != KERF_OK) kerf_error_prefix(err, "the arguments of the tool calls");
    return status;
}

static kerf_status add_messages(json_object *variables, json_object *request, const kerf_jinja *jinja,
                                kerf_call_form form, kerf_error *err) {
    json_object *given = kerf_json_get(request, "messages"), *messages = NULL;
    if (!json_object_is_type(given, json_type_array) || !json_object_array_length(given))
        return kerf_fail(err, KERF_E_ARGUMENT, "messages must be an array of at least one message");
    KERF_TRY(count_arguments(given, err));
    KERF_TRY(put_array(&messages, variables, "messages", err));
    for (size_t i = 0; i < json_object_array_length(given); i++) {
        json_object *source = json_object_array_get_idx(given, i), *message = NULL;
        if (!json_object_is_type(source, json_type_object))
            return kerf_fail(err, KERF_E_ARGUMENT, "messages[%zu] must be an object", i);
        KERF_TRY(append_copy(&message, messages, source, err));
        KERF_TRY(normalize_role(message, i, jinja, err));
        KERF_TRY(normalize_calls(message, i, form, err));
        KERF_TRY(normalize_content(message, i, form, err));
        KERF_TRY(alias_reasoning(message, i, err));
    }
    return KERF_OK;
}

static kerf_status add_tools(json_object *variables, json_object *request, kerf_error *err) {
    json_object *tools = kerf_json_get(request, "tools");
    if (tools && !json_object_is_type(tools, json_type_array))
        return kerf_fail(err, KERF_E_ARGUMENT, "tools must be an array");
    if (!tools || !json_object_array_length(tools)) return put_null(variables, "tools", err);
    for (size_t i = 0; i < json_object_array_length(tools); i++)
        if (!json_object_is_type(json_object_array_get_idx(tools, i), json_type_object))
            return kerf_fail(err, KERF_E_ARGUMENT, "tools[%zu] must be an object", i);
    return put(variables, "tools", json_object_get(tools), err);
}

static kerf_status add_generation_prompt(json_object *variables, json_object *request, kerf_error *err) {
    json_object *given = kerf_json_get(request, "add_generation_prompt");
    if (given && !json_object_is_type(given, json_type_boolean))
        return kerf_fail(err, KERF_E_ARGUMENT, "add_generation_prompt must be true or false");
    return put(variables, "add_generation_prompt", json_object_new_boolean(!given || json_object_get_boolean(given)),
               err);
}

/* Each text is copied, because threads share `tokens` and json-c's reference counts are not atomic. */
static kerf_status add_tokens(json_object *variables, json_object *tokens, kerf_error *err) {
    json_object_object_foreach(tokens, name, text) {
        KERF_TRY(put(variables, name,
                     kerf_jinja_trusted(json_object_get_string(text), (size_t)json_object_get_string_len(text)), err));
    }
    return KERF_OK;
}

static kerf_status add_kwargs(json_object *variables, json_object *request, kerf_error *err) {
    json_object *kwargs = kerf_json_get(request, "chat_template_kwargs");
    if (!kwargs) return KERF_OK;
    if (!json_object_is_type(kwargs, json_type_object))
        return kerf_fail(err, KERF_E_ARGUMENT, "chat_template_kwargs must be an object");
    json_object_object_foreach(kwargs, key, value) {
        if (json_object_object_get_ex(variables, key, NULL))
            return kerf_fail(err, KERF_E_ARGUMENT, "chat_template_kwargs cannot set '%s'", key);
        KERF_TRY(value ? put(variables, key, json_object_get(value), err) : put_null(variables, key, err));
    }
    return KERF_OK;
}

/* Most templates that can think read only the switch, so an effort sets that too. The kwargs win over both. */
static kerf_status add_reasoning_effort(json_object *variables, json_object *request, kerf_error *err) {
    json_object *effort = kerf_json_get(request, "reasoning_effort");
    if (!effort) return KERF_OK;
    if (!json_object_is_type(effort, json_type_string))
        return kerf_fail(err, KERF_E_ARGUMENT, "reasoning_effort must be a string");
    if (!kerf_json_get(variables, "reasoning_effort"))
        KERF_TRY(put(variables, "reasoning_effort", json_object_get(effort), err));
    if (kerf_json_get(variables, "enable_thinking")) return KERF_OK;
    return put(variables, "enable_thinking",
               json_object_new_boolean(strcmp(json_object_get_string(effort), "none") != 0), err);
}

/* Other engines make another prompt of these, so they cannot pass unread. */
static kerf_status refuse_unread(json_object *request, kerf_error *err) {
    static const char *const keys[] = {"continue_final_message", "chat_template", "documents"};
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        json_object *value = kerf_json_get(request, keys[i]);
        if (json_object_is_type(value, json_type_array) ? json_object_array_length(value) > 0
                                                        : json_object_get_boolean(value))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "%s is not supported in a chat that is only tokenized", keys[i]);
    }
    return KERF_OK;
}

static kerf_status add_all(json_object *variables, json_object *request, const kerf_jinja *jinja, kerf_call_form form,
                           json_object *tokens, kerf_error *err) {
    KERF_TRY(add_messages(variables, request, jinja, form, err));
    KERF_TRY(refuse_unread(request, err));
    KERF_TRY(add_tools(variables, request, err));
    KERF_TRY(add_generation_prompt(variables, request, err));
    KERF_TRY(add_tokens(variables, tokens, err));
    KERF_TRY(add_kwargs(variables, request, err));
    KERF_TRY(add_reasoning_effort(variables, request, err));
    return kerf_json_get(variables, "documents") ? KERF_OK : put_null(variables, "documents", err);
}

kerf_status kerf_chat_variables(json_object **out, json_object *request, const kerf_jinja *jinja, kerf_call_form form,
                                json_object *tokens, kerf_error *err) {
    *out = json_object_new_object();
    if (!*out) return kerf_fail_memory(err);
    const kerf_status status = add_all(*out, request, jinja, form, tokens, err);
    if (status == KERF_OK) return status;
    json_object_put(*out);
    *out = NULL;
    return status;
}
