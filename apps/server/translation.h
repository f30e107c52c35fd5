/* Writing another API's request as an OpenAI chat request, which is the form that templates read. */
#ifndef KERF_SERVER_TRANSLATION_H
#define KERF_SERVER_TRANSLATION_H

#include "conversation.h"

typedef struct {
    kerf_buffer chat; /* the request so far */
    /* The message being gathered. Its role is NULL if there is none. */
    const char *role, *call_id;
    kerf_buffer content, reasoning, calls;
} srv_translation;

/* Opens the request and its `messages`. */
void srv_translation_begin(srv_translation *self);

/* Writes the message that was gathered, and starts one of `role` unless that is NULL. */
void srv_translation_turn(srv_translation *self, const char *role);

/* Goes on with the present message if it has this role. */
void srv_translation_join(srv_translation *self, const char *role);

/* Appends a string, or the `text` of each in a list of parts. `types` are those allowed, as in "|text|refusal|". */
void srv_translation_text(kerf_buffer *out, srv_field given, const char *types);

void srv_translation_call(srv_translation *self, srv_field id, srv_field name, srv_field arguments);

/* Closes `messages` and writes `tools`, each of which must have no type or this one. Other members may follow. */
void srv_translation_tools(srv_translation *self, srv_field tools, const char *type, const char *schema_key);

/* Gives the job its prompt and, if it `generates`, its structure; and frees the translation. */
void srv_translation_end(srv_translation *self, srv_job *job, bool generates);

#endif
