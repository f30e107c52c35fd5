#include "checkpoint/weight.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/exact_math.h"
#include "checkpoint/packed/packing.h"
#include "checkpoint/residency.h"

enum {
    PIECE = 2048, /* columns converted at once: whole blocks of every type */
    BAND = 32,    /* rows transposed or unpacked at once: a cache line or two of each stored row */
};

static size_t selected_row(const kerf_weight *weight, size_t row) {
    if (weight->stored_columns) {
        const size_t height = weight->rows / weight->stored_columns;
        return row % height * weight->stored_columns + row / height;
    }
    if (weight->alternating_head) return weight->first_row + 2 * row - row % weight->alternating_head;
    const size_t head = weight->interleaved_head;
    if (!head) return weight->first_row + row;
    const size_t run = KERF_MAX(weight->interleaved_run, 1), within = row % head / run, half = head / run / 2;
    return weight->first_row + row - within * run + run * (within < half ? 2 * within : 2 * (within - half) + 1);
}

static size_t stored_row(const kerf_weight *weight, size_t row) {
    row = selected_row(weight, row);
    if (!weight->groups) return row;
    size_t period = 0, before = 0;
    for (size_t i = 0; i < KERF_WEIGHT_PARTS; i++) period += weight->parts[i];
    const size_t start = row - row % (weight->groups * period); /* of its expert */
    const uint32_t *part = weight->parts;
    for (row -= start; row >= (size_t)weight->groups * *part; part++)
        row -= (size_t)weight->groups * *part, before += *part;
    return start + row / *part * period + before + row % *part;
}

static void convert(uint8_t *out, kerf_dtype to, const uint8_t *in, kerf_dtype from, size_t values) {
    if (to == from) {
        memcpy(out, in, kerf_dtype_row_bytes(to, values));
        return;
    }
    float piece[PIECE];
    for (size_t at = 0; at < values; at += PIECE) {
        const size_t count = KERF_MIN(values - at, PIECE);
        kerf_dtype_decode(piece, from, in + kerf_dtype_row_bytes(from, at), count);
        kerf_dtype_encode(out + kerf_dtype_row_bytes(to, at), to, piece, count);
    }
}

/* A packed tensor is measured in values. */
static size_t stored_row_bytes(const kerf_tensor *tensor, size_t cols) {
    return tensor->packing ? cols : kerf_dtype_row_bytes(tensor->type, cols);
}

static void read_random(uint8_t *out, const kerf_weight *weight, size_t first, size_t count) {
    const uint64_t seed = XXH3_64bits(weight->name, strlen(weight->name));
    const size_t row_bytes = kerf_dtype_row_bytes(weight->type, weight->cols);
    for (size_t i = 0; i < count; i++)
        kerf_dtype_random(out + i * row_bytes, weight->type, weight->cols, seed + first + i);
    if (weight->is_gain)
        for (size_t i = 0; i < count; i++) ((float *)out)[i] += 1;
}

static kerf_status read_packed(uint8_t *out, const kerf_weight *weight, size_t first, size_t count, kerf_error *err) {
    for (size_t i = 0; i < count; i += BAND) {
        const size_t rows = KERF_MIN(count - i, BAND);
        size_t starts[BAND];
        for (size_t j = 0; j < rows; j++) starts[j] = stored_row(weight, first + i + j) * weight->cols;
        KERF_TRY(kerf_packed_read(out + i * kerf_dtype_row_bytes(weight->type, weight->cols), weight->type,
                                  weight->tensor, starts, rows, weight->cols, weight->column_order, err));
    }
    return KERF_OK;
}

