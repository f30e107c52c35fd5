/* The schema compiler's memory: its arena, its memo, and lists of conditions. */
#include "text/grammar/schema/compiler.h"

void *kerf_compiler_alloc(kerf_compiler *c, size_t count, size_t size) {
    if (!kerf_compiler_spend(c, 1 + count * size / 8)) return NULL;
    void *memory = kerf_arena_alloc(&c->doc.arena, KERF_MAX(count, 1), size);
    if (!memory) kerf_grammar_fail_memory(c->g);
    return memory;
}

bool kerf_compiler_descend(kerf_compiler *c) {
    if (c->doc.failed) kerf_grammar_fail_memory(c->g);
    if (++c->depth > KERF_SCHEMA_DEPTH_LIMIT)
        kerf_grammar_fail(c->g, KERF_E_LIMIT, "its references and combinators nest deeper than the limit of %d",
                          KERF_SCHEMA_DEPTH_LIMIT);
    return kerf_compiler_spend(c, 1);
}

void kerf_compiler_point(kerf_compiler *c, const kerf_json *subschema) {
    if (subschema && kerf_compiler_ok(c)) c->at = subschema;
}

void kerf_memo_add(kerf_compiler *c, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
        uint32_t word = 0;
        memcpy(&word, (const char *)bytes + at, KERF_MIN(size - at, sizeof word));
        kerf_syntax_push(&c->syntax, &c->key, word);
    }
}

uint32_t kerf_memo_find(kerf_compiler *c, kerf_memo_kind kind, const void *bytes, size_t size) {
    kerf_memo_add(c, bytes, size);
    kerf_syntax_push(&c->syntax, &c->key, kind);
    const uint32_t id = kerf_syntax_intern(&c->syntax, &c->memo, c->key.items, c->key.count);
    c->key.count = 0;
    return id;
}

uint32_t kerf_compiler_keep(kerf_compiler *c, const void *pointer) {
    if (!pointer) return 0;
    if (!KERF_RESERVE(c->pointers, c->pointer_capacity, c->pointer_count + 2)) return kerf_grammar_fail_memory(c->g);
    c->pointers[++c->pointer_count] = (void *)pointer;
    return (uint32_t)c->pointer_count;
}

const kerf_conditions *kerf_conditions_link(kerf_compiler *c, kerf_condition first, const kerf_conditions *rest) {
    kerf_conditions *list = kerf_compiler_alloc(c, 1, sizeof *list);
    if (list) *list = (kerf_conditions){first, rest};
    return list;
}

const kerf_conditions *kerf_conditions_add(kerf_compiler *c, kerf_condition first, const kerf_conditions *rest) {
    return first == KERF_ALWAYS ? rest : kerf_conditions_link(c, first, rest);
}

const kerf_conditions *kerf_conditions_reversed(kerf_compiler *c, const kerf_conditions *list) {
    if (!list || !list->rest) return list;
    const kerf_conditions *reversed = NULL;
    KERF_EACH_CONDITION(at, list) reversed = kerf_conditions_link(c, at->first, reversed);
    return reversed;
}

bool kerf_conditions_have(kerf_compiler *c, const kerf_conditions *list, kerf_condition condition) {
    size_t passed = 0;
    for (; list && list->first != condition; list = list->rest) passed++;
    kerf_compiler_spend(c, passed / 4);
    return list;
}
