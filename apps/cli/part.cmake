pkg_check_modules(KERF_CLI_DEPS REQUIRED IMPORTED_TARGET libedit)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_executable(kerf_cli ${cli_sources})
set_target_properties(kerf_cli PROPERTIES OUTPUT_NAME kerf RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(kerf_cli PRIVATE kerf_server PkgConfig::KERF_CLI_DEPS)
