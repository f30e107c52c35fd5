// What all kernels share. The host defines HOPPER, and each kernel's own constants, before it includes the kernel.
#pragma once
#include "args.h"

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(threads, blocks, ...) extern "C" __global__ void __launch_bounds__(threads, blocks) __VA_ARGS__ run
#define PARAMETER const __grid_constant__

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

using Chain = const kerf_cuda_chain_args;

enum Format { f32, bf16, f16, q8_0, q4_0, fp8 };

constexpr int PANEL = KERF_CUDA_PANEL, UNIT = KERF_CUDA_UNIT, PAGE = KERF_CUDA_PAGE;
constexpr float LOG2_E = 1.44269504F;

constexpr int div_up(int n, int unit) { return (n + unit - 1) / unit; }
constexpr int round_up(int n, int unit) { return div_up(n, unit) * unit; }
constexpr int least(int a, int b) { return a < b ? a : b; }

template <class T> INLINE T *at(u64 address) { return (T *)__cvta_global_to_generic(address); }

template <class T> INLINE T *row_at(const kerf_cuda_rows &rows, u32 row) {
    return at<T>(rows.address + row * rows.stride);
}

INLINE const kerf_cuda_step &step_of(const kerf_cuda_args &args) { return *at<kerf_cuda_step>(args.step); }

INLINE const kerf_cuda_row &row_of(const kerf_cuda_args &args, u32 row) {
    return at<kerf_cuda_row>(args.step + sizeof(kerf_cuda_step))[row];
}

// Launches overlap. Until wait_for_inputs, a kernel may read only weights, the step's table and earlier steps' keys,
// and may write no global memory. Block 0 always waits, so that a launch's end implies the end of all before it.
INLINE void let_next_launch_start() {
    if constexpr (HOPPER) asm volatile("griddepcontrol.launch_dependents;");
}

INLINE void wait_for_inputs(const kerf_cuda_args &args) {
    if constexpr (HOPPER) asm volatile("griddepcontrol.wait;" ::: "memory");
    if ((threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
        u64 now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
        *at<u64>(args.stamp) = now;
    }
}

// Barriers for whole warps, COUNT threads in all. Those that tell do not wait. Number 0 is __syncthreads.
template <int NUMBER, int COUNT> INLINE void await_threads() {
    asm volatile("bar.sync %0, %1;" ::"n"(NUMBER), "n"(COUNT) : "memory");
}

template <int NUMBER, int COUNT> INLINE void tell_threads() {
    asm volatile("bar.arrive %0, %1;" ::"n"(NUMBER), "n"(COUNT) : "memory");
}

// A counter that orders the block's stores and loads with other blocks'. It returns to 0 after `last`.
INLINE u32 count_up(u32 *counter, u32 last) {
    u32 before;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(last) : "memory");
    return before;
}

INLINE u32 read_count(const u32 *counter) {
    u32 count;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
}

// Makes the compiler compute the value here, and not later under a condition.
INLINE float kept(float x) {
    asm volatile("" : "+f"(x));
    return x;
}

// By four warps at once, on Hopper. What some give up, others of the block can take.
template <int COUNT> INLINE void lower_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void raise_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

template <Format FORMAT> INLINE u32 pack(float low, float high) {
    u32 pair;
    if constexpr (FORMAT == bf16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <Format FORMAT> INLINE float widen(u16 half) {
    float value = __uint_as_float((u32)half << 16);
    if constexpr (FORMAT == f16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

INLINE float not_a_number() { return __int_as_float(0x7fffffff); }

INLINE float larger_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// These three are single instructions, whose bits belong to the compute capability and not to the compiler.
INLINE float two_to_the(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float log_two(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE u32 twice(u16 half) {
    u32 pair;
    asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(half));
    return pair;
}

INLINE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Copies `bytes` of 16, and fills the rest with zeros.
INLINE void copy_16(u32 to, u64 from, int bytes = 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

// Four 8 x 8 matrices. Lane l gives the address of row l % 8 of matrix l / 8.
INLINE void load_matrices(u32 (&r)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
}

INLINE void load_transposed(u32 (&r)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
}

// One step of a dot product: c[16][8] += a[16][16] b[16][8]. With g = lane / 4 and t = lane % 4, a lane holds
// c[g][2t], c[g][2t + 1], c[g + 8][2t] and c[g + 8][2t + 1].
template <Format FORMAT> INLINE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(type)                                                                                                      \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, " \
                 "{%0,%1,%2,%3};"                                                                                      \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (FORMAT == bf16)
        MMA("bf16");
    else
        MMA("f16");
}
