/* Finding and calling built-ins, attributes and items; the global functions; the methods of lists and dicts. */
#include "text/jinja/builtins.h"

#include <string.h>
#include <time.h>

enum { RANGE_LIMIT = 100000, DATE_SIZE = 1024 };

const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, jinja_value name) {
    for (; table->name; table++)
        if (jinja_spells(name, table->name)) return table;
    return NULL;
}

const jinja_builtin *jinja_find_filter(jinja_value name) {
    const jinja_builtin *filter = jinja_find_builtin(jinja_text_filters, name);
    if (!filter) filter = jinja_find_builtin(jinja_value_filters, name);
    return filter ? filter : jinja_find_builtin(jinja_list_filters, name);
}

void jinja_unknown(jinja_run *run, const char *kind, jinja_value name) {
    jinja_fail(run, KERF_E_UNSUPPORTED, "unknown %s '%s'", kind, jinja_encode(run, name));
}

/* Walks the parameters, and gives each the argument with its position or its name. */
static void bind(jinja_run *run, const jinja_builtin *builtin, jinja_call *call) {
    const jinja_value positional = call->all->positional;
    const jinja_dict *named = &call->all->named;
    size_t bound = 0;
    const char *parameter = builtin->parameters;
    for (size_t i = 0; *parameter; i++) {
        const size_t length = strcspn(parameter, " ");
        if (i < positional.length) call->arg[i] = positional.items[i];
        for (size_t k = 0; k < named->count && call->arg[i].type == JINJA_ABSENT; k++) {
            const jinja_entry *entry = &named->entries[k];
            if (entry->key.length == length && !strncmp(jinja_encode(run, entry->key), parameter, length))
                call->arg[i] = entry->value;
        }
        bound += call->arg[i].type != JINJA_ABSENT;
        parameter += length + (parameter[length] == ' ');
    }
    if (bound != positional.length + named->count)
        jinja_refuse(run, "'%s' takes only the arguments (%s)", builtin->name, builtin->parameters);
}

jinja_value jinja_invoke(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                         const jinja_arguments *arguments) {
    jinja_call call = {.self = self, .all = arguments, .variant = builtin->variant};
    if (builtin->parameters) bind(run, builtin, &call);
    jinja_enter(run);
    const jinja_value result = builtin->function(run, &call);
    jinja_leave(run);
    return result.type == JINJA_ABSENT ? jinja_empty(JINJA_UNDEFINED) : result;
}

static const jinja_builtin *methods_of(jinja_type type) {
    switch (type) {
    case JINJA_STRING: return jinja_string_methods;
    case JINJA_LIST:
    case JINJA_TUPLE: return jinja_list_methods;
    case JINJA_DICT: return jinja_dict_methods;
    case JINJA_LOOP: return jinja_loop_methods;
    default: return NULL;
    }
}

/* This and own_item give an absent value if there is none. */
static jinja_value own_attribute(jinja_run *run, jinja_value whole, jinja_value name) {
    const jinja_builtin *methods = methods_of(whole.type), *method = methods ? jinja_find_builtin(methods, name) : NULL;
    if (!method)
        return whole.type == JINJA_LOOP ? jinja_loop_attribute(run, whole.loop, name) : jinja_empty(JINJA_ABSENT);
    jinja_value *self = jinja_alloc(run, 1, sizeof *self);
    *self = whole;
    return (jinja_value){.type = JINJA_FUNCTION, .function = method, .self = self};
}

static jinja_value own_item(jinja_run *run, jinja_value whole, jinja_value key) {
    if (whole.type == JINJA_UNDEFINED) jinja_mismatch(run, whole, "a value with items");
    if (whole.type == JINJA_DICT || whole.type == JINJA_NAMESPACE) {
        const jinja_value *value = jinja_dict_find(run, whole.dict, key);
        if (value) return *value;
    } else if (jinja_is_indexed(whole) && jinja_is_integer(key)) {
        const int64_t index = key.integer < 0 ? key.integer + whole.length : key.integer;
        if (index >= 0 && index < whole.length) return jinja_element(whole, (size_t)index);
    }
    return jinja_empty(JINJA_ABSENT);
}

jinja_value jinja_attribute(jinja_run *run, jinja_value whole, jinja_value name) {
    jinja_value value = own_attribute(run, whole, name);
    if (value.type == JINJA_ABSENT) value = own_item(run, whole, name);
    return value.type == JINJA_ABSENT ? jinja_undefined(name) : value;
}

jinja_value jinja_item(jinja_run *run, jinja_value whole, jinja_value key) {
    jinja_value value = own_item(run, whole, key);
    if (value.type == JINJA_ABSENT && key.type == JINJA_STRING) value = own_attribute(run, whole, key);
    return value.type == JINJA_ABSENT ? jinja_undefined(key) : value;
}

