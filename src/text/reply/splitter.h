/* Splits a reply into content, reasoning and tool calls. It reads one byte at a time, so that the result cannot depend
   on how the text arrives. */
#ifndef KERF_TEXT_REPLY_SPLITTER_H
#define KERF_TEXT_REPLY_SPLITTER_H

#include "text/reply/shape.h"

typedef enum {
    KERF_AT_START,
    KERF_IN_REASONING,
    KERF_BEFORE_CONTENT,
    KERF_IN_CONTENT,
    KERF_IN_VERBATIM, /* content in which no call can start */
    KERF_BETWEEN_CALLS,
    KERF_IN_ENVELOPE, /* an object with a call's name and arguments */
    KERF_IN_NAME,
    KERF_BEFORE_ARGUMENTS,
    KERF_IN_ARGUMENTS,
    KERF_IN_QUOTED_ARGUMENTS,
    KERF_IN_QUOTES,
    KERF_BETWEEN_TAGS,
    KERF_IN_KEY,
    KERF_IN_VALUE,
} kerf_split_state;

typedef enum { KERF_FIELD_KEY, KERF_FIELD_NAME, KERF_FIELD_ARGUMENTS, KERF_FIELD_OTHER } kerf_envelope_field;

/* How far the call at hand has come. */
typedef struct {
    bool announced, has_arguments, wrote_arguments;
    bool unmarked; /* nothing says that it is a call but its own keys */
    size_t depth;  /* of JSON's brackets */
    bool in_string, escaped;
    kerf_envelope_field field;
    unsigned value_types; /* that the tool's schema gives the value in tags */
    bool value_begun;
    bool has_items, has_key; /* of the innermost container in quoted arguments: the key awaits its value */
} kerf_call_progress;

typedef struct {
    const kerf_shape *shape;
    kerf_split_state state;
    bool has_text;     /* the reasoning or the content has begun */
    bool within_marks; /* after the mark that opens calls, and before any that closes them */
    uint32_t call_count;
    kerf_call_progress call;
    kerf_buffer held;   /* what may be the start of a mark */
    kerf_buffer blanks; /* white space that is given only if text follows */
    kerf_buffer name;
    kerf_buffer word;      /* the key or the value being read */
    kerf_buffer arguments; /* that came before their call's name */
    kerf_buffer nest;      /* the brackets that would close the quoted arguments, innermost last */
    kerf_buffer raw;       /* all of a call until it is announced, in case it is none */
    kerf_buffer texts;     /* of the parts, with a NUL between them */
    kerf_part *parts;
    size_t part_count, part_capacity;
    bool failed;
} kerf_splitter;

void kerf_splitter_init(kerf_splitter *s, const kerf_shape *shape, kerf_reasoning reasoning);
void kerf_splitter_free(kerf_splitter *s);

/* Sets `parts`, as kerf_parser_push describes. False if memory ran out. */
bool kerf_splitter_push(kerf_splitter *s, kerf_slice text, kerf_finish finish);

/* The rest is shared by the splitter's own files. */

void kerf_split_emit(kerf_splitter *s, kerf_part_kind kind, kerf_slice text);

/* Goes on with content, starting with `text`. */
void kerf_split_to_content(kerf_splitter *s, kerf_slice text);

void kerf_call_begin(kerf_splitter *s, kerf_split_state state);
void kerf_call_read(kerf_splitter *s, char byte);
void kerf_call_mark(kerf_splitter *s, kerf_mark mark);

/* The call at hand ends: at a bracket or mark that closes it, or else cut off, and then arguments that are not yet
   whole never become JSON. One that has no name becomes content. */
void kerf_call_end(kerf_splitter *s);
void kerf_call_cut(kerf_splitter *s);

/* Follows JSON's strings and brackets. */
void kerf_call_track(kerf_call_progress *call, char byte);

void kerf_arguments_put(kerf_splitter *s, const char *json);
void kerf_arguments_put_escaped(kerf_splitter *s, kerf_slice text);
void kerf_arguments_put_string(kerf_splitter *s, kerf_slice text);

kerf_slice kerf_trimmed(kerf_slice text);

/* Puts the text, which is trimmed, only if it is JSON of one of these types. */
bool kerf_arguments_put_json(kerf_splitter *s, kerf_slice text, unsigned types);

/* The quoted layout's arguments, from after their first brace. They are given as JSON. */
void kerf_quoted_begin(kerf_splitter *s);
void kerf_quoted_read(kerf_splitter *s, char byte);
void kerf_quoted_quote(kerf_splitter *s);

/* The arguments in tags, which are given as JSON. */
void kerf_tags_begin_value(kerf_splitter *s);
void kerf_tags_read_value(kerf_splitter *s, char byte);
void kerf_tags_end_value(kerf_splitter *s);

static inline void kerf_buffer_clear(kerf_buffer *buffer) {
    buffer->size = 0;
    if (buffer->data) buffer->data[0] = '\0';
}

#endif
