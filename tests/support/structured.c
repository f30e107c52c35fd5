#include "support/structured.h"

#include <stdio.h>

#include "base/os/file.h"
#include "model/constraint.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_tokenizer.h"
#include "text/tokenizer/unicode.h"

static const char *const specials[] = {"[TOOL_CALLS]",   "[ARGS]",       "[CALL_ID]",
                                       "<|python_tag|>", "<|tool_call>", "<|\"|>"};

/* clang-format off */
static const char *const pieces[] = {
    "{\"", "\":", "\": ", "\":\"", "\",", "\", \"", "\"}", "\"]", "}}", "]}", "},{", "[]", "{}", "\"\"", " \"", "a\"",
    "\"a", "ab\",\"", "a", "ab", "abc", "abcd", "abcdefgh", "name", "na", "true", "null", "nu", "e}", "12", "007", "-1",
    "0.", ".5", "1e", "9]", "\n  ", "\n\n", "  ", " {", ",\n", "\\n", "\\\"", "\\u", "\\u00", "\\ud83d", "\\ude00", "nab",
    "u00e9", "\xc3\xa9", "\xc3\xa9\xc3\xa9", "a\xc3", "\xa9z", "\xa9\"", "\xe4\xb8", "\xe4\xb8\xad", "\xf0\x9f\x98\x80",
    "\xed\xa0\x80", "\xc0\x80", "</", "think>", "/think", "a</think>", ">\n", "parameter", "\n</parameter>", "<a"};
/* clang-format on */

static void add_tokens(const char *name, const kerf_json *more) {
    const kerf_json *file = NULL;
    assert_ok(kerf_json_read(&file, test_doc(), test_path("%s/tokenizer.json", name), 1 << 20, &err));
    const kerf_json *vocabulary = kerf_json_get(kerf_json_get(file, "model"), "vocab"),
                    *added = kerf_json_get(file, "added_tokens");
    for (size_t i = 0; i < kerf_json_count(added); i++) {
        const kerf_json *token = kerf_json_at(added, i);
        test_put(vocabulary, kerf_json_string(token, "content"), kerf_json_get(token, "id"));
    }
    for (size_t i = 0; i < KERF_COUNT(specials) + kerf_json_count(more); i++) {
        const char *text =
            i < KERF_COUNT(specials) ? specials[i] : kerf_json_text(kerf_json_at(more, i - KERF_COUNT(specials)));
        if (kerf_json_get(vocabulary, text)) continue;
        const kerf_json *token = kerf_json_without(test_doc(), kerf_json_at(added, 0), NULL),
                        *id = test_int((int64_t)kerf_json_count(vocabulary));
        test_put(token, "id", id);
        test_put(token, "content", kerf_json_new_string(test_doc(), text));
        test_push(added, token);
        test_put(vocabulary, text, id);
    }
    for (size_t i = 0; i < KERF_COUNT(pieces); i++) {
        kerf_buffer spelled = {0};
        kerf_byte_level_spell(&spelled, kerf_str_of(pieces[i]));
        if (!kerf_json_get(vocabulary, spelled.data))
            test_put(vocabulary, spelled.data, test_int((int64_t)kerf_json_count(vocabulary)));
        kerf_buffer_free(&spelled);
    }
    const char *text = test_json_write(file);
    assert_ok(kerf_file_write(test_path("%s/tokenizer.json", name), text, strlen(text), &err));
}

static kerf_model *open_model(const char *chat_template, tiny_model shape, const kerf_json *more) {
    static unsigned made;
    char name[32], template_name[64];
    snprintf(name, sizeof name, "structured%u", made++);
    snprintf(template_name, sizeof template_name, "%s/chat_template.jinja", name);
    shape.vocabulary = 384, shape.context = 2048;
    const char *path = tiny_model_write(name, &shape);
    add_tokens(name, more);
    test_write_text(template_name, chat_template);
    return test_model_open(path);
}

kerf_model *test_structured_model(const char *chat_template) { return test_structured_model_with(chat_template, NULL); }

kerf_model *test_structured_model_with(const char *chat_template, const kerf_json *more) {
    return open_model(chat_template, (tiny_model){.layers = 1}, more);
}

kerf_model *test_structured_model_of(const char *chat_template, tiny_model shape) {
    return open_model(chat_template, shape, NULL);
}

kerf_status test_structure(kerf_structure **out, const kerf_model *model, kerf_structure_options options,
                           kerf_error *err) {
    options.size = sizeof options;
    options.schema_size = options.schema ? strlen(options.schema) : 0;
    options.regex_size = options.regex ? strlen(options.regex) : 0;
    options.grammar_size = options.grammar ? strlen(options.grammar) : 0;
    options.tools_size = options.tools ? strlen(options.tools) : 0;
    return kerf_structure_compile(out, model, &options, err);
}

