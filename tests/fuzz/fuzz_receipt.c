/* A server's saved reply, whose receipt is worked out again on a tiny model, as `kerf verify` does. */
#include "fuzz/fuzz.h"
#include "server/direct.h"
#include "support/engine_run.h"
#include "support/tiny_model.h"

static srv_server *server;
static kerf_engine *engine;

static void add_seed(const char *path, const char *fields) {
    const char *text = kerf_arena_printf(&fuzz_arena, "{\"receipt\": true, \"seed\": 1, %s}", fields);
    kerf_json_doc doc = {0};
    const kerf_json *body = NULL;
    assert_ok(kerf_json_parse(&body, &doc, text, strlen(text), "", &err));
    srv_result result = {0};
    srv_call(&result, server, path, body);
    require(!result.problem.status, "%s", result.problem.message);
    /* A reply's id and time would make each run's seeds differ. */
    const kerf_json *reply = NULL;
    assert_ok(kerf_json_parse(&reply, &doc, result.reply.data, result.reply.size, "", &err));
    kerf_json *receipt = (kerf_json *)kerf_json_get(reply, "receipt");
    kerf_json_put(&doc, receipt, "template_time", kerf_json_new_int(&doc, 1));
    fuzz_seed("{\"seed\": 1, \"receipt\": %s}", test_json_write(receipt));
    srv_result_free(&result);
    kerf_json_doc_free(&doc);
}

void fuzz_set_up(void) {
    const kerf_model *model = test_model_open(tiny_model_write("model", &(tiny_model){.layers = 1}));
    engine = test_engine_open(model,
                              (kerf_engine_options){.device = "cpu", .threads = 1, .context = 64, .kv_bytes = 1 << 20});
    assert_ok(srv_open_direct(&server, "tiny", model, engine, &err));
    /* clang-format off */
    add_seed("/v1/chat/completions", JSON("messages": [{"role": "user", "content": "u"}], "max_tokens": 3, "n": 2));
    add_seed("/v1/completions", JSON("prompt": ["a", "b"], "echo": true, "logprobs": 2, "stop": "x", "max_tokens": 2));
    add_seed("/v1/completions", JSON("prompt": [1, 2, 3], "prompt_logprobs": 1, "max_tokens": 0));
    add_seed("/v1/completions", JSON("prompt": "a", "top_k": 4, "presence_penalty": 1, "max_tokens": 4));
    /* clang-format on */
    fuzz_words_from("apps/server/{receipt,direct,api/openai/openai}.c");
}

bool fuzz_one(kerf_str input) {
    kerf_json_doc doc = {0};
    const kerf_json *saved = NULL;
    srv_result result = {0};
    if (kerf_json_parse(&saved, &doc, input.data, input.size, "", NULL) == KERF_OK) srv_replay(&result, server, saved);
    require(result.problem.status != 500, "the server blames itself: %s", result.problem.message);
    const bool accepted = result.reply.size > 0;
    if (accepted) fuzz_require_json(kerf_str_in(&result.reply));
    srv_result_free(&result);
    kerf_json_doc_free(&doc);
    kerf_engine_clear_cache(engine);
    return accepted;
}
