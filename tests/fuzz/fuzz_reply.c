/* The input is a reply, after a byte that picks the dialect and one that says whether the reply is cut off. */
#include "fuzz/dialects.h"
#include "text/reply/splitter.h"

static kerf_structure *free_structures[KERF_COUNT(models)], *strict_structures[KERF_COUNT(models)];

/* clang-format off */
static const char tools[] = JSON([{"name": "now"}, {"name": "f", "strict": true, "parameters": {"properties": {
    "n": {"type": "number"}, "s": {"type": "string"}, "m": {"type": ["string", "null", "array"]}}, "required": ["n"]}}]);
/* clang-format on */

static const char *const values[][2] = {{"n", "-1.5e3"}, {"s", "\"é\\\"\\u00e9\""}, {"m", "[true, {\"k\": null}]"}};

static void put_mark(kerf_buffer *out, const char *pattern, const char *name) {
    while (*pattern) {
        const kerf_wildcard wildcard = kerf_wildcard_take(&pattern);
        if (wildcard == KERF_WILDCARD_LOOKAHEAD) return;
        if (wildcard == KERF_WILDCARD_NONE)
            kerf_buffer_append(out, pattern++, 1);
        else
            kerf_buffer_puts(out, wildcard <= KERF_WILDCARD_KEY ? name : wildcard == KERF_WILDCARD_ANY ? " " : "1");
    }
}

/* In the spelling `i` of each mark, if it has so many. */
static void put_call(kerf_buffer *out, const kerf_dialect *d, size_t i) {
    const char *marks[KERF_MARK_COUNT];
    for (size_t m = 0; m < KERF_MARK_COUNT; m++) marks[m] = d->marks[m].items[i < d->marks[m].count ? i : 0];
    const bool is_json = d->layout == KERF_LAYOUT_JSON, in_tags = d->layout >= KERF_LAYOUT_TAGS;
    kerf_buffer_printf(out, "%s%s%s%s%s", marks[KERF_MARK_THINK_OPEN], *marks[KERF_MARK_THINK_OPEN] ? "hm" : "",
                       marks[KERF_MARK_THINK_CLOSE], marks[KERF_MARK_OPEN], d->is_list ? "[" : "");
    put_mark(out, marks[KERF_MARK_CALL], "f");
    for (size_t v = 0; v < KERF_COUNT(values); v++) {
        if (!in_tags) kerf_buffer_puts(out, v > 0 ? ", " : is_json ? "{" : "");
        put_mark(out, in_tags ? marks[KERF_MARK_KEY] : is_json ? "\"{key}\": " : "{key}=", values[v][0]);
        kerf_buffer_puts(out, values[v][1]);
        put_mark(out, marks[KERF_MARK_VALUE_CLOSE], values[v][0]);
    }
    kerf_buffer_printf(out, "%s%s%s%s", is_json ? "}" : "", marks[KERF_MARK_CALL_CLOSE], d->is_list ? "]" : "",
                       marks[KERF_MARK_CLOSE]);
}

void fuzz_set_up(void) {
    open_dialects();
    for (size_t i = 0; i < model_count; i++) {
        kerf_structure_options options = {.tools = tools};
        test_structure(&strict_structures[i], models[i], options, NULL); /* one form refuses */
        options.flags = KERF_STRUCTURE_IGNORE_STRICT;
        assert_ok(test_structure(&free_structures[i], models[i], options, &err));
        const kerf_dialect *d = free_structures[i]->spec.dialect;
        for (size_t spelling = 0; spelling < d->marks[KERF_MARK_CALL].count; spelling++) {
            kerf_buffer call = {0};
            put_call(&call, d, spelling);
            fuzz_seed("%c0%s", (int)(i + model_count), call.data);
            kerf_buffer_free(&call);
        }
        fuzz_seed("%c0```json\n{\"arguments\": {'n': (1,)}, \"name\": \"f\"}```", (int)(i + model_count));
        for (const kerf_spellings *mark = d->marks; mark < d->marks + KERF_MARK_COUNT; mark++)
            for (size_t spelling = 0; spelling < mark->count; spelling++) {
                kerf_buffer word = {0};
                put_mark(&word, mark->items[spelling], mark == &d->marks[KERF_MARK_CALL] ? "f" : "s");
                if (word.size > 0) fuzz_word(kerf_str_in(&word));
                kerf_buffer_free(&word);
            }
    }
    fuzz_words_from("src/text/reply/{envelope,literal}.c");
}

