/* Predicting a cluster's speed from its plans' picks and a link's figures. Every rank is taken to be like this one. */
#include <math.h>
#include <stdlib.h>

#include "cluster/ranks.h"
#include "engine/engine.h"

enum {
    DEFAULT_PROMPT = 2048,
    PICKED_DEPTH = 128, /* positions that attention's timings see before a step's own */
};

/* Of a link's rate, what TCP was measured to reach in bursts that go both ways at once. */
static const double two_way_share = 0.8;

typedef struct {
    kerf_forecast report;
    kerf_arena arena;
    const kerf_ranks *ranks;
    const kerf_executor *executor; /* of `ranks` */
    kerf_graph whole;              /* lowered, and not cut */
} forecaster;

/* One section of one step. */
typedef struct {
    kerf_section section;
    kerf_mode mode;
    uint32_t rows;
    double depth; /* the mean of the positions that its rows see */
} section_run;

typedef struct {
    double compute_ns[KERF_RANK_LIMIT], link_ns[KERF_RANK_LIMIT];
    uint64_t sent_bytes[KERF_RANK_LIMIT], messages[KERF_RANK_LIMIT];
} costs;

static kerf_status estimate_ns(double *out, kerf_device *device, const kerf_plan *plan, kerf_error *err) {
    const kerf_picker picker = kerf_estimating_picker(device);
    *out = 0;
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++)
        for (uint32_t k = 0; k < group->rule->kernel_count; k++) {
            kerf_launch launch = group->picks[k];
            KERF_TRY(picker.pick(picker.user, &launch, err));
            *out += launch.chosen.ns;
        }
    return KERF_OK;
}

/* Attention's time grows with the positions that it sees, and a bucket's shrinks with its rows. */
static double whole_ns(forecaster *f, const kerf_plan *plan, const section_run *s) {
    double ns = kerf_plan_ns(plan);
    for (const kerf_group *group = plan->groups; group < plan->groups + plan->group_count; group++) {
        const kerf_node *node = &plan->graph->nodes[group->nodes[0]];
        if (kerf_op_is_matmul(node->op) && group->rule->kernel_count)
            f->report.measured &= group->picks->chosen.measured;
        if (!kerf_op_is(node->op, KERF_CLASS_ATTENTION)) continue;
        const double window = node->params.window > 0 ? (double)node->params.window : INFINITY;
        const double timed_rows = group->picks->measured_rows ? group->picks->measured_rows : plan->max_rows;
        ns += group->picks->chosen.ns * (fmin(s->depth, window) / fmin(PICKED_DEPTH + timed_rows / 2, window) - 1);
    }
    return ns * s->rows / plan->max_rows;
}

/* A tuning times the whole model's shapes, so the estimates for a rank's are scaled as the whole's prove to be. */
static kerf_status add_compute(costs *out, forecaster *f, const section_run *s, kerf_error *err) {
    const kerf_shard *head = f->executor->head;
    const kerf_plan *bucket = &kerf_shard_plan_for(head, s->section, s->mode, s->rows)->plan;
    kerf_planner planner = head->planner;
    planner.graph = &f->whole;
    kerf_plan plan;
    kerf_arena arena = {0};
    double estimate = 0, scale = 0;
    kerf_status status =
        kerf_plan_build(&plan, &arena, &planner, s->section, s->mode, bucket->min_rows, bucket->max_rows, err);
    if (status == KERF_OK) status = estimate_ns(&estimate, head->device, &plan, err);
    if (status == KERF_OK && estimate > 0) scale = whole_ns(f, &plan, s) / estimate;
    kerf_arena_free(&arena);
    for (uint32_t rank = 0; rank < f->executor->shard_count && status == KERF_OK; rank++) {
        const kerf_shard *shard = &f->executor->shards[rank];
        status =
            estimate_ns(&estimate, shard->device, &kerf_shard_plan_for(shard, s->section, s->mode, s->rows)->plan, err);
        out->compute_ns[rank] += estimate * scale;
    }
    return status;
}

