/* The `options` and `keep_alive` of Ollama's requests. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/api/ollama/ollama.h"
#include "server/api/settings.h"

static const struct {
    const char *name;
    double seconds;
} units[] = {{"ns", 1e-9}, {"us", 1e-6}, {"\u00b5s", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};

/* Go's form, such as "1h30m"; a number alone is seconds. Returns NaN for anything else. */
static double parse_duration(const char *text) {
    const char *start = text + (*text == '-' || *text == '+'), *at = start;
    double seconds = 0;
    do {
        char *end;
        const double amount = strtod(at, &end);
        if (end == at || end != at + strspn(at, "0123456789.")) return NAN;
        size_t i = 0;
        while (i < KERF_COUNT(units) && strncmp(end, units[i].name, strlen(units[i].name)) != 0) i++;
        if (i == KERF_COUNT(units) && (at != start || *end)) return NAN;
        seconds += i < KERF_COUNT(units) ? amount * units[i].seconds : amount;
        at = i < KERF_COUNT(units) ? end + strlen(units[i].name) : end;
    } while (*at);
    return *text == '-' ? -seconds : seconds;
}

void srv_ollama_read_keep_alive(srv_job *job) {
    const srv_field field = srv_member(&job->body, "keep_alive");
    if (!field.value) return;
    const double seconds = kerf_json_is_number(field.value)  ? kerf_json_number(field.value)
                           : srv_is(field, KERF_JSON_STRING) ? parse_duration(srv_name(field, ""))
                                                             : NAN;
    if (isnan(seconds))
        srv_refuse(field, "must be a number of seconds, or a duration such as 10m");
    else
        job->keep_ns = seconds < 0 || seconds > INT32_MAX ? UINT64_MAX : (uint64_t)(seconds * 1e9);
}

/* As in Ollama, an option that is not known has no effect. Those that size the engine are the server's to set. */
void srv_ollama_read_options(srv_job *job) {
    static const srv_unsupported unsupported[] = {{"typical_p", "1"}, {0}};
    const srv_field *body = &job->body, top = srv_member(body, "top_logprobs");
    const srv_field options = srv_watch(&job->json, srv_member(body, "options"));
    srv_refuse_unsupported(&options, unsupported);
    srv_read_sampling(job, &options);
    srv_read_setting(job, srv_member(&options, "repeat_penalty"), "repetition_penalty");
    srv_read_stop(job, srv_member(&options, "stop"));
    const int64_t most = srv_integer(srv_member(&options, "num_predict"), INT32_MIN, INT32_MAX, -1);
    job->options.max_tokens = most > 0 ? (uint32_t)most : INT32_MAX;
    if (options.asked) srv_list_unknown(&job->ignored, &options);

    srv_read_salt(job);
    job->stream = srv_bool(srv_member(body, "stream"), true);
    const int32_t alternatives = (int32_t)srv_integer(top, 0, SRV_TOP_LOGPROBS_LIMIT, 0);
    if (srv_bool(srv_member(body, "logprobs"), false)) job->top_logprobs = alternatives;
}
