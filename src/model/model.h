/* The fields of a kerf_model. */
#ifndef KERF_MODEL_MODEL_H
#define KERF_MODEL_MODEL_H

#include <pthread.h>

#include "checkpoint/folder.h"
#include "checkpoint/hash.h"
#include "kerf/model.h"
#include "model/adapter.h"
#include "model/images.h"
#include "model/settings.h"
#include "model/task.h"
#include "text/grammar/token_trie.h"
#include "text/reply/dialect.h"

struct kerf_model {
    kerf_model_info info;
    kerf_arena arena;
    kerf_checkpoint *checkpoint; /* NULL if only the tokenizer can be used, and then `checkpoint_error` says why */
    kerf_error checkpoint_error;
    kerf_checkpoint *mmproj;     /* the file of a GGUF model's vision tower; or NULL */
    kerf_adapter_files *adapter; /* its own; or NULL */
    kerf_checkpoint *refused;    /* the headers of weights that were not worth downloading */
    kerf_tokenizer *tokenizer;   /* NULL if there is none, and then `tokenizer_error` says why */
    kerf_error tokenizer_error;
    kerf_chat *chat; /* NULL if there is none */
    kerf_dialect dialect;
    const kerf_image_layout *image_layout; /* NULL if it takes no images, and then `image_error` says why */
    kerf_error image_error;
    kerf_decoding_room decoding;
    pthread_mutex_t trie_lock;
    kerf_token_trie trie; /* built by the first schema, since sorting a vocabulary would slow every start */
    kerf_sampling sampling;
    kerf_reply_settings reply;
    kerf_task_settings task;
    size_t longest_token;                            /* in bytes */
    kerf_source texts[KERF_TEXT_FILE_COUNT];         /* the folder's text files, mapped as the tokenizer was read */
    kerf_hash given_template;                        /* of the option `chat_template`; 0 without it */
    pthread_mutex_t digest_lock;                     /* guards the rest */
    kerf_hash text_hashes[1 + KERF_TEXT_FILE_COUNT]; /* of a GGUF file's tokenizer, and of each text file that exists */
    size_t text_hash_count;                          /* 0 until they are computed */
    kerf_hash hash;                                  /* without the adapter; computed with `digest` */
    char digest[33];                                 /* "" until it is asked for */
};

/* Sets `architecture`, `weight_type` and `parameter_count`, which point into the checkpoint. */
void kerf_model_summarize(kerf_model_info *info, const kerf_checkpoint *files);

/* Fails with the reason if the model has no tokenizer. */
kerf_status kerf_model_need_tokenizer(const kerf_model *model, kerf_error *err);

#endif
