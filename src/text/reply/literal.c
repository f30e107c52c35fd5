#include "text/reply/literal.h"

static void put(kerf_buffer *out, const char *bytes, size_t size) {
    if (out) kerf_buffer_append(out, bytes, size);
}

static void put_text(kerf_buffer *out, const char *text) { put(out, text, strlen(text)); }

void kerf_literal_escape(kerf_buffer *out, char byte) {
    if (out && (byte == '"' || byte == '\\' || (uint8_t)byte < ' '))
        kerf_json_escape(out, &byte, 1);
    else
        put(out, &byte, 1);
}

static void put_escaped(kerf_buffer *out, kerf_str text) {
    for (size_t i = 0; i < text.size; i++) kerf_literal_escape(out, text.data[i]);
}

static kerf_str take_word(kerf_literal *l) {
    const kerf_str word = {l->word, l->word_size};
    l->word_size = 0;
    return word;
}

static char closer_of(const kerf_literal *l) { return (char)(l->depth > 0 ? l->closers[l->depth - 1] : '\0'); }
static bool in_keywords(const kerf_literal *l) { return l->kind == KERF_LITERAL_KEYWORDS && l->depth == 1; }
static bool in_object(const kerf_literal *l) { return closer_of(l) == '}' || in_keywords(l); }
static bool is_colon(const kerf_literal *l, char byte) { return byte == ':' || (byte == '=' && in_keywords(l)); }

void kerf_literal_begin(kerf_literal *l, kerf_literal_kind kind) {
    static const kerf_literal_state states[] = {KERF_WANTS_VALUE, KERF_WANTS_BRACE, KERF_WANTS_ITEM};
    *l = (kerf_literal){.kind = kind, .state = states[kind], .depth = kind == KERF_LITERAL_KEYWORDS, .closers = ")"};
}

/* Copies a byte of a literal that could not be repaired. Brackets are still counted, to find where it ends. */
static void pass_on(kerf_literal *l, char byte, kerf_buffer *out) {
    const bool is_python = l->kind == KERF_LITERAL_KEYWORDS;
    put(out, &byte, 1);
    l->depth += kerf_is_among(byte, is_python ? "{[(" : "{[");
    l->depth -= l->depth > 0 && kerf_is_among(byte, is_python ? "}])" : "}]");
}

static void give_up(kerf_literal *l, kerf_str rest, kerf_buffer *out) {
    const kerf_str word = take_word(l);
    if (l->owes_comma) put_text(out, ", ");
    put(out, word.data, word.size);
    for (size_t i = 0; i < rest.size; i++) pass_on(l, rest.data[i], out);
    l->state = KERF_LITERAL_BROKEN;
}

static void begin_item(kerf_literal *l, kerf_buffer *out) {
    if (l->owes_comma) put_text(out, ", ");
    l->owes_comma = false;
    l->is_key = l->state == KERF_WANTS_ITEM && in_object(l);
}

static void end_item(kerf_literal *l) {
    l->state = l->is_key ? KERF_WANTS_COLON : l->depth > 0 ? KERF_WANTS_COMMA : KERF_LITERAL_WHOLE;
}

static void close_container(kerf_literal *l, kerf_buffer *out) {
    put_text(out, in_object(l) ? "}" : "]");
    l->depth--;
    l->owes_comma = l->is_key = false;
    end_item(l);
}

static bool skip_digits(kerf_str text, size_t *at) {
    const size_t start = *at;
    while (*at < text.size && kerf_is_among(text.data[*at], "0123456789")) ++*at;
    return *at > start;
}

static bool skip_one(kerf_str text, size_t *at, const char *bytes) {
    const bool is_there = *at < text.size && kerf_is_among(text.data[*at], bytes);
    *at += is_there;
    return is_there;
}

static bool is_number(kerf_str text) {
    size_t at = 0;
    skip_one(text, &at, "-");
    if (!skip_one(text, &at, "0") && !skip_digits(text, &at)) return false;
    if (skip_one(text, &at, ".") && !skip_digits(text, &at)) return false;
    if (!skip_one(text, &at, "eE")) return at == text.size;
    skip_one(text, &at, "+-");
    return skip_digits(text, &at) && at == text.size;
}