static double message_ns(const forecaster *f, double bytes) {
    return 1e9 * (f->report.latency + bytes / f->report.bandwidth);
}

/* A gather takes as long as the rank that sends or receives the most. A token's row is as likely as any to be a rank's.
 */
static void add_gather(costs *out, const forecaster *f, const kerf_node *node, uint32_t rows) {
    const kerf_ranks *ranks = f->ranks;
    const kerf_shard_spec *spec = &ranks->specs[node->params.transfer];
    const double whole = (double)rows * node->width * sizeof(float);
    double most = 0;
    for (uint32_t rank = 0; rank < ranks->split.count; rank++) {
        const double own = whole * kerf_shard_spec_size(spec, kerf_split_shares(&ranks->split), rank) / spec->width;
        const uint32_t readers = own == 0 ? 0 : spec->to_first ? rank > 0 : ranks->split.count - 1;
        out->sent_bytes[rank] += (uint64_t)(own * readers);
        out->messages[rank] += readers;
        most = fmax(most, fmax(own * readers, spec->to_first && rank > 0 ? 0 : whole - own));
    }
    if (!spec->to_first) most /= two_way_share;
    for (uint32_t rank = 0; rank < ranks->split.count && most > 0; rank++) out->link_ns[rank] += message_ns(f, most);
}

static void add_transfers(costs *out, const forecaster *f, const section_run *s) {
    for (uint32_t rank = 0; rank < f->executor->shard_count; rank++) {
        const kerf_graph *graph = &f->executor->shards[rank].graph;
        for (uint32_t i = graph->section_start[s->section]; i < graph->section_start[s->section + 1]; i++) {
            const kerf_node *node = &graph->nodes[i];
            if (node->op == KERF_OP_ALL_GATHER && rank == 0) add_gather(out, f, node, s->rows);
            if (node->op != KERF_OP_RECEIVE) continue;
            const size_t from = node->params.peer, bytes = s->rows * kerf_wire_stride(node->width);
            out->sent_bytes[from] += bytes;
            out->messages[from]++;
            out->link_ns[from] += message_ns(f, (double)bytes);
        }
    }
}

static kerf_status add_section(costs *out, forecaster *f, section_run s, kerf_error *err) {
    add_transfers(out, f, &s);
    return add_compute(out, f, &s, err);
}

/* The time from a step's start to its end. Layers follow each other, and shares of rows run side by side. */
static double latency_ns(const costs *c, const kerf_split *split) {
    double ns = 0;
    for (uint32_t rank = 0; rank < split->count; rank++) {
        const double own = c->compute_ns[rank] + c->link_ns[rank];
        ns = split->by_rows ? fmax(ns, own) : ns + own;
    }
    return ns;
}

/* The time between the ends of two microbatches. A microbatch travels while the next is computed. */
static double interval_ns(const costs *c, const kerf_split *split) {
    double ns = split->by_rows ? latency_ns(c, split) : 0;
    for (uint32_t rank = 0; rank < split->count; rank++) ns = fmax(ns, fmax(c->compute_ns[rank], c->link_ns[rank]));
    return ns;
}

static kerf_status predict_prompt(forecaster *f, kerf_error *err) {
    const kerf_split *split = &f->ranks->split;
    const uint32_t prompt = f->report.prompt,
                   rows = kerf_split_microbatch_rows(split, KERF_MIN(prompt, f->executor->options.chunk));
    costs microbatch = {0}, end = {0};
    KERF_TRY(add_section(&microbatch, f, (section_run){KERF_BODY, KERF_MODE_PREFILL, rows, prompt / 2.0}, err));
    KERF_TRY(add_section(&end, f, (section_run){KERF_EPILOGUE, KERF_MODE_PREFILL, 1, 0}, err));
    const double ns = latency_ns(&microbatch, split) + ((double)prompt / rows - 1) * interval_ns(&microbatch, split) +
                      latency_ns(&end, split);
    f->report.prefill_tok_s = 1e9 * prompt / ns;
    return KERF_OK;
}

