/* A message is 32-bit words in the machine's own byte order, which is the same on all that kerf runs on. */
#include "cluster/step_message.h"

#include <string.h>

#include "cluster/cluster.h"

typedef struct {
    uint32_t command, section, mode, rows, span_count, run_count;
} step_head;

/* Its snapshots follow, and then each group's pages. */
typedef struct {
    uint32_t rows, position, source, replay, target, carried, snapshots;
} span_head;

static size_t count_pages(const span_head *span, uint32_t page_positions) {
    return kerf_div_up((size_t)span->position + span->rows, page_positions);
}

static void put_words(kerf_buffer *out, const void *words, size_t count) {
    if (count > 0) kerf_buffer_append(out, words, count * sizeof(uint32_t));
}

void kerf_step_write(kerf_buffer *out, const kerf_command_step *command, uint32_t groups, uint32_t page_positions) {
    const kerf_step *step = &command->step;
    const step_head head = {KERF_COMMAND_STEP, command->section, command->mode,
                            step->rows,        step->span_count, step->run_count};
    kerf_buffer_append(out, &head, sizeof head);
    put_words(out, command->section == KERF_BODY ? (const void *)step->tokens : step->gather, step->rows);
    for (const kerf_span *span = step->spans; span < step->spans + step->span_count; span++) {
        const kerf_span_slots *s = &span->slots;
        const span_head sent = {
            span->rows, span->position, s->source, s->replay, s->target, s->carried, s->snapshots ? span->rows - 1 : 0};
        kerf_buffer_append(out, &sent, sizeof sent);
        put_words(out, s->snapshots, sent.snapshots);
        for (uint32_t g = 0; g < groups; g++) put_words(out, span->pages[g], count_pages(&sent, page_positions));
    }
    for (const kerf_run *run = step->runs; run < step->runs + step->run_count; run++)
        put_words(out, (uint32_t[]){run->k, run->n, run->contiguous, run->carried}, 4);
}

static const void *take_words(const uint32_t **at, size_t count) {
    *at += count;
    return count > 0 ? *at - count : NULL;
}

void kerf_step_read(kerf_command_step *out, kerf_step_room room, const void *message, uint32_t groups,
                    uint32_t page_positions) {
    const step_head *head = message;
    const uint32_t *at = (const uint32_t *)(head + 1);
    *out = (kerf_command_step){(kerf_section)head->section, (kerf_mode)head->mode,
                               .step = {head->rows, .spans = room.spans, .span_count = head->span_count,
                                        .runs = head->run_count ? room.runs : NULL, .run_count = head->run_count}};
    if (head->section == KERF_BODY)
        out->step.tokens = take_words(&at, head->rows);
    else
        out->step.gather = take_words(&at, head->rows);
    for (kerf_span *span = room.spans; span < room.spans + head->span_count; span++) {
        const span_head *sent = take_words(&at, sizeof *sent / sizeof *at);
        *span = (kerf_span){sent->rows, sent->position,
                            .slots = {sent->source, sent->replay, sent->target, sent->carried != 0, NULL}};
        span->slots.snapshots = take_words(&at, sent->snapshots);
        for (uint32_t g = 0; g < groups; g++) span->pages[g] = take_words(&at, count_pages(sent, page_positions));
    }
    for (kerf_run *run = room.runs; run < room.runs + head->run_count; run++, at += 4)
        *run = (kerf_run){.k = at[0], .n = at[1], .contiguous = at[2] != 0, .carried = at[3] != 0};
}
