/* A tokenizer from a GGUF's metadata. */
#include <stdlib.h>

#include "base/embedded.h"
#include "base/formats/toml.h"
#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"
#include "text/tokenizer/tags.h"

#define KEY(name) "tokenizer.ggml." name
#define SPACE_MARKER "\xe2\x96\x81"

extern const kerf_embedded kerf_gguf_tokenizer_files[];

enum { TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, TYPE_USER_DEFINED = 4, TYPE_UNUSED = 5, TYPE_BYTE = 6 };
enum { RETYPED_SHOWN = 8, TEMPLATE_READ = 1 << 20 };

typedef struct {
    kerf_tokenizer *tokenizer;
    const kerf_json *metadata;
    kerf_str *tokens, *merges;
    double *types, *scores, *charsmap;
    size_t token_count, merge_count, type_count, score_count, charsmap_size;
    kerf_json_doc doc;
    kerf_arena arena;
    const kerf_toml *table;      /* pretokenizers.toml: what the file's names stand for */
    const kerf_toml *unstripped; /* if set, the added tokens but for these take the white space after them */
    bool add_start;
    size_t retyped; /* the count of tokens whose type was wrong */
} gguf_loader;

static kerf_status read_arrays(gguf_loader *l, const kerf_checkpoint *checkpoint, kerf_error *err) {
    KERF_TRY(kerf_checkpoint_strings(&l->tokens, &l->token_count, checkpoint, KEY("tokens"), err));
    KERF_TRY(kerf_checkpoint_strings(&l->merges, &l->merge_count, checkpoint, KEY("merges"), err));
    KERF_TRY(kerf_checkpoint_numbers(&l->types, &l->type_count, checkpoint, KEY("token_type"), err));
    KERF_TRY(kerf_checkpoint_numbers(&l->charsmap, &l->charsmap_size, checkpoint, KEY("precompiled_charsmap"), err));
    return kerf_checkpoint_numbers(&l->scores, &l->score_count, checkpoint, KEY("scores"), err);
}

static kerf_status check_count(const gguf_loader *l, const char *key, size_t count, kerf_error *err) {
    if (count == l->token_count) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "'%s' has %zu items for %zu tokens", key, count, l->token_count);
}

static bool is_listed(const kerf_toml *list, kerf_str text) {
    for (size_t i = 0; i < list->count; i++)
        if (kerf_str_is(text, list->items[i].string)) return true;
    return false;
}

static kerf_status add_token(gguf_loader *l, size_t id, bool special, kerf_error *err) {
    const kerf_str text = l->tokens[id];
    const kerf_added_token token = {text, (int32_t)id, .special = special,
                                    .rstrip = l->unstripped && !is_listed(l->unstripped, text)};
    return kerf_added_put(&l->tokenizer->added, &l->tokenizer->model.vocab, token, err);
}

static kerf_status retype(gguf_loader *l, size_t id, bool special, kerf_error *err) {
    if (l->retyped++ < RETYPED_SHOWN)
        kerf_buffer_printf(&l->tokenizer->repairs,
                           "the GGUF file types %.*s as an ordinary token, and it is read as a control token\n",
                           KERF_STR_SHOWN(l->tokens[id]));
    return add_token(l, id, special, err);
}

static kerf_status read_tokens(gguf_loader *l, bool is_scored, kerf_error *err) {
    const kerf_toml *stripping = kerf_toml_get(l->table, "stripping"), *ends = kerf_toml_get(l->table, "end_tokens");
    const char *architecture = kerf_json_string(l->metadata, "general.architecture");
    if (is_scored && architecture && is_listed(kerf_toml_get(stripping, "architectures"), kerf_str_of(architecture)))
        l->unstripped = kerf_toml_get(stripping, "except");
    if (l->token_count == 0) return kerf_fail(err, KERF_E_FORMAT, "'%s' is missing or empty", KEY("tokens"));
    if (l->types) KERF_TRY(check_count(l, KEY("token_type"), l->type_count, err));
    for (size_t id = 0; id < l->token_count; id++) {
        const double type = l->types ? l->types[id] : 0;
        const kerf_str text = l->tokens[id];
        if (type == TYPE_CONTROL || type == TYPE_UNKNOWN || type == TYPE_USER_DEFINED)
            KERF_TRY(add_token(l, id, type != TYPE_USER_DEFINED, err));
        else if (kerf_is_tag(text) && is_listed(ends, text))
            KERF_TRY(retype(l, id, true, err));
        else
            KERF_TRY(kerf_vocab_set(&l->tokenizer->model.vocab, (int64_t)id,
                                    type == TYPE_UNUSED ? kerf_str_of("") : text, err));
    }
    return KERF_OK;
}

