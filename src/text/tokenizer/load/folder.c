/* A tokenizer from tokenizer.json, and the files beside it that add and name tokens; or else from tekken.json, or
   from a bare vocabulary. */
#include <stdlib.h>

#include "base/os/file.h"
#include "text/tokenizer/field.h"
#include "text/tokenizer/load/classes.h"

enum { CONFIG_FILE_LIMIT = 64 << 20 };

typedef struct {
    kerf_tokenizer *tokenizer;
    const char *folder;
    kerf_json_doc doc;
    kerf_json *added_ids; /* by text, since added tokens are not in the vocabulary's index */
    kerf_json *late_ids;  /* likewise those of added_tokens.json, which are added once it is known which are special */
} folder_loader;

static kerf_status read_bpe(kerf_bpe *bpe, const kerf_json *model, kerf_error *err) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < KERF_COUNT(affixes); i++)
        if (kerf_json_size(kerf_json_get(model, affixes[i])) > 0)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "'%s' is not supported", affixes[i]);
    if (kerf_json_number(kerf_json_get(model, "dropout")) != 0)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "'dropout' is not supported, since it makes ids random");
    KERF_TRY(kerf_field_flag(&bpe->fuse_unknown, model, "fuse_unk", err));
    return kerf_field_flag(&bpe->ignore_merges, model, "ignore_merges", err);
}

static kerf_status read_word_piece(kerf_pieces *pieces, const kerf_json *model, kerf_error *err) {
    const kerf_json *limit = NULL;
    KERF_TRY(kerf_field(&limit, model, "max_input_chars_per_word", KERF_JSON_INTEGER, true, err));
    pieces->word_limit = kerf_json_uint64(limit);
    return kerf_field_short_text(pieces->prefix, sizeof pieces->prefix, model, "continuing_subword_prefix", err);
}

static kerf_status read_model(kerf_tokenizer *tokenizer, const kerf_json *model, kerf_error *err) {
    kerf_bpe *bpe = &tokenizer->model;
    kerf_pieces *pieces = &tokenizer->pieces;
    KERF_TRY(kerf_field_flag(&bpe->byte_fallback, model, "byte_fallback", err));
    const kerf_json *unknown = NULL;
    KERF_TRY(kerf_field(&unknown, model, "unk_token", KERF_JSON_STRING, false, err));
    kerf_bpe_find_bytes(bpe);
    if (unknown) bpe->unknown = kerf_vocab_find(&bpe->vocab, kerf_json_str(unknown));
    if (!pieces->kind) return read_bpe(bpe, model, err);
    if (pieces->kind == KERF_WORD_PIECE) {
        KERF_TRY(read_word_piece(pieces, model, err));
    } else {
        KERF_TRY(kerf_field(&unknown, model, "unk_id", KERF_JSON_INTEGER, true, err));
        bpe->unknown = kerf_json_int32(unknown);
    }
    return kerf_pieces_finish(pieces, bpe, err);
}

/* A NUL follows `text`. */
static int32_t find_token(const folder_loader *l, kerf_str text) {
    const bool is_key = strlen(text.data) == text.size;
    const kerf_json *id = is_key ? kerf_json_get(l->added_ids, text.data) : NULL;
    if (is_key && !id) id = kerf_json_get(l->late_ids, text.data);
    return id ? kerf_json_int32(id) : kerf_vocab_find(&l->tokenizer->model.vocab, text);
}

static kerf_status put_added(folder_loader *l, kerf_added_token token, kerf_error *err) {
    KERF_TRY(kerf_added_put(&l->tokenizer->added, &l->tokenizer->model.vocab, token, err));
    if (token.text.size == 0 || strlen(token.text.data) < token.text.size) return KERF_OK;
    kerf_json_put(&l->doc, l->added_ids, token.text.data, kerf_json_new_int(&l->doc, token.id));
    return kerf_json_doc_status(&l->doc, err);
}

static kerf_status read_token_flags(kerf_added_token *token, const kerf_json *json, kerf_error *err) {
    KERF_TRY(kerf_field_flag(&token->special, json, "special", err));
    token->normalized = !token->special;
    KERF_TRY(kerf_field_flag(&token->normalized, json, "normalized", err));
    KERF_TRY(kerf_field_flag(&token->single_word, json, "single_word", err));
    KERF_TRY(kerf_field_flag(&token->lstrip, json, "lstrip", err));
    return kerf_field_flag(&token->rstrip, json, "rstrip", err);
}

