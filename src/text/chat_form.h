/* A form: a template, with the rewrites that a conversation needs before the template can render it. */
#ifndef KERF_TEXT_CHAT_FORM_H
#define KERF_TEXT_CHAT_FORM_H

#include "text/jinja/jinja.h"

/* The rewrites without which a template would refuse a conversation, or leave some of it out. */
enum {
    KERF_NEEDS_DEVELOPER_AS_SYSTEM = 1 << 0,
    KERF_NEEDS_SYSTEM_AS_USER = 1 << 1,
    KERF_NEEDS_SYSTEM_IN_LAST_USER = 1 << 2, /* when the last message is not the user's */
    KERF_NEEDS_SYSTEMS_JOINED = 1 << 3,      /* the system messages at the start */
    KERF_NEEDS_DEVELOPERS_JOINED = 1 << 4,
    KERF_NEEDS_LATE_SYSTEM_AS_TEXT = 1 << 5,
    KERF_NEEDS_LATE_DEVELOPER_AS_TEXT = 1 << 6,
    KERF_NEEDS_USERS_JOINED = 1 << 7,
    KERF_NEEDS_ASSISTANTS_JOINED = 1 << 8,
    KERF_NEEDS_USER_FIRST = 1 << 9,
    KERF_NEEDS_SOME_USER = 1 << 10,
    KERF_NEEDS_REASONING_FIELD = 1 << 11, /* in every message of the assistant's */
    KERF_NEEDS_SYSTEM_NOT_EMPTY = 1 << 12,
    KERF_NEEDS_USER_NOT_EMPTY = 1 << 13,
    KERF_NEEDS_ASSISTANT_NOT_EMPTY = 1 << 14,
    KERF_NEEDS_TOOLS_LIST = 1 << 15, /* an empty list, where there are no tools */
    KERF_NEEDS_TOOLS_AS_TEXT = 1 << 16,
    KERF_NEEDS_CALLS_AS_TEXT = 1 << 17,
    KERF_NEEDS_RESULTS_AS_TEXT = 1 << 18,
    KERF_NEEDS_STRAY_RESULTS_AS_TEXT = 1 << 19, /* results that answer no call just before them */
    KERF_NEEDS_NULL_CONTENT = 1 << 20,          /* null, not "", in a message that has only calls */
    KERF_NEEDS_TEXT_ARGUMENTS = 1 << 21,        /* JSON text, and not an object */
    KERF_NEEDS_SHORT_IDS = 1 << 22,             /* nine letters and digits */
    KERF_NEEDS_ONE_CALL = 1 << 23,              /* at most one call in a message */
    KERF_NEEDS_TEXT_BEFORE_CALL = 1 << 24,      /* a call's text goes in a message of its own */
    KERF_NEEDS_OLD_TEXT_BEFORE_CALL = 1 << 25,  /* the same, if there is reasoning or a later answer */
    KERF_NEEDS_USER_BEFORE_CALL = 1 << 26,      /* after the assistant's text */
    KERF_NEEDS_ANSWER_AFTER_RESULT = 1 << 27,   /* before the user speaks again */
    KERF_NEEDS_EVERY_RESULT = 1 << 28,
    KERF_NEEDS_RESULTS_IN_ORDER = 1 << 29, /* in the calls' order, since the prompt has no ids */
    KERF_NEEDS_PARTS = 1 << 30,            /* content as a list of parts, as vision templates take it */
    KERF_NEEDS_ALL_AS_TEXT = KERF_NEEDS_TOOLS_AS_TEXT | KERF_NEEDS_CALLS_AS_TEXT | KERF_NEEDS_RESULTS_AS_TEXT,
};

/* OpenAI's and Anthropic's levels of reasoning effort, from "none" upwards. */
enum { KERF_EFFORT_COUNT = 7 };
extern const char *const kerf_efforts[KERF_EFFORT_COUNT];

typedef struct {
    const kerf_jinja *jinja;
    const kerf_json *tokens;  /* the named tokens' texts */
    uint32_t needs;           /* KERF_NEEDS_ bits */
    uint32_t refused_efforts; /* a bit for each of kerf_efforts */
    kerf_chat_images *images; /* of the conversation at hand; NULL if they become notes */
} kerf_chat_form;

/* chat_variables.c. `*steps` is as in kerf_jinja_render. */
kerf_status kerf_form_render(kerf_prompt *out, const kerf_chat_form *form, const kerf_conversation *conversation,
                             int64_t now, uint64_t *steps, kerf_error *err);

/* chat_images.c. Renders as kerf_form_render does, and finds the places of `form->images`. */
kerf_status kerf_form_render_images(kerf_prompt *out, const kerf_chat_form *form, const kerf_conversation *conversation,
                                    int64_t now, uint64_t *steps, kerf_error *err);

/* A piece of a message's text that stands for an image. */
const kerf_json *kerf_image_piece(kerf_json_doc *doc, const kerf_chat_images *images, const kerf_chat_part *part);

/* Adds the images among a message's pieces to those shown. Gives its content as a list of parts if it `splits` and has
   any, and else NULL. */
const kerf_json *kerf_show_images(kerf_json_doc *doc, kerf_chat_images *images, const kerf_json *text, bool splits);

/* chat_probes.c. Adds to `needs` and `refused_efforts`, for conversations with tools or for those without. It fails
   for memory, and with KERF_E_LIMIT if the template exceeds a limit on the probes. */
kerf_status kerf_form_learn(kerf_chat_form *form, bool has_tools, bool reads_effort, kerf_error *err);

/* Whether the text of a message with this role, which is not a standard one, reaches the prompt. */
kerf_status kerf_form_shows_role(bool *out, const kerf_chat_form *form, const char *role, uint64_t *steps,
                                 kerf_error *err);

static inline bool kerf_opens_turn(const kerf_conversation *conversation) {
    return !(conversation->flags & KERF_CHAT_NO_GENERATION_PROMPT) || conversation->flags & KERF_CHAT_CONTINUE;
}

/* chat_turns.c */
bool kerf_is_standard_role(const char *role);

/* `*out` is the template's `messages`, and points into the conversation. `tools` is an array, or NULL. */
kerf_status kerf_chat_turns(const kerf_json **out, kerf_json_doc *doc, const kerf_conversation *conversation,
                            const kerf_json *tools, const kerf_chat_form *form, kerf_error *err);

#endif
