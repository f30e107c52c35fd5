/* Filters on lists and dicts. Where Jinja gives a generator, so do these: it has no length and is always true. */
#include "text/jinja/builtins.h"

static jinja_value as_generator(jinja_value list) {
    list.type = JINJA_GENERATOR;
    return list;
}

/* Follows a path such as "function.name" or "parts.0". Without a path it gives the value. */
static jinja_value follow(jinja_run *run, jinja_value value, jinja_value path) {
    jinja_spend(run, 1);
    if (path.type != JINJA_STRING) return jinja_is_given(path) ? jinja_item(run, value, path) : value;
    jinja_spend(run, path.length / 8);
    for (size_t start = 0, end = 0; end <= path.length; start = ++end) {
        int64_t index = 0;
        for (; end < path.length && jinja_code(path.chars[end]) != '.'; end++) {
            const int32_t digit = jinja_code(path.chars[end]) - '0';
            index = index >= 0 && index < INT32_MAX && digit >= 0 && digit <= 9 ? index * 10 + digit : -1;
        }
        value = jinja_item(run, value, index >= 0 && end > start ? jinja_int(index) : jinja_part(path, start, end));
    }
    return value;
}

static jinja_value sort_keys(jinja_run *run, jinja_value list, jinja_value path, jinja_value case_sensitive) {
    jinja_value keys = jinja_empty(JINJA_LIST);
    for (size_t i = 0; i < list.length; i++) {
        const jinja_value key = follow(run, list.items[i], path);
        jinja_push(run, &keys,
                   key.type == JINJA_STRING && !jinja_truth(case_sensitive) ? jinja_change_case(run, key, JINJA_LOWER)
                                                                            : key);
    }
    return keys;
}

static jinja_value length(jinja_run *run, const jinja_call *call) {
    const jinja_value value = call->self;
    if (value.type == JINJA_UNDEFINED) return jinja_int(0);
    if (value.type == JINJA_DICT) return jinja_int(value.dict->count);
    if (!jinja_is_indexed(value) && value.type != JINJA_VIEW) jinja_mismatch(run, value, "something with a length");
    return jinja_int(value.length);
}

static jinja_value to_list(jinja_run *run, const jinja_call *call) { return jinja_iterate(run, call->self); }

enum { FIRST, LAST };

static jinja_value end_item(jinja_run *run, const jinja_call *call) {
    const jinja_value items = call->self.type == JINJA_STRING ? call->self : jinja_iterate(run, call->self);
    return items.length ? jinja_element(items, call->variant == FIRST ? 0 : items.length - 1)
                        : jinja_empty(JINJA_UNDEFINED);
}

static jinja_value reverse(jinja_run *run, const jinja_call *call) {
    const bool is_text = call->self.type == JINJA_STRING;
    const jinja_value items = jinja_reversed(run, is_text ? call->self : jinja_iterate(run, call->self));
    return is_text || call->self.type == JINJA_GENERATOR ? items : as_generator(items);
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    const jinja_value list = jinja_iterate(run, call->self);
    jinja_value strings = jinja_empty(JINJA_LIST);
    for (size_t i = 0; i < list.length; i++)
        jinja_push(run, &strings, jinja_str(run, follow(run, list.items[i], call->arg[1])));
    return jinja_join(run, jinja_str(run, call->arg[0]), strings);
}

static jinja_value sum(jinja_run *run, const jinja_call *call) {
    const jinja_value list = jinja_iterate(run, call->self);
    jinja_value total = call->arg[1].type == JINJA_ABSENT ? jinja_int(0) : call->arg[1];
    for (size_t i = 0; i < list.length; i++)
        total = jinja_operate(run, JINJA_ADD, total, follow(run, list.items[i], call->arg[0]));
    return total;
}

static jinja_value sort(jinja_run *run, const jinja_call *call) {
    const jinja_value list = jinja_iterate(run, call->self);
    return jinja_sort(run, list, sort_keys(run, list, call->arg[2], call->arg[1]), jinja_truth(call->arg[0]));
}

static jinja_value extreme(jinja_run *run, const jinja_call *call) {
    const jinja_value list = jinja_iterate(run, call->self), keys = sort_keys(run, list, call->arg[1], call->arg[0]);
    size_t best = 0;
    for (size_t i = 1; i < list.length; i++)
        if (jinja_compare(run, (jinja_operator)call->variant, keys.items[i], keys.items[best])) best = i;
    return list.length ? list.items[best] : jinja_empty(JINJA_UNDEFINED);
}

static jinja_value unique(jinja_run *run, const jinja_call *call) {
    const jinja_value list = jinja_iterate(run, call->self), keys = sort_keys(run, list, call->arg[1], call->arg[0]);
    jinja_value kept = jinja_empty(JINJA_GENERATOR);
    jinja_dict seen = {0};
    for (size_t i = 0; i < list.length; i++) {
        jinja_dict_set(run, &seen, keys.items[i], jinja_empty(JINJA_NONE));
        if (seen.count > kept.length) jinja_push(run, &kept, list.items[i]);
    }
    return kept;
}

