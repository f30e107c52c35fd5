/* Tiny models for structured replies, and their replies as the parser splits them. */
#ifndef KERF_TESTS_STRUCTURED_H
#define KERF_TESTS_STRUCTURED_H

#include "base/formats/json.h"
#include "kerf/kerf.h"
#include "support/tiny_model.h"

/* Writes JSON without escapes. Runs of white space in it become one space. */
#define JSON(...) #__VA_ARGS__

/* A tiny model with this chat template. Its vocabulary also has tokens that straddle JSON's syntax or split characters,
   and special tokens for the marks of the forms of call that need them. */
kerf_model *test_structured_model(const char *chat_template);
kerf_model *test_structured_model_of(const char *chat_template, tiny_model shape);

/* `more` is a list of up to 32 texts, which become special tokens too. */
kerf_model *test_structured_model_with(const char *chat_template, const kerf_json *more);

/* The sizes in `options` are filled in. */
kerf_status test_structure(kerf_structure **out, const kerf_model *model, kerf_structure_options options,
                           kerf_error *err);

/* Whether the masks let the reply through, and then the end token. Adds the steps that had one to `masked`, if given.
 */
bool test_masks_allow(const kerf_structure *structure, const kerf_tokens *prompt, const kerf_tokens *reply,
                      size_t *masked);

/* Each of these returns {"content", "reasoning", "calls": [{"name", "arguments"}], "finish"}, all texts. */

/* Pushes pieces of sizes that follow from `seed`: 0 for one piece, and 1 for single characters. */
const kerf_json *test_parse_reply(const kerf_structure *structure, const kerf_tokens *prompt, const char *text,
                                  kerf_finish finish, uint64_t seed);

/* A request whose bias makes a random model close what it opens. */
kerf_request *test_submit_structured(kerf_engine *engine, const kerf_structure *structure, const kerf_tokens *prompt,
                                     uint64_t seed);

/* It frees the request. */
const kerf_json *test_read_reply(kerf_request *request, const kerf_structure *structure, const kerf_tokens *prompt);

#endif
