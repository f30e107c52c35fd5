#include "kv/saved_states.h"

enum {
    /* A template may write the last tokens of a prompt otherwise in the next turn, as when it drops "<think>". */
    REWRITTEN_TOKENS = 8,
    LEAST_STRIDE = 8,
    LEAST_FORK_GAIN = 2, /* pages; fewer are not worth a slot and a step */
    /* A conversation keeps its mark and its latest. These are for two that take turns, beside the running ones. */
    SPARE_SAVED_STATES = 4,
};

uint32_t kerf_saved_states_stride(uint64_t slot_bytes, uint64_t page_bytes) {
    return (uint32_t)KERF_MIN(KERF_MAX(slot_bytes / page_bytes, LEAST_STRIDE), KERF_CONTEXT_LIMIT);
}

uint32_t kerf_saved_states_limit(uint32_t sequences, uint32_t pages, uint32_t stride) {
    return SPARE_SAVED_STATES + 2 * sequences + pages / stride;
}

uint32_t kerf_saved_states_mark(const kerf_kv *kv, uint32_t prompt_count) {
    const uint32_t tail = kerf_kv_saves_states(kv) ? REWRITTEN_TOKENS : 1;
    return (prompt_count - KERF_MIN(tail, prompt_count)) / kv->page_positions;
}

void kerf_saved_states_start(kerf_sequence *s, kerf_kv *kv) {
    s->fork = s->latest = 0;
    s->saved = s->end;
    if (!kerf_kv_saves_states(kv)) return;
    if (s->end > 0) kerf_slots_resume(&s->state, &kv->slots, kerf_sequence_key(s, kv, s->end - 1));
    if (s->matched >= s->end + LEAST_FORK_GAIN) s->fork = s->matched;
}

static bool ends_stride(const kerf_sequence *s, const kerf_kv *kv, uint32_t place) {
    return place >= s->saved + kv->stride && place < s->mark;
}

uint32_t kerf_saved_states_cut(const kerf_sequence *s, const kerf_kv *kv, uint32_t rows) {
    if (!kerf_kv_saves_states(kv)) return rows;
    const uint32_t last = (s->computed + rows) / kv->page_positions;
    for (uint32_t place = s->computed / kv->page_positions + 1; place <= last; place++)
        if (place == s->mark || place == s->fork || (place == last && ends_stride(s, kv, place)))
            return place * kv->page_positions - s->computed;
    return rows;
}

static void forget(kerf_sequence *s, kerf_kv *kv, uint32_t place) {
    const uint32_t slot = kerf_page_pool_find(&kv->slots.pool, kerf_sequence_key(s, kv, place - 1));
    if (slot != KERF_NO_PAGE) kerf_page_pool_forget(&kv->slots.pool, slot);
}

void kerf_saved_states_pass(kerf_sequence *s, kerf_kv *kv, uint32_t rows) {
    const uint32_t place = (s->computed + rows) / kv->page_positions, end = place * kv->page_positions;
    if (!kerf_kv_saves_states(kv) || end <= s->computed) return;
    const bool lasts = place == s->mark || place == s->fork || ends_stride(s, kv, place);
    if (lasts) s->saved = place;
    if (!kerf_slots_publish(&s->state, &kv->slots, end - s->computed, kerf_sequence_key(s, kv, place - 1))) return;
    if (s->latest) forget(s, kv, s->latest);
    s->latest = lasts ? 0 : place;
    kerf_page_pool_evict_down_to(&kv->slots.pool,
                                 kerf_saved_states_limit(kv->sequences, kv->pools[0].touched, kv->stride));
}
