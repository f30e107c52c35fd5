/* The input is a template. */
#include "fuzz/fuzz.h"
#include "text/jinja/jinja.h"

static const kerf_json *variables;

/* The conformance cases have an expression or a template on each line. */
static void seed_cases(void) {
    bool inside = false;
    for (const char *line = fuzz_read("tests/conformance/template_cases.py").data; *line;) {
        const kerf_str text = {line, strcspn(line, "\n")};
        const bool is_template = memmem(line, text.size, "{%", 2) || memmem(line, text.size, "{{", 2);
        if (memmem(line, text.size, "\"\"\"", 3))
            inside = memmem(line, text.size, " = ", 3) != NULL;
        else if (is_template || inside)
            fuzz_seed(is_template ? "%.*s" : "{{ [%.*s] }}", (int)text.size, line);
        line += text.size + 1;
    }
}

void fuzz_set_up(void) {
    /* clang-format off */
    static const char text[] = JSON({"s": " héllo, wörld 😀", "odd": "a'b\"c\\\n\u0000\u2028<&>", "n": 7,
        "big": 18446744073709551615, "nothing": null, "xs": [3, 1, 2], "d": {"z": 1, "a": [1, 2.0, {}], "items": "x"},
        "wide": {"k1": 1, "k2": 2, "k3": 3, "k4": 4, "k5": 5, "k6": 6, "k7": 7, "k17": 17, "k99": 99},
        "people": [{"name": "bo", "age": 3, "pet": {"kind": "cat"}}, {"name": "Al", "age": 5}]});
    static kerf_json_doc doc;
    assert_ok(kerf_json_parse(&variables, &doc, text, sizeof text - 1, "variables", &err));
    /* clang-format on */
    seed_cases();
    fuzz_words_from("src/text/jinja/*.c");
}

bool fuzz_one(kerf_str input) {
    kerf_jinja *jinja = NULL;
    kerf_prompt prompt;
    kerf_error err;
    if (kerf_jinja_parse(&jinja, input.data, input.size, "t", &err) != KERF_OK) return false;
    const bool renders = kerf_jinja_render(&prompt, jinja, variables, 1750000000, &(uint64_t){0}, &err) == KERF_OK;
    if (renders) {
        require(kerf_utf8_prefix(prompt.text.data, prompt.text.size) == prompt.text.size, "the prompt is not UTF-8");
        for (size_t i = 0, at = 0; i < prompt.plain_count; at = prompt.plain[i++].end)
            require(at <= prompt.plain[i].start && prompt.plain[i].end <= prompt.text.size, "range %zu is astray", i);
    }
    kerf_prompt_free(&prompt);
    kerf_jinja_free(jinja);
    return renders;
}
