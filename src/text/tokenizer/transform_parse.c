/* Builds transforms from what tokenizer.json declares. */
#include <nettle/base64.h>
#include <stdlib.h>

#include "text/tokenizer/field.h"
#include "text/tokenizer/transform.h"

/* The split that ByteLevel's `use_regex` stands for. */
#define BYTE_LEVEL_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define PUNCTUATION "[\\p{P}$+<=>^`|~]"
/* What BertNormalizer drops, and the ideographs that it makes words of. */
#define UNPRINTABLE "[\\p{Cc}\\p{Cf}\\p{Co}\\x{fffd}&&[^\\t\\n\\r]]"
#define IDEOGRAPHS                                                                                         \
    "[\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}\\x{2a700}-\\x{2b81f}" \
    "\\x{2b920}-\\x{2ceaf}\\x{2f800}-\\x{2fa1f}]"

void kerf_transforms_free(kerf_transform_list *list) {
    for (size_t i = 0; i < list->count; i++) kerf_pattern_free(list->items[i].pattern);
    kerf_arena_free(&list->texts);
}

kerf_status kerf_transforms_add(kerf_transform_list *list, kerf_transform transform, kerf_error *err) {
    if (list->count == KERF_TRANSFORM_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "more transforms than the limit of %d", KERF_TRANSFORM_LIMIT);
    transform.source.data = kerf_arena_text(&list->texts, transform.source.data, transform.source.size);
    transform.content.data = kerf_arena_text(&list->texts, transform.content.data, transform.content.size);
    if (!transform.source.data || !transform.content.data) return kerf_fail_memory(err);
    const bool is_byte = transform.is_literal && transform.source.size == 1;
    if (transform.kind == KERF_TRANSFORM_SPLIT || (transform.kind == KERF_TRANSFORM_REPLACE && !is_byte))
        KERF_TRY(kerf_pattern_compile(&transform.pattern, transform.source, transform.is_literal, err));
    list->items[list->count++] = transform;
    return KERF_OK;
}

static kerf_status read_pattern(kerf_transform *transform, const kerf_json *json, kerf_error *err) {
    const kerf_json *pattern = NULL;
    KERF_TRY(kerf_field(&pattern, json, "pattern", KERF_JSON_OBJECT, true, err));
    transform->is_literal = kerf_json_get(pattern, "String") != NULL;
    return kerf_field_text(&transform->source, pattern, transform->is_literal ? "String" : "Regex", err);
}

kerf_status kerf_transforms_add_split(kerf_transform_list *list, const char *regex, kerf_split_behavior behavior,
                                      kerf_error *err) {
    const kerf_transform split = {KERF_TRANSFORM_SPLIT, kerf_str_of(regex), .behavior = behavior};
    return kerf_transforms_add(list, split, err);
}

kerf_status kerf_transforms_add_form(kerf_transform_list *list, const char *name, kerf_error *err) {
    static const char *const forms[] = {"NFD", "NFC", "NFKD", "NFKC"};
    for (size_t i = 0; i < KERF_COUNT(forms); i++) {
        const kerf_transform transform = {.kind = KERF_TRANSFORM_UNICODE, .compose = i % 2 == 1, .compatible = i >= 2};
        if (strcmp(name, forms[i]) == 0) return kerf_transforms_add(list, transform, err);
    }
    return kerf_fail_transform(err);
}

kerf_status kerf_transforms_add_space_marker(kerf_transform_list *list, kerf_str marker, kerf_error *err) {
    const kerf_transform replace = {KERF_TRANSFORM_REPLACE, kerf_str_of(" "), .is_literal = true, .content = marker};
    return kerf_transforms_add(list, replace, err);
}

kerf_status kerf_transforms_add_charsmap(kerf_transform_list *list, kerf_str map, kerf_error *err) {
    if (map.size == 0) return KERF_OK;
    if (!kerf_charsmap_is_valid(map)) return kerf_fail(err, KERF_E_FORMAT, "'precompiled_charsmap' is damaged");
    return kerf_transforms_add(list, (kerf_transform){.kind = KERF_TRANSFORM_CHARSMAP, .content = map}, err);
}

static kerf_status add_precompiled(kerf_transform_list *list, const kerf_json *json, kerf_error *err) {
    kerf_str text;
    KERF_TRY(kerf_field_text(&text, json, "precompiled_charsmap", err));
    size_t size = BASE64_DECODE_LENGTH(text.size);
    uint8_t *map = malloc(size + 1);
    if (!map) return kerf_fail_memory(err);
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    const kerf_status status =
        base64_decode_update(&decoder, &size, map, text.size, text.data) && base64_decode_final(&decoder)
            ? kerf_transforms_add_charsmap(list, (kerf_str){(const char *)map, size}, err)
            : kerf_fail(err, KERF_E_FORMAT, "'precompiled_charsmap' is not base64");
    free(map);
    return status;
}

