#include "text/grammar/earley.h"

#include <stdlib.h>

enum { ITEM_WORDS = sizeof(kerf_earley_item) / sizeof(uint32_t), ROW_WORK = 128, DISTINCT_DEPTH_LIMIT = 2048 };

/* A part starts with its kind and a number. */
enum {
    FRAME, /* its depth; then items */
    TEXT,  /* 0; then symbols */
    TEXTS, /* how many symbols of each have been matched; then their ids, of which the last may be 0 for unknown */
};
enum { HEADER = 2 };

/* The frame of a rule that began at the current position; within a frame, that frame itself. */
#define HERE UINT32_MAX

/* An item that the step has reached. An item at KERF_DEAD stands for its rule, and heads the list of its callers. */
struct kerf_visit {
    kerf_earley_item item;
    uint32_t next_caller;     /* a visit's index, plus one */
    uint32_t frame, frame_of; /* of a rule: its frame once made, and the last rule whose frame took its callers */
};

struct kerf_visit_slot {
    uint32_t round, visit;
};

static bool ok(const kerf_earley *s) { return s->error.status == KERF_OK; }

static void fail_memory(kerf_earley *s) {
    if (ok(s)) (void)kerf_fail_memory(&s->error);
}

static void fail_limit(kerf_earley *s, const char *what, int limit, const char *unit) {
    if (ok(s)) kerf_error_set(&s->error, KERF_E_LIMIT, "%s than the limit of %d %s", what, limit, unit);
}

static void spend(kerf_earley *s, size_t work) {
    s->work -= (long)work;
    if (s->work < 0) fail_limit(s, "the grammar takes more", KERF_EARLEY_WORK_LIMIT, "steps for one token");
}

static const uint32_t *part_of(const kerf_earley *s, uint32_t id) { return kerf_intern_words(&s->parts, id); }
static uint32_t size_of(const kerf_earley *s, uint32_t id) { return id ? kerf_intern_size(&s->parts, id) - HEADER : 0; }

static void begin_part(kerf_earley *s, uint32_t kind, uint32_t number) {
    s->words.count = 0;
    s->words.failed = false;
    kerf_list_push(&s->words, kind);
    kerf_list_push(&s->words, number);
}

static uint32_t end_part(kerf_earley *s) {
    spend(s, s->words.count / ITEM_WORDS);
    const uint32_t id = s->words.failed ? 0 : kerf_intern(&s->parts, s->words.items, s->words.count);
    if (!id) fail_memory(s);
    return id;
}

/* The next symbol of earlier text i; -1 if that text has ended. */
static int earlier_symbol(const kerf_earley *s, uint32_t earlier, uint32_t i) {
    const uint32_t *list = part_of(s, earlier), text = list[HEADER + i];
    return list[1] < size_of(s, text) ? (int)part_of(s, text)[HEADER + list[1]] : -1;
}

static bool has_unknown(const kerf_earley *s, uint32_t earlier) {
    return earlier && part_of(s, earlier)[HEADER + size_of(s, earlier) - 1] == 0;
}

static bool repeats_earlier(const kerf_earley *s, uint32_t earlier) {
    for (uint32_t i = 0; i < size_of(s, earlier); i++)
        if (earlier_symbol(s, earlier, i) < 0) return true;
    return false;
}

static uint32_t earlier_after(kerf_earley *s, uint32_t earlier, unsigned symbol) {
    if (!earlier) return 0;
    spend(s, size_of(s, earlier));
    begin_part(s, TEXTS, part_of(s, earlier)[1] + 1);
    for (uint32_t i = 0; i < size_of(s, earlier); i++)
        if (earlier_symbol(s, earlier, i) == (int)symbol) kerf_list_push(&s->words, part_of(s, earlier)[HEADER + i]);
    return s->words.count == HEADER ? 0 : end_part(s);
}