static kerf_status read_rows(uint8_t *out, const kerf_weight *weight, size_t first, size_t count, kerf_error *err) {
    const kerf_tensor *tensor = weight->tensor;
    if (tensor->packing) return read_packed(out, weight, first, count, err);
    const size_t in_bytes = stored_row_bytes(tensor, weight->cols);
    const size_t out_bytes = kerf_dtype_row_bytes(weight->type, weight->cols);
    const size_t run =
        weight->interleaved_head || weight->alternating_head || weight->stored_columns || weight->groups ? 1 : count;
    size_t begin = SIZE_MAX, end = 0;
    for (size_t i = 0; i < count; i += run) {
        const size_t at = stored_row(weight, first + i) * in_bytes;
        convert(out + i * out_bytes, weight->type, tensor->data + at, tensor->type, run * weight->cols);
        begin = KERF_MIN(begin, at), end = KERF_MAX(end, at + run * in_bytes);
    }
    kerf_tensor_release_behind(tensor, begin, end);
    return KERF_OK;
}

/* Gathers at most BAND rows of `size`-byte values, in tiles that stay in the first-level cache. */
static inline void transpose(uint8_t *out, const kerf_weight *weight, size_t first, size_t count, size_t size) {
    const size_t cols = weight->cols, stride = weight->tensor->bytes / cols, tile = 8;
    const uint8_t *columns[BAND];
    for (size_t i = 0; i < count; i++) columns[i] = weight->tensor->data + stored_row(weight, first + i) * size;
    for (size_t left = 0; left < cols; left += tile)
        for (size_t i = 0; i < count; i++)
            for (size_t col = left; col < KERF_MIN(left + tile, cols); col++)
                memcpy(out + (i * cols + col) * size, columns[i] + col * stride, size);
}

static kerf_status read_transposed(uint8_t *out, const kerf_weight *weight, size_t first, size_t count,
                                   kerf_error *err) {
    const kerf_dtype stored = weight->tensor->type;
    const size_t out_bytes = kerf_dtype_row_bytes(weight->type, weight->cols);
    uint8_t *band = malloc(BAND * kerf_dtype_row_bytes(stored, weight->cols));
    if (!band) return kerf_fail_memory(err);
    for (size_t i = 0; i < count; i += BAND) {
        const size_t rows = KERF_MIN(count - i, BAND);
        if (stored == KERF_F32)
            transpose(band, weight, first + i, rows, sizeof(float));
        else
            transpose(band, weight, first + i, rows, sizeof(uint16_t));
        convert(out + i * out_bytes, weight->type, band, stored, rows * weight->cols);
    }
    free(band);
    return KERF_OK;
}

/* Any rows of a transposed view touch all its tensor's pages, so those are released only once all rows have been read,
   in whatever order and on whichever thread. For other views this sweeps up pages that a neighbour brought back. */
static void release_when_all_read(const kerf_weight *weight, size_t count) {
    const kerf_tensor *tensor = weight->tensor;
    const size_t row_bytes = stored_row_bytes(tensor, weight->cols), whole = weight->rows * row_bytes;
    if (!tensor->residency || whole == 0) return;
    const size_t before = atomic_fetch_add(&tensor->residency->bytes_read, count * row_bytes);
    if (before % whole + count * row_bytes < whole) return;
    kerf_tensor_release(tensor, 0, tensor->bytes);
    if (tensor->packing) kerf_packing_release(tensor->packing);
}

