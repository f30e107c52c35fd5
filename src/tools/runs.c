/* Reading the `runs` option. */
#include <string.h>
#include <strings.h>

#include "tools/inspect.h"

static const char separators[] = " ,\t\r\n";

/* Gives 0 if there are no digits. The value stops growing once it is past any limit. */
static uint32_t take_number(const char **at) {
    uint32_t value = 0;
    for (; **at >= '0' && **at <= '9'; ++*at)
        value = KERF_MIN(value * 10 + (uint32_t)(**at - '0'), KERF_CHUNK_LIMIT + 1);
    return value;
}

static bool take_word(const char **at, const char *word) {
    const bool found = strncasecmp(*at, word, strlen(word)) == 0;
    if (found) *at += strlen(word);
    return found;
}

static bool parse_run(kerf_run *out, const char *at) {
    *out = (kerf_run){.k = take_number(&at), .contiguous = true};
    if (take_word(&at, "x")) out->n = take_number(&at);
    while (*at) {
        if (take_word(&at, ":scattered"))
            out->contiguous = false;
        else if (take_word(&at, ":carried"))
            out->carried = true;
        else
            return false;
    }
    return out->k > 0 && out->n > 0;
}

kerf_status kerf_runs_parse(kerf_runs *out, kerf_arena *arena, const char *text, kerf_error *err) {
    const size_t most = KERF_MIN(strlen(text), KERF_CHUNK_LIMIT) + 1;
    *out =
        (kerf_runs){.items = KERF_ARENA_NEW(arena, kerf_run, most), .names = KERF_ARENA_NEW(arena, const char *, most)};
    if (!out->items || !out->names) return kerf_fail_memory(err);
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        const size_t size = strcspn(text, separators);
        const char *name = out->names[out->count] = kerf_arena_text(arena, text, size);
        if (!name) return kerf_fail_memory(err);
        kerf_run *run = &out->items[out->count++];
        if (!parse_run(run, name))
            return kerf_fail(err, KERF_E_ARGUMENT,
                             "runs: '%.40s' is not ROWSxSEQUENCES, such as 4x3, 4x3:scattered or 4x3:carried", name);
        out->rows += run->k * run->n;
        if (out->rows > KERF_CHUNK_LIMIT)
            return kerf_fail(err, KERF_E_ARGUMENT, "runs: they have more than %d rows", KERF_CHUNK_LIMIT);
        text += size;
    }
    return out->count > 0 ? KERF_OK : kerf_fail(err, KERF_E_ARGUMENT, "runs: the list is empty");
}
