#include "text/grammar/guide.h"

#include <stdlib.h>

enum {
    WIDTH = KERF_GRAMMAR_WIDTH_LIMIT,
    LEVELS = KERF_LEXICON_TOKEN_LIMIT + 1,
    KEPT_FRAME_LIMIT = 1 << 13, /* between tokens; a level of JSON takes one or two */
    FRAME_LIMIT = 1 << 15,
    SEEN_SLOTS = 2 * WIDTH,
    OPEN_LIMIT = 8, /* readings inside text against which a token that is not plain is tried */
};

/* One reading of the text so far. As a frame of a stack, it is where that reading goes on after a return. */
typedef struct {
    kerf_spot place;
    uint32_t counter;
    uint32_t stack; /* its top frame; 0 for none */
} reading;

/* The readings after some bytes, each at a symbol's node. Level n's stacks may share the frames of those below. */
typedef struct {
    uint32_t first, end; /* in `readings` */
    uint32_t frame_end;
} level;

struct kerf_guide {
    const kerf_grammar_node *nodes;
    const kerf_markers *markers;
    const kerf_lexicon *lexicon;
    uint8_t *mask;
    bool mask_is_current;
    level levels[LEVELS + 1];
    uint64_t round; /* counts the levels built, so that `seen` needs no clearing */
    struct {
        uint64_t round;
        uint32_t index;
    } seen[SEEN_SLOTS];
    /* The state is level 0. These are touched only as they fill. */
    reading *readings, *frames;
    reading *kept;   /* the next state, while it is copied out */
    uint32_t *moved; /* where each frame has gone in `kept`; all zero between tokens */
};

static void put(kerf_guide *guide, level *to, reading r) {
    uint32_t slot = (r.place + r.stack * 0x9e3779b1U + r.counter * 0x85ebca6bU) * 0xc2b2ae35U >> 16;
    for (slot %= SEEN_SLOTS; guide->seen[slot].round == guide->round; slot = (slot + 1) % SEEN_SLOTS)
        if (memcmp(&guide->readings[guide->seen[slot].index], &r, sizeof r) == 0) return;
    guide->seen[slot].round = guide->round;
    guide->seen[slot].index = to->end;
    guide->readings[to->end++] = r;
}

/* Follows all steps that read nothing. Every reading can be completed, so dropping those that do not fit is safe. */
static void spread(kerf_guide *guide, level *to, reading r) {
    while (to->end - to->first < WIDTH) {
        const kerf_grammar_node *node = &guide->nodes[r.place];
        const reading after = {node->next, r.counter, r.stack};
        switch (node->kind) {
        case KERF_STEP_SYMBOL: put(guide, to, r); return;
        case KERF_STEP_RETURN: r = guide->frames[r.stack]; break; /* frame 0 is dead */
        case KERF_STEP_SPLIT:
            if (node->next) spread(guide, to, after);
            r.place = node->other;
            break;
        case KERF_STEP_CALL:
            if (to->frame_end == FRAME_LIMIT) return;
            guide->frames[to->frame_end] = after;
            r = (reading){node->other, 0, to->frame_end++};
            break;
        case KERF_STEP_MORE:
            if (r.counter >= node->bound) return;
            r = (reading){node->next, r.counter + 1, r.stack};
            break;
        case KERF_STEP_TALLY: r = (reading){node->next, r.counter + (r.counter < node->bound), r.stack}; break;
        case KERF_STEP_ENOUGH:
            if (r.counter < node->bound) return;
            r = after;
            break;
        default: return;
        }
    }
}

/* Builds the level above `from`. False if it is empty. */
static bool read_symbol(kerf_guide *guide, level *from, unsigned symbol) {
    level *to = from + 1;
    *to = (level){from->end, from->end, from->frame_end};
    guide->round++;
    for (uint32_t i = from->first; i < from->end; i++) {
        const reading r = guide->readings[i];
        const kerf_grammar_node *node = &guide->nodes[r.place];
        while ((symbol < node->low || symbol > node->high) && node->other) node = &guide->nodes[node->other];
        if (symbol >= node->low && symbol <= node->high) spread(guide, to, (reading){node->next, r.counter, r.stack});
    }
    return to->end > to->first;
}

/* Of a reading that is inside text. Its counter already has the character that is about to be read. */
static uint32_t room_of(const kerf_guide *guide, reading r) { return guide->nodes[r.place].bound - r.counter; }