static bool has_letter(kerf_str text) {
    for (size_t i = 0; i < text.size; i++)
        if ((text.data[i] | 0x20) >= 'a' && (text.data[i] | 0x20) <= 'z') return true;
    return false;
}

/* A tag that a template writes, and that no merges lead to, can only have been an added token. */
static kerf_status retype_if_unreachable(gguf_loader *l, kerf_str tag, kerf_bpe_scratch *scratch, kerf_error *err) {
    kerf_bpe model = l->tokenizer->model;
    model.ignore_merges = false;
    const int32_t id = kerf_vocab_find(&model.vocab, tag);
    if (id < 0 || model.vocab.tokens[id].control || (l->types && l->types[id] == TYPE_BYTE) || !has_letter(tag))
        return KERF_OK;
    kerf_id_list ids = {0};
    const kerf_status status = kerf_bpe_encode(&ids, &model, tag, 0, scratch, err);
    const bool is_reached = ids.count == 1 && ids.ids[0] == id;
    free(ids.ids);
    return status != KERF_OK || is_reached ? status : retype(l, (size_t)id, false, err);
}

static kerf_status retype_template_tags(gguf_loader *l, kerf_error *err) {
    static const char *const keys[] = {"tokenizer.chat_template", "tokenizer.chat_template.tool_use"};
    kerf_bpe_scratch scratch = {0};
    kerf_status status = KERF_OK;
    for (size_t i = 0; i < KERF_COUNT(keys); i++) {
        const kerf_str source = kerf_json_str(kerf_json_get(l->metadata, keys[i]));
        for (size_t at = 0; at < KERF_MIN(source.size, TEMPLATE_READ) && status == KERF_OK; at++) {
            const size_t size = kerf_tag_size(kerf_str_cut(source, at, source.size));
            if (size) status = retype_if_unreachable(l, kerf_str_cut(source, at, at + size), &scratch, err);
        }
    }
    kerf_bpe_scratch_free(&scratch);
    return status;
}

static kerf_status read_merges(gguf_loader *l, kerf_error *err) {
    for (size_t i = 0; i < l->merge_count; i++) {
        const kerf_str text = l->merges[i];
        const char *space = text.size ? memchr(text.data + 1, ' ', text.size - 1) : NULL;
        if (!space) return kerf_fail(err, KERF_E_FORMAT, "merge %zu is not \"left right\"", i + 1);
        const size_t left_size = (size_t)(space - text.data);
        KERF_TRY(kerf_vocab_add_merge(&l->tokenizer->model.vocab, kerf_str_cut(text, 0, left_size),
                                      kerf_str_cut(text, left_size + 1, text.size), err));
    }
    return KERF_OK;
}

static const kerf_toml *find_pre_tokenizer(const kerf_toml *table, const char *name) {
    const kerf_toml *entries = kerf_toml_get(table, "pre_tokenizer");
    for (size_t i = 0; i < entries->count; i++)
        if (is_listed(kerf_toml_get(&entries->items[i], "names"), kerf_str_of(name))) return &entries->items[i];
    return NULL;
}

static bool is_set(const kerf_toml *entry, const char *key) {
    const kerf_toml *flag = kerf_toml_get(entry, key);
    return flag && flag->number != 0;
}

