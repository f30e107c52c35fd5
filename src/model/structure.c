/* The public calls for structures and their parsers. */
#include "model/structure.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/options.h"
#include "model/constraint.h"
#include "text/reply/splitter.h"

struct kerf_parser {
    kerf_structure *structure;
    kerf_splitter splitter;
};

static kerf_status need_trie(kerf_structure *structure, kerf_error *err) {
    kerf_model *model = (kerf_model *)structure->model; /* its trie changes only under the lock */
    if (model->info.end_token_count == 0)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s has no end token with which to end a structured reply",
                         model->info.name);
    kerf_status status = KERF_OK;
    pthread_mutex_lock(&model->trie_lock);
    if (model->trie.size == 0)
        status = kerf_token_trie_init(&model->trie, model->tokenizer, model->info.end_tokens,
                                      model->info.end_token_count, err);
    if (status != KERF_OK) kerf_token_trie_free(&model->trie);
    pthread_mutex_unlock(&model->trie_lock);
    structure->trie = &model->trie;
    return status;
}

/* With no tools, the marks of calls stay hidden like any special token. */
static void choose_shown(kerf_structure *structure) {
    const kerf_dialect *dialect = structure->spec.dialect;
    kerf_markers *shown = &structure->shown;
    const kerf_mark first = structure->spec.tools.count > 0 ? KERF_MARK_OPEN : KERF_MARK_THINK_OPEN;
    for (uint32_t i = 0; i < dialect->tokens.count; i++)
        if (kerf_dialect_mentions(dialect, first, dialect->tokens.texts[i]))
            shown->ids[shown->count++] = dialect->tokens.ids[i];
}

static kerf_status fill(kerf_structure *structure, const kerf_structure_options *options, kerf_error *err) {
    const kerf_model *model = structure->model;
    const kerf_dialect *dialect = &model->dialect;
    KERF_TRY(kerf_reply_spec_init(&structure->spec, dialect, options, err));
    if (structure->spec.enforces != KERF_ENFORCE_NOTHING) KERF_TRY(need_trie(structure, err));
    choose_shown(structure);
    const char *close = kerf_dialect_mark(dialect, KERF_MARK_THINK_CLOSE);
    structure->reasoning_budget = options->reasoning_budget;
    if (options->reasoning_budget > 0 && *close)
        KERF_TRY(kerf_tokenizer_encode(&structure->closing, model->tokenizer, close, strlen(close), NULL, err));
    return kerf_constraint_prepare(structure, err);
}

kerf_status kerf_structure_compile(kerf_structure **out, const kerf_model *model, const kerf_structure_options *options,
                                   kerf_error *err) {
    *out = NULL;
    kerf_structure_options own;
    KERF_TRY(kerf_options_copy(&own, sizeof own, options, "kerf_structure_options", err));
    KERF_TRY(kerf_flags_check(own.flags, KERF_STRUCTURE_KNOWN_NAMES, "kerf_structure_options.flags", err));
    KERF_TRY(kerf_model_need_tokenizer(model, err));
    kerf_structure *structure = calloc(1, sizeof *structure);
    if (!structure) return kerf_fail_memory(err);
    atomic_init(&structure->holders, 1);
    structure->model = model;
    const kerf_status status = fill(structure, &own, err);
    if (status == KERF_OK)
        *out = structure;
    else
        kerf_structure_free(structure);
    return status;
}

kerf_structure *kerf_structure_hold(const kerf_structure *structure) {
    kerf_structure *held = (kerf_structure *)structure;
    atomic_fetch_add(&held->holders, 1);
    return held;
}

void kerf_structure_free(kerf_structure *structure) {
    if (!structure || atomic_fetch_sub(&structure->holders, 1) > 1) return;
    kerf_reply_spec_free(&structure->spec);
    free(structure->closing.ids);
    free(structure->mark_enders.ids);
    free(structure);
}

size_t kerf_structure_bytes(const kerf_structure *structure) {
    return sizeof *structure + structure->spec.json.arena.total + kerf_grammar_memory(&structure->spec.grammar) +
           structure->mark_enders.capacity * sizeof(int32_t);
}

kerf_reasoning kerf_structure_reasoning(const kerf_structure *structure, const int32_t *prompt, size_t count) {
    return kerf_dialect_reasoning(structure->spec.dialect, structure->model->tokenizer, prompt, count);
}

kerf_status kerf_parser_open(kerf_parser **out, const kerf_structure *structure, const int32_t *prompt,
                             size_t prompt_count, kerf_error *err) {
    kerf_parser *parser = *out = malloc(sizeof *parser);
    if (!parser) return kerf_fail_memory(err);
    parser->structure = kerf_structure_hold(structure);
    kerf_splitter_init(&parser->splitter, &structure->spec, kerf_structure_reasoning(structure, prompt, prompt_count));
    return KERF_OK;
}

kerf_status kerf_parser_push(const kerf_part **parts, size_t *count, kerf_parser *parser, const char *text, size_t size,
                             kerf_finish finish, kerf_error *err) {
    const bool succeeded = kerf_splitter_push(&parser->splitter, (kerf_str){text, size}, finish);
    *parts = parser->splitter.parts;
    *count = succeeded ? parser->splitter.part_count : 0;
    return succeeded ? KERF_OK : kerf_fail_memory(err);
}

void kerf_parser_free(kerf_parser *parser) {
    if (!parser) return;
    kerf_splitter_free(&parser->splitter);
    kerf_structure_free(parser->structure);
    free(parser);
}
