#include "engine/runs.h"

#include <string.h>
#include <strings.h>

#include "engine/draft_cost.h"

static const char separators[] = " ,\t\r\n";

/* 0 if there are no digits. It stops growing once it is past any limit. */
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

uint32_t kerf_runs_find(kerf_run *out, const kerf_span *spans, uint32_t span_count) {
    uint32_t count = 0;
    for (const kerf_span *span = spans; span < spans + span_count; span++) {
        if (count == 0 || out[count - 1].k != span->rows) {
            out[count++] = (kerf_run){span->rows, 1, .contiguous = true, .carried = kerf_is_carried(span->rows)};
            continue;
        }
        kerf_run *run = &out[count - 1];
        const kerf_span_slots *before = &span[-1].slots;
        run->contiguous &= span->slots.source == before->source + 1 && span->slots.target == before->target + 1;
        run->n++;
    }
    return count;
}

bool kerf_runs_any_rule(const kerf_rule *rule) {
    (void)rule;
    return true;
}

bool kerf_runs_all_selected(const kerf_rule *rule) {
    for (uint32_t k = 1; k <= 1 + KERF_DRAFT_LIMIT; k++)
        for (uint32_t n = 1; n * k <= KERF_VERIFY_ROWS; n++)
            if (!kerf_rule_select(rule, (kerf_run){k, n, true, kerf_is_carried(k)}) ||
                (n > 1 && !kerf_rule_select(rule, (kerf_run){k, n, false, kerf_is_carried(k)})))
                return false;
    return true;
}
