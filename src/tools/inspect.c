#include "tools/inspect.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_BATCH_ROWS = 8 };

static const char *const numerics_names[] = {
    [KERF_NUMERICS_REFERENCE] = "reference",
    [KERF_NUMERICS_BIT_IDENTICAL] = "bit_identical",
    [KERF_NUMERICS_DIFFERS] = "differs",
};

typedef struct {
    kerf_plan_report report;
    kerf_arena arena;
    const kerf_plan_group **groups;
    uint32_t *group_of[KERF_SHARD_LIMIT]; /* by node */
    uint32_t last_send;                   /* its group */
    kerf_runs runs;
} plan_owner;

kerf_status kerf_measure_peaks(double *bandwidth, double *flops, kerf_engine *engine, kerf_error *err) {
    return engine->executor->head->device->ops->peaks(engine->executor->head->device, bandwidth, flops, err);
}

const char *kerf_group_label(kerf_arena *arena, const kerf_graph *graph, const kerf_group *group) {
    const char *label = "";
    for (uint32_t i = 0; label && i < group->node_count; i++) {
        const kerf_node *node = &graph->nodes[group->nodes[i]];
        const bool was_added = node->op == KERF_OP_QUANTIZE || !*node->id;
        label = kerf_arena_printf(arena, "%s%s%s", label, i ? " " : "", was_added ? kerf_ops[node->op].name : node->id);
    }
    return label;
}

const char *kerf_kernel_label(kerf_arena *arena, const kerf_choice *choice) {
    return kerf_arena_printf(arena, "%s/%s", choice->pick.kernel_source, choice->kernel);
}

static const kerf_plan_choice *describe_choice(kerf_arena *arena, const kerf_choice *choice) {
    kerf_plan_choice *out = KERF_ARENA_NEW(arena, kerf_plan_choice, 1);
    const char *label = kerf_kernel_label(arena, choice);
    if (!out || !label) return NULL;
    *out = (kerf_plan_choice){label, choice->pick, choice->ns, choice->measured};
    return out;
}

static const kerf_plan_launch *describe_launch(kerf_arena *arena, const kerf_launch *launch) {
    kerf_plan_launch *out = KERF_ARENA_NEW(arena, kerf_plan_launch, 1);
    if (!out) return NULL;
    *out = (kerf_plan_launch){
        .op = launch->problem.op,
        .dtype = kerf_dtypes[launch->problem.dtype].name,
        .rows = launch->problem.rows,
        .n = launch->problem.n,
        .k = launch->problem.k,
        .experts = launch->problem.experts,
        .top_k = launch->problem.top_k,
        .kv_heads = launch->problem.kv_heads,
        .chosen = describe_choice(arena, &launch->chosen),
        .runner_up = launch->runner_up.kernel ? describe_choice(arena, &launch->runner_up) : NULL,
    };
    return out->chosen && (out->runner_up || !launch->runner_up.kernel) ? out : NULL;
}

static void add_input(uint32_t *inputs, uint32_t *count, uint32_t input, uint32_t self) {
    for (uint32_t i = 0; i < *count; i++)
        if (inputs[i] == input) return;
    if (input != self) inputs[(*count)++] = input;
}

static uint32_t find_inputs(uint32_t *inputs, plan_owner *owner, uint32_t shard, const kerf_graph *graph,
                            const kerf_group *group) {
    const uint32_t self = owner->report.group_count;
    uint32_t count = 0, *group_of = owner->group_of[shard];
    for (uint32_t i = 0; i < group->node_count; i++) {
        const kerf_node *node = &graph->nodes[group->nodes[i]];
        group_of[group->nodes[i]] = self;
        if (node->op == KERF_OP_GATHER || node->op == KERF_OP_POOL)
            add_input(inputs, &count, group_of[graph->section_start[KERF_EPILOGUE] - 1], self);
        if (node->op == KERF_OP_SEND) owner->last_send = self;
        if (node->op == KERF_OP_RECEIVE) add_input(inputs, &count, owner->last_send, self);
        for (uint32_t j = 0; j < kerf_node_value_count(node); j++)
            add_input(inputs, &count, group_of[node->inputs[j]], self);
    }
    return count;
}

static const uint32_t *find_selectors(plan_owner *owner, const kerf_rule *rule) {
    uint32_t *taken = KERF_ARENA_NEW(&owner->arena, uint32_t, owner->runs.count);
    for (uint32_t i = 0; taken && i < owner->runs.count; i++)
        taken[i] = (uint32_t)(kerf_rule_select(rule, owner->runs.items[i]) - rule->selectors) + 1;
    return taken;
}

