/* Fails each place at which these jobs allocate, one at a time. The call must then report a lack of memory or give
   its usual result, and under a sanitizer it must also leak nothing. The linker sends the allocators here. */
#include <execinfo.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/arena.h"
#include "kerf/kerf.h"
#include "support/structured.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { PLACE_SLOTS = 1 << 14, STACK_DEPTH = 5 };

static uint64_t failed_places[PLACE_SLOTS], digest;
static _Thread_local bool armed; /* until this run's one failure */

static bool fails_at(uint64_t place) {
    size_t slot = kerf_mix64(place) % PLACE_SLOTS;
    while (failed_places[slot] && failed_places[slot] != place) slot = (slot + 1) % PLACE_SLOTS;
    if (failed_places[slot]) return false;
    failed_places[slot] = place;
    armed = false;
    return true;
}

/* Buffers and lists all grow in one function, so a place is a few frames deep. */
static bool heap_fails(void) {
    void *frames[STACK_DEPTH] = {0};
    return armed && backtrace(frames, STACK_DEPTH) && fails_at(XXH3_64bits((const void *)frames, sizeof frames));
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker fixes these names. */
#define WRAP(name, parameters, arguments, fails) \
    void *__real_##name parameters;              \
    void *__wrap_##name parameters;              \
    void *__wrap_##name parameters { return (fails) ? NULL : __real_##name arguments; }
#define CALLER_FAILS (armed && fails_at((uintptr_t)__builtin_return_address(0)))

WRAP(malloc, (size_t size), (size), heap_fails())
WRAP(calloc, (size_t count, size_t size), (count, size), heap_fails())
WRAP(realloc, (void *old, size_t size), (old, size), heap_fails())
WRAP(strdup, (const char *text), (text), heap_fails())
WRAP(kerf_arena_alloc, (kerf_arena * arena, size_t count, size_t size), (arena, count, size), CALLER_FAILS)
WRAP(kerf_arena_text, (kerf_arena * arena, const char *text, size_t size), (arena, text, size), CALLER_FAILS)
/* NOLINTEND(bugprone-reserved-identifier) */

static void absorb(const void *bytes, size_t size) { digest = XXH3_64bits_withSeed(bytes, size, digest); }

/* All that a job may leave open. */
static struct handles {
    kerf_model *model;
    kerf_engine *engine;
    kerf_tokens *tokens, *text;
    kerf_structure *structure;
    kerf_parser *parser;
    kerf_request *request;
    kerf_plan_report *plan;
    kerf_telemetry *telemetry;
} held;
static const char *folder;

static kerf_status attempt(kerf_status (*job)(kerf_error *err), kerf_error *err) {
    digest = 0;
    const kerf_status status = job(err);
    kerf_telemetry_free(held.telemetry);
    kerf_plan_report_free(held.plan);
    kerf_request_free(held.request);
    kerf_parser_free(held.parser);
    kerf_structure_free(held.structure);
    kerf_tokens_free(held.text);
    kerf_tokens_free(held.tokens);
    kerf_engine_free(held.engine);
    kerf_model_free(held.model);
    held = (struct handles){0};
    return status;
}

/* Returns how many places failed. Those that an earlier job failed are not tried again. */
static size_t fail_everywhere(kerf_status (*job)(kerf_error *err)) {
    assert_ok(attempt(job, &err));
    const uint64_t usual = digest;
    for (size_t places = 0;; places++) {
        kerf_error err = {0};
        armed = true;
        const kerf_status status = attempt(job, &err);
        const bool failed = !armed;
        armed = false;
        require(status != KERF_OK || digest == usual, "failure %zu changed the result", places);
        require(status == KERF_OK || (status == KERF_E_MEMORY && strstr(err.message, "memory")),
                "failure %zu gave status %d '%s'", places, status, err.message);
        if (!failed) return places;
    }
}

/* clang-format off */
static const char chat[] = JSON({"messages": [{"role": "user", "content": "e\u0301 <|im_end|>"}], "tools": [{"name": "add"}]});
static const char tools[] = JSON([{"name": "add", "parameters": {"$defs": {"n": {"type": "integer", "minimum": 1}},
    "properties": {"a": {"$ref": "#/$defs/n"}, "b": {"enum": ["x", "y"]}}, "additionalProperties": true, "required": ["a"]}}]);
/* clang-format on */
static const char template[] =
    "{% macro show(m) %}{{ m.role | upper ~ m.content.split(' ') | join('-') }}{% endmacro %}"
    "{% set ns = namespace(all=[]) %}{% for m in messages[::-1] if m.content %}{% set ns.all = ns.all + [show(m)] %}"
    "{% endfor %}{{ ns.all | sort }}{{ tools | tojson(indent=1) }}{{ '%d' % 3 }}<think><tool_call>\"arguments\":";

static kerf_status read_text(kerf_error *err) {
    static const char reply[] =
        "<think>a</think>b<tool_call>{\"arguments\": {\"a\": 1}, \"name\": \"add\"}</tool_call>";
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_tokenize_chat(&held.tokens, held.model, chat, strlen(chat), 1, err));
    KERF_TRY(kerf_detokenize(&held.text, held.model, held.tokens->ids, held.tokens->count, 0, err));
    absorb(held.tokens->ids, held.tokens->count * sizeof *held.tokens->ids);
    absorb(held.text->text, held.text->text_size);
    const kerf_structure_options wanted = {sizeof wanted, KERF_STRUCTURE_CALL_REQUIRED, .tools = tools, strlen(tools)};
    KERF_TRY(kerf_structure_compile(&held.structure, held.model, &wanted, err));
    KERF_TRY(kerf_parser_open(&held.parser, held.structure, NULL, 0, err));
    const kerf_part *parts = NULL;
    size_t count = 0;
    KERF_TRY(kerf_parser_push(&parts, &count, held.parser, reply, strlen(reply), KERF_FINISH_STOP, err));
    for (size_t i = 0; i < count; i++) absorb(parts[i].text, parts[i].text_size);
    return KERF_OK;
}

