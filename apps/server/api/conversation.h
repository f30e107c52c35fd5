/* From a conversation, whichever API it came by, to a job's prompt and structure. */
#ifndef KERF_SERVER_API_CONVERSATION_H
#define KERF_SERVER_API_CONVERSATION_H

#include "base/chat_builder.h"
#include "server/job.h"

/* What an API reads of its request. */
typedef struct {
    kerf_chat_builder chat;
    srv_field format; /* in the shape of `response_format` */
    /* Only the flags, `tool_name` and `reasoning_budget` are set here. */
    kerf_structure_options reply;
    bool forbids_calls;
    kerf_json *allowed; /* an object whose keys name the only tools that may be called; NULL for all */
} srv_conversation;

static inline srv_conversation srv_conversation_of(srv_job *job) {
    return (srv_conversation){.chat.doc = &job->json, .format.problem = &job->problem};
}

/* The value of a required string; NULL if the field is refused. */
const kerf_json *srv_text(srv_field field);

/* These add audio or a file, and an image, to the last message. `source` is as kerf_chat_add_media takes it. */
void srv_add_media(srv_conversation *self, uint32_t kind, const srv_field *part);
void srv_add_image(srv_conversation *self, const srv_field *part, const kerf_json *source);

/* Adds the JSON of something that a template has no place for, such as another server's search, as text. */
void srv_add_as_text(srv_conversation *self, const kerf_json *value);

/* Adds a name to the ignored fields unless it is there. */
void srv_ignore_once(srv_job *job, const char *name);

/* `mode` is OpenAI's `tool_choice` as a string. */
void srv_read_tool_mode(srv_conversation *self, srv_field mode);

/* Adds a tool to `allowed`. After the first call, only the tools added this way may be called. */
void srv_allow_tool(srv_conversation *self, const char *name);

/* Gives the job its prompt and, if it `generates`, its structure. */
void srv_conversation_finish(srv_conversation *self, srv_job *job, bool generates);

/* reply_format.c. Compiles `options` with what `format` and the request's other fields ask of the content. */
void srv_compile_structure(srv_job *job, kerf_structure_options options, srv_field format);

/* For a text completion. The job gets no structure unless the request asks for one. */
void srv_read_structure(srv_job *job, const srv_field *body);

/* chat_request.c. The prompt of an OpenAI chat request, and then the same with its structure. */
void srv_read_conversation(srv_job *job, const srv_field *body);
void srv_read_chat(srv_job *job);

/* Appends the input of a custom tool, as a JSON string, from the arguments of its call. */
void srv_write_custom_input(kerf_buffer *out, const kerf_buffer *arguments);

#endif
