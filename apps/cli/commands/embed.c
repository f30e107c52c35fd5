/* Texts come a line each, and are run in groups, so that the input may be of any size. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/session.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "--npy writes floats as they lie in memory");

enum { GROUP_TEXTS = 256, GROUP_BYTES = 1 << 20, NPY_HEADER_SIZE = 128 };

static const cli_flag flags[] = {
    {"input", CLI_CHOICE, "lines|jsonl",
     .help = "what stdin holds (default: jsonl if its first line is a JSON object)"},
    {"field", CLI_TEXT, "KEY", .help = "the member of each JSON object that is its text (default text)"},
    {"npy", CLI_TEXT, "FILE", .help = "write the vectors as one NumPy array, not as lines of JSON"},
    {"query", CLI_TEXT, "TEXT", .help = "with a reranker: score the texts against this, and print the best first"},
    {"prompt-name", CLI_TEXT, "NAME", .help = "one of the model's prompts, such as query or document"},
    {"prompt", CLI_TEXT, "TEXT", .help = "goes before each text, or before the query"},
    {"dimensions", CLI_INTEGER, "N", "keep only the first N values of each vector", 1, .max = INT32_MAX},
    {"normalize", CLI_SWITCH, .help = "give vectors of length 1, even if the model does not"},
    {"truncate", CLI_SWITCH, .help = "cut a text that is longer than the context, which is else an error"},
    {0},
};

static const cli_flag output_flags[] = {
    {"verbose", CLI_SWITCH, .help = "log settings and timings on stderr", .letter = 'v'},
    {0},
};

/* Where a text came from. */
typedef struct {
    size_t line;
    const kerf_json *id; /* may be NULL */
} origin;

typedef struct {
    cli_session *session;
    const char *query, *format; /* the format is NULL until the first line settles it */
    kerf_embed_options options;
    FILE *npy;
    size_t lines, texts, truncated;     /* so far */
    uint64_t bytes, group_bytes, total; /* of stdin: before the group, in it, and in all or 0 */

    kerf_json_doc doc; /* holds the group's texts */
    kerf_input *inputs;
    origin *origins;
    size_t count, input_capacity, origin_capacity;
} embedder;

static cli_exit parse_line(kerf_str *text, const kerf_json **id, embedder *e) {
    const char *key = cli_text(e->session->args, "field", "text");
    const kerf_json *json = NULL;
    kerf_error err;
    const kerf_status status = kerf_json_parse_strict(&json, &e->doc, text->data, text->size, "JSON", &err);
    cli_need(status == KERF_E_MEMORY ? NULL : e);
    const bool is_object = status == KERF_OK && kerf_json_is(json, KERF_JSON_OBJECT);
    if (!e->format) e->format = is_object || cli_has(e->session->args, "field") ? "jsonl" : "lines";
    if (strcmp(e->format, "lines") == 0) return CLI_OK;
    if (status != KERF_OK) return cli_fail("stdin:%zu: %s", e->lines, err.message);
    *id = kerf_json_get(json, "id");
    if (is_object) json = kerf_json_get(json, key);
    *text = kerf_json_str(json);
    if (kerf_json_is(json, KERF_JSON_STRING)) return CLI_OK;
    return cli_fail("stdin:%zu: it must be a string, or an object whose '%s' is one; see --field", e->lines, key);
}

static cli_exit add_line(embedder *e, const char *line, size_t size) {
    e->lines++;
    e->group_bytes += size;
    if (strspn(line, " \t\r\n") == size) return CLI_OK;
    size -= line[size - 1] == '\n';
    size -= line[size - 1] == '\r';
    kerf_str text = {line, size};
    const kerf_json *id = NULL;
    if (!e->format || strcmp(e->format, "jsonl") == 0) CLI_TRY(parse_line(&text, &id, e));
    if (text.data == line) text.data = cli_need(kerf_arena_text(&e->doc.arena, line, size));
    const bool has_room = KERF_RESERVE(e->inputs, e->input_capacity, e->count + 1) &&
                          KERF_RESERVE(e->origins, e->origin_capacity, e->count + 1);
    if (!has_room) return cli_fail("out of memory");
    e->inputs[e->count] = (kerf_input){.text = text.data, .size = text.size};
    e->origins[e->count++] = (origin){e->lines, id};
    return CLI_OK;
}

