/* A grammar on its own, with no model, reasoning or calls around it, and replies that its masks allow. */
#ifndef KERF_TESTS_GRAMMAR_CHECKS_H
#define KERF_TESTS_GRAMMAR_CHECKS_H

#include "support/test.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/syntax/syntax.h"

typedef kerf_node_id front_end(kerf_grammar *g, kerf_str text, const char *name);

typedef struct {
    kerf_grammar grammar;
    kerf_node_id start;
    const kerf_token_trie *trie;
} test_grammar;

static inline kerf_node_id schema_text(kerf_grammar *g, kerf_str text, const char *name) {
    kerf_json_doc doc = {0};
    long budget = KERF_SCHEMA_WORK_LIMIT;
    kerf_schema schema = {.name = name, .types = KERF_TYPE_ANY, .budget = &budget};
    const bool is_json = kerf_json_parse_strict(&schema.root, &doc, text.data, text.size, name, &g->error) == KERF_OK;
    const kerf_node_id rule = is_json ? kerf_grammar_schema(g, &schema) : KERF_DEAD;
    kerf_json_doc_free(&doc);
    return rule;
}

/* Free its grammar even if this fails. */
static inline kerf_status test_grammar_compile(test_grammar *out, const kerf_token_trie *trie, front_end *compile,
                                               kerf_str text, kerf_error *err) {
    static const kerf_markers none;
    kerf_grammar_init(&out->grammar, &none);
    out->trie = trie;
    out->start = kerf_grammar_call(&out->grammar, compile(&out->grammar, text, "it"), KERF_END);
    KERF_TRY(kerf_grammar_finish(&out->grammar, &out->start, 1, err));
    return out->start ? KERF_OK : kerf_fail(err, KERF_E_ARGUMENT, "no text fits");
}

static inline kerf_matcher *test_grammar_matcher(const test_grammar *t) {
    kerf_matcher *matcher = kerf_matcher_new(&t->grammar, t->start, t->trie);
    require(matcher, "out of memory");
    return matcher;
}

static inline bool test_grammar_accepts(const test_grammar *t, kerf_str text) {
    kerf_matcher *matcher = test_grammar_matcher(t);
    const bool whole =
        kerf_matcher_read(matcher, text) && kerf_matcher_advance(matcher, t->trie->ends[0], NULL) == KERF_OK;
    kerf_matcher_free(matcher);
    return whole;
}

/* An allowed token; -1 if there is none. With a chance of `closing` in 16 it ends something, if one can. */
static inline int32_t test_grammar_draw(const kerf_token_trie *trie, const uint8_t *mask, unsigned closing,
                                        uint64_t *seed) {
    const kerf_token_group *groups = trie->groups;
    if (test_random(seed) % 16 < closing) {
        if (mask[trie->ends[0]]) return trie->ends[0];
        for (const char *closer = &",]}\",@.:-"[test_random(seed) % 4 != 0]; *closer; closer++) {
            for (const kerf_token_group *g = groups; g <= groups + KERF_ALPHABET_COUNT; g++)
                for (uint32_t i = 0; i < g->node_count; i = g->nodes[i].skip)
                    if (g->nodes[i].byte == (uint8_t)*closer && mask[g->ids[g->nodes[i].first]])
                        return g->ids[g->nodes[i].first];
        }
    }
    size_t count = 0;
    for (size_t id = 0; id < trie->size; id++) count += mask[id];
    if (count == 0) return -1;
    int32_t id = 0;
    for (size_t left = test_random(seed) % count + 1; (left -= mask[id]) > 0;) id++;
    return id;
}

/* Appends a random reply, and returns whether it ended within `most` tokens. Only a limit may stop it otherwise. */
static inline bool test_grammar_reply(kerf_buffer *text, kerf_matcher *matcher, const kerf_token_trie *trie,
                                      size_t most, uint64_t seed) {
    for (size_t step = 0; step < most; step++) {
        const int32_t id = test_grammar_draw(trie, kerf_matcher_mask(matcher), 3 + 12 * step / most, &seed);
        require(id >= 0, "no token may follow '%s'", kerf_str_in(text).data);
        kerf_error err;
        const kerf_status status = kerf_matcher_advance(matcher, id, &err);
        require(status == KERF_OK || status == KERF_E_LIMIT, "after '%s': %s", kerf_str_in(text).data, err.message);
        if (status != KERF_OK || kerf_token_trie_is_end(trie, id)) return status == KERF_OK;
        const kerf_str bytes = kerf_tokenizer_bytes(trie->tokenizer, id);
        kerf_buffer_append(text, bytes.data, bytes.size);
    }
    return false;
}

#endif
