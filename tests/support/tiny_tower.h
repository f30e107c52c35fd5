/* Small models with a vision tower, on the random weights of a bare config. The conformance tests compare such models
   with transformers. */
#ifndef KERF_TESTS_SUPPORT_TINY_TOWER_H
#define KERF_TESTS_SUPPORT_TINY_TOWER_H

#include "kerf/kerf.h"

/* Ends with NULL. */
extern const char *const test_tower_families[];

/* Writes the family's config in the test's folder, and opens it. */
kerf_model *test_tower_model(const char *family);

/* Runs kerf_check, and requires that it covered images and found no difference. */
void test_tower_check(const char *family, kerf_engine_options options);

#endif
