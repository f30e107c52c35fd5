/* Ollama's GET /api/tags, /api/ps and /api/version, and POST /api/show. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "server/api/ollama/ollama.h"

/* Clients turn features on by this number, so it is that of the Ollama whose API kerf follows. */
#define OLLAMA_VERSION "0.12.11"

enum { CENTURY_DAYS = 36525 };

static void write_details(kerf_buffer *out, const srv_model *model) {
    const srv_summary *summary = &model->summary;
    const double count = (double)summary->parameter_count;
    const char *ending = strrchr(model->path, '.');
    char size[32] = "", type[sizeof summary->weight_type];
    if (count > 0) snprintf(size, sizeof size, "%.1f%c", count / (count < 1e9 ? 1e6 : 1e9), count < 1e9 ? 'M' : 'B');
    for (size_t i = 0; i < sizeof type; i++) type[i] = (char)toupper((unsigned char)summary->weight_type[i]);
    srv_json(out, "'details':{'parent_model':'','format':'%s','family':'%s','families':[",
             ending && strcasecmp(ending, ".gguf") == 0 ? "gguf" : "safetensors", summary->architecture);
    if (*summary->architecture) srv_json_string(out, summary->architecture);
    srv_json(out, "],'parameter_size':'%s','quantization_level':'%s'}", size, type);
}

/* `model_digest` would mean reading every model's weights, so this one is of the files' place and time. */
static void write_digest(kerf_buffer *out, const srv_model *model) {
    uint64_t hash = (uint64_t)model->modified;
    for (const char *at = model->path; *at; at++) hash = kerf_mix64(hash ^ (unsigned char)*at);
    kerf_buffer_printf(out, "\"digest\":\"%016llx\",", (unsigned long long)hash);
}

/* Leaves the object open. Clients look a model up by a name that has a tag. */
static void open_model(kerf_buffer *out, const srv_model *model) {
    const char *tag = strchr(model->name, ':') ? "" : ":latest";
    srv_json_comma(out);
    srv_json(out, "{'name':'%s%s','model':'%s%s',", model->name, tag, model->name, tag);
    write_digest(out, model);
    write_details(out, model);
}

static void write_tags(kerf_buffer *out, srv_job *job) {
    srv_models *models = &job->server->models;
    srv_json(out, "{'models':[");
    srv_models_lock(models, &job->problem);
    SRV_EACH_MODEL(model, models) {
        if (!model->is_listed) continue;
        open_model(out, model);
        srv_json(out, ",'size':%llu,'modified_at':", (unsigned long long)model->file_bytes);
        srv_write_date(out, model->modified);
        kerf_buffer_puts(out, "}");
    }
    srv_models_unlock(models);
    kerf_buffer_puts(out, "]}");
}

static int64_t seconds_left(const srv_models *models, const srv_model *model) {
    const uint64_t now = kerf_now_ns(), most = CENTURY_DAYS * UINT64_C(86400);
    const uint64_t left = model->holders ? model->keep_ns : model->expires_ns - KERF_MIN(now, model->expires_ns);
    return (int64_t)(models->is_fixed ? most : KERF_MIN(left / 1000000000, most));
}

static void write_loaded(kerf_buffer *out, srv_job *job) {
    srv_models *models = &job->server->models;
    srv_json(out, "{'models':[");
    srv_models_lock(models, NULL);
    SRV_EACH_MODEL(model, models) {
        if (!model->engine) continue;
        const kerf_engine_info *info = kerf_engine_describe(model->engine);
        unsigned long long bytes = 0, on_gpus = 0;
        for (size_t i = 0; i < info->share_count; i++) {
            const kerf_share *share = info->shares[i];
            const uint64_t own = share->weight_bytes + share->scratch_bytes + share->kv_bytes;
            bytes += own, on_gpus += share->device->backend == KERF_BACKEND_CPU ? 0 : own;
        }
        open_model(out, model);
        srv_json(out, ",'size':%llu,'size_vram':%llu,'context_length':%u,'expires_at':", bytes, on_gpus, info->context);
        srv_write_date(out, time(NULL) + seconds_left(models, model));
        kerf_buffer_puts(out, "}");
    }
    srv_models_unlock(models);
    kerf_buffer_puts(out, "]}");
}

/* Older clients send `name`. */
static void read_show(srv_job *job) {
    const srv_field *body = &job->body;
    const char *name = srv_name(srv_member(body, "model"), ""), *older = srv_name(srv_member(body, "name"), "");
    srv_accept(body, (const char *[]){"verbose", NULL});
    job->api_state = srv_models_find(&job->server->models, *name ? name : older, true, &job->problem);
}

static void find_summary(srv_job *job) {
    srv_models_summarize(&job->server->models, job->api_state, job->client_waits, job, &job->problem);
}

static void write_parameters(kerf_buffer *out, const kerf_sampling *sampling) {
    kerf_buffer_printf(out,
                       "\"parameters\":\"temperature %g\\ntop_k %d\\ntop_p %g\\nmin_p %g\\nrepeat_penalty %g\\n"
                       "presence_penalty %g\\nfrequency_penalty %g\",",
                       sampling->temperature, (int)sampling->top_k, sampling->top_p, sampling->min_p,
                       sampling->repetition_penalty, sampling->presence_penalty, sampling->frequency_penalty);
}

static void write_capabilities(kerf_buffer *out, const srv_summary *summary) {
    const bool generates = summary->task == KERF_TASK_GENERATE;
    srv_json(out, "'capabilities':['%s'",
             generates                          ? "completion"
             : summary->task == KERF_TASK_EMBED ? "embedding"
                                                : "rerank");
    if (generates && summary->has_chat_template) srv_json(out, ",'tools'");
    if (generates && summary->has_reasoning) srv_json(out, ",'thinking'");
    if (generates && summary->takes_images) srv_json(out, ",'vision'");
    kerf_buffer_puts(out, "]");
}

static void write_show(kerf_buffer *out, srv_job *job) {
    const srv_model *model = job->api_state;
    const srv_summary *summary = &model->summary;
    const char *family = summary->architecture;
    srv_models_lock(&job->server->models, NULL);
    srv_json(out, "{'modelfile':'','template':'',");
    write_parameters(out, &summary->sampling);
    write_details(out, model);
    srv_json(out, ",'model_info':{'general.architecture':'%s','general.parameter_count':%llu,", family,
             (unsigned long long)summary->parameter_count);
    if (summary->dimensions) srv_json(out, "'%s.embedding_length':%u,", family, summary->dimensions);
    srv_json(out, "'%s.context_length':%u,'%s.block_count':%u,'%s.vocab_size':%u},", family, summary->context, family,
             summary->layers, family, summary->vocabulary);
    write_capabilities(out, summary);
    srv_json(out, ",'modified_at':");
    srv_write_date(out, model->modified);
    srv_models_unlock(&job->server->models);
    kerf_buffer_puts(out, "}");
}

static void write_version(kerf_buffer *out, srv_job *job) {
    (void)job;
    srv_json(out, "{'version':'" OLLAMA_VERSION "','kerf_version':'%s'}", kerf_version());
}

const srv_api srv_ollama_tags_api = {.whole = write_tags};
const srv_api srv_ollama_ps_api = {.whole = write_loaded};
const srv_api srv_ollama_show_api = {
    .read = read_show, .needs_model = srv_never, .run = find_summary, .whole = write_show};
const srv_api srv_ollama_version_api = {.whole = write_version};
