/* Which texts a schema lets through, which schemas are refused, and that masks agree with reading byte by byte. */
#include <stdio.h>

#include "model/structure.h"
#include "support/structured.h"
#include "support/test.h"
#include "support/tiny_tokenizer.h"

static kerf_model *model;

static kerf_structure *compiled(const char *schema) {
    kerf_structure *structure = NULL;
    kerf_error err;
    require(test_structure(&structure, model, (kerf_structure_options){.schema = schema}, &err) == KERF_OK, "%s: %s",
            schema, err.message);
    return structure;
}

static kerf_matcher *matcher_of(const kerf_structure *structure) {
    kerf_matcher *matcher =
        kerf_matcher_new(&structure->spec.grammar, structure->spec.starts[KERF_REASONING_POSSIBLE], structure->trie);
    require(matcher, "out of memory");
    return matcher;
}

static bool accepts(const kerf_structure *structure, const char *text) {
    kerf_matcher *matcher = matcher_of(structure);
    const bool whole = kerf_matcher_read(matcher, kerf_str_of(text)) && kerf_matcher_mask(matcher)[TINY_IM_END];
    kerf_matcher_free(matcher);
    return whole;
}

/* clang-format off */
static const struct {
    const char *schema, *good[8], *bad[14];
} cases[] = {
    {JSON({"type": "object"}),
     {"{}", JSON({"a": [1, -2.5e3, {"b": null}], "": true}), " {\n  \"a\":\n\t1\n}"},
     {"", "[]", "{", "{} ", "{}{}", JSON({"a": 1,}), JSON({"a": 01}), JSON({"a": 1.}), JSON({a: 1}), "{  }",
      "{\n\n\n}", JSON({"a": 12345678901234567890}), JSON({"a": 1e999})}},
    {JSON({"type": "string"}),
     {"\"\"", "\"a\\n\\\"\\\\\\/\\u00e9\\uD83D\\ude00\"", "\"\xc3\xa9\xe4\xb8\xad\xf4\x8f\xbf\xbf\x7f[]<\""},
     {"\"\n\"", "\"\\x\"", "\"\\u12\"", "\"\\ud83d\"", "\"\\ude00\"", "\"\xc3\"", "\"\xa9\"", "\"\xc0\x80\"",
      "\"\xed\xa0\x80\"", "\"\xf4\x90\x80\x80\"", "\"\xe0\x9f\x80\"", "\"\xff\""}},
    {JSON({"type": "string", "minLength": 2, "maxLength": 3}),
     {"\"ab\"", "\"\xc3\xa9\xc3\xa9\xc3\xa9\"", "\"\\ud83d\\ude00\\n\\\\\""},
     {"\"a\"", "\"abcd\"", "\"\xe4\xb8\xad\"", "\"\\ud83d\\ude00\""}},
    {JSON({"type": ["string", "null"], "minLength": 3}), {"null", "\"abcdefghij\""}, {"\"ab\"", "1"}},
    {JSON({"type": "string", "format": "date-time"}),
     {"\"2024-02-29T23:59:59Z\"", "\"2000-02-29T00:00:00.5+05:30\""},
     {"\"2023-02-29T00:00:00Z\"", "\"1900-02-29T00:00:00Z\"", "\"2024-04-31T00:00:00Z\"", "\"2024-01-01T24:00:00Z\""}},
    {JSON({"enum": [1, 12, "a/\"", null, [1, {"b": 2.50}]], "title": "t", "x-a": 1}),
     {"1", "12", JSON("a/\""), "null", JSON([1,{"b":2.50}])}, {"2", "123", "\"a\""}},
    {JSON({"type": "string", "enum": ["a", "b", 1], "const": "b"}), {"\"b\""}, {"\"a\"", "1"}},
    {JSON({"const": null}), {"null"}, {"0"}},
    {JSON({"type": "number", "exclusiveMinimum": 0, "maximum": 0.3}),
     {"0.3", "0.30", "0.001", "0.29999"}, {"0", "0.0", "-0.1", "0.31", "1", "0."}},
    {JSON({"type": "number", "minimum": 0.25, "maximum": 1.7976931348623157e308}),
     {"0.25", "3.14", "9000000000000000000"}, {"0.24", "0", "-1"}},
    {JSON({"type": "number", "exclusiveMinimum": -9007199254740991, "exclusiveMaximum": 1e14}),
     {"-0.5", "12345.678", "-9007199254740990", "99999999999999"},
     {"-9007199254740991", "100000000000000", "99999999999999.9999"}},
    {JSON({"type": "number", "minimum": 1e15}), {"1000000000000000"}, {"1.5", "999999999999999"}},
    {JSON({"type": "integer", "minimum": 9007199254740993, "maximum": 1e300}),
     {"9007199254740993", "9000000000000000000"}, {"9007199254740992", "1"}},
    {JSON({"items": {"type": "integer"}, "minItems": 2, "maxItems": 3}),
     {"[1,2]", "[ 1, 2, 3 ]"}, {"[]", "[1]", "[1,2,3,4]", "[1,2,]", "[1,2.5]"}},
    {JSON({"prefixItems": [{"type": "boolean"}, {"type": "null"}], "items": {"maxItems": 1}, "minItems": 1, "maxItems": 4}),
     {"[true]", "[true,null,[],[[1,2]]]"}, {"[]", "[null]", "[true,null,[1,2]]", "[true,null,[],[],[]]"}},
    {JSON({"type": "array", "prefixItems": [true], "items": false}), {"[]", "[\"a\"]"}, {"[1,2]"}},
    {JSON({"properties": {"a": {}, "ab": {"type": "null"}, "no": false, "c": {}}, "required": ["ab", "z"]}),
     {JSON({"ab": null, "z": 1}), JSON({"a": 1, "ab": null, "c": 2, "z": 1})},
     {"{}", JSON({"ab": null}), JSON({"ab": 1, "z": 1}), JSON({"ab": null, "no": 1, "z": 1}),
      JSON({"ab": null, "ab": null, "z": 1}), JSON({"ab": null, "z": 1, "y": 1})}},
    {JSON({"properties": {"ab": {"type": "null"}}, "additionalProperties": {"type": "integer"}}),
     {"{}", JSON({"ab": null, "a": 1, "abc": 2, "": 3, "é": 4})},
     {JSON({"ab": 1}), "{\"a\\u0062\": 1}", JSON({"a": null}), JSON({"a": 1, "ab": 1})}},
    {JSON({"$defs": {"a/b c": {"properties": {"name": {"maxLength": 4}, "kids": {"items": {"$ref": "#/$defs/a~1b%20c"}}},
                               "required": ["name"]}}, "allOf": [{"$ref": "#/$defs/a~1b%20c"}]}),
     {JSON({"name": "a", "kids": [{"name": "", "kids": [{"name": "abcd"}]}, {"name": "b"}]})},
     {JSON({"name": "a", "kids": [{"name": "abcde"}]}), JSON({"name": "a", "kids": [{}]})}},
    {JSON({"anyOf": [{"maxLength": 2}, {"const": "abcdefgh"}, {"minLength": 5, "maxLength": 6}, {"items": {"$ref": "#"}}]}),
     {"\"ab\"", "\"abcdefgh\"", "[[\"12345\"],[]]"}, {"\"abc\"", "\"abcdefg\"", "[\"1234\"]"}},
    {JSON({"oneOf": [{"type": "object", "properties": {"k": {"const": 1}}},
                     {"type": "object", "properties": {"k": {"enum": [2, 3]}}}, {"type": "null"}]}),
     {JSON({"k": 1}), JSON({"k": 3}), "null"}, {"{}"}},
    {JSON({"pattern": "^[A-Z]{2}-\\d{3}$", "id": "a", "markdownDescription": "b"}), {JSON("AB-123")}, {JSON("AB-12"), JSON("AB-123\n")}},
    {JSON({"pattern": "a\"\\s", "maxLength": 4}), {JSON("a\"\n"), JSON("éa\" "), JSON("a\"\u000bx")}, {JSON("xxa\" "), JSON("a")}},
    {JSON({"pattern": "^(ab)*$", "minLength": 3, "maxLength": 5}), {JSON("abab")}, {JSON("ab"), JSON("ababab")}},
    {JSON({"format": "time", "pattern": "^\\d\\d:\\d\\d$"}), {JSON("12:30")}, {JSON("12:30:00Z")}},
    {JSON({"format": "email", "maxLength": 8}), {JSON("a.b@c.de")}, {JSON("a..b@c.d"), JSON("a.bb@c.de"), JSON("a@b")}},
    {JSON({"enum": ["red", "green", "Tan", 4, 5], "maxLength": 3, "pattern": "^[a-z]", "multipleOf": 2}), {JSON("red"), "4"}, {JSON("green"), JSON("Tan"), "5"}},
    {JSON({"type": "integer", "allOf": [{"multipleOf": 4}, {"multipleOf": 1.5, "minimum": -12}]}), {"0", "-12", "1200000000000012"}, {"6", "8", "-24", "12.0"}},
    {JSON({"multipleOf": 0.05, "minimum": 0, "exclusiveMinimum": true, "maximum": 2}), {"0.05", "1.1", "2", "1.95"}, {"0", "0.07", "2.05", "0.051"}},
    {JSON({"items": [{"const": 1}], "additionalItems": {"const": 2}}), {"[1,2,2]"}, {"[2]", "[1,1]"}},
    {JSON({"$schema": "http://json-schema.org/draft-04/schema#", "id": "http://a.example/s.json", "definitions": {"n": {"id": "#n", "type": "null"}},
           "properties": {"a": {"$ref": "s.json#n", "type": "string"}, "b": {"required": true}}}),
     {JSON({"a": null, "b": 1})}, {JSON({"a": null}), JSON({"a": "", "b": 1})}},
    {JSON({"$defs": {"n": {"type": "null"}}, "items": {"$id": "in", "$defs": {"n": {"const": 1}}, "items": {"$ref": "#/$defs/n"}}}), {"[[1]]"}, {"[[null]]"}},
    {JSON({"$defs": {"a": {"properties": {"a": {"type": "integer"}}}}, "$ref": "#/$defs/a", "properties": {"b": {}}, "required": ["a"],
           "allOf": [{"properties": {"a": {"minimum": 2}}}]}), {JSON({"b": 0, "a": 2})}, {JSON({"a": 1}), JSON({"b": 0})}},
    {JSON({"additionalProperties": {"type": "object"}}),
     {JSON({"a": {"a": 1, "b": 1}, "ab": {"a": 1}, "": {}})}, {JSON({"a": {}, "b": {}, "a": {}}), JSON({"a": {"é": 1, "é": 1}}), "{\"a\": {}, \"\\u0061\": {}}", "{\"\\u0000\": {}}"}},
    {JSON({"patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 5}}, "properties": {"ab": {"maximum": 6}}, "additionalProperties": false}),
     {JSON({"ab": 6, "aab": 7, "a": 1, "b": 5.5})}, {JSON({"ab": 4}), JSON({"aab": 5.5}), JSON({"c": 1}), JSON({"ab": 5, "ab": 5})}},
    {JSON({"propertyNames": {"enum": ["a", "ab", "abc"], "maxLength": 2}, "minProperties": 2, "additionalProperties": {"const": 1}}),
     {JSON({"ab": 1, "a": 1})}, {JSON({"a": 1}), JSON({"a": 1, "a": 1}), JSON({"a": 1, "abc": 1})}},
    {JSON({"properties": {"a": {"const": 1}, "b": {"const": 1}, "c": {"const": 1}, "d": {"const": 1}}, "required": ["d"], "minProperties": 2, "maxProperties": 2}),
     {JSON({"a": 1, "d": 1}), JSON({"c": 1, "d": 1})}, {JSON({"d": 1}), JSON({"a": 1, "b": 1, "d": 1})}},
    {JSON({"items": {"anyOf": [{"enum": ["a", "ab", 1]}, {"enum": ["a", 1.0, null]}]}, "uniqueItems": true}),
     {JSON([null, "ab", 1, "a"]), "[]"}, {JSON(["a", "a"]), "[1,1.0]", "[null,1,null]"}},
    {JSON({"items": {"type": "string", "maxLength": 2}, "uniqueItems": true, "minItems": 2}), {JSON(["ab", "a", ""])}, {JSON(["a", "b", "a"]), JSON(["", ""])}},
    {JSON({"items": {"minimum": -1, "maximum": 11}, "uniqueItems": true}), {"[1,11,1.5,10,0]"}, {"[1,11,1]", "[1,1.0]", "[1.5,1.50]", "[0,-0]"}},
    {JSON({"properties": {"r": {}, "w": {}, "h": {}}, "oneOf": [{"required": ["r"]}, {"required": ["w", "h"]}]}),
     {JSON({"r": 1}), JSON({"r": 1, "h": 1}), JSON({"w": 1, "h": 1})}, {"{}", JSON({"r": 1, "w": 1, "h": 1})}},
    {JSON({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 2}, {"type": "string", "not": {"enum": ["a"]}}]}),
     {"1", "2.5", JSON("ab")}, {"2", "3.0", "1.5", JSON("a")}},
    {JSON({"properties": {"a": {"enum": [1, 2]}, "b": {"type": "boolean"}, "c": {}}, "if": {"properties": {"a": {"const": 1}}},
           "then": {"required": ["b"]}, "dependentRequired": {"c": ["b"]}}),
     {JSON({"a": 2}), JSON({"a": 1, "b": true, "c": 1})}, {JSON({"a": 1}), "{}", JSON({"a": 2, "c": 1})}},
};
/* clang-format on */

