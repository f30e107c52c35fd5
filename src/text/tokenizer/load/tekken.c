/* A tokenizer from tekken.json: byte strings in the order of their ranks, whose ids follow the special tokens'. */
#include <nettle/base64.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"

enum { SPECIAL_COUNT_LIMIT = 1 << 16 };

/* Files before version 11 may list no special tokens, and then have these. */
static const char *const early_specials[] = {
    "<unk>",
    "<s>",
    "</s>",
    "[INST]",
    "[/INST]",
    "[AVAILABLE_TOOLS]",
    "[/AVAILABLE_TOOLS]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
    "[TOOL_CALLS]",
    "[IMG]",
    "<pad>",
    "[IMG_BREAK]",
    "[IMG_END]",
    "[PREFIX]",
    "[MIDDLE]",
    "[SUFFIX]",
    "[SYSTEM_PROMPT]",
    "[/SYSTEM_PROMPT]",
    "[TOOL_CONTENT]",
};

static const char *const named_specials[KERF_NAMED_COUNT] = {
    [KERF_NAMED_BOS] = "<s>", [KERF_NAMED_EOS] = "</s>", [KERF_NAMED_UNK] = "<unk>", [KERF_NAMED_PAD] = "<pad>"};

/* The list "vocab" is streamed, and all else becomes a tree. */
typedef struct {
    kerf_json_builder tree;
    size_t depth; /* 1 in the list, and 2 in one of its entries; 0 outside it */
    enum { OTHER_KEY, RANK_KEY, BYTES_KEY } key;
    kerf_vocab ranked; /* by rank, in the byte-level spelling */
    size_t entry;      /* the one being read */
    kerf_buffer spelled;
} tekken_reader;

static kerf_status fail_entry(const tekken_reader *s, kerf_error *err) {
    return kerf_fail(err, KERF_E_FORMAT, "vocab[%zu] must be an object with that 'rank', and 'token_bytes' in base64",
                     s->entry);
}

static kerf_status take_bytes(tekken_reader *s, kerf_str text, kerf_error *err) {
    if (BASE64_DECODE_LENGTH(text.size) > KERF_TOKEN_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "vocab[%zu] passes the limit of %d bytes a token", s->entry,
                         KERF_TOKEN_SIZE_LIMIT);
    if (!kerf_byte_level_spell_base64(&s->spelled, text)) return fail_entry(s, err);
    if (s->spelled.failed) return kerf_fail_memory(err);
    return kerf_vocab_set(&s->ranked, (int64_t)s->entry, kerf_str_in(&s->spelled), err);
}

static kerf_status take_member(tekken_reader *s, kerf_json_type event, kerf_str text, kerf_error *err) {
    if (event == KERF_JSON_KEY) {
        s->key = kerf_str_is(text, "rank") ? RANK_KEY : kerf_str_is(text, "token_bytes") ? BYTES_KEY : OTHER_KEY;
        return KERF_OK;
    }
    if (s->key == BYTES_KEY) return event == KERF_JSON_STRING ? take_bytes(s, text, err) : fail_entry(s, err);
    if (s->key == OTHER_KEY) return KERF_OK;
    const bool is_in_place =
        event == KERF_JSON_INTEGER && kerf_json_real_read(text.data, text.size) == (double)s->entry;
    return is_in_place ? KERF_OK : fail_entry(s, err);
}

/* The tree gets an empty list in the vocabulary's place. */
static kerf_status take(void *user, kerf_json_type event, const char *text, size_t size, kerf_error *err) {
    tekken_reader *s = user;
    const bool opens = event == KERF_JSON_ARRAY || event == KERF_JSON_OBJECT, closes = event == KERF_JSON_END;
    if (s->depth == 0 || (s->depth == 1 && closes)) {
        s->depth = event == KERF_JSON_ARRAY && s->tree.depth == 1 && kerf_json_is(s->tree.root, KERF_JSON_OBJECT) &&
                   strcmp(s->tree.key, "vocab") == 0;
        return kerf_json_build(&s->tree, event, text, size, err);
    }
    if (s->depth == 1 && event != KERF_JSON_OBJECT) return fail_entry(s, err);
    if (s->depth == 2 && !closes) KERF_TRY(take_member(s, event, (kerf_str){text, size}, err));
    if (s->depth == 2 && closes) {
        if (s->ranked.count <= s->entry) return fail_entry(s, err);
        s->entry++;
    }
    s->depth += (size_t)opens - closes;
    return KERF_OK;
}

static kerf_status read_count(size_t *out, const kerf_json *object, const char *key, size_t least, size_t most,
                              kerf_error *err) {
    const kerf_json *value = NULL;
    KERF_TRY(kerf_field(&value, object, key, KERF_JSON_INTEGER, true, err));
    const int64_t count = kerf_json_int64(value);
    if (count < (int64_t)least || count > (int64_t)most)
        return kerf_fail(err, KERF_E_FORMAT, "'%s' is %lld, and must be from %zu to %zu", key, (long long)count, least,
                         most);
    *out = (size_t)count;
    return KERF_OK;
}

