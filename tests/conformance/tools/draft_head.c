/* tool_draft_head MODEL LENGTH REPLY ID...: replies greedily with drafts from the model's head. For each draft
   token it writes, as f32: the count of tokens before the draft, the token's index in it, and the head's logits. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/scheduler.h"
#include "support/engine_run.h"

enum { FIRST_ID = 4 };

static kerf_engine *engine;
static const kerf_device_ops *real;

static const void *read_and_write(kerf_device *device, const kerf_program *program, uint32_t node, uint32_t row) {
    static float place[2];
    const void *logits = real->read(device, program, node, row);
    if (program->plan->graph == &engine->executor->head->graph) return logits;
    const float count = (float)engine->scheduler->batch.requests[0]->count;
    place[1] = count == place[0] ? place[1] + 1 : 0;
    place[0] = count;
    fwrite(place, sizeof place, 1, stdout);
    fwrite(logits, sizeof(float), engine->info.vocabulary, stdout);
    return logits;
}

static uint32_t number(const char *text) { return (uint32_t)strtoul(text, NULL, 10); }

int main(int argc, char **argv) {
    static int32_t prompt[TEST_MOST_TOKENS];
    static test_result result;
    if (argc <= FIRST_ID || argc - FIRST_ID > TEST_MOST_TOKENS) return 2;
    for (int i = FIRST_ID; i < argc; i++) prompt[i - FIRST_ID] = (int32_t)number(argv[i]);
    kerf_model *model = test_model_open(argv[1]);
    const kerf_engine_options options = {sizeof options,         .device = "cpu",
                                         .threads = 1,           .chunk = 13,
                                         .draft = "mtp",         .draft_length = number(argv[2]),
                                         .kv_cache_dtype = "f32"};
    if (kerf_engine_open(&engine, model, &options, &result.error) == KERF_OK) {
        kerf_device *device = engine->executor->head->device;
        kerf_device_ops ops = *(real = device->ops);
        ops.read = read_and_write;
        device->ops = &ops;
        device->draws = false;
        const kerf_sampling greedy = {sizeof greedy, KERF_GIVEN_TEMPERATURE, .repetition_penalty = 1};
        const kerf_request_options asked = {0,       KERF_REQUEST_IGNORE_EOS,      prompt, (size_t)(argc - FIRST_ID),
                                            &greedy, .max_tokens = number(argv[3])};
        test_collect(&result, test_submit(engine, asked), KERF_FOREVER);
        kerf_engine_free(engine);
    }
    kerf_model_free(model);
    fputs(result.error.message, stderr);
    return result.error.status != KERF_OK;
}