/* Applies a node's test of the counter, and any increment. False if the test fails. */
static bool passes(const kerf_grammar_node *node, uint32_t *counter) {
    if (node->kind == KERF_GRAMMAR_ENOUGH) return *counter >= node->bound;
    if ((node->kind == KERF_GRAMMAR_MORE || node->kind == KERF_GRAMMAR_BELOW) && *counter >= node->bound) return false;
    *counter += (node->kind == KERF_GRAMMAR_MORE || node->kind == KERF_GRAMMAR_TALLY) && *counter < node->bound;
    return true;
}

/* Whether a distinct text can be completed from `at` so that it equals none of the earlier ones. */
static bool can_differ(kerf_earley *s, kerf_node_id at, uint32_t counter, uint32_t earlier, unsigned depth) {
    if (!earlier || depth == DISTINCT_DEPTH_LIMIT || !ok(s)) return at != KERF_DEAD;
    for (; at > KERF_RETURN; at = s->nodes[at].other) {
        const kerf_grammar_node *node = &s->nodes[at];
        uint32_t counted = counter;
        if (!node->next || !passes(node, &counted)) continue;
        for (unsigned symbol = node->low; symbol <= node->high; symbol++) {
            const uint32_t left = node->kind == KERF_GRAMMAR_SYMBOL ? earlier_after(s, earlier, symbol) : earlier;
            if (can_differ(s, node->next, counted, left, depth + 1)) return true;
        }
    }
    return at == KERF_RETURN && !repeats_earlier(s, earlier);
}

/* The caller's list, with the distinct text that has just ended. */
static uint32_t with_text(kerf_earley *s, kerf_earley_item caller, const kerf_history *history) {
    begin_part(s, TEXT, 0);
    for (size_t i = history ? history->starts[s->nodes[caller.node].bound] : 0; history && i < history->symbols.count;
         i++)
        kerf_list_push(&s->words, history->symbols.items[i]);
    const uint32_t text = history ? end_part(s) : 0;
    begin_part(s, TEXTS, 0);
    for (uint32_t i = 0; i < size_of(s, caller.written); i++)
        kerf_list_push(&s->words, part_of(s, caller.written)[HEADER + i]);
    kerf_list_push(&s->words, text);
    return end_part(s);
}

static struct kerf_visit_slot *slot_of(const kerf_earley *s, const kerf_earley_item *item) {
    const uint64_t place = item->node | (uint64_t)(item->counter + item->earlier * 0x9e3779b1U) << 32;
    const uint64_t context = item->frame | (uint64_t)(item->rule + item->written * 0x85ebca6bU) << 32;
    for (size_t at = kerf_mix64(place + context * 0x9e3779b97f4a7c15U);; at++) {
        struct kerf_visit_slot *slot = &s->slots[at & (s->slot_count - 1)];
        if (slot->round != s->round || memcmp(&s->visits[slot->visit].item, item, sizeof *item) == 0) return slot;
    }
}

static bool grow_visits(kerf_earley *s) {
    const size_t count = KERF_MAX(4 * s->slot_count, 256);
    if (!KERF_RESERVE(s->visits, s->visit_capacity, count / 2) || !KERF_RESERVE(s->items, s->item_capacity, count / 2))
        return false;
    struct kerf_visit_slot *slots = calloc(count, sizeof *slots);
    if (!slots) return false;
    free(s->slots);
    s->slots = slots, s->slot_count = count;
    for (uint32_t i = 0; i < s->visit_count; i++)
        *slot_of(s, &s->visits[i].item) = (struct kerf_visit_slot){s->round, i};
    return true;
}

/* Adds an item to the step, unless it is there. Returns its index, or 0 after a failure. */
static uint32_t visit(kerf_earley *s, kerf_earley_item item) {
    if (s->visit_count == KERF_EARLEY_WIDTH_LIMIT)
        fail_limit(s, "the reply can be read in more ways", KERF_EARLEY_WIDTH_LIMIT, "at once");
    else if (2 * s->visit_count >= s->slot_count && !grow_visits(s))
        fail_memory(s);
    if (!ok(s)) return 0;
    struct kerf_visit_slot *slot = slot_of(s, &item);
    if (slot->round != s->round) {
        *slot = (struct kerf_visit_slot){s->round, (uint32_t)s->visit_count};
        s->visits[s->visit_count++] = (struct kerf_visit){.item = item};
    }
    return slot->visit;
}

