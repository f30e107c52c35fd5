/* POST /v1/chat/completions */
#include "server/api/conversation.h"
#include "server/api/openai/openai.h"

static const srv_unsupported unsupported[] = {
    {"functions", "[]"},
    {"function_call", "\"none\""},
    {"audio", NULL},
    {"modalities", "[\"text\"]"},
    {"web_search_options", NULL},
    {"echo", "false"},
    {"documents", NULL},
    {0},
};

static void read_request(srv_job *job) {
    const srv_field *body = &job->body, top = srv_member(body, "top_logprobs");
    srv_refuse_unsupported(body, unsupported);
    srv_accept(body, (const char *[]){"prediction", NULL});
    srv_openai_read(job);
    const int64_t older = srv_integer(srv_member(body, "max_tokens"), 1, INT32_MAX, INT32_MAX);
    job->options.max_tokens = (uint32_t)srv_integer(srv_member(body, "max_completion_tokens"), 1, INT32_MAX, older);
    const int32_t alternatives = (int32_t)srv_integer(top, 0, SRV_TOP_LOGPROBS_LIMIT, 0);
    if (srv_bool(srv_member(body, "logprobs"), false))
        job->top_logprobs = alternatives;
    else if (alternatives > 0)
        srv_refuse(top, "needs logprobs to be true");
    srv_read_chat(job);
}

static bool is_new(const srv_part *part) { return !part->announced || part->sent < part->text.size; }

static bool is_custom(const srv_job *job, const srv_part *part) {
    return part->kind == KERF_PART_CALL && kerf_json_get(job->api_state, srv_string(&part->name));
}

/* A custom tool's input is known only once the arguments that hold it are whole. */
static size_t ready_count(const srv_job *job, const srv_choice *choice) {
    const size_t count = srv_part_count(choice);
    return count - (count > 0 && !choice->finish && is_custom(job, srv_last_part(choice)));
}

static bool has_new(const srv_job *job, const srv_choice *choice, kerf_part_kind kind) {
    for (size_t i = choice->sent_parts; i < ready_count(job, choice); i++)
        if (srv_part_at(choice, i)->kind == kind && is_new(srv_part_at(choice, i))) return true;
    return false;
}

static void write_calls(kerf_buffer *out, const srv_job *job, const srv_choice *choice) {
    srv_json_comma(out);
    srv_json(out, "'tool_calls':[");
    for (size_t i = choice->sent_parts; i < ready_count(job, choice); i++) {
        const srv_part *part = srv_part_at(choice, i);
        if (part->kind != KERF_PART_CALL || !is_new(part)) continue;
        srv_json_comma(out);
        kerf_buffer_puts(out, "{");
        if (job->stream) srv_json(out, "'index':%u,", part->call);
        if (is_custom(job, part)) {
            srv_json(out, "'id':'%s','type':'custom','custom':{'name':'%s','input':", part->id,
                     srv_string(&part->name));
            srv_write_custom_input(out, &part->text);
            kerf_buffer_puts(out, "}}");
            continue;
        }
        if (part->announced)
            srv_json(out, "'function':{");
        else
            srv_json(out, "'id':'%s','type':'function','function':{'name':'%s',", part->id, srv_string(&part->name));
        srv_json(out, "'arguments':'%.*s'}}", (int)(part->text.size - part->sent),
                 srv_string(&part->text) + part->sent);
    }
    kerf_buffer_puts(out, "]");
}

/* A whole message is the first delta of a finished choice. */
static void write_delta(kerf_buffer *out, const srv_job *job, srv_choice *choice) {
    const bool has_content = has_new(job, choice, KERF_PART_CONTENT), only_calls = choice->calls > 0 && !has_content;
    kerf_buffer_puts(out, "{");
    if (!choice->announced) srv_json(out, only_calls ? "'role':'assistant','content':null" : "'role':'assistant'");
    if (has_content || (!choice->announced && !only_calls))
        srv_write_new_text(out, choice, "content", KERF_PART_CONTENT);
    if (has_new(job, choice, KERF_PART_REASONING))
        srv_write_new_text(out, choice, "reasoning_content", KERF_PART_REASONING);
    if (has_new(job, choice, KERF_PART_CALL)) write_calls(out, job, choice);
    srv_json(out, job->stream ? "}" : ",'refusal':null}");
    srv_mark_sent(choice, ready_count(job, choice));
}

static void write_choice(kerf_buffer *out, const srv_job *job, srv_choice *choice, bool ends) {
    srv_json_comma(out);
    srv_json(out, "{'index':%u,'%s':", choice->index, job->stream ? "delta" : "message");
    write_delta(out, job, choice);
    if (job->top_logprobs >= 0 && choice->sent_tokens < srv_token_count(choice)) {
        srv_json(out, ",'logprobs':{'refusal':null,'content':");
        srv_write_logprobs(out, job, choice, choice->sent_tokens, srv_token_count(choice));
        kerf_buffer_puts(out, "}");
    } else {
        srv_json(out, ",'logprobs':null");
    }
    srv_openai_close_choice(out, job, choice, ends);
}

static void write_whole(kerf_buffer *out, srv_job *job) {
    srv_openai_open(out, job, "chatcmpl", "chat.completion");
    for (uint32_t i = 0; i < job->choice_count; i++) write_choice(out, job, &job->choices[i], true);
    srv_openai_close(out, job);
}

static void write_chunk(kerf_buffer *out, const srv_job *job, srv_choice *choice, bool ends) {
    srv_openai_open(out, job, "chatcmpl", "chat.completion.chunk");
    write_choice(out, job, choice, ends);
    srv_openai_close_chunk(out, job);
}

/* Some clients read no text from the chunk that has the finish reason, so that is sent separately. */
static void write_update(kerf_buffer *out, srv_job *job, srv_choice *choice) {
    if (srv_openai_has_unsent(job, choice) || has_new(job, choice, KERF_PART_CONTENT) ||
        has_new(job, choice, KERF_PART_REASONING) || has_new(job, choice, KERF_PART_CALL))
        write_chunk(out, job, choice, false);
    if (choice->finish) write_chunk(out, job, choice, true);
}

static void write_end(kerf_buffer *out, srv_job *job) { srv_openai_end(out, job, "chatcmpl", "chat.completion.chunk"); }

const srv_api srv_chat_api = {.read = read_request, .whole = write_whole, .update = write_update, .end = write_end};
