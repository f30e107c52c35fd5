/* Reading a subschema's keywords. */

#include "text/grammar/schema/compiler.h"

enum { SCHEMA = KERF_TYPE_OBJECT | KERF_TYPE_BOOLEAN, REFUSED = 0 };

/* Any other keyword is an annotation. */
static const struct {
    const char *name;
    unsigned takes, constrains; /* the types of its own value, and those that it bears on */
} known[] = {
    {"type", KERF_TYPE_STRING | KERF_TYPE_ARRAY, 0},
    {"properties", KERF_TYPE_OBJECT, KERF_TYPE_OBJECT},
    {"required", KERF_TYPE_ARRAY | KERF_TYPE_BOOLEAN, KERF_TYPE_OBJECT},
    {"additionalProperties", SCHEMA, KERF_TYPE_OBJECT},
    {"patternProperties", KERF_TYPE_OBJECT, KERF_TYPE_OBJECT},
    {"propertyNames", SCHEMA, KERF_TYPE_OBJECT},
    {"minProperties", KERF_TYPE_INTEGER, KERF_TYPE_OBJECT},
    {"maxProperties", KERF_TYPE_INTEGER, KERF_TYPE_OBJECT},
    {"dependencies", KERF_TYPE_OBJECT, KERF_TYPE_OBJECT},
    {"dependentRequired", KERF_TYPE_OBJECT, KERF_TYPE_OBJECT},
    {"dependentSchemas", KERF_TYPE_OBJECT, KERF_TYPE_OBJECT},
    {"items", SCHEMA | KERF_TYPE_ARRAY, KERF_TYPE_ARRAY},
    {"prefixItems", KERF_TYPE_ARRAY, KERF_TYPE_ARRAY},
    {"minItems", KERF_TYPE_INTEGER, KERF_TYPE_ARRAY},
    {"maxItems", KERF_TYPE_INTEGER, KERF_TYPE_ARRAY},
    {"uniqueItems", KERF_TYPE_BOOLEAN, KERF_TYPE_ARRAY},
    {"minLength", KERF_TYPE_INTEGER, KERF_TYPE_STRING},
    {"maxLength", KERF_TYPE_INTEGER, KERF_TYPE_STRING},
    {"pattern", KERF_TYPE_STRING, KERF_TYPE_STRING},
    {"minimum", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER},
    {"maximum", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER},
    {"exclusiveMinimum", KERF_TYPE_NUMBER | KERF_TYPE_BOOLEAN, KERF_TYPE_NUMBER},
    {"exclusiveMaximum", KERF_TYPE_NUMBER | KERF_TYPE_BOOLEAN, KERF_TYPE_NUMBER},
    {"multipleOf", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER},
    {"divisibleBy", KERF_TYPE_NUMBER, KERF_TYPE_NUMBER},
    {"enum", KERF_TYPE_ARRAY, 0},
    {"$ref", KERF_TYPE_STRING, 0},
    {"allOf", KERF_TYPE_ARRAY, 0},
    {"anyOf", KERF_TYPE_ARRAY, 0},
    {"oneOf", KERF_TYPE_ARRAY, 0},
    {"contains", REFUSED, 0},
    {"unevaluatedItems", REFUSED, 0},
    {"unevaluatedProperties", REFUSED, 0},
    {"$dynamicRef", REFUSED, 0},
    {"$recursiveRef", REFUSED, 0},
    {"disallow", REFUSED, 0},
};

kerf_keywords kerf_keywords_none(const kerf_json *source) {
    const kerf_count_range any = {0, KERF_UNBOUNDED};
    return (kerf_keywords){source, KERF_READ, KERF_TYPE_ANY, .length = any, .item_count = any, .member_count = any};
}

kerf_condition kerf_condition_made(kerf_compiler *c, kerf_keywords keywords) {
    kerf_keywords *kept = kerf_compiler_alloc(c, 1, sizeof *kept);
    if (kept) *kept = keywords;
    return 2 * kerf_compiler_keep(c, kept);
}

kerf_condition kerf_condition_of(kerf_compiler *c, const kerf_json *subschema) {
    if (kerf_json_is(subschema, KERF_JSON_BOOLEAN)) return kerf_json_is_true(subschema) ? KERF_ALWAYS : KERF_NEVER;
    if (!kerf_json_is(subschema, KERF_JSON_OBJECT)) {
        kerf_compiler_point(c, subschema);
        return kerf_grammar_fail(c->g, KERF_E_FORMAT, "a schema must be an object or a boolean, not %s",
                                 kerf_json_show(subschema).text);
    }
    if (kerf_json_count(subschema) == 0) return KERF_ALWAYS;
    const uint32_t id = kerf_memo_find(c, KERF_MEMO_SUBSCHEMA, (const void *)&subschema, sizeof(void *));
    if (!id) return KERF_ALWAYS;
    if (!*kerf_memo_value(c, id)) {
        kerf_keywords unread = kerf_keywords_none(subschema);
        unread.progress = KERF_UNREAD;
        *kerf_memo_value(c, id) = kerf_condition_made(c, unread);
    }
    return *kerf_memo_value(c, id);
}

