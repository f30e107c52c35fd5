/* /v1/rerank and /v2/rerank, with the fields of both Cohere's and Jina's form. */
#include "server/api/openai/embeddings.h"

typedef struct {
    size_t index;
    float score;
} ranked;

typedef struct {
    const srv_embedding *documents;
    kerf_input query;
    bool returns_documents;
    size_t top_n;
    ranked *results;
} reranking;

static void read_request(srv_job *job) {
    static const srv_unsupported unsupported[] = {{"rank_fields", "[\"text\"]"}, {"max_chunks_per_doc", "1"}, {0}};
    const srv_field *body = &job->body, documents = srv_required(srv_member(body, "documents"));
    srv_embedding *state = srv_embedding_start(job, KERF_TASK_RERANK, documents, srv_length(documents));
    if (!state) return;
    for (size_t i = 0; i < state->count; i++) {
        const srv_field item = srv_item(&documents, i);
        state->inputs[i] = srv_read_input(srv_is(item, KERF_JSON_OBJECT) ? srv_member(&item, "text") : item);
    }
    srv_read_input_options(job, &state->options);
    const srv_field most = srv_member(body, "max_tokens_per_doc");
    if (most.value) state->options.flags |= KERF_EMBED_TRUNCATE;
    if (srv_integer(most, 1, INT32_MAX, INT32_MAX) < job->context)
        srv_refuse(most, "is below the context of %u; truncate_prompt_tokens limits a query and a document together",
                   job->context);
    srv_refuse_unsupported(body, unsupported);
    srv_accept(body, (const char *const[]){"priority", "user", NULL});

    const size_t top_n = (size_t)srv_integer(srv_member(body, "top_n"), 0, INT32_MAX, 0);
    reranking *self = job->api_state = kerf_json_alloc(&job->json, 1, sizeof *self);
    ranked *results = kerf_json_alloc(&job->json, state->count, sizeof *results);
    if (!self || !results) {
        srv_fail_memory(&job->problem);
        return;
    }
    *self = (reranking){state, .top_n = top_n ? KERF_MIN(top_n, state->count) : state->count, results};
    self->query = srv_read_input(srv_member(body, "query"));
    self->returns_documents = srv_bool(srv_member(body, "return_documents"), !kerf_starts_with(job->path, "/v2/"));
}

static void run(srv_job *job) {
    reranking *self = job->api_state;
    const srv_embedding *documents = self->documents;
    kerf_ranking *ranking;
    kerf_error err;
    const kerf_status status = kerf_rerank(&ranking, job->model->engine, &self->query, documents->inputs,
                                           documents->count, &documents->options, &err);
    if (!srv_job_check_engine(job, status, &err)) return;
    for (size_t i = 0; i < self->top_n; i++)
        self->results[i] = (ranked){ranking->order[i], ranking->scores[ranking->order[i]]};
    job->usage.prompt = (uint32_t)ranking->tokens;
    kerf_ranking_free(ranking);
}

static void write_reply(kerf_buffer *out, srv_job *job) {
    const reranking *self = job->api_state;
    srv_json(out, "{'id':'rerank-%s','object':'list','results':[", job->id);
    for (const ranked *result = self->results; result < self->results + self->top_n; result++) {
        const kerf_input *document = &self->documents->inputs[result->index];
        srv_json_comma(out);
        srv_json(out, "{'index':%zu,'relevance_score':%g", result->index, result->score);
        if (self->returns_documents) srv_json(out, ",'document':{'text':'%.*s'}", (int)document->size, document->text);
        kerf_buffer_puts(out, "}");
    }
    srv_json(out, "],'meta':{'tokens':{'input_tokens':%u}},", job->usage.prompt);
    srv_write_encoder_origin(out, job);
    kerf_buffer_puts(out, "}");
}

const srv_api srv_rerank_api = {.read = read_request, .run = run, .whole = write_reply};