static kerf_status check_view(const kerf_weight *weight, kerf_error *err) {
    const kerf_tensor *tensor = weight->tensor;
    if (tensor->foreign_type)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: tensor %s has the type %s, which kerf cannot run", tensor->file,
                         tensor->name, tensor->foreign_type);
    const kerf_dtype_info *stored = &kerf_dtypes[tensor->type];
    if (weight->type != tensor->type && !weight->column_order && !kerf_dtype_can_encode(weight->type))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: kerf cannot quantize to %s", weight->name,
                         kerf_dtypes[weight->type].name);
    const uint32_t head = weight->interleaved_head;
    /* A row of a packed tensor's view is a stored row, or a part of one. */
    const bool columns_fit = tensor->packing ? !weight->transposed && tensor->dims[tensor->rank - 1] % weight->cols == 0
                                             : weight->cols % stored->block == 0;
    const size_t size = tensor->packing ? kerf_tensor_values(tensor) : tensor->bytes;
    const bool fits = columns_fit && !(weight->transposed && kerf_dtype_is_quantized(tensor->type)) &&
                      (!head || (head % 2 == 0 && weight->rows % head == 0)) &&
                      (size_t)weight->first_row + weight->rows <= size / stored_row_bytes(tensor, weight->cols);
    if (fits) return kerf_tensor_need(tensor, err);
    return kerf_fail(err, KERF_E_FORMAT, "%s: the %s tensor %s cannot be read as %u rows of %u columns", tensor->file,
                     stored->name, tensor->name, weight->rows, weight->cols);
}

static kerf_status check_range(const void *rows, const kerf_weight *weight, size_t count, kerf_error *err) {
    const bool is_copy = weight->type == weight->tensor->type && !weight->tensor->packing;
    if (is_copy || !kerf_dtype_overflowed(rows, weight->type, count * weight->cols)) return KERF_OK;
    return kerf_fail(err, KERF_E_NUMERIC,
                     "%s: tensor %s has a value past the range of %s; load it unquantized or as bf16",
                     weight->tensor->file, weight->tensor->name, kerf_dtypes[weight->type].name);
}

/* The transposing reader takes a tensor that is one matrix. */
static kerf_status read_transposed_expert(uint8_t *out, const kerf_weight *one, uint32_t expert, size_t first,
                                          size_t count, kerf_error *err) {
    kerf_weight matrix = *one;
    kerf_tensor part = *one->tensor;
    if (!one->expert_tensors) part.bytes /= one->experts, part.data += expert * part.bytes;
    matrix.tensor = &part;
    return read_transposed(out, &matrix, first, count, err);
}

static kerf_status read_experts(uint8_t *out, const kerf_weight *weight, uint32_t first, uint32_t count,
                                kerf_error *err) {
    const uint32_t each = kerf_weight_rows_each(weight);
    for (uint32_t rows; count; first += rows, count -= rows) {
        kerf_weight one = *weight;
        one.rows = each;
        if (weight->column_order) one.column_order += (size_t)(first / each) * weight->cols;
        if (weight->expert_tensors)
            one.tensor = weight->expert_tensors[first / each];
        else if (!weight->transposed)
            one.first_row += first / each * (uint32_t)weight->tensor->dims[1];
        rows = KERF_MIN(count, each - first % each);
        KERF_TRY(check_view(&one, err));
        if (weight->transposed)
            KERF_TRY(read_transposed_expert(out, &one, first / each, first % each, rows, err));
        else
            KERF_TRY(read_rows(out, &one, first % each, rows, err));
        KERF_TRY(check_range(out, &one, rows, err));
        release_when_all_read(weight->expert_tensors ? &one : weight, rows);
        /* A view of half of each expert also brings in the other half's pages. */
        const size_t part = weight->tensor->bytes / weight->experts, at = first / each * part;
        if (!weight->expert_tensors && first % each + rows == each) kerf_tensor_release(one.tensor, at, at + part);
        out += rows * kerf_dtype_row_bytes(weight->type, weight->cols);
    }
    return KERF_OK;
}

/* `head` has room for one head's values as they are stored, and then for one of the weight's own rows. */
static kerf_status transpose_heads(uint8_t *out, float *head, const kerf_weight *weight, size_t first, size_t count,
                                   kerf_error *err) {
    kerf_weight source = *weight->untransposed;
    source.type = KERF_F32;
    float *row = head + (size_t)weight->cols * source.cols;
    for (size_t at = first; at < first + count; at++, out += kerf_dtype_row_bytes(weight->type, weight->cols)) {
        if (at == first || at % source.cols == 0)
            KERF_TRY(kerf_weight_read(head, &source, (uint32_t)(at / source.cols) * weight->cols, weight->cols, err));
        for (size_t i = 0; i < weight->cols; i++) row[i] = head[i * source.cols + at % source.cols];
        kerf_dtype_encode(out, weight->type, row, weight->cols);
    }
    return KERF_OK;
}

