#include "sample/reply.h"

#include <stdlib.h>
#include <string.h>

#include "model/structure.h"

kerf_status kerf_reply_init(kerf_reply *reply, const kerf_model *model, const kerf_request_options *options,
                            const kerf_stops *stops, kerf_error *err) {
    const size_t stop_count = stops ? stops->count : 0;
    *reply = (kerf_reply){.stream = {.tokenizer = model->tokenizer,
                                     .skip_special = !(options->text_flags & KERF_TEXT_KEEP_SPECIAL),
                                     .started = options->text_flags & KERF_TEXT_CONTINUES},
                          .stops = stops ? stops->items : NULL,
                          .stop_count = stop_count,
                          .kept_count = options->flags & KERF_REQUEST_KEEP_STOP ? options->stop_count : 0,
                          .answer_count = options->stop_count,
                          .unwatched = options->min_tokens,
                          .matched = calloc(stop_count + 1, sizeof *reply->matched),
                          .stop_index = -1};
    size_t held = 0;
    for (size_t i = 0; i < stop_count; i++) held = KERF_MAX(held, stops->items[i].size);
    const kerf_structure *structure = options->structure;
    if (structure) reply->shown = &structure->shown;
    if (structure && stop_count > 0) {
        kerf_reply_scanner_init(&reply->scanner, &structure->spec,
                                kerf_structure_reasoning(structure, options->prompt, options->prompt_count));
        held += KERF_MARK_LIMIT;
    }
    /* Any byte may become the three of U+FFFD. */
    const size_t most = held + 3 * (model->longest_token + sizeof reply->stream.held) + 1;
    return reply->matched && KERF_RESERVE(reply->text.data, reply->text.capacity, most) ? KERF_OK
                                                                                        : kerf_fail_memory(err);
}

void kerf_reply_free(kerf_reply *reply) {
    free(reply->matched);
    kerf_buffer_free(&reply->text);
}

static void drop_released(kerf_reply *reply) {
    kerf_buffer *text = &reply->text;
    text->data[reply->released] = reply->first_held;
    text->size -= reply->released;
    memmove(text->data, text->data + reply->released, text->size);
}

static kerf_str release(kerf_reply *reply, size_t size) {
    reply->released = size;
    reply->first_held = size < reply->text.size ? reply->text.data[size] : '\0';
    reply->text.data[size] = '\0';
    return (kerf_str){reply->text.data, size};
}

/* Whether a piece is the model's own text, and no mark. The model's stop strings apply to all such text. */
static bool is_written(kerf_reply_piece_kind kind) {
    return kind == KERF_PIECE_CONTENT || kind == KERF_PIECE_REASONING || kind == KERF_PIECE_ARGUMENTS ||
           kind == KERF_PIECE_ENVELOPE || kind == KERF_PIECE_VALUE;
}

/* Returns how many bytes to hold back. Of the stop strings that one byte completes, the longest wins. */
static size_t match(kerf_reply *reply, char byte, kerf_reply_piece_kind kind) {
    size_t held = 0, complete = 0;
    for (size_t i = 0; i < reply->stop_count; i++) {
        if (reply->stops[i].size == 0) continue;
        const kerf_stop *stop = &reply->stops[i];
        const bool applies = i < reply->answer_count ? kind == KERF_PIECE_CONTENT : is_written(kind);
        uint16_t matched = applies ? kerf_stop_advance(stop, reply->matched[i], byte) : 0;
        if (matched == stop->size && reply->unwatched > 0) matched = stop->borders[matched];
        reply->matched[i] = matched;
        if (i >= reply->kept_count) held = KERF_MAX(held, matched);
        if (matched == stop->size && matched > complete) {
            complete = matched;
            reply->stop_index = (int32_t)i;
        }
    }
    return !complete ? held : (size_t)reply->stop_index < reply->kept_count ? 0 : complete;
}

static void append_text(kerf_reply *reply, int32_t token) {
    const bool skips = reply->stream.skip_special;
    if (reply->shown && kerf_ids_have(reply->shown->ids, reply->shown->count, token))
        reply->stream.skip_special = false;
    kerf_detokenizer_push(&reply->stream, token, &reply->text);
    reply->stream.skip_special = skips;
}

/* Looks for stop strings from `end` on, and returns how many bytes to release. All before `end` is held back. */
static size_t search(kerf_reply *reply, size_t end, bool is_last) {
    size_t held = end;
    while (end < reply->text.size && reply->stop_index < 0) {
        const kerf_str rest = {reply->text.data + end, reply->text.size - end};
        kerf_reply_piece piece = {.kind = KERF_PIECE_CONTENT, .size = rest.size};
        if (reply->scanner.spec) piece = kerf_reply_scanner_next(&reply->scanner, rest, is_last);
        if (piece.size == 0) break;
        for (const size_t piece_end = end + piece.size; end < piece_end && reply->stop_index < 0; end++)
            held = match(reply, reply->text.data[end], piece.kind);
    }
    if (reply->stop_index >= 0) reply->text.size = end - held;
    reply->unsearched = reply->stop_index >= 0 ? 0 : reply->text.size - end;
    return end - held;
}

kerf_str kerf_reply_push(kerf_reply *reply, int32_t token) {
    drop_released(reply);
    reply->unwatched -= reply->unwatched > 0;
    const size_t end = reply->text.size - reply->unsearched;
    if (reply->stream.tokenizer) append_text(reply, token);
    return release(reply, search(reply, end, false));
}

kerf_str kerf_reply_finish(kerf_reply *reply) {
    drop_released(reply);
    search(reply, reply->text.size - reply->unsearched, true);
    if (reply->stream.tokenizer && reply->stop_index < 0) kerf_detokenizer_finish(&reply->stream, &reply->text);
    return release(reply, reply->text.size);
}
