/* Regular expressions and GBNF: what they let through, what is refused, and the limits. */
#include "model/structure.h"
#include "support/structured.h"
#include "text/grammar_checks.h"

static kerf_token_trie trie;

typedef struct {
    const char *source, *good[8], *bad[8];
} example;

static void compile(test_grammar *out, front_end *with, const char *source) {
    kerf_error err;
    require(test_grammar_compile(out, &trie, with, kerf_str_of(source), &err) == KERF_OK, "%s: %s", source,
            err.message);
}

static void check_examples(front_end *with, const example *examples, size_t count) {
    for (const example *e = examples; e < examples + count; e++) {
        test_grammar t;
        compile(&t, with, e->source);
        for (const char *const *text = e->good; *text; text++)
            require(test_grammar_accepts(&t, kerf_str_of(*text)), "%s refuses %s", e->source, *text);
        for (const char *const *text = e->bad; *text; text++)
            require(!test_grammar_accepts(&t, kerf_str_of(*text)), "%s accepts %s", e->source, *text);
        for (uint64_t seed = 0; seed < 8; seed++) {
            kerf_buffer text = {0};
            kerf_matcher *matcher = test_grammar_matcher(&t);
            if (test_grammar_reply(&text, matcher, &trie, 60, seed))
                require(test_grammar_accepts(&t, kerf_str_in(&text)), "%s drew %s", e->source, text.data);
            kerf_matcher_free(matcher);
            kerf_buffer_free(&text);
        }
        kerf_grammar_free(&t.grammar);
    }
}

/* clang-format off */
static const example regexes[] = {
    {"[A-Z]{2}-\\d{3,}", {"AB-123", "AB-12345"}, {"AB-12", "xAB-123", "AB-123\n", "AB-12\xd9\xa3"}},
    {"^(yes|no)$|^maybe\\Z", {"yes", "no", "maybe"}, {"", "yesno"}},
    {"", {""}, {" "}},
    {"(a*)*(|b)+c{,2}?", {"", "aabbcc"}, {"ccc", "ba"}},
    {"(a{2,3}){2}", {"aaaa", "aaaaaa"}, {"aaa", "aaaaaaa"}},
    {".[^a][\\s\\S]", {"\xc3\xa9\n\n", "\xf0\x9f\x98\x80\xe4\xb8\xad\xef\xbb\xbf"}, {"\nbb", "bab", "\xff" "bb", "\xed\xa0\x80" "bb"}},
    {"\\w\\W", {"_-", "a\xe2\x82\xac"}, {"\xc3\xa9-", "a\xc3\xa9"}},
    {"\\p{Script=Han}+\\P{L}\\ud83d\\ude00\\x41\\u{e9}", {"\xe4\xb8\xad" "1\xf0\x9f\x98\x80" "A\xc3\xa9"}, {"a1\xf0\x9f\x98\x80" "A\xc3\xa9"}},
    {"(?i)[a-c]\xc3\xa9(?-i:x)(?s:.)", {"B\xc3\x89x\n"}, {"b\xc3\xa9X."}},
    {"[\\w-.][a-][[:digit:]]a{b}\\/(?<n>x)(?P<m>y)", {"--1a{b}/xy", ".a9a{b}/xy"}, {"+a1a{b}/xy"}},
    {"(?=.*\\d)(?!.*--)[a-z0-9-]{2,4}", {"a1", "1-a-"}, {"ab", "1--a", "1", "abcd1"}},
    {"((?!ab).)*", {"", "ba", "aaa"}, {"ab", "baab"}},
    {"(^a|b)+($|c)", {"abb", "bc"}, {"aa", "ba"}},
    {"(.*a.{40})", {"xa0123456789012345678901234567890123456789"}, {"a"}},
};

static const example grammars[] = {
    {"\xef\xbb\xbf# a list\r\nroot ::= item+ # of items\r\nitem ::= \"- \" [^\\r\\n#]+\r\n  \"\\n\"\r\n", {"- a\n- \xc3\xa9\n"}, {"", "- \n", "- #\n"}},
    {"root ::= e\ne ::= e \"+\" t | t\nt ::= t \"*\" f\n  | f\nf ::= [0-9]+ | \"(\" e \")\"", {"1", "1+2*(3+4)*5"}, {"1+", "(1", "1)"}},
    {"root ::= a\na ::= b \"x\" | \"1\"\nb ::= space a \"y\" | \"2\"\nspace ::= \" \"?", {"1", "2x", " 1yx", "  2xyxyx"}, {"1y", "  1yx"}},
    {"root ::= (ws word?)* ws{2,3}\nws ::= [ \\t]*\nword ::= [a-z]* | root", {"", "ab  c "}, {"A"}},
    {"root ::= root root | \"(\" root \")\" |", {"", "(()())()", "((((()))))()()()()()()()()"}, {"(()", ")("}},
    {"root ::= \"a\" root \"a\" | \"b\" root \"b\" | [ab]?", {"abba", "ababa"}, {"ab", "abab"}},
    {"root ::= my_rule-1{ 2 , } . \"\\x41\\u00e9\\U0001F600\\\"\" [\\]\\-a-]\nmy_rule-1 ::= \"x\" | never\nnever ::= \"y\" never",
     {"xx\nA\xc3\xa9\xf0\x9f\x98\x80\"]"}, {"x\nA\xc3\xa9\xf0\x9f\x98\x80\"]"}},
};
/* clang-format on */