static uint32_t visit_rule(kerf_earley *s, kerf_node_id rule) {
    return visit(s, (kerf_earley_item){KERF_DEAD, .rule = rule});
}

static void go(kerf_earley *s, kerf_earley_item item, kerf_node_id to) {
    if (to == KERF_DEAD || (to == KERF_RETURN && repeats_earlier(s, item.earlier))) return;
    item.node = to;
    if (to == KERF_RETURN) item.counter = item.earlier = 0;
    visit(s, item);
}

/* Goes on after the call of `caller`, if `ended` is a run of that call. */
static void resume(kerf_earley *s, kerf_earley_item caller, kerf_earley_item ended, const kerf_history *history) {
    const kerf_grammar_node *call = &s->nodes[caller.node];
    if (call->other != ended.rule || (call->kind == KERF_GRAMMAR_DISTINCT && caller.written != ended.written)) return;
    if (call->kind == KERF_GRAMMAR_DISTINCT) caller.written = with_text(s, caller, history);
    if (caller.frame == HERE) caller.frame = ended.frame;
    go(s, caller, call->next);
}

static void leave_rule(kerf_earley *s, kerf_earley_item ended, const kerf_history *history) {
    if (ended.frame == HERE) {
        const uint32_t rule = visit_rule(s, ended.rule);
        for (uint32_t i = s->visits[rule].next_caller; i && ok(s); i = s->visits[i - 1].next_caller)
            resume(s, s->visits[i - 1].item, ended, history);
        return;
    }
    spend(s, size_of(s, ended.frame) / ITEM_WORDS);
    for (uint32_t at = 0; at < size_of(s, ended.frame); at += ITEM_WORDS) {
        kerf_earley_item caller;
        memcpy(&caller, part_of(s, ended.frame) + HEADER + at, sizeof caller);
        resume(s, caller, ended, history);
    }
}

static void enter_rule(kerf_earley *s, uint32_t index, kerf_history *history) {
    const kerf_earley_item caller = s->visits[index].item;
    const kerf_grammar_node *call = &s->nodes[caller.node];
    const bool is_distinct = call->kind == KERF_GRAMMAR_DISTINCT;
    if (!call->next || !call->other) return;
    if (call->next == KERF_RETURN && !is_distinct) { /* a tail call needs no frame, so right recursion is a loop */
        go(s, (kerf_earley_item){.rule = caller.rule, .frame = caller.frame}, call->other);
        return;
    }
    const uint32_t rule = visit_rule(s, call->other), written = is_distinct ? caller.written : 0;
    if (!ok(s)) return;
    s->visits[index].next_caller = s->visits[rule].next_caller;
    s->visits[rule].next_caller = index + 1;
    if (is_distinct && history) history->starts[call->bound] = (uint32_t)history->symbols.count;
    const kerf_earley_item ended = {KERF_RETURN, 0, call->other, HERE, written, 0};
    if (slot_of(s, &ended)->round == s->round) resume(s, caller, ended, history); /* it has matched nothing */
    go(s, (kerf_earley_item){.rule = call->other, .frame = HERE, .written = written, .earlier = written}, call->other);
}

