/* All that is learned of an image before it is decoded: its bytes, format, size and orientation. */
#include <nettle/base64.h>
#include <stdlib.h>
#include <strings.h>

#include "image/codec.h"
#include "kerf/chat.h"

enum { MIB = 1 << 20, ORIENTATION_TAG = 0x112, TIFF_ENTRY_SIZE = 12, SHORT_TYPE = 3 };

#define TAKEN "kerf reads PNG, JPEG and WebP"
#define BYTES(literal) {literal, sizeof(literal) - 1}

/* A format is known by its bytes, since clients often give the wrong media type. In a signature, ? is any byte. */
typedef struct {
    kerf_str signature;
    const char *name;
    const kerf_codec *codec; /* NULL if it is refused */
} file_format;

static const file_format formats[] = {
    {BYTES("\x89PNG\r\n\x1a\n"), "a PNG", &kerf_png_codec},
    {BYTES("\xff\xd8\xff"), "a JPEG", &kerf_jpeg_codec},
    {BYTES("RIFF????WEBP"), "a WebP", &kerf_webp_codec},
    {BYTES("GIF8?a"), "a GIF", NULL},
    {BYTES("BM???\0"), "a BMP", NULL},
    {BYTES("II*\0"), "a TIFF", NULL},
    {BYTES("MM\0*"), "a TIFF", NULL},
    {BYTES("????ftypavi"), "an AVIF", NULL},
    {BYTES("????ftyphe"), "a HEIC", NULL},
    {BYTES("????ftypm?f1"), "a HEIF", NULL},
    {BYTES("\0???ftyp"), "a video", NULL},
    {BYTES("\xff\x0a"), "a JPEG XL", NULL},
    {BYTES("\0\0\0\x0cJXL "), "a JPEG XL", NULL},
    {BYTES("\0\0\0\x0cjP  "), "a JPEG 2000", NULL},
    {BYTES("\0\0\1\0"), "an ICO", NULL},
    {BYTES("8BPS\0"), "a PSD", NULL},
    {BYTES("%PDF-"), "a PDF", NULL},
    {BYTES("<svg"), "an SVG", NULL},
    {BYTES("<?xml"), "an SVG or other XML", NULL},
};

static const file_format *find_format(kerf_str bytes) {
    for (const file_format *format = formats; format < formats + KERF_COUNT(formats); format++) {
        const kerf_str wanted = format->signature;
        size_t at = 0;
        while (at < KERF_MIN(wanted.size, bytes.size) && (wanted.data[at] == '?' || wanted.data[at] == bytes.data[at]))
            at++;
        if (at == wanted.size) return format;
    }
    return NULL;
}

static kerf_status refuse_size(kerf_error *err) {
    return kerf_fail(err, KERF_E_LIMIT, "is larger than the limit of %d MiB", KERF_IMAGE_SIZE_LIMIT / MIB);
}

/* Either alphabet, with or without line breaks and padding. `bytes` stays empty if the text is not base64. */
static kerf_status read_base64(kerf_image_file *file, kerf_str text, kerf_error *err) {
    if (text.size > (size_t)2 * KERF_IMAGE_SIZE_LIMIT) return refuse_size(err);
    struct base64_decode_ctx context;
    if (memchr(text.data, '-', text.size) || memchr(text.data, '_', text.size))
        base64url_decode_init(&context);
    else
        base64_decode_init(&context);
    size_t size = BASE64_DECODE_LENGTH(text.size);
    file->own_bytes = malloc(size + 1);
    if (!file->own_bytes) return kerf_fail_memory(err);
    if (base64_decode_update(&context, &size, (uint8_t *)file->own_bytes, text.size, text.data))
        file->bytes = (kerf_str){file->own_bytes, size};
    return KERF_OK;
}

static kerf_status read_data_url(kerf_image_file *file, kerf_str url, kerf_error *err) {
    static const char mark[] = ";base64,";
    const char *comma = memchr(url.data, ',', url.size);
    const size_t start = comma ? (size_t)(comma + 1 - url.data) : 0;
    if (start < sizeof mark || strncasecmp(url.data + start - strlen(mark), mark, strlen(mark)) != 0)
        return kerf_fail(err, KERF_E_FORMAT, "is a data URL without '%s', and " TAKEN " in base64", mark);
    KERF_TRY(read_base64(file, kerf_str_cut(url, start, url.size), err));
    return file->bytes.data ? KERF_OK : kerf_fail(err, KERF_E_FORMAT, "is a data URL whose base64 is damaged");
}