/* Newer files record these two of the normalizers that tokenizer.json declared. */
static kerf_status read_normalizer(gguf_loader *l, kerf_error *err) {
    kerf_transform_list *transforms = &l->tokenizer->normalizer;
    bool composes = false, lowers = false;
    KERF_TRY(kerf_field_flag(&composes, l->metadata, KEY("normalizer.nfc"), err));
    KERF_TRY(kerf_field_flag(&lowers, l->metadata, KEY("normalizer.lowercase"), err));
    if (composes) KERF_TRY(kerf_transforms_add_form(transforms, "NFC", err));
    return lowers ? kerf_transforms_add(transforms, (kerf_transform){.kind = KERF_TRANSFORM_LOWERCASE}, err) : KERF_OK;
}

static kerf_status set_up_byte_level(gguf_loader *l, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    if (!kerf_json_get(l->metadata, KEY("pre")))
        return kerf_fail(err, KERF_E_FORMAT, "'%s' is missing, so words cannot be split: convert the model again",
                         KEY("pre"));
    kerf_str name;
    KERF_TRY(kerf_field_text(&name, l->metadata, KEY("pre"), err));
    const kerf_toml *entry = find_pre_tokenizer(l->table, name.data);
    if (!entry)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the pre-tokenizer '%.*s' is not supported", KERF_STR_SHOWN(name));
    const kerf_toml *form = kerf_toml_get(entry, "normalizer"), *splits = kerf_toml_get(entry, "splits");
    if (form && tokenizer->normalizer.count == 0)
        KERF_TRY(kerf_transforms_add_form(&tokenizer->normalizer, form->string, err));
    for (size_t i = 0; i < splits->count; i++)
        KERF_TRY(
            kerf_transforms_add_split(&tokenizer->pre_tokenizer, splits->items[i].string, KERF_SPLIT_ISOLATED, err));
    KERF_TRY(kerf_transforms_add(&tokenizer->pre_tokenizer, (kerf_transform){.kind = KERF_TRANSFORM_BYTE_LEVEL}, err));
    tokenizer->model.ignore_merges = is_set(entry, "ignore_merges");
    tokenizer->decoder.byte_level = true;
    l->add_start = is_set(entry, "add_bos_token");
    return read_merges(l, err);
}

/* SentencePiece's spelling. `prefix` counts unless the file says otherwise. */
static kerf_status mark_spaces(gguf_loader *l, bool prefix, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    tokenizer->model.byte_fallback = tokenizer->model.fuse_unknown = true;
    l->add_start = true;
    KERF_TRY(kerf_field_flag(&prefix, l->metadata, KEY("add_space_prefix"), err));
    const char *scheme = kerf_json_string(l->metadata, KEY("metaspace.prepend_scheme"));
    if (scheme) prefix = strcmp(scheme, "never") != 0;
    tokenizer->decoder = (kerf_decoder){.byte_fallback = true, .marker = SPACE_MARKER, .strips_space = prefix};
    const kerf_transform prepend = {.kind = KERF_TRANSFORM_PREPEND,
                                    .content = kerf_str_of(SPACE_MARKER),
                                    .unless_present = scheme != NULL,
                                    .first_only = scheme && strcmp(scheme, "first") == 0};
    KERF_TRY(kerf_transforms_add_space_marker(&tokenizer->normalizer, prepend.content, err));
    return prefix ? kerf_transforms_add(&tokenizer->normalizer, prepend, err) : KERF_OK;
}

static kerf_status set_up_scored(gguf_loader *l, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    KERF_TRY(check_count(l, KEY("scores"), l->score_count, err));
    KERF_TRY(kerf_bpe_rank_by_score(&tokenizer->model, l->scores, err));
    /* The ids that the format assumes where the file gives none. */
    tokenizer->named[KERF_NAMED_UNK] = 0;
    tokenizer->named[KERF_NAMED_BOS] = 1;
    tokenizer->named[KERF_NAMED_EOS] = 2;
    return mark_spaces(l, true, err);
}

