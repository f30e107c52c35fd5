/* The parts of model_digest, for an engine whose weights or adapter are not its model's. */
#ifndef KERF_MODEL_DIGEST_H
#define KERF_MODEL_DIGEST_H

#include "model/model.h"

/* Of the model without any adapter. It is computed once. */
kerf_status kerf_model_hash(kerf_hash *out, const kerf_model *model, kerf_error *err);

/* Hashes the tokenizer and the templates now, so that the next call no longer needs their files. */
kerf_status kerf_model_keep_text_hashes(const kerf_model *model, kerf_error *err);

/* What kerf_model_hash would give if the model had the tensors of `weights`. */
kerf_status kerf_model_hash_with(kerf_hash *out, const kerf_model *model, const kerf_checkpoint *weights,
                                 kerf_error *err);

/* `adapter` may be NULL. */
void kerf_digest_write(char out[33], kerf_hash model, const kerf_hash *adapter);

#endif