static kerf_status add_group(plan_owner *owner, uint32_t shard, const kerf_graph *graph, const kerf_group *group,
                             kerf_error *err) {
    kerf_arena *arena = &owner->arena;
    const kerf_rule *rule = group->rule;
    kerf_plan_group *out = KERF_ARENA_NEW(arena, kerf_plan_group, 1);
    uint32_t *inputs = KERF_ARENA_NEW(arena, uint32_t, (size_t)group->node_count *KERF_NODE_INPUTS);
    const kerf_plan_launch **picks = KERF_ARENA_NEW(arena, const kerf_plan_launch *, rule->kernel_count + 1);
    const char *label = kerf_group_label(arena, graph, group);
    if (!out || !inputs || !picks || !label) return kerf_fail_memory(err);
    *out = (kerf_plan_group){
        .rule = rule->id,
        .file = rule->file,
        .line = rule->line,
        .numerics = numerics_names[rule->numerics],
        .layer = graph->nodes[group->nodes[group->node_count - 1]].layer,
        .nodes = label,
        .inputs = inputs,
        .input_count = find_inputs(inputs, owner, shard, graph, group),
        .picks = picks,
        .pick_count = rule->kernel_count,
        .launches = group->launches,
        .copies = group->copies,
        .bytes = group->bytes,
        .flops = group->flops,
        .share = shard,
    };
    if (rule->repeat.kind == KERF_REPEAT_PER_RUN && owner->runs.count) {
        out->selectors = find_selectors(owner, rule);
        if (!out->selectors) return kerf_fail_memory(err);
    }
    for (uint32_t i = 0; i < rule->kernel_count; i++) {
        picks[i] = describe_launch(arena, &group->picks[i]);
        if (!picks[i]) return kerf_fail_memory(err);
        out->ns += group->picks[i].chosen.ns;
    }
    owner->groups[owner->report.group_count++] = out;
    return KERF_OK;
}

/* Adds the groups that the stage has passed since the last call. */
static kerf_status catch_up(uint32_t *added, plan_owner *owner, uint32_t shard, const kerf_pipeline_stage *stage,
                            kerf_error *err) {
    for (; *added < stage->next; ++*added)
        KERF_TRY(add_group(owner, shard, stage->plan->graph, &stage->plan->groups[*added], err));
    return KERF_OK;
}

/* One section's plans, a shard each, with their groups in the order of the transfers. */
static kerf_status describe_section(plan_owner *owner, const kerf_plan *plans, uint32_t count, kerf_error *err) {
    kerf_plan_report *report = &owner->report;
    kerf_pipeline_stage stages[KERF_SHARD_LIMIT];
    uint32_t added[KERF_SHARD_LIMIT] = {0};
    for (uint32_t i = 0; i < count; i++) {
        stages[i] = (kerf_pipeline_stage){.plan = &plans[i]};
        kerf_pipeline_advance(&stages[i]);
        report->launches += plans[i].launches;
        report->copies += plans[i].copies;
        report->arena_bytes += plans[i].arena_bytes;
        report->digest = kerf_mix64(report->digest) ^ plans[i].digest;
    }
    for (kerf_pipeline_stage *stage = kerf_pipeline_next(stages, count); stage;
         stage = kerf_pipeline_next(stages, count)) {
        stage->next++;
        kerf_pipeline_advance(stage);
        KERF_TRY(catch_up(&added[stage - stages], owner, (uint32_t)(stage - stages), stage, err));
    }
    for (uint32_t i = 0; i < count; i++) KERF_TRY(catch_up(&added[i], owner, i, &stages[i], err));
    return KERF_OK;
}

static kerf_status make_room(plan_owner *owner, const kerf_executor *executor, kerf_error *err) {
    size_t total = 0;
    for (uint32_t i = 0; i < executor->shard_count; i++) {
        const size_t nodes = kerf_graph_node_count(&executor->shards[i].graph);
        owner->group_of[i] = KERF_ARENA_NEW(&owner->arena, uint32_t, nodes);
        if (!owner->group_of[i]) return kerf_fail_memory(err);
        total += nodes;
    }
    owner->report.groups = owner->groups = KERF_ARENA_NEW(&owner->arena, const kerf_plan_group *, total);
    return owner->groups ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status find_mode(kerf_mode *out, const kerf_engine *engine, const kerf_plan_options *options,
                             kerf_error *err) {
    *out = options->rows > 1 || engine->encoder ? KERF_MODE_PREFILL : KERF_MODE_DECODE;
    if (options->runs) *out = KERF_MODE_VERIFY_BATCH;
    if (!options->mode) return KERF_OK;
    for (*out = 0; *out < KERF_MODE_COUNT; ++*out)
        if (strcmp(options->mode, kerf_mode_names[*out]) == 0) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "no mode is called '%s'", options->mode);
}

static uint32_t default_rows(const kerf_executor *executor, kerf_mode mode) {
    if (mode == KERF_MODE_DECODE || mode == KERF_MODE_DRAFT) return 1;
    return mode == KERF_MODE_PREFILL ? executor->options.chunk
                                     : KERF_MIN(DEFAULT_BATCH_ROWS, kerf_executor_most_rows(executor, mode));
}

