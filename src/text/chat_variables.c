/* The variables that a template sees. */
#include <string.h>
#include <time.h>

#include "base/chat_builder.h"
#include "text/chat_form.h"

const char *const kerf_efforts[KERF_EFFORT_COUNT] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

/* Templates that walk a tool's schema fail on what they did not foresee. These forms are tried in turn. */
typedef enum {
    TOOLS_AS_GIVEN,
    TOOLS_COMPLETED, /* with a description, and with parameters that have properties */
    SCHEMAS_AS_TEXT, /* in the descriptions */
    TOOL_REWRITE_COUNT,
} tool_rewrite;

static kerf_status parse_tools(const kerf_json **out, kerf_json_doc *doc, const kerf_conversation *conversation,
                               kerf_error *err) {
    if (!conversation->tools_size) return KERF_OK;
    const kerf_json *tools = NULL;
    KERF_TRY(kerf_json_parse(&tools, doc, conversation->tools, conversation->tools_size, "tools", err));
    if (!kerf_json_is(tools, KERF_JSON_ARRAY)) return kerf_fail(err, KERF_E_ARGUMENT, "tools must be an array");
    for (size_t i = 0; i < kerf_json_count(tools); i++)
        if (!kerf_json_is(kerf_json_at(tools, i), KERF_JSON_OBJECT))
            return kerf_fail(err, KERF_E_ARGUMENT, "tools[%zu] must be an object", i);
    *out = kerf_json_count(tools) ? tools : NULL;
    return KERF_OK;
}

static void put_if_absent(kerf_json_doc *doc, kerf_json *object, const char *key, const kerf_json *value) {
    if (!kerf_json_get(object, key)) kerf_json_put(doc, object, key, value);
}

static const kerf_json *rewrite_tools(kerf_json_doc *doc, const kerf_json *tools, tool_rewrite how) {
    kerf_chat_builder builder = {.doc = doc};
    for (size_t i = 0; i < kerf_json_count(tools); i++) {
        const kerf_json *tool = kerf_json_at(tools, i), *wrapped = kerf_json_get(tool, "function");
        const kerf_json *function = wrapped ? wrapped : tool, *schema = kerf_json_get(function, "parameters");
        const kerf_json *description = kerf_json_get(function, "description");
        if (how == SCHEMAS_AS_TEXT && schema) {
            description = kerf_chat_join_paragraphs(&builder, description,
                                                    kerf_json_new_string(doc, "Its arguments fit this JSON Schema:"));
            description = kerf_chat_join_paragraphs(&builder, description, kerf_chat_json_text(&builder, schema));
        }
        kerf_json *parameters = kerf_json_without(doc, how == SCHEMAS_AS_TEXT ? NULL : schema, NULL);
        put_if_absent(doc, parameters, "type", kerf_json_new_string(doc, "object"));
        put_if_absent(doc, parameters, "properties", kerf_json_new_object(doc));
        put_if_absent(doc, parameters, "required", kerf_json_new_array(doc));
        kerf_chat_add_tool(&builder, kerf_json_text(kerf_json_get(function, "name")), function,
                           description ? description : kerf_json_new_string(doc, ""), parameters);
    }
    return builder.tools;
}

