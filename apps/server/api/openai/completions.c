/* POST /v1/completions */
#include <string.h>

#include "base/utf8.h"
#include "server/api/conversation.h"
#include "server/api/openai/infill.h"
#include "server/api/openai/openai.h"
#include "server/api/settings.h"

enum { DEFAULT_MAX_TOKENS = 16 };

static const srv_unsupported unsupported[] = {{"prompt_embeds", NULL}, {"tools", "[]"}, {0}};

static void read_prompt(srv_job *job, srv_field given, uint32_t flags) {
    srv_prompt *prompt = srv_job_add_prompt(job);
    const srv_field suffix = srv_member(&job->body, "suffix");
    if (!prompt) return;
    if (suffix.value && !(srv_is(suffix, KERF_JSON_STRING) && kerf_json_size(suffix.value) == 0)) {
        if (job->echo) srv_refuse(suffix, "cannot be used with echo");
        srv_read_infill(prompt, job, given, suffix);
    } else if (srv_is(given, KERF_JSON_STRING))
        srv_read_text(prompt, job, given, flags);
    else if (srv_is(given, KERF_JSON_ARRAY))
        srv_read_ids(&prompt->ids, job, given);
    else
        srv_refuse(given, "must be a string or an array of token ids");
    const kerf_model *model = job->model->files;
    if (job->problem.status || prompt->text.size || !kerf_model_describe(model)->token_count) return;
    kerf_tokens *tokens;
    kerf_error err;
    const kerf_status status = kerf_detokenize(&tokens, model, SRV_ITEMS(prompt->ids, int32_t),
                                               SRV_LENGTH(prompt->ids, int32_t), KERF_TEXT_KEEP_SPECIAL, &err);
    if (!srv_check(&job->problem, status, &err)) return;
    kerf_buffer_append(&prompt->text, tokens->text, tokens->text_size);
    kerf_tokens_free(tokens);
}

static void read_prompts(srv_job *job) {
    const srv_field given = srv_required(srv_member(&job->body, "prompt"));
    const uint32_t flags = srv_bool(srv_member(&job->body, "add_special_tokens"), true) ? 0 : KERF_TOKENIZE_BARE;
    const size_t count = srv_is(given, KERF_JSON_ARRAY) ? srv_length(given) : 0;
    if (count == 0 || !(srv_is(srv_item(&given, 0), KERF_JSON_STRING) || srv_is(srv_item(&given, 0), KERF_JSON_ARRAY)))
        read_prompt(job, given, flags);
    else if (count > SRV_CHOICE_LIMIT)
        srv_refuse(given, "has more prompts than the limit of %d", SRV_CHOICE_LIMIT);
    else
        for (size_t i = 0; i < count; i++) read_prompt(job, srv_item(&given, i), flags);
}

static void read_request(srv_job *job) {
    const srv_field *body = &job->body;
    srv_refuse_unsupported(body, unsupported);
    srv_openai_read(job);
    job->echo = srv_bool(srv_member(body, "echo"), false);
    job->top_logprobs = (int32_t)srv_integer(srv_member(body, "logprobs"), 0, SRV_TOP_LOGPROBS_LIMIT, -1);
    job->options.max_tokens = (uint32_t)srv_integer(srv_member(body, "max_tokens"), 0, INT32_MAX, DEFAULT_MAX_TOKENS);
    /* To the library, only a request that scores its prompt can have no reply. */
    if (job->options.max_tokens == 0 || (job->echo && job->top_logprobs >= 0))
        job->options.flags |= KERF_REQUEST_PROMPT_LOGPROBS;
    read_prompts(job);
    srv_read_structure(job, body);
    job->options.text_flags |= KERF_TEXT_CONTINUES;
}

/* How much of `text` a prompt's token spells. A start token spells none, and a first word may lose its space. */
static size_t spelled(const char *text, size_t left, const char *bytes, size_t size) {
    if (size > 0 && size <= left && memcmp(text, bytes, size) == 0) return size;
    return size > 1 && bytes[0] == ' ' ? spelled(text, left, bytes + 1, size - 1) : 0;
}

