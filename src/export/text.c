/* A folder's tokenizer, templates and sampling settings, as GGUF's keys: the inverse of text/tokenizer/load_gguf.c. */
#include <stdio.h>
#include <stdlib.h>

#include "base/embedded.h"
#include "base/formats/toml.h"
#include "export/export.h"
#include "text/tokenizer/internal.h"

#define KEY(name) "tokenizer.ggml." name
#define SPACE_MARKER "\xe2\x96\x81"

extern const kerf_embedded kerf_gguf_tokenizer_files[];

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

static bool has_transform(const kerf_transform_list *list, kerf_transform_kind kind) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].kind == kind) return true;
    return false;
}

/* The table may have a pattern in a group. */
static bool is_pattern(const kerf_transform *split, const char *pattern) {
    const kerf_str whole = kerf_str_of(pattern), source = split->source;
    const bool is_group = whole.size == source.size + 4 && kerf_starts_with(pattern, "(?:");
    return split->kind == KERF_TRANSFORM_SPLIT && (is_group || whole.size == source.size) &&
           memcmp(pattern + (is_group ? 3 : 0), source.data, source.size) == 0;
}

static bool splits_alike(const kerf_tokenizer *t, const kerf_toml *entry) {
    const kerf_toml *splits = kerf_toml_get(entry, "splits"), *whole_words = kerf_toml_get(entry, "ignore_merges");
    bool alike = t->pre_tokenizer.count == splits->count + 1 &&
                 t->model.ignore_merges == (whole_words && whole_words->number != 0);
    for (size_t i = 0; alike && i < splits->count; i++)
        alike = is_pattern(&t->pre_tokenizer.items[i], splits->items[i].string);
    return alike;
}

static kerf_status put_pre_tokenizer(kerf_export *e, kerf_error *err) {
    const kerf_tokenizer *t = e->model->tokenizer;
    const kerf_embedded *file = kerf_gguf_tokenizer_files;
    const kerf_toml *table = NULL, *found = NULL;
    KERF_TRY(kerf_toml_parse(&table, &e->arena, file->text, file->size, file->name, err));
    const kerf_toml *entries = kerf_toml_get(table, "pre_tokenizer");
    const bool composes = has_transform(&t->normalizer, KERF_TRANSFORM_UNICODE);
    for (size_t i = entries->count; i-- > 0;) {
        const bool entry_composes = kerf_toml_get(&entries->items[i], "normalizer") != NULL;
        if (splits_alike(t, &entries->items[i]) && (entry_composes == composes || (!found && composes)))
            found = &entries->items[i];
    }
    if (!found) return kerf_export_refuse(e, err, "its pre-tokenizer");
    kerf_export_string(e, KEY("pre"), kerf_str_of(kerf_toml_get(found, "names")->items[0].string));
    if (composes) kerf_export_number(e, KEY("normalizer.nfc"), KERF_GGUF_BOOL, true);
    return KERF_OK;
}

static int type_of(const kerf_tokenizer *t, size_t id) {
    const kerf_vocab *vocab = &t->model.vocab;
    if (id >= vocab->count || vocab->tokens[id].size == 0) return UNUSED;
    const kerf_str text = kerf_vocab_text(vocab, id);
    if (t->model.byte_fallback && (int32_t)id == t->model.unknown) return UNKNOWN;
    if (vocab->tokens[id].special) return CONTROL;
    if (t->model.byte_fallback && text.size == 6 && kerf_ids_have(t->model.byte_ids, 256, (int32_t)id)) return BYTE;
    /* llama.cpp would print the marker of a user-defined token as it is. */
    const bool has_marker = t->model.byte_fallback && memmem(text.data, text.size, SPACE_MARKER, strlen(SPACE_MARKER));
    return vocab->tokens[id].added && !has_marker ? USER_DEFINED : NORMAL;
}

