/* Where a sequence's recurrent state is kept for the prefix cache. A cached prefix serves only from a page's end that
   has a saved state, and each takes a slot, so they are few:

     the mark     shortly before the prompt ends, for the same prompt again and for the next turn of a chat;
     the fork     where the prompt leaves the cached pages of another, for the next that shares their start;
     strides      through a long prompt, so far apart that they take no more memory than its pages;
     the latest   page's end in the reply, for a next turn that quotes it. Each replaces the one before.

   Places are counted in pages. */
#ifndef KERF_KV_SAVED_STATES_H
#define KERF_KV_SAVED_STATES_H

#include "kv/sequence.h"

/* The fewest pages of a stride, given the bytes of a slot and those of a page in every group. */
uint32_t kerf_saved_states_stride(uint64_t slot_bytes, uint64_t page_bytes);

/* How many saved states stay cached, in an engine that runs `sequences` at once and has used `pages`. */
uint32_t kerf_saved_states_limit(uint32_t sequences, uint32_t pages, uint32_t stride);

/* The most pages of a prompt that the same prompt can reuse. */
uint32_t kerf_saved_states_mark(const kerf_kv *kv, uint32_t prompt_count);

/* Once a sequence is attached: takes the saved state that it starts from, and chooses its fork. */
void kerf_saved_states_start(kerf_sequence *sequence, kerf_kv *kv);

/* How many of the next `rows` to run, so that the step ends where a saved state is due. */
uint32_t kerf_saved_states_cut(const kerf_sequence *sequence, const kerf_kv *kv, uint32_t rows);

/* Before the sequence advances over `rows` that ran: keeps the state at the last page's end among them, if it can. */
void kerf_saved_states_pass(kerf_sequence *sequence, kerf_kv *kv, uint32_t rows);

#endif
