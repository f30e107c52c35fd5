# The kernels for AVX-512 and AMX, compiled over a plain C form of their instructions.
set(kernels ${PROJECT_SOURCE_DIR}/src/device/cpu/kernels)
add_library(kerf_plain_kernels STATIC cpu/plain_amx.c ${kernels}/float.c ${kernels}/bf16_dot.c ${kernels}/amx_bf16.c
                                      ${kernels}/amx_int8.c ${kernels}/attention.c)
target_compile_definitions(kerf_plain_kernels PRIVATE KERF_PLAIN_UNITS="cpu/plain_units.h" KERF_VARIANT=plain
                                                      KERF_REVISION=0 KERF_NO_UNROLL KERF_BF16_ATTENTION KERF_AMX)
target_compile_options(kerf_plain_kernels PRIVATE -O1 -Wno-psabi) # Its vectors are wider than the target's.
target_link_libraries(kerf_plain_kernels PUBLIC kerf_test_support)
foreach(name cpu_matmul cpu_attention cpu_probe)
  target_link_libraries(${name} PRIVATE kerf_plain_kernels)
endforeach()
