#include "base/thread_pool.h"

#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/exact_math.h"
#include "base/os/clock.h"
#include "base/turns.h"

/* A waiting thread spins long enough to outlast the sampling between two steps, since waking from sleep takes tens of
   microseconds. */
enum { SPIN_NS = 500000, CROWDED_SPIN_NS = 2000 };
enum { APART = 128 }; /* an alignment that keeps hot atomics from sharing a pair of cache lines */

/* Each thread starts on its own range of a phase's items, to stream adjacent weights, and then steals from others. */
typedef struct {
    alignas(APART) _Atomic uint64_t claimed; /* high half: the phase; low half: the items taken from this range */
    kerf_thread_pool *pool;
    pthread_t thread;
} worker;

struct kerf_thread_pool {
    /* Written only while no worker is in a job. */
    const kerf_phase *phases;
    uint64_t *end_ns;
    uint32_t phase_count, threads, started;
    uint64_t spin_ns;

    alignas(APART) _Atomic uint64_t done;  /* finished items of this job, over all its phases */
    alignas(APART) _Atomic uint64_t epoch; /* odd while a job is open */
    _Atomic uint32_t inside;               /* workers that may be reading the job */
    _Atomic bool closing;
    alignas(APART) _Atomic uint32_t sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    kerf_turns jobs;
    kerf_thread_pools *set; /* or NULL. Its lock guards the next two. */
    kerf_thread_pool *next;
    uint32_t holders;
    worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void await(kerf_thread_pool *pool, _Atomic uint64_t *counter, uint64_t least) {
    for (uint64_t spins = 1, since = 0; atomic_load(counter) < least; spins++) {
        relax();
        if (spins % 128) continue;
        const uint64_t now = kerf_now_ns();
        if (!since) since = now;
        if (now - since < pool->spin_ns) continue;
        pthread_mutex_lock(&pool->mutex);
        atomic_fetch_add(&pool->sleepers, 1);
        while (atomic_load(counter) < least) pthread_cond_wait(&pool->changed, &pool->mutex);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->mutex);
    }
}

static void wake(kerf_thread_pool *pool) {
    if (!atomic_load(&pool->sleepers)) return;
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
}