static jinja_value make_range(jinja_run *run, const jinja_call *call) {
    const bool has_start = call->arg[1].type != JINJA_ABSENT;
    const int64_t start = has_start ? jinja_need_int(run, call->arg[0]) : 0,
                  stop = jinja_need_int(run, call->arg[has_start]);
    const int64_t step = call->arg[2].type != JINJA_ABSENT ? jinja_need_int(run, call->arg[2]) : 1;
    if (!step) jinja_refuse(run, "a range's step cannot be zero");
    const __int128 distance = (__int128)stop - start;
    const __int128 count = KERF_MAX((distance + step + (step > 0 ? -1 : 1)) / step, 0);
    if (count > RANGE_LIMIT) jinja_fail(run, KERF_E_LIMIT, "a range is longer than the limit of %d", RANGE_LIMIT);
    jinja_value *items = jinja_alloc(run, (size_t)count, sizeof *items);
    for (__int128 i = 0; i < count; i++) items[i] = jinja_int((int64_t)(start + i * step));
    return (jinja_value){.type = JINJA_RANGE, .length = (uint32_t)count, .items = items};
}

static void add_pairs(jinja_run *run, jinja_dict *dict, jinja_value source) {
    const jinja_value pairs =
        source.type == JINJA_DICT ? jinja_dict_items(run, source.dict) : jinja_iterate(run, source);
    for (size_t i = 0; i < pairs.length; i++) {
        jinja_spend(run, 1);
        const jinja_value pair = jinja_iterate(run, pairs.items[i]);
        if (pair.length != 2) jinja_refuse(run, "a dict is made from pairs");
        jinja_dict_set(run, dict, pair.items[0], pair.items[1]);
    }
}

static jinja_value make_dict(jinja_run *run, const jinja_call *call) {
    const jinja_value positional = call->all->positional;
    if (positional.length > 1) jinja_refuse(run, "a dict is made from at most one positional argument");
    jinja_value dict = jinja_new_dict(run);
    if (positional.length) add_pairs(run, dict.dict, positional.items[0]);
    add_pairs(run, dict.dict, jinja_dict_items(run, &call->all->named));
    dict.type = (uint8_t)call->variant;
    return dict;
}

static jinja_value raise_exception(jinja_run *run, const jinja_call *call) {
    jinja_refuse(run, "%s", jinja_encode(run, jinja_str(run, call->arg[0])));
}

static jinja_value strftime_now(jinja_run *run, const jinja_call *call) {
    const jinja_value format = jinja_need_string(run, call->arg[0]);
    const time_t now = (time_t)run->now;
    struct tm fields;
    char *date = jinja_alloc(run, DATE_SIZE, 1);
    const size_t size = gmtime_r(&now, &fields) ? strftime(date, DATE_SIZE, jinja_encode(run, format), &fields) : 0;
    if (!size && format.length) jinja_refuse(run, "the date cannot be formatted in %d bytes", DATE_SIZE);
    bool plain = false;
    for (size_t i = 0; i < format.length; i++) plain |= (format.chars[i] & JINJA_PLAIN) != 0;
    return jinja_decode(run, date, size, plain, KERF_E_TEMPLATE);
}

const jinja_builtin jinja_globals[] = {
    {"range", make_range, "start stop step", 0},     {"dict", make_dict, NULL, JINJA_DICT},
    {"namespace", make_dict, NULL, JINJA_NAMESPACE}, {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", strftime_now, "format", 0},     {0},
};

static jinja_value dict_get(jinja_run *run, const jinja_call *call) {
    const jinja_value *value = jinja_dict_find(run, call->self.dict, call->arg[0]);
    return value ? *value : call->arg[1].type == JINJA_ABSENT ? jinja_empty(JINJA_NONE) : call->arg[1];
}

enum { KEYS, VALUES, ITEMS };

static jinja_value dict_view(jinja_run *run, const jinja_call *call) {
    const jinja_dict *dict = call->self.dict;
    if (call->variant == ITEMS) return jinja_dict_items(run, dict);
    jinja_value view = jinja_empty(JINJA_VIEW);
    for (size_t i = 0; i < dict->count; i++)
        jinja_push(run, &view, call->variant == KEYS ? dict->entries[i].key : dict->entries[i].value);
    return view;
}

/* Nothing can change a list or a dict, so a copy may be the same one. */
static jinja_value copy(jinja_run *run __attribute__((unused)), const jinja_call *call) { return call->self; }

const jinja_builtin jinja_dict_methods[] = {
    {"get", dict_get, "key default", 0}, {"keys", dict_view, "", KEYS}, {"values", dict_view, "", VALUES},
    {"items", dict_view, "", ITEMS},     {"copy", copy, "", 0},         {0},
};

enum { COUNT, INDEX };

static jinja_value search_list(jinja_run *run, const jinja_call *call) {
    int64_t count = 0;
    jinja_spend(run, call->self.length);
    for (uint32_t i = 0; i < call->self.length; i++) {
        count += jinja_equal(run, call->self.items[i], call->arg[0]);
        if (count && call->variant == INDEX) return jinja_int(i);
    }
    if (call->variant == INDEX) jinja_refuse(run, "the value is not in the list");
    return jinja_int(count);
}

const jinja_builtin jinja_list_methods[] = {
    {"count", search_list, "value", COUNT}, {"index", search_list, "value", INDEX}, {"copy", copy, "", 0}, {0}};
