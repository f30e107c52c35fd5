/* What takes the scheduler's place in the engine of an embedder or a reranker. It packs whole inputs into steps, with
   no padding, and callers take turns a step at a time. */
#ifndef KERF_ENGINE_ENCODER_H
#define KERF_ENGINE_ENCODER_H

#include "executor/executor.h"
#include "model/inputs.h"

typedef struct kerf_encoder kerf_encoder;

/* Opens the executor, and sets what it is to be prepared for. Both are set even on failure, and the caller frees them.
 */
kerf_status kerf_encoder_open(kerf_encoder **out, kerf_executor **executor, const kerf_model *model,
                              const kerf_engine_options *options, kerf_executor_setup setup, kerf_error *err);
void kerf_encoder_free(kerf_encoder *encoder);

/* The values that the head gives for one input. */
uint32_t kerf_encoder_width(const kerf_encoder *encoder);

/* How many of those an embedding keeps by default. */
uint32_t kerf_encoder_dimensions(const kerf_encoder *encoder);

/* The threads that may tokenize a call's inputs. */
uint32_t kerf_encoder_threads(const kerf_encoder *encoder);

/* Writes the first `width` values for each input. */
kerf_status kerf_encoder_run(float *out, kerf_encoder *encoder, const kerf_encoded_inputs *inputs, uint32_t width,
                             const kerf_observer *observer, kerf_error *err);

kerf_engine_stats kerf_encoder_stats(kerf_encoder *encoder);

#endif
