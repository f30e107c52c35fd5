/* Source to tokens, with trim_blocks and lstrip_blocks on. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/syntax.h"

typedef struct {
    jinja_run *run;
    jinja_value source;
    size_t at, lines_counted_to;
    jinja_token *tokens;
    size_t count, capacity;
} lexer;

static int32_t peek(const lexer *l, size_t ahead) {
    return l->at + ahead < l->source.length ? jinja_code(l->source.chars[l->at + ahead]) : -1;
}

static bool is_one_of(int32_t code, const char *set) { return code > 0 && code < 0x80 && strchr(set, code); }
static bool is_digit(int32_t code) { return code >= '0' && code <= '9'; }

static bool is_name_char(int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return code == '_' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_ND);
}

static bool skip(lexer *l, const char *ascii) {
    size_t length = 0;
    for (; ascii[length]; length++)
        if (peek(l, length) != ascii[length]) return false;
    l->at += length;
    return true;
}

static void skip_spaces(lexer *l) {
    while (l->at < l->source.length && jinja_is_space(l->source.chars[l->at])) l->at++;
}

static void count_lines(lexer *l) {
    for (; l->lines_counted_to < l->at; l->lines_counted_to++)
        l->run->line += l->source.chars[l->lines_counted_to] == '\n';
}

static void emit(lexer *l, jinja_token_kind kind, jinja_value value) {
    if (l->count == l->capacity) {
        l->capacity = l->capacity * 2 + 64;
        jinja_token *tokens = jinja_alloc(l->run, l->capacity, sizeof *tokens);
        if (l->count) memcpy(tokens, l->tokens, l->count * sizeof *tokens);
        l->tokens = tokens;
    }
    value.room = NULL;
    l->tokens[l->count++] = (jinja_token){kind, l->run->line, value};
}

/* Every line break becomes "\n", and one at the very end is dropped. */
static jinja_value normalize_newlines(jinja_run *run, jinja_value source) {
    jinja_value text = jinja_empty(JINJA_STRING);
    for (size_t i = 0; i < source.length; i++) {
        const jinja_char c = source.chars[i];
        if (c != '\n' || !i || source.chars[i - 1] != '\r') jinja_put(run, &text, c == '\r' ? '\n' : c);
    }
    text.length -= text.length && text.chars[text.length - 1] == '\n';
    return text;
}

/* Skips the end of a tag, and the white space that goes with it. */
static bool skip_close(lexer *l, const char *close) {
    const size_t start = l->at;
    const bool is_print = *close == '}', strip = skip(l, "-"), keep = !strip && !is_print && skip(l, "+");
    if (!skip(l, close)) {
        l->at = start;
        return false;
    }
    if (strip)
        skip_spaces(l);
    else if (!keep && !is_print)
        skip(l, "\n");
    return true;
}

/* Skips "{% word", with any sign and spaces. */
static bool skip_tag_start(lexer *l, const char *word) {
    if (!skip(l, "{%")) return false;
    l->at += is_one_of(peek(l, 0), "+-");
    skip_spaces(l);
    if (!skip(l, word)) return false;
    skip_spaces(l);
    return true;
}

/* Emits the text from `start` to the tag or the end that the lexer is at, less the white space that the tag strips. */
static void emit_text(lexer *l, size_t start) {
    const jinja_char *chars = l->source.chars;
    const bool strip_all = peek(l, 2) == '-', strip_indent = is_one_of(peek(l, 1), "%#") && peek(l, 2) != '+';
    size_t end = l->at;
    while (end > start && jinja_is_space(chars[end - 1]) && (strip_all || chars[end - 1] != '\n')) end--;
    if (!strip_all && !(strip_indent && (!end || chars[end - 1] == '\n'))) end = l->at;
    if (end > start) emit(l, TOKEN_TEXT, jinja_part(l->source, start, end));
}

static bool lex_raw(lexer *l) {
    const size_t tag = l->at;
    const bool is_raw = skip_tag_start(l, "raw") && (skip(l, "%}") || (peek(l, 0) == '-' && skip_close(l, "%}")));
    if (!is_raw) {
        l->at = tag;
        return false;
    }
    for (size_t start = l->at, end = start; end < l->source.length; end++) {
        l->at = end;
        if (!skip_tag_start(l, "endraw") || !skip_close(l, "%}")) continue;
        const size_t after = l->at;
        l->at = end;
        emit_text(l, start);
        l->at = after;
        return true;
    }
    jinja_fail(l->run, KERF_E_FORMAT, "'raw' is not closed");
}

static jinja_char read_code(lexer *l, unsigned base, int least, int most) {
    jinja_char code = 0;
    int count = 0;
    for (; count < most && (unsigned)kerf_hex_digit(peek(l, 0)) < base; count++, l->at++)
        code = code * base + (unsigned)kerf_hex_digit(peek(l, 0));
    if (count < least || !utf8proc_codepoint_valid((int32_t)code))
        jinja_fail(l->run, KERF_E_FORMAT, "a string has a bad escape");
    return code;
}

