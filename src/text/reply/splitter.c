#include "text/reply/splitter.h"

#include <stdlib.h>

#define BUFFERS(s) {&(s)->held, &(s)->blanks, &(s)->markup, &(s)->json, &(s)->tags.value, &(s)->quoted, &(s)->texts}

void kerf_splitter_init(kerf_splitter *s, const kerf_reply_spec *spec, kerf_reasoning reasoning) {
    *s = (kerf_splitter){0};
    kerf_reply_scanner_init(&s->scanner, spec, reasoning);
    s->scanner.json = &s->json;
}

void kerf_splitter_free(kerf_splitter *s) {
    kerf_buffer *const buffers[] = BUFFERS(s);
    for (size_t i = 0; i < KERF_COUNT(buffers); i++) kerf_buffer_free(buffers[i]);
    free(s->parts);
}

static void emit(kerf_splitter *s, kerf_part_kind kind, kerf_str text) {
    const bool of_call = kind >= KERF_PART_CALL;
    if (text.size == 0 || (of_call && s->scanner.spec->one_call && s->call_count > 1)) return;
    if (s->part_count == 0 || s->parts[s->part_count - 1].kind != kind || kind == KERF_PART_CALL) {
        s->failed |= !KERF_RESERVE(s->parts, s->part_capacity, s->part_count + 1);
        if (s->failed) return;
        if (s->part_count > 0) kerf_buffer_append(&s->texts, "", 1);
        s->parts[s->part_count++] = (kerf_part){.kind = kind, .call = of_call ? s->call_count - 1 : 0};
    }
    kerf_buffer_append(&s->texts, text.data, text.size);
    s->parts[s->part_count - 1].text_size += text.size;
}

static void flush(kerf_splitter *s, kerf_part_kind kind, kerf_buffer *buffer) {
    emit(s, kind, kerf_str_in(buffer));
    kerf_buffer_clear(buffer);
}

/* White space waits for the text after it, since that before a mark is dropped. */
static void put_text(kerf_splitter *s, kerf_part_kind kind, kerf_str text) {
    for (size_t i = 0; i < text.size; i++) {
        if (!kerf_is_blank(text.data[i])) {
            flush(s, kind, &s->blanks);
            emit(s, kind, kerf_str_cut(text, i, i + 1));
        } else if (kind == KERF_PART_CONTENT || s->has_reasoning) {
            kerf_buffer_append(&s->blanks, &text.data[i], 1);
        }
        s->has_reasoning |= kind == KERF_PART_REASONING && !kerf_is_blank(text.data[i]);
    }
}

static void put_content(kerf_splitter *s, kerf_str text) {
    const kerf_reply_spec *spec = s->scanner.spec;
    if (text.size == 0) return;
    if (s->is_apart && s->has_content && s->blanks.size == 0) kerf_buffer_puts(&s->blanks, "\n");
    s->is_apart = false;
    s->has_content = true;
    put_text(s, KERF_PART_CONTENT, text);
    if (spec->tools.count == 0 || spec->has_format) flush(s, KERF_PART_CONTENT, &s->blanks);
}

/* What looked like the start of a call was none. */
static void release_markup(kerf_splitter *s) {
    put_content(s, kerf_str_in(&s->markup));
    kerf_buffer_clear(&s->markup);
}

static void put_markup(kerf_splitter *s, kerf_str text) {
    if (s->markup_use == KERF_MARKUP_PENDING) kerf_buffer_append(&s->markup, text.data, text.size);
    if (s->markup_use == KERF_MARKUP_CONTENT) put_content(s, text);
}

static void announce(kerf_splitter *s, kerf_str name) {
    s->call_count++;
    s->is_apart = true;
    s->markup_use = KERF_MARKUP_DROPPED;
    kerf_buffer_clear(&s->markup);
    emit(s, KERF_PART_CALL, name);
}

/* With no marks around it, an envelope is a call only of a known tool that masks need not have held. */
static bool may_call(const kerf_splitter *s, kerf_str name, bool is_marked) {
    const kerf_reply_spec *spec = s->scanner.spec;
    const kerf_tool *tool = kerf_tools_find(&spec->tools, name);
    if (name.size == 0 || s->markup_use == KERF_MARKUP_CONTENT) return false;
    return is_marked || (tool && !(tool->is_strict && spec->enforces != KERF_ENFORCE_NOTHING));
}

