/* OpenAI's /v1/embeddings. */
#include "server/api/openai/embeddings.h"

#include <nettle/base64.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "base64 holds floats as they lie in memory");

enum { BYTES_PER_TOKEN = 5 }; /* the library's id and type */

srv_embedding *srv_embedding_start(srv_job *job, kerf_task task, srv_field list, size_t count) {
    kerf_error err;
    srv_check(&job->problem, kerf_model_need_task(job->model->files, task, &err), &err);
    if (count > SRV_INPUT_LIMIT) srv_refuse(list, "has %zu items, and the limit is %d", count, SRV_INPUT_LIMIT);
    if (job->problem.status) return NULL;
    srv_embedding *state = job->api_state = kerf_json_alloc(&job->json, 1, sizeof *state);
    kerf_input *inputs = kerf_json_alloc(&job->json, count, sizeof *inputs);
    if (!state || !inputs) return srv_fail_memory(&job->problem), NULL;
    *state =
        (srv_embedding){inputs, count, .options = {sizeof state->options, .progress = srv_job_progress, .user = job}};
    /* An input's tokens have no bound in its bytes, since a prompt and a template add to them. */
    return srv_job_hold(job, count * job->context * BYTES_PER_TOKEN) ? state : NULL;
}

kerf_input srv_read_input(srv_field text) {
    if (!srv_is(srv_required(text), KERF_JSON_STRING)) srv_refuse(text, "must be a string");
    return (kerf_input){.text = kerf_json_text(text.value), .size = kerf_json_size(text.value)};
}

static kerf_input read_ids(srv_job *job, srv_field list) {
    const size_t count = srv_length(list);
    int32_t *ids = kerf_json_alloc(&job->json, count, sizeof *ids);
    if (!ids) srv_fail_memory(&job->problem);
    for (size_t i = 0; ids && i < count; i++)
        ids[i] = (int32_t)srv_integer(srv_required(srv_item(&list, i)), 0, INT32_MAX, 0);
    return (kerf_input){.ids = ids, .id_count = count};
}

srv_embedding *srv_embedding_read(srv_job *job, srv_field input) {
    const bool is_list =
        srv_is(srv_required(input), KERF_JSON_ARRAY) && !kerf_json_is_number(kerf_json_at(input.value, 0));
    srv_embedding *state = srv_embedding_start(job, KERF_TASK_EMBED, input, is_list ? srv_length(input) : 1);
    if (!state) return NULL;
    for (size_t i = 0; i < state->count; i++) {
        const srv_field item = is_list ? srv_item(&input, i) : input;
        state->inputs[i] = srv_is(item, KERF_JSON_ARRAY) ? read_ids(job, item) : srv_read_input(item);
    }
    state->options.dimensions = (uint32_t)srv_integer(srv_member(&job->body, "dimensions"), 1, INT32_MAX, 0);
    return state;
}

void srv_read_input_options(srv_job *job, kerf_embed_options *options) {
    const srv_field *body = &job->body;
    const bool truncates = srv_bool(srv_member(body, "truncate"), srv_bool(srv_member(body, "truncation"), false));
    const int64_t tokens = srv_integer(srv_member(body, "truncate_prompt_tokens"), -1, INT32_MAX, 0);
    if (truncates || tokens) options->flags |= KERF_EMBED_TRUNCATE;
    options->context = (uint32_t)KERF_MAX(tokens, 0);
    options->prompt_name = srv_name(srv_member(body, "prompt_name"), srv_name(srv_member(body, "input_type"), NULL));
}

void srv_embedding_run(srv_job *job) {
    srv_embedding *state = job->api_state;
    const uint32_t usual = kerf_engine_describe(job->model->engine)->dimensions;
    if (!srv_job_hold(job, 2 * state->count * usual * sizeof(float))) return;
    kerf_embeddings *result;
    kerf_error err;
    const kerf_status status =
        kerf_embed(&result, job->model->engine, state->inputs, state->count, &state->options, &err);
    if (!srv_job_check_engine(job, status, &err)) return;
    const size_t size = result->count * result->dimensions * sizeof(float);
    void *values = kerf_json_alloc(&job->json, size, 1);
    if (values)
        state->values = memcpy(values, result->values, size);
    else
        srv_fail_memory(&job->problem);
    state->dimensions = result->dimensions;
    job->usage.prompt = (uint32_t)result->tokens;
    kerf_embeddings_free(result);
}

static void write_base64(kerf_buffer *out, const uint8_t *bytes, size_t size) {
    enum { PIECE = 768 }; /* a multiple of 3, so that only the last is padded */
    char text[BASE64_ENCODE_RAW_LENGTH(PIECE)];
    for (size_t at = 0, piece = 0; at < size; at += piece) {
        piece = KERF_MIN(PIECE, size - at);
        base64_encode_raw(text, piece, bytes + at);
        kerf_buffer_append(out, text, BASE64_ENCODE_RAW_LENGTH(piece));
    }
}

void srv_write_vector(kerf_buffer *out, const srv_embedding *state, size_t index) {
    const float *vector = state->values + index * state->dimensions;
    kerf_buffer_puts(out, state->as_base64 ? "\"" : "[");
    if (state->as_base64) write_base64(out, (const uint8_t *)vector, state->dimensions * sizeof *vector);
    for (uint32_t i = 0; i < state->dimensions && !state->as_base64; i++) srv_json(out, i ? ",%g" : "%g", vector[i]);
    kerf_buffer_puts(out, state->as_base64 ? "\"" : "]");
}

void srv_write_encoder_origin(kerf_buffer *out, const srv_job *job) {
    srv_json(out, "'model':'%s','model_digest':'%s','system_fingerprint':'%s',", srv_job_model_name(job), job->digest,
             kerf_engine_describe(job->model->engine)->system_fingerprint);
    srv_json(out, "'usage':{'prompt_tokens':%u,'total_tokens':%u}", job->usage.prompt, job->usage.prompt);
}

static void read_request(srv_job *job) {
    const srv_field input = srv_member(&job->body, "input"), format = srv_member(&job->body, "encoding_format");
    srv_embedding *state = srv_embedding_read(job, input);
    if (!state) return;
    if (state->count == 0) srv_refuse(input, "must not be empty");
    const char *name = srv_name(format, "float");
    state->as_base64 = strcmp(name, "base64") == 0;
    if (!state->as_base64 && strcmp(name, "float") != 0) srv_refuse(format, "must be float or base64");
    srv_read_input_options(job, &state->options);
    if (srv_bool(srv_member(&job->body, "normalize"), false)) state->options.flags |= KERF_EMBED_NORMALIZE;
    srv_accept(&job->body, (const char *const[]){"user", NULL});
}

static void write_reply(kerf_buffer *out, srv_job *job) {
    const srv_embedding *state = job->api_state;
    srv_json(out, "{'object':'list','data':[");
    for (size_t i = 0; i < state->count; i++) {
        srv_json_comma(out);
        srv_json(out, "{'object':'embedding','index':%zu,'embedding':", i);
        srv_write_vector(out, state, i);
        kerf_buffer_puts(out, "}");
    }
    kerf_buffer_puts(out, "],");
    srv_write_encoder_origin(out, job);
    kerf_buffer_puts(out, "}");
}

const srv_api srv_embeddings_api = {.read = read_request, .run = srv_embedding_run, .whole = write_reply};
