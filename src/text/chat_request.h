/* An OpenAI chat request as the variables of a template. */
#ifndef KERF_TEXT_CHAT_REQUEST_H
#define KERF_TEXT_CHAT_REQUEST_H

#include "text/jinja/jinja.h"

/* The form in which a template takes an assistant's tool calls. */
typedef struct {
    bool null_content;   /* a turn without text has null content, and not "" */
    bool text_arguments; /* arguments are JSON text, and not an object */
} kerf_call_form;

/* `tokens` is an object of the named tokens' texts. `*out` shares parts of it and of `request`. */
kerf_status kerf_chat_variables(const kerf_json **out, kerf_json_doc *doc, const kerf_json *request,
                                const kerf_jinja *jinja, kerf_call_form form, const kerf_json *tokens, kerf_error *err);

#endif
