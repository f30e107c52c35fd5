#include "text/reply/dialect.h"

#include "base/embedded.h"
#include "base/formats/toml.h"
#include "text/reply/mark.h"

extern const kerf_embedded kerf_reply_format_files[];

enum { PROMPT_TAIL = 64 }; /* bytes, which is more than any mark of reasoning has */

static const char *const layout_names[] = {[KERF_LAYOUT_JSON] = "json",
                                           [KERF_LAYOUT_PYTHON] = "python",
                                           [KERF_LAYOUT_TAGS] = "tags",
                                           [KERF_LAYOUT_NESTED] = "nested"};

static const char *const mark_keys[KERF_MARK_COUNT] = {
    [KERF_MARK_OPEN] = "open",
    [KERF_MARK_CALL] = "call",
    [KERF_MARK_CALL_CLOSE] = "call_close",
    [KERF_MARK_CLOSE] = "close",
    [KERF_MARK_VALUE_CLOSE] = "value_close",
    [KERF_MARK_KEY] = "key",
    [KERF_MARK_QUOTE] = "quote",
    [KERF_MARK_THINK_OPEN] = "open",
    [KERF_MARK_THINK_CLOSE] = "close",
    [KERF_MARK_HEADER] = "header",
    [KERF_MARK_CONTENT_OPEN] = "content_open",
    [KERF_MARK_CONTENT_CLOSE] = "content_close",
};

typedef struct {
    const kerf_toml *list, *item; /* `item` is NULL if no entry fits the template */
} format_entry;

static format_entry recognise(const kerf_toml *list, const kerf_chat *chat) {
    for (size_t i = 0; i < list->count; i++) {
        const kerf_toml *signs = kerf_toml_get(&list->items[i], "signs");
        size_t seen = 0;
        while (chat && seen < signs->count && kerf_chat_mentions(chat, signs->items[seen].string)) seen++;
        if (seen == signs->count) return (format_entry){list, &list->items[i]};
    }
    return (format_entry){list, NULL};
}

/* An entry's own field, or that of the one which it is `like`. */
static const kerf_toml *field(format_entry e, const char *key) {
    const kerf_toml *value = kerf_toml_get(e.item, key), *like = kerf_toml_get(e.item, "like");
    for (size_t i = 0; !value && like && i < e.list->count; i++)
        if (strcmp(kerf_toml_get(&e.list->items[i], "name")->string, like->string) == 0)
            return field((format_entry){e.list, &e.list->items[i]}, key);
    return value;
}

static kerf_spellings spellings_of(const kerf_toml *value) {
    if (!value) return (kerf_spellings){{""}, 0};
    if (value->type == KERF_TOML_STRING) return (kerf_spellings){{value->string}, 1};
    kerf_spellings spellings = {.count = KERF_MIN(value->count, KERF_SPELLING_LIMIT)};
    for (size_t i = 0; i < spellings.count; i++) spellings.items[i] = value->items[i].string;
    return spellings;
}

bool kerf_dialect_mentions(const kerf_dialect *dialect, kerf_mark first, kerf_str text) {
    for (const kerf_spellings *mark = dialect->marks + first; mark < dialect->marks + KERF_MARK_COUNT; mark++)
        for (size_t i = 0; i < mark->count; i++)
            if (text.size > 0 && memmem(mark->items[i], strlen(mark->items[i]), text.data, text.size)) return true;
    return false;
}

void kerf_dialect_find_tokens(kerf_dialect *dialect, const kerf_tokenizer *tokenizer, const int32_t *ends,
                              size_t end_count) {
    kerf_markers *tokens = &dialect->tokens;
    for (int32_t id = 0, count = (int32_t)kerf_tokenizer_size(tokenizer); id < count; id++) {
        if (!kerf_tokenizer_is_control(tokenizer, id) || tokens->count == KERF_MARKER_LIMIT) continue;
        const kerf_str text = kerf_tokenizer_bytes(tokenizer, id);
        if (kerf_ids_have(ends, end_count, id) || !kerf_dialect_mentions(dialect, KERF_MARK_OPEN, text)) continue;
        tokens->ids[tokens->count] = id;
        tokens->texts[tokens->count++] = text;
    }
}

