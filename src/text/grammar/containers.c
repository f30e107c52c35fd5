/* Schemas of arrays and objects. */
#include "text/grammar/compiler.h"

static kerf_subject any_type(const kerf_json *schema, kerf_spelling spelling) {
    return (kerf_subject){.schema = schema, .types = KERF_TYPE_ANY, .spelling = spelling};
}

/* The byte, and then white space. */
static kerf_spot punctuation(kerf_grammar *g, uint8_t byte, kerf_spot next) {
    return kerf_grammar_range(g, byte, byte, kerf_grammar_blank(g, next), KERF_DEAD);
}

/* From one item on, where the array's rule holds their count. */
static kerf_spot compile_items(kerf_compiler *c, const kerf_json *schema, uint32_t least, uint32_t most,
                               kerf_spot close) {
    kerf_grammar *g = c->g;
    const kerf_spot after = kerf_grammar_label(g);
    const kerf_spot item = kerf_compile_child(c, any_type(schema, KERF_AS_JSON), "items", NULL, after);
    const kerf_spot more = kerf_grammar_again(g, least, most, punctuation(g, ',', item));
    kerf_grammar_bind(g, after,
                      kerf_grammar_either(g, more, kerf_grammar_enough(g, least, kerf_grammar_blank(g, close))));
    return kerf_grammar_again(g, least, most, item);
}

kerf_spot kerf_compile_array(kerf_compiler *c, kerf_subject subject, kerf_spot next) {
    kerf_grammar *g = c->g;
    const uint32_t least = kerf_compiler_count(subject.schema, "minItems", 0);
    const uint32_t most = kerf_compiler_count(subject.schema, "maxItems", KERF_UNBOUNDED);
    if (least > most) return KERF_DEAD;
    const kerf_json *prefix = kerf_json_get(subject.schema, "prefixItems");
    const uint32_t fixed = prefix ? (uint32_t)KERF_MIN(kerf_json_count(prefix), most) : 0;
    const kerf_spot close = kerf_grammar_range(g, ']', ']', KERF_RETURN, KERF_DEAD);
    kerf_spot item = KERF_DEAD;
    if (fixed < most)
        item = compile_items(c, kerf_json_get(subject.schema, "items"), least - KERF_MIN(least, fixed),
                             most == KERF_UNBOUNDED ? most : most - fixed, close);
    for (uint32_t i = fixed; i-- > 0;) {
        const kerf_spot after = kerf_grammar_either(g, punctuation(g, ',', item),
                                                    i + 1 >= least ? kerf_grammar_blank(g, close) : KERF_DEAD);
        item = kerf_compile_element(c, any_type(prefix, KERF_AS_JSON), "prefixItems", i, after);
    }
    return kerf_grammar_call(g, punctuation(g, '[', kerf_grammar_either(g, item, least == 0 ? close : KERF_DEAD)),
                             next);
}

typedef struct {
    const char *key;
    const kerf_json *schema;
    bool declared, required;
} member;

typedef struct {
    member *items; /* in the order in which they are written */
    size_t count;
    const kerf_json *others; /* additionalProperties */
} members;

static bool has_constants(const kerf_compiler *c, const kerf_json *schema) {
    const kerf_json *first = NULL;
    return kerf_keywords_constant(&first, kerf_schema_follow(c->source->root, schema, c->source->budget), 0);
}

/* The properties, and then the required keys that are not among them.  */
static void list_members(members *out, const kerf_compiler *c, kerf_subject subject, const kerf_json *required) {
    const kerf_json *properties = kerf_json_get(subject.schema, "properties");
    if (properties) {
        KERF_JSON_EACH(pair, properties) {
            const bool is_tag = subject.is_branch && has_constants(c, pair->value);
            out->items[out->count++] =
                (member){pair->key, pair->value, true, is_tag || kerf_json_get(required, pair->key)};
        }
    }
    KERF_JSON_EACH(pair, required) {
        if (!kerf_json_find(properties, pair->key))
            out->items[out->count++] = (member){kerf_json_text(pair->value), out->others, false, true};
    }
}