static kerf_status set_up_merged(gguf_loader *l, kerf_error *err) {
    KERF_TRY(mark_spaces(l, false, err));
    return read_merges(l, err);
}

/* Keeps the default in `*id` if the key is absent. Converters write -1, signed or not, for no token. An id outside
   the vocabulary is refused only for the start token, without which every prompt would differ. */
static kerf_status read_id(int32_t *id, const gguf_loader *l, const char *key, kerf_error *err) {
    const kerf_json *json = NULL;
    KERF_TRY(kerf_field(&json, l->metadata, key, KERF_JSON_INTEGER, false, err));
    int64_t value = json ? kerf_json_int64(json) : *id;
    if (value == UINT32_MAX) value = -1;
    const bool is_outside = value < -1 || value >= (int64_t)l->token_count;
    if (is_outside && id == &l->tokenizer->named[KERF_NAMED_BOS])
        return kerf_fail(err, KERF_E_FORMAT, "'%s' is %lld, outside the %zu tokens", key, (long long)value,
                         l->token_count);
    if (is_outside)
        kerf_buffer_printf(&l->tokenizer->repairs, "'%s' is %lld, outside the %zu tokens, and is ignored\n", key,
                           (long long)value, l->token_count);
    *id = is_outside ? -1 : (int32_t)value;
    return KERF_OK;
}

static kerf_status read_named(gguf_loader *l, bool needs_start, kerf_error *err) {
    static const char *const keys[KERF_NAMED_COUNT] = {KEY("bos_token_id"), KEY("eos_token_id"),
                                                       KEY("unknown_token_id"), KEY("padding_token_id")};
    kerf_tokenizer *tokenizer = l->tokenizer;
    int32_t *named = tokenizer->named;
    for (size_t i = 0; i < KERF_NAMED_COUNT; i++) KERF_TRY(read_id(&named[i], l, keys[i], err));
    if (tokenizer->model.byte_fallback) tokenizer->model.unknown = named[KERF_NAMED_UNK];
    bool add_end = false;
    KERF_TRY(kerf_field_flag(&l->add_start, l->metadata, KEY("add_bos_token"), err));
    KERF_TRY(kerf_field_flag(&add_end, l->metadata, KEY("add_eos_token"), err));
    if (needs_start && !l->add_start)
        kerf_buffer_printf(&tokenizer->repairs, "'%s' is false, and is ignored, since this model needs a start token\n",
                           KEY("add_bos_token"));
    if ((l->add_start || needs_start) && named[KERF_NAMED_BOS] >= 0)
        KERF_TRY(kerf_id_list_push(&tokenizer->before, named[KERF_NAMED_BOS], err));
    if (add_end && named[KERF_NAMED_EOS] >= 0)
        KERF_TRY(kerf_id_list_push(&tokenizer->after, named[KERF_NAMED_EOS], err));
    return KERF_OK;
}

static int32_t find_token(const gguf_loader *l, const char *text) {
    return kerf_vocab_find(&l->tokenizer->model.vocab, kerf_str_of(text));
}

static bool holds_any(const gguf_loader *l, const kerf_toml *texts) {
    for (size_t i = 0; texts && i < texts->count; i++)
        if (find_token(l, texts->items[i].string) >= 0) return true;
    return false;
}

static kerf_status read_ends(gguf_loader *l, kerf_error *err) {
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
        const char *text = texts->items[i].string;
        if (!holds_any(l, kerf_toml_get(kerf_toml_get(l->table, "no_end_beside"), text)))
            KERF_TRY(kerf_tokenizer_add_end(tokenizer, find_token(l, text), err));
    }
    return KERF_OK;
}

/* A stage of tokenizer.json that needs nothing but its type, or SentencePiece's marker. */
static kerf_json *new_stage(gguf_loader *l, const char *type) {
    kerf_json *stage = kerf_json_new_object(&l->doc);
    kerf_json_put(&l->doc, stage, "type", kerf_json_new_string(&l->doc, type));
    kerf_json_put(&l->doc, stage, "replacement", kerf_json_new_string(&l->doc, SPACE_MARKER));
    return stage;
}