static void end_word(kerf_literal *l, kerf_buffer *out) {
    static const char *const constants[] = {"true", "True", "false", "False", "null", "None"};
    const kerf_str word = kerf_trimmed(take_word(l));
    size_t i = 0;
    while (i < KERF_COUNT(constants) && !kerf_str_is(word, constants[i])) i++;
    if (!l->is_key && i < KERF_COUNT(constants)) {
        put_text(out, constants[i - i % 2]);
    } else if (!l->is_key && is_number(word)) {
        put(out, word.data, word.size);
    } else if (!l->is_key && !l->takes_words) {
        give_up(l, word, out);
        return;
    } else {
        put_text(out, "\"");
        put_escaped(out, word);
        put_text(out, "\"");
    }
    end_item(l);
}

/* False if the byte ends the word, and is still to be read. */
static bool read_word(kerf_literal *l, char byte, kerf_buffer *out) {
    if (kerf_is_among(byte, ",}]\n") || (byte == ')' && closer_of(l) == ')') || (l->is_key && is_colon(l, byte))) {
        end_word(l, out);
        if (l->state == KERF_LITERAL_BROKEN) pass_on(l, byte, out);
        return l->state == KERF_LITERAL_BROKEN;
    }
    const bool is_code = l->kind == KERF_LITERAL_KEYWORDS && kerf_is_among(byte, "('");
    if (is_code || kerf_is_among(byte, "\"{[") || l->word_size == sizeof l->word)
        give_up(l, (kerf_str){&byte, 1}, out);
    else
        l->word[l->word_size++] = byte;
    return true;
}

static void open_string(kerf_literal *l, char quote, bool is_marked, kerf_buffer *out) {
    begin_item(l, out);
    put_text(out, "\"");
    l->quote = quote;
    l->is_marked = is_marked;
    l->is_empty = true;
    l->is_triple = false;
}

static void close_string(kerf_literal *l, kerf_buffer *out) {
    put_text(out, "\"");
    l->quote = '\0';
    l->end_count = l->word_size = 0;
    end_item(l);
}

/* False if the backslash stood for itself, and the byte is still to be read. */
static bool read_escape(kerf_literal *l, char byte, kerf_buffer *out) {
    const bool is_python = l->quote == '\'' || l->kind == KERF_LITERAL_KEYWORDS, is_first = l->word_size == 1;
    if (is_first ? !kerf_is_among(byte, is_python ? "\"'\\/bfnrtux" : "\"'\\/bfnrtu") : kerf_hex_digit(byte) < 0) {
        put_escaped(out, take_word(l));
        return false;
    }
    l->word[l->word_size++] = byte;
    const char letter = l->word[1];
    if (l->word_size < (letter == 'u' ? 6 : letter == 'x' ? 4 : 2)) return true;
    const kerf_str escape = take_word(l);
    const size_t replaced = letter == 'x' ? 2 : letter == '\'';
    if (letter == 'x') put_text(out, "\\u00");
    put(out, escape.data + replaced, escape.size - replaced);
    return true;
}

/* A quote ends its string only if what follows can come after one. A colon there means that a comma was left out. */
static bool ends_string(const kerf_literal *l, char byte) {
    if (l->is_triple) return l->end_count == 3;
    return l->is_key || kerf_is_among(byte, ",:\n") || (byte && byte == closer_of(l)) || l->word_size == sizeof l->word;
}

