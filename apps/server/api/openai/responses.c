/* The reply of POST /v1/responses. Each part is an item of the output. */
#include "server/api/openai/responses.h"

#include "server/api/api.h"

typedef struct {
    const char *id_prefix, *event;
} item_names;

static item_names names_of(const srv_part *part) {
    if (part->kind == KERF_PART_CALL) return (item_names){"fc", "function_call_arguments"};
    return part->kind == KERF_PART_REASONING ? (item_names){"rs", "reasoning_text"}
                                             : (item_names){"msg", "output_text"};
}

static bool is_custom(const srv_job *job, const srv_part *part) {
    const srv_response_tools *tools = job->api_state;
    return part->kind == KERF_PART_CALL && kerf_json_get(tools->custom, srv_string(&part->name));
}

static void write_tool_name(kerf_buffer *out, const srv_job *job, const srv_part *part) {
    const srv_response_tools *tools = job->api_state;
    const kerf_json *names = kerf_json_get(tools->grouped, srv_string(&part->name));
    srv_json(out, ",'name':'%s'", names ? kerf_json_string(names, "name") : srv_string(&part->name));
    if (names) srv_json(out, ",'namespace':'%s'", kerf_json_string(names, "namespace"));
}

static void write_call(kerf_buffer *out, const srv_job *job, const srv_part *part, bool done) {
    srv_json(out, "'type':'%s','call_id':'%s'", is_custom(job, part) ? "custom_tool_call" : "function_call", part->id);
    write_tool_name(out, job, part);
    if (is_custom(job, part)) {
        srv_json(out, ",'input':");
        srv_write_custom_input(out, done ? &part->text : &(kerf_buffer){0});
    } else {
        srv_json(out, ",'arguments':'%.*s'", done ? (int)part->text.size : 0, srv_string(&part->text));
    }
    kerf_buffer_puts(out, "}");
}

static void write_logprobs(kerf_buffer *out, const srv_job *job, size_t first, size_t index) {
    const srv_choice *choice = job->choices;
    const size_t end =
        index + 1 < srv_part_count(choice) ? srv_part_at(choice, index + 1)->first_token : srv_token_count(choice);
    srv_json(out, ",'logprobs':");
    srv_write_logprobs(out, job, choice, job->top_logprobs >= 0 ? first : end, end);
}

static void write_content(kerf_buffer *out, const srv_job *job, const srv_part *part, size_t index, bool done) {
    srv_json(out, "{'type':'%s','text':'%.*s'", names_of(part).event, done ? (int)part->text.size : 0,
             srv_string(&part->text));
    if (part->kind == KERF_PART_CONTENT) {
        srv_json(out, ",'annotations':[]");
        write_logprobs(out, job, done ? part->first_token : SIZE_MAX, index);
    }
    kerf_buffer_puts(out, "}");
}

static void write_item(kerf_buffer *out, const srv_job *job, const srv_part *part, size_t index, bool done) {
    const srv_choice *choice = job->choices;
    const bool is_cut = part->kind == KERF_PART_CALL
                            ? !part->is_whole
                            : part == srv_last_part(choice) && choice->finish != KERF_FINISH_STOP;
    srv_json(out, "{'id':'%s_%s','status':'%s',", names_of(part).id_prefix, part->id,
             !done    ? "in_progress"
             : is_cut ? "incomplete"
                      : "completed");
    if (part->kind == KERF_PART_CALL) {
        write_call(out, job, part, done);
        return;
    }
    srv_json(out, part->kind == KERF_PART_REASONING ? "'type':'reasoning','summary':[],'content':["
                                                    : "'type':'message','role':'assistant','content':[");
    if (done) write_content(out, job, part, index, true);
    kerf_buffer_puts(out, "]}");
}

static const char *status_of(const srv_job *job) {
    if (job->problem.status) return "failed";
    return job->unfinished ? "in_progress" : job->choices->finish == KERF_FINISH_STOP ? "completed" : "incomplete";
}

/* A response repeats its request's settings. */
static void write_settings(kerf_buffer *out, const srv_job *job) {
    static const char *const repeated[][2] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"tools", "[]"},
        {"tool_choice", "\"auto\""},
        {"parallel_tool_calls", "true"},
        {"reasoning", "null"},
        {"metadata", "{}"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
    };
    for (size_t i = 0; i < KERF_COUNT(repeated); i++) {
        const kerf_json *given = srv_member(&job->body, repeated[i][0]).value;
        srv_json(out, ",'%s':", repeated[i][0]);
        if (given)
            kerf_json_write(out, given);
        else
            kerf_buffer_puts(out, repeated[i][1]);
    }
    srv_json(out, ",'temperature':%g,'top_p':%g,'store':false,'truncation':'disabled','previous_response_id':null",
             job->sampling.temperature, job->sampling.top_p);
}

static void write_usage(kerf_buffer *out, const srv_usage *usage) {
    srv_json(out,
             "{'input_tokens':%u,'input_tokens_details':{'cached_tokens':%u,'cache_write_tokens':0},"
             "'output_tokens':%u,'output_tokens_details':{'reasoning_tokens':%u},'total_tokens':%u}",
             usage->prompt, usage->cached, usage->generated, usage->reasoning, usage->prompt + usage->generated);
}

