#include "server/api/openai/openai.h"

#include "server/api/settings.h"
#include "server/receipt.h"

void srv_openai_error(kerf_buffer *out, const srv_problem *problem) {
    const char *type = problem->status >= 500   ? "server_error"
                       : problem->status == 429 ? "rate_limit_error"
                                                : "invalid_request_error";
    srv_json(out, "{'error':{'message':'%s','type':'%s','param':", problem->message, type);
    srv_json_string(out, problem->param[0] ? problem->param : NULL);
    srv_json(out, ",'code':");
    srv_json_string(out, problem->code);
    kerf_buffer_puts(out, "}}");
}

void srv_openai_read(srv_job *job) {
    const srv_field *body = &job->body, stream_options = srv_member(body, "stream_options");
    srv_read_settings(job);
    srv_read_stop(job, srv_member(body, "stop"));
    job->n = (uint32_t)srv_integer(srv_member(body, "n"), 1, SRV_N_LIMIT, 1);
    job->stream_usage = srv_bool(srv_member(&stream_options, "include_usage"), false);
    job->return_ids = srv_bool(srv_member(body, "return_token_ids"), false);
    if (srv_bool(srv_member(body, "return_routed_experts"), false)) job->options.flags |= KERF_REQUEST_EXPERTS;
    job->prompt_logprobs = (int32_t)srv_integer(srv_member(body, "prompt_logprobs"), 0, SRV_TOP_LOGPROBS_LIMIT, -1);
    job->gives_receipt = srv_bool(srv_member(body, "receipt"), false);
    if (job->gives_receipt && job->stream) srv_refuse(srv_member(body, "receipt"), "cannot be used with stream");
    const srv_field best_of = srv_member(body, "best_of");
    const int64_t candidates = srv_integer(best_of, 1, INT32_MAX, 1);
    if (candidates > job->n) srv_refuse(best_of, "is not supported above n");
}

void srv_openai_open(kerf_buffer *out, const srv_job *job, const char *id_prefix, const char *object) {
    srv_json(out, "%s{'id':'%s-%s','object':'%s','created':%llu,", job->stream ? "data: " : "", id_prefix, job->id,
             object, job->created);
    srv_write_origin(out, job);
    srv_json(out, ",'choices':[");
}

static void write_ranked(kerf_buffer *out, const srv_job *job, int32_t id, float logprob, uint32_t rank) {
    srv_json_comma(out);
    srv_json(out, "'%d':{'logprob':%g,'decoded_token':", id, logprob);
    srv_write_token(out, job, id);
    if (rank) srv_json(out, ",'rank':%u", rank);
    kerf_buffer_puts(out, "}");
}

/* In vLLM's form: for each token but the first, an object of it and its alternatives by id. */
static void write_prompt_logprobs(kerf_buffer *out, const srv_job *job, const srv_choice *choice) {
    srv_json(out, ",'prompt_logprobs':[null");
    for (size_t i = 1; i < choice->scored && !out->failed; i++) {
        const srv_token token = SRV_ITEMS(choice->tokens, srv_token)[i];
        bool is_listed = false;
        kerf_buffer_puts(out, ",{");
        for (uint32_t k = 0; k < token.top_count && k < (uint32_t)job->prompt_logprobs; k++) {
            const kerf_token_value alternative = SRV_ITEMS(choice->top, kerf_token_value)[token.top_start + k];
            write_ranked(out, job, alternative.token, alternative.value, k + 1);
            is_listed |= alternative.token == token.id;
        }
        if (!is_listed) write_ranked(out, job, token.id, token.logprob, 0);
        kerf_buffer_puts(out, "}");
    }
    kerf_buffer_puts(out, "]");
}

static void write_token_ids(kerf_buffer *out, const srv_choice *choice, size_t first) {
    kerf_buffer_puts(out, "[");
    for (size_t i = first; i < srv_token_count(choice); i++) {
        srv_json_comma(out);
        srv_json(out, "%d", SRV_ITEMS(choice->tokens, srv_token)[i].id);
    }
    kerf_buffer_puts(out, "]");
}

static void write_ids(kerf_buffer *out, const srv_choice *choice) {
    if (!choice->announced) {
        srv_json(out, ",'prompt_token_ids':");
        srv_write_ids(out, &choice->prompt->ids);
    }
    srv_json(out, ",'token_ids':");
    write_token_ids(out, choice, choice->announced ? choice->sent_tokens : choice->scored);
}