/* Writes each token's `text_offset`: in characters, from the start of the prompt. */
static void write_offsets(kerf_buffer *out, const srv_job *job, srv_choice *choice, size_t first) {
    const kerf_buffer *prompt = &choice->prompt->text;
    for (size_t i = first, at = 0; i < srv_token_count(choice); i++) {
        size_t size;
        const char *bytes = kerf_token_bytes(job->model->files, SRV_ITEMS(choice->tokens, srv_token)[i].id, &size);
        if (i == choice->scored) choice->sent_characters = kerf_utf8_length((kerf_str){prompt->data, prompt->size});
        srv_json_comma(out);
        srv_json(out, "%zu", choice->sent_characters);
        if (i < choice->scored) {
            size = spelled(srv_string(prompt) + at, prompt->size - at, bytes, size);
            bytes = srv_string(prompt) + at;
            at += size;
        }
        choice->sent_characters += kerf_utf8_length((kerf_str){bytes, size});
    }
}

static void write_alternative(kerf_buffer *out, const srv_job *job, int32_t id, float logprob) {
    srv_json_comma(out);
    srv_write_token(out, job, id);
    srv_json(out, ":%g", logprob);
}

/* Writes one entry of `top_logprobs`, which always includes the token itself. */
static void write_alternatives(kerf_buffer *out, const srv_job *job, const srv_choice *choice, srv_token token) {
    bool is_listed = false;
    kerf_buffer_puts(out, "{");
    for (uint32_t k = 0; k < token.top_count && k < (uint32_t)job->top_logprobs; k++) {
        const kerf_token_value alternative = SRV_ITEMS(choice->top, kerf_token_value)[token.top_start + k];
        write_alternative(out, job, alternative.token, alternative.value);
        is_listed |= alternative.token == token.id;
    }
    if (!is_listed) write_alternative(out, job, token.id, token.logprob);
    kerf_buffer_puts(out, "}");
}

static void write_logprobs(kerf_buffer *out, const srv_job *job, srv_choice *choice) {
    const srv_token *tokens = SRV_ITEMS(choice->tokens, srv_token);
    const size_t count = srv_token_count(choice);
    const size_t first = choice->announced || job->echo ? choice->sent_tokens : choice->scored;
    srv_json(out, "{'tokens':[");
    for (size_t i = first; i < count; i++) {
        srv_json_comma(out);
        srv_write_token(out, job, tokens[i].id);
    }
    srv_json(out, "],'token_logprobs':[");
    for (size_t i = first; i < count; i++) srv_json(out, i > first ? ",%g" : "%g", tokens[i].logprob);
    srv_json(out, "],'top_logprobs':[");
    for (size_t i = first; i < count && !out->failed; i++) {
        srv_json_comma(out);
        if (i == 0 && choice->scored > 0)
            kerf_buffer_puts(out, "null");
        else
            write_alternatives(out, job, choice, tokens[i]);
    }
    srv_json(out, "],'text_offset':[");
    write_offsets(out, job, choice, first);
    kerf_buffer_puts(out, "]}");
}

/* There is one part, unless a model reasons before it fills a schema. This API has no place for that. */
static srv_part *content_of(const srv_choice *choice) {
    srv_part *last = srv_last_part(choice);
    return last && last->kind == KERF_PART_CONTENT ? last : NULL;
}

static void write_choice(kerf_buffer *out, const srv_job *job, srv_choice *choice) {
    srv_part none = {0}, *part = content_of(choice) ? content_of(choice) : &none;
    const kerf_buffer *echo = job->echo && !choice->announced ? &choice->prompt->text : &none.text;
    srv_json_comma(out);
    srv_json(out, "{'index':%u,'text':'%.*s%.*s','logprobs':", choice->index, (int)echo->size, srv_string(echo),
             (int)(part->text.size - part->sent), srv_string(&part->text) + part->sent);
    part->sent = part->text.size;
    if (job->top_logprobs >= 0)
        write_logprobs(out, job, choice);
    else
        kerf_buffer_puts(out, "null");
    srv_openai_close_choice(out, job, choice, choice->finish != KERF_FINISH_NONE);
}

static void write_whole(kerf_buffer *out, srv_job *job) {
    srv_openai_open(out, job, "cmpl", "text_completion");
    for (uint32_t i = 0; i < job->choice_count; i++) write_choice(out, job, &job->choices[i]);
    srv_openai_close(out, job);
}

static void write_update(kerf_buffer *out, srv_job *job, srv_choice *choice) {
    const srv_part *part = content_of(choice);
    if (!choice->finish && !srv_openai_has_unsent(job, choice) && (!part || part->sent == part->text.size)) return;
    srv_openai_open(out, job, "cmpl", "text_completion");
    write_choice(out, job, choice);
    srv_openai_close_chunk(out, job);
}

static void write_end(kerf_buffer *out, srv_job *job) { srv_openai_end(out, job, "cmpl", "text_completion"); }

const srv_api srv_completions_api = {
    .read = read_request, .whole = write_whole, .update = write_update, .end = write_end};
