/* Which draft a text suggests, and how much of it a step takes. */
#include <stdlib.h>

#include "speculate/cost.h"
#include "speculate/ngram.h"
#include "support/test.h"

static void assert_lookup(const char *text, const char *expected) {
    int32_t tokens[64];
    const uint32_t count = (uint32_t)strlen(text);
    for (uint32_t i = 0; i < count; i++) tokens[i] = (uint8_t)text[i];
    kerf_ngram *ngram = kerf_ngram_new(4096);
    assert_non_null(ngram);
    for (uint32_t seen = count / 2; seen <= count; seen++) kerf_ngram_follow(ngram, tokens, seen, count / 2);
    kerf_proposal proposal = {.length = 5};
    kerf_ngram_draft(ngram, tokens, &proposal);
    char draft[6] = "";
    for (uint32_t i = 0; i < proposal.length; i++) draft[i] = (char)tokens[count + i];
    assert_string_equal(draft, expected);
    free(ngram);
}

TEST(a_lookup_continues_the_longest_match) {
    assert_lookup("abcdefgh", "");
    assert_lookup("abcdefgh ab", "cdefg");
    assert_lookup("wxab12345 ab67890 wxab", "12345");
    assert_lookup("abcdefghijklm abcdXfg", "hijkl");
    assert_lookup("xyzabab", "ababa");
}

/* No token occurs twice until the end, which repeats the start. */
TEST(the_index_grows_with_the_text_and_forgets_nothing) {
    enum { DISTINCT = 3000, REPEATED = 8 };
    static int32_t tokens[DISTINCT + REPEATED + 1];
    for (int32_t i = 0; i < DISTINCT + REPEATED; i++) tokens[i] = i % DISTINCT;
    kerf_ngram *ngram = kerf_ngram_new(1 << 20);
    assert_non_null(ngram);
    for (uint32_t count = 100; count <= DISTINCT + REPEATED; count++) {
        kerf_ngram_follow(ngram, tokens, count, 100);
        assert_in_range(ngram->mask + 1, 8 * count, KERF_MAX(16 * count, 4096));
    }
    kerf_proposal proposal = {.length = 1};
    kerf_ngram_draft(ngram, tokens, &proposal);
    assert_int_equal(proposal.length, 1);
    assert_int_equal(tokens[DISTINCT + REPEATED], REPEATED);
    free(ngram);
}

/* The length chosen after many steps on a machine where each further row costs `slope` of the first. */
static uint32_t settled_length(double slope, float rate, double round) {
    kerf_draft_cost draft_cost;
    kerf_draft_cost_init(&draft_cost, round);
    kerf_proposal proposal = {0};
    for (int step = 0; step < 200; step++) {
        proposal.length = KERF_DRAFT_LIMIT;
        for (uint32_t i = 0; i < proposal.length; i++) proposal.chances[i] = powf(rate, (float)(i + 1));
        kerf_draft_cost_choose(&draft_cost, (kerf_proposal *[]){&proposal}, 1);
        kerf_draft_cost_observe(&draft_cost, 1 + proposal.length, proposal.length > 0,
                                (uint64_t)(1e6 * (1 + slope * proposal.length)));
    }
    return proposal.length;
}

TEST(the_length_follows_the_odds_and_the_costs) {
    assert_int_equal(settled_length(0.2, 0.2F, 0), 0);
    assert_in_range(settled_length(0.2, 0.6F, 0), 1, 4);
    assert_int_equal(settled_length(0.2, 0.99F, 0), KERF_DRAFT_LIMIT);
    assert_in_range(settled_length(0.01, 0.7F, 0), 6, KERF_DRAFT_LIMIT);
    assert_in_range(settled_length(0.9, 0.7F, 0), 0, 1);
    assert_int_equal(settled_length(0.2, 0.9F, 1), 0);
}

TEST(a_copy_costs_no_rounds) {
    kerf_draft_cost draft_cost;
    kerf_draft_cost_init(&draft_cost, 1);
    kerf_draft_cost_observe(&draft_cost, 1, false, 1000000);
    kerf_proposal drafted = {2, {0.9F, 0.8F}, false}, copied = {2, {0.5F, 0.25F}, true};
    assert_near(kerf_draft_cost_gain(&draft_cost, &drafted), 1, 1e-6);
    assert_near(kerf_draft_cost_gain(&draft_cost, &copied), 1.5 / 1.2, 1e-6);
    kerf_draft_cost_choose(&draft_cost, (kerf_proposal *[]){&copied}, 1);
    assert_in_range(copied.length, 1, 2);
}

TEST(a_step_has_a_limit_of_rows) {
    kerf_proposal proposals[40], *list[40];
    for (uint32_t i = 0; i < 40; i++) *(list[i] = &proposals[i]) = (kerf_proposal){.length = KERF_DRAFT_LIMIT};
    kerf_draft_cost_choose(NULL, list, 40);
    uint32_t rows = 0;
    for (uint32_t i = 0; i < 40; i++) rows += 1 + proposals[i].length;
    assert_int_equal(rows, KERF_VERIFY_ROWS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lookup_continues_the_longest_match),
        cmocka_unit_test(the_index_grows_with_the_text_and_forgets_nothing),
        cmocka_unit_test(the_length_follows_the_odds_and_the_costs),
        cmocka_unit_test(a_copy_costs_no_rounds),
        cmocka_unit_test(a_step_has_a_limit_of_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
