/* LoRA adapters on a card: their factors in its memory, and the part of a step's table that sorts rows by adapter. An
   adapter is one allocation: a kerf_cuda_factors for each linear node, and then the matrices, in bf16 and by rows. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"

enum { ALIGNMENT = 256, TILE_ROWS = KERF_CUDA_ADAPTER_ROWS };

static size_t padded_rank(const kerf_lora_factors *f) { return kerf_round_up(f->a.rows, KERF_CUDA_RANK_GROUP); }
static size_t padded(uint32_t side) { return kerf_round_up(side, KERF_CUDA_UNIT); }
static size_t list_bytes(uint32_t count) { return kerf_round_up(count * sizeof(kerf_cuda_factors) + 1, ALIGNMENT); }

size_t kerf_cuda_adapter_bytes(const kerf_device *device, const kerf_lora_factors *factors, uint32_t count) {
    (void)device;
    size_t bytes = list_bytes(count);
    for (const kerf_lora_factors *f = factors; f < factors + count; f++)
        bytes += padded_rank(f) * (padded(f->a.cols) + padded(f->b.rows)) * sizeof(uint16_t);
    return bytes;
}

/* Into zeroed rows of `stride` values. */
static kerf_status pack(uint8_t *to, size_t stride, const kerf_weight *matrix, kerf_error *err) {
    float *values = malloc(kerf_weight_bytes(matrix));
    if (!values) return kerf_fail_memory(err);
    const kerf_status status = kerf_weight_read(values, matrix, 0, matrix->rows, err);
    for (size_t row = 0; row < matrix->rows && status == KERF_OK; row++)
        kerf_dtype_encode(to + row * stride * sizeof(uint16_t), KERF_BF16, values + row * matrix->cols, matrix->cols);
    free(values);
    return status;
}

static kerf_status pack_all(uint8_t *image, kerf_cuda_address address, const kerf_lora_factors *factors, uint32_t count,
                            kerf_error *err) {
    size_t a = list_bytes(count);
    for (const kerf_lora_factors *f = factors; f < factors + count; f++) {
        if (!f->a.rows) continue;
        const size_t rank = padded_rank(f), b = a + rank * padded(f->a.cols) * sizeof(uint16_t);
        const kerf_cuda_factors item = {address + a, address + b, (uint32_t)rank / KERF_CUDA_RANK_GROUP, f->scale};
        memcpy(image + (size_t)(f - factors) * sizeof item, &item, sizeof item);
        KERF_TRY(pack(image + a, padded(f->a.cols), &f->a, err));
        KERF_TRY(pack(image + b, rank, &f->b, err));
        a = b + rank * padded(f->b.rows) * sizeof(uint16_t);
    }
    return KERF_OK;
}

/* On a stream of its own, since a step may be running or being recorded on the device's. */
static kerf_status upload(const kerf_cuda_driver *driver, const kerf_gpu_memory *to, const void *from,
                          kerf_error *err) {
    void *stream = NULL;
    KERF_TRY(KERF_CU(driver, StreamCreate, &stream, KERF_CU_STREAM_NON_BLOCKING));
    kerf_status status = KERF_CU(driver, MemcpyHtoDAsync, to->address, from, to->size, stream);
    if (status == KERF_OK) status = KERF_CU(driver, StreamSynchronize, stream);
    driver->StreamDestroy(stream);
    return status;
}

/* Freeing waits for the card, so a step that was launched early never loses its factors. */
kerf_status kerf_cuda_set_adapter(kerf_device *device, uint32_t number, const kerf_lora_factors *factors,
                                  uint32_t count, kerf_error *err) {
    kerf_cuda *cuda = (kerf_cuda *)device;
    kerf_gpu_memory *memory = &cuda->adapters[number];
    if (device->only_compiles || (!factors && !memory->size)) return KERF_OK;
    KERF_TRY(cuda->gpu.ops->enter(&cuda->gpu, err));
    kerf_gpu_free(&cuda->gpu, memory);
    if (!factors) return KERF_OK;
    KERF_TRY(kerf_gpu_allocate(&cuda->gpu, memory, kerf_cuda_adapter_bytes(device, factors, count), "an adapter", err));
    uint8_t *image = calloc(1, memory->size);
    kerf_status status = image ? pack_all(image, memory->address, factors, count, err) : kerf_fail_memory(err);
    if (status == KERF_OK) status = upload(&cuda->driver, memory, image, err);
    free(image);
    return status;
}

size_t kerf_cuda_adapter_table_bytes(uint32_t rows) {
    const size_t tiles = KERF_MIN(rows, rows / TILE_ROWS + KERF_DEVICE_ADAPTERS + 1);
    return tiles * sizeof(kerf_cuda_adapter_tile) + sizeof(uint32_t);
}

/* An epilogue's rows have the adapters of the body's rows that they gather. */
static void note_adapters(kerf_cuda *cuda, const kerf_step *step) {
    cuda->is_adapted = false;
    for (uint32_t i = 0; i < step->span_count; i++) cuda->is_adapted |= step->spans[i].adapter != 0;
    if (!cuda->is_adapted) return;
    KERF_EACH_ROW(at, step) cuda->row_adapters[at.row] = (uint16_t)at.span->adapter;
}

void kerf_cuda_add_adapter_tiles(size_t *words, kerf_cuda *cuda, kerf_section section, const kerf_step *step) {
    if (section == KERF_BODY) note_adapters(cuda, step);
    if (!cuda->is_adapted) return;
    kerf_cuda_step *header = (kerf_cuda_step *)cuda->gpu.host_table;
    header->adapter_tiles = (uint32_t)kerf_round_up(*words, sizeof(kerf_cuda_address) / sizeof(uint32_t));
    kerf_cuda_adapter_tile *tiles = (kerf_cuda_adapter_tile *)(cuda->gpu.host_table + header->adapter_tiles);
    kerf_cuda_adapter_tile *latest[KERF_DEVICE_ADAPTERS + 1] = {0};
    for (uint32_t row = 0; row < step->rows; row++) {
        const uint32_t number = cuda->row_adapters[section == KERF_BODY ? row : step->gather[row]];
        kerf_cuda_adapter_tile *tile = latest[number];
        if (!tile || tile->count == TILE_ROWS) {
            tile = latest[number] = &tiles[header->adapter_tile_count++];
            *tile = (kerf_cuda_adapter_tile){.factors = cuda->adapters[number].address};
            for (uint32_t i = 0; i < TILE_ROWS; i++) tile->rows[i] = row;
        }
        tile->rows[tile->count++] = row;
    }
    *words = (size_t)((uint32_t *)(tiles + header->adapter_tile_count) - cuda->gpu.host_table);
}
