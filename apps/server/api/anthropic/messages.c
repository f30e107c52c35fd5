/* The reply of Anthropic's POST /v1/messages. Each part is a block of the content. */
#include "server/api/anthropic/messages.h"

#include <stdlib.h>
#include <string.h>

#include "server/api/api.h"

static const char *error_type(unsigned status) {
    switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status < 500 ? "invalid_request_error" : "api_error";
    }
}

/* Agents shorten their history and try again only after these words, and read the two counts from them. The library's
   message has the prompt's count and then the context's. */
static void write_overflow(kerf_buffer *out, const char *message) {
    static const char digits[] = "0123456789";
    char *rest = NULL;
    const unsigned long long count = strtoull(message + strcspn(message, digits), &rest, 10);
    const unsigned long long context = strtoull(rest + strcspn(rest, digits), NULL, 10);
    srv_json(out, "'prompt is too long: %llu tokens > %llu maximum'", count, count > context ? context : context - 1);
}

void srv_anthropic_error(kerf_buffer *out, const srv_problem *problem) {
    srv_json(out, "{'type':'error','error':{'type':'%s','message':", error_type(problem->status));
    if (problem->code && strcmp(problem->code, "context_length_exceeded") == 0 &&
        strstr(problem->message, "the prompt has"))
        write_overflow(out, problem->message);
    else
        srv_json_string(out, problem->message);
    kerf_buffer_puts(out, "}}");
}

static size_t prompt_count(const srv_job *job) { return SRV_LENGTH(SRV_ITEMS(job->prompts, srv_prompt)->ids, int32_t); }

static bool is_omitted(const srv_job *job, const srv_part *part) {
    return part->kind == KERF_PART_REASONING &&
           strcmp(kerf_json_text(kerf_json_pointer(job->body.value, "/thinking/display")), "omitted") == 0;
}

static void write_signature(kerf_buffer *out, const kerf_buffer *text) {
    srv_json(out, "'signature':'%s", text->size ? SRV_SIGNATURE_START : "");
    for (size_t i = 0; i < text->size; i++) kerf_buffer_printf(out, "%02x", (unsigned char)text->data[i]);
    kerf_buffer_puts(out, "\"}");
}

static void write_block(kerf_buffer *out, const srv_job *job, const srv_part *part, const kerf_buffer *text) {
    if (is_omitted(job, part)) {
        srv_json(out, "{'type':'thinking','thinking':'',");
        write_signature(out, text);
    } else if (part->kind == KERF_PART_CONTENT) {
        srv_json(out, "{'type':'text','text':'%.*s'}", (int)text->size, srv_string(text));
    } else if (part->kind == KERF_PART_REASONING) {
        srv_json(out, "{'type':'thinking','thinking':'%.*s','signature':''}", (int)text->size, srv_string(text));
    } else {
        srv_json(out, "{'type':'tool_use','id':'%s','name':'%s','input':", part->id, srv_string(&part->name));
        srv_write_arguments(out, text);
        kerf_buffer_puts(out, "}");
    }
}

static const char *stop_reason(const srv_job *job) {
    const srv_choice *choice = job->choices;
    if (!choice->finish) return NULL;
    if (choice->finish == KERF_FINISH_LENGTH)
        return !job->no_reply && job->usage.generated < job->options.max_tokens ? "model_context_window_exceeded"
                                                                                : "max_tokens";
    return choice->stop_index >= 0 ? "stop_sequence" : srv_awaits_tools(choice) ? "tool_use" : "end_turn";
}

static void write_stop(kerf_buffer *out, const srv_job *job) {
    const srv_choice *choice = job->choices;
    srv_json(out, "'stop_reason':");
    srv_json_string(out, stop_reason(job));
    srv_json(out, ",'stop_sequence':");
    srv_json_string(out, choice->finish && choice->stop_index >= 0 ? job->stop[choice->stop_index] : NULL);
}