kerf_condition kerf_condition_on_key(kerf_compiler *c, const char *key, bool is_required, kerf_condition value) {
    kerf_keywords made = kerf_keywords_none(c->at);
    made.types = KERF_TYPE_OBJECT, made.key = key, made.part = value;
    if (is_required && kerf_compiler_spend(c, 16 + strlen(key) / 8)) {
        kerf_json *required = kerf_json_new_object(&c->doc);
        kerf_json_put(&c->doc, required, key, required);
        made.required = required;
    }
    return kerf_condition_made(c, made);
}

static void check_keywords(kerf_compiler *c, kerf_keywords *k) {
    KERF_JSON_EACH(member, k->source) {
        size_t i = 0;
        while (i < KERF_COUNT(known) && (*member->key != *known[i].name || strcmp(member->key, known[i].name) != 0))
            i++;
        if (i == KERF_COUNT(known) || !member->value) continue;
        const unsigned type = kerf_type_of(member->value);
        if (known[i].takes == REFUSED)
            kerf_grammar_fail(c->g, KERF_E_UNSUPPORTED, "the keyword '%s' is not supported", known[i].name);
        else if (!(type & known[i].takes) ||
                 (known[i].takes == KERF_TYPE_INTEGER && kerf_json_number(member->value) < 0))
            kerf_grammar_fail(c->g, KERF_E_FORMAT, "'%s' cannot be %s", known[i].name,
                              kerf_json_show(member->value).text);
        if (type != KERF_TYPE_BOOLEAN || strcmp(member->key, "required") != 0) k->hinted |= known[i].constrains;
    }
    kerf_compiler_spend(c, kerf_json_count(k->source));
}

static kerf_condition child_of(kerf_compiler *c, const kerf_json *schema, const char *keyword) {
    const kerf_json *child = kerf_json_get(schema, keyword);
    return child ? kerf_condition_of(c, child) : KERF_ALWAYS;
}

static kerf_count_range counts_of(const kerf_json *schema, const char *lower, const char *upper) {
    const kerf_json *most = kerf_json_get(schema, upper);
    return (kerf_count_range){(uint32_t)KERF_MIN(kerf_json_number(kerf_json_get(schema, lower)), KERF_UNBOUNDED - 1),
                              most ? (uint32_t)KERF_MIN(kerf_json_number(most), KERF_UNBOUNDED) : KERF_UNBOUNDED};
}

static void read_scalars(kerf_compiler *c, kerf_keywords *k) {
    const kerf_json *schema = k->source, *pattern = kerf_json_get(schema, "pattern");
    k->length = counts_of(schema, "minLength", "maxLength");
    if (pattern) k->pattern = kerf_schema_pattern_of(c, kerf_json_str(pattern));
    static const char *const names[][2] = {{"minimum", "exclusiveMinimum"}, {"maximum", "exclusiveMaximum"}};
    for (size_t i = 0; i < 2; i++) {
        const kerf_json *exclusive = kerf_json_get(schema, names[i][1]);
        const bool is_flag = kerf_json_is(exclusive, KERF_JSON_BOOLEAN); /* draft 4 */
        const int sign = i ? -1 : 1;
        k->bounds[i] = (kerf_bound){kerf_json_get(schema, names[i][0]), sign, is_flag && kerf_json_is_true(exclusive)};
        k->bounds[2 + i] = (kerf_bound){is_flag ? NULL : exclusive, sign, true};
    }
    k->multiple = kerf_json_get(schema, kerf_json_get(schema, "multipleOf") ? "multipleOf" : "divisibleBy");
    if (k->multiple && !(kerf_json_number(k->multiple) > 0))
        kerf_grammar_fail(c->g, KERF_E_FORMAT, "'multipleOf' must be above 0");
}

static void read_array(kerf_compiler *c, kerf_keywords *k) {
    const kerf_json *schema = k->source, *items = kerf_json_get(schema, "items");
    const bool is_tuple = kerf_json_is(items, KERF_JSON_ARRAY); /* before draft 2020 */
    k->item_count = counts_of(schema, "minItems", "maxItems");
    k->prefix = is_tuple ? items : kerf_json_get(schema, "prefixItems");
    k->items = child_of(c, schema, is_tuple ? "additionalItems" : "items");
    k->is_unique = kerf_json_is_true(kerf_json_get(schema, "uniqueItems"));
}

