#include "text/tokenizer/added.h"

#include <stdlib.h>

#include "text/tokenizer/tags.h"

void kerf_added_free(kerf_added *added) {
    kerf_arena_free(&added->texts);
    free(added->tokens);
    kerf_pattern_free(added->word_character);
}

kerf_status kerf_added_put(kerf_added *added, kerf_vocab *vocab, kerf_added_token token, kerf_error *err) {
    if (token.text.size == 0) return KERF_OK;
    if (token.text.size > KERF_ADDED_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "added token %d is longer than the limit of %d bytes", token.id,
                         KERF_ADDED_SIZE_LIMIT);
    if (kerf_utf8_prefix(token.text.data, token.text.size) < token.text.size)
        return kerf_fail(err, KERF_E_FORMAT, "added token %d is not UTF-8", token.id);
    token.text.data = kerf_arena_text(&added->texts, token.text.data, token.text.size);
    if (!token.text.data || !KERF_RESERVE(added->tokens, added->capacity, added->count + 1))
        return kerf_fail_memory(err);
    KERF_TRY(kerf_vocab_set(vocab, token.id, token.text, err));
    kerf_token *entry = &vocab->tokens[token.id];
    entry->special |= token.special;
    entry->control = entry->special || kerf_is_tag(token.text);
    added->tokens[added->count++] = token;
    return KERF_OK;
}

/* Keeps the last token with each id. */
static void drop_replaced(kerf_added *added, kerf_vocab *vocab) {
    for (size_t i = added->count; i-- > 0;) {
        kerf_token *entry = &vocab->tokens[added->tokens[i].id];
        if (entry->added) added->tokens[i] = added->tokens[--added->count];
        entry->added = true;
    }
}

static kerf_status normalize_token(kerf_added_token *token, kerf_arena *texts, const kerf_transform_list *normalizer,
                                   kerf_searcher *searcher, kerf_error *err) {
    kerf_buffer text = {0};
    const kerf_status status =
        kerf_transforms_normalize(&text, &(kerf_piece){.text = token->text}, normalizer, searcher, err);
    token->text = (kerf_str){kerf_arena_text(texts, text.data, text.size), text.size};
    kerf_buffer_free(&text);
    return status == KERF_OK && !token->text.data ? kerf_fail_memory(err) : status;
}

static int compare_tokens(const void *first, const void *second) {
    const kerf_added_token *a = first, *b = second;
    if (a->normalized != b->normalized) return a->normalized - b->normalized;
    const int order = kerf_str_compare(a->text, b->text);
    return order ? order : a->id - b->id;
}

void kerf_added_sort(kerf_added_token *tokens, size_t count) { qsort(tokens, count, sizeof *tokens, compare_tokens); }

void kerf_added_note_control(kerf_added *added, const kerf_vocab *vocab) {
    added->raw.has_control = added->normalized.has_control = false;
    for (size_t i = 0; i < added->count; i++) {
        kerf_added_token *token = &added->tokens[i];
        token->control = vocab->tokens[token->id].control;
        (token->normalized ? &added->normalized : &added->raw)->has_control |= token->control;
    }
}

kerf_status kerf_added_finish(kerf_added *added, kerf_vocab *vocab, const kerf_transform_list *normalizer,
                              kerf_error *err) {
    if (added->count == 0) return KERF_OK;
    drop_replaced(added, vocab);
    kerf_searcher searcher;
    kerf_status status = kerf_searcher_init(&searcher, added->count, KERF_WORD_SIZE_LIMIT, err);
    for (size_t i = 0; i < added->count && status == KERF_OK; i++)
        if (added->tokens[i].normalized)
            status = normalize_token(&added->tokens[i], &added->texts, normalizer, &searcher, err);
    kerf_searcher_free(&searcher);
    KERF_TRY(status);
    kerf_added_sort(added->tokens, added->count);
    kerf_added_note_control(added, vocab);
    for (const kerf_added_token *token = added->tokens; token < added->tokens + added->count; token++) {
        kerf_added_set *set = token->normalized ? &added->normalized : &added->raw;
        if (set->count++ == 0) set->items = token;
        set->opens[(uint8_t)token->text.data[0]] = true;
        if (token->single_word && !added->word_character)
            KERF_TRY(
                kerf_pattern_compile(&added->word_character, kerf_str_of("[" KERF_WORD_CHARACTERS "]"), false, err));
    }
    return KERF_OK;
}

/* The first of the tokens [low, high), which share `depth` bytes, whose next byte is at least `byte`. */
static size_t lower_bound(const kerf_added_token *items, size_t low, size_t high, size_t depth, int byte) {
    while (low < high) {
        const size_t middle = (low + high) / 2;
        const kerf_str text = items[middle].text;
        if (text.size > depth && (uint8_t)text.data[depth] >= byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void kerf_added_narrow(const kerf_added_token *sorted, size_t *low, size_t *high, size_t depth, char byte) {
    *low = lower_bound(sorted, *low, *high, depth, (uint8_t)byte);
    *high = lower_bound(sorted, *low, *high, depth, (uint8_t)byte + 1);
}

/* Where the next users' text at or after `at` starts. */
static size_t next_plain(kerf_added_search *search, size_t at) {
    while (search->plain_count && search->plain->end <= KERF_MAX(at, search->plain->start))
        search->plain++, search->plain_count--;
    return search->plain_count ? search->plain->start : SIZE_MAX;
}

static const kerf_added_token *longest_at(kerf_added_search *search, size_t at) {
    const kerf_added_token *items = search->set->items, *longest = NULL;
    const size_t plain = next_plain(search, at);
    for (size_t low = 0, high = search->set->count, depth = 0; low < high && at + depth < search->text.size; depth++) {
        kerf_added_narrow(items, &low, &high, depth, search->text.data[at + depth]);
        if (low < high && items[low].text.size == depth + 1 && (!items[low].control || at + depth < plain))
            longest = &items[low];
    }
    return longest;
}

static kerf_status touches_word(bool *out, const kerf_added_search *search, size_t start, size_t end,
                                kerf_searcher *searcher, kerf_error *err) {
    size_t after = end;
    if (after < search->text.size) kerf_utf8_next(search->text, &after);
    const kerf_range sides[] = {{start ? kerf_utf8_before(search->text, start) : 0, start}, {end, after}};
    for (size_t i = 0; i < KERF_COUNT(sides); i++) {
        kerf_search side = {.pattern = search->added->word_character,
                            .text = kerf_str_cut(search->text, sides[i].start, sides[i].end)};
        KERF_TRY(kerf_search_next(&side, searcher, err));
        *out |= side.found;
    }
    return KERF_OK;
}

kerf_status kerf_added_next(kerf_added_search *search, kerf_searcher *searcher, kerf_error *err) {
    const kerf_str text = search->text;
    const size_t done = search->match.end;
    for (size_t at = done; at < text.size; at++) {
        const kerf_added_token *token = search->set->opens[(uint8_t)text.data[at]] ? longest_at(search, at) : NULL;
        if (!token) continue;
        const size_t end = at + token->text.size;
        bool inside_word = false;
        if (token->single_word) KERF_TRY(touches_word(&inside_word, search, at, end, searcher, err));
        if (inside_word) {
            at = end - 1;
            continue;
        }
        search->token = token;
        search->match = (kerf_range){token->lstrip ? kerf_spaces_before(text, at, done) : at,
                                     token->rstrip ? kerf_spaces_after(text, end) : end};
        return KERF_OK;
    }
    search->token = NULL;
    search->match = (kerf_range){text.size, text.size};
    return KERF_OK;
}
