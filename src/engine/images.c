#include "engine/images.h"

#include <stdlib.h>

#include "device/cpu/scalar.h"
#include "engine/adapters.h"

static const kerf_tower *tower_of(const kerf_engine *engine) { return engine->vision->graph.tower; }

static kerf_status check_views(const kerf_request *r, const kerf_images *images, kerf_error *err) {
    const kerf_vision *vision = r->engine->vision;
    KERF_TRY(kerf_vision_check(vision, err));
    if (r->adapter && r->adapter->changes_tower)
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "the adapter changes the vision tower, which kerf does not adapt: merge it to use images");
    const kerf_tower *tower = vision->graph.tower;
    if (images->format.patch_size != tower->patch_size || images->format.merge_size != tower->merge_size)
        return kerf_fail(err, KERF_E_ARGUMENT, "the images were tokenized for another model");
    for (const kerf_view *view = images->views; view < images->views + images->count; view++) {
        if ((size_t)view->position + view->token_count >= r->count)
            return kerf_fail(err, KERF_E_ARGUMENT,
                             "an image ends at token %u, and a token of the prompt must follow it",
                             view->position + view->token_count);
        if (view->rows * view->columns > vision->most_patches)
            return kerf_fail(err, KERF_E_LIMIT, "an image has %u patches, and the limit is %u",
                             view->rows * view->columns, vision->most_patches);
    }
    return KERF_OK;
}

kerf_status kerf_request_hold_images(kerf_request *r, kerf_error *err) {
    const kerf_images *images = r->options.images;
    if (!images || !images->count) return KERF_OK;
    KERF_TRY(check_views(r, images, err));
    const kerf_tower *tower = tower_of(r->engine);
    kerf_image_run *runs = KERF_ARENA_NEW(&r->arena, kerf_image_run, images->count);
    r->image_rows = KERF_ARENA_NEW(&r->arena, float *, images->count);
    if (!runs || !r->image_rows) return kerf_fail_memory(err);
    uint32_t lag = 0;
    for (size_t i = 0; i < images->count; i++) {
        const kerf_view *view = &images->views[i];
        /* Under M-RoPE an image takes as many positions as its longer side has tokens. */
        if (tower->has_axes) lag += view->token_count - KERF_MAX(view->rows, view->columns) / tower->merge_size;
        runs[i] = (kerf_image_run){view->position, view->position + view->token_count, .rope_lag = lag};
        if (!r->engine->scheduler->kv.shares) continue;
        kerf_page_key_chain(&runs[i].key, &runs[i].key, &view->columns, sizeof view->columns);
        kerf_page_key_chain(&runs[i].key, &runs[i].key, view->pixels,
                            (size_t)3 * tower->patch_size * tower->patch_size * view->rows * view->columns);
    }
    r->images = kerf_images_hold(images);
    r->sequence.images = runs, r->sequence.image_count = (uint32_t)images->count;
    return KERF_OK;
}

void kerf_request_release_images(kerf_request *r) {
    for (size_t i = 0; r->images && i < r->images->count; i++) free(r->image_rows[i]);
    kerf_images_release(r->images);
}

/* The first image that ends after `position`; NULL if there is none. */
static const kerf_image_run *next_image(const kerf_request *r, uint32_t position) {
    const uint32_t index = kerf_sequence_images_before(&r->sequence, position);
    return index < r->sequence.image_count ? &r->sequence.images[index] : NULL;
}

uint32_t kerf_request_cut_at_images(const kerf_request *r, uint32_t rows) {
    const uint32_t position = r->sequence.computed;
    const kerf_image_run *image = next_image(r, position);
    if (!image || !tower_of(r->engine)->is_bidirectional) return rows;
    return image->position <= position ? image->end - position : KERF_MIN(rows, image->position - position);
}

bool kerf_span_mark_images(kerf_span *span, const kerf_request *r) {
    const kerf_image_run *image = next_image(r, span->position);
    if (!image || image->position >= span->position + span->rows) return false;
    span->is_image = tower_of(r->engine)->is_bidirectional;
    return true;
}

