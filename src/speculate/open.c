/* From the `draft` option to a drafter. */
#include <strings.h>

#include "speculate/draft_model.h"
#include "speculate/mtp.h"
#include "speculate/ngram.h"

/* A lever may round otherwise in the verify modes, and nobody asked to give up the bits for that. */
static const char *default_source(const kerf_engine_options *options) {
    return options->levers && options->levers[0] ? "none" : "ngram";
}

kerf_status kerf_drafter_open(kerf_drafter **out, kerf_executor *executor, const kerf_model *model,
                              const kerf_engine_options *options, kerf_error *err) {
    const char *source = options->draft ? options->draft : default_source(options);
    *out = NULL;
    if (strcasecmp(source, "none") == 0) {
        if (options->draft_length == 0) return KERF_OK;
        return kerf_fail(err, KERF_E_ARGUMENT, "a draft length is set, but no source of drafts");
    }
    if (strcasecmp(source, "ngram") == 0) return kerf_ngram_open(out, err);
    if (strcasecmp(source, "mtp") == 0) {
        const kerf_status status = kerf_mtp_open(out, executor, model->checkpoint, options, err);
        if (status != KERF_OK)
            kerf_error_prefix(err, "draft 'mtp' needs a multi-token-prediction head ('ngram' works with any model)");
        return status;
    }
    const kerf_status status = kerf_draft_model_open(out, executor, model, *options, err);
    if (status != KERF_OK) kerf_error_prefix(err, "draft model '%s'", source);
    return status;
}
