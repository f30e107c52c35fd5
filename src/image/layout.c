#include "image/layout.h"

#include <math.h>

#include "base/embedded.h"
#include "base/formats/toml.h"
#include "checkpoint/folder.h"

extern const kerf_embedded kerf_image_layout_files[];

enum { CONFIG_LIMIT = 4 << 20, PATCH_LIMIT = 64, MERGE_LIMIT = 16, TILES_ON_A_SIDE = 16 };

typedef struct {
    const kerf_toml *layout, *common;
    const kerf_json *files; /* what the table's pointers point into */
    kerf_error *err;
    kerf_status status; /* of the first setting that was refused */
} layout_reader;

/* The first source of a setting that the files have. `*place` is that source, or else the default. */
static const kerf_json *find_setting(const kerf_toml **place, const layout_reader *self, const char *key) {
    const kerf_toml *sources = kerf_toml_get(self->layout, key);
    if (!sources) sources = kerf_toml_get(self->common, key);
    for (*place = sources->items; (*place)->type == KERF_TOML_STRING; ++*place) {
        const kerf_json *value = kerf_json_pointer(self->files, (*place)->string);
        if (value) return value;
    }
    return NULL;
}

/* A list gives its item for `channel`. A refused setting gives `least`. */
static double read_real(layout_reader *self, const char *key, size_t channel, double least, double most) {
    const kerf_toml *place = NULL;
    const kerf_json *value = find_setting(&place, self, key);
    if (!value) return place->number;
    const kerf_json *item = kerf_json_is(value, KERF_JSON_ARRAY) ? kerf_json_at(value, channel) : value;
    const double number = kerf_json_number(item);
    if ((kerf_json_is_number(item) || kerf_json_is(item, KERF_JSON_BOOLEAN)) && number >= least && number <= most)
        return number;
    if (self->status == KERF_OK)
        self->status = kerf_fail(self->err, KERF_E_FORMAT, "%s is %s, and must be from %.10g to %.10g",
                                 place->string + 1, kerf_json_show(value).text, least, most);
    return least;
}

static uint32_t read_count(layout_reader *self, const char *key, uint32_t least, uint32_t most) {
    return (uint32_t)read_real(self, key, 0, least, most);
}

static void read_levels(kerf_patch_format *format, layout_reader *self) {
    double mean[3] = {0, 0, 0}, deviation[3] = {1, 1, 1};
    for (size_t i = 0; i < 3 && read_count(self, "normalizes", 0, 1); i++) {
        mean[i] = read_real(self, "mean", i, -255, 255);
        deviation[i] = read_real(self, "deviation", i, 0.001, 255);
    }
    const double rescale = read_count(self, "rescales", 0, 1) ? read_real(self, "rescale", 0, 0, 1) : 1;
    kerf_patch_format_set_levels(format, rescale, mean, deviation);
}

static void read_square(kerf_image_layout *out, layout_reader *self) {
    kerf_patch_format *format = &out->format;
    const uint32_t most_side = (uint32_t)sqrt(KERF_VIEW_PATCH_LIMIT) * format->patch_size;
    out->side = read_count(self, "side", format->patch_size, most_side);
    out->most_pixels = out->side * out->side;
    const uint32_t tokens = read_count(self, "tokens", 0, KERF_VIEW_PATCH_LIMIT);
    if (tokens) format->merge_size = KERF_MAX(out->side / format->patch_size / (uint32_t)sqrt(tokens), 1);
    if (out->fit != KERF_FIT_TILES) return;
    const uint32_t longest = read_count(self, "longest_side", 0, TILES_ON_A_SIDE * out->side);
    out->longest_side = longest ? longest : 4 * out->side;
    out->splits = read_count(self, "splits", 0, 1);
}

/* A bound past what a tower takes in one pass is lowered to that. */
static void read_sizes(kerf_image_layout *out, layout_reader *self) {
    const uint32_t patch = out->format.patch_size = read_count(self, "patch_size", 1, PATCH_LIMIT);
    const uint32_t merge = out->format.merge_size = read_count(self, "merge_size", 1, MERGE_LIMIT);
    const uint32_t token_area = patch * patch * merge * merge, limit = KERF_VIEW_PATCH_LIMIT * patch * patch;
    if (out->fit == KERF_FIT_AREA) {
        const uint32_t most = read_count(self, "most_pixels", token_area, UINT32_MAX);
        const uint32_t least = read_count(self, "least_pixels", 1, UINT32_MAX);
        out->most_pixels = KERF_MIN(most, limit);
        out->least_pixels = KERF_MIN(KERF_MIN(least, most), limit / 2);
    } else if (out->fit == KERF_FIT_BUDGET) {
        const uint32_t tokens = read_count(self, "tokens", 1, UINT32_MAX);
        out->most_pixels = KERF_MIN(tokens, limit / token_area) * token_area;
    } else {
        read_square(out, self);
    }
    /* A small picture's sides are rounded up as it grows. */
    out->most_patches = KERF_MIN(KERF_MAX(out->most_pixels, 4 * out->least_pixels), limit) / (patch * patch);
}

static const char *read_text(const layout_reader *self, const char *key, const char *absent) {
    const kerf_toml *text = kerf_toml_get(self->layout, key);
    return text ? text->string : absent;
}

