/* A request's settings as the sampler takes them. */
#include "engine/request.h"

/* The ends that cannot follow `drawn` tokens. The model's come before the request's stop tokens. */
static kerf_ids early_ends(const kerf_request *r, size_t drawn) {
    const kerf_request_options *options = &r->options;
    if (options->min_tokens) return drawn < options->min_tokens ? r->ends : (kerf_ids){0};
    const bool is_early = drawn < r->engine->model->reply.min_tokens;
    return (kerf_ids){r->ends.ids, is_early ? r->ends.count - options->stop_token_count : 0};
}

kerf_draw kerf_request_draw(const kerf_request *r, uint32_t position) {
    const kerf_request_options *options = &r->options;
    const kerf_reply_settings *model = &r->engine->model->reply;
    const size_t drawn = position - options->prompt_count;
    const size_t only_first = model->first_banned_count - model->banned_count;
    const kerf_ids first_banned =
        drawn == 0 && only_first ? (kerf_ids){model->banned + model->banned_count, only_first} : (kerf_ids){0};
    return (kerf_draw){.settings = &r->sampling,
                       .choice = options->choice,
                       .tokens = r->tokens,
                       .count = position,
                       .prompt_count = (uint32_t)options->prompt_count,
                       .bias = options->logit_bias,
                       .bias_count = options->logit_bias_count,
                       .listed = r->listed,
                       .early = {early_ends(r, drawn), first_banned}};
}