/* Here, cached tokens are not among the input tokens. */
static void write_usage(kerf_buffer *out, const srv_job *job) {
    srv_json(
        out,
        ",'usage':{'input_tokens':%zu,'cache_read_input_tokens':%u,'cache_creation_input_tokens':0,'output_tokens':%u}",
        prompt_count(job) - job->usage.cached, job->usage.cached, job->usage.generated);
}

static void write_message(kerf_buffer *out, srv_job *job) {
    srv_json(out, "{'id':'msg_%s','type':'message','role':'assistant',", job->id);
    srv_write_origin(out, job);
    srv_json(out, ",'content':[");
    for (size_t i = 0; i < srv_part_count(job->choices); i++) {
        srv_json_comma(out);
        write_block(out, job, srv_part_at(job->choices, i), &srv_part_at(job->choices, i)->text);
    }
    kerf_buffer_puts(out, "],");
    write_stop(out, job);
    write_usage(out, job);
    kerf_buffer_puts(out, "}");
}

static void open_event(kerf_buffer *out, const char *type) {
    srv_json(out, "event: %s\ndata: {'type':'%s'", type, type);
}

static void open_part(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index) {
    open_event(out, "content_block_start");
    srv_json(out, ",'index':%zu,'content_block':", index);
    write_block(out, job, part, &(kerf_buffer){0});
    srv_close_event(out);
}

static void grow_part(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index, const char *text, int size) {
    if (is_omitted(job, part)) return;
    const char *key = part->kind == KERF_PART_CONTENT ? "text" : "thinking";
    const bool is_call = part->kind == KERF_PART_CALL;
    open_event(out, "content_block_delta");
    srv_json(out, ",'index':%zu,'delta':{'type':'%s_delta','%s':'%.*s'}", index, is_call ? "input_json" : key,
             is_call ? "partial_json" : key, size, text);
    srv_close_event(out);
}

static void close_part(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index) {
    if (is_omitted(job, part)) {
        open_event(out, "content_block_delta");
        srv_json(out, ",'index':%zu,'delta':{'type':'signature_delta',", index);
        write_signature(out, &part->text);
        srv_close_event(out);
    }
    open_event(out, "content_block_stop");
    srv_json(out, ",'index':%zu", index);
    srv_close_event(out);
}

static void write_begin(kerf_buffer *out, srv_job *job) {
    open_event(out, "message_start");
    srv_json(out, ",'message':");
    write_message(out, job);
    srv_close_event(out);
}

static void write_update(kerf_buffer *out, srv_job *job, srv_choice *choice) {
    srv_write_parts(out, job, choice, &(srv_part_writer){open_part, grow_part, close_part});
}

static void write_end(kerf_buffer *out, srv_job *job) {
    if (job->problem.status) {
        kerf_buffer_puts(out, "event: error\ndata: ");
        srv_anthropic_error(out, &job->problem);
        kerf_buffer_puts(out, "\n\n");
        return;
    }
    open_event(out, "message_delta");
    srv_json(out, ",'delta':{");
    write_stop(out, job);
    kerf_buffer_puts(out, "}");
    write_usage(out, job);
    srv_close_event(out);
    open_event(out, "message_stop");
    srv_close_event(out);
}

static void write_ping(kerf_buffer *out, srv_job *job) {
    (void)job;
    open_event(out, "ping");
    srv_close_event(out);
}

static void write_count(kerf_buffer *out, srv_job *job) {
    srv_json(out, "{'input_tokens':%zu,'model_digest':'%s'}", prompt_count(job), job->digest);
}

const srv_api srv_messages_api = {.read = srv_read_messages,
                                  .whole = write_message,
                                  .begin = write_begin,
                                  .update = write_update,
                                  .end = write_end,
                                  .keep_alive = write_ping};
const srv_api srv_count_tokens_api = {.read = srv_read_count_tokens, .whole = write_count};
