/* JPEG, through libjpeg-turbo. Its default transform and upsampling are in integers, and give the same pixels with any
   instruction set. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jerror.h>
#include <jpeglib.h>

#include "image/codec.h"

/* The second bytes of markers. */
enum { BASELINE = 0xc0, PROGRESSIVE = 0xc2, HUFFMAN_TABLES = 0xc4, FIRST_ARITHMETIC = 0xc9, LAST_FRAME = 0xcf };
enum { START_OF_IMAGE = 0xd8, START_OF_SCAN = 0xda, EXIF_MARKER = JPEG_APP0 + 1, PROFILE_MARKER = JPEG_APP0 + 2 };

#define damaged(err, cause) kerf_fail(err, KERF_E_FORMAT, "is a damaged JPEG: %s", cause)

/* Moves past the next marker that opens a segment or ends the image, and returns it; or 0 at the end of the file. */
static int next_marker(size_t *at, kerf_str file) {
    for (const char *found; *at + 1 < file.size && (found = memchr(file.data + *at, 0xff, file.size - *at - 1));) {
        const int marker = (uint8_t)found[1];
        *at = (size_t)(found + 1 - file.data);
        if (marker > 1 && marker < 0xff && (marker < JPEG_RST0 || marker > START_OF_IMAGE)) return ++*at, marker;
    }
    return 0;
}

static kerf_status read_frame(kerf_extent *extent, int marker, kerf_str frame, kerf_error *err) {
    if (frame.size < 5) return damaged(err, "its header is too short");
    const char *kind = marker >= FIRST_ARITHMETIC ? "arithmetic coding"
                       : marker > PROGRESSIVE     ? "lossless or hierarchical coding"
                       : frame.data[0] != 8       ? "more than 8 bits a sample"
                                                  : NULL;
    *extent = (kerf_extent){kerf_big_endian(frame.data + 3, 2), kerf_big_endian(frame.data + 1, 2)};
    return kind ? kerf_fail(err, KERF_E_UNSUPPORTED, "is a JPEG with %s, which kerf does not read", kind) : KERF_OK;
}

/* Each scan is a pass over the whole image, and may take only a few bytes. */
static kerf_status inspect(kerf_extent *extent, kerf_str *exif, kerf_str file, kerf_error *err) {
    size_t at = 0, scans = 0;
    int marker = 0, frame = 0;
    for (size_t segments = 1; (marker = next_marker(&at, file)) && marker != JPEG_EOI; segments++) {
        const size_t size = at + 2 <= file.size ? kerf_big_endian(file.data + at, 2) : 0;
        if (size < 2 || size > file.size - at) return damaged(err, "it is cut off");
        const kerf_str data = kerf_str_cut(file, at + 2, at + size);
        at += size, scans += marker == START_OF_SCAN;
        if (scans > KERF_JPEG_SCAN_LIMIT || segments > KERF_JPEG_SEGMENT_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT, "is a JPEG past the limit of %d scans and %d segments",
                             KERF_JPEG_SCAN_LIMIT, KERF_JPEG_SEGMENT_LIMIT);
        if (marker == EXIF_MARKER && !exif->size && kerf_str_starts(data, kerf_str_of("Exif"))) *exif = data;
        if (!frame && marker >= BASELINE && marker <= LAST_FRAME && marker != HUFFMAN_TABLES) {
            frame = marker;
            KERF_TRY(read_frame(extent, marker, data, err));
        }
    }
    /* A single scan shows by itself whether it is whole, and some cameras write no end after it. */
    return !frame || !scans || (!marker && (frame == PROGRESSIVE || scans > 1)) ? damaged(err, "it is cut off")
                                                                                : KERF_OK;
}

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    kerf_status status;
    kerf_error *err;
} jpeg_reader;

static void on_error(j_common_ptr jpeg) {
    jpeg_reader *reader = (jpeg_reader *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    reader->status =
        jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? kerf_fail_memory(reader->err) : damaged(reader->err, message);
    longjmp(reader->escape, 1);
}

/* After these warnings the library would make pixels up. Others are about quirks that ordinary photos have. */
static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(jpeg);
}

/* At an eighth of the size all codes are still read, and a block needs no transform. */
static void skim_pixels(j_decompress_ptr jpeg) {
    jpeg->scale_denom = DCTSIZE;
    jpeg->do_block_smoothing = FALSE;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY row = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1);
    while (jpeg->output_scanline < jpeg->output_height) jpeg_read_scanlines(jpeg, row, 1);
}

static kerf_status read_pixels(kerf_raster *raster, j_decompress_ptr jpeg, kerf_str file, kerf_error *err) {
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, file.size);
    jpeg_save_markers(jpeg, PROFILE_MARKER, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg->image_width != raster->extent.width || jpeg->image_height != raster->extent.height)
        return damaged(err, "it has two sizes");
    JOCTET *profile = NULL;
    unsigned size = 0;
    if (raster->pixels && jpeg_read_icc_profile(jpeg, &profile, &size))
        kerf_buffer_append(&raster->profile, profile, size);
    free(profile);
    raster->is_grey = jpeg->num_components == 1;
    raster->is_cmyk = jpeg->out_color_space == JCS_CMYK; /* which files store inverted, as Adobe's programs do */
    if (!raster->is_cmyk) jpeg->out_color_space = JCS_EXT_RGBA;
    if (!raster->pixels) return skim_pixels(jpeg), KERF_OK;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = raster->pixels + (size_t)4 * jpeg->output_scanline * raster->extent.width;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    return KERF_OK;
}

static void try_reading(kerf_raster *raster, jpeg_reader *reader, kerf_str file) {
    if (!setjmp(reader->escape)) reader->status = read_pixels(raster, &reader->jpeg, file, reader->err);
}

static kerf_status decode(kerf_raster *raster, kerf_str file, kerf_error *err) {
    jpeg_reader reader = {.err = err};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    try_reading(raster, &reader, file);
    jpeg_destroy_decompress(&reader.jpeg);
    return reader.status;
}

const kerf_codec kerf_jpeg_codec = {inspect, decode};
