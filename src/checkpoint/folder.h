/* The text files in a model's folder, whose contents can reach a prompt, a reply or a message. */
#ifndef KERF_CHECKPOINT_FOLDER_H
#define KERF_CHECKPOINT_FOLDER_H

#include "checkpoint/checkpoint.h"

enum { KERF_TEXT_FILE_COUNT = 13 };

typedef struct {
    const char *name;
    const char *unless; /* if not NULL, the file is read only where this one is absent */
} kerf_text_file;

/* Every file of the tokenizer and the chat templates. These are downloaded, checked for links, and in the digest. */
extern const kerf_text_file kerf_text_files[KERF_TEXT_FILE_COUNT];

/* The settings of a model's processor, which lays images out. */
#define KERF_PROCESSOR_CONFIG "processor_config.json"
#define KERF_IMAGE_PROCESSOR_CONFIG "preprocessor_config.json"

/* The files of sentence-transformers. A module's own config and weights are in the folder that the list gives it. */
#define KERF_MODULE_LIST "modules.json"
#define KERF_TRANSFORMER_CONFIG "sentence_bert_config.json"
#define KERF_PROMPTS_CONFIG "config_sentence_transformers.json"
enum { KERF_MODULE_LIMIT = 8 };

/* Checks that each module has a "type", and a "path" that is "" or the name of a folder beside the list. */
kerf_status kerf_modules_check(const kerf_json *modules, const char *path, kerf_error *err);

/* Like kerf_file_find, for `path` in `folder`. A link that leads out of the folder is KERF_E_FORMAT, unless it leads
   to a model's file in a hub cache, or to its namesake beside the weights, in a folder that is linked file by file. */
kerf_status kerf_folder_find(bool *found, const char *folder, const char *path, kerf_error *err);

/* Checks the links of those files, and maps them, unread, in that order. One that is absent or cannot be read stays
   zeroed, and whoever needs it says why. */
kerf_status kerf_folder_map_texts(kerf_source out[KERF_TEXT_FILE_COUNT], kerf_arena *arena, const char *folder,
                                  kerf_error *err);

#endif
