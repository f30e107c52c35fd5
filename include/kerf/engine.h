/* A model loaded on its devices, with its plans, KV pages and queue. Any thread may use an engine at any time, between
   kerf_engine_open and kerf_engine_free. Engines share nothing but their model and a device context. */
#ifndef KERF_ENGINE_H
#define KERF_ENGINE_H

#include "kerf/device.h"
#include "kerf/model.h"

typedef struct kerf_engine kerf_engine;
typedef struct kerf_cluster kerf_cluster;
typedef struct kerf_device_context kerf_device_context;

enum { KERF_CHUNK_LIMIT = 8192, KERF_SEQUENCE_LIMIT = 1024, KERF_QUEUE_LIMIT = 1 << 20, KERF_DRAFT_LIMIT = 15 };

enum {
    KERF_ENGINE_NO_FUSION = 1 << 0, /* runs ops unfused, with the same logits; levers stay on */
    KERF_ENGINE_NO_PREFIX_CACHE = 1 << 1,
    KERF_ENGINE_PLAN_ONLY = 1 << 2,    /* plans and counts memory, even if it does not fit; takes no requests */
    KERF_ENGINE_STRICT_PICKS = 1 << 3, /* opening fails if any launch lacks a timing */
    KERF_ENGINE_UPDATES = 1 << 4,      /* takes new weights and adapters while it is open: see update.h */
    KERF_ENGINE_LOAD_TOWER = 1 << 5,   /* loads the vision tower now, and not for the first image */
};

typedef struct {
    uint32_t size;
    uint32_t flags;
    const char *device;         /* "auto" (the default), "measured", "cpu", "cuda[:N]", "vulkan[:N]", or a list */
    const char *isa;            /* the highest instruction set that CPU kernels may use; the default is the machine's */
    const char *quant;          /* a type to quantize to at load, such as "q8_0" */
    const char *kv_cache_dtype; /* "f16" (the default), "bf16", "f32", "q8_0", "fp8" or "q4_0" */
    const char *const *levers;  /* names of rules that may change the logits; the list ends with NULL */
    const char *circuit_path;   /* a user's circuit */
    const char *rules_path;     /* a user's rules */
    uint32_t threads;           /* the default is the physical cores that the process may use */
    uint32_t chunk;             /* most prompt tokens in one step; by default 512, or up to 4096 on CUDA */
    uint32_t context;           /* most tokens of a prompt and its reply; by default the longest that fits */
    uint32_t max_sequences;     /* requests that run at once; 32 by default, or more on CUDA cards */
    uint64_t max_queue;         /* requests that may wait; 256 by default, or more on CUDA cards */
    uint64_t kv_bytes;          /* for all KV and state; by default half the spare memory, or one context if more */
    kerf_log_fn log;
    kerf_progress_fn progress;
    void *user;
    const char *prefer;      /* among kernels that a lever admits: "fastest" (the default), "balanced" or "accurate" */
    const char *bundle_path; /* a bundle whose timings replace the store's */
    /* The source of drafts: "ngram", "mtp", "none" or a smaller model. By default "mtp" if it suits, else "ngram". */
    const char *draft;
    uint64_t draft_length; /* tokens of each draft, up to KERF_DRAFT_LIMIT; by default it adapts */
    /* How many of the last layers run on the GPUs, as "20", or on each, as "12,8". By default, all that fit. */
    const char *gpu_layers;
    const char *cpu_experts;   /* how many layers keep their experts on the CPU, as "8"; by default, those that must */
    uint64_t gpu_memory_bytes; /* treats each GPU as if it had no more memory than this */
    kerf_cluster *cluster;     /* spreads the model over its ranks; it must outlive the engine */
    /* Among ranks or GPUs: "layers" (the default) or "rows". Among ranks, "layers:10,6" or "rows:2,1" sets the shares.
     */
    const char *split;
    uint64_t ranks;      /* with KERF_ENGINE_PLAN_ONLY, in place of a cluster: this many hosts like this one */
    uint64_t rank_bytes; /* the memory of each such host; this device's by default */
    kerf_device_context *device_context; /* shares threads and memory with the context's other engines */
    /* "universal" has the same bits on every device, and "native" those of one kind of CUDA card. With "auto", the
       default, it is native if the whole model is on CUDA cards. */
    const char *arithmetic;
    const char *const *adapters; /* LoRA adapters that requests may choose, each NAME=PATH; the list ends with NULL */
    /* Whether prefill runs the CPU's matmuls on a GPU, copying their weights there in each step: "always", "never", or
       "auto", the default, for steps so long that it is faster. It changes no bit. */
    const char *stream_weights;
    /* How many of the CPU's experts a GPU also holds, the most used ones, as "3000". By default, "auto", they take the
       place of whole layers' experts, unless `gpu_layers` or `cpu_experts` is given. It changes no bit. */
    const char *hot_experts;
} kerf_engine_options;

