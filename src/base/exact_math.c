#include "base/exact_math.h"

#include <math.h>
#include <stdint.h>

/* ln 2 and pi / 2 in parts whose leading ones end in zero bits, so that their small multiples are exact. */
static const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
static const double half_pi[] = {0x1.921fb4p0, 0x1.4442dp-24, 0x1.8469898cc517p-48};

double kerf_exp(double x) {
    if (x != x) return x;
    if (x < -700) return 0;
    if (x > 709) return INFINITY;
    const double twos = floor(x / ln2_high + 0.5), rest = x - twos * ln2_high - twos * ln2_low;
    double sum = 1;
    for (int term = 13; term > 0; term--) sum = 1 + sum * (rest / term);
    return ldexp(sum, (int)twos);
}

double kerf_log_of(double x) {
    int twos = 0;
    double mantissa = frexp(x, &twos);
    if (mantissa < 0.7071) mantissa *= 2, twos--;
    const double s = (mantissa - 1) / (mantissa + 1); /* log(mantissa) = 2 atanh(s) */
    double sum = 0;
    for (int odd = 23; odd > 0; odd -= 2) sum = 1.0 / odd + sum * (s * s);
    return twos * ln2_high + (2 * s * sum + twos * ln2_low);
}

double kerf_pow(double base, double exponent) { return kerf_exp(exponent * kerf_log_of(base)); }

void kerf_sincos(double x, double *sine, double *cosine) {
    const double quarters = floor(x * (2 / KERF_PI) + 0.5);
    const double rest = x - quarters * half_pi[0] - quarters * half_pi[1] - quarters * half_pi[2];
    double s = 1, c = 1;
#pragma GCC unroll 8
    for (int n = 16; n > 0; n -= 2) {
        s = 1 - s * (rest * rest * (1.0 / (n * (n + 1))));
        c = 1 - c * (rest * rest * (1.0 / (n * (n - 1))));
    }
    const double turn[] = {s * rest, c, -s * rest, -c};
    *sine = turn[(int64_t)quarters & 3];
    *cosine = turn[((int64_t)quarters + 1) & 3];
}

fenv_t kerf_float_mode_enter(void) {
    fenv_t saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

void kerf_float_mode_leave(const fenv_t *saved) { fesetenv(saved); }