static bool claim(uint32_t *taken, worker *owner, uint32_t phase, uint32_t size) {
    const uint64_t none = (uint64_t)phase << 32;
    uint64_t seen = atomic_load_explicit(&owner->claimed, memory_order_relaxed), now = 0;
    do {
        now = KERF_MAX(seen, none);
        if (now - none >= size) return false;
    } while (!atomic_compare_exchange_weak_explicit(&owner->claimed, &seen, now + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    *taken = (uint32_t)now;
    return true;
}

/* A phase's items are split into equal ranges: one for each thread, or for each item if there are fewer. */
typedef struct {
    uint32_t first, size;
} item_range;

static uint32_t owners_of(const kerf_thread_pool *pool, const kerf_phase *phase) {
    return KERF_MIN(pool->threads, phase->items);
}

static item_range range_of(const kerf_phase *phase, uint32_t owner, uint32_t owners) {
    const uint32_t each = phase->items / owners, longer = phase->items % owners;
    return (item_range){owner * each + KERF_MIN(owner, longer), each + (owner < longer)};
}

static uint32_t run_items(kerf_thread_pool *pool, uint32_t number, uint32_t thread) {
    const kerf_phase *phase = &pool->phases[number];
    const uint32_t owners = owners_of(pool, phase);
    uint32_t count = 0;
    for (uint32_t i = 0; i < owners; i++) {
        const uint32_t owner = (thread + i) % owners;
        const item_range items = range_of(phase, owner, owners);
        for (uint32_t taken = 0; claim(&taken, &pool->workers[owner], number, items.size); count++)
            phase->run(phase->argument, items.first + taken, thread);
    }
    return count;
}

/* How far a thread has prefetched for the phases to come. */
typedef struct {
    uint32_t phase;
    kerf_upcoming left;
} prefetch_cursor;

/* Memory would stand idle while a thread waits, and its bandwidth is what limits decoding. */
static void prefetch_until(kerf_thread_pool *pool, uint64_t goal, prefetch_cursor *ahead, uint32_t current,
                           uint32_t thread) {
    enum { LINE = 64, MOST_BYTES = 48 << 10, MOST_PHASES = 3 };
    if (ahead->phase <= current) *ahead = (prefetch_cursor){.phase = current};
    while (atomic_load_explicit(&pool->done, memory_order_relaxed) < goal) {
        if (ahead->left.bytes) {
            for (size_t s = 0; s < ahead->left.streams; s++)
                __builtin_prefetch(ahead->left.data + s * ahead->left.stride, 0, 2);
            ahead->left.data += LINE;
            ahead->left.bytes -= KERF_MIN(ahead->left.bytes, LINE);
            continue;
        }
        if (ahead->phase + 1 == pool->phase_count || ahead->phase >= current + MOST_PHASES) return;
        const kerf_phase *phase = &pool->phases[++ahead->phase];
        const uint32_t owners = owners_of(pool, phase);
        if (phase->upcoming)
            ahead->left = phase->upcoming(phase->argument, range_of(phase, thread % owners, owners).first);
        ahead->left.bytes = KERF_MIN(ahead->left.bytes, MOST_BYTES);
    }
}

static void work(kerf_thread_pool *pool, uint32_t thread) {
    uint64_t goal = 0;
    prefetch_cursor ahead = {0};
    for (uint32_t phase = 0; phase < pool->phase_count; phase++) {
        goal += pool->phases[phase].items;
        const uint32_t count = run_items(pool, phase, thread);
        if (count && atomic_fetch_add(&pool->done, count) + count == goal) {
            if (pool->end_ns) pool->end_ns[phase] = kerf_now_ns();
            wake(pool);
        } else {
            prefetch_until(pool, goal, &ahead, phase, thread);
            await(pool, &pool->done, goal);
        }
    }
}

static void *serve(void *argument) {
    worker *self = argument;
    kerf_thread_pool *pool = self->pool;
    kerf_float_mode_enter();
    for (uint64_t next = 1;;) {
        await(pool, &pool->epoch, next);
        if (atomic_load(&pool->closing)) return NULL;
        atomic_fetch_add(&pool->inside, 1);
        const uint64_t epoch = atomic_load(&pool->epoch);
        if (epoch % 2) work(pool, (uint32_t)(self - pool->workers));
        atomic_fetch_sub(&pool->inside, 1);
        if (atomic_load(&pool->closing)) return NULL;
        next = epoch + 1 + epoch % 2;
    }
}

void kerf_thread_pool_run(kerf_thread_pool *pool, const kerf_phase *phases, uint32_t count, uint64_t *end_ns) {
    kerf_turns_await(&pool->jobs);
    pool->phases = phases;
    pool->phase_count = count;
    pool->end_ns = end_ns;
    atomic_store_explicit(&pool->done, 0, memory_order_relaxed);
    for (uint32_t i = 0; i < pool->threads; i++)
        atomic_store_explicit(&pool->workers[i].claimed, 0, memory_order_relaxed);
    atomic_fetch_add(&pool->epoch, 1);
    wake(pool);
    const fenv_t mode = kerf_float_mode_enter();
    work(pool, 0);
    kerf_float_mode_leave(&mode);
    atomic_fetch_add(&pool->epoch, 1);
    for (uint32_t spins = 0; atomic_load(&pool->inside); spins++) spins < 1024 ? relax() : (void)sched_yield();
    kerf_turns_pass(&pool->jobs);
}

kerf_status kerf_thread_pool_open(kerf_thread_pool **out, uint32_t threads, bool crowded, kerf_error *err) {
    if (threads < 1 || threads > KERF_THREAD_LIMIT)
        return kerf_fail(err, KERF_E_ARGUMENT, "threads: %u is not from 1 to %d", threads, KERF_THREAD_LIMIT);
    const size_t size = sizeof(kerf_thread_pool) + threads * sizeof(worker);
    kerf_thread_pool *pool = aligned_alloc(APART, size);
    if (!pool) return kerf_fail_memory(err);
    memset(pool, 0, size);
    pool->threads = threads;
    pool->spin_ns = crowded ? CROWDED_SPIN_NS : SPIN_NS;
    pthread_mutex_init(&pool->mutex, NULL);
    kerf_turns_init(&pool->jobs);
    pthread_cond_init(&pool->changed, NULL);

    /* Workers inherit this mask, so that signals reach only the host program's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pool->started = 1; pool->started < threads; pool->started++) {
        worker *w = &pool->workers[pool->started];
        w->pool = pool;
        if (pthread_create(&w->thread, NULL, serve, w) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (pool->started < threads) {
        kerf_thread_pool_close(pool);
        return kerf_fail(err, KERF_E_MEMORY, "the system would not start %u threads", threads);
    }
    *out = pool;
    return KERF_OK;
}

kerf_status kerf_thread_pool_hold(kerf_thread_pool **out, kerf_thread_pools *pools, uint32_t threads, bool crowded,
                                  kerf_error *err) {
    if (!pools) return kerf_thread_pool_open(out, threads, crowded, err);
    pthread_mutex_lock(&pools->lock);
    kerf_thread_pool **link = &pools->first;
    while (*link && (*link)->threads != threads) link = &(*link)->next;
    const kerf_status status = *link ? KERF_OK : kerf_thread_pool_open(link, threads, crowded, err);
    if (*link && (*link)->holders++ == 0) (*link)->set = pools;
    *out = *link;
    pthread_mutex_unlock(&pools->lock);
    return status;
}

void kerf_thread_pool_bind(kerf_thread_pool *pool, uint32_t thread, const kerf_affinity *cpus) {
    kerf_affinity_bind(pool->workers[thread].thread, cpus);
}

/* Returns whether that was the last holder, and the pool has left its set. */
static bool release(kerf_thread_pool *pool) {
    pthread_mutex_t *lock = &pool->set->lock;
    pthread_mutex_lock(lock);
    kerf_thread_pool **link = &pool->set->first;
    while (*link != pool) link = &(*link)->next;
    const bool is_last = --pool->holders == 0;
    if (is_last) *link = pool->next;
    pthread_mutex_unlock(lock);
    return is_last;
}

void kerf_thread_pool_close(kerf_thread_pool *pool) {
    if (!pool || (pool->set && !release(pool))) return;
    atomic_store(&pool->closing, true);
    atomic_fetch_add(&pool->epoch, 2);
    wake(pool);
    for (uint32_t i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->mutex);
    kerf_turns_destroy(&pool->jobs);
    free(pool);
}