/* A text that is a token already keeps its id. */
static kerf_status read_added(folder_loader *l, const kerf_json *json, int32_t id, kerf_error *err) {
    kerf_added_token token = {0};
    KERF_TRY(kerf_field_text(&token.text, json, "content", err));
    KERF_TRY(read_token_flags(&token, json, err));
    const int32_t known = find_token(l, token.text);
    token.id = known < 0 ? id : known;
    return put_added(l, token, err);
}

static kerf_status read_added_list(folder_loader *l, const kerf_json *list, kerf_error *err) {
    for (size_t i = 0; i < kerf_json_count(list); i++) {
        const kerf_json *token = kerf_json_at(list, i), *id = NULL;
        KERF_TRY(kerf_field(&id, token, "id", KERF_JSON_INTEGER, true, err));
        KERF_TRY(read_added(l, token, kerf_json_int32(id), err));
    }
    return KERF_OK;
}

static kerf_status read_pipeline(folder_loader *l, const kerf_json *root, kerf_error *err) {
    static const char *const parts[] = {"normalizer", "pre_tokenizer", "decoder", "post_processor"};
    for (size_t i = 0; i < KERF_COUNT(parts); i++) KERF_TRY(kerf_json_check_spelling(root, parts[i], err));
    kerf_tokenizer *tokenizer = l->tokenizer;
    KERF_TRY(kerf_error_within(read_model(tokenizer, kerf_json_get(root, "model"), err), "model", err));
    KERF_TRY(kerf_transforms_add_normalizer(&tokenizer->normalizer, kerf_json_get(root, "normalizer"), err));
    KERF_TRY(kerf_transforms_add_pre_tokenizer(&tokenizer->pre_tokenizer, kerf_json_get(root, "pre_tokenizer"), err));
    KERF_TRY(kerf_decoder_parse(&tokenizer->decoder, kerf_json_get(root, "decoder"), err));
    const kerf_json *added = NULL;
    KERF_TRY(kerf_field(&added, root, "added_tokens", KERF_JSON_ARRAY, false, err));
    KERF_TRY(kerf_error_within(read_added_list(l, added, err), "added_tokens", err));
    return kerf_tokenizer_read_post_processor(tokenizer, kerf_json_get(root, "post_processor"), err);
}

static kerf_status read_added_table(folder_loader *l, const kerf_json *config, kerf_error *err) {
    const kerf_json *table = NULL;
    KERF_TRY(kerf_field(&table, config, "added_tokens_decoder", KERF_JSON_OBJECT, false, err));
    KERF_JSON_EACH(member, table) {
        char *end = NULL;
        const long id = strtol(member->key, &end, 10);
        if (end == member->key || *end || id != (int32_t)id)
            return kerf_fail(err, KERF_E_FORMAT, "'%.80s' is not an id", member->key);
        KERF_TRY(read_added(l, member->value, (int32_t)id, err));
    }
    return KERF_OK;
}

/* `json` is a text, or an object that holds one. A token of the vocabulary becomes a special added token by being
   named. `*id` is -1 for a text that is no token. */
static kerf_status read_special(int32_t *id, folder_loader *l, const kerf_json *json, kerf_error *err) {
    kerf_added_token token = {.special = true};
    if (kerf_json_is(json, KERF_JSON_STRING)) {
        token.text = kerf_json_str(json);
    } else {
        KERF_TRY(kerf_field_text(&token.text, json, "content", err));
        KERF_TRY(read_token_flags(&token, json, err));
    }
    *id = token.id = find_token(l, token.text);
    token.special = true;
    return token.id < 0 || kerf_json_get(l->added_ids, token.text.data) ? KERF_OK : put_added(l, token, err);
}

/* The first file to name a token wins. */
static kerf_status read_named(folder_loader *l, const char *name, const kerf_json *json, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    if (!json || kerf_tokenizer_named(tokenizer, name) >= 0) return KERF_OK;
    int32_t id = -1;
    KERF_TRY(kerf_error_within(read_special(&id, l, json, err), name, err));
    for (size_t i = 0; i < KERF_NAMED_COUNT; i++)
        if (strcmp(name, kerf_named_token_keys[i]) == 0) return tokenizer->named[i] = id, KERF_OK;
    kerf_json_put(&tokenizer->json, tokenizer->other_names, name, kerf_json_new_int(&tokenizer->json, id));
    return kerf_json_doc_status(&tokenizer->json, err);
}

static kerf_status read_special_list(folder_loader *l, const kerf_json *list, kerf_error *err) {
    int32_t id = -1;
    if (kerf_json_is(list, KERF_JSON_ARRAY))
        for (size_t i = 0; i < kerf_json_count(list); i++) KERF_TRY(read_special(&id, l, kerf_json_at(list, i), err));
    KERF_JSON_EACH(member, list) KERF_TRY(read_named(l, member->key, member->value, err));
    return KERF_OK;
}

