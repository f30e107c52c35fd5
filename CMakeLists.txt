cmake_minimum_required(VERSION 3.22)
project(kerf VERSION 0.1.0 DESCRIPTION "Runs language models, with the same bits in every batch" LANGUAGES C CXX)

set(KERF_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
option(KERF_FUZZ "Build the fuzzers, with clang and no vector kernels" OFF)
option(KERF_WERROR "Treat warnings as errors" OFF)
option(KERF_PROGRAM "Build the command line and the server" ${PROJECT_IS_TOP_LEVEL})
include(CMakeDependentOption)
cmake_dependent_option(KERF_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} KERF_PROGRAM OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O3) # A project that names no build type still wants a fast engine.
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A contracted multiply-add rounds once where the source rounds twice, so the compiler must never choose.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wvla $<$<BOOL:${KERF_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)
if(KERF_SANITIZE)
  add_compile_options(-fsanitize=${KERF_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${KERF_SANITIZE})
endif()
if(KERF_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(KERF_DEPS REQUIRED IMPORTED_TARGET hwloc>=2.5 oniguruma libutf8proc libxxhash nettle sqlite3>=3.37
                  lcms2 libjpeg libpng libwebp libwebpdemux zlib)
pkg_check_modules(KERF_JSON_READER REQUIRED RapidJSON) # headers only

include(cmake/embed.cmake)

file(GLOB_RECURSE kerf_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS src/*.c src/*.cpp)
list(FILTER kerf_sources EXCLUDE REGEX "^src/(cluster/mpi|device/cpu|device/vulkan/glslang)/") # their part.cmake builds these
add_library(kerf_core STATIC ${kerf_sources})
target_include_directories(kerf_core PUBLIC include PRIVATE src)
target_include_directories(kerf_core SYSTEM PRIVATE ${KERF_JSON_READER_INCLUDE_DIRS})
# RapidJSON 1.1 adds to its null pointer before the first allocation, only to compare the sum.
set_source_files_properties(src/base/formats/json_scan.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
target_compile_definitions(kerf_core PRIVATE KERF_VERSION="${PROJECT_VERSION}")
# libc comes first because Oniguruma also exports regcomp and regexec, and Mesa's Vulkan drivers must not get those.
# The C++ driver would move a plain -lc to the end.
target_link_libraries(kerf_core PUBLIC -Wl,-lc PkgConfig::KERF_DEPS Threads::Threads m ${CMAKE_DL_LIBS})
kerf_embed(kerf_core kerf_circuit_files circuits/*.toml)
kerf_embed(kerf_core kerf_encoder_files circuits/encoders/*.toml)
kerf_embed(kerf_core kerf_tower_files circuits/towers/*.toml)
kerf_embed(kerf_core kerf_rule_files rules/*.toml)
kerf_embed(kerf_core kerf_gguf_tokenizer_files circuits/text/pretokenizers.toml)
kerf_embed(kerf_core kerf_tokenizer_class_files circuits/text/tokenizers.toml)
kerf_embed(kerf_core kerf_image_layout_files circuits/text/images.toml)
kerf_embed(kerf_core kerf_reply_format_files circuits/text/replies.toml)

# A part with build rules of its own keeps them beside its sources.
file(GLOB kerf_parts CONFIGURE_DEPENDS src/*/part.cmake src/*/*/part.cmake)
if(KERF_PROGRAM)
  list(APPEND kerf_parts apps/cli/part.cmake apps/server/part.cmake)
endif()
foreach(part ${kerf_parts} packaging/part.cmake)
  include(${part})
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  add_executable(example_generate examples/generate.c)
  target_link_libraries(example_generate PRIVATE kerf_core)
endif()

if(KERF_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
