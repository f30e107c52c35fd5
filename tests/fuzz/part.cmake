# tests/fuzz/fuzz_NAME.c is the program fuzz_NAME. Every build compiles them, so that they keep up with the library;
# only KERF_FUZZ links them.
file(GLOB fuzz_targets CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/fuzz_*.c)
add_library(kerf_fuzz OBJECT fuzz/fuzz.c fuzz/mutate.c fuzz/seeds.c fuzz/uses.c)
target_link_libraries(kerf_fuzz PUBLIC kerf_test_support kerf_server)
target_include_directories(kerf_fuzz PUBLIC ${KERF_MHD_INCLUDE_DIRS})
if(NOT KERF_FUZZ)
  target_sources(kerf_fuzz PRIVATE ${fuzz_targets})
  return()
endif()

# Only kerf's own branches steer the search.
target_compile_options(kerf_fuzz PUBLIC -fno-sanitize=fuzzer-no-link)
target_compile_options(kerf_test_support PRIVATE -fno-sanitize=fuzzer-no-link)
set_source_files_properties(../src/base/formats/toml_parse.cpp TARGET_DIRECTORY kerf_core
                            PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
file(GLOB jinja_sources ../src/text/jinja/*.c)
set_source_files_properties(${jinja_sources} TARGET_DIRECTORY kerf_core
                            PROPERTIES COMPILE_DEFINITIONS KERF_JINJA_DIVISOR=256)

add_custom_target(fuzzers)
foreach(source ${fuzz_targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kerf_fuzz)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer LINKER:--wrap=kerf_toml_parse)
  add_dependencies(fuzzers ${name})
endforeach()
