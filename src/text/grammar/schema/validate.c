/* Whether a constant fits a subschema, and what subschemas ask of a member or an item. */
#include "text/grammar/schema/compiler.h"

static bool fits_all(kerf_compiler *c, const kerf_json *value, const kerf_conditions *conditions);

static const kerf_conditions *add_member_conditions(kerf_compiler *c, const kerf_keywords *k, const char *key,
                                                    const kerf_conditions *list) {
    if (k->key && strcmp(k->key, key) == 0) list = kerf_conditions_add(c, k->part, list);
    if (!(k->hinted & KERF_TYPE_OBJECT)) return list;
    const kerf_json_member *declared = kerf_json_find(k->properties, key);
    if (declared && !declared->value) kerf_compiler_point(c, k->source);
    if (declared) list = kerf_conditions_add(c, kerf_condition_of(c, declared->value), list);
    bool is_named = declared;
    for (size_t i = 0; i < k->pattern_count; i++) {
        if (!kerf_schema_pattern_matches(c, k->patterns[i].pattern, kerf_str_of(key))) continue;
        list = kerf_conditions_add(c, k->patterns[i].value, list);
        is_named = true;
    }
    const kerf_json name = {KERF_JSON_STRING, .size = (uint32_t)strlen(key), .text = key};
    if (k->names && !kerf_value_fits(c, &name, k->names)) list = kerf_conditions_add(c, KERF_NEVER, list);
    return is_named ? list : kerf_conditions_add(c, k->additional, list);
}

const kerf_conditions *kerf_member_conditions(kerf_compiler *c, const kerf_conditions *facts, const char *key) {
    const kerf_conditions *list = NULL;
    const size_t work = 1 + strlen(key) / 32;
    for (; facts && kerf_compiler_spend(c, work); facts = facts->rest)
        list = add_member_conditions(c, kerf_keywords_of(c, facts->first), key, list);
    return list;
}

const kerf_conditions *kerf_item_conditions(kerf_compiler *c, const kerf_conditions *facts, uint32_t index) {
    const kerf_conditions *list = NULL;
    for (; facts && kerf_compiler_spend(c, 1); facts = facts->rest) {
        const kerf_keywords *k = kerf_keywords_of(c, facts->first);
        if (!k->key && k->index == index) list = kerf_conditions_add(c, k->part, list);
        const bool is_in_prefix = index < kerf_json_count(k->prefix);
        list = kerf_conditions_add(c, is_in_prefix ? kerf_condition_of(c, kerf_json_at(k->prefix, index)) : k->items,
                                   list);
    }
    return list;
}

static bool is_within(size_t count, kerf_count_range range) { return count >= range.least && count <= range.most; }

static bool string_fits(kerf_compiler *c, kerf_str text, const kerf_keywords *k) {
    if (!kerf_compiler_spend(c, text.size / 16) || !is_within(kerf_utf8_length(text), k->length)) return false;
    return !k->pattern || kerf_schema_pattern_matches(c, k->pattern, text);
}

static long double exact_value(const kerf_json *number) {
    const bool is_long = kerf_json_is(number, KERF_JSON_INTEGER) && __builtin_fabs(kerf_json_number(number)) < 9e18;
    return is_long ? (long double)kerf_json_int64(number) : kerf_json_number(number);
}

static bool number_fits(const kerf_json *value, const kerf_keywords *k) {
    for (const kerf_bound *bound = k->bounds; bound < k->bounds + KERF_COUNT(k->bounds); bound++) {
        const long double margin = (exact_value(value) - exact_value(bound->value)) * bound->sign;
        if (bound->value && (margin < 0 || (margin == 0 && bound->is_exclusive))) return false;
    }
    return !k->multiple || kerf_is_multiple(value, k->multiple);
}

static size_t weight_of(const kerf_json *value) {
    size_t weight = 1 + kerf_json_size(value) / 64;
    for (size_t i = 0; i < kerf_json_count(value); i++) weight += weight_of(kerf_json_at(value, i));
    return weight;
}

