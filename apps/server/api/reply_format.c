/* The fields that constrain a reply's content to a schema, a regular expression, a list of choices or a grammar. */
#include <string.h>

#include "server/api/conversation.h"

typedef enum { SCHEMA, ANY_OBJECT, REGEX, CHOICE, GRAMMAR } format_kind;

typedef struct {
    const char *key;
    format_kind kind;
} format_field;

/* vLLM's older fields and llama.cpp's, and then the members of vLLM's `structured_outputs`. */
static const format_field root_fields[] = {{"guided_json", SCHEMA},   {"guided_regex", REGEX},
                                           {"guided_choice", CHOICE}, {"guided_grammar", GRAMMAR},
                                           {"json_schema", SCHEMA},   {"grammar", GRAMMAR}};
static const format_field nested_fields[] = {
    {"json", SCHEMA}, {"json_object", ANY_OBJECT}, {"regex", REGEX}, {"choice", CHOICE}, {"grammar", GRAMMAR}};

static const srv_unsupported root_unsupported[] = {
    {"grammar_lazy", "false"}, {"guided_whitespace_pattern", NULL}, {"structural_tag", NULL}, {0}};

typedef struct {
    const char *key; /* of the field that gave it; NULL if none has */
    format_kind kind;
    kerf_buffer text;
} content_format;

/* Writes a list of choices as a regular expression. */
static void write_choices(kerf_buffer *out, srv_field list) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 _";
    if (srv_length(list) == 0) srv_refuse(list, "must have at least one string");
    kerf_buffer_puts(out, "(");
    for (size_t i = 0; i < srv_length(list); i++) {
        const kerf_json *choice = srv_text(srv_item(&list, i));
        if (i > 0) kerf_buffer_puts(out, "|");
        for (size_t at = 0; at < kerf_json_size(choice) && out->size <= KERF_SCHEMA_SIZE_LIMIT; at++) {
            const uint8_t byte = (uint8_t)choice->text[at];
            if (byte >= 0x80 || (byte && strchr(plain, byte)))
                kerf_buffer_append(out, &byte, 1);
            else
                kerf_buffer_printf(out, "\\x%02x", byte);
        }
    }
    kerf_buffer_puts(out, ")");
}

static void take(content_format *self, srv_field field, format_kind kind, const char *key) {
    if (!field.value || (kind == ANY_OBJECT && !srv_bool(field, false))) return;
    if (kind == GRAMMAR && srv_is(field, KERF_JSON_STRING) && !kerf_json_size(field.value)) return; /* means none */
    if (self->key) srv_refuse(field, "cannot be used with %s", self->key);
    self->key = key, self->kind = kind;
    if (kind == CHOICE)
        write_choices(&self->text, field);
    else if (kind == ANY_OBJECT)
        srv_json(&self->text, "{'type':'object'}");
    else if (kind == SCHEMA && !srv_is(field, KERF_JSON_STRING))
        kerf_json_write(&self->text, field.value);
    else
        srv_copy_string(&self->text, field);
    if (kind == REGEX && self->text.size == 0) kerf_buffer_puts(&self->text, "()");
    if (self->text.failed) srv_fail_memory(field.problem);
    if (self->text.size == 0) srv_refuse(field, "is empty");
}

static void read_response_format(content_format *self, srv_field given) {
    if (!given.value) return;
    const srv_field type = srv_required(srv_member(&given, "type")), wrapper = srv_member(&given, "json_schema");
    const srv_field beside = srv_member(&given, "schema"); /* as Responses, Messages and llama.cpp's clients give it */
    const char *name = srv_name(type, "text");
    const bool is_wrapped = wrapper.value || strcmp(given.key, "response_format") == 0;
    const bool is_object = strcmp(name, "json_object") == 0;
    if (strcmp(name, "json_schema") == 0 || (is_object && beside.value))
        take(self, srv_required(beside.value || !is_wrapped ? beside : srv_member(&wrapper, "schema")), SCHEMA,
             given.key);
    else if (is_object)
        take(self, (srv_field){&(kerf_json){KERF_JSON_BOOLEAN, .number = 1}, .problem = given.problem}, ANY_OBJECT,
             given.key);
    else if (strcmp(name, "text") != 0)
        srv_refuse(type, "must be text, json_object or json_schema");
}

/* Any other member of `structured_outputs` changes what is allowed, so none may be ignored. */
static void read_structured_outputs(content_format *self, srv_field given) {
    if (given.value && !srv_is(given, KERF_JSON_OBJECT)) srv_refuse(given, "must be an object");
    KERF_JSON_EACH(member, given.value) {
        const srv_field field = srv_member(&given, member->key);
        size_t i = 0;
        while (i < KERF_COUNT(nested_fields) && strcmp(nested_fields[i].key, member->key) != 0) i++;
        if (i < KERF_COUNT(nested_fields))
            take(self, field, nested_fields[i].kind, member->key);
        else if (field.value && !(srv_is(field, KERF_JSON_BOOLEAN) && !kerf_json_is_true(field.value)))
            srv_refuse(field, "is not supported");
    }
}

static void compile(srv_job *job, kerf_structure_options options, srv_field response_format, bool is_optional) {
    const srv_field *body = &job->body;
    content_format chosen = {0};
    srv_refuse_unsupported(body, root_unsupported);
    read_response_format(&chosen, response_format);
    read_structured_outputs(&chosen, srv_member(body, "structured_outputs"));
    for (size_t i = 0; i < KERF_COUNT(root_fields); i++)
        take(&chosen, srv_member(body, root_fields[i].key), root_fields[i].kind, root_fields[i].key);
    if (!is_optional && job->options.text_flags & KERF_TEXT_CONTINUES &&
        (chosen.key || options.flags & KERF_STRUCTURE_CALL_REQUIRED))
        srv_fail(&job->problem, 400, NULL, "a reply that continues a message cannot have a schema or a required call");
    options.size = sizeof options;
    if (chosen.kind <= ANY_OBJECT)
        options.schema = chosen.text.data, options.schema_size = chosen.text.size;
    else if (chosen.kind == GRAMMAR)
        options.grammar = chosen.text.data, options.grammar_size = chosen.text.size;
    else
        options.regex = chosen.text.data, options.regex_size = chosen.text.size;
    kerf_error err;
    if (!job->problem.status && (chosen.key || !is_optional))
        srv_check(&job->problem, kerf_structure_compile(&job->structure, job->model->files, &options, &err), &err);
    kerf_buffer_free(&chosen.text);
}

void srv_compile_structure(srv_job *job, kerf_structure_options options, srv_field format) {
    compile(job, options, format, false);
}

void srv_read_structure(srv_job *job, const srv_field *body) {
    compile(job, (kerf_structure_options){0}, srv_member(body, "response_format"), true);
}
