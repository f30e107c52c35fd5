/* The input is a reply, after a byte that picks the dialect and whether the reply is cut off. */
#include "fuzz/dialects.h"
#include "text/reply/splitter.h"

static kerf_structure *structures[KERF_COUNT(models)];

/* clang-format off */
static const char tools[] = JSON([{"name": "now"}, {"name": "f", "parameters": {"properties": {
    "n": {"type": "number"}, "s": {"type": "string"}, "m": {"type": ["string", "null", "array"]}}}}]);

static const char object[] = JSON({"n": -1.5e3, "s": "a\"\u00e9", "m": [true, {"k": null}]});
static const char *const arguments[] = {
    [KERF_LAYOUT_TAGS] = ("<parameter=n>\n-1.5e3\n</parameter>\n<parameter=s>\né\"\n</parameter>\n"
                          "<parameter=m>\n[1, {\"k\": \"\\u00e9\"}]\n</parameter><parameter=x>None</parameter>"),
    [KERF_LAYOUT_QUOTED] = "{n:-1.5e3,s:<|\"|>é\"<|\"|>,m:[True,{\"k\": \"\\u00e9\"}]}"};
/* clang-format on */

void fuzz_set_up(void) {
    open_dialects();
    for (size_t i = 0; i < model_count; i++) {
        assert_ok(test_structure(&structures[i], models[i], (kerf_structure_options){.tools = tools}, &err));
        const kerf_dialect *d = structures[i]->shape.dialect;
        const char *given = d->layout < KERF_COUNT(arguments) && arguments[d->layout] ? arguments[d->layout] : object;
        fuzz_seed("%c%s hm %s\n%sf%s%s%s", (int)(2 * i + 2 * model_count), d->marks[KERF_MARK_THINK_OPEN],
                  d->marks[KERF_MARK_THINK_CLOSE], d->first, d->middle, given, d->last);
        fuzz_seed("%cSo %snow%s{}%sf%s%s%s ok", (int)(2 * i + 2 * model_count), d->first, d->middle, d->between,
                  d->middle, given, d->last);
        for (size_t mark = 0; mark < KERF_MARK_COUNT; mark++) fuzz_word(kerf_slice_of(d->marks[mark]));
    }
    fuzz_words_from("src/text/reply/{arguments,calls}.c");
}

bool fuzz_one(kerf_slice input) {
    const char *text = fuzz_part(&input).data;
    if (!*text || kerf_utf8_valid_size(kerf_slice_of(text + 1)) < strlen(text + 1)) return false;
    const kerf_structure *structure = structures[(uint8_t)*text / 2 % model_count];
    const kerf_finish finish = *text % 2 ? KERF_FINISH_LENGTH : KERF_FINISH_STOP;
    const kerf_tokens prompt = {0};
    const kerf_json *whole = test_parse_reply(structure, &prompt, text + 1, finish, 0);
    const kerf_json *pieces = test_parse_reply(structure, &prompt, text + 1, finish, 2);
    require(kerf_json_equal(whole, pieces), "in one piece %s, in several %s", test_json_text(whole),
            test_json_text(pieces));
    const kerf_layout layout = structure->shape.dialect->layout;
    const kerf_json *calls = kerf_json_get(whole, "calls");
    /* In any dialect a model may write a call as JSON, whose arguments are passed on as they are. */
    const bool has_envelope = strstr(text, "\"arguments\"") || strstr(text, "\"parameters\"");
    if (!has_envelope && (layout == KERF_LAYOUT_TAGS || layout == KERF_LAYOUT_QUOTED))
        for (size_t i = 0; i < kerf_json_count(calls); i++) {
            const char *json = kerf_json_string(kerf_json_at(calls, i), "arguments");
            require(json, "a call has no arguments");
            kerf_call_progress brackets = {0};
            for (const char *at = json; *at; at++) kerf_call_track(&brackets, *at);
            if (brackets.depth == 0) fuzz_require_json(kerf_slice_of(json)); /* or else it was cut off */
        }
    const bool has_calls = kerf_json_count(calls) > 0;
    return has_calls;
}