/* There is a token for each row of the embedding. */
static void put_tokens(kerf_export *e) {
    const kerf_tokenizer *t = e->model->tokenizer;
    kerf_export_array(e, KEY("tokens"), KERF_GGUF_STRING, e->graph.vocabulary);
    for (size_t id = 0; id < e->graph.vocabulary; id++) {
        char padding[32];
        snprintf(padding, sizeof padding, "[PAD%zu]", id);
        kerf_gguf_put_string(&e->metadata,
                             type_of(t, id) == UNUSED ? kerf_str_of(padding) : kerf_vocab_text(&t->model.vocab, id));
    }
    kerf_export_array(e, KEY("token_type"), KERF_GGUF_I32, e->graph.vocabulary);
    for (size_t id = 0; id < e->graph.vocabulary; id++)
        kerf_gguf_put_number(&e->metadata, KERF_GGUF_I32, type_of(t, id));
}

static int by_rank(const void *left, const void *right) {
    const kerf_merge *a = left, *b = right;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static kerf_status put_merges(kerf_export *e, kerf_error *err) {
    const kerf_vocab *vocab = &e->model->tokenizer->model.vocab;
    kerf_merge *merges = KERF_ARENA_NEW(&e->arena, kerf_merge, vocab->merge_slots + 1);
    if (!merges) return kerf_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < vocab->merge_slots; i++)
        if (vocab->merges[i].rank) merges[count++] = vocab->merges[i];
    qsort(merges, count, sizeof *merges, by_rank);
    kerf_export_array(e, KEY("merges"), KERF_GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) {
        const kerf_str left = kerf_vocab_text(vocab, (size_t)merges[i].left),
                       right = kerf_vocab_text(vocab, (size_t)merges[i].right);
        kerf_gguf_put_integer(&e->metadata, left.size + 1 + right.size, 8);
        kerf_buffer_append(&e->metadata, left.data, left.size);
        kerf_buffer_puts(&e->metadata, " ");
        kerf_buffer_append(&e->metadata, right.data, right.size);
    }
    return KERF_OK;
}

/* SentencePiece merges the pair whose token scores highest, so a token's score is minus the rank of its first merge. */
static kerf_status put_scores(kerf_export *e, kerf_error *err) {
    const kerf_tokenizer *t = e->model->tokenizer;
    const kerf_vocab *vocab = &t->model.vocab;
    uint32_t *ranks = KERF_ARENA_NEW(&e->arena, uint32_t, KERF_MAX(vocab->count, e->graph.vocabulary));
    if (!ranks) return kerf_fail_memory(err);
    for (size_t i = 0; i < vocab->merge_slots; i++) {
        const kerf_merge *m = &vocab->merges[i];
        if (m->rank && (!ranks[m->result] || m->rank < ranks[m->result])) ranks[m->result] = m->rank;
    }
    kerf_export_array(e, KEY("scores"), KERF_GGUF_F32, e->graph.vocabulary);
    for (size_t id = 0; id < e->graph.vocabulary; id++)
        kerf_gguf_put_number(&e->metadata, KERF_GGUF_F32, ranks[id] ? -(double)ranks[id] : -1e9);
    const bool prefixes = has_transform(&t->normalizer, KERF_TRANSFORM_PREPEND) ||
                          has_transform(&t->pre_tokenizer, KERF_TRANSFORM_PREPEND);
    kerf_export_number(e, KEY("add_space_prefix"), KERF_GGUF_BOOL, prefixes);
    return KERF_OK;
}

static void put_id(kerf_export *e, const char *key, int32_t id) {
    if (id >= 0 && (uint32_t)id < e->graph.vocabulary) kerf_export_number(e, key, KERF_GGUF_U32, id);
}