/* The texts of a query are one group, since they are sorted together. */
static cli_exit read_group(embedder *e) {
    kerf_json_doc_free(&e->doc);
    e->doc = (kerf_json_doc){0};
    e->bytes += e->group_bytes;
    e->count = e->group_bytes = 0;
    while (e->query || e->count == 0 || (e->count < GROUP_TEXTS && e->group_bytes < GROUP_BYTES)) {
        char *line;
        size_t size;
        CLI_TRY(cli_read_line(&line, &size));
        const cli_exit result = size ? add_line(e, line, size) : CLI_OK;
        free(line);
        if (result != CLI_OK || !size) return result;
    }
    return CLI_OK;
}

static bool show_progress(void *user, const char *task, uint64_t done, uint64_t total) {
    const embedder *e = user;
    return cli_progress(NULL, task, e->bytes + e->group_bytes * done / total, e->total);
}

/* The library counts the group's inputs, and the user stdin's lines. */
static cli_exit check_call(const embedder *e, kerf_status status, const kerf_error *err) {
    if (status == KERF_OK) return CLI_OK;
    if (!kerf_starts_with(err->message, e->query ? "document " : "input "))
        return cli_flag_status(e->session, status, err);
    char *cause = NULL;
    const size_t index = strtoul(strchr(err->message, ' '), &cause, 10);
    if (index >= e->count) return cli_status(status, err);
    const bool may_cut = status == KERF_E_CONTEXT && !(e->options.flags & KERF_EMBED_TRUNCATE);
    return cli_fail("stdin:%zu%s%s", e->origins[index].line, cause, may_cut ? " with --truncate" : "");
}

/* Opens a result's line. */
static void print_origin(const embedder *e, size_t index) {
    cli_console_clear();
    printf("{\"index\":%zu,\"line\":%zu,", e->texts + index, e->origins[index].line);
    if (!e->origins[index].id) return;
    kerf_buffer id = {0};
    kerf_json_write(&id, e->origins[index].id);
    printf("\"id\":%s,", (char *)cli_need(id.failed ? NULL : id.data));
    kerf_buffer_free(&id);
}

static cli_exit embed_group(embedder *e) {
    kerf_embeddings *result;
    kerf_error err;
    CLI_TRY(check_call(e, kerf_embed(&result, e->session->engine, e->inputs, e->count, &e->options, &err), &err));
    const float *value = result->values;
    if (e->npy) fwrite(value, sizeof *value * result->dimensions, result->count, e->npy);
    for (size_t i = 0; i < result->count && !e->npy; i++) {
        print_origin(e, i);
        for (uint32_t d = 0; d < result->dimensions; d++) printf(d ? ",%.9g" : "\"embedding\":[%.9g", *value++);
        puts("]}");
    }
    e->truncated += result->truncated;
    kerf_embeddings_free(result);
    return CLI_OK;
}

static cli_exit rerank_group(embedder *e) {
    const kerf_input query = {.text = e->query, .size = strlen(e->query)};
    kerf_ranking *result;
    kerf_error err;
    CLI_TRY(
        check_call(e, kerf_rerank(&result, e->session->engine, &query, e->inputs, e->count, &e->options, &err), &err));
    for (const size_t *i = result->order; i < result->order + result->count; i++) {
        print_origin(e, *i);
        printf("\"score\":%.9g,\"logit\":%.9g}\n", result->scores[*i], result->logits[*i]);
    }
    e->truncated += result->truncated;
    kerf_ranking_free(result);
    return CLI_OK;
}

