/* Values as text: Python's str, repr and json.dumps. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/value.h"

enum { NUMBER_SIZE = KERF_JSON_REAL_SIZE, FLOAT_STEPS = 200 };

typedef struct {
    jinja_run *run;
    const jinja_json_style *json; /* NULL for repr */
    jinja_value text;
    size_t level;
} printer;

static const char *scalar_text(const printer *p, const jinja_value *value, char number[NUMBER_SIZE]) {
    static const char *const words[2][6] = {{"False", "True", "None", "nan", "inf", "-inf"},
                                            {"false", "true", "null", "NaN", "Infinity", "-Infinity"}};
    const char *const *word = words[p->json != NULL];
    if (value->type == JINJA_BOOL) return word[value->integer];
    if (value->type == JINJA_NONE) return word[2];
    if (value->type == JINJA_INT) {
        snprintf(number, NUMBER_SIZE, "%" PRId64, value->integer);
        return number;
    }
    if (value->digits) return value->digits;
    if (isnan(value->real)) return word[3];
    if (isinf(value->real)) return word[value->real > 0 ? 4 : 5];
    jinja_spend(p->run, FLOAT_STEPS);
    kerf_json_real_write_python(number, value->real);
    return number;
}

static void print_scalar(printer *p, const jinja_value *value) {
    char number[NUMBER_SIZE];
    jinja_puts(p->run, &p->text, scalar_text(p, value, number), value->plain);
}

