// The universal kernels' language, as GLSL. They use only what GLSL and CUDA C++ share, and the names defined here.
// spirv.c forbids contracting any float operation. Constants: THREADS, FUSES, INTEGER_DOT and SOFTWARE.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int32 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require

#include "grid.h"

// SignedZeroInfNanPreserve, for f32.
spirv_execution_mode(capabilities = [4466], 4461, 32);

layout(local_size_x = THREADS) in;
layout(push_constant) uniform Arguments { kerf_grid_args args; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Chunk { uvec4 value; };

#define INLINE
#define KERNEL void run()
#define SHARED shared
#define ATOMIC(variable) variable
#define THREAD gl_LocalInvocationID.x
#define BLOCK_X gl_WorkGroupID.x
#define BLOCK_Y gl_WorkGroupID.y
#define BLOCK_Z gl_WorkGroupID.z
#define BLOCKS_Y gl_NumWorkGroups.y
#define BLOCKS_Z gl_NumWorkGroups.z
#define words4 uvec4
#define WORDS4 uvec4
#define bits_of floatBitsToUint
#define float_of uintBitsToFloat

// A card keeps arrays in registers only if their loops are unrolled. A software device takes seconds to compile that.
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#if SOFTWARE
#define UNROLL_ON_CARDS [[dont_unroll]]
#else
#define UNROLL_ON_CARDS [[unroll]]
#endif

uint load_word(uint64_t address) { return Word(address).value; }
uvec4 load_chunk(uint64_t address) { return Chunk(address).value; }
void store_word(uint64_t address, uint value) { Word(address).value = value; }
void store_chunk(uint64_t address, uvec4 value) { Chunk(address).value = value; }

// Weights that no other block reads are loaded as Aligned and Nontemporal, so that they leave the cache first.
#ifdef READS_ONCE
spirv_instruction(id = 61) uint op_load_word(spirv_by_reference uint at, spirv_literal int how, spirv_literal int unit);
spirv_instruction(id = 61) uvec4 op_load_chunk(spirv_by_reference uvec4 at, spirv_literal int how, spirv_literal int unit);

uint stream_word(uint64_t address) { return op_load_word(Word(address).value, 6, 4); }
uvec4 stream_chunk(uint64_t address) { return op_load_chunk(Chunk(address).value, 6, 16); }
#else
#define stream_word load_word
#define stream_chunk load_chunk
#endif

// Barriers between grids order all, and nothing can be fetched ahead.
void prefetch(uint64_t address, uint bytes) {}
void await_inputs() {}

// Of the word's low half.
float from_f16(uint word) { return unpackHalf2x16(word).x; }

#if FUSES
float fused(float a, float b, float c) { return fma(a, b, c); }
#else
// The product is exact in f64. Rounding the sum to odd keeps the second rounding, to f32, right.
float fused(float a, float b, float c) {
    const double product = double(a) * double(b), sum = product + double(c), part = sum - product;
    const double lost = ((product - (sum - part)) + (double(c) - part)) * sum;
    const uint64_t bits = doubleBitsToUint64(sum);
    return float(uint64BitsToDouble(lost > 0 ? bits | 1ul : lost < 0 ? (bits - 1ul) | 1ul : bits));
}
#endif

// Adds the four products of signed bytes.
#if INTEGER_DOT
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(uint a, uint b, spirv_literal int format);

int dot_bytes(uint a, uint b, int sum) { return sum + packed_dot(a, b, 0); }
#else
int dot_bytes(uint a, uint b, int sum) {
    UNROLL for (int at = 0; at < 32; at += 8) sum += bitfieldExtract(int(a), at, 8) * bitfieldExtract(int(b), at, 8);
    return sum;
}
#endif

void run();

// Once a thread's loops have made 65,535 turns in all, Mesa's software device ends each after one. That must not pass
// for a result, so a last loop of two turns reports it.
void main() {
    run();
#if SOFTWARE
    uint turns = 0;
    [[dont_unroll]] for (uint i = 0; i <= min(gl_NumWorkGroups.x, 1); i++) turns += i;
    if (turns == 0 && args.step != 0) {
        const uint64_t at = args.step + 4 * KERF_STEP_FAULT;
        store_word(uint64_t(load_word(at)) | uint64_t(load_word(at + 4)) << 32, 1);
    }
#endif
}
