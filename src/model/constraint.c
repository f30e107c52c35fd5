#include "model/constraint.h"

#include <stdlib.h>

/* How far the reply has been parsed: a scanner, and the text on which it has yet to decide. */
typedef struct {
    kerf_reply_scanner scanner;
    size_t size;
    char held[KERF_MARK_LIMIT];
} parser_state;

/* Where a tool call has opened: its start node, and the text after its mark, which is `held` and then `rest`. */
typedef struct {
    kerf_node_id start; /* KERF_DEAD if no call has opened */
    kerf_str held, rest;
} call_opening;

struct kerf_constraint {
    const kerf_structure *structure;
    kerf_matcher *matcher; /* NULL if only the budget rules out tokens */
    bool in_grammar;       /* the grammar has taken over: from the start, or since a call opened */
    parser_state parsed;
    uint64_t reasoning_tokens;
    size_t forced; /* tokens of the reasoning's closing mark that have been drawn since the budget ran out */
    uint8_t mask[];
};

static kerf_node_id start_after(const kerf_reply_scanner *scanner, kerf_reply_piece_kind kind) {
    const kerf_reply_spec *spec = scanner->spec;
    if (spec->enforces != KERF_ENFORCE_CALLS || (kind != KERF_PIECE_OPEN && kind != KERF_PIECE_CALL)) return KERF_DEAD;
    if (kind == KERF_PIECE_OPEN) return spec->after_open;
    return spec->after_call[scanner->tool - spec->tools.items];
}

/* Reads until the text ends, or until masks are to take over. */
static call_opening read_text(parser_state *r, kerf_str text) {
    for (size_t i = 0; i < text.size; i++) {
        r->held[r->size++] = text.data[i];
        kerf_str held = {r->held, r->size};
        for (kerf_reply_piece piece; (piece = kerf_reply_scanner_next(&r->scanner, held, false)).size > 0;) {
            held = kerf_str_cut(held, piece.size, held.size);
            const kerf_node_id start = start_after(&r->scanner, piece.kind);
            if (start) return (call_opening){start, held, kerf_str_cut(text, i + 1, text.size)};
        }
        memmove(r->held, held.data, r->size = held.size);
    }
    return (call_opening){.start = KERF_DEAD};
}

/* A token's bytes as they appear in the reply's text: none for a hidden special token. */
static kerf_str text_of(const kerf_structure *structure, int32_t token) {
    const kerf_tokenizer *tokenizer = structure->model->tokenizer;
    const bool is_shown = !kerf_tokenizer_is_special(tokenizer, token) ||
                          kerf_ids_have(structure->shown.ids, structure->shown.count, token);
    return is_shown ? kerf_tokenizer_bytes(tokenizer, token) : (kerf_str){"", 0};
}

static void note_last_bytes(bool *is_last, const kerf_spellings *mark) {
    for (size_t i = 0; i < mark->count; i++) {
        const kerf_str text = kerf_trimmed(kerf_str_of(mark->items[i]));
        if (text.size > 0) is_last[(uint8_t)text.data[text.size - 1]] = true;
    }
}

/* Whether the token alone opens a call and goes on into it. */
static bool runs_into_call(const kerf_reply_spec *spec, kerf_str text) {
    static const kerf_reply_state states[] = {KERF_AT_START, KERF_IN_REASONING, KERF_IN_CONTENT};
    for (size_t i = 0; i < KERF_COUNT(states); i++) {
        parser_state r;
        r.size = 0;
        kerf_reply_scanner_init(&r.scanner, spec, KERF_REASONING_POSSIBLE);
        r.scanner.state = states[i];
        const call_opening o = read_text(&r, text);
        if (o.start && o.held.size + o.rest.size > 0) return true;
    }
    return false;
}

kerf_status kerf_constraint_prepare(kerf_structure *structure, kerf_error *err) {
    const kerf_reply_spec *spec = &structure->spec;
    if (spec->enforces != KERF_ENFORCE_CALLS) return KERF_OK;
    bool is_last[UINT8_MAX + 1] = {0};
    note_last_bytes(is_last, &spec->dialect->marks[KERF_MARK_OPEN]);
    note_last_bytes(is_last, &spec->dialect->marks[KERF_MARK_CALL]);
    for (int32_t id = 0, count = (int32_t)kerf_tokenizer_size(structure->model->tokenizer); id < count; id++) {
        const kerf_str text = text_of(structure, id);
        size_t at = 0;
        while (at < text.size && !is_last[(uint8_t)text.data[at]]) at++;
        if (at == text.size || kerf_token_trie_is_end(structure->trie, id)) continue;
        KERF_TRY(kerf_id_list_push(&structure->mark_enders, id, err));
        structure->has_whole_mark_token = structure->has_whole_mark_token || runs_into_call(spec, text);
    }
    return KERF_OK;
}