static kerf_status add_replacement(kerf_transform_list *list, const char *regex, const char *content, bool surrounds,
                                   kerf_error *err) {
    const kerf_transform replace = {KERF_TRANSFORM_REPLACE, kerf_str_of(regex), .content = kerf_str_of(content),
                                    .surrounds = surrounds};
    return kerf_transforms_add(list, replace, err);
}

static kerf_status add_bert_normalizer(kerf_transform_list *list, const kerf_json *json, kerf_error *err) {
    bool cleans = true, parts_ideographs = true, lowers = true;
    KERF_TRY(kerf_field_flag(&cleans, json, "clean_text", err));
    KERF_TRY(kerf_field_flag(&parts_ideographs, json, "handle_chinese_chars", err));
    KERF_TRY(kerf_field_flag(&lowers, json, "lowercase", err));
    bool strips_accents = lowers;
    KERF_TRY(kerf_field_flag(&strips_accents, json, "strip_accents", err));
    if (cleans) KERF_TRY(add_replacement(list, UNPRINTABLE, "", false, err));
    if (cleans) KERF_TRY(add_replacement(list, "[\\s&&[^ ]]", " ", false, err));
    if (parts_ideographs) KERF_TRY(add_replacement(list, IDEOGRAPHS, " ", true, err));
    if (strips_accents) KERF_TRY(kerf_transforms_add_form(list, "NFD", err));
    if (strips_accents) KERF_TRY(add_replacement(list, "\\p{Mn}", "", false, err));
    return lowers ? kerf_transforms_add(list, (kerf_transform){.kind = KERF_TRANSFORM_LOWERCASE}, err) : KERF_OK;
}

static kerf_status add_normalizer(void *list, const char *type, const kerf_json *json, kerf_error *err) {
    if (strcmp(type, "BertNormalizer") == 0) return add_bert_normalizer(list, json, err);
    if (strcmp(type, "Precompiled") == 0) return add_precompiled(list, json, err);
    if (strcmp(type, "StripAccents") == 0) return add_replacement(list, "\\p{M}", "", false, err);
    kerf_transform transform = {0};
    if (strcmp(type, "Replace") == 0) {
        transform.kind = KERF_TRANSFORM_REPLACE;
        KERF_TRY(kerf_field_text(&transform.content, json, "content", err));
        KERF_TRY(read_pattern(&transform, json, err));
    } else if (strcmp(type, "Prepend") == 0) {
        transform.kind = KERF_TRANSFORM_PREPEND;
        KERF_TRY(kerf_field_text(&transform.content, json, "prepend", err));
    } else if (strcmp(type, "Strip") == 0) {
        transform.kind = KERF_TRANSFORM_STRIP;
        KERF_TRY(kerf_field_flag(&transform.left, json, "strip_left", err));
        KERF_TRY(kerf_field_flag(&transform.right, json, "strip_right", err));
    } else if (strcmp(type, "Lowercase") == 0) {
        transform.kind = KERF_TRANSFORM_LOWERCASE;
    } else if (strcmp(type, "ByteLevel") == 0) {
        transform.kind = KERF_TRANSFORM_BYTE_LEVEL;
    } else {
        return kerf_transforms_add_form(list, type, err);
    }
    return kerf_transforms_add(list, transform, err);
}

/* The index in `names` of a string member. `*out` is left as it is if the member is absent. */
static kerf_status read_choice(size_t *out, const kerf_json *json, const char *key, const char *const *names,
                               kerf_error *err) {
    if (!kerf_json_get(json, key)) return kerf_json_check_spelling(json, key, err);
    kerf_str name;
    KERF_TRY(kerf_field_text(&name, json, key, err));
    for (*out = 0; names[*out]; ++*out)
        if (strcmp(name.data, names[*out]) == 0) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "the %s '%.*s' is not supported", key, KERF_STR_SHOWN(name));
}

