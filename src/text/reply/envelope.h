/* An envelope: a tool call as one JSON object, in any of the ways that models name and order its members. */
#ifndef KERF_TEXT_REPLY_ENVELOPE_H
#define KERF_TEXT_REPLY_ENVELOPE_H

#include "text/reply/literal.h"

/* Returns the name, which lives in `doc`, and appends the arguments. The name is empty if `json` is no call. Unless
   `is_marked`, it counts as a call only if it has an object of arguments and no unknown member. */
kerf_str kerf_envelope_read(kerf_buffer *arguments, kerf_json_doc *doc, kerf_str json, bool is_marked);

#endif
