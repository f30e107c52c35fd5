/* Makes a kerf_conversation from a request's JSON, for the library and the server alike. The conversation points into
   that JSON. When memory runs out these set `doc->failed`, which kerf_chat_finish reports. */
#ifndef KERF_BASE_CHAT_BUILDER_H
#define KERF_BASE_CHAT_BUILDER_H

#include "base/formats/json.h"
#include "kerf/chat.h"

/* Set `doc` and zero the rest. */
typedef struct {
    kerf_json_doc *doc;
    kerf_conversation conversation;
    kerf_chat_message *message; /* the latest message; NULL before the first */
    kerf_chat_part *part;       /* the latest part of `message` */
    bool has_text, has_calls;   /* whether `message` has any */
    bool starts_paragraph;      /* set it to put a blank line between the message's text so far and the next */
    kerf_json *tools;           /* every tool, as an OpenAI function; NULL before the first */
    kerf_json *custom_tools;    /* the definitions of the tools that take free text, by name */
    const kerf_json *custom_schema;
} kerf_chat_builder;

void kerf_chat_add_message(kerf_chat_builder *self, const char *role, const char *call_id);

/* Starts a message unless the last has this role. */
void kerf_chat_join_message(kerf_chat_builder *self, const char *role);

/* These add to the last message. `text` is a JSON string, `name` outlives the conversation, and `arguments` are JSON
   text in a string or the value itself. An image's `source` is a string, an object with a "url", or NULL. */
void kerf_chat_add_text(kerf_chat_builder *self, const kerf_json *text);
void kerf_chat_add_reasoning(kerf_chat_builder *self, const kerf_json *text);
void kerf_chat_add_media(kerf_chat_builder *self, uint32_t kind, const char *name, const kerf_json *source);
void kerf_chat_add_call(kerf_chat_builder *self, const char *id, const char *name, const kerf_json *arguments);

/* `definition` may have a "strict". `description` and `parameters` may be NULL. */
void kerf_chat_add_tool(kerf_chat_builder *self, const char *name, const kerf_json *definition,
                        const kerf_json *description, const kerf_json *parameters);

/* OpenAI's custom tools take free text. To the model, one is a function of the one string "input". */
void kerf_chat_add_custom_tool(kerf_chat_builder *self, const char *name, const kerf_json *definition,
                               const kerf_json *description);
void kerf_chat_add_custom_call(kerf_chat_builder *self, const char *id, const char *name, const kerf_json *input);

/* Serializes a value into a JSON string value. */
const kerf_json *kerf_chat_json_text(kerf_chat_builder *self, const kerf_json *value);

/* Joins two string values with a blank line between them. Either may be NULL. */
const kerf_json *kerf_chat_join_paragraphs(kerf_chat_builder *self, const kerf_json *first, const kerf_json *second);

/* Completes `conversation`. `variables` may be NULL. */
kerf_status kerf_chat_finish(kerf_chat_builder *self, const kerf_json *variables, kerf_error *err);

/* Reads an OpenAI chat request's `messages`, `tools`, `reasoning_effort`, `add_generation_prompt` and
   `continue_final_message`. An error names the field. */
kerf_status kerf_chat_read_openai(kerf_chat_builder *self, const kerf_json *request, kerf_error *err);

#endif