static void end_envelope(kerf_splitter *s, bool is_marked) {
    kerf_json_doc doc = {0};
    kerf_buffer arguments = {0};
    const kerf_str name = kerf_envelope_read(&arguments, &doc, kerf_str_in(&s->json), is_marked);
    if (may_call(s, name, is_marked)) {
        announce(s, name);
        emit(s, KERF_PART_ARGUMENTS, kerf_str_in(&arguments));
    } else {
        release_markup(s);
        s->markup_use = KERF_MARKUP_CONTENT;
    }
    s->failed |= doc.failed || arguments.failed;
    kerf_buffer_clear(&s->json);
    kerf_buffer_free(&arguments);
    kerf_json_doc_free(&doc);
}

static void release_quoted(kerf_splitter *s) {
    put_text(s, KERF_PART_REASONING, kerf_str_in(&s->quoted));
    kerf_buffer_clear(&s->quoted);
}

/* Whether the reasoning that is kept back is still nothing but calls of known tools. */
static bool try_quoted(kerf_splitter *s, bool is_last) {
    for (;;) {
        const kerf_str rest = kerf_str_cut(kerf_str_in(&s->quoted), s->tried, s->quoted.size);
        const kerf_reply_piece piece = kerf_reply_scanner_next(&s->trial, rest, is_last);
        if (piece.size == 0) return true;
        if (piece.kind == KERF_PIECE_CONTENT || piece.kind == KERF_PIECE_ENVELOPE) return false;
        if (piece.kind == KERF_PIECE_CALL && !s->trial.tool) return false;
        s->tried += piece.size;
    }
}

static void put_reasoning(kerf_splitter *s, kerf_reply_piece piece, kerf_str text) {
    if (s->quoted.size == 0 && piece.kind == KERF_PIECE_REASONING) {
        put_text(s, KERF_PART_REASONING, text);
        return;
    }
    if (s->quoted.size == 0) {
        kerf_reply_scanner_init(&s->trial, s->scanner.spec, KERF_REASONING_OVER);
        s->tried = 0;
    }
    kerf_buffer_append(&s->quoted, text.data, text.size);
    if (!try_quoted(s, false)) release_quoted(s);
}

/* `before` and `is_marked` are as the scanner had them before the piece. */
static void read_piece(kerf_splitter *s, kerf_reply_state before, bool is_marked, kerf_reply_piece piece,
                       kerf_str text) {
    if (before >= KERF_BETWEEN_TAGS) kerf_tag_values_read(&s->tags, piece, text, &s->json);
    const bool may_open =
        piece.kind == KERF_PIECE_ENVELOPE || (piece.kind == KERF_PIECE_MARKUP && before < KERF_IN_MARKUP);
    if (may_open && s->markup_use == KERF_MARKUP_DROPPED) s->markup_use = KERF_MARKUP_PENDING;
    if (piece.kind == KERF_PIECE_ENVELOPE) put_markup(s, text);
    if (s->scanner.state == KERF_IN_ENVELOPE) return;
    if (before == KERF_IN_ENVELOPE) end_envelope(s, is_marked);
    flush(s, KERF_PART_ARGUMENTS, &s->json);
    switch (piece.kind) {
    case KERF_PIECE_CONTENT:
        release_markup(s);
        put_content(s, text);
        s->markup_use = KERF_MARKUP_PENDING;
        break;
    case KERF_PIECE_REASONING:
    case KERF_PIECE_QUOTED_CALL: put_reasoning(s, piece, text); break;
    case KERF_PIECE_FRAME:
        release_markup(s);
        if (before == KERF_IN_REASONING) release_quoted(s);
        kerf_buffer_clear(&s->blanks);
        s->has_reasoning = false;
        s->is_apart = true;
        break;
    case KERF_PIECE_BLANK:
        if (s->markup.size > 0 || s->markup_use == KERF_MARKUP_CONTENT) put_markup(s, text);
        break;
    case KERF_PIECE_OPEN: s->markup_use = KERF_MARKUP_PENDING, put_markup(s, text); break;
    case KERF_PIECE_MARKUP:
    case KERF_PIECE_CLOSE: put_markup(s, text); break;
    case KERF_PIECE_CALL:
        announce(s, piece.name);
        emit(s, KERF_PART_ARGUMENTS, kerf_str_of("{"));
        kerf_tag_values_begin(&s->tags, s->scanner.spec, s->scanner.tool);
        break;
    default: break;
    }
}

