/* Cuts a reply into pieces: content, reasoning, marks and the insides of calls. The pieces do not depend on how the
   text arrives. A scanner allocates nothing and may be copied, so the engine can follow a reply as it is drawn. */
#ifndef KERF_TEXT_REPLY_SCANNER_H
#define KERF_TEXT_REPLY_SCANNER_H

#include "text/reply/literal.h"
#include "text/reply/spec.h"

enum {
    KERF_MARK_LIMIT = 1024, /* bytes that a scanner looks at to decide on a piece */
    KERF_TAG_DEPTH_LIMIT = 32,
};

typedef enum {
    KERF_PIECE_CONTENT = 1,
    KERF_PIECE_REASONING,
    KERF_PIECE_QUOTED_CALL, /* reasoning that is the mark of a call */
    KERF_PIECE_FRAME,       /* a mark around reasoning or content */
    KERF_PIECE_BLANK,       /* white space outside of both */
    KERF_PIECE_OPEN,        /* the mark before calls */
    KERF_PIECE_MARKUP,      /* punctuation around calls */
    KERF_PIECE_CALL,        /* a call's mark, with its name */
    KERF_PIECE_CLOSE,       /* the mark after a call, or after all of them */
    KERF_PIECE_ARGUMENTS,   /* part of a literal */
    KERF_PIECE_ENVELOPE,    /* part of an object that may hold a name and arguments, in a way that no mark spells */
    KERF_PIECE_KEY,
    KERF_PIECE_VALUE,
    KERF_PIECE_VALUE_CLOSE,
} kerf_reply_piece_kind;

typedef struct {
    kerf_reply_piece_kind kind;
    size_t size;
    kerf_str name, type; /* of a call or a key, within the text */
} kerf_reply_piece;

typedef enum {
    KERF_AT_START,
    KERF_BETWEEN_PARTS,
    KERF_IN_REASONING,
    KERF_IN_CONTENT,
    KERF_IN_MARKUP, /* the states from here on are within calls */
    KERF_IN_ENVELOPE,
    KERF_IN_ARGUMENTS,
    KERF_BETWEEN_TAGS,
    KERF_IN_VALUE,
} kerf_reply_state;

typedef struct {
    const kerf_reply_spec *spec;
    kerf_buffer *json; /* receives the arguments, rewritten as JSON; may be NULL */
    kerf_reply_state state;
    bool may_reason;
    bool is_fresh;         /* the current state has only just been entered, and has read nothing */
    bool is_unmarked;      /* nothing says that the markup holds calls but their own keys */
    const kerf_tool *tool; /* of the current call; NULL if its name is unknown */
    bool value_has_close;  /* the current value holds the mark that closes one */
    size_t tag_depth;
    uint32_t call_count, whole_count; /* calls begun and calls completed, not counting envelopes */
    kerf_literal literal;
} kerf_reply_scanner;

void kerf_reply_scanner_init(kerf_reply_scanner *s, const kerf_reply_spec *spec, kerf_reasoning reasoning);

/* Takes the piece at the start of `text`. Its size is 0 if `text` is empty, or if that depends on bytes yet to come:
   `text` is then shorter than KERF_MARK_LIMIT, and is to be given again with more. `is_last` says that none will. */
kerf_reply_piece kerf_reply_scanner_next(kerf_reply_scanner *s, kerf_str text, bool is_last);

#endif
