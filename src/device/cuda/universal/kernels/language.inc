// The universal kernels' language, as CUDA C++. The compiler contracts no float operation.
// Constants: THREADS and HOPPER. Before it includes this, a kernel may define AWAITS_INPUTS, BLOCKS_AT_ONCE, and
// READS_ONCE if no other block reads its weights.
using uint = unsigned;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

#include "grid.h"
#include "order.h"

#define INLINE __device__ __forceinline__
#define KERNEL INLINE void run_block()
#define SHARED __shared__ __align__(16)
#define ATOMIC(variable) &variable
#define THREAD threadIdx.x
#define BLOCK_X blockIdx.x
#define BLOCK_Y blockIdx.y
#define BLOCK_Z blockIdx.z
#define BLOCKS_Y gridDim.y
#define BLOCKS_Z gridDim.z
#define WORDS4(...) (words4{__VA_ARGS__})
#define bits_of __float_as_uint
#define float_of __uint_as_float
#define bitCount __popc
#define barrier __syncthreads
#define UNROLL _Pragma("unroll")
#define UNROLL_ON_CARDS UNROLL
#define ROLLED _Pragma("unroll 1")

// In GLSL the arguments are a global. Here every function reads the kernel's parameters by their names in PTX, and the
// compiler drops the words that are not used.
template <int WHICH, int AT> INLINE uint64_t parameter_word() {
    uint64_t word;
    asm("ld.param.u64 %0, [run_param_%1+%2];" : "=l"(word) : "n"(WHICH), "n"(8 * AT));
    return word;
}

template <class T, int WHICH, int... AT> INLINE T parameter() {
    const uint64_t words[] = {parameter_word<WHICH, AT>()...};
    static_assert(sizeof words == sizeof(T));
    T all;
    memcpy(&all, words, sizeof all);
    return all;
}

#define args parameter<kerf_grid_args, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15>()
INLINE kerf_grid_order grid_order() { return parameter<kerf_grid_order, 1, 0, 1, 2, 3>(); }

struct alignas(16) words4 {
    uint x, y, z, w;
};

INLINE words4 operator&(words4 a, uint b) { return {a.x & b, a.y & b, a.z & b, a.w & b}; }
INLINE words4 operator>>(words4 a, uint b) { return {a.x >> b, a.y >> b, a.z >> b, a.w >> b}; }
INLINE words4 operator<<(words4 a, uint b) { return {a.x << b, a.y << b, a.z << b, a.w << b}; }
INLINE void operator|=(words4 &a, words4 b) { a = {a.x | b.x, a.y | b.y, a.z | b.z, a.w | b.w}; }

template <class T> INLINE T &global_at(uint64_t address) { return *(T *)__cvta_global_to_generic(address); }

INLINE uint shared_address(const void *pointer) { return (uint)__cvta_generic_to_shared(pointer); }

INLINE uint load_word(uint64_t address) { return global_at<uint>(address); }
INLINE void store_word(uint64_t address, uint value) { global_at<uint>(address) = value; }
INLINE void store_chunk(uint64_t address, words4 a) { global_at<uint4>(address) = {a.x, a.y, a.z, a.w}; }

INLINE words4 load_chunk(uint64_t address) {
    const uint4 a = global_at<uint4>(address);
    return {a.x, a.y, a.z, a.w};
}

constexpr uint64_t EVICT_FIRST = 0x12f0000000000000; // a policy of the L2 cache

// Of weights, which no launch writes.
INLINE words4 stream_chunk(uint64_t address) {
    words4 a;
#ifndef READS_ONCE
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w) : "l"(address));
#else
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
                 : "l"(address), "l"(EVICT_FIRST));
#endif
    return a;
}

INLINE uint stream_word(uint64_t address) {
    uint word;
    asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(word) : "l"(address));
    return word;
}

// A hint that these whole chunks will be read.
INLINE void prefetch(uint64_t address, uint bytes) {
    if constexpr (HOPPER) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}

// Of the word's low half.
INLINE float from_f16(uint word) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)word));
    return value;
}

INLINE float fused(float a, float b, float c) { return __fmaf_rn(a, b, c); }
INLINE int dot_bytes(uint a, uint b, int sum) { return __dp4a(int(a), int(b), sum); }

#define DIVIDES_EXACTLY
INLINE float divide(float a, float b) {
    asm("div.rn.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float square_root(float x) {
    asm("sqrt.rn.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE bool is_first_thread() { return (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0; }

// On Hopper a grid starts as soon as all blocks of the one before have. Until this call, by the whole block, a kernel
// may read only weights and the step's table, and may write no global memory. Block 0 must make the call, so that a
// phase's end implies the end of all before it.
INLINE void await_inputs() {
    const kerf_grid_order order = grid_order();
#if HOPPER
    if (threadIdx.x == 0 && order.awaited) {
        uint count;
        // An acquiring load empties the core's cache, so a grid that is far ahead first waits with plain ones.
        for (; order.earlier_blocks; __nanosleep(300)) {
            const uint64_t earlier = order.awaited - KERF_ORDER_COUNT_BYTES;
            asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(earlier) : "memory");
            if (count >= order.earlier_blocks) break;
        }
        do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(order.awaited) : "memory");
        while (count < order.blocks);
    }
    barrier();
#endif
    if (!is_first_thread() || !order.stamp) return;
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
    global_at<uint64_t>(order.stamp) = now;
}

#ifndef BLOCKS_AT_ONCE
#define BLOCKS_AT_ONCE 1
#endif

KERNEL;

// One thread outlasts the launch before, so that a launch's end implies the end of all earlier ones.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE) run(kerf_grid_args, kerf_grid_order order) {
    if constexpr (HOPPER) asm volatile("griddepcontrol.launch_dependents;");
#ifndef AWAITS_INPUTS
    await_inputs();
#endif
    run_block();
#if HOPPER
    barrier();
    if (threadIdx.x == 0 && order.finished)
        asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(order.finished) : "memory");
    if (is_first_thread()) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
