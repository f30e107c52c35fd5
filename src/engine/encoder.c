#include "engine/encoder.h"

#include <math.h>
#include <stdlib.h>

#include "base/os/clock.h"
#include "base/os/host.h"
#include "base/turns.h"

enum { SHORT_TEXT = 16 }; /* tokens */

struct kerf_encoder {
    kerf_executor *executor;
    const kerf_task_settings *task;
    uint32_t chunk; /* inputs share a step up to this many rows */
    uint32_t width, threads;

    pthread_mutex_t lock; /* guards the counters */
    kerf_engine_stats stats;

    kerf_turns turns; /* the rest and the executor are the caller's whose turn it is */
    kerf_span *spans;
    uint8_t *rows; /* of one epilogue, kerf_wire_stride apart */
};

static kerf_status measure_head(kerf_encoder *self, const char *name, kerf_error *err) {
    const kerf_graph *graph = &self->executor->graph;
    const kerf_task_settings *task = self->task;
    const bool reads_logits = task->head.kind == KERF_HEAD_LOGITS;
    self->width = reads_logits ? 1 : graph->nodes[kerf_graph_output(graph, KERF_EPILOGUE, KERF_IO_HIDDEN)].width;
    if (reads_logits && (uint32_t)KERF_MAX(task->true_id, task->false_id) >= graph->vocabulary)
        return kerf_fail(err, KERF_E_FORMAT, "%s: a token of its LogitScore is outside the vocabulary", name);
    if (task->task == KERF_TASK_EMBED || self->width == 1) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "%s gives %u scores for a document, and a reranker gives one", name,
                     self->width);
}

/* One step holds a whole input, which bounds the context. A server gives all its models one context, so one that is
   longer than the model's is no error. */
static kerf_status set_limits(kerf_encoder *self, kerf_error *err) {
    kerf_executor *executor = self->executor;
    kerf_engine_options *options = &executor->options;
    const uint32_t wanted = options->context      ? options->context
                            : self->task->context ? self->task->context
                                                  : UINT32_MAX;
    options->context = KERF_MIN(wanted, KERF_MIN(executor->graph.max_context, KERF_CHUNK_LIMIT));
    self->chunk = options->chunk;
    options->chunk = KERF_MAX(options->chunk, options->context);
    /* A GPU stands idle after each epilogue, so one should serve a whole step of short texts. */
    if (self->task->head.kind != KERF_HEAD_LOGITS)
        executor->logit_rows =
            KERF_MIN(KERF_MAX(self->chunk / SHORT_TEXT, KERF_LOGIT_ROWS), KERF_WIDENING_LIMIT * KERF_LOGIT_ROWS);
    /* Only beside a GPU's steps does tokenizing take a noticeable time. */
    self->threads = executor->head->device->pool ? 1 : options->threads ? options->threads : kerf_host_threads();
    executor->modes = 1 << KERF_MODE_PREFILL;
    self->spans = calloc(self->chunk, sizeof *self->spans);
    self->rows = calloc(executor->logit_rows, kerf_wire_stride(self->width));
    return self->spans && self->rows ? KERF_OK : kerf_fail_memory(err);
}

kerf_status kerf_encoder_open(kerf_encoder **out, kerf_executor **executor, const kerf_model *model,
                              const kerf_engine_options *options, kerf_executor_setup setup, kerf_error *err) {
    if (model->task.error.status != KERF_OK) return kerf_fail_again(err, &model->task.error);
    if (options->cluster || options->ranks)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s cannot be spread over ranks", model->info.name);
    kerf_encoder *self = *out = calloc(1, sizeof *self);
    if (!self) return kerf_fail_memory(err);
    pthread_mutex_init(&self->lock, NULL);
    kerf_turns_init(&self->turns);
    self->task = &model->task;
    setup.head = &model->task.head;
    KERF_TRY(kerf_executor_open(executor, model->checkpoint, options, setup, err));
    self->executor = *executor;
    KERF_TRY(measure_head(self, model->info.name, err));
    return set_limits(self, err);
}

void kerf_encoder_free(kerf_encoder *encoder) {
    if (!encoder) return;
    pthread_mutex_destroy(&encoder->lock);
    kerf_turns_destroy(&encoder->turns);
    free(encoder->spans);
    free(encoder->rows);
    free(encoder);
}

uint32_t kerf_encoder_width(const kerf_encoder *encoder) { return encoder->width; }

uint32_t kerf_encoder_threads(const kerf_encoder *encoder) { return encoder->threads; }

uint32_t kerf_encoder_dimensions(const kerf_encoder *encoder) {
    return encoder->task->dimensions ? KERF_MIN(encoder->task->dimensions, encoder->width) : encoder->width;
}

/* Inputs that share a step, and where their results go. */
typedef struct {
    const kerf_encoded_input *items;
    uint32_t count, rows;
    float *out;
    uint32_t width;
} batch;