static cli_exit run_groups(embedder *e) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode)) e->total = (uint64_t)input.st_size;
    if (isatty(STDIN_FILENO)) cli_note("Reading from the terminal; Ctrl-D ends the input.");
    do {
        CLI_TRY(read_group(e));
        CLI_TRY((e->query ? rerank_group : embed_group)(e));
        e->texts += e->count;
        CLI_TRY(cli_flush());
    } while (!feof(stdin));
    if (e->truncated) cli_note("%zu of %zu texts were cut to fit the context.", e->truncated, e->texts);
    return CLI_OK;
}

/* Version 1.0 of the format, padded to a size that holds any shape. */
static void write_npy_header(const embedder *e) {
    const uint32_t width =
        e->options.dimensions ? e->options.dimensions : kerf_engine_describe(e->session->engine)->dimensions;
    const char start[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_HEADER_SIZE - 10, 0};
    char text[NPY_HEADER_SIZE];
    snprintf(text, sizeof text, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %u)}", e->texts, width);
    fwrite(start, sizeof start, 1, e->npy);
    fprintf(e->npy, "%-*s\n", NPY_HEADER_SIZE - (int)sizeof start - 1, text);
}

/* The file gets its name only once it is whole. */
static cli_exit write_npy(embedder *e, const char *path, const char *partial) {
    struct stat existing;
    if (stat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return cli_fail("cannot write %s: --npy needs an ordinary file", path);
    CLI_TRY(cli_create(&e->npy, partial));
    write_npy_header(e);
    cli_exit result = run_groups(e);
    if (result == CLI_OK && fseek(e->npy, 0, SEEK_SET) != 0)
        result = cli_fail("cannot write %s: %s", path, strerror(errno));
    if (result == CLI_OK) write_npy_header(e);
    if (cli_close(e->npy, path) != CLI_OK) result = CLI_FAILED;
    if (result == CLI_OK && rename(partial, path) != 0) result = cli_fail("cannot write %s: %s", path, strerror(errno));
    if (result != CLI_OK) remove(partial);
    return result;
}

static cli_exit embed_stdin(cli_session *session) {
    const cli_args *args = session->args;
    const char *path = cli_text(args, "npy", NULL);
    embedder e = {.session = session, .query = cli_text(args, "query", NULL), .format = cli_text(args, "input", NULL)};
    e.options = (kerf_embed_options){
        .size = sizeof e.options,
        .flags = (cli_has(args, "truncate") ? KERF_EMBED_TRUNCATE : 0) |
                 (cli_has(args, "normalize") ? KERF_EMBED_NORMALIZE : 0),
        .prompt_name = cli_text(args, "prompt-name", NULL),
        .prompt = cli_text(args, "prompt", NULL),
        .dimensions = (uint32_t)cli_integer(args, "dimensions", 0),
        .progress = show_progress,
        .user = &e,
    };
    kerf_error err;
    CLI_TRY(cli_status(kerf_model_need_task(session->model, e.query ? KERF_TASK_RERANK : KERF_TASK_EMBED, &err), &err));
    CLI_TRY(cli_open_engine(session));
    kerf_buffer partial = {0};
    if (path) kerf_buffer_printf(&partial, "%s.%d.partial", path, (int)getpid());
    const cli_exit result = path ? write_npy(&e, path, cli_need(partial.data)) : run_groups(&e);
    cli_phases_end("encoding");
    kerf_buffer_free(&partial);
    kerf_json_doc_free(&e.doc);
    free(e.inputs);
    free(e.origins);
    return result;
}

static cli_exit embed(const cli_args *args) {
    if (cli_has(args, "query") && cli_has(args, "npy"))
        return cli_misuse(args->command, "--npy holds vectors, and --query gives scores");
    return cli_with_model(args, embed_stdin);
}

const cli_command cli_embed = {
    .name = "embed",
    .summary = "Turn the lines on stdin into vectors, or rank them by a query",
    .operands = {"MODEL"},
    .text_hint = "the texts come on stdin, one a line",
    .sections = {{"Embedding", flags}, {"Engine", cli_engine_flags}, {"Output", output_flags}},
    .run = embed,
};
