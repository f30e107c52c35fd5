/* Writes arguments in tags as JSON. A value is bare text, so only the tool's schema can say what type it has. */
#ifndef KERF_TEXT_REPLY_TAG_VALUES_H
#define KERF_TEXT_REPLY_TAG_VALUES_H

#include "text/reply/scanner.h"

typedef struct {
    const kerf_reply_spec *spec;
    const kerf_tool *tool; /* NULL if the name is unknown */
    struct {
        const kerf_json *schema;
        bool is_array;
    } levels[KERF_TAG_DEPTH_LIMIT + 1]; /* the containers that are open, and then the current value */
    size_t depth;                       /* of containers */
    bool has_members;                   /* of the innermost one */
    bool in_value, has_begun;
    unsigned types;    /* that the value may have */
    kerf_buffer value; /* the value so far, unless it can only be a string, which is streamed */
} kerf_tag_values;

/* Starts a call's arguments. The caller has already written their opening brace. */
void kerf_tag_values_begin(kerf_tag_values *t, const kerf_reply_spec *spec, const kerf_tool *tool);

/* Takes each piece within the tags, and the one that ends them. */
void kerf_tag_values_read(kerf_tag_values *t, kerf_reply_piece piece, kerf_str text, kerf_buffer *out);

/* The call is cut off: gives what there is of the current value. */
void kerf_tag_values_cut(kerf_tag_values *t, kerf_buffer *out);

#endif
