# The engine looks for its modules in the installation's library folder.
include(GNUInstallDirs)
set_source_files_properties(src/base/os/module.c PROPERTIES COMPILE_DEFINITIONS
                                                                  KERF_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")