/* False if the string ended before the byte, which is still to be read. */
static bool read_string(kerf_literal *l, char byte, kerf_buffer *out) {
    if (l->is_marked) return kerf_literal_escape(out, byte), true;
    if (l->end_count == 0 && l->word_size > 0 && read_escape(l, byte, out)) return true;
    if (byte == l->quote && l->end_count > 0 && l->word_size == 0 && l->is_empty && !l->is_triple) {
        l->is_triple = true;
        l->end_count = 0;
        return true;
    }
    if (l->end_count > 0 && ends_string(l, byte)) return close_string(l, out), false;
    if (l->end_count > 0 && !l->is_triple && kerf_is_blank(byte)) return l->word[l->word_size++] = byte, true;
    if (l->end_count > 0 && !(l->is_triple && byte == l->quote)) {
        for (; l->end_count > 0; l->end_count--) kerf_literal_escape(out, l->quote);
        put_escaped(out, take_word(l));
        l->is_empty = false;
    }
    if (byte == l->quote) return l->end_count++, true;
    l->is_empty = false;
    if (byte == '\\')
        l->word[l->word_size++] = byte;
    else
        kerf_literal_escape(out, byte);
    return true;
}

static bool wants_item(const kerf_literal *l) { return l->state == KERF_WANTS_VALUE || l->state == KERF_WANTS_ITEM; }

static bool open_container(kerf_literal *l, char byte, kerf_buffer *out) {
    if ((l->state == KERF_WANTS_ITEM && in_object(l)) || l->depth == sizeof l->closers) return false;
    begin_item(l, out);
    if (l->state != KERF_WANTS_BRACE) put_text(out, byte == '{' ? "{" : "[");
    l->closers[l->depth++] = (char)(byte == '{' ? '}' : byte == '[' ? ']' : ')');
    l->state = KERF_WANTS_ITEM;
    return true;
}

/* False if the byte cannot stand here. */
static bool read_syntax(kerf_literal *l, char byte, kerf_buffer *out) {
    if (l->state == KERF_WANTS_BRACE) return byte == '{' && open_container(l, byte, out);
    if (byte && byte == closer_of(l) && (l->state == KERF_WANTS_ITEM || l->state == KERF_WANTS_COMMA)) {
        close_container(l, out);
    } else if (l->state == KERF_WANTS_COMMA && byte == ',') {
        l->owes_comma = true;
        l->state = KERF_WANTS_ITEM;
    } else if (l->state == KERF_WANTS_COLON && is_colon(l, byte)) {
        put_text(out, ": ");
        l->state = KERF_WANTS_VALUE;
    } else if (!wants_item(l) || kerf_is_among(byte, ",:)]}")) {
        return false;
    } else if (kerf_is_among(byte, "{[(")) {
        return open_container(l, byte, out);
    } else if (byte == '"' || byte == '\'') {
        open_string(l, byte, false, out);
    } else {
        begin_item(l, out);
        l->word[l->word_size++] = byte;
    }
    return true;
}

void kerf_literal_read(kerf_literal *l, char byte, kerf_buffer *out) {
    if (l->state == KERF_LITERAL_BROKEN) {
        pass_on(l, byte, out);
        return;
    }
    if (l->quote ? read_string(l, byte, out) : l->word_size > 0 && read_word(l, byte, out)) return;
    if (!kerf_is_blank(byte) && !read_syntax(l, byte, out)) give_up(l, (kerf_str){&byte, 1}, out);
}

void kerf_literal_mark(kerf_literal *l, kerf_buffer *out) {
    if (l->quote)
        close_string(l, out);
    else if (wants_item(l) && l->word_size == 0)
        open_string(l, '"', true, out);
    else if (l->state == KERF_LITERAL_BROKEN)
        put_text(out, "\"");
    else
        give_up(l, kerf_str_of("\""), out);
}

bool kerf_literal_end(kerf_literal *l, bool closes, kerf_buffer *out) {
    if (kerf_literal_in_string(l)) return put_escaped(out, take_word(l)), false;
    if (l->quote) close_string(l, out);
    if (l->word_size > 0) end_word(l, out);
    if (closes && l->state == KERF_WANTS_BRACE) open_container(l, '{', out);
    while (closes && (l->state == KERF_WANTS_COMMA || (l->state == KERF_WANTS_ITEM && !l->owes_comma)))
        close_container(l, out);
    return l->state == KERF_LITERAL_WHOLE;
}
