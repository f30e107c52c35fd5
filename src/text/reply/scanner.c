#include "text/reply/scanner.h"

#define MARK(name) (1U << KERF_MARK_##name)

enum {
    CALL_MARKS = MARK(THINK_OPEN) - 1,
    CLOSES = MARK(CALL_CLOSE) | MARK(CLOSE),
    OPENS = MARK(OPEN) | MARK(CALL),
    MESSAGE_ENDS = MARK(HEADER) | MARK(CONTENT_CLOSE),
};

/* The text being scanned. `waits` is set when more text is needed to decide, and then the scanner must not change. */
typedef struct {
    kerf_reply_scanner *s;
    const kerf_dialect *dialect;
    kerf_str text;
    bool is_last; /* the reply ends with it */
    bool is_full; /* the scanner may look no further */
    bool waits;
} view;

typedef struct {
    kerf_mark mark;
    const char *pattern; /* NULL if no mark is there */
    size_t end;
    kerf_str name, type;
} found_mark;

void kerf_reply_scanner_init(kerf_reply_scanner *s, const kerf_reply_spec *spec, kerf_reasoning reasoning) {
    *s = (kerf_reply_scanner){.spec = spec,
                              .state = reasoning == KERF_REASONING_OPEN ? KERF_IN_REASONING : KERF_AT_START,
                              .may_reason = reasoning != KERF_REASONING_OVER || spec->enforces != KERF_ENFORCE_REPLY,
                              .is_fresh = true};
}

/* Under masks a call has no mistakes, so text that looks like one is part of a value. */
static bool is_exact(const view *v) { return v->s->spec->enforces != KERF_ENFORCE_NOTHING; }

static bool has_byte(view *v, size_t at) {
    v->waits |= at == v->text.size && !v->is_full;
    return at < v->text.size;
}

static kerf_match match(view *v, const char *pattern, size_t at) {
    const kerf_str rest = kerf_str_cut(v->text, at, v->text.size);
    const kerf_match m = kerf_mark_match(pattern, rest, v->is_full, &v->s->spec->tools);
    v->waits |= m.kind == KERF_MATCH_PARTIAL;
    return m;
}

/* Outside of markup, a call's mark counts only if it cannot be ordinary text. */
static bool is_watched(const view *v, kerf_mark mark, const char *pattern) {
    const kerf_reply_state state = v->s->state;
    if (mark == KERF_MARK_CALL_CLOSE) return !kerf_is_among(*pattern, "})"); /* a bracket is left to the literal */
    if (mark != KERF_MARK_CALL || state == KERF_IN_MARKUP || kerf_is_among(*pattern, "<>]")) return true;
    return state <= KERF_BETWEEN_PARTS && (*pattern == '[' || !*kerf_dialect_mark(v->dialect, KERF_MARK_OPEN));
}

/* The longest of `marks` that starts at `at`. */
static found_mark find(view *v, unsigned marks, size_t at) {
    const kerf_tools *tools = &v->s->spec->tools;
    found_mark best = {.end = at};
    if (tools->count == 0) marks &= ~(unsigned)CALL_MARKS;
    if (at < v->text.size) marks &= v->dialect->starting[(uint8_t)v->text.data[at]];
    for (; marks; marks &= marks - 1) {
        const kerf_mark mark = (kerf_mark)__builtin_ctz(marks);
        const kerf_spellings *spellings = &v->dialect->marks[mark];
        const bool only_first = is_exact(v) && (mark == KERF_MARK_KEY || mark == KERF_MARK_VALUE_CLOSE);
        /* A call that lacks the opening mark of its dialect counts only if it names a known tool. */
        const bool lacks_open = v->s->state < KERF_IN_MARKUP && *kerf_dialect_mark(v->dialect, KERF_MARK_OPEN);
        const bool needs_tool = mark == KERF_MARK_CALL && (lacks_open || is_exact(v));
        for (size_t i = 0; i < (only_first ? 1 : spellings->count); i++) {
            const char *pattern = spellings->items[i];
            if (!is_watched(v, mark, pattern)) continue;
            const kerf_match m = match(v, pattern, at);
            if (m.kind == KERF_MATCH_FULL && at + m.size > best.end && (!needs_tool || kerf_tools_find(tools, m.name)))
                best = (found_mark){mark, pattern, at + m.size, m.name, m.type};
        }
    }
    /* Free text follows these two marks, so they take no white space but the pattern's own line break. */
    if (best.pattern && (best.mark == KERF_MARK_KEY || best.mark == KERF_MARK_CONTENT_OPEN) &&
        best.pattern[strlen(best.pattern) - 1] == '\n')
        best.end += has_byte(v, best.end) && v->text.data[best.end] == '\n';
    return best;
}