static bool read_members(members *out, kerf_compiler *c, kerf_subject subject) {
    const kerf_json *properties = kerf_json_get(subject.schema, "properties"),
                    *keys = kerf_json_get(subject.schema, "required");
    const size_t key_count = keys ? kerf_json_count(keys) : 0;
    const size_t most = key_count + (properties ? kerf_json_count(properties) : 0);

    *out = (members){kerf_compiler_alloc(c, most, sizeof *out->items), 0,
                     kerf_json_get(subject.schema, "additionalProperties")};
    kerf_json_doc doc = {0};
    kerf_json *required = kerf_json_new_object(&doc);
    for (size_t i = 0; i < key_count && c->g->error.status == KERF_OK; i++) {
        const kerf_json *key = kerf_json_at(keys, i);
        if (!kerf_json_is(key, KERF_JSON_STRING))
            kerf_compiler_fail(c, KERF_E_FORMAT, "'required' must be a list of strings");
        else
            kerf_json_put(&doc, required, kerf_json_text(key), key);
    }
    if (doc.failed) kerf_compiler_fail(c, KERF_E_MEMORY, "out of memory");
    if (out->items && c->g->error.status == KERF_OK) list_members(out, c, subject, required);
    kerf_json_doc_free(&doc);
    for (size_t i = 0; i < out->count; i++)
        if (strlen(out->items[i].key) > KERF_SCHEMA_KEY_LIMIT)
            kerf_compiler_fail(c, KERF_E_LIMIT, "a key is longer than the limit of %d bytes", KERF_SCHEMA_KEY_LIMIT);
    return c->g->error.status == KERF_OK;
}

static kerf_spot compile_value(kerf_compiler *c, const member *m, kerf_spelling spelling, kerf_spot next) {
    const kerf_subject value = any_type(m->schema, spelling);
    return m->declared ? kerf_compile_child(c, value, "properties", m->key, next)
                       : kerf_compile_shared(c, value, "additionalProperties", next);
}

static kerf_spot any_tags(kerf_compiler *c, kerf_spot next) {
    kerf_grammar *g = c->g;
    const kerf_tags *tags = c->source->tags;
    const kerf_spot loop = kerf_grammar_label(g);
    kerf_spot tag = kerf_grammar_text_without(g, tags->excluded, "", kerf_grammar_call(g, tags->close, loop));
    tag = kerf_grammar_pattern(g, "[-.0-9A-Z_a-z]{1,64}", kerf_grammar_call(g, tags->key_end, tag));
    kerf_grammar_bind(g, loop, kerf_grammar_either(g, kerf_grammar_call(g, tags->open, tag), next));
    return loop;
}

static kerf_spot compile_tags(kerf_compiler *c, const members *all, kerf_spot next) {
    kerf_grammar *g = c->g;
    const kerf_tags *tags = c->source->tags;
    if (!c->source->root) return any_tags(c, next);
    kerf_spot keys = KERF_DEAD, close = next;
    for (size_t i = all->count; i-- > 0;) {
        const member *m = &all->items[i];
        kerf_spot at = kerf_grammar_either(g, kerf_grammar_call(g, tags->open, keys), close);
        at = kerf_grammar_call(g, tags->key_end,
                               compile_value(c, m, KERF_AS_BARE, kerf_grammar_call(g, tags->close, at)));
        keys = kerf_grammar_either(g, kerf_grammar_bytes(g, kerf_slice_of(m->key), at), m->required ? KERF_DEAD : keys);
        if (m->required) close = KERF_DEAD;
    }
    return kerf_grammar_either(g, kerf_grammar_call(g, tags->open, keys), close);
}

