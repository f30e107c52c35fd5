# Every weight passes through these loops at load. Without trapping, comparisons of floats vectorize; no value changes.
if(NOT KERF_SANITIZE)
  set_source_files_properties(src/checkpoint/dtype.c src/checkpoint/dtype_write.c
                              PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endif()
