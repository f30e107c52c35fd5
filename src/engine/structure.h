/* The inside of a structure, and what a model keeps for them. */
#ifndef KERF_ENGINE_STRUCTURE_H
#define KERF_ENGINE_STRUCTURE_H

#include <stdatomic.h>

#include "engine/engine.h"
#include "text/grammar/guide.h"
#include "text/reply/shape.h"

struct kerf_structure {
    atomic_size_t holders;
    const kerf_model *model;
    kerf_shape shape;
    const kerf_lexicon *lexicon; /* NULL if any reply will do */
    kerf_markers shown;          /* special tokens that the parser needs to see */
};

/* Once the tokenizer and the template are loaded. */
kerf_status kerf_structure_base_new(kerf_structure_base **out, kerf_model *model, kerf_error *err);
void kerf_structure_base_free(kerf_structure_base *base);

/* Release the result with kerf_structure_free. */
kerf_structure *kerf_structure_hold(const kerf_structure *structure);

/* For a request with a structure. `*out` is NULL if it rules out no token. */
kerf_status kerf_structure_guide(kerf_guide **out, const kerf_model *model, const kerf_request_options *options,
                                 kerf_error *err);

#endif
