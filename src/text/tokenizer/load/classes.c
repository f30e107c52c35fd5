#include "text/tokenizer/load/classes.h"

#include "base/embedded.h"
#include "base/formats/toml.h"
#include "base/os/file.h"

extern const kerf_embedded kerf_tokenizer_class_files[];

kerf_str kerf_tokenizer_take_line(kerf_str *text) {
    const char *end = memchr(text->data, '\n', text->size);
    kerf_str line = {text->data, end ? (size_t)(end - text->data) : text->size};
    *text = kerf_str_cut(*text, line.size + (end != NULL), text->size);
    while (line.size && line.data[line.size - 1] && strchr(" \t\r", line.data[line.size - 1])) line.size--;
    return line;
}

static const kerf_json *setting(const kerf_tokenizer_class *kind, const char *key) {
    const kerf_json *value = kerf_json_get(kind->config, key);
    return value ? value : kerf_json_get(kind->defaults, key);
}

/* What is left of a pipeline's line after its condition: nothing, if that does not hold. */
static kerf_str apply_condition(const kerf_tokenizer_class *kind, kerf_str line) {
    char key[32] = {0};
    const char *start = line.data + strspn(line.data, " ");
    const size_t size = strspn(start, "abcdefghijklmnopqrstuvwxyz_");
    if (size >= sizeof key || start[size] != '=') return line;
    memcpy(key, start, size);
    const kerf_json *value = setting(kind, key);
    if (!value || kerf_json_is_true(value) != kerf_starts_with(start + size, "=true")) return kerf_str_of("");
    return kerf_str_cut(line, (size_t)(start - line.data) + strcspn(start, " "), line.size);
}

static kerf_status read_class(kerf_tokenizer_class *out, kerf_json_doc *doc, const kerf_toml *entry, kerf_error *err) {
    const kerf_toml *pair = kerf_toml_get(entry, "pair"), *reserved = kerf_toml_get(entry, "reserved");
    const char *defaults = kerf_toml_get(entry, "defaults")->string;
    out->file = kerf_toml_get(entry, "file")->string;
    out->pair = pair ? pair->string : NULL;
    out->reserved = reserved ? (size_t)reserved->number : 0;
    KERF_TRY(kerf_json_parse(&out->defaults, doc, defaults, strlen(defaults), entry->file, err));
    kerf_buffer text = {0};
    for (kerf_str rest = kerf_str_of(kerf_toml_get(entry, "pipeline")->string); rest.size;) {
        const kerf_str line = apply_condition(out, kerf_tokenizer_take_line(&rest));
        kerf_buffer_append(&text, line.data, line.size);
    }
    const kerf_status status = text.failed
                                   ? kerf_fail_memory(err)
                                   : kerf_json_parse(&out->pipeline, doc, text.data, text.size, entry->file, err);
    kerf_buffer_free(&text);
    return status;
}

kerf_status kerf_tokenizer_class_find(kerf_tokenizer_class *out, kerf_json_doc *doc, const kerf_json *config,
                                      const kerf_json *model, kerf_error *err) {
    *out = (kerf_tokenizer_class){.config = config};
    const kerf_embedded *file = kerf_tokenizer_class_files;
    const kerf_toml *table = NULL;
    KERF_TRY(kerf_toml_parse(&table, &doc->arena, file->text, file->size, file->name, err));
    const kerf_json *named = kerf_json_get(config, "tokenizer_class");
    if (!named) named = kerf_json_get(model, "tokenizer_class");
    kerf_str name = kerf_json_str(named ? named : kerf_json_get(model, "model_type"));
    if (kerf_str_ends(name, kerf_str_of("Fast"))) name.size -= strlen("Fast");
    const kerf_toml *classes = kerf_toml_get(table, "class");
    for (size_t i = 0; i < classes->count; i++) {
        const kerf_toml *names = kerf_toml_get(&classes->items[i], named ? "names" : "model_types");
        for (size_t j = 0; j < names->count; j++)
            if (kerf_str_is(name, names->items[j].string)) return read_class(out, doc, &classes->items[i], err);
    }
    return KERF_OK;
}

kerf_status kerf_tokenizer_list_added(kerf_json *added, kerf_json_doc *doc, size_t id, kerf_str text, bool special,
                                      kerf_error *err) {
    kerf_json *token = kerf_json_new_object(doc);
    kerf_json_put(doc, token, "id", kerf_json_new_int(doc, (int64_t)id));
    kerf_json_put(doc, token, "content", kerf_json_new_scalar(doc, KERF_JSON_STRING, text.data, text.size));
    kerf_json_put(doc, token, "special", kerf_json_new_bool(doc, special));
    kerf_json_put(doc, token, "normalized", kerf_json_new_bool(doc, false));
    kerf_json_push(doc, added, token);
    return kerf_json_doc_status(doc, err);
}

