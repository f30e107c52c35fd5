#include "server/api/api.h"

/* In seconds. The last bucket has no bound. */
static const double bounds[SRV_BUCKET_COUNT - 1] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                                    1,     2.5,    5,     10,   25,    50,   100, 250};

void srv_observe(srv_histogram *histogram, uint64_t ns) {
    size_t bucket = 0;
    while (bucket < KERF_COUNT(bounds) && (double)ns * 1e-9 > bounds[bucket]) bucket++;
    histogram->buckets[bucket]++;
    histogram->sum_ns += ns;
}

static void write_header(kerf_buffer *out, const char *name, const char *type, const char *help) {
    kerf_buffer_printf(out, "# HELP kerf_%s %s\n# TYPE kerf_%s %s\n", name, help, name, type);
}

static void write_histogram(kerf_buffer *out, const char *name, const char *help, const srv_histogram *histogram) {
    write_header(out, name, "histogram", help);
    unsigned long long count = 0;
    for (size_t i = 0; i < KERF_COUNT(bounds); i++)
        kerf_buffer_printf(out, "kerf_%s_bucket{le=\"%g\"} %llu\n", name, bounds[i], count += histogram->buckets[i]);
    count += histogram->buckets[KERF_COUNT(bounds)];
    kerf_buffer_printf(out, "kerf_%s_bucket{le=\"+Inf\"} %llu\nkerf_%s_sum %.9f\nkerf_%s_count %llu\n", name, count,
                       name, (double)histogram->sum_ns * 1e-9, name, count);
}

typedef struct {
    const char *name, *type, *help;
    double value;
} engine_metric;

/* Returns false past the last. With no engine, the values are 0. */
static bool read_metric(engine_metric *out, kerf_engine *engine, size_t index) {
    kerf_engine_stats stats = {.size = sizeof stats};
    if (engine) kerf_engine_read_stats(&stats, engine);
    const engine_metric rows[] = {
        {"requests_running", "gauge", "Sequences in the batch.", stats.running},
        {"requests_waiting", "gauge", "Sequences in the queue.", stats.waiting},
        {"kv_used_bytes", "gauge", "KV pages that running sequences hold.", stats.kv_used_bytes},
        {"kv_cached_bytes", "gauge", "KV pages that only the prefix cache holds.", stats.kv_cached_bytes},
        {"kv_pool_bytes", "gauge", "All KV pages.", engine ? kerf_engine_describe(engine)->kv_pool_bytes : 0},
        {"requests_submitted_total", "counter", "Sequences that joined the queue.", stats.submitted},
        {"requests_refused_total", "counter", "Sequences that found the queue full.", stats.refused},
        {"requests_finished_total", "counter", "Sequences that ran to their end.", stats.finished},
        {"requests_cancelled_total", "counter", "Sequences whose client left.", stats.cancelled},
        {"requests_failed_total", "counter", "Sequences that ended in an error.", stats.failed},
        {"prompt_tokens_total", "counter", "Tokens of prompts.", stats.prompt_tokens},
        {"cached_tokens_total", "counter", "Tokens of prompts that the prefix cache had.", stats.cached_tokens},
        {"generated_tokens_total", "counter", "Tokens of replies.", stats.generated_tokens},
        {"drafted_tokens_total", "counter", "Draft tokens that were verified.", stats.drafted_tokens},
        {"accepted_tokens_total", "counter", "Draft tokens that were right.", stats.accepted_tokens},
        {"preemptions_total", "counter", "Times that a sequence gave up its KV pages.", stats.preemptions},
        {"evictions_total", "counter", "Pages that left the prefix cache.", stats.evictions},
        {"steps_total", "counter", "Steps of the engine.", stats.steps},
        {"step_rows_total", "counter", "Rows of those steps.", stats.rows},
        {"step_seconds_total", "counter", "Time in those steps.", (double)stats.step_ns * 1e-9},
        {"launches_total", "counter", "Kernel launches.", stats.launches},
    };
    if (index < KERF_COUNT(rows)) *out = rows[index];
    return index < KERF_COUNT(rows);
}

