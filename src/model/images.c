#include "model/images.h"

#include <stdlib.h>

#include "circuit/graph.h"
#include "model/model.h"

/* Some models are saved without the tower that their config describes. */
static kerf_status check_tower(const kerf_checkpoint *files, const char *circuit_path, kerf_error *err) {
    kerf_arena arena = {0};
    kerf_graph graph;
    const kerf_graph_options options = {.circuit_path = circuit_path, .is_tower = true};
    const kerf_status status = kerf_graph_build(&graph, &arena, files, &options, err);
    kerf_arena_free(&arena);
    return status;
}

kerf_status kerf_model_read_image_layout(kerf_model *model, const kerf_checkpoint *files, const char *circuit_path,
                                         kerf_error *err) {
    kerf_image_layout *layout = KERF_ARENA_NEW(&model->arena, kerf_image_layout, 1);
    if (!layout) return kerf_fail_memory(err);
    kerf_status status = kerf_image_layout_read(layout, &model->arena, files, &model->image_error);
    if (status == KERF_OK && files->tensor_count > 0 && !files->lacks_weights)
        status = check_tower(files, circuit_path, &model->image_error);
    model->info.takes_images = status == KERF_OK;
    model->image_layout = status == KERF_OK ? layout : NULL;
    return status == KERF_E_MEMORY ? kerf_fail_memory(err) : KERF_OK;
}

typedef struct {
    kerf_image_file file;
    kerf_image_plan plan;
} planned_image;

typedef struct {
    kerf_image_prompt *out;
    const kerf_tokenizer *tokenizer;
    const kerf_image_layout *layout;
    const kerf_chat_images *parts;
    size_t enough;
    kerf_error *err;

    planned_image *images;
    size_t largest, view_pixels; /* the most pixels in one file, and those of all views */
    uint32_t *positions;         /* of each view's first token */
    size_t view_count;

    size_t encoded;    /* the bytes of the text that have their ids */
    kerf_range *plain; /* users' text after those, counted from their end */
    size_t plain_count, plain_capacity;
} prompt_maker;

/* Puts the image's name before an error's message. */
static kerf_status about(const prompt_maker *self, size_t index, kerf_status status, const kerf_error *cause) {
    if (status == KERF_OK || status == KERF_E_MEMORY) return status == KERF_OK ? KERF_OK : kerf_fail_memory(self->err);
    const char *name = self->parts->shown[index]->name;
    return name ? kerf_fail(self->err, status, "%s %s", name, cause->message)
                : kerf_fail(self->err, status, "image %zu %s", index + 1, cause->message);
}

static kerf_status plan_images(prompt_maker *self) {
    size_t views = 0, pixels = 0;
    for (size_t i = 0; i < self->parts->count; i++) {
        const kerf_chat_part *part = self->parts->shown[i];
        planned_image *image = &self->images[i];
        kerf_error cause;
        KERF_TRY(
            about(self, i, kerf_image_open(&image->file, (kerf_str){part->text, part->text_size}, &cause), &cause));
        KERF_TRY(about(self, i, kerf_image_fit(&image->plan, self->layout, image->file.extent, &cause), &cause));
        const size_t view_pixels = image->plan.view_count * kerf_area(image->plan.whole);
        const size_t most = KERF_MAX(kerf_area(image->file.extent), view_pixels);
        self->largest = KERF_MAX(self->largest, most), self->view_pixels += view_pixels;
        views += image->plan.view_count, pixels += most;
        if (pixels > KERF_CONVERSATION_PIXEL_LIMIT)
            return kerf_fail(self->err, KERF_E_LIMIT, "the images have more pixels together than the limit of %d",
                             KERF_CONVERSATION_PIXEL_LIMIT);
    }
    self->positions = calloc(views + 1, sizeof *self->positions);
    return self->positions ? KERF_OK : kerf_fail_memory(self->err);
}

static bool wants_more(const prompt_maker *self) { return !self->enough || self->out->ids.count <= self->enough; }

static kerf_status encode_rest(prompt_maker *self) {
    const kerf_str text = kerf_str_in(&self->out->text), rest = kerf_str_cut(text, self->encoded, text.size);
    const kerf_encode_options options = {
        .plain = self->plain, .plain_count = self->plain_count, .enough = self->enough};
    self->encoded = text.size, self->plain_count = 0;
    if (self->out->text.failed) return kerf_fail_memory(self->err);
    return wants_more(self)
               ? kerf_tokenizer_encode(&self->out->ids, self->tokenizer, rest.data, rest.size, &options, self->err)
               : KERF_OK;
}

/* The ids are not found from the text, so nothing that a user writes can move a view. The model never reads them, and a
   vocabulary that lacks the view's token gets the placeholder's. */
static kerf_status add_view(prompt_maker *self, uint32_t tokens) {
    const kerf_image_layout *layout = self->layout;
    int32_t id = kerf_tokenizer_find_control(self->tokenizer, kerf_str_of(layout->token));
    if (id < 0) id = kerf_tokenizer_find_control(self->tokenizer, kerf_str_of(layout->placeholder));
    if (id < 0)
        return kerf_fail(self->err, KERF_E_FORMAT, "the tokenizer lacks the special token %s, which images need",
                         layout->placeholder);
    KERF_TRY(encode_rest(self));
    self->positions[self->view_count++] = (uint32_t)self->out->ids.count;
    for (uint32_t i = 0; i < tokens && wants_more(self); i++) {
        KERF_TRY(kerf_id_list_push(&self->out->ids, id, self->err));
        kerf_buffer_puts(&self->out->text, layout->token);
    }
    self->encoded = self->out->text.size;
    return KERF_OK;
}

