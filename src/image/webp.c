/* WebP, through libwebp. */
#include <errno.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "image/codec.h"

#define damaged(err, cause) kerf_fail(err, KERF_E_FORMAT, "is a damaged WebP: %s", cause)

/* The library does not tell a lack of memory from damage, but errno does. */
static kerf_status open_chunks(WebPDemuxer **out, kerf_str file, kerf_error *err) {
    errno = 0;
    *out = WebPDemux(&(WebPData){(const uint8_t *)file.data, file.size});
    if (*out) return KERF_OK;
    return errno == ENOMEM ? kerf_fail_memory(err) : damaged(err, "it is cut off, or its chunks do not fit together");
}

/* It points into the file, and is empty if there is none. */
static kerf_str find_chunk(const WebPDemuxer *chunks, const char *type) {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(chunks, type, 1, &found)) return (kerf_str){0};
    const kerf_str data = {(const char *)found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return data;
}

static kerf_status inspect(kerf_extent *extent, kerf_str *exif, kerf_str file, kerf_error *err) {
    WebPDemuxer *chunks = NULL;
    KERF_TRY(open_chunks(&chunks, file, err));
    *extent = (kerf_extent){WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH), WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT)};
    *exif = find_chunk(chunks, "EXIF");
    WebPDemuxDelete(chunks);
    return KERF_OK;
}

/* To reach the last rows the library reads all codes, but filters and converts nothing before them. */
static bool skim_frame(const WebPIterator *frame) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config)) return false;
    const int top = (frame->height - 1) / 2 * 2;
    config.output.colorspace = MODE_RGBA;
    config.options = (WebPDecoderOptions){
        .bypass_filtering = 1, .use_cropping = 1, .crop_top = top, .crop_width = 1, .crop_height = frame->height - top};
    const bool is_whole = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config) == VP8_STATUS_OK;
    WebPFreeDecBuffer(&config.output);
    return is_whole;
}

/* An animation's first frame may cover only part of the canvas, whose rest is transparent. */
static kerf_status draw_frame(kerf_raster *raster, const WebPIterator *frame, kerf_error *err) {
    const size_t stride = (size_t)4 * raster->extent.width;
    const size_t start = (size_t)frame->y_offset * stride + 4 * (size_t)frame->x_offset;
    errno = 0;
    if (raster->pixels ? WebPDecodeRGBAInto(frame->fragment.bytes, frame->fragment.size, raster->pixels + start,
                                            stride * raster->extent.height - start, (int)stride) != NULL
                       : skim_frame(frame))
        return KERF_OK;
    return errno == ENOMEM ? kerf_fail_memory(err) : damaged(err, "its pixels cannot be decoded");
}

static kerf_status decode(kerf_raster *raster, kerf_str file, kerf_error *err) {
    WebPDemuxer *chunks = NULL;
    KERF_TRY(open_chunks(&chunks, file, err));
    const kerf_str profile = find_chunk(chunks, "ICCP");
    if (raster->pixels && profile.size) kerf_buffer_append(&raster->profile, profile.data, profile.size);
    WebPIterator frame;
    const kerf_status status =
        WebPDemuxGetFrame(chunks, 1, &frame) ? draw_frame(raster, &frame, err) : damaged(err, "it has no frame");
    WebPDemuxReleaseIterator(&frame);
    WebPDemuxDelete(chunks);
    return status;
}

const kerf_codec kerf_webp_codec = {inspect, decode};
