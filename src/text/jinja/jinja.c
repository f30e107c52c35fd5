/* The entry points: JSON goes in, and text with its plain ranges comes out. */
#include "text/jinja/jinja.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/interpret.h"

struct kerf_jinja {
    kerf_arena arena;
    const char *name;
    const jinja_node *body;
    jinja_value literals;
};

typedef void task_fn(jinja_run *run, void *task);

static void catch_failure(jinja_run *run, task_fn *function, void *task) {
    if (!setjmp(run->escape)) function(run, task);
}

/* Numbers and dates are read and written in the C locale, whatever the host program has set. */
static kerf_status perform(jinja_run *run, task_fn *function, void *task, kerf_error *err) {
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", NULL);
    if (!c_locale) return kerf_fail_memory(err);
    locale_t previous = uselocale(c_locale);
    catch_failure(run, function, task);
    uselocale(previous);
    freelocale(c_locale);
    if (err && run->error.status != KERF_OK) *err = run->error;
    return run->error.status;
}

typedef struct {
    kerf_jinja *jinja;
    const char *source;
    size_t size;
} parse_task;

static void parse(jinja_run *run, void *data) {
    const parse_task *task = data;
    if (task->size > KERF_JINJA_SOURCE_LIMIT)
        jinja_fail(run, KERF_E_LIMIT, "larger than the limit of %d bytes", KERF_JINJA_SOURCE_LIMIT);
    jinja_value source = jinja_decode(run, task->source, task->size, false, KERF_E_FORMAT);
    if (source.length && source.chars[0] == 0xfeff) source = jinja_part(source, 1, source.length);
    jinja_parser parser = {.run = run, .token = jinja_lex(run, source), .literals = jinja_empty(JINJA_LIST)};
    task->jinja->body = jinja_parse_template(&parser);
    task->jinja->literals = parser.literals;
    const size_t name_size = strlen(run->name) + 1;
    task->jinja->name = memcpy(jinja_alloc(run, name_size, 1), run->name, name_size);
}

kerf_status kerf_jinja_parse(kerf_jinja **out, const char *source, size_t size, const char *name, kerf_error *err) {
    *out = NULL;
    parse_task task = {calloc(1, sizeof *task.jinja), source, size};
    if (!task.jinja) return kerf_fail_memory(err);
    jinja_run run = {.name = name};
    const kerf_status status = perform(&run, parse, &task, err);
    task.jinja->arena = run.arena;
    if (status == KERF_OK)
        *out = task.jinja;
    else
        kerf_jinja_free(task.jinja);
    return status;
}

void kerf_jinja_free(kerf_jinja *jinja) {
    if (jinja) kerf_arena_free(&jinja->arena);
    free(jinja);
}

bool kerf_jinja_has_literal(const kerf_jinja *jinja, const char *word) {
    for (size_t i = 0; i < jinja->literals.length; i++)
        if (jinja_spells(jinja->literals.items[i], word)) return true;
    return false;
}

/* An integer past 64 bits keeps its digits for printing, and computes as a float. */
static jinja_value import_integer(const kerf_json *json) {
    errno = 0;
    const int64_t value = strtoll(json->text, NULL, 10);
    return errno ? (jinja_value){.type = JINJA_FLOAT, .real = json->number, .digits = json->text} : jinja_int(value);
}

static jinja_value import(jinja_run *run, const kerf_json *json);

static jinja_value import_array(jinja_run *run, const kerf_json *json) {
    jinja_value list = jinja_empty(JINJA_LIST);
    for (size_t i = 0; i < kerf_json_count(json); i++) jinja_push(run, &list, import(run, kerf_json_at(json, i)));
    return list;
}

static size_t pieces_size(const kerf_json *json) {
    size_t size = kerf_json_size(json);
    for (size_t i = 0; i < kerf_json_count(json) && json->is_trusted; i++) size += pieces_size(kerf_json_at(json, i));
    return size;
}

static void append_pieces(jinja_run *run, jinja_value *text, const kerf_json *json) {
    if (kerf_json_is(json, KERF_JSON_STRING)) {
        jinja_append_utf8(run, text, json->text, json->size, !json->is_trusted);
    } else if (json && json->is_trusted) {
        for (size_t i = 0; i < kerf_json_count(json); i++) append_pieces(run, text, kerf_json_at(json, i));
    } else {
        const jinja_json_style style = {.comma = jinja_ascii(run, ", "), .colon = jinja_ascii(run, ": ")};
        jinja_append(run, text, jinja_json(run, import(run, json), &style));
    }
}