static kerf_status find_rows(uint32_t *out, plan_owner *owner, const kerf_executor *executor, kerf_mode mode,
                             const kerf_plan_options *options, kerf_error *err) {
    if (options->runs) {
        if (mode != KERF_MODE_VERIFY_BATCH || options->rows)
            return kerf_fail(err, KERF_E_ARGUMENT, "runs are for the mode verify_batch, and take the place of rows");
        KERF_TRY(kerf_runs_parse(&owner->runs, &owner->arena, options->runs, err));
        *out = owner->runs.rows;
        return KERF_OK;
    }
    *out = options->rows ? options->rows : default_rows(executor, mode);
    if (*out <= kerf_executor_most_rows(executor, mode)) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "this engine runs no %s step of %u rows", kerf_mode_names[mode], *out);
}

/* As in a running engine, one run without a selector rules out every rule whose selectors have gaps. */
static kerf_status take_runs(kerf_planner *planner, plan_owner *owner, kerf_section section, kerf_error *err) {
    const kerf_runs *runs = &owner->runs;
    kerf_plan first;
    kerf_issued issued;
    KERF_TRY(
        kerf_plan_build(&first, &owner->arena, planner, section, KERF_MODE_VERIFY_BATCH, runs->rows, runs->rows, err));
    if (!kerf_plan_issues(&issued, &first, runs->rows, runs->items, runs->count))
        planner->admits = kerf_rule_covers_all_runs;
    planner->runs = runs->items;
    planner->run_count = runs->count;
    return KERF_OK;
}

/* A step with runs, or in a mode of drafts that the engine does not use, is planned here. */
static kerf_status find_plan(kerf_plan *out, plan_owner *owner, const kerf_executor *executor, const kerf_shard *shard,
                             kerf_section section, kerf_mode mode, uint32_t rows, kerf_error *err) {
    const kerf_compiled *ready = owner->runs.count ? NULL : kerf_shard_plan_for(shard, section, mode, rows);
    const kerf_streamed_range *range = section == KERF_BODY ? kerf_executor_streamed_range(executor, mode, rows) : NULL;
    if (range) ready = kerf_plan_set_find(kerf_executor_plans_in(executor, shard, range), section, mode, rows);
    if (ready) {
        *out = ready->plan;
        return KERF_OK;
    }
    kerf_planner planner = shard->planner;
    uint32_t min_rows = rows, max_rows = rows;
    if (owner->runs.count)
        KERF_TRY(take_runs(&planner, owner, section, err));
    else
        kerf_plan_bucket(&min_rows, &max_rows, planner.rules, rows, kerf_executor_most_rows(executor, mode));
    return kerf_plan_build(out, &owner->arena, &planner, section, mode, min_rows, max_rows, err);
}

static kerf_status inspect(plan_owner *owner, const kerf_engine *engine, const kerf_plan_options *options,
                           kerf_error *err) {
    const kerf_executor *executor = engine->executor;
    kerf_mode mode;
    uint32_t rows = 0;
    KERF_TRY(find_mode(&mode, engine, options, err));
    KERF_TRY(find_rows(&rows, owner, executor, mode, options, err));
    const uint32_t logit_rows = mode == KERF_MODE_PREFILL ? 1 : KERF_MIN(rows, executor->logit_rows);
    owner->report = (kerf_plan_report){
        .mode = kerf_mode_names[mode],
        .rows = rows,
        .defaulted = executor->graph.defaulted,
        .defaulted_count = executor->graph.defaulted_count,
        .runs = owner->runs.names,
        .run_count = owner->runs.count,
    };
    KERF_TRY(make_room(owner, executor, err));
    const kerf_drafter *drafter = engine->speculation.drafter;
    const kerf_guest *head = mode == KERF_MODE_DRAFT && drafter ? drafter->guest : NULL;
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) {
        const uint32_t section_rows = section == KERF_BODY ? rows : logit_rows;
        kerf_plan plans[KERF_SHARD_LIMIT] = {0}, *first = &plans[head ? executor->head - executor->shards : 0];
        if (head) *first = kerf_plan_set_find(&head->plans, section, mode, section_rows)->plan;
        for (uint32_t i = 0; !head && i < executor->shard_count; i++)
            KERF_TRY(find_plan(&plans[i], owner, executor, &executor->shards[i], section, mode, section_rows, err));
        if (section == KERF_BODY) owner->report.min_rows = first->min_rows, owner->report.max_rows = first->max_rows;
        KERF_TRY(describe_section(owner, plans, executor->shard_count, err));
        if (head) owner->last_send = owner->report.group_count - 1; /* its epilogue receives what its body gave */
    }
    return KERF_OK;
}

kerf_status kerf_inspect_plan(kerf_plan_report **out, const kerf_engine *engine, const kerf_plan_options *given,
                              kerf_error *err) {
    *out = NULL;
    kerf_plan_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_plan_options", err));
    plan_owner *owner = calloc(1, sizeof *owner);
    if (!owner) return kerf_fail_memory(err);
    const kerf_status status = inspect(owner, engine, &options, err);
    if (status == KERF_OK)
        *out = &owner->report;
    else
        kerf_plan_report_free(&owner->report);
    return status;
}

void kerf_plan_report_free(kerf_plan_report *report) {
    if (report) kerf_arena_free(&((plan_owner *)report)->arena);
    free(report);
}
