#include "plan/plan.h"

#include <math.h>
#include <stdio.h>

#include "base/str.h"
#include "plan/digest.h"
#include "plan/fuse.h"
#include "plan/places.h"

bool kerf_problem_equal(const kerf_problem *a, const kerf_problem *b) {
    return a->rows == b->rows && a->n == b->n && a->k == b->k && a->experts == b->experts && a->top_k == b->top_k &&
           a->kv_heads == b->kv_heads && a->dtype == b->dtype && strcmp(a->op, b->op) == 0;
}

double kerf_chosen_share(uint32_t experts, uint32_t top_k, uint32_t rows) {
    return experts ? 1 - pow(1 - (double)top_k / experts, rows) : 1;
}

static void end_bucket_at(kerf_bounds *bucket, uint32_t rows, uint32_t bound) {
    if (bound < rows)
        bucket->lo = KERF_MAX(bucket->lo, bound + 1);
    else
        bucket->hi = KERF_MIN(bucket->hi, bound);
}

void kerf_plan_bucket(uint32_t *min_rows, uint32_t *max_rows, const kerf_rules *rules, uint32_t rows,
                      uint32_t most_rows) {
    kerf_bounds bucket = {1, KERF_MAX(rows, most_rows)};
    for (uint32_t power = 1; power; power <<= 1) end_bucket_at(&bucket, rows, power);
    for (size_t i = 0; i < rules->count; i++) {
        end_bucket_at(&bucket, rows, rules->items[i].rows.lo - 1);
        end_bucket_at(&bucket, rows, rules->items[i].rows.hi);
    }
    *min_rows = bucket.lo;
    *max_rows = bucket.hi;
}

static bool listed(const char *const *list, const char *name) { return list && kerf_is_listed(name, list); }

static bool serves_runs(const kerf_rule *rule, const kerf_planner *planner, const kerf_plan *plan) {
    if (plan->section != KERF_BODY || (planner->admits && !planner->admits(rule))) return false;
    kerf_issued issued;
    return planner->run_count ? kerf_rule_issues(&issued, rule, plan->max_rows, planner->runs, planner->run_count)
                              : planner->admits != NULL;
}

static bool applies(const kerf_rule *rule, const kerf_planner *planner, const kerf_plan *plan) {
    const kerf_policy *policy = &planner->policy;
    if (!(rule->modes >> plan->mode & 1) || plan->min_rows < rule->rows.lo || plan->max_rows > rule->rows.hi)
        return false;
    if (rule->kv_types && !(rule->kv_types >> policy->kv_type & 1)) return false;
    if (rule->numerics == KERF_NUMERICS_BIT_IDENTICAL && policy->reference_only) return false;
    if (rule->lever && !listed(policy->levers, rule->lever)) return false;
    for (uint32_t i = 0; i < rule->capabilities.count; i++)
        if (!listed(planner->target->capabilities, rule->capabilities.items[i])) return false;
    return rule->repeat.kind != KERF_REPEAT_PER_RUN || serves_runs(rule, planner, plan);
}

const kerf_error *kerf_plan_refusal(const kerf_plan *plan, const char *rule_id) {
    for (const kerf_refusal *refusal = plan->refusals; refusal; refusal = refusal->next)
        if (strcmp(refusal->rule->id, rule_id) == 0) return &refusal->cause;
    return NULL;
}

static kerf_status refuse_uncovered(const kerf_plan *plan, const kerf_node *node, const kerf_rule *refused,
                                    kerf_error *err) {
    const kerf_error *cause = refused ? kerf_plan_refusal(plan, refused->id) : NULL;
    if (cause)
        return kerf_fail(err, cause->status, "%s:%u: rule '%s': %s", refused->file, refused->line, refused->id,
                         cause->message);
    const char *weight = node->weight_count ? kerf_dtypes[plan->graph->weights[node->weights[0]].type].name : "no";
    char layer[32] = "";
    if (node->layer >= 0 && plan->section == KERF_BODY) snprintf(layer, sizeof layer, " of layer %d", node->layer);
    return kerf_fail(err, KERF_E_UNSUPPORTED, "no rule covers node '%s'%s (%s, %s weights) in mode %s at rows %u to %u",
                     node->id, layer, kerf_ops[node->op].name, weight, kerf_mode_names[plan->mode], plan->min_rows,
                     plan->max_rows);
}

static kerf_status cover(kerf_fuser *fuser, kerf_plan *plan, kerf_arena *arena, const kerf_planner *planner,
                         kerf_error *err) {
    for (size_t i = 0; i < planner->rules->count; i++) {
        const kerf_rule *rule = &planner->rules->items[i];
        if (!applies(rule, planner, plan)) continue;
        KERF_TRY(kerf_fuser_sweep(fuser, rule, err));
        if (fuser->refusal.status == KERF_OK) continue;
        kerf_refusal *refusal = KERF_ARENA_NEW(arena, kerf_refusal, 1);
        if (!refusal) return kerf_fail_memory(err);
        *refusal = (kerf_refusal){plan->refusals, rule, fuser->refusal};
        plan->refusals = refusal;
    }
    for (uint32_t node = fuser->first; node < fuser->end; node++)
        if (!fuser->covers[node].rule)
            return refuse_uncovered(plan, &plan->graph->nodes[node], fuser->covers[node].refused, err);
    return KERF_OK;
}