static bool is_printable(int32_t code) {
    const utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* False if the character stands for itself. */
static bool escape_char(char out[NUMBER_SIZE], const jinja_json_style *json, int32_t code, char quote) {
    static const char controls[] = "\n\r\t\b\f", letters[] = "nrtbf";
    const char *control = code < ' ' ? memchr(controls, code, json ? 5 : 3) : NULL;
    if (control || code == quote || code == '\\') {
        snprintf(out, NUMBER_SIZE, "\\%c", control ? letters[control - controls] : code);
    } else if (!json) {
        if (is_printable(code)) return false;
        snprintf(out, NUMBER_SIZE, code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x", code);
    } else if (code >= ' ' && (code < 0x7f || !json->ascii)) {
        return false;
    } else if (code < 0x10000) {
        snprintf(out, NUMBER_SIZE, "\\u%04x", code);
    } else {
        snprintf(out, NUMBER_SIZE, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
    }
    return true;
}

static void print_string(printer *p, const jinja_value *text) {
    bool single = false, twice = false, plain = false;
    for (size_t i = 0; i < text->length; i++) {
        single |= jinja_code(text->chars[i]) == '\'';
        twice |= jinja_code(text->chars[i]) == '"';
        plain |= (text->chars[i] & JINJA_PLAIN) != 0;
    }
    const char *quote = p->json || (single && !twice) ? "\"" : "'";
    jinja_puts(p->run, &p->text, quote, plain);
    for (size_t i = 0; i < text->length; i++) {
        const jinja_char c = text->chars[i];
        char escaped[NUMBER_SIZE];
        if (escape_char(escaped, p->json, jinja_code(c), *quote))
            jinja_puts(p->run, &p->text, escaped, c & JINJA_PLAIN);
        else
            jinja_put(p->run, &p->text, c);
    }
    jinja_puts(p->run, &p->text, quote, plain);
}

static void print_layout(printer *p, jinja_value layout, bool plain) {
    for (size_t i = 0; i < layout.length; i++) jinja_put(p->run, &p->text, layout.chars[i] | (plain ? JINJA_PLAIN : 0));
}

static void break_line(printer *p, bool plain) {
    if (!p->json || p->json->indent.type == JINJA_ABSENT) return;
    jinja_puts(p->run, &p->text, "\n", plain);
    jinja_spend(p->run, p->level);
    for (size_t i = 0; i < p->level; i++) print_layout(p, p->json->indent, plain);
}

static void print_value(printer *p, const jinja_value *value);

static void print_entry(printer *p, const jinja_value *pair, bool plain) {
    const jinja_value *key = &pair->items[0];
    const bool add_quotes = p->json && key->type != JINJA_STRING;
    if (add_quotes && key->type > JINJA_STRING) jinja_mismatch(p->run, *key, "a JSON key");
    if (add_quotes) jinja_puts(p->run, &p->text, "\"", plain);
    print_value(p, key);
    if (add_quotes) jinja_puts(p->run, &p->text, "\"", plain);
    if (p->json)
        print_layout(p, p->json->colon, plain);
    else
        jinja_puts(p->run, &p->text, ": ", plain);
    print_value(p, &pair->items[1]);
}

static void print_container(printer *p, const jinja_value *value) {
    const bool is_dict = value->type == JINJA_DICT, is_tuple = value->type == JINJA_TUPLE && !p->json,
               plain = value->plain;
    jinja_value items = is_dict ? jinja_dict_items(p->run, value->dict) : *value;
    if (is_dict && p->json && p->json->sorted) items = jinja_sort(p->run, items, jinja_iterate(p->run, *value), false);
    jinja_puts(p->run, &p->text, is_dict ? "{" : is_tuple ? "(" : "[", plain);
    p->level++;
    for (size_t i = 0; i < items.length; i++) {
        if (i && p->json)
            print_layout(p, p->json->comma, plain);
        else if (i)
            jinja_puts(p->run, &p->text, ", ", plain);
        break_line(p, plain);
        if (is_dict)
            print_entry(p, &items.items[i], plain);
        else
            print_value(p, &items.items[i]);
    }
    p->level--;
    if (items.length) break_line(p, plain);
    if (is_tuple && items.length == 1) jinja_puts(p->run, &p->text, ",", plain);
    jinja_puts(p->run, &p->text, is_dict ? "}" : is_tuple ? ")" : "]", plain);
}

static void print_value(printer *p, const jinja_value *value) {
    jinja_enter(p->run);
    if (value->type == JINJA_UNDEFINED && !p->json)
        jinja_puts(p->run, &p->text, "Undefined", false);
    else if (value->type == JINJA_NONE || jinja_is_number(*value))
        print_scalar(p, value);
    else if (value->type == JINJA_STRING)
        print_string(p, value);
    else if (value->type == JINJA_LIST || value->type == JINJA_TUPLE || value->type == JINJA_DICT)
        print_container(p, value);
    else
        jinja_mismatch(p->run, *value, p->json ? "a JSON value" : "a value that can be printed");
    jinja_leave(p->run);
}

jinja_value jinja_json(jinja_run *run, jinja_value value, const jinja_json_style *style) {
    printer p = {.run = run, .json = style, .text = jinja_empty(JINJA_STRING)};
    print_value(&p, &value);
    return p.text;
}

jinja_value jinja_repr(jinja_run *run, jinja_value value) { return jinja_json(run, value, NULL); }

jinja_value jinja_str(jinja_run *run, jinja_value value) {
    if (value.type == JINJA_STRING) return value;
    return value.type <= JINJA_UNDEFINED ? jinja_empty(JINJA_STRING) : jinja_repr(run, value);
}

jinja_value jinja_escape_html(jinja_run *run, jinja_value value) {
    static const char *const entities['>' + 1] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    if (value.markup) return value;
    const jinja_value text = jinja_str(run, value);
    jinja_value escaped = {.type = JINJA_STRING, .markup = true};
    for (size_t i = 0; i < text.length; i++) {
        const jinja_char c = text.chars[i];
        if (jinja_code(c) <= '>' && entities[jinja_code(c)])
            jinja_puts(run, &escaped, entities[jinja_code(c)], c & JINJA_PLAIN);
        else
            jinja_put(run, &escaped, c);
    }
    return escaped;
}