static kerf_status read_layout(kerf_image_layout *out, layout_reader *self) {
    static const char *const fits[] = {"fixed", "area", "budget", "tiles"};
    while (out->fit < KERF_FIT_TILES && strcmp(fits[out->fit], read_text(self, "fit", "")) != 0) out->fit++;
    out->filter = read_count(self, "filter", KERF_LANCZOS, KERF_BICUBIC);
    read_levels(&out->format, self);
    read_sizes(out, self);
    KERF_TRY(self->status);
    const uint32_t unit = out->format.patch_size * out->format.merge_size;
    if (out->side % unit != 0)
        return kerf_fail(self->err, KERF_E_FORMAT, "an image's side of %u pixels is no multiple of a token's %u",
                         out->side, unit);
    out->placeholder = read_text(self, "placeholder", "");
    out->in_text = read_text(self, "in_text", out->placeholder);
    out->token = read_text(self, "token", out->placeholder);
    out->tile = read_text(self, "tile", ""), out->row_end = read_text(self, "row_end", "");
    out->tiles_end = read_text(self, "tiles_end", ""), out->whole = read_text(self, "whole", "{view}");
    const uint32_t numbers[] = {out->fit,          out->filter,      out->side,  out->longest_side,
                                out->least_pixels, out->most_pixels, out->splits};
    out->hash = kerf_hash_join(XXH3_128bits(&out->format, sizeof out->format), XXH3_128bits(numbers, sizeof numbers));
    return KERF_OK;
}

static kerf_status read_config(const kerf_json **out, kerf_json_doc *doc, const char *folder, const char *name,
                               kerf_error *err) {
    const char *path = kerf_arena_printf(&doc->arena, "%s/%s", folder, name);
    if (!path) return kerf_fail_memory(err);
    bool found = false;
    KERF_TRY(kerf_folder_find(&found, folder, path, err));
    return found ? kerf_json_read(out, doc, path, CONFIG_LIMIT, err) : KERF_OK;
}

/* Later releases of transformers save the image processor's settings inside the processor's. */
static kerf_status gather_files(kerf_json *out, kerf_json_doc *doc, const kerf_checkpoint *files, kerf_error *err) {
    const kerf_json *processor = NULL;
    if (files->format == KERF_CHECKPOINT_SAFETENSORS)
        KERF_TRY(read_config(&processor, doc, files->path, KERF_PROCESSOR_CONFIG, err));
    const kerf_json *settings = kerf_json_get(processor, "image_processor");
    if (files->format == KERF_CHECKPOINT_SAFETENSORS && !settings)
        KERF_TRY(read_config(&settings, doc, files->path, KERF_IMAGE_PROCESSOR_CONFIG, err));
    kerf_json_put(doc, out, "image_processor", settings);
    kerf_json_put(doc, out, files->format == KERF_CHECKPOINT_GGUF ? "mmproj" : "config", files->config);
    return kerf_json_doc_status(doc, err);
}

static const kerf_toml *find_layout(const kerf_toml *layouts, const char *key, const char *name) {
    for (const kerf_toml *layout = layouts->items; layout < layouts->items + layouts->count; layout++) {
        const kerf_toml *names = kerf_toml_get(layout, key);
        for (size_t i = 0; i < names->count; i++)
            if (strcmp(names->items[i].string, name) == 0) return layout;
    }
    return NULL;
}

/* The model's type if it has a tower, or an mmproj's; else NULL. */
static const char *name_of_tower(const kerf_checkpoint *files) {
    const kerf_json *config = files->config;
    if (files->format != KERF_CHECKPOINT_GGUF)
        return kerf_json_get(config, "vision_config") ? kerf_json_string(config, "model_type") : NULL;
    const char *name = kerf_json_string(config, "clip.vision.projector_type");
    return name ? name : kerf_json_string(config, "clip.projector_type");
}

kerf_status kerf_image_layout_read(kerf_image_layout *out, kerf_arena *arena, const kerf_checkpoint *files,
                                   kerf_error *err) {
    *out = (kerf_image_layout){0};
    const bool is_gguf = files->format == KERF_CHECKPOINT_GGUF;
    const char *name = name_of_tower(files);
    if (!name)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "it has no %s",
                         is_gguf ? "mmproj file (if its repository has one, kerf pull fetches it)" : "vision tower");
    const kerf_embedded *source = kerf_image_layout_files;
    const kerf_toml *table = NULL;
    KERF_TRY(kerf_toml_parse(&table, arena, source->text, source->size, source->name, err));
    layout_reader self = {.common = kerf_toml_get(table, "common"), .err = err};
    self.layout = find_layout(kerf_toml_get(table, "layout"), is_gguf ? "projectors" : "model_types", name);
    if (!self.layout) return kerf_fail(err, KERF_E_UNSUPPORTED, "kerf lacks the vision tower of '%.60s'", name);
    kerf_json_doc doc = {0};
    kerf_json *gathered = kerf_json_new_object(&doc);
    self.files = gathered;
    kerf_status status = gather_files(gathered, &doc, files, err);
    if (status == KERF_OK) status = read_layout(out, &self);
    kerf_json_doc_free(&doc);
    return status;
}
