/* The draft head's graphs, plans and programs. */
#include "engine/mtp.h"

static kerf_status join(kerf_graph *graph, kerf_engine *engine, kerf_error *err) {
    const kerf_graph built = *graph;
    KERF_TRY(kerf_graph_lower(graph, &engine->arena, &built, engine->head->device->target.formats, err));
    return kerf_graph_join(graph, &engine->head->graph, &engine->arena, err);
}

/* Of any step. */
static uint32_t most_rows(const kerf_engine *engine) {
    return KERF_MAX(kerf_engine_most_rows(engine, KERF_MODE_PREFILL),
                    kerf_engine_most_rows(engine, KERF_MODE_VERIFY_BATCH));
}

kerf_status kerf_mtp_open(kerf_engine *engine, const kerf_engine_options *options, kerf_error *err) {
    kerf_arena *arena = &engine->arena;
    kerf_mtp *mtp = engine->drafts.mtp = KERF_ARENA_NEW(arena, kerf_mtp, 1);
    if (!mtp) return kerf_fail_memory(err);
    const kerf_graph_options graph_options = {options->circuit_path, options->quant, .context = options->context};
    KERF_TRY(
        kerf_draft_head_build(&mtp->graphs, arena, engine->model->checkpoint, &engine->graph, &graph_options, err));
    mtp->stride = kerf_wire_stride(mtp->graphs.head.nodes[0].width);
    KERF_TRY(join(&mtp->graphs.handover, engine, err));
    KERF_TRY(join(&mtp->graphs.head, engine, err));
    mtp->hidden = kerf_arena_alloc(arena, most_rows(engine), mtp->stride);
    mtp->spans = KERF_ARENA_NEW(arena, kerf_span, engine->options.max_sequences);
    mtp->tokens = KERF_ARENA_NEW(arena, int32_t, most_rows(engine));
    mtp->gather = KERF_ARENA_NEW(arena, uint32_t, most_rows(engine));
    return mtp->hidden && mtp->spans && mtp->tokens && mtp->gather ? KERF_OK : kerf_fail_memory(err);
}

void kerf_mtp_close(kerf_mtp *mtp) {
    if (!mtp) return;
    kerf_plan_set_free(&mtp->handover);
    kerf_plan_set_free(&mtp->head);
}

kerf_status kerf_mtp_plan(kerf_engine *engine, kerf_error *err) {
    kerf_mtp *mtp = engine->drafts.mtp;
    kerf_shard *shard = engine->head;
    const uint32_t sequences = engine->options.max_sequences;
    kerf_mtp_close(mtp);
    kerf_dispatcher lenient = shard->dispatcher;
    lenient.strict = false; /* tuning times the model's launches alone */
    kerf_planner planner = shard->planner;
    planner.picker = kerf_dispatch_picker(&lenient);
    planner.graph = &mtp->graphs.handover;
    KERF_TRY(kerf_plan_set_add(&mtp->handover, &planner, KERF_EPILOGUE, KERF_MODE_DRAFT, most_rows(engine), err));
    planner.graph = &mtp->graphs.head;
    KERF_TRY(kerf_plan_set_add(&mtp->head, &planner, KERF_BODY, KERF_MODE_PREFILL, most_rows(engine), err));
    KERF_TRY(kerf_plan_set_add(&mtp->head, &planner, KERF_BODY, KERF_MODE_DRAFT, sequences, err));
    KERF_TRY(kerf_plan_set_add(&mtp->head, &planner, KERF_EPILOGUE, KERF_MODE_DRAFT,
                               KERF_MIN(sequences, KERF_LOGIT_ROWS), err));
    for (kerf_section s = 0; s < KERF_SECTION_COUNT; s++) {
        const size_t own = KERF_MAX(mtp->handover.arena_bytes[s], mtp->head.arena_bytes[s]);
        shard->plans.arena_bytes[s] = KERF_MAX(shard->plans.arena_bytes[s], own);
    }
    return KERF_OK;
}

kerf_status kerf_mtp_compile(kerf_engine *engine, const kerf_observer *observer, kerf_error *err) {
    KERF_TRY(kerf_plan_set_compile(&engine->drafts.mtp->handover, engine->head->device, observer, err));
    return kerf_plan_set_compile(&engine->drafts.mtp->head, engine->head->device, observer, err);
}

uint64_t kerf_mtp_round_bytes(const kerf_mtp *mtp) {
    uint64_t bytes = 0;
    for (kerf_section section = 0; section < KERF_SECTION_COUNT; section++) {
        const kerf_plan *plan = &kerf_plan_set_find(&mtp->head, section, KERF_MODE_DRAFT, 1)->plan;
        for (uint32_t g = 0; g < plan->group_count; g++) bytes += plan->groups[g].bytes;
    }
    return bytes;
}
