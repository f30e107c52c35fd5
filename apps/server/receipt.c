#include "server/receipt.h"

/* In the order of their bits in `given`, after the seed's. */
static const char *const settings[] = {
    "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"};

kerf_json *srv_receipt_new(kerf_json_doc *doc, const kerf_sampling *in_force, uint32_t context) {
    const double values[KERF_COUNT(settings)] = {in_force->temperature,
                                                 (double)in_force->top_k,
                                                 in_force->top_p,
                                                 in_force->min_p,
                                                 in_force->repetition_penalty,
                                                 in_force->presence_penalty,
                                                 in_force->frequency_penalty};
    kerf_json *receipt = kerf_json_new_object(doc), *sampling = kerf_json_new_object(doc);
    for (size_t i = 0; i < KERF_COUNT(settings); i++)
        kerf_json_put(doc, sampling, settings[i], kerf_json_new_real(doc, values[i]));
    kerf_json_put(doc, receipt, "format_version", kerf_json_new_int(doc, SRV_RECEIPT_VERSION));
    kerf_json_put(doc, receipt, "context", kerf_json_new_uint(doc, context));
    kerf_json_put(doc, receipt, "sampling", sampling);
    return receipt;
}

kerf_status srv_receipt_complete(kerf_sampling *sampling, const kerf_json *reply, kerf_error *err) {
    const kerf_json *in_force = kerf_json_pointer(reply, "/receipt/sampling"), *seed = kerf_json_get(reply, "seed");
    if (!kerf_json_is_number(seed)) return kerf_fail(err, KERF_E_FORMAT, "the reply has no seed");
    if (!(sampling->given & KERF_GIVEN_SEED)) sampling->seed = kerf_json_uint64(seed);
    sampling->given |= KERF_GIVEN_SEED;
    for (size_t i = 0; i < KERF_COUNT(settings); i++) {
        const kerf_json *value = kerf_json_get(in_force, settings[i]);
        if (!kerf_json_is_number(value)) return kerf_fail(err, KERF_E_FORMAT, "the receipt has no %s", settings[i]);
        if (!(sampling->given & (uint32_t)KERF_GIVEN_TEMPERATURE << i))
            KERF_TRY(kerf_sampling_set(sampling, settings[i], kerf_json_number(value), err));
    }
    return KERF_OK;
}

kerf_status srv_receipt_read_ids(kerf_buffer *out, const kerf_json *list, kerf_error *err) {
    if (!kerf_json_is(list, KERF_JSON_ARRAY)) return kerf_fail(err, KERF_E_FORMAT, "a list of tokens is missing");
    for (size_t i = 0; i < kerf_json_count(list); i++) {
        const kerf_json *item = kerf_json_at(list, i);
        const int32_t id = kerf_json_int32(item);
        if (!kerf_json_is_number(item) || id != kerf_json_number(item))
            return kerf_fail(err, KERF_E_FORMAT, "%s is not a token's id", kerf_json_show(item).text);
        kerf_buffer_append(out, &id, sizeof id);
    }
    return out->failed ? kerf_fail_memory(err) : KERF_OK;
}

kerf_status srv_receipt_replay(kerf_request **out, kerf_engine *engine, kerf_request_options options,
                               const kerf_json *receipt, const kerf_json *tokens, kerf_error *err) {
    const uint32_t context = (uint32_t)kerf_json_int32(kerf_json_get(receipt, "context"));
    const uint32_t own_context = kerf_engine_describe(engine)->context;
    const size_t length = options.prompt_count + kerf_json_count(tokens);
    if (length > own_context)
        return kerf_fail(err, KERF_E_CONTEXT, "the prompt and the reply have %zu tokens, and the context holds %u",
                         length, own_context);
    if (length > context) return kerf_fail(err, KERF_E_FORMAT, "the tokens do not fit the receipt's context");
    options.max_tokens = (uint32_t)KERF_MIN(options.max_tokens, context - options.prompt_count);
    kerf_buffer ids = {0};
    kerf_status status = srv_receipt_read_ids(&ids, tokens, err);
    if (status == KERF_OK)
        status = kerf_request_replay(out, engine, &options, (const int32_t *)ids.data, kerf_json_count(tokens), err);
    kerf_buffer_free(&ids);
    return status;
}
