/* The public calls that embed and rerank. */
#include <math.h>
#include <stdlib.h>

#include "base/exact_math.h"
#include "engine/engine.h"

typedef struct {
    kerf_engine *engine;
    kerf_embed_options options;
    kerf_encoded_inputs inputs;
} call;

static kerf_status begin(call *c, kerf_task task, const kerf_embed_options *given, kerf_error *err) {
    KERF_TRY(kerf_options_copy(&c->options, sizeof c->options, given, "kerf_embed_options", err));
    KERF_TRY(kerf_flags_check(c->options.flags, KERF_EMBED_NORMALIZE, "kerf_embed_options.flags", err));
    KERF_TRY(kerf_model_need_task(c->engine->model, task, err));
    if (!(c->engine->executor->options.flags & KERF_ENGINE_PLAN_ONLY)) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "this engine has plans, but cannot run them");
}

static kerf_status run(float *out, call *c, const kerf_input *query, const kerf_input *inputs, size_t count,
                       uint32_t width, kerf_error *err) {
    const kerf_executor *executor = c->engine->executor;
    const uint32_t context = c->options.context ? KERF_MIN(c->options.context, executor->context) : executor->context;
    const kerf_input_settings how = {c->engine->model,           &c->options, context,
                                     executor->graph.vocabulary, query,       kerf_encoder_threads(c->engine->encoder)};
    KERF_TRY(kerf_inputs_encode(&c->inputs, &how, inputs, count, err));
    const kerf_observer observer = {.progress = c->options.progress, .user = c->options.user};
    return kerf_encoder_run(out, c->engine->encoder, &c->inputs, width, &observer, err);
}

/* One allocation holds a result's struct and its arrays. */
static void *new_result(size_t head_size, size_t count, size_t item_size) {
    return count < (SIZE_MAX - head_size) / item_size ? calloc(1, head_size + count * item_size) : NULL;
}

/* In double, and in order, so that every machine gives the same bits. A vector of zeros stays so. */
static void normalize(float *vector, size_t size) {
    double sum = 0;
    for (size_t i = 0; i < size; i++) sum += (double)vector[i] * vector[i];
    const double length = sqrt(sum);
    for (size_t i = 0; i < size && length > 0; i++) vector[i] = (float)(vector[i] / length);
}

kerf_status kerf_embed(kerf_embeddings **out, kerf_engine *engine, const kerf_input *inputs, size_t count,
                       const kerf_embed_options *options, kerf_error *err) {
    *out = NULL;
    call c = {.engine = engine};
    KERF_TRY(begin(&c, KERF_TASK_EMBED, options, err));
    const uint32_t most = kerf_encoder_width(engine->encoder);
    const uint32_t width = c.options.dimensions ? c.options.dimensions : kerf_encoder_dimensions(engine->encoder);
    if (width > most)
        return kerf_fail(err, KERF_E_ARGUMENT, "dimensions is %u, and the model's vectors have %u", width, most);
    kerf_embeddings *result = new_result(sizeof *result, count, width * sizeof(float));
    if (!result) return kerf_fail_memory(err);
    float *values = (float *)(result + 1);
    const fenv_t mode = kerf_float_mode_enter();
    const kerf_status status = run(values, &c, NULL, inputs, count, width, err);
    if (status == KERF_OK && (engine->model->task.normalizes || c.options.flags & KERF_EMBED_NORMALIZE))
        for (size_t i = 0; i < count; i++) normalize(values + i * width, width);
    kerf_float_mode_leave(&mode);
    *result = (kerf_embeddings){count, c.inputs.ids.count, c.inputs.truncated, values, width};
    kerf_encoded_inputs_free(&c.inputs);
    if (status == KERF_OK)
        *out = result;
    else
        free(result);
    return status;
}

void kerf_embeddings_free(kerf_embeddings *embeddings) { free(embeddings); }

static int by_logit(const void *a, const void *b, void *logits) {
    const size_t left = *(const size_t *)a, right = *(const size_t *)b;
    const float *values = logits;
    if (values[left] != values[right]) return values[left] > values[right] ? -1 : 1;
    return (left > right) - (left < right);
}

kerf_status kerf_rerank(kerf_ranking **out, kerf_engine *engine, const kerf_input *query, const kerf_input *documents,
                        size_t count, const kerf_embed_options *options, kerf_error *err) {
    *out = NULL;
    call c = {.engine = engine};
    KERF_TRY(begin(&c, KERF_TASK_RERANK, options, err));
    if (!query) return kerf_fail(err, KERF_E_ARGUMENT, "the query is NULL");
    if (c.options.dimensions || c.options.flags & KERF_EMBED_NORMALIZE)
        return kerf_fail(err, KERF_E_ARGUMENT, "a score has no dimensions to keep or to normalize");
    kerf_ranking *result = new_result(sizeof *result, count, sizeof(size_t) + 2 * sizeof(float));
    if (!result) return kerf_fail_memory(err);
    size_t *order = (size_t *)(result + 1);
    float *logits = (float *)(order + count), *scores = logits + count;
    const fenv_t mode = kerf_float_mode_enter();
    const kerf_status status = run(logits, &c, query, documents, count, 1, err);
    for (size_t i = 0; i < count; i++) order[i] = i, scores[i] = (float)(1 / (1 + kerf_exp(-logits[i])));
    kerf_float_mode_leave(&mode);
    *result = (kerf_ranking){count, c.inputs.ids.count, c.inputs.truncated, logits, scores, order};
    kerf_encoded_inputs_free(&c.inputs);
    if (status != KERF_OK) return free(result), status;
    qsort_r(order, count, sizeof *order, by_logit, logits);
    *out = result;
    return KERF_OK;
}

void kerf_ranking_free(kerf_ranking *ranking) { free(ranking); }