/* GGUF names three end tokens, and readers know the usual others by their text. */
static void put_named(kerf_export *e) {
    static const char *const end_keys[] = {KEY("eot_token_id"), KEY("eom_token_id")};
    const kerf_tokenizer *t = e->model->tokenizer;
    const kerf_model_info *info = &e->model->info;
    const int32_t end =
        t->named[KERF_NAMED_EOS] >= 0 || !info->end_token_count ? t->named[KERF_NAMED_EOS] : info->end_tokens[0];
    put_id(e, KEY("bos_token_id"), t->before.count ? t->before.ids[0] : t->named[KERF_NAMED_BOS]);
    put_id(e, KEY("eos_token_id"), end);
    put_id(e, KEY("unknown_token_id"), t->named[KERF_NAMED_UNK]);
    put_id(e, KEY("padding_token_id"), t->named[KERF_NAMED_PAD]);
    for (size_t i = 0, named = 0; i < info->end_token_count && named < KERF_COUNT(end_keys); i++)
        if (info->end_tokens[i] != end) put_id(e, end_keys[named++], info->end_tokens[i]);
    kerf_export_number(e, KEY("add_bos_token"), KERF_GGUF_BOOL, t->before.count > 0);
    kerf_export_number(e, KEY("add_eos_token"), KERF_GGUF_BOOL, t->after.count > 0);
}

static void put_sampling(kerf_export *e) {
    const kerf_sampling *s = &e->model->sampling;
    if (s->given & KERF_GIVEN_TEMPERATURE)
        kerf_export_number(e, "general.sampling.temp", KERF_GGUF_F32, s->temperature);
    if (s->given & KERF_GIVEN_TOP_K) kerf_export_number(e, "general.sampling.top_k", KERF_GGUF_I32, (double)s->top_k);
    if (s->given & KERF_GIVEN_TOP_P) kerf_export_number(e, "general.sampling.top_p", KERF_GGUF_F32, s->top_p);
    if (s->given & KERF_GIVEN_MIN_P) kerf_export_number(e, "general.sampling.min_p", KERF_GGUF_F32, s->min_p);
    if (s->given & KERF_GIVEN_REPETITION_PENALTY)
        kerf_export_number(e, "general.sampling.penalty_repeat", KERF_GGUF_F32, s->repetition_penalty);
}

kerf_status kerf_export_text(kerf_export *e, kerf_error *err) {
    KERF_TRY(kerf_model_need_tokenizer(e->model, err));
    const kerf_tokenizer *t = e->model->tokenizer;
    const bool is_byte_level = t->decoder.byte_level;
    if (t->model.ranks || (!is_byte_level && !t->model.byte_fallback))
        return kerf_export_refuse(e, err, "its kind of tokenizer");
    kerf_export_string(e, KEY("model"), kerf_str_of(is_byte_level ? "gpt2" : "llama"));
    put_tokens(e);
    if (is_byte_level) KERF_TRY(put_pre_tokenizer(e, err));
    KERF_TRY((is_byte_level ? put_merges : put_scores)(e, err));
    put_named(e);
    put_sampling(e);
    const char *key = NULL;
    for (size_t i = 0; e->model->chat; i++) {
        const kerf_str source = kerf_chat_template(&key, e->model->chat, i);
        if (!key) break;
        if (source.size) kerf_export_string(e, key, source);
    }
    return KERF_OK;
}

kerf_status kerf_export_check_tokenizer(const kerf_export *e, const kerf_checkpoint *written, kerf_error *err) {
    static const char sample[] =
        "The ferry's late: it LEFT at 7:45, in 1984!\n\n\tif (x_1 >= 1234567) {    return; }\r\n"
        "caf\xc3\xa9 cafe\xcc\x81 \xef\xac\x81n \xe6\xb2\xb3\xe5\xb7\x9d \xf0\x9f\x8c\x8a  ";
    kerf_tokenizer *tokenizer = NULL;
    KERF_TRY(kerf_tokenizer_load(&tokenizer, written, err));
    const kerf_encode_options options = {.add_special = true};
    kerf_id_list before = {0}, after = {0};
    kerf_status status = kerf_tokenizer_encode(&before, e->model->tokenizer, sample, strlen(sample), &options, err);
    if (status == KERF_OK) status = kerf_tokenizer_encode(&after, tokenizer, sample, strlen(sample), &options, err);
    const bool differs = before.count != after.count ||
                         (before.count && memcmp(before.ids, after.ids, before.count * sizeof *before.ids) != 0);
    free(before.ids);
    free(after.ids);
    kerf_tokenizer_free(tokenizer);
    return status == KERF_OK && differs ? kerf_export_refuse(e, err, "its tokenizer") : status;
}
