#include "server/api/api.h"

#include "base/utf8.h"

void srv_read_request(srv_job *job, const srv_api *api) {
    kerf_error err;
    if (job->model && api->update)
        srv_check(&job->problem, kerf_model_need_task(job->model->files, KERF_TASK_GENERATE, &err), &err);
    if (job->problem.status) return;
    api->read(job);
    if (kerf_json_is_true(kerf_json_get(job->body.value, "receipt")) && !job->gives_receipt)
        srv_refuse(srv_member(&job->body, "receipt"), "is given only by /v1/chat/completions and /v1/completions");
    srv_refuse_near_misses(&job->body);
}

void srv_write_parts(kerf_buffer *out, srv_job *job, srv_choice *choice, const srv_part_writer *writer) {
    const size_t count = srv_part_count(choice);
    for (size_t i = choice->sent_parts; i < count; i++) {
        srv_part *part = srv_part_at(choice, i);
        if (!part->announced) writer->open(out, job, part, i);
        if (part->sent < part->text.size)
            writer->grow(out, job, part, i, part->text.data + part->sent, (int)(part->text.size - part->sent));
        part->announced = true, part->sent = part->text.size;
        if (i + 1 == count && !choice->finish) return;
        writer->close(out, job, part, i);
        choice->sent_parts++;
    }
}

void srv_write_new_text(kerf_buffer *out, const srv_choice *choice, const char *key, kerf_part_kind kind) {
    kerf_buffer text = {0};
    for (size_t i = choice->sent_parts; i < srv_part_count(choice); i++) {
        const srv_part *part = srv_part_at(choice, i);
        if (part->kind == kind)
            kerf_buffer_append(&text, srv_string(&part->text) + part->sent, part->text.size - part->sent);
    }
    srv_json_comma(out);
    srv_json(out, "'%s':'%.*s'", key, (int)text.size, srv_string(&text));
    out->failed |= text.failed;
    kerf_buffer_free(&text);
}

void srv_mark_sent(srv_choice *choice, size_t end) {
    for (size_t i = choice->sent_parts; i < end; i++) {
        srv_part *part = srv_part_at(choice, i);
        part->announced = true, part->sent = part->text.size;
        choice->sent_parts = i;
    }
}

void srv_write_arguments(kerf_buffer *out, const kerf_buffer *arguments) {
    kerf_json_doc doc = {0};
    srv_problem problem = {0};
    const kerf_json *input = srv_parse(&doc, arguments, &problem).value;
    out->failed |= problem.status >= 500;
    if (input)
        kerf_json_write(out, input);
    else
        srv_json(out, arguments->size ? "{'INVALID_JSON':'%.*s'}" : "{}", (int)arguments->size, srv_string(arguments));
    kerf_json_doc_free(&doc);
}

void srv_write_origin(kerf_buffer *out, const srv_job *job) {
    const kerf_engine_info *info = kerf_engine_describe(job->model->engine);
    srv_json(out, "'model':'%s','model_digest':'%s','system_fingerprint':'%s','seed':%llu", srv_job_model_name(job),
             job->digest, info->system_fingerprint, (unsigned long long)job->sampling.seed);
    if (!info->reproducible) srv_json(out, ",'reproducible':false");
}

void srv_write_date(kerf_buffer *out, int64_t seconds) {
    const time_t time = seconds;
    struct tm parts = {0};
    char date[48];
    gmtime_r(&time, &parts);
    srv_json(out, "'%.*s'", (int)strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", &parts), date);
}

void srv_write_ids(kerf_buffer *out, const kerf_buffer *ids) {
    kerf_buffer_puts(out, "[");
    for (size_t i = 0; i < SRV_LENGTH(*ids, int32_t); i++) srv_json(out, i ? ",%d" : "%d", SRV_ITEMS(*ids, int32_t)[i]);
    kerf_buffer_puts(out, "]");
}

void srv_write_token(kerf_buffer *out, const srv_job *job, int32_t id) {
    size_t size;
    const char *bytes = kerf_token_bytes(job->model->files, id, &size);
    if (size == 0) {
        srv_json(out, "'token_id:%d'", id);
    } else if (kerf_utf8_prefix(bytes, size) == size) {
        srv_json(out, "'%.*s'", (int)size, bytes);
    } else {
        kerf_buffer_puts(out, "\"bytes:");
        for (size_t i = 0; i < size; i++) kerf_buffer_printf(out, "\\\\x%02x", (unsigned char)bytes[i]);
        kerf_buffer_puts(out, "\"");
    }
}

/* Leaves the object open. */
static void open_logprob(kerf_buffer *out, const srv_job *job, int32_t id, float logprob) {
    size_t size;
    const char *bytes = kerf_token_bytes(job->model->files, id, &size);
    srv_json_comma(out);
    srv_json(out, "{'token':");
    srv_write_token(out, job, id);
    srv_json(out, ",'logprob':%g,'bytes':[", logprob);
    for (size_t i = 0; i < size; i++) srv_json(out, i ? ",%d" : "%d", (unsigned char)bytes[i]);
    kerf_buffer_puts(out, "]");
}

void srv_write_logprobs(kerf_buffer *out, const srv_job *job, const srv_choice *choice, size_t first, size_t end) {
    kerf_buffer_puts(out, "[");
    for (size_t i = first > choice->scored ? first : choice->scored; i < end && !out->failed; i++) {
        const srv_token token = SRV_ITEMS(choice->tokens, srv_token)[i];
        open_logprob(out, job, token.id, token.logprob);
        srv_json(out, ",'top_logprobs':[");
        for (uint32_t k = 0; k < token.top_count && k < (uint32_t)job->top_logprobs; k++) {
            const kerf_token_value rival = SRV_ITEMS(choice->top, kerf_token_value)[token.top_start + k];
            open_logprob(out, job, rival.token, rival.value);
            kerf_buffer_puts(out, "}");
        }
        kerf_buffer_puts(out, "]}");
    }
    kerf_buffer_puts(out, "]");
}
