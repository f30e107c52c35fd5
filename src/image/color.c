/* From a file's colours to sRGB, through Little CMS. */
#include <errno.h>
#include <lcms2.h>
#include <math.h>
#include <stdlib.h>

#include "base/exact_math.h"
#include "image/codec.h"

enum { PROBE_STEP = 51, ROOM = 16 << 20 };
#define SCREEN_GAMMA 2.2

/* Most profiles only restate sRGB, and applying one would just add its rounding. */
static bool changes_colors(cmsHTRANSFORM transform, bool is_grey) {
    for (int red = 0; red < 256; red += PROBE_STEP)
        for (int green = 0; green < 256; green += PROBE_STEP)
            for (int blue = 0; blue < 256; blue += PROBE_STEP) {
                const uint8_t given[4] = {(uint8_t)red, (uint8_t)(is_grey ? red : green),
                                          (uint8_t)(is_grey ? red : blue)};
                uint8_t made[4] = {0};
                cmsDoTransform(transform, given, made, 1);
                for (size_t i = 0; i < 3; i++)
                    if (abs(made[i] - given[i]) > 1) return true;
            }
    return false;
}

/* The raster's pixels as Little CMS names them; 0 if the profile is for other ones. */
static cmsUInt32Number pixel_type(const kerf_raster *raster, cmsHPROFILE profile) {
    switch (cmsGetColorSpace(profile)) {
    case cmsSigCmykData: return raster->is_cmyk ? TYPE_CMYK_8_REV : 0;
    case cmsSigGrayData: return raster->is_grey ? TYPE_GRAY_8 | EXTRA_SH(3) : 0;
    case cmsSigRgbData: return raster->is_cmyk ? 0 : TYPE_RGBA_8;
    default: return 0;
    }
}

/* Little CMS does not survive every failed allocation, and does not tell one from a damaged profile. So there must be
   room first, and errno has the cause. A transform leaves each pixel's fourth byte alone. */
static kerf_status apply_profile(bool *applied, kerf_raster *raster, kerf_error *err) {
    void *volatile room = malloc(ROOM);
    const bool has_room = room != NULL;
    free(room);
    cmsContext context = has_room ? cmsCreateContext(NULL, NULL) : NULL;
    if (!context) return kerf_fail_memory(err);
    errno = 0;
    cmsHPROFILE own = cmsOpenProfileFromMemTHR(context, raster->profile.data, (cmsUInt32Number)raster->profile.size);
    cmsHPROFILE srgb = cmsCreate_sRGBProfileTHR(context);
    const cmsUInt32Number type = own && srgb ? pixel_type(raster, own) : 0;
    cmsHTRANSFORM transform =
        type ? cmsCreateTransformTHR(context, own, type, srgb, TYPE_RGBA_8, INTENT_PERCEPTUAL, 0) : NULL;
    const bool lacks_memory = !transform && errno == ENOMEM;
    *applied = transform != NULL;
    if (transform && (raster->is_cmyk || changes_colors(transform, raster->is_grey)))
        cmsDoTransform(transform, raster->pixels, raster->pixels, (cmsUInt32Number)kerf_area(raster->extent));
    if (transform) cmsDeleteTransform(transform);
    if (srgb) cmsCloseProfile(srgb);
    if (own) cmsCloseProfile(own);
    cmsDeleteContext(context);
    return lacks_memory ? kerf_fail_memory(err) : KERF_OK;
}

static void apply_gamma(kerf_raster *raster) {
    const double power = 1 / (raster->gamma * SCREEN_GAMMA);
    if (fabs(power - 1) < 0.05 || power < 0.1 || power > 10) return;
    uint8_t levels[256] = {0};
    for (int i = 1; i < 256; i++) levels[i] = (uint8_t)lround(255 * kerf_pow(i / 255.0, power));
    for (uint8_t *pixel = raster->pixels, *end = pixel + 4 * kerf_area(raster->extent); pixel < end; pixel += 4)
        for (size_t i = 0; i < 3; i++) pixel[i] = levels[pixel[i]];
}

/* With no profile, each ink takes its own share of the light. */
static void drop_inks(kerf_raster *raster, bool is_converted) {
    for (uint8_t *pixel = raster->pixels, *end = pixel + 4 * kerf_area(raster->extent); pixel < end; pixel += 4) {
        for (size_t i = 0; i < 3 && !is_converted; i++) pixel[i] = (uint8_t)((pixel[i] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

kerf_status kerf_raster_to_srgb(kerf_raster *raster, kerf_error *err) {
    bool applied = false;
    if (raster->profile.size) KERF_TRY(apply_profile(&applied, raster, err));
    if (raster->is_cmyk) drop_inks(raster, applied);
    if (!applied && raster->gamma > 0) apply_gamma(raster);
    return KERF_OK;
}
