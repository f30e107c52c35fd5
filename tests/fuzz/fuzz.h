/* What the fuzzers share. An input is a list of parts, such as a config and a circuit, with FUZZ_BREAK between them. */
#ifndef KERF_TESTS_FUZZ_H
#define KERF_TESTS_FUZZ_H

#include "base/arena.h"
#include "support/structured.h"
#include "support/test.h"
#include "text/tokenizer/unicode.h"

#define FUZZ_BREAK "\n@@\n"

/* Each fuzzer defines these. The first makes its fixtures, seeds and words. The second says whether the input was
   accepted. */
void fuzz_set_up(void);
bool fuzz_one(kerf_str input);

/* Freed after each input. */
extern kerf_arena fuzz_arena;

/* Takes the next part, or "" after the last. A NUL follows it. */
kerf_str fuzz_part(kerf_str *input);

/* Writes a scratch file, or removes it if `bytes` is empty. */
void fuzz_write(const char *path, kerf_str bytes);

/* By another parser than the one that kerf reads JSON with, and a strict one. */
void fuzz_require_json(kerf_str text);

/* seeds.c. Paths and patterns are in the source tree, unless they start with a slash. */
kerf_str fuzz_read(const char *path);
void fuzz_seed_bytes(kerf_str bytes);
void fuzz_seed(const char *format, ...) KERF_PRINTF(1, 2);
void fuzz_each_file(const char *pattern, void (*visit)(const char *path));
/* The short texts in double quotes in those files join the dictionary. */
void fuzz_words_from(const char *pattern);
void fuzz_word(kerf_str word);
/* Empty if there are none. */
kerf_str fuzz_any_word(uint64_t *random);
/* The libFuzzer flags that name all of these. */
const char *fuzz_seeds_flag(void);
const char *fuzz_words_flag(void);

#endif
