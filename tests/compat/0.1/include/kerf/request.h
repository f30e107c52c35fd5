#ifndef KERF_REQUEST_H
#define KERF_REQUEST_H
#include "kerf/engine.h"
typedef struct kerf_request kerf_request;
typedef struct kerf_structure kerf_structure;
enum { KERF_TOP_LOGPROBS_LIMIT = 128, KERF_STOP_COUNT_LIMIT = 256, KERF_STOP_SIZE_LIMIT = 4096 };
enum {
    KERF_REQUEST_IGNORE_EOS = 1 << 0,
    KERF_REQUEST_LOGPROBS = 1 << 1,
    KERF_REQUEST_PROMPT_LOGPROBS = 1 << 2,
    KERF_REQUEST_LOGITS_HASH = 1 << 3,
    KERF_REQUEST_LAST_LOGITS = 1 << 4,
};
typedef struct {
    int32_t token;
    float value;
} kerf_token_value;
typedef void (*kerf_logits_fn)(void *user, uint32_t position, const float *logits, uint32_t count);
typedef struct {
    uint32_t size;
    uint32_t flags;
    const int32_t *prompt;
    size_t prompt_count;
    const kerf_sampling *sampling;
    uint32_t max_tokens;
    uint32_t top_logprobs;
    uint32_t choice;
    uint32_t text_flags;
    const char *const *stop;
    size_t stop_count;
    const kerf_token_value *logit_bias;
    size_t logit_bias_count;
    const char *cache_salt;
    kerf_logits_fn on_logits;
    void *user;
    const kerf_structure *structure;
} kerf_request_options;
typedef enum {
    KERF_EVENT_PROMPT = 1,
    KERF_EVENT_TOKEN = 2,
    KERF_EVENT_FINISH = 3,
} kerf_event_kind;
typedef enum {
    KERF_FINISH_NONE = 0,
    KERF_FINISH_STOP = 1,
    KERF_FINISH_LENGTH = 2,
    KERF_FINISH_CANCELLED = 3,
} kerf_finish;
typedef struct {
    kerf_event_kind kind;
    int32_t token;
    const char *text;
    size_t text_size;
    float logprob;
    uint32_t top_count;
    const kerf_token_value *top;
    kerf_finish finish;
    int32_t stop_index;
    uint32_t prompt_tokens, cached_tokens, generated_tokens;
    const char
        *logits_hash;
    uint64_t queue_ns, prompt_ns, reply_ns;
    uint32_t drafted_tokens, accepted_tokens;
} kerf_event;
KERF_API kerf_status kerf_request_submit(kerf_request **out, kerf_engine *engine, const kerf_request_options *options,
                                         kerf_error *err);
#define KERF_FOREVER (-1)
KERF_API kerf_status kerf_request_next(const kerf_event **out, kerf_request *request, int32_t timeout_ms,
                                       kerf_error *err);
KERF_API void kerf_request_cancel(kerf_request *request);
KERF_API void kerf_request_free(kerf_request *request);
KERF_API const kerf_sampling *kerf_request_sampling(const kerf_request *request);
KERF_API const char *kerf_finish_name(kerf_finish finish);
#endif
