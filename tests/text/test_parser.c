/* Splitting replies into content, reasoning and calls, in each dialect and however the text arrives. */
#include "model/structure.h"
#include "support/structured.h"
#include "support/test.h"
#include "support/tiny_tokenizer.h"

enum { PLAIN, HERMES, TAGS, BARE, ARRAY, NAMED, QUOTED, GLM, HARMONY, PYTHON, KIMI, DSML, NESTED, DIALECT_COUNT };

static const char *const templates[DIALECT_COUNT] = {
    [PLAIN] = "nothing",
    [HERMES] = "<think>{{ \"<tool_call>{\\\"arguments\\\": \" }}",
    [TAGS] = "</think><tool_call><function=<parameter=",
    [BARE] = "<|start_header_id|>\"parameters\": ",
    [ARRAY] = "[TOOL_CALLS] [",
    [NAMED] = "[TOOL_CALLS][ARGS][THINK][/THINK]",
    [QUOTED] = "<|channel>thought<channel|><|tool_call>call:<|\"|>",
    [GLM] = "<think><arg_key></arg_key><arg_value>",
    [HARMONY] = "<|channel|>analysis<|message|>to=functions.",
    [PYTHON] = "<|tool_call_start|>",
    [KIMI] = "<think><|tool_calls_section_begin|>",
    [DSML] = "｜DSML｜",
    [NESTED] = "]<]minimax[>[",
};
static kerf_model *models[DIALECT_COUNT];

