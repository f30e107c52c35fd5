/* Families whose tensors no C test writes. They run on the random weights of a bare config, and the conformance tests
   compare them with transformers. */
#ifndef KERF_TESTS_SUPPORT_SMALL_CONFIGS_H
#define KERF_TESTS_SUPPORT_SMALL_CONFIGS_H

/* The members that make such a family small, after those of a small Llama. NULL for any other family. */
const char *test_small_config(const char *family);

#endif
