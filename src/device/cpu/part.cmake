file(GLOB cpu_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c ${CMAKE_CURRENT_LIST_DIR}/emit/*.c)
target_sources(kerf_core PRIVATE ${cpu_sources})

# The headers that hold the kernels' revisions, for tools that read the sources without building them.
add_custom_target(kerf_revisions)

# cpu_kernels(VARIANT "FLAGS" FILE...) compiles each kernels/FILE.c with FLAGS, as the table kerf_FILE_VARIANT.
function(cpu_kernels variant flags)
  separate_arguments(flags)
  list(APPEND flags -DKERF_VARIANT=${variant})
  if(KERF_SANITIZE)
    list(APPEND flags -DKERF_NO_UNROLL) # Instrumenting the unrolled tiles takes minutes.
  else()
    list(APPEND flags -O2) # They are unrolled by hand, and -O3 only takes longer.
  endif()
  if(KERF_FUZZ)
    list(APPEND flags -fno-sanitize=fuzzer-no-link) # Their branches say nothing of the input.
  endif()
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  set(compiler "${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION} ${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${type}}")
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels)
  file(GLOB headers ${folder}/*.h)
  foreach(name ${ARGN})
    set(revision ${PROJECT_BINARY_DIR}/generated/revision_${name}_${variant}.h)
    add_custom_command(
      OUTPUT ${revision}
      COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DSOURCE=${folder}/${name}.c "-DFLAGS=${compiler};${flags}"
              -DOUTPUT=${revision} -P ${PROJECT_SOURCE_DIR}/cmake/revision.cmake
      DEPENDS ${folder}/${name}.c ${headers} ${folder}/../kernels.h ${folder}/../layout.h ${folder}/../schemes.h
              ${PROJECT_SOURCE_DIR}/src/base/float16.h ${PROJECT_SOURCE_DIR}/src/checkpoint/dtype.h
      VERBATIM)
    target_sources(kerf_revisions PRIVATE ${revision})
    add_library(cpu_${name}_${variant} OBJECT ${folder}/${name}.c ${revision})
    target_include_directories(cpu_${name}_${variant} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(cpu_${name}_${variant} PRIVATE PkgConfig::KERF_DEPS)
    target_compile_options(cpu_${name}_${variant} PRIVATE ${flags} -include ${revision})
    target_sources(kerf_core PRIVATE $<TARGET_OBJECTS:cpu_${name}_${variant}>)
  endforeach()
endfunction()

cpu_kernels(portable "-DKERF_PORTABLE" rows recurrent gathered self_attention attention reference)
cpu_kernels(portable_fast "-DKERF_PORTABLE -DKERF_FAST_EXP" attention)
cpu_kernels(portable_rounded "-DKERF_PORTABLE -DKERF_BF16_ATTENTION" attention)
if(KERF_FUZZ)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/siblings.c PROPERTIES COMPILE_DEFINITIONS KERF_PORTABLE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 "-mavx2 -mfma -mf16c")
  set(avx512 "${avx2} -mavx512f -mavx512bw -mavx512vl -mavx512dq")
  cpu_kernels(avx2 "${avx2}" rows recurrent gathered self_attention attention float quantized stationary)
  cpu_kernels(avx2_fast "${avx2} -DKERF_FAST_EXP" attention)
  cpu_kernels(avx2_rounded "${avx2} -DKERF_BF16_ATTENTION" attention)
  cpu_kernels(avx2_vnni "${avx2} -mavxvnni" quantized stationary)
  cpu_kernels(avx512 "${avx512}" rows recurrent gathered self_attention attention float quantized stationary)
  cpu_kernels(avx512_fast "${avx512} -DKERF_FAST_EXP" attention)
  cpu_kernels(avx512_rounded "${avx512} -DKERF_BF16_ATTENTION" attention)
  cpu_kernels(avx512_vnni "${avx512} -mavx512vnni" quantized stationary)
  cpu_kernels(avx512_bf16 "${avx512} -mavx512bf16" bf16_dot)
  cpu_kernels(avx512_amx "${avx512} -mavx512vnni -mamx-tile -mamx-int8 -mamx-bf16 -DKERF_AMX -DKERF_BF16_ATTENTION"
              amx_int8 amx_bf16 attention)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(neon "-flax-vector-conversions")
  cpu_kernels(neon "${neon}" rows recurrent gathered self_attention attention float)
  cpu_kernels(neon "${neon} -march=armv8.2-a+dotprod" quantized stationary)
  cpu_kernels(neon_i8mm "${neon} -march=armv8.2-a+dotprod+i8mm" quantized)
  cpu_kernels(neon_mull "${neon} -march=armv8-a" quantized stationary)
  cpu_kernels(neon_fast "${neon} -DKERF_FAST_EXP" attention)
  cpu_kernels(neon_rounded "${neon} -DKERF_BF16_ATTENTION" attention)
endif()
