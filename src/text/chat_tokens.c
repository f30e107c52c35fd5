/* What a chat template shows about its model's tokens. */
#include <stdio.h>

#include "base/embedded.h"
#include "text/chat.h"
#include "text/tokenizer/tags.h"

extern const kerf_embedded kerf_reply_format_files[];

enum { SOURCE_LIMIT = 8, TAGS_BETWEEN_TURNS = 8 };

#define REASONING "SampleReasoning"
#define REPLY "SampleReply"
#define FUNCTION "SampleFunction"
#define ASKED "{\"add_generation_prompt\":false,\"messages\":[{\"role\":\"user\",\"content\":\"u\"},"
#define REPLIED ASKED "{\"role\":\"assistant\",\"content\":\"" REPLY "\","
/* Templates read the reasoning under any of three keys. */
#define REASONED \
    "\"reasoning_content\":\"" REASONING "\",\"reasoning\":\"" REASONING "\",\"thinking\":\"" REASONING "\"}"

/* A template may end the last reply differently from a reply that the user answers. */
enum { LAST, ANSWERED, CALLING, PROBE_COUNT };
static const char *const probe_requests[PROBE_COUNT] = {
    [LAST] = REPLIED REASONED "]}",
    [ANSWERED] = REPLIED REASONED ",{\"role\":\"user\",\"content\":\"v\"}]}",
    [CALLING] = REPLIED "\"tool_calls\":[{\"id\":\"123456789\",\"type\":\"function\",\"function\":{\"name\":\"" FUNCTION
                        "\",\"arguments\":{}}}]}]}",
};

/* A probe that the template refuses is left empty. */
static kerf_status render_probes(kerf_prompt out[PROBE_COUNT], const kerf_chat *chat, kerf_error *err) {
    for (size_t i = 0; i < PROBE_COUNT; i++) {
        kerf_json_doc doc = {0};
        const kerf_json *request = NULL;
        kerf_status status =
            kerf_json_parse(&request, &doc, probe_requests[i], strlen(probe_requests[i]), "probe", NULL);
        if (status == KERF_OK) status = kerf_chat_render(&out[i], chat, request, 0, NULL);
        kerf_json_doc_free(&doc);
        if (status == KERF_E_MEMORY) return kerf_fail_memory(err);
    }
    return KERF_OK;
}

static void free_probes(kerf_prompt probes[PROBE_COUNT]) {
    for (size_t i = 0; i < PROBE_COUNT; i++) kerf_prompt_free(&probes[i]);
}

static const char *after(const kerf_prompt *probe, const char *word) {
    const char *found = probe->text.size ? strstr(probe->text.data, word) : NULL;
    return found ? found + strlen(word) : "";
}

static bool stands_between(const char *tag, const kerf_prompt *probe, const char *first, const char *second) {
    const char *start = after(probe, first), *end = strstr(start, second);
    return end && memmem(start, (size_t)(end - start), tag, strlen(tag));
}

/* Reads the control token, or the tag with bars, that follows any white space at `*text`. */
static bool read_tag(kerf_turn_end *out, const char **text, const kerf_tokenizer *tokenizer) {
    const char *start = *text + strspn(*text, " \t\r\n");
    kerf_str tag = {start, strnlen(start, KERF_TAG_SIZE_LIMIT)};
    const size_t tag_size = kerf_tag_size(tag);
    while (tag.size && (out->id = kerf_tokenizer_find_control(tokenizer, tag)) < 0) tag.size--;
    if (tag.size == 0 && kerf_tag_has_bar((kerf_str){start, tag_size})) tag.size = tag_size;
    snprintf(out->text, sizeof out->text, "%.*s", (int)tag.size, start);
    *text = start + tag.size;
    return tag.size > 0;
}

static bool choose_turn_end(kerf_turn_end *out, const kerf_prompt probes[PROBE_COUNT], const kerf_tokenizer *tokenizer,
                            const int32_t *ends, size_t end_count) {
    /* Only between turns does a known end token settle it: after the last, it may be one that no reply holds. */
    const char *text = after(&probes[ANSWERED], REPLY);
    for (size_t i = 0; i < TAGS_BETWEEN_TURNS && read_tag(out, &text, tokenizer); i++)
        if (kerf_ids_have(ends, end_count, out->id)) return false;
    const char *last = after(&probes[LAST], REPLY), *answered = after(&probes[ANSWERED], REPLY);
    if (!read_tag(out, &last, tokenizer) && !read_tag(out, &answered, tokenizer)) return false;
    /* A tag that also follows the reasoning, or comes before a call, stands within a turn. */
    if (stands_between(out->text, &probes[LAST], REASONING, REPLY) ||
        stands_between(out->text, &probes[CALLING], REPLY, FUNCTION))
        return false;
    return !kerf_ids_have(ends, end_count, out->id);
}

kerf_status kerf_chat_find_turn_end(kerf_turn_end *out, const kerf_chat *chat, const kerf_tokenizer *tokenizer,
                                    const int32_t *ends, size_t end_count, kerf_error *err) {
    kerf_prompt probes[PROBE_COUNT] = {0};
    const kerf_status status = render_probes(probes, chat, err);
    if (status != KERF_OK || !choose_turn_end(out, probes, tokenizer, ends, end_count))
        *out = (kerf_turn_end){.id = -1};
    free_probes(probes);
    return status;
}

kerf_status kerf_chat_choose_control_tags(kerf_tokenizer *tokenizer, const kerf_chat *chat, const int32_t *ends,
                                          size_t end_count, kerf_error *err) {
    kerf_prompt probes[PROBE_COUNT] = {0};
    kerf_status status = render_probes(probes, chat, err);
    kerf_str sources[SOURCE_LIMIT];
    size_t count = 0;
    /* The probes show tags that a template makes with a filter or an escape. */
    for (size_t i = 0; i < PROBE_COUNT; i++) sources[count++] = kerf_str_in(&probes[i].text);
    for (size_t i = 0; count < SOURCE_LIMIT && kerf_chat_source(chat, i).data; i++)
        sources[count++] = kerf_chat_source(chat, i);
    const kerf_str reply_formats = {kerf_reply_format_files->text, kerf_reply_format_files->size};
    const kerf_tag_uses uses = {sources, count, reply_formats, ends, end_count};
    if (status == KERF_OK) status = kerf_tags_choose_control(tokenizer, &uses, err);
    free_probes(probes);
    return status;
}
