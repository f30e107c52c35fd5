/* Makes the parts of a reply from its pieces: content, reasoning, and calls whose arguments are JSON. */
#ifndef KERF_TEXT_REPLY_SPLITTER_H
#define KERF_TEXT_REPLY_SPLITTER_H

#include "text/reply/tag_values.h"

typedef struct {
    kerf_reply_scanner scanner;
    kerf_buffer held;   /* text that the scanner has not yet decided on */
    kerf_buffer blanks; /* white space that is given only if text follows */
    bool has_reasoning, has_content;
    bool is_apart; /* markup has come since the last content */

    enum {
        KERF_MARKUP_PENDING, /* it is kept until a call shows that it is markup */
        KERF_MARKUP_DROPPED,
        KERF_MARKUP_CONTENT, /* it proved to hold no call */
    } markup_use;
    kerf_buffer markup;
    kerf_buffer json; /* an envelope, or arguments that are yet to be given */
    kerf_tag_values tags;
    uint32_t call_count;

    /* A model may make calls without closing its reasoning. So reasoning from a call's mark on is held back in
       `quoted`, for as long as `trial` finds nothing but calls in it. */
    kerf_buffer quoted;
    kerf_reply_scanner trial;
    size_t tried; /* bytes of `quoted` */

    kerf_buffer texts; /* of the parts, with a NUL between them */
    kerf_part *parts;
    size_t part_count, part_capacity;
    bool failed;
} kerf_splitter;

/* The splitter must not move afterwards. */
void kerf_splitter_init(kerf_splitter *s, const kerf_reply_spec *spec, kerf_reasoning reasoning);
void kerf_splitter_free(kerf_splitter *s);

/* Sets `parts`, as kerf_parser_push describes. False if memory ran out. */
bool kerf_splitter_push(kerf_splitter *s, kerf_str text, kerf_finish finish);

/* envelope.c. Returns the name, which lives in `doc`, and appends the arguments. The name is empty if `json` is no
   call. Unless `is_marked`, it counts as a call only if it has an object of arguments and no unknown member. */
kerf_str kerf_envelope_read(kerf_buffer *arguments, kerf_json_doc *doc, kerf_str json, bool is_marked);

#endif