/* Reads what follows a backslash. As in Python, one that starts no escape stays. */
static void lex_escape(lexer *l, jinja_value *text) {
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const int32_t code = peek(l, 0);
    if (is_one_of(code, letters)) {
        l->at++;
        jinja_put(l->run, text, (jinja_char)meanings[strchr(letters, code) - letters]);
    } else if (is_one_of(code, "xuU")) {
        const int count = code == 'x' ? 2 : code == 'u' ? 4 : 8;
        l->at++;
        jinja_put(l->run, text, read_code(l, 16, count, count));
    } else if (is_one_of(code, "01234567")) {
        jinja_put(l->run, text, read_code(l, 8, 1, 3));
    } else if (!skip(l, "\n")) {
        jinja_put(l->run, text, '\\');
    }
}

static void lex_string(lexer *l) {
    const jinja_char quote = l->source.chars[l->at++];
    jinja_value text = jinja_empty(JINJA_STRING);
    for (;;) {
        if (l->at == l->source.length) jinja_fail(l->run, KERF_E_FORMAT, "a string is not closed");
        const jinja_char c = l->source.chars[l->at++];
        if (c == quote) break;
        if (c == '\\')
            lex_escape(l, &text);
        else
            jinja_put(l->run, &text, c);
    }
    emit(l, TOKEN_LITERAL, text);
}

static void skip_digits(lexer *l, const char *digits) {
    while (is_one_of(peek(l, peek(l, 0) == '_'), digits)) l->at++;
}

/* Skips a fraction and an exponent, and says whether there was either. */
static bool skip_float_tail(lexer *l, const char *digits) {
    const size_t start = l->at;
    if (is_digit(peek(l, 1)) && skip(l, ".")) skip_digits(l, digits);
    const size_t exponent = 1 + is_one_of(peek(l, 1), "+-");
    if (is_one_of(peek(l, 0), "eE") && is_digit(peek(l, exponent))) {
        l->at += exponent;
        skip_digits(l, digits);
    }
    return l->at > start;
}

static void lex_number(lexer *l) {
    const bool is_index = l->source.chars[l->at - 1] == '.';
    const int base = skip(l, "0x") ? 16 : skip(l, "0o") ? 8 : skip(l, "0b") ? 2 : 10;
    const char *digits = base == 16 ? "0123456789abcdefABCDEF" : "0123456789";
    const size_t start = l->at;
    skip_digits(l, digits);
    const bool is_float = base == 10 && !is_index && skip_float_tail(l, digits);
    char *text = jinja_alloc(l->run, l->at - start + 1, 1), *end = text;
    for (size_t i = start; i < l->at; i++)
        if (l->source.chars[i] != '_') *end++ = (char)l->source.chars[i];
    errno = 0;
    emit(l, TOKEN_LITERAL, is_float ? jinja_float(strtod(text, &end)) : jinja_int(strtoll(text, &end, base)));
    if (*end || end == text) jinja_fail(l->run, KERF_E_FORMAT, "a number has bad digits");
    if (errno && !is_float) jinja_fail(l->run, KERF_E_LIMIT, "an integer is past the limit of 64 bits");
}

static void lex_word(lexer *l) {
    const size_t start = l->at;
    while (is_name_char(peek(l, 0))) l->at++;
    const bool is_name = l->at > start;
    if (!is_name && !skip(l, "//") && !skip(l, "**") && !skip(l, "==") && !skip(l, "!=") && !skip(l, "<=") &&
        !skip(l, ">="))
        l->at++;
    emit(l, is_name ? TOKEN_NAME : TOKEN_SYMBOL, jinja_part(l->source, start, l->at));
}

static void lex_tag(lexer *l, bool is_print) {
    const uint32_t line = l->run->line;
    const char *close = is_print ? "}}" : "%}";
    emit(l, is_print ? TOKEN_OPEN_PRINT : TOKEN_OPEN_BLOCK, jinja_empty(JINJA_STRING));
    for (int braces = 0; l->at < l->source.length;) {
        count_lines(l);
        if (braces <= 0 && skip_close(l, close)) {
            emit(l, TOKEN_CLOSE, jinja_empty(JINJA_STRING));
            return;
        }
        const int32_t code = peek(l, 0);
        braces += (code == '{') - (code == '}');
        if (jinja_is_space((jinja_char)code))
            l->at++;
        else if (is_one_of(code, "'\""))
            lex_string(l);
        else if (is_digit(code))
            lex_number(l);
        else
            lex_word(l);
    }
    l->run->line = line;
    jinja_fail(l->run, KERF_E_FORMAT, "a tag is not closed by '%s'", close);
}

static void skip_comment(lexer *l) {
    for (; !skip_close(l, "#}"); l->at++)
        if (l->at == l->source.length) jinja_fail(l->run, KERF_E_FORMAT, "a comment is not closed");
}

const jinja_token *jinja_lex(jinja_run *run, jinja_value source) {
    lexer l = {.run = run, .source = normalize_newlines(run, source)};
    run->line = 1;
    for (;;) {
        const size_t start = l.at;
        while (l.at < l.source.length && !(peek(&l, 0) == '{' && is_one_of(peek(&l, 1), "{%#"))) l.at++;
        emit_text(&l, start);
        count_lines(&l);
        if (l.at == l.source.length) break;
        if (lex_raw(&l)) continue;
        const int32_t kind = peek(&l, 1);
        l.at += 2 + is_one_of(peek(&l, 2), "+-");
        if (kind == '#')
            skip_comment(&l);
        else
            lex_tag(&l, kind == '{');
    }
    emit(&l, TOKEN_END, jinja_empty(JINJA_STRING));
    return l.tokens;
}
