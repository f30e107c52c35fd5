/* From a conversation, in the shape of OpenAI's chat request, to a job's prompt and structure. */
#ifndef KERF_SERVER_CONVERSATION_H
#define KERF_SERVER_CONVERSATION_H

#include "job.h"

/* `messages`, `tools`, `continue_final_message` and what else the template reads. */
void srv_read_conversation(srv_job *job, const srv_field *chat);

/* `response_format`, `tools`, `tool_choice` and `parallel_tool_calls`. */
void srv_read_structure(srv_job *job, const srv_field *chat);

/* Writes `,"key":value` unless the field is absent. */
void srv_copy_member(kerf_buffer *out, const char *key, srv_field field);

#endif
