/* What a chat template shows about its model's tokens. */
#ifndef KERF_TEXT_CHAT_TOKENS_H
#define KERF_TEXT_CHAT_TOKENS_H

#include "text/chat.h"

typedef struct {
    int32_t id; /* -1 if the tokenizer spells the text with several tokens */
    char text[KERF_TAG_SIZE_LIMIT + 1];
} kerf_turn_end;

/* What the template writes after a reply. The text is empty if that is one of `ends` already, or is no tag. */
kerf_status kerf_chat_find_turn_end(kerf_turn_end *out, const kerf_chat *chat, const kerf_tokenizer *tokenizer,
                                    const int32_t *ends, size_t end_count, kerf_error *err);

/* Makes ordinary tokens of the added tags that neither the templates nor a reply form can write, and that end no
   reply. Call it before the tokenizer is shared. */
kerf_status kerf_chat_choose_control_tags(kerf_tokenizer *tokenizer, const kerf_chat *chat, const int32_t *ends,
                                          size_t end_count, kerf_error *err);

#endif