static kerf_status read_transposed_heads(void *out, const kerf_weight *weight, size_t first, size_t count,
                                         kerf_error *err) {
    float *head = malloc(sizeof *head * weight->cols * (weight->untransposed->cols + 1));
    if (!head) return kerf_fail_memory(err);
    const kerf_status status = transpose_heads(out, head, weight, first, count, err);
    free(head);
    return status == KERF_OK ? check_range(out, weight, count, err) : status;
}

static void negate_exp(float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = (float)-kerf_exp(values[i]);
}

/* The rows that a shard leaves out count as read, so that the tensor's pages are released after its own last row. */
static void count_as_read(const kerf_weight *whole, uint32_t expert, uint32_t rows) {
    kerf_weight one = *whole;
    if (whole->expert_tensors) one.tensor = whole->expert_tensors[expert], one.rows = kerf_weight_rows_each(whole);
    if (one.tensor) release_when_all_read(&one, rows);
}

static kerf_status read_shard(uint8_t *out, const kerf_weight *weight, uint32_t first, uint32_t count,
                              kerf_error *err) {
    const uint32_t each = kerf_weight_rows_each(weight), whole_each = kerf_weight_rows_each(weight->whole);
    for (uint32_t rows; count; first += rows, count -= rows) {
        const uint32_t expert = first / each, within = first % each;
        rows = KERF_MIN(count, each - within);
        KERF_TRY(
            kerf_weight_read(out, weight->whole, expert * whole_each + weight->first_of_whole + within, rows, err));
        if (within == 0) count_as_read(weight->whole, expert, whole_each - each);
        out += rows * kerf_dtype_row_bytes(weight->type, weight->cols);
    }
    return KERF_OK;
}

kerf_status kerf_weight_read(void *out, const kerf_weight *weight, uint32_t first, uint32_t count, kerf_error *err) {
    if (first > weight->rows || count > weight->rows - first)
        return kerf_fail(err, KERF_E_ARGUMENT, "%s: %u rows from row %u, of %u", weight->name, count, first,
                         weight->rows);
    if (weight->cols % kerf_dtypes[weight->type].block != 0)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: %u columns are not whole blocks of %s", weight->name,
                         weight->cols, kerf_dtypes[weight->type].name);
    if (!count || !weight->cols) return KERF_OK;
    if (weight->whole) return read_shard(out, weight, first, count, err);
    if (weight->is_constant) {
        for (size_t i = 0; i < count; i++) ((float *)out)[i] = weight->addend;
        return KERF_OK;
    }
    if (weight->column_order && weight->use == KERF_WEIGHT_VECTOR) {
        for (size_t i = 0; i < count; i++) ((float *)out)[i] = (float)weight->column_order[first + i];
        return KERF_OK;
    }
    if (!weight->tensor) {
        read_random(out, weight, first, count);
        if (weight->negated_exp) negate_exp(out, count);
        return KERF_OK;
    }
    if (weight->untransposed) return read_transposed_heads(out, weight, first, count, err);
    if (weight->experts) return read_experts(out, weight, first, count, err);
    KERF_TRY(check_view(weight, err));
    KERF_TRY((weight->transposed ? read_transposed : read_rows)(out, weight, first, count, err));
    KERF_TRY(check_range(out, weight, count, err));
    if (weight->negated_exp) negate_exp(out, count);
    if (weight->addend != 0)
        for (size_t i = 0; i < count; i++) ((float *)out)[i] += weight->addend;
    release_when_all_read(weight, count);
    return KERF_OK;
}
