#include "server/api/openai/infill.h"

static void add_ids(kerf_buffer *ids, kerf_tokens *tokens) {
    kerf_buffer_append(ids, tokens->ids, tokens->count * sizeof *tokens->ids);
    kerf_tokens_free(tokens);
}

void srv_read_infill(srv_prompt *prompt, srv_job *job, srv_field prefix, srv_field suffix) {
    srv_copy_string(&prompt->text, prefix);
    const size_t cut = prompt->text.size;
    srv_copy_string(&prompt->text, suffix);
    if (prompt->text.failed) srv_fail_memory(&job->problem);
    if (job->problem.status) return;
    const kerf_model *model = job->model->files;
    const char *text = srv_string(&prompt->text);
    kerf_tokens *tokens;
    kerf_error err;
    const kerf_status status =
        kerf_tokenize_infill(&tokens, model, text, cut, text + cut, prompt->text.size - cut, job->context, &err);
    if (status == KERF_E_UNSUPPORTED) srv_refuse(suffix, "cannot be used: %s", err.message);
    if (!srv_check(&job->problem, status, &err)) return;
    add_ids(&prompt->ids, tokens);
    const bool is_first = prompt == SRV_ITEMS(job->prompts, srv_prompt);
    if (is_first && srv_check(&job->problem, kerf_infill_stop_tokens(&tokens, model, &err), &err))
        add_ids(&job->stop_tokens, tokens);
}
