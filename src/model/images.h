/* A conversation's images, from their files to their views among the prompt's tokens. */
#ifndef KERF_MODEL_IMAGES_H
#define KERF_MODEL_IMAGES_H

#include <pthread.h>

#include "image/layout.h"
#include "text/chat.h"

enum { KERF_CONVERSATION_PIXEL_LIMIT = 1 << 28, KERF_DECODING_MEMORY = 1 << 30 };

/* A small file may decode to hundreds of megabytes, so a model's callers wait for each other past a total. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t has_room;
    size_t bytes; /* in use */
} kerf_decoding_room;

/* Sets `image_layout` or `image_error`, and `info.takes_images`. It fails only for memory. */
kerf_status kerf_model_read_image_layout(kerf_model *model, const kerf_checkpoint *files, const char *circuit_path,
                                         kerf_error *err);

/* A prompt with its placeholders replaced. */
typedef struct {
    kerf_buffer text;
    kerf_id_list ids;
    kerf_images *images; /* NULL if there are more ids than the context holds */
} kerf_image_prompt;

/* `prompt` was rendered with `images`. Its continued text is left out. Tokenizing ends past `enough` ids, as in
   kerf_encode_options. The caller frees `out`, even after a failure. */
kerf_status kerf_image_prompt_make(kerf_image_prompt *out, const kerf_model *model, const kerf_prompt *prompt,
                                   const kerf_chat_images *images, uint32_t context, size_t enough, kerf_error *err);
void kerf_image_prompt_free(kerf_image_prompt *prompt);

#endif
