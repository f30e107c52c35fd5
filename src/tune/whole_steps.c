/* Comparisons of whole steps, on the wall clock. */
#include <math.h>

#include "tune/measure.h"

enum { SHORT_PROMPT = 32, THREAD_SAMPLES = 3, MOST_PAIRS = 9 };

/* No further pair starts once a confirmation has taken this long, unless the tuned picks seem to be losing. */
#define CONFIRM_NS 1e9

static kerf_status compare_threads(kerf_workload workloads[2], kerf_picker picker, kerf_error *err) {
    kerf_device *device = workloads[0].fixture->device;
    kerf_pass passes[2];
    for (int i = 0; i < 2; i++) {
        KERF_TRY(kerf_workload_prepare(&workloads[i], err));
        KERF_TRY(kerf_pass_compile(&passes[i], &workloads[i], picker, err));
    }
    kerf_comparison comparison = {.count = 1, .wanted = THREAD_SAMPLES};
    uint32_t counts[4] = {device->threads};
    for (uint32_t quarters = 3; quarters > 0; quarters--) {
        const uint32_t count = KERF_MAX(counts[0] * quarters / 4, 1);
        if (count < counts[comparison.count - 1]) counts[comparison.count++] = count;
    }
    for (uint32_t next = 0; kerf_comparison_needs(&comparison, &next);) {
        KERF_TRY(device->ops->set_threads(device, counts[next], err));
        double ns[2];
        for (int i = 0; i < 2; i++) KERF_TRY(kerf_pass_time(&ns[i], &workloads[i], &passes[i], err));
        kerf_candidate_add(&comparison.candidates[next], sqrt(ns[0] * ns[1]));
    }
    return device->ops->set_threads(device, counts[kerf_comparison_winner(&comparison)], err);
}

kerf_status kerf_tune_threads(kerf_fixture *fixture, kerf_picker picker, kerf_error *err) {
    const uint32_t available = fixture->device->threads;
    kerf_workload workloads[] = {
        kerf_workload_pair(fixture, kerf_fixture_plan(fixture, KERF_BODY, KERF_MODE_DECODE, 1)),
        kerf_workload_pair(fixture, kerf_fixture_plan(fixture, KERF_BODY, KERF_MODE_PREFILL, SHORT_PROMPT))};
    const kerf_status status = compare_threads(workloads, picker, err);
    if (status != KERF_OK) fixture->device->ops->set_threads(fixture->device, available, NULL);
    for (int i = 0; i < 2; i++) kerf_arena_free(&workloads[i].arena);
    return status;
}

kerf_status kerf_confirm_picks(kerf_tune_gain *out, kerf_workload *w, kerf_picker estimated, kerf_picker tuned,
                               kerf_error *err) {
    kerf_pass passes[2];
    KERF_TRY(kerf_pass_compile(&passes[0], w, estimated, err));
    KERF_TRY(kerf_pass_compile(&passes[1], w, tuned, err));
    kerf_candidate sides[2] = {0};
    const kerf_plan *plan = w->plans[KERF_BODY];
    *out = (kerf_tune_gain){.mode = kerf_mode_names[plan->mode], .rows = plan->max_rows, .kept = true};
    double spent = 0;
    for (uint32_t pair = 0; pair < MOST_PAIRS && (spent < CONFIRM_NS || (!out->kept && pair < 2)); pair++) {
        for (uint32_t turn = 0; turn < 2; turn++) {
            const uint32_t side = (pair + turn) % 2;
            double ns = 0;
            KERF_TRY(kerf_pass_time(&ns, w, &passes[side], err));
            kerf_candidate_add(&sides[side], ns);
            spent += ns;
        }
        const kerf_timing before = kerf_candidate_timing(&sides[0]), after = kerf_candidate_timing(&sides[1]);
        out->estimated_ns = before.median;
        out->tuned_ns = after.median;
        out->kept = !kerf_is_faster(before, after);
    }
    return KERF_OK;
}
