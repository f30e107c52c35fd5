/* Slots of recurrent state. They come from a pool like pages, and one with a key is a saved state: the state at the end
   of the page with that key. A saved state is never written, so a step that starts from one writes another slot. */
#ifndef KERF_KV_SLOTS_H
#define KERF_KV_SLOTS_H

#include "device/device.h"
#include "kerf/engine.h"
#include "kv/pages.h"

typedef struct {
    kerf_page_pool pool; /* of no slots if the model has no such state */
    uint8_t *replays;    /* by slot: how many of a saved state's waiting rows belong to it */
} kerf_slots;

/* A state: a slot's, and then `replay` of the rows that wait in it. */
typedef struct {
    uint32_t slot, replay;
} kerf_state_ref;

/* The slots that one sequence holds. KERF_NO_PAGE stands for none. */
typedef struct {
    kerf_state_ref now;    /* the state after the positions that it has computed */
    uint32_t target, rows; /* the slot that the step in hand writes, and its rows */
    bool carried;
    uint32_t trail[KERF_DRAFT_LIMIT], trail_count; /* the state after each of the first rows past `now` */
} kerf_held_slots;

#define KERF_NO_SLOTS ((kerf_held_slots){.now.slot = KERF_NO_PAGE, .target = KERF_NO_PAGE})

/* False if memory ran out; free it either way. */
bool kerf_slots_init(kerf_slots *slots, uint32_t count);
void kerf_slots_free(kerf_slots *slots);

/* Starts from the saved state with this key, which must exist. */
void kerf_slots_resume(kerf_held_slots *held, kerf_slots *slots, const kerf_page_key *key);

/* Takes the slot that a step of `rows` will write. False if there is none. */
bool kerf_slots_claim(kerf_held_slots *held, kerf_slots *slots, uint32_t rows);

/* Adds up to `drafts` rows to a claimed step, so that it can be taken back to any of its rows. Returns how many. */
uint32_t kerf_slots_add_drafts(kerf_held_slots *held, kerf_slots *slots, uint32_t drafts);

/* In place of a claim: takes a slot for one more row past `now`, which stays as it is. False if there is none. */
bool kerf_slots_extend(kerf_held_slots *held, kerf_slots *slots);

/* For the step that was claimed, or the row that was added last. It points into `held`. */
kerf_span_slots kerf_slots_of_span(const kerf_held_slots *held);

/* Once they have run: makes the state after `rows` of the rows past `now` a saved state. False if no slot has that
   state, or if there is a saved state with this key. */
bool kerf_slots_publish(const kerf_held_slots *held, kerf_slots *slots, uint32_t rows, const kerf_page_key *key);

/* Moves `now` over `rows` of them, and gives back the other slots. */
void kerf_slots_advance(kerf_held_slots *held, kerf_slots *slots, uint32_t rows);

void kerf_slots_release(kerf_held_slots *held, kerf_slots *slots);

#endif