/* As [token][layer][rank]. */
static void write_experts(kerf_buffer *out, const srv_job *job, const srv_choice *choice) {
    const kerf_engine_info *info = kerf_engine_describe(job->model->engine);
    const size_t ranks = info->experts_per_token, row = ranks * info->routed_layers;
    srv_json(out, ",'routed_experts':[");
    for (size_t i = 0; i < SRV_LENGTH(choice->experts, uint16_t) && !out->failed; i++) {
        const char *gap = i == 0 ? "[[" : i % row == 0 ? "]],[[" : i % ranks == 0 ? "],[" : ",";
        srv_json(out, "%s%d", gap, SRV_ITEMS(choice->experts, uint16_t)[i]);
    }
    kerf_buffer_puts(out, choice->experts.size ? "]]]" : "]");
}

void srv_openai_close_choice(kerf_buffer *out, const srv_job *job, srv_choice *choice, bool ends) {
    if (job->return_ids) write_ids(out, choice);
    if (ends && job->options.flags & KERF_REQUEST_EXPERTS) write_experts(out, job, choice);
    if (job->prompt_logprobs >= 0 && !choice->announced) write_prompt_logprobs(out, job, choice);
    srv_json(out, ",'finish_reason':");
    srv_json_string(out, !ends ? NULL : srv_awaits_tools(choice) ? "tool_calls" : kerf_finish_name(choice->finish));
    kerf_buffer_puts(out, "}");
    choice->announced = true, choice->sent_tokens = srv_token_count(choice);
}

/* The request is kept as text, so that a tool that sorts a saved reply's keys changes no schema and no prompt. */
static void write_receipt(kerf_buffer *out, const srv_job *job) {
    kerf_json_doc doc = {0};
    kerf_buffer request = {0};
    kerf_json_write(&request, job->body.value);
    srv_json(out, ",'receipt':{'url':'%s','request':'%s','template_time':%llu,'tokens':[", job->path,
             srv_string(&request), (unsigned long long)srv_template_time(job));
    for (const srv_choice *choice = job->choices; choice < job->choices + job->choice_count; choice++) {
        srv_json_comma(out);
        write_token_ids(out, choice, choice->scored);
    }
    kerf_buffer_puts(out, "]");
    KERF_JSON_EACH(member, srv_receipt_new(&doc, &job->sampling, job->context)) {
        srv_json(out, ",'%s':", member->key);
        kerf_json_write(out, member->value);
    }
    kerf_buffer_puts(out, "}");
    out->failed |= doc.failed || request.failed;
    kerf_buffer_free(&request);
    kerf_json_doc_free(&doc);
}

void srv_openai_close(kerf_buffer *out, const srv_job *job) {
    const srv_usage *usage = &job->usage;
    kerf_buffer_puts(out, "]");
    if (job->gives_receipt) write_receipt(out, job);
    srv_json(out,
             ",'usage':{'prompt_tokens':%u,'completion_tokens':%u,'total_tokens':%u,"
             "'prompt_tokens_details':{'cached_tokens':%u},'completion_tokens_details':{'reasoning_tokens':%u}}}",
             usage->prompt, usage->generated, usage->prompt + usage->generated, usage->cached, usage->reasoning);
}

void srv_openai_close_chunk(kerf_buffer *out, const srv_job *job) {
    srv_json(out, job->stream_usage ? "],'usage':null}\n\n" : "]}\n\n");
}

void srv_openai_end(kerf_buffer *out, const srv_job *job, const char *id_prefix, const char *object) {
    if (job->problem.status) {
        kerf_buffer_puts(out, "data: ");
        srv_openai_error(out, &job->problem);
        kerf_buffer_puts(out, "\n\n");
    } else if (job->stream_usage) {
        srv_openai_open(out, job, id_prefix, object);
        srv_openai_close(out, job);
        kerf_buffer_puts(out, "\n\n");
    }
    kerf_buffer_puts(out, "data: [DONE]\n\n");
}

bool srv_openai_has_unsent(const srv_job *job, const srv_choice *choice) {
    const bool shows_tokens = job->return_ids || job->top_logprobs >= 0;
    return !choice->announced || (shows_tokens && choice->sent_tokens < srv_token_count(choice));
}
