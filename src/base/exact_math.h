/* Elementary functions made of exactly rounded operations alone, so that every machine gets the same bits. libm's
   differ between machines, and nothing that reaches logits or sampling may call them. Errors are near 1e-15. */
#ifndef KERF_BASE_EXACT_MATH_H
#define KERF_BASE_EXACT_MATH_H

#include <fenv.h>

#define KERF_PI 3.14159265358979323846

double kerf_exp(double x);
double kerf_log_of(double x);                             /* the natural logarithm; x is positive and finite */
double kerf_pow(double base, double exponent);            /* base is positive and finite */
void kerf_sincos(double x, double *sine, double *cosine); /* |x| < 2^30 */

/* Sets this thread to round to nearest even with subnormals kept, and returns the mode to put back. */
fenv_t kerf_float_mode_enter(void);
void kerf_float_mode_leave(const fenv_t *saved);

#endif
