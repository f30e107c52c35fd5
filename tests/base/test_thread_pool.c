#include <fenv.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/thread_pool.h"
#include "support/test.h"

enum { PHASES = 40, MOST_ITEMS = 50 };

/* Plain memory, so that ThreadSanitizer sees any phase that starts before the last one's writes are visible. */
typedef struct level {
    const struct level *before;
    uint32_t items, threads, values[MOST_ITEMS];
} level;

static void add_up(const void *argument, uint32_t item, uint32_t thread) {
    level *l = (level *)argument;
    uint32_t sum = item + 1;
    for (uint32_t i = 0; l->before && i < l->before->items; i++) sum += l->before->values[i];
    l->values[item] += thread < l->threads ? sum : 0;
}

static kerf_upcoming values_of(const void *argument, uint32_t item) {
    const level *l = argument;
    return (kerf_upcoming){(const uint8_t *)&l->values[item], (l->items - item) * sizeof *l->values, 1, 0};
}

static void run_job(kerf_thread_pool *pool, uint32_t threads, uint64_t seed) {
    level levels[PHASES];
    kerf_phase phases[PHASES];
    uint64_t ends[PHASES] = {0};
    for (size_t p = 0; p < PHASES; p++) {
        levels[p] = (level){
            p ? &levels[p - 1] : NULL, 1 + (uint32_t)(test_random(&seed) % (p % 3 ? MOST_ITEMS : 2)), threads, {0}};
        phases[p] = (kerf_phase){add_up, &levels[p], levels[p].items, p % 2 ? values_of : NULL};
    }
    kerf_thread_pool_run(pool, phases, PHASES, ends);
    uint32_t before = 0;
    for (size_t p = 0; p < PHASES; p++) {
        uint32_t total = 0;
        for (uint32_t i = 0; i < levels[p].items; total += levels[p].values[i++])
            assert_int_equal(levels[p].values[i], before + i + 1);
        assert_true(ends[p] > 0);
        before = total;
    }
}

TEST(each_item_runs_once_and_after_the_phase_before) {
    static const uint32_t counts[] = {1, 2, 3, 7};
    for (size_t c = 0; c < 2 * KERF_COUNT(counts); c++) {
        kerf_thread_pool *pool = NULL;
        assert_ok(kerf_thread_pool_open(&pool, counts[c / 2], c % 2, &err));
        for (uint64_t job = 0; job < 60; job++) {
            if (job % 20 == 0) usleep(2000); /* the workers fall asleep */
            run_job(pool, counts[c / 2], job << 16);
        }
        kerf_thread_pool_close(pool);
    }
}

typedef struct {
    _Atomic uint32_t arrived, nearest;
} meeting;

/* No item ends until three threads are each in one. */
static void meet(const void *argument, uint32_t item, uint32_t thread) {
    meeting *m = (meeting *)argument;
    (void)item, (void)thread;
    m->nearest += fegetround() == FE_TONEAREST;
    for (m->arrived++; m->arrived < 3;) usleep(100);
}

TEST(all_threads_work_and_round_to_nearest_whatever_the_caller_does) {
    fesetround(FE_DOWNWARD);
    kerf_thread_pool *pool = NULL;
    assert_ok(kerf_thread_pool_open(&pool, 3, true, &err));
    meeting m = {0};
    kerf_thread_pool_run(pool, &(kerf_phase){meet, &m, 3, NULL}, 1, NULL);
    const int after = fegetround();
    fesetround(FE_TONEAREST);
    kerf_thread_pool_close(pool);
    assert_int_equal(m.nearest, 3);
    assert_int_equal(after, FE_DOWNWARD);
}

TEST(the_thread_count_has_a_limit) {
    kerf_thread_pool *pool = NULL;
    assert_refused(kerf_thread_pool_open(&pool, KERF_THREAD_LIMIT + 1, true, &err), KERF_E_ARGUMENT, "threads");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_runs_once_and_after_the_phase_before),
        cmocka_unit_test(all_threads_work_and_round_to_nearest_whatever_the_caller_does),
        cmocka_unit_test(the_thread_count_has_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
