/* Arguments in tags. A value is bare text between two line breaks, so only the tool's schema can say what type it has.
 */
#include "text/reply/splitter.h"

enum { REFERENCE_WORK_LIMIT = 1024 };

static unsigned types_of_key(const kerf_splitter *s, const char *key) {
    const kerf_tool *tool = kerf_shape_tool(s->shape, kerf_slice_in(&s->name).data);
    if (!tool) return KERF_TYPE_ANY;
    long budget = REFERENCE_WORK_LIMIT;
    const kerf_json *object = kerf_schema_follow(tool->parameters, tool->parameters, &budget);
    const kerf_json *schema = kerf_json_get(kerf_json_get(object, "properties"), key);
    return kerf_schema_types(tool->parameters, schema ? schema : kerf_json_get(object, "additionalProperties"));
}

void kerf_tags_begin_value(kerf_splitter *s) {
    kerf_call_progress *call = &s->call;
    kerf_arguments_put(s, call->wrote_arguments ? ", " : "{");
    kerf_arguments_put_string(s, kerf_slice_in(&s->word));
    call->value_types = types_of_key(s, kerf_slice_in(&s->word).data);
    kerf_arguments_put(s, call->value_types == KERF_TYPE_STRING ? ": \"" : ": ");
    call->wrote_arguments = true;
    call->value_begun = false;
    kerf_buffer_clear(&s->word);
    s->state = KERF_IN_VALUE;
}

/* What can only be a string is given as it comes, but for a line break that may be its last. */
void kerf_tags_read_value(kerf_splitter *s, char byte) {
    const bool is_first = !s->call.value_begun, streams = s->call.value_types == KERF_TYPE_STRING;
    s->call.value_begun = true;
    if (streams) {
        kerf_arguments_put_escaped(s, kerf_slice_in(&s->word));
        kerf_buffer_clear(&s->word);
    }
    if (streams && byte != '\n')
        kerf_arguments_put_escaped(s, (kerf_slice){&byte, 1});
    else if (!is_first || byte != '\n')
        kerf_buffer_append(&s->word, &byte, 1);
}

/* What a bare value may be besides text: any JSON but a string, unless the schema allows text and only some types. */
static unsigned bare_types(unsigned allowed) {
    return (allowed & KERF_TYPE_STRING ? allowed : KERF_TYPE_ANY) & ~KERF_TYPE_STRING;
}

void kerf_tags_end_value(kerf_splitter *s) {
    kerf_slice text = kerf_slice_in(&s->word);
    text.size -= text.size > 0 && text.data[text.size - 1] == '\n';
    if (s->call.value_types == KERF_TYPE_STRING)
        kerf_arguments_put(s, "\"");
    else if (!kerf_arguments_put_json(s, kerf_trimmed(text), bare_types(s->call.value_types)))
        kerf_arguments_put_string(s, text);
    s->state = KERF_BETWEEN_TAGS;
}
