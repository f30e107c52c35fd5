#include "vision/patches.h"

#include <math.h>
#include <string.h>

#include "base/exact_math.h"
#include "device/cpu/layout.h"
#include "device/cpu/scalar.h"
#include "device/device.h"

kerf_status kerf_patch_tables_init(kerf_patch_tables *out, kerf_arena *arena, const kerf_tower *tower,
                                   uint32_t most_lines, kerf_error *err) {
    const kerf_weight *table = &tower->positions;
    *out = (kerf_patch_tables){tower, KERF_ARENA_NEW(arena, float, (size_t)table->rows * table->cols),
                               KERF_ARENA_NEW(arena, float, (size_t)2 * most_lines * tower->rope.pairs + 1)};
    if (!out->positions || !out->angles) return kerf_fail_memory(err);
    return kerf_weight_read(out->positions, table, 0, table->rows, err);
}

typedef struct {
    uint32_t row, column;
} place;

/* The patches of one token are neighbours in a step. */
static place place_of(const kerf_view *view, uint32_t side, uint32_t patch) {
    const uint32_t token = patch / (side * side), within = patch % (side * side), across = view->columns / side;
    return (place){token / across * side + within / side, token % across * side + within % side};
}

static void write_pixels(float *out, const kerf_tower *tower, const kerf_view_job *job, place at) {
    const size_t plane = (size_t)tower->patch_size * tower->patch_size;
    kerf_view_patch(out, job->images, job->view, at.row, at.column,
                    tower->is_interleaved ? KERF_PATCH_INTERLEAVED : KERF_PATCH_PLANES);
    for (size_t i = 0; tower->is_centred && i < 3 * plane; i++) out[i] = 2 * (out[i] - 0.5F);
    for (size_t copy = 3 * tower->frames - 1; tower->frames > 1 && copy > 0; copy--)
        memcpy(out + copy * plane, out + copy / tower->frames * plane, plane * sizeof *out);
}

/* The two lines of the table's grid around a line of the view's, when their corners are aligned. */
typedef struct {
    size_t lines[2];
    float weights[2];
} neighbours;

static neighbours neighbours_of(uint32_t line, uint32_t count, uint32_t side) {
    const float at = (float)line * (float)(side - 1) / (float)KERF_MAX(count - 1, 1), past = at - floorf(at);
    const size_t first = KERF_MIN((size_t)at, side - 1);
    return (neighbours){{first, KERF_MIN(first + 1, side - 1)}, {1 - past, past}};
}

static void write_position(float *restrict out, const kerf_patch_tables *tables, const kerf_view *view, place at) {
    const size_t side = tables->tower->position_side, width = tables->tower->positions.cols;
    const float *table = tables->positions;
    if (tables->tower->by_axis) {
        const float *across = table + KERF_MIN(at.column, side - 1) * width;
        const float *down = table + (side + KERF_MIN(at.row, side - 1)) * width;
        for (size_t i = 0; i < width; i++) out[i] = kerf_floored(across[i] + down[i]);
        return;
    }
    const neighbours down = neighbours_of(at.row, view->rows, (uint32_t)side);
    const neighbours across = neighbours_of(at.column, view->columns, (uint32_t)side);
    const float *corners[4];
    float weights[4];
    for (size_t c = 0; c < 4; c++) {
        corners[c] = table + (down.lines[c / 2] * side + across.lines[c % 2]) * width;
        weights[c] = down.weights[c / 2] * across.weights[c % 2];
    }
    for (size_t i = 0; i < width; i++)
        out[i] = kerf_floored(corners[0][i] * weights[0] + corners[1][i] * weights[1] + corners[2][i] * weights[2] +
                              corners[3][i] * weights[3]);
}

static void write_angles(float *out, const kerf_patch_tables *tables, place at) {
    const size_t pairs = tables->tower->rope.pairs;
    for (size_t axis = 0; axis < 2; axis++) {
        const float *line = tables->angles + 2 * pairs * (axis == tables->tower->columns_first ? at.row : at.column);
        memcpy(out + axis * pairs, line, pairs * sizeof *out);
        memcpy(out + (2 + axis) * pairs, line + pairs, pairs * sizeof *out);
    }
}

void kerf_patch_tables_turn_to(const kerf_patch_tables *tables, const kerf_view *view) {
    const kerf_rope *rope = &tables->tower->rope;
    const fenv_t mode = kerf_float_mode_enter();
    for (uint32_t line = 0; line < KERF_MAX(view->rows, view->columns); line++)
        kerf_rope_angles(tables->angles + (size_t)2 * line * rope->pairs, rope, line);
    kerf_float_mode_leave(&mode);
}

void kerf_patch_write(float *out, const kerf_patch_tables *tables, const kerf_node *node, const kerf_view_job *job,
                      uint32_t patch) {
    const place at = place_of(job->view, tables->tower->merge_size, patch);
    if (node->graph_input == KERF_IO_PATCHES)
        write_pixels(out, tables->tower, job, at);
    else if (node->graph_input == KERF_IO_PATCH_POSITIONS)
        write_position(out, tables, job->view, at);
    else
        write_angles(out, tables, at);
    memset(out + node->width, 0, kerf_wire_stride(node->width) - node->width * sizeof *out);
}

void kerf_patches_merge(float *rows, const kerf_tower *tower, uint32_t width, uint32_t tokens) {
    const uint32_t count = tower->merge_size * tower->merge_size;
    const size_t stride = kerf_wire_stride(width) / sizeof *rows;
    const size_t merged = tower->averages ? stride : kerf_wire_stride(count * width) / sizeof *rows;
    if (!tower->averages && stride == width) return;
    for (size_t token = 0; token < tokens; token++) {
        float *out = rows + token * merged;
        const float *patch = rows + token * count * stride;
        for (size_t p = 0; p < (tower->averages ? 1 : count); p++)
            memmove(out + p * width, patch + p * stride, width * sizeof *out);
        if (!tower->averages) continue;
        for (size_t p = 1; p < count; p++)
            for (size_t i = 0; i < width; i++) out[i] += patch[p * stride + i];
        for (size_t i = 0; i < width; i++) out[i] = kerf_floored(out[i] / (float)count);
    }
}
