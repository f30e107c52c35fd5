/* What kerf_model_info says of a model's architecture and weights, from the headers alone. */
#include "checkpoint/packed/packing.h"
#include "model/model.h"

static const char *type_name(const kerf_tensor *tensor) {
    return tensor->foreign_type ? tensor->foreign_type : kerf_dtypes[tensor->type].name;
}

void kerf_model_summarize(kerf_model_info *info, const kerf_checkpoint *files) {
    enum { TYPE_LIMIT = 64 };
    struct {
        const char *name;
        uint64_t values;
    } types[TYPE_LIMIT] = {0}, *most = types;
    for (size_t i = 0; i < files->tensor_count; i++) {
        const kerf_tensor *tensor = &files->tensors[i];
        if (tensor->is_companion) continue;
        size_t at = 0;
        while (at < TYPE_LIMIT - 1 && types[at].name && strcmp(types[at].name, type_name(tensor)) != 0) at++;
        types[at].name = type_name(tensor);
        types[at].values += kerf_tensor_values(tensor);
        info->parameter_count += kerf_tensor_values(tensor);
        if (types[at].values > most->values) most = &types[at];
    }
    info->weight_type = most->name;
    info->architecture =
        kerf_json_string(files->config, files->format == KERF_CHECKPOINT_GGUF ? "general.architecture" : "model_type");
}
