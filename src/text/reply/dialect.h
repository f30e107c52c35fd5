/* A dialect: how one model delimits reasoning and tool calls, as circuits/text/replies.toml describes it. A mark is
   one such delimiter, for example <think>. */
#ifndef KERF_TEXT_REPLY_DIALECT_H
#define KERF_TEXT_REPLY_DIALECT_H

#include "base/arena.h"
#include "text/chat.h"
#include "text/grammar/grammar.h"

enum { KERF_SPELLING_LIMIT = 8 };

/* How a call's arguments are written. */
typedef enum {
    KERF_LAYOUT_JSON,   /* an object; with a `quote` mark its keys are bare and its strings have no escapes */
    KERF_LAYOUT_PYTHON, /* keyword arguments */
    KERF_LAYOUT_TAGS,   /* each value between marks, as bare text or JSON */
    KERF_LAYOUT_NESTED, /* the same, but arrays and objects are tags too */
} kerf_argument_layout;

/* The roles of marks. If several match the same text, the first wins. */
typedef enum {
    KERF_MARK_OPEN,
    KERF_MARK_CALL,
    KERF_MARK_CALL_CLOSE,
    KERF_MARK_CLOSE,
    KERF_MARK_VALUE_CLOSE,
    KERF_MARK_KEY,
    KERF_MARK_QUOTE,
    KERF_MARK_THINK_OPEN, /* the marks from here on count even in a request with no tools */
    KERF_MARK_THINK_CLOSE,
    KERF_MARK_HEADER,
    KERF_MARK_CONTENT_OPEN,
    KERF_MARK_CONTENT_CLOSE,
    KERF_MARK_COUNT,
} kerf_mark;

typedef struct {
    const char *items[KERF_SPELLING_LIMIT]; /* the first is the one that masks write, or "" */
    size_t count;
} kerf_spellings;

typedef struct {
    const char *name; /* of the tool-call format, in replies.toml */
    kerf_argument_layout layout;
    bool is_generic; /* the template shows no form of call, so the model may not know the one that it is given */
    bool is_list;    /* the calls stand in square brackets, with commas between them */
    bool has_optional_breaks; /* masks let the line breaks in its marks be left out */
    kerf_spellings marks[KERF_MARK_COUNT];
    uint16_t starting[UINT8_MAX + 1]; /* for each byte, a bit for each mark that can start with it */
    kerf_spellings types;             /* the words for {type}; the first means a string */
    const char *between; /* the text between two calls that are not in a list; NULL if a turn has one call */
    kerf_markers tokens; /* the control tokens in the marks */
} kerf_dialect;

/* Recognizes the dialect from the chat template, which may be NULL. The texts live in `arena`. */
kerf_status kerf_dialect_find(kerf_dialect *out, kerf_arena *arena, const kerf_chat *chat, kerf_error *err);

/* Fills `tokens`. An end token is left out, so that masks spell its text where a mark has it, and the reply goes on. */
void kerf_dialect_find_tokens(kerf_dialect *dialect, const kerf_tokenizer *tokenizer, const int32_t *ends,
                              size_t end_count);

/* Whether a model with this template is given the generic form of call, which is Hermes'. */
kerf_status kerf_dialect_is_generic(bool *out, const kerf_chat *chat, kerf_error *err);

/* Whether `text` is part of one of the marks from `first` on. */
bool kerf_dialect_mentions(const kerf_dialect *dialect, kerf_mark first, kerf_str text);

static inline const char *kerf_dialect_mark(const kerf_dialect *dialect, kerf_mark mark) {
    return dialect->marks[mark].items[0];
}

/* Where a prompt leaves the model's reasoning. */
typedef enum {
    KERF_REASONING_POSSIBLE,
    KERF_REASONING_OPEN, /* the prompt ends inside reasoning */
    KERF_REASONING_OVER, /* the prompt has closed it, or the model does not reason */
    KERF_REASONING_COUNT,
} kerf_reasoning;

kerf_reasoning kerf_dialect_reasoning(const kerf_dialect *dialect, const kerf_tokenizer *tokenizer,
                                      const int32_t *prompt, size_t count);

#endif
