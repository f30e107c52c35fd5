/* Block-scaled FP8 in safetensors: E4M3 values in NAME, and a factor for each block of them in NAME_scale_inv. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/float16.h"
#include "checkpoint/reader.h"

#define SETTINGS "quantization_config"
#define STORED_TYPE "F8_E4M3"

enum { DEFAULT_BLOCK = 128, BLOCK_LIMIT = 1 << 21 };

static bool says(const kerf_json *settings, const char *key, const char *value) {
    const char *text = kerf_json_string(settings, key);
    return text && strcasecmp(text, value) == 0;
}

static kerf_status read_block(uint32_t block[2], const kerf_json *settings, const char *file, kerf_error *err) {
    const kerf_json *sizes = kerf_json_get(settings, "weight_block_size");
    block[0] = block[1] = DEFAULT_BLOCK;
    if (kerf_json_get(settings, "fmt") && !says(settings, "fmt", "e4m3"))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: " SETTINGS ".fmt must be \"e4m3\"", file);
    if (!kerf_json_find(settings, "weight_block_size")) return KERF_OK;
    const bool is_pair = kerf_json_is(sizes, KERF_JSON_ARRAY) && kerf_json_count(sizes) == 2;
    for (size_t i = 0; i < 2; i++) {
        const kerf_json *size = is_pair ? kerf_json_at(sizes, i) : NULL;
        const int64_t value = kerf_json_is(size, KERF_JSON_INTEGER) ? kerf_json_int64(size) : 0;
        if (value < 1 || value > BLOCK_LIMIT)
            return kerf_fail(err, KERF_E_UNSUPPORTED,
                             "%s: " SETTINGS ".weight_block_size must be [rows, columns], not %.60s", file,
                             kerf_json_show(sizes).text);
        block[i] = (uint32_t)value;
    }
    return KERF_OK;
}

static bool scales_fit(const kerf_tensor *scales, const kerf_tensor *tensor, const uint32_t block[2]) {
    if (scales->foreign_type || scales->scales || scales->rank != tensor->rank) return false;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        const uint32_t size = i + 2 < tensor->rank ? 1 : block[i + 2 - tensor->rank];
        if (scales->dims[i] != kerf_div_up(tensor->dims[i], size)) return false;
    }
    return true;
}

static kerf_status link_scales(kerf_reader *reader, kerf_tensor *tensor, const uint32_t block[2], kerf_error *err) {
    const char *name = kerf_arena_printf(&reader->arena, "%s_scale_inv", tensor->name);
    if (!name) return kerf_fail_memory(err);
    kerf_tensor *scales = (kerf_tensor *)kerf_checkpoint_tensor(&reader->checkpoint, name);
    if (!scales) return kerf_fail(err, KERF_E_FORMAT, "%s: the FP8 tensor has no %s", tensor->file, name);
    const size_t stored_bytes = tensor->bytes;
    KERF_TRY(kerf_tensor_measure(tensor, 1, 1, err));
    if (tensor->bytes != stored_bytes)
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s: its shape takes %zu bytes, but data_offsets gives %zu",
                         tensor->file, tensor->name, tensor->bytes, stored_bytes);
    if (!scales_fit(scales, tensor, block))
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s is not one float for each block of %u by %u", scales->file,
                         name, block[0], block[1]);
    scales->is_scales = true;
    tensor->scales = scales;
    memcpy(tensor->scale_block, block, sizeof tensor->scale_block);
    tensor->type = KERF_BF16;
    tensor->foreign_type = NULL;
    return KERF_OK;
}

kerf_status kerf_fp8_link(kerf_reader *reader, kerf_error *err) {
    kerf_checkpoint *checkpoint = &reader->checkpoint;
    const kerf_json *settings = kerf_json_get(checkpoint->config, SETTINGS);
    if (!says(settings, "quant_method", "fp8")) return KERF_OK;
    uint32_t block[2];
    KERF_TRY(read_block(block, settings, checkpoint->config_name, err));
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        kerf_tensor *tensor = (kerf_tensor *)&checkpoint->tensors[i];
        if (tensor->rank >= 2 && tensor->foreign_type && strcmp(tensor->foreign_type, STORED_TYPE) == 0)
            KERF_TRY(link_scales(reader, tensor, block, err));
    }
    checkpoint->config = kerf_json_without(&reader->json, checkpoint->config, SETTINGS);
    return kerf_json_doc_status(&reader->json, err);
}

/* A sign, four bits of exponent biased by 7, and three of fraction. The highest code is NaN, and none is infinite. */
static float widen(uint8_t code) {
    const uint32_t size = code & 0x7f, normal = (size << 20) + ((127U - 7) << 23);
    const float value = size < 8 ? (float)size * 0x1p-9F : size == 0x7f ? NAN : kerf_bits_float(normal);
    return code & 0x80 ? -value : value;
}

void kerf_fp8_decode(float *out, const kerf_tensor *tensor, size_t row, size_t column, size_t count) {
    const kerf_tensor *scales = tensor->scales;
    const size_t last = tensor->rank - 1, rows = tensor->dims[last - 1], width = tensor->scale_block[1];
    const size_t scale_row = row / rows * scales->dims[last - 1] + row % rows / tensor->scale_block[0];
    const uint8_t *codes = tensor->data + row * tensor->dims[last];
    for (const size_t end = column + count; column < end;) {
        const size_t at = scale_row * scales->dims[last] + column / width;
        float scale;
        kerf_dtype_decode(&scale, scales->type, scales->data + kerf_dtype_row_bytes(scales->type, at), 1);
        for (const size_t stop = KERF_MIN(end, (column / width + 1) * width); column < stop; column++)
            *out++ = widen(codes[column]) * scale;
    }
}