bool kerf_batch_allocate_images(kerf_batch *batch, kerf_arena *arena, const kerf_engine *engine) {
    if (kerf_vision_check(engine->vision, NULL) != KERF_OK) return true;
    const size_t rows = engine->executor->head->workspace.max_rows;
    const uint32_t width = KERF_MAX(tower_of(engine)->width, KERF_HEAD_DIM_LIMIT);
    batch->images.jobs = KERF_ARENA_NEW(arena, kerf_view_job, rows);
    batch->images.tokens = KERF_ARENA_NEW(arena, int32_t, rows);
    batch->images.input = kerf_arena_alloc(arena, rows, kerf_wire_stride(width));
    return batch->images.jobs && batch->images.tokens && batch->images.input;
}

/* The views of a span's request that it has rows of. */
typedef struct {
    uint32_t first, end;
} view_range;

static view_range views_of(const kerf_batch *batch, uint32_t index) {
    const kerf_sequence *sequence = &batch->requests[index]->sequence;
    const kerf_span *span = &batch->spans[index];
    return (view_range){kerf_sequence_images_before(sequence, span->position),
                        kerf_sequence_images_begun(sequence, span->position + span->rows)};
}

static kerf_view_rows rows_of(const kerf_request *r, uint32_t index) {
    const kerf_tower *tower = tower_of(r->engine);
    kerf_view_rows rows = {
        .values = r->image_rows[index], tower->output_count, r->images->views[index].token_count, tower->width};
    kerf_page_key_chain(&rows.key, &r->sequence.keys[0], &r->sequence.images[index].key, sizeof rows.key);
    return rows;
}

static void retire_rows(kerf_request *r, uint32_t index) {
    kerf_kept_views *kept = &r->engine->vision->kept;
    const kerf_view_rows rows = rows_of(r, index);
    if (index + 1 == r->images->count && r->engine->scheduler->kv.shares && r->error.status == KERF_OK)
        kerf_kept_views_add(kept, &rows);
    kerf_kept_views_recycle(kept, &rows);
    r->image_rows[index] = NULL;
}

static void encode_views(kerf_batch *batch, kerf_engine *engine) {
    kerf_kept_views *kept = &engine->vision->kept;
    kerf_error why = {0};
    size_t count = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        kerf_request *r = batch->requests[i];
        const uint32_t start = batch->spans[i].position, end = start + batch->spans[i].rows;
        for (view_range views = views_of(batch, i); views.first < views.end; views.first++) {
            const kerf_view *view = &r->images->views[views.first];
            if (r->image_rows[views.first]) continue;
            kerf_view_rows rows = rows_of(r, views.first);
            kerf_kept_views_allocate(kept, &rows);
            r->image_rows[views.first] = rows.values;
            /* Kept rows are not all of a view's, so they serve only a step that is its last. */
            const bool is_tail = start > view->position && end >= view->position + view->token_count;
            if (!rows.values)
                (void)kerf_fail_memory(&why);
            else if (!is_tail || !kerf_kept_views_find(kept, &rows, start - view->position))
                batch->images.jobs[count++] = (kerf_view_job){r->images, view, rows.values};
        }
    }
    if (why.status == KERF_OK && count > 0) kerf_vision_run(engine->vision, batch->images.jobs, count, &why);
    for (uint32_t i = 0; i < batch->count && why.status != KERF_OK; i++) {
        const view_range views = views_of(batch, i);
        if (views.first < views.end) batch->requests[i]->error = why;
    }
}

/* Where a row of a step lies in an image. */
typedef struct {
    const kerf_request *request;
    const kerf_view *view; /* NULL for text */
    uint32_t index, token; /* of the view or else the next one, and in it */
} image_place;

static image_place locate(const kerf_request *r, uint32_t position) {
    const uint32_t index = kerf_sequence_images_before(&r->sequence, position);
    if (index == r->sequence.image_count || r->sequence.images[index].position > position)
        return (image_place){r, .index = index};
    return (image_place){r, &r->images->views[index], index, position - r->sequence.images[index].position};
}

