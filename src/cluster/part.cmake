# The engine looks for the MPI module in the installation's library folder.
include(GNUInstallDirs)
set_source_files_properties(src/cluster/cluster.c PROPERTIES COMPILE_DEFINITIONS
                                                                  KERF_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}")