/* Any two neighbours that spell a token merge, the lowest rank first. */
static kerf_status read_vocabulary(kerf_bpe *model, const kerf_vocab *ranked, const kerf_json *config,
                                   size_t special_count, kerf_error *err) {
    size_t size = 0;
    KERF_TRY(read_count(&size, config, "default_vocab_size", special_count + 1, special_count + ranked->count, err));
    model->ranks = calloc(size, sizeof *model->ranks);
    if (!model->ranks) return kerf_fail_memory(err);
    for (size_t id = special_count; id < size; id++) {
        KERF_TRY(kerf_vocab_set(&model->vocab, (int64_t)id, kerf_vocab_text(ranked, id - special_count), err));
        model->ranks[id] = (uint32_t)id;
    }
    model->ignore_merges = true;
    return kerf_vocab_index(&model->vocab, err);
}

static kerf_status add_special(kerf_tokenizer *tokenizer, size_t id, kerf_str text, kerf_error *err) {
    for (size_t i = 0; i < KERF_NAMED_COUNT; i++)
        if (kerf_str_is(text, named_specials[i])) tokenizer->named[i] = (int32_t)id;
    const kerf_added_token token = {text, (int32_t)id, .special = true};
    return kerf_added_put(&tokenizer->added, &tokenizer->model.vocab, token, err);
}

static kerf_status add_listed_specials(kerf_tokenizer *tokenizer, const kerf_json *list, size_t count,
                                       kerf_error *err) {
    for (size_t i = 0; i < kerf_json_count(list); i++) {
        size_t id = 0;
        kerf_str text;
        KERF_TRY(read_count(&id, kerf_json_at(list, i), "rank", 0, count - 1, err));
        KERF_TRY(kerf_field_text(&text, kerf_json_at(list, i), "token_str", err));
        KERF_TRY(add_special(tokenizer, id, text, err));
    }
    return KERF_OK;
}

static kerf_status read_specials(kerf_tokenizer *tokenizer, const kerf_json *root, size_t count, kerf_error *err) {
    const kerf_json *list = NULL;
    const char *version = kerf_json_string(kerf_json_get(root, "config"), "version");
    const bool is_early = version && version[0] == 'v' && strlen(version) == 2;
    KERF_TRY(kerf_field(&list, root, "special_tokens", KERF_JSON_ARRAY, !is_early, err));
    KERF_TRY(kerf_error_within(add_listed_specials(tokenizer, list, count, err), "special_tokens", err));
    for (size_t id = 0; id < count; id++) {
        char filler[32];
        snprintf(filler, sizeof filler, "<SPECIAL_%zu>", id);
        const char *text = !list && id < KERF_COUNT(early_specials) ? early_specials[id] : filler;
        if (kerf_vocab_text(&tokenizer->model.vocab, id).size == 0)
            KERF_TRY(add_special(tokenizer, id, kerf_str_of(text), err));
    }
    const int32_t start = tokenizer->named[KERF_NAMED_BOS];
    return start < 0 ? KERF_OK : kerf_id_list_push(&tokenizer->before, start, err);
}

static kerf_status build(kerf_tokenizer *tokenizer, const tekken_reader *s, kerf_error *err) {
    const kerf_json *config = NULL, *vocab = NULL;
    KERF_TRY(kerf_field(&config, s->tree.root, "config", KERF_JSON_OBJECT, true, err));
    KERF_TRY(kerf_field(&vocab, s->tree.root, "vocab", KERF_JSON_ARRAY, true, err));
    size_t special_count = 0;
    KERF_TRY(read_count(&special_count, config, "default_num_special_tokens", 1, SPECIAL_COUNT_LIMIT, err));
    KERF_TRY(read_vocabulary(&tokenizer->model, &s->ranked, config, special_count, err));
    KERF_TRY(read_specials(tokenizer, s->tree.root, special_count, err));
    kerf_str pattern;
    KERF_TRY(kerf_field_text(&pattern, config, "pattern", err));
    KERF_TRY(kerf_transforms_add_split(&tokenizer->pre_tokenizer, pattern.data, KERF_SPLIT_ISOLATED, err));
    tokenizer->decoder.byte_level = tokenizer->is_tekken = true;
    return kerf_transforms_add(&tokenizer->pre_tokenizer, (kerf_transform){.kind = KERF_TRANSFORM_BYTE_LEVEL}, err);
}

kerf_status kerf_tokenizer_read_tekken(kerf_tokenizer *tokenizer, const char *path, kerf_error *err) {
    kerf_json_doc doc = {0};
    tekken_reader s = {.tree.doc = &doc};
    kerf_status status = kerf_tokenizer_scan_file(path, take, &s, err);
    if (status == KERF_OK) status = kerf_error_within(build(tokenizer, &s, err), path, err);
    kerf_vocab_free(&s.ranked);
    kerf_buffer_free(&s.spelled);
    kerf_json_doc_free(&doc);
    return status;
}
