#include "text/reply/dialect.h"

#include "base/embedded.h"
#include "base/toml.h"

extern const kerf_embedded kerf_reply_format_files[];

enum { PROMPT_TAIL = 64 }; /* bytes, which is more than any mark has */

static const char *const layout_names[] = {[KERF_LAYOUT_JSON] = "json",
                                           [KERF_LAYOUT_BARE] = "bare",
                                           [KERF_LAYOUT_NAMED] = "named",
                                           [KERF_LAYOUT_TAGS] = "tags",
                                           [KERF_LAYOUT_QUOTED] = "quoted"};

static const char *const mark_keys[KERF_MARK_COUNT] = {
    [KERF_MARK_THINK_OPEN] = "open",       [KERF_MARK_THINK_CLOSE] = "close",   [KERF_MARK_OPEN] = "open",
    [KERF_MARK_CLOSE] = "close",           [KERF_MARK_NAME_OPEN] = "name_open", [KERF_MARK_NAME_END] = "name_end",
    [KERF_MARK_NAME_CLOSE] = "name_close", [KERF_MARK_ID_OPEN] = "id_open",     [KERF_MARK_KEY_OPEN] = "key_open",
    [KERF_MARK_KEY_CLOSE] = "key_close",   [KERF_MARK_QUOTE] = "quote"};

static const kerf_toml *recognise(const kerf_toml *entries, const kerf_chat *chat) {
    for (size_t i = 0; chat && i < entries->count; i++) {
        const kerf_toml *signs = kerf_toml_get(&entries->items[i], "signs");
        size_t seen = 0;
        while (seen < signs->count && kerf_chat_mentions(chat, signs->items[seen].string)) seen++;
        if (seen == signs->count) return &entries->items[i];
    }
    return NULL;
}

static const char *text_of(const kerf_toml *entry, const char *key) {
    const kerf_toml *value = kerf_toml_get(entry, key);
    return value ? value->string : "";
}

static void find_tokens(kerf_dialect *dialect, const kerf_tokenizer *tokenizer) {
    kerf_markers *tokens = &dialect->tokens;
    for (int32_t id = 0, count = (int32_t)kerf_tokenizer_size(tokenizer); id < count; id++) {
        if (!kerf_tokenizer_is_control(tokenizer, id)) continue;
        const kerf_slice text = kerf_tokenizer_bytes(tokenizer, id);
        size_t mark = 0;
        while (mark < KERF_MARK_COUNT &&
               !memmem(dialect->marks[mark], strlen(dialect->marks[mark]), text.data, text.size))
            mark++;
        if (text.size == 0 || mark == KERF_MARK_COUNT || tokens->count == KERF_MARKER_LIMIT) continue;
        tokens->ids[tokens->count] = id;
        tokens->texts[tokens->count++] = text;
    }
}

kerf_status kerf_dialect_find(kerf_dialect *out, kerf_arena *arena, const kerf_chat *chat,
                              const kerf_tokenizer *tokenizer, kerf_error *err) {
    const kerf_embedded *file = kerf_reply_format_files;
    const kerf_toml *root = NULL;
    KERF_TRY(kerf_toml_parse(&root, arena, file->text, file->size, file->name, err));
    const kerf_toml *reasoning = recognise(kerf_toml_get(root, "reasoning"), chat);
    const kerf_toml *calls = recognise(kerf_toml_get(root, "calls"), chat);
    *out = (kerf_dialect){.first = text_of(calls, "first"),
                          .middle = text_of(calls, "middle"),
                          .between = text_of(calls, "between"),
                          .last = text_of(calls, "last")};
    for (size_t i = 0; i < KERF_MARK_COUNT; i++)
        out->marks[i] = text_of(i < KERF_MARK_OPEN ? reasoning : calls, mark_keys[i]);
    for (size_t i = KERF_LAYOUT_JSON; i < KERF_COUNT(layout_names); i++)
        if (strcmp(text_of(calls, "layout"), layout_names[i]) == 0) out->layout = (kerf_layout)i;
    if (tokenizer && (reasoning || calls)) find_tokens(out, tokenizer);
    return KERF_OK;
}

static bool ends_with(const char *text, size_t size, const char *mark) {
    return size >= strlen(mark) && memcmp(text + size - strlen(mark), mark, strlen(mark)) == 0;
}

kerf_reasoning kerf_dialect_reasoning(const kerf_dialect *dialect, const kerf_tokenizer *tokenizer,
                                      const int32_t *prompt, size_t count) {
    if (!*dialect->marks[KERF_MARK_THINK_OPEN]) return KERF_REASONING_OVER;
    char tail[PROMPT_TAIL]; /* filled from its end, without the prompt's last white space */
    size_t size = 0;
    while (count > 0 && size < PROMPT_TAIL) {
        const kerf_slice text = kerf_tokenizer_bytes(tokenizer, prompt[--count]);
        for (size_t i = text.size; i-- > 0 && size < PROMPT_TAIL;)
            if (size > 0 || !kerf_is_blank(text.data[i])) tail[PROMPT_TAIL - ++size] = text.data[i];
    }
    const char *start = tail + PROMPT_TAIL - size;
    if (ends_with(start, size, dialect->marks[KERF_MARK_THINK_OPEN])) return KERF_REASONING_OPEN;
    return ends_with(start, size, dialect->marks[KERF_MARK_THINK_CLOSE]) ? KERF_REASONING_OVER
                                                                         : KERF_REASONING_POSSIBLE;
}
