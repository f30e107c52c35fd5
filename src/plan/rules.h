/* Fusion rules, as read from TOML. */
#ifndef KERF_PLAN_RULES_H
#define KERF_PLAN_RULES_H

#include "base/arena.h"
#include "base/error.h"
#include "checkpoint/dtype.h"
#include "circuit/ops.h"

enum {
    KERF_PATTERN_LIMIT = 16,       /* items of a pattern */
    KERF_RULE_LIST_LIMIT = 64,     /* items of any other list in a rule */
    KERF_RULE_NAME_LIMIT = 64,     /* characters of a name */
    KERF_RULE_ROWS_LIMIT = 1 << 20 /* any bound of a range */
};

/* The set of types that a KV cache can have. */
enum {
    KERF_KV_TYPES = 1 << KERF_F16 | 1 << KERF_BF16 | 1 << KERF_F32 | 1 << KERF_Q8_0 | 1 << KERF_FP8 | 1 << KERF_Q4_0
};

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
    uint32_t lo, hi; /* inclusive */
} kerf_bounds;

typedef struct {
    const char *const *items;
    uint32_t count;
} kerf_names;

typedef struct {
    const double *items;
    uint32_t count;
} kerf_numbers;

/* A set has bit i for enumerator i. An empty set or list does not filter. */
typedef struct {
    kerf_op op;
    kerf_names roles, layer_kinds;
    uint32_t weight_types, input_formats, output_formats;
    kerf_numbers params[KERF_PARAM_COUNT];
    bool sibling, beside, keep, stored;
} kerf_pattern_item;

/* A run: `n` adjacent sequences with `k` rows each, in a verify_batch step. */
typedef struct {
    uint32_t k, n;
    bool contiguous, carried;
} kerf_run;

typedef enum {
    KERF_RUN_NEVER,
    KERF_RUN_ONCE,
    KERF_RUN_PER_SEQ,
    KERF_RUN_PER_ROW,
    KERF_RUN_PER_SEQ_ROW_BUT_LAST,
} kerf_run_repeat;

typedef struct {
    uint32_t kernel; /* in the rule's kernels */
    kerf_run_repeat repeat;
} kerf_run_launch;

typedef enum { KERF_EITHER, KERF_ONLY_FALSE, KERF_ONLY_TRUE } kerf_flag_filter;

typedef struct {
    kerf_bounds k, n;
    kerf_flag_filter contiguous, carried;
    const kerf_run_launch *launches;
    uint32_t launch_count;
    kerf_run_repeat copies;
} kerf_selector;

typedef struct {
    const char *id, *file;
    uint32_t line;
    bool is_shipped;
    const kerf_pattern_item *pattern;
    uint32_t pattern_count;
    const char *const *kernels;
    uint32_t kernel_count;
    const char *emitter;
    kerf_repeat repeat, copies;
    kerf_bounds rows;
    uint32_t modes;    /* a set of kerf_mode */
    uint32_t kv_types; /* a set of kerf_dtype; empty for any */
    kerf_names capabilities;
    const kerf_selector *selectors;
    uint32_t selector_count;
    kerf_numerics numerics;
    const char *microtest, *lever, *cite; /* the first two may be NULL */
    int32_t priority;
    uint64_t digest; /* of what the rule launches */
} kerf_rule;

typedef struct {
    const kerf_rule *items; /* by falling priority, then by id */
    size_t count;
} kerf_rules;

/* A backend's shipped file, with the common rules, and a user's file; either may be NULL. A user's rule replaces a
 * shipped one with its id. */
kerf_status kerf_rules_load(kerf_rules *out, kerf_arena *arena, const char *shipped_file, const char *user_path,
                            kerf_error *err);

/* Fails, listing the levers that exist, if no rule names one of `levers`. That list ends with NULL, or is NULL. */
kerf_status kerf_rules_check_levers(const kerf_rules *rules, const char *const *levers, kerf_error *err);

/* The first of the rule's selectors that fits, or NULL. */
const kerf_selector *kerf_rule_select(const kerf_rule *rule, kerf_run run);

typedef struct {
    uint32_t launches, copies;
} kerf_issued;

/* What the rule issues in a step of `rows` rows. Only a per_run rule reads the step's runs: for it this returns false
   if there are none, or if one has no selector. */
bool kerf_rule_issues(kerf_issued *out, const kerf_rule *rule, uint32_t rows, const kerf_run *runs, size_t run_count);

#endif