static kerf_status copy_flag(gguf_loader *l, kerf_json *stage, const char *name, const char *key, kerf_error *err) {
    bool flag = false;
    KERF_TRY(kerf_field_flag(&flag, l->metadata, key, err));
    if (kerf_json_get(l->metadata, key)) kerf_json_put(&l->doc, stage, name, kerf_json_new_bool(&l->doc, flag));
    return kerf_json_doc_status(&l->doc, err);
}

/* The file marks the pieces that start a word, where WordPiece marks the others. */
static kerf_status respell_word_pieces(gguf_loader *l, kerf_error *err) {
    for (size_t id = 0; id < KERF_MIN(l->token_count, l->type_count); id++) {
        kerf_str *text = &l->tokens[id];
        if (l->types[id] == TYPE_CONTROL || l->types[id] == TYPE_UNKNOWN) continue;
        if (kerf_str_starts(*text, kerf_str_of(SPACE_MARKER))) {
            *text = kerf_str_cut(*text, strlen(SPACE_MARKER), text->size);
        } else if (text->size <= KERF_PIECE_SIZE_LIMIT) {
            const char *marked = kerf_arena_printf(&l->arena, "##%.*s", (int)text->size, text->data);
            if (!marked) return kerf_fail_memory(err);
            *text = kerf_str_of(marked);
        }
    }
    return KERF_OK;
}

static kerf_status set_up_word_piece(gguf_loader *l, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    kerf_json *normalizer = new_stage(l, "BertNormalizer"), *splitter = new_stage(l, "BertPreTokenizer");
    KERF_TRY(copy_flag(l, normalizer, "lowercase", KEY("normalizer.lowercase"), err));
    KERF_TRY(copy_flag(l, normalizer, "strip_accents", KEY("normalizer.strip_accents"), err));
    KERF_TRY(kerf_transforms_add_normalizer(&tokenizer->normalizer, normalizer, err));
    KERF_TRY(kerf_transforms_add_pre_tokenizer(&tokenizer->pre_tokenizer, splitter, err));
    tokenizer->pieces = (kerf_pieces){KERF_WORD_PIECE, .prefix = "##", .word_limit = 100};
    tokenizer->decoder = (kerf_decoder){.spaced = true, .prefix = "##", .cleans_up = true, .strips_space = true};
    KERF_TRY(check_count(l, KEY("token_type"), l->type_count, err));
    return respell_word_pieces(l, err);
}

static kerf_status set_up_unigram(gguf_loader *l, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    KERF_TRY(check_count(l, KEY("scores"), l->score_count, err));
    tokenizer->pieces = (kerf_pieces){KERF_UNIGRAM, .scores = l->scores, .score_count = l->score_count};
    l->scores = NULL;
    char *map = KERF_ARENA_NEW(&l->arena, char, l->charsmap_size + 1);
    if (!map) return kerf_fail_memory(err);
    for (size_t i = 0; i < l->charsmap_size; i++)
        map[i] = (char)(l->charsmap[i] >= INT8_MIN && l->charsmap[i] <= UINT8_MAX ? (int)l->charsmap[i] : 0);
    KERF_TRY(kerf_transforms_add_charsmap(&tokenizer->normalizer, (kerf_str){map, l->charsmap_size}, err));
    kerf_json *splitter = new_stage(l, "WhitespaceSplit"), *marker = new_stage(l, "Metaspace");
    KERF_TRY(copy_flag(l, marker, "add_prefix_space", KEY("add_space_prefix"), err));
    KERF_TRY(kerf_transforms_add_pre_tokenizer(&tokenizer->pre_tokenizer, splitter, err));
    KERF_TRY(kerf_transforms_add_pre_tokenizer(&tokenizer->pre_tokenizer, marker, err));
    return kerf_decoder_parse(&tokenizer->decoder, marker, err);
}

