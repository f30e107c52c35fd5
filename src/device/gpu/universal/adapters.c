/* LoRA adapters under the universal arithmetic. Any thread may set one, and only a step's may use the queue. So an
   adapter is packed in the host's memory, and the first step that uses it uploads that. kernels/grid.h has the layout.
 */
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "device/gpu/universal/universal.h"

enum { UNIT = KERF_FACTORS_UNIT };

static size_t list_bytes(uint32_t count) {
    return kerf_round_up(sizeof(uint32_t) * KERF_FACTORS_WORDS * count + 1, UNIT);
}

size_t kerf_universal_adapter_bytes(const kerf_device *device, const kerf_lora_factors *factors, uint32_t count) {
    size_t bytes = list_bytes(count);
    for (const kerf_lora_factors *f = factors; f < factors + count; f++)
        if (f->a.rows) bytes += kerf_device_weight_bytes(device, &f->a) + kerf_device_weight_bytes(device, &f->b);
    return bytes;
}

static kerf_status pack(uint8_t *image, uint32_t *place, size_t *at, const kerf_weight *weight, kerf_error *err) {
    const kerf_weight_layout *layout = &kerf_universal_gpu_arithmetic.weights;
    uint8_t *to = image + *at;
    *place = (uint32_t)(*at / UNIT), *at += layout->bytes(weight);
    return kerf_weight_pack(to, layout, weight, err);
}

kerf_status kerf_universal_set_adapter(kerf_device *device, uint32_t number, const kerf_lora_factors *factors,
                                       uint32_t count, kerf_error *err) {
    kerf_universal_gpu *self = (kerf_universal_gpu *)device;
    kerf_universal_adapter *adapter = &self->adapters[number];
    free(adapter->image);
    adapter->image = NULL;
    atomic_store(&adapter->is_stale, true);
    if (!factors) return KERF_OK;
    adapter->bytes = kerf_universal_adapter_bytes(device, factors, count);
    adapter->image = calloc(1, adapter->bytes);
    if (!adapter->image) return kerf_fail_memory(err);
    size_t at = list_bytes(count);
    uint32_t *words = adapter->image;
    for (const kerf_lora_factors *f = factors; f < factors + count; f++, words += KERF_FACTORS_WORDS) {
        words[KERF_FACTORS_RANK] = f->a.rows, words[KERF_FACTORS_SCALE] = kerf_float_bits(f->scale);
        if (!f->a.rows) continue;
        KERF_TRY(pack(adapter->image, &words[KERF_FACTORS_A], &at, &f->a, err));
        KERF_TRY(pack(adapter->image, &words[KERF_FACTORS_B], &at, &f->b, err));
    }
    return KERF_OK;
}

void kerf_universal_free_stale_adapters(kerf_universal_gpu *self) {
    for (kerf_universal_adapter *a = self->adapters; a < self->adapters + KERF_COUNT(self->adapters); a++)
        if (atomic_load(&a->is_stale) && atomic_exchange(&a->is_stale, false)) kerf_gpu_free(&self->gpu, &a->memory);
}

kerf_status kerf_universal_find_adapter(kerf_gpu_address *out, kerf_universal_gpu *self, uint32_t number,
                                        kerf_error *err) {
    kerf_gpu *gpu = &self->gpu;
    kerf_universal_adapter *adapter = &self->adapters[number];
    kerf_status status = KERF_OK;
    if (number && !adapter->memory.size) {
        KERF_TRY(kerf_gpu_allocate(gpu, &adapter->memory, adapter->bytes, "an adapter", err));
        status = gpu->ops->upload(gpu, adapter->memory.address, adapter->image, adapter->bytes, err);
        if (status != KERF_OK) kerf_gpu_free(gpu, &adapter->memory);
    }
    *out = adapter->memory.address;
    return status;
}

void kerf_universal_close_adapters(kerf_universal_gpu *self) {
    for (kerf_universal_adapter *a = self->adapters; a < self->adapters + KERF_COUNT(self->adapters); a++)
        free(a->image), kerf_gpu_free(&self->gpu, &a->memory);
}
