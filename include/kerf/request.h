/* One prompt and its reply. Any thread may submit. One thread at a time reads or frees a request, and any may cancel
   it.

   An engine has no thread of its own: a caller that waits in kerf_request_next runs steps for all requests, unless
   another is doing so. To get a batch, submit several requests and then read them, or use a thread for each. */
#ifndef KERF_REQUEST_H
#define KERF_REQUEST_H

#include "kerf/engine.h"

typedef struct kerf_request kerf_request;
typedef struct kerf_structure kerf_structure;

enum { KERF_TOP_LOGPROBS_LIMIT = 128, KERF_STOP_COUNT_LIMIT = 256, KERF_STOP_SIZE_LIMIT = 4096 };

enum {
    KERF_REQUEST_IGNORE_EOS = 1 << 0,      /* end tokens do not end the reply */
    KERF_REQUEST_LOGPROBS = 1 << 1,        /* of the reply's tokens */
    KERF_REQUEST_PROMPT_LOGPROBS = 1 << 2, /* scores the prompt: each of its tokens gives an event */
    KERF_REQUEST_LOGITS_HASH = 1 << 3,
    /* When a prompt is scored with no reply, on_logits also gets its last position, which is not hashed. */
    KERF_REQUEST_LAST_LOGITS = 1 << 4,
    KERF_REQUEST_KEEP_STOP = 1 << 5, /* the reply's text includes the stop string that ended it */
    KERF_REQUEST_EXPERTS = 1 << 6,   /* reports the experts that each token was routed to; reuses no cached prefix */
};

typedef struct {
    int32_t token;
    float value;
} kerf_token_value;

/* The raw logits that follow the token at `position`, valid until the callback returns. It is called once for each
   generated or scored position, in order, on whichever thread runs the step, and must not wait for the engine. */
typedef void (*kerf_logits_fn)(void *user, uint32_t position, const float *logits, uint32_t count);

typedef struct {
    uint32_t size;
    uint32_t flags;
    const int32_t *prompt;
    size_t prompt_count;
    const kerf_sampling *sampling;
    uint32_t max_tokens;   /* 0 is no reply with KERF_REQUEST_PROMPT_LOGPROBS, and otherwise all that fit the context */
    uint32_t top_logprobs; /* how many of the likeliest tokens come with each log-probability */
    uint32_t choice;       /* requests with one seed and different choices sample independently */
    uint32_t text_flags;   /* KERF_TEXT_* */
    const char *const *stop; /* UTF-8. The reply's text ends before the first of these that it completes. */
    size_t stop_count;
    const kerf_token_value *logit_bias; /* added to the logits; -INFINITY bans a token */
    size_t logit_bias_count;
    const char *cache_salt; /* only requests with equal salts share cached prefixes */
    kerf_logits_fn on_logits;
    void *user;
    /* Constrains the reply. The text then includes the markers of calls and reasoning, for a kerf_parser. */
    const kerf_structure *structure;
    /* Any number that identifies the client. One client's requests start in order. Different clients get equal shares
       of the running sequences, and take turns at prefill. */
    uint64_t client;
    /* With this many events unread, the request is parked until its reader catches up, and its place goes to any
       request that needs it. 0 never parks it. */
    uint32_t max_unread;
    uint32_t min_tokens;        /* no end token, stop token or stop string ends a shorter reply */
    const int32_t *stop_tokens; /* they end the reply as end tokens do, even with KERF_REQUEST_IGNORE_EOS */
    size_t stop_token_count;
    const int32_t *allowed_tokens; /* if there are any, only these are sampled */
    size_t allowed_token_count;
    const char *adapter; /* the name of one of the engine's; by default the model's own, or none */
    /* Those of the kerf_tokens whose ids begin the prompt. The request holds them, so the tokens may be freed. */
    const kerf_images *images;
} kerf_request_options;