TEST(a_regex_matches_the_whole_text) { check_examples(kerf_grammar_regex, regexes, KERF_COUNT(regexes)); }

TEST(gbnf_may_be_left_recursive_nullable_and_ambiguous) {
    check_examples(kerf_grammar_gbnf, grammars, KERF_COUNT(grammars));
}

static void assert_source_refused(front_end *with, const char *source, kerf_status status, const char *words) {
    test_grammar t;
    assert_refused(test_grammar_compile(&t, &trie, with, kerf_str_of(source), &err), status, words);
    kerf_grammar_free(&t.grammar);
}

TEST(faults_are_named_with_their_place) {
    static const struct {
        front_end *with;
        const char *source;
        kerf_status status;
        const char *words;
    } refused[] = {
        {kerf_grammar_regex, "\xc3\xa9(a", KERF_E_FORMAT, "it: character 4: a ')' is missing"},
        {kerf_grammar_regex, "a)", KERF_E_FORMAT, "closes nothing"},
        {kerf_grammar_regex, "[a", KERF_E_FORMAT, "']' is missing"},
        {kerf_grammar_regex, "[b-a]", KERF_E_FORMAT, "out of order"},
        {kerf_grammar_regex, "a{2,1}", KERF_E_FORMAT, "out of order"},
        {kerf_grammar_regex, "a**", KERF_E_FORMAT, "nothing to repeat"},
        {kerf_grammar_regex, "a\\", KERF_E_FORMAT, "ends too soon"},
        {kerf_grammar_regex, "\xff", KERF_E_FORMAT, "not UTF-8"},
        {kerf_grammar_regex, "(a)\\1", KERF_E_UNSUPPORTED, "backreferences"},
        {kerf_grammar_regex, "(?<=a)b", KERF_E_UNSUPPORTED, "lookbehind"},
        {kerf_grammar_regex, "\\bx", KERF_E_UNSUPPORTED, "word boundaries"},
        {kerf_grammar_regex, "\\p{Nope}", KERF_E_UNSUPPORTED, "'Nope'"},
        {kerf_grammar_regex, "a^", KERF_E_ARGUMENT, "no text fits"},
        {kerf_grammar_regex, "a{1000001}", KERF_E_LIMIT, "a count"},
        {kerf_grammar_regex, "(?=a).*a.{40}", KERF_E_LIMIT, "limit"},
        {kerf_grammar_gbnf, "a ::= \"x\"", KERF_E_FORMAT, "no rule 'root'"},
        {kerf_grammar_gbnf, "root ::= a\na ::= \"x\" b", KERF_E_FORMAT, "line 2, column 11: the rule 'b' is not"},
        {kerf_grammar_gbnf, "root ::= \"x\"\nroot ::= \"y\"", KERF_E_FORMAT, "'root' is defined twice"},
        {kerf_grammar_gbnf, "root ::= \"x", KERF_E_FORMAT, "column 10: this '\"' is not closed"},
        {kerf_grammar_gbnf, "root ::= (a\na ::= .", KERF_E_FORMAT, "this '(' is not closed"},
        {kerf_grammar_gbnf, "root = \"x\"", KERF_E_FORMAT, "'::='"},
        {kerf_grammar_gbnf, "root ::= \"\\d\"", KERF_E_FORMAT, "no escape"},
        {kerf_grammar_gbnf, "root ::= <think>", KERF_E_UNSUPPORTED, "tokens"},
        {kerf_grammar_gbnf, "root ::= root \"x\"", KERF_E_ARGUMENT, "no text fits"},
    };
    for (size_t i = 0; i < KERF_COUNT(refused); i++)
        assert_source_refused(refused[i].with, refused[i].source, refused[i].status, refused[i].words);
}

static void repeat(kerf_buffer *out, const char *head, const char *unit, size_t count) {
    out->size = 0;
    kerf_buffer_puts(out, head);
    for (size_t i = 0; i < count; i++) kerf_buffer_puts(out, unit);
}