static kerf_spot compile_keywords(kerf_compiler *c, const members *all, kerf_spot next) {
    kerf_grammar *g = c->g;
    kerf_spot keys = KERF_DEAD, close = next;
    if (!c->source->root) {
        keys = kerf_grammar_label(g);
        const kerf_spot value =
            compile_value(c, &(member){0}, KERF_AS_JSON, kerf_grammar_either(g, punctuation(g, ',', keys), next));
        kerf_grammar_bind(g, keys, kerf_grammar_pattern(g, "[0-9A-Z_a-z]{1,64}=", value));
    }
    for (size_t i = all->count; i-- > 0;) {
        const member *m = &all->items[i];
        kerf_spot at = compile_value(c, m, KERF_AS_JSON, kerf_grammar_either(g, punctuation(g, ',', keys), close));
        at = kerf_grammar_bytes(g, kerf_slice_of(m->key), kerf_grammar_pattern(g, "=", at));
        keys = kerf_grammar_either(g, at, m->required ? KERF_DEAD : keys);
        if (m->required) close = KERF_DEAD;
    }
    return kerf_grammar_either(g, keys, close);
}

/* In JSON, `keys` start after their first quote. */
static kerf_spot before_key(const kerf_compiler *c, kerf_spot keys) {
    return c->source->quote ? keys : kerf_grammar_pattern(c->g, "\"", keys);
}

static kerf_spot after_value(const kerf_compiler *c, kerf_spot keys, kerf_spot close) {
    return kerf_grammar_either(c->g, punctuation(c->g, ',', before_key(c, keys)), kerf_grammar_blank(c->g, close));
}

/* Members whose keys the schema does not name, from the first one's key. Bare keys are words, in objects that name
 * none. */
static kerf_spot compile_others(kerf_compiler *c, const members *all, kerf_spot close) {
    kerf_grammar *g = c->g;
    if (c->source->quote && all->count > 0) return KERF_DEAD;
    kerf_word *names = kerf_compiler_alloc(c, all->count, sizeof *names);
    if (!names) return KERF_DEAD;
    for (size_t i = 0; i < all->count; i++) names[i].text = kerf_slice_of(all->items[i].key);
    const kerf_spot keys = kerf_grammar_label(g);
    const kerf_spot value = kerf_compile_child(c, any_type(all->others, KERF_AS_JSON), "additionalProperties", NULL,
                                               after_value(c, keys, close));
    if (value && c->source->quote)
        kerf_grammar_bind(g, keys, kerf_grammar_pattern(g, "[-.0-9A-Z_a-z]{1,64}:", value));
    else if (value)
        kerf_grammar_bind(g, keys, kerf_grammar_other_string_rest(g, names, all->count, punctuation(g, ':', value)));
    return keys;
}

static kerf_spot compile_key(kerf_compiler *c, const char *key, kerf_spot next) {
    if (c->source->quote) return kerf_compile_quoted_key(c, key, next);
    const kerf_json text = {KERF_JSON_STRING, .size = (uint32_t)strlen(key), .text = key};
    const kerf_slice quoted = kerf_compiler_json(c, &text);
    return kerf_grammar_bytes(c->g, kerf_slice_cut(quoted, 1, quoted.size), punctuation(c->g, ':', next));
}

kerf_spot kerf_compile_object(kerf_compiler *c, kerf_subject subject, kerf_spot next) {
    kerf_grammar *g = c->g;
    members all;
    if (!read_members(&all, c, subject)) return KERF_DEAD;
    if (subject.spelling == KERF_AS_TAGS) return (c->source->python ? compile_keywords : compile_tags)(c, &all, next);
    kerf_spot close = kerf_grammar_range(g, '}', '}', next, KERF_DEAD);
    kerf_spot keys =
        all.others || !kerf_json_get(subject.schema, "properties") ? compile_others(c, &all, close) : KERF_DEAD;
    for (size_t i = all.count; i-- > 0;) {
        const member *m = &all.items[i];
        const kerf_spot key = compile_key(c, m->key, compile_value(c, m, KERF_AS_JSON, after_value(c, keys, close)));
        keys = kerf_grammar_either(g, key, m->required ? KERF_DEAD : keys);
        if (m->required) close = KERF_DEAD;
    }
    return punctuation(g, '{', kerf_grammar_either(g, before_key(c, keys), close));
}
