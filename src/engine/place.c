/* Opening an engine's devices, and giving each its part of the model. */
#include "circuit/cut.h"
#include "engine/engine.h"

static kerf_status take_part(kerf_engine *engine, kerf_shard *shard, const char *rules_path, kerf_error *err) {
    const kerf_target *target = &shard->device->target;
    kerf_graph part = engine->graph;
    if (engine->shard_count > 1)
        KERF_TRY(kerf_graph_cut(&part, &engine->arena, &engine->graph, engine->owners,
                                (uint32_t)(shard - engine->shards), err));
    KERF_TRY(kerf_graph_lower(&shard->graph, &engine->arena, &part, target->formats, err));
    if (part.section_start[KERF_EPILOGUE] < part.section_start[KERF_EPILOGUE + 1]) engine->head = shard;
    return kerf_rules_load(&shard->rules, &engine->arena, target->rule_file, rules_path, err);
}

kerf_status kerf_engine_place(kerf_engine *engine, const kerf_engine_options *options, const kerf_observer *observer,
                              kerf_error *err) {
    const kerf_device_options device_options = {options->device, options->isa, options->threads, observer,
                                                options->bundle_path};
    kerf_shard *shard = engine->shards = KERF_ARENA_NEW(&engine->arena, kerf_shard, 1);
    engine->owners = KERF_ARENA_NEW(&engine->arena, uint8_t, engine->graph.section_start[KERF_SECTION_COUNT]);
    if (!shard || !engine->owners) return kerf_fail_memory(err);
    KERF_TRY(kerf_device_open(&shard->device, &device_options, err));
    engine->shard_count = 1;
    shard->memory_bytes = shard->device->memory_bytes;
    return take_part(engine, shard, options->rules_path, err);
}
