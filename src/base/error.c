#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void kerf_error_set(kerf_error *err, kerf_status status, const char *format, ...) {
    if (!err) return;
    va_list args;
    va_start(args, format);
    err->status = status;
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

void kerf_error_prefix(kerf_error *err, const char *format, ...) {
    if (!err) return;
    char prefix[sizeof err->message], cause[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(prefix, sizeof prefix, format, args);
    va_end(args);
    memcpy(cause, err->message, sizeof cause);
    kerf_error_set(err, err->status, "%s: %s", prefix, cause);
}

kerf_status kerf_error_within(kerf_status status, const char *place, kerf_error *err) {
    if (status != KERF_OK) kerf_error_prefix(err, "%s", place);
    return status;
}

void kerf_log(const kerf_observer *observer, kerf_log_level level, const char *format, ...) {
    if (!observer || !observer->log) return;
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    observer->log(observer->user, level, message);
}

kerf_status kerf_progress(const kerf_observer *observer, const char *task, uint64_t done, uint64_t total,
                          kerf_error *err) {
    if (!observer || !observer->progress || observer->progress(observer->user, task, done, total)) return KERF_OK;
    return kerf_fail(err, KERF_E_CANCELLED, "%s: cancelled", task);
}
