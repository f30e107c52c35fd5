/* Reads a JSON object on stdin, and prints a line of JSON for each reply. Its keys:
     template, prompt              the tiny model's chat template, and the text that replies follow
     specials                      texts that are to be special tokens of that model
     schema, regex, grammar, tools, tool_name
                                   texts, as in kerf_structure_options; `required` sets that flag
     reasoning_budget              as there
     reply                         a text to parse, and to try against the masks; without it, `count` replies are drawn
 */
#include <stdio.h>

#include "model/structure.h"
#include "support/engine_run.h"
#include "support/structured.h"
#include "support/test.h"

static void print(const kerf_json *reply) { puts(test_json_write(reply)); }

static void print_reply(const kerf_structure *structure, const kerf_tokens *prompt, const char *reply) {
    const kerf_json *parts = test_parse_reply(structure, prompt, reply, KERF_FINISH_STOP, 2);
    kerf_tokens *tokens = NULL;
    assert_ok(kerf_tokenize(&tokens, structure->model, reply, strlen(reply), 0, &err));
    test_put(parts, "allowed", kerf_json_new_bool(test_doc(), test_masks_allow(structure, prompt, tokens, NULL)));
    print(parts);
    kerf_tokens_free(tokens);
}

int main(void) {
    const kerf_json *job = NULL;
    assert_ok(kerf_json_read(&job, test_doc(), "/dev/stdin", SIZE_MAX, &err));
    kerf_model *model = test_structured_model_with(kerf_json_string(job, "template"), kerf_json_get(job, "specials"));
    const kerf_structure_options options = {.flags = kerf_json_get(job, "required") ? KERF_STRUCTURE_CALL_REQUIRED : 0,
                                            .schema = kerf_json_string(job, "schema"),
                                            .tools = kerf_json_string(job, "tools"),
                                            .tool_name = kerf_json_string(job, "tool_name"),
                                            .regex = kerf_json_string(job, "regex"),
                                            .grammar = kerf_json_string(job, "grammar"),
                                            .reasoning_budget =
                                                kerf_json_uint64(kerf_json_get(job, "reasoning_budget"))};
    kerf_structure *structure = NULL;
    kerf_tokens *prompt = NULL;
    kerf_error err;
    const char *text = kerf_json_string(job, "prompt"), *reply = kerf_json_string(job, "reply");
    kerf_status status = test_structure(&structure, model, options, &err);
    if (status == KERF_OK) status = kerf_tokenize(&prompt, model, text, strlen(text), 0, &err);
    if (status != KERF_OK) {
        fprintf(stderr, "%s\n", err.message);
    } else if (reply) {
        print_reply(structure, prompt, reply);
    } else {
        kerf_engine *engine = test_engine_open(model, (kerf_engine_options){.threads = 1});
        for (uint64_t seed = 0; seed < kerf_json_uint64(kerf_json_get(job, "count")); seed++)
            print(test_read_reply(test_submit_structured(engine, structure, prompt, seed), structure, prompt));
        kerf_engine_free(engine);
    }
    kerf_tokens_free(prompt);
    kerf_structure_free(structure);
    kerf_model_free(model);
    return status != KERF_OK;
}
