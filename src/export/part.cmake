# The search takes nearly all of the time.
if(NOT KERF_SANITIZE)
  set_source_files_properties(src/export/k_quants.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endif()