/* Takes the readings that are inside text out of a level, and returns how many plain characters they have room for. */
static uint32_t take_room(kerf_guide *guide, level *at) {
    uint32_t room = 0, end = at->first;
    for (uint32_t i = at->first; i < at->end; i++) {
        const reading r = guide->readings[i];
        if (guide->nodes[r.place].open)
            room = KERF_MAX(room, KERF_MIN(room_of(guide, r), KERF_LEXICON_TOKEN_LIMIT - 1) + 1);
        else
            guide->readings[end++] = r;
    }
    at->end = end;
    return room;
}

/* Keeps the roomiest of a level's readings that are inside text, since each costs a walk of nearly all of a trie. The
   others lose only tokens that run past the text's end, and the state still has them, so they can end in two tokens. */
static void keep_roomiest(kerf_guide *guide, level *at) {
    if (at->end - at->first <= OPEN_LIMIT) return;
    reading best[OPEN_LIMIT + 1];
    uint32_t count = 0, end = at->first;
    for (uint32_t i = at->first; i < at->end; i++) {
        const reading r = guide->readings[i];
        if (!guide->nodes[r.place].open) {
            guide->readings[end++] = r;
            continue;
        }
        uint32_t rank = count;
        for (; rank > 0 && room_of(guide, best[rank - 1]) < room_of(guide, r); rank--) best[rank] = best[rank - 1];
        best[rank] = r;
        count = KERF_MIN(count + 1, OPEN_LIMIT);
    }
    memcpy(guide->readings + end, best, count * sizeof *best);
    at->end = end + count;
}

/* The level above the state, as a copy of it that a walk may change. */
static level *copy_state(kerf_guide *guide) {
    level *state = guide->levels, *copy = state + 1;
    *copy = (level){state->end, 2 * state->end, state->frame_end};
    memcpy(guide->readings + copy->first, guide->readings, state->end * sizeof *guide->readings);
    return copy;
}

/* Allows the tokens of a trie that can be read from `base`. */
static void walk(kerf_guide *guide, const kerf_trie *trie, level *base) {
    const bool is_plain = trie == &guide->lexicon->plain;
    for (uint32_t i = 0; i < trie->count;) {
        const kerf_trie_node *node = &trie->nodes[i];
        if (!read_symbol(guide, base + node->depth - 1, node->byte)) {
            i = node->skip;
            continue;
        }
        for (uint32_t t = node->first; t < node[1].first; t++) guide->mask[trie->ids[t]] = 1;
        if (!is_plain) keep_roomiest(guide, base + node->depth);
        const uint32_t room = is_plain ? take_room(guide, base + node->depth) : 0;
        for (uint32_t t = node->first, end = room ? trie->nodes[node->skip].first : 0; t < end; t++)
            guide->mask[trie->ids[t]] |= guide->lexicon->characters[trie->ids[t]] <= node->characters + room;
        i++;
    }
}

static void allow_plain(uint8_t *restrict mask, const uint8_t *restrict characters, size_t size, uint8_t room) {
    for (size_t block = 0; block < size; block += KERF_LEXICON_BLOCK)
        for (size_t i = 0; i < KERF_LEXICON_BLOCK; i++) mask[block + i] = characters[block + i] <= room;
}

const uint8_t *kerf_guide_mask(kerf_guide *guide) {
    if (guide->mask_is_current) return guide->mask;
    const kerf_lexicon *lexicon = guide->lexicon;
    level *state = guide->levels, *copy = copy_state(guide);
    allow_plain(guide->mask, lexicon->characters, lexicon->size, (uint8_t)take_room(guide, copy));
    walk(guide, &lexicon->plain, copy);
    keep_roomiest(guide, copy_state(guide));
    walk(guide, &lexicon->rest, copy);
    for (uint32_t i = 0; i < guide->markers->count; i++)
        guide->mask[guide->markers->ids[i]] = read_symbol(guide, state, KERF_SYMBOL_MARKER + i);
    for (uint32_t i = 0; i < lexicon->end_count; i++)
        if ((size_t)lexicon->ends[i] < lexicon->size)
            guide->mask[lexicon->ends[i]] = read_symbol(guide, state, KERF_SYMBOL_END);
    guide->mask_is_current = true;
    return guide->mask;
}