static kerf_reply_piece piece(kerf_reply_piece_kind kind, size_t size) {
    return (kerf_reply_piece){.kind = kind, .size = size};
}
static kerf_reply_piece no_piece(void) { return (kerf_reply_piece){0}; }

static void enter(kerf_reply_scanner *s, kerf_reply_state state) {
    s->state = state;
    s->is_fresh = true;
}

static void begin_call(kerf_reply_scanner *s, kerf_str name) {
    const kerf_argument_layout layout = s->spec->dialect->layout;
    s->tool = kerf_tools_find(&s->spec->tools, name);
    s->call_count++;
    s->tag_depth = 0;
    s->is_unmarked = false;
    enter(s, layout >= KERF_LAYOUT_TAGS ? KERF_BETWEEN_TAGS : KERF_IN_ARGUMENTS);
    kerf_literal_begin(&s->literal, layout == KERF_LAYOUT_PYTHON ? KERF_LITERAL_KEYWORDS : KERF_LITERAL_ARGUMENTS);
    s->literal.takes_words = s->spec->dialect->marks[KERF_MARK_QUOTE].count > 0;
}

/* A mark ends the current call, if there is one. Unless it `closes` the call, it cuts it off. */
static void end_call(kerf_reply_scanner *s, bool closes) {
    if (s->state == KERF_IN_ARGUMENTS || s->state == KERF_IN_ENVELOPE)
        s->whole_count += kerf_literal_end(&s->literal, closes, s->json) && s->state == KERF_IN_ARGUMENTS;
    else if (s->state >= KERF_BETWEEN_TAGS)
        s->whole_count += closes;
}

static kerf_reply_piece take(kerf_reply_scanner *s, found_mark f) {
    kerf_reply_piece p = {KERF_PIECE_FRAME, f.end, f.name, f.type};
    const unsigned mark = 1U << f.mark;
    if (mark & (OPENS | CLOSES | MESSAGE_ENDS)) end_call(s, !(mark & OPENS));
    switch (f.mark) {
    case KERF_MARK_OPEN:
        p.kind = KERF_PIECE_OPEN;
        s->is_unmarked = false;
        enter(s, KERF_IN_MARKUP);
        break;
    case KERF_MARK_CALL: p.kind = KERF_PIECE_CALL, begin_call(s, f.name); break;
    case KERF_MARK_CALL_CLOSE: p.kind = KERF_PIECE_CLOSE, s->state = KERF_IN_MARKUP, s->is_fresh = false; break;
    case KERF_MARK_CLOSE: p.kind = KERF_PIECE_CLOSE, s->state = KERF_BETWEEN_PARTS; break;
    case KERF_MARK_KEY:
        p.kind = KERF_PIECE_KEY;
        s->tag_depth = s->spec->dialect->layout == KERF_LAYOUT_NESTED ? s->tag_depth + 1 : 1;
        enter(s, KERF_IN_VALUE);
        break;
    case KERF_MARK_VALUE_CLOSE:
        p.kind = s->tag_depth > 0 ? KERF_PIECE_VALUE_CLOSE : KERF_PIECE_MARKUP;
        s->tag_depth -= s->tag_depth > 0;
        s->state = KERF_BETWEEN_TAGS;
        break;
    case KERF_MARK_QUOTE:
        p.kind = s->state == KERF_IN_ENVELOPE ? KERF_PIECE_ENVELOPE : KERF_PIECE_ARGUMENTS;
        kerf_literal_mark(&s->literal, s->json);
        break;
    case KERF_MARK_THINK_OPEN: enter(s, KERF_IN_REASONING); break;
    case KERF_MARK_CONTENT_OPEN: s->state = KERF_IN_CONTENT; break;
    default: s->state = KERF_BETWEEN_PARTS;
    }
    return p;
}

