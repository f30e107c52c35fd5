#include "text/tokenizer/tags.h"

#include <stdlib.h>

#include "text/tokenizer/internal.h"

static char closing_of(char bracket) { return bracket == '<' ? '>' : bracket == '[' ? ']' : '\0'; }

bool kerf_is_tag(kerf_str text) {
    return text.size > 2 && closing_of(text.data[0]) && text.data[text.size - 1] == closing_of(text.data[0]);
}

size_t kerf_tag_size(kerf_str text) {
    if (text.size == 0 || !closing_of(text.data[0])) return 0;
    for (size_t at = 1; at < KERF_MIN(text.size, KERF_TAG_SIZE_LIMIT) && (uint8_t)text.data[at] > ' '; at++)
        if (text.data[at] == closing_of(text.data[0])) return at > 1 ? at + 1 : 0;
    return 0;
}

bool kerf_tag_has_bar(kerf_str tag) {
    static const char wide_bar[] = "\xef\xbd\x9c";
    return memchr(tag.data, '|', tag.size) || memmem(tag.data, tag.size, wide_bar, sizeof wide_bar - 1);
}

/* The tags that may become ordinary tokens, sorted by spelling. Those in [i, used_until[i]) are used. */
typedef struct {
    kerf_added_token *items;
    size_t *used_until;
    size_t count;
} tag_list;

static bool is_letter(char c) { return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

/* Whether a template may go on at `at` with something that it computes: after the quote that ends a string, or in a
   tag or a format's field. The quote in ['role'] starts a string. */
static bool may_be_continued(kerf_str source, size_t at) {
    if (at == source.size) return false;
    const char next = source.data[at];
    if (next != '\'' && next != '"') return next == '{' || next == '%';
    return source.data[at - 1] != '[' || at + 1 == source.size || !is_letter(source.data[at + 1]);
}

static void mark_used(tag_list *tags, kerf_str source, bool builds) {
    for (size_t start = 0; start < source.size; start++) {
        size_t low = 0, high = closing_of(source.data[start]) ? tags->count : 0;
        for (size_t depth = 0; low < high && start + depth < source.size; depth++) {
            kerf_added_narrow(tags->items, &low, &high, depth, source.data[start + depth]);
            if (low == high) break;
            const bool all = builds && may_be_continued(source, start + depth + 1);
            size_t until = all ? high : low;
            while (until < high && tags->items[until].text.size == depth + 1) until++;
            tags->used_until[low] = KERF_MAX(tags->used_until[low], until);
        }
    }
}

static bool may_be_ordinary(const kerf_tokenizer *tokenizer, const kerf_tag_uses *uses, int32_t id) {
    const kerf_token *token = &tokenizer->model.vocab.tokens[id];
    if (!token->control || token->special || kerf_tag_has_bar(kerf_tokenizer_spelling(tokenizer, id))) return false;
    return !kerf_ids_have(tokenizer->named, KERF_NAMED_COUNT, id) && !kerf_ids_have(uses->ends, uses->end_count, id);
}

static void choose(kerf_tokenizer *tokenizer, const kerf_tag_uses *uses, tag_list *tags) {
    kerf_added *added = &tokenizer->added;
    for (const kerf_added_token *token = added->tokens; token < added->tokens + added->count; token++)
        if (may_be_ordinary(tokenizer, uses, token->id))
            tags->items[tags->count++] =
                (kerf_added_token){.text = kerf_tokenizer_spelling(tokenizer, token->id), .id = token->id};
    kerf_added_sort(tags->items, tags->count);
    for (size_t i = 0; i < uses->template_count; i++) mark_used(tags, uses->templates[i], true);
    mark_used(tags, uses->reply_formats, false);
    for (size_t i = 0, until = 0; i < tags->count; i++) {
        until = KERF_MAX(until, tags->used_until[i]);
        tokenizer->model.vocab.tokens[tags->items[i].id].control = i < until;
    }
    kerf_added_note_control(added, &tokenizer->model.vocab);
}

kerf_status kerf_tags_choose_control(kerf_tokenizer *tokenizer, const kerf_tag_uses *uses, kerf_error *err) {
    const size_t most = tokenizer->added.count;
    if (most == 0) return KERF_OK;
    tag_list tags = {.items = calloc(most, sizeof *tags.items), .used_until = calloc(most, sizeof *tags.used_until)};
    const bool allocated = tags.items && tags.used_until;
    if (allocated) choose(tokenizer, uses, &tags);
    free(tags.items);
    free(tags.used_until);
    return allocated ? KERF_OK : kerf_fail_memory(err);
}
