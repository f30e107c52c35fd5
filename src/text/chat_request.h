/* What a conversation must be, whatever the template. */
#ifndef KERF_TEXT_CHAT_REQUEST_H
#define KERF_TEXT_CHAT_REQUEST_H

#include "base/formats/json.h"
#include "kerf/chat.h"

/* The conversation of an OpenAI chat request. It points into `doc` and `request`. */
kerf_status kerf_conversation_read(kerf_conversation *out, kerf_json_doc *doc, const kerf_json *request,
                                   kerf_error *err);

kerf_status kerf_conversation_check(const kerf_conversation *conversation, kerf_error *err);

#endif
