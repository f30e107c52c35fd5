#include "text/tokenizer/pattern.h"

#include <oniguruma.h>
#include <pthread.h>
#include <stdlib.h>

enum { STEPS_PER_BYTE = 512, STEPS_PER_TEXT = 1 << 20, FREE_STEPS_PER_SEARCH = 1024, STACK_SLACK = 1024 };
enum { COMPILE_ROOM = 1 << 20, COMPILE_ROOM_PER_BYTE = 32 << 10 };

/* Oniguruma sets up its tables on first use, with no lock. After that, compiling and searching share nothing. */
static void start_oniguruma(void) { onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1); }

/* Oniguruma's searches report a failed allocation, but its parser may crash on one. So it starts only when there is
   more memory to be had than it needs. The most seen is 23 KB for each byte, by (?i)[\w] repeated. */
static bool has_room_to_compile(kerf_str source) {
    void *volatile room = malloc(COMPILE_ROOM + source.size * COMPILE_ROOM_PER_BYTE);
    const bool found = room != NULL;
    free(room);
    return found;
}

kerf_status kerf_pattern_compile(kerf_pattern **out, kerf_str source, bool literal, kerf_error *err) {
    *out = NULL;
    if (source.size > KERF_PATTERN_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "a pattern is longer than the limit of %d bytes", KERF_PATTERN_SIZE_LIMIT);
    if (!has_room_to_compile(source)) return kerf_fail_memory(err);
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_oniguruma);
    const OnigUChar *start = (const OnigUChar *)source.data;
    OnigErrorInfo place;
    const int code = onig_new(out, start, start + source.size, ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                              literal ? ONIG_SYNTAX_ASIS : ONIG_SYNTAX_ONIGURUMA, &place);
    if (code == ONIG_NORMAL) return KERF_OK;
    if (code == ONIGERR_MEMORY) return kerf_fail_memory(err);
    OnigUChar cause[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(cause, code, &place);
    return kerf_fail(err, KERF_E_FORMAT, "the pattern '%.*s' is not valid: %s", KERF_STR_SHOWN(source), cause);
}

void kerf_pattern_free(kerf_pattern *pattern) { onig_free(pattern); }

kerf_status kerf_searcher_init(kerf_searcher *searcher, size_t size, size_t word_limit, kerf_error *err) {
    *searcher = (kerf_searcher){.region = onig_region_new(),
                                .limits = onig_new_match_param(),
                                .steps_left = STEPS_PER_TEXT + (uint64_t)size * STEPS_PER_BYTE,
                                .word_limit = word_limit};
    if (!searcher->region || !searcher->limits) return kerf_fail_memory(err);
    onig_set_match_stack_limit_size_of_match_param(searcher->limits, (unsigned)word_limit + STACK_SLACK);
    return KERF_OK;
}

kerf_status kerf_fail_long_word(size_t limit, kerf_error *err) {
    return kerf_fail(err, KERF_E_LIMIT, "a word of the text is longer than the limit of %zu bytes", limit);
}

void kerf_searcher_free(kerf_searcher *searcher) {
    if (searcher->region) onig_region_free(searcher->region, 1);
    if (searcher->limits) onig_free_match_param(searcher->limits);
}

kerf_status kerf_searcher_spend(kerf_searcher *searcher, uint64_t steps, kerf_error *err) {
    if (steps > searcher->steps_left)
        return kerf_fail(err, KERF_E_LIMIT, "the tokenizer needs more than the limit of %d steps a byte for this text",
                         STEPS_PER_BYTE);
    searcher->steps_left -= steps;
    return KERF_OK;
}

/* Oniguruma does not say how much it backtracked. A search that runs out is repeated with a larger allowance, which
   is paid for, so that many slow searches are bounded as one is. */
static kerf_status search_from(kerf_search *search, size_t from, kerf_searcher *searcher, kerf_error *err) {
    const OnigUChar *start = (const OnigUChar *)search->text.data, *end = start + search->text.size;
    for (unsigned long steps = FREE_STEPS_PER_SEARCH;; steps *= 4) {
        onig_set_retry_limit_in_match_of_match_param(searcher->limits, steps);
        onig_set_retry_limit_in_search_of_match_param(searcher->limits, steps);
        const int code = onig_search_with_param(search->pattern, start, end, start + from, end, searcher->region,
                                                ONIG_OPTION_NONE, searcher->limits);
        search->found = code >= 0;
        if (search->found) search->match = (kerf_range){(size_t)code, (size_t)KERF_MAX(searcher->region->end[0], code)};
        if (code >= ONIG_MISMATCH) return KERF_OK;
        searcher->met_long_word = code == ONIGERR_MATCH_STACK_LIMIT_OVER;
        if (searcher->met_long_word) return kerf_fail_long_word(searcher->word_limit, err);
        if (code != ONIGERR_RETRY_LIMIT_IN_MATCH_OVER && code != ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER)
            return kerf_fail_memory(err);
        KERF_TRY(kerf_searcher_spend(searcher, steps * 4, err));
    }
}

kerf_status kerf_search_next(kerf_search *search, kerf_searcher *searcher, kerf_error *err) {
    const bool follows = search->found;
    size_t from = search->match.end;
    KERF_TRY(search_from(search, from, searcher, err));
    /* An empty match where the last one ended does not count. */
    if (follows && search->found && search->match.end == from) {
        search->found = false;
        if (from < search->text.size) {
            kerf_utf8_next(search->text, &from);
            KERF_TRY(search_from(search, from, searcher, err));
        }
    }
    if (!search->found) search->match = (kerf_range){search->text.size, search->text.size};
    return KERF_OK;
}
