/* Marks, reasoning and content. */
#include "text/reply/splitter.h"

#include <stdlib.h>

#define MARK(name) (1U << KERF_MARK_##name)

void kerf_splitter_init(kerf_splitter *s, const kerf_shape *shape, kerf_reasoning reasoning) {
    *s = (kerf_splitter){.shape = shape, .state = reasoning == KERF_REASONING_OPEN ? KERF_IN_REASONING : KERF_AT_START};
    if (shape->tool_count == 0 && !*shape->dialect->marks[KERF_MARK_THINK_OPEN]) s->state = KERF_IN_VERBATIM;
}

#define BUFFERS(s) \
    {&(s)->held, &(s)->blanks, &(s)->name, &(s)->word, &(s)->arguments, &(s)->nest, &(s)->raw, &(s)->texts}

void kerf_splitter_free(kerf_splitter *s) {
    kerf_buffer *const buffers[] = BUFFERS(s);
    for (size_t i = 0; i < KERF_COUNT(buffers); i++) kerf_buffer_free(buffers[i]);
    free(s->parts);
}

void kerf_split_emit(kerf_splitter *s, kerf_part_kind kind, kerf_slice text) {
    const bool of_call = kind >= KERF_PART_CALL;
    if (text.size == 0 || (of_call && s->shape->one_call && s->call_count > 1)) return;
    if (s->part_count == 0 || s->parts[s->part_count - 1].kind != kind || kind == KERF_PART_CALL) {
        s->failed |= !KERF_RESERVE(s->parts, s->part_capacity, s->part_count + 1);
        if (s->failed) return;
        if (s->part_count > 0) kerf_buffer_append(&s->texts, "", 1);
        s->parts[s->part_count++] = (kerf_part){.kind = kind, .call = of_call ? s->call_count - 1 : 0};
    }
    kerf_buffer_append(&s->texts, text.data, text.size);
    s->parts[s->part_count - 1].text_size += text.size;
}

/* White space waits for the text after it. */
static void read_text(kerf_splitter *s, kerf_part_kind kind, char byte) {
    if (kerf_is_blank(byte)) {
        if (s->has_text || s->state == KERF_AT_START) kerf_buffer_append(&s->blanks, &byte, 1);
        return;
    }
    kerf_split_emit(s, kind, kerf_slice_in(&s->blanks));
    kerf_split_emit(s, kind, (kerf_slice){&byte, 1});
    kerf_buffer_clear(&s->blanks);
    s->has_text = true;
}

void kerf_split_to_content(kerf_splitter *s, kerf_slice text) {
    for (size_t i = 0; i < text.size; i++) read_text(s, KERF_PART_CONTENT, text.data[i]);
    s->state = s->shape->tool_count == 0 || s->shape->has_schema ? KERF_IN_VERBATIM : KERF_IN_CONTENT;
    if (s->state == KERF_IN_CONTENT) return;
    kerf_split_emit(s, KERF_PART_CONTENT, kerf_slice_in(&s->blanks));
    kerf_buffer_clear(&s->blanks);
}

/* The first byte of the content, or one that follows a call or its opening mark. */
static void read_unplaced(kerf_splitter *s, char byte) {
    const kerf_layout layout = s->shape->tool_count ? s->shape->dialect->layout : KERF_LAYOUT_UNKNOWN;
    const bool in_list = s->state == KERF_BETWEEN_CALLS && (s->within_marks || layout == KERF_LAYOUT_BARE);
    if (kerf_is_blank(byte)) {
        if (s->state != KERF_BETWEEN_CALLS) read_text(s, KERF_PART_CONTENT, byte);
    } else if (byte == '{' && (in_list || layout == KERF_LAYOUT_BARE)) {
        kerf_call_begin(s, KERF_IN_ENVELOPE);
        kerf_call_read(s, byte);
    } else if (!in_list || !byte || !strchr("[],;", byte)) {
        kerf_split_to_content(s, (kerf_slice){&byte, 1});
    }
}

static void read_byte(kerf_splitter *s, char byte) {
    switch (s->state) {
    case KERF_AT_START:
    case KERF_BEFORE_CONTENT:
    case KERF_BETWEEN_CALLS: read_unplaced(s, byte); break;
    case KERF_IN_REASONING: read_text(s, KERF_PART_REASONING, byte); break;
    case KERF_IN_CONTENT: read_text(s, KERF_PART_CONTENT, byte); break;
    case KERF_IN_VERBATIM: kerf_split_emit(s, KERF_PART_CONTENT, (kerf_slice){&byte, 1}); break;
    default: kerf_call_read(s, byte);
    }
}

static bool is_in_call(const kerf_splitter *s) { return s->state > KERF_BETWEEN_CALLS; }

