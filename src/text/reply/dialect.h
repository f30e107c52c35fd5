/* How one model marks reasoning and tool calls, as circuits/text/replies.toml describes it. */
#ifndef KERF_TEXT_REPLY_DIALECT_H
#define KERF_TEXT_REPLY_DIALECT_H

#include "base/arena.h"
#include "text/chat.h"
#include "text/grammar/grammar.h"

typedef enum {
    KERF_LAYOUT_UNKNOWN,
    KERF_LAYOUT_JSON,   /* after `open`, an object with a name and arguments, or a list of them */
    KERF_LAYOUT_BARE,   /* the same, but a reply that starts with a call of a known tool needs no `open` */
    KERF_LAYOUT_NAMED,  /* after `open`, the name, `name_end` and the arguments' JSON */
    KERF_LAYOUT_TAGS,   /* the name and each argument in tags of their own */
    KERF_LAYOUT_QUOTED, /* after `open`, the name and an object with bare keys, and strings between `quote` marks */
} kerf_layout;

typedef enum {
    KERF_MARK_THINK_OPEN,
    KERF_MARK_THINK_CLOSE,
    KERF_MARK_OPEN,
    KERF_MARK_CLOSE,
    KERF_MARK_NAME_OPEN,
    KERF_MARK_NAME_END, /* in tags it ends a key too */
    KERF_MARK_NAME_CLOSE,
    KERF_MARK_ID_OPEN,
    KERF_MARK_KEY_OPEN,
    KERF_MARK_KEY_CLOSE,
    KERF_MARK_QUOTE,
    KERF_MARK_COUNT,
} kerf_mark;

/* A text that the dialect lacks is "". */
typedef struct {
    kerf_layout layout;
    const char *marks[KERF_MARK_COUNT];
    /* Calls as masks enforce them: first NAME middle ARGUMENTS, then any of between NAME middle ARGUMENTS, and last. */
    const char *first, *middle, *between, *last;
    kerf_markers tokens; /* the control tokens in the marks */
} kerf_dialect;

/* `chat` and `tokenizer` may be NULL. The texts live in `arena` and in the tokenizer. */
kerf_status kerf_dialect_find(kerf_dialect *out, kerf_arena *arena, const kerf_chat *chat,
                              const kerf_tokenizer *tokenizer, kerf_error *err);

typedef enum {
    KERF_REASONING_POSSIBLE,
    KERF_REASONING_OPEN, /* the prompt ends inside it */
    KERF_REASONING_OVER, /* the prompt ends with its close, or the model has none */
    KERF_REASONING_COUNT,
} kerf_reasoning;

kerf_reasoning kerf_dialect_reasoning(const kerf_dialect *dialect, const kerf_tokenizer *tokenizer,
                                      const int32_t *prompt, size_t count);

static inline bool kerf_is_blank(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

#endif
