# A backend compiles these when a model is opened.
kerf_embed(kerf_core kerf_universal_files src/device/gpu/universal/kernels/*)
