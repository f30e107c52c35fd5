#include "circuit/ops.h"

#include "circuit/shapes/shapes.h"

const kerf_op_info kerf_ops[KERF_OP_COUNT] = {
#define KERF_OP(enumerator, name, op_class, sharding, ...) \
    {name, KERF_CLASS_##op_class, KERF_SHARDING_##sharding, __VA_ARGS__},
#include "circuit/ops.inc"
};

#define PARAM_NAME(type, name) #name,
const char *const kerf_param_names[KERF_PARAM_COUNT] = {KERF_PARAMS(PARAM_NAME)};

#define PARAM_VALUE(type, name) params->name,
double kerf_param_value(const kerf_params *params, kerf_param param) {
    return (const double[]){KERF_PARAMS(PARAM_VALUE)}[param];
}

const char *const kerf_format_names[KERF_FORMAT_COUNT] = {
    [KERF_FORMAT_F32] = "f32", [KERF_FORMAT_BF16] = "bf16", [KERF_FORMAT_F16] = "f16", [KERF_FORMAT_Q8] = "q8"};