/* The epsilon closure: follows every edge that reads no symbol. */
static void close_visits(kerf_earley *s, kerf_history *history) {
    for (uint32_t i = 0; i < s->visit_count && ok(s); i++) {
        kerf_earley_item item = s->visits[i].item;
        const kerf_grammar_node *node = &s->nodes[item.node];
        switch (node->kind) {
        case KERF_GRAMMAR_DEAD:
        case KERF_GRAMMAR_SYMBOL: break;
        case KERF_GRAMMAR_RETURN: leave_rule(s, item, history); break;
        case KERF_GRAMMAR_CALL:
        case KERF_GRAMMAR_DISTINCT: enter_rule(s, i, history); break;
        case KERF_GRAMMAR_FEWER: go(s, item, size_of(s, item.written) < node->bound ? node->next : KERF_DEAD); break;
        default:
            if (passes(node, &item.counter)) go(s, item, node->next);
            go(s, item, node->other);
        }
    }
    spend(s, s->visit_count);
}

static int compare_items(const void *left, const void *right) {
    const kerf_earley_item *a = left, *b = right;
    return a->node != b->node ? (a->node > b->node) - (a->node < b->node) : memcmp(a, b, sizeof *a);
}

/* A step mostly keeps its items in order, so this checks before it sorts. */
static void sort_items(void *items, size_t count) {
    size_t sorted = 1;
    while (sorted < count &&
           compare_items((kerf_earley_item *)items + sorted - 1, (kerf_earley_item *)items + sorted) <= 0)
        sorted++;
    if (sorted < count) qsort(items, count, sizeof(kerf_earley_item), compare_items);
}

/* The callers of a rule that began here, and those of their rules if these began here too. */
static uint32_t frame_of(kerf_earley *s, kerf_node_id rule) {
    const uint32_t own = visit_rule(s, rule);
    if (!ok(s) || s->visits[own].frame) return s->visits[own].frame;
    uint32_t depth = 0;
    begin_part(s, FRAME, 0);
    s->rules.count = s->rules.failed = 0;
    kerf_list_push(&s->rules, own);
    s->visits[own].frame_of = rule;
    for (size_t r = 0; r < s->rules.count; r++) {
        for (uint32_t i = s->visits[s->rules.items[r]].next_caller; i; i = s->visits[i - 1].next_caller) {
            const kerf_earley_item caller = s->visits[i - 1].item;
            const uint32_t words[] = {caller.node, caller.counter, caller.rule, caller.frame, caller.written, 0};
            for (size_t w = 0; w < ITEM_WORDS; w++) kerf_list_push(&s->words, words[w]);
            if (caller.frame != HERE) {
                if (caller.frame) depth = KERF_MAX(depth, part_of(s, caller.frame)[1]);
                continue;
            }
            const uint32_t outer = visit_rule(s, caller.rule);
            if (s->visits[outer].frame_of != rule) kerf_list_push(&s->rules, outer);
            s->visits[outer].frame_of = rule;
        }
    }
    if (s->rules.failed || s->words.failed) fail_memory(s);
    if (depth == KERF_EARLEY_DEPTH_LIMIT) fail_limit(s, "the reply nests deeper", KERF_EARLEY_DEPTH_LIMIT, "frames");
    if (!ok(s)) return 0;
    s->words.items[1] = depth + 1;
    sort_items(s->words.items + HEADER, (s->words.count - HEADER) / ITEM_WORDS);
    return s->visits[own].frame = end_part(s);
}

/* Interns a set of items as a state. KERF_EARLEY_UNKNOWN if memory ran out. */
static kerf_earley_state add_state(kerf_earley *s, const kerf_earley_item *items, size_t count) {
    const size_t known = s->states.count;
    if (!KERF_RESERVE(s->rows, s->row_capacity, (known + 2) * KERF_EARLEY_ROW_SIZE)) return KERF_EARLEY_UNKNOWN;
    const kerf_earley_state state = kerf_intern(&s->states, items, count * ITEM_WORDS);
    if (state <= known) return state;
    memset(kerf_earley_row(s, state), 0, KERF_EARLEY_ROW_SIZE * sizeof *s->rows);
    s->work -= ROW_WORK;
    return state;
}

