/* A tokenizer from a GGUF's metadata. */
#include <math.h>
#include <stdlib.h>

#include "base/embedded.h"
#include "base/toml.h"
#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"

#define KEY(name) "tokenizer.ggml." name
#define SPACE_MARKER "\xe2\x96\x81"

extern const kerf_embedded kerf_gguf_tokenizer_files[];

enum { TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, TYPE_USER_DEFINED = 4, TYPE_UNUSED = 5 };

typedef struct {
    kerf_tokenizer *tokenizer;
    const kerf_json *metadata;
    kerf_slice *tokens, *merges;
    double *types, *scores;
    size_t token_count, merge_count, type_count, score_count;
    kerf_arena arena;
    const kerf_toml *table; /* what the file's names stand for */
    bool add_start;
} loader;

static kerf_status read_arrays(loader *l, const kerf_checkpoint *checkpoint, kerf_error *err) {
    KERF_TRY(kerf_checkpoint_strings(&l->tokens, &l->token_count, checkpoint, KEY("tokens"), err));
    KERF_TRY(kerf_checkpoint_strings(&l->merges, &l->merge_count, checkpoint, KEY("merges"), err));
    KERF_TRY(kerf_checkpoint_numbers(&l->types, &l->type_count, checkpoint, KEY("token_type"), err));
    return kerf_checkpoint_numbers(&l->scores, &l->score_count, checkpoint, KEY("scores"), err);
}

static kerf_status check_count(const loader *l, const char *key, size_t count, kerf_error *err) {
    if (count == l->token_count) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "'%s' has %zu items for %zu tokens", key, count, l->token_count);
}

static bool is_listed(const kerf_toml *list, kerf_slice text) {
    for (size_t i = 0; i < list->count; i++)
        if (kerf_slice_equal(kerf_slice_of(list->items[i].string), text)) return true;
    return false;
}

static kerf_status read_tokens(loader *l, bool is_scored, kerf_error *err) {
    const kerf_toml *stripping = kerf_toml_get(l->table, "stripping");
    const char *architecture = kerf_json_string(l->metadata, "general.architecture");
    const bool strips =
        is_scored && architecture && is_listed(kerf_toml_get(stripping, "architectures"), kerf_slice_of(architecture));
    kerf_vocab *vocab = &l->tokenizer->model.vocab;
    if (l->token_count == 0) return kerf_fail(err, KERF_E_FORMAT, "'%s' is missing or empty", KEY("tokens"));
    if (l->types) KERF_TRY(check_count(l, KEY("token_type"), l->type_count, err));
    for (size_t id = 0; id < l->token_count; id++) {
        const double type = l->types ? l->types[id] : 0;
        const kerf_slice text = type == TYPE_UNUSED ? kerf_slice_of("") : l->tokens[id];
        KERF_TRY(kerf_vocab_set(vocab, (int64_t)id, text, err));
        const kerf_added_token token = {text, (int32_t)id, .special = type == TYPE_CONTROL || type == TYPE_UNKNOWN,
                                        .rstrip = strips && !is_listed(kerf_toml_get(stripping, "except"), text)};
        if (token.special || type == TYPE_USER_DEFINED)
            KERF_TRY(kerf_added_put(&l->tokenizer->added, vocab, token, err));
    }
    return KERF_OK;
}

static kerf_status read_merges(loader *l, kerf_error *err) {
    for (size_t i = 0; i < l->merge_count; i++) {
        const kerf_slice text = l->merges[i];
        const char *space = text.size ? memchr(text.data + 1, ' ', text.size - 1) : NULL;
        if (!space) return kerf_fail(err, KERF_E_FORMAT, "merge %zu is not \"left right\"", i + 1);
        const size_t left_size = (size_t)(space - text.data);
        KERF_TRY(kerf_vocab_add_merge(&l->tokenizer->model.vocab, kerf_slice_cut(text, 0, left_size),
                                      kerf_slice_cut(text, left_size + 1, text.size), err));
    }
    return KERF_OK;
}

static const kerf_toml *find_pre_tokenizer(const kerf_toml *table, const char *name) {
    const kerf_toml *entries = kerf_toml_get(table, "pre_tokenizer");
    for (size_t i = 0; i < entries->count; i++)
        if (is_listed(kerf_toml_get(&entries->items[i], "names"), kerf_slice_of(name))) return &entries->items[i];
    return NULL;
}