/* An encoder's text lies between a start token and a separator, which converters have given several names. */
static kerf_status build_encoders(gguf_loader *l, bool is_word_piece, kerf_error *err) {
    kerf_tokenizer *tokenizer = l->tokenizer;
    int32_t *named = tokenizer->named;
    KERF_TRY((is_word_piece ? set_up_word_piece : set_up_unigram)(l, err));
    KERF_TRY(read_tokens(l, false, err));
    KERF_TRY(kerf_vocab_index(&tokenizer->model.vocab, err));
    KERF_TRY(read_id(&named[KERF_NAMED_BOS], l, KEY("bos_token_id"), err));
    KERF_TRY(read_id(&named[KERF_NAMED_BOS], l, KEY("cls_token_id"), err));
    KERF_TRY(read_id(&named[KERF_NAMED_EOS], l, KEY("eos_token_id"), err));
    KERF_TRY(read_id(&named[KERF_NAMED_EOS], l, KEY("seperator_token_id"), err));
    KERF_TRY(read_id(&named[KERF_NAMED_UNK], l, KEY("unknown_token_id"), err));
    if (named[KERF_NAMED_BOS] < 0 || named[KERF_NAMED_EOS] < 0)
        return kerf_fail(err, KERF_E_FORMAT, "'%s' or '%s' is missing", KEY("bos_token_id"), KEY("eos_token_id"));
    tokenizer->model.unknown = named[KERF_NAMED_UNK];
    KERF_TRY(kerf_pieces_finish(&tokenizer->pieces, &tokenizer->model, err));
    return kerf_tokenizer_enclose(tokenizer, named[KERF_NAMED_BOS], named[KERF_NAMED_EOS], is_word_piece, err);
}

static kerf_status build(gguf_loader *l, kerf_error *err) {
    kerf_str model;
    KERF_TRY(kerf_field_text(&model, l->metadata, KEY("model"), err));
    const kerf_embedded *file = kerf_gguf_tokenizer_files;
    KERF_TRY(kerf_toml_parse(&l->table, &l->arena, file->text, file->size, file->name, err));
    const kerf_toml *models = kerf_toml_get(l->table, "models");
    const bool is_word_piece = is_listed(kerf_toml_get(models, "word_piece"), model);
    if (is_word_piece || is_listed(kerf_toml_get(models, "unigram"), model))
        return build_encoders(l, is_word_piece, err);
    const bool is_scored = is_listed(kerf_toml_get(models, "scored"), model);
    const bool is_byte_level = is_listed(kerf_toml_get(models, "byte_level"), model);
    if (!is_scored && !is_byte_level && !is_listed(kerf_toml_get(models, "merged"), model))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "the tokenizer model '%.*s' is not supported", KERF_STR_SHOWN(model));
    KERF_TRY(read_tokens(l, is_scored, err));
    KERF_TRY(read_normalizer(l, err));
    KERF_TRY((is_scored ? set_up_scored : is_byte_level ? set_up_byte_level : set_up_merged)(l, err));
    KERF_TRY(kerf_vocab_index(&l->tokenizer->model.vocab, err));
    KERF_TRY(read_named(l, is_listed(kerf_toml_get(models, "need_start"), model), err));
    kerf_bpe_find_bytes(&l->tokenizer->model);
    KERF_TRY(retype_template_tags(l, err));
    return read_ends(l, err);
}

kerf_status kerf_tokenizer_read_gguf(kerf_tokenizer *tokenizer, const kerf_checkpoint *checkpoint, kerf_error *err) {
    gguf_loader l = {.tokenizer = tokenizer, .metadata = checkpoint->config};
    kerf_status status = read_arrays(&l, checkpoint, err);
    if (status == KERF_OK) status = kerf_error_within(build(&l, err), checkpoint->path, err);
    free(l.tokens);
    free(l.merges);
    free(l.types);
    free(l.scores);
    free(l.charsmap);
    kerf_json_doc_free(&l.doc);
    kerf_arena_free(&l.arena);
    return status;
}
