#include "server/api/settings.h"

#include <math.h>
#include <stdlib.h>

enum { BIAS_LIMIT = 100 };

static const char *const sampling_keys[] = {
    "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"};

/* Other servers' ways to shape a reply. Ignoring one would silently change the answer. */
static const srv_unsupported unsupported[] = {
    {"use_beam_search", "false"},
    {"length_penalty", "1"},
    {"truncate_prompt_tokens", NULL},
    {"bad_words", "[]"},
    {"typical_p", "1"},
    {"mirostat", "0"},
    {"repeat_penalty", "1"},
    {"n_predict", NULL},
    {"moderation", NULL},
    {"chat_template", NULL},
    {0},
};

static const char *const harmless[] = {"user",
                                       "metadata",
                                       "store",
                                       "service_tier",
                                       "speed",
                                       "safety_identifier",
                                       "prompt_cache_key",
                                       "prompt_cache_retention",
                                       "prompt_cache_options",
                                       "cache_control",
                                       NULL};

void srv_read_setting(srv_job *job, srv_field field, const char *name) {
    kerf_error err;
    if (!field.value) return;
    if (!srv_is(field, KERF_JSON_INTEGER) && !srv_is(field, KERF_JSON_REAL))
        srv_refuse(field, "must be a number");
    else if (kerf_sampling_set(&job->sampling, name, kerf_json_number(field.value), &err) != KERF_OK)
        srv_refuse(field, "is out of range: %s", err.message);
}

void srv_read_sampling(srv_job *job, const srv_field *object) {
    kerf_sampling *sampling = &job->sampling;
    for (size_t i = 0; i < KERF_COUNT(sampling_keys); i++)
        srv_read_setting(job, srv_member(object, sampling_keys[i]), sampling_keys[i]);
    const srv_field seed = srv_member(object, "seed");
    const int64_t given = srv_integer(seed, INT64_MIN, INT64_MAX, -1);
    if (given == -1) return; /* which clients send to mean any */
    sampling->seed = given == INT64_MAX ? kerf_json_uint64(seed.value) : (uint64_t)given;
    sampling->given |= KERF_GIVEN_SEED;
}

static int32_t last_id(const srv_job *job) { return (int32_t)kerf_engine_describe(job->model->engine)->vocabulary - 1; }

static void read_bias(srv_job *job, srv_field bias) {
    if (!bias.value) return;
    if (!srv_is(bias, KERF_JSON_OBJECT)) {
        srv_refuse(bias, "must be an object");
        return;
    }
    KERF_JSON_EACH(member, bias.value) {
        char *end;
        const long id = strtol(member->key, &end, 10);
        if (end == member->key || *end || id < 0 || id > last_id(job))
            srv_refuse(bias, "has the key '%.40s', and ids run from 0 to %d", member->key, last_id(job));
        const srv_field field = {member->value, &bias, member->key, 0, bias.problem, NULL};
        const double amount = srv_real(field, -BIAS_LIMIT, BIAS_LIMIT, 0);
        const kerf_token_value entry = {(int32_t)id, amount == -BIAS_LIMIT ? -INFINITY : (float)amount};
        kerf_buffer_append(&job->bias, &entry, sizeof entry);
    }
}

/* A cached prefix shows in the time and in the usage, and would tell one user what another has asked. */
void srv_read_salt(srv_job *job) {
    const kerf_json *body = job->body.value;
    srv_json_string(&job->salt, srv_name(srv_member(&job->body, "cache_salt"), ""));
    if (job->server->config.shares_prefixes) return;
    const kerf_json *const users[] = {kerf_json_get(body, "user"), kerf_json_get(body, "safety_identifier"),
                                      kerf_json_pointer(body, "/metadata/user_id")};
    srv_json(&job->salt, "%zu", job->key);
    for (size_t i = 0; i < KERF_COUNT(users); i++) {
        if (!users[i]) continue;
        kerf_buffer_puts(&job->salt, ",");
        kerf_json_write(&job->salt, users[i]);
    }
}

static void read_token_lists(srv_job *job) {
    const srv_field stops = srv_member(&job->body, "stop_token_ids"),
                    allowed = srv_member(&job->body, "allowed_token_ids");
    if (stops.value) srv_read_ids(&job->stop_tokens, job, stops);
    if (allowed.value) srv_read_ids(&job->allowed_tokens, job, allowed);
    if (allowed.value && srv_length(allowed) == 0) srv_refuse(allowed, "must have at least one id");
}

void srv_read_settings(srv_job *job) {
    const srv_field *body = &job->body;
    srv_refuse_unsupported(body, unsupported);
    srv_accept(body, harmless);
    srv_read_sampling(job, body);
    read_bias(job, srv_member(body, "logit_bias"));
    job->stream = srv_bool(srv_member(body, "stream"), false);
    srv_read_salt(job);
    read_token_lists(job);
    job->options.min_tokens = (uint32_t)srv_integer(srv_member(body, "min_tokens"), 0, INT32_MAX, 0);
    if (srv_bool(srv_member(body, "include_stop_str_in_output"), false)) job->options.flags |= KERF_REQUEST_KEEP_STOP;
    if (srv_bool(srv_member(body, "ignore_eos"), false)) job->options.flags |= KERF_REQUEST_IGNORE_EOS;
    if (!srv_bool(srv_member(body, "skip_special_tokens"), true)) job->options.text_flags |= KERF_TEXT_KEEP_SPECIAL;
}

/* Clients send an empty string to mean none. */
static void add_stop(srv_job *job, srv_field field) {
    const char *stop = srv_name(srv_required(field), "");
    if (*stop) job->stop[job->options.stop_count++] = stop;
}

void srv_read_stop(srv_job *job, srv_field stop) {
    if (srv_is(stop, KERF_JSON_STRING))
        add_stop(job, stop);
    else if (stop.value && !srv_is(stop, KERF_JSON_ARRAY))
        srv_refuse(stop, "must be a string or an array of strings");
    else if (srv_length(stop) > KERF_STOP_COUNT_LIMIT)
        srv_refuse(stop, "has more strings than the limit of %d", KERF_STOP_COUNT_LIMIT);
    else
        for (size_t i = 0; i < srv_length(stop); i++) add_stop(job, srv_item(&stop, i));
}

void srv_read_ids(kerf_buffer *ids, const srv_job *job, srv_field list) {
    const size_t count = srv_length(srv_required(list));
    for (size_t i = 0; i < count; i++) {
        const int32_t id = (int32_t)srv_integer(srv_required(srv_item(&list, i)), 0, last_id(job), 0);
        kerf_buffer_append(ids, &id, sizeof id);
    }
}

void srv_read_text(srv_prompt *prompt, srv_job *job, srv_field text, uint32_t flags) {
    const size_t start = prompt->text.size;
    srv_copy_string(&prompt->text, text);
    if (prompt->text.failed) srv_fail_memory(&job->problem);
    if (job->problem.status) return;
    kerf_tokens *tokens;
    kerf_error err;
    const kerf_status status = kerf_tokenize_within(&tokens, job->model->files, srv_string(&prompt->text) + start,
                                                    prompt->text.size - start, flags, job->context, &err);
    if (!srv_check(&job->problem, status, &err)) return;
    kerf_buffer_append(&prompt->ids, tokens->ids, tokens->count * sizeof *tokens->ids);
    kerf_tokens_free(tokens);
}
