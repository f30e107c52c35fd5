/* The inside of a tool call: its name, and arguments that are JSON. */
#include "text/reply/splitter.h"

void kerf_call_begin(kerf_splitter *s, kerf_split_state state) {
    s->state = state;
    s->call = (kerf_call_progress){.unmarked = state == KERF_IN_ENVELOPE && !s->within_marks};
    kerf_buffer *const buffers[] = {&s->name, &s->word, &s->arguments, &s->nest, &s->raw};
    for (size_t i = 0; i < KERF_COUNT(buffers); i++) kerf_buffer_clear(buffers[i]);
}

static void announce(kerf_splitter *s) {
    if (s->call.announced || s->name.size == 0 || (s->call.unmarked && !s->call.has_arguments)) return;
    s->call.announced = true;
    s->call_count++;
    if (!s->has_text) kerf_buffer_clear(&s->blanks);
    kerf_split_emit(s, KERF_PART_CALL, kerf_slice_in(&s->name));
    kerf_split_emit(s, KERF_PART_ARGUMENTS, kerf_slice_in(&s->arguments));
}

static void add_arguments(kerf_splitter *s, kerf_slice text) {
    s->call.wrote_arguments |= text.size > 0;
    if (s->call.announced)
        kerf_split_emit(s, KERF_PART_ARGUMENTS, text);
    else
        kerf_buffer_append(&s->arguments, text.data, text.size);
}

void kerf_call_track(kerf_call_progress *call, char byte) {
    if (call->in_string) {
        call->in_string = call->escaped || byte != '"';
        call->escaped = !call->escaped && byte == '\\';
    } else {
        call->in_string = byte == '"';
        call->depth += byte == '{' || byte == '[';
        call->depth -= (byte == '}' || byte == ']') && call->depth > 0;
    }
}

static bool word_is(const kerf_splitter *s, const char *text) {
    return kerf_slice_equal(kerf_slice_in(&s->word), kerf_slice_of(text));
}

/* False if the key shows that the object is no call. */
static bool end_key(kerf_splitter *s) {
    kerf_call_progress *call = &s->call;
    call->field = KERF_FIELD_OTHER;
    if (word_is(s, "\"name\"") && s->name.size == 0) call->field = KERF_FIELD_NAME;
    if ((word_is(s, "\"arguments\"") || word_is(s, "\"parameters\"")) && !call->has_arguments) {
        call->field = KERF_FIELD_ARGUMENTS;
        call->has_arguments = true;
    }
    const bool fits = !call->unmarked || call->announced || call->field != KERF_FIELD_OTHER || word_is(s, "\"type\"");
    kerf_buffer_clear(&s->word);
    announce(s);
    return fits;
}

/* Takes a value that was kept whole: the name, or arguments that are no object, such as a string that holds one.
   False if it shows that the object is no call. */
static bool end_member(kerf_splitter *s) {
    const kerf_envelope_field field = s->call.field;
    const kerf_json *value = NULL;
    kerf_json_doc doc = {0};
    if (s->word.size > 0 && s->word.data[0] == '"')
        s->failed |= kerf_json_parse(&value, &doc, s->word.data, s->word.size, "", NULL) == KERF_E_MEMORY;
    const kerf_slice text = value ? kerf_slice_of(kerf_json_text(value)) : kerf_slice_in(&s->word);
    const bool fits =
        field != KERF_FIELD_NAME || (value && (!s->call.unmarked || kerf_shape_tool(s->shape, text.data)));
    if (field == KERF_FIELD_NAME && fits) kerf_buffer_append(&s->name, text.data, text.size);
    if (field == KERF_FIELD_ARGUMENTS && !word_is(s, "null")) add_arguments(s, text);
    kerf_json_doc_free(&doc);
    s->call.field = KERF_FIELD_KEY;
    kerf_buffer_clear(&s->word);
    announce(s);
    return fits || !s->call.unmarked;
}

