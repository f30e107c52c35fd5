#include "tune/steps.h"

#include <math.h>

#include "tune/contest.h"

enum { SHORT_PROMPT = 32, THREAD_SAMPLES = 3, MOST_PAIRS = 9 };

/* No further pair starts once a confirmation has taken this long, unless the tuned picks seem to be losing. */
#define CONFIRM_NS 1e9

static kerf_status sample_threads(kerf_entrant *entrant, kerf_bout bouts[2], const kerf_pass passes[2],
                                  kerf_error *err) {
    double ns[2];
    for (int i = 0; i < 2; i++) KERF_TRY(kerf_pass_time(&ns[i], &bouts[i], &passes[i], err));
    kerf_entrant_add(entrant, sqrt(ns[0] * ns[1]));
    return KERF_OK;
}

static kerf_status compare_threads(kerf_bout bouts[2], kerf_picker picker, kerf_error *err) {
    kerf_device *device = bouts[0].rig->device;
    kerf_pass passes[2];
    for (int i = 0; i < 2; i++) {
        KERF_TRY(kerf_bout_prepare(&bouts[i], err));
        KERF_TRY(kerf_pass_compile(&passes[i], &bouts[i], picker, err));
    }
    kerf_contest contest = {.count = 1, .wanted = THREAD_SAMPLES};
    uint32_t counts[4] = {device->threads};
    for (uint32_t quarters = 3; quarters > 0; quarters--) {
        const uint32_t count = KERF_MAX(counts[0] * quarters / 4, 1);
        if (count < counts[contest.count - 1]) counts[contest.count++] = count;
    }
    for (uint32_t next = 0; kerf_contest_needs(&contest, &next);) {
        KERF_TRY(device->ops->set_threads(device, counts[next], err));
        KERF_TRY(sample_threads(&contest.entrants[next], bouts, passes, err));
    }
    return device->ops->set_threads(device, counts[kerf_contest_winner(&contest)], err);
}

kerf_status kerf_tune_threads(kerf_rig *rig, kerf_picker picker, kerf_error *err) {
    const uint32_t available = rig->device->threads;
    kerf_bout bouts[] = {kerf_bout_pair(rig, kerf_rig_plan(rig, KERF_BODY, KERF_MODE_DECODE, 1)),
                         kerf_bout_pair(rig, kerf_rig_plan(rig, KERF_BODY, KERF_MODE_PREFILL, SHORT_PROMPT))};
    const kerf_status status = compare_threads(bouts, picker, err);
    if (status != KERF_OK) rig->device->ops->set_threads(rig->device, available, NULL);
    for (int i = 0; i < 2; i++) kerf_arena_free(&bouts[i].arena);
    return status;
}

kerf_status kerf_confirm_picks(kerf_tune_gain *out, kerf_bout *bout, kerf_picker estimated, kerf_picker tuned,
                               kerf_error *err) {
    kerf_pass passes[2];
    KERF_TRY(kerf_pass_compile(&passes[0], bout, estimated, err));
    KERF_TRY(kerf_pass_compile(&passes[1], bout, tuned, err));
    kerf_entrant sides[2] = {0};
    const kerf_plan *plan = bout->plans[KERF_BODY];
    *out = (kerf_tune_gain){.mode = kerf_mode_names[plan->mode], .rows = plan->max_rows, .kept = true};
    double spent = 0;
    for (uint32_t pair = 0; pair < MOST_PAIRS && (spent < CONFIRM_NS || (!out->kept && pair < 2)); pair++) {
        for (uint32_t turn = 0; turn < 2; turn++) {
            const uint32_t side = (pair + turn) % 2;
            double ns = 0;
            KERF_TRY(kerf_pass_time(&ns, bout, &passes[side], err));
            kerf_entrant_add(&sides[side], ns);
            spent += ns;
        }
        const kerf_timing before = kerf_entrant_timing(&sides[0]), after = kerf_entrant_timing(&sides[1]);
        out->estimated_ns = before.median;
        out->tuned_ns = after.median;
        out->kept = !kerf_beats(before, after);
    }
    return KERF_OK;
}
