/* Fails each place at which the server's threads allocate. The client must then get its usual reply, an error that
   names memory, or a connection that closes early. */
#include <unistd.h>

#include "faults/failing_heap.h"
#include "server/harness.h"

#define SETTINGS "'temperature':0,'stop':['zz'],'logit_bias':{'1':1},'user':'u','unknown':1"
#define TOOL "'name':'f','strict':true"
#define SCHEMA "{'type':'object','properties':{'a':{'type':'integer'}},'required':['a'],'additionalProperties':false}"

static const char said[] = "\1so\2ok\3\n{'name': 'f', 'arguments': {'a': 1}}\n\4";

static const char *const requests[][2] = {
    {CHAT, "{'messages':[{'role':'system','content':'s'},{'role':'user','content':[{'type':'text','text':'hi'}]},"
           "{'role':'assistant','tool_calls':[{'id':'c','function':{'name':'f','arguments':'{}'}}]},"
           "{'role':'tool','tool_call_id':'c','content':'r'}],'logprobs':true,'top_logprobs':1,'return_token_ids':true,"
           "'tools':[{'type':'function','function':{" TOOL ",'parameters':" SCHEMA "}}]," SETTINGS},
    {COMPLETE, "{'prompt':'abc','echo':true,'logprobs':1,'max_tokens':3,'stop_token_ids':[5]," SETTINGS},
    {"/v1/responses", "{'instructions':'s','input':[{'role':'user','content':'hi'}],"
                      "'tools':[{'type':'function'," TOOL ",'parameters':" SCHEMA "}]," SETTINGS},
    {"/v1/messages", "{'system':'s'," HI ",'max_tokens':99,'temperature':0,'thinking':{'type':'adaptive'},"
                     "'tools':[{" TOOL ",'input_schema':" SCHEMA "}]"},
    {"/api/chat",
     "{'messages':[{'role':'user','content':'hi'},{'role':'assistant','tool_calls':[{'function':{'name':'f'}}]},"
     "{'role':'tool','content':'r'}],'tools':[{'function':{" TOOL ",'parameters':" SCHEMA "}}],"
     "'options':{'seed':1,'temperature':0,'num_ctx':9}"},
    {"/api/generate", "{'prompt':'a','system':'s','format':'json','context':[1],'options':{'seed':1,'num_predict':2}"},
    {"/v1/messages/count_tokens", "{" HI},
    {"/tokenize", "{" HI},
    {"/detokenize", "{'tokens':[97,98]"},
};

/* Leaves out what differs from one reply to the next. */
static void write_essence(kerf_buffer *out, const kerf_json *value) {
    for (size_t i = 0; i < kerf_json_count(value); i++) {
        const char *key = value->members[i].key ? value->members[i].key : "";
        if (strcmp(key, "id") == 0 || strstr(key, "_at") || strstr(key, "_duration") || strcmp(key, "created") == 0 ||
            strcmp(key, "call_id") == 0 || strcmp(key, "item_id") == 0)
            continue;
        kerf_buffer_puts(out, key);
        write_essence(out, kerf_json_at(value, i));
    }
    kerf_buffer_printf(out, "%s,", kerf_json_text(value));
}

static const reply *ask(kerf_buffer *essence, size_t request, bool streams) {
    script(said);
    const reply *r =
        post(requests[request][0], "%s,'seed':1,'stream':%s}", requests[request][1], streams ? "true" : "false");
    kerf_buffer_free(essence);
    write_essence(essence, r->json);
    const char *ignored = r->raw.data ? strstr(r->raw.data, "Kerf-Ignored-Fields") : NULL;
    if (ignored) kerf_buffer_append(essence, ignored, strcspn(ignored, "\r"));
    return r;
}

static size_t fail_everywhere(size_t request, bool streams) {
    kerf_buffer usual = {0}, essence = {0};
    const reply *first = ask(&usual, request, streams);
    require(first->status == 200, "%s", first->raw.data);
    size_t places = 0;
    for (bool failed = true; failed; places += failed) {
        arm_heap();
        const reply *r = ask(&essence, request, streams);
        failed = disarm_heap();
        const bool is_error =
            r->is_whole && r->status && strstr(r->body.data, "out of memory") && (streams || r->status == 503);
        if (!r->is_whole || r->status == 0 || is_error || strcmp(usual.data, essence.data) == 0) continue;
        print_failed_stack();
        require(false, "%s, and not %s", r->raw.data, usual.data);
    }
    kerf_buffer_free(&usual);
    kerf_buffer_free(&essence);
    return places;
}

TEST(a_request_is_whole_or_fails) {
    is_exempt = true;
    serve(write_tool_model("model"), (kerf_engine_options){.flags = KERF_ENGINE_NO_PREFIX_CACHE, .draft = "none"},
          (srv_config){0});
    for (size_t i = 0; i < KERF_COUNT(requests); i++) {
        assert_true(fail_everywhere(i, false) > 0);
        if (i < 6) fail_everywhere(i, true);
    }
    await(metric("http_requests_open") == 1);
    stop();
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_request_is_whole_or_fails)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
