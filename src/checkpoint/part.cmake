# Every weight passes through these loops at load. Without trapping, comparisons of floats vectorize; no value changes.
if(NOT KERF_SANITIZE)
  set_source_files_properties(src/checkpoint/dtype.c src/checkpoint/dtype_write.c src/checkpoint/types/scaled.c
                              src/checkpoint/types/unpack_codebooks.c src/checkpoint/packed/read.c
                              PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endif()

# libcurl is loaded at the first download, so only its headers are needed here.
pkg_check_modules(KERF_CURL REQUIRED libcurl)
target_include_directories(kerf_core SYSTEM PRIVATE ${KERF_CURL_INCLUDE_DIRS})
