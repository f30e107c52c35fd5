#include "kv/sequence.h"

#include <stdlib.h>
#include <string.h>

#include "kv/saved_states.h"

void kerf_kv_free(kerf_kv *kv) {
    for (uint32_t g = 0; g < kv->group_count; g++) kerf_page_pool_free(&kv->pools[g]);
    kerf_slots_free(&kv->slots);
}

static void forget_all(kerf_page_pool *pool) {
    for (uint32_t page = 0; page < pool->touched; page++) kerf_page_pool_forget(pool, page);
}

void kerf_kv_clear_cache(kerf_kv *kv) {
    for (uint32_t g = 0; g < kv->group_count; g++) forget_all(&kv->pools[g]);
    forget_all(&kv->slots.pool);
}

bool kerf_sequence_init(kerf_sequence *s, const kerf_kv *kv, const int32_t *tokens, uint32_t prompt_count,
                        uint32_t token_limit, const char *salt) {
    const size_t pages = kerf_div_up(token_limit, kv->page_positions);
    *s = (kerf_sequence){.tokens = tokens, .prompt_count = prompt_count, .keys = malloc((pages + 1) * sizeof *s->keys)};
    s->state = KERF_NO_SLOTS;
    s->mark = kerf_saved_states_mark(kv, prompt_count);
    if (!s->keys) return false;
    kerf_page_key_chain(&s->keys[0], &(kerf_page_key){0}, salt ? salt : "", salt ? strlen(salt) : 0);
    for (uint32_t g = 0; g < kv->group_count; g++) {
        s->pages[g] = malloc(pages * sizeof *s->pages[g]);
        if (!s->pages[g]) return false;
    }
    return true;
}

void kerf_sequence_free(kerf_sequence *s) {
    free(s->keys);
    for (uint32_t g = 0; g < KERF_CACHE_GROUPS; g++) free(s->pages[g]);
}

/* The first page that a position sees. */
static uint32_t first_seen(const kerf_kv *kv, uint32_t group, uint32_t position) {
    const uint32_t window = kv->windows[group];
    return window && position >= window ? (position - window + 1) / kv->page_positions : 0;
}

/* A prefix serves if each group has the pages that the position after it sees, though earlier ones may be gone, and
   if any recurrent state is saved there. */
static uint32_t cached_pages(kerf_sequence *s, const kerf_kv *kv) {
    uint32_t best = 0, run_start[KERF_CACHE_GROUPS] = {0};
    for (uint32_t page = 0; page < s->usable; page++) {
        bool serves = true;
        for (uint32_t g = 0; g < kv->group_count; g++) {
            s->pages[g][page] = kerf_page_pool_find(&kv->pools[g], kerf_sequence_key(s, kv, page));
            if (s->pages[g][page] == KERF_NO_PAGE) run_start[g] = page + 1;
            if (run_start[g] > 0 && !kv->windows[g]) return best;
            serves &= run_start[g] <= first_seen(kv, g, (page + 1) * kv->page_positions);
        }
        if (!serves) continue;
        s->matched = page + 1;
        if (!kerf_kv_saves_states(kv) ||
            kerf_page_pool_find(&kv->slots.pool, kerf_sequence_key(s, kv, page)) != KERF_NO_PAGE)
            best = page + 1;
    }
    return best;
}

void kerf_sequence_attach(kerf_sequence *s, kerf_kv *kv, uint32_t most) {
    s->usable = kv->shares ? most / kv->page_positions : 0;
    s->matched = 0;
    s->reused = s->end = cached_pages(s, kv);
    s->computed = s->end * kv->page_positions;
    for (uint32_t g = 0; g < kv->group_count; g++) {
        s->first[g] = first_seen(kv, g, s->computed);
        for (uint32_t page = s->first[g]; page < s->end; page++) kerf_page_pool_hold(&kv->pools[g], s->pages[g][page]);
    }
    kerf_saved_states_start(s, kv);
}

uint32_t kerf_sequence_lacking(const kerf_sequence *s, const kerf_kv *kv, uint32_t group, uint32_t end) {
    const uint32_t needed = (uint32_t)kerf_div_up(end, kv->page_positions) - s->first[group];
    const uint32_t most = KERF_MIN(needed, kv->most_pages[group]), held = s->end - s->first[group];
    return most - KERF_MIN(held, most);
}

static bool have_same_images(const kerf_sequence *a, const kerf_sequence *b, uint32_t end) {
    const uint32_t count = kerf_sequence_images_begun(a, end);
    return count == kerf_sequence_images_begun(b, end) &&
           (count == 0 || memcmp(a->images, b->images, count * sizeof *a->images) == 0);
}

