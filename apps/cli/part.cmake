pkg_check_modules(KERF_CLI_DEPS REQUIRED IMPORTED_TARGET json-c libedit)

file(GLOB cli_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_executable(kerf_cli ${cli_sources})
set_target_properties(kerf_cli PROPERTIES OUTPUT_NAME kerf RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(kerf_cli PRIVATE kerf_core PkgConfig::KERF_CLI_DEPS)

# The tests' targets do not exist until the top-level file ends.
function(kerf_cli_tests_need_program)
  get_directory_property(tests DIRECTORY ${PROJECT_SOURCE_DIR}/tests BUILDSYSTEM_TARGETS)
  list(FILTER tests INCLUDE REGEX "^cli_")
  foreach(test ${tests})
    add_dependencies(${test} kerf_cli)
  endforeach()
endfunction()
if(KERF_TESTS)
  cmake_language(DEFER CALL kerf_cli_tests_need_program)
endif()
