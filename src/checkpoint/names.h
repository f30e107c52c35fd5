/* What a model's files are called, on disk and on the hub. */
#ifndef KERF_CHECKPOINT_NAMES_H
#define KERF_CHECKPOINT_NAMES_H

#include <stdbool.h>
#include <stddef.h>

#define KERF_SINGLE_WEIGHTS "model.safetensors"
#define KERF_SHARD_INDEX "model.safetensors.index.json"

bool kerf_name_starts_with(const char *name, const char *prefix);

/* In any letter case. */
bool kerf_name_ends_with(const char *name, const char *suffix);

/* The id of a commit or a blob: 40 or 64 hex digits. */
bool kerf_name_is_hash(const char *text);

/* Whether a relative path stays below the folder that it is joined to, and has no control characters. */
bool kerf_name_stays_inside(const char *name);

/* A GGUF file, other than the image projectors and importance matrices that are kept beside models. */
bool kerf_name_is_gguf_model(const char *path);

/* STEM-00002-of-00003.gguf. Any other name is part 1 of 1, and its stem ends at ".gguf". */
typedef struct {
    size_t stem;
    unsigned number, count;
} kerf_part_name;

kerf_part_name kerf_name_part(const char *name);

/* Rewrites the name of one of several parts to that of part `number`. */
void kerf_name_set_part(char *name, unsigned number);

#endif
