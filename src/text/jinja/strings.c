/* The methods of strings, and the filters that work on text. As a filter, each first makes a string of its input. */
#include "text/jinja/builtins.h"

enum { LEFT = 1, RIGHT = 2, BOTH = LEFT | RIGHT, MUST_FIND = 4 };

static bool is_stripped(jinja_run *run, jinja_value text, size_t at, jinja_value set) {
    jinja_spend(run, 1);
    return jinja_is_given(set) ? jinja_find(run, set, jinja_element(text, at), 0) >= 0 : jinja_is_space(text.chars[at]);
}

static jinja_value stripped(jinja_run *run, jinja_value text, jinja_value set, int sides) {
    if (jinja_is_given(set)) jinja_need_string(run, set);
    size_t start = 0, end = text.length;
    while (sides & LEFT && start < end && is_stripped(run, text, start, set)) start++;
    while (sides & RIGHT && start < end && is_stripped(run, text, end - 1, set)) end--;
    return jinja_part(text, start, end);
}

jinja_value jinja_strip(jinja_run *run, jinja_value text) { return stripped(run, text, jinja_empty(JINJA_NONE), BOTH); }

static jinja_value strip(jinja_run *run, const jinja_call *call) {
    return stripped(run, jinja_str(run, call->self), call->arg[0], call->variant);
}

static jinja_value change_case(jinja_run *run, const jinja_call *call) {
    return jinja_change_case(run, jinja_str(run, call->self), (jinja_case)call->variant);
}

static jinja_value is_of_class(jinja_run *run, const jinja_call *call) {
    return jinja_bool(jinja_is_of_class(run, call->self, (jinja_class)call->variant));
}

/* A negative `most` sets no limit. */
static jinja_value split_at_spaces(jinja_run *run, jinja_value text, int64_t most) {
    jinja_value parts = jinja_empty(JINJA_LIST);
    for (;;) {
        text = stripped(run, text, jinja_empty(JINJA_NONE), LEFT);
        if (!text.length) return parts;
        size_t end = parts.length == most ? text.length : 0;
        while (end < text.length && !jinja_is_space(text.chars[end])) end++;
        jinja_spend(run, end / 8);
        jinja_push(run, &parts, jinja_part(text, 0, end));
        text = jinja_part(text, end, text.length);
    }
}

static jinja_value split_at(jinja_run *run, jinja_value text, jinja_value separator, int64_t most) {
    if (!jinja_is_given(separator)) return split_at_spaces(run, text, most);
    if (!separator.length) jinja_refuse(run, "the separator is empty");
    jinja_value parts = jinja_empty(JINJA_LIST);
    size_t start = 0;
    while (parts.length != most) {
        const int64_t at = jinja_find(run, text, separator, start);
        if (at < 0) break;
        jinja_push(run, &parts, jinja_part(text, start, (size_t)at));
        start = (size_t)at + separator.length;
    }
    jinja_push(run, &parts, jinja_part(text, start, text.length));
    return parts;
}

static jinja_value split(jinja_run *run, const jinja_call *call) {
    jinja_value separator = call->arg[0];
    const int64_t most = jinja_optional_int(run, call->arg[1], -1);
    if (jinja_is_given(separator)) jinja_need_string(run, separator);
    if (call->variant == LEFT) return split_at(run, call->self, separator, most);
    if (jinja_is_given(separator)) separator = jinja_reversed(run, separator);
    const jinja_value mirrored = split_at(run, jinja_reversed(run, call->self), separator, most);
    jinja_value parts = jinja_empty(JINJA_LIST);
    for (size_t i = mirrored.length; i > 0; i--) jinja_push(run, &parts, jinja_reversed(run, mirrored.items[i - 1]));
    return parts;
}

static bool is_line_break(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

static jinja_value lines_of(jinja_run *run, jinja_value text, bool keep_ends) {
    jinja_value lines = jinja_empty(JINJA_LIST);
    jinja_spend(run, text.length / 8);
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        while (end < text.length && !is_line_break(jinja_code(text.chars[end]))) end++;
        const size_t bare_end = end;
        end += end < text.length;
        end += end < text.length && jinja_code(text.chars[end - 1]) == '\r' && jinja_code(text.chars[end]) == '\n';
        jinja_push(run, &lines, jinja_part(text, start, keep_ends ? end : bare_end));
    }
    return lines;
}

static jinja_value split_lines(jinja_run *run, const jinja_call *call) {
    return lines_of(run, call->self, jinja_truth(call->arg[0]));
}

jinja_value jinja_join(jinja_run *run, jinja_value separator, jinja_value strings) {
    jinja_value text = jinja_empty(JINJA_STRING);
    jinja_spend(run, strings.length);
    for (size_t i = 0; i < strings.length; i++) {
        if (i) jinja_append(run, &text, separator);
        jinja_append(run, &text, jinja_need_string(run, strings.items[i]));
    }
    return text;
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    return jinja_join(run, call->self, jinja_iterate(run, call->arg[0]));
}

