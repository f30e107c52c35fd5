/* tool_grammar [MODEL] answers each line of JSON on stdin with one on stdout, using the model's vocabulary or a tiny
   one. A job's keys:
     schema, regex or gbnf   the grammar's text
     texts                   "accepted" gets whether each is let through
     draws, length           "replies" gets those of that many random ones that end within that many tokens
     timed                   a text. "ids" gets its tokens, and "cold_us" and "warm_us" the processor time of each mask
                             and step, with an empty cache and then with what that has left in it
     masks                   a file that gets the bits of those masks
   An answer also has "compile_us", or else "error". */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model/structure.h"
#include "support/json.h"
#include "support/structured.h"
#include "text/grammar_checks.h"

static kerf_json_doc doc; /* of the job at hand */

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static kerf_json *new_list(kerf_json *answer, const char *key) {
    kerf_json *list = kerf_json_new_array(&doc);
    kerf_json_put(&doc, answer, key, list);
    return list;
}

/* It stops at a token that does not fit. */
static void follow(kerf_json *times, FILE *masks, const test_grammar *t, const kerf_id_list *tokens) {
    kerf_matcher *matcher = test_grammar_matcher(t);
    for (size_t i = 0; i <= tokens->count; i++) {
        const int32_t id = i < tokens->count ? tokens->ids[i] : t->trie->ends[0];
        if (masks) require(fwrite(kerf_matcher_bits(matcher), t->trie->size / 8, 1, masks) == 1, "cannot write a mask");
        const double start = microseconds();
        if (!kerf_matcher_mask(matcher)[id] || kerf_matcher_advance(matcher, id, NULL) != KERF_OK) break;
        if (times) kerf_json_push(&doc, times, kerf_json_new_real(&doc, microseconds() - start));
    }
    kerf_matcher_free(matcher);
}

static void time_masks(kerf_json *answer, const test_grammar *t, kerf_str text, const char *path) {
    kerf_id_list tokens = {0};
    const kerf_encode_options plain = {.plain = &(kerf_range){0, text.size}, .plain_count = 1};
    assert_ok(kerf_tokenizer_encode(&tokens, t->trie->tokenizer, text.data, text.size, &plain, &err));
    kerf_json *ids = new_list(answer, "ids");
    for (size_t i = 0; i < tokens.count; i++) kerf_json_push(&doc, ids, kerf_json_new_int(&doc, tokens.ids[i]));
    follow(new_list(answer, "cold_us"), NULL, t, &tokens);
    follow(new_list(answer, "warm_us"), NULL, t, &tokens);
    FILE *masks = path ? fopen(path, "wb") : NULL;
    require(masks || !path, "cannot write %s", path);
    if (masks) follow(NULL, masks, t, &tokens), fclose(masks);
    free(tokens.ids);
}

static void use(kerf_json *answer, const test_grammar *t, const kerf_json *job) {
    const kerf_json *texts = kerf_json_get(job, "texts"), *timed = kerf_json_get(job, "timed");
    if (timed) time_masks(answer, t, kerf_json_str(timed), kerf_json_string(job, "masks"));
    kerf_json *accepted = new_list(answer, "accepted"), *replies = new_list(answer, "replies");
    for (size_t i = 0; i < kerf_json_count(texts); i++)
        kerf_json_push(&doc, accepted,
                       kerf_json_new_bool(&doc, test_grammar_accepts(t, kerf_json_str(kerf_json_at(texts, i)))));
    for (uint64_t seed = 0; seed < kerf_json_uint64(kerf_json_get(job, "draws")); seed++) {
        kerf_buffer text = {0};
        kerf_matcher *matcher = test_grammar_matcher(t);
        if (test_grammar_reply(&text, matcher, t->trie, kerf_json_uint64(kerf_json_get(job, "length")),
                               kerf_mix64(seed + t->grammar.count)))
            kerf_json_push(&doc, replies,
                           kerf_json_new_scalar(&doc, KERF_JSON_STRING, kerf_str_in(&text).data, text.size));
        kerf_matcher_free(matcher);
        kerf_buffer_free(&text);
    }
}

static void answer_job(const kerf_token_trie *trie, const char *line, size_t size) {
    const kerf_json *job = NULL, *source = NULL;
    assert_ok(kerf_json_parse(&job, &doc, line, size, "the job", &err));
    front_end *compile = (source = kerf_json_get(job, "schema"))  ? schema_text
                         : (source = kerf_json_get(job, "regex")) ? kerf_grammar_regex
                                                                  : kerf_grammar_gbnf;
    kerf_json *answer = kerf_json_new_object(&doc);
    test_grammar t;
    kerf_error err;
    const double start = microseconds();
    if (test_grammar_compile(&t, trie, compile, kerf_json_str(source ? source : kerf_json_get(job, "gbnf")), &err) ==
        KERF_OK) {
        kerf_matcher_free(test_grammar_matcher(&t));
        kerf_json_put(&doc, answer, "compile_us", kerf_json_new_real(&doc, microseconds() - start));
        use(answer, &t, job);
    } else {
        kerf_json_put(&doc, answer, "error", kerf_json_new_string(&doc, err.message));
    }
    kerf_buffer out = {0};
    kerf_json_write(&out, answer);
    require(!out.failed && !doc.failed, "out of memory");
    puts(out.data);
    fflush(stdout);
    kerf_buffer_free(&out);
    kerf_grammar_free(&t.grammar);
    kerf_json_doc_free(&doc);
}

int main(int argc, char **argv) {
    kerf_model *model = argc > 1 ? NULL : test_structured_model("");
    kerf_tokenizer *own = NULL;
    if (!model) {
        kerf_checkpoint *checkpoint = NULL;
        assert_ok(kerf_checkpoint_open(&checkpoint, argv[1], &err));
        assert_ok(kerf_tokenizer_load(&own, checkpoint, &err));
        kerf_checkpoint_free(checkpoint);
    }
    const kerf_tokenizer *tokenizer = model ? model->tokenizer : own;
    const int32_t end = model ? model->info.end_tokens[0] : kerf_tokenizer_named(own, "eos_token");
    require(end >= 0, "the vocabulary has no end token");
    kerf_token_trie trie;
    assert_ok(kerf_token_trie_init(&trie, tokenizer, &end, 1, &err));
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size = 0; (size = getline(&line, &capacity, stdin)) > 0;) answer_job(&trie, line, (size_t)size);
    free(line);
    kerf_token_trie_free(&trie);
    kerf_tokenizer_free(own);
    kerf_model_free(model);
    return 0;
}
