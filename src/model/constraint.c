#include "model/constraint.h"

#include <stdlib.h>

/* A scanner, and the text on which it has yet to decide. */
typedef struct {
    kerf_reply_scanner scanner;
    size_t size;
    char held[KERF_MARK_LIMIT];
} reading;

/* A call has opened, and this text, which lies in two places, follows its mark. */
typedef struct {
    kerf_spot start; /* KERF_DEAD if none has */
    kerf_str held, rest;
} opening;

struct kerf_constraint {
    const kerf_structure *structure;
    kerf_guide *guide; /* NULL if only the budget rules out tokens */
    bool is_guided;
    reading reading;
    uint64_t reasoning_tokens;
    size_t forced; /* tokens of the reasoning's closing mark that have been drawn since the budget ran out */
    uint8_t mask[];
};

static kerf_spot start_after(const kerf_reply_scanner *scanner, kerf_piece_kind kind) {
    const kerf_shape *shape = scanner->shape;
    if (shape->holds != KERF_HOLDS_CALLS || (kind != KERF_PIECE_OPEN && kind != KERF_PIECE_CALL)) return KERF_DEAD;
    if (kind == KERF_PIECE_OPEN) return shape->after_open;
    return shape->after_call[scanner->tool - shape->tools.items];
}

/* Reads until the text ends, or until masks are to take over. */
static opening read_text(reading *r, kerf_str text) {
    for (size_t i = 0; i < text.size; i++) {
        r->held[r->size++] = text.data[i];
        kerf_str held = {r->held, r->size};
        for (kerf_reply_piece piece; (piece = kerf_reply_scanner_next(&r->scanner, held, false)).size > 0;) {
            held = kerf_str_cut(held, piece.size, held.size);
            const kerf_spot start = start_after(&r->scanner, piece.kind);
            if (start) return (opening){start, held, kerf_str_cut(text, i + 1, text.size)};
        }
        memmove(r->held, held.data, r->size = held.size);
    }
    return (opening){.start = KERF_DEAD};
}

/* As the reply's text has it. */
static kerf_str text_of(const kerf_structure *structure, int32_t token) {
    const kerf_tokenizer *tokenizer = structure->model->tokenizer;
    bool is_shown = !kerf_tokenizer_is_special(tokenizer, token);
    for (uint32_t i = 0; i < structure->shown.count && !is_shown; i++) is_shown = structure->shown.ids[i] == token;
    return is_shown ? kerf_tokenizer_bytes(tokenizer, token) : (kerf_str){"", 0};
}

static void note_last_bytes(bool *is_last, const kerf_spellings *mark) {
    for (size_t i = 0; i < mark->count; i++) {
        const kerf_str text = kerf_trimmed(kerf_str_of(mark->items[i]));
        if (text.size > 0) is_last[(uint8_t)text.data[text.size - 1]] = true;
    }
}

/* Whether the token alone opens a call and goes on into it. */
static bool is_carrier(const kerf_shape *shape, kerf_str text) {
    static const kerf_reply_state states[] = {KERF_AT_START, KERF_IN_REASONING, KERF_IN_CONTENT};
    for (size_t i = 0; i < KERF_COUNT(states); i++) {
        reading r;
        r.size = 0;
        kerf_reply_scanner_init(&r.scanner, shape, KERF_REASONING_POSSIBLE);
        r.scanner.state = states[i];
        const opening o = read_text(&r, text);
        if (o.start && o.held.size + o.rest.size > 0) return true;
    }
    return false;
}

kerf_status kerf_constraint_prepare(kerf_structure *structure, kerf_error *err) {
    const kerf_shape *shape = &structure->shape;
    if (shape->holds != KERF_HOLDS_CALLS) return KERF_OK;
    bool is_last[UINT8_MAX + 1] = {0};
    note_last_bytes(is_last, &shape->dialect->marks[KERF_MARK_OPEN]);
    note_last_bytes(is_last, &shape->dialect->marks[KERF_MARK_CALL]);
    kerf_id_list *closers = &structure->closers;
    for (int32_t id = 0, count = (int32_t)kerf_tokenizer_size(structure->model->tokenizer); id < count; id++) {
        const kerf_str text = text_of(structure, id);
        size_t at = 0;
        while (at < text.size && !is_last[(uint8_t)text.data[at]]) at++;
        if (at == text.size || kerf_lexicon_is_end(structure->lexicon, id)) continue;
        if (!KERF_RESERVE(closers->ids, closers->capacity, closers->count + 1)) return kerf_fail_memory(err);
        closers->ids[closers->count++] = id;
        structure->has_carrier = structure->has_carrier || is_carrier(shape, text);
    }
    return KERF_OK;
}