enum { STRICT, CONVERTS };

static jinja_value replace(jinja_run *run, const jinja_call *call) {
    if (call->arg[1].type == JINJA_ABSENT) jinja_refuse(run, "'replace' needs two arguments");
    jinja_value (*const to_text)(jinja_run *, jinja_value) = call->variant == STRICT ? jinja_need_string : jinja_str;
    const jinja_value text = to_text(run, call->self), old = to_text(run, call->arg[0]),
                      new = to_text(run, call->arg[1]);
    const int64_t most = jinja_optional_int(run, call->arg[2], -1);
    jinja_value out = jinja_empty(JINJA_STRING);
    size_t copied = 0, from = 0;
    for (int64_t done = 0; done != most; done++) {
        jinja_spend(run, 1);
        const int64_t at = jinja_find(run, text, old, from);
        if (at < 0) break;
        jinja_append(run, &out, jinja_part(text, copied, (size_t)at));
        jinja_append(run, &out, new);
        copied = (size_t)at + old.length;
        from = copied + !old.length;
    }
    if (!from) return text;
    jinja_append(run, &out, jinja_part(text, copied, text.length));
    return out;
}

/* The part of the string between the second and third arguments. */
static jinja_value window(jinja_run *run, const jinja_call *call) {
    return jinja_slice(run, call->self, call->arg[1], call->arg[2], jinja_empty(JINJA_NONE));
}

static bool has_affix(jinja_run *run, jinja_value text, jinja_value affix, int side) {
    return jinja_need_string(run, affix).length <= text.length &&
           jinja_matches_at(run, text, side == LEFT ? 0 : text.length - affix.length, affix);
}

static jinja_value test_affix(jinja_run *run, const jinja_call *call) {
    const jinja_value text = window(run, call), affixes = call->arg[0];
    if (affixes.type != JINJA_TUPLE) return jinja_bool(has_affix(run, text, affixes, call->variant));
    jinja_spend(run, affixes.length);
    for (size_t i = 0; i < affixes.length; i++)
        if (has_affix(run, text, affixes.items[i], call->variant)) return jinja_bool(true);
    return jinja_bool(false);
}

static jinja_value remove_affix(jinja_run *run, const jinja_call *call) {
    const jinja_value text = call->self, affix = call->arg[0];
    if (!has_affix(run, text, affix, call->variant)) return text;
    return call->variant == LEFT ? jinja_part(text, affix.length, text.length)
                                 : jinja_part(text, 0, text.length - affix.length);
}

static int64_t find_from(jinja_run *run, jinja_value text, jinja_value part, int side) {
    jinja_need_string(run, part);
    if (side & LEFT) return jinja_find(run, text, part, 0);
    for (int64_t at = (int64_t)text.length - part.length; at >= 0; at--) {
        jinja_spend(run, 1);
        if (jinja_matches_at(run, text, (size_t)at, part)) return at;
    }
    return -1;
}

static jinja_value find(jinja_run *run, const jinja_call *call) {
    const jinja_value text = window(run, call);
    const int64_t at = find_from(run, text, call->arg[0], call->variant);
    if (at < 0 && call->variant & MUST_FIND) jinja_refuse(run, "the text is not in the string");
    return jinja_int(at < 0 ? -1 : at + (text.chars - call->self.chars));
}

static jinja_value count(jinja_run *run, const jinja_call *call) {
    const jinja_value text = window(run, call), part = jinja_need_string(run, call->arg[0]);
    return jinja_int(part.length ? split_at(run, text, part, -1).length - 1 : text.length + 1);
}

static jinja_value partition(jinja_run *run, const jinja_call *call) {
    const jinja_value text = call->self;
    const int64_t at = find_from(run, text, call->arg[0], call->variant);
    const size_t start = at >= 0 ? (size_t)at : call->variant == LEFT ? text.length : 0;
    const size_t end = at >= 0 ? start + call->arg[0].length : start;
    jinja_value parts = jinja_pair(run, jinja_part(text, 0, start), jinja_part(text, start, end));
    jinja_push(run, &parts, jinja_part(text, end, text.length));
    return parts;
}

static jinja_value pad(jinja_run *run, const jinja_call *call) {
    const jinja_value text = jinja_str(run, call->self), fill = jinja_is_given(call->arg[1])
                                                                    ? jinja_need_string(run, call->arg[1])
                                                                    : jinja_ascii(run, " ");
    if (fill.length != 1) jinja_refuse(run, "the fill must be one character");
    const int64_t width = jinja_optional_int(run, call->arg[0], 80),
                  margin = KERF_MAX(width, text.length) - text.length;
    const int64_t before = call->variant == BOTH   ? margin / 2 + (margin & width & 1)
                           : call->variant == LEFT ? 0
                                                   : margin;
    jinja_value out = jinja_operate(run, JINJA_MULTIPLY, fill, jinja_int(before));
    jinja_append(run, &out, text);
    jinja_append(run, &out, jinja_operate(run, JINJA_MULTIPLY, fill, jinja_int(margin - before)));
    return out;
}

