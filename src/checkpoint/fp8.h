/* Block-scaled FP8 in safetensors: E4M3 values in NAME, and a factor for each block of them in NAME_scale_inv. */
#ifndef KERF_CHECKPOINT_FP8_H
#define KERF_CHECKPOINT_FP8_H

#include "checkpoint/reader.h"

/* If the config's `quantization_config` says FP8, gives each such tensor its scales and the type bf16, and takes that
   key out of the config. Any other method stays there, for the circuit to refuse. */
kerf_status kerf_fp8_link(kerf_reader *reader, kerf_error *err);

/* Values [column, column + count) of a row, counting rows through all of a stack's matrices. */
void kerf_fp8_decode(float *out, const kerf_tensor *tensor, size_t row, size_t column, size_t count);

#endif