/* Pairs follow time, rows and columns in turn, until the last two have their sections. An image has one time. */
static void write_angles(float *out, const kerf_rope *rope, const image_place *place, uint32_t position) {
    const kerf_request *r = place->request;
    const uint32_t time = position - place->token - (place->index ? r->sequence.images[place->index - 1].rope_lag : 0);
    if (!place->view) {
        kerf_rope_angles(out, rope, time);
        return;
    }
    const uint32_t across = place->view->columns / r->images->format.merge_size;
    const uint32_t offsets[] = {0, place->token / across, place->token % across};
    const uint32_t sections[] = {0, rope->row_pairs, rope->column_pairs};
    kerf_rope one = *rope;
    one.pairs = 1;
    for (uint32_t pair = 0; pair < rope->pairs; pair++, one.frequencies++) {
        float angle[2];
        kerf_rope_angles(angle, &one, time + (pair / 3 < sections[pair % 3] ? offsets[pair % 3] : 0));
        out[pair] = angle[0], out[rope->pairs + pair] = angle[1];
    }
}

static void write_rows(float *out, const kerf_node *node, const image_place *place) {
    const size_t width = node->width;
    if (!place->view || place->request->error.status != KERF_OK) {
        for (size_t i = 0; i < width; i++) out[i] = -0.0F;
        return;
    }
    const size_t row = (size_t)node->params.offset * place->view->token_count + place->token;
    memcpy(out, place->request->image_rows[place->index] + row * width, width * sizeof *out);
}

/* A span's rows of an input. */
typedef struct {
    const kerf_request *request;
    const kerf_node *node;
    uint32_t position;
    float *rows;
} span_input;

static void write_input(const void *argument, uint32_t index) {
    const span_input *input = argument;
    const kerf_node *node = input->node;
    const kerf_rope *ropes = input->request->engine->executor->graph.ropes;
    const image_place place = locate(input->request, input->position + index);
    float *row = input->rows + index * (kerf_wire_stride(node->width) / sizeof *row);
    if (node->graph_input == KERF_IO_TEXT_MASK)
        *row = place.view ? 0 : 1;
    else if (node->graph_input == KERF_IO_ANGLES)
        write_angles(row, &ropes[node->params.rope], &place, input->position + index);
    else
        write_rows(row, node, &place);
}

static kerf_status give_input(const void **out, void *user, const kerf_node *node, kerf_error *err) {
    (void)err;
    const kerf_batch *batch = user;
    const kerf_vision *vision = batch->requests[0]->engine->vision;
    const size_t stride = kerf_wire_stride(node->width);
    /* A card reads the tower's staging memory sooner. */
    float *rows = batch->rows * stride <= vision->staging_bytes ? vision->staging : batch->images.input;
    *out = rows;
    for (uint32_t i = 0; i < batch->count; i++) {
        const kerf_span *span = &batch->spans[i];
        kerf_vision_each_row(vision, write_input, &(span_input){batch->requests[i], node, span->position, rows},
                             span->rows);
        rows += span->rows * (stride / sizeof *rows);
    }
    return KERF_OK;
}

kerf_status kerf_batch_run_images(kerf_batch *batch, kerf_engine *engine, kerf_step body, kerf_error *err) {
    encode_views(batch, engine);
    KERF_EACH_ROW(at, &body) {
        const bool is_image = locate(batch->requests[at.span - batch->spans], kerf_row_position(&at)).view;
        batch->images.tokens[at.row] = is_image ? (int32_t)tower_of(engine)->token : body.tokens[at.row];
    }
    body.tokens = batch->images.tokens;
    body.inputs = &(kerf_step_inputs){give_input, batch};
    const kerf_status status = kerf_executor_run(engine->executor, KERF_BODY, KERF_MODE_PREFILL, body, err);
    for (uint32_t i = 0; i < batch->count; i++) {
        kerf_request *r = batch->requests[i];
        const uint32_t ended =
            kerf_sequence_images_before(&r->sequence, batch->spans[i].position + batch->spans[i].rows);
        for (uint32_t view = views_of(batch, i).first; view < ended; view++) retire_rows(r, view);
    }
    return status;
}
