/* tool_image decode FILE...: writes each image's pixels to FILE.rgb, and prints its size or its error.
   tool_image views MODEL FILE...: each file is a chat request. Writes the normalized patches of its views to FILE.f32,
   and prints its ids, text and views, or its error. Each result is a line of JSON. */
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/checkpoint.h"
#include "image/decode.h"
#include "image/views.h"

static FILE *create_beside(const char *path, const char *suffix) {
    char name[4096];
    snprintf(name, sizeof name, "%s.%s", path, suffix);
    FILE *file = fopen(name, "wb");
    if (!file) abort();
    return file;
}

static kerf_status decode(kerf_buffer *out, kerf_str source, const char *path, kerf_error *err) {
    kerf_image_file file;
    kerf_picture picture = {0};
    kerf_status status = kerf_image_open(&file, source, err);
    if (status == KERF_OK) {
        const kerf_status checked = kerf_image_check(&file, NULL);
        status = kerf_image_decode(&picture, &file, err);
        if (checked != status) abort();
    }
    kerf_image_close(&file);
    KERF_TRY(status);
    FILE *pixels = create_beside(path, "rgb");
    fwrite(picture.pixels, 3, kerf_area(picture.extent), pixels);
    fclose(pixels);
    free(picture.pixels);
    kerf_buffer_printf(out, "\"width\":%u,\"height\":%u", picture.extent.width, picture.extent.height);
    return KERF_OK;
}

static void write_patches(FILE *file, const kerf_images *images, const kerf_view *view) {
    static float patch[3 * 64 * 64];
    for (uint32_t i = 0; i < view->rows * view->columns; i++) {
        kerf_view_patch(patch, images, view, i / view->columns, i % view->columns, KERF_PATCH_PLANES);
        fwrite(patch, 3 * sizeof *patch, (size_t)images->format.patch_size * images->format.patch_size, file);
    }
}

static kerf_status lay_out(kerf_buffer *out, const kerf_model *model, kerf_str chat, const char *path,
                           kerf_error *err) {
    kerf_tokens *tokens = NULL;
    KERF_TRY(kerf_tokenize_chat(&tokens, model, chat.data, chat.size, 0, err));
    kerf_buffer_puts(out, "\"text\":");
    kerf_json_write_string(out, (kerf_str){tokens->text, tokens->text_size});
    kerf_buffer_puts(out, ",\"ids\":[");
    for (size_t i = 0; i < tokens->count; i++) kerf_buffer_printf(out, "%s%d", i ? "," : "", tokens->ids[i]);
    kerf_buffer_puts(out, "],\"views\":[");
    FILE *patches = create_beside(path, "f32");
    for (size_t i = 0; tokens->images && i < tokens->images->count; i++) {
        const kerf_view *view = &tokens->images->views[i];
        kerf_buffer_printf(out, "%s{\"position\":%u,\"tokens\":%u,\"rows\":%u,\"columns\":%u}", i ? "," : "",
                           view->position, view->token_count, view->rows, view->columns);
        write_patches(patches, tokens->images, view);
    }
    kerf_buffer_puts(out, "]");
    fclose(patches);
    kerf_tokens_free(tokens);
    return KERF_OK;
}

int main(int argc, char **argv) {
    kerf_model *model = NULL;
    kerf_error err;
    if (argc < 3) return 2;
    if (strcmp(argv[1], "views") == 0 && kerf_model_open(&model, argv[2], NULL, &err) != KERF_OK)
        return fprintf(stderr, "%s\n", err.message), 1;
    for (int i = model ? 3 : 2; i < argc; i++) {
        kerf_source source;
        kerf_buffer out = {0};
        if (kerf_source_open(&source, argv[i], &err) != KERF_OK) return fprintf(stderr, "%s\n", err.message), 1;
        const kerf_str bytes = {(const char *)source.file.data, source.file.size};
        if ((model ? lay_out(&out, model, bytes, argv[i], &err) : decode(&out, bytes, argv[i], &err)) != KERF_OK) {
            kerf_buffer_puts(&out, "\"error\":");
            kerf_json_write_string(&out, kerf_str_of(err.message));
        }
        printf("{%s}\n", out.data);
        kerf_buffer_free(&out);
        kerf_file_unmap(&source.file);
    }
    kerf_model_free(model);
    return 0;
}
