/* Ollama's POST /api/embed, and its older /api/embeddings. A request with no input only loads the model. */
#include "server/api/ollama/ollama.h"
#include "server/api/openai/embeddings.h"

static srv_embedding *read_input(srv_job *job, srv_field input) {
    srv_ollama_read_keep_alive(job);
    const srv_field options = srv_watch(&job->json, srv_member(&job->body, "options"));
    if (options.value && !srv_is(options, KERF_JSON_OBJECT)) srv_refuse(options, "must be an object");
    if (options.asked) srv_list_unknown(&job->ignored, &options);
    const bool truncates = srv_bool(srv_member(&job->body, "truncate"), true);
    const bool is_empty = srv_is(input, KERF_JSON_STRING)  ? !kerf_json_size(input.value)
                          : srv_is(input, KERF_JSON_ARRAY) ? !kerf_json_count(input.value)
                                                           : !input.value;
    srv_embedding *state = is_empty ? NULL : srv_embedding_read(job, input);
    if (state && truncates) state->options.flags |= KERF_EMBED_TRUNCATE;
    return state;
}

static void read_request(srv_job *job) {
    srv_embedding *state = read_input(job, srv_member(&job->body, "input"));
    const srv_field older = srv_member(&job->body, "prompt");
    if (state) state->options.flags |= KERF_EMBED_NORMALIZE;
    if (!state && older.value) srv_refuse(older, "must be spelled input");
}

static void read_older_request(srv_job *job) {
    const srv_field prompt = srv_member(&job->body, "prompt"), newer = srv_member(&job->body, "input");
    if (prompt.value) srv_read_input(prompt);
    if (!read_input(job, prompt) && newer.value) srv_refuse(newer, "must be spelled prompt, or sent to /api/embed");
}

static void run(srv_job *job) {
    if (job->api_state) srv_embedding_run(job);
}

static void write_reply(kerf_buffer *out, srv_job *job) {
    const srv_embedding *state = job->api_state;
    srv_json(out, "{'embeddings':[");
    for (size_t i = 0; state && i < state->count; i++) {
        srv_json_comma(out);
        srv_write_vector(out, state, i);
    }
    srv_json(out, "],'prompt_eval_count':%u", job->usage.prompt);
    srv_ollama_write_durations(out, job);
    kerf_buffer_puts(out, ",");
    srv_write_encoder_origin(out, job);
    kerf_buffer_puts(out, "}");
}

static void write_older_reply(kerf_buffer *out, srv_job *job) {
    srv_json(out, "{'embedding':%s", job->api_state ? "" : "[]");
    if (job->api_state) srv_write_vector(out, job->api_state, 0);
    kerf_buffer_puts(out, "}");
}

const srv_api srv_ollama_embed_api = {.read = read_request, .run = run, .whole = write_reply};
const srv_api srv_ollama_embeddings_api = {.read = read_older_request, .run = run, .whole = write_older_reply};
