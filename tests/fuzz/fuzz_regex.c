#include "fuzz/sources.h"

void fuzz_set_up(void) {
    static const char *const seeds[] = {"^[A-Z]{2}-\\d{3,}$",
                                        "(a*)*(|b)+c{,2}?",
                                        "(?=.*\\d)(?!.*--)[a-z0-9-]{2,4}",
                                        "(?i)[^a-c\\s]\\p{Greek}+(?s:.)",
                                        "(?<n>\\ud83d\\ude00|\\x41|\\u{e9})[[:alpha:]\\W]\\Z",
                                        NULL};
    set_up_sources(seeds, "src/text/grammar/syntax/regex.c");
}

bool fuzz_one(kerf_str input) { return fuzz_source(input, kerf_grammar_regex); }