static jinja_value import_pieces(jinja_run *run, const kerf_json *json) {
    jinja_value text = jinja_reserve(run, KERF_MIN(pieces_size(json), KERF_JINJA_LENGTH_LIMIT));
    append_pieces(run, &text, json);
    return text;
}

static jinja_value import_object(jinja_run *run, const kerf_json *json) {
    const jinja_value dict = jinja_new_dict(run);
    KERF_JSON_EACH(member, json) {
        jinja_dict_set(run, dict.dict, jinja_decode(run, member->key, strlen(member->key), true, KERF_E_ARGUMENT),
                       import(run, member->value));
    }
    return dict;
}

static jinja_value import(jinja_run *run, const kerf_json *json) {
    jinja_value value = jinja_empty(JINJA_NONE);
    jinja_enter(run);
    switch (kerf_json_type_of(json)) {
    default: break;
    case KERF_JSON_BOOLEAN: value = jinja_bool(kerf_json_is_true(json)); break;
    case KERF_JSON_INTEGER: value = import_integer(json); break;
    case KERF_JSON_REAL: value = jinja_float(kerf_json_number(json)); break;
    case KERF_JSON_ARRAY: value = (json->is_trusted ? import_pieces : import_array)(run, json); break;
    case KERF_JSON_OBJECT: value = import_object(run, json); break;
    case KERF_JSON_STRING:
        value = jinja_decode(run, kerf_json_text(json), kerf_json_size(json), !json->is_trusted, KERF_E_ARGUMENT);
    }
    jinja_leave(run);
    value.plain = true;
    return value;
}

static size_t utf8_size(jinja_value text) {
    size_t size = text.length;
    for (size_t i = 0; i < text.length; i++) {
        const int32_t code = jinja_code(text.chars[i]);
        size += (size_t)(code > 0x7f) + (code > 0x7ff) + (code > 0xffff);
    }
    return size;
}

static void export(jinja_run *run, kerf_prompt *out, jinja_value text) {
    size_t capacity = 0;
    kerf_buffer *bytes = &out->text;
    if (!KERF_RESERVE(bytes->data, bytes->capacity, utf8_size(text) + 1))
        jinja_fail(run, KERF_E_MEMORY, "out of memory");
    for (size_t i = 0; i < text.length;) {
        const size_t start = bytes->size;
        const jinja_char mark = text.chars[i] & JINJA_PLAIN;
        for (; i < text.length && (text.chars[i] & JINJA_PLAIN) == mark; i++)
            bytes->size +=
                (size_t)utf8proc_encode_char(jinja_code(text.chars[i]), (uint8_t *)bytes->data + bytes->size);
        if (!mark) continue;
        if (!KERF_RESERVE(out->plain, capacity, out->plain_count + 1)) jinja_fail(run, KERF_E_MEMORY, "out of memory");
        out->plain[out->plain_count].start = start;
        out->plain[out->plain_count++].end = bytes->size;
    }
    bytes->data[bytes->size] = 0;
}

typedef struct {
    kerf_prompt *out;
    const kerf_jinja *jinja;
    const kerf_json *variables;
} render_task;

static void render(jinja_run *run, void *data) {
    const render_task *task = data;
    jinja_scope *scope = jinja_new_scope(run, NULL);
    scope->variables = *import_object(run, task->variables).dict;
    jinja_execute(run, scope, task->jinja->body);
    export(run, task->out, run->output);
}

kerf_status kerf_jinja_render(kerf_prompt *out, const kerf_jinja *jinja, const kerf_json *variables, int64_t now,
                              uint64_t *steps, kerf_error *err) {
    *out = (kerf_prompt){0};
    jinja_run run = {.name = jinja->name, .steps = *steps, .now = now, .output = jinja_empty(JINJA_STRING)};
    const kerf_status status = perform(&run, render, &(render_task){out, jinja, variables}, err);
    *steps = run.steps;
    kerf_arena_free(&run.arena);
    if (status != KERF_OK) kerf_prompt_free(out);
    return status;
}

void kerf_prompt_free(kerf_prompt *prompt) {
    kerf_buffer_free(&prompt->text);
    free(prompt->plain);
    *prompt = (kerf_prompt){0};
}
