/* Answers each line of JSON on stdin with {"text", "plain"} or {"error"}.
   A line is {"source", "variables", "now"} for a bare template, or {"model", "request", "now"} for a model's own.
   An answer for a model also has "generic": whether kerf knows no form of call for it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/json.h"
#include "text/jinja/jinja.h"
#include "text/reply/dialect.h"

static kerf_status render_source(kerf_prompt *prompt, const kerf_json *job, int64_t now, kerf_error *err) {
    const kerf_json *source = kerf_json_get(job, "source");
    kerf_jinja *jinja = NULL;
    KERF_TRY(kerf_jinja_parse(&jinja, kerf_json_text(source), kerf_json_size(source), "source", err));
    const kerf_status status =
        kerf_jinja_render(prompt, jinja, kerf_json_get(job, "variables"), now, &(uint64_t){0}, err);
    kerf_jinja_free(jinja);
    return status;
}

/* The last line's model stays loaded. */
static struct {
    char *path;
    kerf_tokenizer *tokenizer;
    kerf_chat *chat;
    bool is_generic;
} loaded;

static void unload(void) {
    kerf_chat_free(loaded.chat);
    kerf_tokenizer_free(loaded.tokenizer);
    free(loaded.path);
    memset(&loaded, 0, sizeof loaded);
}

static kerf_status load(const char *path, kerf_error *err) {
    if (loaded.chat && !strcmp(loaded.path, path)) return KERF_OK;
    unload();
    loaded.path = strdup(path);
    if (!loaded.path) return kerf_fail_memory(err);
    kerf_checkpoint *checkpoint = NULL;
    kerf_status status = kerf_checkpoint_open(&checkpoint, path, err);
    if (status == KERF_OK) status = kerf_tokenizer_load(&loaded.tokenizer, checkpoint, err);
    if (status == KERF_OK) status = kerf_chat_load(&loaded.chat, checkpoint, loaded.tokenizer, err);
    kerf_checkpoint_free(checkpoint);
    if (status == KERF_OK && !loaded.chat) status = kerf_fail(err, KERF_E_UNSUPPORTED, "no chat template");
    return status == KERF_OK ? kerf_dialect_is_generic(&loaded.is_generic, loaded.chat, err) : status;
}

static kerf_status render_chat(kerf_prompt *prompt, const kerf_json *answer, const kerf_json *job, int64_t now,
                               kerf_error *err) {
    KERF_TRY(load(kerf_json_string(job, "model"), err));
    test_put(answer, "generic", kerf_json_new_bool(test_doc(), loaded.is_generic));
    return kerf_chat_render(prompt, loaded.chat, kerf_json_get(job, "request"), now, err);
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
            status = kerf_json_get(job, "source") ? render_source(&prompt, job, now, &err)
                                                  : render_chat(&prompt, answer, job, now, &err);
        if (status == KERF_OK)
            describe(answer, &prompt);
        else
            test_put(answer, "error", kerf_json_new_string(test_doc(), err.message));
        puts(test_json_write(answer));
        kerf_prompt_free(&prompt);
    }
    unload();
    free(line);
    return 0;
}