kerf_status kerf_constraint_new(kerf_constraint **out, const kerf_model *model, const kerf_request_options *options,
                                kerf_error *err) {
    const kerf_structure *structure = options->structure;
    const kerf_reply_spec *spec = &structure->spec;
    *out = NULL;
    if (structure->model != model)
        return kerf_fail(err, KERF_E_ARGUMENT, "the structure was compiled for another model");
    if (!structure->trie && structure->closing.count == 0) return KERF_OK;
    if (structure->trie && options->flags & KERF_REQUEST_IGNORE_EOS)
        return kerf_fail(err, KERF_E_ARGUMENT, "end tokens cannot be ignored while masks hold the reply or its calls");
    kerf_constraint *c = *out = calloc(1, sizeof *c + kerf_tokenizer_size(model->tokenizer));
    if (!c) return kerf_fail_memory(err);
    c->structure = structure;
    c->in_grammar = spec->enforces == KERF_ENFORCE_REPLY;
    const kerf_reasoning reasoning = kerf_structure_reasoning(structure, options->prompt, options->prompt_count);
    kerf_reply_scanner_init(&c->parsed.scanner, spec, reasoning);
    if (!structure->trie) return KERF_OK;
    c->matcher =
        kerf_matcher_new(&spec->grammar, c->in_grammar ? spec->starts[reasoning] : spec->after_open, structure->trie);
    return c->matcher ? KERF_OK : kerf_fail_memory(err);
}

void kerf_constraint_free(kerf_constraint *c) {
    if (c) kerf_matcher_free(c->matcher);
    free(c);
}

static bool is_spent(const kerf_constraint *c) {
    const kerf_structure *structure = c->structure;
    return structure->closing.count > 0 && c->parsed.scanner.state == KERF_IN_REASONING &&
           c->reasoning_tokens >= structure->reasoning_budget;
}

/* One token could finish the mark that opens a call, and go on with what does not fit the call. */
static bool may_open(const kerf_constraint *c) {
    const bool may_finish = c->parsed.size > 0 && c->parsed.scanner.state != KERF_IN_REASONING;
    return c->matcher && (may_finish || c->structure->has_whole_mark_token);
}

bool kerf_constraint_needs_mask(const kerf_constraint *c) { return c && (c->in_grammar || is_spent(c) || may_open(c)); }

static bool enter(kerf_matcher *matcher, call_opening o) {
    kerf_matcher_restart(matcher, o.start);
    return kerf_matcher_read(matcher, o.held) && kerf_matcher_read(matcher, o.rest);
}

static bool may_draw(kerf_constraint *c, int32_t token) {
    parser_state trial;
    memcpy(&trial, &c->parsed, offsetof(parser_state, held) + c->parsed.size);
    const call_opening o = read_text(&trial, text_of(c->structure, token));
    return !o.start || enter(c->matcher, o);
}

const uint8_t *kerf_constraint_mask(kerf_constraint *c) {
    if (!kerf_constraint_needs_mask(c)) return NULL;
    const kerf_structure *structure = c->structure;
    const bool forces = is_spent(c);
    if (c->in_grammar && !forces) return kerf_matcher_mask(c->matcher);
    memset(c->mask, !forces, kerf_tokenizer_size(structure->model->tokenizer));
    if (forces) c->mask[structure->closing.ids[c->forced % structure->closing.count]] = 1;
    for (size_t i = 0; i < structure->mark_enders.count && !forces; i++)
        c->mask[structure->mark_enders.ids[i]] = may_draw(c, structure->mark_enders.ids[i]);
    return c->mask;
}

const uint64_t *kerf_constraint_bits(kerf_constraint *c) {
    return c && c->in_grammar && !is_spent(c) ? kerf_matcher_bits(c->matcher) : NULL;
}

kerf_status kerf_constraint_advance(kerf_constraint *c, int32_t token, kerf_error *err) {
    if (!c) return KERF_OK;
    const kerf_structure *structure = c->structure;
    if (c->in_grammar) KERF_TRY(kerf_matcher_advance(c->matcher, token, err));
    if (c->in_grammar && (structure->spec.enforces == KERF_ENFORCE_CALLS || structure->closing.count == 0))
        return KERF_OK;
    if (structure->trie && kerf_token_trie_is_end(structure->trie, token)) return KERF_OK;
    c->forced = is_spent(c) ? c->forced + 1 : 0;
    c->reasoning_tokens += c->parsed.scanner.state == KERF_IN_REASONING;
    const call_opening o = read_text(&c->parsed, text_of(structure, token));
    c->in_grammar |= o.start != KERF_DEAD;
    if (!o.start || enter(c->matcher, o)) return KERF_OK;
    /* The matcher has the cause if it is a lack of memory or a limit. */
    const kerf_status status = kerf_matcher_advance(c->matcher, token, err);
    return status != KERF_OK ? status
                             : kerf_fail(err, KERF_E_ARGUMENT, "token %d does not fit the call that it opens", token);
}
