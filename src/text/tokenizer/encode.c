/* Text to ids: raw added tokens, the normalizer, normalized added tokens, the pre-tokenizer, and then the model. */
#include <stdlib.h>

#include "text/tokenizer/internal.h"

enum { BYTES_READ_PER_ID = 16 }; /* more than a run of letters has in a token */

typedef struct {
    const kerf_tokenizer *tokenizer;
    kerf_id_list *out;
    size_t enough;
    kerf_searcher searcher;
    kerf_bpe_scratch scratch;
    kerf_pieces_scratch paths;
    kerf_buffer transform_texts[KERF_TRANSFORM_LIMIT];
    kerf_buffer normalized;
    kerf_range *plain; /* users' text within `normalized` */
    size_t plain_count, plain_capacity;
    kerf_error *err;
} encoder;

static kerf_status pre_tokenize(encoder *e, size_t transform, kerf_piece piece);

static bool wants_more(const encoder *e) { return !e->enough || e->out->count <= e->enough; }

static kerf_piece part_of(kerf_piece piece, size_t start, size_t end) {
    return (kerf_piece){.text = kerf_str_cut(piece.text, start, end), .first = piece.first && start == 0};
}

/* A split sees its piece as a row of segments, each a delimiter or not, and gathers them into words. */
typedef struct {
    size_t transform;
    kerf_piece piece;
    kerf_range word;
    bool after_delimiter;
} word_splitter;

static bool joins(kerf_split_behavior behavior, bool after_delimiter, bool delimiter) {
    switch (behavior) {
    case KERF_SPLIT_WITH_PREVIOUS: return delimiter && !after_delimiter;
    case KERF_SPLIT_WITH_NEXT: return after_delimiter && !delimiter;
    case KERF_SPLIT_CONTIGUOUS: return delimiter == after_delimiter;
    default: return false;
    }
}

static kerf_status end_word(encoder *e, const word_splitter *s) {
    return pre_tokenize(e, s->transform + 1, part_of(s->piece, s->word.start, s->word.end));
}

static kerf_status take_segment(encoder *e, word_splitter *s, size_t end, bool matched) {
    const kerf_transform *transform = &e->tokenizer->pre_tokenizer.items[s->transform];
    const bool delimiter = matched != transform->invert;
    if (!joins(transform->behavior, s->after_delimiter, delimiter)) {
        KERF_TRY(end_word(e, s));
        s->word.start = delimiter && transform->behavior == KERF_SPLIT_REMOVED ? end : s->word.end;
    }
    s->word.end = end;
    s->after_delimiter = delimiter;
    return KERF_OK;
}

/* A word that is too long to match refuses the text. If what follows soon gives enough ids even when this transform
   does not split it, the caller is told of that instead, as it would be had the word been matched. */
static kerf_status pass_long_word(encoder *e, const word_splitter *s) {
    e->searcher.met_long_word = false;
    const size_t start = s->word.start, left = s->piece.text.size - start;
    const size_t end = left / BYTES_READ_PER_ID > e->enough
                           ? kerf_utf8_before(s->piece.text, start + e->enough * BYTES_READ_PER_ID)
                           : start + left;
    KERF_TRY(pre_tokenize(e, s->transform + 1, part_of(s->piece, start, end)));
    return wants_more(e) ? kerf_fail_long_word(e->searcher.word_limit, e->err) : KERF_OK;
}

static kerf_status split(encoder *e, size_t transform, kerf_piece piece) {
    word_splitter s = {.transform = transform, .piece = piece};
    kerf_search search = {.pattern = e->tokenizer->pre_tokenizer.items[transform].pattern, .text = piece.text};
    while (s.word.end < piece.text.size && wants_more(e)) {
        const kerf_status status = kerf_search_next(&search, &e->searcher, e->err);
        if (status != KERF_OK) return e->enough && e->searcher.met_long_word ? pass_long_word(e, &s) : status;
        if (search.match.start > s.word.end) KERF_TRY(take_segment(e, &s, search.match.start, false));
        if (search.found) KERF_TRY(take_segment(e, &s, search.match.end, true));
    }
    return end_word(e, &s);
}

static kerf_status encode_word(encoder *e, kerf_str word) {
    const kerf_tokenizer *t = e->tokenizer;
    return t->pieces.kind ? kerf_pieces_encode(e->out, &t->pieces, &t->model, word, e->enough, &e->paths, e->err)
                          : kerf_bpe_encode(e->out, &t->model, word, e->enough, &e->scratch, e->err);
}

static kerf_status pre_tokenize(encoder *e, size_t transform, kerf_piece piece) {
    const kerf_transform_list *transforms = &e->tokenizer->pre_tokenizer;
    for (; piece.text.size && wants_more(e); transform++) {
        if (transform == transforms->count) return encode_word(e, piece.text);
        if (transforms->items[transform].kind == KERF_TRANSFORM_SPLIT) return split(e, transform, piece);
        KERF_TRY(kerf_transform_rewrite(&piece, &transforms->items[transform], &e->transform_texts[transform],
                                        &e->searcher, e->err));
    }
    return KERF_OK;
}

static kerf_status normalize_part(encoder *e, kerf_str text, kerf_range gap, kerf_range part, bool *first) {
    if (part.start == part.end) return KERF_OK;
    kerf_piece piece = {kerf_str_cut(text, part.start, part.end), *first, part.start > gap.start, part.end < gap.end};
    KERF_TRY(kerf_transforms_normalize(&e->normalized, &piece, &e->tokenizer->normalizer, &e->searcher, e->err));
    *first = piece.first;
    return KERF_OK;
}

