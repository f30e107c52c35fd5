#include "text/tokenizer/transform.h"

/* No real transform comes near this: the most that a character grows is 11 times, under NFKD. */
enum { GROWTH_LIMIT = 16, GROWTH_ALLOWANCE = 4096, PIECE_SIZE_LIMIT = 4 * KERF_ENCODE_SIZE_LIMIT };

static size_t most_grown(kerf_str text) {
    return KERF_MIN(text.size * GROWTH_LIMIT + GROWTH_ALLOWANCE, PIECE_SIZE_LIMIT);
}

static kerf_status check_growth(const kerf_buffer *out, kerf_str text, kerf_error *err) {
    if (out->failed) return kerf_fail_memory(err);
    if (out->size <= most_grown(text)) return KERF_OK;
    return kerf_fail(err, KERF_E_LIMIT, "a tokenizer transform grows the text past the limit of %d times, or %d bytes",
                     GROWTH_LIMIT, PIECE_SIZE_LIMIT);
}

/* SentencePiece replaces every space, and a pattern's search for each would take most of the time. */
static void find_byte(kerf_search *search, char byte) {
    const kerf_str text = search->text;
    const char *at = memchr(text.data + search->match.end, byte, text.size - search->match.end);
    search->found = at != NULL;
    search->match.start = at ? (size_t)(at - text.data) : text.size;
    search->match.end = search->match.start + search->found;
}

static kerf_status replace(kerf_buffer *out, kerf_str text, const kerf_transform *transform, kerf_searcher *searcher,
                           kerf_error *err) {
    kerf_search search = {.pattern = transform->pattern, .text = text};
    do {
        const size_t done = search.match.end;
        if (!transform->pattern)
            find_byte(&search, transform->source.data[0]);
        else
            KERF_TRY(kerf_search_next(&search, searcher, err));
        kerf_buffer_append(out, text.data + done, search.match.start - done);
        if (search.found && transform->surrounds) {
            kerf_buffer_append(out, transform->content.data, transform->content.size);
            kerf_buffer_append(out, text.data + search.match.start, search.match.end - search.match.start);
        }
        if (search.found) kerf_buffer_append(out, transform->content.data, transform->content.size);
        KERF_TRY(check_growth(out, text, err));
    } while (search.found);
    return KERF_OK;
}

static void strip(kerf_piece *piece, const kerf_transform *transform) {
    const kerf_str text = piece->text;
    const size_t start = transform->left && !piece->continues ? kerf_spaces_after(text, 0) : 0;
    const size_t end =
        transform->right && !piece->is_continued ? kerf_spaces_before(text, text.size, start) : text.size;
    piece->text = kerf_str_cut(text, start, end);
    piece->first &= start == 0;
}

static bool takes_prefix(const kerf_piece *piece, const kerf_transform *transform) {
    if (piece->continues || (transform->first_only && !piece->first)) return false;
    return !transform->unless_present || !kerf_str_starts(piece->text, transform->content);
}

kerf_status kerf_transform_rewrite(kerf_piece *piece, const kerf_transform *transform, kerf_buffer *out,
                                   kerf_searcher *searcher, kerf_error *err) {
    const kerf_str text = piece->text;
    out->size = 0;
    switch (transform->kind) {
    case KERF_TRANSFORM_UNICODE: kerf_unicode_normalize(out, text, transform->compose, transform->compatible); break;
    case KERF_TRANSFORM_LOWERCASE: kerf_unicode_lower(out, text); break;
    case KERF_TRANSFORM_BYTE_LEVEL: kerf_byte_level_spell(out, text); break;
    case KERF_TRANSFORM_CHARSMAP: kerf_charsmap_apply(out, text, transform->content, most_grown(text)); break;
    case KERF_TRANSFORM_REPLACE: KERF_TRY(replace(out, text, transform, searcher, err)); break;
    case KERF_TRANSFORM_PREPEND:
        if (!takes_prefix(piece, transform)) return KERF_OK;
        kerf_buffer_append(out, transform->content.data, transform->content.size);
        kerf_buffer_append(out, text.data, text.size);
        break;
    case KERF_TRANSFORM_STRIP: strip(piece, transform); return KERF_OK;
    case KERF_TRANSFORM_SPLIT: return KERF_OK;
    }
    KERF_TRY(check_growth(out, text, err));
    piece->text = kerf_str_in(out);
    return kerf_searcher_spend(searcher, out->size, err);
}

kerf_status kerf_transforms_normalize(kerf_buffer *out, kerf_piece *piece, const kerf_transform_list *list,
                                      kerf_searcher *searcher, kerf_error *err) {
    kerf_buffer held = {0}; /* the last transform's text, so that no more than two exist at once */
    kerf_piece result = *piece;
    kerf_status status = KERF_OK;
    for (size_t i = 0; i < list->count && result.text.size && status == KERF_OK; i++) {
        kerf_buffer next = {0};
        status = kerf_transform_rewrite(&result, &list->items[i], &next, searcher, err);
        const bool is_rewritten = next.size > 0;
        kerf_buffer_free(is_rewritten ? &held : &next);
        if (is_rewritten) held = next;
    }
    if (status == KERF_OK && out->size == 0 && result.text.data == held.data && result.text.size == held.size) {
        kerf_buffer_free(out);
        *out = held;
    } else {
        if (status == KERF_OK) kerf_buffer_append(out, result.text.data, result.text.size);
        kerf_buffer_free(&held);
    }
    piece->first = result.first;
    if (status == KERF_OK && out->size > PIECE_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the normalized text passes the limit of %d bytes", PIECE_SIZE_LIMIT);
    return status == KERF_OK && out->failed ? kerf_fail_memory(err) : status;
}
