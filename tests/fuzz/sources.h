/* What the fuzzers of regular expressions and GBNF share. An input's parts are some bytes, which steer a reply, and
   the source. */
#ifndef KERF_TESTS_FUZZ_SOURCES_H
#define KERF_TESTS_FUZZ_SOURCES_H

#include "fuzz/fuzz.h"
#include "model/structure.h"
#include "text/grammar_checks.h"

static kerf_token_trie trie;

static inline void set_up_sources(const char *const *seeds, const char *parser) {
    static kerf_model *model;
    model = test_structured_model("");
    assert_ok(kerf_token_trie_init(&trie, model->tokenizer, model->info.end_tokens, model->info.end_token_count, &err));
    for (; *seeds; seeds++) fuzz_seed("a" FUZZ_BREAK "%s", *seeds);
    fuzz_words_from(parser);
    fuzz_words_from("src/text/grammar/syntax/cursor.c");
}

/* The masks are never empty, and a reply that ends is UTF-8 and is let through byte by byte too. */
static inline bool fuzz_source(kerf_str input, front_end *compile) {
    enum { MOST_TOKENS = 24 };
    const kerf_str steering = fuzz_part(&input), source = fuzz_part(&input);
    test_grammar t;
    kerf_error err;
    const bool compiled = test_grammar_compile(&t, &trie, compile, source, &err) == KERF_OK;
    if (compiled) {
        uint64_t random = 0;
        for (size_t i = 0; i < steering.size; i++) random = kerf_mix64(random + (uint8_t)steering.data[i]);
        kerf_buffer text = {0};
        kerf_matcher *matcher = test_grammar_matcher(&t);
        if (test_grammar_reply(&text, matcher, &trie, MOST_TOKENS, random)) {
            const kerf_str reply = kerf_str_in(&text);
            require(kerf_utf8_prefix(reply.data, reply.size) == reply.size, "'%s' is not UTF-8", reply.data);
            require(test_grammar_accepts(&t, reply), "'%s' was drawn, and is then refused", reply.data);
        }
        kerf_matcher_free(matcher);
        kerf_buffer_free(&text);
    }
    kerf_grammar_free(&t.grammar);
    return compiled;
}

#endif