static const kerf_json *arguments_of(const kerf_json *call) {
    const kerf_json *text = kerf_json_get(call, "arguments"), *value = NULL;
    require(text, "a call has no arguments");
    kerf_json_parse_strict(&value, test_doc(), kerf_json_text(text), kerf_json_size(text), "", NULL);
    return value;
}

static size_t count_closed(const kerf_structure *structure, kerf_str text) {
    kerf_reply_scanner scanner;
    kerf_reply_scanner_init(&scanner, &structure->spec, kerf_structure_reasoning(structure, NULL, 0));
    while (text.size > 0) text = kerf_str_cut(text, kerf_reply_scanner_next(&scanner, text, true).size, text.size);
    return scanner.whole_count;
}

/* Whatever the masks let through, a call of the strict tool is whole and has its required number. */
static void check_strict(const kerf_structure *structure, const char *text) {
    const kerf_tokens prompt = {0};
    kerf_tokens *tokens = NULL;
    assert_ok(kerf_tokenize(&tokens, structure->model, text, strlen(text), 0, &err));
    bool is_shown = true;
    for (size_t i = 0; i < tokens->count; i++) {
        const kerf_tokenizer *tokenizer = structure->model->tokenizer;
        is_shown &= !kerf_tokenizer_is_special(tokenizer, tokens->ids[i]) ||
                    kerf_dialect_mentions(structure->spec.dialect, KERF_MARK_OPEN,
                                          kerf_tokenizer_bytes(tokenizer, tokens->ids[i]));
    }
    const bool is_allowed = is_shown && test_masks_allow(structure, &prompt, tokens, NULL);
    kerf_tokens_free(tokens);
    if (!is_allowed) return;
    const kerf_json *calls = kerf_json_get(test_parse_reply(structure, &prompt, text, KERF_FINISH_STOP, 0), "calls");
    for (size_t i = 0; i < kerf_json_count(calls); i++) {
        const kerf_json *call = kerf_json_at(calls, i);
        require(strcmp(kerf_json_string(call, "name"), "f") != 0 ||
                    kerf_json_is_number(kerf_json_get(arguments_of(call), "n")),
                "the masks let through %s", test_json_text(call));
    }
}

bool fuzz_one(kerf_str input) {
    const kerf_str part = fuzz_part(&input);
    if (strlen(part.data) < 2) return false;
    const char *text = part.data + 2;
    if (kerf_utf8_prefix(text, strlen(text)) < strlen(text)) return false;
    const size_t dialect = (uint8_t)part.data[0] % model_count;
    const kerf_finish finish = part.data[1] % 2 ? KERF_FINISH_LENGTH : KERF_FINISH_STOP;
    const kerf_tokens prompt = {0};
    const kerf_json *whole = test_parse_reply(free_structures[dialect], &prompt, text, finish, 0);
    const kerf_json *pieces = test_parse_reply(free_structures[dialect], &prompt, text, finish, 2);
    require(kerf_json_equal(whole, pieces), "in one piece %s, in several %s", test_json_text(whole),
            test_json_text(pieces));
    const kerf_json *calls = kerf_json_get(whole, "calls");
    const bool are_closed = finish == KERF_FINISH_STOP &&
                            count_closed(free_structures[dialect], kerf_str_of(text)) == kerf_json_count(calls);
    for (size_t i = 0; i < kerf_json_count(calls); i++) {
        const char *arguments = kerf_json_string(kerf_json_at(calls, i), "arguments");
        require(arguments && *arguments == '{', "a call's arguments do not start an object");
        if (are_closed) fuzz_require_json(kerf_str_of(arguments));
    }
    /* Where no reasoning and no message can be framed, a reply that has no call is all content. */
    const kerf_spellings *marks = free_structures[dialect]->spec.dialect->marks;
    const bool is_framed = marks[KERF_MARK_THINK_OPEN].count > 0 || marks[KERF_MARK_CONTENT_OPEN].count > 0;
    if (!is_framed && finish == KERF_FINISH_STOP && kerf_json_count(calls) == 0)
        require(strcmp(kerf_json_string(whole, "content"), text) == 0, "text was lost: %s", test_json_text(whole));
    if (strict_structures[dialect]) check_strict(strict_structures[dialect], text);
    return kerf_json_count(calls) > 0;
}