typedef enum {
    KERF_EVENT_PROMPT = 1, /* a scored token of the prompt */
    KERF_EVENT_TOKEN = 2,  /* a token of the reply; an end token is one too, with no text */
    KERF_EVENT_FINISH = 3, /* the last event, with any text that was held back */
} kerf_event_kind;

typedef enum {
    KERF_FINISH_NONE = 0,
    KERF_FINISH_STOP = 1,   /* an end token or a stop string */
    KERF_FINISH_LENGTH = 2, /* max_tokens, or the context */
    KERF_FINISH_CANCELLED = 3,
} kerf_finish;

typedef struct {
    kerf_event_kind kind;
    int32_t token;    /* -1 at the finish */
    const char *text; /* whole UTF-8, perhaps empty; a NUL follows. The reply is all events' texts, joined. */
    size_t text_size;
    /* The token's, before penalties, bias and temperature. NaN unless asked for, and for a prompt's first token. */
    float logprob;
    uint32_t top_count;
    const kerf_token_value *top; /* log-probabilities, the highest first */

    /* The remaining fields are set only in the finish event. */
    kerf_finish finish;
    int32_t stop_index; /* of the stop string that ended the reply, or -1 */
    uint32_t prompt_tokens, cached_tokens, generated_tokens;
    const char
        *logits_hash; /* XXH3-128 of the logits of each generated or scored position, in hex; "" unless asked for */
    uint64_t queue_ns, prompt_ns, reply_ns;   /* time in the queue, then to the first token, then to the end */
    uint32_t drafted_tokens, accepted_tokens; /* draft tokens that were verified, and those accepted */
    /* With KERF_REQUEST_EXPERTS, [routed_tokens][routed_layers][experts_per_token], in the router's order. The tokens
       are those of the prompt and then the reply, but for the last, which the model never reads. */
    const uint16_t *experts;
    uint32_t routed_tokens;
} kerf_event;

/* Fails with KERF_E_CONTEXT if the prompt leaves no room for a token of its reply, and with KERF_E_BUSY if the queue is
   full. It does not wait for a step to end. */
KERF_API kerf_status kerf_request_submit(kerf_request **out, kerf_engine *engine, const kerf_request_options *options,
                                         kerf_error *err);

/* Checks in one pass, at the speed of a prompt, whether a request would give these `count` tokens as its reply. It
   waits for that pass, and gives a request that has ended. Its events are those that kerf_request_submit would lead
   to, up to and with the first token that differs from `reply`, or else the last of `reply`. If the request would go on
   from there, its finish is KERF_FINISH_CANCELLED. */
KERF_API kerf_status kerf_request_replay(kerf_request **out, kerf_engine *engine, const kerf_request_options *options,
                                         const int32_t *reply, size_t count, kerf_error *err);

#define KERF_FOREVER (-1)

/* Waits for the next event, which is valid until the request is next read or freed. `*out` is NULL if `timeout_ms` ran
   out. A step is never cut short, and even a timeout of 0 may run one. Reading past the finish repeats it, with no
   text. A request that failed gives its earlier events, and then its error in place of the finish. */
KERF_API kerf_status kerf_request_next(const kerf_event **out, kerf_request *request, int32_t timeout_ms,
                                       kerf_error *err);

/* Whether kerf_request_next would return without running a step. Only the request's reader may call it. */
KERF_API bool kerf_request_is_ready(kerf_request *request);

/* Ends the request within one step. It is async-signal-safe. */
KERF_API void kerf_request_cancel(kerf_request *request);

/* Cancels the request, and waits for any step that includes it. */
KERF_API void kerf_request_free(kerf_request *request);

/* The settings in force, with the seed that replays the request. Valid as long as the request. */
KERF_API const kerf_sampling *kerf_request_sampling(const kerf_request *request);

/* "stop", "length", "cancelled", or "" for any other value. */
KERF_API const char *kerf_finish_name(kerf_finish finish);

#endif
