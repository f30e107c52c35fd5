/* Streams tokenizer.json. As a tree, the vocabulary and the merges would take ten times the file's size. */
#include <yajl/yajl_parse.h>

#include "base/file.h"
#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"

enum { CHUNK_SIZE = 1 << 20 };

/* A vocabulary that is a list belongs to another kind of model, which is refused once its type is known. */
typedef enum { IN_TREE, IN_VOCAB, IN_MERGES, IN_FOREIGN_VOCAB } section;

typedef struct {
    json_object *root, *open[KERF_JSON_DEPTH_LIMIT];
    size_t depth;
    kerf_json_tally tally; /* of the tree */
    kerf_buffer key;
    section section;
    size_t section_depth;
    kerf_vocab *vocab;
    kerf_buffer left; /* of the open pair */
    size_t part_count;
    kerf_status status;
    kerf_error *err;
} scanner;

static kerf_status fail_shape(const scanner *s) {
    if (s->section == IN_VOCAB)
        return kerf_fail(s->err, KERF_E_FORMAT, "the id of '%.*s' is not an integer",
                         KERF_SLICE_SHOWN(kerf_slice_in(&s->key)));
    return kerf_fail(s->err, KERF_E_FORMAT, "a merge must be \"left right\" or [\"left\", \"right\"]");
}

/* Takes over `value`, for which NULL is a failed allocation. */
static kerf_status attach(scanner *s, json_object *value) {
    if (!value) return kerf_fail_memory(s->err);
    if (s->depth == 0) {
        s->root = value;
        return KERF_OK;
    }
    json_object *parent = s->open[s->depth - 1];
    if (json_object_is_type(parent, json_type_array) ? json_object_array_add(parent, value)
                                                     : json_object_object_add(parent, s->key.data, value)) {
        json_object_put(value);
        return kerf_fail_memory(s->err);
    }
    s->tally.values++;
    s->tally.objects += json_object_is_type(value, json_type_object);
    return kerf_json_check_tally(&s->tally, s->err);
}

static kerf_status take_scalar(scanner *s, json_object *value) {
    if (s->section == IN_TREE) return attach(s, value);
    json_object_put(value);
    return s->section == IN_FOREIGN_VOCAB ? KERF_OK : fail_shape(s);
}

static kerf_status take_merge_part(scanner *s, kerf_slice part) {
    if (s->part_count++ > 0) return kerf_vocab_add_merge(s->vocab, kerf_slice_in(&s->left), part, s->err);
    s->left.size = 0;
    kerf_buffer_append(&s->left, part.data, part.size);
    return s->left.failed ? kerf_fail_memory(s->err) : KERF_OK;
}

static kerf_status take_merge_string(scanner *s, kerf_slice text) {
    if (s->section_depth == 2) return take_merge_part(s, text);
    if (text.size >= 8 && memcmp(text.data, "#version", 8) == 0) return KERF_OK;
    const char *space = memchr(text.data, ' ', text.size);
    if (!space) return fail_shape(s);
    const size_t left_size = (size_t)(space - text.data);
    return kerf_vocab_add_merge(s->vocab, kerf_slice_cut(text, 0, left_size),
                                kerf_slice_cut(text, left_size + 1, text.size), s->err);
}

static section section_opened(const scanner *s, bool array) {
    if (s->depth != 2 || s->open[1] != kerf_json_get(s->root, "model")) return IN_TREE;
    if (strcmp(s->key.data, "vocab") == 0) return array ? IN_FOREIGN_VOCAB : IN_VOCAB;
    return array && strcmp(s->key.data, "merges") == 0 ? IN_MERGES : IN_TREE;
}

static kerf_status open_container(scanner *s, bool array) {
    if (s->depth + s->section_depth == KERF_JSON_DEPTH_LIMIT)
        return kerf_fail(s->err, KERF_E_LIMIT, "nested deeper than the limit of %d", KERF_JSON_DEPTH_LIMIT);
    if (s->section != IN_TREE) {
        s->part_count = 0;
        const bool is_pair = ++s->section_depth == 2 && s->section == IN_MERGES && array;
        return is_pair || s->section == IN_FOREIGN_VOCAB ? KERF_OK : fail_shape(s);
    }
    json_object *container = array ? json_object_new_array() : json_object_new_object();
    KERF_TRY(attach(s, container));
    s->section = section_opened(s, array);
    if (s->section == IN_TREE)
        s->open[s->depth++] = container;
    else
        s->section_depth = 1;
    return KERF_OK;
}

static kerf_status close_container(scanner *s) {
    if (s->section == IN_TREE)
        s->depth--;
    else if (--s->section_depth == 0)
        s->section = IN_TREE;
    else if (s->section == IN_MERGES && s->part_count != 2)
        return fail_shape(s);
    return KERF_OK;
}

/* yajl goes on while its callbacks return true. */
static int proceed(scanner *s, kerf_status status) {
    s->status = status;
    return status == KERF_OK;
}

static int on_null(void *context) {
    scanner *s = context;
    return proceed(s, s->section == IN_VOCAB || s->section == IN_MERGES ? fail_shape(s) : KERF_OK);
}