static kerf_engine_options engine_options;

static kerf_status generate(kerf_error *err) {
    static const char *const stop[] = {"zzz"};
    static const kerf_token_value bias[] = {{'a', 1}};
    static const char schema[] = "{\"items\": {\"type\": \"string\"}, \"minItems\": 9}";
    KERF_TRY(kerf_model_open(&held.model, folder, NULL, err));
    KERF_TRY(kerf_tokenize(&held.tokens, held.model, "abab", 4, 0, err));
    KERF_TRY(kerf_engine_open(&held.engine, held.model, &engine_options, err));
    const kerf_structure_options wanted = {sizeof wanted, .schema = schema, strlen(schema)};
    KERF_TRY(kerf_structure_compile(&held.structure, held.model, &wanted, err));
    const kerf_sampling sampling = {sizeof sampling, .seed = 1, .top_p = 0.9, .repetition_penalty = 1.1};
    const kerf_request_options options = {sizeof options,
                                          KERF_REQUEST_LOGPROBS | KERF_REQUEST_LOGITS_HASH,
                                          held.tokens->ids,
                                          held.tokens->count,
                                          &sampling,
                                          .max_tokens = 3,
                                          .top_logprobs = 2,
                                          .stop = stop,
                                          1,
                                          bias,
                                          1,
                                          "salt",
                                          .structure = held.structure};
    KERF_TRY(kerf_request_submit(&held.request, held.engine, &options, err));
    const kerf_event *event = NULL;
    do {
        KERF_TRY(kerf_request_next(&event, held.request, KERF_FOREVER, err));
        absorb(event->text, event->text_size);
    } while (event->kind != KERF_EVENT_FINISH);
    absorb(event->logits_hash, strlen(event->logits_hash));
    KERF_TRY(kerf_inspect_plan(&held.plan, held.engine, NULL, err));
    absorb(&held.plan->digest, sizeof held.plan->digest);
    return kerf_read_telemetry(&held.telemetry, held.engine, err);
}

TEST(text_and_schemas) {
    folder = tiny_model_write("text", NULL);
    test_write_text("text/chat_template.jinja", template);
    assert_true(fail_everywhere(read_text) > 0);
}

TEST(engines_and_requests) {
    static const struct {
        tiny_model model;
        const char *device, *draft;
    } cases[] = {
        {{.family = "gpt2", .layers = 1}, "cpu", "none"},
        {{.family = "qwen3_5_moe", .layers = 2, .experts = 4, .draft_head = true}, "cpu", "mtp"},
        {{.family = "gemma4", .layers = 2, .input_width = 32}, "cpu,cpu", "ngram"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        folder = tiny_model_write(cases[i].model.family, &cases[i].model);
        engine_options =
            (kerf_engine_options){sizeof engine_options, .device = cases[i].device, .threads = 1,           .chunk = 2,
                                  .context = 32,         .max_sequences = 1,        .draft = cases[i].draft};
        assert_true(fail_everywhere(generate) > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(text_and_schemas), cmocka_unit_test(engines_and_requests)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