/* Returns how many bytes it took. */
static size_t read_text(kerf_splitter *s, kerf_str text, bool is_last) {
    for (size_t at = 0;;) {
        const kerf_reply_state before = s->scanner.state;
        const bool is_marked = !s->scanner.is_unmarked;
        const kerf_reply_piece piece = kerf_reply_scanner_next(&s->scanner, kerf_str_cut(text, at, text.size), is_last);
        if (piece.size == 0) return at;
        read_piece(s, before, is_marked, piece, kerf_str_cut(text, at, at + piece.size));
        at += piece.size;
    }
}

/* A model that ends its reply with whole calls, and has not closed its reasoning, forgot to. */
static void recover_quoted(kerf_splitter *s) {
    if (!try_quoted(s, true) || s->trial.call_count == 0 || s->trial.whole_count < s->trial.call_count) return;
    s->scanner.state = KERF_BETWEEN_PARTS;
    kerf_buffer_clear(&s->blanks);
    kerf_buffer calls = s->quoted;
    s->quoted = (kerf_buffer){.failed = calls.failed};
    read_text(s, kerf_str_in(&calls), true);
    kerf_buffer_free(&calls);
}

static void finish_reply(kerf_splitter *s, bool is_cut) {
    const kerf_str held = kerf_str_in(&s->held), mark = kerf_trimmed(held);
    const bool in_marks = s->scanner.state >= KERF_IN_MARKUP && !s->scanner.is_unmarked;
    /* A reply that is cut off inside a mark does not show it, though one byte is too little to tell by. */
    if (!is_cut || !(in_marks || (mark.size > 1 && mark.data[0] == '<'))) read_text(s, held, true);
    if (!is_cut && s->quoted.size > 0) recover_quoted(s);
    release_quoted(s);
    const kerf_reply_state state = s->scanner.state;
    if (state == KERF_IN_ENVELOPE) kerf_buffer_clear(&s->json);
    if (state == KERF_IN_ARGUMENTS) kerf_literal_end(&s->scanner.literal, false, &s->json);
    if (state == KERF_IN_VALUE) kerf_tag_values_cut(&s->tags, &s->json);
    flush(s, KERF_PART_ARGUMENTS, &s->json);
    if (!is_cut || !in_marks || state == KERF_IN_ENVELOPE) release_markup(s);
    if (state != KERF_IN_REASONING && s->call_count == 0) flush(s, KERF_PART_CONTENT, &s->blanks);
    kerf_buffer *const spent[] = {&s->held, &s->markup, &s->blanks};
    for (size_t i = 0; i < KERF_COUNT(spent); i++) kerf_buffer_clear(spent[i]);
    s->scanner.state = KERF_IN_CONTENT;
}

bool kerf_splitter_push(kerf_splitter *s, kerf_str text, kerf_finish finish) {
    s->part_count = s->texts.size = 0;
    kerf_buffer_append(&s->held, text.data, text.size);
    const size_t used = read_text(s, kerf_str_in(&s->held), false);
    s->held.size -= used;
    if (used > 0) memmove(s->held.data, s->held.data + used, s->held.size);
    if (finish != KERF_FINISH_NONE) finish_reply(s, finish != KERF_FINISH_STOP);
    kerf_buffer *const buffers[] = BUFFERS(s);
    for (size_t i = 0; i < KERF_COUNT(buffers); i++) s->failed |= buffers[i]->failed;
    for (size_t i = 0, at = 0; i < s->part_count && !s->failed; at += s->parts[i++].text_size + 1)
        s->parts[i].text = s->texts.data + at;
    return !s->failed;
}
