/* A model's vision tower, on an executor of its own beside the model's. It is loaded when it is first run. One thread
   at a time uses it, as it does the model's executor; `graph`, `most_patches` and `refusal` never change. */
#ifndef KERF_VISION_VISION_H
#define KERF_VISION_VISION_H

#include "executor/executor.h"
#include "model/model.h"
#include "vision/kept.h"
#include "vision/patches.h"

typedef struct {
    kerf_error refusal;    /* why it takes no images, if it takes none; the rest is then unset */
    kerf_graph graph;      /* of the model's own files */
    uint32_t most_patches; /* of a view */

    kerf_arena arena;
    kerf_executor *model;
    kerf_engine_options options;
    const kerf_checkpoint *files; /* NULL if the weights cannot be read again */
    kerf_reservation reservation; /* keeps memory for it until it is loaded; it has no bytes if none is kept */
    uint64_t encoded_patches;

    /* While it is loaded. */
    kerf_executor *executor;
    kerf_arena loaded;
    kerf_patch_tables tables;
    float *staging; /* any input or output of one step */
    size_t staging_bytes;
    kerf_span *spans;
    uint32_t *zeros;
    kerf_kept_views kept;
    kerf_thread_pool *pool; /* for the host's work, if its device has none */
} kerf_vision;

/* Before the model's executor is first prepared, and after its adapters are planned for. `*out` is set even on failure,
   and the caller frees it before that executor. A model that takes no images is no failure, unless the options ask for
   its tower. */
kerf_status kerf_vision_open(kerf_vision **out, kerf_executor *executor, const kerf_model *model,
                             const kerf_engine_options *options, kerf_error *err);
void kerf_vision_free(kerf_vision *vision);

/* Fails with the reason if the engine takes no images. Any thread may call it. */
kerf_status kerf_vision_check(const kerf_vision *vision, kerf_error *err);

/* Gives up the memory that is kept for it. False if there was none. */
bool kerf_vision_give_way(kerf_vision *vision);

/* Frees its weights and scratch until it next runs. */
void kerf_vision_unload(kerf_vision *vision);

/* Its weights are from now on those in `files`, which must outlast their use; or are lost, if that is NULL. */
void kerf_vision_replace(kerf_vision *vision, const kerf_checkpoint *files);

/* Calls `run` for each row below `count`, in kerf's float mode, on several threads if that pays. */
typedef void kerf_row_work(const void *argument, uint32_t row);
void kerf_vision_each_row(const kerf_vision *vision, kerf_row_work *run, const void *argument, uint32_t count);

/* Writes each job's `rows`. The bits do not depend on which jobs share a call. */
kerf_status kerf_vision_run(kerf_vision *vision, const kerf_view_job *jobs, size_t count, kerf_error *err);

#endif
