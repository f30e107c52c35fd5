/* A vision tower is a graph with no cache. Its body runs on patches, with those of one token side by side in the step,
   and its epilogue on the tokens that the host merges them into. All its inputs are the step's:

       KERF_IO_PATCHES, KERF_IO_PATCH_POSITIONS, KERF_IO_ANGLES   a row for each patch
       KERF_IO_MERGED                                             the body's output number `offset`, merged

   A section's output 0 is KERF_IO_HIDDEN, and the next ones are its KERF_IO_BRANCH nodes in order. The epilogue's
   output 0 replaces the tokens' embeddings, and output i is added to what the model's layer i - 1 gives. */
#ifndef KERF_CIRCUIT_TOWER_H
#define KERF_CIRCUIT_TOWER_H

#include "circuit/graph.h"

/* What the host does around a tower's graph. docs/circuits.md describes each as a key of [tower]. */
typedef struct kerf_tower {
    uint32_t patch_size, merge_size, frames;
    bool is_interleaved, is_centred, averages;

    kerf_weight positions;  /* a table with a row for each place of a square grid, or `by_axis` for each of its lines */
    uint32_t position_side; /* of that grid */
    bool by_axis;
    kerf_rope rope; /* of one axis; it has no pairs if the tower has no RoPE */
    bool columns_first;

    uint32_t width, output_count; /* of the epilogue */

    /* How the model reads those rows. */
    const struct kerf_toml *replaces;
    uint32_t token;
    bool has_axes, is_bidirectional, needs_window;
} kerf_tower;

/* A section's output of this number. */
uint32_t kerf_tower_output(const kerf_graph *graph, kerf_section section, uint32_t number);

/* Fails unless the model's graph can take the tower's rows. */
kerf_status kerf_tower_check_model(const kerf_tower *tower, const kerf_graph *model, kerf_error *err);

/* `part` of the model's graph, for a step that has rows of images. That step gives it:

       KERF_IO_TEXT_MASK    one value: 1 for text and 0 for an image
       KERF_IO_IMAGE_ROWS   the tower's output number `offset`; for text -0, which moves no bit of a sum
       KERF_IO_ANGLES       if the tower `has_axes`, what the rope_angles node for `rope` would give under M-RoPE */
kerf_status kerf_graph_add_images(kerf_graph *out, kerf_arena *arena, const kerf_graph *part, const kerf_graph *model,
                                  const kerf_tower *tower, kerf_error *err);

#endif
