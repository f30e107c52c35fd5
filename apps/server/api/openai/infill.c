#include "server/api/openai/infill.h"

#include <string.h>

#include "server/api/settings.h"

/* A model has the first form whose marks are all tokens of its own. */
typedef struct {
    const char *prefix, *suffix, *middle; /* a form may lack the last */
    bool suffix_is_first;
} infill_form;

static const infill_form forms[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", false},
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>", false},
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>", false},
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>", false},
    {"<\uff5cfim\u2581begin\uff5c>", "<\uff5cfim\u2581hole\uff5c>", "<\uff5cfim\u2581end\uff5c>", false},
    {"\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>", false},
    {"<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", true},
    {"[PREFIX]", "[SUFFIX]", NULL, true},
};

static const char *const endings[] = {"<|endoftext|>", "<|fim_pad|>", "<|file_sep|>",       "<|repo_name|>",
                                      "<fim_pad>",     "<file_sep>",  "<|file_separator|>", "\u2581<EOT>"};

/* The id of a text that is one token, or -1. A tokenizer's own start token is that of the empty text. */
static int32_t find_token(srv_job *job, const char *text) {
    kerf_tokens *tokens;
    kerf_error err;
    const uint32_t flags = *text ? KERF_TOKENIZE_BARE : 0;
    if (!srv_check(&job->problem, kerf_tokenize(&tokens, job->model->files, text, strlen(text), flags, &err), &err))
        return -1;
    const int32_t id = tokens->count == 1 ? tokens->ids[0] : -1;
    kerf_tokens_free(tokens);
    return id;
}

static void add_token(kerf_buffer *ids, srv_job *job, const char *text) {
    const int32_t id = text ? find_token(job, text) : -1;
    if (id >= 0) kerf_buffer_append(ids, &id, sizeof id);
}

static void add_part(srv_prompt *prompt, srv_job *job, const char *mark, srv_field text) {
    add_token(&prompt->ids, job, mark);
    srv_read_text(prompt, job, text, KERF_TOKENIZE_BARE | KERF_TOKENIZE_PLAIN);
}

static const infill_form *find_form(srv_job *job) {
    for (const infill_form *form = forms; form < forms + KERF_COUNT(forms); form++)
        if (find_token(job, form->prefix) >= 0 && find_token(job, form->suffix) >= 0 &&
            (!form->middle || find_token(job, form->middle) >= 0))
            return form;
    return NULL;
}

void srv_read_infill(srv_prompt *prompt, srv_job *job, srv_field prefix, srv_field suffix) {
    const infill_form *form = find_form(job);
    if (!form) {
        srv_refuse(suffix, "needs a model that has fill-in-the-middle tokens, such as %s", forms[0].prefix);
        return;
    }
    add_token(&prompt->ids, job, "");
    if (form->suffix_is_first) add_part(prompt, job, form->suffix, suffix);
    add_part(prompt, job, form->prefix, prefix);
    if (!form->suffix_is_first) add_part(prompt, job, form->suffix, suffix);
    add_token(&prompt->ids, job, form->middle);
    const bool is_first = prompt == SRV_ITEMS(job->prompts, srv_prompt);
    for (size_t i = 0; i < KERF_COUNT(endings) && is_first; i++) add_token(&job->stop_tokens, job, endings[i]);
}