/* Any key that ends in "_token" and holds a text names a token. Others, such as add_bos_token, hold a flag. */
static bool names_token(const kerf_json_member *member) {
    return kerf_str_ends(kerf_str_of(member->key), kerf_str_of("_token")) &&
           (kerf_json_is(member->value, KERF_JSON_STRING) || kerf_json_string(member->value, "content"));
}

static kerf_status read_config(folder_loader *l, const kerf_json *config, kerf_error *err) {
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens",
                                        "model_specific_special_tokens"};
    KERF_TRY(kerf_error_within(read_added_table(l, config, err), "added_tokens_decoder", err));
    for (size_t i = 0; i < KERF_NAMED_COUNT; i++) {
        const char *key = kerf_named_token_keys[i];
        KERF_TRY(kerf_json_check_spelling(config, key, err));
        KERF_TRY(read_named(l, key, kerf_json_get(config, key), err));
    }
    KERF_JSON_EACH(member, config)
        if (names_token(member)) KERF_TRY(read_named(l, member->key, member->value, err));
    for (size_t i = 0; i < KERF_COUNT(lists); i++) {
        KERF_TRY(kerf_json_check_spelling(config, lists[i], err));
        KERF_TRY(kerf_error_within(read_special_list(l, kerf_json_get(config, lists[i]), err), lists[i], err));
    }
    return KERF_OK;
}

/* tokenizer.json outranks this file, so an entry whose id it gives to another text is left out. */
static kerf_status read_late_ids(folder_loader *l, const kerf_json *ids, kerf_error *err) {
    KERF_JSON_EACH(member, ids) {
        if (!kerf_json_is(member->value, KERF_JSON_INTEGER))
            return kerf_fail(err, KERF_E_FORMAT, "the id of '%.80s' is not an integer", member->key);
        const int32_t known = find_token(l, kerf_str_of(member->key));
        if (known >= 0)
            kerf_json_put(&l->doc, l->late_ids, member->key, kerf_json_new_int(&l->doc, known));
        else if (kerf_tokenizer_spelling(l->tokenizer, kerf_json_int32(member->value)).size == 0)
            kerf_json_put(&l->doc, l->late_ids, member->key, member->value);
    }
    return kerf_json_doc_status(&l->doc, err);
}

static kerf_status add_late(folder_loader *l, kerf_error *err) {
    KERF_JSON_EACH(member, l->late_ids) {
        const kerf_added_token token = {kerf_str_of(member->key), kerf_json_int32(member->value), .normalized = true};
        if (!kerf_json_get(l->added_ids, member->key)) KERF_TRY(put_added(l, token, err));
    }
    return KERF_OK;
}

typedef struct {
    const char *path;
    bool found;
    const kerf_json *json; /* NULL until it is read */
} file;

static kerf_status find_file(file *out, folder_loader *l, const char *name, kerf_error *err) {
    *out = (file){.path = kerf_arena_printf(&l->doc.arena, "%s/%s", l->folder, name)};
    return out->path ? kerf_file_find(&out->found, out->path, err) : kerf_fail_memory(err);
}

static kerf_status read_if_found(file *out, folder_loader *l, const char *name, kerf_error *err) {
    KERF_TRY(find_file(out, l, name, err));
    return out->found ? kerf_json_read(&out->json, &l->doc, out->path, CONFIG_FILE_LIMIT, err) : KERF_OK;
}

/* As in transformers, a config with no table of added tokens is an old one. added_tokens.json then stands for the
   table, and special_tokens_map.json outranks the config. */
static kerf_status read_configs(folder_loader *l, kerf_error *err) {
    file config, map, late = {0};
    KERF_TRY(read_if_found(&config, l, "tokenizer_config.json", err));
    KERF_TRY(read_if_found(&map, l, "special_tokens_map.json", err));
    const bool is_old = !kerf_json_get(config.json, "added_tokens_decoder");
    if (is_old) KERF_TRY(read_if_found(&late, l, "added_tokens.json", err));
    if (late.json) KERF_TRY(kerf_error_within(read_late_ids(l, late.json, err), late.path, err));
    const file *order[] = {is_old ? &map : &config, is_old ? &config : &map};
    for (size_t i = 0; i < KERF_COUNT(order); i++)
        if (order[i]->json) KERF_TRY(kerf_error_within(read_config(l, order[i]->json, err), order[i]->path, err));
    return kerf_error_within(add_late(l, err), late.path, err);
}

