/* PNG, through libpng. */
#include <png.h>
#include <stdlib.h>
#include <zlib.h>

#include "image/codec.h"

enum { SIGNATURE_SIZE = 8, CHUNK_OVERHEAD = 12, HEADER_SIZE = 13, ANCILLARY_BIT = 0x20, STREAM_END_SIZE = 32 << 10 };

#define damaged(err, cause) kerf_fail(err, KERF_E_FORMAT, "is a damaged PNG: %s", cause)

/* Decoding takes time for each inflated byte, and a pixel may have eight. */
static kerf_status read_header(kerf_extent *extent, const char *header, kerf_error *err) {
    *extent = (kerf_extent){kerf_big_endian(header, 4), kerf_big_endian(header + 4, 4)};
    const uint32_t depth = (uint8_t)header[8], type = (uint8_t)header[9];
    const bool has_colors = type & PNG_COLOR_MASK_COLOR && !(type & PNG_COLOR_MASK_PALETTE);
    const uint32_t bits = depth * ((has_colors ? 3 : 1) + (type & PNG_COLOR_MASK_ALPHA ? 1 : 0));
    if ((double)kerf_area(*extent) * bits / 8 <= KERF_PNG_INFLATED_LIMIT) return KERF_OK;
    return kerf_fail(err, KERF_E_LIMIT, "has %u by %u pixels of %u bits, and the limit for a PNG is %d MiB of them",
                     extent->width, extent->height, bits, KERF_PNG_INFLATED_LIMIT >> 20);
}

/* A chunk is its data's size, its type, its data and a checksum. libpng would find damage only after decoding all
   before it, and so too the EXIF data that some programs put after the pixels. */
static kerf_status inspect(kerf_extent *extent, kerf_str *exif, kerf_str file, kerf_error *err) {
    for (size_t at = SIGNATURE_SIZE, size = 0; at + CHUNK_OVERHEAD <= file.size; at += CHUNK_OVERHEAD + size) {
        const kerf_str type = {file.data + at + 4, 4};
        const char *data = type.data + type.size;
        size = kerf_big_endian(file.data + at, 4);
        if (size > file.size - at - CHUNK_OVERHEAD) return damaged(err, "it is cut off");
        if (at == SIGNATURE_SIZE) {
            if (!kerf_str_is(type, "IHDR") || size != HEADER_SIZE) return damaged(err, "its header is missing");
            KERF_TRY(read_header(extent, data, err));
        }
        if (kerf_str_is(type, "IEND")) break;
        if (!(*type.data & ANCILLARY_BIT) &&
            crc32(0, (const Bytef *)type.data, (uInt)(type.size + size)) != kerf_big_endian(data + size, 4))
            return damaged(err, "a checksum is wrong");
        if (kerf_str_is(type, "eXIf") && !exif->size) *exif = (kerf_str){data, size};
    }
    return file.size < SIGNATURE_SIZE + CHUNK_OVERHEAD ? damaged(err, "it is cut off") : KERF_OK;
}

typedef struct {
    kerf_str rest;
    bool lacks_memory;
    kerf_error *err;
} png_reader;

static void on_error(png_structp png, const char *message) {
    const png_reader *reader = png_get_error_ptr(png);
    (void)damaged(reader->err, message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) { (void)png, (void)message; }

/* libpng only warns if it has no memory for a profile. */
static void *allocate(png_structp png, png_alloc_size_t size) {
    void *memory = malloc(size);
    ((png_reader *)png_get_mem_ptr(png))->lacks_memory |= !memory;
    return memory;
}

static void release(png_structp png, void *memory) { (void)png, free(memory); }

static void read_bytes(png_structp png, png_bytep out, size_t size) {
    kerf_str *rest = &((png_reader *)png_get_io_ptr(png))->rest;
    if (size > rest->size) png_error(png, "its pixels do not end where they should");
    memcpy(out, rest->data, size);
    *rest = kerf_str_cut(*rest, size, rest->size);
}

static void read_colors(kerf_raster *raster, png_structp png, png_infop info) {
    png_charp name = NULL;
    png_bytep profile = NULL;
    png_uint_32 size = 0;
    png_fixed_point gamma = 0;
    if (png_get_iCCP(png, info, &name, &(int){0}, &profile, &size)) kerf_buffer_append(&raster->profile, profile, size);
    if (!png_get_valid(png, info, PNG_INFO_sRGB) && png_get_gAMA_fixed(png, info, &gamma))
        raster->gamma = (double)gamma / PNG_FP_1;
    raster->is_grey = !(png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR);
}

static void read_pixels(kerf_raster *raster, png_structp png, png_infop info, png_reader *reader) {
    png_set_read_fn(png, reader, read_bytes);
    /* Other chunks, such as compressed texts, are skipped unread. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "iCCP\0sRGB\0gAMA", 3);
    png_read_info(png, info);
    const size_t stored_row_size = png_get_rowbytes(png, info), height = raster->extent.height;
    if (raster->pixels) {
        read_colors(raster, png, info);
        png_set_expand(png);
        png_set_scale_16(png);
        png_set_gray_to_rgb(png);
        png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    }
    const size_t rows = height * (size_t)png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (size_t row = 0; row < rows; row++) {
        /* After the last row, libpng inflates whatever is left, which may be a thousand times its size. */
        if (row + 1 == rows) reader->rest.size = KERF_MIN(reader->rest.size, 2 * stored_row_size + STREAM_END_SIZE);
        png_read_row(png, raster->pixels ? raster->pixels + 4 * (row % height) * raster->extent.width : NULL, NULL);
    }
}

static bool try_reading(kerf_raster *raster, png_structp png, png_infop info, png_reader *reader) {
    if (setjmp(png_jmpbuf(png))) return false;
    read_pixels(raster, png, info, reader);
    return true;
}

static kerf_status decode(kerf_raster *raster, kerf_str file, kerf_error *err) {
    png_reader reader = {.rest = file, .err = err};
    png_structp png =
        png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning, &reader, allocate, release);
    png_infop info = png_create_info_struct(png);
    if (!info) reader.lacks_memory = true;
    const bool is_read = info && try_reading(raster, png, info, &reader);
    png_destroy_read_struct(&png, &info, NULL);
    return reader.lacks_memory ? kerf_fail_memory(err) : is_read ? KERF_OK : KERF_E_FORMAT;
}

const kerf_codec kerf_png_codec = {inspect, decode};
