#include "kv/slots.h"

#include <stdlib.h>

bool kerf_slots_init(kerf_slots *slots, uint32_t count) {
    *slots = (kerf_slots){0};
    if (count == 0) return true;
    slots->replays = malloc(count);
    return slots->replays && kerf_page_pool_init(&slots->pool, count, count);
}

void kerf_slots_free(kerf_slots *slots) {
    kerf_page_pool_free(&slots->pool);
    free(slots->replays);
}

void kerf_slots_resume(kerf_held_slots *h, kerf_slots *slots, const kerf_page_key *key) {
    const uint32_t slot = kerf_page_pool_find(&slots->pool, key);
    kerf_page_pool_hold(&slots->pool, slot);
    h->now = (kerf_state_ref){slot, slots->replays[slot]};
}

/* With no slot to spare, a saved state that only this sequence holds is given up, so the oldest can always go on. */
bool kerf_slots_claim(kerf_held_slots *h, kerf_slots *slots, uint32_t rows) {
    kerf_page_pool *pool = &slots->pool;
    if (pool->count == 0) return true;
    const uint32_t slot = h->now.slot;
    const bool has_spare = kerf_page_pool_available(pool) > 0;
    if (slot != KERF_NO_PAGE && kerf_page_pool_holders(pool, slot) == 1 &&
        !(has_spare && kerf_page_pool_has_key(pool, slot))) {
        kerf_page_pool_forget(pool, slot);
        kerf_page_pool_hold(pool, slot);
        h->target = slot;
    } else if (has_spare) {
        h->target = kerf_page_pool_take(pool);
    } else {
        return false;
    }
    h->rows = rows;
    return true;
}

uint32_t kerf_slots_add_drafts(kerf_held_slots *h, kerf_slots *slots, uint32_t drafts) {
    if (drafts > kerf_page_pool_available(&slots->pool)) drafts = KERF_MIN(drafts, KERF_CARRY_ROWS);
    h->rows = 1 + drafts;
    h->carried = kerf_is_carried(h->rows);
    while (!h->carried && h->trail_count < drafts) h->trail[h->trail_count++] = kerf_page_pool_take(&slots->pool);
    return drafts;
}

bool kerf_slots_extend(kerf_held_slots *h, kerf_slots *slots) {
    if (slots->pool.count == 0) return true;
    if (kerf_page_pool_available(&slots->pool) == 0) return false;
    h->trail[h->trail_count++] = kerf_page_pool_take(&slots->pool);
    return true;
}

/* Its slot is KERF_NO_PAGE if the step went past that row and kept no way back. */
static kerf_state_ref state_after(const kerf_held_slots *h, uint32_t rows) {
    if (rows == 0) return h->now;
    if (rows <= h->trail_count) return (kerf_state_ref){h->trail[rows - 1], 0};
    if (h->carried) return (kerf_state_ref){h->target, rows - 1};
    return (kerf_state_ref){rows == h->rows ? h->target : KERF_NO_PAGE, 0};
}

kerf_span_slots kerf_slots_of_span(const kerf_held_slots *h) {
    if (h->target != KERF_NO_PAGE)
        return (kerf_span_slots){h->now.slot == KERF_NO_PAGE ? h->target : h->now.slot, h->now.replay, h->target,
                                 h->carried, h->trail_count ? h->trail : NULL};
    if (h->trail_count == 0) return (kerf_span_slots){0};
    const kerf_state_ref before = state_after(h, h->trail_count - 1);
    return (kerf_span_slots){before.slot, before.replay, .target = h->trail[h->trail_count - 1]};
}

bool kerf_slots_publish(const kerf_held_slots *h, kerf_slots *slots, uint32_t rows, const kerf_page_key *key) {
    const kerf_state_ref state = state_after(h, rows);
    if (state.slot == KERF_NO_PAGE || !kerf_page_pool_publish(&slots->pool, state.slot, key)) return false;
    slots->replays[state.slot] = (uint8_t)state.replay;
    return true;
}

void kerf_slots_advance(kerf_held_slots *h, kerf_slots *slots, uint32_t rows) {
    const kerf_state_ref state = state_after(h, rows);
    if (state.slot != KERF_NO_PAGE) kerf_page_pool_hold(&slots->pool, state.slot);
    kerf_slots_release(h, slots);
    h->now = state;
}

void kerf_slots_release(kerf_held_slots *h, kerf_slots *slots) {
    if (h->now.slot != KERF_NO_PAGE) kerf_page_pool_release(&slots->pool, h->now.slot);
    if (h->target != KERF_NO_PAGE) kerf_page_pool_release(&slots->pool, h->target);
    while (h->trail_count > 0) kerf_page_pool_release(&slots->pool, h->trail[--h->trail_count]);
    *h = KERF_NO_SLOTS;
}
