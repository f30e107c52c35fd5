/* A form: a template, with the rewrites that a conversation needs before the template can render it. */
#ifndef KERF_TEXT_CHAT_FORM_H
#define KERF_TEXT_CHAT_FORM_H

#include "text/chat_turns.h"

/* OpenAI's and Anthropic's levels of reasoning effort, from "none" upwards. */
enum { KERF_EFFORT_COUNT = 7 };
extern const char *const kerf_efforts[KERF_EFFORT_COUNT];

typedef struct {
    const kerf_jinja *jinja;
    const kerf_json *tokens;  /* the named tokens' texts */
    uint32_t needs;           /* KERF_NEEDS_ bits */
    uint32_t refused_efforts; /* a bit for each of kerf_efforts */
} kerf_chat_form;

/* chat_variables.c. `*steps` is as in kerf_jinja_render. */
kerf_status kerf_form_render(kerf_prompt *out, const kerf_chat_form *form, const kerf_conversation *conversation,
                             int64_t now, uint64_t *steps, kerf_error *err);

/* chat_samples.c. Adds to `needs` and `refused_efforts`, for conversations with tools or for those without. It fails
   for memory, and with KERF_E_LIMIT if the template exceeds a limit on the samples. */
kerf_status kerf_form_learn(kerf_chat_form *form, bool has_tools, bool reads_effort, kerf_error *err);

/* Whether the text of a message with this role, which is not a standard one, reaches the prompt. */
kerf_status kerf_form_shows_role(bool *out, const kerf_chat_form *form, const char *role, uint64_t *steps,
                                 kerf_error *err);

#endif
