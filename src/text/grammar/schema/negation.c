/* The ways in which a value can fail a subschema, for `not`, `if` and `oneOf`. A "way" is a condition that implies
   the failure. Missing some ways only loses valid values, and never admits an invalid one. */
#include "text/grammar/schema/compiler.h"

enum {
    LOOK_DEPTH = 3,       /* members within members that are compared, in search of one that tells two schemas apart */
    EXCLUDED_NUMBERS = 8, /* each doubles the branches */
};

static bool excludes(kerf_compiler *c, const kerf_branch *branch, kerf_condition other, unsigned depth);

static bool member_differs(kerf_compiler *c, const kerf_conditions *facts, kerf_condition other, const char *key,
                           unsigned depth) {
    const kerf_conditions *theirs = kerf_member_conditions(c, &(kerf_conditions){other, NULL}, key);
    const kerf_branch ours = kerf_branch_of(c, kerf_member_conditions(c, facts, key));
    KERF_EACH_CONDITION(at, theirs)
        if (excludes(c, &ours, at->first, depth)) return true;
    return !ours.subject.types;
}

static bool required_member_differs(kerf_compiler *c, const kerf_conditions *facts, kerf_condition other,
                                    unsigned depth) {
    const kerf_conditions both = {other, facts};
    KERF_EACH_CONDITION(at, &both) {
        KERF_JSON_EACH(member, kerf_keywords_of(c, at->first)->required)
            if (!kerf_compiler_ok(c) || member_differs(c, facts, other, member->key, depth)) return true;
    }
    return false;
}

static bool excludes_parts(kerf_compiler *c, const kerf_branch *branch, kerf_condition other, unsigned depth) {
    const kerf_keywords *k = kerf_keywords_of(c, other);
    const unsigned shared = branch->subject.types & k->types;
    if (!shared) return true;
    const kerf_json *constants = branch->constants ? branch->constants : k->constants;
    for (size_t i = 0; i < kerf_json_count(constants); i++) {
        const kerf_json *value = kerf_json_at(constants, i);
        if (kerf_value_fits_branch(c, value, branch) && kerf_value_fits(c, value, other)) return false;
    }
    if (constants) return true;
    if (shared == KERF_TYPE_OBJECT && depth < LOOK_DEPTH &&
        required_member_differs(c, branch->subject.facts, other, depth + 1))
        return true;
    KERF_EACH_CONDITION(part, k->all)
        if (excludes(c, branch, part->first, depth)) return true;
    KERF_EACH_CONDITION(part, k->any)
        if (!excludes(c, branch, part->first, depth)) return false;
    return k->any;
}

/* Whether a quick look proves that no value fits both the branch and `other`. */
static bool excludes(kerf_compiler *c, const kerf_branch *branch, kerf_condition other, unsigned depth) {
    if (kerf_is_negated(other)) return other == KERF_NEVER;
    const bool differ = kerf_compiler_descend(c) && excludes_parts(c, branch, other, depth);
    c->depth--;
    return differ;
}

typedef struct {
    kerf_compiler *c;
    kerf_subject subject;
    kerf_condition avoided;
    const kerf_keywords *k; /* the keywords of `avoided` */
    const kerf_conditions *ways;
} way_search;

static kerf_keywords of_types(const way_search *s, unsigned types) {
    kerf_keywords made = kerf_keywords_none(s->c->at);
    made.types = types & s->subject.types;
    return made;
}

static void add_way(way_search *s, kerf_condition way) { s->ways = kerf_conditions_link(s->c, way, s->ways); }

static void add_made(way_search *s, kerf_keywords way) {
    if (way.types) add_way(s, kerf_condition_made(s->c, way));
}

static void add_counts(way_search *s, unsigned type, kerf_count_range range) {
    const kerf_count_range outside[] = {{0, range.least - 1}, {range.most + 1, KERF_UNBOUNDED}};
    for (size_t i = range.least == 0; i < (range.most == KERF_UNBOUNDED ? 1 : 2); i++) {
        kerf_keywords way = of_types(s, type);
        *(type == KERF_TYPE_STRING  ? &way.length
          : type == KERF_TYPE_ARRAY ? &way.item_count
                                    : &way.member_count) = outside[i];
        add_made(s, way);
    }
}

