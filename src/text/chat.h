/* A model's chat template. It is immutable, and threads may share it. */
#ifndef KERF_TEXT_CHAT_H
#define KERF_TEXT_CHAT_H

#include "kerf/chat.h"
#include "text/tokenizer.h"

typedef struct kerf_chat kerf_chat;

/* `*out` is NULL if the model has no template. A template with a syntax error fails when it is rendered, not here. */
kerf_status kerf_chat_load(kerf_chat **out, const kerf_checkpoint *checkpoint, const kerf_tokenizer *tokenizer,
                           kerf_error *err);

/* A chat whose only template is `source`, which must parse. Errors start with `name`. */
kerf_status kerf_chat_load_text(kerf_chat **out, const char *source, size_t size, const char *name,
                                const kerf_tokenizer *tokenizer, kerf_error *err);
void kerf_chat_free(kerf_chat *chat);

/* Whether the source of one of the templates has this text, once its backslashes are taken out. */
bool kerf_chat_mentions(const kerf_chat *chat, const char *text);

/* The source of the template with this index, without its backslashes. Its data is NULL past the last. */
kerf_str kerf_chat_source(const kerf_chat *chat, size_t index);

/* The template with this index as it was given, and its key in a GGUF file, which is NULL past the last. */
kerf_str kerf_chat_template(const char **gguf_key, const kerf_chat *chat, size_t index);

typedef struct {
    kerf_buffer text;
    kerf_range *plain; /* the parts that came from the request, for kerf_encode_options */
    size_t plain_count;
    size_t continued_size; /* the last bytes of `text`, after `plain`: the message that the reply continues */
} kerf_prompt;

/* Where a conversation's images stand in its prompt. The caller sets the two texts, and zeroes the rest. */
typedef struct {
    const char *placeholder; /* what the template writes for an image */
    const char *in_text;     /* stands for one where the template takes no list of parts, and has the placeholder */
    bool as_parts;           /* the template gets users' and tools' images in lists of parts */
    size_t count;
    const kerf_chat_part *shown[KERF_IMAGE_COUNT_LIMIT]; /* in the prompt's order */
    size_t places[KERF_IMAGE_COUNT_LIMIT];               /* of their placeholders in the text */
} kerf_chat_images;

/* The conversation has passed kerf_conversation_check. `now` is the Unix time that strftime_now formats, in UTC.
   The template writes any start token, so encode the text without `add_special`. On failure `out` is empty.
   With no `images`, each becomes a note. */
kerf_status kerf_chat_render_conversation(kerf_prompt *out, const kerf_chat *chat,
                                          const kerf_conversation *conversation, kerf_chat_images *images, int64_t now,
                                          kerf_error *err);

/* Renders the default template on exactly these variables, which lie in `doc`, and the names of tokens. */
kerf_status kerf_chat_render_as_given(kerf_prompt *out, const kerf_chat *chat, kerf_json_doc *doc, kerf_json *variables,
                                      kerf_error *err);

/* Whether one of the default template's string literals is exactly `word`. */
bool kerf_chat_has_literal(const kerf_chat *chat, const char *word);

/* kerf_chat_render_conversation for an OpenAI chat request. */
kerf_status kerf_chat_render(kerf_prompt *out, const kerf_chat *chat, const kerf_json *request, int64_t now,
                             kerf_error *err);
void kerf_prompt_free(kerf_prompt *prompt);

/* chat_request.c */

/* The conversation of an OpenAI chat request. It points into `doc` and `request`. */
kerf_status kerf_conversation_read(kerf_conversation *out, kerf_json_doc *doc, const kerf_json *request,
                                   kerf_error *err);

/* `why_no_images` is NULL for a model that takes them. */
kerf_status kerf_conversation_check(const kerf_conversation *conversation, const char *why_no_images, kerf_error *err);

/* chat_tokens.c */

typedef struct {
    int32_t id; /* -1 if the tokenizer spells the text with several tokens */
    char text[KERF_TAG_SIZE_LIMIT + 1];
} kerf_turn_end;

/* Finds the tag that the template writes after a reply. Its text is empty if there is none, or it is in `ends`. */
kerf_status kerf_chat_find_turn_end(kerf_turn_end *out, const kerf_chat *chat, const kerf_tokenizer *tokenizer,
                                    const int32_t *ends, size_t end_count, kerf_error *err);

/* Demotes added tags from control tokens to ordinary ones, unless a template or a dialect can write them, or they end
   a reply. Call it before the tokenizer is shared. */
kerf_status kerf_chat_choose_control_tags(kerf_tokenizer *tokenizer, const kerf_chat *chat, const int32_t *ends,
                                          size_t end_count, kerf_error *err);

#endif