kerf_status kerf_constraint_new(kerf_constraint **out, const kerf_model *model, const kerf_request_options *options,
                                kerf_error *err) {
    const kerf_structure *structure = options->structure;
    const kerf_shape *shape = &structure->shape;
    *out = NULL;
    if (structure->model != model)
        return kerf_fail(err, KERF_E_ARGUMENT, "the structure was compiled for another model");
    if (!structure->lexicon && structure->closing.count == 0) return KERF_OK;
    if (structure->lexicon && options->flags & KERF_REQUEST_IGNORE_EOS)
        return kerf_fail(err, KERF_E_ARGUMENT, "end tokens cannot be ignored while masks hold the reply or its calls");
    kerf_constraint *c = *out = calloc(1, sizeof *c + kerf_tokenizer_size(model->tokenizer));
    if (!c) return kerf_fail_memory(err);
    c->structure = structure;
    c->is_guided = shape->holds == KERF_HOLDS_REPLY;
    const kerf_reasoning reasoning = kerf_structure_reasoning(structure, options->prompt, options->prompt_count);
    kerf_reply_scanner_init(&c->reading.scanner, shape, reasoning);
    if (!structure->lexicon) return KERF_OK;
    c->guide = kerf_guide_new(&shape->grammar, c->is_guided ? shape->starts[reasoning] : shape->after_open,
                              structure->lexicon);
    return c->guide ? KERF_OK : kerf_fail_memory(err);
}

void kerf_constraint_free(kerf_constraint *c) {
    if (c) kerf_guide_free(c->guide);
    free(c);
}

static bool is_spent(const kerf_constraint *c) {
    const kerf_structure *structure = c->structure;
    return structure->closing.count > 0 && c->reading.scanner.state == KERF_IN_REASONING &&
           c->reasoning_tokens >= structure->reasoning_budget;
}

/* One token could finish the mark that opens a call, and go on with what does not fit the call. */
static bool may_open(const kerf_constraint *c) {
    const bool may_finish = c->reading.size > 0 && c->reading.scanner.state != KERF_IN_REASONING;
    return c->guide && (may_finish || c->structure->has_carrier);
}

bool kerf_constraint_needs_mask(const kerf_constraint *c) { return c && (c->is_guided || is_spent(c) || may_open(c)); }

static bool enter(kerf_guide *guide, opening o) {
    kerf_guide_restart(guide, o.start);
    return kerf_guide_read(guide, o.held) && kerf_guide_read(guide, o.rest);
}

static bool may_draw(kerf_constraint *c, int32_t token) {
    reading trial;
    memcpy(&trial, &c->reading, offsetof(reading, held) + c->reading.size);
    const opening o = read_text(&trial, text_of(c->structure, token));
    return !o.start || enter(c->guide, o);
}

const uint8_t *kerf_constraint_mask(kerf_constraint *c) {
    if (!kerf_constraint_needs_mask(c)) return NULL;
    const kerf_structure *structure = c->structure;
    const bool forces = is_spent(c);
    if (c->is_guided && !forces) return kerf_guide_mask(c->guide);
    memset(c->mask, !forces, kerf_tokenizer_size(structure->model->tokenizer));
    if (forces) c->mask[structure->closing.ids[c->forced % structure->closing.count]] = 1;
    for (size_t i = 0; i < structure->closers.count && !forces; i++)
        c->mask[structure->closers.ids[i]] = may_draw(c, structure->closers.ids[i]);
    return c->mask;
}

const uint64_t *kerf_constraint_bits(kerf_constraint *c) {
    return c && c->is_guided && !is_spent(c) ? kerf_guide_bits(c->guide) : NULL;
}

kerf_status kerf_constraint_advance(kerf_constraint *c, int32_t token, kerf_error *err) {
    if (!c) return KERF_OK;
    const kerf_structure *structure = c->structure;
    if (c->is_guided) KERF_TRY(kerf_guide_advance(c->guide, token, err));
    if (c->is_guided && (structure->shape.holds == KERF_HOLDS_CALLS || structure->closing.count == 0)) return KERF_OK;
    if (structure->lexicon && kerf_lexicon_is_end(structure->lexicon, token)) return KERF_OK;
    c->forced = is_spent(c) ? c->forced + 1 : 0;
    c->reasoning_tokens += c->reading.scanner.state == KERF_IN_REASONING;
    const opening o = read_text(&c->reading, text_of(structure, token));
    c->is_guided |= o.start != KERF_DEAD;
    if (!o.start || enter(c->guide, o)) return KERF_OK;
    /* The guide has the cause if it is a lack of memory or a limit. */
    const kerf_status status = kerf_guide_advance(c->guide, token, err);
    return status != KERF_OK ? status
                             : kerf_fail(err, KERF_E_ARGUMENT, "token %d does not fit the call that it opens", token);
}
