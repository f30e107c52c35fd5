/* What the request and the reply of OpenAI's Responses share. */
#ifndef KERF_SERVER_API_OPENAI_RESPONSES_H
#define KERF_SERVER_API_OPENAI_RESPONSES_H

#include "server/api/conversation.h"

/* A job's `api_state`. The keys of both objects are the names that the model knows tools by. */
typedef struct {
    const kerf_json *custom;
    kerf_json *grouped; /* {"namespace", "name"} of each tool in a namespace */
} srv_response_tools;

/* The model knows a tool in a namespace by both names, joined. `namespace` may be absent. */
const char *srv_tool_name(srv_conversation *self, srv_field namespace, srv_field name);

/* Adds a list of tools. */
void srv_read_response_tools(srv_conversation *self, srv_job *job, srv_field tools);
void srv_read_response_tool_choice(srv_conversation *self, const srv_job *job, srv_field choice);

#endif
