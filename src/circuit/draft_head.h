/* A model's multi-token-prediction head. From what the model made of one position and the token after it, the head
   predicts the token after that. It is no part of the model's graph, so it can move none of the model's bits. */
#ifndef KERF_CIRCUIT_DRAFT_HEAD_H
#define KERF_CIRCUIT_DRAFT_HEAD_H

#include "circuit/graph.h"

typedef struct {
    /* Only an epilogue, which turns rows of the model's body into hidden states. */
    kerf_graph handover;
    /* The body receives hidden states, takes the next tokens, and gives the next hidden states. The epilogue gathers
       some of those, and gives them and their logits. */
    kerf_graph head;
} kerf_draft_head;

/* `model` was built with the same checkpoint and options. It fails if the circuit or the checkpoint has no head. */
kerf_status kerf_draft_head_build(kerf_draft_head *out, kerf_arena *arena, const kerf_checkpoint *checkpoint,
                                  const kerf_graph *model, const kerf_graph_options *options, kerf_error *err);

/* Lets the device that loads `host` run `guest` too; both are lowered. The host's arrays get the guest's nodes, past
   its own sections, and its caches, RoPEs and the weights that they do not share. The guest then points into them. */
kerf_status kerf_graph_join(kerf_graph *guest, kerf_graph *host, kerf_arena *arena, kerf_error *err);

#endif
