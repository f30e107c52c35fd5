/* Reading a packed tensor's codes, scales and zero points from wherever its encoding has them. */
#include "base/unaligned.h"
#include "checkpoint/packed/packing.h"
#include "checkpoint/residency.h"
#include "checkpoint/types/scaled.h"

enum { PIECE = 256, GGUF_BLOCK = 64, GGUF_BYTES = 36 };

/* One row of a matrix. `row` counts through all the matrices of a stack, which only row-major encodings have. */
typedef struct {
    const kerf_tensor *tensor;
    const kerf_packing *packing;
    size_t rows, cols, groups; /* of a matrix, and of a row */
    size_t row, scale_row;
    float factor;
} row_source;

static float float_at(const kerf_tensor *tensor, size_t index) {
    float value = 0;
    kerf_dtype_decode(&value, tensor->type, tensor->data + index * kerf_dtypes[tensor->type].bytes, 1);
    return value;
}

static uint8_t field_of(uint32_t word, size_t field, uint32_t bits) {
    return (uint8_t)(word >> field * bits % 32 & ((1U << bits) - 1));
}

static size_t awq_field(size_t row) { return row % 8 / 2 + row % 2 * 4; }

static row_source open_row(const kerf_tensor *tensor, size_t start) {
    const kerf_packing *p = tensor->packing;
    const size_t rows = tensor->dims[tensor->rank - 2], cols = tensor->dims[tensor->rank - 1], row = start / cols;
    const size_t matrix = row / rows, scale_row = matrix * kerf_div_up(rows, p->group[0]) + row % rows / p->group[0];
    const float factor = p->factor ? float_at(p->factor, matrix % kerf_tensor_values(p->factor)) : 1;
    return (row_source){
        tensor, p, rows, cols, kerf_div_up(cols, p->group[1]), row, scale_row, p->divides ? 1 / factor : factor};
}

static void read_codes(uint8_t *restrict out, const row_source *s, size_t column, size_t count) {
    const uint8_t *restrict data = s->tensor->data;
    const uint32_t bits = s->packing->bits;
    const size_t at = s->row * s->cols + column, row = s->row, rows = s->rows;
    const kerf_encoding encoding = s->packing->encoding;
    if (encoding == KERF_CODES_AWQ) {
        const size_t field = row / 8 * 8 + awq_field(row);
        for (size_t i = 0; i < count; i++) out[i] = data[((column + i) * rows + field) / 2] >> field % 2 * 4 & 15;
    } else if (kerf_encoding_is_by_columns(encoding)) {
        for (size_t i = 0; i < count; i++)
            out[i] = field_of(kerf_word_at(s->tensor->data, (column + i) * bits / 32 * rows + row), column + i, bits);
    } else if (encoding == KERF_CODES_GGUF) {
        for (size_t i = 0, c = at; i < count; i++, c++)
            out[i] = data[c / GGUF_BLOCK * GGUF_BYTES + 4 + c % GGUF_BLOCK / 16 * 8 + c % 8] >> c % 16 / 8 * 4 & 15;
    } else if (bits == 8) {
        const uint8_t flip = encoding == KERF_CODES_SIGNED ? 0x80 : 0;
        for (size_t i = 0; i < count; i++) out[i] = data[at + i] ^ flip;
    } else if (at % 2 == 0 && count % 2 == 0) {
        for (size_t i = 0; i < count / 2; i++)
            out[2 * i] = data[at / 2 + i] & 15, out[2 * i + 1] = data[at / 2 + i] >> 4;
    } else {
        for (size_t i = 0; i < count; i++) out[i] = data[(at + i) / 2] >> (at + i) % 2 * 4 & 15;
    }
}

static size_t scale_index(const row_source *s, size_t group) {
    return kerf_encoding_is_by_columns(s->packing->encoding) ? group * s->rows + s->row
                                                             : s->scale_row * s->groups + group;
}

/* An E4M3 scale of NVFP4. */
static uint8_t scale_code(const row_source *s, size_t group) {
    const size_t at = scale_index(s, group);
    if (s->packing->encoding != KERF_CODES_GGUF) return s->packing->scales->data[at];
    const uint8_t code = s->tensor->data[at / 4 * GGUF_BYTES + at % 4];
    return code == 0x7f ? 0 : code;
}

/* What multiplies a group's levels, without the factor. */
static float scale_of(const row_source *s, size_t group) {
    const kerf_packing *p = s->packing;
    if (p->scheme == KERF_SCHEME_NVFP4) return kerf_e4m3_to_f32(scale_code(s, group)) / 2;
    if (!p->scales) return 1;
    const size_t at = scale_index(s, group);
    return p->scheme == KERF_SCHEME_MXFP4 ? kerf_e8m0_half(p->scales->data[at]) : float_at(p->scales, at);
}

static uint8_t zero_of(const row_source *s, size_t group) {
    const kerf_packing *p = s->packing;
    const uint32_t bits = p->bits, middle = 1U << (bits - 1);
    if (!p->zeros) return (uint8_t)middle;
    if (p->has_signed_zeros) return (uint8_t)(p->zeros->data[scale_index(s, group)] + middle);
    if (!kerf_encoding_is_by_columns(p->encoding))
        return field_of(kerf_word_at(p->zeros->data, s->row * bits / 32 * s->groups + group), s->row, bits);
    const uint32_t word = kerf_word_at(p->zeros->data, scale_index(s, group) * bits / 32);
    const uint32_t ones = p->encoding != KERF_CODES_GPTQ_V1 ? 0 : bits == 4 ? 0x11111111 : 0x01010101;
    return field_of(word + ones, p->encoding == KERF_CODES_AWQ ? awq_field(s->row) : s->row, bits);
}

