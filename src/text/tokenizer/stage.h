/* Normalizers and pre-tokenizers, reduced to a few kinds of stage that rewrite a text or split it. */
#ifndef KERF_TEXT_TOKENIZER_STAGE_H
#define KERF_TEXT_TOKENIZER_STAGE_H

#include "text/tokenizer/pattern.h"

enum { KERF_STAGE_LIMIT = 32 };

typedef enum {
    KERF_STAGE_UNICODE,
    KERF_STAGE_LOWERCASE,
    KERF_STAGE_STRIP,
    KERF_STAGE_PREPEND,
    KERF_STAGE_REPLACE,
    KERF_STAGE_BYTE_LEVEL,
    KERF_STAGE_SPLIT,
} kerf_stage_kind;

/* What becomes of a split's matches. */
typedef enum {
    KERF_SPLIT_ISOLATED,
    KERF_SPLIT_REMOVED,
    KERF_SPLIT_WITH_PREVIOUS,
    KERF_SPLIT_WITH_NEXT,
    KERF_SPLIT_CONTIGUOUS,
} kerf_split_behavior;

typedef struct {
    kerf_stage_kind kind;
    kerf_pattern *pattern;           /* SPLIT, and a REPLACE with no `byte` */
    char byte;                       /* REPLACE: if not 0, all that it looks for */
    kerf_buffer content;             /* PREPEND, REPLACE */
    kerf_split_behavior behavior;    /* SPLIT */
    bool invert;                     /* SPLIT */
    bool compose, compatible;        /* UNICODE */
    bool left, right;                /* STRIP */
    bool unless_present, first_only; /* PREPEND */
} kerf_stage;

/* A zeroed list is empty. */
typedef struct {
    kerf_stage items[KERF_STAGE_LIMIT];
    size_t count;
} kerf_stage_list;

/* Each appends the stages that a tokenizer.json object of its kind declares. NULL declares none. */
kerf_status kerf_stages_add_normalizer(kerf_stage_list *list, const kerf_json *json, kerf_error *err);
kerf_status kerf_stages_add_pre_tokenizer(kerf_stage_list *list, const kerf_json *json, kerf_error *err);

/* These append one stage. */
kerf_status kerf_stages_add(kerf_stage_list *list, kerf_stage stage, kerf_str content, kerf_error *err);
kerf_status kerf_stages_add_split(kerf_stage_list *list, const char *regex, kerf_split_behavior behavior,
                                  kerf_error *err);
kerf_status kerf_stages_add_form(kerf_stage_list *list, const char *name, kerf_error *err);
kerf_status kerf_stages_add_space_marker(kerf_stage_list *list, kerf_str marker, kerf_error *err);

void kerf_stages_free(kerf_stage_list *list);

typedef struct {
    kerf_str text;                /* valid UTF-8 */
    bool first;                   /* nothing comes before it in the whole input */
    bool continues, is_continued; /* it is a part of a longer piece, whose start or end lies elsewhere */
} kerf_piece;

/* Runs any stage but a split. The new text lies in `out` or in the old text. */
kerf_status kerf_stage_rewrite(kerf_piece *piece, const kerf_stage *stage, kerf_buffer *out, kerf_matcher *matcher,
                               kerf_error *err);

/* Appends the piece to `out` as all of a normalizer's stages leave it, and updates `first`. */
kerf_status kerf_stages_normalize(kerf_buffer *out, kerf_piece *piece, const kerf_stage_list *list,
                                  kerf_matcher *matcher, kerf_error *err);

#endif
