# libmicrohttpd is loaded when a server opens, so only its header is needed here.
pkg_check_modules(KERF_MHD REQUIRED libmicrohttpd)

file(GLOB server_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
list(FILTER server_sources EXCLUDE REGEX "/serve\\.c$")
add_library(kerf_server STATIC ${server_sources})
target_include_directories(kerf_server SYSTEM PRIVATE ${KERF_MHD_INCLUDE_DIRS})
target_link_libraries(kerf_server PUBLIC kerf_core)
kerf_embed(kerf_server srv_page_files apps/server/page/*)

target_sources(kerf_cli PRIVATE ${CMAKE_CURRENT_LIST_DIR}/serve.c)
target_link_libraries(kerf_cli PRIVATE kerf_server)

# The tests' targets do not exist until the top-level file ends.
function(kerf_server_link_tests)
  get_directory_property(tests DIRECTORY ${PROJECT_SOURCE_DIR}/tests BUILDSYSTEM_TARGETS)
  list(FILTER tests INCLUDE REGEX "^server_")
  add_library(kerf_server_harness STATIC tests/server/harness.c)
  target_link_libraries(kerf_server_harness PUBLIC kerf_server kerf_test_support)
  foreach(test ${tests})
    target_link_libraries(${test} PRIVATE kerf_server_harness)
  endforeach()
  foreach(test server_command server_prompts server_ranks cluster_mpirun)
    add_dependencies(${test} kerf_cli)
  endforeach()
endfunction()
if(KERF_TESTS)
  cmake_language(DEFER CALL kerf_server_link_tests)
endif()
