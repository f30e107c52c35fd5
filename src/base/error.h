/* Making errors, and reporting to the caller's callbacks. */
#ifndef KERF_BASE_ERROR_H
#define KERF_BASE_ERROR_H

#include "base/common.h"
#include "kerf/status.h"

void kerf_error_set(kerf_error *err, kerf_status status, const char *format, ...) KERF_PRINTF(3, 4);

/* Puts "PREFIX: " before the message of an error that is already set. */
void kerf_error_prefix(kerf_error *err, const char *format, ...) KERF_PRINTF(2, 3);

/* Passes a status on, and puts `place` before the message of a failure. */
kerf_status kerf_error_within(kerf_status status, const char *place, kerf_error *err);

/* A macro, so that the compiler and the analyser see which status is returned. */
#define kerf_fail(err, status, ...) (kerf_error_set((err), (status), __VA_ARGS__), (status))
#define kerf_fail_memory(err) kerf_fail(err, KERF_E_MEMORY, "out of memory")

#define KERF_TRY(call)                        \
    do {                                      \
        const kerf_status tried_ = (call);    \
        if (tried_ != KERF_OK) return tried_; \
    } while (0)

/* The caller's callbacks. Either may be NULL, and so may a pointer to the whole. */
typedef struct {
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
} kerf_observer;

void kerf_log(const kerf_observer *observer, kerf_log_level level, const char *format, ...) KERF_PRINTF(3, 4);

/* Fails with KERF_E_CANCELLED if the caller asks to stop. */
kerf_status kerf_progress(const kerf_observer *observer, const char *task, uint64_t done, uint64_t total,
                          kerf_error *err);

/* Fails with the status and message of an error that was saved earlier. */
#define kerf_fail_again(err, kept) kerf_fail(err, (kept)->status, "%s", (kept)->message)

#endif