static bool skip(const char **text, const char *word) {
    if (!kerf_starts_with(*text, word)) return false;
    *text += strlen(word);
    return true;
}

static kerf_status add_pattern(prompt_maker *self, const char *pattern, uint32_t tokens, uint32_t row,
                               uint32_t column) {
    while (*pattern) {
        if (skip(&pattern, "{view}"))
            KERF_TRY(add_view(self, tokens));
        else if (skip(&pattern, "{row}"))
            kerf_buffer_printf(&self->out->text, "%u", row + 1);
        else if (skip(&pattern, "{column}"))
            kerf_buffer_printf(&self->out->text, "%u", column + 1);
        else
            kerf_buffer_append(&self->out->text, pattern++, 1);
    }
    return KERF_OK;
}

static kerf_status add_image(prompt_maker *self, const kerf_image_plan *plan) {
    const kerf_image_layout *layout = self->layout;
    for (uint32_t row = 0; row < plan->rows; row++) {
        for (uint32_t column = 0; column < plan->columns; column++)
            KERF_TRY(add_pattern(self, layout->tile, plan->view_tokens, row, column));
        kerf_buffer_puts(&self->out->text, layout->row_end);
    }
    if (plan->rows) kerf_buffer_puts(&self->out->text, layout->tiles_end);
    return add_pattern(self, layout->whole, plan->view_tokens, 0, 0);
}

/* Copies a part of the prompt, which no range of users' text straddles. `*next` is the first range not yet copied. */
static kerf_status add_text(prompt_maker *self, const kerf_prompt *prompt, kerf_range part, size_t *next) {
    const size_t start = self->out->text.size - self->encoded;
    kerf_buffer_append(&self->out->text, prompt->text.data + part.start, part.end - part.start);
    for (; *next < prompt->plain_count && prompt->plain[*next].end <= part.end; ++*next) {
        const kerf_range plain = prompt->plain[*next];
        if (plain.start == plain.end) continue;
        if (!KERF_RESERVE(self->plain, self->plain_capacity, self->plain_count + 1)) return kerf_fail_memory(self->err);
        self->plain[self->plain_count++] =
            (kerf_range){start + plain.start - part.start, start + plain.end - part.start};
    }
    return KERF_OK;
}

static kerf_status replace_placeholders(prompt_maker *self, const kerf_prompt *prompt) {
    size_t done = 0, next = 0;
    for (size_t i = 0; i < self->parts->count; i++) {
        KERF_TRY(add_text(self, prompt, (kerf_range){done, self->parts->places[i]}, &next));
        KERF_TRY(add_image(self, &self->images[i].plan));
        done = self->parts->places[i] + strlen(self->layout->placeholder);
    }
    KERF_TRY(add_text(self, prompt, (kerf_range){done, prompt->text.size - prompt->continued_size}, &next));
    return encode_rest(self);
}

/* A damaged image does not wait for others to be decoded and resampled. The newest go first, since a conversation's
   earlier ones have been read before. The oldest is the next to be decoded anyway. */
static kerf_status check_images(const prompt_maker *self) {
    for (size_t i = self->parts->count; i-- > 1;) {
        kerf_error cause;
        KERF_TRY(about(self, i, kerf_image_check(&self->images[i].file, &cause), &cause));
    }
    return KERF_OK;
}

static kerf_status add_views(prompt_maker *self) {
    KERF_TRY(check_images(self));
    kerf_images *images = self->out->images = kerf_images_new(&self->layout->format);
    if (!images) return kerf_fail_memory(self->err);
    for (size_t i = 0; i < self->parts->count; i++) {
        const planned_image *image = &self->images[i];
        kerf_error cause;
        const kerf_status status = kerf_image_add_views(images, self->layout, &image->plan, &image->file,
                                                        self->positions + images->count, &cause);
        KERF_TRY(about(self, i, status, &cause));
    }
    return KERF_OK;
}

static kerf_status decode_images(prompt_maker *self, kerf_decoding_room *room) {
    const size_t bytes = KERF_DECODING_BYTES_PER_PIXEL * self->largest + 3 * self->view_pixels;
    pthread_mutex_lock(&room->lock);
    while (room->bytes > 0 && room->bytes + bytes > KERF_DECODING_MEMORY)
        pthread_cond_wait(&room->has_room, &room->lock);
    room->bytes += bytes;
    pthread_mutex_unlock(&room->lock);
    const kerf_status status = add_views(self);
    pthread_mutex_lock(&room->lock);
    room->bytes -= bytes;
    pthread_cond_broadcast(&room->has_room);
    pthread_mutex_unlock(&room->lock);
    return status;
}

kerf_status kerf_image_prompt_make(kerf_image_prompt *out, const kerf_model *model, const kerf_prompt *prompt,
                                   const kerf_chat_images *images, uint32_t context, size_t enough, kerf_error *err) {
    *out = (kerf_image_prompt){0};
    prompt_maker self = {out,
                         model->tokenizer,
                         model->image_layout,
                         images,
                         enough,
                         err,
                         .images = calloc(images->count, sizeof *self.images)};
    if (!self.images) return kerf_fail_memory(err);
    kerf_status status = plan_images(&self);
    if (status == KERF_OK) status = replace_placeholders(&self, prompt);
    if (status == KERF_OK && (!context || out->ids.count <= context))
        status = decode_images(&self, (kerf_decoding_room *)&model->decoding);
    for (size_t i = 0; i < images->count; i++) kerf_image_close(&self.images[i].file);
    free(self.images);
    free(self.positions);
    free(self.plain);
    return status;
}

void kerf_image_prompt_free(kerf_image_prompt *prompt) {
    kerf_buffer_free(&prompt->text);
    free(prompt->ids.ids);
    kerf_images_release(prompt->images);
}
