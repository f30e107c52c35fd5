/* /v1/embeddings and /v1/rerank. */
#include <stdio.h>
#include <stdlib.h>

#include "server/harness.h"
#include "support/tiny_encoder.h"

#define EMBED "/v1/embeddings"
#define RERANK "/v1/rerank"
#define LONG_TEXT "'abcdefghij abcdefghij abcdefghij abcdefghij abcdefghij'"

/* It lasts until the next call. */
static const char *vector_of(const char *fields, const char *pointer) {
    static char text[512];
    kerf_buffer json = {0};
    const reply *answer = post(EMBED, "{%s}", fields);
    assert_int_equal(answer->status, 200);
    kerf_json_write(&json, at(answer, pointer));
    assert_true(json.size < sizeof text);
    memcpy(text, json.data, json.size + 1);
    kerf_buffer_free(&json);
    return text;
}

TEST(every_form_of_input_gives_one_vector) {
    serve(tiny_encoder_write("embedder", false), (kerf_engine_options){0}, (srv_config){0});
    const char *wanted = vector_of("'input':'q a'", "/data/0/embedding");
    expect(post(EMBED, "{'input':['b','q a'],'dimensions':null,'user':'u'}"), "/data/1/embedding", wanted);
    expect(post(EMBED, "{'input':[1,19,3,2]}"), "/data/0/embedding", wanted);
    expect(post(EMBED, "{'input':[[1,2],[1,19,3,2]]}"), "/data/1/embedding", wanted);
    expect(post(EMBED, "{'input':'a','input_type':'query'}"), "/data/0/embedding", wanted);
    expect(post(EMBED, "{'input':'q a b c','truncate_prompt_tokens':4}"), "/data/0/embedding", wanted);
    expect(post(EMBED, "{'input':['a'," LONG_TEXT "],'truncate':true}"), "/usage/total_tokens", "43");
    const char *one = vector_of("'input':'a','dimensions':1,'encoding_format':'base64'", "/data/0/embedding");
    assert_true(strcmp(one, "\"AACAPw==\"") == 0 || strcmp(one, "\"AACAvw==\"") == 0); /* 1 or -1 */

    expect_refusal(post(EMBED, "{'input':['a'," LONG_TEXT "]}"), 400, "input 1: it has 52 tokens");
    expect_refusal(post(EMBED, "{'input':[[9906,1917]]}"), 400, "check_embedding_ctx_length");
    expect_refusal(post(EMBED, "{'input':[]}"), 400, "input must not be empty");
    expect_refusal(post(EMBED, "{'input':['a',null]}"), 400, "input[1]");
    expect_refusal(post(EMBED, "{'inputs':'a'}"), 400, "must be spelled input");
    expect_refusal(post(EMBED, "{'input':'a','encoding_format':'int8'}"), 400, "float or base64");
    expect_refusal(post(EMBED, "{'input':'a','dimensions':11}"), 400, "vectors have 10");
    expect_refusal(post(RERANK, "{'query':'a','documents':['b']}"), 400, "cannot rerank: it is an embedding model");
    expect_refusal(post(CHAT, "{" HI "}"), 400, "cannot generate text");
    assert_true(metric("prompt_tokens_total") > 0);
    stop();
}

TEST(documents_come_back_best_first) {
    serve(tiny_encoder_write("reranker", true), (kerf_engine_options){0}, (srv_config){0});
    const reply *all = post(RERANK, "{'query':'a','documents':['b',{'text':'c d'},'e']}");
    assert_int_equal(kerf_json_count(at(all, "/results")), 3);
    assert_true(kerf_json_number(at(all, "/results/0/relevance_score")) >
                kerf_json_number(at(all, "/results/2/relevance_score")));
    const int best = kerf_json_int32(at(all, "/results/0/index"));
    assert_string_equal(text_at(all, "/results/0/document/text"), ((const char *[]){"b", "c d", "e"})[best]);
    const reply *top = post("/v2/rerank", "{'query':'a','documents':['b','c d','e'],'top_n':1}");
    assert_int_equal(kerf_json_count(at(top, "/results")), 1);
    assert_int_equal(kerf_json_int32(at(top, "/results/0/index")), best);
    assert_null(at(top, "/results/0/document"));
    expect(post(RERANK, "{'query':'a','documents':[]}"), "/results", "[]");
    expect(post(RERANK, "{'query':'a','documents':[" LONG_TEXT "],'max_tokens_per_doc':4096}"), "/usage/total_tokens",
           "40");

    expect_refusal(post(RERANK, "{'query':'a','documents':[" LONG_TEXT "]}"), 400, "document 0: with the query");
    expect_refusal(post(RERANK, "{'documents':['b']}"), 400, "query");
    expect_refusal(post(RERANK, "{'query':'a','documents':[{'title':'b'}]}"), 400, "documents[0].text");
    expect_refusal(post(EMBED, "{'input':'a'}"), 400, "it is a reranker");
    stop();
}

enum { CLIENTS = 8 };

static int send_texts(bool reranks, int client) {
    char body[256];
    snprintf(body, sizeof body, "{%s:['%c b','abcdefghij abcdefghij %c','abcdefghij abcdefghij abcdefghij','%c']}",
             reranks ? "'query':'a','documents'" : "'input'", 'a' + client, 'b' + client, 'c' + client);
    return send_request(reranks ? RERANK : EMBED, "", body);
}

/* A small chunk gives each request several steps, between which the others take their turns. */
TEST(requests_at_once_get_what_they_get_alone) {
    for (int reranks = 0; reranks < 2; reranks++) {
        const char *pointer = reranks ? "/results" : "/data";
        serve(tiny_encoder_write(reranks ? "reranker" : "embedder", reranks), (kerf_engine_options){.chunk = 16},
              (srv_config){0});
        int sockets[CLIENTS];
        char *together[CLIENTS];
        for (int i = 0; i < CLIENTS; i++) sockets[i] = send_texts(reranks, i);
        for (int i = 0; i < CLIENTS; i++) {
            const kerf_json *results = at(finish(sockets[i]), pointer);
            assert_int_equal(kerf_json_count(results), 4);
            together[i] = strdup(test_json_write(results));
        }
        assert_string_not_equal(together[0], together[1]);
        for (int i = 0; i < CLIENTS; i++) {
            assert_string_equal(test_json_write(at(finish(send_texts(reranks, i)), pointer)), together[i]);
            free(together[i]);
        }
        stop();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_input_gives_one_vector),
        cmocka_unit_test(documents_come_back_best_first),
        cmocka_unit_test(requests_at_once_get_what_they_get_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
