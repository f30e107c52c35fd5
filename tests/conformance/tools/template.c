/* Answers each line of JSON on stdin with {"text", "plain"} or {"error"}.
   A line is {"source", "variables", "now"} for a bare template, or {"model", "request", "now"} for a model's own. */
#include <stdio.h>
#include <stdlib.h>

#include "support/json.h"
#include "text/jinja/jinja.h"

static kerf_status render_source(kerf_prompt *prompt, const kerf_json *job, int64_t now, kerf_error *err) {
    const kerf_json *source = kerf_json_get(job, "source");
    kerf_jinja *jinja = NULL;
    KERF_TRY(kerf_jinja_parse(&jinja, kerf_json_text(source), kerf_json_size(source), "source", err));
    const kerf_status status = kerf_jinja_render(prompt, jinja, kerf_json_get(job, "variables"), now, err);
    kerf_jinja_free(jinja);
    return status;
}

static kerf_status render_chat(kerf_prompt *prompt, const kerf_json *job, int64_t now, kerf_error *err) {
    kerf_checkpoint *checkpoint = NULL;
    kerf_tokenizer *tokenizer = NULL;
    kerf_chat *chat = NULL;
    kerf_status status = kerf_checkpoint_open(&checkpoint, kerf_json_string(job, "model"), err);
    if (status == KERF_OK) status = kerf_tokenizer_load(&tokenizer, checkpoint, err);
    if (status == KERF_OK) status = kerf_chat_load(&chat, checkpoint, tokenizer, err);
    if (status == KERF_OK && !chat) status = kerf_fail(err, KERF_E_UNSUPPORTED, "no chat template");
    if (status == KERF_OK) status = kerf_chat_render(prompt, chat, kerf_json_get(job, "request"), now, err);
    kerf_chat_free(chat);
    kerf_tokenizer_free(tokenizer);
    kerf_checkpoint_free(checkpoint);
    return status;
}

static void describe(const kerf_json *answer, const kerf_prompt *prompt) {
    const kerf_json *plain = kerf_json_new_array(test_doc());
    for (size_t i = 0; i < prompt->plain_count; i++) {
        const kerf_json *range = kerf_json_new_array(test_doc());
        test_push(range, kerf_json_new_uint(test_doc(), prompt->plain[i].start));
        test_push(range, kerf_json_new_uint(test_doc(), prompt->plain[i].end));
        test_push(plain, range);
    }
    test_put(answer, "text", test_string(prompt->text.data, prompt->text.size));
    test_put(answer, "plain", plain);
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size = 0; (size = getline(&line, &capacity, stdin)) > 0;) {
        const kerf_json *job = NULL, *answer = kerf_json_new_object(test_doc());
        kerf_error err = {0};
        kerf_prompt prompt = {0};
        kerf_status status = kerf_json_parse(&job, test_doc(), line, (size_t)size, "stdin", &err);
        const int64_t now = kerf_json_int64(kerf_json_get(job, "now"));
        if (status == KERF_OK)
            status = (kerf_json_get(job, "source") ? render_source : render_chat)(&prompt, job, now, &err);
        if (status == KERF_OK)
            describe(answer, &prompt);
        else
            test_put(answer, "error", kerf_json_new_string(test_doc(), err.message));
        puts(test_json_write(answer));
        kerf_prompt_free(&prompt);
    }
    free(line);
    return 0;
}