/* Whether one of `marks`, or the reply's end, is next after white space. */
static bool is_followed(view *v, size_t at, unsigned marks) {
    at = kerf_skip_blanks(v->text, at);
    return has_byte(v, at) ? find(v, marks, at).pattern != NULL : v->is_last;
}

/* A schema's string may spell the mark that closes the content. */
static kerf_reply_piece scan_content(view *v) {
    const bool has_format = v->s->spec->has_format;
    const found_mark f = find(v, has_format ? MARK(CONTENT_CLOSE) : OPENS | MESSAGE_ENDS, 0);
    const bool is_mark = f.pattern && (!has_format || is_followed(v, f.end, OPENS));
    if (v->waits) return no_piece();
    return is_mark ? take(v->s, f) : piece(KERF_PIECE_CONTENT, 1);
}

static kerf_reply_piece begin_content(view *v, size_t size) {
    v->s->state = KERF_IN_CONTENT;
    return piece(KERF_PIECE_CONTENT, size);
}

static kerf_reply_piece scan_reasoning(view *v) {
    kerf_reply_scanner *s = v->s;
    const found_mark f =
        find(v, MARK(THINK_CLOSE) | (s->is_fresh ? MARK(THINK_OPEN) : 0) | (is_exact(v) ? 0 : OPENS), 0);
    if (v->waits) return no_piece();
    if (f.pattern && f.mark >= KERF_MARK_THINK_OPEN) return take(s, f);
    s->is_fresh &= kerf_is_blank(v->text.data[0]);
    return f.pattern ? piece(KERF_PIECE_QUOTED_CALL, f.end) : piece(KERF_PIECE_REASONING, 1);
}

/* Models that were not trained on their template's marks write calls as bare or fenced JSON. Returns where the first
   object starts, or SIZE_MAX. */
static size_t find_unmarked(view *v, size_t at) {
    static const char *const fences[] = {"```json {.}", "``` {.}", "[ {.}"};
    static const char *const starts[] = {"{\"name\": \"{tool}\"", "{\"tool_name\": \"{tool}\"", "{\"arguments\":",
                                         "{\"parameters\":",      "{\"type\": \"function\"",    "{\"function\":"};
    const kerf_reply_spec *spec = v->s->spec;
    if (spec->tools.count == 0 || spec->enforces == KERF_ENFORCE_REPLY) return SIZE_MAX;
    for (size_t i = 0; i < KERF_COUNT(fences); i++) {
        const kerf_match m = match(v, fences[i], at);
        if (m.kind == KERF_MATCH_FULL) at += m.size;
    }
    for (size_t i = 0; i < KERF_COUNT(starts); i++)
        if (match(v, starts[i], at).kind == KERF_MATCH_FULL) return at;
    return SIZE_MAX;
}