/* Only a server that may have several models labels their samples. */
static void write_sample(kerf_buffer *out, const srv_models *models, const srv_model *model, const char *name,
                         double value) {
    kerf_buffer_printf(out, "kerf_%s", name);
    if (!models->is_fixed) srv_json(out, "{model='%s'}", model->name);
    kerf_buffer_printf(out, " %.15g\n", value);
}

static void write_engines(kerf_buffer *out, const srv_models *models) {
    engine_metric metric;
    for (size_t i = 0; read_metric(&metric, NULL, i); i++) {
        write_header(out, metric.name, metric.type, metric.help);
        SRV_EACH_MODEL(model, models)
        if (model->engine && read_metric(&metric, model->engine, i))
            write_sample(out, models, model, metric.name, metric.value);
    }
    write_header(out, "model_loaded", "gauge", "Whether the model is loaded.");
    SRV_EACH_MODEL(model, models) write_sample(out, models, model, "model_loaded", model->engine != NULL);
    write_header(out, "model_loads_total", "counter", "Times that the model was loaded.");
    SRV_EACH_MODEL(model, models) write_sample(out, models, model, "model_loads_total", (double)model->loads);
}

static void write_pick(kerf_buffer *out, const char *model, const kerf_pick_count *count, const char *basis,
                       unsigned long long launches) {
    if (!launches) return;
    srv_json(out, "kerf_picks{op='%s',kernel='%s',backend='%s',device='%u',basis='%s'", count->op, count->kernel,
             kerf_backend_name(count->pick.backend), count->pick.device_index, basis);
    if (model) srv_json(out, ",model='%s'", model);
    srv_json(out, "} %llu\n", launches);
}

static void write_picks(kerf_buffer *out, const srv_models *models, srv_problem *problem) {
    kerf_buffer misses = {0};
    write_header(out, "picks", "gauge", "Launches in the plans, by kernel and by what the pick rests on.");
    SRV_EACH_MODEL(model, models) {
        kerf_telemetry *telemetry;
        kerf_error err;
        if (!model->engine || !srv_check(problem, kerf_read_telemetry(&telemetry, model->engine, &err), &err)) continue;
        const char *label = models->is_fixed ? NULL : model->name;
        for (size_t i = 0; i < telemetry->kernel_count; i++) {
            const kerf_pick_count *count = telemetry->kernels[i];
            write_pick(out, label, count, "exact", count->exact);
            write_pick(out, label, count, "nearest", count->nearest);
            write_pick(out, label, count, "estimate", count->misses);
        }
        write_sample(&misses, models, model, "pick_misses", (double)telemetry->misses);
        kerf_telemetry_free(telemetry);
    }
    write_header(out, "pick_misses", "gauge", "Launches in the plans that no timing covers.");
    kerf_buffer_puts(out, srv_string(&misses));
    out->failed |= misses.failed;
    kerf_buffer_free(&misses);
}

static void write_metrics(kerf_buffer *out, srv_job *job) {
    const srv_metrics *metrics = &job->server->metrics;
    srv_models *models = &job->server->models;
    srv_models_lock(models, NULL);
    write_engines(out, models);
    write_picks(out, models, &job->problem);
    srv_models_unlock(models);
    write_header(out, "http_requests_open", "gauge", "HTTP requests being read or answered.");
    srv_json(out, "kerf_http_requests_open %u\n", job->server->open_requests);
    write_header(out, "http_responses_total", "counter", "HTTP requests, by how they ended.");
    for (unsigned status = 0; status < SRV_STATUS_LIMIT; status++) {
        const unsigned long long count = metrics->responses[status];
        if (count) srv_json(out, "kerf_http_responses_total{status='%u'} %llu\n", status, count);
    }
    write_histogram(out, "queue_seconds", "From a sequence's arrival to its first step.", &metrics->queue);
    write_histogram(out, "time_to_first_token_seconds", "From a request's arrival to each first token.",
                    &metrics->first_token);
    write_histogram(out, "time_between_tokens_seconds", "Between the tokens of a reply.", &metrics->between_tokens);
    write_histogram(out, "request_seconds", "From a request's arrival to its last token.", &metrics->request);
}

const srv_api srv_metrics_api = {.whole = write_metrics, .content_type = "text/plain; version=0.0.4; charset=utf-8"};
