# libmicrohttpd is loaded when a server opens, so only its header is needed here.
pkg_check_modules(KERF_MHD REQUIRED libmicrohttpd)
pkg_check_modules(KERF_MD4C REQUIRED IMPORTED_TARGET md4c-html)

file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
add_library(kerf_server STATIC ${server_sources})
target_include_directories(kerf_server SYSTEM PRIVATE ${KERF_MHD_INCLUDE_DIRS})
target_include_directories(kerf_server PUBLIC apps src)
target_link_libraries(kerf_server PUBLIC kerf_core PRIVATE PkgConfig::KERF_MD4C)
kerf_embed(kerf_server srv_page_files apps/server/page/*)

