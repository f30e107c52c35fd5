/* Normalizers and pre-tokenizers, reduced to a few kinds of transform that rewrite a text or split it. */
#ifndef KERF_TEXT_TOKENIZER_TRANSFORM_H
#define KERF_TEXT_TOKENIZER_TRANSFORM_H

#include "base/arena.h"
#include "text/tokenizer/pattern.h"

enum { KERF_TRANSFORM_LIMIT = 32 };

typedef enum {
    KERF_TRANSFORM_UNICODE,
    KERF_TRANSFORM_LOWERCASE,
    KERF_TRANSFORM_STRIP,
    KERF_TRANSFORM_PREPEND,
    KERF_TRANSFORM_REPLACE,
    KERF_TRANSFORM_BYTE_LEVEL,
    KERF_TRANSFORM_CHARSMAP,
    KERF_TRANSFORM_SPLIT,
} kerf_transform_kind;

/* What becomes of a split's matches. */
typedef enum {
    KERF_SPLIT_ISOLATED,
    KERF_SPLIT_REMOVED,
    KERF_SPLIT_WITH_PREVIOUS,
    KERF_SPLIT_WITH_NEXT,
    KERF_SPLIT_CONTIGUOUS,
} kerf_split_behavior;

typedef struct {
    kerf_transform_kind kind;
    kerf_str source;                 /* SPLIT, REPLACE: what it looks for */
    bool is_literal;                 /* `source` is a text, and no regular expression */
    kerf_pattern *pattern;           /* `source`, compiled; NULL where REPLACE looks for a single byte */
    kerf_str content;                /* PREPEND, REPLACE; and CHARSMAP's map */
    bool surrounds;                  /* REPLACE: a match stays, with `content` on both sides */
    kerf_split_behavior behavior;    /* SPLIT */
    bool invert;                     /* SPLIT */
    bool compose, compatible;        /* UNICODE */
    bool left, right;                /* STRIP */
    bool unless_present, first_only; /* PREPEND */
} kerf_transform;

/* A zeroed list is empty. */
typedef struct {
    kerf_transform items[KERF_TRANSFORM_LIMIT];
    size_t count;
    kerf_arena texts;
} kerf_transform_list;

/* Each appends the transforms that a tokenizer.json object of its kind declares. NULL declares none. */
kerf_status kerf_transforms_add_normalizer(kerf_transform_list *list, const kerf_json *json, kerf_error *err);
kerf_status kerf_transforms_add_pre_tokenizer(kerf_transform_list *list, const kerf_json *json, kerf_error *err);

/* These append one transform. The list copies its texts, and compiles its pattern. */
kerf_status kerf_transforms_add(kerf_transform_list *list, kerf_transform transform, kerf_error *err);
kerf_status kerf_transforms_add_split(kerf_transform_list *list, const char *regex, kerf_split_behavior behavior,
                                      kerf_error *err);
kerf_status kerf_transforms_add_form(kerf_transform_list *list, const char *name, kerf_error *err);
kerf_status kerf_transforms_add_space_marker(kerf_transform_list *list, kerf_str marker, kerf_error *err);
kerf_status kerf_transforms_add_charsmap(kerf_transform_list *list, kerf_str map, kerf_error *err);

void kerf_transforms_free(kerf_transform_list *list);

typedef struct {
    kerf_str text;                /* valid UTF-8 */
    bool first;                   /* nothing comes before it in the whole input */
    bool continues, is_continued; /* it is a part of a longer piece, whose start or end lies elsewhere */
} kerf_piece;

/* Runs any transform but a split. The new text lies in `out` or in the old text. */
kerf_status kerf_transform_rewrite(kerf_piece *piece, const kerf_transform *transform, kerf_buffer *out,
                                   kerf_searcher *searcher, kerf_error *err);

/* Appends the piece to `out` as all of a normalizer's transforms leave it, and updates `first`. */
kerf_status kerf_transforms_normalize(kerf_buffer *out, kerf_piece *piece, const kerf_transform_list *list,
                                      kerf_searcher *searcher, kerf_error *err);

#endif