/* Normalizes the bytes `gap` of the input. If control tokens are still to be found, users' text is normalized apart
   from what surrounds it, so that its new place is known. */
static kerf_status normalize(encoder *e, const kerf_added_search *input, kerf_range gap, bool *first) {
    const size_t tracked = e->tokenizer->added.normalized.has_control ? input->plain_count : 0;
    e->normalized.size = e->plain_count = 0;
    size_t done = gap.start;
    for (size_t i = 0; i < tracked && input->plain[i].start < gap.end; i++) {
        const kerf_range plain = {KERF_MAX(input->plain[i].start, done), KERF_MIN(input->plain[i].end, gap.end)};
        if (plain.start >= plain.end) continue;
        KERF_TRY(normalize_part(e, input->text, gap, (kerf_range){done, plain.start}, first));
        const size_t start = e->normalized.size;
        KERF_TRY(normalize_part(e, input->text, gap, plain, first));
        if (!KERF_RESERVE(e->plain, e->plain_capacity, e->plain_count + 1)) return kerf_fail_memory(e->err);
        e->plain[e->plain_count++] = (kerf_range){start, e->normalized.size};
        done = plain.end;
    }
    return normalize_part(e, input->text, gap, (kerf_range){done, gap.end}, first);
}

static kerf_status encode_gap(encoder *e, const kerf_added_search *input, kerf_range gap) {
    const kerf_added *added = &e->tokenizer->added;
    kerf_piece piece = {.first = gap.start == 0};
    KERF_TRY(normalize(e, input, gap, &piece.first));
    piece.text = kerf_str_in(&e->normalized);
    kerf_added_search search = {added, &added->normalized, piece.text, e->plain, e->plain_count, {0, 0}, NULL};
    do {
        const size_t done = search.match.end;
        KERF_TRY(kerf_added_next(&search, &e->searcher, e->err));
        KERF_TRY(pre_tokenize(e, 0, part_of(piece, done, search.match.start)));
        if (search.token) KERF_TRY(kerf_id_list_push(e->out, search.token->id, e->err));
    } while (search.token && wants_more(e));
    return KERF_OK;
}

static kerf_status push_all(encoder *e, const kerf_id_list *ids) {
    for (size_t i = 0; i < ids->count; i++) KERF_TRY(kerf_id_list_push(e->out, ids->ids[i], e->err));
    return KERF_OK;
}

static kerf_status encode(encoder *e, kerf_str text, const kerf_encode_options *options) {
    const kerf_added *added = &e->tokenizer->added;
    KERF_TRY(kerf_searcher_init(&e->searcher, text.size, kerf_word_limit(e->enough), e->err));
    if (options->add_special) KERF_TRY(push_all(e, &e->tokenizer->before));
    kerf_added_search search = {added, &added->raw, text, options->plain, options->plain_count, {0, 0}, NULL};
    do {
        const kerf_added_search before = search;
        KERF_TRY(kerf_added_next(&search, &e->searcher, e->err));
        KERF_TRY(encode_gap(e, &before, (kerf_range){before.match.end, search.match.start}));
        if (search.token) KERF_TRY(kerf_id_list_push(e->out, search.token->id, e->err));
    } while (search.token && wants_more(e));
    return options->add_special ? push_all(e, &e->tokenizer->after) : KERF_OK;
}

static kerf_status check_input(kerf_str text, const kerf_encode_options *options, kerf_error *err) {
    if (text.size > KERF_ENCODE_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the text is longer than the limit of %d bytes", KERF_ENCODE_SIZE_LIMIT);
    const size_t valid = kerf_utf8_prefix(text.data, text.size);
    if (valid < text.size) return kerf_fail(err, KERF_E_ARGUMENT, "the text is not UTF-8 at byte %zu", valid);
    for (size_t i = 0; i < options->plain_count; i++) {
        const kerf_range range = options->plain[i];
        if (range.start > range.end || (i > 0 && range.start < options->plain[i - 1].end) ||
            !kerf_utf8_is_boundary(text, range.start) || !kerf_utf8_is_boundary(text, range.end))
            return kerf_fail(err, KERF_E_ARGUMENT, "plain range %zu is out of order, or not on the text's characters",
                             i);
    }
    return KERF_OK;
}

kerf_status kerf_tokenizer_encode(kerf_id_list *out, const kerf_tokenizer *tokenizer, const char *text, size_t size,
                                  const kerf_encode_options *options, kerf_error *err) {
    static const kerf_encode_options defaults = {0};
    if (!options) options = &defaults;
    const kerf_str input = {size ? text : "", size};
    KERF_TRY(check_input(input, options, err));
    const size_t count = out->count;
    encoder e = {.tokenizer = tokenizer, .out = out, .enough = options->enough, .err = err};
    const kerf_status status = encode(&e, input, options);
    if (status != KERF_OK) out->count = count;
    kerf_searcher_free(&e.searcher);
    kerf_bpe_scratch_free(&e.scratch);
    free(e.paths.paths);
    for (size_t i = 0; i < KERF_TRANSFORM_LIMIT; i++) kerf_buffer_free(&e.transform_texts[i]);
    kerf_buffer_free(&e.normalized);
    free(e.plain);
    return status;
}