static kerf_group *make_groups(kerf_plan *plan, kerf_arena *arena, const kerf_fuser *fuser) {
    const uint32_t count = fuser->end - fuser->first;
    for (uint32_t at = 0; at < count; at += fuser->covers[fuser->order[at]].rule->pattern_count) plan->group_count++;
    kerf_group *groups = KERF_ARENA_NEW(arena, kerf_group, plan->group_count);
    uint32_t *nodes = KERF_ARENA_NEW(arena, uint32_t, count);
    kerf_flow *flow = KERF_ARENA_NEW(arena, kerf_flow, count);
    if (!groups || !nodes || !flow) return NULL;
    for (uint32_t at = 0; at < count; at++) nodes[at] = fuser->order[at], flow[at] = fuser->covers[nodes[at]].flow;
    for (uint32_t g = 0; g < plan->group_count; g++) {
        const kerf_rule *rule = fuser->covers[*nodes].rule;
        groups[g] = (kerf_group){.rule = rule, .nodes = nodes, .flow = flow, .node_count = rule->pattern_count};
        nodes += rule->pattern_count, flow += rule->pattern_count;
    }
    plan->groups = groups;
    return groups;
}

static uint64_t weight_traffic(const kerf_graph *graph, const kerf_node *node, uint32_t rows) {
    const bool looks_up = kerf_op_is(node->op, KERF_CLASS_LOOKUP);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < node->weight_count; i++) {
        const kerf_weight *weight = &graph->weights[node->weights[i]];
        const double share = kerf_chosen_share(weight->experts, node->params.top_k, rows);
        bytes += looks_up ? rows * kerf_dtype_row_bytes(weight->type, weight->cols)
                          : (uint64_t)llround(share * (double)kerf_weight_bytes(weight));
    }
    return bytes;
}

/* Counts a stored value once, however many of the group's nodes make or read it. */
static void count_work(kerf_group *group, const kerf_plan *plan) {
    uint32_t values[KERF_PATTERN_LIMIT * (1 + KERF_NODE_INPUTS)], count = 0;
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = &plan->graph->nodes[group->nodes[i]];
        group->bytes += weight_traffic(plan->graph, node, plan->max_rows);
        if (kerf_op_is_matmul(node->op))
            group->flops += 2ULL * plan->max_rows * node->width * plan->graph->weights[node->weights[0]].cols;
        values[count++] = group->nodes[i];
        for (uint32_t j = 0; j < kerf_node_value_count(node); j++) {
            uint32_t at = 0;
            while (at < count && values[at] != node->inputs[j]) at++;
            if (at == count) values[count++] = node->inputs[j];
        }
    }
    for (uint32_t i = 0; i < count; i++) group->bytes += plan->places[values[i]].stride * plan->max_rows;
}

static kerf_problem problem_of(const kerf_group *group, const kerf_plan *plan) {
    enum { USUAL_RANK = 32 };
    const kerf_graph *graph = plan->graph;
    /* Each row of a step may have another adapter. */
    const kerf_node *first = kerf_group_node(plan, group, 0);
    if (first->op == KERF_OP_LORA)
        return (kerf_problem){.dtype = KERF_F32, .rows = 1, .n = first->width, .k = USUAL_RANK};
    kerf_problem matmul = {.rows = plan->max_rows}, other = {.rows = plan->max_rows, .dtype = KERF_F32};
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = &graph->nodes[group->nodes[i]];
        if (kerf_op_is_matmul(node->op)) {
            const kerf_weight *matrix = &graph->weights[node->weights[0]];
            if (matmul.n == 0)
                matmul = (kerf_problem){.dtype = matrix->type,
                                        .rows = plan->max_rows,
                                        .k = matrix->cols,
                                        .experts = matrix->experts,
                                        .top_k = node->params.top_k};
            matmul.n += node->width;
        }
        if (kerf_node_has_cache(node)) {
            other.dtype = plan->kv_type;
            other.kv_heads = graph->caches[node->params.cache].heads;
        }
        other.n = KERF_MAX(other.n, node->width);
        for (uint32_t j = 0; j < node->input_count; j++)
            other.n = KERF_MAX(other.n, graph->nodes[node->inputs[j]].width);
        other.k = KERF_MAX(other.k, node->params.head_dim);
    }
    return matmul.n ? matmul : other;
}