static void read_envelope(kerf_splitter *s, char byte) {
    kerf_call_progress *call = &s->call;
    const size_t depth = call->depth;
    const bool at_top = depth == 1 && !call->in_string;
    kerf_call_track(call, byte);
    if (depth == 0 || (at_top && kerf_is_blank(byte))) return;
    if (call->depth == 0) {
        kerf_call_end(s);
    } else if (at_top && (byte == ',' || (byte == ':' && call->field == KERF_FIELD_KEY))) {
        if (!(byte == ',' ? end_member(s) : end_key(s))) kerf_split_to_content(s, kerf_slice_in(&s->raw));
    } else if (call->field == KERF_FIELD_ARGUMENTS && s->word.size == 0 && (depth > 1 || byte == '{')) {
        add_arguments(s, (kerf_slice){&byte, 1});
    } else if (call->field != KERF_FIELD_OTHER && !(call->field == KERF_FIELD_ARGUMENTS && call->wrote_arguments)) {
        kerf_buffer_append(&s->word, &byte, 1);
    }
}

static void read_arguments(kerf_splitter *s, char byte) {
    if (s->state == KERF_BEFORE_ARGUMENTS && byte != '{') return;
    s->state = KERF_IN_ARGUMENTS;
    kerf_call_track(&s->call, byte);
    add_arguments(s, (kerf_slice){&byte, 1});
    if (s->call.depth == 0) kerf_call_end(s);
}

static void end_name(kerf_splitter *s) {
    announce(s);
    s->state = s->shape->dialect->layout == KERF_LAYOUT_TAGS ? KERF_BETWEEN_TAGS : KERF_BEFORE_ARGUMENTS;
    if (!s->call.announced) s->state = KERF_BETWEEN_CALLS;
}

static void read_name(kerf_splitter *s, char byte) {
    if (s->name.size == 0 && byte == '[') { /* a list of envelopes instead */
        s->state = KERF_BETWEEN_CALLS;
    } else if (s->name.size > 0 && byte == '{' && s->shape->dialect->layout == KERF_LAYOUT_NAMED) {
        end_name(s);
        read_arguments(s, byte);
    } else if (s->name.size > 0 && byte == '{' && s->shape->dialect->layout == KERF_LAYOUT_QUOTED) {
        announce(s);
        kerf_quoted_begin(s);
    } else if (!kerf_is_blank(byte)) {
        kerf_buffer_append(&s->name, &byte, 1);
    }
}

void kerf_call_read(kerf_splitter *s, char byte) {
    if (!s->call.announced) kerf_buffer_append(&s->raw, &byte, 1);
    switch (s->state) {
    case KERF_IN_ENVELOPE: read_envelope(s, byte); break;
    case KERF_IN_NAME: read_name(s, byte); break;
    case KERF_BEFORE_ARGUMENTS:
    case KERF_IN_ARGUMENTS: read_arguments(s, byte); break;
    case KERF_IN_QUOTED_ARGUMENTS:
    case KERF_IN_QUOTES: kerf_quoted_read(s, byte); break;
    case KERF_IN_KEY: kerf_buffer_append(&s->word, &byte, 1); break;
    case KERF_IN_VALUE: kerf_tags_read_value(s, byte); break;
    default: break; /* what stands between tags means nothing */
    }
}

void kerf_call_mark(kerf_splitter *s, kerf_mark mark) {
    if (mark == KERF_MARK_QUOTE) {
        kerf_quoted_quote(s);
    } else if (s->state == KERF_IN_NAME) {
        end_name(s);
    } else if (s->state == KERF_IN_KEY) {
        kerf_tags_begin_value(s);
    } else if (s->state == KERF_IN_VALUE) {
        kerf_tags_end_value(s);
    } else if (mark == KERF_MARK_KEY_OPEN) {
        kerf_buffer_clear(&s->word);
        s->state = KERF_IN_KEY;
    }
}

void kerf_call_cut(kerf_splitter *s) {
    if (!s->call.announced) {
        kerf_split_to_content(s, kerf_slice_in(&s->raw));
        return;
    }
    if (!s->call.wrote_arguments) add_arguments(s, kerf_slice_of("{")); /* clients take no text for no arguments */
    s->state = KERF_BETWEEN_CALLS;
}

void kerf_call_end(kerf_splitter *s) {
    const bool lacks_value = s->call.field == KERF_FIELD_ARGUMENTS && s->word.size == 0;
    if (s->state == KERF_IN_ENVELOPE) end_member(s);
    if (s->call.announced && !lacks_value && s->state != KERF_IN_KEY) {
        const bool in_tags = s->state == KERF_BETWEEN_TAGS;
        add_arguments(s, kerf_slice_of(!s->call.wrote_arguments ? "{}" : in_tags ? "}" : ""));
    }
    kerf_call_cut(s);
}
