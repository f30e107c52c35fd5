#include "kerf/infill.h"

#include <string.h>

#include "model/model.h"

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
static kerf_status find_token(int32_t *out, const kerf_model *model, const char *text, kerf_error *err) {
    kerf_tokens *tokens;
    KERF_TRY(kerf_tokenize(&tokens, model, text, strlen(text), *text ? KERF_TOKENIZE_BARE : 0, err));
    *out = tokens->count == 1 ? tokens->ids[0] : -1;
    kerf_tokens_free(tokens);
    return KERF_OK;
}

static kerf_status find_form(const infill_form **out, const kerf_model *model, kerf_error *err) {
    for (const infill_form *form = forms; form < forms + KERF_COUNT(forms); form++) {
        int32_t prefix = 0, suffix = 0, middle = 0;
        KERF_TRY(find_token(&prefix, model, form->prefix, err));
        KERF_TRY(find_token(&suffix, model, form->suffix, err));
        if (form->middle) KERF_TRY(find_token(&middle, model, form->middle, err));
        *out = form;
        if (prefix >= 0 && suffix >= 0 && middle >= 0) return KERF_OK;
    }
    return kerf_fail(err, KERF_E_UNSUPPORTED, "a suffix needs a model that has fill-in-the-middle tokens, such as %s",
                     forms[0].prefix);
}

/* Adds nothing unless `text` is one token. */
static kerf_status add_token(kerf_buffer *ids, const kerf_model *model, const char *text, kerf_error *err) {
    int32_t id = -1;
    if (text) KERF_TRY(find_token(&id, model, text, err));
    if (id >= 0) kerf_buffer_append(ids, &id, sizeof id);
    return KERF_OK;
}

static kerf_status add_part(kerf_buffer *ids, const kerf_model *model, const char *mark, kerf_str text,
                            uint32_t context, kerf_error *err) {
    KERF_TRY(add_token(ids, model, mark, err));
    kerf_tokens *tokens;
    KERF_TRY(kerf_tokenize_within(&tokens, model, text.data, text.size, KERF_TOKENIZE_BARE | KERF_TOKENIZE_PLAIN,
                                  context, err));
    kerf_buffer_append(ids, tokens->ids, tokens->count * sizeof *tokens->ids);
    kerf_tokens_free(tokens);
    return KERF_OK;
}

static kerf_status add_prompt(kerf_buffer *ids, const kerf_model *model, kerf_str prefix, kerf_str suffix,
                              uint32_t context, kerf_error *err) {
    const infill_form *form = forms;
    KERF_TRY(find_form(&form, model, err));
    KERF_TRY(add_token(ids, model, "", err));
    if (form->suffix_is_first) KERF_TRY(add_part(ids, model, form->suffix, suffix, context, err));
    KERF_TRY(add_part(ids, model, form->prefix, prefix, context, err));
    if (!form->suffix_is_first) KERF_TRY(add_part(ids, model, form->suffix, suffix, context, err));
    return add_token(ids, model, form->middle, err);
}

/* Frees `ids`. `status` is that of writing them. */
static kerf_status hand_over(kerf_tokens **out, const kerf_model *model, kerf_buffer *ids, kerf_status status,
                             kerf_error *err) {
    *out = NULL;
    if (status == KERF_OK && ids->failed) status = kerf_fail_memory(err);
    if (status == KERF_OK)
        status = kerf_detokenize(out, model, (const int32_t *)ids->data, ids->size / sizeof(int32_t),
                                 KERF_TEXT_KEEP_SPECIAL, err);
    kerf_buffer_free(ids);
    return status;
}

kerf_status kerf_tokenize_infill(kerf_tokens **out, const kerf_model *model, const char *prefix, size_t prefix_size,
                                 const char *suffix, size_t suffix_size, uint32_t context, kerf_error *err) {
    kerf_buffer ids = {0};
    const kerf_status status =
        add_prompt(&ids, model, (kerf_str){prefix, prefix_size}, (kerf_str){suffix, suffix_size}, context, err);
    return hand_over(out, model, &ids, status, err);
}

kerf_status kerf_infill_stop_tokens(kerf_tokens **out, const kerf_model *model, kerf_error *err) {
    kerf_buffer ids = {0};
    kerf_status status = KERF_OK;
    for (size_t i = 0; i < KERF_COUNT(endings) && status == KERF_OK; i++)
        status = add_token(&ids, model, endings[i], err);
    return hand_over(out, model, &ids, status, err);
}
