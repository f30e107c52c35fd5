# NVRTC compiles these when a model is opened, so the build needs no CUDA toolkit.
kerf_embed(kerf_core kerf_cuda_files src/device/cuda/kernels/*.* src/device/cuda/kernels/*/*
           src/checkpoint/types/codebooks.c)
kerf_embed(kerf_core kerf_cuda_language_files src/device/cuda/universal/kernels/*)
