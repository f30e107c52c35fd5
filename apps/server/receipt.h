/* A reply's `receipt`: what `kerf verify` needs besides the reply to work it out again. docs/reproducibility.md has
   the format. */
#ifndef KERF_SERVER_RECEIPT_H
#define KERF_SERVER_RECEIPT_H

#include "base/formats/json.h"
#include "kerf/request.h"

enum { SRV_RECEIPT_VERSION = 1 };

/* Starts a receipt, with the members that those of the server and of `kerf run` share. */
kerf_json *srv_receipt_new(kerf_json_doc *doc, const kerf_sampling *in_force, uint32_t context);

/* Gives `sampling` what it lacks from a reply's `seed` and receipt. A setting that the request made stays. */
kerf_status srv_receipt_complete(kerf_sampling *sampling, const kerf_json *reply, kerf_error *err);

/* kerf_request_replay, for a JSON list of tokens, and within the context that the receipt names. */
kerf_status srv_receipt_replay(kerf_request **out, kerf_engine *engine, kerf_request_options options,
                               const kerf_json *receipt, const kerf_json *tokens, kerf_error *err);

/* Appends the int32_t ids of a JSON list. */
kerf_status srv_receipt_read_ids(kerf_buffer *out, const kerf_json *list, kerf_error *err);

#endif
