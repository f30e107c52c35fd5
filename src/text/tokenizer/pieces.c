#include "text/tokenizer/pieces.h"

#include "text/tokenizer/pattern.h"

enum { UNKNOWN_PENALTY = 10 }; /* SentencePiece's: an unknown character scores this much below the rarest piece */

/* The best way to cut a word up to one of its bytes: its score, and its last piece. */
typedef struct kerf_piece_path {
    double score;
    int32_t id;
    uint32_t size; /* 0 until a way is found */
} path;

kerf_status kerf_pieces_add_scored(kerf_pieces *pieces, kerf_vocab *vocab, kerf_str text, double score,
                                   kerf_error *err) {
    KERF_TRY(kerf_vocab_set(vocab, (int64_t)pieces->score_count, text, err));
    if (!KERF_RESERVE(pieces->scores, pieces->score_capacity, pieces->score_count + 1)) return kerf_fail_memory(err);
    pieces->scores[pieces->score_count++] = score;
    return KERF_OK;
}

kerf_status kerf_pieces_finish(kerf_pieces *pieces, const kerf_bpe *model, kerf_error *err) {
    const kerf_vocab *vocab = &model->vocab;
    if ((uint32_t)model->unknown >= vocab->count)
        return kerf_fail(err, KERF_E_FORMAT, "the vocabulary has no unknown token");
    if (pieces->kind == KERF_UNIGRAM && pieces->score_count != vocab->count)
        return kerf_fail(err, KERF_E_FORMAT, "%zu tokens have %zu scores", vocab->count, pieces->score_count);
    for (size_t id = 0; id < vocab->count; id++) pieces->longest = KERF_MAX(pieces->longest, vocab->tokens[id].size);
    if (pieces->longest > KERF_PIECE_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "a token is longer than the limit of %d bytes", KERF_PIECE_SIZE_LIMIT);
    double lowest = pieces->score_count ? pieces->scores[0] : 0;
    for (size_t id = 0; id < pieces->score_count; id++) lowest = KERF_MIN(lowest, pieces->scores[id]);
    pieces->unknown_score = lowest - UNKNOWN_PENALTY;
    return KERF_OK;
}

/* Control tokens come only from matching added tokens, which is where users' text is told apart. */
static int32_t find_ordinary(const kerf_vocab *vocab, kerf_str text) {
    const int32_t id = kerf_vocab_find(vocab, text);
    return id >= 0 && vocab->tokens[id].control ? -1 : id;
}

/* The longest piece that starts at `*at`, which moves past it; or -1. */
static int32_t take_longest(const kerf_pieces *pieces, const kerf_vocab *vocab, kerf_str word, size_t *at) {
    char text[KERF_PIECE_PREFIX_SIZE + KERF_PIECE_SIZE_LIMIT];
    const size_t prefix = *at ? strlen(pieces->prefix) : 0;
    size_t size = KERF_MIN(word.size - *at, pieces->longest);
    memcpy(text, pieces->prefix, prefix);
    memcpy(text + prefix, word.data + *at, size);
    for (; size; size--) {
        if (!kerf_utf8_is_boundary(word, *at + size)) continue;
        const int32_t id = find_ordinary(vocab, (kerf_str){text, prefix + size});
        if (id >= 0) return *at += size, id;
    }
    return -1;
}

/* A word that cannot be cut to its end is one unknown token. */
static kerf_status encode_word_pieces(kerf_id_list *out, const kerf_pieces *pieces, const kerf_bpe *model,
                                      kerf_str word, kerf_error *err) {
    const size_t count = out->count;
    size_t at = 0;
    for (bool goes_on = kerf_utf8_length(word) <= pieces->word_limit; goes_on && at < word.size;) {
        const int32_t id = take_longest(pieces, &model->vocab, word, &at);
        goes_on = id >= 0;
        if (goes_on) KERF_TRY(kerf_id_list_push(out, id, err));
    }
    if (at == word.size) return KERF_OK;
    out->count = count;
    return kerf_id_list_push(out, model->unknown, err);
}

/* Of two ways with one score, the one with the longer last piece stays. */
static void offer(path *paths, size_t start, size_t end, int32_t id, double score) {
    score += paths[start].score;
    if (!paths[end].size || score > paths[end].score) paths[end] = (path){score, id, (uint32_t)(end - start)};
}

static void find_best_paths(path *paths, const kerf_pieces *pieces, const kerf_bpe *model, kerf_str word) {
    memset(paths, 0, (word.size + 1) * sizeof *paths);
    for (size_t start = 0, next = 0; start < word.size; start = next) {
        kerf_utf8_next(word, &next);
        for (size_t end = next;; kerf_utf8_next(word, &end)) {
            const int32_t id = find_ordinary(&model->vocab, kerf_str_cut(word, start, end));
            if (id >= 0)
                offer(paths, start, end, id, pieces->scores[id]);
            else if (end == next)
                offer(paths, start, end, model->unknown, pieces->unknown_score);
            if (end == word.size || end - start >= pieces->longest) break;
        }
    }
}

/* Pushes the tokens of a run of unknown characters, last first. */
static kerf_status push_unknown(kerf_id_list *out, const kerf_bpe *model, kerf_str run, kerf_error *err) {
    if (!kerf_bpe_falls_back(model, run)) return kerf_id_list_push(out, model->unknown, err);
    for (size_t i = run.size; i-- > 0;) KERF_TRY(kerf_id_list_push(out, model->byte_ids[(uint8_t)run.data[i]], err));
    return KERF_OK;
}

static kerf_status encode_unigram(kerf_id_list *out, const kerf_pieces *pieces, const kerf_bpe *model, kerf_str word,
                                  kerf_pieces_scratch *scratch, kerf_error *err) {
    if (!KERF_RESERVE(scratch->paths, scratch->capacity, word.size + 1)) return kerf_fail_memory(err);
    const path *paths = scratch->paths;
    find_best_paths(scratch->paths, pieces, model, word);
    size_t first = out->count;
    for (size_t end = word.size, start = 0; end > 0; end = start) {
        const bool is_unknown = paths[end].id == model->unknown;
        start = end - paths[end].size;
        while (is_unknown && start > 0 && paths[start].id == model->unknown) start -= paths[start].size;
        KERF_TRY(is_unknown ? push_unknown(out, model, kerf_str_cut(word, start, end), err)
                            : kerf_id_list_push(out, paths[end].id, err));
    }
    for (size_t last = out->count - 1; first < last; first++, last--) {
        const int32_t id = out->ids[first];
        out->ids[first] = out->ids[last], out->ids[last] = id;
    }
    return KERF_OK;
}

kerf_status kerf_pieces_encode(kerf_id_list *out, const kerf_pieces *pieces, const kerf_bpe *model, kerf_str word,
                               size_t enough, kerf_pieces_scratch *scratch, kerf_error *err) {
    if (pieces->kind == KERF_WORD_PIECE) return encode_word_pieces(out, pieces, model, word, err);
    if (word.size > kerf_word_limit(enough)) return kerf_fail_long_word(kerf_word_limit(enough), err);
    return encode_unigram(out, pieces, model, word, scratch, err);
}
