/* Cooperative matrices: which shape a device has, and whether it gives the right dots. */
#include <stdlib.h>

#include "device/vulkan/vulkan.h"

enum { SHAPE_LIMIT = 256, TRIALS = 8, CHUNK = 16, BIAS = 0x4b400000 };

/* VkCooperativeMatrixPropertiesKHR, which Debian 12's headers lack. */
enum { SHAPE_STRUCTURE = 1000506001, SIGNED_8 = 3, SIGNED_32 = 5, SUBGROUP_SCOPE = 3 };

typedef struct {
    uint32_t structure;
    void *next;
    uint32_t m, n, k, a, b, c, result, saturates, scope;
} offer;

typedef VkResult (*list_fn)(VkPhysicalDevice device, uint32_t *count, offer *offers);

bool kerf_matrix_shape_is_usable(kerf_matrix_shape s) {
    return (s.m == 8 || s.m == 16) && (s.n == 8 || s.n == 16) && (s.k == 16 || s.k == 32) &&
           (s.subgroup == 8 || s.subgroup == 16 || s.subgroup == 32 || s.subgroup == 64);
}

kerf_matrix_shape kerf_vulkan_find_matrices(const kerf_vulkan *vulkan, uint32_t subgroup) {
    const list_fn list = (list_fn)vulkan->driver.list_matrices;
    kerf_matrix_shape best = {0};
    offer offers[SHAPE_LIMIT];
    uint32_t count = SHAPE_LIMIT;
    for (uint32_t i = 0; i < count; i++) offers[i] = (offer){.structure = SHAPE_STRUCTURE};
    if (!list || list(vulkan->physical, &count, offers) < VK_SUCCESS) return best;
    for (const offer *o = offers; o < offers + count; o++) {
        const kerf_matrix_shape shape = {o->m, o->n, o->k, subgroup};
        if (o->a == SIGNED_8 && o->b == SIGNED_8 && o->c == SIGNED_32 && o->result == SIGNED_32 && !o->saturates &&
            o->scope == SUBGROUP_SCOPE && kerf_matrix_shape_is_usable(shape) &&
            shape.m * shape.n * shape.k > best.m * best.n * best.k)
            best = shape;
    }
    return best;
}

kerf_status kerf_vulkan_ask_matrix_probe(kerf_gpu_kernel **out, kerf_vulkan *vulkan, kerf_error *err) {
    kerf_buffer constants = {0};
    kerf_buffer_printf(&constants, "#define THREADS %d\n", KERF_GRID_THREADS);
    const kerf_status status = kerf_gpu_ask(out, &vulkan->universal.gpu, &constants, "probe_matrices.h", 0, err);
    kerf_buffer_free(&constants);
    return status;
}

/* A trial's operands are the rows' levels and the columns' codes, each padded by a chunk, and then a word for each row
   and each column. Each subgroup's results follow, by column. */
static size_t operand_words(kerf_matrix_shape s) { return (size_t)(s.m + s.n) * ((s.k + CHUNK) / 4 + 1); }
static size_t result_words(kerf_matrix_shape s) { return (size_t)KERF_GRID_THREADS / s.subgroup * s.m * s.n; }

static kerf_status judge(const uint32_t *trial, kerf_matrix_shape s, kerf_error *err) {
    const size_t pitch = s.k + CHUNK;
    const int8_t *bytes = (const int8_t *)trial;
    const uint32_t *words = trial + (s.m + s.n) * pitch / 4, *results = trial + operand_words(s);
    for (size_t i = 0; i < result_words(s); i++) {
        const size_t row = i % s.m, column = i / s.m % s.n;
        int32_t dot = BIAS;
        for (size_t k = 0; k < s.k; k++) dot += bytes[row * pitch + k] * bytes[(s.m + column) * pitch + k];
        const uint32_t expected = ((uint32_t)dot ^ words[row]) - words[s.m + column];
        if (results[i] != expected)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "row %zu and column %zu of a product give %#x, not %#x", row,
                             column, results[i], expected);
    }
    return KERF_OK;
}

/* The first trial has only the lowest and the highest byte. */
static kerf_status run_trials(uint32_t *trials, kerf_vulkan *vulkan, kerf_gpu_memory *memory,
                              const kerf_observer *observer, kerf_error *err) {
    kerf_gpu *gpu = &vulkan->universal.gpu;
    const kerf_matrix_shape s = vulkan->matrices;
    const size_t words = operand_words(s) + result_words(s);
    for (size_t i = 0; i < TRIALS * words; i++) {
        const uint32_t random = (uint32_t)kerf_mix64(i + 1);
        trials[i] = i < words ? 0x7f7f7f7f + (random & 0x01010101) : random;
    }
    kerf_grid grid = {.blocks = {TRIALS, 1, 1}, .threads = KERF_GRID_THREADS};
    KERF_TRY(kerf_vulkan_ask_matrix_probe(&grid.kernel, vulkan, err));
    const kerf_status built = kerf_gpu_build(&gpu->device, observer, err);
    grid.kernel->built = true; /* so that one which the driver refuses is not tried again */
    KERF_TRY(built);
    KERF_TRY(kerf_gpu_allocate(gpu, memory, TRIALS * words * sizeof *trials, "trials", err));
    grid.args.x = memory->address, grid.args.y = memory->address + operand_words(s) * sizeof *trials;
    grid.args.x_stride = grid.args.y_stride = (uint32_t)(words * sizeof *trials);
    KERF_TRY(gpu->ops->upload(gpu, memory->address, trials, memory->size, err));
    KERF_TRY(kerf_vulkan_start(gpu, &grid, err));
    KERF_TRY(gpu->ops->download(gpu, trials, memory->address, memory->size, err));
    for (size_t t = 0; t < TRIALS; t++) KERF_TRY(judge(trials + t * words, s, err));
    return KERF_OK;
}

kerf_status kerf_vulkan_probe_matrices(kerf_vulkan *vulkan, const kerf_observer *observer, kerf_error *err) {
    const kerf_matrix_shape s = vulkan->matrices;
    uint32_t *trials = calloc(TRIALS * (operand_words(s) + result_words(s)), sizeof *trials);
    if (!trials) return kerf_fail_memory(err);
    kerf_gpu_memory memory = {0};
    kerf_error why = {0};
    const kerf_observer quiet = {observer ? observer->log : NULL, NULL, observer ? observer->user : NULL};
    const kerf_status status = run_trials(trials, vulkan, &memory, &quiet, &why);
    kerf_gpu_free(&vulkan->universal.gpu, &memory);
    free(trials);
    vulkan->universal.has_matrices = status == KERF_OK;
    if (status == KERF_OK) return KERF_OK;
    if (status != KERF_E_UNSUPPORTED && status != KERF_E_DEVICE) return kerf_fail_again(err, &why);
    kerf_log(observer, KERF_LOG_WARNING, "%s: its cooperative matrices are left unused, so prompts are slower: %s",
             vulkan->universal.gpu.device.identity.name, why.message);
    return KERF_OK;
}