TEST(a_schema_accepts_what_fits_and_nothing_else) {
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        kerf_structure *structure = compiled(cases[i].schema);
        for (const char *const *text = cases[i].good; *text; text++)
            require(accepts(structure, *text), "%s refuses %s", cases[i].schema, *text);
        for (const char *const *text = cases[i].bad; *text; text++)
            require(!accepts(structure, *text), "%s accepts %s", cases[i].schema, *text);
        kerf_structure_free(structure);
    }
}

TEST(ranges_hold_exactly_their_numbers) {
    for (uint64_t seed = 0, round = 0; round < 60; round++) {
        const int width = round % 3 ? 3000 : 30, low = (int)(test_random(&seed) % width) - width / 2;
        const int high = low + 200 + (int)(test_random(&seed) % width); /* in hundredths */
        const bool whole = round % 2, exclusive = round % 4 > 1;
        char schema[160], text[32];
        snprintf(schema, sizeof schema, JSON({"type" : "%s", "%s" : % .2f, "%s" : % .2f}), whole ? "integer" : "number",
                 exclusive ? "exclusiveMinimum" : "minimum", low / 100.0, exclusive ? "exclusiveMaximum" : "maximum",
                 high / 100.0);
        kerf_structure *structure = compiled(schema);
        for (int i = 0; i < 40; i++) {
            const int near = i < 10 ? (i % 2 ? low : high) + (i / 2 - 2) * (whole ? 100 : 1)
                                    : (int)(test_random(&seed) % 9000) - 4500;
            const int value = whole ? near / 100 * 100 : near;
            snprintf(text, sizeof text, "%g", value / 100.0);
            require(accepts(structure, text) == (value >= low + exclusive && value <= high - exclusive), "%s and %s",
                    schema, text);
        }
        kerf_structure_free(structure);
    }
}

