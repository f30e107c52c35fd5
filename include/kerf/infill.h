/* Fill-in-the-middle: a prompt whose reply is the text between a prefix and a suffix. */
#ifndef KERF_INFILL_H
#define KERF_INFILL_H

#include "kerf/model.h"

/* The ids of the two texts between the model's own marks, or KERF_E_UNSUPPORTED if it has none. Names of control tokens
   in them stay text. `context` limits each text, as in kerf_tokenize_within. */
KERF_API kerf_status kerf_tokenize_infill(kerf_tokens **out, const kerf_model *model, const char *prefix,
                                          size_t prefix_size, const char *suffix, size_t suffix_size, uint32_t context,
                                          kerf_error *err);

/* The tokens that end such a reply besides the model's end tokens, for a request's `stop_tokens`. */
KERF_API kerf_status kerf_infill_stop_tokens(kerf_tokens **out, const kerf_model *model, kerf_error *err);

#endif