static void add_strings(way_search *s, kerf_expr failed) {
    kerf_keywords way = of_types(s, KERF_TYPE_STRING);
    way.assertion = kerf_syntax_wrap(&s->c->syntax, KERF_SYNTAX_NOT_AHEAD, failed);
    add_made(s, way);
}

static kerf_keywords beyond(const way_search *s, kerf_bound bound) {
    kerf_keywords way = of_types(s, KERF_TYPE_NUMBER);
    way.bounds[0] = (kerf_bound){bound.value, -bound.sign, !bound.is_exclusive};
    return way;
}

static void fail_constants(way_search *s) {
    kerf_compiler *c = s->c;
    kerf_keywords numbers = of_types(s, KERF_TYPE_NUMBER);
    unsigned types = 0, number_count = 0;
    for (size_t i = 0; i < kerf_json_count(s->k->constants) && kerf_compiler_spend(c, 1); i++) {
        const kerf_json *value = kerf_json_at(s->k->constants, i);
        types |= kerf_json_is_number(value) ? KERF_TYPE_NUMBER : kerf_type_of(value);
        if (!kerf_json_is_number(value) || ++number_count > EXCLUDED_NUMBERS) continue;
        kerf_keywords sides = of_types(s, KERF_TYPE_NUMBER);
        for (int sign = -1; sign <= 1; sign += 2)
            sides.any =
                kerf_conditions_add(c, kerf_condition_made(c, beyond(s, (kerf_bound){value, sign, false})), sides.any);
        numbers.all = kerf_conditions_add(c, kerf_condition_made(c, sides), numbers.all);
    }
    types &= s->subject.types;
    add_made(s, of_types(s, ~types));
    if (types & KERF_TYPE_STRING) add_strings(s, kerf_assert_among(c, s->k->constants));
    if (number_count > 0 && number_count <= EXCLUDED_NUMBERS) add_made(s, numbers);
    c->omitted += number_count > EXCLUDED_NUMBERS || types & (KERF_TYPE_ARRAY | KERF_TYPE_OBJECT);
}

static void fail_scalars(way_search *s) {
    const kerf_keywords *k = s->k;
    if (s->subject.types & KERF_TYPE_STRING) {
        add_counts(s, KERF_TYPE_STRING, k->length);
        if (k->pattern) add_strings(s, k->pattern->found);
        s->c->omitted += k->format != NULL; /* some validators do not check it, so it cannot be failed */
    }
    for (size_t i = 0; i < KERF_COUNT(k->bounds); i++)
        if (k->bounds[i].value) add_made(s, beyond(s, k->bounds[i]));
    s->c->omitted += k->multiple && s->subject.types & KERF_TYPE_NUMBER;
}

/* Whether some value fits `ours` and fails `theirs`. Dropping empty ways early keeps branches from multiplying. */
static bool can_fail(kerf_compiler *c, const kerf_conditions *ours, kerf_condition theirs) {
    const kerf_conditions *conditions = kerf_conditions_add(c, kerf_not(theirs), kerf_conditions_reversed(c, ours));
    c->trials++;
    const kerf_node_id rule = kerf_compile_value(c, kerf_conditions_reversed(c, conditions), KERF_AS_VALUE);
    c->trials--;
    return rule;
}

/* Of the items after the prefix, only the first is made to fail. */
static void fail_array(way_search *s) {
    kerf_compiler *c = s->c;
    add_counts(s, KERF_TYPE_ARRAY, s->k->item_count);
    for (uint32_t i = 0; i <= kerf_json_count(s->k->prefix) && kerf_compiler_ok(c); i++) {
        KERF_EACH_CONDITION(theirs, kerf_item_conditions(c, &(kerf_conditions){s->avoided, NULL}, i)) {
            kerf_keywords way = of_types(s, KERF_TYPE_ARRAY);
            way.item_count.least = i + 1, way.index = i, way.part = kerf_not(theirs->first);
            if (can_fail(c, kerf_item_conditions(c, s->subject.facts, i), theirs->first)) add_made(s, way);
        }
    }
    c->omitted += s->k->items || s->k->is_unique;
}