static bool fits_after(kerf_matcher *matcher, const kerf_structure *structure, const int32_t *tokens, size_t count,
                       int32_t id) {
    kerf_matcher_restart(matcher, structure->spec.starts[KERF_REASONING_POSSIBLE]);
    for (size_t i = 0; i < count; i++) assert_ok(kerf_matcher_advance(matcher, tokens[i], &err));
    return kerf_matcher_advance(matcher, id, NULL) == KERF_OK;
}

/* Reads each token on a matcher of its own, so that no trie, alphabet or kept mask has a part. */
static void check_mask(const uint8_t *mask, const kerf_structure *structure, const int32_t *tokens, size_t count) {
    kerf_matcher *matcher = matcher_of(structure);
    for (int32_t id = 0; id < (int32_t)model->info.token_count; id++) {
        const bool fits = fits_after(matcher, structure, tokens, count, id);
        require(mask[id] == fits, "the mask of token %d is %d after %zu tokens", id, mask[id], count);
        require(!fits || !kerf_tokenizer_is_control(model->tokenizer, id) || id == TINY_IM_END || id == TINY_THINK ||
                    id == TINY_THINK_END,
                "control token %d passes", id);
    }
    kerf_matcher_free(matcher);
}

/* Half of the draws are among the longer tokens, which are the ones that straddle. */
static int32_t draw(const uint8_t *mask, uint64_t *seed) {
    int32_t allowed[512];
    size_t count = 0, short_count = 0;
    for (int32_t id = 0; id < (int32_t)model->info.token_count; id++) {
        if (mask[id]) allowed[count++] = id;
        if (id < 256) short_count = count;
    }
    require(count > 0, "a dead end");
    const size_t first = short_count < count && test_random(seed) % 2 ? short_count : 0;
    return allowed[first + test_random(seed) % (count - first)];
}