static kerf_status refuse_other_formats(folder_loader *l, kerf_error *err) {
    static const char *const names[] = {"tokenizer.model", "vocab.json", "vocab.txt", "tiktoken.model"};
    for (size_t i = 0; i < KERF_COUNT(names); i++) {
        file other;
        KERF_TRY(find_file(&other, l, names[i], err));
        if (other.found)
            return kerf_fail(
                err, KERF_E_IO,
                "%s has no tokenizer.json, and kerf knows no class that reads its %s: transformers writes one with "
                "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
                l->folder, names[i]);
    }
    return KERF_OK;
}

/* `kind->file` is NULL unless the folder has the vocabulary of a known class. */
static kerf_status find_class(kerf_tokenizer_class *kind, folder_loader *l, const kerf_json *model, kerf_error *err) {
    file config, vocabulary = {0};
    KERF_TRY(read_if_found(&config, l, "tokenizer_config.json", err));
    KERF_TRY(kerf_tokenizer_class_find(kind, &l->doc, config.json, model, err));
    if (kind->file) KERF_TRY(find_file(&vocabulary, l, kind->file, err));
    if (!vocabulary.found) kind->file = NULL;
    return KERF_OK;
}

static kerf_status read_by_class(folder_loader *l, const kerf_tokenizer_class *kind, kerf_error *err) {
    const kerf_json *added = NULL;
    KERF_TRY(kerf_tokenizer_class_read(&added, &l->doc, l->tokenizer, kind, l->folder, err));
    KERF_TRY(kerf_error_within(read_pipeline(l, kind->pipeline, err), l->folder, err));
    KERF_TRY(kerf_error_within(read_added_list(l, added, err), l->folder, err));
    KERF_TRY(read_configs(l, err));
    KERF_TRY(kerf_error_within(read_config(l, kind->defaults, err), l->folder, err));
    return kerf_error_within(kerf_tokenizer_class_enclose(l->tokenizer, kind, err), l->folder, err);
}

/* A bare vocabulary is read on a guess at its class, so one that cannot be read counts as absent: KERF_E_IO. */
static kerf_status read_bare(bool *found, folder_loader *l, const kerf_json *model, kerf_error *err) {
    kerf_tokenizer_class kind = {0};
    kerf_error why = {0};
    kerf_status status = find_class(&kind, l, model, &why);
    *found = kind.file != NULL;
    if (status == KERF_OK) status = *found ? read_by_class(l, &kind, &why) : refuse_other_formats(l, &why);
    if (status == KERF_OK) return KERF_OK;
    return kerf_fail(err, status == KERF_E_MEMORY ? status : KERF_E_IO, "%s", why.message);
}

static kerf_status read_files(folder_loader *l, const kerf_json *model, kerf_error *err) {
    file usual, tekken;
    KERF_TRY(find_file(&usual, l, "tokenizer.json", err));
    if (!usual.found) {
        KERF_TRY(find_file(&tekken, l, "tekken.json", err));
        if (tekken.found) return kerf_tokenizer_read_tekken(l->tokenizer, tekken.path, err);
        bool is_bare = false;
        KERF_TRY(read_bare(&is_bare, l, model, err));
        if (is_bare) return KERF_OK;
    }
    KERF_TRY(kerf_tokenizer_scan_json(&usual.json, &l->doc, l->tokenizer, usual.path, err));
    KERF_TRY(kerf_error_within(read_pipeline(l, usual.json, err), usual.path, err));
    return read_configs(l, err);
}

/* Old folders leave the names to the defaults of a Python class. The model's config has the same ids. */
static void name_from_model_config(kerf_tokenizer *tokenizer, kerf_named_token name, const kerf_json *id) {
    if (tokenizer->named[name] < 0 && kerf_json_is(id, KERF_JSON_INTEGER) &&
        kerf_tokenizer_is_special(tokenizer, kerf_json_int32(id)))
        tokenizer->named[name] = kerf_json_int32(id);
}

kerf_status kerf_tokenizer_read_folder(kerf_tokenizer *tokenizer, const kerf_checkpoint *checkpoint, kerf_error *err) {
    folder_loader l = {.tokenizer = tokenizer, .folder = checkpoint->path};
    l.added_ids = kerf_json_new_object(&l.doc);
    l.late_ids = kerf_json_new_object(&l.doc);
    const kerf_status status = l.doc.failed ? kerf_fail_memory(err) : read_files(&l, checkpoint->config, err);
    kerf_json_doc_free(&l.doc);
    KERF_TRY(status);
    name_from_model_config(tokenizer, KERF_NAMED_BOS, kerf_json_get(checkpoint->config, "bos_token_id"));
    name_from_model_config(tokenizer, KERF_NAMED_EOS, kerf_json_get(checkpoint->config, "eos_token_id"));
    return kerf_tokenizer_add_end(tokenizer, tokenizer->named[KERF_NAMED_EOS], err);
}