/* One device's part of a model. */
typedef struct {
    const kerf_identity *device;
    const char *name; /* as written in the `device` option */
    uint32_t first_layer, layers;
    uint32_t expert_layers;                                       /* other layers whose experts it holds */
    uint32_t longest_context;                                     /* that fits this device */
    uint64_t memory_bytes, weight_bytes, scratch_bytes, kv_bytes; /* as in kerf_engine_info, which has their sums */
    double bandwidth, flops;
    const char *taken_ops; /* that it runs for other devices, which lack them, as "a, b"; or NULL */
} kerf_share;

typedef struct {
    const kerf_identity *device; /* the one that computes the logits */
    const char *circuit;
    const char *kv_cache_dtype;
    const char *system_fingerprint; /* identifies the arithmetic that decides logits and sampled tokens */
    bool reproducible;              /* false if a lever lets the bits depend on the batch or on picks */
    bool fits;                      /* false only with KERF_ENGINE_PLAN_ONLY */
    uint32_t layers, vocabulary;
    uint32_t threads, chunk, max_sequences;
    uint32_t context;
    uint32_t longest_context; /* that the model and the memory allow; 0 if the weights alone do not fit */
    uint64_t memory_bytes;    /* the devices', less what a draft model and other programs on a GPU take */
    uint64_t weight_bytes, scratch_bytes;
    uint64_t kv_bytes;                      /* for one sequence of `context` tokens */
    uint64_t kv_pool_bytes;                 /* reserved for all sequences, and touched only as it fills */
    uint64_t graph_ns, plan_ns, weights_ns; /* the time that opening took */
    double bandwidth, flops;                /* peak bytes and operations a second, from tuning; or 0 */
    uint64_t state_bytes;                   /* one sequence's recurrent state, which is part of `kv_bytes`; or 0 */
    const char *placement;                  /* the command line's flags that put each layer where it is */
    const kerf_share *const *shares;        /* in the order of their layers */
    size_t share_count;
    const char *split; /* the `split` option that repeats the ranks' shares; NULL with no ranks */
    uint32_t ranks;
    uint32_t dimensions;                       /* of an embedder's vectors; else 0 */
    uint32_t routed_layers, experts_per_token; /* as KERF_REQUEST_EXPERTS reports them; 0 if it cannot */
} kerf_engine_info;

typedef struct {
    uint32_t size;
    uint32_t running, waiting; /* requests, now */
    uint32_t most_running;
    uint64_t kv_used_bytes;    /* held by running requests */
    uint64_t kv_cached_bytes;  /* held by the prefix cache alone */
    uint64_t kv_touched_bytes; /* ever written */
    /* The remaining fields are totals since the engine opened. */
    uint64_t submitted, refused; /* refused because the queue was full */
    uint64_t finished, cancelled, failed;
    uint64_t prompt_tokens, cached_tokens, generated_tokens;
    uint64_t preemptions, evictions; /* of requests, and of cached pages */
    uint64_t steps, rows, step_ns;
    uint64_t launches, copies;
    uint64_t drafted_tokens, accepted_tokens; /* draft tokens that were verified, and those accepted */
} kerf_engine_stats;

/* The model must outlive the engine. The callbacks are used during this call alone. */
KERF_API kerf_status kerf_engine_open(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options,
                                      kerf_error *err);

/* Free the engine's requests first. */
KERF_API void kerf_engine_free(kerf_engine *engine);

/* Valid as long as the engine. */
KERF_API const kerf_engine_info *kerf_engine_describe(const kerf_engine *engine);

/* Set `out->size` first. The call does not wait for a step to end. */
KERF_API void kerf_engine_read_stats(kerf_engine_stats *out, kerf_engine *engine);

/* Empties the prefix cache. */
KERF_API void kerf_engine_clear_cache(kerf_engine *engine);

typedef struct {
    uint32_t size;
    uint32_t flags;             /* none yet */
    uint64_t host_memory_bytes; /* treats the CPU as if it had no more memory than this */
} kerf_device_context_options;

/* Makes a device context, whose engines take turns on the same CPU threads and together stay within each device's
   memory. An engine's devices, context and logits do not depend on which others are open: one that has no room beside
   them fails to open with KERF_E_BUSY, before it loads any weights. To leave room, an engine's defaults draw on only a
   quarter of the memory that its weights leave, and a `context` past the model's longest means the longest. */
KERF_API kerf_status kerf_device_context_open(kerf_device_context **out, const kerf_device_context_options *options,
                                              kerf_error *err);

/* Its engines may stay open. */
KERF_API void kerf_device_context_free(kerf_device_context *context);

#endif
