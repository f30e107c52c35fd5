/* A conversation, and the prompt that the model's chat template makes of it.

   Messages and their parts are linked lists, so that each struct can grow. A text that comes with a size is UTF-8, may
   contain NUL, and needs no terminator. */
#ifndef KERF_CHAT_H
#define KERF_CHAT_H

#include "kerf/model.h"

/* For each image's file, for its pixels, and for a conversation. All are checked before any image is decoded. */
enum { KERF_IMAGE_SIZE_LIMIT = 32 << 20, KERF_IMAGE_PIXEL_LIMIT = 1 << 26, KERF_IMAGE_COUNT_LIMIT = 128 };

enum {
    KERF_CHAT_TEXT = 1,      /* a message's texts are joined with nothing between them */
    KERF_CHAT_REASONING = 2, /* of the assistant */
    KERF_CHAT_CALL = 3, /* of the tool `name`, by the assistant; the text is its arguments' JSON, even if cut off */
    /* The text is a PNG, JPEG or WebP file: its bytes, their base64, or a data URL. A model that takes no images
       treats one as it does audio. */
    KERF_CHAT_IMAGE = 4,
    /* The model is told that audio or a file was left out. One in the user's last message is refused. */
    KERF_CHAT_AUDIO = 5,
    KERF_CHAT_FILE = 6,
};

typedef struct kerf_chat_part {
    uint32_t size;
    uint32_t kind;
    const struct kerf_chat_part *next;
    const char *text;
    size_t text_size;
    const char *name; /* of a call's tool; for an image, audio or a file, what an error calls it */
    const char *id;   /* of a call; may be NULL */
} kerf_chat_part;

typedef struct kerf_chat_message {
    uint32_t size;
    uint32_t flags; /* none yet */
    const struct kerf_chat_message *next;
    const char *role; /* system, developer, user, assistant, tool, or one that the template shows */
    const kerf_chat_part *parts;
    const char *call_id; /* the call that a tool's result answers; if NULL, results answer calls in order */
    const char *fields;  /* a JSON object of other members for the template, such as "name"; may be NULL */
    size_t fields_size;
} kerf_chat_message;

enum {
    KERF_CHAT_NO_GENERATION_PROMPT = 1 << 0, /* the prompt does not open the assistant's next turn */
    KERF_CHAT_CONTINUE = 1 << 1,             /* the last message is the assistant's, and the reply goes on from it */
    KERF_CHAT_NO_THINKING = 1 << 2,          /* switches thinking off, unless an effort or a variable asks for it */
};

typedef struct {
    uint32_t size;
    uint32_t flags;
    const kerf_chat_message *messages;
    const char *tools; /* a JSON array of {"type": "function", "function": {"name", "description", "parameters"}} */
    size_t tools_size;
    const char *variables; /* a JSON object of more variables for the template */
    size_t variables_size;
    const char *reasoning_effort; /* none, minimal, low, medium, high, xhigh, max, or a word of the template's own */
} kerf_conversation;

/* Adapts the conversation to what the template accepts, renders it, and tokenizes the result. Names of control tokens
   in the conversation stay text. `now` is the Unix time that the template sees, or 0 for the present. A result of more
   than `context` tokens is KERF_E_CONTEXT; a context of 0 is no limit. */
KERF_API kerf_status kerf_tokenize_conversation(kerf_tokens **out, const kerf_model *model,
                                                const kerf_conversation *conversation, int64_t now, uint32_t context,
                                                kerf_error *err);

/* The memory that a prompt's images take; 0 for NULL. */
KERF_API size_t kerf_images_bytes(const kerf_images *images);

#endif