static void write_response(kerf_buffer *out, srv_job *job) {
    srv_json(out, "{'id':'resp_%s','object':'response','created_at':%llu,'status':'%s',", job->id, job->created,
             status_of(job));
    srv_write_origin(out, job);
    write_settings(out, job);
    if (job->problem.status)
        srv_json(out, ",'error':{'code':'server_error','message':'%s'}", job->problem.message);
    else
        srv_json(out, ",'error':null");
    srv_json(out, job->choices->finish == KERF_FINISH_LENGTH ? ",'incomplete_details':{'reason':'max_output_tokens'}"
                                                             : ",'incomplete_details':null");
    srv_json(out, ",'output':[");
    const size_t count =
        job->unfinished && !job->problem.status ? job->choices->sent_parts : srv_part_count(job->choices);
    for (size_t i = 0; i < count; i++) {
        srv_json_comma(out);
        write_item(out, job, srv_part_at(job->choices, i), i, true);
    }
    srv_json(out, "],'usage':");
    if (job->unfinished)
        kerf_buffer_puts(out, "null");
    else
        write_usage(out, &job->usage);
    kerf_buffer_puts(out, "}");
}

/* Its type is "response.", the subject and the ending. */
static void open_event(kerf_buffer *out, srv_job *job, const char *subject, const char *ending) {
    srv_json(out, "event: response.%s%s\ndata: {'type':'response.%s%s','sequence_number':%u", subject, ending, subject,
             ending, job->sent_events++);
}

static void open_part_event(kerf_buffer *out, srv_job *job, const char *subject, const char *ending,
                            const srv_part *part, size_t index) {
    open_event(out, job, subject, ending);
    srv_json(out, ",'item_id':'%s_%s','output_index':%zu", names_of(part).id_prefix, part->id, index);
    if (part->kind != KERF_PART_CALL) srv_json(out, ",'content_index':0");
}

static void send_response(kerf_buffer *out, srv_job *job, const char *subject) {
    open_event(out, job, subject, "");
    srv_json(out, ",'response':");
    write_response(out, job);
    srv_close_event(out);
}

static void send_item(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index, bool done) {
    open_event(out, job, "output_item", done ? ".done" : ".added");
    srv_json(out, ",'output_index':%zu,'item':", index);
    write_item(out, job, part, index, done);
    srv_close_event(out);
}

static void send_content(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index, bool done) {
    if (part->kind == KERF_PART_CALL) return;
    open_part_event(out, job, "content_part", done ? ".done" : ".added", part, index);
    srv_json(out, ",'part':");
    write_content(out, job, part, index, done);
    srv_close_event(out);
}

static void open_part(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index) {
    send_item(out, job, part, index, false);
    send_content(out, job, part, index, false);
    job->choices->sent_tokens = part->first_token;
}

static void grow_part(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index, const char *text, int size) {
    if (is_custom(job, part)) return;
    open_part_event(out, job, names_of(part).event, ".delta", part, index);
    srv_json(out, ",'delta':'%.*s'", size, text);
    if (part->kind == KERF_PART_CONTENT) write_logprobs(out, job, job->choices->sent_tokens, index);
    job->choices->sent_tokens = srv_token_count(job->choices);
    srv_close_event(out);
}

/* The input is known only once the arguments that hold it are whole, so it is one delta. */
static void close_custom_call(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index) {
    for (int done = 0; done <= 1; done++) {
        open_part_event(out, job, "custom_tool_call_input", done ? ".done" : ".delta", part, index);
        srv_json(out, ",'%s':", done ? "input" : "delta");
        srv_write_custom_input(out, &part->text);
        srv_close_event(out);
    }
    send_item(out, job, part, index, true);
}

static void close_part(kerf_buffer *out, srv_job *job, const srv_part *part, size_t index) {
    if (is_custom(job, part)) {
        close_custom_call(out, job, part, index);
        return;
    }
    open_part_event(out, job, names_of(part).event, ".done", part, index);
    if (part->kind == KERF_PART_CALL) write_tool_name(out, job, part);
    srv_json(out, ",'%s':'%.*s'", part->kind == KERF_PART_CALL ? "arguments" : "text", (int)part->text.size,
             srv_string(&part->text));
    if (part->kind == KERF_PART_CONTENT) write_logprobs(out, job, part->first_token, index);
    srv_close_event(out);
    send_content(out, job, part, index, true);
    send_item(out, job, part, index, true);
}

static void write_begin(kerf_buffer *out, srv_job *job) {
    send_response(out, job, "created");
    send_response(out, job, "in_progress");
}

static void write_update(kerf_buffer *out, srv_job *job, srv_choice *choice) {
    srv_write_parts(out, job, choice, &(srv_part_writer){open_part, grow_part, close_part});
}

static void write_end(kerf_buffer *out, srv_job *job) { send_response(out, job, status_of(job)); }

/* Codex counts only events, and not comments, as signs of life. */
static void write_keep_alive(kerf_buffer *out, srv_job *job) { send_response(out, job, "in_progress"); }

const srv_api srv_responses_api = {.read = srv_read_responses,
                                   .whole = write_response,
                                   .begin = write_begin,
                                   .update = write_update,
                                   .end = write_end,
                                   .keep_alive = write_keep_alive};