TEST(masks_agree_with_reading_each_token) {
    uint64_t seed = 1;
    for (size_t i = 0; i < 3 * KERF_COUNT(cases); i++) {
        kerf_structure *structure = compiled(cases[i / 3].schema);
        kerf_matcher *matcher = matcher_of(structure);
        int32_t tokens[24];
        for (size_t count = 0; count < KERF_COUNT(tokens) && (count == 0 || tokens[count - 1] != TINY_IM_END);
             count++) {
            const uint8_t *mask = kerf_matcher_mask(matcher);
            if (test_random(&seed) % 3 == 0) check_mask(mask, structure, tokens, count);
            tokens[count] = draw(mask, &seed);
            assert_ok(kerf_matcher_advance(matcher, tokens[count], &err));
        }
        kerf_matcher_free(matcher);
        kerf_structure_free(structure);
    }
}

static int32_t token_of(const char *text) {
    for (int32_t id = 0; id < (int32_t)model->info.token_count; id++) {
        const kerf_str bytes = kerf_tokenizer_bytes(model->tokenizer, id);
        if (bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0) return id;
    }
    test_fail(__FILE__, __LINE__, "no token spells '%s'", text);
}

/* The branches are strings of exactly 2, 4, ... 500 characters. */
TEST(many_open_strings_keep_the_tokens_that_straddle_their_end) {
    kerf_buffer schema = {0};
    for (int length = 2; length <= 500; length += 2)
        kerf_buffer_printf(&schema, "%s{\"minLength\":%d,\"maxLength\":%d}%s", length == 2 ? "{\"anyOf\":[" : ",",
                           length, length, length == 500 ? "]}" : "");
    kerf_structure *structure = compiled(schema.data);
    kerf_matcher *matcher = matcher_of(structure);
    const int32_t straddler = token_of("a\""), escape = token_of("\\n");
    assert_true(kerf_matcher_read(matcher, kerf_str_of("\"")));
    for (int length = 1; length <= 500; length++) {
        assert_true(kerf_matcher_read(matcher, kerf_str_of("a")));
        const uint8_t *mask = kerf_matcher_mask(matcher);
        assert_int_equal(mask['"'], length % 2 == 0);
        assert_int_equal(mask['a'], length < 500);
        assert_int_equal(mask[escape], length < 500);
        assert_int_equal(mask[straddler], length % 2 == 1);
    }
    kerf_matcher_free(matcher);
    kerf_structure_free(structure);
    kerf_buffer_free(&schema);
}