static kerf_reply_piece scan_literal(view *v) {
    kerf_reply_scanner *s = v->s;
    kerf_literal *l = &s->literal;
    const unsigned in_string = l->is_marked ? MARK(QUOTE) : 0, outside = MARK(OPEN) | CLOSES | MARK(CONTENT_CLOSE);
    const found_mark f = find(v, kerf_literal_in_string(l) ? in_string : outside | (l->quote ? 0 : MARK(QUOTE)), 0);
    if (v->waits) return no_piece();
    if (f.pattern) return take(s, f);
    const bool is_envelope = s->state == KERF_IN_ENVELOPE;
    kerf_literal_read(l, v->text.data[0], s->json);
    s->is_fresh = false;
    s->whole_count += l->state == KERF_LITERAL_WHOLE && !is_envelope;
    if (l->state >= KERF_LITERAL_WHOLE && l->depth == 0 && (uint8_t)v->text.data[0] < 0x80) s->state = KERF_IN_MARKUP;
    if (l->state == KERF_LITERAL_BROKEN && is_envelope) s->state = KERF_IN_CONTENT;
    return piece(is_envelope ? KERF_PIECE_ENVELOPE : KERF_PIECE_ARGUMENTS, 1);
}

/* Reads the brace at the text's start as that of an envelope or of arguments. */
static kerf_reply_piece begin_literal(kerf_reply_scanner *s, kerf_reply_state state) {
    s->state = state;
    kerf_literal_begin(&s->literal, state == KERF_IN_ENVELOPE ? KERF_LITERAL_VALUE : KERF_LITERAL_ARGUMENTS);
    kerf_literal_read(&s->literal, '{', s->json);
    return piece(state == KERF_IN_ENVELOPE ? KERF_PIECE_ENVELOPE : KERF_PIECE_ARGUMENTS, 1);
}

/* At the start, white space is content if content follows it. */
static kerf_reply_piece scan_between(view *v) {
    kerf_reply_scanner *s = v->s;
    const bool at_start = s->state == KERF_AT_START, has_headers = v->dialect->marks[KERF_MARK_HEADER].count > 0;
    const size_t at = kerf_skip_blanks(v->text, 0);
    if (at > 0 && !at_start && !s->spec->keeps_blanks) return piece(KERF_PIECE_BLANK, 1);
    const unsigned think = s->may_reason && (at_start || has_headers) ? MARK(THINK_OPEN) | MARK(THINK_CLOSE) : 0;
    const found_mark f = find(v, think | OPENS | MESSAGE_ENDS | MARK(CONTENT_OPEN), at);
    const size_t object = f.pattern ? SIZE_MAX : find_unmarked(v, at);
    if (v->waits) return no_piece();
    if (f.pattern) return take(s, f);
    if (object == SIZE_MAX) return begin_content(v, KERF_MAX(at, 1));
    s->is_unmarked = true;
    if (object == 0) return begin_literal(s, KERF_IN_ENVELOPE);
    enter(s, KERF_IN_MARKUP);
    return piece(KERF_PIECE_MARKUP, object);
}

static kerf_reply_piece scan_markup(view *v) {
    kerf_reply_scanner *s = v->s;
    const char byte = v->text.data[0];
    if (kerf_is_blank(byte)) return piece(KERF_PIECE_MARKUP, 1);
    found_mark f = find(v, MARK(OPEN) | CLOSES | MESSAGE_ENDS | (s->is_unmarked ? 0 : MARK(CALL)), 0);
    if (!f.pattern && s->is_unmarked && match(v, "```", 0).kind == KERF_MATCH_FULL)
        f = (found_mark){.mark = KERF_MARK_CLOSE, .pattern = "```", .end = 3};
    /* An id or a type may follow the arguments. */
    const kerf_match member = f.pattern ? (kerf_match){0} : match(v, ", \"{type}\": \"{id}\"", 0);
    if (v->waits) return no_piece();
    if (f.pattern) return take(s, f);
    if (member.kind == KERF_MATCH_FULL) return piece(KERF_PIECE_MARKUP, member.size);
    if (byte == '{') return begin_literal(s, KERF_IN_ENVELOPE);
    return kerf_is_among(byte, s->is_fresh ? "[" : "}],;") ? piece(KERF_PIECE_MARKUP, 1) : begin_content(v, 1);
}

