/* What every part of the API shares: statuses, errors, logging and progress. */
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
    KERF_E_ARGUMENT = 1,    /* the caller's value is wrong */
    KERF_E_MEMORY = 2,      /* an allocation failed, or the model does not fit */
    KERF_E_IO = 3,          /* a file could not be read or written */
    KERF_E_FORMAT = 4,      /* a file or text is malformed */
    KERF_E_UNSUPPORTED = 5, /* well formed, but kerf does not implement it */
    KERF_E_LIMIT = 6,       /* past a stated limit of size, nesting or steps */
    KERF_E_NETWORK = 7,
    KERF_E_DEVICE = 8,
    KERF_E_CANCELLED = 9,
    KERF_E_CONTEXT = 10,  /* the prompt does not fit the context */
    KERF_E_NUMERIC = 11,  /* the model produced a value that is not finite */
    KERF_E_TEMPLATE = 12, /* the chat template refused the conversation */
    KERF_E_BUSY = 13,     /* the queue is full, or other engines hold the memory */
} kerf_status;

/* Filled by a call that fails, and left alone by one that succeeds. It may be NULL wherever it is taken. */
typedef struct {
    kerf_status status;
    char message[508];
} kerf_error;

typedef enum { KERF_LOG_DEBUG = 0, KERF_LOG_INFO = 1, KERF_LOG_WARNING = 2 } kerf_log_level;

/* Called on the thread that made the API call. `message` is one line, valid until the callback returns. */
typedef void (*kerf_log_fn)(void *user, kerf_log_level level, const char *message);

/* Called on the thread that made the API call; `total` is 0 if unknown. Returning false cancels the call. */
typedef bool (*kerf_progress_fn)(void *user, const char *task, uint64_t done, uint64_t total);

#endif