static kerf_status read_words(kerf_tokenizer *tokenizer, kerf_str text, kerf_error *err) {
    tokenizer->pieces.kind = KERF_WORD_PIECE;
    for (int64_t id = 0; text.size; id++)
        KERF_TRY(kerf_vocab_set(&tokenizer->model.vocab, id, kerf_tokenizer_take_line(&text), err));
    return KERF_OK;
}

static kerf_status read_merges(kerf_vocab *vocab, kerf_str text, kerf_error *err) {
    for (size_t number = 1; text.size; number++) {
        const kerf_str line = kerf_tokenizer_take_line(&text);
        if (line.size == 0 || kerf_str_starts(line, kerf_str_of("#version"))) continue;
        const char *space = memchr(line.data, ' ', line.size);
        if (!space) return kerf_fail(err, KERF_E_FORMAT, "line %zu is not \"left right\"", number);
        const size_t size = (size_t)(space - line.data);
        KERF_TRY(
            kerf_vocab_add_merge(vocab, (kerf_str){line.data, size}, kerf_str_cut(line, size + 1, line.size), err));
    }
    return KERF_OK;
}

/* `text` is the class's file or, for a vocab.json, its merges. */
static kerf_status read_text(kerf_json *added, kerf_json_doc *doc, kerf_tokenizer *tokenizer,
                             const kerf_tokenizer_class *kind, kerf_str text, kerf_error *err) {
    if (strcmp(kind->file, "tokenizer.model") == 0)
        return kerf_tokenizer_read_sentencepiece(added, doc, tokenizer, text, err);
    size_t start = 0;
    KERF_TRY(kerf_text_start(&start, text.data, text.size, "it", err));
    if (start) text = kerf_str_cut(text, start, text.size);
    if (strcmp(kind->file, "vocab.json") == 0) return read_merges(&tokenizer->model.vocab, text, err);
    if (strcmp(kind->file, "vocab.txt") == 0) return read_words(tokenizer, text, err);
    return kerf_tokenizer_read_tiktoken(added, doc, &tokenizer->model, kind, text, err);
}

kerf_status kerf_tokenizer_class_read(const kerf_json **added, kerf_json_doc *doc, kerf_tokenizer *tokenizer,
                                      const kerf_tokenizer_class *kind, const char *folder, kerf_error *err) {
    kerf_vocab *vocab = &tokenizer->model.vocab;
    const bool has_merges = strcmp(kind->file, "vocab.json") == 0;
    const char *first = kerf_arena_printf(&doc->arena, "%s/%s", folder, kind->file);
    const char *path = has_merges ? kerf_arena_printf(&doc->arena, "%s/merges.txt", folder) : first;
    kerf_json *list = kerf_json_new_array(doc);
    if (!first || !path || !list) return kerf_fail_memory(err);
    *added = list;
    if (has_merges) KERF_TRY(kerf_tokenizer_scan_vocab(vocab, first, err));
    kerf_mapping file;
    KERF_TRY(kerf_tokenizer_map_file(&file, path, err));
    const kerf_str text = {(const char *)file.data, file.size};
    kerf_status status = read_text(list, doc, tokenizer, kind, text, err);
    kerf_file_unmap(&file);
    if (status == KERF_OK) status = kerf_vocab_index(vocab, err);
    return kerf_error_within(status, path, err);
}

kerf_status kerf_tokenizer_class_enclose(kerf_tokenizer *tokenizer, const kerf_tokenizer_class *kind, kerf_error *err) {
    if (kind->pair) {
        const int32_t start = kerf_tokenizer_named(tokenizer, "cls_token");
        const int32_t separator = kerf_tokenizer_named(tokenizer, "sep_token");
        if (start < 0 || separator < 0)
            return kerf_fail(err, KERF_E_FORMAT, "%s lacks the 'cls_token' or the 'sep_token'", kind->file);
        return kerf_tokenizer_enclose(tokenizer, start, separator, strcmp(kind->pair, "types") == 0, err);
    }
    const int32_t start = tokenizer->named[KERF_NAMED_BOS], end = tokenizer->named[KERF_NAMED_EOS];
    if (start >= 0 && kerf_json_is_true(setting(kind, "add_bos_token")))
        KERF_TRY(kerf_id_list_push(&tokenizer->before, start, err));
    if (end >= 0 && kerf_json_is_true(setting(kind, "add_eos_token")))
        KERF_TRY(kerf_id_list_push(&tokenizer->after, end, err));
    return KERF_OK;
}