static void begin_step(kerf_earley *s) {
    if (s->states.count == 0 && !add_state(s, NULL, 0)) fail_memory(s); /* KERF_EARLEY_DEAD */
    s->visit_count = 0;
    if (++s->round != 0) return;
    memset(s->slots, 0, s->slot_count * sizeof *s->slots);
    s->round = 1;
}

/* The state of the items that wait for a symbol. */
static kerf_earley_state end_step(kerf_earley *s, kerf_history *history) {
    close_visits(s, history);
    size_t count = 0;
    for (size_t i = 0; i < s->visit_count && ok(s); i++) {
        kerf_earley_item item = s->visits[i].item;
        if (s->nodes[item.node].kind != KERF_GRAMMAR_SYMBOL) continue;
        if (!has_unknown(s, item.earlier) && !can_differ(s, item.node, item.counter, item.earlier, 0)) continue;
        if (item.frame == HERE) item.frame = frame_of(s, item.rule);
        s->items[count++] = item;
    }
    if (!ok(s) || count == 0) return KERF_EARLEY_DEAD;
    sort_items(s->items, count);
    size_t last = 0;
    for (size_t i = 1; i < count; i++)
        if (compare_items(&s->items[i], &s->items[last]) != 0) s->items[++last] = s->items[i];
    const kerf_earley_state state = add_state(s, s->items, last + 1);
    if (!state) fail_memory(s);
    return state ? state : KERF_EARLEY_DEAD;
}

/* Many bytes end a rule alike, such as the last of any character, and its callers need to be resumed only once. */
static kerf_earley_state end_cached_step(kerf_earley *s) {
    if (!ok(s) || s->visit_count != 1 || s->visits[0].item.node != KERF_RETURN) return end_step(s, NULL);
    const uint32_t id = kerf_intern(&s->returns, &s->visits[0].item, ITEM_WORDS);
    if (!id) fail_memory(s);
    if (id && s->returns.entries[id].value) return s->returns.entries[id].value;
    const kerf_earley_state state = end_step(s, NULL);
    if (ok(s)) s->returns.entries[id].value = state;
    return state;
}

kerf_earley_state kerf_earley_start(kerf_earley *s, kerf_node_id start, kerf_history *history) {
    begin_step(s);
    go(s, (kerf_earley_item){0}, start);
    return end_step(s, history);
}

/* The symbols around `symbol` that have led the same way so far. */
typedef struct {
    int symbol, low, high;
} symbol_range;

/* Returns whether [low, high] has the symbol. */
static bool narrow(symbol_range *same, int low, int high) {
    const bool is_above = low > same->symbol, is_below = high < same->symbol;
    if (!is_above) same->low = KERF_MAX(same->low, is_below ? high + 1 : low);
    if (!is_below) same->high = KERF_MIN(same->high, is_above ? low - 1 : high);
    return !is_above && !is_below;
}

kerf_earley_state kerf_earley_step(kerf_earley *s, kerf_earley_state from, unsigned symbol, kerf_history *history) {
    if (history) kerf_list_push(&history->symbols, symbol);
    if (history && history->symbols.failed) fail_memory(s);
    if (!ok(s)) return KERF_EARLEY_DEAD;
    begin_step(s);
    symbol_range same = {(int)symbol, 0, UINT8_MAX};
    const kerf_earley_item *items = (const kerf_earley_item *)kerf_intern_words(&s->states, from);
    const size_t count = kerf_intern_size(&s->states, from) / ITEM_WORDS;
    spend(s, count / 4);
    for (size_t i = 0; i < count; i++) {
        kerf_earley_item item = items[i];
        kerf_node_id at = has_unknown(s, item.earlier) ? KERF_DEAD : item.node;
        while (at && !narrow(&same, s->nodes[at].low, s->nodes[at].high)) at = s->nodes[at].other;
        if (!at) continue;
        for (uint32_t r = 0; r < size_of(s, item.earlier); r++)
            narrow(&same, earlier_symbol(s, item.earlier, r), earlier_symbol(s, item.earlier, r));
        item.earlier = earlier_after(s, item.earlier, symbol);
        go(s, item, s->nodes[at].next);
    }
    const kerf_earley_state to = history ? end_step(s, history) : end_cached_step(s);
    if (history || symbol > UINT8_MAX || !ok(s)) return to;
    kerf_earley_state *row = kerf_earley_row(s, from);
    for (int byte = same.low; byte <= same.high; byte++) row[byte] = to;
    return to;
}

