/* What a model's files say of every reply: where it ends, and which tokens it never holds. */
#include <stdlib.h>
#include <string.h>

#include "model/settings.h"
#include "text/grammar/intern.h"

enum { END_TOKEN_LIMIT = 256, STOP_LIMIT = 16, STOP_SIZE_LIMIT = 256 };

typedef struct {
    kerf_reply_settings *out;
    int32_t *ends;
    kerf_list banned; /* in the arena, with room for all; the first `out->banned_count` are sorted */
    const char **stops;
    kerf_arena *arena;
    const kerf_tokenizer *tokenizer;
    const kerf_json *generation; /* the object that has the generation settings */
    const char *generation_name;
    const kerf_observer *observer;
} reader;

static bool is_end(const reader *r, int32_t id) { return kerf_ids_have(r->ends, r->out->end_count, id); }

static kerf_status add_end(reader *r, int32_t id, kerf_error *err) {
    if (id < 0 || is_end(r, id)) return KERF_OK; /* some files say -1 for none */
    if (r->out->end_count == END_TOKEN_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the model names more than %d end tokens", END_TOKEN_LIMIT);
    r->ends[r->out->end_count++] = id;
    return KERF_OK;
}

/* Where a list is taken, one item may stand alone. */
static size_t item_count(const kerf_json *value) {
    return kerf_json_is(value, KERF_JSON_ARRAY) ? kerf_json_count(value) : value != NULL;
}

static const kerf_json *item_at(const kerf_json *value, size_t i) {
    return kerf_json_is(value, KERF_JSON_ARRAY) ? kerf_json_at(value, i) : value;
}

static kerf_status add_declared_ends(reader *r, const kerf_json *config, const char *file, kerf_error *err) {
    KERF_TRY(kerf_error_within(kerf_json_check_spelling(config, "eos_token_id", err), file, err));
    const kerf_json *value = kerf_json_get(config, "eos_token_id");
    for (size_t i = 0; i < item_count(value); i++) {
        if (!kerf_json_is(item_at(value, i), KERF_JSON_INTEGER))
            return kerf_fail(err, KERF_E_FORMAT, "%s: eos_token_id is neither an id nor a list of ids", file);
        KERF_TRY(add_end(r, kerf_json_int32(item_at(value, i)), err));
    }
    return KERF_OK;
}

static kerf_status read_ends(reader *r, const kerf_checkpoint *files, kerf_error *err) {
    KERF_TRY(add_declared_ends(r, files->config, files->config_name, err));
    KERF_TRY(add_declared_ends(r, kerf_json_get(files->config, "text_config"), files->config_name, err));
    KERF_TRY(add_declared_ends(r, files->generation_config, "generation_config.json", err));
    size_t count = 0;
    const int32_t *ids = r->tokenizer ? kerf_tokenizer_end_tokens(r->tokenizer, &count) : NULL;
    for (size_t i = 0; i < count; i++) KERF_TRY(add_end(r, ids[i], err));
    return KERF_OK;
}

/* A control token is often left out of a reply's text, so a stop string that is one becomes an end token. */
static kerf_status add_stop(reader *r, const char *text, kerf_error *err) {
    const int32_t id = kerf_tokenizer_find_control(r->tokenizer, kerf_str_of(text));
    if (id >= 0) return add_end(r, id, err);
    if (r->out->stop_count == STOP_LIMIT || strlen(text) > STOP_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the model's stop strings pass the limit of %d, or of %d bytes each",
                         STOP_LIMIT, STOP_SIZE_LIMIT);
    r->stops[r->out->stop_count] = kerf_arena_text(r->arena, text, strlen(text));
    return r->stops[r->out->stop_count++] ? KERF_OK : kerf_fail_memory(err);
}

static const kerf_json *setting(const reader *r, const char *key) {
    kerf_error why;
    if (kerf_json_check_spelling(r->generation, key, &why) != KERF_OK)
        kerf_log(r->observer, KERF_LOG_WARNING, "%s: %s, and is ignored", r->generation_name, why.message);
    return kerf_json_get(r->generation, key);
}

static void warn_of_items(const reader *r, const char *key, size_t count, const char *wanted) {
    if (count)
        kerf_log(r->observer, KERF_LOG_WARNING, "%s: %s has %zu item%s ignored, since kerf takes only %s",
                 r->generation_name, key, count, count == 1 ? " that is" : "s that are", wanted);
}

static kerf_status read_stops(reader *r, kerf_error *err) {
    const kerf_json *list = setting(r, "stop_strings");
    size_t ignored = 0;
    for (size_t i = 0; i < item_count(list); i++) {
        const kerf_json *item = item_at(list, i);
        if (kerf_json_size(item) > 0 && kerf_json_size(item) == strlen(kerf_json_text(item)))
            KERF_TRY(kerf_error_within(add_stop(r, kerf_json_text(item), err), r->generation_name, err));
        else
            ignored++;
    }
    warn_of_items(r, "stop_strings", ignored, "texts");
    return KERF_OK;
}

/* Fine-tunes often bring a new template and keep the base model's end token. */
static kerf_status read_turn_end(reader *r, const kerf_chat *chat, kerf_error *err) {
    kerf_turn_end end;
    KERF_TRY(kerf_chat_find_turn_end(&end, chat, r->tokenizer, r->ends, r->out->end_count, err));
    if (!*end.text) return KERF_OK;
    kerf_log(r->observer, KERF_LOG_INFO, "replies also end at %s, with which the chat template ends a turn", end.text);
    return end.id >= 0 ? add_end(r, end.id, err) : add_stop(r, end.text, err);
}

static void ban(reader *r, int32_t id) {
    if (id >= 0 && !bsearch(&id, r->banned.items, r->out->banned_count, sizeof id, kerf_compare_words))
        kerf_list_push(&r->banned, (uint32_t)id);
}

/* Sorts the ids that follow the first `banned_count`, and drops their repeats. Returns how many there are in all. */
static uint32_t sort_new_bans(reader *r) {
    kerf_list_unique(&r->banned, r->out->banned_count);
    return (uint32_t)r->banned.count;
}

/* A word is a list of ids. As in transformers, an end token is never banned as a word. */
static void ban_listed(reader *r, const char *key, bool are_words) {
    const kerf_json *list = setting(r, key);
    size_t ignored = 0;
    for (size_t i = 0; i < item_count(list); i++) {
        const kerf_json *id = item_at(list, i);
        if (are_words && item_count(id) == 1) id = item_at(id, 0);
        if (!kerf_json_is(id, KERF_JSON_INTEGER))
            ignored++;
        else if (!are_words || !is_end(r, kerf_json_int32(id)))
            ban(r, kerf_json_int32(id));
    }
    warn_of_items(r, key, ignored, are_words ? "words of one token" : "ids");
}

static kerf_status read_bans(reader *r, const double *in_gguf, size_t gguf_count, kerf_error *err) {
    static const char *const keys[] = {"suppress_tokens", "bad_words_ids", "begin_suppress_tokens"};
    kerf_reply_settings *out = r->out;
    size_t most = gguf_count + 1;
    for (size_t i = 0; i < KERF_COUNT(keys); i++) most += item_count(kerf_json_get(r->generation, keys[i]));
    r->banned = (kerf_list){.items = KERF_ARENA_NEW(r->arena, uint32_t, most), .capacity = most};
    out->banned = (const int32_t *)r->banned.items;
    if (!out->banned) return kerf_fail_memory(err);
    for (size_t i = 0; i < gguf_count; i++)
        if (in_gguf[i] >= 0 && in_gguf[i] <= INT32_MAX) ban(r, (int32_t)in_gguf[i]);
    ban_listed(r, keys[0], false);
    ban_listed(r, keys[1], true);
    out->banned_count = sort_new_bans(r);
    ban_listed(r, keys[2], false);
    out->first_banned_count = sort_new_bans(r);
    return KERF_OK;
}

static void read_min_tokens(reader *r) {
    const kerf_json *value = setting(r, "min_new_tokens");
    if (kerf_json_is_number(value))
        r->out->min_tokens = (uint32_t)KERF_MAX(kerf_json_int32(value), 0);
    else if (value)
        kerf_log(r->observer, KERF_LOG_WARNING, "%s: min_new_tokens is ignored, since it is not a number",
                 r->generation_name);
}

kerf_status kerf_reply_settings_read(kerf_reply_settings *out, kerf_arena *arena, const kerf_checkpoint *files,
                                     kerf_tokenizer *tokenizer, const kerf_chat *chat, const kerf_observer *observer,
                                     kerf_error *err) {
    /* As in transformers, an old folder with no generation config has these settings in its model's config. */
    reader r = {.out = out,
                .ends = KERF_ARENA_NEW(arena, int32_t, END_TOKEN_LIMIT),
                .stops = KERF_ARENA_NEW(arena, const char *, STOP_LIMIT),
                .arena = arena,
                .tokenizer = tokenizer,
                .generation = files->generation_config ? files->generation_config : files->config,
                .generation_name = files->generation_config ? "generation_config.json" : files->config_name,
                .observer = observer};
    *out = (kerf_reply_settings){.ends = r.ends, .stops = r.stops};
    if (!r.ends || !r.stops) return kerf_fail_memory(err);
    KERF_TRY(read_ends(&r, files, err));
    read_min_tokens(&r);
    if (tokenizer) {
        kerf_tokenizer_warn(tokenizer, chat != NULL, observer);
        KERF_TRY(read_stops(&r, err));
    }
    if (chat) {
        KERF_TRY(read_turn_end(&r, chat, err));
        KERF_TRY(kerf_chat_choose_control_tags(tokenizer, chat, r.ends, out->end_count, err));
    }
    double *in_gguf = NULL;
    size_t count = 0;
    if (files->format == KERF_CHECKPOINT_GGUF)
        KERF_TRY(kerf_checkpoint_numbers(&in_gguf, &count, files, "tokenizer.ggml.suppress_tokens", err));
    const kerf_status status = read_bans(&r, in_gguf, count, err);
    free(in_gguf);
    return status;
}