static bool is_set(const kerf_toml *entry, const char *key) {
    const kerf_toml *flag = kerf_toml_get(entry, key);
    return flag && flag->number != 0;
}

static kerf_status set_up_byte_level(loader *l, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    if (!kerf_json_get(l->metadata, KEY("pre")))
        return kerf_fail(err, KERF_E_FORMAT, "'%s' is missing, so words cannot be split: convert the model again",
                         KEY("pre"));
    kerf_slice name;
    KERF_TRY(kerf_field_text(&name, l->metadata, KEY("pre"), err));
    const kerf_toml *entry = find_pre_tokenizer(l->table, name.data);
    if (!entry)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the pre-tokenizer '%.*s' is not supported", KERF_SLICE_SHOWN(name));
    const kerf_toml *form = kerf_toml_get(entry, "normalizer"), *splits = kerf_toml_get(entry, "splits");
    if (form) KERF_TRY(kerf_stages_add_form(&tokenizer->normalizer, form->string, err));
    for (size_t i = 0; i < splits->count; i++)
        KERF_TRY(kerf_stages_add_split(&tokenizer->pre_tokenizer, splits->items[i].string, KERF_SPLIT_ISOLATED, err));
    const kerf_stage spell = {.kind = KERF_STAGE_BYTE_LEVEL};
    KERF_TRY(kerf_stages_add(&tokenizer->pre_tokenizer, spell, kerf_slice_of(""), err));
    tokenizer->model.ignore_merges = is_set(entry, "ignore_merges");
    tokenizer->decoder.byte_level = true;
    l->add_start = is_set(entry, "add_bos_token");
    return read_merges(l, err);
}

/* A higher score has a lower rank, and equal scores have equal ranks. */
static uint32_t rank_of(double score) {
    const float value = score == 0 ? 0 : (float)score;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return signbit(value) ? bits : INT32_MAX - bits;
}

/* SentencePiece's spelling. `prefix` counts unless the file says otherwise. */
static kerf_status mark_spaces(loader *l, bool prefix, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    tokenizer->model.byte_fallback = tokenizer->model.fuse_unknown = true;
    l->add_start = true;
    KERF_TRY(kerf_field_flag(&prefix, l->metadata, KEY("add_space_prefix"), err));
    tokenizer->decoder = (kerf_decoder){.byte_fallback = true, .marker = SPACE_MARKER, .strips_space = prefix};
    const kerf_stage prepend = {.kind = KERF_STAGE_PREPEND};
    if (prefix) KERF_TRY(kerf_stages_add(&tokenizer->normalizer, prepend, kerf_slice_of(SPACE_MARKER), err));
    return kerf_stages_add_space_marker(&tokenizer->normalizer, kerf_slice_of(SPACE_MARKER), err);
}

static kerf_status set_up_scored(loader *l, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    kerf_bpe *model = &tokenizer->model;
    KERF_TRY(check_count(l, KEY("scores"), l->score_count, err));
    model->ranks = calloc(model->vocab.count, sizeof *model->ranks);
    if (!model->ranks) return kerf_fail_memory(err);
    for (size_t id = 0; id < l->token_count; id++) model->ranks[id] = rank_of(l->scores[id]);
    /* The ids that the format assumes where the file gives none. */
    tokenizer->named[KERF_NAMED_UNK] = 0;
    tokenizer->named[KERF_NAMED_BOS] = 1;
    tokenizer->named[KERF_NAMED_EOS] = 2;
    return mark_spaces(l, true, err);
}

static kerf_status set_up_merged(loader *l, kerf_error *err) {
    KERF_TRY(mark_spaces(l, false, err));
    return read_merges(l, err);
}

/* Keeps the default in `*id` if the key is absent. Converters write -1, signed or not, for no token. */
static kerf_status read_id(int32_t *id, const loader *l, const char *key, kerf_error *err) {
    const kerf_json *json = NULL;
    KERF_TRY(kerf_field(&json, l->metadata, key, KERF_JSON_INTEGER, false, err));
    int64_t value = json ? kerf_json_int64(json) : *id;
    if (value == UINT32_MAX) value = -1;
    if (value < -1 || value >= (int64_t)l->token_count)
        return kerf_fail(err, KERF_E_FORMAT, "'%s' is %lld, outside the %zu tokens", key, (long long)value,
                         l->token_count);
    *id = (int32_t)value;
    return KERF_OK;
}