static kerf_status read_results(float *out, kerf_encoder *self, uint32_t count, uint32_t width, kerf_error *err) {
    const kerf_task_settings *task = self->task;
    if (task->head.kind == KERF_HEAD_LOGITS) {
        for (uint32_t i = 0; i < count; i++) {
            const float *logits = kerf_executor_logits(self->executor, i);
            out[i] = logits[task->true_id] - (task->false_id < 0 ? 0 : logits[task->false_id]);
        }
        return KERF_OK;
    }
    KERF_TRY(kerf_executor_fetch(self->executor, KERF_EPILOGUE, count, self->rows, err));
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * width, self->rows + i * kerf_wire_stride(self->width), width * sizeof *out);
    return KERF_OK;
}

static kerf_status run_batch(kerf_encoder *self, const kerf_encoded_inputs *inputs, const batch *b, kerf_error *err) {
    const size_t start = b->items->start;
    for (uint32_t i = 0; i < b->count; i++) self->spans[i] = (kerf_span){.rows = b->items[i].count};
    const kerf_step body = {.rows = b->rows,
                            .tokens = inputs->ids.ids + start,
                            .types = (const uint8_t *)inputs->types.data + start,
                            .spans = self->spans,
                            .span_count = b->count};
    KERF_TRY(kerf_executor_run(self->executor, KERF_BODY, KERF_MODE_PREFILL, body, err));
    const uint32_t most = KERF_MIN(self->executor->logit_rows, self->chunk);
    for (uint32_t done = 0; done < b->count; done += most) {
        uint32_t firsts[KERF_LOGIT_ROW_LIMIT], counts[KERF_LOGIT_ROW_LIMIT];
        const kerf_step head = {.rows = KERF_MIN(most, b->count - done), .gather = firsts, .pooled = counts};
        for (uint32_t i = 0; i < head.rows; i++) {
            const kerf_encoded_input *item = &b->items[done + i];
            firsts[i] = (uint32_t)(item->start - start) + item->skipped;
            counts[i] = item->count - item->skipped;
        }
        KERF_TRY(kerf_executor_run(self->executor, KERF_EPILOGUE, KERF_MODE_PREFILL, head, err));
        KERF_TRY(read_results(b->out + (size_t)done * b->width, self, head.rows, b->width, err));
    }
    return KERF_OK;
}

/* Turns go in order of arrival, so that a query waits for one step of a long call, and not for all of it. */
static kerf_status run_in_turn(kerf_encoder *self, const kerf_encoded_inputs *inputs, const batch *b, kerf_error *err) {
    kerf_turns_await(&self->turns);
    const uint64_t start = kerf_now_ns();
    const kerf_status status = run_batch(self, inputs, b, err);
    pthread_mutex_lock(&self->lock);
    self->stats.steps++;
    self->stats.rows += b->rows;
    self->stats.prompt_tokens += b->rows;
    self->stats.step_ns += kerf_now_ns() - start;
    kerf_executor_count_issued(&self->stats, self->executor);
    pthread_mutex_unlock(&self->lock);
    kerf_turns_pass(&self->turns);
    return status;
}

static kerf_status run_all(float *out, kerf_encoder *self, const kerf_encoded_inputs *inputs, uint32_t width,
                           const kerf_observer *observer, kerf_error *err) {
    for (size_t done = 0; done < inputs->count;) {
        batch b = {inputs->items + done, 1, inputs->items[done].count, out + done * width, width};
        while (done + b.count < inputs->count && b.rows + b.items[b.count].count <= self->chunk)
            b.rows += b.items[b.count++].count;
        KERF_TRY(run_in_turn(self, inputs, &b, err));
        for (size_t i = 0; i < (size_t)b.count * width; i++)
            if (!isfinite(b.out[i]))
                return kerf_fail(err, KERF_E_NUMERIC, "input %zu: the model gave a value that is not finite",
                                 done + i / width);
        done += b.count;
        KERF_TRY(kerf_progress(observer, "encoding", b.items->start + b.rows, inputs->ids.count, err));
    }
    return KERF_OK;
}

kerf_status kerf_encoder_run(float *out, kerf_encoder *encoder, const kerf_encoded_inputs *inputs, uint32_t width,
                             const kerf_observer *observer, kerf_error *err) {
    kerf_engine_stats *stats = &encoder->stats;
    pthread_mutex_lock(&encoder->lock);
    stats->submitted++, stats->running++;
    stats->most_running = KERF_MAX(stats->most_running, stats->running);
    pthread_mutex_unlock(&encoder->lock);
    const kerf_status status = run_all(out, encoder, inputs, width, observer, err);
    pthread_mutex_lock(&encoder->lock);
    stats->running--;
    ++*(status == KERF_OK ? &stats->finished : status == KERF_E_CANCELLED ? &stats->cancelled : &stats->failed);
    pthread_mutex_unlock(&encoder->lock);
    return status;
}

kerf_engine_stats kerf_encoder_stats(kerf_encoder *encoder) {
    pthread_mutex_lock(&encoder->lock);
    const kerf_engine_stats stats = encoder->stats;
    pthread_mutex_unlock(&encoder->lock);
    return stats;
}
