file(GLOB cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
target_sources(kerf_core PRIVATE ${cuda_sources})

# NVRTC compiles these when a model is opened, so the build needs no CUDA toolkit.
kerf_embed(kerf_core kerf_cuda_files src/device/cuda/kernels/*)