/* Whether `other` has yet to finish the first `pages`, which the sequence lacks and could take from it. */
static bool awaits(const kerf_sequence *s, const kerf_sequence *other, const kerf_kv *kv, uint32_t pages) {
    const uint32_t end = pages * kv->page_positions;
    return s->end < pages && pages <= s->usable && other->computed < end &&
           memcmp(&s->keys[0], &other->keys[0], sizeof *s->keys) == 0 &&
           memcmp(s->tokens, other->tokens, end * sizeof *s->tokens) == 0 && have_same_images(s, other, end);
}

bool kerf_sequence_follows(const kerf_sequence *s, const kerf_sequence *other, const kerf_kv *kv, uint32_t other_end) {
    if (kerf_kv_saves_states(kv) && (awaits(s, other, kv, other->mark) || awaits(s, other, kv, other->fork)))
        return true;
    return (s->matched + 1) * kv->page_positions <= other_end && awaits(s, other, kv, s->matched + 1);
}

bool kerf_sequence_grow(kerf_sequence *s, kerf_kv *kv, uint32_t rows) {
    const uint32_t end = (uint32_t)kerf_div_up(s->computed + rows, kv->page_positions);
    for (uint32_t g = 0; g < kv->group_count; g++)
        if (end - s->end > kerf_page_pool_available(&kv->pools[g])) return false;
    for (; s->end < end; s->end++)
        for (uint32_t g = 0; g < kv->group_count; g++) s->pages[g][s->end] = kerf_page_pool_take(&kv->pools[g]);
    return true;
}

kerf_span kerf_sequence_span(const kerf_sequence *s, uint32_t position, uint32_t rows) {
    kerf_span span = {
        .rows = rows, .position = position, .slots = kerf_slots_of_span(&s->state), .adapter = s->adapter};
    for (uint32_t g = 0; g < KERF_CACHE_GROUPS; g++) span.pages[g] = s->pages[g];
    const uint32_t images = kerf_sequence_images_before(s, position + rows);
    span.rope_lag = images ? s->images[images - 1].rope_lag : 0;
    return span;
}

/* A page behind the window stays cached only if it has served before, or would serve this prompt again. The rest are
   freed at once, so that a long text keeps reusing the same memory. */
static void slide(kerf_sequence *s, kerf_kv *kv, uint32_t group) {
    const uint32_t prompt_window = first_seen(kv, group, s->mark * kv->page_positions);
    for (; s->first[group] < first_seen(kv, group, s->computed); s->first[group]++) {
        const uint32_t page = s->first[group];
        const bool stays = page < s->reused || (page >= prompt_window && page < s->mark);
        if (!stays) kerf_page_pool_forget(&kv->pools[group], s->pages[group][page]);
        kerf_page_pool_release(&kv->pools[group], s->pages[group][page]);
    }
}

void kerf_sequence_advance(kerf_sequence *s, kerf_kv *kv, uint32_t rows) {
    const uint32_t filling = s->computed / kv->page_positions;
    kerf_saved_states_pass(s, kv, rows);
    kerf_slots_advance(&s->state, &kv->slots, rows);
    s->computed += rows;
    for (uint32_t g = 0; g < kv->group_count; g++) {
        for (uint32_t page = filling; kv->shares && page < s->computed / kv->page_positions; page++)
            kerf_page_pool_publish(&kv->pools[g], s->pages[g][page], kerf_sequence_key(s, kv, page));
        slide(s, kv, g);
    }
}

void kerf_sequence_trim(kerf_sequence *s, kerf_kv *kv) {
    for (; s->end > kerf_div_up(s->computed, kv->page_positions); s->end--)
        for (uint32_t g = 0; g < kv->group_count; g++) kerf_page_pool_release(&kv->pools[g], s->pages[g][s->end - 1]);
}

static void uncache(const kerf_sequence *s, kerf_page_pool *pool) {
    for (uint32_t i = 1; i <= s->keyed; i++) {
        const uint32_t page = kerf_page_pool_find(pool, &s->keys[i]);
        if (page != KERF_NO_PAGE) kerf_page_pool_forget(pool, page);
    }
}

void kerf_sequence_uncache(const kerf_sequence *s, kerf_kv *kv) {
    for (uint32_t g = 0; g < kv->group_count; g++) uncache(s, &kv->pools[g]);
    if (kerf_kv_saves_states(kv)) uncache(s, &kv->slots.pool);
}

void kerf_sequence_release(kerf_sequence *s, kerf_kv *kv) {
    /* The last page goes first, and so is evicted first: a prefix is no use without its start. */
    for (uint32_t g = 0; g < kv->group_count; g++) {
        for (uint32_t page = s->end; page > s->first[g]; page--)
            kerf_page_pool_release(&kv->pools[g], s->pages[g][page - 1]);
        s->first[g] = 0;
    }
    kerf_slots_release(&s->state, &kv->slots);
    s->end = s->computed = 0;
}