static kerf_status pick_kernels(kerf_group *group, kerf_arena *arena, const kerf_planner *planner,
                                const kerf_plan *plan, kerf_error *err) {
    const kerf_rule *rule = group->rule;
    kerf_launch *picks = KERF_ARENA_NEW(arena, kerf_launch, rule->kernel_count);
    if (!picks) return kerf_fail_memory(err);
    group->picks = picks;
    const kerf_problem problem = problem_of(group, plan);
    const kerf_choice none = {.pick.kernel_source = ""};
    for (uint32_t i = 0; i < rule->kernel_count; i++) {
        picks[i] = (kerf_launch){problem, none, none, 0};
        picks[i].problem.op = rule->kernels[i];
        const kerf_status status = planner->picker.pick(planner->picker.user, &picks[i], err);
        if (status != KERF_OK) {
            kerf_error_prefix(err, "%s:%u: rule '%s'", rule->file, rule->line, rule->id);
            return status;
        }
    }
    return KERF_OK;
}

static uint64_t digest_group(uint64_t digest, const kerf_group *group, const kerf_place *places) {
    digest = kerf_digest_pair(digest ^ group->rule->digest, group->launches, group->copies);
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_place place = places[group->nodes[i]];
        digest = kerf_digest_pair(digest ^ (uint64_t)group->nodes[i] << 32, place.offset, place.stride);
    }
    for (uint32_t i = 0; i < group->rule->kernel_count; i++) {
        const kerf_choice *chosen = &group->picks[i].chosen;
        digest = kerf_digest_pair(digest, chosen->pick.backend, chosen->pick.device_index);
        digest = kerf_digest_text(digest ^ chosen->pick.kernel_revision_hash, chosen->pick.kernel_source);
    }
    return digest;
}

static kerf_issued count_issues(const kerf_rule *rule, const kerf_planner *planner, uint32_t rows) {
    const kerf_run pairs = {.k = 2, .n = KERF_MAX(rows / 2, 1), .contiguous = true, .carried = true};
    kerf_issued issued;
    kerf_rule_issues(&issued, rule, rows, planner->run_count ? planner->runs : &pairs, KERF_MAX(planner->run_count, 1));
    return issued;
}

/* Whether more than the section's hidden states depends on the group's running for every row. */
static bool has_effects(const kerf_plan *plan, const kerf_group *group) {
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = kerf_group_node(plan, group, i);
        if (kerf_op_is(node->op, KERF_CLASS_CACHE_WRITE) || kerf_op_has_state(node->op) ||
            kerf_op_is_transfer(node->op) ||
            (node->graph_output && node->graph_output != KERF_IO_HIDDEN && node->graph_output != KERF_IO_ROUTE))
            return true;
    }
    return false;
}

static kerf_status build(kerf_plan *plan, kerf_arena *arena, kerf_arena *scratch, const kerf_planner *planner,
                         kerf_error *err) {
    kerf_fuser fuser;
    KERF_TRY(kerf_fuser_start(&fuser, scratch, plan, planner->target, err));
    KERF_TRY(cover(&fuser, plan, arena, planner, err));
    kerf_group *groups = make_groups(plan, arena, &fuser);
    if (!groups) return kerf_fail_memory(err);
    KERF_TRY(kerf_plan_place_values(plan, arena, scratch, planner->target, err));
    plan->digest = kerf_digest_pair(plan->graph->digest, plan->section, plan->mode);
    plan->digest = kerf_digest_pair(plan->digest, plan->min_rows, plan->max_rows);
    for (kerf_group *group = groups; group < groups + plan->group_count; group++) {
        const kerf_issued issued = count_issues(group->rule, planner, plan->max_rows);
        plan->launches += group->launches = issued.launches;
        plan->copies += group->copies = issued.copies;
        plan->transfers += kerf_plan_is_transfer(plan, (uint32_t)(group - groups));
        if (plan->section != KERF_BODY || has_effects(plan, group)) plan->tail = (uint32_t)(group - groups) + 1;
        count_work(group, plan);
        KERF_TRY(pick_kernels(group, arena, planner, plan, err));
        plan->digest = digest_group(plan->digest, group, plan->places);
    }
    return KERF_OK;
}

kerf_status kerf_plan_build(kerf_plan *out, kerf_arena *arena, const kerf_planner *planner, kerf_section section,
                            kerf_mode mode, uint32_t min_rows, uint32_t max_rows, kerf_error *err) {
    if (min_rows < 1 || min_rows > max_rows)
        return kerf_fail(err, KERF_E_ARGUMENT, "cannot plan for rows %u to %u", min_rows, max_rows);
    *out = (kerf_plan){.graph = planner->graph,
                       .admits = planner->admits,
                       .kv_type = planner->policy.kv_type,
                       .section = section,
                       .hidden_output = kerf_graph_output(planner->graph, section, KERF_IO_HIDDEN),
                       .mode = mode,
                       .min_rows = min_rows,
                       .max_rows = max_rows};
    kerf_arena scratch = {0};
    const kerf_status status = build(out, arena, &scratch, planner, err);
    kerf_arena_free(&scratch);
    return status;
}

bool kerf_plan_issues(kerf_issued *out, const kerf_plan *plan, uint32_t rows, const kerf_run *runs, size_t run_count) {
    *out = (kerf_issued){0};
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        kerf_issued issued;
        if (!kerf_rule_issues(&issued, group->rule, rows, runs, run_count)) return false;
        out->launches += issued.launches;
        out->copies += issued.copies;
    }
    return true;
}
