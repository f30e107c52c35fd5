/* Arguments written like JSON, but with bare keys, and with strings between two marks and without escapes. Keys and
   values are taken in turn whatever stands between them, so that what comes out is JSON once it closes. */
#include "text/reply/splitter.h"

static bool wants_key(const kerf_splitter *s) { return s->nest.data[s->nest.size - 1] == '}' && !s->call.has_key; }

static void begin_item(kerf_splitter *s) {
    if (s->call.has_items && !s->call.has_key) kerf_arguments_put(s, ", ");
}

static void end_item(kerf_splitter *s) {
    s->call.has_key = wants_key(s);
    s->call.has_items = true;
    if (s->call.has_key) kerf_arguments_put(s, ": ");
}

static void end_word(kerf_splitter *s) {
    const kerf_slice word = kerf_trimmed(kerf_slice_in(&s->word));
    if (word.size == 0) return;
    begin_item(s);
    const unsigned types = wants_key(s) ? KERF_TYPE_STRING : KERF_TYPE_ANY;
    if (!kerf_arguments_put_json(s, word, types)) kerf_arguments_put_string(s, word);
    end_item(s);
    kerf_buffer_clear(&s->word);
}

static void open_container(kerf_splitter *s, char byte) {
    if (s->nest.size > 0) begin_item(s);
    if (s->nest.size > 0 && wants_key(s)) kerf_arguments_put(s, "\"\": ");
    kerf_arguments_put(s, byte == '{' ? "{" : "[");
    kerf_buffer_puts(&s->nest, byte == '{' ? "}" : "]");
    s->call.has_key = s->call.has_items = false;
}

static void close_container(kerf_splitter *s) {
    if (s->call.has_key) kerf_arguments_put(s, "null");
    kerf_arguments_put(s, s->nest.data[--s->nest.size] == '}' ? "}" : "]");
    s->call.has_key = false;
    s->call.has_items = true;
}

void kerf_quoted_begin(kerf_splitter *s) {
    s->state = KERF_IN_QUOTED_ARGUMENTS;
    s->call.wrote_arguments = true;
    open_container(s, '{');
    if (s->nest.failed) s->state = KERF_IN_VERBATIM;
}

void kerf_quoted_read(kerf_splitter *s, char byte) {
    const bool starts = s->word.size == 0;
    if (s->state == KERF_IN_QUOTES) {
        kerf_arguments_put_escaped(s, (kerf_slice){&byte, 1});
    } else if (s->call.in_string || (starts && byte == '"')) { /* models also write JSON's own strings */
        kerf_call_track(&s->call, byte);
        kerf_buffer_append(&s->word, &byte, 1);
    } else if (starts && (byte == '{' || byte == '[')) {
        open_container(s, byte);
    } else if (byte == '}' || byte == ']') {
        end_word(s);
        close_container(s);
        if (s->nest.size == 0) kerf_call_end(s);
    } else if (byte == ',' || (byte == ':' && (starts || wants_key(s)))) {
        end_word(s);
    } else if (!starts || !kerf_is_blank(byte)) {
        kerf_buffer_append(&s->word, &byte, 1);
    }
}

void kerf_quoted_quote(kerf_splitter *s) {
    const bool opens = s->state != KERF_IN_QUOTES;
    if (opens) end_word(s), begin_item(s);
    kerf_arguments_put(s, "\"");
    if (!opens) end_item(s);
    s->state = opens ? KERF_IN_QUOTES : KERF_IN_QUOTED_ARGUMENTS;
}
