/* The inside of a structure, and what a model keeps for them. */
#ifndef KERF_MODEL_STRUCTURE_H
#define KERF_MODEL_STRUCTURE_H

#include <stdatomic.h>

#include "kerf/structure.h"
#include "model/model.h"
#include "text/grammar/guide.h"
#include "text/reply/scanner.h"

struct kerf_structure {
    atomic_size_t holders;
    const kerf_model *model;
    kerf_shape shape;
    const kerf_lexicon *lexicon; /* NULL if any reply will do */
    kerf_markers shown;          /* special tokens that the parser needs to see */
    uint64_t reasoning_budget;
    kerf_id_list closing; /* the tokens of the mark that closes reasoning, if there is a budget for it */
    /* If masks wait for a call: the tokens that could finish its first mark, and whether one holds all of it and more.
     */
    kerf_id_list closers;
    bool has_carrier;
};

/* Once the tokenizer and the template are loaded. */
kerf_status kerf_structure_base_new(kerf_structure_base **out, kerf_model *model, kerf_error *err);
void kerf_structure_base_free(kerf_structure_base *base);

/* Release the result with kerf_structure_free. */
kerf_structure *kerf_structure_hold(const kerf_structure *structure);

/* How a reply to this prompt starts. */
kerf_reasoning kerf_structure_reasoning(const kerf_structure *structure, const int32_t *prompt, size_t count);

#endif