TEST(size_depth_and_work_are_limited) {
    static const struct {
        front_end *with;
        const char *head, *unit;
        size_t count;
        const char *words;
    } past[] = {
        {kerf_grammar_regex, "a", "a", KERF_REGEX_SIZE_LIMIT, "bytes is past"},
        {kerf_grammar_regex, "(", "(", KERF_SYNTAX_DEPTH_LIMIT, "nested deeper"},
        {kerf_grammar_regex, "", "\\W", 100000, "steps"},
        {kerf_grammar_regex, "(?!b)", "a?", 100000, "optional parts"},
        {kerf_grammar_gbnf, "root ::=", " ", KERF_GBNF_SIZE_LIMIT, "bytes is past"},
        {kerf_grammar_gbnf, "root ::= (", "(", KERF_SYNTAX_DEPTH_LIMIT, "nested deeper"},
        {kerf_grammar_gbnf, "root ::= .", "*", 100000, "nested deeper"},
        {kerf_grammar_gbnf, "root ::= ", "a", 257, "a name"},
        {kerf_grammar_gbnf, "root ::= ", ".", 200000, "states"},
    };
    kerf_buffer source = {0};
    for (size_t i = 0; i < KERF_COUNT(past); i++) {
        repeat(&source, past[i].head, past[i].unit, past[i].count);
        assert_source_refused(past[i].with, source.data, KERF_E_LIMIT, past[i].words);
    }
    kerf_buffer_free(&source);
}

TEST(no_alternative_is_dropped) {
    kerf_buffer text = {0};
    kerf_buffer_puts(&text, "root ::= \"\"");
    for (int i = 0; i < 5000; i++) kerf_buffer_printf(&text, "| [a-z]+ \"%d;\"", i);
    test_grammar t;
    compile(&t, kerf_grammar_gbnf, text.data);
    for (int i = 0; i <= 5000; i += 625) {
        text.size = 0;
        kerf_buffer_printf(&text, "abc%d;", i);
        assert_int_equal(test_grammar_accepts(&t, kerf_str_in(&text)), i < 5000);
    }
    kerf_grammar_free(&t.grammar);
    kerf_buffer_free(&text);
}

TEST(too_many_parses_are_an_error) {
    test_grammar t;
    compile(&t, kerf_grammar_regex, "x(a?){500000}");
    kerf_matcher *matcher = test_grammar_matcher(&t);
    assert_true(kerf_matcher_mask(matcher)['x']);
    assert_refused(kerf_matcher_advance(matcher, 'x', &err), KERF_E_LIMIT, "more ways");
    kerf_matcher_free(matcher);
    kerf_grammar_free(&t.grammar);
}

/* Each letter makes a new state, so the cache fills several times, while another matcher waits within brackets. */
TEST(a_full_cache_keeps_its_matchers_states) {
    test_grammar t;
    compile(&t, kerf_grammar_gbnf, "root ::= \"(\" root \")\" | \"[\" root \"]\" | [a-z]{30000}  | \"!\"");
    kerf_matcher *waiting = test_grammar_matcher(&t), *busy = test_grammar_matcher(&t);
    assert_true(kerf_matcher_read(waiting, kerf_str_of("([[(!")) && kerf_matcher_read(busy, kerf_str_of("[(")));
    for (int i = 0; i < 30000; i++) assert_ok(kerf_matcher_advance(busy, 'a', &err));
    assert_true(kerf_matcher_mask(busy)[')'] && !kerf_matcher_mask(busy)['a']);
    assert_true(kerf_matcher_read(waiting, kerf_str_of(")]])")) && kerf_matcher_read(busy, kerf_str_of(")]")));
    assert_true(kerf_matcher_mask(waiting)[trie.ends[0]] && kerf_matcher_mask(busy)[trie.ends[0]]);
    kerf_matcher_free(waiting);
    kerf_matcher_free(busy);
    kerf_grammar_free(&t.grammar);
}

static kerf_node_id without_tag(kerf_grammar *g, kerf_str tag, const char *name) {
    (void)name;
    return kerf_grammar_text_without(g, tag.data, KERF_RETURN);
}

TEST(free_text_avoids_tags_that_overlap_themselves) {
    static const example tags[] = {
        {"aabaac", {"", "aabaab", "abaac", "aabaa\xff"}, {"aabaabaac", "aaabaacx", "aabaac"}}};
    check_examples(without_tag, tags, KERF_COUNT(tags));
}

int main(void) {
    kerf_model *model = test_structured_model("");
    assert_ok(kerf_token_trie_init(&trie, model->tokenizer, model->info.end_tokens, model->info.end_token_count, &err));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_regex_matches_the_whole_text),
        cmocka_unit_test(gbnf_may_be_left_recursive_nullable_and_ambiguous),
        cmocka_unit_test(faults_are_named_with_their_place),
        cmocka_unit_test(size_depth_and_work_are_limited),
        cmocka_unit_test(no_alternative_is_dropped),
        cmocka_unit_test(too_many_parses_are_an_error),
        cmocka_unit_test(a_full_cache_keeps_its_matchers_states),
        cmocka_unit_test(free_text_avoids_tags_that_overlap_themselves),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_token_trie_free(&trie);
    kerf_model_free(model);
    return failed;
}
