/* The replies of Ollama's POST /api/chat and /api/generate. A stream has a JSON object on each line, and a whole reply
   is the one last line of a stream that has sent nothing yet. */
#include "server/api/ollama/ollama.h"

void srv_ollama_error(kerf_buffer *out, const srv_problem *problem) {
    srv_json(out, "{'error':'%s'}", problem->message);
}

/* A call is sent whole, so one that may still grow waits. */
static size_t ready_count(const srv_choice *choice) {
    const srv_part *last = srv_last_part(choice);
    return srv_part_count(choice) - (last && last->kind == KERF_PART_CALL && !choice->finish);
}

/* A call that the length limit cut off is left out. */
static bool is_new(const srv_choice *choice, const srv_part *part) {
    if (part->kind != KERF_PART_CALL) return part->sent < part->text.size;
    return !part->announced &&
           (part->is_whole || part != srv_last_part(choice) || choice->finish != KERF_FINISH_LENGTH);
}

static bool has_new(const srv_choice *choice, kerf_part_kind kind) {
    for (size_t i = choice->sent_parts; i < ready_count(choice); i++)
        if (srv_part_at(choice, i)->kind == kind && is_new(choice, srv_part_at(choice, i))) return true;
    return false;
}

static void write_calls(kerf_buffer *out, const srv_choice *choice) {
    srv_json(out, ",'tool_calls':[");
    for (size_t i = choice->sent_parts; i < ready_count(choice); i++) {
        const srv_part *part = srv_part_at(choice, i);
        if (part->kind != KERF_PART_CALL || !is_new(choice, part)) continue;
        srv_json_comma(out);
        srv_json(out, "{'id':'%s','function':{'index':%u,'name':'%s','arguments':", part->id, part->call,
                 srv_string(&part->name));
        srv_write_arguments(out, &part->text);
        kerf_buffer_puts(out, "}}");
    }
    kerf_buffer_puts(out, "]");
}

/* Leaves the object open. */
static void open_line(kerf_buffer *out, const srv_job *job, srv_choice *choice) {
    const srv_ollama_reply *reply = job->api_state;
    srv_json(out, "{'created_at':");
    srv_write_date(out, time(NULL));
    if (reply->is_chat) srv_json(out, ",'message':{'role':'assistant'");
    srv_write_new_text(out, choice, reply->is_chat ? "content" : "response", KERF_PART_CONTENT);
    if (has_new(choice, KERF_PART_REASONING)) srv_write_new_text(out, choice, "thinking", KERF_PART_REASONING);
    if (has_new(choice, KERF_PART_CALL)) write_calls(out, choice);
    if (reply->is_chat) kerf_buffer_puts(out, "}");
    if (job->top_logprobs >= 0 && choice->sent_tokens < srv_token_count(choice)) {
        srv_json(out, ",'logprobs':");
        srv_write_logprobs(out, job, choice, choice->sent_tokens, srv_token_count(choice));
    }
    choice->sent_tokens = srv_token_count(choice);
    srv_mark_sent(choice, ready_count(choice));
}

static void write_line(kerf_buffer *out, const srv_job *job, srv_choice *choice) {
    open_line(out, job, choice);
    srv_json(out, ",'model':'%s','done':false}\n", srv_job_model_name(job));
}

static void write_update(kerf_buffer *out, srv_job *job, srv_choice *choice) {
    if (has_new(choice, KERF_PART_CONTENT) || has_new(choice, KERF_PART_REASONING) || has_new(choice, KERF_PART_CALL))
        write_line(out, job, choice);
}

/* Clients take a blank line for broken JSON, so this is a line with no text. */
static void write_keep_alive(kerf_buffer *out, srv_job *job) { write_line(out, job, &(srv_choice){0}); }

static void write_context(kerf_buffer *out, const srv_choice *choice) {
    const kerf_buffer *ids = &choice->prompt->ids;
    srv_json(out, ",'context':[");
    for (size_t i = 0; i < SRV_LENGTH(*ids, int32_t); i++) srv_json(out, i ? ",%d" : "%d", SRV_ITEMS(*ids, int32_t)[i]);
    for (size_t i = 0; i < srv_token_count(choice); i++)
        srv_json(out, ",%d", SRV_ITEMS(choice->tokens, srv_token)[i].id);
    kerf_buffer_puts(out, "]");
}

void srv_ollama_write_durations(kerf_buffer *out, const srv_job *job) {
    srv_json(out, ",'total_duration':%llu,'load_duration':%llu", (unsigned long long)(kerf_now_ns() - job->arrived_ns),
             (unsigned long long)(job->loaded_ns - job->arrived_ns));
}

/* Clients divide by the durations, so none is 0. */
static void write_counts(kerf_buffer *out, const srv_job *job) {
    const srv_usage *usage = &job->usage;
    srv_ollama_write_durations(out, job);
    srv_json(out, ",'prompt_eval_count':%u,'prompt_eval_cached_count':%u,'prompt_eval_duration':%llu", usage->prompt,
             usage->cached, (unsigned long long)KERF_MAX(usage->prompt_ns, 1));
    srv_json(out, ",'eval_count':%u,'eval_duration':%llu", usage->generated,
             (unsigned long long)KERF_MAX(usage->reply_ns, 1));
}

static void write_last_line(kerf_buffer *out, srv_job *job) {
    const srv_ollama_reply *reply = job->api_state;
    srv_choice *choice = job->choices;
    if (job->problem.status) {
        srv_ollama_error(out, &job->problem);
    } else if (!choice) {
        open_line(out, job, &(srv_choice){0});
        srv_json(out, ",'model':'%s','done':true,'done_reason':'%s'}", reply->name, job->keep_ns ? "load" : "unload");
    } else {
        open_line(out, job, choice);
        srv_json(out, ",'done':true,'done_reason':'%s',", kerf_finish_name(choice->finish));
        srv_write_origin(out, job);
        if (reply->shows_context) write_context(out, choice);
        write_counts(out, job);
        kerf_buffer_puts(out, "}");
    }
    kerf_buffer_puts(out, "\n");
}

#define API_OF(reader)                      \
    {.read = (reader),                      \
     .needs_model = srv_ollama_needs_model, \
     .whole = write_last_line,              \
     .stream_type = "application/x-ndjson", \
     .update = write_update,                \
     .end = write_last_line,                \
     .keep_alive = write_keep_alive}

const srv_api srv_ollama_chat_api = API_OF(srv_ollama_read_chat);
const srv_api srv_ollama_generate_api = API_OF(srv_ollama_read_generate);