static kerf_rank_forecast describe_rank(const kerf_ranks *ranks, uint32_t rank, const costs *token) {
    const kerf_executor *executor = &ranks->executor;
    const kerf_split *split = &ranks->split;
    const kerf_shard *shard = &executor->shards[rank];
    return (kerf_rank_forecast){
        .first_layer = split->by_rows ? 0 : split->starts[rank],
        .layers = split->by_rows ? executor->graph.layers : kerf_split_size(split, rank),
        .share = (double)kerf_split_size(split, rank) / split->starts[split->count],
        .weight_bytes = shard->weight_bytes,
        .scratch_bytes = shard->scratch_bytes,
        .kv_bytes = shard->share.kv_bytes - kerf_device_slot_bytes(shard->device, &shard->graph),
        .memory_bytes = shard->memory_bytes,
        .sent_bytes = token->sent_bytes[rank],
        .messages = token->messages[rank],
        .decode_ns = token->compute_ns[rank],
    };
}

static kerf_status predict(forecaster *f, kerf_error *err) {
    const kerf_executor *executor = f->executor;
    KERF_TRY(kerf_graph_lower(&f->whole, &f->arena, &executor->graph, &executor->head->device->target.arithmetic, err));
    costs token = {0};
    for (kerf_section section = KERF_BODY; section <= KERF_EPILOGUE; section++)
        KERF_TRY(add_section(&token, f, (section_run){section, KERF_MODE_DECODE, 1, PICKED_DEPTH}, err));
    f->report.decode_tok_s = 1e9 / latency_ns(&token, &f->ranks->split);
    kerf_rank_forecast *items = KERF_ARENA_NEW(&f->arena, kerf_rank_forecast, executor->shard_count);
    const kerf_rank_forecast **list = KERF_ARENA_NEW(&f->arena, const kerf_rank_forecast *, executor->shard_count);
    if (!items || !list) return kerf_fail_memory(err);
    for (uint32_t rank = 0; rank < executor->shard_count; rank++) {
        items[rank] = describe_rank(f->ranks, rank, &token);
        list[rank] = &items[rank];
    }
    f->report.ranks = list;
    return predict_prompt(f, err);
}

kerf_status kerf_forecast_ranks(kerf_forecast **out, const kerf_engine *engine, const kerf_forecast_options *given,
                                kerf_error *err) {
    *out = NULL;
    kerf_forecast_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_forecast_options", err));
    const kerf_ranks *ranks = (kerf_ranks *)engine->executor;
    if (!engine->executor->split || ranks->cluster)
        return kerf_fail(err, KERF_E_ARGUMENT, "a forecast needs an engine that was opened with `ranks`");
    if (!(options.bandwidth >= 0 && options.latency >= 0 && isfinite(options.bandwidth + options.latency)))
        return kerf_fail(err, KERF_E_ARGUMENT, "a link's bandwidth and latency must be finite, and not negative");
    forecaster *f = calloc(1, sizeof *f);
    if (!f) return kerf_fail_memory(err);
    f->ranks = ranks;
    f->executor = engine->executor;
    f->report = (kerf_forecast){
        .rank_count = f->executor->shard_count,
        .prompt = options.prompt ? options.prompt : KERF_MIN(DEFAULT_PROMPT, f->executor->graph.max_context),
        .bandwidth = options.bandwidth > 0 ? options.bandwidth : 10e9 / 8,
        .latency = options.latency > 0 ? options.latency : 50e-6,
        .measured = true,
    };
    const kerf_status status = predict(f, err);
    if (status == KERF_OK)
        *out = &f->report;
    else
        kerf_forecast_free(&f->report);
    return status;
}

void kerf_forecast_free(kerf_forecast *forecast) {
    if (forecast) kerf_arena_free(&((forecaster *)forecast)->arena);
    free(forecast);
}
