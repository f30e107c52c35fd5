#include "fuzz/sources.h"

void fuzz_set_up(void) {
    static const char *const seeds[] = {"root ::= item+ # a list\nitem ::= \"- \" [^\\r\\n]{1,4} \"\\n\"",
                                        "root ::= e\ne ::= e \"+\" t | t\nt ::= [0-9]+ | \"(\" e \")\"",
                                        "root ::= (ws word?)* ws{2,3}\nws ::= [ \\t]*\nword ::= [a-z]* | root",
                                        "root ::= root root | \"\\x41\" root \"\\u00e9\" | . |", NULL};
    set_up_sources(seeds, "src/text/grammar/syntax/gbnf.c");
}

bool fuzz_one(kerf_str input) { return fuzz_source(input, kerf_grammar_gbnf); }
