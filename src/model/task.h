/* What a model is for, and how an embedder or a reranker is to be run, as its files say. */
#ifndef KERF_MODEL_TASK_H
#define KERF_MODEL_TASK_H

#include "checkpoint/folder.h"
#include "checkpoint/hash.h"
#include "circuit/encoder.h"
#include "kerf/model.h"

/* A zeroed one is that of a model that generates. */
typedef struct {
    kerf_task task;
    kerf_error error; /* why the model cannot be run for that task; its status is KERF_OK if it can */
    kerf_head head;
    int32_t true_id,
        false_id; /* under KERF_HEAD_LOGITS, a score is the difference of their logits; the second may be -1 */
    bool normalizes, lowers;
    bool skips_prompt;            /* pooling leaves out its tokens */
    uint32_t context, dimensions; /* or 0 */
    const kerf_json *prompts;     /* by name */
    const char *default_prompt;   /* a name, or NULL */
    const kerf_json *modalities;  /* if it has "message", texts are given to the chat template */
    const kerf_json *variables;   /* for that template */

    bool has_files;
    kerf_hash hash; /* of all the files that were read */
    kerf_json_doc json;
    kerf_checkpoint *modules[KERF_MODULE_LIMIT];
} kerf_task_settings;

/* `out` is zeroed, and is freed even after a failure. A fault in the files is kept in `error`, since the model can
   still tokenize. */
kerf_status kerf_task_read(kerf_task_settings *out, const kerf_checkpoint *checkpoint,
                           const kerf_model_options *options, kerf_error *err);
void kerf_task_free(kerf_task_settings *settings);

/* For kerf_graph_options. */
static inline const kerf_head *kerf_task_head(const kerf_task_settings *settings) {
    return settings->task == KERF_TASK_GENERATE ? NULL : &settings->head;
}

#endif
