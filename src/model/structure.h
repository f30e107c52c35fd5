/* The fields of a kerf_structure. */
#ifndef KERF_MODEL_STRUCTURE_H
#define KERF_MODEL_STRUCTURE_H

#include <stdatomic.h>

#include "kerf/structure.h"
#include "model/model.h"
#include "text/grammar/matcher.h"
#include "text/reply/scanner.h"

struct kerf_structure {
    atomic_size_t holders;
    const kerf_model *model;
    kerf_reply_spec spec;
    const kerf_token_trie *trie; /* NULL if any reply will do */
    kerf_markers shown;          /* special tokens that the parser needs to see */
    uint64_t reasoning_budget;
    kerf_id_list closing; /* the tokens of the mark that closes reasoning, if there is a budget for it */
    /* If masks start only at a call: the tokens that could finish the mark that opens one, and whether some token
       contains that whole mark and more. */
    kerf_id_list mark_enders;
    bool has_whole_mark_token;
};

/* Takes another reference, which kerf_structure_free releases. */
kerf_structure *kerf_structure_hold(const kerf_structure *structure);

/* How a reply to this prompt starts. */
kerf_reasoning kerf_structure_reasoning(const kerf_structure *structure, const int32_t *prompt, size_t count);

#endif
