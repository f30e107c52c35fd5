/* A model of AMX's tile unit, after Intel's description of its instructions. Whatever would fault on the real unit
   fails the running test, and memory is touched exactly where the real unit touches it. */
#ifndef KERF_TESTS_CPU_PLAIN_AMX_H
#define KERF_TESTS_CPU_PLAIN_AMX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void plain_amx_configure(const uint8_t config[64]);
void plain_amx_release(void);
void plain_amx_zero(unsigned tile);
void plain_amx_load(unsigned tile, const void *from, size_t stride);
void plain_amx_store(unsigned tile, void *to, size_t stride);

/* tdpbf16ps, or else tdpbssd. */
void plain_amx_dot(unsigned sums, unsigned x, unsigned w, bool is_bf16);

/* A step of tdpbf16ps or vdpbf16ps, which take subnormal operands and results for zero. */
float plain_bf16_fma(uint16_t a, uint16_t b, float sum);

/* The dots since the last call. The tiles must have been released. */
size_t plain_amx_take_count(void);

#endif