static void read_floats(uint8_t *out, kerf_dtype type, const row_source *s, size_t column, size_t count) {
    const kerf_packing *p = s->packing;
    uint8_t codes[PIECE] = {0};
    float values[PIECE];
    read_codes(codes, s, column, count);
    for (size_t i = 0; i < count;) {
        const size_t group =
            p->is_reordered ? kerf_word_at(p->column_groups->data, column + i) : (column + i) / p->group[1];
        const size_t end = p->is_reordered ? i + 1 : KERF_MIN(count, (group + 1) * p->group[1] - column);
        const float scale = scale_of(s, group), factor = s->factor;
        const int zero = zero_of(s, group);
        if (p->scheme == KERF_SCHEME_FP8)
            for (; i < end; i++) values[i] = scale * kerf_e4m3_to_f32(codes[i]) * factor;
        else if (p->scheme == KERF_SCHEME_INTEGER)
            for (; i < end; i++) values[i] = scale * (float)(codes[i] - zero) * factor;
        else
            for (; i < end; i++) values[i] = scale * (float)kerf_fp4_levels[codes[i]] * factor;
    }
    kerf_dtype_encode(out, type, values, count);
}

/* Keeps the codes as they are, in the tensor's own quantized type. */
static kerf_status read_blocks(uint8_t *out, kerf_dtype type, const row_source *s, size_t column, size_t count,
                               const uint32_t *order, kerf_error *err) {
    const kerf_dtype_info *info = &kerf_dtypes[type];
    for (const size_t end = column + count; column < end; column += info->block, out += info->bytes) {
        const size_t group = column / s->packing->group[1];
        kerf_block block;
        if (!order) read_codes(block.codes, s, column, info->block);
        for (size_t i = 0; order && i < info->block; i++) read_codes(block.codes + i, s, order[column + i], 1);
        block.scale = type == KERF_NVFP4 ? s->factor : scale_of(s, group) * s->factor;
        block.zero = zero_of(s, group);
        for (size_t i = 0; type == KERF_NVFP4 && i < 4; i++) {
            const uint8_t code = scale_code(s, group + i);
            if (code >= 0x7f)
                return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has a scale that is negative or NaN",
                                 s->tensor->file, s->tensor->name);
            block.scales[i] = (int8_t)code;
        }
        kerf_block_store(out, type, &block);
    }
    return KERF_OK;
}

static kerf_status check_column_groups(const kerf_tensor *tensor, kerf_error *err) {
    const kerf_packing *p = tensor->packing;
    const size_t cols = tensor->dims[tensor->rank - 1], groups = kerf_div_up(cols, p->group[1]);
    for (uint32_t c = 0; p->column_groups && c < cols; c++) {
        const uint32_t group = kerf_word_at(p->column_groups->data, c);
        if (p->is_reordered ? group >= groups : group != c / p->group[1])
            return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s puts column %u in group %d, %s", p->column_groups->file,
                             p->column_groups->name, c, (int32_t)group,
                             p->is_reordered ? "which has no scale" : "but the config says that groups are in order");
    }
    return KERF_OK;
}

/* Until a group is full, its last place counts its columns. */
bool kerf_packed_sort_columns(uint32_t *order, const kerf_tensor *tensor) {
    const kerf_packing *p = tensor->packing;
    const size_t cols = tensor->dims[tensor->rank - 1], size = p->group[1];
    const uint32_t counting = 1U << 31;
    for (size_t i = 0; i < cols; i++) order[i] = counting;
    for (uint32_t column = 0; column < cols; column++) {
        const size_t start = kerf_word_at(p->column_groups->data, column) * size;
        uint32_t *last = &order[KERF_MIN(start + size, cols) - 1];
        if (start >= cols || *last < counting) return false;
        const size_t place = start + (*last)++ - counting;
        order[place] = column;
    }
    return true;
}

kerf_status kerf_packed_read(uint8_t *out, kerf_dtype type, const kerf_tensor *tensor, const size_t *starts,
                             size_t count, size_t cols, const uint32_t *order, kerf_error *err) {
    const kerf_packing *p = tensor->packing;
    const bool keeps_codes = kerf_dtype_is_quantized(type) && type == tensor->type;
    const bool by_columns = kerf_encoding_is_by_columns(p->encoding);
    const size_t row_bytes = kerf_dtype_row_bytes(type, cols), pieces = kerf_div_up(cols, PIECE);
    KERF_TRY(check_column_groups(tensor, err));
    /* The pieces are taken in the order of the file. */
    for (size_t n = 0; n < count * pieces; n++) {
        const size_t i = by_columns ? n % count : n / pieces, at = (by_columns ? n / count : n % pieces) * PIECE;
        const row_source source = open_row(tensor, starts[i]);
        uint8_t *to = out + i * row_bytes + kerf_dtype_row_bytes(type, at);
        const size_t column = starts[i] % source.cols + at, size = KERF_MIN(cols - at, PIECE);
        if (keeps_codes || order)
            KERF_TRY(read_blocks(to, type, &source, column, size, order, err));
        else
            read_floats(to, type, &source, column, size);
    }
    if (!by_columns && starts[0] <= starts[count - 1]) {
        const size_t width = tensor->dims[tensor->rank - 1],
                     stride = tensor->bytes / (kerf_tensor_values(tensor) / width);
        kerf_tensor_release_behind(tensor, starts[0] / width * stride, (starts[count - 1] / width + 1) * stride);
    }
    return KERF_OK;
}

void kerf_packing_release(const kerf_packing *packing) {
    if (packing->scales) kerf_tensor_release(packing->scales, 0, packing->scales->bytes);
    if (packing->zeros) kerf_tensor_release(packing->zeros, 0, packing->zeros->bytes);
}
