/* The fuser covers one section's nodes with matches of rules, and keeps the matches in an order that can run. */
#ifndef KERF_PLAN_FUSE_H
#define KERF_PLAN_FUSE_H

#include "plan/plan.h"

/* Nodes that one rule may look at from one starting node. */
enum { KERF_MATCH_STEP_LIMIT = 1 << 16 };

typedef struct {
    const kerf_rule *rule; /* NULL until a match covers the node */
    uint32_t position;     /* in `order` */
    kerf_flow flow;
    const kerf_rule *refused; /* the last rule whose match of it the backend refused; or NULL */
} kerf_cover;

/* List i is items[starts[i] .. starts[i + 1]). */
typedef struct {
    uint32_t *starts, *items;
} kerf_node_lists;

typedef struct {
    const kerf_plan *plan; /* that is being built */
    const kerf_graph *graph;
    const kerf_target *target;
    kerf_error refusal;  /* the first of the last sweep, if its status is not KERF_OK */
    uint32_t first, end; /* the section's nodes */
    kerf_cover *covers;  /* by node index */
    /* The section's nodes, each after those that it reads. A match's nodes are adjacent, in its pattern's order. */
    uint32_t *order;
    kerf_node_lists readers; /* by node index; list `end` has the nodes without inputs */
    kerf_node_lists by_op;
    uint32_t *delayed;
    bool *follows; /* by node index */
} kerf_fuser;

/* The fuser lives in `arena`. */
kerf_status kerf_fuser_start(kerf_fuser *out, kerf_arena *arena, const kerf_plan *plan, const kerf_target *target,
                             kerf_error *err);

/* Takes each match of the rule that the backend supports, among the nodes not yet covered, from the earliest. */
kerf_status kerf_fuser_sweep(kerf_fuser *fuser, const kerf_rule *rule, kerf_error *err);

#endif
