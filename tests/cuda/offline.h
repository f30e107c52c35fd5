/* Planning for a kind of card that need not be here. */
#ifndef KERF_TESTS_CUDA_OFFLINE_H
#define KERF_TESTS_CUDA_OFFLINE_H

#include <stdio.h>

#include "cuda/picker.h"
#include "device/cuda/cuda.h"
#include "support/test.h"

static const char *const fingerprints[] = {"cuda_sm80", "cuda_sm89", "cuda_sm90a", "cuda_sm120"};

typedef struct {
    kerf_device *device;
    kerf_arena lasting, arena; /* the second holds the model in hand */
    kerf_rules rules;
    kerf_checkpoint *checkpoint;
    kerf_graph graph;
} offline;

static inline offline offline_open(const char *fingerprint) {
    offline o = {0};
    assert_ok(kerf_device_open(&o.device, &(kerf_device_options){.name = fingerprint}, &err));
    assert_ok(kerf_rules_load(&o.rules, &o.lasting, o.device->target.arithmetic.rule_file, NULL, &err));
    return o;
}

static inline void offline_forget(offline *o) {
    kerf_checkpoint_free(o->checkpoint);
    kerf_arena_free(&o->arena);
}

static inline void offline_close(offline *o) {
    offline_forget(o);
    kerf_arena_free(&o->lasting);
    o->device->ops->close(o->device);
}

static inline void offline_read(offline *o, const char *config, const char *quant) {
    offline_forget(o);
    kerf_graph graph;
    assert_ok(kerf_checkpoint_open(&o->checkpoint, test_write_text("bare/config.json", config), &err));
    assert_ok(kerf_graph_build(&graph, &o->arena, o->checkpoint, &(kerf_graph_options){.quant = quant}, &err));
    assert_ok(kerf_graph_lower(&o->graph, &o->arena, &graph, &o->device->target.arithmetic, &err));
}

/* The device remembers the kernels that this needs. */
static inline const kerf_plan *offline_bind(offline *o, kerf_section section, kerf_mode mode, uint32_t rows, bool fused,
                                            const char *kernel) {
    const kerf_planner planner = {&o->graph,
                                  &o->rules,
                                  &o->device->target,
                                  .policy = {((kerf_gpu *)o->device)->kv_type, !fused, NULL},
                                  .picker = {prefer, &(preference){o->device, kernel}},
                                  .runs = &(kerf_run){.k = 1, .n = rows},
                                  .run_count = mode == KERF_MODE_VERIFY_BATCH};
    kerf_plan *plan = KERF_ARENA_NEW(&o->arena, kerf_plan, 1);
    kerf_program *program = NULL;
    require(plan, "out of memory");
    assert_ok(kerf_plan_build(plan, &o->arena, &planner, section, mode, rows, rows, &err));
    assert_ok(o->device->ops->compile(o->device, &program, &o->arena, plan, &err));
    return plan;
}

#endif