static jinja_value format_method(jinja_run *run, const jinja_call *call) {
    return jinja_brace_format(run, call->self, call->all->positional, &call->all->named);
}

const jinja_builtin jinja_string_methods[] = {
    {"strip", strip, "chars", BOTH},
    {"lstrip", strip, "chars", LEFT},
    {"rstrip", strip, "chars", RIGHT},
    {"split", split, "sep maxsplit", LEFT},
    {"rsplit", split, "sep maxsplit", RIGHT},
    {"splitlines", split_lines, "keepends", 0},
    {"startswith", test_affix, "prefix start end", LEFT},
    {"endswith", test_affix, "suffix start end", RIGHT},
    {"removeprefix", remove_affix, "prefix", LEFT},
    {"removesuffix", remove_affix, "suffix", RIGHT},
    {"replace", replace, "old new count", STRICT},
    {"join", join, "iterable", 0},
    {"format", format_method, NULL, 0},
    {"find", find, "sub start end", LEFT},
    {"rfind", find, "sub start end", RIGHT},
    {"index", find, "sub start end", LEFT | MUST_FIND},
    {"rindex", find, "sub start end", RIGHT | MUST_FIND},
    {"count", count, "sub start end", 0},
    {"partition", partition, "sep", LEFT},
    {"rpartition", partition, "sep", RIGHT},
    {"ljust", pad, "width fillchar", LEFT},
    {"rjust", pad, "width fillchar", RIGHT},
    {"center", pad, "width fillchar", BOTH},
    {"lower", change_case, "", JINJA_LOWER},
    {"upper", change_case, "", JINJA_UPPER},
    {"capitalize", change_case, "", JINJA_CAPITALIZE},
    {"title", change_case, "", JINJA_TITLE_METHOD},
    {"isspace", is_of_class, "", JINJA_ALL_SPACE},
    {"isdigit", is_of_class, "", JINJA_ALL_DIGITS},
    {"isalpha", is_of_class, "", JINJA_ALL_LETTERS},
    {"isalnum", is_of_class, "", JINJA_ALL_ALPHANUMERIC},
    {"islower", is_of_class, "", JINJA_ALL_LOWER},
    {"isupper", is_of_class, "", JINJA_ALL_UPPER},
    {0},
};

static jinja_value indent(jinja_run *run, const jinja_call *call) {
    const jinja_value newline = jinja_ascii(run, "\n"), width = call->arg[0];
    const jinja_value margin = width.type == JINJA_STRING ? width
                                                          : jinja_operate(run, JINJA_MULTIPLY, jinja_ascii(run, " "),
                                                                          jinja_int(jinja_optional_int(run, width, 4)));
    const jinja_value text = jinja_operate(run, JINJA_CONCAT, jinja_need_string(run, call->self), newline);
    const jinja_value lines = lines_of(run, text, false);
    jinja_value out = jinja_empty(JINJA_STRING);
    for (size_t i = 0; i < lines.length; i++) {
        const jinja_value line = lines.items[i];
        if (i ? line.length || jinja_truth(call->arg[2]) : jinja_truth(call->arg[1])) jinja_append(run, &out, margin);
        jinja_append(run, &out, line);
        /* The new line break keeps the mark of the one that it replaces. */
        if (i + 1 < lines.length) jinja_put(run, &out, '\n' | (line.chars[line.length] & JINJA_PLAIN));
    }
    return out;
}

static jinja_value format_filter(jinja_run *run, const jinja_call *call) {
    jinja_dict named = call->all->named;
    return jinja_percent_format(run, jinja_str(run, call->self),
                                named.count ? (jinja_value){.type = JINJA_DICT, .dict = &named}
                                            : call->all->positional);
}

enum { AS_STRING, AS_SAFE, ESCAPED };

static jinja_value convert(jinja_run *run, const jinja_call *call) {
    jinja_value text = call->variant == ESCAPED ? jinja_escape_html(run, call->self) : jinja_str(run, call->self);
    text.markup |= call->variant == AS_SAFE;
    return text;
}

const jinja_builtin jinja_text_filters[] = {
    {"trim", strip, "chars", BOTH},
    {"replace", replace, "old new count", CONVERTS},
    {"indent", indent, "width first blank", 0},
    {"center", pad, "width", BOTH},
    {"format", format_filter, NULL, 0},
    {"lower", change_case, "", JINJA_LOWER},
    {"upper", change_case, "", JINJA_UPPER},
    {"capitalize", change_case, "", JINJA_CAPITALIZE},
    {"title", change_case, "", JINJA_TITLE_FILTER},
    {"string", convert, "", AS_STRING},
    {"safe", convert, "", AS_SAFE},
    {"escape", convert, "", ESCAPED},
    {"e", convert, "", ESCAPED},
    {0},
};
