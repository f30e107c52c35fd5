/* Parts: some bytes, and a schema. The first byte picks the dialect and the schema's use; the rest steer a reply. */
#include "fuzz/dialects.h"

enum { MOST_TOKENS = 48 };

void fuzz_set_up(void) {
    open_dialects();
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
    fuzz_words_from("src/text/grammar/*.c");
}

/* Takes tokens that the masks allow, and the end as soon as it may. Returns whether it came. */
static bool walk(kerf_buffer *text, const kerf_structure *structure, uint64_t random) {
    const kerf_lexicon *lexicon = structure->lexicon;
    kerf_guide *guide =
        kerf_guide_new(&structure->shape.grammar, structure->shape.starts[KERF_REASONING_OVER], lexicon);
    kerf_status status = KERF_OK;
    bool ended = false;
    for (size_t step = 0; step < MOST_TOKENS && status == KERF_OK; step++) {
        const uint8_t *mask = kerf_guide_mask(guide);
        ended = mask[lexicon->ends[0]];
        if (ended) break;
        const size_t from =
            test_random(&random) % 2 ? (size_t)"\"]}"[random % 3] : test_random(&random) % lexicon->size;
        const uint8_t *allowed = memchr(mask + from, 1, lexicon->size - from);
        if (!allowed) allowed = memchr(mask, 1, from);
        require(allowed, "no token may follow '%s'", kerf_slice_in(text).data);
        const int32_t id = (int32_t)(allowed - mask);
        const kerf_slice bytes = kerf_tokenizer_bytes(lexicon->tokenizer, id);
        kerf_buffer_append(text, bytes.data, bytes.size);
        kerf_error err;
        status = kerf_guide_advance(guide, id, &err);
        require(status == KERF_OK || status == KERF_E_LIMIT, "after '%s': %s", text->data, err.message);
    }
    kerf_guide_free(guide);
    return ended;
}

bool fuzz_one(kerf_slice input) {
    const kerf_slice steering = fuzz_part(&input), schema = fuzz_part(&input);
    const uint8_t choice = (uint8_t)steering.data[0];
    kerf_structure_options options = {.schema = schema.data};
    if (choice % 2)
        options = (kerf_structure_options){
            .flags = KERF_STRUCTURE_CALL_REQUIRED,
            .tools = kerf_arena_printf(&fuzz_arena, "[{\"name\": \"f\", \"parameters\": %s}]", schema.data)};
    kerf_structure *structure = NULL;
    kerf_error err;
    if (test_structure(&structure, models[choice / 2 % model_count], options, &err) != KERF_OK) return false;
    uint64_t random = 0;
    for (size_t i = 0; i < steering.size; i++) random = kerf_mix64(random + (uint8_t)steering.data[i]);
    kerf_buffer text = {0};
    if (structure->lexicon && walk(&text, structure, random) && options.schema) fuzz_require_json(kerf_slice_in(&text));
    kerf_buffer_free(&text);
    kerf_structure_free(structure);
    return true;
}
