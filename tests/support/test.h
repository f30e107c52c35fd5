/* cmocka, and the assertions and scratch files that all tests share. */
#ifndef KERF_TESTS_TEST_H
#define KERF_TESTS_TEST_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/error.h"
#include "support/json.h"

/* cmocka's own passes on NaN. */
#undef assert_float_equal

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Fails the running test. Unlike cmocka's fail_msg, it is known not to return. */
_Noreturn void test_fail(const char *file, int line, const char *format, ...) KERF_PRINTF(3, 4);
#define require(condition, ...) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))

#define assert_near(actual, expected, tolerance)                                                                \
    do {                                                                                                        \
        const double actual_ = (actual), expected_ = (expected);                                                \
        require(fabs(actual_ - expected_) <= (tolerance), "%s is %.9g, not %.9g", #actual, actual_, expected_); \
    } while (0)

/* Both declare the `kerf_error err` that the call refers to. */
#define assert_ok(call)                                           \
    do {                                                          \
        kerf_error err = {0};                                     \
        require((call) == KERF_OK, "%s: %s", #call, err.message); \
    } while (0)

#define assert_refused(call, expected, words)                                                                    \
    do {                                                                                                         \
        kerf_error err = {0};                                                                                    \
        const kerf_status status_ = (call);                                                                      \
        require(status_ == (expected) && strstr(err.message, words), "%s gave status %d '%s', not %s with '%s'", \
                #call, status_, err.message, #expected, words);                                                  \
    } while (0)

/* A path under this program's scratch folder, whose parent folders exist. Both last until the program ends. */
const char *test_path(const char *format, ...) KERF_PRINTF(1, 2);

/* Each writes the file at test_path(name), and returns that path. */
const char *test_write(const char *name, const void *data, size_t size);
const char *test_write_text(const char *name, const char *text);

/* Runs `write` in a process whose files cannot grow past `bytes`. With `kills`, the write that would pass them kills
   it; else that write fails, as on a full disk. True if `write` ended and said that it had succeeded. */
bool test_write_within(size_t bytes, bool kills, bool (*write)(void));

/* The next of a seeded sequence. */
static inline uint64_t test_random(uint64_t *seed) { return kerf_mix64((*seed)++); }

/* Uniform in [-1, 1). */
static inline float test_random_float(uint64_t *seed) { return (float)(test_random(seed) >> 40) * 0x1p-23F - 1; }

#endif