size_t kerf_earley_bytes(const kerf_earley *s) {
    return kerf_intern_bytes(&s->states) + kerf_intern_bytes(&s->parts) + kerf_intern_bytes(&s->returns) +
           s->states.count * KERF_EARLEY_ROW_SIZE * sizeof *s->rows;
}

void kerf_earley_free(kerf_earley *s) {
    kerf_intern_free(&s->states);
    kerf_intern_free(&s->parts);
    kerf_intern_free(&s->returns);
    void *const arrays[] = {s->rows, s->visits, s->slots, s->items, s->words.items, s->rules.items};
    for (size_t i = 0; i < KERF_COUNT(arrays); i++) free(arrays[i]);
}

/* Marks in `moved` the parts that some words refer to; or, given `out`, copies the words with the parts' new ids. */
static void follow_words(kerf_list *out, uint32_t *moved, const uint32_t *words, size_t size, uint32_t kind) {
    for (size_t i = 0; i < size; i++) {
        const bool in_item = kind == FRAME && i % ITEM_WORDS >= offsetof(kerf_earley_item, frame) / sizeof *words;
        const bool is_part = (in_item || kind == TEXTS) && words[i] != 0 && words[i] != HERE;
        if (out)
            kerf_list_push(out, is_part ? moved[words[i]] : words[i]);
        else if (is_part)
            moved[words[i]] = 1;
    }
}

/* A part refers only to earlier ones, so one pass down marks all that are used, and one pass up moves them. */
static void move_parts(kerf_earley *to, const kerf_earley *s, uint32_t *moved) {
    for (uint32_t id = (uint32_t)s->parts.count; id > 0; id--)
        if (moved[id]) follow_words(NULL, moved, part_of(s, id) + HEADER, size_of(s, id), part_of(s, id)[0]);
    for (uint32_t id = 1; id <= s->parts.count && ok(to); id++) {
        if (!moved[id]) continue;
        begin_part(to, part_of(s, id)[0], part_of(s, id)[1]);
        follow_words(&to->words, moved, part_of(s, id) + HEADER, size_of(s, id), part_of(s, id)[0]);
        moved[id] = end_part(to);
    }
}

bool kerf_earley_collect(kerf_earley *s, kerf_earley_state *kept, size_t count) {
    uint32_t *moved = calloc(s->parts.count + 1 + count, sizeof *moved);
    if (!moved) return false;
    kerf_earley_state *states = moved + s->parts.count + 1;
    kerf_earley to = {.nodes = s->nodes, .work = INT32_MAX};
    begin_step(&to);
    for (size_t i = 0; i < count; i++)
        follow_words(NULL, moved, kerf_intern_words(&s->states, kept[i]), kerf_intern_size(&s->states, kept[i]), FRAME);
    move_parts(&to, s, moved);
    for (size_t i = 0; i < count && ok(&to); i++) {
        to.words.count = 0;
        follow_words(&to.words, moved, kerf_intern_words(&s->states, kept[i]), kerf_intern_size(&s->states, kept[i]),
                     FRAME);
        if (!to.words.failed)
            states[i] = add_state(&to, (const kerf_earley_item *)to.words.items, to.words.count / ITEM_WORDS);
        if (!states[i]) fail_memory(&to);
    }
    const bool is_whole = ok(&to);
    kerf_earley_free(is_whole ? s : &to);
    if (is_whole) {
        memcpy(kept, states, count * sizeof *kept);
        *s = to;
    }
    free(moved);
    return is_whole;
}