static kerf_status read_named(loader *l, kerf_error *err) {
    static const char *const keys[KERF_NAMED_COUNT] = {KEY("bos_token_id"), KEY("eos_token_id"),
                                                       KEY("unknown_token_id"), KEY("padding_token_id")};
    kerf_tokenizer *tokenizer = l->tokenizer;
    int32_t *named = tokenizer->named;
    for (size_t i = 0; i < KERF_NAMED_COUNT; i++) KERF_TRY(read_id(&named[i], l, keys[i], err));
    if (tokenizer->model.byte_fallback) tokenizer->model.unknown = named[KERF_NAMED_UNK];
    bool add_end = false;
    KERF_TRY(kerf_field_flag(&l->add_start, l->metadata, KEY("add_bos_token"), err));
    KERF_TRY(kerf_field_flag(&add_end, l->metadata, KEY("add_eos_token"), err));
    if (l->add_start && named[KERF_NAMED_BOS] >= 0)
        KERF_TRY(kerf_id_list_push(&tokenizer->before, named[KERF_NAMED_BOS], err));
    if (add_end && named[KERF_NAMED_EOS] >= 0)
        KERF_TRY(kerf_id_list_push(&tokenizer->after, named[KERF_NAMED_EOS], err));
    return KERF_OK;
}

static kerf_status read_ends(loader *l, kerf_error *err) {
    static const char *const keys[] = {KEY("eot_token_id"), KEY("eom_token_id")};
    kerf_tokenizer *tokenizer = l->tokenizer;
    KERF_TRY(kerf_tokenizer_add_end(tokenizer, tokenizer->named[KERF_NAMED_EOS], err));
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        int32_t id = -1;
        KERF_TRY(read_id(&id, l, keys[i], err));
        KERF_TRY(kerf_tokenizer_add_end(tokenizer, id, err));
    }
    const kerf_toml *texts = kerf_toml_get(l->table, "end_tokens");
    for (size_t i = 0; i < texts->count; i++) {
        const int32_t id = kerf_vocab_find(&tokenizer->model.vocab, kerf_slice_of(texts->items[i].string));
        if (kerf_tokenizer_is_control(tokenizer, id)) KERF_TRY(kerf_tokenizer_add_end(tokenizer, id, err));
    }
    return KERF_OK;
}

static kerf_status build(loader *l, kerf_error *err) {
    kerf_slice model;
    KERF_TRY(kerf_field_text(&model, l->metadata, KEY("model"), err));
    const kerf_embedded *file = kerf_gguf_tokenizer_files;
    KERF_TRY(kerf_toml_parse(&l->table, &l->arena, file->text, file->size, file->name, err));
    const kerf_toml *models = kerf_toml_get(l->table, "models");
    const bool is_scored = is_listed(kerf_toml_get(models, "scored"), model);
    const bool is_byte_level = is_listed(kerf_toml_get(models, "byte_level"), model);
    if (!is_scored && !is_byte_level && !is_listed(kerf_toml_get(models, "merged"), model))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the tokenizer model '%.*s' is not supported",
                         KERF_SLICE_SHOWN(model));
    KERF_TRY(read_tokens(l, is_scored, err));
    KERF_TRY((is_scored ? set_up_scored : is_byte_level ? set_up_byte_level : set_up_merged)(l, err));
    KERF_TRY(kerf_vocab_index(&l->tokenizer->model.vocab, err));
    KERF_TRY(read_named(l, err));
    return read_ends(l, err);
}

kerf_status kerf_tokenizer_read_gguf(kerf_tokenizer *tokenizer, const kerf_checkpoint *checkpoint, kerf_error *err) {
    loader l = {.tokenizer = tokenizer, .metadata = checkpoint->config};
    kerf_status status = read_arrays(&l, checkpoint, err);
    if (status == KERF_OK) status = kerf_error_within(build(&l, err), checkpoint->path, err);
    free(l.tokens);
    free(l.merges);
    free(l.types);
    free(l.scores);
    kerf_arena_free(&l.arena);
    return status;
}