static kerf_status read_behavior(kerf_split_behavior *out, const kerf_json *json, kerf_error *err) {
    static const char *const names[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
    size_t choice = KERF_SPLIT_ISOLATED;
    KERF_TRY(read_choice(&choice, json, "behavior", names, err));
    *out = (kerf_split_behavior)choice;
    return KERF_OK;
}

static kerf_status add_declared_split(kerf_transform_list *list, const kerf_json *json, kerf_error *err) {
    kerf_transform transform = {.kind = KERF_TRANSFORM_SPLIT};
    KERF_TRY(read_behavior(&transform.behavior, json, err));
    KERF_TRY(kerf_field_flag(&transform.invert, json, "invert", err));
    KERF_TRY(read_pattern(&transform, json, err));
    return kerf_transforms_add(list, transform, err);
}

static kerf_status add_byte_level(kerf_transform_list *list, const kerf_json *json, kerf_error *err) {
    bool prefix = true, splits = true;
    KERF_TRY(kerf_field_flag(&prefix, json, "add_prefix_space", err));
    KERF_TRY(kerf_field_flag(&splits, json, "use_regex", err));
    const kerf_transform prepend = {KERF_TRANSFORM_PREPEND, .content = kerf_str_of(" "), .unless_present = true};
    if (prefix) KERF_TRY(kerf_transforms_add(list, prepend, err));
    if (splits) KERF_TRY(kerf_transforms_add_split(list, BYTE_LEVEL_WORDS, KERF_SPLIT_ISOLATED, err));
    return kerf_transforms_add(list, (kerf_transform){.kind = KERF_TRANSFORM_BYTE_LEVEL}, err);
}

static kerf_status add_metaspace(kerf_transform_list *list, const kerf_json *json, kerf_error *err) {
    enum { ALWAYS, FIRST, NEVER };
    static const char *const schemes[] = {"always", "first", "never", NULL};
    kerf_str marker;
    bool prefix = true, splits = true;
    size_t scheme = ALWAYS;
    KERF_TRY(kerf_field_text(&marker, json, "replacement", err));
    KERF_TRY(kerf_field_flag(&prefix, json, "add_prefix_space", err));
    KERF_TRY(kerf_field_flag(&splits, json, "split", err));
    KERF_TRY(read_choice(&scheme, json, "prepend_scheme", schemes, err));
    KERF_TRY(kerf_transforms_add_space_marker(list, marker, err));
    const kerf_transform prepend = {KERF_TRANSFORM_PREPEND, .content = marker, .unless_present = true,
                                    .first_only = scheme == FIRST};
    if (prefix && scheme != NEVER) KERF_TRY(kerf_transforms_add(list, prepend, err));
    const kerf_transform split = {KERF_TRANSFORM_SPLIT, marker, .is_literal = true, .behavior = KERF_SPLIT_WITH_NEXT};
    return splits ? kerf_transforms_add(list, split, err) : KERF_OK;
}

static kerf_status add_pre_tokenizer(void *list, const char *type, const kerf_json *json, kerf_error *err) {
    if (strcmp(type, "Split") == 0) return add_declared_split(list, json, err);
    if (strcmp(type, "ByteLevel") == 0) return add_byte_level(list, json, err);
    if (strcmp(type, "Metaspace") == 0) return add_metaspace(list, json, err);
    if (strcmp(type, "Digits") == 0) {
        bool singly = false;
        KERF_TRY(kerf_field_flag(&singly, json, "individual_digits", err));
        return kerf_transforms_add_split(list, singly ? "\\p{N}" : "\\p{N}+", KERF_SPLIT_ISOLATED, err);
    }
    if (strcmp(type, "Punctuation") == 0) {
        kerf_split_behavior behavior = KERF_SPLIT_ISOLATED;
        KERF_TRY(read_behavior(&behavior, json, err));
        return kerf_transforms_add_split(list, PUNCTUATION, behavior, err);
    }
    if (strcmp(type, "CharDelimiterSplit") == 0) {
        kerf_transform split = {KERF_TRANSFORM_SPLIT, .is_literal = true, .behavior = KERF_SPLIT_REMOVED};
        KERF_TRY(kerf_field_text(&split.source, json, "delimiter", err));
        return kerf_transforms_add(list, split, err);
    }
    if (strcmp(type, "WhitespaceSplit") == 0) return kerf_transforms_add_split(list, "\\s+", KERF_SPLIT_REMOVED, err);
    const bool isolates_punctuation = strcmp(type, "BertPreTokenizer") == 0;
    if (!isolates_punctuation && strcmp(type, "Whitespace") != 0) return kerf_fail_transform(err);
    KERF_TRY(kerf_transforms_add_split(list, "\\s+", KERF_SPLIT_REMOVED, err));
    return kerf_transforms_add_split(list, isolates_punctuation ? PUNCTUATION : "[" KERF_WORD_CHARACTERS "]+",
                                     KERF_SPLIT_ISOLATED, err);
}

kerf_status kerf_transforms_add_normalizer(kerf_transform_list *list, const kerf_json *json, kerf_error *err) {
    return kerf_error_within(kerf_field_each_transform(json, "normalizers", add_normalizer, list, err), "normalizer",
                             err);
}

kerf_status kerf_transforms_add_pre_tokenizer(kerf_transform_list *list, const kerf_json *json, kerf_error *err) {
    return kerf_error_within(kerf_field_each_transform(json, "pretokenizers", add_pre_tokenizer, list, err),
                             "pre_tokenizer", err);
}
