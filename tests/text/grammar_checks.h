/* A grammar on its own, with no model, reasoning or calls around it, and replies that its masks allow. */
#ifndef KERF_TESTS_GRAMMAR_CHECKS_H
#define KERF_TESTS_GRAMMAR_CHECKS_H

#include "support/test.h"
#include "text/grammar/guide.h"
#include "text/grammar/schema.h"
#include "text/grammar/syntax.h"

typedef kerf_spot front_end(kerf_grammar *g, kerf_str text, const char *name);

typedef struct {
    kerf_grammar grammar;
    kerf_spot start;
    const kerf_lexicon *lexicon;
} test_grammar;

static inline kerf_spot schema_text(kerf_grammar *g, kerf_str text, const char *name) {
    kerf_json_doc doc = {0};
    long budget = KERF_SCHEMA_WORK_LIMIT;
    kerf_schema schema = {.name = name, .types = KERF_TYPE_ANY, .budget = &budget};
    const bool is_json = kerf_json_parse_strict(&schema.root, &doc, text.data, text.size, name, &g->error) == KERF_OK;
    const kerf_spot rule = is_json ? kerf_grammar_schema(g, &schema) : KERF_DEAD;
    kerf_json_doc_free(&doc);
    return rule;
}

/* Free its grammar even if this fails. */
static inline kerf_status test_grammar_compile(test_grammar *out, const kerf_lexicon *lexicon, front_end *compile,
                                               kerf_str text, kerf_error *err) {
    static const kerf_markers none;
    kerf_grammar_init(&out->grammar, &none);
    out->lexicon = lexicon;
    out->start = kerf_grammar_call(&out->grammar, compile(&out->grammar, text, "it"), KERF_END);
    KERF_TRY(kerf_grammar_finish(&out->grammar, &out->start, 1, err));
    return out->start ? KERF_OK : kerf_fail(err, KERF_E_ARGUMENT, "no text fits");
}

static inline kerf_guide *test_grammar_guide(const test_grammar *t) {
    kerf_guide *guide = kerf_guide_new(&t->grammar, t->start, t->lexicon);
    require(guide, "out of memory");
    return guide;
}

static inline bool test_grammar_accepts(const test_grammar *t, kerf_str text) {
    kerf_guide *guide = test_grammar_guide(t);
    const bool whole = kerf_guide_read(guide, text) && kerf_guide_advance(guide, t->lexicon->ends[0], NULL) == KERF_OK;
    kerf_guide_free(guide);
    return whole;
}

/* An allowed token; -1 if there is none. With a chance of `closing` in 16 it ends something, if one can. */
static inline int32_t test_grammar_draw(const kerf_lexicon *lexicon, const uint8_t *mask, unsigned closing,
                                        uint64_t *seed) {
    const kerf_token_group *groups = lexicon->groups;
    if (test_random(seed) % 16 < closing) {
        if (mask[lexicon->ends[0]]) return lexicon->ends[0];
        for (const char *closer = &",]}\",@.:-"[test_random(seed) % 4 != 0]; *closer; closer++) {
            for (const kerf_token_group *g = groups; g <= groups + KERF_ALPHABET_COUNT; g++)
                for (uint32_t i = 0; i < g->node_count; i = g->nodes[i].skip)
                    if (g->nodes[i].byte == (uint8_t)*closer && mask[g->ids[g->nodes[i].first]])
                        return g->ids[g->nodes[i].first];
        }
    }
    size_t count = 0;
    for (size_t id = 0; id < lexicon->size; id++) count += mask[id];
    if (count == 0) return -1;
    int32_t id = 0;
    for (size_t left = test_random(seed) % count + 1; (left -= mask[id]) > 0;) id++;
    return id;
}

/* Appends a random reply, and returns whether it ended within `most` tokens. Only a limit may stop it otherwise. */
static inline bool test_grammar_reply(kerf_buffer *text, kerf_guide *guide, const kerf_lexicon *lexicon, size_t most,
                                      uint64_t seed) {
    for (size_t step = 0; step < most; step++) {
        const int32_t id = test_grammar_draw(lexicon, kerf_guide_mask(guide), 3 + 12 * step / most, &seed);
        require(id >= 0, "no token may follow '%s'", kerf_str_in(text).data);
        kerf_error err;
        const kerf_status status = kerf_guide_advance(guide, id, &err);
        require(status == KERF_OK || status == KERF_E_LIMIT, "after '%s': %s", kerf_str_in(text).data, err.message);
        if (status != KERF_OK || kerf_lexicon_is_end(lexicon, id)) return status == KERF_OK;
        const kerf_str bytes = kerf_tokenizer_bytes(lexicon->tokenizer, id);
        kerf_buffer_append(text, bytes.data, bytes.size);
    }
    return false;
}

#endif
