/* Streams tokenizer.json. As a tree, the vocabulary and the merges would take ten times the file's size. */

#include <stdlib.h>

#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"

/* Unigram's vocabulary is a list of pairs, each a text and its score. */
typedef enum { IN_TREE, IN_VOCAB, IN_MERGES, IN_SCORED_VOCAB } file_section;

typedef struct {
    kerf_json_builder tree;
    kerf_buffer key; /* of the vocabulary */
    file_section section;
    size_t section_depth;
    kerf_vocab *vocab;
    kerf_pieces *pieces;
    kerf_buffer left; /* of the open pair */
    size_t part_count;
    kerf_error *err;
} json_reader;

static kerf_status fail_shape(const json_reader *s) {
    if (s->section == IN_VOCAB)
        return kerf_fail(s->err, KERF_E_FORMAT, "the id of '%.*s' is not an integer",
                         KERF_STR_SHOWN(kerf_str_in(&s->key)));
    if (s->section == IN_SCORED_VOCAB)
        return kerf_fail(s->err, KERF_E_FORMAT, "a token of the vocabulary must be [\"text\", score]");
    return kerf_fail(s->err, KERF_E_FORMAT, "a merge must be \"left right\" or [\"left\", \"right\"]");
}

static kerf_status take_merge_part(json_reader *s, kerf_str part) {
    if (s->part_count++ > 0) return kerf_vocab_add_merge(s->vocab, kerf_str_in(&s->left), part, s->err);
    s->left.size = 0;
    kerf_buffer_append(&s->left, part.data, part.size);
    return s->left.failed ? kerf_fail_memory(s->err) : KERF_OK;
}

static kerf_status take_merge_string(json_reader *s, kerf_str text) {
    if (s->section_depth == 2) return take_merge_part(s, text);
    if (kerf_str_starts(text, kerf_str_of("#version"))) return KERF_OK;
    const char *space = memchr(text.data, ' ', text.size);
    if (!space) return fail_shape(s);
    const size_t left_size = (size_t)(space - text.data);
    return kerf_vocab_add_merge(s->vocab, kerf_str_cut(text, 0, left_size),
                                kerf_str_cut(text, left_size + 1, text.size), s->err);
}

static file_section section_opened(const kerf_json_builder *tree, kerf_json_type type) {
    const kerf_json *model = kerf_json_get(tree->root, "model");
    if (tree->depth != 2 || tree->open[1] != model || model->type != KERF_JSON_OBJECT) return IN_TREE;
    if (strcmp(tree->key, "vocab") == 0) return type == KERF_JSON_ARRAY ? IN_SCORED_VOCAB : IN_VOCAB;
    return type == KERF_JSON_ARRAY && strcmp(tree->key, "merges") == 0 ? IN_MERGES : IN_TREE;
}

static kerf_status take_vocab(json_reader *s, kerf_json_type event, kerf_str text) {
    if (event == KERF_JSON_INTEGER) {
        char digits[24] = {0};
        memcpy(digits, text.data, KERF_MIN(text.size, sizeof digits - 1));
        return kerf_vocab_set(s->vocab, strtoll(digits, NULL, 10), kerf_str_in(&s->key), s->err);
    }
    if (event != KERF_JSON_KEY) return fail_shape(s);
    s->key.size = 0;
    kerf_buffer_append(&s->key, text.data, text.size);
    return s->key.failed ? kerf_fail_memory(s->err) : KERF_OK;
}

static kerf_status take_merges(json_reader *s, kerf_json_type event, kerf_str text) {
    if (event == KERF_JSON_STRING) return take_merge_string(s, text);
    if (event == KERF_JSON_ARRAY && s->section_depth == 2) return s->part_count = 0, KERF_OK;
    return event == KERF_JSON_END && s->part_count == 2 ? KERF_OK : fail_shape(s);
}

static kerf_status take_scored(json_reader *s, kerf_json_type event, kerf_str text) {
    if (event == KERF_JSON_ARRAY && s->section_depth == 2) return s->part_count = 0, KERF_OK;
    if (event == KERF_JSON_END && s->part_count == 2) return KERF_OK;
    if (event == KERF_JSON_STRING && s->section_depth == 2 && s->part_count == 0) return take_merge_part(s, text);
    if ((event != KERF_JSON_INTEGER && event != KERF_JSON_REAL) || s->part_count++ != 1) return fail_shape(s);
    return kerf_pieces_add_scored(s->pieces, s->vocab, kerf_str_in(&s->left), kerf_json_real_read(text.data, text.size),
                                  s->err);
}