static jinja_value pairs_of(jinja_run *run, jinja_value value) {
    if (value.type != JINJA_DICT) jinja_mismatch(run, value, "a dict");
    return jinja_dict_items(run, value.dict);
}

static jinja_value items(jinja_run *run, const jinja_call *call) {
    return call->self.type == JINJA_UNDEFINED ? jinja_empty(JINJA_GENERATOR) : as_generator(pairs_of(run, call->self));
}

static jinja_value sort_dict(jinja_run *run, const jinja_call *call) {
    const jinja_value pairs = pairs_of(run, call->self), by = call->arg[1];
    const bool by_value = jinja_is_given(by) && jinja_spells(jinja_need_string(run, by), "value");
    if (jinja_is_given(by) && !by_value && !jinja_spells(by, "key"))
        jinja_refuse(run, "'dictsort' sorts by 'key' or 'value'");
    return jinja_sort(run, pairs, sort_keys(run, pairs, jinja_int(by_value), call->arg[0]), jinja_truth(call->arg[2]));
}

/* The filter or test that the positional argument `at` names, and the arguments that are left for it. */
static const jinja_builtin *inner_builtin(jinja_run *run, const jinja_call *call, size_t at, bool is_test,
                                          jinja_arguments *rest) {
    *rest = *call->all;
    const jinja_value name = jinja_need_string(run, rest->positional.items[at]);
    rest->positional = jinja_part(rest->positional, at + 1, rest->positional.length);
    const jinja_builtin *builtin = is_test ? jinja_find_builtin(jinja_tests, name) : jinja_find_filter(name);
    if (!builtin) jinja_unknown(run, is_test ? "test" : "filter", name);
    return builtin;
}

static jinja_value map_attribute(jinja_run *run, jinja_value list, const jinja_dict *named) {
    const jinja_value *path = jinja_dict_find(run, named, jinja_ascii(run, "attribute"));
    const jinja_value *fallback = jinja_dict_find(run, named, jinja_ascii(run, "default"));
    if (!path) jinja_refuse(run, "'map' needs a filter or an attribute");
    jinja_value mapped = jinja_empty(JINJA_GENERATOR);
    for (size_t i = 0; i < list.length; i++) {
        const jinja_value value = follow(run, list.items[i], *path);
        jinja_push(run, &mapped,
                   value.type == JINJA_UNDEFINED && fallback && jinja_is_given(*fallback) ? *fallback : value);
    }
    return mapped;
}

static jinja_value map(jinja_run *run, const jinja_call *call) {
    jinja_value mapped = jinja_empty(JINJA_GENERATOR);
    if (!jinja_truth(call->self)) return mapped;
    const jinja_value list = jinja_iterate(run, call->self);
    if (!call->all->positional.length) return map_attribute(run, list, &call->all->named);
    jinja_arguments rest;
    const jinja_builtin *filter = inner_builtin(run, call, 0, false, &rest);
    for (size_t i = 0; i < list.length; i++) jinja_push(run, &mapped, jinja_invoke(run, filter, list.items[i], &rest));
    return mapped;
}

enum { REJECTS = 0, SELECTS = 1, BY_ATTRIBUTE = 2 };

static jinja_value choose(jinja_run *run, const jinja_call *call) {
    jinja_value kept = jinja_empty(JINJA_GENERATOR);
    if (!jinja_truth(call->self)) return kept;
    const jinja_value list = jinja_iterate(run, call->self), positional = call->all->positional;
    const size_t test_at = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (positional.length < test_at) jinja_refuse(run, "the filter needs an attribute");
    jinja_arguments rest;
    const jinja_builtin *test = positional.length > test_at ? inner_builtin(run, call, test_at, true, &rest) : NULL;
    for (size_t i = 0; i < list.length; i++) {
        const jinja_value subject = follow(run, list.items[i], test_at ? positional.items[0] : jinja_empty(JINJA_NONE));
        if (jinja_truth(test ? jinja_invoke(run, test, subject, &rest) : subject) == (call->variant & SELECTS))
            jinja_push(run, &kept, list.items[i]);
    }
    return kept;
}

const jinja_builtin jinja_list_filters[] = {
    {"length", length, "", 0},
    {"count", length, "", 0},
    {"list", to_list, "", 0},
    {"first", end_item, "", FIRST},
    {"last", end_item, "", LAST},
    {"reverse", reverse, "", 0},
    {"join", join, "d attribute", 0},
    {"sum", sum, "attribute start", 0},
    {"sort", sort, "reverse case_sensitive attribute", 0},
    {"min", extreme, "case_sensitive attribute", JINJA_LT},
    {"max", extreme, "case_sensitive attribute", JINJA_GT},
    {"unique", unique, "case_sensitive attribute", 0},
    {"items", items, "", 0},
    {"dictsort", sort_dict, "case_sensitive by reverse", 0},
    {"map", map, NULL, 0},
    {"select", choose, NULL, SELECTS},
    {"reject", choose, NULL, REJECTS},
    {"selectattr", choose, NULL, SELECTS | BY_ATTRIBUTE},
    {"rejectattr", choose, NULL, REJECTS | BY_ATTRIBUTE},
    {0},
};
