/* Fusion rules, as read from TOML. */
#ifndef KERF_PLAN_RULES_H
#define KERF_PLAN_RULES_H

#include "base/arena.h"
#include "base/error.h"

enum { KERF_PATTERN_LIMIT = 16 };

typedef enum {
    KERF_MODE_DECODE,
    KERF_MODE_MULTI_SEQ,
    KERF_MODE_PREFILL,
    KERF_MODE_DRAFT,
    KERF_MODE_VERIFY,
    KERF_MODE_VERIFY_BATCH,
    KERF_MODE_COUNT
} kerf_mode;

extern const char *const kerf_mode_names[KERF_MODE_COUNT];

typedef enum {
    KERF_REPEAT_NEVER,
    KERF_REPEAT_ONCE,
    KERF_REPEAT_PER_ROW,
    KERF_REPEAT_CHUNK,
    KERF_REPEAT_PER_ROW_BUT_LAST,
    KERF_REPEAT_PER_RUN,
} kerf_repeat_kind;

typedef struct {
    kerf_repeat_kind kind;
    uint32_t chunk; /* the N of chunkN */
} kerf_repeat;

typedef enum { KERF_NUMERICS_REFERENCE, KERF_NUMERICS_BIT_IDENTICAL, KERF_NUMERICS_DIFFERS } kerf_numerics;

typedef struct {
    const char *id, *file;
    uint32_t line;
    const char *const *kernels;
    uint32_t kernel_count;
    const char *emitter;
    kerf_repeat repeat, copies;
    kerf_numerics numerics;
    const char *microtest, *lever, *cite;
} kerf_rule;

typedef struct {
    const kerf_rule *items; /* by falling priority, then by id */
    size_t count;
} kerf_rules;

/* The shipped file, and a user's if `user_path` is not NULL. A user's rule replaces a shipped one with its id. */
kerf_status kerf_rules_load(kerf_rules *out, kerf_arena *arena, const char *shipped_file, const char *user_path,
                            kerf_error *err);

#endif