/* An object with the strings of an array as its keys. */
static kerf_json *keys_of(kerf_compiler *c, const kerf_json *list, const char *keyword) {
    kerf_json *keys = kerf_json_new_object(&c->doc);
    for (size_t i = 0; i < kerf_json_count(list) && kerf_compiler_spend(c, 4); i++) {
        const kerf_json *key = kerf_json_at(list, i);
        if (!kerf_json_is(key, KERF_JSON_STRING) || strlen(kerf_json_text(key)) != kerf_json_size(key))
            kerf_grammar_fail(c->g, KERF_E_FORMAT, "'%s' must list strings with no NUL", keyword);
        kerf_json_put(&c->doc, keys, kerf_json_text(key), key);
    }
    return keys;
}

static void read_object(kerf_compiler *c, kerf_keywords *k) {
    const kerf_json *schema = k->source, *patterns = kerf_json_get(schema, "patternProperties");
    k->member_count = counts_of(schema, "minProperties", "maxProperties");
    k->properties = kerf_json_get(schema, "properties");
    kerf_json *required = keys_of(c, kerf_json_get(schema, "required"), "required");
    KERF_JSON_EACH(member, k->properties) {
        const kerf_json *flag = kerf_json_get(member->value, "required"); /* draft 3 */
        if (kerf_json_is(flag, KERF_JSON_BOOLEAN) && kerf_json_is_true(flag))
            kerf_json_put(&c->doc, required, member->key, flag);
    }
    k->required = required;
    k->has_additional = kerf_json_get(schema, "additionalProperties");
    k->additional = child_of(c, schema, "additionalProperties");
    k->names = child_of(c, schema, "propertyNames");
    if (!patterns) return;
    k->patterns = kerf_compiler_alloc(c, kerf_json_count(patterns), sizeof *k->patterns);
    if (!k->patterns) return;
    KERF_JSON_EACH(member, patterns) {
        kerf_schema_pattern *pattern = kerf_schema_pattern_of(c, kerf_str_of(member->key));
        if (pattern)
            k->patterns[k->pattern_count++] =
                (kerf_schema_pattern_member){pattern, kerf_condition_of(c, member->value)};
    }
}

/* A subschema that applies to the same value is read at once, which finds the references that lead in a circle. */
static kerf_condition applied(kerf_compiler *c, const kerf_json *subschema) {
    const kerf_condition condition = kerf_condition_of(c, subschema);
    kerf_keywords_of(c, condition);
    return condition;
}

static const kerf_conditions *applied_list(kerf_compiler *c, const kerf_json *list) {
    const kerf_conditions *conditions = NULL;
    for (size_t i = kerf_json_count(list); i-- > 0;)
        conditions = kerf_conditions_link(c, applied(c, kerf_json_at(list, i)), conditions);
    return conditions;
}

static kerf_condition combined(kerf_compiler *c, const kerf_conditions *all, const kerf_conditions *any) {
    if (!all && !any) return KERF_NEVER; /* an empty anyOf */
    kerf_keywords made = kerf_keywords_none(c->at);
    made.all = all, made.any = any;
    return kerf_condition_made(c, made);
}

static const kerf_conditions *two(kerf_compiler *c, kerf_condition first, kerf_condition second) {
    return kerf_conditions_link(c, first, kerf_conditions_link(c, second, NULL));
}

static kerf_condition exactly_one(kerf_compiler *c, const kerf_conditions *branches) {
    const kerf_conditions *any = NULL;
    KERF_EACH_CONDITION(chosen, branches) {
        const kerf_conditions *others = NULL;
        KERF_EACH_CONDITION(other, kerf_compiler_ok(c) ? branches : NULL)
            if (other != chosen) others = kerf_conditions_link(c, kerf_not(other->first), others);
        any = kerf_conditions_link(c, combined(c, kerf_conditions_link(c, chosen->first, others), NULL), any);
    }
    return combined(c, NULL, any);
}

static void add_dependencies(kerf_compiler *c, kerf_keywords *k, const char *keyword) {
    KERF_JSON_EACH(member, kerf_json_get(k->source, keyword)) {
        kerf_keywords met = kerf_keywords_none(k->source), other = met, absent = met;
        const kerf_json *need = member->value;
        if (kerf_json_is(need, KERF_JSON_STRING)) /* draft 3 */
            met.all = kerf_conditions_add(c, kerf_condition_on_key(c, kerf_json_text(need), true, KERF_ALWAYS), NULL);
        else if (kerf_json_is(need, KERF_JSON_ARRAY))
            met.required = keys_of(c, need, keyword);
        else
            met.all = kerf_conditions_add(c, applied(c, need), NULL);
        met.all = kerf_conditions_add(c, kerf_condition_on_key(c, member->key, true, KERF_ALWAYS), met.all);
        absent.key = member->key, absent.part = KERF_NEVER;
        other.any = two(c, kerf_condition_made(c, absent), kerf_condition_made(c, met));
        k->all = kerf_conditions_add(c, kerf_condition_made(c, other), k->all);
    }
}

