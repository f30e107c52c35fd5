#include "engine/reply.h"

#include <stdlib.h>
#include <string.h>

kerf_status kerf_reply_init(kerf_reply *reply, const kerf_model *model, const kerf_request_options *options,
                            const kerf_stops *stops, kerf_error *err) {
    const size_t stop_count = stops ? stops->count : 0;
    *reply = (kerf_reply){.stream = {.tokenizer = model->tokenizer,
                                     .skip_special = !(options->text_flags & KERF_TEXT_KEEP_SPECIAL),
                                     .started = options->text_flags & KERF_TEXT_CONTINUES},
                          .stops = stops ? stops->items : NULL,
                          .stop_count = stop_count,
                          .kept_count = options->flags & KERF_REQUEST_KEEP_STOP ? options->stop_count : 0,
                          .unwatched = options->min_tokens,
                          .matched = calloc(stop_count + 1, sizeof *reply->matched),
                          .stop_index = -1};
    size_t held = 0;
    for (size_t i = 0; i < stop_count; i++) held = KERF_MAX(held, stops->items[i].size);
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
        const kerf_stop *stop = &reply->stops[i];
        uint16_t matched = kerf_stop_advance(stop, reply->matched[i], byte);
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
    for (uint32_t i = 0; reply->shown && i < reply->shown->count; i++)
        if (reply->shown->ids[i] == token) reply->stream.skip_special = false;
    kerf_detokenizer_push(&reply->stream, token, &reply->text);
    reply->stream.skip_special = skips;
}

kerf_slice kerf_reply_push(kerf_reply *reply, int32_t token) {
    drop_released(reply);
    reply->unwatched -= reply->unwatched > 0;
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