/* Makes a level the state, with only the frames that it uses. They are numbered in the order in which they are met, so
   a state that a token leaves as it was, as inside a string, is recognised and keeps its mask. */
static bool settle(kerf_guide *guide, const level *last) {
    reading *frames = guide->kept + WIDTH;
    level state = {0, last->end - last->first, 1};
    frames[0] = guide->frames[0];
    for (uint32_t i = 0; i < state.end; i++) {
        reading *r = &guide->kept[i];
        for (*r = guide->readings[last->first + i]; r->stack && !guide->moved[r->stack]; r = &frames[r->stack]) {
            if (state.frame_end == KEPT_FRAME_LIMIT) return false;
            frames[state.frame_end] = guide->frames[r->stack];
            r->stack = guide->moved[r->stack] = state.frame_end++;
        }
        r->stack = guide->moved[r->stack];
    }
    memset(guide->moved, 0, last->frame_end * sizeof *guide->moved);
    guide->mask_is_current = guide->mask_is_current && memcmp(&state, guide->levels, sizeof state) == 0 &&
                             memcmp(guide->kept, guide->readings, state.end * sizeof *frames) == 0 &&
                             memcmp(frames, guide->frames, state.frame_end * sizeof *frames) == 0;
    memcpy(guide->readings, guide->kept, state.end * sizeof *frames);
    memcpy(guide->frames, frames, state.frame_end * sizeof *frames);
    guide->levels[0] = state;
    return true;
}

/* The level after a token, or NULL if it does not fit. */
static const level *read_token(kerf_guide *guide, int32_t token) {
    level *at = guide->levels;
    if (kerf_lexicon_is_end(guide->lexicon, token)) return read_symbol(guide, at, KERF_SYMBOL_END) ? at + 1 : NULL;
    for (uint32_t i = 0; i < guide->markers->count; i++)
        if (guide->markers->ids[i] == token) return read_symbol(guide, at, KERF_SYMBOL_MARKER + i) ? at + 1 : NULL;
    const kerf_slice text = kerf_tokenizer_bytes(guide->lexicon->tokenizer, token);
    if (text.size == 0 || text.size > KERF_LEXICON_TOKEN_LIMIT ||
        kerf_tokenizer_is_control(guide->lexicon->tokenizer, token))
        return NULL;
    for (size_t i = 0; i < text.size; i++)
        if (!read_symbol(guide, at++, (uint8_t)text.data[i])) return NULL;
    return at;
}

kerf_status kerf_guide_advance(kerf_guide *guide, int32_t token, kerf_error *err) {
    const level *last = read_token(guide, token);
    if (!last) return kerf_fail(err, KERF_E_ARGUMENT, "token %d does not fit the reply's structure", token);
    if (settle(guide, last)) return KERF_OK;
    return kerf_fail(err, KERF_E_LIMIT, "the reply nests deeper than the limit of %d frames", KEPT_FRAME_LIMIT);
}

kerf_guide *kerf_guide_new(const kerf_grammar *grammar, kerf_spot start, const kerf_lexicon *lexicon) {
    kerf_guide *guide = malloc(sizeof *guide);
    if (!guide) return NULL;
    *guide = (kerf_guide){.nodes = grammar->nodes,
                          .markers = grammar->markers,
                          .lexicon = lexicon,
                          .mask = malloc(lexicon->size),
                          .levels = {{.frame_end = 1}},
                          .round = 1,
                          .readings = malloc((LEVELS + 1) * WIDTH * sizeof(reading)),
                          .frames = malloc(FRAME_LIMIT * sizeof(reading)),
                          .kept = malloc((WIDTH + KEPT_FRAME_LIMIT) * sizeof(reading)),
                          .moved = calloc(FRAME_LIMIT, sizeof(uint32_t))};
    if (!guide->mask || !guide->readings || !guide->frames || !guide->kept || !guide->moved) {
        kerf_guide_free(guide);
        return NULL;
    }
    guide->frames[0] = (reading){.place = KERF_DEAD};
    spread(guide, guide->levels, (reading){.place = start});
    return guide;
}

void kerf_guide_free(kerf_guide *guide) {
    if (!guide) return;
    void *const arrays[] = {guide->mask, guide->readings, guide->frames, guide->kept, guide->moved, guide};
    for (size_t i = 0; i < KERF_COUNT(arrays); i++) free(arrays[i]);
}
