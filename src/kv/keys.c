/* The keys of a sequence's pages, which cover its tokens and its images. */
#include "kv/sequence.h"

uint32_t kerf_sequence_images_before(const kerf_sequence *s, uint32_t position) {
    uint32_t low = 0, high = s->image_count;
    while (low < high) {
        const uint32_t middle = low + (high - low) / 2;
        if (s->images[middle].end <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint32_t kerf_sequence_images_begun(const kerf_sequence *s, uint32_t position) {
    const uint32_t ended = kerf_sequence_images_before(s, position);
    return ended + (ended < s->image_count && s->images[ended].position < position);
}

const kerf_page_key *kerf_sequence_key(kerf_sequence *s, const kerf_kv *kv, uint32_t page) {
    for (; s->keyed <= page; s->keyed++) {
        const uint32_t size = kv->page_positions, start = s->keyed * size;
        kerf_page_key *key = &s->keys[s->keyed + 1];
        kerf_page_key_chain(key, key - 1, s->tokens + start, (size + kv->page_overlap) * sizeof *s->tokens);
        for (uint32_t i = kerf_sequence_images_begun(s, start); i < kerf_sequence_images_begun(s, start + size); i++)
            kerf_page_key_chain(key, key, &s->images[i], sizeof *s->images);
    }
    return &s->keys[page + 1];
}