static void note_first_bytes(kerf_dialect *dialect, kerf_mark mark) {
    for (size_t i = 0; i < dialect->marks[mark].count; i++) {
        const char *pattern = kerf_trimmed(kerf_str_of(dialect->marks[mark].items[i])).data;
        const bool is_any = kerf_wildcard_take(&pattern) != KERF_WILDCARD_NONE;
        for (unsigned byte = 0; byte <= UINT8_MAX; byte++)
            if (is_any || byte == (uint8_t)*pattern) dialect->starting[byte] |= 1U << mark;
    }
}

kerf_status kerf_dialect_find(kerf_dialect *out, kerf_arena *arena, const kerf_chat *chat, kerf_error *err) {
    const kerf_embedded *file = kerf_reply_format_files;
    const kerf_toml *root = NULL;
    KERF_TRY(kerf_toml_parse(&root, arena, file->text, file->size, file->name, err));
    const format_entry reasoning = recognise(kerf_toml_get(root, "reasoning"), chat);
    const format_entry calls = recognise(kerf_toml_get(root, "calls"), chat);
    const kerf_toml *layout = field(calls, "layout"), *between = field(calls, "between");
    *out = (kerf_dialect){.name = field(calls, "name")->string,
                          .is_generic = field(calls, "signs")->count == 0,
                          .is_list = field(calls, "list"),
                          .has_optional_breaks = field(calls, "optional_breaks"),
                          .types = spellings_of(field(calls, "types")),
                          .between = between ? between->string : NULL};
    for (kerf_mark i = 0; i < KERF_MARK_COUNT; i++) {
        out->marks[i] = spellings_of(field(i < KERF_MARK_THINK_OPEN ? calls : reasoning, mark_keys[i]));
        note_first_bytes(out, i);
    }
    for (size_t i = 0; layout && i < KERF_COUNT(layout_names); i++)
        if (strcmp(layout->string, layout_names[i]) == 0) out->layout = (kerf_argument_layout)i;
    return KERF_OK;
}

kerf_status kerf_dialect_is_generic(bool *out, const kerf_chat *chat, kerf_error *err) {
    kerf_arena arena = {0};
    kerf_dialect dialect = {0};
    const kerf_status status = kerf_dialect_find(&dialect, &arena, chat, err);
    *out = dialect.is_generic;
    kerf_arena_free(&arena);
    return status;
}

static bool ends_with(kerf_str text, const kerf_spellings *mark) {
    for (size_t i = 0; i < mark->count; i++)
        if (kerf_str_ends(text, kerf_trimmed(kerf_str_of(mark->items[i])))) return true;
    return false;
}

kerf_reasoning kerf_dialect_reasoning(const kerf_dialect *dialect, const kerf_tokenizer *tokenizer,
                                      const int32_t *prompt, size_t count) {
    if (dialect->marks[KERF_MARK_THINK_OPEN].count == 0) return KERF_REASONING_OVER;
    char bytes[PROMPT_TAIL]; /* filled from its end, without the prompt's last white space */
    size_t size = 0;
    while (count > 0 && size < PROMPT_TAIL) {
        const kerf_str text = kerf_tokenizer_bytes(tokenizer, prompt[--count]);
        for (size_t i = text.size; i-- > 0 && size < PROMPT_TAIL;)
            if (size > 0 || !kerf_is_blank(text.data[i])) bytes[PROMPT_TAIL - ++size] = text.data[i];
    }
    const kerf_str tail = {bytes + PROMPT_TAIL - size, size};
    if (ends_with(tail, &dialect->marks[KERF_MARK_THINK_OPEN])) return KERF_REASONING_OPEN;
    /* Where a reply is messages with headers, the mark that closes reasoning closes the user's message too. */
    const bool is_over =
        dialect->marks[KERF_MARK_HEADER].count == 0 && ends_with(tail, &dialect->marks[KERF_MARK_THINK_CLOSE]);
    return is_over ? KERF_REASONING_OVER : KERF_REASONING_POSSIBLE;
}