static kerf_status add_kwargs(kerf_json_doc *doc, kerf_json *variables, const kerf_conversation *conversation,
                              kerf_error *err) {
    if (!conversation->variables_size) return KERF_OK;
    const kerf_json *kwargs = NULL;
    KERF_TRY(kerf_json_parse(&kwargs, doc, conversation->variables, conversation->variables_size,
                             "chat_template_kwargs", err));
    if (!kerf_json_is(kwargs, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_ARGUMENT, "chat_template_kwargs must be an object");
    KERF_JSON_EACH(member, kwargs) {
        if (kerf_json_find(variables, member->key))
            return kerf_fail(err, KERF_E_ARGUMENT, "chat_template_kwargs cannot set '%s'", member->key);
        kerf_json_put(doc, variables, member->key, member->value);
    }
    return KERF_OK;
}

/* The nearest effort that the template accepts, the higher on a tie, or NULL. Only "none" itself gives "none". */
static const char *nearest_effort(const char *effort, uint32_t refused) {
    size_t level = 0;
    while (level < KERF_EFFORT_COUNT && strcmp(effort, kerf_efforts[level]) != 0) level++;
    if (level == KERF_EFFORT_COUNT) return effort;
    for (size_t gap = 0; gap < KERF_EFFORT_COUNT; gap++) {
        if (level + gap < KERF_EFFORT_COUNT && !(refused >> (level + gap) & 1)) return kerf_efforts[level + gap];
        if (level > gap && !(refused >> (level - gap) & 1)) return kerf_efforts[level - gap];
    }
    return NULL;
}

/* Most templates that can think read only `enable_thinking`, so an effort sets that too. The kwargs win over both. */
static void add_thinking(kerf_json_doc *doc, kerf_json *variables, const kerf_chat_form *form,
                         const kerf_conversation *conversation) {
    const char *effort = conversation->reasoning_effort;
    /* Some templates open the turn inside a thinking block, where continued words would be taken for reasoning. */
    if (!effort && conversation->flags & KERF_CHAT_CONTINUE) effort = kerf_efforts[0];
    const char *level = effort ? nearest_effort(effort, form->refused_efforts) : NULL;
    const bool is_off =
        effort ? !strcmp(effort, kerf_efforts[0])
               : conversation->flags & KERF_CHAT_NO_THINKING && !kerf_json_get(variables, "reasoning_effort");
    if (level) put_if_absent(doc, variables, "reasoning_effort", kerf_json_new_string(doc, level));
    if (effort || is_off) put_if_absent(doc, variables, "enable_thinking", kerf_json_new_bool(doc, !is_off));
}

/* FireFunction's template takes its tools, as text, and the date in variables of its own. */
static void add_function_variables(kerf_json_doc *doc, kerf_json *variables, int64_t now) {
    char date[32] = "";
    struct tm fields;
    if (gmtime_r(&(time_t){now}, &fields)) strftime(date, sizeof date, "%Y-%m-%d", &fields);
    put_if_absent(doc, variables, "functions", kerf_json_new_string(doc, "[]"));
    put_if_absent(doc, variables, "datetime", kerf_json_new_string(doc, date));
}

static kerf_status add_variables(kerf_json_doc *doc, kerf_json *variables, const kerf_chat_form *form,
                                 const kerf_conversation *conversation, tool_rewrite how, int64_t now,
                                 kerf_error *err) {
    const kerf_json *tools = NULL, *messages = NULL;
    KERF_TRY(parse_tools(&tools, doc, conversation, err));
    KERF_TRY(kerf_chat_turns(&messages, doc, conversation, tools, form, err));
    if (form->needs & KERF_NEEDS_TOOLS_AS_TEXT) tools = NULL;
    if (how != TOOLS_AS_GIVEN) tools = rewrite_tools(doc, tools, how);
    if (!tools && form->needs & KERF_NEEDS_TOOLS_LIST) tools = kerf_json_new_array(doc);
    kerf_json_put(doc, variables, "messages", messages);
    kerf_json_put(doc, variables, "tools", tools);
    kerf_json_put(doc, variables, "add_generation_prompt", kerf_json_new_bool(doc, kerf_opens_turn(conversation)));
    /* A tokenizer's files may give a token any name, which must not displace those three. */
    KERF_JSON_EACH(token, form->tokens)
        if (!kerf_json_find(variables, token->key)) kerf_json_put(doc, variables, token->key, token->value);
    KERF_TRY(add_kwargs(doc, variables, conversation, err));
    add_thinking(doc, variables, form, conversation);
    /* SmolLM3's first template takes tools in one of two variables, by the form of call that it asks for. */
    if (tools && !kerf_json_get(variables, "python_tools")) put_if_absent(doc, variables, "xml_tools", tools);
    if (form->needs & KERF_NEEDS_TOOLS_LIST) add_function_variables(doc, variables, now);
    put_if_absent(doc, variables, "documents", NULL);
    return kerf_json_doc_status(doc, err);
}

static kerf_status render(kerf_prompt *out, const kerf_chat_form *form, const kerf_conversation *conversation,
                          tool_rewrite how, int64_t now, uint64_t *steps, kerf_error *err) {
    kerf_json_doc doc = {0};
    kerf_json *variables = kerf_json_new_object(&doc);
    kerf_status status = add_variables(&doc, variables, form, conversation, how, now, err);
    if (status == KERF_OK) status = kerf_jinja_render(out, form->jinja, variables, now, steps, err);
    kerf_json_doc_free(&doc);
    return status;
}

kerf_status kerf_form_render(kerf_prompt *out, const kerf_chat_form *form, const kerf_conversation *conversation,
                             int64_t now, uint64_t *steps, kerf_error *err) {
    *out = (kerf_prompt){0};
    const kerf_status status = render(out, form, conversation, TOOLS_AS_GIVEN, now, steps, err);
    const bool may_be_tools = status == KERF_E_TEMPLATE || status == KERF_E_LIMIT; /* such as an endless recursion */
    if (!may_be_tools || !conversation->tools_size || form->needs & KERF_NEEDS_TOOLS_AS_TEXT) return status;
    for (tool_rewrite how = TOOLS_COMPLETED; how < TOOL_REWRITE_COUNT; how++) {
        const kerf_status again = render(out, form, conversation, how, now, steps, NULL);
        if (again == KERF_OK) return KERF_OK;
        if (again == KERF_E_MEMORY) return kerf_fail_memory(err);
    }
    return status;
}
