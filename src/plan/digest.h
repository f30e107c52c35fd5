/* Each of these returns `digest` extended by more data. */
#ifndef KERF_PLAN_DIGEST_H
#define KERF_PLAN_DIGEST_H

#include <string.h>
#include <xxhash.h>

#include "base/common.h"

static inline uint64_t kerf_digest_pair(uint64_t digest, uint64_t a, uint64_t b) {
    return kerf_mix64(kerf_mix64(digest ^ a) ^ b);
}

static inline uint64_t kerf_digest_text(uint64_t digest, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), digest);
}

#endif
