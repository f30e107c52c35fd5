#ifndef KERF_STATUS_H
#define KERF_STATUS_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
#define KERF_API extern "C" __attribute__((visibility("default")))
#else
#define KERF_API __attribute__((visibility("default")))
#endif
typedef enum {
    KERF_OK = 0,
    KERF_E_ARGUMENT = 1,
    KERF_E_MEMORY = 2,
    KERF_E_IO = 3,
    KERF_E_FORMAT = 4,
    KERF_E_UNSUPPORTED = 5,
    KERF_E_LIMIT = 6,
    KERF_E_NETWORK = 7,
    KERF_E_DEVICE = 8,
    KERF_E_CANCELLED = 9,
    KERF_E_CONTEXT = 10,
    KERF_E_NUMERIC = 11,
    KERF_E_TEMPLATE = 12,
    KERF_E_BUSY = 13,
} kerf_status;
typedef struct {
    kerf_status status;
    char message[508];
} kerf_error;
typedef enum { KERF_LOG_DEBUG = 0, KERF_LOG_INFO = 1, KERF_LOG_WARNING = 2 } kerf_log_level;
typedef void (*kerf_log_fn)(void *user, kerf_log_level level, const char *message);
typedef bool (*kerf_progress_fn)(void *user, const char *task, uint64_t done, uint64_t total);
#endif