/* The marks that mean something here. */
static unsigned watched(const kerf_splitter *s) {
    const bool is_named = s->shape->dialect->layout == KERF_LAYOUT_NAMED;
    const unsigned bounds = MARK(OPEN) | MARK(CLOSE) | MARK(NAME_OPEN) | MARK(NAME_CLOSE);
    const unsigned calls = s->shape->tool_count == 0 ? 0 : bounds | (is_named ? MARK(NAME_END) | MARK(ID_OPEN) : 0);
    switch (s->state) {
    case KERF_AT_START: return MARK(THINK_OPEN) | calls;
    case KERF_IN_REASONING: return MARK(THINK_CLOSE) | (s->has_text ? 0 : MARK(THINK_OPEN));
    case KERF_IN_VERBATIM: return 0;
    case KERF_IN_NAME:
    case KERF_IN_KEY: return calls | MARK(NAME_END);
    case KERF_IN_QUOTED_ARGUMENTS: return s->call.in_string ? 0 : calls | MARK(QUOTE);
    case KERF_IN_QUOTES: return MARK(QUOTE);
    case KERF_BETWEEN_TAGS: return calls | MARK(KEY_OPEN);
    case KERF_IN_VALUE: return MARK(KEY_CLOSE);
    default: return is_in_call(s) && s->call.in_string ? 0 : calls;
    }
}

static void read_mark(kerf_splitter *s, kerf_mark mark) {
    const bool closes_call = mark == KERF_MARK_CLOSE || mark == KERF_MARK_NAME_CLOSE;
    const bool bounds_call = closes_call || mark == KERF_MARK_OPEN || mark == KERF_MARK_NAME_OPEN;
    if (mark < KERF_MARK_OPEN) {
        s->state = mark == KERF_MARK_THINK_OPEN ? KERF_IN_REASONING : KERF_BEFORE_CONTENT;
        s->has_text = false;
        kerf_buffer_clear(&s->blanks);
    } else if (!bounds_call) {
        if (is_in_call(s)) kerf_call_mark(s, mark);
    } else {
        if (is_in_call(s)) (closes_call ? kerf_call_end : kerf_call_cut)(s);
        if (!s->has_text) kerf_buffer_clear(&s->blanks);
        s->within_marks = mark == KERF_MARK_OPEN;
        const kerf_layout layout = s->shape->dialect->layout;
        const bool name_follows = layout == KERF_LAYOUT_NAMED || layout == KERF_LAYOUT_QUOTED;
        if (mark == KERF_MARK_NAME_OPEN || (mark == KERF_MARK_OPEN && name_follows))
            kerf_call_begin(s, KERF_IN_NAME);
        else if (mark == KERF_MARK_OPEN)
            s->state = KERF_BETWEEN_CALLS;
    }
}

/* Reads the held bytes until they may be the start of a mark. With `is_last`, no more will come to complete one. */
static void scan(kerf_splitter *s, bool is_last) {
    kerf_buffer *held = &s->held;
    while (held->size > 0) {
        size_t used = 0;
        bool may_complete = false;
        for (unsigned marks = watched(s), mark = 0; marks >> mark && !used; mark++) {
            const kerf_slice text = kerf_slice_of(marks >> mark & 1 ? s->shape->dialect->marks[mark] : "");
            if (text.size == 0 || memcmp(text.data, held->data, KERF_MIN(text.size, held->size)) != 0) continue;
            may_complete = true;
            if (text.size > held->size) continue;
            used = text.size;
            read_mark(s, (kerf_mark)mark);
        }
        if (!used && may_complete && !is_last) return;
        if (!used) read_byte(s, held->data[used++]);
        held->size -= used;
        memmove(held->data, held->data + used, held->size);
    }
}

static void finish_reply(kerf_splitter *s, bool is_cut) {
    /* A reply that is cut off inside a mark does not show it, though one byte is too little to tell by. */
    if (is_cut && s->held.size > 1) s->held.size = 0;
    scan(s, true);
    const bool may_be_content = !is_cut || (s->call.unmarked && s->name.size == 0);
    if (is_in_call(s) && (s->call.announced || may_be_content)) kerf_call_cut(s);
    if (s->state == KERF_AT_START || (s->state == KERF_IN_CONTENT && s->call_count == 0))
        kerf_split_emit(s, KERF_PART_CONTENT, kerf_slice_in(&s->blanks));
    s->state = KERF_IN_VERBATIM;
}

bool kerf_splitter_push(kerf_splitter *s, kerf_slice text, kerf_finish finish) {
    s->part_count = s->texts.size = 0;
    for (size_t i = 0; i < text.size; i++) {
        kerf_buffer_append(&s->held, &text.data[i], 1);
        scan(s, false);
    }
    if (finish != KERF_FINISH_NONE) finish_reply(s, finish != KERF_FINISH_STOP);
    kerf_buffer *const buffers[] = BUFFERS(s);
    for (size_t i = 0; i < KERF_COUNT(buffers); i++) s->failed |= buffers[i]->failed;
    for (size_t i = 0, at = 0; i < s->part_count && !s->failed; at += s->parts[i++].text_size + 1)
        s->parts[i].text = s->texts.data + at;
    return !s->failed;
}
