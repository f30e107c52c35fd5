/* Writing as JSON the arguments that a model gave in another notation. */
#include <stdio.h>

#include "text/reply/splitter.h"

void kerf_arguments_put(kerf_splitter *s, const char *json) {
    kerf_split_emit(s, KERF_PART_ARGUMENTS, kerf_slice_of(json));
}

void kerf_arguments_put_escaped(kerf_splitter *s, kerf_slice text) {
    for (size_t i = 0; i < text.size; i++) {
        const char byte = text.data[i];
        char json[8] = {byte};
        if (byte == '"' || byte == '\\' || byte == '\n')
            snprintf(json, sizeof json, "\\%c", byte == '\n' ? 'n' : byte);
        else if ((uint8_t)byte < ' ')
            snprintf(json, sizeof json, "\\u%04x", byte);
        kerf_arguments_put(s, json);
    }
}

void kerf_arguments_put_string(kerf_splitter *s, kerf_slice text) {
    kerf_arguments_put(s, "\"");
    kerf_arguments_put_escaped(s, text);
    kerf_arguments_put(s, "\"");
}

kerf_slice kerf_trimmed(kerf_slice text) {
    while (text.size > 0 && kerf_is_blank(text.data[text.size - 1])) text.size--;
    while (text.size > 0 && kerf_is_blank(text.data[0])) text = kerf_slice_cut(text, 1, text.size);
    return text;
}

/* Templates print an earlier call's values as Python does, and models copy them. */
static kerf_slice from_python(kerf_slice text) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < KERF_COUNT(words); i++)
        if (kerf_slice_equal(text, kerf_slice_of(words[i][0]))) return kerf_slice_of(words[i][1]);
    return text;
}

bool kerf_arguments_put_json(kerf_splitter *s, kerf_slice text, unsigned types) {
    text = from_python(text);
    const kerf_json *value = NULL;
    kerf_json_doc doc = {0};
    const kerf_status status = kerf_json_parse_strict(&value, &doc, text.data, text.size, "", NULL);
    const unsigned type = status == KERF_OK ? kerf_type_of(value) : 0;
    s->failed |= status == KERF_E_MEMORY;
    const bool fits = type & types && (uint8_t)text.data[0] < 0x80; /* no byte-order mark */
    if (fits && type == KERF_TYPE_STRING)
        kerf_arguments_put_string(s, (kerf_slice){kerf_json_text(value), kerf_json_size(value)});
    else if (fits)
        kerf_split_emit(s, KERF_PART_ARGUMENTS, text);
    kerf_json_doc_free(&doc);
    return fits;
}