static int on_integer(void *context, long long value) {
    scanner *s = context;
    if (s->section == IN_VOCAB) return proceed(s, kerf_vocab_set(s->vocab, value, kerf_slice_in(&s->key), s->err));
    return proceed(s, take_scalar(s, json_object_new_int64(value)));
}

static int on_string(void *context, const unsigned char *text, size_t size) {
    scanner *s = context;
    if (s->section == IN_MERGES) return proceed(s, take_merge_string(s, (kerf_slice){(const char *)text, size}));
    return proceed(s, take_scalar(s, json_object_new_string_len((const char *)text, (int)size)));
}

static int on_key(void *context, const unsigned char *text, size_t size) {
    scanner *s = context;
    s->key.size = 0;
    kerf_buffer_append(&s->key, text, size);
    return proceed(s, s->key.failed ? kerf_fail_memory(s->err) : KERF_OK);
}

static int on_boolean(void *s, int value) { return proceed(s, take_scalar(s, json_object_new_boolean(value))); }
static int on_double(void *s, double value) { return proceed(s, take_scalar(s, json_object_new_double(value))); }
static int on_object(void *s) { return proceed(s, open_container(s, false)); }
static int on_array(void *s) { return proceed(s, open_container(s, true)); }
static int on_close(void *s) { return proceed(s, close_container(s)); }

static kerf_status fail_syntax(yajl_handle parser, kerf_error *err) {
    unsigned char *message = yajl_get_error(parser, 0, NULL, 0);
    if (!message) return kerf_fail_memory(err);
    const char *cause = (const char *)message;
    kerf_error_set(err, KERF_E_FORMAT, "not valid JSON: %.*s", (int)strcspn(cause, "\n"), cause);
    yajl_free_error(parser, message);
    return KERF_E_FORMAT;
}

static kerf_status feed(scanner *s, yajl_handle parser, kerf_mapping file, const char *path) {
    size_t at = 0;
    KERF_TRY(kerf_text_start(&at, file.data, file.size, path, s->err));
    yajl_status result = yajl_status_ok;
    while (at < file.size && result == yajl_status_ok) {
        const size_t size = KERF_MIN(file.size - at, CHUNK_SIZE);
        result = yajl_parse(parser, file.data + at, size);
        kerf_file_release(file.data + at, size);
        at += result == yajl_status_ok ? size : KERF_MIN(yajl_get_bytes_consumed(parser), size);
    }
    if (result == yajl_status_ok && yajl_complete_parse(parser) == yajl_status_ok) return KERF_OK;
    const kerf_status status = s->status == KERF_OK ? fail_syntax(parser, s->err) : s->status;
    size_t line = 1;
    for (size_t i = 0; i < at; i++) line += file.data[i] == '\n';
    kerf_error_prefix(s->err, "%s:%zu", path, line);
    return status;
}

static kerf_status parse(scanner *s, kerf_mapping file, const char *path) {
    static const yajl_callbacks callbacks = {on_null,   on_boolean, on_integer, on_double, NULL,    on_string,
                                             on_object, on_key,     on_close,   on_array,  on_close};
    if (file.size > KERF_TOKENIZER_FILE_LIMIT)
        return kerf_fail(s->err, KERF_E_LIMIT, "%s: larger than the limit of %d bytes", path,
                         KERF_TOKENIZER_FILE_LIMIT);
    yajl_handle parser = yajl_alloc(&callbacks, NULL, s);
    if (!parser) return kerf_fail_memory(s->err);
    const kerf_status status = feed(s, parser, file, path);
    yajl_free(parser);
    return status;
}

/* Old files give no type. Only a BPE model has merges. */
static kerf_status build_model(const scanner *s) {
    json_object *model = NULL, *member = NULL;
    KERF_TRY(kerf_field(&model, s->root, "model", json_type_object, true, s->err));
    const char *type = kerf_json_string(model, "type");
    if (type && strcmp(type, "BPE") != 0)
        return kerf_fail(s->err, KERF_E_UNSUPPORTED, "the model type '%.80s' is not supported, only BPE", type);
    KERF_TRY(kerf_field(&member, model, "merges", json_type_array, true, s->err));
    KERF_TRY(kerf_field(&member, model, "vocab", json_type_object, true, s->err));
    return kerf_vocab_index(s->vocab, s->err);
}

kerf_status kerf_tokenizer_scan_json(json_object **rest, kerf_vocab *vocab, const char *path, kerf_error *err) {
    *rest = NULL;
    kerf_mapping file;
    KERF_TRY(kerf_file_map(&file, path, err));
    scanner s = {.vocab = vocab, .err = err};
    kerf_status status = parse(&s, file, path);
    kerf_file_unmap(&file);
    if (status == KERF_OK) status = kerf_error_within(build_model(&s), path, err);
    kerf_buffer_free(&s.key);
    kerf_buffer_free(&s.left);
    if (status == KERF_OK)
        *rest = s.root;
    else
        json_object_put(s.root);
    return status;
}
