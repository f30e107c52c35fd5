/* Parts: some bytes, and a schema. The first byte picks the dialect and the schema's use; the rest steer a reply,
   whose masks must never be empty. */
#include "fuzz/dialects.h"
#include "text/grammar_checks.h"

enum { MOST_TOKENS = 48 };

static kerf_token_trie trie;

void fuzz_set_up(void) {
    open_dialects();
    assert_ok(kerf_token_trie_init(&trie, models[0]->tokenizer, models[0]->info.end_tokens, 1, &err));
    size_t count = 0;
    for (const char *at = fuzz_read("tests/text/test_grammar.c").data; (at = strstr(at, "{JSON(")); count++) {
        at += strlen("{JSON(");
        kerf_json_builder first = {.doc = test_doc()};
        kerf_json_scan(at, strlen(at), "", kerf_json_build, &first, NULL); /* it fails at what follows the schema */
        if (first.root && first.depth == 0)
            fuzz_seed("%c%zu" FUZZ_BREAK "%s", 'B' + (int)(2 * count % 32), count, test_json_write(first.root));
    }
    require(count > 0, "the grammar's tests have no schemas");
    /* clang-format off */
    for (size_t i = 0; i < model_count; i++)
        fuzz_seed("%c" FUZZ_BREAK JSON({"type": "object", "required": ["a", "s"], "$defs": {"d": {"enum": ["x", 1]}},
            "properties": {"a": {"type": "integer", "minimum": -5}, "s": {"type": "string", "maxLength": 3},
                           "r": {"$ref": "#/$defs/d"}, "o": {"anyOf": [{"$ref": "#"}, {"type": "array"}]}}}), (int)(2 * i + 1));
    /* clang-format on */
    fuzz_words_from("src/text/grammar/{schema,syntax}/*.c");
}

static bool draw_value(kerf_buffer *text, kerf_str schema, uint64_t random) {
    test_grammar t;
    kerf_error err;
    const bool compiled = test_grammar_compile(&t, &trie, schema_text, schema, &err) == KERF_OK;
    kerf_matcher *matcher = compiled ? test_grammar_matcher(&t) : NULL;
    if (matcher && test_grammar_reply(text, matcher, &trie, MOST_TOKENS, random)) fuzz_require_json(kerf_str_in(text));
    kerf_matcher_free(matcher);
    kerf_grammar_free(&t.grammar);
    return compiled;
}

static bool draw_call(kerf_buffer *text, const kerf_model *model, kerf_str schema, uint64_t random) {
    const kerf_structure_options options = {
        .flags = KERF_STRUCTURE_CALL_REQUIRED,
        .tools = kerf_arena_printf(&fuzz_arena, "[{\"name\": \"f\", \"parameters\": %s}]", schema.data)};
    kerf_structure *structure = NULL;
    kerf_error err;
    if (test_structure(&structure, model, options, &err) != KERF_OK) return false;
    const test_grammar t = {structure->spec.grammar, structure->spec.starts[KERF_REASONING_OVER], structure->trie};
    kerf_matcher *matcher = test_grammar_matcher(&t);
    test_grammar_reply(text, matcher, t.trie, MOST_TOKENS, random);
    kerf_matcher_free(matcher);
    kerf_structure_free(structure);
    return true;
}

bool fuzz_one(kerf_str input) {
    const kerf_str steering = fuzz_part(&input), schema = fuzz_part(&input);
    const uint8_t choice = (uint8_t)steering.data[0];
    uint64_t random = 0;
    for (size_t i = 0; i < steering.size; i++) random = kerf_mix64(random + (uint8_t)steering.data[i]);
    kerf_buffer text = {0};
    const bool compiled = choice % 2 ? draw_call(&text, models[choice / 2 % model_count], schema, random)
                                     : draw_value(&text, schema, random);
    kerf_buffer_free(&text);
    return compiled;
}
