# The loader and the shader compiler are opened at run time, so the build needs only Vulkan's headers.
pkg_check_modules(KERF_VULKAN REQUIRED vulkan>=1.3)
target_include_directories(kerf_core SYSTEM PRIVATE ${KERF_VULKAN_INCLUDE_DIRS})
kerf_embed(kerf_core kerf_vulkan_files src/device/vulkan/kernels/*)

# Without glslang the rest still builds, and runs kernels from a bundle.
pkg_check_modules(KERF_GLSLANG QUIET glslang spirv)
if(KERF_GLSLANG_FOUND AND NOT KERF_FUZZ)
  add_library(kerf_glslang MODULE src/device/vulkan/glslang/module.cpp)
  set_target_properties(kerf_glslang PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(kerf_glslang PRIVATE src)
  target_include_directories(kerf_glslang SYSTEM PRIVATE ${KERF_GLSLANG_INCLUDE_DIRS})
  target_compile_options(kerf_glslang PRIVATE -fno-rtti -fno-sanitize=all) # as glslang was built
  target_link_libraries(kerf_glslang PRIVATE -Wl,--start-group ${KERF_GLSLANG_LDFLAGS} -Wl,--end-group)
  target_link_options(kerf_glslang PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  add_dependencies(kerf_core kerf_glslang)
else()
  message(STATUS "glslang was not found, so kerf will not compile Vulkan kernels")
endif()
