/* Every kind of text that kerf reads, as editors and shells save it: each form gives the clean result, or a message
   that names the file and the cause. */
#include "program.h"

static const char *model;

static const char *keep(kerf_buffer *text) {
    const char *copy = kerf_arena_text(&kept_texts, text->data, text->size);
    require(copy && !text->failed, "out of memory");
    kerf_buffer_free(text);
    return copy;
}

static const char *with_crlf(const char *text) {
    kerf_buffer out = {0};
    for (; *text; text++) kerf_buffer_printf(&out, *text == '\n' ? "\r%c" : "%c", *text);
    return keep(&out);
}

static const char *with_mark(const char *text) { return kerf_arena_printf(&kept_texts, "\xef\xbb\xbf%s", text); }

/* A copy in which each object's keys run backwards. */
static const kerf_json *reversed(const kerf_json *value) {
    if (kerf_json_is(value, KERF_JSON_ARRAY)) {
        const kerf_json *list = kerf_json_new_array(test_doc());
        for (size_t i = 0; i < kerf_json_count(value); i++) test_push(list, reversed(kerf_json_at(value, i)));
        return list;
    }
    if (!kerf_json_is(value, KERF_JSON_OBJECT)) return value;
    const kerf_json *object = kerf_json_new_object(test_doc());
    for (size_t i = kerf_json_count(value); i-- > 0;)
        test_put(object, value->members[i].key, reversed(kerf_json_at(value, i)));
    return object;
}

static const char *with_keys_reversed(const char *text) {
    const kerf_json *copy = reversed(parsed(text));
    return test_json_write(copy);
}

/* As PowerShell's `>` writes. A byte past ASCII is taken for Latin-1. */
static void write_utf16(const char *name, const char *text) {
    kerf_buffer out = {0};
    kerf_buffer_puts(&out, "\xff\xfe");
    for (const char *at = with_crlf(text); *at; at++) kerf_buffer_append(&out, (char[]){*at, 0}, 2);
    test_write(name, out.data, out.size);
    kerf_buffer_free(&out);
}

/* Its result depends on every file of the model, and on the circuit and the schema. The receipt, which comes last, is
   cut off, since it quotes the schema. */
static outcome answer(void) {
    outcome result = KERF("", "run", model, "-p", "hi the", "-n", "9", "--seed", "1", "--circuit",
                          test_path("circuit.toml"), "--schema", test_path("schema.json"), "--device", "cpu", "--json");
    const char *receipt = strstr(result.out, "\"receipt\"");
    if (receipt) result.out = kerf_arena_printf(&kept_texts, "%.*s", (int)(receipt - result.out), result.out);
    return result;
}

static outcome plan(void) {
    return KERF("", "plan", model, "--rules", test_path("rules.toml"), "--device", "cpu", "--dot");
}

/* A fresh store gives back the timings that it was given. */
static outcome copy_report(void) {
    static unsigned stores;
    setenv("KERF_CACHE", test_path("store%u", stores++), 1);
    outcome result = KERF("", "tune", bare_config("small", 32, 1, ""), "--device", "cpu", "--threads", "1", "--chunk",
                          "2", "--read-report", test_path("report.json"), "--write-report", test_path("copy.json"));
    if (result.status == 0) result.out = read_file(test_path("copy.json"), NULL);
    setenv("KERF_CACHE", test_path("store"), 1);
    return result;
}

/* `text` NULL takes the file as it is, and `reordered` NULL reverses JSON's keys. */
static void check_file(const char *name, outcome (*run)(void), const char *text, const char *reordered) {
    const char *clean = text ? text : read_file(test_path("%s", name), NULL);
    if (strstr(name, ".json")) clean = with_keys_reversed(reordered = with_keys_reversed(clean));
    test_write_text(name, clean);
    const char *expected = succeeded(run()).out, *forms[] = {with_crlf(clean), with_mark(clean), reordered};
    for (size_t i = 0; i < KERF_COUNT(forms) && forms[i]; i++) {
        test_write_text(name, forms[i]);
        const outcome result = run();
        require(result.status == 0 && strcmp(result.out, expected) == 0, "%s in form %zu gave %s%s", name, i,
                result.out, result.err);
    }
    write_utf16(name, clean);
    assert_exits(1, kerf_arena_printf(&kept_texts, "%s is UTF-16", name), run());
    test_write_text(name, clean);
}

TEST(a_models_files) {
    check_file("model/config.json", answer, NULL, NULL);
    check_file("model/generation_config.json", answer, "{\"do_sample\":true,\"temperature\":0.3,\"top_k\":4}", NULL);
    check_file("model/tokenizer.json", answer, NULL, NULL);
    check_file("model/tokenizer_config.json", answer, NULL, NULL);
    check_file("model/special_tokens_map.json", answer, "{\"bos_token\":\"<think>\",\"unk_token\":\"in\"}", NULL);
    check_file("model/chat_template.json", answer, "{\"a\":1,\"chat_template\":\"{{ bos_token }}\\na\"}", NULL);
    check_file("model/chat_template.jinja", answer,
               "{% for m in messages %}\n  {% if m %}\n{{ m.content + 'a\nb' }}\n  {% endif %}\n{% endfor %}\nc\n",
               NULL);
}

