/* The settings of replies. A request's sampling settings override the model's, which override the built-in ones. */
#ifndef KERF_MODEL_SETTINGS_H
#define KERF_MODEL_SETTINGS_H

#include "kerf/model.h"
#include "text/chat.h"

/* The checkpoint's sampling settings over the built-in ones. `checkpoint` may be NULL. An unusable value is logged. */
kerf_sampling kerf_settings_default(const kerf_checkpoint *checkpoint, const kerf_observer *observer);

/* Fills what `given` (or NULL) leaves out. The result sets every field, so passing it back replays a reply. */
kerf_status kerf_settings_resolve(kerf_sampling *out, const kerf_sampling *given, const kerf_sampling *defaults,
                                  kerf_error *err);

/* What a model's files ask of every reply. An id may lie past the model's vocabulary. */
typedef struct {
    const int32_t *ends;
    uint32_t end_count;
    /* No reply holds the first `banned_count`, and none starts with any of the first `first_banned_count`, which is no
       smaller. No id is there twice. */
    const int32_t *banned;
    uint32_t banned_count, first_banned_count;
    const char *const *stops; /* they end a reply as a request's stop strings do; none without a tokenizer */
    uint32_t stop_count;
    uint32_t min_tokens; /* before an end token, unless the request has a `min_tokens` of its own */
} kerf_reply_settings;

/* The result lives in `arena`. `tokenizer` and `chat` may be NULL. This also settles which of the tokenizer's tags are
   control tokens, so call it before anything else reads those. */
kerf_status kerf_reply_settings_read(kerf_reply_settings *out, kerf_arena *arena, const kerf_checkpoint *files,
                                     kerf_tokenizer *tokenizer, const kerf_chat *chat, const kerf_observer *observer,
                                     kerf_error *err);

#endif
