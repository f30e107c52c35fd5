file(GLOB cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
target_sources(kerf_core PRIVATE ${cuda_sources})

# NVRTC compiles these when a model is opened, so the build needs no CUDA toolkit.
kerf_embed(kerf_core kerf_cuda_files src/device/cuda/kernels/*)

# The tests' targets do not exist until the top-level file ends.
function(kerf_cuda_tests)
  add_library(old_cuda_driver SHARED ${PROJECT_SOURCE_DIR}/tests/cuda/old_driver.c)
  set_target_properties(old_cuda_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                   LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/old_driver)
  add_dependencies(cuda_driver old_cuda_driver)
  add_dependencies(cuda_compile kerf_cli)
  if(KERF_SANITIZE)
    target_compile_definitions(cuda_compile PRIVATE SANITIZED)
  endif()
endfunction()
if(KERF_TESTS)
  cmake_language(DEFER CALL kerf_cuda_tests)
endif()
