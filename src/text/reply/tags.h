/* Writes arguments in tags as JSON. A value is bare text, so only the tool's schema can say what type it has. */
#ifndef KERF_TEXT_REPLY_TAGS_H
#define KERF_TEXT_REPLY_TAGS_H

#include "text/reply/scanner.h"

typedef struct {
    const kerf_shape *shape;
    const kerf_tool *tool; /* NULL if the name is unknown */
    struct {
        const kerf_json *schema;
        bool is_array;
    } levels[KERF_TAG_DEPTH_LIMIT + 1]; /* the containers that are open, and then the value at hand */
    size_t depth;                       /* of containers */
    bool has_members;                   /* of the innermost one */
    bool in_value, has_begun;
    unsigned types;    /* that the value may have */
    kerf_buffer value; /* unless it can only be a string, which is given as it comes */
} kerf_tag_values;

/* From after the arguments' first brace. */
void kerf_tags_begin(kerf_tag_values *t, const kerf_shape *shape, const kerf_tool *tool);

/* Takes each piece within the tags, and the one that ends them. */
void kerf_tags_read(kerf_tag_values *t, kerf_reply_piece piece, kerf_str text, kerf_buffer *out);

/* The call is cut off: gives what there is of the value at hand. */
void kerf_tags_cut(kerf_tag_values *t, kerf_buffer *out);

static inline void kerf_buffer_clear(kerf_buffer *buffer) {
    buffer->size = 0;
    if (buffer->data) buffer->data[0] = '\0';
}

#endif
