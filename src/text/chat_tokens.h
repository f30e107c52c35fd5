/* What a chat template shows about its model's tokens. */
#ifndef KERF_TEXT_CHAT_TOKENS_H
#define KERF_TEXT_CHAT_TOKENS_H

#include "text/chat.h"

typedef struct {
    int32_t id; /* -1 if the tokenizer spells the text with several tokens */
    char text[KERF_TAG_SIZE_LIMIT + 1];
} kerf_turn_end;

/* Finds the tag that the template writes after a reply. Its text is empty if there is none, or it is in `ends`. */
kerf_status kerf_chat_find_turn_end(kerf_turn_end *out, const kerf_chat *chat, const kerf_tokenizer *tokenizer,
                                    const int32_t *ends, size_t end_count, kerf_error *err);

/* Demotes added tags from control tokens to ordinary ones, unless a template or a dialect can write them, or they end
   a reply. Call it before the tokenizer is shared. */
kerf_status kerf_chat_choose_control_tags(kerf_tokenizer *tokenizer, const kerf_chat *chat, const int32_t *ends,
                                          size_t end_count, kerf_error *err);

#endif