static void assert_schema_refused(const char *schema, kerf_status status, const char *words) {
    kerf_structure *structure = NULL;
    assert_refused(test_structure(&structure, model, (kerf_structure_options){.schema = schema}, &err), status, words);
    assert_null(structure);
}

TEST(what_cannot_be_enforced_is_refused_by_name) {
    /* clang-format off */
    static const struct { const char *schema; kerf_status status; const char *words; } refused[] = {
        {JSON({"properties": {"a": {"items": {"pattern": "(x)\\1"}}}}), KERF_E_UNSUPPORTED, "at #/properties/a/items: the pattern '(x)\\1': character 6: backreferences"},
        {JSON({"$ref": "#/$defs/a", "$defs": {"a": {"contains": {}}}}), KERF_E_UNSUPPORTED, "at #/$defs/a: the keyword 'contains'"},
        {JSON({"unevaluatedProperties": false}), KERF_E_UNSUPPORTED, "'unevaluatedProperties'"},
        {JSON({"uniqueItems": true, "items": {"type": "object"}}), KERF_E_UNSUPPORTED, "'uniqueItems'"},
        {JSON({"oneOf": [{"type": "null"}, {"format": "ipv4"}, {"format": "ipv6"}]}), KERF_E_UNSUPPORTED, "'oneOf'"},
        {JSON({"type": ["string", "integer"], "not": {"type": "integer", "multipleOf": 2}}), KERF_E_UNSUPPORTED, "'not'"},
        {JSON({"anyOf": [{"$ref": "#"}, {"type": "null"}]}), KERF_E_UNSUPPORTED, "leads back to itself"},
        {JSON({"multipleOf": 0}), KERF_E_FORMAT, "'multipleOf'"},
        {JSON({"multipleOf": 1e-20}), KERF_E_LIMIT, "'multipleOf'"},
        {"{\"properties\": {\"a\\u0000b\": {}}}", KERF_E_FORMAT, "a key has a NUL"},
        {JSON({"$ref": "other.json"}), KERF_E_FORMAT, "points to nothing"},
        {JSON({"type": "text"}), KERF_E_FORMAT, "'type'"},
        {JSON({"minItems": -1}), KERF_E_FORMAT, "'minItems'"},
        {JSON({"items": 1}), KERF_E_FORMAT, "'items'"},
        {JSON({"required": [1]}), KERF_E_FORMAT, "'required'"},
        {JSON({"properties": {"a": null}}), KERF_E_FORMAT, "null"},
        {JSON({"propertyNames": "string"}), KERF_E_FORMAT, "'propertyNames'"},
        {"[]", KERF_E_FORMAT, "an object or a boolean"},
        {"{", KERF_E_FORMAT, "not valid JSON"},
        {"{\"const\": \"\xed\xa0\x80\"}", KERF_E_FORMAT, "not UTF-8"},
        {"{\"enum\": [\n1.]}", KERF_E_FORMAT, ":2: not valid JSON"},
        {JSON({"minimum": 1e19}), KERF_E_LIMIT, "'minimum'"},
    };
    static const char *const unsatisfiable[] = {
        "false", JSON({"enum": []}), JSON({"anyOf": []}), JSON({"type": "string", "enum": [1]}),
        JSON({"oneOf": [{"const": 1}, {"const": 1.0}]}), JSON({"pattern": "^(ab)*$", "minLength": 3, "maxLength": 3}),
        JSON({"items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3}),
        JSON({"propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3}),
        JSON({"type": "string", "minLength": 2, "maxLength": 1}), JSON({"type": "array", "minItems": 1, "items": false}),
        JSON({"type": "integer", "minimum": 0.1, "maximum": 0.9}),
        JSON({"type": "array", "prefixItems": [{}], "items": false, "minItems": 2}),
        JSON({"type": "object", "required": ["a"], "additionalProperties": false}),
        JSON({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}),
    };
    /* clang-format on */
    for (size_t i = 0; i < KERF_COUNT(refused); i++)
        assert_schema_refused(refused[i].schema, refused[i].status, refused[i].words);
    for (size_t i = 0; i < KERF_COUNT(unsatisfiable); i++)
        assert_schema_refused(unsatisfiable[i], KERF_E_ARGUMENT, "no value fits");
}

static void assert_past_limit(const char *head, const char *unit, size_t count, const char *middle, const char *tail,
                              const char *words) {
    kerf_buffer schema = {0};
    kerf_buffer_puts(&schema, head);
    for (size_t i = 0; i < count; i++) kerf_buffer_puts(&schema, unit);
    kerf_buffer_puts(&schema, middle);
    for (size_t i = 0; i < count; i++) kerf_buffer_puts(&schema, tail);
    assert_schema_refused(schema.data, KERF_E_LIMIT, words);
    kerf_buffer_free(&schema);
}

TEST(size_depth_and_work_are_limited) {
    assert_past_limit("", " ", KERF_SCHEMA_SIZE_LIMIT, "{}", "", "bytes is past the limit");
    assert_past_limit("", "{\"items\":", 200, "{}", "}", "nested deeper");

    /* Each anyOf doubles the branches. */
    kerf_buffer text = {0};
    for (size_t i = 0; i < 40; i++)
        kerf_buffer_printf(&text, "%s{\"anyOf\":[{\"minimum\":0},{\"maximum\":9}]},", i ? "" : "{\"allOf\":[");
    kerf_buffer_puts(&text, "{\"type\":\"null\"}]}");
    assert_schema_refused(text.data, KERF_E_LIMIT, "steps to compile");
    kerf_buffer_free(&text);
}

/* Definitions 0 to `count`, of which each but the last is `link` to the next. */
static void write_chain(kerf_buffer *out, const char *before, const char *after, size_t count) {
    kerf_buffer_puts(out, "{\"$ref\":\"#/$defs/0\",\"$defs\":{");
    for (size_t i = 0; i < count; i++)
        kerf_buffer_printf(out, "\"%zu\":%s{\"$ref\":\"#/$defs/%zu\"}%s,", i, before, i + 1, after);
    kerf_buffer_printf(out, "\"%zu\":{\"const\":1}}}", count);
}

TEST(definitions_may_form_a_long_chain_through_arrays) {
    kerf_buffer through = {0}, direct = {0};
    write_chain(&through, "{\"items\":", "}", 5000);
    kerf_structure *structure = compiled(through.data);
    assert_true(accepts(structure, "[[[]],[]]") && !accepts(structure, "[[1]]"));
    kerf_structure_free(structure);
    write_chain(&direct, "", "", 5000);
    assert_schema_refused(direct.data, KERF_E_LIMIT, "nest deeper");
    kerf_buffer_free(&through);
    kerf_buffer_free(&direct);
}

TEST(a_used_text_is_ruled_out_before_it_becomes_a_dead_end) {
    kerf_structure *structure = compiled(JSON({"items" : {"enum" : [ "abcd", "name", "null" ]}, "uniqueItems" : true}));
    kerf_matcher *matcher = matcher_of(structure);
    assert_true(kerf_matcher_read(matcher, kerf_str_of("[\"name")) && kerf_matcher_mask(matcher)[token_of("\", \"")]);
    assert_true(kerf_matcher_read(matcher, kerf_str_of("\",\"")));
    assert_true(kerf_matcher_mask(matcher)[token_of("nu")] && !kerf_matcher_mask(matcher)[token_of("na")]);
    assert_true(kerf_matcher_read(matcher, kerf_str_of("null\",\"")) && !kerf_matcher_mask(matcher)['n']);
    assert_true(kerf_matcher_read(matcher, kerf_str_of("abcd")));
    assert_true(kerf_matcher_mask(matcher)[token_of("\"]")] && !kerf_matcher_mask(matcher)[token_of("\",")]);
    kerf_matcher_free(matcher);
    kerf_structure_free(structure);
}

TEST(a_key_that_leaves_too_few_others_is_ruled_out) {
    kerf_structure *structure = compiled(JSON({"properties" : {"a" : {}, "b" : {}, "c" : {}}, "minProperties" : 2}));
    kerf_matcher *matcher = matcher_of(structure);
    assert_true(kerf_matcher_read(matcher, kerf_str_of("{\"")));
    assert_true(kerf_matcher_mask(matcher)['b'] && !kerf_matcher_mask(matcher)['c']);
    kerf_matcher_free(matcher);
    kerf_structure_free(structure);
}

TEST(endless_nesting_is_an_error) {
    kerf_structure *structure = compiled("{}");
    kerf_matcher *matcher = matcher_of(structure);
    kerf_error err;
    size_t depth = 0;
    while (kerf_matcher_advance(matcher, '[', &err) == KERF_OK) depth++;
    require(err.status == KERF_E_LIMIT && depth > 2 * KERF_JSON_DEPTH_LIMIT, "at depth %zu: %s", depth, err.message);
    kerf_matcher_free(matcher);
    kerf_structure_free(structure);
}

int main(void) {
    model = test_structured_model("<think></think>");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_schema_accepts_what_fits_and_nothing_else),
        cmocka_unit_test(ranges_hold_exactly_their_numbers),
        cmocka_unit_test(masks_agree_with_reading_each_token),
        cmocka_unit_test(many_open_strings_keep_the_tokens_that_straddle_their_end),
        cmocka_unit_test(what_cannot_be_enforced_is_refused_by_name),
        cmocka_unit_test(size_depth_and_work_are_limited),
        cmocka_unit_test(definitions_may_form_a_long_chain_through_arrays),
        cmocka_unit_test(a_used_text_is_ruled_out_before_it_becomes_a_dead_end),
        cmocka_unit_test(a_key_that_leaves_too_few_others_is_ruled_out),
        cmocka_unit_test(endless_nesting_is_an_error),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_model_free(model);
    return failed;
}
