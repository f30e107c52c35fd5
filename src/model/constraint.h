/* What a structure rules out at each step of one reply. A free reply needs masks only from a call's first mark on, and
   when its reasoning has spent its budget. All of that depends on the tokens so far and on nothing else. */
#ifndef KERF_MODEL_CONSTRAINT_H
#define KERF_MODEL_CONSTRAINT_H

#include "model/structure.h"

typedef struct kerf_constraint kerf_constraint;

/* Sets the structure's `mark_enders` and `has_whole_mark_token`, if its masks start only at a call. */
kerf_status kerf_constraint_prepare(kerf_structure *structure, kerf_error *err);

/* For a request with a structure, which must outlive the result. `*out` is NULL if no token is ever ruled out. */
kerf_status kerf_constraint_new(kerf_constraint **out, const kerf_model *model, const kerf_request_options *options,
                                kerf_error *err);
void kerf_constraint_free(kerf_constraint *c);

/* Whether the next token must be drawn under a mask. It is cheap, and `c` may be NULL. */
bool kerf_constraint_needs_mask(const kerf_constraint *c);

/* By id, 1 for each token that may come next, valid until `c` is next used; NULL if no mask is needed. */
const uint8_t *kerf_constraint_mask(kerf_constraint *c);

/* The same, as a bit for each id. It is also NULL for the few masks that are not the grammar's; the host applies
   those. */
const uint64_t *kerf_constraint_bits(kerf_constraint *c);

/* Takes every token of the reply, drawn under a mask or not. `c` may be NULL. */
kerf_status kerf_constraint_advance(kerf_constraint *c, int32_t token, kerf_error *err);

#endif
