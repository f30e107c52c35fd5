#include "engine/reply.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* The length of the match after one more byte, as Knuth, Morris and Pratt find it. */
static uint16_t advance(const kerf_stop *stop, uint16_t matched, char byte) {
    while (matched > 0 && stop->text[matched] != byte) matched = stop->borders[matched];
    return stop->text[matched] == byte ? matched + 1 : 0;
}

static bool is_utf8(const char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        int32_t point = 0;
        const utf8proc_ssize_t used =
            utf8proc_iterate((const uint8_t *)text + at, (utf8proc_ssize_t)(size - at), &point);
        if (used < 0) return false;
        at += (size_t)used;
    }
    return true;
}

kerf_status kerf_stops_compile(const kerf_stop **out, kerf_arena *arena, const char *const *texts, size_t count,
                               kerf_error *err) {
    if (count > KERF_STOP_COUNT_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "stop has %zu strings, and the limit is %d", count, KERF_STOP_COUNT_LIMIT);
    kerf_stop *stops = KERF_ARENA_NEW(arena, kerf_stop, count + 1);
    if (!stops) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        if (!texts || !texts[i]) return kerf_fail(err, KERF_E_ARGUMENT, "stop[%zu] is NULL", i);
        const size_t size = strnlen(texts[i], KERF_STOP_SIZE_LIMIT + 1);
        if (size > KERF_STOP_SIZE_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT, "stop[%zu] is longer than %d bytes", i, KERF_STOP_SIZE_LIMIT);
        if (!is_utf8(texts[i], size)) return kerf_fail(err, KERF_E_ARGUMENT, "stop[%zu] is not UTF-8", i);
        uint16_t *borders = KERF_ARENA_NEW(arena, uint16_t, size + 1);
        stops[i] = (kerf_stop){kerf_arena_text(arena, texts[i], size), size, borders};
        if (!borders || !stops[i].text) return kerf_fail_memory(err);
        for (size_t n = 1; n < size; n++) borders[n + 1] = advance(&stops[i], borders[n], texts[i][n]);
    }
    *out = stops;
    return KERF_OK;
}

kerf_status kerf_reply_init(kerf_reply *reply, const kerf_model *model, uint32_t text_flags, const kerf_stop *stops,
                            size_t stop_count, kerf_error *err) {
    *reply = (kerf_reply){.stream = {.tokenizer = model->tokenizer,
                                     .skip_special = !(text_flags & KERF_TEXT_KEEP_SPECIAL),
                                     .started = text_flags & KERF_TEXT_CONTINUES},
                          .stops = stops,
                          .stop_count = stop_count,
                          .matched = calloc(stop_count + 1, sizeof *reply->matched),
                          .stop_index = -1};
    size_t held = 0;
    for (size_t i = 0; i < stop_count; i++) held = KERF_MAX(held, stops[i].size);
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

static kerf_slice release(kerf_reply *reply, size_t size) {
    reply->released = size;
    reply->first_held = size < reply->text.size ? reply->text.data[size] : '\0';
    reply->text.data[size] = '\0';
    return (kerf_slice){reply->text.data, size};
}

/* Returns how many bytes to hold back. Of the stop strings that one byte completes, the longest wins. */
static size_t match(kerf_reply *reply, char byte) {
    size_t held = 0, complete = 0;
    for (size_t i = 0; i < reply->stop_count; i++) {
        if (reply->stops[i].size == 0) continue;
        const size_t matched = reply->matched[i] = advance(&reply->stops[i], reply->matched[i], byte);
        held = KERF_MAX(held, matched);
        if (matched == reply->stops[i].size && matched > complete) {
            complete = matched;
            reply->stop_index = (int32_t)i;
        }
    }
    return complete ? complete : held;
}

static void append_text(kerf_reply *reply, int32_t token) {
    const bool skips = reply->stream.skip_special;
    for (uint32_t i = 0; reply->shown && i < reply->shown->count; i++)
        if (reply->shown->ids[i] == token) reply->stream.skip_special = false;
    kerf_detokenizer_push(&reply->stream, token, &reply->text);
    reply->stream.skip_special = skips;
}

kerf_slice kerf_reply_push(kerf_reply *reply, int32_t token) {
    drop_released(reply);
    size_t held = reply->text.size, end = held;
    if (reply->stream.tokenizer) append_text(reply, token);
    while (end < reply->text.size && reply->stop_index < 0) held = match(reply, reply->text.data[end++]);
    if (reply->stop_index >= 0) reply->text.size = end - held;
    return release(reply, end - held);
}

kerf_slice kerf_reply_finish(kerf_reply *reply) {
    drop_released(reply);
    if (reply->stream.tokenizer && reply->stop_index < 0) kerf_detokenizer_finish(&reply->stream, &reply->text);
    return release(reply, reply->text.size);
}
