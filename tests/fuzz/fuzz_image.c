/* An image's file, which is decoded and cut into views by each kind of layout. */
#include <stdlib.h>
#include <zlib.h>

#include "fuzz/fuzz.h"
#include "image/codec.h"
#include "image/layout.h"
#include "support/image_files.h"

enum { MOST_PIXELS = 1 << 18, MOST_VIEWS = 17 };

void fuzz_set_up(void) {
    static const char *const words[] = {"tRNS", "PLTE", "gAMA", "sRGB",  "VP8X", "VP8L", "ALPH",         "ANIM",
                                        "ANMF", "ICCP", "EXIF", "Adobe", "GRAY", "CMYK", "data:;base64,"};
    for (int i = 0; i < 2 * TEST_IMAGE_FORMAT_COUNT; i++) {
        kerf_buffer file = test_image_file((test_image_format)(i / 2), i % 2);
        fuzz_seed_bytes(kerf_str_in(&file));
        kerf_buffer_free(&file);
    }
    fuzz_seed(
        "data:image/"
        "png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==");
    for (size_t i = 0; i < KERF_COUNT(words); i++) fuzz_word(kerf_str_of(words[i]));
}

/* Hardly any change to a PNG would get past its checksums. */
static void mend_checksums(char *png, size_t size) {
    for (size_t at = 8, length = 0; at + 12 <= size && (length = kerf_big_endian(png + at, 4)) <= size - at - 12;
         at += length + 12) {
        const uint32_t sum = __builtin_bswap32((uint32_t)crc32(0, (const Bytef *)png + at + 4, (uInt)length + 4));
        memcpy(png + at + 8 + length, &sum, sizeof sum);
    }
}

static bool add_views(const kerf_image_file *file, kerf_fit fit) {
    const kerf_image_layout layout = {.format = {.patch_size = 2, .merge_size = 2},
                                      .most_patches = 256,
                                      .fit = fit,
                                      .filter = (kerf_filter)(KERF_LANCZOS + fit % 3),
                                      .side = 8,
                                      .longest_side = 30,
                                      .least_pixels = 64,
                                      .most_pixels = 1024,
                                      .splits = true};
    kerf_image_plan plan;
    if (kerf_image_fit(&plan, &layout, file->extent, NULL) != KERF_OK) return false;
    require(plan.view_count <= MOST_VIEWS && plan.view_tokens > 0, "%u views of %u", plan.view_count, plan.view_tokens);
    kerf_images *images = kerf_images_new(&layout.format);
    const kerf_status status = kerf_image_add_views(images, &layout, &plan, file, (uint32_t[MOST_VIEWS]){0}, NULL);
    require(status != KERF_OK || images->count == plan.view_count, "%zu views", images->count);
    for (size_t i = 0; i < images->count; i++)
        require(images->views[i].token_count == plan.view_tokens, "view %zu is not as planned", i);
    kerf_images_release(images);
    return status == KERF_OK;
}

bool fuzz_one(kerf_str input) {
    char *bytes = malloc(KERF_MAX(input.size, 1));
    require(bytes, "out of memory");
    if (input.size) memcpy(bytes, input.data, input.size);
    if (kerf_str_starts(input, kerf_str_of("\x89PNG"))) mend_checksums(bytes, input.size);
    kerf_image_file file;
    const bool is_accepted = kerf_image_open(&file, (kerf_str){bytes, input.size}, NULL) == KERF_OK &&
                             kerf_area(file.extent) <= MOST_PIXELS && kerf_image_check(&file, NULL) == KERF_OK &&
                             add_views(&file, (kerf_fit)(input.size % 4));
    kerf_image_close(&file);
    free(bytes);
    return is_accepted;
}