bool test_masks_allow(const kerf_structure *structure, const kerf_tokens *prompt, const kerf_tokens *reply,
                      size_t *masked) {
    const kerf_request_options options = {.prompt = prompt->ids, .prompt_count = prompt->count, .structure = structure};
    kerf_constraint *constraint = NULL;
    assert_ok(kerf_constraint_new(&constraint, structure->model, &options, &err));
    bool allowed = true;
    for (size_t i = 0; i <= reply->count && allowed; i++) {
        const int32_t token = i < reply->count ? reply->ids[i] : TINY_IM_END;
        const uint8_t *mask = kerf_constraint_mask(constraint);
        if (masked) *masked += mask != NULL;
        allowed = !mask || mask[token];
        if (allowed) assert_ok(kerf_constraint_advance(constraint, token, &err));
    }
    kerf_constraint_free(constraint);
    return allowed;
}

static void extend(const kerf_json *object, const char *key, const char *text, size_t size) {
    kerf_buffer joined = {0};
    const kerf_json *before = kerf_json_get(object, key);
    kerf_buffer_append(&joined, kerf_json_text(before), kerf_json_size(before));
    kerf_buffer_append(&joined, text, size);
    test_put(object, key, test_string(kerf_str_in(&joined).data, joined.size));
    kerf_buffer_free(&joined);
}

typedef struct {
    kerf_parser *parser;
    const kerf_json *reply, *calls;
} reader;

static reader open_reader(const kerf_structure *structure, const kerf_tokens *prompt) {
    reader r = {.reply = kerf_json_new_object(test_doc()), .calls = kerf_json_new_array(test_doc())};
    assert_ok(kerf_parser_open(&r.parser, structure, prompt->ids, prompt->count, &err));
    extend(r.reply, "content", "", 0);
    extend(r.reply, "reasoning", "", 0);
    test_put(r.reply, "calls", r.calls);
    return r;
}

static void add_part(const reader *r, const kerf_part *part) {
    const kerf_str text = {part->text, part->text_size};
    require(text.size > 0 && text.data[text.size] == '\0' && kerf_utf8_prefix(text.data, text.size) == text.size,
            "a part is not whole");
    if (part->kind < KERF_PART_CALL) {
        extend(r->reply, part->kind == KERF_PART_CONTENT ? "content" : "reasoning", text.data, text.size);
        return;
    }
    if (part->kind == KERF_PART_CALL) test_push(r->calls, kerf_json_new_object(test_doc()));
    assert_int_equal(part->call + 1, kerf_json_count(r->calls));
    extend(kerf_json_at(r->calls, part->call), part->kind == KERF_PART_CALL ? "name" : "arguments", text.data,
           text.size);
}

static void push(const reader *r, const char *text, size_t size, kerf_finish finish) {
    const kerf_part *parts = NULL;
    size_t count = 0;
    assert_ok(kerf_parser_push(&parts, &count, r->parser, text, size, finish, &err));
    for (size_t i = 0; i < count; i++) add_part(r, &parts[i]);
    if (finish == KERF_FINISH_NONE) return;
    extend(r->reply, "finish", kerf_finish_name(finish), strlen(kerf_finish_name(finish)));
    kerf_parser_free(r->parser);
}

const kerf_json *test_parse_reply(const kerf_structure *structure, const kerf_tokens *prompt, const char *text,
                                  kerf_finish finish, uint64_t seed) {
    const reader r = open_reader(structure, prompt);
    const uint64_t longest = seed == 1 ? 1 : 12;
    while (seed > 0 && *text) {
        size_t size = strnlen(text, 1 + test_random(&seed) % longest);
        while ((text[size] & 0xc0) == 0x80) size++;
        push(&r, text, size, KERF_FINISH_NONE);
        text += size;
    }
    push(&r, text, strlen(text), finish);
    return r.reply;
}

kerf_request *test_submit_structured(kerf_engine *engine, const kerf_structure *structure, const kerf_tokens *prompt,
                                     uint64_t seed) {
    static const kerf_token_value bias[] = {{'"', 2},        {']', 1}, {'}', 1}, {',', 1}, {TINY_THINK_END, 4},
                                            {TINY_IM_END, 1}};
    const kerf_sampling sampling = {.size = sizeof sampling, .given = KERF_GIVEN_SEED, .seed = seed, .temperature = 1};
    return test_submit(engine, (kerf_request_options){.prompt = prompt->ids,
                                                      .prompt_count = prompt->count,
                                                      .sampling = &sampling,
                                                      .logit_bias = bias,
                                                      .logit_bias_count = KERF_COUNT(bias),
                                                      .structure = structure});
}

const kerf_json *test_read_reply(kerf_request *request, const kerf_structure *structure, const kerf_tokens *prompt) {
    const reader r = open_reader(structure, prompt);
    const kerf_event *event = NULL;
    do {
        assert_ok(kerf_request_next(&event, request, KERF_FOREVER, &err));
        push(&r, event->text, event->text_size, event->finish);
    } while (event->kind != KERF_EVENT_FINISH);
    kerf_request_free(request);
    return r.reply;
}