static unsigned key_mark(const kerf_reply_scanner *s) { return s->tag_depth < KERF_TAG_DEPTH_LIMIT ? MARK(KEY) : 0; }

static kerf_reply_piece scan_tags(view *v) {
    kerf_reply_scanner *s = v->s;
    const char byte = v->text.data[0];
    if (kerf_is_blank(byte)) return piece(KERF_PIECE_MARKUP, 1);
    const found_mark f = find(v, key_mark(s) | MARK(VALUE_CLOSE) | (s->tag_depth > 0 ? 0 : OPENS | CLOSES), 0);
    if (v->waits) return no_piece();
    if (f.pattern) return take(s, f);
    return byte == '{' && s->is_fresh ? begin_literal(s, KERF_IN_ARGUMENTS) : begin_content(v, 1);
}

/* A value may hold its own closing mark, and may lack it. What follows a mark tells which. */
static found_mark find_value_end(view *v, bool *has_close) {
    const kerf_reply_scanner *s = v->s;
    const size_t line = v->text.data[0] == '\n';
    const bool has_lines = *kerf_dialect_mark(v->dialect, KERF_MARK_VALUE_CLOSE) == '\n';
    found_mark f = find(v, MARK(VALUE_CLOSE), has_lines ? line : 0);
    if (is_exact(v) && f.pattern) { /* masks keep only the mark's own spelling out of a value */
        const kerf_str text = kerf_trimmed(kerf_str_cut(v->text, 0, f.end));
        return kerf_str_equal(text, kerf_trimmed(kerf_str_of(f.pattern))) ? f : (found_mark){0};
    }
    if (is_exact(v) || (f.pattern && is_followed(v, f.end, MARK(KEY) | CLOSES))) return f;
    *has_close = f.pattern;
    f = find(v, CLOSES | (line ? MARK(KEY) : 0), line);
    if (!f.pattern) return f;
    const bool ends = f.mark == KERF_MARK_KEY ? s->tool && kerf_tool_property(s->tool, s->tool->parameters, f.name)
                                              : is_followed(v, f.end, MARK(CLOSE) | OPENS);
    return ends ? f : (found_mark){0};
}

static kerf_reply_piece scan_value(view *v) {
    const bool nests = v->dialect->layout == KERF_LAYOUT_NESTED;
    kerf_reply_scanner *s = v->s;
    bool has_close = false;
    const found_mark f =
        nests ? find(v, (s->is_fresh ? key_mark(s) : 0) | MARK(VALUE_CLOSE), 0) : find_value_end(v, &has_close);
    if (v->waits) return no_piece();
    s->value_has_close = has_close || (s->value_has_close && !s->is_fresh);
    s->is_fresh = false;
    /* A value that both holds the mark and lacks it has no plain end. */
    if (f.pattern && f.mark != KERF_MARK_VALUE_CLOSE && s->value_has_close) return begin_content(v, 1);
    return f.pattern ? take(s, f) : piece(KERF_PIECE_VALUE, 1);
}

kerf_reply_piece kerf_reply_scanner_next(kerf_reply_scanner *s, kerf_str text, bool is_last) {
    view v = {.s = s,
              .dialect = s->spec->dialect,
              .text = {text.data, KERF_MIN(text.size, KERF_MARK_LIMIT)},
              .is_last = is_last && text.size < KERF_MARK_LIMIT,
              .is_full = is_last || text.size >= KERF_MARK_LIMIT};
    if (text.size == 0) return no_piece();
    switch (s->state) {
    case KERF_AT_START:
    case KERF_BETWEEN_PARTS: return scan_between(&v);
    case KERF_IN_REASONING: return scan_reasoning(&v);
    case KERF_IN_CONTENT: return scan_content(&v);
    case KERF_IN_MARKUP: return scan_markup(&v);
    case KERF_BETWEEN_TAGS: return scan_tags(&v);
    case KERF_IN_VALUE: return scan_value(&v);
    default: return scan_literal(&v);
    }
}
