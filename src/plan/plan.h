/* A plan: one section of a graph, for one mode and row bucket, as an ordered list of fused groups. */
#ifndef KERF_PLAN_PLAN_H
#define KERF_PLAN_PLAN_H

#include "base/buffer.h"
#include "circuit/graph.h"
#include "kerf/device.h"
#include "plan/rules.h"

/* What a launch's speed depends on: the key of a pick. */
typedef struct {
    const char *op;   /* the kernel family */
    kerf_dtype dtype; /* the group's first matrix's; else the KV type if it touches a cache; else f32 */
    /* The size class. `rows` is the bucket's most. With matrices, n is the sum of their outputs and k their columns.
       Without, n is the widest value that the group reads or makes, and k its head_dim, or 0. */
    uint32_t rows, n, k;
    uint32_t experts, top_k; /* a row takes n / top_k rows from each of top_k experts; or both 0 */
    uint32_t kv_heads;       /* of the cache that a group without matrices touches; or 0 */
} kerf_problem;

bool kerf_problem_equal(const kerf_problem *a, const kerf_problem *b);

/* The share of the experts that so many rows choose, if each is as likely as any other. 1 if there are none. */
double kerf_chosen_share(uint32_t experts, uint32_t top_k, uint32_t rows);

typedef struct {
    kerf_pick pick;
    const char *kernel; /* the sibling's name; NULL if there is no such sibling */
    double ns;
    bool measured; /* else `ns` is an estimate */
} kerf_choice;

typedef struct {
    kerf_problem problem;
    kerf_choice chosen, runner_up;
    uint32_t measured_rows; /* of the size class whose timings decided, and were scaled to this one; or 0 */
} kerf_launch;

enum { KERF_OUTSIDE = UINT8_MAX };

/* The data flow at one node of a group. A member is an index in the group's `nodes`. */
typedef struct {
    uint8_t sources[KERF_NODE_INPUTS]; /* the member that makes each input, or KERF_OUTSIDE */
    uint8_t component;                 /* the first of the members that it is connected to, itself included */
    bool is_stored;                    /* its output goes to the arena */
} kerf_flow;

typedef struct {
    const kerf_rule *rule;
    const uint32_t *nodes; /* in the pattern's order, so each follows those that it reads */
    const kerf_flow *flow; /* one for each node */
    uint32_t node_count;
    const kerf_launch *picks;  /* one for each of the rule's kernels */
    uint32_t launches, copies; /* in a step of the bucket's most rows */
    uint64_t bytes;            /* likewise: of weights (of experts, those likely chosen) and of stored values */
    uint64_t flops;            /* likewise: of matmuls */
} kerf_group;

#define KERF_NOT_STORED SIZE_MAX

/* Row r of a node's output is at offset + r * stride in its section's arena. Both are multiples of 64. A value shares
   no bytes with another that is live in any of the same groups, and a graph's output lives to the end. */
typedef struct {
    size_t offset; /* KERF_NOT_STORED if it never leaves its group, or has width 0 */
    size_t stride;
} kerf_place;

/* Whether a per_run rule may be in a plan that is built before its steps' runs are known. */
typedef bool (*kerf_rule_filter)(const kerf_rule *rule);

/* The first reason that the backend gave for refusing a match of a rule. */
typedef struct kerf_refusal {
    const struct kerf_refusal *next;
    const kerf_rule *rule;
    kerf_error cause;
} kerf_refusal;

typedef struct {
    const kerf_graph *graph;
    kerf_rule_filter admits; /* its planner's */
    kerf_dtype kv_type;
    kerf_section section;
    kerf_mode mode;
    uint32_t min_rows, max_rows;
    const kerf_group *groups;
    uint32_t group_count, launches, copies;
    uint32_t transfers;       /* groups that a link runs, and not the backend */
    const kerf_place *places; /* by node index */
    const size_t *scratch;    /* by group: the offset of the bytes that only its launches use */
    uint32_t tail;            /* the groups from this one on serve only a body's hidden states */
    uint32_t hidden_output;   /* the node of its section's hidden states; or KERF_NO_NODE */
    size_t arena_bytes;
    uint64_t digest;
    const kerf_refusal *refusals; /* a list */
} kerf_plan;

static inline const kerf_node *kerf_group_node(const kerf_plan *plan, const kerf_group *group, uint32_t member) {
    return &plan->graph->nodes[group->nodes[member]];
}

/* Why the backend refused a match of the rule with this id; NULL if it refused none. */
const kerf_error *kerf_plan_refusal(const kerf_plan *plan, const char *rule_id);

static inline bool kerf_plan_is_transfer(const kerf_plan *plan, uint32_t group) {
    return kerf_op_is_transfer(kerf_group_node(plan, &plan->groups[group], 0)->op);
}

/* What the planner knows of a device. */
typedef struct {
    kerf_arithmetic arithmetic;
    const char *const *capabilities; /* that rules may require; ends with NULL, or is NULL */
    /* Fails, with the cause, if the backend cannot run a group; the fuser then leaves its nodes to other rules. The
       group has only its rule, nodes and flow, and the plan has no groups yet. A backend compiles no group that failed
       here. */
    kerf_status (*supports)(const kerf_plan *plan, const kerf_group *group, kerf_error *err);
    size_t (*scratch_bytes)(const kerf_plan *plan, const kerf_group *group); /* in the arena; NULL if none needs any */
} kerf_target;

typedef struct {
    kerf_dtype kv_type;
    bool reference_only;       /* no fusion */
    const char *const *levers; /* ends with NULL; may be NULL */
} kerf_policy;

/* Fills `chosen` and `runner_up` for launch->problem, or fails if no kernel does it. */
typedef struct {
    kerf_status (*pick)(void *user, kerf_launch *launch, kerf_error *err);
    void *user;
} kerf_picker;

typedef struct {
    const kerf_graph *graph; /* lowered for the target */
    const kerf_rules *rules;
    const kerf_target *target;
    kerf_policy policy;
    kerf_picker picker;
    /* A per_run rule applies to a body, if there are `runs` and it has a selector for each, and if there is a filter
       and it passes that. With neither, none applies. With no runs, it is counted for one carried run of pairs. */
    const kerf_run *runs;
    size_t run_count;
    kerf_rule_filter admits;
} kerf_planner;

/* The bucket that holds `rows`. Buckets end at the rules' bounds, at powers of two and at `most_rows`. */
void kerf_plan_bucket(uint32_t *min_rows, uint32_t *max_rows, const kerf_rules *rules, uint32_t rows,
                      uint32_t most_rows);

/* The plan lives in `arena`, and points into the graph and the rules. */
kerf_status kerf_plan_build(kerf_plan *out, kerf_arena *arena, const kerf_planner *planner, kerf_section section,
                            kerf_mode mode, uint32_t min_rows, uint32_t max_rows, kerf_error *err);

/* What the plan issues in a step of `rows`, with these runs. False if one of its rules has no selector for one. */
bool kerf_plan_issues(kerf_issued *out, const kerf_plan *plan, uint32_t rows, const kerf_run *runs, size_t run_count);

#endif