TEST(a_shard_index) {
    const char *shard = test_path("model/1.safetensors");
    assert_int_equal(rename(test_path("model/model.safetensors"), shard), 0);
    const char *file = read_file(shard, NULL);
    uint64_t size = 0;
    memcpy(&size, file, sizeof size);
    kerf_buffer index = {0};
    KERF_JSON_EACH(member, parsed(kerf_arena_text(&kept_texts, file + sizeof size, size))) {
        if (kerf_json_get(member->value, "dtype"))
            kerf_buffer_printf(&index, "%s\"%s\":\"1.safetensors\"", index.size ? "," : "{\"weight_map\":{",
                               member->key);
    }
    kerf_buffer_puts(&index, "},\"metadata\":{}}");
    check_file("model/model.safetensors.index.json", answer, keep(&index), NULL);
}

#define RULE_HEAD "id = 'mine'\npattern = [\n  { op = 'linear' },\n]\nkernels = ['linear']\nemitter = 'linear'\n"
#define RULE_TAIL                                                                                          \
    "repeat = 'once'\nrows = [1, 8]\nmodes = ['decode']\nnumerics = 'bit_identical'\nmicrotest = 'none'\n" \
    "priority = 500 # above the shipped ones\ncite = 'none'\n"

TEST(a_users_files) {
    check_file("circuit.toml", answer, NULL,
               "model_types = ['llama']\nextends = 'llama'\nname = 'mine'\nschema = 1\n[dimensions]\neps = '0.25 * 2'");
    check_file("schema.json", answer, NULL, NULL);
    check_file("rules.toml", plan, "schema = 1\n[[rule]]\n" RULE_HEAD RULE_TAIL,
               "schema = 1\n[[rule]]\n" RULE_TAIL RULE_HEAD);
    assert_has(succeeded(plan()).out, "mine");
    succeeded(KERF("", "tune", bare_config("small", 32, 1, ""), "--device", "cpu", "--threads", "1", "--chunk", "2",
                   "--write-report", test_path("report.json")));
    check_file("report.json", copy_report, NULL, NULL);
}

static void check_stdin(const char *clean, const char *reordered, const char *const *words) {
    const char *expected = succeeded(run_into(-1, clean, words)).out;
    const char *forms[] = {with_crlf(clean), with_mark(clean), reordered};
    for (size_t i = 0; i < KERF_COUNT(forms) && forms[i]; i++)
        assert_string_equal(succeeded(run_into(-1, forms[i], words)).out, expected);
    assert_exits(1, "stdin is UTF-16", run_into(-1, "\xff\xfeh", words));
}

#define REPLY "-n", "2", "--seed", "1", "--device", "cpu", "--json"

TEST(prompts_on_stdin) {
    static const char chat[] = "{\"add_generation_prompt\": false,\n\"messages\": [\n{\"role\": \"user\",\n"
                               "\"content\": \"hi\"}]}\n";
    check_stdin(chat, with_keys_reversed(chat), WORDS("tokenize", model, "--chat"));
    check_stdin("[1,\n2,\n3]\n", NULL, WORDS("score", model, "--ids", "--device", "cpu"));
    check_stdin("one\n\ntwo\n", NULL, WORDS("run", model, REPLY));
    check_stdin("one\\\ntwo\nthree\n", NULL, WORDS("run", model, "--chat", REPLY));
    const outcome partly = KERF("caf\xe9\nlast\\\n", "run", model, "--chat", REPLY);
    assert_has(partly.err, "not UTF-8");
    assert_int_equal(partly.status, 1);
    assert_string_equal(partly.out, KERF_TEXT("", "run", model, "-p", "last\n", REPLY));
}

TEST(text_that_is_taken_byte_for_byte_has_its_crlf_named) {
    const char *const *const commands[] = {WORDS("tokenize", model), WORDS("score", model, "--device", "cpu"),
                                           WORDS("run", model, "--raw", REPLY)};
    for (size_t i = 0; i < KERF_COUNT(commands); i++) {
        const outcome clean = succeeded(run_into(-1, "a\nb", commands[i]));
        assert_lacks(clean.err, "CRLF");
        assert_string_equal(succeeded(run_into(-1, with_mark("a\nb"), commands[i])).out, clean.out);
        assert_has(succeeded(run_into(-1, "a\r\nb", commands[i])).err, "CRLF");
    }
}

int main(void) {
    model = tiny_model_write("model", &(tiny_model){.layers = 1});
    test_write_text("circuit.toml", "schema = 1\nname = 'mine'\nextends = 'llama'\nmodel_types = ['llama']\n"
                                    "[dimensions]\neps = '''\n0.25 *\n2'''\n");
    test_write_text("schema.json",
                    "{\"type\":\"array\",\"minItems\":9,\"items\":{\"minimum\":1,\"type\":\"integer\"}}");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_models_files),
        cmocka_unit_test(a_shard_index),
        cmocka_unit_test(a_users_files),
        cmocka_unit_test(prompts_on_stdin),
        cmocka_unit_test(text_that_is_taken_byte_for_byte_has_its_crlf_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
