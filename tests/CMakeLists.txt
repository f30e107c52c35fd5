pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(YAJL REQUIRED IMPORTED_TARGET yajl) # a second opinion on JSON, for the fuzzers

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(kerf_test_support STATIC ${support_sources})
target_include_directories(kerf_test_support PUBLIC . ../src)
target_compile_definitions(kerf_test_support PUBLIC KERF_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                    KERF_BINARY_DIR="${PROJECT_BINARY_DIR}")
target_link_libraries(kerf_test_support PUBLIC kerf_core PkgConfig::CMOCKA)

add_library(kerf_server_harness STATIC server/harness.c)
target_link_libraries(kerf_server_harness PUBLIC kerf_server kerf_test_support)

# Two labels, each with a target that builds its tests: `threads` also run under TSan, and `arithmetic` on Arm.
set(threads_names "_(pool|threads)$")
set(arithmetic_names "^cpu_|^base_thread_pool$|^engine_hashes$|^image_pixels$|^sample_sampler$")
add_custom_target(threads_tests)
add_custom_target(arithmetic_tests)

# tests/LAYER/test_NAME.c is the program LAYER_NAME. Exit status 77 reports a skip.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source ${test_sources})
  string(REGEX REPLACE "(.*)/test_(.*)\\.c" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kerf_test_support)
  if(name MATCHES "^server_")
    target_link_libraries(${name} PRIVATE kerf_server_harness)
  endif()
  if(name MATCHES "^(cli_|server_(command|prompts|ranks)$|cluster_mpirun$|cuda_compile$)")
    add_dependencies(${name} kerf_cli)
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                                          ENVIRONMENT KERF_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache/${name})
  # These let the program choose its device, and expect the CPU's plans and kernels.
  if(name MATCHES "^cli_")
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
  endif()
  # Vulkan's tests run under its validation layer, which prints what it finds. The others count on seeing no such device.
  if(name MATCHES "^vulkan_")
    set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)")
  else()
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT VK_ICD_FILENAMES=none)
  endif()
  foreach(label threads arithmetic)
    if(name MATCHES "${${label}_names}")
      set_property(TEST ${name} APPEND PROPERTY LABELS ${label})
      add_dependencies(${label}_tests ${name})
    endif()
  endforeach()
endforeach()

set_tests_properties(cuda_compile PROPERTIES TIMEOUT 1200) # NVRTC needs some four minutes of one core.
set_tests_properties(vulkan_ops PROPERTIES TIMEOUT 1200) # Under the sanitizers, Mesa compiles for some five minutes.

# tests/conformance/tools/NAME.c is the program tool_NAME, through which a conformance test reaches one layer.
file(GLOB tool_sources CONFIGURE_DEPENDS conformance/tools/*.c)
foreach(source ${tool_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(tool_${name} ${source})
  target_link_libraries(tool_${name} PRIVATE kerf_test_support)
endforeach()

add_test(NAME kernel_revision
         COMMAND ${CMAKE_COMMAND} -DSCRIPT=${PROJECT_SOURCE_DIR}/cmake/revision.cmake
                 -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/revision -P ${CMAKE_CURRENT_SOURCE_DIR}/cpu/revision.cmake)

add_dependencies(engine_example example_generate)

# Stand-ins for NVIDIA's libraries, in a folder that the loader does not search.
function(cuda_stub target source name version)
  add_library(${target} SHARED cuda/${source}.c)
  target_include_directories(${target} PRIVATE . ../src ../include)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version} C_VISIBILITY_PRESET default
                                             LIBRARY_OUTPUT_DIRECTORY stubs)
  add_dependencies(cuda_driver ${target})
  add_dependencies(cuda_cards ${target})
endfunction()
cuda_stub(stub_driver stub_driver cuda 1)
add_dependencies(vulkan_device stub_driver)
target_link_options(cuda_cards PRIVATE LINKER:--wrap=kerf_host_available_bytes)
cuda_stub(stub_nvrtc stub_nvrtc nvrtc 12)
cuda_stub(stub_nvrtc_builtins stub_nvrtc nvrtc-builtins 12.4) # Only its name matters.
if(KERF_SANITIZE)
  target_compile_definitions(cuda_compile PRIVATE SANITIZED)
endif()

foreach(allocator kerf_arena_alloc kerf_arena_text)
  target_link_options(faults_memory PRIVATE LINKER:--wrap=${allocator})
endforeach()

include(cpu/part.cmake)
include(compat/part.cmake)
include(fuzz/part.cmake)
target_link_libraries(kerf_fuzz PUBLIC PkgConfig::YAJL)
