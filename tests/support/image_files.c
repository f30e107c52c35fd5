#include "support/image_files.h"

#include <lcms2.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

/* WebP's encoder computes in floats, so this is one of its files, in hexadecimal. */
static const char webp[] =
    "52494646ca0000005745425056503820be0000005006009d012a2d001f003f1176b8542c26a5a32ab80a018022096c633e545f8a1e904123"
    "fba23a2a75be2ef896bd1f5441541f56aa7192594e552000fefa1113143d93689af84e4168de73ffc8c62cd413acf0c84c8378c5c6427c60"
    "cc3f8b9c52bfb89c3acdee0065adcfa8e5cabea47cad5024f09cb6b8748df8f8ab771608dcfda4fdeabe0a5d421ee243ca8dc26e0c00fdde"
    "8c96ebf5a97f4a0e6a4b3795442df890126faafb40637a6b0b97ac5045873962b02cc332249756340000";

static const uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0";
enum { EXIF_PREFIX_SIZE = 6, PROFILE_LIMIT = 2048 };

static void draw_row(uint8_t *row, size_t y) {
    for (size_t x = 0; x < TEST_IMAGE_WIDTH; x++, row += 4) {
        const uint8_t noise = kerf_mix64(y * TEST_IMAGE_WIDTH + x) % 32;
        memcpy(row, (uint8_t[]){5 * x + noise, 7 * y + noise, 3 * (x + y), x < 30 ? 255 : 8 * y}, 4);
    }
}

/* Returns its size. */
static uint32_t write_profile(uint8_t out[PROFILE_LIMIT]) {
    cmsToneCurve *curve =
        cmsBuildParametricToneCurve(NULL, 4, (double[]){2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045});
    const cmsCIExyYTRIPLE primaries = {{0.68, 0.32, 1}, {0.265, 0.69, 1}, {0.15, 0.06, 1}};
    cmsHPROFILE profile =
        cmsCreateRGBProfile(&(cmsCIExyY){0.3127, 0.329, 1}, &primaries, (cmsToneCurve *[]){curve, curve, curve});
    cmsUInt32Number size = 0;
    if (!cmsSaveProfileToMem(profile, NULL, &size) || size > PROFILE_LIMIT || !cmsSaveProfileToMem(profile, out, &size))
        abort();
    memset(out + 24, 0, 12); /* the date */
    cmsCloseProfile(profile);
    cmsFreeToneCurve(curve);
    return size;
}

static void append(png_structp png, png_bytep bytes, size_t size) {
    kerf_buffer_append(png_get_io_ptr(png), bytes, size);
}

static void write_png(kerf_buffer *out, bool has_metadata) {
    uint8_t row[4 * TEST_IMAGE_WIDTH], profile[PROFILE_LIMIT];
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, out, append, NULL);
    png_set_compression_level(png, 0);
    png_set_IHDR(png, info, TEST_IMAGE_WIDTH, TEST_IMAGE_HEIGHT, 8, PNG_COLOR_TYPE_RGBA, PNG_INTERLACE_NONE, 0, 0);
    if (has_metadata) png_set_iCCP(png, info, "wide", 0, profile, write_profile(profile));
    png_write_info(png, info);
    if (has_metadata)
        png_write_chunk(png, (png_const_bytep) "eXIf", exif + EXIF_PREFIX_SIZE, sizeof exif - EXIF_PREFIX_SIZE);
    for (size_t y = 0; y < TEST_IMAGE_HEIGHT; y++) draw_row(row, y), png_write_row(png, row);
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
}

static void write_jpeg(kerf_buffer *out, bool is_progressive, bool has_metadata) {
    uint8_t row[4 * TEST_IMAGE_WIDTH], profile[PROFILE_LIMIT], *bytes = NULL;
    unsigned long size = 0;
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &size);
    jpeg.image_width = TEST_IMAGE_WIDTH, jpeg.image_height = TEST_IMAGE_HEIGHT;
    jpeg.input_components = 4, jpeg.in_color_space = JCS_EXT_RGBA;
    jpeg_set_defaults(&jpeg);
    if (is_progressive) jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    if (has_metadata) jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    if (has_metadata) jpeg_write_icc_profile(&jpeg, profile, write_profile(profile));
    for (size_t y = 0; y < TEST_IMAGE_HEIGHT; y++) draw_row(row, y), jpeg_write_scanlines(&jpeg, &(JSAMPROW){row}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    kerf_buffer_append(out, bytes, size);
    free(bytes);
}

kerf_buffer test_image_file(test_image_format format, bool has_metadata) {
    kerf_buffer file = {0};
    if (format == TEST_PNG)
        write_png(&file, has_metadata);
    else if (format != TEST_WEBP)
        write_jpeg(&file, format == TEST_PROGRESSIVE_JPEG, has_metadata);
    else
        for (const char *at = webp; *at; at += 2) kerf_buffer_append(&file, &(uint8_t){(uint8_t)kerf_hex_byte(at)}, 1);
    if (file.failed) abort();
    return file;
}