static kerf_status read_source(kerf_image_file *file, kerf_str source, kerf_error *err) {
    if (find_format(source)) return file->bytes = source, KERF_OK;
    while (source.size && *source.data && strchr(" \t\r\n", *source.data)) source.data++, source.size--;
    if (source.size == 0) return kerf_fail(err, KERF_E_ARGUMENT, "has no data: send the image as a data URL");
    if (source.size > strlen("data:") && strncasecmp(source.data, "data:", strlen("data:")) == 0)
        return read_data_url(file, source, err);
    if (memmem(source.data, KERF_MIN(source.size, 16), "://", strlen("://")))
        return kerf_fail(err, KERF_E_UNSUPPORTED, "is a URL, and kerf fetches none: send the image as a data URL");
    KERF_TRY(read_base64(file, source, err));
    if (find_format(file->bytes)) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "is not a PNG, JPEG or WebP, nor the base64 of one, and kerf reads no path");
}

/* A number in the byte order that the TIFF names; 0 past its end. */
static uint32_t tiff_number(kerf_str tiff, size_t at, size_t size) {
    if (at + size > tiff.size) return 0;
    const uint32_t value = kerf_big_endian(tiff.data + at, size);
    return *tiff.data == 'M' ? value : __builtin_bswap32(value) >> (32 - 8 * size);
}

/* EXIF data is a TIFF, whose first directory has the tag. JPEG's prefix is also found in other formats. */
static uint32_t read_orientation(kerf_str tiff) {
    static const kerf_str prefix = BYTES("Exif\0\0");
    if (kerf_str_starts(tiff, prefix)) tiff = kerf_str_cut(tiff, prefix.size, tiff.size);
    if (tiff_number(tiff, 2, 2) != 42) return 1;
    const size_t directory = tiff_number(tiff, 4, 4);
    for (size_t i = 0, count = tiff_number(tiff, directory, 2); i < count; i++) {
        const size_t entry = directory + 2 + i * TIFF_ENTRY_SIZE;
        if (tiff_number(tiff, entry, 2) != ORIENTATION_TAG) continue;
        const uint32_t value = tiff_number(tiff, entry + 8, tiff_number(tiff, entry + 2, 2) == SHORT_TYPE ? 2 : 4);
        return value >= 1 && value <= 8 ? value : 1;
    }
    return 1;
}

kerf_status kerf_image_open(kerf_image_file *out, kerf_str source, kerf_error *err) {
    *out = (kerf_image_file){0};
    KERF_TRY(read_source(out, source, err));
    const file_format *format = find_format(out->bytes);
    if (!format)
        return kerf_fail(err, KERF_E_FORMAT, "is %s, and " TAKEN, out->bytes.size ? "no known image" : "empty");
    if (!format->codec) return kerf_fail(err, KERF_E_UNSUPPORTED, "is %s, and " TAKEN, format->name);
    if (out->bytes.size > KERF_IMAGE_SIZE_LIMIT) return refuse_size(err);
    kerf_str exif = {0};
    out->codec = format->codec;
    KERF_TRY(out->codec->inspect(&out->stored, &exif, out->bytes, err));
    const kerf_extent stored = out->stored;
    if (kerf_area(stored) == 0) return kerf_fail(err, KERF_E_FORMAT, "is %s with no pixels", format->name);
    if (kerf_area(stored) > KERF_IMAGE_PIXEL_LIMIT || KERF_MAX(stored.width, stored.height) > KERF_IMAGE_SIDE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "has %u by %u pixels, and the limit is %d, or %d on a side", stored.width,
                         stored.height, KERF_IMAGE_PIXEL_LIMIT, KERF_IMAGE_SIDE_LIMIT);
    out->orientation = read_orientation(exif);
    out->extent = out->orientation > 4 ? (kerf_extent){stored.height, stored.width} : stored;
    return KERF_OK;
}

void kerf_image_close(kerf_image_file *file) {
    free(file->own_bytes);
    *file = (kerf_image_file){0};
}
