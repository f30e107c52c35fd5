/* Answers each line of JSON on stdin with {"text", "plain"} or {"error"}.
   A line is {"source", "variables", "now"} for a bare template, or {"model", "request", "now"} for a model's own. */
#include <stdio.h>
#include <stdlib.h>

#include "text/jinja/jinja.h"

static kerf_status render_source(kerf_prompt *prompt, json_object *job, int64_t now, kerf_error *err) {
    json_object *source = kerf_json_get(job, "source");
    kerf_jinja *jinja = NULL;
    KERF_TRY(kerf_jinja_parse(&jinja, json_object_get_string(source), (size_t)json_object_get_string_len(source),
                              "source", err));
    const kerf_status status = kerf_jinja_render(prompt, jinja, kerf_json_get(job, "variables"), now, err);
    kerf_jinja_free(jinja);
    return status;
}

static kerf_status render_chat(kerf_prompt *prompt, json_object *job, int64_t now, kerf_error *err) {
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

static void describe(json_object *answer, const kerf_prompt *prompt) {
    json_object *plain = json_object_new_array();
    for (size_t i = 0; i < prompt->plain_count; i++) {
        json_object *range = json_object_new_array();
        json_object_array_add(range, json_object_new_uint64(prompt->plain[i].start));
        json_object_array_add(range, json_object_new_uint64(prompt->plain[i].end));
        json_object_array_add(plain, range);
    }
    json_object_object_add(answer, "text", json_object_new_string_len(prompt->text.data, (int)prompt->text.size));
    json_object_object_add(answer, "plain", plain);
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size = 0; (size = getline(&line, &capacity, stdin)) > 0;) {
        json_object *job = NULL, *answer = json_object_new_object();
        kerf_error err = {0};
        kerf_prompt prompt = {0};
        kerf_status status = kerf_json_parse(&job, line, (size_t)size, "stdin", &err);
        const int64_t now = json_object_get_int64(kerf_json_get(job, "now"));
        if (status == KERF_OK)
            status = (kerf_json_get(job, "source") ? render_source : render_chat)(&prompt, job, now, &err);
        if (status == KERF_OK)
            describe(answer, &prompt);
        else
            json_object_object_add(answer, "error", json_object_new_string(err.message));
        puts(json_object_to_json_string(answer));
        kerf_prompt_free(&prompt);
        json_object_put(answer);
        json_object_put(job);
    }
    free(line);
    return 0;
}
