# The shared library, and what `cmake --install`, the Debian packages and the Python wheel hold.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(here ${CMAKE_CURRENT_LIST_DIR})
set(generated ${PROJECT_BINARY_DIR}/generated)

file(CONFIGURE OUTPUT ${generated}/shared.c CONTENT "typedef int all_code_comes_from_kerf_core;\n")
add_library(kerf_shared SHARED ${generated}/shared.c)
add_library(kerf::kerf ALIAS kerf_shared)
set_target_properties(kerf_shared PROPERTIES OUTPUT_NAME kerf EXPORT_NAME kerf)
target_link_libraries(kerf_shared PRIVATE -Wl,--whole-archive $<TARGET_FILE:kerf_core> -Wl,--no-whole-archive kerf_core)
target_link_options(kerf_shared PRIVATE LINKER:--version-script=${here}/exports.map)
target_include_directories(kerf_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# A wheel can hold no links, so its library has no number.
if(SKBUILD)
  install(TARGETS kerf_shared kerf_cli DESTINATION kerf)
  foreach(module kerf_mpi kerf_glslang)
    if(TARGET ${module})
      install(TARGETS ${module} DESTINATION kerf)
    endif()
  endforeach()
  return()
endif()

# No release may break a program, so SOVERSION stays.
set_target_properties(kerf_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME kerf)
install(TARGETS kerf_shared EXPORT kerf)
if(TARGET kerf_glslang)
  install(TARGETS kerf_glslang DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kerf)
write_basic_package_version_file(${generated}/kerfConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT kerf NAMESPACE kerf:: FILE kerfConfig.cmake DESTINATION ${cmake_folder})
install(FILES ${generated}/kerfConfigVersion.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${here}/kerf.pc.in ${generated}/kerf.pc @ONLY)
install(FILES ${generated}/kerf.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(DIRECTORY include/kerf TYPE INCLUDE)
install(FILES LICENSE RENAME copyright TYPE DOC)

if(KERF_PROGRAM)
  install(TARGETS kerf_cli)
  install(FILES ${here}/kerf.service DESTINATION lib/systemd/system)
  install(FILES ${here}/completion.bash RENAME kerf DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${here}/completion.zsh RENAME _kerf DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
endif()
if(KERF_PROGRAM AND NOT CMAKE_CROSSCOMPILING)
  add_custom_command(
    OUTPUT ${generated}/kerf.1
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:kerf_cli> -DVERSION=${PROJECT_VERSION}
            -DOUTPUT=${generated}/kerf.1 -P ${here}/manual.cmake
    DEPENDS kerf_cli ${here}/manual.cmake ${here}/kerf.1.in
    VERBATIM)
  add_custom_target(kerf_manual ALL DEPENDS ${generated}/kerf.1)
  install(FILES ${generated}/kerf.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

# The MPI module is a package of its own, so that one machine needs no MPI.
if(TARGET kerf_mpi)
  install(TARGETS kerf_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT mpi)
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The kerf authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${PROJECT_DESCRIPTION}")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_KERF_PACKAGE_NAME kerf)
set(CPACK_DEBIAN_KERF_DESCRIPTION "The program and server, and the C library with its headers.")
# These libraries are opened at run time, so no tool can see that they are needed.
set(CPACK_DEBIAN_KERF_PACKAGE_DEPENDS "ca-certificates, libcurl4, libmicrohttpd12")
set(CPACK_DEBIAN_MPI_DESCRIPTION "The module that spreads one model over the ranks of mpirun.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "kerf (= ${PROJECT_VERSION}), openmpi-bin")
include(CPack)
