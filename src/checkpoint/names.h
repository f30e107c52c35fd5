/* What a model's files are called, on disk and on the hub. */
#ifndef KERF_CHECKPOINT_NAMES_H
#define KERF_CHECKPOINT_NAMES_H

#include "base/error.h"
#include "base/str.h"

#define KERF_SINGLE_WEIGHTS "model.safetensors"
#define KERF_SHARD_INDEX "model.safetensors.index.json"
#define KERF_ADAPTER_CONFIG "adapter_config.json"
#define KERF_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define KERF_ADAPTER_PICKLE "adapter_model.bin"

#define KERF_ONLY_AN_ADAPTER "this is a LoRA adapter and no model: name its base model, and give the adapter to --lora"

/* Ignores letter case. */
bool kerf_name_ends_with(const char *name, const char *suffix);

/* The id of a commit or a blob: 40 or 64 hex digits. */
bool kerf_name_is_hash(const char *text);

/* Whether a relative path stays below the folder that it is joined to, and has no control characters. */
bool kerf_name_stays_inside(const char *name);

/* Ignores letter case. Q4_K is a word of "m.q4_k.gguf", but not of "m.Q4_K_M.gguf" or "m.IQ4_K.gguf". */
bool kerf_name_has_word(const char *name, const char *word);

/* Image projectors, importance matrices, draft heads and adapters are GGUF files that lie beside models. A name that
   starts with one of their words is no model. With such a word further on it is doubtful, since some models have it. */
typedef enum { KERF_GGUF_NO_MODEL, KERF_GGUF_DOUBTFUL, KERF_GGUF_MODEL } kerf_gguf_role;

kerf_gguf_role kerf_name_gguf_role(const char *path);

bool kerf_name_is_mmproj(const char *path);

/* How well a file would serve the GGUF file `model` as its mmproj, by their names: higher is better, and 0 if it is
   none or names another model. */
uint32_t kerf_name_mmproj_rank(const char *path, const char *model);

kerf_status kerf_fail_pickle(const char *name, kerf_error *err);

/* The likeliest reasons why a folder or repository has no model. Zero it, and add every file's name. */
typedef struct {
    const char *adapter, *safetensors, *pickle;
} kerf_other_files;

void kerf_other_files_add(kerf_other_files *others, const char *name);
kerf_status kerf_fail_no_model(const kerf_other_files *others, kerf_error *err);

/* STEM-00002-of-00003.gguf. Any other name is part 1 of 1, and its stem ends at ".gguf". */
typedef struct {
    size_t stem;
    unsigned number, count;
} kerf_part_name;

kerf_part_name kerf_name_part(const char *name);

/* Whether a file may be a GGUF model, or the first of its parts. */
static inline bool kerf_name_starts_gguf(const char *path) {
    return kerf_name_gguf_role(path) != KERF_GGUF_NO_MODEL && kerf_name_part(path).number == 1;
}

/* Rewrites the name of one of several parts to that of part `number`. */
void kerf_name_set_part(char *name, unsigned number);

#endif
