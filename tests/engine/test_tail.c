/* What follows a body's last write to a cache runs only for the rows that need logits. */
#include <string.h>

#include "engine/scheduler.h"
#include "plan/repeat.h"
#include "support/engine_run.h"
#include "support/test.h"

static void assert_parts(const kerf_span *spans, uint32_t span_count, const char *expected) {
    kerf_step step = {.spans = spans, .span_count = span_count};
    for (uint32_t i = 0; i < span_count; i++) step.rows += spans[i].rows;
    kerf_call parts[KERF_READ_PARTS];
    kerf_buffer text = {0};
    for (uint32_t i = 0, count = kerf_read_parts(parts, &step); i < count; i++)
        kerf_buffer_printf(&text, "%s%u+%u", i ? " " : "", parts[i].first.row, parts[i].rows);
    assert_string_equal(text.data, expected);
    kerf_buffer_free(&text);
}

TEST(parts_hold_every_row_that_is_read) {
    const kerf_span decoding = {1, 70, .first_read = 70}, scored = {40, .position = 8};
    const kerf_span ending = {40, 100, .first_read = 139}, unfinished = {40, .first_read = 500};
    const kerf_span brief = {5, .first_read = 4};
    assert_parts(&scored, 1, "0+40");
    assert_parts(&ending, 1, "39+1");
    assert_parts(&unfinished, 1, "39+1");
    assert_parts((kerf_span[]){decoding, decoding, ending}, 3, "0+2 41+1");
    assert_parts((kerf_span[]){unfinished, brief, brief, decoding}, 4, "44+7");
    assert_parts((kerf_span[]){ending, ending, ending, ending, ending, ending}, 6, "39+1 79+1 119+1 159+81");
}

enum { ROWS = 50, MOST_WIDTH = 256 };

static size_t fetch_hidden(float *out, kerf_engine *engine, uint32_t flags) {
    static test_result result;
    int32_t prompt[ROWS + 1];
    for (int32_t i = 0; i <= ROWS; i++) prompt[i] = i + 3;
    /* A prompt that is scored with no reply does not run its last token. */
    const bool scores = flags != 0;
    test_run(
        &result, engine,
        (kerf_request_options){.flags = flags, .prompt = prompt, .prompt_count = ROWS + scores, .max_tokens = !scores});
    const kerf_plan *plan = &engine->executor->last[KERF_BODY]->plan;
    const size_t width = kerf_wire_stride(plan->graph->nodes[plan->hidden_output].width) / sizeof *out;
    assert_in_range(width, 1, MOST_WIDTH);
    assert_ok(kerf_executor_fetch(engine->executor, KERF_BODY, ROWS, out, &err));
    return width;
}

TEST(a_prompt_gets_only_its_last_hidden_state_unless_it_is_scored) {
    static const tiny_model families[] = {{.family = "llama"}, {.family = "qwen3_moe", .ffn = 32}};
    static float all[ROWS * MOST_WIDTH], last[ROWS * MOST_WIDTH];
    for (size_t f = 0; f < KERF_COUNT(families); f++) {
        kerf_model *model = test_model_open(tiny_model_write(families[f].family, &families[f]));
        kerf_engine *engine =
            test_engine_open(model, (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE, .device = "cpu"});
        fetch_hidden(last, engine, 0);
        const size_t width = fetch_hidden(all, engine, KERF_REQUEST_PROMPT_LOGPROBS);
        for (size_t row = 0; row < ROWS; row++)
            assert_int_equal(memcmp((void *)&all[row * width], (void *)&last[row * width], width * sizeof *all) == 0,
                             row == ROWS - 1);
        kerf_engine_free(engine);
        kerf_model_free(model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_hold_every_row_that_is_read),
        cmocka_unit_test(a_prompt_gets_only_its_last_hidden_state_unless_it_is_scored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
