// Cooperative matrices of bytes, with sums of 32 bits: Dots[M][N] += Levels[M][K] Codes[K][N]. Which elements a thread
// holds is the driver's secret, but is the same in all matrices of one type. They lie in a shared array of chunks, by
// which places and strides are counted.
// Constants: MATRIX_M, MATRIX_N, MATRIX_K and SUBGROUP_THREADS.
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_NV_cooperative_matrix : require
#extension GL_NV_integer_cooperative_matrix : require

// glslang 12 knows only NVIDIA's types, which spirv.c turns into Khronos's. In place of a scope they have their use
// plus one.
#define Levels icoopmatNV<8, 1, MATRIX_M, MATRIX_K>
#define Codes icoopmatNV<8, 2, MATRIX_K, MATRIX_N>
#define Dots icoopmatNV<32, 3, MATRIX_M, MATRIX_N>

#define SUBGROUP gl_SubgroupID
#define ELEMENTS (MATRIX_M * MATRIX_N / SUBGROUP_THREADS) // of Dots that a thread holds

#define ACCESS spirv_by_reference uvec4 at, int order, uint stride, spirv_literal int operands
spirv_instruction(id = 4457) Levels op_load_levels(ACCESS);
spirv_instruction(id = 4457) Codes op_load_codes(ACCESS);
spirv_instruction(id = 4457) Dots op_load_dots(ACCESS);
spirv_instruction(id = 4458) void op_store(spirv_by_reference uvec4 at, Dots dots, int order, uint stride,
                                           spirv_literal int operands);
spirv_instruction(id = 4459) Dots op_multiply_add(Levels a, Codes b, Dots c, spirv_literal int operands);

#define BY_ROWS 0
#define BY_COLUMNS 1
#define NON_PRIVATE 0x20
#define ALL_SIGNED 0xf

#define load_levels(array, at, stride) op_load_levels(array[at], BY_ROWS, stride, NON_PRIVATE)
#define load_codes(array, at, stride) op_load_codes(array[at], BY_COLUMNS, stride, NON_PRIVATE)
#define add_products(levels, codes, dots) op_multiply_add(levels, codes, dots, ALL_SIGNED)
#define store_dots(array, at, stride, dots) op_store(array[at], dots, BY_COLUMNS, stride, NON_PRIVATE)
#define dots_of(value) Dots(value)
#define element(dots, i) dots[i]

// Each element gets the word of its row, or of its column.
#define load_by_row(array, at) op_load_dots(array[at], BY_COLUMNS, 0u, NON_PRIVATE)
#define load_by_column(array, at) op_load_dots(array[at], BY_ROWS, 0u, NON_PRIVATE)

// These loads and stores do not make memory visible by themselves, as the others do.
#define barrier()                                                                   \
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsShared, \
                   gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible)
