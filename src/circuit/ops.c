#include "circuit/ops.h"

const kerf_op_info kerf_ops[KERF_OP_COUNT] = {
    [KERF_OP_EMBEDDING] = {"embedding"},
    [KERF_OP_POSITION_EMBEDDING] = {"position_embedding"},
    [KERF_OP_ROPE_ANGLES] = {"rope_angles"},
    [KERF_OP_RMS_NORM] = {"rms_norm"},
    [KERF_OP_LAYER_NORM] = {"layer_norm"},
    [KERF_OP_LINEAR] = {"linear"},
    [KERF_OP_ROPE] = {"rope"},
    [KERF_OP_KEY_WRITE] = {"key_write"},
    [KERF_OP_VALUE_WRITE] = {"value_write"},
    [KERF_OP_ATTENTION] = {"attention"},
    [KERF_OP_ADD] = {"add"},
    [KERF_OP_SCALE] = {"scale"},
    [KERF_OP_SILU_MUL] = {"silu_mul"},
    [KERF_OP_GELU] = {"gelu"},
    [KERF_OP_MUL] = {"mul"},
    [KERF_OP_GAIN] = {"gain"},
    [KERF_OP_SILU] = {"silu"},
    [KERF_OP_GELU_MUL] = {"gelu_mul"},
    [KERF_OP_SIGMOID_MUL] = {"sigmoid_mul"},
    [KERF_OP_SOFTCAP] = {"softcap"},
    [KERF_OP_SLICE] = {"slice"},
    [KERF_OP_CONVOLVE] = {"convolve"},
    [KERF_OP_GATED_DELTA] = {"gated_delta"},
    [KERF_OP_ROUTE] = {"route"},
    [KERF_OP_EXPERT_LINEAR] = {"expert_linear"},
    [KERF_OP_EXPERT_SUM] = {"expert_sum"},
    [KERF_OP_QUANTIZE] = {"quantize"},
    [KERF_OP_GATHER] = {"gather"},
    [KERF_OP_SEND] = {"send"},
    [KERF_OP_RECEIVE] = {"receive"},
    [KERF_OP_ALL_GATHER] = {"all_gather"},
};

#define PARAM_NAME(type, name) #name,
const char *const kerf_param_names[KERF_PARAM_COUNT] = {KERF_PARAMS(PARAM_NAME)};

#define PARAM_VALUE(type, name) params->name,
double kerf_param_value(const kerf_params *params, kerf_param param) {
    return (const double[]){KERF_PARAMS(PARAM_VALUE)}[param];
}

const char *const kerf_format_names[KERF_FORMAT_COUNT] = {
    [KERF_FORMAT_F32] = "f32", [KERF_FORMAT_BF16] = "bf16", [KERF_FORMAT_F16] = "f16", [KERF_FORMAT_Q8] = "q8"};
