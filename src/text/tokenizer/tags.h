/* Tags: texts in angle or square brackets. Models mark turns, reasoning and tool calls with them, often as added
   tokens that are not special. Other added tags, such as HTML's, are ordinary vocabulary. */
#ifndef KERF_TEXT_TOKENIZER_TAGS_H
#define KERF_TEXT_TOKENIZER_TAGS_H

#include "text/tokenizer/unicode.h"

bool kerf_is_tag(kerf_str text);

/* The size of the tag that opens `text`, if it has no white space and fits KERF_TAG_SIZE_LIMIT; or 0. */
size_t kerf_tag_size(kerf_str text);

/* Whether it is written as <|user|> is, which no ordinary text does. */
bool kerf_tag_has_bar(kerf_str tag);

typedef struct {
    const kerf_str *templates; /* a tag counts as used if one holds it, or could build it from pieces */
    size_t template_count;
    kerf_str reply_formats; /* the text of replies.toml, in which a tag counts only if it is written whole */
    const int32_t *ends;
    size_t end_count;
} kerf_tag_uses;

/* Every added tag is a control token at first. This makes ordinary those that are not special, named, written with a
   bar, or used. */
kerf_status kerf_tags_choose_control(kerf_tokenizer *tokenizer, const kerf_tag_uses *uses, kerf_error *err);

#endif