/* A way to fail that costs no objects: require a discriminating key, or forbid a key that is never written anyway.
   KERF_ALWAYS if there is none. */
static kerf_condition plain_way(way_search *s, const kerf_json *keys, bool is_open) {
    kerf_compiler *c = s->c;
    KERF_JSON_EACH(member, keys) {
        const bool is_tag =
            kerf_json_find(s->k->properties, member->key) &&
            kerf_json_count(kerf_branch_of(c, kerf_member_conditions(c, s->subject.facts, member->key)).constants);
        if (is_tag && member_differs(c, s->subject.facts, s->avoided, member->key, 1))
            return kerf_condition_on_key(c, member->key, true, KERF_ALWAYS);
    }
    KERF_JSON_EACH(member, is_open ? NULL : s->k->required)
        if (!kerf_json_find(keys, member->key)) return kerf_condition_on_key(c, member->key, false, KERF_NEVER);
    return KERF_ALWAYS;
}

static void fail_member(way_search *s, const char *key) {
    kerf_compiler *c = s->c;
    KERF_EACH_CONDITION(theirs, kerf_member_conditions(c, &(kerf_conditions){s->avoided, NULL}, key))
        if (can_fail(c, kerf_member_conditions(c, s->subject.facts, key), theirs->first))
            add_way(s, kerf_condition_on_key(c, key, true, kerf_not(theirs->first)));
}

/* Only a key that some subschema names is made to fail. Returns whether its one way serves for all objects. */
static bool fail_object(way_search *s) {
    kerf_compiler *c = s->c;
    const kerf_keywords *k = s->k;
    bool is_open = false;
    const kerf_json *keys = kerf_named_keys(&is_open, c, s->subject.facts);
    const kerf_condition plain = plain_way(s, keys, is_open);
    if (plain) add_way(s, plain);
    if (plain) return true;
    add_counts(s, KERF_TYPE_OBJECT, k->member_count);
    KERF_JSON_EACH(member, k->required)
        if (!kerf_json_is_true(kerf_json_get(keys, member->key)))
            add_way(s, kerf_condition_on_key(c, member->key, false, KERF_NEVER));
    KERF_JSON_EACH(member, keys) fail_member(s, member->key);
    if (k->key && !kerf_json_find(keys, k->key)) fail_member(s, k->key);
    KERF_JSON_EACH(member, k->properties) {
        if (kerf_json_find(keys, member->key)) continue;
        if (is_open) fail_member(s, member->key);
        c->omitted += !is_open;
    }
    c->omitted += k->additional || k->pattern_count || k->names;
    return false;
}

const kerf_conditions *kerf_ways_to_fail(kerf_compiler *c, kerf_subject subject, kerf_condition avoided) {
    if (kerf_conditions_have(c, subject.facts, avoided)) return NULL;
    if (excludes(c, &(kerf_branch){.subject = subject}, avoided, 0)) return kerf_conditions_link(c, KERF_ALWAYS, NULL);
    way_search s = {c, subject, avoided, kerf_keywords_of(c, avoided), NULL};
    add_made(&s, of_types(&s, ~s.k->types));
    s.subject.types &= s.k->types;
    if (s.k->constants) fail_constants(&s);
    fail_scalars(&s);
    if (s.subject.types & KERF_TYPE_ARRAY) fail_array(&s);
    if (s.subject.types & KERF_TYPE_OBJECT && fail_object(&s)) s.subject.types &= ~(unsigned)KERF_TYPE_OBJECT;
    if (!s.subject.types) return s.ways;
    KERF_EACH_CONDITION(part, s.k->all) {
        kerf_keywords way = of_types(&s, KERF_TYPE_ANY);
        way.all = kerf_conditions_link(c, kerf_not(part->first), NULL);
        add_made(&s, way);
    }
    kerf_keywords none = of_types(&s, KERF_TYPE_ANY);
    KERF_EACH_CONDITION(part, s.k->any) none.all = kerf_conditions_link(c, kerf_not(part->first), none.all);
    if (s.k->any) add_made(&s, none);
    return s.ways;
}
