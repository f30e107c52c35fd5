#include "device/cpu/scalar.h"

#define KERF_PORTABLE
#include "base/exact_math.h"
#include "device/cpu/kernels/simd.h"

float kerf_scalar_exp(float x) { return vf_exp(vf_splat(x))[0]; }

void kerf_rope_angles(float *y, const kerf_rope *rope, uint32_t position) {
    position -= KERF_MIN(position, rope->delay);
    const uint32_t periods = rope->query_period ? position / rope->query_period : 0;
    const float gain = periods ? rope->gain * (float)(1 + rope->query_scale * kerf_log_of(1.0 + periods)) : rope->gain;
    for (size_t i = 0; i < rope->pairs; i++) {
        double sine = 0, cosine = 0;
        kerf_sincos((float)position * rope->frequencies[i], &sine, &cosine);
        y[i] = kerf_floored((float)cosine * gain);
        y[rope->pairs + i] = kerf_floored((float)sine * gain);
    }
}
