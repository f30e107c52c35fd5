/* The inside of an engine. Change an engine's fields only while it has no requests. */
#ifndef KERF_ENGINE_ENGINE_H
#define KERF_ENGINE_ENGINE_H

#include "base/options.h"
#include "engine/shard.h"
#include "kerf/kerf.h"
#include "model/model.h"

/* The most rows whose logits exist at once. */
enum { KERF_LOGIT_ROWS = 32 };

typedef enum { KERF_DRAFT_NONE, KERF_DRAFT_NGRAM, KERF_DRAFT_MODEL, KERF_DRAFT_MTP } kerf_draft_kind;

typedef struct kerf_mtp kerf_mtp;

/* For checks: replaces the source's drafts. It writes at most `most` tokens to follow the request's, and counts them.
 */
typedef struct {
    uint32_t (*write)(void *user, const kerf_request *request, int32_t *out, uint32_t most);
    void *user;
} kerf_draft_script;

typedef struct {
    kerf_draft_kind kind; /* plan again after a change */
    uint32_t length;      /* 0 adapts */
    kerf_model *model;    /* owned, like its engine; both are NULL unless a model drafts */
    kerf_engine *drafter;
    kerf_mtp *mtp;            /* NULL unless the model's own head drafts */
    kerf_draft_script script; /* off while `write` is NULL */
} kerf_drafts;

typedef struct kerf_scheduler kerf_scheduler;
typedef struct kerf_ranks kerf_ranks;

struct kerf_engine {
    kerf_engine_info info; /* the scheduler reads `chunk` here, which may be set to anything up to its first value */
    const kerf_model *model;
    kerf_engine_options options; /* with defaults filled in, and without its pointers */
    kerf_arena arena;
    kerf_graph graph; /* the whole model, not lowered */
    uint8_t *owners;  /* the shard of each of its nodes */
    kerf_shard *shards;
    kerf_shard *head; /* the one with the epilogue */
    uint32_t shard_count;
    kerf_ranks *ranks;                       /* NULL unless the shards are in several processes */
    kerf_link *link;                         /* NULL until a plan with transfers is compiled */
    const kerf_program *last_program;        /* that the head ran */
    uint64_t *group_ns;                      /* room for any plan's */
    kerf_policy policy;                      /* of the plans */
    uint32_t cache_pages[KERF_CACHE_GROUPS]; /* how far the prefix cache may fill each pool */
    kerf_scheduler *scheduler;               /* NULL if the engine only plans */
    kerf_tracer tracer;                      /* off while `ran` is NULL */
    kerf_drafts drafts;
    bool may_use_cpu; /* the options let what does not fit a GPU go to the CPU */
    bool is_drafter;  /* it only drafts for another engine */
    char system_fingerprint[24];
};

/* The bytes of weights that a step reads: every matrix but the experts that no row is likely to choose, and a row of
   each table for each of its rows. */
uint64_t kerf_engine_touched_bytes(const kerf_engine *engine, uint32_t rows);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define KERF_EACH_SHARD(shard, engine) \
    for (kerf_shard *shard = (engine)->shards; shard != (engine)->shards + (engine)->shard_count; shard++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Builds and compiles every plan with its shard's picker, fits the KV pages to the memory that is left, and updates
   `info`. The first call loads the weights. The engine must have no requests; its prefix cache and counters start
   afresh. If planning fails the old plans stay, and after any later failure the engine takes no requests until a call
   succeeds. */
kerf_status kerf_engine_replan(kerf_engine *engine, kerf_policy policy, const kerf_observer *observer, kerf_error *err);

/* One warning, if any of the user's rules is in no plan. */
void kerf_engine_warn_of_idle_rules(const kerf_engine *engine, const kerf_observer *observer);

/* Like kerf_engine_open, with estimated picks: it reads no store or bundle. */
kerf_status kerf_engine_open_untuned(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                     kerf_error *err);

/* An engine with the plans of a draft model. */
kerf_status kerf_engine_open_drafter(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                     bool reads_timings, kerf_error *err);

/* Opens the shards, and gives each its graph and its rules. The engine's graph must be built. */
kerf_status kerf_engine_place(kerf_engine *engine, const kerf_engine_options *options, const kerf_observer *observer,
                              kerf_error *err);

/* The second half of that, once the shards have their devices and `owners` is filled. */
kerf_status kerf_engine_divide(kerf_engine *engine, const char *rules_path, kerf_error *err);

/* Gives each shard its picker, and takes the tuned thread counts and the head's peaks. */
kerf_status kerf_engine_load_picks(kerf_engine *engine, const kerf_engine_options *options, bool reads_timings,
                                   const kerf_observer *observer, kerf_error *err);

/* Gives the device the profile's thread count for the shard's graph, if it has one and the options gave none. */
kerf_status kerf_engine_take_threads(bool *taken, const kerf_engine *engine, kerf_shard *shard,
                                     const kerf_profile *profile, kerf_error *err);

/* Of a step in this mode, in an engine that makes such steps. */
uint32_t kerf_engine_most_rows(const kerf_engine *engine, kerf_mode mode);

/* Runs one section of a step on all shards, and tells the tracer. */
kerf_status kerf_engine_run(kerf_engine *engine, kerf_section section, kerf_mode mode, kerf_step step, kerf_error *err);

/* The same on the shards of this process alone. */
kerf_status kerf_engine_run_here(kerf_engine *engine, kerf_section section, kerf_mode mode, kerf_step step,
                                 kerf_error *err);

/* One row of the epilogue that ran last, valid until the next call of either. */
const float *kerf_engine_logits(kerf_engine *engine, uint32_t row);

/* Moves the devices' counts of launches and copies into `stats`. */
void kerf_engine_count_issued(kerf_engine_stats *stats, kerf_engine *engine);

/* Of one page of a cache group, on all shards together. */
uint64_t kerf_engine_page_bytes(const kerf_engine *engine, uint32_t group);

/* Sets the sizes in `info` and the shards' workspaces for their plans. Unless it only plans, all must fit. */
kerf_status kerf_engine_fit(kerf_engine *engine, kerf_error *err);

/* Sets `system_fingerprint` and `reproducible` for the engine's plans. */
kerf_status kerf_engine_fingerprint(kerf_engine *engine, kerf_error *err);

/* In pages: see kv/saved_states.h. */
uint32_t kerf_engine_save_stride(const kerf_engine *engine);

/* The most pages that a sequence of `tokens` holds at once in a cache group. */
uint32_t kerf_engine_sequence_pages(const kerf_engine *engine, uint32_t group, uint32_t tokens);

#endif
