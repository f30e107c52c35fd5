/* A reply's text: whole UTF-8, without the stop string or anything that may yet become one. */
#ifndef KERF_ENGINE_REPLY_H
#define KERF_ENGINE_REPLY_H

#include "engine/engine.h"
#include "text/grammar/grammar.h"

typedef struct {
    const char *text;
    size_t size;
    const uint16_t *borders; /* for each length of a match, the longest shorter match that ends where it does */
} kerf_stop;

typedef struct {
    kerf_detokenizer stream;
    const kerf_markers *shown; /* special tokens that appear in the text all the same; may be NULL */
    const kerf_stop *stops;
    size_t stop_count;
    uint16_t *matched; /* bytes of each stop string that the text ends with */
    kerf_buffer text;  /* what was last released, and then what is held back */
    size_t released;
    char first_held;    /* a NUL stands in its place */
    int32_t stop_index; /* -1 until one is complete */
} kerf_reply;

/* The result lives in `arena`. An empty string never matches. */
kerf_status kerf_stops_compile(const kerf_stop **out, kerf_arena *arena, const char *const *texts, size_t count,
                               kerf_error *err);

/* Reserves all the memory that the reply can need. Free it even if this fails. */
kerf_status kerf_reply_init(kerf_reply *reply, const kerf_model *model, uint32_t text_flags, const kerf_stop *stops,
                            size_t stop_count, kerf_error *err);
void kerf_reply_free(kerf_reply *reply);

/* Both return the text that they release, which a NUL follows, valid until the next call. */
kerf_slice kerf_reply_push(kerf_reply *reply, int32_t token);
kerf_slice kerf_reply_finish(kerf_reply *reply);

#endif