static kerf_condition conditional(kerf_compiler *c, const kerf_json *schema) {
    const kerf_json *test = kerf_json_get(schema, "if"), *then = kerf_json_get(schema, "then"),
                    *otherwise = kerf_json_get(schema, "else");
    if (!test || (!then && !otherwise)) return KERF_ALWAYS;
    const kerf_condition holds = applied(c, test);
    const kerf_condition yes = combined(c, two(c, holds, then ? applied(c, then) : KERF_ALWAYS), NULL);
    const kerf_condition no =
        combined(c, two(c, kerf_not(holds), otherwise ? applied(c, otherwise) : KERF_ALWAYS), NULL);
    return combined(c, NULL, two(c, yes, no));
}

static void read_applicators(kerf_compiler *c, kerf_keywords *k) {
    const kerf_json *any = kerf_json_get(k->source, "anyOf"), *one = kerf_json_get(k->source, "oneOf"),
                    *avoided = kerf_json_get(k->source, "not");
    k->all = applied_list(c, kerf_json_get(k->source, "allOf"));
    if (any) k->all = kerf_conditions_add(c, combined(c, NULL, applied_list(c, any)), k->all);
    if (one) k->all = kerf_conditions_add(c, exactly_one(c, applied_list(c, one)), k->all);
    if (avoided) k->all = kerf_conditions_add(c, kerf_not(applied(c, avoided)), k->all);
    k->all = kerf_conditions_add(c, conditional(c, k->source), k->all);
    if (!(k->hinted & KERF_TYPE_OBJECT)) return;
    add_dependencies(c, k, "dependencies");
    add_dependencies(c, k, "dependentRequired");
    add_dependencies(c, k, "dependentSchemas");
}

static void read_constants(kerf_compiler *c, kerf_keywords *k) {
    const kerf_json_member *only = kerf_json_find(k->source, "const");
    k->constants = kerf_json_get(k->source, "enum");
    if (!only) return;
    const bool is_listed = !k->constants || kerf_value_is_among(c, only->value, k->constants, k->constants->size);
    kerf_json *list = kerf_json_new_array(&c->doc);
    if (is_listed) kerf_json_push(&c->doc, list, only->value);
    k->constants = list;
}

static void read_keywords(kerf_compiler *c, kerf_keywords *k) {
    const kerf_json *type = kerf_json_get(k->source, "type");
    check_keywords(c, k);
    if (type) k->types = kerf_types_named(type), k->is_typed = true;
    if (!k->types) kerf_grammar_fail(c->g, KERF_E_FORMAT, "'type' cannot be %s", kerf_json_show(type).text);
    if (!kerf_compiler_ok(c)) return;
    k->format = kerf_json_string(k->source, "format");
    read_constants(c, k);
    if (k->hinted & (KERF_TYPE_STRING | KERF_TYPE_NUMBER)) read_scalars(c, k);
    if (k->hinted & KERF_TYPE_ARRAY) read_array(c, k);
    if (k->hinted & KERF_TYPE_OBJECT) read_object(c, k);
    read_applicators(c, k);
}

const kerf_keywords *kerf_keywords_of(kerf_compiler *c, kerf_condition condition) {
    if (condition <= KERF_NEVER || !kerf_compiler_ok(c)) return &c->nothing;
    kerf_keywords *k = c->pointers[condition / 2];
    if (k->progress == KERF_READ) return k;
    if (k->progress == KERF_READING)
        kerf_grammar_fail(c->g, KERF_E_UNSUPPORTED, "a $ref leads back to itself with no object or array between");
    const kerf_json *outer = c->at;
    kerf_compiler_point(c, k->source);
    k->progress = KERF_READING;
    const char *reference = kerf_json_string(k->source, "$ref");
    if (kerf_compiler_descend(c) && (!reference || c->draft > 7)) read_keywords(c, k); /* older drafts ignore them */
    if (reference && kerf_compiler_ok(c))
        k->all = kerf_conditions_add(c, applied(c, kerf_compiler_resolve(c, k->source, reference)), k->all);
    c->depth--;
    k->progress = KERF_READ;
    kerf_compiler_point(c, outer);
    return kerf_compiler_spend(c, 0) ? k : &c->nothing;
}
