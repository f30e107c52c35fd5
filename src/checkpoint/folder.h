/* The text files in a model's folder, whose contents can reach a prompt, a reply or a message. */
#ifndef KERF_CHECKPOINT_FOLDER_H
#define KERF_CHECKPOINT_FOLDER_H

#include "checkpoint/checkpoint.h"

enum { KERF_TEXT_FILE_COUNT = 8 };

typedef struct {
    const char *name;
    const char *unless; /* if not NULL, the file is read only where this one is absent */
} kerf_text_file;

/* Every file of the tokenizer and the chat templates. These are downloaded, checked for links, and in the digest. */
extern const kerf_text_file kerf_text_files[KERF_TEXT_FILE_COUNT];

/* Like kerf_file_find, for `path` in `folder`. A link that leads out of the folder is KERF_E_FORMAT, unless it leads
   to a model's file in a hub cache, or to its namesake beside the weights, in a folder that is linked file by file. */
kerf_status kerf_folder_find(bool *found, const char *folder, const char *path, kerf_error *err);

/* Checks the links of those files, and maps them, unread, in that order. One that is absent or cannot be read stays
   zeroed, and whoever needs it says why. */
kerf_status kerf_folder_map_texts(kerf_source out[KERF_TEXT_FILE_COUNT], kerf_arena *arena, const char *folder,
                                  kerf_error *err);

#endif