bool kerf_value_is_among(kerf_compiler *c, const kerf_json *value, const kerf_json *list, size_t count) {
    const size_t weight = weight_of(value);
    for (size_t i = 0; i < count && kerf_compiler_spend(c, weight > 1 ? weight : i % 4 == 0); i++)
        if (kerf_json_equal(value, kerf_json_at(list, i))) return true;
    return false;
}

static bool array_fits(kerf_compiler *c, const kerf_json *value, const kerf_conditions *own) {
    const kerf_keywords *k = kerf_keywords_of(c, own->first);
    for (uint32_t i = 0; i < kerf_json_count(value); i++) {
        if (!fits_all(c, kerf_json_at(value, i), kerf_item_conditions(c, own, i))) return false;
        if (k->is_unique && kerf_value_is_among(c, kerf_json_at(value, i), value, i)) return false;
    }
    return is_within(kerf_json_count(value), k->item_count);
}

static bool object_fits(kerf_compiler *c, const kerf_json *value, const kerf_conditions *own) {
    const kerf_keywords *k = kerf_keywords_of(c, own->first);
    KERF_JSON_EACH(member, k->required)
        if (!kerf_compiler_spend(c, 1) || !kerf_json_find(value, member->key)) return false;
    KERF_JSON_EACH(member, value)
        if (!fits_all(c, member->value, kerf_member_conditions(c, own, member->key))) return false;
    return is_within(kerf_json_count(value), k->member_count);
}

static bool fits_own(kerf_compiler *c, const kerf_json *value, kerf_condition fact, const kerf_json *listed) {
    const kerf_keywords *k = kerf_keywords_of(c, fact);
    const unsigned type = kerf_type_of(value);
    if (!kerf_compiler_spend(c, 1) || !(type & k->types)) return false;
    if (k->constants && k->constants != listed &&
        !kerf_value_is_among(c, value, k->constants, kerf_json_count(k->constants)))
        return false;
    const kerf_conditions own = {fact, NULL};
    if (type == KERF_TYPE_STRING) return string_fits(c, kerf_json_str(value), k);
    if (type == KERF_TYPE_ARRAY) return array_fits(c, value, &own);
    if (type == KERF_TYPE_OBJECT) return object_fits(c, value, &own);
    return !(type & KERF_TYPE_NUMBER) || number_fits(value, k);
}

static bool fits_some(kerf_compiler *c, const kerf_json *value, const kerf_conditions *conditions) {
    KERF_EACH_CONDITION(at, conditions)
        if (kerf_value_fits(c, value, at->first)) return true;
    return !conditions;
}

bool kerf_value_fits(kerf_compiler *c, const kerf_json *value, kerf_condition condition) {
    const kerf_keywords *k = kerf_keywords_of(c, condition);
    const bool fits = kerf_compiler_descend(c) && fits_own(c, value, condition & ~1U, NULL) &&
                      fits_all(c, value, k->all) && fits_some(c, value, k->any);
    c->depth--;
    return kerf_compiler_ok(c) && fits != kerf_is_negated(condition);
}

static bool fits_all(kerf_compiler *c, const kerf_json *value, const kerf_conditions *conditions) {
    KERF_EACH_CONDITION(at, conditions)
        if (!kerf_value_fits(c, value, at->first)) return false;
    return kerf_compiler_ok(c);
}

bool kerf_value_fits_branch(kerf_compiler *c, const kerf_json *value, const kerf_branch *branch) {
    if (!(kerf_type_of(value) & branch->subject.types)) return false;
    KERF_EACH_CONDITION(fact, branch->subject.facts)
        if (!fits_own(c, value, fact->first, branch->constants)) return false;
    KERF_EACH_CONDITION(choice, branch->choices)
        if (!fits_some(c, value, kerf_keywords_of(c, choice->first)->any)) return false;
    return fits_all(c, value, branch->negated);
}
