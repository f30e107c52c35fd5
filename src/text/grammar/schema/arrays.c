/* Schemas of arrays. */
#include "text/grammar/schema/compiler.h"

/* The items that share one schema, through the closing bracket. The array's rule counts them. */
static kerf_node_id compile_items(kerf_compiler *c, const kerf_conditions *conditions, kerf_count_range count,
                                  bool is_unique, kerf_node_id close) {
    kerf_grammar *g = c->g;
    const kerf_node_id after = kerf_grammar_label(g);
    uint32_t values = is_unique ? 0 : KERF_UNBOUNDED;
    const kerf_node_id item = is_unique ? kerf_grammar_distinct(g, &values, kerf_compile_unique(c, conditions), after)
                                        : kerf_grammar_call(g, kerf_compile_value(c, conditions, KERF_AS_VALUE), after);
    if (values < count.least) return KERF_DEAD;
    const kerf_node_id more = kerf_grammar_again(g, count.least, count.most, kerf_grammar_punctuation(g, ',', item));
    kerf_grammar_bind(g, after,
                      kerf_grammar_either(g, kerf_grammar_fewer(g, values, more),
                                          kerf_grammar_enough(g, count.least, kerf_grammar_blank(g, close))));
    return kerf_grammar_again(g, count.least, count.most, item);
}

kerf_node_id kerf_compile_array(kerf_compiler *c, kerf_subject subject) {
    kerf_grammar *g = c->g;
    kerf_count_range count = {0, KERF_UNBOUNDED};
    uint32_t fixed = 0; /* the items that have conditions of their own */
    bool is_unique = false;
    KERF_EACH_CONDITION(fact, subject.facts) {
        const kerf_keywords *k = kerf_keywords_of(c, fact->first);
        count = kerf_counts_within(count, k->item_count);
        fixed = KERF_MAX(fixed, k->part && !k->key ? k->index + 1 : (uint32_t)kerf_json_count(k->prefix));
        is_unique |= k->is_unique;
    }
    if (count.least > count.most) return KERF_DEAD;
    is_unique &= count.most > 1;
    fixed = KERF_MIN(fixed, count.most);
    if (is_unique && fixed > 0)
        return kerf_grammar_fail(g, KERF_E_UNSUPPORTED, "'uniqueItems' is not supported where items differ in schema");
    const kerf_node_id close = kerf_grammar_range(g, ']', ']', KERF_RETURN, KERF_DEAD);
    const kerf_count_range rest = {count.least - KERF_MIN(count.least, fixed),
                                   count.most == KERF_UNBOUNDED ? count.most : count.most - fixed};
    kerf_node_id item =
        rest.most ? compile_items(c, kerf_item_conditions(c, subject.facts, fixed), rest, is_unique, close) : KERF_DEAD;
    for (uint32_t i = fixed; i-- > 0 && kerf_compiler_ok(c);) {
        const kerf_node_id after = kerf_grammar_either(g, kerf_grammar_punctuation(g, ',', item),
                                                       i + 1 >= count.least ? kerf_grammar_blank(g, close) : KERF_DEAD);
        item = kerf_grammar_call(g, kerf_compile_value(c, kerf_item_conditions(c, subject.facts, i), KERF_AS_VALUE),
                                 after);
    }
    return kerf_grammar_punctuation(g, '[', kerf_grammar_either(g, item, count.least == 0 ? close : KERF_DEAD));
}