/* clang-format off */
static const char tools[] = JSON([
    {"type": "function", "function": {"name": "add", "parameters": {"$defs": {"s": {"enum": ["1", "2"]}, "a b": {"enum": ["1", 2]}},
        "properties": {"escaped": {"$ref": "#/$defs/a%20b"},
        "a": {"type": "integer"}, "s": {"type": "string"}, "ref": {"$ref": "#/$defs/s"}, "on": {"type": "boolean"},
        "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "list": {"type": "array", "$dynamicRef": "#x"}}}}},
    {"name": "now"}]);

#define CALL(json) "<tool_call>\n" json "\n</tool_call>"
#define ADD_1 CALL("{\"name\": \"add\", \"arguments\": {\"a\": 1}}")
#define FUNCTION(name, inside) "<tool_call>\n<function=" name ">\n" inside "</function>\n</tool_call>"
#define TAG(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define QUOTE(text) "<|\"|>" text "<|\"|>"
#define QUOTED_CALL(text) "<|tool_call>call:" text "<tool_call|>"
#define ADD(arguments) CALL("{\"name\": \"add\", \"arguments\": " arguments "}")
#define BARE_ADD "{\"name\": \"add\", \"arguments\": {\"a\": 1}}"
#define THOUGHT "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"
#define PYTHON_CALLS(text) "<|tool_call_start|>[" text "]<|tool_call_end|>"
#define KIMI_CALL(name, json) \
    "<|tool_calls_section_begin|><|tool_call_begin|>" name "<|tool_call_argument_begin|>" json "<|tool_call_end|><|tool_calls_section_end|>"
#define DSML_CALL(text) "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"add\">\n" text "</｜DSML｜invoke>\n</｜DSML｜tool_calls>"
#define DSML_TAG(key, is_text, value) "<｜DSML｜parameter name=\"" key "\" string=\"" is_text "\">" value "</｜DSML｜parameter>\n"
#define M3(tag, inside) "]<]minimax[>[<" tag ">" inside "]<]minimax[>[</" tag ">"
#define M3_CALL(inside) M3("tool_call", "\n]<]minimax[>[<invoke name=\"add\">" inside "]<]minimax[>[</invoke>\n")

/* `expected` is the reasoning, the content and each call, with a bar after each. */
static const struct {
    int dialect;
    const char *text, *expected;
    bool is_cut;
    const char *prompt;
} cases[] = {
    {PLAIN, .text = " <think>a</think> b ", "| <think>a</think> b |"},
    {HERMES, .text = "\n a < b <tool é \n", "|\n a < b <tool é \n|"},
    {HERMES, .text = "\n<think>\n a\n\nb </thin \n</think>\n\nc <think>d</think>", "a\n\nb </thin|c <think>d</think>|"},
    {HERMES, .text = "a</think>\nb", "a|b|", .prompt = "x<think>\n"},
    {HERMES, .text = "<think>a</think>b", "a|b|", .prompt = "x<think>"},
    {HERMES, .text = "a</think>b", "|a</think>b|", .prompt = "<think> is what?"},
    {HERMES, .text = "<think>" ADD_1 "</thi", ADD_1 "||", true},
    {HERMES, .text = ADD_1 "\n" ADD_1 "\n", "||add{\"a\": 1}|add{\"a\": 1}|"},
    {HERMES, .text = "<think>t</think>\nSo:\n" ADD_1 "\nDone.", "t|So:\nDone.|add{\"a\": 1}|"},
    {HERMES, .text = "So\n<tool_ca", "|So\n|", true},
    {HERMES, .text = "<tool_call>\n{\"name\": \"ad", "||", true},
    {HERMES, .text = ADD_1 "<tool_call>{\"name\": \"add\", \"arguments\": {\"a\": ", "||add{\"a\": 1}|add{\"a\": |", true},
    {HERMES, .text = CALL("{\"arguments\": {\"s\": \"}</tool_call>\\\"\"}, \"name\": \"a\\u0064d\"}"),
     "||add{\"s\": \"}</tool_call>\\\"\"}|"},
    {HERMES, .text = CALL("{\"name\": \"add\", \"arguments\": \"{\\\"a\\\": 1}\"}") CALL("{\"name\": \"now\"}"),
     "||add{\"a\": 1}|now{}|"},
    {HERMES, .text = CALL("{\"name\": \"add\", \"arguments\": {\"a\": 1}") "b", "|b|add{\"a\": 1}|"},
    {HERMES, .text = CALL("{\"name\": \"add\", \"arguments\":"), "|<tool_call>\n{\"name\": \"add\", \"arguments\":\n</tool_call>|"},
    {HERMES, .text = CALL("oops") CALL("{\"a\": 1}"), "|" CALL("oops") CALL("{\"a\": 1}") "|"},
    {HERMES, .text = "Write <tool_call> first.\n" ADD_1, "|Write <tool_call> first.|add{\"a\": 1}|"},
    {HERMES, .text = "</think>\nb", "|b|"},
    {HERMES, .text = "<think>So.\n" ADD_1 "\n", "So.||add{\"a\": 1}|"},
    {HERMES, .text = "<think>Like <tool_call> so\n" ADD_1, "Like <tool_call> so||add{\"a\": 1}|"},
    {HERMES, .text = "<think>" ADD_1 " would do", ADD_1 " would do||"},
    {HERMES, .text = "<think>" ADD_1 "</think>No.", ADD_1 "|No.|"},
    {HERMES, .text = "<think>" CALL("{\"name\": \"f\", \"arguments\": {}}"), CALL("{\"name\": \"f\", \"arguments\": {}}") "||"},
    {HERMES, .text = BARE_ADD "\n" BARE_ADD, "||add{\"a\": 1}|add{\"a\": 1}|"},
    {HERMES, .text = "```json\n[" BARE_ADD ", " BARE_ADD "]\n```\nDone.", "|Done.|add{\"a\": 1}|add{\"a\": 1}|"},
    {HERMES, .text = "Like so: " BARE_ADD, "|Like so: " BARE_ADD "|"},
    {HERMES, .text = "```json\n{\"name\": \"add\", \"age\": 3}\n```\n ok", "|```json\n{\"name\": \"add\", \"age\": 3}\n```\n ok|"},
    {HERMES, .text = "{\"name\": \"add\", \"description\": \"d\", \"parameters\": {}}", "|{\"name\": \"add\", \"description\": \"d\", \"parameters\": {}}|"},
    {HERMES, .text = CALL("{" BARE_ADD "}") CALL("{'name': 'add', 'a': 1}") CALL("{\"function\": " BARE_ADD "}"),
     "||add{\"a\": 1}|add{\"a\": 1}|add{\"a\": 1}|"},
    {HERMES, .text = ADD("{'s': 'it\\'s \"\\x41\"', on: True, \"list\": [1, (2,), None,],}"),
     "||add{\"s\": \"it's \\\"\\u0041\\\"\", \"on\": true, \"list\": [1, [2], null]}|"},
    {HERMES, .text = ADD("{\"s\": \"a\n\\d \\u12 \\u00e9 f(\"x\") y\"}"), "||add{\"s\": \"a\\n\\\\d \\\\u12 \\u00e9 f(\\\"x\\\") y\"}|"},
    {HERMES, .text = CALL("{\"name\": \"add\", \"arguments\": {\"list\": [\"x\""), "||add{\"list\": [\"x\"]}|"},
    {HERMES, .text = ADD("{\"s\": \"x\" \"a\": 1}"), "||add{\"s\": \"x\\\" \\\"a\": 1}|"},
    {HERMES, .text = ADD("{\"a\": one}"), "||add{\"a\": one}|"},
    {HERMES, .text = "<tool_call>" BARE_ADD, "||add{\"a\": 1}|"},
    {PLAIN, .text = "So\n" ADD_1, "|So|add{\"a\": 1}|"},
    {TAGS, .text = FUNCTION("add", TAG("a", "12") TAG("s", "12\n\"\\\t</p>\n") TAG("ref", "1") TAG("on", "True")),
     "||add{\"a\": 12, \"s\": \"12\\n\\\"\\\\\\t</p>\\n\", \"ref\": \"1\", \"on\": true}|"},
    {TAGS, .text = FUNCTION("add", TAG("escaped", "1") TAG("escaped", "2")), "||add{\"escaped\": \"1\", \"escaped\": 2}|"},
    {TAGS, .text = FUNCTION("add", TAG("maybe", "null") TAG("maybe", "1") TAG("list", "[1, \"a\"]") TAG("s", "")),
     "||add{\"maybe\": null, \"maybe\": \"1\", \"list\": [1, \"a\"], \"s\": \"\"}|"},
    {TAGS, .text = FUNCTION("add", TAG("a", "007") TAG("a", "NaN") TAG("a", "1.") TAG("list", "['a', True]") TAG("x", "{'a': 1}") TAG("x", "-0.5")),
     "||add{\"a\": \"007\", \"a\": \"NaN\", \"a\": \"1.\", \"list\": [\"a\", true], \"x\": \"{'a': 1}\", \"x\": -0.5}|"},
    {TAGS, .text = FUNCTION("add", TAG("x", "[007]") TAG("x", "[NaN]") TAG("x", "[{'a': 1}]") TAG("x", "[\"\n\"]") TAG("x", "NULL")
                                   TAG("x", "\xef\xbb\xbf[]")),
     "||add{\"x\": \"[007]\", \"x\": \"[NaN]\", \"x\": \"[{'a': 1}]\", \"x\": \"[\\\"\\n\\\"]\", \"x\": \"NULL\", "
     "\"x\": \"\xef\xbb\xbf[]\"}|"},
    {TAGS, .text = "Hm.\n" FUNCTION("now", "") "\n<function=add><parameter=s>a</parameter></function>",
     "|Hm.|now{}|add{\"s\": \"a\"}|"},
    {TAGS, .text = "<function=add>\n<parameter=s>\nab\n</param", "||add{\"s\": \"ab|", true},
    {TAGS, .text = "<function=add>\n<parameter=s>\nab", "||add{\"s\": \"ab|"},
    {TAGS, .text = "<function=add>" TAG("a", "1") "<parameter=s</function><function=now><function=now>",
     "|</function>|add{\"a\": \"1\\n</parameter>\\n<parameter=s\"|now{|now{|"},
    {TAGS, .text = FUNCTION("add", "<parameter=s>\nab\n<parameter=a>\n1\n"), "||add{\"s\": \"ab\", \"a\": 1}|"},
    {TAGS, .text = FUNCTION("add", TAG("s", "<p>7</parameter>\n<parameter>\n</function>\n.")), "||add{\"s\": \"<p>7</parameter>\\n<parameter>\\n</function>\\n.\"}|"},
    {TAGS, .text = FUNCTION("add", TAG("s", "a\n<parameter=unknown>")), "||add{\"s\": \"a\\n<parameter=unknown>\"}|"},
    {TAGS, .text = "<tool_call><function=add>" TAG("a", "1") "</tool_call>" FUNCTION("add", "{\"a\": 1}\n") ADD_1,
     "||add{\"a\": 1}|add{\"a\": 1}|add{\"a\": 1}|"},
    {TAGS, .text = "Write <function=NAME> there.", "|Write <function=NAME> there.|"},
    {BARE, .text = "{\"name\": \"add\", \"parameters\": {\"a\": 1}}; {\"name\": \"now\", \"parameters\": {}}",
     "||add{\"a\": 1}|now{}|"},
    {BARE, .text = "<|python_tag|>{\"type\": \"function\", \"name\": \"now\", \"parameters\": {}}", "||now{}|"},
    {BARE, .text = "{\"name\": \"Ann\", \"parameters\": {}}", "|{\"name\": \"Ann\", \"parameters\": {}}|"},
    {BARE, .text = "{\"name\": \"add\"} {x}", "|{\"name\": \"add\"} {x}|"},
    {BARE, .text = "{\"age\": 1, \"b", "|{\"age\": 1, \"b|", true},
    {ARRAY, .text = "[TOOL_CALLS] [{\"name\": \"add\", \"arguments\": {\"list\": [[1]]}, \"id\": \"x\"}, {\"name\": \"now\"}]",
     "||add{\"list\": [[1]]}|now{}|"},
    {ARRAY, .text = "[1] [TOOL", "|[1] [TOOL|"},
    {NAMED, .text = "Ok[TOOL_CALLS]add[ARGS]{\"s\": \"[ARGS]\"}[TOOL_CALLS]now[CALL_ID]abc[ARGS]{}",
     "|Ok|add{\"s\": \"[ARGS]\"}|now{}|"},
    {NAMED, .text = "[THINK]hm[/THINK]42", "hm|42|"},
    {NAMED, .text = "[TOOL_CALLS]add[AR", "||", true},
    {QUOTED, .text = "<|channel>thought\nhm\n<channel|>So" QUOTED_CALL("add{a:1,s:" QUOTE("}\"\\,<tool_call|>\n") "}") QUOTED_CALL("now{}"),
     "hm|So|add{\"a\": 1, \"s\": \"}\\\"\\\\,<tool_call|>\\n\"}|now{}|"},
    {QUOTED, .text = QUOTED_CALL("add{ list : [1.5, {" QUOTE("a:b") ":None,7:[]}," QUOTE("") "], on:true }"),
     "||add{\"list\": [1.5, {\"a:b\": null, \"7\": []}, \"\"], \"on\": true}|"},
    {QUOTED, .text = QUOTED_CALL("add{\"s\": \"a, \\\"b}\", ref:10:30 am,a:007,}"),
     "||add{\"s\": \"a, \\\"b}\", \"ref\": \"10:30 am\", \"a\": \"007\"}|"},
    {QUOTED, .text = QUOTED_CALL("add{list:[{a:") "b", "|b|add{\"list\": [{\"a\": |"},
    {QUOTED, .text = "<|tool_call>call:add{s:<|\"|>ab<|\"", "||add{\"s\": \"ab|", true},
    {QUOTED, .text = "a call: b{}", "|a call: b{}|", .prompt = "<|channel>thought\n<channel|>"},
    {GLM, .text = "<tool_call>add<arg_key>s</arg_key>a b</arg_value></tool_call><tool_call>now</arg_value></tool_call>",
     "||add{\"s\": \"a b\"}|now{}|"},
    {GLM, .text = "Between <tool_call> and </tool_call>.", "|Between <tool_call> and </tool_call>.|"},
    {HARMONY, .text = THOUGHT "<|channel|>final<|message|>Hi", "hm|Hi|"},
    {HARMONY, .text = THOUGHT "<|channel|>analysis to=functions.add code<|message|>{\"a\":1}", "hm||add{\"a\": 1}|"},
    {HARMONY, .text = "<|channel|>commentary<|message|>So.<|end|><|start|>assistant to=functions.now<|channel|>commentary<|message|>{}",
     "|So.|now{}|"},
    {HARMONY, .text = "<|channel|>commentary?<|message|>So.<|end|>" THOUGHT "<|channel|>final <|constrain|>json<|message|>1", "hm|So.\n1|"},
    {PYTHON, .text = PYTHON_CALLS("add(s='it's (a), b', list=[{'k': None}], on=False), now()") "Wait.",
     "|Wait.|add{\"s\": \"it's (a), b\", \"list\": [{\"k\": null}], \"on\": false}|now{}|"},
    {PYTHON, .text = "[add(s=\"\"\"a \"b\", \"\"c\n\"\"\", ref='')]", "||add{\"s\": \"a \\\"b\\\", \\\"\\\"c\\n\", \"ref\": \"\"}|"},
    {PYTHON, .text = PYTHON_CALLS("add(a=len(x))"), "||add{\"a\": len(x))|"},
    {PYTHON, .text = "[sub(a=1)] or add(a=1)", "|[sub(a=1)] or add(a=1)|"},
    {PYTHON, .text = ADD_1, "||add{\"a\": 1}|"},
    {KIMI, .text = KIMI_CALL(" add:12 ", "{\"a\": 1}") KIMI_CALL("functions.now:0", ""), "||add{\"a\": 1}|now{}|"},
    {DSML, .text = DSML_CALL(DSML_TAG("x", "true", "1") DSML_TAG("y", "false", "1")), "||add{\"x\": \"1\", \"y\": 1}|"},
    {NESTED, .text = M3_CALL(M3("list", M3("item", M3("k", "1")) M3("item", "b")) M3("s", "") M3("list", "")),
     "||add{\"list\": [{\"k\": 1}, \"b\"], \"s\": \"\", \"list\": []}|"},
};
/* clang-format on */

static void put_text(kerf_buffer *out, const kerf_json *object, const char *key, const char *after) {
    kerf_buffer_printf(out, "%s%s", kerf_json_get(object, key) ? kerf_json_string(object, key) : "", after);
}

static kerf_buffer split(int dialect, kerf_structure_options options, const char *prompt_text, const char *text,
                         bool is_cut, uint64_t seed) {
    kerf_structure *structure = NULL;
    kerf_tokens *prompt = NULL;
    assert_ok(test_structure(&structure, models[dialect], options, &err));
    assert_ok(kerf_tokenize(&prompt, models[dialect], prompt_text, strlen(prompt_text), 0, &err));
    const kerf_json *reply =
        test_parse_reply(structure, prompt, text, is_cut ? KERF_FINISH_LENGTH : KERF_FINISH_STOP, seed);
    kerf_buffer out = {0};
    put_text(&out, reply, "reasoning", "|");
    put_text(&out, reply, "content", "|");
    const kerf_json *calls = kerf_json_get(reply, "calls");
    for (size_t i = 0; i < kerf_json_count(calls); i++) {
        put_text(&out, kerf_json_at(calls, i), "name", "");
        put_text(&out, kerf_json_at(calls, i), "arguments", "|");
    }
    kerf_tokens_free(prompt);
    kerf_structure_free(structure);
    return out;
}

static void assert_splits(int dialect, kerf_structure_options options, const char *prompt, const char *text,
                          bool is_cut, const char *expected) {
    for (uint64_t seed = 0; seed < 4; seed++) {
        kerf_buffer actual = split(dialect, options, prompt, text, is_cut, seed);
        require(strcmp(actual.data, expected) == 0, "%s\ngives %s\n  not %s", text, actual.data, expected);
        kerf_buffer_free(&actual);
    }
}

static const kerf_structure_options with_tools = {.tools = tools};

TEST(each_dialect_is_read) {
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_splits(cases[i].dialect, with_tools, cases[i].prompt ? cases[i].prompt : "", cases[i].text,
                      cases[i].is_cut, cases[i].expected);
}

TEST(options_decide_what_is_a_call) {
    assert_splits(HERMES, (kerf_structure_options){0}, "", ADD_1, false, "|" ADD_1 "|");
    assert_splits(HERMES, (kerf_structure_options){.tools = tools, .flags = KERF_STRUCTURE_ONE_CALL}, "", ADD_1 ADD_1,
                  false, "||add{\"a\": 1}|");
    const kerf_structure_options both = {.tools = "[{\"name\": \"add\"}]", .schema = "{}"};
    assert_splits(HERMES, both, "", "[\"<tool_call>\"]", false, "|[\"<tool_call>\"]|");
    assert_splits(HARMONY, both, "", "<|channel|>final<|message|>\"<|end|>\"<|end|>", false, "|\"<|end|>\"|");
    assert_splits(HERMES, both, "", ADD_1, false, "||add{\"a\": 1}|");
}

/* Whatever ends the reply, and wherever, arguments that read as JSON are all that the call has. */
TEST(a_call_that_is_cut_never_looks_whole) {
    static const char *const calls[DIALECT_COUNT] = {
        [HERMES] = CALL("{\"name\": \"add\", \"arguments\": {\"a\": 12, \"s\": \"ab\"}}"),
        [TAGS] = FUNCTION("add", TAG("a", "12") TAG("s", "ab")),
        [BARE] = "{\"name\": \"add\", \"parameters\": {\"a\": 12, \"s\": \"ab\"}}",
        [ARRAY] = "[TOOL_CALLS] [{\"name\": \"add\", \"arguments\": \"{\\\"a\\\": 12, \\\"s\\\": \\\"ab\\\"}\"}]",
        [NAMED] = "[TOOL_CALLS]add[ARGS]{\"a\": 12, \"s\": \"ab\"}",
        [QUOTED] = QUOTED_CALL("add{a:12,s:" QUOTE("ab") "}"),
        [GLM] = "<tool_call>add<arg_key>a</arg_key><arg_value>12</arg_value><arg_key>s</arg_key><arg_value>ab</"
                "arg_value></tool_call>",
        [HARMONY] = "<|channel|>commentary to=functions.add<|message|>{\"a\":12,\"s\":\"ab\"}",
        [PYTHON] = PYTHON_CALLS("add(a=12, s='ab')"),
        [KIMI] = KIMI_CALL("functions.add:0", "{\"a\": 12, \"s\": \"ab\"}"),
        [DSML] = DSML_CALL(DSML_TAG("a", "false", "12") DSML_TAG("s", "true", "ab")),
        [NESTED] = M3_CALL(M3("a", "12") M3("s", "ab")),
    };
    for (int dialect = HERMES; dialect < DIALECT_COUNT; dialect++) {
        for (size_t i = 0, size = strlen(calls[dialect]); i < 2 * (size + 1); i++) {
            char text[512] = {0};
            memcpy(text, calls[dialect], i / 2);
            if ((calls[dialect][i / 2] & 0xc0) == 0x80) continue;
            kerf_buffer parts = split(dialect, with_tools, "", text, i % 2, 0);
            const char *call = strstr(parts.data, "||add"), *arguments = call ? call + strlen("||add") : "{|";
            const kerf_json *value = NULL;
            if (i / 2 == size || *arguments == '|' ||
                kerf_json_parse(&value, test_doc(), arguments, strlen(arguments) - 1, "", NULL) == KERF_OK)
                require(strcmp(arguments, "{\"a\": 12, \"s\": \"ab\"}|") == 0, "%s gives %s", text, parts.data);
            kerf_buffer_free(&parts);
        }
    }
}

/* Splices of the cases are malformed in many ways. */
TEST(the_split_of_any_text_does_not_matter) {
    for (uint64_t seed = 0, round = 0; round < 1500; round++) {
        const int dialect = cases[round % KERF_COUNT(cases)].dialect;
        kerf_buffer text = {0};
        for (size_t piece = 0; piece < 4; piece++) {
            const char *source = cases[(round + piece * (test_random(&seed) % 3)) % KERF_COUNT(cases)].text;
            const size_t start = piece ? test_random(&seed) % strlen(source) : 0;
            kerf_buffer_printf(&text, "%.*s", (int)(test_random(&seed) % 90), source + start);
        }
        if (kerf_utf8_prefix(text.data, text.size) == text.size) {
            kerf_buffer whole = split(dialect, with_tools, "", kerf_str_in(&text).data, round % 2, 0);
            assert_splits(dialect, with_tools, "", kerf_str_in(&text).data, round % 2, whole.data);
            kerf_buffer_free(&whole);
        }
        kerf_buffer_free(&text);
    }
}

static bool masks_allow(const kerf_structure *structure, const char *text, uint32_t flags, size_t *masked) {
    kerf_tokens *tokens = NULL;
    assert_ok(kerf_tokenize(&tokens, structure->model, text, strlen(text), flags, &err));
    const bool allowed = test_masks_allow(structure, &(kerf_tokens){0}, tokens, masked);
    kerf_tokens_free(tokens);
    return allowed;
}

/* clang-format off */
static const char strict_tools[] = JSON([
    {"name": "add", "strict": true, "parameters": {"properties": {"a": {"type": "integer"}}, "required": ["a"]}},
    {"name": "lax", "parameters": {"properties": {"a": {"$dynamicRef": "#x"}}}},
    {"name": "mild", "parameters": {"properties": {"a": {"type": "null"}}}}]);

static const struct {
    int dialect;
    const char *good[6], *bad[6];
} strict_cases[] = {
    {HERMES,
     {"", "a <tool_ <<b> é <tool_call", "So:\n" ADD_1 "\n" ADD_1, "<think>a</think>\n" ADD_1,
      CALL("{\"name\": \"lax\", \"arguments\": {\"b\": [null]}}")},
     {"<<tool_call>", "So:" CALL("{\"name\": \"add\", \"arguments\": {}}"), CALL("{\"name\": \"sub\", \"arguments\": {}}"),
      "<think></think>" CALL("x"), ADD_1 CALL("x")}},
    {TAGS,
     {"<function <tool_call <f", FUNCTION("add", TAG("a", "1")), "<function=add>\n" TAG("a", "1") "</function>\n</tool_call>",
      FUNCTION("lax", TAG("b", "<b>") TAG("c", "")), FUNCTION("lax", "")},
     {FUNCTION("add", TAG("a", "x")), FUNCTION("add", ""), "<t<function=add></function>", "<f<tool_call>"}},
    {QUOTED,
     {"a call: b", "So" QUOTED_CALL("add{a:1}") QUOTED_CALL("lax{b:" QUOTE("c") "}")},
     {QUOTED_CALL("add{a:true}"), "<|tool_call>call:add{a:1"}},
    {BARE,
     {"{\"name\": \"Ann\", \"parameters\": 1}", "{\"name\": \"add\", \"parameters\": {\"a\": 1}}"},
     {"{\"name\": \"add\", \"parameters\": {}}", "<|python_tag|>{\"name\": \"sub\"", "{\"name\": \"add\", \"parameters\": {\"b"}},
    {NAMED, {"[TOOL", "So[TOOL_CALLS]add[ARGS]{\"a\": 1}"}, {"[TOOL_CALLS]add[ARGS]{}", "[TOOL_CALLS]sub[ARGS]{}"}},
    {HARMONY,
     {THOUGHT "<|channel|>final<|message|>{}", THOUGHT "<|channel|>analysis to=functions.add code<|message|>{\"a\": 1}"},
     {THOUGHT " to=functions.add<|channel|>commentary<|message|>{}"}},
    {PYTHON, {PYTHON_CALLS("add(a=1), lax(b=[1])"), "add()"}, {PYTHON_CALLS("add()"), "[add(a='x')]"}},
    {PLAIN,
     {"a < b", ADD_1, CALL("{\"name\": \"lax\", \"arguments\": {\"b\": 1}}"), CALL("{\"name\": \"mild\", \"arguments\": {\"a\": null}}")},
     {CALL("{\"name\": \"mild\", \"arguments\": {\"a\": 1}}"), CALL("{\"name\": \"sub\", \"arguments\": {}}")}},
};
/* clang-format on */

TEST(a_strict_tool_constrains_its_calls_and_leaves_the_rest_free) {
    for (size_t i = 0; i < KERF_COUNT(strict_cases); i++) {
        kerf_structure *structure = NULL;
        assert_ok(test_structure(&structure, models[strict_cases[i].dialect],
                                 (kerf_structure_options){.tools = strict_tools}, &err));
        for (const char *const *text = strict_cases[i].good; *text; text++)
            require(masks_allow(structure, *text, 0, NULL), "refused: %s", *text);
        for (const char *const *text = strict_cases[i].bad; *text; text++)
            require(!masks_allow(structure, *text, 0, NULL) &&
                        !masks_allow(structure, *text, KERF_TOKENIZE_PLAIN, NULL),
                    "allowed: %s", *text);
        kerf_structure_free(structure);
    }
}

/* Masks never see these, so the parser must not take them for calls. */
TEST(a_strict_tool_is_not_called_by_a_malformed_call) {
    const kerf_structure_options strict = {.tools = strict_tools};
    assert_splits(HERMES, strict, "", BARE_ADD, false, "|" BARE_ADD "|");
    assert_splits(HARMONY, strict, "", "<|channel|>commentary to=functions.sub<|message|>{}", false, "|{}|");
    assert_splits(HERMES, strict, "", "<think>" ADD_1, false, ADD_1 "||");
    assert_splits(TAGS, strict, "", FUNCTION("mild", TAG("s", "x\n<parameter=a>")), false,
                  "||mild{\"s\": \"x\\n<parameter=a>\"}|");
}

TEST(masks_wait_until_they_are_needed) {
    static const struct {
        kerf_structure_options options;
        const char *text;
        bool is_allowed;
        size_t masked;
    } steps[] = {
        {{.tools = tools}, "<think>ab</think>c" ADD_1, true, 0},
        {{.tools = strict_tools}, "<think>a<b</think>cd e", true, 0},
        {{.tools = strict_tools}, "c < d", true, 1},
        {{.tools = strict_tools}, "cd<tool_call>", false, 1},
        {{.tools = tools, .flags = KERF_STRUCTURE_KNOWN_NAMES}, "<tool_call>{\"name\": \"sub", false, 11},
        {{.reasoning_budget = 3}, "<think>xy</think>xyzw", true, 0},
        {{.reasoning_budget = 3}, "<think>xyz</think>xyzw", true, 1},
        {{.reasoning_budget = 3}, "<think>xyzw", false, 1},
        {{.reasoning_budget = 3, .schema = "{}"}, "<think>xyz</think>1", true, 7},
        {{.reasoning_budget = 3, .schema = "{}"}, "<think>xyzw</think>1", false, 5},
    };
    for (size_t i = 0; i < KERF_COUNT(steps); i++) {
        kerf_structure *structure = NULL;
        size_t masked = 0;
        assert_ok(test_structure(&structure, models[HERMES], steps[i].options, &err));
        const bool allowed = masks_allow(structure, steps[i].text, 0, &masked);
        require(allowed == steps[i].is_allowed && masked == steps[i].masked, "%s: %d after %zu masks", steps[i].text,
                allowed, masked);
        kerf_structure_free(structure);
    }
}

TEST(a_regular_expression_or_a_grammar_constrains_the_content) {
    const kerf_structure_options formats[] = {{.regex = " ?[ab]+"}, {.grammar = "root ::= \" \"? [ab]+"}};
    for (size_t i = 0; i < KERF_COUNT(formats); i++) {
        kerf_structure *structure = NULL;
        assert_ok(test_structure(&structure, models[HERMES], formats[i], &err));
        assert_true(masks_allow(structure, " ab", 0, NULL) && masks_allow(structure, "<think>c</think>a", 0, NULL));
        assert_false(masks_allow(structure, "\na", 0, NULL) || masks_allow(structure, "ac", 0, NULL));
        kerf_structure_free(structure);
        assert_splits(HERMES, formats[i], "", "<think>c</think> a", false, "c| a|");
    }
}

TEST(wrong_tools_are_refused) {
    static const struct {
        int dialect;
        kerf_status status;
        kerf_structure_options options;
        const char *words;
    } refused[] = {
        {NESTED, KERF_E_UNSUPPORTED, {.tools = strict_tools}, "cannot be strict"},
        {TAGS,
         KERF_E_UNSUPPORTED,
         {.tools = "[{\"name\": \"a\", \"parameters\": {\"properties\": {\"a>\": {}}}}]", .tool_name = "a"},
         "cannot hold the key 'a>'"},
        {HERMES, KERF_E_ARGUMENT, {.schema = "{}", .regex = "a"}, "only one of"},
        {HERMES, KERF_E_ARGUMENT, {.tools = "{}"}, "must be an array"},
        {HERMES, KERF_E_ARGUMENT, {.tools = "[{\"name\": \"a b\"}]"}, "tools[0] needs a name"},
        {HERMES, KERF_E_ARGUMENT, {.tools = "[{\"name\": \"a\"}, {\"name\": \"a\"}]"}, "two are named 'a'"},
        {HERMES, KERF_E_ARGUMENT, {.tools = tools, .tool_name = "sub"}, "no tool is named 'sub'"},
        {HERMES, KERF_E_ARGUMENT, {.flags = KERF_STRUCTURE_CALL_REQUIRED}, "there are no tools"},
        {HERMES, KERF_E_UNSUPPORTED, {.tools = tools, .tool_name = "add"}, "of 'add' at #/properties/list"},
        {TAGS,
         KERF_E_ARGUMENT,
         {.tools = "[{\"name\": \"a\", \"parameters\": {\"type\": \"null\"}}]", .tool_name = "a"},
         "no object fits"},
    };
    for (size_t i = 0; i < KERF_COUNT(refused); i++) {
        kerf_structure *structure = NULL;
        assert_refused(test_structure(&structure, models[refused[i].dialect], refused[i].options, &err),
                       refused[i].status, refused[i].words);
    }
}

int main(void) {
    for (size_t i = 0; i < DIALECT_COUNT; i++) models[i] = test_structured_model(templates[i]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_dialect_is_read),
        cmocka_unit_test(options_decide_what_is_a_call),
        cmocka_unit_test(a_call_that_is_cut_never_looks_whole),
        cmocka_unit_test(the_split_of_any_text_does_not_matter),
        cmocka_unit_test(a_strict_tool_constrains_its_calls_and_leaves_the_rest_free),
        cmocka_unit_test(a_strict_tool_is_not_called_by_a_malformed_call),
        cmocka_unit_test(masks_wait_until_they_are_needed),
        cmocka_unit_test(a_regular_expression_or_a_grammar_constrains_the_content),
        cmocka_unit_test(wrong_tools_are_refused),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < DIALECT_COUNT; i++) kerf_model_free(models[i]);
    return failed;
}