/* The tree gets an empty container in each section's place. */
static kerf_status take(void *user, kerf_json_type event, const char *text, size_t size, kerf_error *err) {
    json_reader *s = user;
    const bool opens = event == KERF_JSON_ARRAY || event == KERF_JSON_OBJECT;
    if (s->section == IN_TREE && opens) {
        s->section = section_opened(&s->tree, event);
        s->section_depth = 1;
    } else if (s->section != IN_TREE) {
        s->section_depth += (size_t)opens - (event == KERF_JSON_END);
        if (s->section_depth > 0)
            return s->section == IN_VOCAB    ? take_vocab(s, event, (kerf_str){text, size})
                   : s->section == IN_MERGES ? take_merges(s, event, (kerf_str){text, size})
                                             : take_scored(s, event, (kerf_str){text, size});
        s->section = IN_TREE;
    }
    return kerf_json_build(&s->tree, event, text, size, err);
}

kerf_status kerf_tokenizer_map_file(kerf_mapping *out, const char *path, kerf_error *err) {
    KERF_TRY(kerf_file_map(out, path, err));
    if (out->size <= KERF_TOKENIZER_FILE_LIMIT) return KERF_OK;
    kerf_file_unmap(out);
    return kerf_fail(err, KERF_E_LIMIT, "%s: larger than the limit of %d bytes", path, KERF_TOKENIZER_FILE_LIMIT);
}

kerf_status kerf_tokenizer_scan_file(const char *path, kerf_json_visitor visit, void *user, kerf_error *err) {
    kerf_mapping file;
    KERF_TRY(kerf_tokenizer_map_file(&file, path, err));
    const kerf_status status = kerf_json_scan((const char *)file.data, file.size, path, visit, user, err);
    kerf_file_unmap(&file);
    return status;
}

static kerf_status take_bare_vocab(void *user, kerf_json_type event, const char *text, size_t size, kerf_error *err) {
    json_reader *s = user;
    if (s->section_depth) return event == KERF_JSON_END ? KERF_OK : take_vocab(s, event, (kerf_str){text, size});
    s->section_depth = 1;
    return event == KERF_JSON_OBJECT ? KERF_OK : kerf_fail(err, KERF_E_FORMAT, "it must be an object of ids");
}

kerf_status kerf_tokenizer_scan_vocab(kerf_vocab *vocab, const char *path, kerf_error *err) {
    json_reader s = {.section = IN_VOCAB, .vocab = vocab, .err = err};
    const kerf_status status = kerf_tokenizer_scan_file(path, take_bare_vocab, &s, err);
    kerf_buffer_free(&s.key);
    return status;
}

/* Old files give no type, and each kind of model has a member that the others lack. */
static const char *type_of(const kerf_json *model) {
    const char *type = kerf_json_string(model, "type");
    if (type) return type;
    if (kerf_json_get(model, "max_input_chars_per_word")) return "WordPiece";
    return kerf_json_find(model, "unk_id") ? "Unigram" : "BPE";
}

static kerf_status build_model(const json_reader *s) {
    const kerf_json *model = NULL, *member = NULL;
    KERF_TRY(kerf_field(&model, s->tree.root, "model", KERF_JSON_OBJECT, true, s->err));
    const char *type = type_of(model);
    const bool is_scored = strcmp(type, "Unigram") == 0;
    if (is_scored || strcmp(type, "WordPiece") == 0)
        s->pieces->kind = is_scored ? KERF_UNIGRAM : KERF_WORD_PIECE;
    else if (strcmp(type, "BPE") == 0)
        KERF_TRY(kerf_field(&member, model, "merges", KERF_JSON_ARRAY, true, s->err));
    else
        return kerf_fail(s->err, KERF_E_UNSUPPORTED,
                         "the model type '%.80s' is not supported, only BPE, WordPiece and Unigram", type);
    KERF_TRY(kerf_field(&member, model, "vocab", is_scored ? KERF_JSON_ARRAY : KERF_JSON_OBJECT, true, s->err));
    return kerf_vocab_index(s->vocab, s->err);
}

kerf_status kerf_tokenizer_scan_json(const kerf_json **rest, kerf_json_doc *doc, kerf_tokenizer *tokenizer,
                                     const char *path, kerf_error *err) {
    *rest = NULL;
    json_reader s = {.tree.doc = doc, .vocab = &tokenizer->model.vocab, .pieces = &tokenizer->pieces, .err = err};
    kerf_status status = kerf_tokenizer_scan_file(path, take, &s, err);
    if (status == KERF_OK) status = kerf_error_within(build_model(&s), path, err);
    kerf_buffer_free(&s.key);
    kerf_buffer_free(&s.left);
    if (status == KERF_OK) *rest = s.tree.root;
    return status;
}
