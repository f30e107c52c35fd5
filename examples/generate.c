/* Usage: example_generate MODEL TEXT. Continues the text. */
#include <stdio.h>
#include <string.h>

#include <kerf/kerf.h>

int main(int argc, char **argv) {
    kerf_error err = {.message = "usage: example_generate MODEL TEXT"};
    kerf_model *model = NULL;
    kerf_engine *engine = NULL;
    kerf_tokens *prompt = NULL;
    kerf_request *request = NULL;
    bool ok = argc == 3 && !kerf_model_open(&model, argv[1], NULL, &err) &&
              !kerf_tokenize(&prompt, model, argv[2], strlen(argv[2]), 0, &err) &&
              !kerf_engine_open(&engine, model, NULL, &err);
    if (ok) {
        kerf_sampling sampling = {.size = sizeof sampling, .seed = 1, .temperature = 0.7};
        kerf_request_options options = {.size = sizeof options, .sampling = &sampling, .max_tokens = 64};
        options.prompt = prompt->ids;
        options.prompt_count = prompt->count;
        options.text_flags = KERF_TEXT_CONTINUES;
        ok = !kerf_request_submit(&request, engine, &options, &err);
    }
    for (const kerf_event *event = NULL; ok && !(event && event->kind == KERF_EVENT_FINISH);) {
        ok = !kerf_request_next(&event, request, KERF_FOREVER, &err);
        if (ok) fwrite(event->text, 1, event->text_size, stdout);
    }
    if (!ok) fprintf(stderr, "%s\n", err.message);
    kerf_request_free(request);
    kerf_engine_free(engine);
    kerf_tokens_free(prompt);
    kerf_model_free(model);
    return !ok;
}
