# The prefix cache names pages by SHA-256.
pkg_check_modules(KERF_ENGINE_DEPS REQUIRED IMPORTED_TARGET nettle)
target_link_libraries(kerf_core PUBLIC PkgConfig::KERF_ENGINE_DEPS)

include(GNUInstallDirs)
set_source_files_properties(src/engine/ranks/cluster.c PROPERTIES COMPILE_DEFINITIONS
                                                                  KERF_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")
