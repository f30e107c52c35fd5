/* A post-processor: the tokens that go around one text, and around a pair of texts. */
#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"

static kerf_status add_item(kerf_template *out, int32_t id, bool is_second, kerf_error *err) {
    if (out->count == KERF_TEMPLATE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "adds more than the limit of %d tokens", KERF_TEMPLATE_LIMIT - 2);
    out->ids[out->count] = id;
    out->types[out->count++] = is_second;
    return KERF_OK;
}

static kerf_status read_id(int32_t *out, const kerf_tokenizer *tokenizer, const kerf_json *id, kerf_str name,
                           kerf_error *err) {
    *out = kerf_json_int32(id);
    if (kerf_json_is(id, KERF_JSON_INTEGER) && (uint32_t)*out < kerf_tokenizer_size(tokenizer)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "'%.*s' has an id outside the vocabulary", KERF_STR_SHOWN(name));
}

static kerf_status add_special(kerf_template *out, const kerf_tokenizer *tokenizer, const kerf_json *processor,
                               const kerf_json *token, kerf_error *err) {
    kerf_str name;
    const kerf_json *entry = NULL, *ids = NULL;
    KERF_TRY(kerf_field_text(&name, token, "id", err));
    KERF_TRY(kerf_field(&entry, kerf_json_get(processor, "special_tokens"), name.data, KERF_JSON_OBJECT, true, err));
    KERF_TRY(kerf_field(&ids, entry, "ids", KERF_JSON_ARRAY, true, err));
    for (size_t i = 0; i < kerf_json_count(ids); i++) {
        int32_t id = 0;
        KERF_TRY(read_id(&id, tokenizer, kerf_json_at(ids, i), name, err));
        KERF_TRY(add_item(out, id, kerf_json_is_true(kerf_json_get(token, "type_id")), err));
    }
    return KERF_OK;
}

/* `texts` is how many the template must hold, each once. */
static kerf_status read_template(kerf_template *out, const kerf_tokenizer *tokenizer, const kerf_json *processor,
                                 const char *key, uint32_t texts, kerf_error *err) {
    const kerf_json *items = NULL;
    KERF_TRY(kerf_field(&items, processor, key, KERF_JSON_ARRAY, true, err));
    uint32_t held[2] = {0};
    out->count = 0;
    for (size_t i = 0; i < kerf_json_count(items); i++) {
        const kerf_json *item = kerf_json_at(items, i), *text = kerf_json_get(item, "Sequence");
        if (!text) {
            KERF_TRY(add_special(out, tokenizer, processor, kerf_json_get(item, "SpecialToken"), err));
            continue;
        }
        const bool is_b = texts > 1 && kerf_str_is(kerf_json_str(kerf_json_get(text, "id")), "B");
        held[is_b]++;
        KERF_TRY(add_item(out, is_b ? KERF_SECOND_TEXT : KERF_FIRST_TEXT,
                          kerf_json_is_true(kerf_json_get(text, "type_id")), err));
    }
    if (held[0] == 1 && held[1] == texts - 1) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' must hold the text once", key);
}

static kerf_status read_templates(kerf_tokenizer *tokenizer, const kerf_json *json, kerf_error *err) {
    kerf_template single;
    KERF_TRY(read_template(&single, tokenizer, json, "single", 1, err));
    kerf_id_list *list = &tokenizer->before;
    for (uint32_t i = 0; i < single.count; i++)
        if (single.ids[i] == KERF_FIRST_TEXT)
            list = &tokenizer->after;
        else
            KERF_TRY(kerf_id_list_push(list, single.ids[i], err));
    /* Only a reranker needs the pair's template, and it says so if there is none. */
    if (read_template(&tokenizer->pair, tokenizer, json, "pair", 2, NULL) != KERF_OK) tokenizer->pair.count = 0;
    return KERF_OK;
}

kerf_status kerf_tokenizer_enclose(kerf_tokenizer *tokenizer, int32_t start, int32_t separator, bool has_types,
                                   kerf_error *err) {
    tokenizer->pair =
        has_types
            ? (kerf_template){5, {start, KERF_FIRST_TEXT, separator, KERF_SECOND_TEXT, separator}, {0, 0, 0, 1, 1}}
            : (kerf_template){6, {start, KERF_FIRST_TEXT, separator, separator, KERF_SECOND_TEXT, separator}, {0}};
    KERF_TRY(kerf_id_list_push(&tokenizer->before, start, err));
    return kerf_id_list_push(&tokenizer->after, separator, err);
}

static kerf_status add_processor(void *context, const char *type, const kerf_json *json, kerf_error *err) {
    kerf_tokenizer *tokenizer = context;
    if (strcmp(type, "ByteLevel") == 0) return KERF_OK; /* it changes only offsets */
    const bool is_template = strcmp(type, "TemplateProcessing") == 0, has_types = strcmp(type, "BertProcessing") == 0;
    if (!is_template && !has_types && strcmp(type, "RobertaProcessing") != 0) return kerf_fail_transform(err);
    if (tokenizer->before.count || tokenizer->after.count)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "a second template is not supported");
    if (is_template) return read_templates(tokenizer, json, err);
    int32_t start = 0, separator = 0;
    KERF_TRY(read_id(&start, tokenizer, kerf_json_pointer(json, "/cls/1"), kerf_str_of("cls"), err));
    KERF_TRY(read_id(&separator, tokenizer, kerf_json_pointer(json, "/sep/1"), kerf_str_of("sep"), err));
    return kerf_tokenizer_enclose(tokenizer, start, separator, has_types, err);
}

kerf_status kerf_tokenizer_read_post_processor(kerf_tokenizer *tokenizer, const kerf_json *json, kerf_error *err) {
    tokenizer->pair = (kerf_template){2, {KERF_FIRST_TEXT, KERF_SECOND_TEXT}, {0, 1}};
    return kerf_error_within(kerf_field_each_transform(json, "processors", add_processor, tokenizer, err),
                             "post_processor", err);
}
