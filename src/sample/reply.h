/* A reply's text: whole UTF-8, without the stop string or anything that may yet become one. */
#ifndef KERF_SAMPLE_REPLY_H
#define KERF_SAMPLE_REPLY_H

#include "kerf/engine.h"
#include "model/model.h"
#include "sample/stops.h"
#include "text/reply/scanner.h"

typedef struct {
    kerf_detokenizer stream;
    const kerf_markers *shown; /* special tokens that appear in the text all the same; may be NULL */
    const kerf_stop *stops;
    size_t stop_count;
    size_t kept_count;          /* the first stop strings, which stay in the text and so hold none back */
    size_t answer_count;        /* the first stop strings, which are the request's and apply only to the answer */
    kerf_reply_scanner scanner; /* tells the answer from reasoning and calls; with no `spec`, all text is the answer */
    size_t unsearched;          /* bytes at the end of `text` on which the scanner has yet to decide */
    uint32_t unwatched;         /* tokens to come, in which no stop string may end */
    uint16_t *matched;          /* bytes of each stop string that the text ends with */
    kerf_buffer text;           /* what was last released, and then what is held back */
    size_t released;
    char first_held;    /* a NUL stands in its place */
    int32_t stop_index; /* -1 until one is complete */
} kerf_reply;

/* Reserves all the memory that the reply can need. Free it even if this fails. */
kerf_status kerf_reply_init(kerf_reply *reply, const kerf_model *model, const kerf_request_options *options,
                            const kerf_stops *stops, kerf_error *err);
void kerf_reply_free(kerf_reply *reply);

/* Both return the text that they release, which a NUL follows, valid until the next call. */
kerf_str kerf_reply_push(kerf_reply *reply, int32_t token);
kerf_str kerf_reply_finish(kerf_reply *reply);

#endif
